"""DFDQN that can break off a repeat: interrupting options (Sutton, Precup and Singh 1999).

Q(s, a, k) is the value of holding action a for k more ticks. A new choice is one of those whose k
is a whole repeat. Every tick of action a teaches all k at once.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from dar_jax.agents.base import Agent
from dar_jax.agents.q_learner import Loss, QLearner, ReplaySettings, td_metrics
from dar_jax.agents.replay_agent import ReplayAgent
from dar_jax.core import Array, Decision, Observation, Policy, Spec, Tree
from dar_jax.parts.commitment import Commitment, next_tick, uncommitted
from dar_jax.parts.exploration import Explorer
from dar_jax.parts.networks import QNetwork, forward
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.parts.replay import Batch, Entry
from dar_jax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class InterruptibleSettings(ReplaySettings):
    looks_every_tick: ClassVar[bool] = True

    interrupt: bool = setting(True, "Break off a repeat when a new choice is worth more.")

    def build(self, spec: Spec) -> Agent:
        return ReplayAgent(QLearner(self, spec, Interruptible(self, spec)))


@dataclasses.dataclass(frozen=True)
class Interruptible:
    settings: InterruptibleSettings
    spec: Spec

    @property
    def space(self) -> RepeatSpace:
        return RepeatSpace(self.spec.num_actions, self.settings.repeats)

    @property
    def network(self) -> QNetwork:
        longest = max(self.settings.repeats) // self.spec.tick_frames
        return self.settings.network.make_q_network(self.spec, longest * self.spec.num_actions)

    def values(self, params: Tree, pixels: Array) -> jax.Array:
        """[games, ticks left - 1, actions]."""
        return forward(self.network, params, pixels).reshape(len(pixels), -1, self.spec.num_actions)

    def choices(self, q: jax.Array) -> jax.Array:
        """One state's values of its new choices, in DFDQN's order."""
        return q[np.array(self.settings.repeats) // self.spec.tick_frames - 1].ravel()

    def choice_values(self, params: Tree, pixels: Array) -> jax.Array:
        return jax.vmap(self.choices)(self.values(params, pixels))

    def restart(self, q: jax.Array) -> jax.Array:
        """The value of breaking off, on the scale of going on: a new decision may cost a gamma."""
        per_decision = self.settings.discount_per == "decision"
        return self.choices(q).max() * (self.settings.gamma if per_decision else 1)

    def initial_carry(self, num_envs: int) -> Commitment:
        return uncommitted(num_envs)

    def choose(
        self, policy: Policy, carry: Commitment, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Commitment]:
        def worse(q: jax.Array, held: Commitment) -> jax.Array:
            return q[held.ticks - 1, self.space.action(held.output)] < self.restart(q)

        q, tick = self.values(policy.params, observation.pixels), self.spec.tick_frames
        greedy = jax.vmap(self.choices)(q).argmax(-1)
        output, hold = Explorer(self.space, self.settings.explorer.exploration, tick).batch(
            key, greedy, carry.hold, observation.new_life, policy
        )
        # An exploratory repeat runs to its end, or it would explore for only one tick.
        broken = jax.vmap(worse)(q, carry) & carry.greedy & self.settings.interrupt
        new = Commitment(output, self.space.repeat(output) // tick, output == greedy, hold)
        return next_tick(
            self.space, tick, (carry.ticks == 0) | observation.new_life | broken, new, carry
        )

    def targets(self, entry: Entry, q_t: jax.Array) -> Array:
        """Q(s, a, k)'s target for every k, from one tick and the next state's values."""
        going_on = q_t[:-1, entry.output]
        if self.settings.interrupt:
            going_on = jnp.maximum(going_on, self.restart(q_t))
        within = ~entry.terminal if self.settings.discount_per == "decision" else entry.discount
        return entry.reward + jnp.append(
            entry.discount * self.choices(q_t).max(), within * going_on
        )

    def losses(self, params: Tree, target: Tree, batch: Batch, key: jax.Array) -> Loss:
        entries, q_tm1 = batch.entries(), self.values(params, batch.pixels())
        chosen = q_tm1[jnp.arange(len(q_tm1)), :, entries.output]
        error = chosen - jax.vmap(self.targets)(entries, self.values(target, batch.pixels(1)))
        return Loss(self.settings.penalty(error).mean(1), td_metrics(chosen, error))
