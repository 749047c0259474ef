"""Watches evaluation games, to tell one from another and to end those that have stalled."""

import zlib

import numpy as np

from dar_jax.core import Env, Outcome, Screen

IDLE_SHARE = 0.1
"""A game that shows no new screen either is ended after this share of the limit."""


class Watched:
    """An `Env` that ends a game after `stall_frames` with no reward (Toromanoff et al. 2019)."""

    def __init__(self, env: Env, stall_frames: int | None):
        self.num_envs, self._env, self._limit = env.num_envs, env, stall_frames
        self.screens = np.zeros(env.num_envs, np.uint32)
        """A checksum of what each game shows."""
        self.stalled = np.zeros(env.num_envs, bool)
        """The games that the latest step ended for that reason."""
        self._unpaid, self._idle = np.zeros((2, env.num_envs), np.int64)
        self._seen: list[set[int]] = [set() for _ in range(env.num_envs)]

    def reset(self, where: np.ndarray | None = None) -> Screen:
        screen = self._env.reset(where)
        self._look(screen, np.asarray(screen.first))
        return screen

    def step(self, action: np.ndarray, repeat: np.ndarray) -> tuple[Outcome, Screen]:
        outcome, screen = self._env.step(action, repeat)
        paid = np.any(outcome.rewards, axis=1)
        self._unpaid = np.where(paid, 0, self._unpaid + outcome.frames)
        self._idle = np.where(paid, 0, self._idle + outcome.frames)
        self._look(screen, repeat > 0)
        limit = self._limit or np.inf
        self.stalled = (self._unpaid >= limit) | (self._idle >= IDLE_SHARE * limit)
        if self.stalled.any():
            again = self.reset(self.stalled)
            screen = again._replace(
                first=again.first | screen.first, new_life=again.new_life | screen.new_life
            )
        return outcome._replace(truncated=outcome.truncated | self.stalled), screen

    def _look(self, screen: Screen, moved: np.ndarray) -> None:
        for game in np.flatnonzero(moved):
            self.screens[game] = checksum = zlib.crc32(screen.frame[game].tobytes())
            if screen.first[game]:
                self._unpaid[game], self._seen[game] = 0, set()
            if checksum not in self._seen[game]:
                self._idle[game] = 0
                self._seen[game].add(checksum)
