"""Algorithm 1 of Multi level DQN (Golan and Barkai): one DQN per cluster of states, on any game."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from dar_jax.agents.ensemble import Ensemble, EnsembleSettings, Team, clear_rates, owners
from dar_jax.agents.q_learner import Learner, QLearner
from dar_jax.core import (
    Agent,
    Array,
    Decision,
    Game,
    Metrics,
    Observation,
    Play,
    Policy,
    Rollout,
    Spec,
    Tree,
    UserError,
)
from dar_jax.parts import clustering
from dar_jax.parts.exploration import Hold, with_epsilon
from dar_jax.parts.networks import forward
from dar_jax.parts.schedule import compiled
from dar_jax.settings import EnvSettings, RunSettings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultilevelSettings(EnsembleSettings):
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
        most = math.ceil(run.total_decisions / run.num_envs) * run.num_envs
        short = "total_decisions" if most < before else None
        if run.total_frames and run.total_frames < before * min(self.repeats):
            short = "total_frames"
        if short:
            raise UserError(
                f"--{short}={getattr(run, short)} ends before the first clustering, at {before} "
                "decisions. Raise it, or lower --first_clustering_epoch or --epoch_decisions."
            )

    def build(self, spec: Spec) -> Agent:
        return Multilevel(self, spec)


class State(NamedTuple):
    team: Team
    future: Learner  # The future clustering network, which learns from everything.
    current: Tree  # The current clustering network's parameters.
    centroids: np.ndarray
    clusterings: int
    future_from: int  # The updates that the run had earned when the future network began.
    best_gain: np.ndarray  # Each member's best mean score in a review since the last clustering.
    stalled: np.ndarray  # Reviews since then.
    revived: np.ndarray


@dataclasses.dataclass(frozen=True)
class Multilevel:
    settings: MultilevelSettings
    spec: Spec
    rollout_decisions = 1

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble(self.settings, self.spec)

    @property
    def q(self) -> QLearner:
        return self.ensemble.q

    def init(self, key: jax.Array) -> State:
        team_key, future_key = jax.random.split(key)
        team, future = self.ensemble.init(team_key, started=1), self.q.init(future_key)
        size = self.settings.members
        centroids = np.zeros((size, self.settings.hidden_units), np.float32)
        record = np.full(size, -np.inf), np.zeros(size, np.int64), np.zeros(size, bool)
        return State(team, future, self.q.copy(future.fit.params), centroids, 0, 0, *record)

    def initial_carry(self, num_envs: int) -> Hold:
        return self.ensemble.dqn.initial_carry(num_envs)

    def policy(self, state: State, training: bool) -> Policy:
        params, epsilon, mode = self.ensemble.policy(state.team, training)
        if state.clusterings:
            params = {**params, "current": state.current, "centroids": state.centroids}
        least = state.revived * self.settings.revival_epsilon * training
        return Policy(params, np.maximum(epsilon, least, dtype=np.float32), mode)

    @compiled
    def activations(self, params: Tree, pixels: Array) -> jax.Array:
        return forward(self.settings.make_torso(self.spec), params["torso"], pixels)

    @compiled
    def _route(self, params: Tree, centroids: np.ndarray, pixels: Array) -> np.ndarray:
        return clustering.nearest(self.activations(params, pixels), centroids)  # type: ignore[arg-type]

    def act(
        self, policy: Policy, carry: Hold, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Hold]:
        params, owner = policy.params, np.zeros(len(observation.first), np.int32)
        if "centroids" in params:
            owner = jax.device_get(
                self._route(params["current"], params["centroids"], observation.pixels)
            )
        return self.ensemble.act(policy, carry, observation, key, owner)

    def rehearse(self, state: State) -> State:
        if not state.clusterings:
            return state._replace(team=self.ensemble.rehearse(state.team))
        due = self.q.updates_due(int(state.team.decisions.sum())) - state.future_from
        future = self.q.learn(state.future, state.team.ring, due - state.future.updates)
        return state._replace(team=self.ensemble.rehearse(state.team, future.target), future=future)

    def update(self, state: State, rollout: Rollout) -> State:
        return state._replace(team=self.ensemble.remember(state.team, rollout.transitions[0]))

    def adapt(self, state: State, epoch: int, play: Play) -> State:
        since = epoch - self.settings.first_clustering_epoch
        if since < 0:
            return state
        if since == 0:
            state = self._split(state)
        if since % self.settings.clustering_period_epochs == 0:
            state = self._cluster(state, epoch, play)
        greedy = with_epsilon(self.policy(state, training=False), 0)
        return self._judge(state, play(greedy, games=self.settings.review_games, probe=owners))

    def _split(self, state: State) -> State:
        """The single agent becomes every member and the future network. Its epsilon carries on."""
        team = state.team
        for member in range(1, self.settings.members):
            team = self.ensemble.split(team, 0, member)
        return state._replace(
            team=team._replace(clock=np.full_like(team.clock, team.clock[0])),
            future=self.q.inherit(state.future, team.learners[0]),
            future_from=self.q.updates_due(int(team.decisions.sum())),
        )

    def _cluster(self, state: State, seed: int, play: Play) -> State:
        s, future = self.settings, state.future.fit.params

        def probe(observation: Observation, decision: Decision) -> Tree:
            return self.activations(future, observation.pixels), owners(observation, decision)

        games = play(self.policy(state, training=False), games=s.review_games, probe=probe)
        points, old = zip(*(game.probed for game in games), strict=True)
        centroids, labels = clustering.k_means(points, s.members, s.clustering_reach, seed)
        # k-means numbers its clusters anyhow; each member keeps the one most like its old one.
        kept = clustering.best_matching(labels, np.concatenate(old), s.members)
        return state._replace(
            current=self.q.copy(future),
            centroids=centroids[kept].astype(np.float32),
            clusterings=state.clusterings + 1,
            best_gain=np.full(s.members, -np.inf),
            stalled=np.zeros_like(state.stalled),
        )

    def _judge(self, state: State, games: Sequence[Game]) -> State:
        """Freezes and thaws by the threshold, and revives the members before a stalled one."""
        s = self.settings
        rates = clear_rates(games, s.members)
        frozen = np.where(rates < 0, state.team.frozen, rates >= s.freeze_clear_rate)
        owner = np.concatenate([game.probed for game in games])
        gain = np.bincount(owner, np.concatenate([game.reward for game in games]), s.members) / len(
            games
        )
        stalled = np.where(frozen | (rates < 0) | (gain > state.best_gain), 0, state.stalled + 1)
        stuck = (stalled >= s.stagnation_epochs) & (s.stagnation_epochs > 0)
        times = np.concatenate([np.arange(len(game.probed)) for game in games])
        when = np.array(
            [times[owner == m].mean() if m in owner else np.inf for m in range(s.members)]
        )
        revived = when < when[stuck].max(initial=-np.inf)
        return state._replace(
            team=state.team._replace(frozen=frozen & ~revived, clear_rate=rates),
            best_gain=np.maximum(state.best_gain, gain),
            stalled=np.where(stuck, 0, stalled),
            revived=revived,
        )

    def metrics(self, state: State) -> Metrics:
        metrics = self.ensemble.metrics(state.team, np.asarray(self.policy(state, True).epsilon))
        return metrics | {
            "updates": metrics["updates"] + state.future.updates,
            "future_updates": state.future.updates,
            "clusterings": state.clusterings,
            "member_revived": state.revived.tolist(),
        }
