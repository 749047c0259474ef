"""Learning from replay against a target network. A `Rule` says what is learned."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from dar_jax.core import (
    Array,
    Clock,
    Decision,
    Metrics,
    Observation,
    Policy,
    Spec,
    Transition,
    Tree,
    UserError,
)
from dar_jax.parts import kernels, returns
from dar_jax.parts.exploration import ExplorationSettings
from dar_jax.parts.networks import NetworkSettings, blank_pixels
from dar_jax.parts.optimizers import DqnOptimizer, Optimizer, TrainState
from dar_jax.parts.replay import ANYONE, Batch, Entry, Replay, Ring
from dar_jax.settings import MAX_COUNT, AgentSettings, EnvSettings, RunSettings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplaySettings(AgentSettings):
    """The defaults are DQN's."""

    scored_by: ClassVar[str] = "best"

    network: NetworkSettings = NetworkSettings()
    explorer: ExplorationSettings = ExplorationSettings()
    descent: Optimizer = DqnOptimizer()
    replay_capacity: int = setting(1_000_000, "Decisions kept in replay.", low=1, high=MAX_COUNT)
    warmup_decisions: int = setting(50_000, "Random decisions before learning starts.", low=0)
    epsilon_decisions: int = setting(
        1_000_000, "Length of epsilon's fall, which starts after the warm-up.", low=0
    )
    batch_size: int = setting(32, "Decisions in an update.", low=1, high=4096)
    update_period_decisions: int = setting(4, "Decisions per update.", low=1, high=MAX_COUNT)
    target_period_decisions: int = setting(
        10_000, "Decisions per copy to the target network.", low=1, high=MAX_COUNT
    )
    loss: str = setting("huber", "The penalty on an error.", choices=("huber", "squared"))
    average_copies: int = setting(
        0, "Evaluate a running mean of about this many target networks; 0 is off.", low=0
    )

    def for_task(self, family: str, quick: bool) -> dict[str, Any]:
        return dict(
            hidden_units=128,
            replay_capacity=200_000,
            warmup_decisions=2_000,
            epsilon_decisions=20_000,
            final_epsilon=0.01,
            eval_epsilon=0,
            exploration="ez",
            num_envs=64,
            batch_size=64,
            update_period_decisions=16,
            target_period_decisions=256,
            average_copies=64,
            return_decisions=3,
            loss="huber",
            optimizer="adam",
            learning_rate=3e-3,
            final_rate_share=0.05,
        )

    def check(self, run: RunSettings, env: EnvSettings) -> None:
        super().check(run, env)
        if self.warmup_decisions > self.replay_capacity:
            raise UserError(
                f"--warmup_decisions={self.warmup_decisions} is longer than the replay; lower it, "
                f"or raise --replay_capacity={self.replay_capacity}."
            )

    def make_rule(self, spec: Spec) -> "MemberRule":
        raise NotImplementedError(f"{type(self).__name__} has no rule for an ensemble's members.")

    def make_learner(self, spec: Spec, owners: int = 1) -> "QLearner":
        return QLearner(self, spec, self.make_rule(spec), owners)

    def penalty(self, error: jax.Array) -> jax.Array:
        return jnp.asarray(optax.huber_loss(error)) if self.loss == "huber" else error**2

    def epsilon_after(self, decisions: Array, training: bool) -> jax.Array:
        fallen = (decisions - self.warmup_decisions) / float(max(self.epsilon_decisions, 1))
        return self.explorer.epsilon(fallen, training)


class Loss(NamedTuple):
    """One loss per sampled decision, and any metrics to log. Each metric is logged by its mean."""

    value: jax.Array
    metrics: Metrics


def td_metrics(q: Array, error: Array) -> Metrics:
    """What every Q-learner logs: the values of what it chose, and the size of their errors."""
    return {"q_mean": jnp.mean(q), "td_error": jnp.abs(error).mean()}


class Rule(Protocol):
    """A value-based method: its network, how it acts, and its loss."""

    @property
    def network(self) -> nn.Module: ...

    def initial_carry(self, num_envs: int) -> Tree: ...

    def choose(
        self, policy: Policy, carry: Tree, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Tree]:
        """The decision's `extras` is a `replay.Kept`."""

    def losses(self, params: Tree, target: Tree, batch: Tree, key: jax.Array) -> Loss | jax.Array:
        """`batch` is a `Batch`. A rule with no metrics may return the losses alone."""


class MemberRule(Rule, Protocol):
    """A rule that an ensemble can hold. Its loss values the next states by `next_values`."""

    def choice_values(self, params: Tree, pixels: Array) -> jax.Array: ...

    def choosing(self, carry: Tree, new_life: Array) -> Array:
        """The games that are at a decision."""

    def explore(
        self, greedy: Array, policy: Policy, carry: Tree, new_life: Array, key: jax.Array
    ) -> tuple[Decision, Tree]: ...


