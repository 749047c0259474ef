"""The repeat loop: every game runs its own number of ticks in one call."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from dar_jax.core import Outcome, Screen


class Tick(NamedTuple):
    """What the games that were asked for report after a tick or a reset."""

    reward: np.ndarray
    lives: np.ndarray
    game_over: np.ndarray
    out_of_time: np.ndarray
    level: np.ndarray


class Emulator(Protocol):
    """Games that advance one tick at a time, any subset of them per call."""

    num_envs: int
    num_actions: int  # Or 0, where an action is a vector.
    tick_frames: int

    def reset(self, ids: np.ndarray) -> Tick: ...

    def step(self, action: np.ndarray, ids: np.ndarray) -> Tick: ...

    def frames(self, ids: np.ndarray) -> np.ndarray:
        """A new array of what those games show now."""


class RepeatEnv:
    """A `core.Env` on any emulator. Every array that it returns is new, so JAX may alias it."""

    def __init__(self, emulator: Emulator, repeats: Sequence[int], stop_at_lost_life: bool):
        self.emulator = emulator
        self.num_envs = emulator.num_envs
        self._stop_at_lost_life = stop_at_lost_life
        self._longest = max(repeats)
        self._all = np.arange(self.num_envs, dtype=np.int32)
        self._lives = np.zeros(self.num_envs, np.int32)
        self._level = np.zeros(self.num_envs, np.int32)
        self.final_frames: dict[int, np.ndarray] = {}
        """The last frame of each game that the latest step ended."""

    def reset(self, where: np.ndarray | None = None) -> Screen:
        first = np.ones(self.num_envs, bool) if where is None else where.copy()
        self._restart(self._all[first])
        return self._screen(first, first)

    def step(self, action: np.ndarray, repeat: np.ndarray) -> tuple[Outcome, Screen]:
        action, repeat = np.asarray(action), np.asarray(repeat)
        self._check(action, repeat)
        tick_frames = self.emulator.tick_frames
        rewards = np.zeros((self.num_envs, self._longest // tick_frames), np.float32)
        frames = np.zeros(self.num_envs, np.int32)
        life_lost, game_over, truncated = np.zeros((3, self.num_envs), bool)
        ids = self._all[repeat > 0]
        for index in range(rewards.shape[1]):
            if not ids.size:
                break
            tick = self.emulator.step(action[ids], ids)
            lost = tick.lives < self._lives[ids]
            rewards[ids, index] = tick.reward
            frames[ids] += tick_frames
            life_lost[ids] |= lost
            game_over[ids] = tick.game_over
            truncated[ids] = tick.out_of_time & ~tick.game_over
            self._lives[ids], self._level[ids] = tick.lives, tick.level
            stopped = tick.game_over | tick.out_of_time | (lost & self._stop_at_lost_life)
            ids = ids[~stopped & (frames[ids] < repeat[ids])]
        first = game_over | truncated
        self.final_frames = {}
        if first.any():
            ended = self._all[first]
            self.final_frames = dict(zip(ended.tolist(), self.emulator.frames(ended), strict=True))
            self._restart(ended)
        screen = self._screen(first, first | (life_lost & self._stop_at_lost_life))
        return Outcome(rewards, frames, life_lost, game_over, truncated), screen

    def _check(self, action: np.ndarray, repeat: np.ndarray) -> None:
        # EnvPool indexes its action table unchecked.
        actions, tick_frames = self.emulator.num_actions, self.emulator.tick_frames
        if not action.shape[: None if actions else 1] == repeat.shape == (self.num_envs,):
            raise ValueError(f"Give one action and one repeat for each of {self.num_envs} games.")
        if actions and (
            action.dtype.kind not in "iu" or action.min() < 0 or action.max() >= actions
        ):
            raise ValueError(f"Actions are whole numbers from 0 to {actions - 1}; got {action}.")
        if repeat.min() < 0 or repeat.max() > self._longest or (repeat % tick_frames).any():
            raise ValueError(
                f"Repeats are multiples of {tick_frames} up to {self._longest}; got {repeat}."
            )

    def _restart(self, ids: np.ndarray) -> None:
        tick = self.emulator.reset(ids)
        self._lives[ids], self._level[ids] = tick.lives, tick.level

    def _screen(self, first: np.ndarray, new_life: np.ndarray) -> Screen:
        return Screen(self.emulator.frames(self._all), first, self._level.copy(), new_life)
