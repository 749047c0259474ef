"""Experiment 1: pacer sees every level in the first level's colours.

python -m experiments.on_pacer.recolor
"""

from dar_jax.agents.pacer import PacerSettings
from dar_jax.training import cli
from experiments.on_pacer import on_pacer

EXPERIMENT = on_pacer("recolor", PacerSettings, recolor=True)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
