"""TempoRL (Biedenkapp et al. 2021): an action value Q(s, a), and a skip value Q(s, a, j)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from dar_jax.agents.base import Agent
from dar_jax.agents.q_learner import Loss, QLearner, ReplaySettings, td_metrics
from dar_jax.agents.replay_agent import ReplayAgent
from dar_jax.core import Array, Decision, Observation, Policy, Spec, Tree
from dar_jax.parts import returns
from dar_jax.parts.commitment import Commitment, next_tick, uncommitted
from dar_jax.parts.exploration import Explorer, epsilon_greedy
from dar_jax.parts.networks import QNetwork, forward
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.parts.replay import Batch, Window


@dataclasses.dataclass(frozen=True, kw_only=True)
class TemporlSettings(ReplaySettings):
    looks_every_tick: ClassVar[bool] = True

    def build(self, spec: Spec) -> Agent:
        return ReplayAgent(QLearner(self, spec, Temporl(self, spec)))


@dataclasses.dataclass(frozen=True)
class Temporl:
    settings: TemporlSettings
    spec: Spec

    @property
    def space(self) -> RepeatSpace:
        return RepeatSpace(self.spec.num_actions, self.settings.repeats)

    @property
    def skips(self) -> np.ndarray:
        """The repeats in ticks."""
        return np.array(self.settings.repeats) // self.spec.tick_frames

    @property
    def network(self) -> QNetwork:
        return self.settings.network.make_q_network(
            self.spec, self.spec.num_actions + self.space.size
        )

    def values(self, params: Tree, pixels: Array) -> tuple[jax.Array, jax.Array]:
        """Action values [games, actions], and skip values [games, skips, actions]."""
        q = forward(self.network, params, pixels).reshape(len(pixels), -1, self.spec.num_actions)
        return q[:, 0], q[:, 1:]

    def choice_values(self, params: Tree, pixels: Array) -> jax.Array:
        return self.values(params, pixels)[1].reshape(len(pixels), -1)

    def initial_carry(self, num_envs: int) -> Commitment:
        return uncommitted(num_envs)

    def choose(
        self, policy: Policy, carry: Commitment, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Commitment]:
        def skip(key: jax.Array, q_skip: jax.Array, action: jax.Array) -> jax.Array:
            return epsilon_greedy(key, q_skip[:, action].argmax(), len(self.skips), policy.epsilon)

        (q, q_skip), tick = self.values(policy.params, observation.pixels), self.spec.tick_frames
        action_key, skip_key = jax.random.split(key)
        explorer = Explorer(
            RepeatSpace(self.spec.num_actions, (tick,)), self.settings.explorer.exploration, tick
        )
        action, hold = explorer.batch(
            action_key, q.argmax(-1), carry.hold, observation.new_life, policy
        )
        output = self.space.output(
            action, jax.vmap(skip)(jax.random.split(skip_key, len(q)), q_skip, action)
        )
        frames = self.space.repeat(output)
        hold = hold._replace(frames=jnp.maximum(hold.frames - (frames - tick), 0))
        new = Commitment(output, frames // tick, carry.greedy, hold)
        return next_tick(self.space, tick, (carry.ticks == 0) | observation.new_life, new, carry)

    def sub_segment(self, key: jax.Array, window: Window) -> tuple[jax.Array, jax.Array]:
        """The index of a random skip that fits in the rest of this one, and whether any does."""
        ended = window.entries.terminal[window.length - 1]
        fits = (self.skips <= window.entries.extra[0]) & (ended | (self.skips <= window.length))
        return jax.random.randint(key, (), 0, fits.sum()), jnp.any(fits)

    def target(
        self, params: Tree, target: Tree, batch: Batch, window: Window, ticks: jax.Array
    ) -> jax.Array:
        """The rewards of so many ticks, then double Q-learning's value of the state reached."""
        s_t = batch.pixels(ticks)
        best = self.values(jax.lax.stop_gradient(params), s_t)[0].argmax(-1)
        v_t = self.values(target, s_t)[0][jnp.arange(len(best)), best]
        reward, discount = jax.vmap(returns.n_step)(
            window.entries.reward, window.entries.discount, ticks
        )
        return reward + discount * v_t

    def losses(self, params: Tree, target: Tree, batch: Batch, key: jax.Array) -> Loss:
        window = batch.window(int(self.skips[-1]))
        action, rows = window.entries.output[:, 0], jnp.arange(len(window.length))
        skip, fits = jax.vmap(self.sub_segment)(jax.random.split(key, len(rows)), window)
        ticks = jnp.minimum(jnp.asarray(self.skips)[skip], window.length)
        q, q_skip = self.values(params, batch.pixels())
        action_error = (
            self.target(params, target, batch, window, jnp.ones_like(ticks)) - q[rows, action]
        )
        skip_error = self.target(params, target, batch, window, ticks) - q_skip[rows, skip, action]
        losses = self.settings.penalty(action_error) + fits * self.settings.penalty(skip_error)
        return Loss(losses, td_metrics(q[rows, action], action_error))
