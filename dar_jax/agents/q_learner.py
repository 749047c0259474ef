"""Learning from replay against a target network. A `Rule` says what is learned."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from dar_jax.core import Array, Decision, Observation, Policy, Spec, Transition, Tree, UserError
from dar_jax.parts import optimizers, returns
from dar_jax.parts.exploration import ValueSettings
from dar_jax.parts.networks import blank_pixels
from dar_jax.parts.replay import ANYONE, Entry, Replay, Ring, Sample
from dar_jax.parts.schedule import compiled, in_place, iterated, once
from dar_jax.settings import MAX_COUNT, EnvSettings, RunSettings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplaySettings(ValueSettings):
    """The defaults are DQN's."""

    scored_by: ClassVar[str] = "best"

    replay_capacity: int = setting(1_000_000, "Decisions kept in replay.", low=1, high=MAX_COUNT)
    warmup_decisions: int = setting(50_000, "Random decisions before learning starts.", low=0)
    epsilon_decisions: int = setting(
        1_000_000, "Length of epsilon's fall, which starts after the warm-up.", low=0
    )
    batch_size: int = setting(32, "Decisions in an update.", low=1, high=4096)
    update_period_decisions: int = setting(4, "Decisions per update.", low=1)
    target_period_decisions: int = setting(
        10_000, "Decisions per copy to the target network.", low=1
    )
    optimizer: str = setting(
        "rmsprop", "DQN's centred RMSProp, or Adam.", choices=("rmsprop", "adam")
    )
    learning_rate: float = setting(2.5e-4, "The optimiser's step size.", low=0, high=1)
    adam_epsilon: float = setting(1.5e-4, "Adam's epsilon.", low=1e-12)
    loss: str = setting("huber", "The penalty on an error.", choices=("huber", "squared"))
    average_copies: int = setting(
        0, "Evaluate a running mean of about this many target networks; 0 is off.", low=0
    )

    def check(self, run: RunSettings, env: EnvSettings) -> None:
        super().check(run, env)
        if self.warmup_decisions > self.replay_capacity:
            raise UserError(
                f"--warmup_decisions={self.warmup_decisions} is longer than the replay; lower it, "
                f"or raise --replay_capacity={self.replay_capacity}."
            )

    def penalty(self, error: jax.Array) -> jax.Array:
        return jnp.asarray(optax.huber_loss(error)) if self.loss == "huber" else error**2

    def epsilon_after(self, decisions: int, training: bool) -> float:
        fallen = (decisions - self.warmup_decisions) / max(self.epsilon_decisions, 1)
        return self.epsilon(fallen, training)


Gather = Callable[..., Tree]
"""`gather(read, *arrays)` maps `read(sample, *rows)` over the batch's `replay.Sample`s."""


class Rule(Protocol):
    """A value-based method: its network, how it acts, and its loss."""

    @property
    def network(self) -> nn.Module: ...

    def initial_carry(self, num_envs: int) -> Tree: ...

    def choose(
        self, policy: Policy, carry: Tree, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Tree]:
        """The decision's `extras` is the pair of integers that replay keeps: (output, note)."""

    def losses(self, params: Tree, target: Tree, gather: Gather, key: jax.Array) -> jax.Array:
        """One loss per sampled decision."""


class Learner(NamedTuple):
    fit: optimizers.Fit
    target: Tree
    key: jax.Array
    updates: int  # Also in `fit`, but the schedule must not wait for the device.
    average: Tree

    @property
    def evaluated(self) -> Tree:
        return self.fit.params if self.average is None else self.average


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

    @property
    def optimizer(self) -> optax.GradientTransformation:
        if self.settings.optimizer == "adam":
            return optax.scale_by_adam(eps=self.settings.adam_epsilon)
        return optimizers.centred_rmsprop()

    def init(self, key: jax.Array) -> Learner:
        fit, key = self._init(key)
        target, average = self.copy(fit.params), None
        if self.settings.average_copies:
            average = optimizers.running_mean(target, target, 1.0)
        return Learner(fit, target, key, 0, average)

    @once
    def _init(self, key: jax.Array) -> tuple[optimizers.Fit, jax.Array]:
        key, network_key = jax.random.split(key)
        params = self.rule.network.init(network_key, blank_pixels(self.spec))["params"]
        return optimizers.start(self.optimizer, params), key

    @compiled
    def copy(self, tree: Tree) -> Tree:
        """Arrays that outlive the donation of `tree`."""
        return jax.tree.map(jnp.copy, tree)

    def inherit(self, child: Learner, parent: Learner) -> Learner:
        """`child` with copies of `parent`'s networks and optimiser, but its own key and count."""
        params, optimizer, target = self.copy((*parent.fit[:2], parent.target))
        fit = child.fit._replace(params=params, optimizer=optimizer)
        return child._replace(fit=fit, target=target, average=parent.average)

    def updates_due(self, decisions: int) -> int:
        """The updates that so many decisions have earned, however many games made them."""
        return (
            max(decisions - self.settings.warmup_decisions, 0)
            // self.settings.update_period_decisions
        )

    def learn(
        self, learner: Learner, ring: Ring, count: int, owner: int = ANYONE, successor: Tree = None
    ) -> Learner:
        """Makes `count` updates on `owner`'s decisions, and the target copies that fall among them.

        A `successor` reaches the rule beside the target network, as `(target, successor)`.
        """
        fit, target, key, done, average = learner
        every, period = self.settings.update_period_decisions, self.settings.target_period_decisions
        end = done + count
        while done < end:
            next_copy = -(-(done * every // period + 1) * period // every)
            stop = min(end, next_copy)
            targets = target if successor is None else (target, successor)
            fit = self._learn(fit, stop - done, targets, ring, key, owner)
            if stop == next_copy:
                target = self.copy(fit.params)
                if average is not None:
                    copies = min(stop * every // period, self.settings.average_copies)
                    average = optimizers.running_mean(target, average, 1 / copies)
            done = stop
        return Learner(fit, target, key, done, average)

    @iterated
    def _learn(
        self, fit: optimizers.Fit, _: int, target: Tree, ring: Ring, key: jax.Array, owner: int
    ) -> optimizers.Fit:
        draw_key, loss_key = jax.random.split(jax.random.fold_in(key, fit.updates))
        keys = jax.random.split(draw_key, self.settings.batch_size)
        rows, games, found = jax.vmap(self.replay.draw, (None, 0, None))(ring, keys, owner)

        def gather(read: Callable[..., Tree], *arrays: Array) -> Tree:
            def one(row: jax.Array, game: jax.Array, *rest: Array) -> Tree:
                return read(Sample(ring, row, game, owner), *rest)

            return jax.lax.optimization_barrier(jax.vmap(one)(rows, games, *arrays))

        def loss(params: Tree) -> jax.Array:
            return jnp.where(found, self.rule.losses(params, target, gather, loss_key), 0).mean()

        loss_and_grads = jax.value_and_grad(loss)(fit.params)
        return optimizers.descend(self.optimizer, fit, *loss_and_grads, self.settings.learning_rate)

    @in_place
    def remember(self, ring: Ring, transition: Transition, owner: Array) -> Ring:
        observation, decision, outcome = transition
        f = returns.feedback(outcome, self.settings, self.spec)
        output, note = decision.extras
        entry = Entry(observation.first, output, f.reward, f.discount, f.terminal, owner, note)
        return self.replay.insert(ring, observation.pixels[:, -1], entry)
