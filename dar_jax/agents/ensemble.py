"""Several Q-learners that share one replay. Each state has one owner, which plays and learns it."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dar_jax.agents.q_learner import Learner, MemberRule, QLearner, ReplaySettings, inherit
from dar_jax.agents.replay_agent import Duties, OffPolicyAgent
from dar_jax.core import (
    Array,
    Clock,
    Decision,
    Game,
    Metrics,
    Observation,
    Play,
    Policy,
    Spec,
    Transition,
    Tree,
)
from dar_jax.parts import kernels
from dar_jax.parts.exploration import make_policy, with_epsilon
from dar_jax.parts.replay import Entry, Kept
from dar_jax.settings import setting

FEWEST_VISITS = 4
"""A member that played in fewer of a review's games than this is not judged."""

Router = TypeVar("Router")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnsembleSettings(ReplaySettings):
    """Combine a subclass with the settings of a learner that has `make_rule`."""

    members: int = setting(7, "The number of agents.", low=2, high=32)
    review_games: int = setting(
        32, "Games at epsilon 0 that judge the members after each epoch.", low=FEWEST_VISITS
    )
    freeze_clear_rate: float = setting(
        0.75, "A member is frozen when it clears this share of those games.", low=0.01, high=1
    )


class Team(NamedTuple, Generic[Router]):
    """Arrays have one entry per member."""

    learners: tuple[Learner, ...]  # The members, and then any that only learn.
    decisions: jax.Array  # All that it played.
    earned: jax.Array  # Those that it played unfrozen: they earn its updates.
    clock: jax.Array  # Its place in epsilon's schedule.
    started_at: jax.Array  # The run's decisions when it got its weights; -1 until then.
    frozen: jax.Array
    clear_rate: jax.Array  # -1 until it is judged.
    router: Router  # What decides the owner of a state.


class Owned(NamedTuple):
    kept: Kept
    owner: jax.Array


