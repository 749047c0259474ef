"""The second paper's baseline: plain DQN on Q*bert, with the budgets of its four experiments.

python -m experiments.qbert_dqn --preset=quick
"""

from dar_jax import Experiment
from dar_jax.agents.dqn import DqnSettings
from dar_jax.envs.qbert import Qbert
from dar_jax.settings import RunSettings
from dar_jax.training import cli
from experiments import dqn

# The second paper's experiments share their budgets, and are scored at both of its epsilons.
RUN = RunSettings(extra_eval_epsilons=(0, 0.05))
QUICK = dqn.QUICK | dict(
    repeats=(4, 20),
    total_decisions=1_000_000,
    epoch_decisions=50_000,
    eval_decisions=2_000,
    eval_epsilon=0.05,
)

EXPERIMENT = Experiment("qbert_dqn", DqnSettings(), Qbert(), RUN, {"quick": QUICK})

if __name__ == "__main__":
    cli.train(EXPERIMENT)
