"""The torso for vectors: two dense layers on a standardised input."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


class Perceptron(nn.Module):
    hidden_units: int
    tanh: bool
    moments: bytes | None = dataclasses.field(default=None, repr=False)
    """The input's mean and spread, as float32. By default they are 0 and 1."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def measured(_: jax.Array) -> jax.Array:
            if self.moments is None:
                return jnp.stack([jnp.zeros(x.shape[-1]), jnp.ones(x.shape[-1])])
            return jnp.asarray(np.frombuffer(self.moments, np.float32).reshape(2, -1))

        # A parameter, so that it is saved with the policy.
        mean, spread = jax.lax.stop_gradient(self.param("moments", measured))
        x = ((x - mean) / spread).reshape(len(x), -1)
        for _ in range(2):
            if self.tanh:
                orthogonal = nn.initializers.orthogonal(2**0.5)
                x = jnp.tanh(nn.Dense(self.hidden_units, kernel_init=orthogonal)(x))
            else:
                # With no bias to start from, LayerNorm would hide the input's size.
                y = nn.Dense(self.hidden_units, bias_init=nn.initializers.normal(1))(x)
                x = nn.relu(nn.LayerNorm()(y))
        return x
