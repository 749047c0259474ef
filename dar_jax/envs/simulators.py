"""Emulators for EnvPool's other tasks and for Gymnasium's, where a frame is one step."""

import abc
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium
import joblib
import numpy as np

from dar_jax.envs import spaces
from dar_jax.envs.repeat import Tick

LONGEST_GAME = 10_000
"""The time limit of a task that has none, so that an evaluation ends."""


class Simulator(abc.ABC):
    """An `Emulator`. A subclass gives the task's own observations, rewards and endings."""

    tick_frames = 1

    def __init__(self, one: Any, num_envs: int, frame_size: int, limit: int | None):
        """`one` has the spaces of a single game."""
        self.num_envs, self._size = num_envs, frame_size
        self._seen, self._chosen = one.observation_space, one.action_space
        self.limit = limit if limit and limit < 2**30 else LONGEST_GAME
        self.sizes = spaces.action_sizes(self._chosen)
        self.num_actions = 0 if self.sizes[1] else self.sizes[0]
        self._images = spaces.is_image(self._seen)
        self._elapsed = np.zeros(num_envs, np.int32)
        self._frames: np.ndarray | None = None

    @abc.abstractmethod
    def _reset(self, ids: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _step(self, action: np.ndarray, ids: np.ndarray) -> Sequence[np.ndarray]:
        """Frames, rewards, and whether each game is over or out of time."""

    @abc.abstractmethod
    def render(self) -> np.ndarray:
        """The first game, in colour."""

    def reset(self, ids: np.ndarray) -> Tick:
        frames, no = self._reset(ids), np.zeros(len(ids), bool)
        if self._frames is None:
            self._frames = np.zeros((self.num_envs, *frames.shape[1:]), frames.dtype)
        self._frames[ids], self._elapsed[ids] = frames, 0
        return Tick(no, no, no, no, no)

    def step(self, action: np.ndarray, ids: np.ndarray) -> Tick:
        assert self._frames is not None
        self._frames[ids], reward, over, late = self._step(
            spaces.actions(self._chosen, action), ids
        )
        self._elapsed[ids] += 1
        none = np.zeros(len(ids), np.int32)
        return Tick(reward, none, over, late | (self._elapsed[ids] >= self.limit), none)

    def frames(self, ids: np.ndarray) -> np.ndarray:
        assert self._frames is not None
        return self._frames[ids]


class PoolSimulator(Simulator):
    def __init__(self, name: str, seeds: Sequence[int], size: int, limit: int | None, filmed: bool):
        import envpool

        options = {"max_episode_steps": limit} if limit else {}
        with warnings.catch_warnings():
            # EnvPool's spaces warn that their own bounds are rounded to float32.
            warnings.filterwarnings("ignore", ".*precision lowered")
            self._pool: Any = envpool.make_gymnasium(
                name,
                num_envs=len(seeds),
                num_threads=min(len(seeds), joblib.cpu_count()),
                env_seed=[int(seed) for seed in seeds],
                render_mode="rgb_array" if filmed else None,
                **options,
            )
            if self._pool.config["max_num_players"] > 1:
                raise ValueError("it has several players, and an agent is one.")
            super().__init__(self._pool, len(seeds), size, self._pool.config["max_episode_steps"])

    def _read(self, batch: Any, count: int) -> np.ndarray:
        if self._images:
            return spaces.images(batch, self._size)
        return spaces.vectors(self._seen, batch, (count,))

    def _reset(self, ids: np.ndarray) -> np.ndarray:
        return self._read(self._pool.reset(ids)[0], len(ids))

    def _step(self, action: np.ndarray, ids: np.ndarray) -> Sequence[np.ndarray]:
        batch, reward, over, late, _ = self._pool.step(action, ids)
        return self._read(batch, len(ids)), reward, over, late

    def render(self) -> np.ndarray:
        return self._pool.render()[0]


class GymnasiumSimulator(Simulator):
    def __init__(self, name: str, seeds: Sequence[int], size: int, limit: int | None, filmed: bool):
        options: dict[str, Any] = {"render_mode": "rgb_array"} if filmed else {}
        self._games = [gymnasium.make(name, max_episode_steps=limit, **options) for _ in seeds]
        self._seeds = dict(enumerate(map(int, seeds)))  # Each is used once, at the first reset.
        first = self._games[0]
        super().__init__(
            first, len(seeds), size, first.spec.max_episode_steps if first.spec else None
        )

    def _read(self, each: Sequence[Any]) -> np.ndarray:
        if self._images:
            return spaces.images(np.stack(each), self._size)
        return np.stack([spaces.vectors(self._seen, one) for one in each])

    def _reset(self, ids: np.ndarray) -> np.ndarray:
        return self._read([self._games[i].reset(seed=self._seeds.pop(i, None))[0] for i in ids])

    def _step(self, action: np.ndarray, ids: np.ndarray) -> Sequence[np.ndarray]:
        steps = (self._games[i].step(one) for i, one in zip(ids, action, strict=True))
        each, reward, over, late, _ = zip(*steps, strict=True)
        return self._read(each), np.ravel(reward), np.array(over, bool), np.array(late, bool)

    def render(self) -> np.ndarray:
        return np.asarray(self._games[0].render())
