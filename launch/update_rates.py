"""Times the agents with replay in turns, at their `paper` presets, against DFDQN's updates/s.

python launch/update_rates.py
"""

import experiments
from dar_jax.benchmarks.timing import Benchmark, in_turns

NAMES = ("dfdqn", "embedded_dqn", "interruptible", "temporl")
SECONDS = 1.5

if __name__ == "__main__":
    benchmarks = [
        Benchmark(experiments.find(name).override(game="Seaquest", num_envs=16)) for name in NAMES
    ]
    rates = [each["updates_per_s"] for each in in_turns(benchmarks, SECONDS)]
    for name, rate in zip(NAMES, rates, strict=True):
        print(f"{name:<15}{rate:6.1f} updates/s, {rate / rates[0]:.0%} of DFDQN's")
