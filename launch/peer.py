"""Times Stable-Baselines3 and dar_jax in turns on the same work. Needs the `peer` extra.

python launch/peer.py --work=dqn --game=Alien
"""

import dataclasses
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from dar_jax import Experiment, UserError, machine
from dar_jax.benchmarks.timing import Benchmark
from dar_jax.envs.games import canonical_game
from dar_jax.settings import Settings, setting
from dar_jax.training import cli
from experiments import a3c, dfdqn, dqn

A2C_GAMES = 16
TUNED = ", our malloc settings"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    work: str = setting("dqn", "DQN with 1,024 hidden units, or A2C.", choices=("dqn", "a2c"))
    game: str = setting("Alien", "Any Atari game.", clean=canonical_game)
    seconds: float = setting(5, "Length of each turn.", low=0)
    rounds: int = setting(3, "Turns each.", low=1)
    peer_games: tuple[int, ...] = setting(
        (16, 64), "The DQN peer's best of these counts is used.", low=4
    )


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


def ours(experiment: Experiment, game: str) -> Callable[[float], float]:
    benchmark = Benchmark(experiment.override(game=game))
    return lambda seconds: benchmark.train(seconds)["decisions_per_s"]


def main(options: Options) -> None:
    machine.prepare()  # As a binary does: before any thread starts.
    if options.work == "dqn":
        works = {"dqn": dqn.EXPERIMENT.override(hidden_units=1024), "dfdqn": dfdqn.EXPERIMENT}
        peers = [(games, False) for games in options.peer_games]
    else:
        # The peer's A2C has the Nature network and no LSTM.
        same = dict(
            torso="nature", hidden_units=512, lstm_units=0, num_envs=A2C_GAMES, update_per="rollout"
        )
        works, peers = {"a3c": a3c.EXPERIMENT.override(None, **same)}, [(A2C_GAMES, False)]
    if machine.describe()["cpus"] > 2:  # With fewer, worker processes only take from its learner.
        peers += [(games, True) for games, _ in peers]
    turns = {
        f"Stable-Baselines3, {games} games{' in processes' * processes}{TUNED * tuned}": peer_apart(
            tuned, options.work, options.game, games, processes
        )
        for games, processes in peers
        for tuned in (False, True)
    }
    turns |= {name: ours(experiment, options.game) for name, experiment in works.items()}
    for train in turns.values():  # Each takes a turn to reach its steady state.
        train(options.seconds / 2)
    rounds = [
        {name: train(options.seconds) for name, train in turns.items()}
        for _ in range(options.rounds)
    ]
    rates = {name: statistics.median(r[name] for r in rounds) for name in turns}
    best = max(rate for name, rate in rates.items() if name not in works and TUNED not in name)
    for name, rate in rates.items():
        each = ", ".join(f"{r[name]:.0f}" for r in rounds)
        print(f"{name:<55}{rate:8.0f} decisions/s ({each}){rate / best:7.2f} x")
    ratios = {name: rates[name] / best for name in works}
    print(json.dumps({"decisions_per_s": rates, "ratios": ratios, **machine.describe()}))


if __name__ == "__main__":
    cli.tool(Options, main)
