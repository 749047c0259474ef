"""FiGAR: A3C with separate heads for the action and for a repeat of 1 to 30 ticks.

python -m experiments.figar --game=Seaquest --preset=quick
"""

from dar_jax import Experiment
from dar_jax.agents.figar import FigarSettings
from dar_jax.training import cli
from experiments import a3c

AGENT = FigarSettings().replace(
    repeats=tuple(range(4, 121, 4)),
    discount_per="frame",
    rollout_decisions=20,
    entropy_weight=0.02,
    torso="small",
    hidden_units=256,
)
# A decision takes up to 120 frames, so far fewer fit in the same time.
QUICK = a3c.BASE_QUICK | dict(
    num_envs=32,
    life_is_terminal=False,
    rollout_decisions=5,
    total_decisions=80_000,
    epoch_decisions=16_000,
    eval_decisions=1_000,
)

EXPERIMENT = Experiment("figar", AGENT, a3c.EXPERIMENT.env, a3c.EXPERIMENT.run, {"quick": QUICK})

if __name__ == "__main__":
    cli.train(EXPERIMENT)
