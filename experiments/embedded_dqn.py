"""DFDQN with action and repeat embeddings, which makes many repeats practical.

python -m experiments.embedded_dqn --game=Seaquest --preset=quick
"""

from dar_jax import Experiment
from dar_jax.agents.embedded_dqn import EmbeddedSettings
from dar_jax.envs.atari import Atari
from dar_jax.training import cli
from experiments.dqn import QUICK

AGENT = EmbeddedSettings().replace(
    repeats=tuple(range(4, 33, 4)), hidden_units=1024, epsilon_decisions=2_000_000
)

EXPERIMENT = Experiment("embedded_dqn", AGENT, Atari(), presets={"quick": QUICK})

if __name__ == "__main__":
    cli.train(EXPERIMENT)
