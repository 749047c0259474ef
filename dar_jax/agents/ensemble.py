"""Several DQNs that share one replay. Each state has one owner, which plays and learns it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dar_jax.agents.dqn import Dqn, DqnSettings
from dar_jax.agents.q_learner import Gather, Learner, QLearner
from dar_jax.core import Array, Decision, Game, Metrics, Observation, Policy, Spec, Transition, Tree
from dar_jax.parts.exploration import Hold, make_policy
from dar_jax.parts.networks import forward
from dar_jax.parts.replay import Ring, Window
from dar_jax.parts.schedule import compiled
from dar_jax.settings import setting

ACTING_BATCH = 8
"""Members act on their games in batches of one size, so that a new mix compiles nothing."""

FEWEST_VISITS = 4
"""A member that played in fewer of a review's games than this is not judged."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnsembleSettings(DqnSettings):
    members: int = setting(7, "The number of agents.", low=2, high=32)
    review_games: int = setting(
        32, "Games at epsilon 0 that judge the members after each epoch.", low=FEWEST_VISITS
    )
    freeze_clear_rate: float = setting(
        0.75, "A member is frozen when it clears this share of those games.", low=0.01, high=1
    )


@dataclasses.dataclass(frozen=True)
class Member:
    """The `Rule` of a member: DQN's, but a state that another member owns is not its to value."""

    dqn: Dqn

    @property
    def network(self) -> nn.Module:
        return self.dqn.network

    def initial_carry(self, num_envs: int) -> Hold:
        return self.dqn.initial_carry(num_envs)

    def choose(
        self, policy: Policy, carry: Hold, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Hold]:
        return self.dqn.choose(policy, carry, observation, key)

    def losses(self, params: Tree, target: Tree, gather: Gather, key: jax.Array) -> jax.Array:
        """Such a state is worth what the successor network says, or 0 without one."""
        own, successor = target if isinstance(target, tuple) else (target, None)

        def bootstrap(s_t: jax.Array, window: Window) -> jax.Array:
            theirs = 0.0 if successor is None else self.dqn.value(successor, s_t)
            return jnp.where(window.handed_over, theirs, self.dqn.value(own, s_t))

        return self.dqn.losses_towards(params, gather, bootstrap)


class Team(NamedTuple):
    """The members and their replay. Arrays are on the host, with one entry per member."""

    learners: tuple[Learner, ...]
    ring: Ring
    decisions: np.ndarray  # All that it played.
    earned: np.ndarray  # Those that it played unfrozen: they earn its updates.
    clock: np.ndarray  # Its place in epsilon's schedule.
    started_at: np.ndarray  # The run's decisions when it got its weights; -1 until then.
    frozen: np.ndarray
    clear_rate: np.ndarray  # -1 until it is judged.


def _with(values: np.ndarray, member: int, value: float) -> np.ndarray:
    return np.where(np.arange(len(values)) == member, value, values)


