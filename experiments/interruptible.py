"""DFDQN that looks at each tick of a long repeat, and may break it off.

python -m experiments.interruptible --game=Seaquest --preset=quick
"""

from dar_jax import Experiment
from dar_jax.agents.interruptible import InterruptibleSettings
from dar_jax.envs.atari import Atari
from dar_jax.training import cli
from experiments import dqn

AGENT = InterruptibleSettings().replace(
    repeats=(4, 20), hidden_units=1024, epsilon_decisions=2_000_000
)
# A decision is one tick here, and its target has one reward.
QUICK = {name: value for name, value in dqn.QUICK.items() if name != "return_decisions"} | dict(
    total_decisions=400_000,
    epoch_decisions=80_000,
    eval_decisions=8_000,
    discount_per="decision",
)

EXPERIMENT = Experiment("interruptible", AGENT, Atari(), presets={"quick": QUICK})

if __name__ == "__main__":
    cli.train(EXPERIMENT)
