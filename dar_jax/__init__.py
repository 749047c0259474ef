"""Agents that learn how long to repeat an action on Atari."""

from dar_jax.core import UserError
from dar_jax.training.experiment import Experiment
from dar_jax.training.folder import Run
from dar_jax.training.loop import epochs, train

__all__ = ["Experiment", "Run", "UserError", "epochs", "train"]
