"""The repeat environment as a Gymnasium vector environment, for other libraries' agents."""

import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from dar_jax.core import Env, UserError
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.settings import AgentSettings, EnvSettings

Info = dict[str, Any]


class RepeatVectorEnv(VectorEnv):
    """Action k is button `k % A` for `repeats[k // A]` frames. Rewards are raw and games whole.

    `info["frames"]` holds the frames run, and `info["life_lost"]` whether a life was. By default a
    game that ends restarts in the same step, with its end in `final_obs` and `final_info`.
    """

    def __init__(
        self,
        game: EnvSettings,
        repeats: Sequence[int] = (4, 20),
        num_envs: int = 16,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    ):
        self._mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self._mode}
        for caveat in game.caveats():
            warnings.warn(caveat, stacklevel=2)
        if (spec := game.spec()).action_size:
            raise UserError(f"{game.game} has continuous actions, which this view cannot number.")
        shape, bounds = (
            (spec.stack, *spec.frame_shape),
            (0, 255) if spec.images else (-np.inf, np.inf),
        )
        self._game, self.num_envs = game, num_envs
        self._space = RepeatSpace(spec.num_actions, AgentSettings(repeats=tuple(repeats)).repeats)
        self.single_observation_space = gymnasium.spaces.Box(*bounds, shape, spec.frame_dtype)  # type: ignore[call-overload]
        self.single_action_space = gymnasium.spaces.Discrete(self._space.size)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._env: Env | None = None
        self._stacks = np.zeros((num_envs, *shape), spec.frame_dtype)
        self._ended = np.zeros(num_envs, bool)  # Still showing the last screen of a game.

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        """`seed` may be one for each game. `options["reset_mask"]` restarts only some games."""
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if options:
            raise ValueError(f"reset's only option is reset_mask; got {sorted(options)}.")
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise ValueError(f"reset_mask needs {self.num_envs} booleans, and one that is true.")
        if self._env is None or seed is not None:
            if not mask.all():  # EnvPool seeds an emulator only when it makes the pool.
                raise ValueError("A first or seeded reset starts every game; leave out reset_mask.")
            self._env = self._game.make(self._space.repeats, self._seeds(seed), training=False)
        self._show_start(mask, self._env.reset(mask).frame)
        return self._stacks.copy(), {}

    def _seeds(self, seed: int | Sequence[int] | None) -> list[int]:
        if seed is None or isinstance(seed, int | np.integer):
            super().reset(seed=None if seed is None else int(seed))
            return self.np_random.choice(2**31 - 1, self.num_envs, replace=False).tolist()
        if len(seed) != self.num_envs:
            raise ValueError(
                f"Give one seed, or one for each of {self.num_envs} games; got {seed}."
            )
        return [int(np.random.default_rng(each).integers(2**31 - 1)) for each in seed]

    def _show_start(self, where: np.ndarray, frames: Any) -> None:
        self._stacks[where], self._ended[where] = 0, False
        self._stacks[where, -1] = frames[where]

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        waiting = self._ended.copy()
        if self._env is None or (self._mode == AutoresetMode.DISABLED and waiting.any()):
            raise gymnasium.error.ResetNeeded("Call reset before step, and for games that ended.")
        actions = np.asarray(actions)
        if not self.action_space.contains(actions):
            raise ValueError(
                f"Give {self.num_envs} actions from 0 to {self._space.size - 1}; got {actions}."
            )
        # A game that ended has restarted already, so its step of resetting runs no frame.
        repeat = np.take(self._space.repeats, self._space.repeat_index(actions)) * ~waiting
        outcome, screen = self._env.step(np.asarray(self._space.action(actions)), repeat)
        facts = {"frames": outcome.frames, "life_lost": outcome.life_lost}
        info: Info = facts | {f"_{name}": np.ones(self.num_envs, bool) for name in facts}
        self._stacks[:, :-1], self._stacks[:, -1] = self._stacks[:, 1:], screen.frame
        self._show_start(waiting, screen.frame)
        for index, frame in self._env.final_frames.items():  # type: ignore[attr-defined]
            self._stacks[index, -1], self._ended[index] = frame, True
            if self._mode == AutoresetMode.SAME_STEP:
                last = {name: values[index] for name, values in facts.items()}
                final = {"final_obs": self._stacks[index].copy(), "final_info": last}
                info = self._add_info(info, final, index)
        if self._mode == AutoresetMode.SAME_STEP:
            self._show_start(self._ended.copy(), screen.frame)
        rewards, over, late = map(np.asarray, (outcome.rewards.sum(1), *outcome[3:]))
        return self._stacks.copy(), rewards, over, late, info
