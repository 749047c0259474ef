"""Agents that learn from replay. The plainest is one Q-learner: DQN, with any `Rule`."""

import abc
import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from dar_jax.agents.base import Agent
from dar_jax.agents.q_learner import Learner, QLearner
from dar_jax.core import Array, Clock, Decision, Metrics, Observation, Policy, Transition, Tree
from dar_jax.parts.exploration import make_policy
from dar_jax.parts.networks import forward
from dar_jax.parts.replay import ANYONE, Entry


class Duties(NamedTuple):
    updates: jax.Array  # For each learner, the count that its updates should have reached.
    regroup: Array | bool = False  # Whether `regroup` has anything to do.


class OffPolicyAgent(Agent):
    """Its state has `learners`, which `q` updates from one ring."""

    q: QLearner

    @abc.abstractmethod
    def duties(self, state: Tree, clock: Clock) -> Duties: ...

    def observe(self, state: Tree, transition: Transition) -> tuple[Tree, Entry]:
        """What a decision leaves in the state, and in replay."""
        return state, self.q.entry(transition)

    def sources(self, state: Tree, index: int) -> tuple[int, Tree]:
        """The owner whose decisions a learner samples, and any network that values the others'."""
        return ANYONE, None

    def regroup(self, state: Tree) -> Tree:
        """Passes weights between learners."""
        return state


class State(NamedTuple):
    learners: tuple[Learner]


@dataclasses.dataclass(frozen=True)
class ReplayAgent(OffPolicyAgent):
    q: QLearner

    def init(self, key: jax.Array) -> State:
        return State((self.q.init(key),))

    def initial_carry(self, num_envs: int) -> Tree:
        return self.q.rule.initial_carry(num_envs)

    def policy(self, state: State, clock: Clock, training: bool) -> Policy:
        (learner,) = state.learners
        epsilon = self.q.settings.epsilon_after(clock.decisions, training)
        params = learner.online.params if training else learner.evaluated
        return make_policy(params, epsilon, training, clock)

    def act(
        self, policy: Policy, carry: Tree, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Tree]:
        return self.q.rule.choose(policy, carry, observation, key)

    def appraise(self, policy: Policy, carry: Tree, observation: Observation) -> jax.Array:
        """A rule whose network has other outputs than its choices gives `choice_values`."""
        values = getattr(
            self.q.rule, "choice_values", functools.partial(forward, self.q.rule.network)
        )
        return values(policy.params, observation.pixels)

    def duties(self, state: State, clock: Clock) -> Duties:
        """The decisions now being played count too. One is whole only with the row after it."""
        games = self.q.spec.num_envs
        due = self.q.updates_due(clock.decisions + games)
        return Duties(jnp.where(clock.decisions < 2 * games, 0, due)[None])

    def metrics(self, state: State, clock: Clock) -> Metrics:
        return {"epsilon": self.policy(state, clock, True).epsilon}
