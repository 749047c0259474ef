"""Impala's ResNet (Espeholt et al. 2018): the example of a torso made of plain Flax layers."""

import flax.linen as nn
import jax

from dar_jax.parts.networks import as_images


class Impala(nn.Module):
    hidden_units: int = 256
    channels: tuple[int, ...] = (16, 32, 32)

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        x = as_images(pixels)
        for channels in self.channels:
            x = nn.max_pool(nn.Conv(channels, (3, 3))(x), (3, 3), (2, 2), "SAME")
            for _ in range(2):
                inner = nn.Conv(channels, (3, 3))(nn.relu(x))
                x += nn.Conv(channels, (3, 3))(nn.relu(inner))
        return nn.relu(nn.Dense(self.hidden_units)(nn.relu(x).reshape(len(x), -1)))
