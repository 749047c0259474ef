"""DQN (Mnih et al. 2015). With more than one repeat it is DFDQN (Lakshminarayanan et al. 2017)."""

import dataclasses
from collections.abc import Callable

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from dar_jax.agents.base import Agent
from dar_jax.agents.q_learner import Loss, ReplaySettings, next_values, td_metrics
from dar_jax.agents.replay_agent import ReplayAgent
from dar_jax.core import Array, Decision, Observation, Policy, Spec, Tree
from dar_jax.parts import returns
from dar_jax.parts.exploration import Explorer, Hold, no_hold
from dar_jax.parts.networks import forward
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.parts.replay import Batch, Kept, Window
from dar_jax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class DqnSettings(ReplaySettings):
    return_decisions: int = setting(1, "Rewards in a target before it bootstraps.", low=1, high=100)

    def make_network(self, space: RepeatSpace, spec: Spec) -> nn.Module:
        return self.network.make_q_network(spec, space.size)

    def make_rule(self, spec: Spec) -> "Dqn":
        return Dqn(self, spec)

    def build(self, spec: Spec) -> Agent:
        return ReplayAgent(self.make_learner(spec))


def n_step_target(window: Window, v_t: jax.Array) -> jax.Array:
    """r + gamma v(s'), with the window's rewards in place of r."""
    chex.assert_rank(v_t, 0)
    reward, discount = returns.n_step(window.entries.reward, window.entries.discount, window.length)
    return reward + discount * v_t


@dataclasses.dataclass(frozen=True)
class Dqn:
    """The `Rule` of Q-learning."""

    settings: DqnSettings
    spec: Spec

    @property
    def space(self) -> RepeatSpace:
        return RepeatSpace(self.spec.num_actions, self.settings.repeats)

    @property
    def network(self) -> nn.Module:
        return self.settings.make_network(self.space, self.spec)

    def initial_carry(self, num_envs: int) -> Hold:
        return no_hold(num_envs)

    def choice_values(self, params: Tree, pixels: Array) -> jax.Array:
        return forward(self.network, params, pixels)

    def choosing(self, carry: Hold, new_life: Array) -> Array:
        return jnp.ones_like(new_life)

    def choose(
        self, policy: Policy, carry: Hold, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Hold]:
        greedy = self.choice_values(policy.params, observation.pixels).argmax(-1)
        return self.explore(greedy, policy, carry, observation.new_life, key)

    def explore(
        self, greedy: Array, policy: Policy, carry: Hold, new_life: Array, key: jax.Array
    ) -> tuple[Decision, Hold]:
        explorer = Explorer(self.space, self.settings.explorer.exploration, self.spec.tick_frames)
        output, carry = explorer.batch(key, greedy, carry, new_life, policy)
        return self.space.decision(output, Kept(output, jnp.zeros_like(output))), carry

    def value(self, params: Tree, pixels: Array) -> jax.Array:
        return forward(self.network, params, pixels).max(-1)

    def losses(self, params: Tree, target: Tree, batch: Batch, key: jax.Array) -> Loss:
        def bootstrap(s_t: jax.Array, window: Window) -> jax.Array:
            return next_values(lambda each: self.value(each, s_t), target, window.handed_over)

        return self.losses_towards(params, batch, bootstrap)

    def losses_towards(
        self, params: Tree, batch: Batch, bootstrap: Callable[[jax.Array, Window], jax.Array]
    ) -> Loss:
        """`bootstrap(s_t, window)` gives the value of the states after the windows."""
        window = batch.window(self.settings.return_decisions)
        target = jax.vmap(n_step_target)(window, bootstrap(batch.pixels(window.length), window))
        q_tm1 = forward(self.network, params, batch.pixels())
        chosen = q_tm1[jnp.arange(len(q_tm1)), window.entries.output[:, 0]]
        return Loss(self.settings.penalty(target - chosen), td_metrics(chosen, target - chosen))
