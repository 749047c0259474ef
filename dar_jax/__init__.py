"""Agents that learn how long to repeat an action, on Atari and other tasks."""

from dar_jax.core import UserError
from dar_jax.experiment import Experiment
from dar_jax.storage.folder import Run
from dar_jax.training.loop import epochs, train, train_together
from dar_jax.training.scoring import Scorer

__all__ = [
    "Experiment",
    "Run",
    "Scorer",
    "UserError",
    "epochs",
    "train",
    "train_together",
]
