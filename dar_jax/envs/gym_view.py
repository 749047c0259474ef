"""The repeat environment as a Gymnasium vector environment, for other libraries' agents."""

import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from dar_jax.core import STACK, Env
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.settings import AgentSettings, EnvSettings


class RepeatVectorEnv(VectorEnv):
    """Action k is button `k % A` for `repeats[k // A]` frames. Rewards are raw and games whole.

    A game that ends restarts in the same step, and its last stack is in `info["final_obs"]`.
    `info["frames"]` holds the frames run, and `info["life_lost"]` whether a life was.
    """

    def __init__(self, game: EnvSettings, repeats: Sequence[int] = (4, 20), num_envs: int = 16):
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        for caveat in game.caveats():
            warnings.warn(caveat, stacklevel=2)
        actions, shape = game.shapes()
        self._game, self.num_envs = game, num_envs
        self._space = RepeatSpace(actions, AgentSettings(repeats=tuple(repeats)).repeats)
        self.single_observation_space = gymnasium.spaces.Box(0, 255, (STACK, *shape), np.uint8)
        self.single_action_space = gymnasium.spaces.Discrete(self._space.size)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._env: Env | None = None
        self._stacks = np.zeros((num_envs, STACK, *shape), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if options:
            raise ValueError(f"reset takes no options; got {sorted(options)}.")
        super().reset(seed=seed)
        if self._env is None or seed is not None:
            seeds = self.np_random.choice(2**31 - 1, self.num_envs, replace=False)
            self._env = self._game.make(self._space.repeats, seeds.tolist(), training=False)
        self._stacks[:] = 0
        self._stacks[:, -1] = self._env.reset().frame
        return self._stacks.copy(), {}

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._env is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        actions = np.asarray(actions)
        if not self.action_space.contains(actions):
            raise ValueError(
                f"Give {self.num_envs} actions from 0 to {self._space.size - 1}; got {actions}."
            )
        repeat = np.take(self._space.repeats, self._space.repeat_index(actions))
        outcome, screen = self._env.step(np.asarray(self._space.action(actions)), repeat)
        everyone = np.ones(self.num_envs, bool)
        info: dict[str, Any] = dict(
            frames=outcome.frames,
            _frames=everyone,
            life_lost=outcome.life_lost,
            _life_lost=everyone,
        )
        self._stacks[:, :-1] = self._stacks[:, 1:]
        for index, frame in self._env.final_frames.items():  # type: ignore[attr-defined]
            self._stacks[index, -1] = frame
            info = self._add_info(
                info, {"final_obs": self._stacks[index].copy(), "final_info": {}}, index
            )
            self._stacks[index] = 0
        self._stacks[:, -1] = screen.frame
        rewards, over, late = map(
            np.asarray, (outcome.rewards.sum(1), outcome.game_over, outcome.truncated)
        )
        return self._stacks.copy(), rewards, over, late, info
