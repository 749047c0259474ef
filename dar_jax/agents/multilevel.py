"""Algorithm 1 of Multi level DQN (Golan and Barkai): one learner per cluster of states."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dar_jax.agents.dqn import DqnSettings
from dar_jax.agents.ensemble import Ensemble, EnsembleSettings, Team, clear_rates, owners
from dar_jax.agents.pacer import PacerSettings
from dar_jax.agents.q_learner import inherit
from dar_jax.agents.replay_agent import Duties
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
    Tree,
    UserError,
)
from dar_jax.parts import clustering, kernels
from dar_jax.parts.networks import blank_pixels, forward
from dar_jax.parts.replay import ANYONE
from dar_jax.settings import EnvSettings, RunSettings, setting

APPRENTICE_PERIODS = 10
"""A member is judged only after learning for so many target periods of its own decisions."""

BLAME_FRAMES = 240
"""A game counts a life as lost only after showing the death, by when another member may play."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ByCluster(EnsembleSettings):
    first_clustering_epoch: int = setting(50, "Epochs that one agent plays alone.", low=1)
    clustering_period_epochs: int = setting(30, "Epochs between clusterings.", low=1)
    clustering_reach: int = setting(
        2, "Neighbours on each side that vote on a state's cluster.", low=0, high=100
    )
    stagnation_epochs: int = setting(
        0,
        "After this many epochs without a member's gain, earlier members explore; 0 is off.",
        low=0,
    )
    revival_epsilon: float = setting(
        0.2, "The least epsilon of those earlier members.", low=0, high=1
    )

    def check(self, run: RunSettings, env: EnvSettings) -> None:
        super().check(run, env)
        # An epoch is at least one decision of every game, and a decision at least one tick.
        epoch = max(run.epoch_decisions, run.num_envs)
        before = self.first_clustering_epoch * epoch
        most = (run.total_decisions or 2 * before) + run.num_envs - 1
        short = "total_decisions" if most // run.num_envs * run.num_envs < before else None
        if run.total_frames and run.total_frames < before * min(self.repeats):
            short = "total_frames"
        if short:
            raise UserError(
                f"--{short}={getattr(run, short)} ends before the first clustering, at {before} "
                "decisions. Raise it, or lower --first_clustering_epoch or --epoch_decisions."
            )

    def build(self, spec: Spec) -> "Multilevel":
        return Multilevel(self, spec)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultilevelSettings(ByCluster, DqnSettings):
    pass


@dataclasses.dataclass(frozen=True, kw_only=True)
class PacerMultilevelSettings(ByCluster, PacerSettings):
    pass


class Router(NamedTuple):
    current: Tree  # The current clustering network's parameters.
    centroids: Array  # Zero until the first clustering.
    clusterings: Array
    future_from: Array  # The updates that the run had earned when the future network began.
    best_gain: Array  # Each member's best mean score in a review since the last clustering.
    stalled: Array  # Reviews since then.
    revived: Array


State = Team[Router]


