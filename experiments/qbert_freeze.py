"""The second paper's experiment 3: an agent that clears its level is frozen.

python -m experiments.qbert_freeze --preset=quick
"""

from dar_jax.training import cli
from experiments import qbert_levels

EXPERIMENT = qbert_levels.EXPERIMENT.variant("qbert_freeze", freeze=True)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
