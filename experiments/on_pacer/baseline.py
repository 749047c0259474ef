"""The baseline: one pacer on Q*bert.

python -m experiments.on_pacer.baseline
"""

from dar_jax.agents.pacer import PacerSettings
from dar_jax.training import cli
from experiments.on_pacer import on_pacer

EXPERIMENT = on_pacer("baseline", PacerSettings)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
