"""One Q-learner with one replay: DQN and every agent that differs from it only in its `Rule`."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from dar_jax.agents.q_learner import Learner, QLearner
from dar_jax.core import Decision, Metrics, Observation, Play, Policy, Rollout, Tree
from dar_jax.parts.exploration import make_policy
from dar_jax.parts.replay import Ring
from dar_jax.parts.schedule import compiled


class State(NamedTuple):
    learner: Learner
    ring: Ring
    decisions: int


@dataclasses.dataclass(frozen=True)
class ReplayAgent:
    q: QLearner
    rollout_decisions = 1

    def init(self, key: jax.Array) -> State:
        return State(ring=self.q.replay.init(), learner=self.q.init(key), decisions=0)

    def initial_carry(self, num_envs: int) -> Tree:
        return self.q.rule.initial_carry(num_envs)

    def policy(self, state: State, training: bool) -> Policy:
        epsilon = self.q.settings.epsilon_after(state.decisions, training)
        params = state.learner.fit.params if training else state.learner.evaluated
        return make_policy(params, epsilon, training)

    @compiled
    def act(
        self, policy: Policy, carry: Tree, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Tree]:
        return self.q.rule.choose(policy, carry, observation, key)

    def rehearse(self, state: State) -> State:
        """Makes the updates that the decisions now being played earn."""
        games = self.q.spec.num_envs
        if state.decisions < 2 * games:  # A decision is whole only with the row after it.
            return state
        owed = self.q.updates_due(state.decisions + games) - state.learner.updates
        return state._replace(learner=self.q.learn(state.learner, state.ring, owed))

    def update(self, state: State, rollout: Rollout) -> State:
        games = self.q.spec.num_envs
        ring = self.q.remember(state.ring, rollout.transitions[0], np.zeros(games, np.int32))
        return State(state.learner, ring, state.decisions + games)

    def adapt(self, state: State, epoch: int, play: Play) -> State:
        return state

    def metrics(self, state: State) -> Metrics:
        return {**state.learner.fit.metrics(), "epsilon": float(self.policy(state, True).epsilon)}
