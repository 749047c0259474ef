"""Dynamic Frameskip PQN, the fast agent: `pqn` with repeats of 4 and 20 frames.

python -m experiments.dfpqn --game=Alien --preset=quick
"""

from dar_jax.training import cli
from experiments import pqn

EXPERIMENT = pqn.EXPERIMENT.variant("dfpqn", repeats=(4, 20))

if __name__ == "__main__":
    cli.train(EXPERIMENT)
