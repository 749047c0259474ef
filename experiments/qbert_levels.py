"""The second paper's experiment 2: seven DQNs, one for each level.

python -m experiments.qbert_levels --preset=quick
"""

from dar_jax import Experiment
from dar_jax.agents.levels import LevelsSettings
from dar_jax.envs.qbert import Qbert
from dar_jax.training import cli
from experiments import qbert_dqn

QUICK = qbert_dqn.QUICK | dict(review_games=12, freeze_clear_rate=0.5)

EXPERIMENT = Experiment("qbert_levels", LevelsSettings(), Qbert(), qbert_dqn.RUN, {"quick": QUICK})

if __name__ == "__main__":
    cli.train(EXPERIMENT)
