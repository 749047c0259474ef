"""One learner per level: the second paper's experiment 2 and, with `freeze`, its experiment 3."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from dar_jax.agents.dqn import DqnSettings
from dar_jax.agents.ensemble import Ensemble, EnsembleSettings, Team, clear_rates
from dar_jax.agents.pacer import PacerSettings
from dar_jax.agents.replay_agent import Duties
from dar_jax.core import Clock, Observation, Play, Policy, Spec
from dar_jax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ByLevel(EnsembleSettings):
    freeze: bool = setting(
        False, "Freeze an agent that clears its level, and start the next from its weights."
    )

    def build(self, spec: Spec) -> "Levels":
        return Levels(self, spec)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LevelsSettings(ByLevel, DqnSettings):
    pass


@dataclasses.dataclass(frozen=True, kw_only=True)
class PacerLevelsSettings(ByLevel, PacerSettings):
    pass


def _arrived(team: Team) -> jax.Array:
    return (team.decisions > 0) & (team.started_at < 0)


@dataclasses.dataclass(frozen=True)
class Levels(Ensemble):
    settings: ByLevel

    def init(self, key: jax.Array) -> Team[None]:
        return self.team(key, 1 if self.settings.freeze else self.settings.members, None)

    def route(self, policy: Policy, observation: Observation) -> jax.Array:
        return jnp.minimum(observation.level, self.settings.members - 1)

    def duties(self, state: Team, clock: Clock) -> Duties:
        return super().duties(state, clock)._replace(regroup=_arrived(state).any())

    def regroup(self, state: Team) -> Team:
        """A member whose level has been reached starts from the one before it."""
        for m in range(1, self.settings.members):
            state = optax.tree.where(_arrived(state)[m], self.split(state, m - 1, m), state)
        return state

    def adapt(self, state: Team, clock: Clock, epoch: int, play: Play) -> Team:
        if not epoch:
            return state
        s = self.settings
        rates = clear_rates(self.review(state, clock, play), s.members)
        cleared = (rates >= s.freeze_clear_rate) & (state.started_at >= 0) & s.freeze
        return self.judged(state, rates, state.frozen | cleared)
