"""One DQN per level: the second paper's experiment 2 and, with `freeze`, its experiment 3."""

import dataclasses

import jax
import numpy as np

from dar_jax.agents.ensemble import Ensemble, EnsembleSettings, Team, clear_rates, owners
from dar_jax.core import Agent, Decision, Metrics, Observation, Play, Policy, Rollout, Spec
from dar_jax.parts.exploration import Hold, with_epsilon
from dar_jax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class LevelsSettings(EnsembleSettings):
    freeze: bool = setting(
        False, "Freeze an agent that clears its level, and start the next from its weights."
    )

    def build(self, spec: Spec) -> Agent:
        return Levels(self, spec)


@dataclasses.dataclass(frozen=True)
class Levels:
    settings: LevelsSettings
    spec: Spec
    rollout_decisions = 1

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble(self.settings, self.spec)

    def init(self, key: jax.Array) -> Team:
        return self.ensemble.init(key, started=1 if self.settings.freeze else self.settings.members)

    def initial_carry(self, num_envs: int) -> Hold:
        return self.ensemble.dqn.initial_carry(num_envs)

    def policy(self, state: Team, training: bool) -> Policy:
        return self.ensemble.policy(state, training)

    def act(
        self, policy: Policy, carry: Hold, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Hold]:
        owner = np.minimum(observation.level, self.settings.members - 1)
        return self.ensemble.act(policy, carry, observation, key, owner)

    def rehearse(self, state: Team) -> Team:
        return self.ensemble.rehearse(state)

    def update(self, state: Team, rollout: Rollout) -> Team:
        state = self.ensemble.remember(state, rollout.transitions[0])
        for member in np.flatnonzero((state.decisions > 0) & (state.started_at < 0)).tolist():
            state = self.ensemble.split(state, member - 1, member)
        return state

    def adapt(self, state: Team, epoch: int, play: Play) -> Team:
        """Judges the very weights that would be frozen, at the epsilon that they would have."""
        if not epoch:
            return state
        s, greedy = self.settings, with_epsilon(self.policy(state, training=False), 0)
        rates = clear_rates(play(greedy, games=s.review_games, probe=owners), s.members)
        cleared = (rates >= s.freeze_clear_rate) & (state.started_at >= 0) & s.freeze
        return state._replace(frozen=state.frozen | cleared, clear_rate=rates)

    def metrics(self, state: Team) -> Metrics:
        return self.ensemble.metrics(state, np.asarray(self.policy(state, True).epsilon))
