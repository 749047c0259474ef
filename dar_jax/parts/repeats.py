"""The map between a network's outputs and (action, repeat) pairs."""

import dataclasses

import jax
import jax.numpy as jnp

from dar_jax.core import Array, Decision, Extras


@dataclasses.dataclass(frozen=True)
class RepeatSpace:
    """Output k is action `k % num_actions` for `repeats[k // num_actions]` frames."""

    num_actions: int
    repeats: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.num_actions * len(self.repeats)

    def output(self, action: Array, repeat_index: Array) -> Array:
        return repeat_index * self.num_actions + action

    def action(self, output: Array) -> Array:
        return output % self.num_actions

    def repeat_index(self, output: Array) -> Array:
        return output // self.num_actions

    def repeat(self, output: Array) -> jax.Array:
        return jnp.asarray(self.repeats)[self.repeat_index(output)]

    def decision(self, output: Array, extras: Extras) -> Decision[Extras]:
        return Decision(self.action(output), self.repeat(output), output, extras)
