"""Dynamic Frameskip A3C: `a3c` with repeats of 4 and 20 frames, and at `paper` no other change.

python -m experiments.dfa3c --game=Alien
"""

import dataclasses

from dar_jax.training import cli
from experiments import a3c

EXPERIMENT = dataclasses.replace(
    a3c.EXPERIMENT.variant("dfa3c", repeats=(4, 20)), presets={"quick": a3c.BASE_QUICK}
)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
