"""Runs every action for one repeat, whatever the agent chose."""

import numpy as np

from dar_jax.core import Env, Outcome, Screen


class Forced:
    """An `Env` that runs `span` frames a step, and takes a new action every `repeat` frames.

    The two differ for an agent that looks at every tick. It is shown a new life whenever an action
    is due, which makes it choose one.
    """

    def __init__(self, env: Env, repeat: int, span: int):
        self.num_envs, self._env, self._repeat, self._span = env.num_envs, env, repeat, span
        self._owed = np.zeros(env.num_envs, np.int32)
        self._action: np.ndarray | None = None

    def reset(self, where: np.ndarray | None = None) -> Screen:
        return self._shown(self._env.reset(where))

    def step(self, action: np.ndarray, repeat: np.ndarray) -> tuple[Outcome, Screen]:
        due = (self._owed == 0) & (repeat > 0)
        if self._action is None:
            self._action = np.zeros_like(action)
        self._action[due], self._owed[due] = action[due], self._repeat
        outcome, screen = self._env.step(self._action, self._span * (repeat > 0))
        self._owed -= outcome.frames
        return outcome, self._shown(screen)

    def _shown(self, screen: Screen) -> Screen:
        self._owed[screen.first] = 0
        return screen._replace(new_life=self._owed == 0)
