"""A Q-learner that computes the targets of long sequences once, and learns them in random order.

Multi-step returns need consecutive ticks, but those are so alike that they make a poor minibatch.
"""

import dataclasses
from typing import Protocol

import jax
import jax.numpy as jnp

from dar_jax.agents.base import Minibatches
from dar_jax.agents.q_learner import Learner, QLearner, ReplaySettings, Rule
from dar_jax.core import Clock, Metrics, Tree
from dar_jax.parts import kernels
from dar_jax.parts.optimizers import TrainState
from dar_jax.parts.replay import Batch
from dar_jax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShuffledSettings(ReplaySettings):
    sequence_ticks: int = setting(24, "Ticks in each of a batch's sequences.", low=1, high=256)
    minibatch_ticks: int = setting(96, "Most ticks in one of an update's equal steps.", low=1)
    passes: int = setting(1, "Passes over each batch.", low=1, high=100)


class SequenceRule(Rule, Protocol):
    def examples(self, target: Tree, batch: Batch) -> Tree:
        """Arrays [sequences, ticks, ...]. `losses` gets a minibatch of them as its batch."""


@dataclasses.dataclass(frozen=True)
class ShuffledLearner(QLearner):
    """One update is all the steps on one batch."""

    settings: ShuffledSettings
    rule: SequenceRule

    def improve(
        self, online: TrainState, target: Tree, batch: Batch, key: jax.Array, clock: Clock
    ) -> tuple[TrainState, Metrics]:
        s, keys = self.settings, jax.random.split(key, 1 + self.settings.passes)
        examples = self.rule.examples(target, batch)
        dealt = kernels.materialise(Minibatches.shuffled(keys[1:], examples, s.minibatch_ticks))

        def step(state: TrainState, index: jax.Array) -> tuple[TrainState, Metrics]:
            some, key = kernels.materialise(dealt.get(index)), jax.random.fold_in(keys[0], index)
            return self.step(state, target, some, batch.found.all(), key, clock)

        after, metrics = jax.lax.scan(step, online, jnp.arange(dealt.size))
        return after._replace(updates=online.updates + 1), jax.tree.map(jnp.mean, metrics)

    def refresh(self, learner: Learner) -> Learner:
        """Targets come from the running mean, whose values are less noisy."""
        learner = super().refresh(learner)
        return learner._replace(target=learner.evaluated)
