"""Stable-Baselines3's PPO learns repeats through the Gymnasium view. Needs the `peer` extra.

python launch/third_party.py
"""

from typing import Any

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from dar_jax.envs.gym_view import RepeatVectorEnv
from dar_jax.envs.toy import Corridor


class Adapter(VecEnv):
    """Stable-Baselines3 has its own vector interface in place of Gymnasium's."""

    def __init__(self, env: RepeatVectorEnv):
        self.env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> np.ndarray:
        return self.env.reset(seed=self._seeds[0])[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(self.actions)
        done = terminated | truncated
        infos = [
            {"terminal_observation": info["final_obs"][i], "TimeLimit.truncated": truncated[i]}
            if done[i]
            else {}
            for i in range(self.num_envs)
        ]
        return observation, reward, done, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        self.env.close()

    def set_attr(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("The games are not separate Gymnasium environments.")

    env_method = set_attr


if __name__ == "__main__":
    # For Atari, use Atari(game="Alien") and "CnnPolicy".
    games = VecMonitor(Adapter(RepeatVectorEnv(Corridor(), repeats=(4, 20), num_envs=32)))
    model = PPO(
        "MlpPolicy", games, n_steps=32, batch_size=256, gamma=0.8, learning_rate=1e-3, seed=0
    )
    for stage in ("Untrained", "Trained"):
        scores, lengths = evaluate_policy(
            model.learn(60_000 * (stage == "Trained")), games, 32, return_episode_rewards=True
        )
        print(
            f"{stage}: score {np.mean(scores):.2f} of 1, in "
            f"{np.mean(lengths):.1f} decisions (5 at best)"
        )
