"""Dynamic Frameskip A3C: `a3c` with repeats of 4 and 20 frames, and nothing else changed.

python -m experiments.dfa3c --game=Alien
"""

from dar_jax.training import cli
from experiments import a3c

EXPERIMENT = a3c.EXPERIMENT.variant("dfa3c", repeats=(4, 20))

if __name__ == "__main__":
    cli.train(EXPERIMENT)
