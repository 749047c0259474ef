"""A duelling head for Q(s, a, k): the value of holding action a for k ticks."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dar_jax.parts.histogram import Histogram
from dar_jax.parts.networks import Dense

# Each term moves more slowly than those that more samples share. At a gain of 1, the noise in
# rarely played pairs wins every maximum, and a histogram's values diverge.
TILT_GAIN, LENGTH_GAIN, PAIR_GAIN = 0.15, 0.3, 0.3


class HoldNetwork(nn.Module):
    """Gives the state's own output [batch, bins], and a tilt of it [batch, ticks, actions].

    A tilt is A(s, a) + L(s, k) + B(s, a, k). Without a histogram, it is added to the state's value.
    """

    torso: nn.Module
    ticks: int
    actions: int
    histogram: Histogram | None

    @nn.compact
    def __call__(self, pixels: jax.Array) -> tuple[jax.Array, jax.Array]:
        ticks, actions = self.ticks, self.actions
        sizes = [self.histogram.bins if self.histogram else 1, actions, ticks, ticks * actions]
        y = Dense(sum(sizes), "zero")(self.torso(pixels))
        state, a, k, b = jnp.split(y, np.cumsum(sizes[:-1]), axis=1)
        by_length = k[:, :, None] + PAIR_GAIN * b.reshape(-1, ticks, actions)
        tilts = a[:, None] + LENGTH_GAIN * by_length
        tilts -= tilts.mean((1, 2), keepdims=True)
        if not self.histogram:
            return state, tilts
        # The histogram starts near a value of 0.
        return state - 2 * jnp.abs(self.histogram.centres), TILT_GAIN * tilts

    @nn.nowrap
    def tilted(self, state: jax.Array, tilts: jax.Array) -> jax.Array:
        """[batch, ..., bins] for tilts [batch, ...]: logits, or the one value."""
        slope = self.histogram.centres if self.histogram else 1
        return jnp.expand_dims(state, range(1, tilts.ndim)) + tilts[..., None] * slope

    @nn.nowrap
    def values(self, state: jax.Array, tilts: jax.Array) -> jax.Array:
        outputs = self.tilted(state, tilts)
        return self.histogram.value(outputs) if self.histogram else outputs[..., 0]