@dataclasses.dataclass(frozen=True)
class Ensemble:
    settings: EnsembleSettings
    spec: Spec

    @property
    def dqn(self) -> Dqn:
        return Dqn(self.settings, self.spec)

    @property
    def q(self) -> QLearner:
        return QLearner(self.settings, self.spec, Member(self.dqn), self.settings.members)

    def init(self, key: jax.Array, started: int) -> Team:
        """Only the first `started` members keep the weights that they are given here."""
        size, ring = self.settings.members, self.q.replay.init()
        learners = tuple(self.q.init(k) for k in jax.random.split(key, size))
        zeros, started_at = np.zeros(size, np.int64), np.where(np.arange(size) < started, 0, -1)
        return Team(learners, ring, zeros, zeros, zeros, started_at, zeros > 0, np.full(size, -1.0))

    def split(self, team: Team, parent: int, child: int) -> Team:
        learners = list(team.learners)
        learners[child] = self.q.inherit(learners[child], learners[parent])
        started_at = _with(team.started_at, child, team.decisions.sum())
        return team._replace(learners=tuple(learners), started_at=started_at)

    def policy(self, team: Team, training: bool) -> Policy:
        """A member with no weights yet plays with those that it would be given."""
        source = np.maximum.accumulate(np.where(team.started_at < 0, 0, np.arange(len(team.clock))))
        # A frozen member always plays with the weights that were judged.
        own = [
            learner.fit.params if training and not frozen else learner.evaluated
            for learner, frozen in zip(team.learners, team.frozen, strict=True)
        ]
        params = {str(m): own[s] for m, s in enumerate(source)}
        epsilon = [
            0.0 if frozen else self.settings.epsilon_after(clock, training)
            for clock, frozen in zip(team.clock, team.frozen, strict=True)
        ]
        return make_policy({"members": params}, epsilon, training)

    def act(
        self,
        policy: Policy,
        carry: Hold,
        observation: Observation,
        key: jax.Array,
        owner: np.ndarray,
    ) -> tuple[Decision, Hold]:
        """The decision's `extras` ends with the owners."""
        greedy = jax.device_put(np.zeros(len(owner), np.int32))
        size = min(ACTING_BATCH, len(owner))
        for member in np.unique(owner):
            params, rows = policy.params["members"][str(member)], np.flatnonzero(owner == member)
            for start in range(0, len(rows), size):
                batch = np.resize(rows[start : start + size], size)
                greedy = self._greedy(params, observation.pixels, batch, greedy)
        by_game = Policy((), np.asarray(policy.epsilon)[owner], policy.training)
        decision, carry = self._explore(greedy, by_game, carry, observation.first, key)
        return decision._replace(extras=(decision.extras, owner)), carry

    @compiled
    def _greedy(self, params: Tree, pixels: Array, rows: Array, greedy: jax.Array) -> jax.Array:
        return greedy.at[rows].set(forward(self.dqn.network, params, pixels[rows]).argmax(-1))

    @compiled
    def _explore(
        self, greedy: jax.Array, policy: Policy, carry: Hold, first: Array, key: jax.Array
    ) -> tuple[Decision, Hold]:
        return self.dqn.explore(greedy, policy, carry, first, key)

    def rehearse(self, team: Team, successor: Tree = None) -> Team:
        if team.decisions.sum() < 2 * self.spec.num_envs:
            return team
        learners = list(team.learners)
        for member in np.flatnonzero(~team.frozen).tolist():
            owed = self.q.updates_due(int(team.earned[member])) - learners[member].updates
            learners[member] = self.q.learn(learners[member], team.ring, owed, member, successor)
        return team._replace(learners=tuple(learners))

    def remember(self, team: Team, transition: Transition) -> Team:
        extras, owner = transition.decision.extras
        plain = transition._replace(decision=transition.decision._replace(extras=extras))
        played = np.bincount(owner, minlength=self.settings.members)
        earned = np.where(team.frozen, 0, played)
        return team._replace(
            ring=self.q.remember(team.ring, plain, owner),
            decisions=team.decisions + played,
            earned=team.earned + earned,
            clock=team.clock + earned,
        )

    def metrics(self, team: Team, epsilon: np.ndarray) -> Metrics:
        updates = [learner.updates for learner in team.learners]
        losses = [float(x.fit.loss) for x in team.learners if x.updates]
        rates = [None if rate < 0 else rate for rate in team.clear_rate.tolist()]
        status = [
            f"{m}: {'frozen' if team.frozen[m] else f'epsilon {epsilon[m]:.2f}'}"
            + ("" if rates[m] is None else f", clears {rates[m]:.0%}")
            for m in np.flatnonzero(team.decisions)
        ]
        return {
            "updates": sum(updates),
            "loss": float(np.mean(losses)) if losses else None,
            "member_updates": updates,
            "member_decisions": team.decisions.tolist(),
            "member_epsilon": epsilon.tolist(),
            "member_frozen": team.frozen.tolist(),
            "member_clear_rate": rates,
            "member_started_at": [None if at < 0 else at for at in team.started_at.tolist()],
            "status": "; ".join(f"agent {text}" for text in status),
        }


def owners(_: Observation, decision: Decision) -> np.ndarray:
    """A `Probe`."""
    return decision.extras[1]


def clear_rates(games: Sequence[Game], members: int) -> np.ndarray:
    """Of the games that a member played in, the share that it cleared; -1 if they are too few.

    To clear is to score, lose no life, and hand the game on. `games` were probed with `owners`.
    """
    visits, clears = np.zeros((2, members))
    for game in games:
        for member in np.unique(game.probed):
            own = game.probed == member
            visits[member] += 1
            clears[member] += game.reward[own].sum() > 0 and not (
                game.life_lost[own].any() or own[-1]
            )
    return np.where(visits >= FEWEST_VISITS, clears / np.maximum(visits, 1), -1)
