"""DQN (Mnih et al. 2015). With more than one repeat it is DFDQN (Lakshminarayanan et al. 2017)."""

import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from dar_jax.agents.q_learner import Gather, QLearner, ReplaySettings
from dar_jax.agents.replay_agent import ReplayAgent
from dar_jax.core import Agent, Array, Decision, Observation, Policy, Spec, Tree
from dar_jax.parts import returns
from dar_jax.parts.exploration import Explorer, Hold, no_hold
from dar_jax.parts.networks import QNetwork, forward
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.parts.replay import Window
from dar_jax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class DqnSettings(ReplaySettings):
    return_decisions: int = setting(1, "Rewards in a target before it bootstraps.", low=1, high=100)

    def make_network(self, space: RepeatSpace, spec: Spec) -> nn.Module:
        return QNetwork(self.make_torso(spec), space.size)

    def build(self, spec: Spec) -> Agent:
        return ReplayAgent(QLearner(self, spec, Dqn(self, spec)))


def td_error(q_tm1: jax.Array, window: Window, v_t: jax.Array) -> jax.Array:
    """r + gamma v(s') - Q(s, a), with the window's rewards in place of r."""
    chex.assert_rank([q_tm1, v_t], [1, 0])
    entries = window.entries
    reward, discount = returns.n_step(entries.reward, entries.discount, window.length)
    return reward + discount * v_t - q_tm1[entries.output[0]]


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

    def choose(
        self, policy: Policy, carry: Hold, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Hold]:
        greedy = forward(self.network, policy.params, observation.pixels).argmax(-1)
        return self.explore(greedy, policy, carry, observation.first, key)

    def explore(
        self, greedy: Array, policy: Policy, carry: Hold, first: Array, key: jax.Array
    ) -> tuple[Decision, Hold]:
        explorer = Explorer(self.space, self.settings.exploration, self.spec.tick_frames)
        output, carry = explorer.batch(key, greedy, carry, first, policy.epsilon, policy.training)
        return self.space.decision(output, extras=(output, jnp.zeros_like(output))), carry

    def value(self, params: Tree, pixels: jax.Array) -> jax.Array:
        return forward(self.network, params, pixels).max(-1)

    def losses(self, params: Tree, target: Tree, gather: Gather, key: jax.Array) -> jax.Array:
        return self.losses_towards(params, gather, lambda s_t, _: self.value(target, s_t))

    def losses_towards(self, params: Tree, gather: Gather, bootstrap: Gather) -> jax.Array:
        """`bootstrap(s_t, window)` gives the value of the states after the windows."""
        window = gather(lambda sample: sample.window(self.settings.return_decisions))
        s_tm1 = gather(lambda sample: sample.pixels())
        s_t = gather(lambda sample, n: sample.pixels(n), window.length)
        q_tm1 = forward(self.network, params, s_tm1)
        return self.settings.penalty(jax.vmap(td_error)(q_tm1, window, bootstrap(s_t, window)))
