"""Times seven agents beside one DQN, in turns, with the games spread evenly over seven levels.

python launch/seven_agents.py
"""

import dataclasses
import json
from collections.abc import Sequence

import jax
import numpy as np

from dar_jax import machine
from dar_jax.benchmarks.timing import Benchmark, in_turns
from dar_jax.envs.atari import Atari, AtariEmulator
from dar_jax.envs.repeat import Tick
from dar_jax.settings import Settings, setting
from dar_jax.training import cli
from experiments import qbert_dqn, qbert_levels


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    seconds: float = setting(4, "Length of each timed turn.", low=0)


class SpreadEmulator(AtariEmulator):
    """An untrained agent stays on the first level, so this makes the levels up."""

    def step(self, action: np.ndarray, ids: np.ndarray) -> Tick:
        return super().step(action, ids)._replace(level=ids % 7)


class Spread(Atari):
    def emulator(self, tick: int, seeds: Sequence[int]) -> AtariEmulator:
        return SpreadEmulator(self, tick, seeds)


def main(options: Options) -> None:
    benchmarks = {
        name: Benchmark(
            dataclasses.replace(module.EXPERIMENT, env=Spread(game="Qbert")).override(
                warmup_decisions=0
            )
        )
        for name, module in (("one", qbert_dqn), ("seven", qbert_levels))
    }
    medians = in_turns(list(benchmarks.values()), options.seconds)
    results = {
        name: {
            **rates,
            "state_bytes": sum(
                x.nbytes for x in jax.tree.leaves((b.trainer.driver.state, b.trainer.driver.ring))
            ),
        }
        for (name, b), rates in zip(benchmarks.items(), medians, strict=True)
    }
    print(json.dumps(results | machine.describe()))


if __name__ == "__main__":
    cli.tool(Options, main)