@dataclasses.dataclass(frozen=True)
class Multilevel(Ensemble):
    """The last of its learners is the future clustering network, which learns from everything."""

    settings: ByCluster

    def init(self, key: jax.Array) -> State:
        team_key, future_key = jax.random.split(key)
        future, size = self.q.init(future_key), self.settings.members
        params, zeros = future.online.params, jnp.zeros(size, jnp.int32)
        features = jax.eval_shape(self.activations, params, blank_pixels(self.spec)).shape[1]
        record = jnp.full(size, -jnp.inf, jnp.float32), zeros, zeros > 0
        router = Router(params, jnp.zeros((size, features)), zeros[0], zeros[0], *record)
        team = self.team(team_key, 1, router)
        return team._replace(learners=(*team.learners, future))

    def policy(self, state: State, clock: Clock, training: bool) -> Policy:
        policy, router = super().policy(state, clock, training), state.router
        least = router.revived * self.settings.revival_epsilon * training
        return policy._replace(
            params=policy.params | {"current": router.current, "centroids": router.centroids},
            epsilon=jnp.maximum(policy.epsilon, least),
        )

    def activations(self, params: Tree, pixels: Array) -> jax.Array:
        return forward(self.settings.network.make_torso(self.spec), params["torso"], pixels)

    def route(self, policy: Policy, observation: Observation) -> jax.Array:
        def nearest() -> jax.Array:
            points = self.activations(params["current"], observation.pixels)
            return clustering.nearest(points, params["centroids"])  # type: ignore[arg-type,return-value]

        params, first = policy.params, jnp.zeros(len(observation.first), jnp.int32)
        if "centroids" not in params:  # Format 1 saved none before the first clustering.
            return first
        return kernels.when(jnp.any(params["centroids"]), nearest, first)

    def duties(self, state: State, clock: Clock) -> Duties:
        future = self.q.updates_due(state.decisions.sum()) - state.router.future_from
        future = jnp.where(state.router.clusterings > 0, future, 0)
        return Duties(jnp.append(super().duties(state, clock).updates, future))

    def sources(self, state: State, index: int) -> tuple[int, Tree]:
        member = index < self.settings.members
        return (index, state.learners[-1].target) if member else (ANYONE, None)

    def adapt(self, state: State, clock: Clock, epoch: int, play: Play) -> State:
        since = epoch - self.settings.first_clustering_epoch
        if since < 0:
            return state
        if since == 0:
            state = self._divide(state)
        if since % self.settings.clustering_period_epochs == 0:
            state = self.cluster(state, clock, epoch, play)
        return self.judge(state, self.review(state, clock, play))

    def _divide(self, state: State) -> State:
        """The single agent becomes every member and the future network. Its epsilon carries on."""
        for member in range(1, self.settings.members):
            state = self.split(state, 0, member)
        *members, future = state.learners
        return state._replace(
            learners=(*members, inherit(future, members[0])),
            clock=jnp.full_like(state.clock, state.clock[0]),
            router=state.router._replace(future_from=self.q.updates_due(state.decisions.sum())),
        )

    def _points(self, params: Tree, observation: Observation, decision: Decision) -> Tree:
        return self.activations(params, observation.pixels), owners(observation, decision)

    def cluster(self, state: State, clock: Clock, seed: int, play: Play) -> State:
        s, future = self.settings, state.learners[-1].online.params
        probe = jax.tree_util.Partial(self._points, future)
        games = play(self.policy(state, clock, training=False), games=s.review_games, probe=probe)
        points, old = zip(*(game.probed for game in games), strict=True)
        centroids, labels = clustering.k_means(points, s.members, s.clustering_reach, seed)
        # k-means numbers its clusters anyhow; each member keeps the one most like its old one.
        kept = clustering.best_matching(labels, np.concatenate(old), s.members)
        router = state.router._replace(
            current=future,
            centroids=centroids[kept].astype(np.float32),
            clusterings=state.router.clusterings + 1,
            best_gain=np.full(s.members, -np.inf, np.float32),
            stalled=np.zeros(s.members, np.int32),
        )
        return state._replace(router=router)

    def judge(self, state: State, games: Sequence[Game]) -> State:
        """Freezes and thaws by the threshold, and revives the members before a stalled one."""
        s, router = self.settings, state.router
        updates = np.array([learner.online.updates for learner in state.learners[:-1]], np.int64)
        ready = (
            updates * s.update_period_decisions >= APPRENTICE_PERIODS * s.target_period_decisions
        )
        # Passing through a game is no test, so a member needs a quarter of an even share of it.
        rates = np.where(ready, clear_rates(games, s.members, 0.25 / s.members, BLAME_FRAMES), -1)
        frozen = np.where(rates < 0, state.frozen, rates >= s.freeze_clear_rate) & ready
        owner = np.concatenate([game.probed for game in games])
        rewards = np.concatenate([game.reward for game in games])
        gain = np.float32(np.bincount(owner, rewards, s.members) / len(games))
        stalled = np.where(frozen | (rates < 0) | (gain > router.best_gain), 0, router.stalled + 1)
        stuck = (stalled >= s.stagnation_epochs) & (s.stagnation_epochs > 0)
        times = np.concatenate([np.arange(len(game.probed)) for game in games])
        when = np.array(
            [times[owner == m].mean() if m in owner else np.inf for m in range(s.members)]
        )
        revived = when < when[stuck].max(initial=-np.inf)
        router = router._replace(
            best_gain=np.maximum(router.best_gain, gain),
            stalled=np.where(stuck, 0, stalled),
            revived=revived,
        )
        return self.judged(state, rates, frozen & ~revived)._replace(router=router)

    def metrics(self, state: State, clock: Clock) -> Metrics:
        return super().metrics(state, clock) | {
            "future_updates": state.learners[-1].online.updates,
            "clusterings": state.router.clusterings,
            "member_revived": state.router.revived,
        }
