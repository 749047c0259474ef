"""A3C with an LSTM (Mnih et al. 2016). With more than one repeat it is DFA3C."""

import dataclasses
from typing import NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from dar_jax.core import Array, Decision, Metrics, Observation, Play, Policy, Rollout, Spec, Tree
from dar_jax.parts import optimizers, returns, reuse
from dar_jax.parts.exploration import epsilon_greedy, make_policy
from dar_jax.parts.networks import NetworkSettings, blank_pixels
from dar_jax.parts.recurrent import ActorCritic, Memory, blank_memory
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.parts.schedule import compiled, in_place, once
from dar_jax.settings import setting


class Heads(Protocol):
    """A distribution over outputs, for one game. `clock` is the share of the horizon passed."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of logits in each head."""

    def sample(self, key: jax.Array, logits: tuple[jax.Array, ...], clock: Array) -> jax.Array: ...

    def log_prob_and_entropy(
        self, logits: tuple[jax.Array, ...], output: Array, clock: Array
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

    def sample(self, key: jax.Array, logits: tuple[jax.Array, ...], clock: Array) -> jax.Array:
        return jax.random.categorical(key, logits[0])

    def log_prob_and_entropy(
        self, logits: tuple[jax.Array, ...], output: Array, clock: Array
    ) -> tuple[jax.Array, jax.Array]:
        return categorical(logits[0], output)


@dataclasses.dataclass(frozen=True, kw_only=True)
class A3cSettings(NetworkSettings):
    """The defaults are the first paper's, but for the torso, which its binaries set."""

    lstm_units: int = setting(256, "Width of the LSTM; 0 leaves it out.", low=0, high=4096)
    rollout_decisions: int = setting(5, "Decisions per game in a rollout.", low=1, high=256)
    update_per: str = setting(
        "worker",
        "One step per `worker` (game) in turn, or one per `rollout` on their mean gradient.",
        choices=("worker", "rollout"),
    )
    entropy_weight: float = setting(0.01, "Weight of the entropy bonus.", low=0)
    value_weight: float = setting(0.25, "Weight of the squared value error.", low=0)
    optimizer: str = setting("rmsprop", "Shared RMSProp, or Adam.", choices=("rmsprop", "adam"))
    learning_rate: float = setting(7e-4, "The optimiser's first step size.", low=0, high=1)
    final_rate_share: float = setting(
        0.0, "The learning rate falls in a line to this share of itself.", low=0, high=1
    )
    max_grad_norm: float = setting(40.0, "Limit on the norm of each tensor's gradient.", low=1e-6)

    @property
    def stops_learning_at_horizon(self) -> bool:
        return self.final_rate_share == 0

    def make_heads(self, space: RepeatSpace) -> Heads:
        return JointHead(space)

    def build(self, spec: Spec) -> "A3c":
        return A3c(self, spec)


class State(NamedTuple):
    fit: optimizers.Fit
    decisions: int


class Segment(NamedTuple):
    """One worker's rollout."""

    memory: Memory
    pixels: Array
    first: Array
    layers: reuse.Layers  # From acting, so they hold only until the parameters change.
    output: Array
    target: jax.Array
    cut: jax.Array


@dataclasses.dataclass(frozen=True)
class A3c:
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
        return ActorCritic(
            self.settings.make_torso(self.spec), self.settings.lstm_units, self.heads.sizes
        )

    @property
    def optimizer(self) -> optax.GradientTransformation:
        adam = self.settings.optimizer == "adam"
        scale = optax.scale_by_adam(eps=1e-5) if adam else optimizers.shared_rmsprop()
        return optax.chain(optimizers.clip_each_tensor(self.settings.max_grad_norm), scale)

    def init(self, key: jax.Array) -> State:
        return State(self._init(key), decisions=0)

    @once
    def _init(self, key: jax.Array) -> optimizers.Fit:
        inputs = blank_pixels(self.spec)[None], jnp.ones((1, 1), bool), self.initial_carry(1)
        return optimizers.start(self.optimizer, self.network.init(key, *inputs)["params"])

    def initial_carry(self, num_envs: int) -> Memory:
        return blank_memory(num_envs, self.settings.lstm_units)

    def policy(self, state: State, training: bool) -> Policy:
        clock = np.float32(state.decisions / self.spec.horizon_decisions)
        return make_policy({"network": state.fit.params, "clock": clock}, 0.0, training)

    def _look(self, params: Tree, memory: Memory, observation: Observation) -> Tree:
        pixels, first = observation.pixels[:, None], observation.first[:, None]
        (outputs, memory), layers = reuse.record(self.network, params, pixels, first, memory)
        return *jax.tree.map(lambda x: x[:, 0], outputs), memory, layers

    @compiled
    def act(
        self, policy: Policy, carry: Memory, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Memory]:
        def choose(key: jax.Array, logits: tuple[jax.Array, ...]) -> jax.Array:
            sample_key, explore_key = jax.random.split(key)
            output = self.heads.sample(sample_key, logits, policy.params["clock"])
            return epsilon_greedy(explore_key, output, self.space.size, policy.epsilon)

        logits, value, carry, layers = self._look(policy.params["network"], carry, observation)
        output = jax.vmap(choose)(jax.random.split(key, len(value)), logits)
        return self.space.decision(output, extras=(value, layers)), carry

    def rehearse(self, state: State) -> State:
        return state

    def update(self, state: State, rollout: Rollout) -> State:
        s, horizon = self.settings, self.spec.horizon_decisions
        rate = optimizers.falling_rate(
            s.learning_rate, s.final_rate_share, state.decisions, horizon
        )
        fit = self._learn(state.fit, rollout, self.policy(state, True).params["clock"], rate)
        return State(fit, state.decisions + self.spec.num_envs * s.rollout_decisions)

    def segments(self, params: Tree, rollout: Rollout) -> Segment:
        """Every worker's rollout with its n-step returns."""
        observation, decision, outcome = returns.by_game(rollout)
        _, last, *_ = self._look(params, rollout.final_carry, rollout.final)
        values, layers = decision.extras
        values = jnp.concatenate([values, last[:, None]], axis=1)
        f = returns.feedback(outcome, self.settings, self.spec)
        target = jax.vmap(returns.lambda_returns, (0, 0, None))(f, values, 1.0)
        pixels, first, _ = observation
        return Segment(rollout.carry, pixels, first, layers, decision.output, target, f.cut)

    def loss(self, params: Tree, segments: Segment, clock: Array) -> jax.Array:
        """Summed over each worker's rollout, and averaged over the workers."""

        def one(logits: Tree, value: jax.Array, output: Array, target: jax.Array) -> jax.Array:
            log_pi, entropy = self.heads.log_prob_and_entropy(logits, output, clock)
            advantage = target - value
            actor = (
                log_pi * jax.lax.stop_gradient(advantage) + self.settings.entropy_weight * entropy
            )
            return self.settings.value_weight * advantage**2 - actor

        memory, pixels, first, layers, output, target, cut = segments
        (logits, values), _ = reuse.replay(self.network, params, layers, pixels, first, memory)
        return (
            jnp.where(cut, 0, jax.vmap(jax.vmap(one))(logits, values, output, target)).sum(1).mean()
        )

    @in_place
    def _learn(
        self, fit: optimizers.Fit, rollout: Rollout, clock: Array, rate: float
    ) -> optimizers.Fit:
        def descend(fit: optimizers.Fit, loss_and_grads: Tree) -> tuple[optimizers.Fit, None]:
            loss, grads = loss_and_grads
            return optimizers.descend(self.optimizer, fit, loss, grads, rate), None

        segments, gradient = self.segments(fit.params, rollout), jax.value_and_grad(self.loss)
        if self.settings.update_per == "rollout":
            return descend(fit, gradient(fit.params, segments, clock))[0]
        # As with threads, each gradient is stale by the steps that other workers took before it.
        workers = jax.tree.map(lambda x: x[:, None], segments)
        each = jax.vmap(gradient, (None, 0, None))(fit.params, workers, clock)
        return jax.lax.scan(descend, fit, each)[0]

    def adapt(self, state: State, epoch: int, play: Play) -> State:
        return state

    def metrics(self, state: State) -> Metrics:
        return state.fit.metrics()
