"""DQN whose values come from an action embedding and a repeat embedding."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from dar_jax.agents.dqn import DqnSettings
from dar_jax.core import Spec
from dar_jax.parts.networks import Dense
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbeddedSettings(DqnSettings):
    embedding_units: int = setting(32, "Width of each embedding.", low=1, high=1024)

    def make_network(self, space: RepeatSpace, spec: Spec) -> nn.Module:
        return EmbeddedQ(self.network.make_torso(spec), space, self.embedding_units)


class EmbeddedQ(nn.Module):
    """Q(s, a, x) = v(s) + f(s) . e_a + g(s) . e_x + h(s) . (e_a * e_x).

    Parameters grow with actions plus repeats. The middle terms share experience between the
    repeats of an action and the actions of a repeat; the last lets the best repeat depend on both.
    """

    torso: nn.Module
    space: RepeatSpace
    units: int

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        init = nn.initializers.normal(self.units**-0.5)
        e_a = self.param("actions", init, (self.space.num_actions, self.units))
        e_x = self.param("repeats", init, (len(self.space.repeats), self.units))
        pairs = jnp.broadcast_arrays(e_a, e_x[:, None], self.units**0.5 * e_a * e_x[:, None])
        features = jnp.concatenate(pairs, axis=-1).reshape(self.space.size, -1)
        state = Dense(1 + 3 * self.units)(self.torso(pixels))
        return state[:, :1] + state[:, 1:] @ features.T