@dataclasses.dataclass(frozen=True)
class Ensemble(OffPolicyAgent):
    settings: EnsembleSettings
    spec: Spec

    @abc.abstractmethod
    def route(self, policy: Policy, observation: Observation) -> jax.Array:
        """The owner of each game's state."""

    @property
    def rule(self) -> MemberRule:
        return self.settings.make_rule(self.spec)

    @property
    def q(self) -> QLearner:  # type: ignore[override]
        return self.settings.make_learner(self.spec, self.settings.members)

    def team(self, key: jax.Array, started: int, router: Router) -> Team[Router]:
        """Only the first `started` members keep the weights that they are given here."""
        size = self.settings.members
        stacked = jax.vmap(self.q.init)(jax.random.split(key, size))
        learners = tuple(jax.tree.map(lambda x, m=m: x[m], stacked) for m in range(size))
        zeros = jnp.zeros(size, jnp.int32)
        started_at, unjudged = zeros - (jnp.arange(size) >= started), jnp.float32(zeros - 1)
        return Team(learners, zeros, zeros, zeros, started_at, zeros > 0, unjudged, router)

    def split(self, team: Team, parent: int, child: int) -> Team:
        """The child has a trained network, so it has no warm-up."""
        learners = list(team.learners)
        learners[child] = inherit(learners[child], learners[parent])
        return team._replace(
            learners=tuple(learners),
            clock=team.clock.at[child].max(self.settings.warmup_decisions),
            started_at=team.started_at.at[child].set(team.decisions.sum()),
        )

    def initial_carry(self, num_envs: int) -> Tree:
        return self.rule.initial_carry(num_envs)

    def policy(self, state: Team, clock: Clock, training: bool) -> Policy:
        members = state.learners[: self.settings.members]
        params = [member.online.params if training else member.evaluated for member in members]
        # A member with no weights yet plays with those that it would be given. In training its
        # epsilon is 1, so they do not matter.
        for m in () if training else range(1, len(params)):
            params[m] = optax.tree.where(state.started_at[m] < 0, params[m - 1], params[m])
        epsilon = jnp.where(state.frozen, 0, self.settings.epsilon_after(state.clock, training))
        by_name = {str(m): each for m, each in enumerate(params)}
        return make_policy({"members": by_name}, epsilon, training, clock)

    def _values(self, policy: Policy, owner: jax.Array, observation: Observation) -> jax.Array:
        members, values = policy.params["members"], self.rule.choice_values
        each = [functools.partial(values, members[str(m)]) for m in range(len(members))]
        return kernels.routed(each, owner, observation.pixels)

    def appraise(self, policy: Policy, carry: Tree, observation: Observation) -> jax.Array:
        return self._values(policy, self.route(policy, observation), observation)

    def act(
        self, policy: Policy, carry: Tree, observation: Observation, key: jax.Array
    ) -> tuple[Decision[Owned], Tree]:
        owner = self.route(policy, observation)
        asked = jnp.where(self.rule.choosing(carry, observation.new_life), owner, -1)
        greedy = self._values(policy, asked, observation).argmax(-1)
        by_game = policy._replace(epsilon=jnp.asarray(policy.epsilon)[owner])
        decision, carry = self.rule.explore(greedy, by_game, carry, observation.new_life, key)
        return Decision(*decision[:3], Owned(decision.extras, owner)), carry

    def observe(self, state: Team, transition: Transition) -> tuple[Team, Entry]:
        kept, owner = transition.decision.extras
        plain = transition._replace(decision=transition.decision._replace(extras=kept))
        played = jnp.bincount(owner, length=self.settings.members)
        earned = jnp.where(state.frozen, 0, played)
        counted = state._replace(
            decisions=state.decisions + played,
            earned=state.earned + earned,
            clock=state.clock + earned,
        )
        return counted, self.q.entry(plain, owner)

    def duties(self, state: Team, clock: Clock) -> Duties:
        # A decision is whole only with the row after it.
        idle = state.frozen | (clock.decisions < 2 * self.spec.num_envs)
        return Duties(jnp.where(idle, 0, self.q.updates_due(state.earned, state.started_at > 0)))

    def sources(self, state: Team, index: int) -> tuple[int, Tree]:
        return index, None

    def review(self, team: Team, clock: Clock, play: Play) -> list[Game]:
        """Plays the very weights that would be frozen, at the epsilon that they would have."""
        greedy = with_epsilon(self.policy(team, clock, training=False), 0)
        return play(greedy, games=self.settings.review_games, probe=owners)

    def judged(self, team: Team, rates: np.ndarray, frozen: Array) -> Team:
        """A frozen member plays with the weights that were judged, in training too."""
        learners = list(team.learners)
        for m in np.flatnonzero(frozen):
            online = learners[m].online._replace(params=learners[m].evaluated)
            learners[m] = learners[m]._replace(online=online)
        return team._replace(
            learners=tuple(learners), frozen=jnp.asarray(frozen), clear_rate=jnp.float32(rates)
        )

    def metrics(self, state: Team, clock: Clock) -> Metrics:
        epsilon, frozen = self.policy(state, clock, True).epsilon.tolist(), state.frozen.tolist()
        rates = [None if rate < 0 else round(rate, 6) for rate in state.clear_rate.tolist()]
        status = [
            f"agent {m}: {'frozen' if frozen[m] else f'epsilon {epsilon[m]:.2f}'}"
            + ("" if rates[m] is None else f", clears {rates[m]:.0%}")
            for m in np.flatnonzero(state.decisions)
        ]
        return {
            "member_updates": [int(x.online.updates) for x in state.learners[: len(rates)]],
            "member_decisions": state.decisions,
            "member_epsilon": epsilon,
            "member_frozen": frozen,
            "member_clear_rate": rates,
            "member_started_at": [None if at < 0 else at for at in state.started_at.tolist()],
            "status": "; ".join(status),
        }


def owners(_: Observation, decision: Decision[Owned]) -> jax.Array:
    """A `Probe`."""
    return decision.extras.owner


def clear_rates(
    games: Sequence[Game], members: int, least_share: float = 0, blame_frames: int = 0
) -> np.ndarray:
    """Of the games that a member played in, the share that it cleared; -1 if they are too few.

    To clear is to score, lose no life, and hand the game on. A member played in a game if it had
    more than `least_share` of its frames. A lost life also counts against those who played in the
    `blame_frames` before it. `games` were probed with `owners`.
    """
    visits, clears = np.zeros((2, members))
    for game in games:
        time = np.cumsum(game.frames)
        deaths = np.append(time[game.life_lost], np.inf)
        fatal = deaths[np.searchsorted(deaths, time)] - time <= blame_frames
        for member in range(members):
            own = game.probed == member
            if game.frames[own].sum() > least_share * time[-1]:
                visits[member] += 1
                clears[member] += game.reward[own].sum() > 0 and not (fatal[own].any() or own[-1])
    return np.where(visits >= FEWEST_VISITS, clears / np.maximum(visits, 1), -1)
