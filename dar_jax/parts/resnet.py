"""A residual torso with pooling, as Impala's, but cheaper to train and with fewer weights."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from dar_jax.parts import kernels
from dar_jax.parts.networks import Conv, Dense, as_images

STAGES = ((16, 0), (32, 1), (64, 2))
"""The channels and the residual blocks of each. The large images of the first have none."""


def _pooled(x: jax.Array) -> jax.Array:
    """The most of each 2 x 2 square. A GPU has a slow gradient for windows that overlap."""
    batch, height, width, channels = x.shape
    x = jnp.pad(x, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], constant_values=-jnp.inf)
    return x.reshape(batch, x.shape[1] // 2, 2, x.shape[2] // 2, 2, channels).max((2, 4))


class ResNet(nn.Module):
    hidden_units: int = 512

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        def convolved(x: jax.Array, channels: int, scheme: str = "he") -> jax.Array:
            return Conv(channels, 3, scheme=scheme, same_padding=True)(x)

        x = kernels.narrowed(4 * as_images(pixels))
        for channels, blocks in STAGES:
            x = _pooled(convolved(x, channels))
            for _ in range(blocks):
                x += convolved(nn.relu(convolved(nn.relu(x), channels)), channels, "uniform")
            x = nn.relu(x)
        features = _pooled(x).reshape(len(x), -1).astype(jnp.float32)
        features = nn.LayerNorm(use_bias=False, use_scale=False)(features)
        return nn.relu(nn.LayerNorm()(Dense(self.hidden_units, "he")(features)))
