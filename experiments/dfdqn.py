"""Dynamic Frameskip DQN: it chooses to repeat each action for 4 or 20 frames.

python -m experiments.dfdqn --game=Alien
"""

from dar_jax import Experiment
from dar_jax.agents.dqn import DqnSettings
from dar_jax.envs.atari import Atari
from dar_jax.training import cli
from experiments.dqn import QUICK

EXPERIMENT = Experiment(
    "dfdqn",
    DqnSettings().replace(repeats=(4, 20), hidden_units=1024, epsilon_decisions=2_000_000),
    Atari(),
    presets={"quick": QUICK},
)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
