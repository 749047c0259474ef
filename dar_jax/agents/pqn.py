"""PQN (Gallici et al. 2024): Q(lambda) on many games, with no replay or target network."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from dar_jax.core import (
    Array,
    Decision,
    Metrics,
    Observation,
    Play,
    Policy,
    Rollout,
    Spec,
    Tree,
)
from dar_jax.parts import optimizers, returns
from dar_jax.parts.exploration import Explorer, Hold, ValueSettings, make_policy, no_hold
from dar_jax.parts.networks import QNetwork, blank_pixels, forward
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.parts.schedule import compiled, iterated, once
from dar_jax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class PqnSettings(ValueSettings):
    rollout_decisions: int = setting(32, "Decisions per game in a rollout.", low=1, high=1024)
    passes: int = setting(2, "Passes over each rollout.", low=1, high=100)
    batch_size: int = setting(128, "Most decisions in one of a rollout's equal minibatches.", low=1)
    q_lambda: float = setting(0.65, "The lambda of Q(lambda).", low=0, high=1)
    learning_rate: float = setting(2.5e-4, "RAdam's first step size.", low=0, high=1)
    final_rate_share: float = setting(
        1.0, "The learning rate falls in a line to this share of itself.", low=0, high=1
    )
    max_grad_norm: float = setting(10.0, "Limit on the gradient's global norm.", low=1e-6)
    epsilon_share: float = setting(
        0.1, "Share of the budget over which epsilon falls.", low=1e-6, high=1
    )
    average_rollouts: int = setting(
        1, "Evaluate a running mean of the weights over about this many rollouts.", low=1
    )

    @property
    def stops_learning_at_horizon(self) -> bool:
        return self.final_rate_share == 0

    def build(self, spec: Spec) -> "Pqn":
        return Pqn(self, spec)


class State(NamedTuple):
    fit: optimizers.Fit
    average: Tree
    key: jax.Array
    decisions: int


class Examples(NamedTuple):
    pixels: Array
    output: Array
    target: jax.Array
    cut: jax.Array


def example_loss(q: jax.Array, output: jax.Array, target: jax.Array, cut: jax.Array) -> jax.Array:
    return jnp.where(cut, 0, 0.5 * (q[output] - target) ** 2)


@dataclasses.dataclass(frozen=True)
class Pqn:
    settings: PqnSettings
    spec: Spec

    @property
    def rollout_decisions(self) -> int:
        return self.settings.rollout_decisions

    @property
    def space(self) -> RepeatSpace:
        return RepeatSpace(self.spec.num_actions, self.settings.repeats)

    @property
    def network(self) -> QNetwork:
        return QNetwork(self.settings.make_torso(self.spec), self.space.size)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.settings.max_grad_norm)
        return optax.chain(clip, optax.scale_by_radam())

    def init(self, key: jax.Array) -> State:
        return State(*self._init(key), decisions=0)

    @once
    def _init(self, key: jax.Array) -> tuple[optimizers.Fit, Tree, jax.Array]:
        key, network_key = jax.random.split(key)
        params = self.network.init(network_key, blank_pixels(self.spec))["params"]
        return optimizers.start(self.optimizer, params), jax.tree.map(jnp.copy, params), key

    def initial_carry(self, num_envs: int) -> Hold:
        return no_hold(num_envs)

    def policy(self, state: State, training: bool) -> Policy:
        fallen = state.decisions / (self.settings.epsilon_share * self.spec.horizon_decisions)
        params = state.fit.params if training else state.average
        return make_policy(params, self.settings.epsilon(fallen, training), training)

    @compiled
    def act(
        self, policy: Policy, carry: Hold, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Hold]:
        q = forward(self.network, policy.params, observation.pixels)
        explorer = Explorer(self.space, self.settings.exploration, self.spec.tick_frames)
        output, carry = explorer.batch(
            key, q.argmax(-1), carry, observation.first, policy.epsilon, policy.training
        )
        return self.space.decision(output, extras=q.max(-1)), carry

    def rehearse(self, state: State) -> State:
        return state

    def update(self, state: State, rollout: Rollout) -> State:
        s = self.settings
        key, examples, batches = self._prepare(state.fit.params, state.key, rollout)
        rate = optimizers.falling_rate(
            s.learning_rate, s.final_rate_share, state.decisions, self.spec.horizon_decisions
        )
        fit = self._learn(state.fit, len(batches), examples, batches, rate)
        decisions = state.decisions + len(examples.output)
        share = 1 / min(s.average_rollouts, decisions // len(examples.output))
        return State(fit, optimizers.running_mean(fit.params, state.average, share), key, decisions)

    @compiled
    def _prepare(
        self, params: Tree, key: jax.Array, rollout: Rollout
    ) -> tuple[jax.Array, Examples, jax.Array]:
        """Fixes the rollout's targets, and deals it into the minibatches of every pass."""
        s = self.settings
        observation, decision, outcome = returns.by_game(rollout)
        last = forward(self.network, params, rollout.final.pixels).max(-1, keepdims=True)
        values = jnp.concatenate([decision.extras, last], axis=1)
        f = returns.feedback(outcome, s, self.spec)
        target = jax.vmap(returns.lambda_returns, (0, 0, None))(f, values, s.q_lambda)
        examples = jax.tree.map(
            lambda x: jax.lax.collapse(x, 0, 2),
            Examples(observation.pixels, decision.output, target, f.cut),
        )
        key, *pass_keys = jax.random.split(key, 1 + s.passes)
        order = jax.vmap(lambda k: jax.random.permutation(k, target.size))(jnp.stack(pass_keys))
        size = max(n for n in range(1, min(s.batch_size, target.size) + 1) if target.size % n == 0)
        return key, examples, order.reshape(-1, size)

    @iterated
    def _learn(
        self, fit: optimizers.Fit, index: int, examples: Examples, batches: jax.Array, rate: float
    ) -> optimizers.Fit:
        pixels, *labels = (x[batches[index]] for x in examples)

        def loss(params: Tree) -> jax.Array:
            return jax.vmap(example_loss)(forward(self.network, params, pixels), *labels).mean()

        return optimizers.descend(self.optimizer, fit, *jax.value_and_grad(loss)(fit.params), rate)

    def adapt(self, state: State, epoch: int, play: Play) -> State:
        return state

    def metrics(self, state: State) -> Metrics:
        return {**state.fit.metrics(), "epsilon": float(self.policy(state, True).epsilon)}
