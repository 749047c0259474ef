"""Algorithm 1: one pacer for each cluster of states, on any game.

python -m experiments.on_pacer.multilevel
"""

from dar_jax.agents.multilevel import PacerMultilevelSettings
from dar_jax.envs.atari import Atari
from dar_jax.training import cli
from experiments.on_pacer import TEAM, on_pacer

EXPERIMENT = on_pacer(
    "multilevel",
    PacerMultilevelSettings,
    Atari,
    **TEAM,
    members=4,
    first_clustering_epoch=3,
    clustering_period_epochs=3,
)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
