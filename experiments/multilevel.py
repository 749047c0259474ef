"""The second paper's experiment 4, Algorithm 1: one DQN per cluster of states, on any game.

python -m experiments.multilevel --game=Qbert --preset=quick
"""

from dar_jax import Experiment
from dar_jax.agents.multilevel import MultilevelSettings
from dar_jax.envs.atari import Atari
from dar_jax.training import cli
from experiments import qbert_dqn, qbert_levels

QUICK = qbert_levels.QUICK | dict(first_clustering_epoch=5, clustering_period_epochs=3, members=4)

EXPERIMENT = Experiment(
    "multilevel", MultilevelSettings(), Atari(game="Qbert"), qbert_dqn.RUN, {"quick": QUICK}
)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
