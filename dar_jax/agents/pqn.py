"""PQN (Gallici et al. 2024): Q(lambda) on many games, with no replay or target network."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dar_jax.agents.base import Minibatches, RolloutAgent, fewest_minibatches
from dar_jax.agents.q_learner import td_metrics
from dar_jax.core import Array, Clock, Decision, Metrics, Observation, Policy, Rollout, Spec, Tree
from dar_jax.parts import returns
from dar_jax.parts.exploration import ExplorationSettings, Explorer, Hold, make_policy, no_hold
from dar_jax.parts.networks import NetworkSettings, QNetwork, blank_pixels, forward
from dar_jax.parts.optimizers import ClippedRadam, Optimizer, TrainState
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.settings import AgentSettings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class PqnSettings(AgentSettings):
    network: NetworkSettings = NetworkSettings()
    explorer: ExplorationSettings = ExplorationSettings()
    descent: Optimizer = ClippedRadam()
    rollout_decisions: int = setting(32, "Decisions per game in a rollout.", low=1, high=1024)
    passes: int = setting(2, "Passes over each rollout.", low=1, high=100)
    batch_size: int = setting(128, "Most decisions in one of a rollout's equal minibatches.", low=1)
    q_lambda: float = setting(0.65, "The lambda of Q(lambda).", low=0, high=1)
    epsilon_share: float = setting(
        0.1, "Share of the budget over which epsilon falls.", low=1e-6, high=1
    )
    average_rollouts: int = setting(
        1, "Evaluate a running mean of the weights over about this many rollouts.", low=1
    )

    def for_task(self, family: str, quick: bool) -> dict[str, Any]:
        return dict(
            hidden_units=128,
            total_frames=600_000,
            epoch_decisions=150_000,
            num_envs=64,
            rollout_decisions=32,
            batch_size=128,
            passes=4,
            learning_rate=1e-3,
            final_rate_share=0.05,
            q_lambda=0.65,
            exploration="ez",
            epsilon_share=0.3,
            final_epsilon=0.02,
            eval_epsilon=0,
            average_rollouts=10,
        )

    def build(self, spec: Spec) -> "Pqn":
        return Pqn(self, spec)


class State(NamedTuple):
    online: TrainState
    average: Tree  # Weights averaged over time play better than the latest.
    key: jax.Array


class Examples(NamedTuple):
    pixels: Array
    output: Array
    target: jax.Array
    truncated: jax.Array


@dataclasses.dataclass(frozen=True)
class Pqn(RolloutAgent):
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
        return self.settings.network.make_q_network(self.spec, self.space.size)

    @property
    def minibatches(self) -> int:
        """The fewest equal minibatches that a pass can be dealt into."""
        total = self.spec.num_envs * self.rollout_decisions
        return fewest_minibatches(total, self.settings.batch_size)

    def init(self, key: jax.Array) -> State:
        key, network_key = jax.random.split(key)
        params = self.network.init(network_key, blank_pixels(self.spec))["params"]
        return State(self.settings.descent.init(params), params, key)

    def initial_carry(self, num_envs: int) -> Hold:
        return no_hold(num_envs)

    def policy(self, state: State, clock: Clock, training: bool) -> Policy:
        epsilon = self.settings.explorer.epsilon(
            clock.progress / self.settings.epsilon_share, training
        )
        params = state.online.params if training else state.average
        return make_policy(params, epsilon, training, clock)

    def appraise(self, policy: Policy, carry: Hold, observation: Observation) -> jax.Array:
        return forward(self.network, policy.params, observation.pixels)

    def act(
        self, policy: Policy, carry: Hold, observation: Observation, key: jax.Array
    ) -> tuple[Decision[jax.Array], Hold]:
        """The decision's `extras` is the value of its state."""
        q = self.appraise(policy, carry, observation)
        explorer = Explorer(self.space, self.settings.explorer.exploration, self.spec.tick_frames)
        output, carry = explorer.batch(key, q.argmax(-1), carry, observation.new_life, policy)
        return self.space.decision(output, q.max(-1)), carry

    def prepare(self, state: State, rollout: Rollout) -> tuple[State, Minibatches]:
        s = self.settings
        observation, decision, outcome = returns.by_game(rollout)
        last = forward(self.network, state.online.params, rollout.final.pixels).max(-1)
        values = jnp.column_stack([decision.extras, last])
        f = returns.feedback(outcome, s, self.spec)
        target = jax.vmap(returns.lambda_returns, (0, 0, None))(f, values, s.q_lambda)
        examples = Examples(observation.pixels, decision.output, target, f.truncated)
        keys = jax.random.split(state.key, 1 + s.passes)
        return state._replace(key=keys[0]), Minibatches.shuffled(keys[1:], examples, s.batch_size)

    def loss(self, params: Tree, batch: Examples) -> tuple[jax.Array, Metrics]:
        q = forward(self.network, params, batch.pixels)
        chosen = q[jnp.arange(len(q)), batch.output]
        error = jnp.where(batch.truncated, 0, chosen - batch.target)
        return 0.5 * (error**2).mean(), td_metrics(chosen, error)

    def learn(self, state: State, batch: Examples, clock: Clock) -> tuple[State, Metrics]:
        (loss, metrics), grads = jax.value_and_grad(self.loss, has_aux=True)(
            state.online.params, batch
        )
        online, more = self.settings.descent.descend(state.online, grads, clock)
        return state._replace(online=online), metrics | more | {"loss": loss}

    def refresh(self, state: State) -> State:
        rollouts = state.online.updates // (self.settings.passes * self.minibatches)
        share = 1 / jnp.clip(rollouts, 1, self.settings.average_rollouts)
        return state._replace(
            average=optax.incremental_update(state.online.params, state.average, share)
        )

    def metrics(self, state: State, clock: Clock) -> Metrics:
        return {"epsilon": self.policy(state, clock, True).epsilon}
