"""TempoRL: it chooses an action, and then a skip of 1 to 10 ticks.

python -m experiments.temporl --game=Seaquest --preset=quick
"""

from dar_jax import Experiment
from dar_jax.agents.temporl import TemporlSettings
from dar_jax.envs.atari import Atari
from dar_jax.training import cli
from experiments.interruptible import QUICK

AGENT = TemporlSettings().replace(
    repeats=tuple(range(4, 41, 4)), optimizer="adam", learning_rate=1e-4
)

EXPERIMENT = Experiment("temporl", AGENT, Atari(), presets={"quick": QUICK})

if __name__ == "__main__":
    cli.train(EXPERIMENT)
