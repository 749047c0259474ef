"""Experiment 2: one pacer for each level.

python -m experiments.on_pacer.levels
"""

from dar_jax.agents.levels import PacerLevelsSettings
from dar_jax.training import cli
from experiments.on_pacer import TEAM, on_pacer

EXPERIMENT = on_pacer("levels", PacerLevelsSettings, **TEAM)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
