"""Times the agents with replay in turns, at their `paper` presets, against DFDQN's updates/s.

python launch/update_rates.py
"""

import statistics

import experiments
from dar_jax.training.benchmark import Benchmark

NAMES = ("dfdqn", "embedded_dqn", "interruptible", "temporl")
SECONDS, ROUNDS = 1.5, 3

if __name__ == "__main__":
    benchmarks = [
        Benchmark(experiments.find(name).override(game="Seaquest", num_envs=16)) for name in NAMES
    ]
    rounds = [[b.train(SECONDS)["updates_per_s"] for b in benchmarks] for _ in range(ROUNDS)]
    rates = [statistics.median(each) for each in zip(*rounds, strict=True)]
    for name, rate in zip(NAMES, rates, strict=True):
        print(f"{name:<15}{rate:6.1f} updates/s, {rate / rates[0]:.0%} of DFDQN's")
