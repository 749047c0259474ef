"""Values as histograms, learned by classification: HL-Gauss (Farebrother et al. 2024)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dar_jax.core import Array

SPREAD = 0.75
"""The deviation of a target's Gaussian, in bins."""


def squash(x: Array) -> jax.Array:
    return jnp.sign(x) * (jnp.sqrt(jnp.abs(x) + 1) - 1)


def unsquash(y: Array) -> jax.Array:
    return (jnp.abs(y) + 2) * y


@dataclasses.dataclass(frozen=True)
class Histogram:
    """Bins are even in the squashed value, so small values are fine and large ones still fit."""

    bins: int
    low: float = -3  # A value of -15.
    high: float = 12  # A value of 168.

    @property
    def edges(self) -> np.ndarray:
        return np.linspace(self.low, self.high, self.bins + 1, dtype=np.float32)

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def value(self, logits: jax.Array) -> jax.Array:
        return (jax.nn.softmax(logits) * unsquash(self.centres)).sum(-1)

    def loss(self, logits: jax.Array, target: jax.Array) -> jax.Array:
        deviation = SPREAD * (self.high - self.low) / self.bins
        centre = jnp.clip(squash(target), self.low, self.high)[..., None]
        mass = jnp.diff(jax.scipy.special.ndtr((self.edges - centre) / deviation))
        return optax.softmax_cross_entropy(logits, mass / mass.sum(-1, keepdims=True))
