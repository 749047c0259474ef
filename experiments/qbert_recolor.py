"""The second paper's experiment 1: one DQN sees every level in the first level's colours.

python -m experiments.qbert_recolor --preset=quick
"""

from dar_jax.training import cli
from experiments import qbert_dqn

EXPERIMENT = qbert_dqn.EXPERIMENT.variant("qbert_recolor", recolor=True)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
