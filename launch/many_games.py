"""Times DFDQN and DFPQN with few and many games at once, in turns.

python launch/many_games.py
"""

from dar_jax.benchmarks.timing import Benchmark, in_turns
from experiments import dfdqn, dfpqn

COUNTS = (16, 64, 256)
SECONDS = 1.5

if __name__ == "__main__":
    for experiment in (dfdqn.EXPERIMENT, dfpqn.EXPERIMENT.override(preset="quick")):
        benchmarks = [Benchmark(experiment.override(game="Alien", num_envs=n)) for n in COUNTS]
        for count, rates in zip(COUNTS, in_turns(benchmarks, SECONDS), strict=True):
            print(
                f"{experiment.name}, {count:3} games: {rates['frames_per_s']:7,.0f} frames/s, "
                f"{rates['decisions_per_s']:4.0f} decisions/s"
            )
