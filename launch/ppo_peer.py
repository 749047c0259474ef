"""Trains our PPO and Stable-Baselines3's at equal settings, in turns. Needs the `peer` extra.

python launch/ppo_peer.py --game=Hopper-v4
"""

import dataclasses
import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from dar_jax import machine, train
from dar_jax.settings import Settings, setting
from dar_jax.training import cli
from experiments import ppo

GAMES, ROLLOUT, EPISODES = 8, 256, 16
# The peer's defaults, but for its one game and rollouts of 2,048 steps.
SAME = dict(
    num_envs=GAMES,
    rollout_decisions=ROLLOUT,
    batch_size=64,
    learning_rate=3e-4,
    final_rate_share=1,
    normalise=False,
    scale_values=False,
    epoch_decisions=10**9,
    final_eval_games=EPISODES,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    game: str = setting("CartPole-v1", "A task that both EnvPool and Gymnasium have.")
    seeds: tuple[int, ...] = setting((0, 1, 2), "One run of each for each seed.")
    total_frames: int = setting(81_920, "Steps in a run.", low=1)


def theirs(options: Options, seed: int) -> tuple[float, float]:
    """The score of a run, and its seconds of training."""
    import gymnasium
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common import env_util, evaluation

    def make() -> gymnasium.Env:
        env = gymnasium.make(options.game)
        continuous = isinstance(env.action_space, gymnasium.spaces.Box)
        return gymnasium.wrappers.RescaleAction(env, -1.0, 1.0) if continuous else env

    torch.set_num_threads(1)  # For so small a network, more are slower.
    env = env_util.make_vec_env(make, GAMES, seed)
    model, start = sb3.PPO("MlpPolicy", env, n_steps=ROLLOUT, seed=seed, device="cpu"), time.time()
    model.learn(options.total_frames)
    seconds, mean_action = time.time() - start, isinstance(env.action_space, gymnasium.spaces.Box)
    score, _ = evaluation.evaluate_policy(model, env, EPISODES, deterministic=mean_action)
    return float(score), seconds


def ours(options: Options, seed: int) -> tuple[float, float]:
    own = dict(game=options.game, seed=seed, total_frames=options.total_frames)
    with tempfile.TemporaryDirectory() as folder:
        last = train(ppo.EXPERIMENT.override("quick", **SAME, **own), folder, quiet=True).rows()[-1]
    return last["final_score"], last["train_seconds"]


def main(options: Options) -> None:
    machine.prepare()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        turns = [
            (ours(options, x), apart.submit(theirs, options, x).result()) for x in options.seeds
        ]
    for name, results in zip(
        ("dar_jax", "Stable-Baselines3"), zip(*turns, strict=True), strict=True
    ):
        scores, seconds = ([round(x, 1) for x in each] for each in zip(*results, strict=True))
        print(
            json.dumps({"name": name, "game": options.game, "scores": scores, "seconds": seconds})
        )


if __name__ == "__main__":
    cli.tool(Options, main)
