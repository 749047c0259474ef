"""The actor-critic network, with an LSTM that forgets at the start of each game."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from dar_jax.parts.networks import Dense, uniform


class Memory(NamedTuple):
    cell: jax.Array
    hidden: jax.Array


def blank_memory(num_envs: int, units: int) -> Memory:
    return Memory(jnp.zeros((num_envs, units)), jnp.zeros((num_envs, units)))


class Lstm(nn.Module):
    """TensorFlow's BasicLSTMCell over [games, decisions, features]."""

    units: int

    @nn.compact
    def __call__(self, x: jax.Array, first: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
        def advance(
            memory: Memory, inputs: tuple[jax.Array, jax.Array]
        ) -> tuple[Memory, jax.Array]:
            gates, first = inputs
            cell, hidden = (jnp.where(first[:, None], 0, m) for m in memory)
            enter, new, forget, leave = jnp.split(gates + hidden @ recurrent.T, 4, axis=-1)
            cell = cell * nn.sigmoid(forget + 1) + nn.sigmoid(enter) * jnp.tanh(new)
            hidden = jnp.tanh(cell) * nn.sigmoid(leave)
            return Memory(cell, hidden), hidden

        # One Glorot draw serves the input's and the hidden state's parts of the cell's matrix.
        features = x.shape[-1]
        glorot = uniform((6 / (features + 5 * self.units)) ** 0.5)
        kernel = self.param("kernel", glorot, (4 * self.units, features))
        recurrent = self.param("recurrent", glorot, (4 * self.units, self.units))
        gates = x @ kernel.T + self.param("bias", nn.initializers.zeros, (4 * self.units,))
        by_time = (gates.swapaxes(0, 1), first.T)
        memory, hidden = jax.lax.scan(advance, memory, by_time, unroll=True)
        return hidden.swapaxes(0, 1), memory


class ActorCritic(nn.Module):
    """Stacks [games, decisions, ...] to each head's logits and the value."""

    torso: nn.Module
    lstm_units: int
    head_sizes: tuple[int, ...]

    @nn.compact
    def __call__(
        self, pixels: jax.Array, first: jax.Array, memory: Memory
    ) -> tuple[tuple[tuple[jax.Array, ...], jax.Array], Memory]:
        x = self.torso(jax.lax.collapse(pixels, 0, 2)).reshape(*first.shape, -1)
        if self.lstm_units:
            x, memory = Lstm(self.lstm_units)(x, first, memory)
        logits = tuple(Dense(n, name=f"policy_{i}")(x) for i, n in enumerate(self.head_sizes))
        return (logits, Dense(1, name="value")(x)[..., 0]), memory
