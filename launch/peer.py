"""Times Stable-Baselines3 and dar_jax in turns on the same work. Needs the `peer` extra.

python launch/peer.py --work=dqn --game=Alien
"""

import dataclasses
import json
import statistics
from collections.abc import Callable

from dar_jax import Experiment, machine
from dar_jax.benchmarks.peers import peer_apart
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
