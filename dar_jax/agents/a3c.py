"""A3C with an LSTM (Mnih et al. 2016). With more than one repeat it is DFA3C."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp

from dar_jax.agents.base import Minibatches, RolloutAgent
from dar_jax.core import Array, Clock, Decision, Metrics, Observation, Policy, Rollout, Spec, Tree
from dar_jax.parts import returns, reuse
from dar_jax.parts.exploration import epsilon_greedy, make_policy
from dar_jax.parts.networks import NetworkSettings, blank_pixels
from dar_jax.parts.optimizers import A3cOptimizer, Optimizer, TrainState
from dar_jax.parts.recurrent import ActorCritic, Memory, blank_memory
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.settings import AgentSettings, setting


class Heads(Protocol):
    """A distribution over outputs, for one game. `progress` is the share of the budget spent."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of logits in each head."""

    def sample(
        self, key: jax.Array, logits: tuple[jax.Array, ...], progress: Array
    ) -> jax.Array: ...

    def log_prob_and_entropy(
        self, logits: tuple[jax.Array, ...], output: Array, progress: Array
    ) -> tuple[jax.Array, jax.Array]: ...


def categorical(logits: jax.Array, index: Array) -> tuple[jax.Array, jax.Array]:
    """The log-probability of `index`, and the entropy."""
    log_pi = nn.log_softmax(logits)
    return log_pi[index], -(jnp.exp(log_pi) * log_pi).sum()


@dataclasses.dataclass(frozen=True)
class JointHead:
    """One softmax over every (action, repeat) pair."""

    space: RepeatSpace

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.space.size,)

    def sample(self, key: jax.Array, logits: tuple[jax.Array, ...], progress: Array) -> jax.Array:
        return jax.random.categorical(key, logits[0])

    def log_prob_and_entropy(
        self, logits: tuple[jax.Array, ...], output: Array, progress: Array
    ) -> tuple[jax.Array, jax.Array]:
        return categorical(logits[0], output)


@dataclasses.dataclass(frozen=True, kw_only=True)
class A3cSettings(AgentSettings):
    """The defaults are the first paper's, but for the torso, which its binaries set."""

    network: NetworkSettings = NetworkSettings()
    descent: Optimizer = A3cOptimizer(learning_rate=7e-4, final_rate_share=0)
    lstm_units: int = setting(256, "Width of the LSTM; 0 leaves it out.", low=0, high=4096)
    rollout_decisions: int = setting(5, "Decisions per game in a rollout.", low=1, high=256)
    update_per: str = setting(
        "worker",
        "One step per `worker` (game) in turn, or one per `rollout` on their mean gradient.",
        choices=("worker", "rollout"),
    )
    entropy_weight: float = setting(0.01, "Weight of the entropy bonus.", low=0)
    value_weight: float = setting(0.25, "Weight of the squared value error.", low=0)

    def for_task(self, family: str, quick: bool) -> dict[str, Any]:
        return dict(lstm_units=0, rollout_decisions=8, learning_rate=2e-3, entropy_weight=0.01)

    def make_heads(self, space: RepeatSpace) -> Heads:
        return JointHead(space)

    def build(self, spec: Spec) -> "A3c":
        return A3c(self, spec)


class Seen(NamedTuple):
    """What acting computed. It holds only until the parameters change."""

    value: jax.Array
    layers: reuse.Layers


class Segment(NamedTuple):
    """One worker's rollout."""

    memory: Memory
    pixels: Array
    first: Array
    layers: reuse.Layers
    output: Array
    target: jax.Array
    truncated: jax.Array