class Learner(NamedTuple):
    online: TrainState
    target: Tree
    key: jax.Array
    average: Tree

    @property
    def evaluated(self) -> Tree:
        return self.online.params if self.average is None else self.average


class Targets(NamedTuple):
    """What a rule gets in place of the target network, where another learner values some states."""

    own: Tree
    successor: Tree


def next_values(value: Callable[[Tree], jax.Array], target: Tree, handed_over: Array) -> jax.Array:
    """`value(target)`, but another member's state is worth what the successor says, or else 0."""
    if not isinstance(target, Targets):
        return jnp.where(handed_over, 0, value(target))
    own = value(target.own)
    theirs = kernels.when(jnp.any(handed_over), lambda: value(target.successor), own)
    return jnp.where(handed_over, theirs, own)


@dataclasses.dataclass(frozen=True)
class QLearner:
    """Owns no replay, so several can share one ring."""

    settings: ReplaySettings
    spec: Spec
    rule: Rule
    owners: int = 1

    @property
    def replay(self) -> Replay:
        return Replay(self.settings.replay_capacity, self.spec, self.owners)

    def init(self, key: jax.Array) -> Learner:
        key, network_key = jax.random.split(key)
        params = self.rule.network.init(network_key, blank_pixels(self.spec))["params"]
        average = params if self.settings.average_copies else None
        return Learner(self.settings.descent.init(params), params, key, average)

    def entry(self, transition: Transition, owner: Array | int = 0) -> Entry:
        observation, decision, outcome = transition
        f = returns.feedback(outcome, self.settings, self.spec)
        output, extra = decision.extras
        owner = jnp.broadcast_to(owner, output.shape)
        return Entry(observation.first, output, f.reward, f.discount, f.terminal, owner, extra)

    def _keys(self, learner: Learner) -> jax.Array:
        return jax.random.split(jax.random.fold_in(learner.key, learner.online.updates))

    def sample(self, learner: Learner, ring: Ring, owner: Array | int = ANYONE) -> Batch:
        """The batch of the learner's next update."""
        return self.replay.sample(ring, self._keys(learner)[0], self.settings.batch_size, owner)

    def learn(
        self, learner: Learner, batch: Batch, clock: Clock, successor: Tree = None
    ) -> tuple[Learner, Metrics]:
        target = learner.target if successor is None else Targets(learner.target, successor)
        online, metrics = self.improve(learner.online, target, batch, self._keys(learner)[1], clock)
        return learner._replace(online=online), metrics

    def improve(
        self, online: TrainState, target: Tree, batch: Batch, key: jax.Array, clock: Clock
    ) -> tuple[TrainState, Metrics]:
        return self.step(online, target, batch, batch.found, key, clock)

    def step(
        self,
        online: TrainState,
        target: Tree,
        batch: Tree,
        found: Array,
        key: jax.Array,
        clock: Clock,
    ) -> tuple[TrainState, Metrics]:
        """One gradient step on the rule's losses."""

        def loss(params: Tree) -> tuple[jax.Array, Metrics]:
            result = self.rule.losses(params, target, batch, key)
            losses, metrics = result if isinstance(result, tuple) else (result, {})
            metrics = {name: jnp.mean(jnp.asarray(value)) for name, value in metrics.items()}
            value = jnp.where(found, losses, 0).mean()
            return value, metrics | {"loss": value}

        grads, metrics = jax.grad(loss, has_aux=True)(online.params)
        online, more = self.settings.descent.descend(online, grads, clock)
        return online, metrics | more

    def refresh(self, learner: Learner) -> Learner:
        """Copies the network to the target network, and folds it into the running mean."""
        s, params, average = self.settings, learner.online.params, learner.average
        if average is not None:
            copies = learner.online.updates * s.update_period_decisions // s.target_period_decisions
            share = 1 / jnp.clip(copies, 1, s.average_copies)
            average = optax.incremental_update(params, average, share)
        return learner._replace(target=params, average=average)

    def updates_due(self, decisions: Array, warm: Array | bool = False) -> jax.Array:
        """What so many decisions have earned, however many games made them."""
        warmup = jnp.where(warm, 0, self.settings.warmup_decisions)
        return jnp.maximum(decisions - warmup, 0) // self.settings.update_period_decisions

    def next_refresh(self, updates: np.ndarray) -> np.ndarray:
        """The first count after `updates` at which a refresh is due."""
        every, period = self.settings.update_period_decisions, self.settings.target_period_decisions
        return -(-(updates * every // period + 1) * period // every)


def inherit(child: Learner, parent: Learner) -> Learner:
    """`parent`'s networks and optimiser, with `child`'s key and count."""
    online = parent.online._replace(updates=child.online.updates)
    return parent._replace(online=online, key=child.key)
