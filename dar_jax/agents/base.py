"""What an agent is: pure functions of arrays, over one state of a fixed structure.

Nothing here compiles, counts on the host or knows the device, so a caller may `jax.jit` and
`jax.vmap` any of it. The exceptions are `adapt` and `metrics`, which run between epochs.
"""

import abc
from typing import ClassVar, NamedTuple

import jax

from dar_jax.core import Array, Clock, Decision, Metrics, Observation, Play, Policy, Rollout, Tree


class Agent(abc.ABC):
    appraises_chances: ClassVar[bool] = False
    """Whether `appraise` gives probabilities, and not values."""

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Tree:
        """All that is learned."""

    @abc.abstractmethod
    def initial_carry(self, num_envs: int) -> Tree:
        """Per-game memory. `act` clears it where `observation.first` is set."""

    @abc.abstractmethod
    def policy(self, state: Tree, clock: Clock, training: bool) -> Policy: ...

    @abc.abstractmethod
    def act(
        self, policy: Policy, carry: Tree, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Tree]: ...

    def appraise(self, policy: Policy, carry: Tree, observation: Observation) -> jax.Array:
        """[games, outputs]: the value or the probability of every choice that `act` could make."""
        raise NotImplementedError(f"{type(self).__name__} does not appraise its choices.")

    def adapt(self, state: Tree, clock: Clock, epoch: int, play: Play) -> Tree:
        """Runs after each epoch, on the host, where it may play games and use NumPy."""
        return state

    def metrics(self, state: Tree, clock: Clock) -> Metrics:
        """Values for the epoch's row, beside those of learning."""
        return {}


def fewest_minibatches(total: int, most: int) -> int:
    return next(n for n in range(-(-total // most), total + 1) if not total % n)


class Minibatches(NamedTuple):
    data: Tree
    rows: Array | None = None
    """Each minibatch's rows of `data`. By default there is one, with all of them."""

    @property
    def size(self) -> int:
        return 1 if self.rows is None else self.rows.shape[-2]

    @classmethod
    def shuffled(cls, keys: jax.Array, data: Tree, most: int) -> "Minibatches":
        """Deals `data` [games, decisions, ...] into equal minibatches, once for each key."""
        data = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), data)
        total = len(jax.tree.leaves(data)[0])
        order = jax.vmap(lambda key: jax.random.permutation(key, total))(keys)
        return cls(data, order.reshape(len(keys) * fewest_minibatches(total, most), -1))

    def get(self, index: Array | int) -> Tree:
        rows = self.rows
        return self.data if rows is None else jax.tree.map(lambda x: x[rows[index]], self.data)


class RolloutAgent(Agent):
    """Learns from the decisions that it has just made."""

    @property
    @abc.abstractmethod
    def rollout_decisions(self) -> int:
        """Decisions per game in a rollout."""

    @abc.abstractmethod
    def prepare(self, state: Tree, rollout: Rollout) -> tuple[Tree, Minibatches]:
        """Fixes a rollout's targets, and deals it into minibatches."""

    @abc.abstractmethod
    def learn(self, state: Tree, batch: Tree, clock: Clock) -> tuple[Tree, Metrics]:
        """Metrics include `loss`. After several optimiser steps, they have an entry for each."""

    def refresh(self, state: Tree) -> Tree:
        """Updates any slow copy of the weights, after a rollout's last minibatch."""
        return state
