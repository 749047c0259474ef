"""Experiment 3: a pacer that clears its level is frozen.

python -m experiments.on_pacer.freeze
"""

from dar_jax.agents.levels import PacerLevelsSettings
from dar_jax.training import cli
from experiments.on_pacer import TEAM, on_pacer

EXPERIMENT = on_pacer("freeze", PacerLevelsSettings, **TEAM, freeze=True)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
