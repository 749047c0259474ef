"""A policy's distribution over an action and, apart from it, a repeat."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from dar_jax.core import Array


def _log_prob(logits: jax.Array, index: Array) -> jax.Array:
    return (jax.nn.log_softmax(logits) * jax.nn.one_hot(index, logits.shape[-1])).sum(-1)


def _entropy(logits: jax.Array) -> jax.Array:
    return -(jax.nn.softmax(logits) * jax.nn.log_softmax(logits)).sum(-1)


class ActionAndRepeat(NamedTuple):
    """For a batch of states."""

    action: jax.Array  # Logits, or a Gaussian's mean.
    log_spread: jax.Array | None  # A Gaussian's, which all states share.
    repeat: jax.Array  # Logits.

    def sample(self, key: jax.Array, noisy: Array, epsilon: Array) -> tuple[jax.Array, jax.Array]:
        """The action and the repeat's index. With chance `epsilon`, both are uniform."""
        explore_key, action_key, repeat_key = jax.random.split(key, 3)
        explore = jax.random.uniform(explore_key, (len(self.action), 1)) < epsilon
        index = jax.random.categorical(repeat_key, jnp.where(explore, 0, self.repeat))
        if self.log_spread is None:
            return jax.random.categorical(action_key, jnp.where(explore, 0, self.action)), index
        noise = jax.random.normal(action_key, self.action.shape)
        action = self.action + noisy * jnp.exp(self.log_spread) * noise
        return jnp.where(explore, jax.lax.erf(noise / 2**0.5), action), index

    def log_prob(self, action: Array, index: Array) -> jax.Array:
        if self.log_spread is None:
            return _log_prob(self.action, action) + _log_prob(self.repeat, index)
        each = jax.scipy.stats.norm.logpdf(action, self.action, jnp.exp(self.log_spread))
        return each.sum(-1) + _log_prob(self.repeat, index)

    def entropy(self) -> jax.Array:
        if self.log_spread is None:
            return _entropy(self.action) + _entropy(self.repeat)
        return (self.log_spread + jnp.log(2 * jnp.pi * jnp.e) / 2).sum() + _entropy(self.repeat)

    def chances(self) -> jax.Array:
        """Of each output of a `RepeatSpace`; for a Gaussian, of each repeat."""
        repeat = jax.nn.softmax(self.repeat)
        if self.log_spread is not None:
            return repeat
        return (repeat[:, :, None] * jax.nn.softmax(self.action)[:, None]).reshape(len(repeat), -1)
