"""PPO (Schulman et al. 2017) for discrete or Gaussian actions. With several repeats it is DFPPO.

The repeat has its own head, as in FiGAR. Advantages are semi-Markov: a decision's reward and
discount cover all the frames that it ran.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from dar_jax.agents.base import Minibatches, RolloutAgent
from dar_jax.core import Array, Clock, Decision, Metrics, Observation, Policy, Rollout, Spec, Tree
from dar_jax.parts import returns
from dar_jax.parts.distributions import ActionAndRepeat
from dar_jax.parts.exploration import make_policy
from dar_jax.parts.networks import NetworkSettings, blank_pixels, forward
from dar_jax.parts.optimizers import ClippedAdam, Optimizer, TrainState
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.settings import AgentSettings, setting

MOMENTS_RATE = 0.1
"""How far each rollout moves the running mean and variance of the returns."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PpoSettings(AgentSettings):
    """The defaults are the paper's for Atari."""

    takes_continuous_actions: ClassVar[bool] = True

    network: NetworkSettings = NetworkSettings()
    descent: Optimizer = ClippedAdam(final_rate_share=0)
    rollout_decisions: int = setting(128, "Decisions per game in a rollout.", low=1, high=4096)
    passes: int = setting(3, "Passes over each rollout.", low=1, high=100)
    batch_size: int = setting(256, "Most decisions in one of a rollout's equal minibatches.", low=1)
    gae_lambda: float = setting(0.95, "The lambda of the advantages, per decision.", low=0, high=1)
    clip_range: float = setting(0.1, "How far a probability's ratio may move from 1.", low=1e-6)
    entropy_weight: float = setting(0.01, "Weight of the entropy bonus.", low=0)
    value_weight: float = setting(0.5, "Weight of the squared value error.", low=0)
    scale_values: bool = setting(False, "Learn values in units of the returns' running spread.")

    def for_task(self, family: str, quick: bool) -> dict[str, Any]:
        common = dict(torso="tanh", passes=10, clip_range=0.2, entropy_weight=0, scale_values=True)
        own: dict[str, Any] = dict(
            num_envs=64,
            rollout_decisions=32,
            batch_size=256,
            learning_rate=1e-3,
            final_rate_share=0,
        )
        frames = 1_000_000 if family == "mujoco" else 500_000
        return common | own | dict(total_frames=frames, epoch_decisions=frames // 5)

    def build(self, spec: Spec) -> "Ppo":
        return Ppo(self, spec)


class ActorCritic(nn.Module):
    torso: nn.Module
    critic: nn.Module | None  # The value's own torso, if it does not share the policy's.
    spec: Spec
    repeats: int

    @nn.compact
    def __call__(self, pixels: jax.Array) -> tuple[ActionAndRepeat, jax.Array]:
        def head(x: jax.Array, units: int, gain: float) -> jax.Array:
            return nn.Dense(units, kernel_init=nn.initializers.orthogonal(gain))(x)

        features, size = self.torso(pixels), self.spec.action_size
        value = head(self.critic(pixels) if self.critic else features, 1, 1)[:, 0]
        action = head(features, size or self.spec.num_actions, 0.01)
        log_spread = self.param("log_spread", nn.initializers.zeros, size) if size else None
        return ActionAndRepeat(action, log_spread, head(features, self.repeats, 0.01)), value


class State(NamedTuple):
    online: TrainState
    key: jax.Array
    mean: jax.Array  # The critic's output v stands for a value of mean + v sqrt(variance).
    variance: jax.Array


class Seen(NamedTuple):
    log_prob: jax.Array
    value: jax.Array


class Examples(NamedTuple):
    pixels: Array
    action: Array
    repeat_index: Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array  # In the critic's units.
    truncated: jax.Array


@dataclasses.dataclass(frozen=True)
class Ppo(RolloutAgent):
    appraises_chances = True

    settings: PpoSettings
    spec: Spec

    @property
    def rollout_decisions(self) -> int:
        return self.settings.rollout_decisions

    @property
    def space(self) -> RepeatSpace:
        return RepeatSpace(self.spec.num_actions, self.settings.repeats)

    @property
    def network(self) -> ActorCritic:
        make, spec = self.settings.network.make_torso, self.spec
        critic = None if spec.images else make(spec)
        return ActorCritic(make(spec), critic, spec, len(self.settings.repeats))

    def init(self, key: jax.Array) -> State:
        key, network_key = jax.random.split(key)
        params = self.network.init(network_key, blank_pixels(self.spec))["params"]
        return State(self.settings.descent.init(params), key, jnp.zeros(()), jnp.ones(()))

    def initial_carry(self, num_envs: int) -> Tree:
        return ()

    def policy(self, state: State, clock: Clock, training: bool) -> Policy:
        return make_policy(state.online.params, 0.0, training, clock)

    def appraise(self, policy: Policy, carry: Tree, observation: Observation) -> jax.Array:
        return forward(self.network, policy.params, observation.pixels)[0].chances()

    def act(
        self, policy: Policy, carry: Tree, observation: Observation, key: jax.Array
    ) -> tuple[Decision[Seen], Tree]:
        """Evaluation takes a Gaussian's mean, and samples the rest."""
        pi, value = forward(self.network, policy.params, observation.pixels)
        action, index = pi.sample(key, policy.training, policy.epsilon)
        output = index if self.spec.action_size else self.space.output(action, index)
        seen = Seen(pi.log_prob(action, index), value)
        return Decision(action, self.space.repeat(output), output, seen), carry

    def prepare(self, state: State, rollout: Rollout) -> tuple[State, Minibatches]:
        s = self.settings
        observation, decision, outcome = returns.by_game(rollout)
        _, last = forward(self.network, state.online.params, rollout.final.pixels)
        values = state.mean + jnp.column_stack([decision.extras.value, last]) * state.variance**0.5
        f = returns.feedback(outcome, s, self.spec)
        target = jax.vmap(returns.lambda_returns, (0, 0, None))(f, values, s.gae_lambda)
        if s.scale_values:
            rate = jnp.where(state.online.updates == 0, 1, MOMENTS_RATE)
            mean = state.mean + rate * (target.mean() - state.mean)
            variance = optax.incremental_update(((target - mean) ** 2).mean(), state.variance, rate)
            state = state._replace(mean=mean, variance=jnp.maximum(variance, 1e-4))  # type: ignore[arg-type]
        examples = Examples(
            observation.pixels,
            decision.action,
            self.space.repeat_index(decision.output),
            decision.extras.log_prob,
            target - values[:, :-1],
            (target - state.mean) / state.variance**0.5,
            f.truncated,
        )
        keys = jax.random.split(state.key, 1 + s.passes)
        return state._replace(key=keys[0]), Minibatches.shuffled(keys[1:], examples, s.batch_size)

    def loss(self, params: Tree, batch: Examples) -> tuple[jax.Array, Metrics]:
        s, (pi, value) = self.settings, forward(self.network, params, batch.pixels)
        log_ratio = pi.log_prob(batch.action, batch.repeat_index) - batch.log_prob
        ratio, entropy = jnp.exp(log_ratio), pi.entropy()
        advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        near = ratio.clip(1 - s.clip_range, 1 + s.clip_range)
        actor = jnp.minimum(ratio * advantage, near * advantage) + s.entropy_weight * entropy
        losses = jnp.where(batch.truncated, 0, s.value_weight * (value - batch.target) ** 2 - actor)
        return losses.mean(), {
            "entropy": entropy.mean(),
            "value_mean": value.mean(),
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clipped_share": (near != ratio).mean(),
        }

    def learn(self, state: State, batch: Examples, clock: Clock) -> tuple[State, Metrics]:
        gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, metrics), grads = gradient(state.online.params, batch)
        online, more = self.settings.descent.descend(state.online, grads, clock)
        value = state.mean + metrics["value_mean"] * state.variance**0.5
        return state._replace(online=online), metrics | more | {"loss": loss, "value_mean": value}
