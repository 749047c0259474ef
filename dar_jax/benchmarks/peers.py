"""Stable-Baselines3 on the same work as ours, in its own process. Needs the `peer` extra."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from dar_jax import machine
from dar_jax.core import UserError


def peer(work: str, game: str, games: int, processes: bool) -> Callable[[float], float]:
    """A function that trains the peer for some seconds, and gives its decisions per second."""
    try:
        import ale_py
        import gymnasium
        import stable_baselines3 as sb3
        from stable_baselines3.common import env_util, vec_env
    except ImportError as error:
        raise UserError(f'{error}. Install the extra: pip install ".[peer]"') from None

    def make_game() -> Any:
        gymnasium.register_envs(ale_py)  # Again in each worker process.
        return gymnasium.make(f"{game}NoFrameskip-v4")

    kind = vec_env.SubprocVecEnv if processes else vec_env.DummyVecEnv
    env = vec_env.VecFrameStack(env_util.make_atari_env(make_game, games, vec_env_cls=kind), 4)  # type: ignore[arg-type,unused-ignore]
    model: Any
    if work == "a2c":
        model, chunk = sb3.A2C("CnnPolicy", env, n_steps=5), 5 * games
    else:
        chunk = games
        model = sb3.DQN(
            "CnnPolicy",
            env,
            buffer_size=20_000,
            learning_starts=0,
            batch_size=32,
            train_freq=1,
            gradient_steps=games // 4,
            exploration_initial_eps=0.1,
            exploration_final_eps=0.1,
            policy_kwargs={"features_extractor_kwargs": {"features_dim": 1024}},
        )
    model.learn(2 * chunk)

    def train(seconds: float) -> float:
        start, before = time.perf_counter(), model.num_timesteps
        while model.num_timesteps == before or time.perf_counter() - start < seconds:
            model.learn(2 * chunk, reset_num_timesteps=False)
        return (model.num_timesteps - before) / (time.perf_counter() - start)

    return train


_train_peer: Callable[[float], float]


def _start_peer(tuned_malloc: bool, *args: Any) -> None:
    global _train_peer
    if tuned_malloc:
        machine.keep_scratch_memory()
    _train_peer = peer(*args)


def _turn(seconds: float) -> float:
    return _train_peer(seconds)


def peer_apart(tuned_malloc: bool, *args: Any) -> Callable[[float], float]:
    """The peer in its own process, with glibc's defaults or with the settings that we give it."""
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    process.submit(_start_peer, tuned_malloc, *args).result()
    return lambda seconds: process.submit(_turn, seconds).result()
