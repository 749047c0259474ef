"""Values as histograms, learned by classification: HL-Gauss (Farebrother et al. 2024)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dar_jax.core import Array

SPREAD = 0.65
"""The deviation of a Gaussian, in bins. A mixture of two neighbours has about the paper's 0.75."""


def squash(x: Array) -> jax.Array:
    return jnp.sign(x) * (jnp.sqrt(jnp.abs(x) + 1) - 1)


def unsquash(y: np.ndarray) -> np.ndarray:
    return (np.abs(y) + 2) * y


@dataclasses.dataclass(frozen=True)
class Histogram:
    """Bins are even in the squashed value, so small values are fine and large ones still fit."""

    bins: int
    low: float = -3  # A value of -15.
    high: float = 12  # A value of 168.

    @property
    def centres(self) -> np.ndarray:
        edges = np.linspace(self.low, self.high, self.bins + 1, dtype=np.float32)
        return (edges[1:] + edges[:-1]) / 2

    def value(self, logits: jax.Array) -> jax.Array:
        return (jax.nn.softmax(logits) * unsquash(self.centres)).sum(-1)

    def mass(self, target: Array) -> jax.Array:
        """A mixture of two neighbouring Gaussians, whose value is exactly `target`.

        One Gaussian around the squashed target would be worth more than the target, since
        unsquashing is convex, and bootstrapping would add that excess up over the whole horizon.
        """
        index = np.arange(self.bins)
        gaussians = np.exp(-(((index[:, None] - index) / SPREAD) ** 2) / 2)
        gaussians /= gaussians.sum(1, keepdims=True)
        worth = gaussians @ unsquash(self.centres)
        passed = jnp.clip((target[..., None] - worth[:-1]) / np.diff(worth), 0, 1)
        return -jnp.diff(passed, prepend=1, append=0) @ gaussians

    def loss(self, logits: jax.Array, target: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy(logits, self.mass(target))