@dataclasses.dataclass(frozen=True)
class A3c(RolloutAgent):
    appraises_chances = True

    settings: A3cSettings
    spec: Spec

    @property
    def rollout_decisions(self) -> int:
        return self.settings.rollout_decisions

    @property
    def space(self) -> RepeatSpace:
        return RepeatSpace(self.spec.num_actions, self.settings.repeats)

    @property
    def heads(self) -> Heads:
        return self.settings.make_heads(self.space)

    @property
    def network(self) -> ActorCritic:
        torso = self.settings.network.make_torso(self.spec)
        return ActorCritic(torso, self.settings.lstm_units, self.heads.sizes)

    def init(self, key: jax.Array) -> TrainState:
        inputs = blank_pixels(self.spec)[None], jnp.ones((1, 1), bool), self.initial_carry(1)
        return self.settings.descent.init(self.network.init(key, *inputs)["params"])

    def initial_carry(self, num_envs: int) -> Memory:
        return blank_memory(num_envs, self.settings.lstm_units)

    def policy(self, state: TrainState, clock: Clock, training: bool) -> Policy:
        return make_policy(state.params, 0.0, training, clock)

    def _look(self, params: Tree, memory: Memory, observation: Observation) -> Tree:
        pixels, first = observation.pixels[:, None], observation.first[:, None]
        (outputs, memory), layers = reuse.record(self.network, params, pixels, first, memory)
        logits, value = jax.tree.map(lambda x: x[:, 0], outputs)
        return logits, Seen(value, layers), memory

    def appraise(self, policy: Policy, carry: Memory, observation: Observation) -> jax.Array:
        def chances(logits: tuple[jax.Array, ...]) -> jax.Array:
            each = jax.vmap(self.heads.log_prob_and_entropy, (None, 0, None))
            return jnp.exp(each(logits, jnp.arange(self.space.size), policy.clock.progress)[0])

        return jax.vmap(chances)(self._look(policy.params, carry, observation)[0])

    def act(
        self, policy: Policy, carry: Memory, observation: Observation, key: jax.Array
    ) -> tuple[Decision[Seen], Memory]:
        def choose(key: jax.Array, logits: tuple[jax.Array, ...]) -> jax.Array:
            sample_key, explore_key = jax.random.split(key)
            output = self.heads.sample(sample_key, logits, policy.clock.progress)
            return epsilon_greedy(explore_key, output, self.space.size, policy.epsilon)

        logits, seen, carry = self._look(policy.params, carry, observation)
        output = jax.vmap(choose)(jax.random.split(key, len(seen.value)), logits)
        return self.space.decision(output, seen), carry

    def prepare(self, state: TrainState, rollout: Rollout) -> tuple[TrainState, Minibatches]:
        """Every worker's rollout with its n-step returns."""
        observation, decision, outcome = returns.by_game(rollout)
        _, last, _ = self._look(state.params, rollout.final_carry, rollout.final)
        values = jnp.column_stack([decision.extras.value, last.value])
        f = returns.feedback(outcome, self.settings, self.spec)
        target = jax.vmap(returns.lambda_returns, (0, 0, None))(f, values, 1.0)
        inputs = rollout.carry, observation.pixels, observation.first, decision.extras.layers
        return state, Minibatches(Segment(*inputs, decision.output, target, f.truncated))

    def loss(self, params: Tree, segments: Segment, progress: Array) -> tuple[jax.Array, Metrics]:
        """Summed over each worker's rollout, and averaged over the workers."""
        s, (memory, pixels, first, layers, output, target, truncated) = self.settings, segments
        (logits, value), _ = reuse.replay(self.network, params, layers, pixels, first, memory)
        each = jax.vmap(jax.vmap(lambda x, k: self.heads.log_prob_and_entropy(x, k, progress)))
        (log_pi, entropy), advantage = each(logits, output), target - value
        actor = log_pi * jax.lax.stop_gradient(advantage) + s.entropy_weight * entropy
        losses = jnp.where(truncated, 0, s.value_weight * advantage**2 - actor)
        return losses.sum(1).mean(), {"entropy": entropy.mean(), "value_mean": value.mean()}

    def learn(self, state: TrainState, batch: Segment, clock: Clock) -> tuple[TrainState, Metrics]:
        def gradient(segments: Segment) -> Tree:
            return jax.value_and_grad(self.loss, has_aux=True)(
                state.params, segments, clock.progress
            )

        def descend(state: TrainState, result: Tree) -> tuple[TrainState, Metrics]:
            (loss, metrics), grads = result
            state, more = self.settings.descent.descend(state, grads, clock)
            return state, metrics | more | {"loss": loss}

        if self.settings.update_per == "rollout":
            return descend(state, gradient(batch))
        # As with threads, each gradient is stale by the steps that other workers took before it.
        workers = jax.tree.map(lambda x: x[:, None], batch)
        return jax.lax.scan(descend, state, jax.vmap(gradient)(workers))
