"""PPO with a head that chooses the repeat, for discrete or continuous actions.

python -m experiments.dfppo --game=MountainCarContinuous-v0 --preset=quick
"""

from dar_jax.training import cli
from experiments import ppo

EXPERIMENT = ppo.EXPERIMENT.variant("dfppo", repeats=(4, 20))

if __name__ == "__main__":
    cli.train(EXPERIMENT)
