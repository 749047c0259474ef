"""The reference codebases' optimisers as settings, and one gradient step."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from dar_jax.core import Clock, Metrics, Tree
from dar_jax.parts import kernels
from dar_jax.parts.soap import scale_by_soap
from dar_jax.settings import Settings, setting


class TrainState(NamedTuple):
    params: Tree
    optimizer: optax.OptState
    updates: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(Settings):
    learning_rate: float = setting(2.5e-4, "The optimiser's first step size.", low=0, high=1)
    final_rate_share: float = setting(
        1.0, "Over the budget, the rate falls in a line to this share of itself.", low=0, high=1
    )

    def transform(self) -> optax.GradientTransformation:
        """From gradients to directions, which the learning rate then scales."""
        raise NotImplementedError

    def rate(self, clock: Clock) -> jax.Array:
        falling = optax.linear_schedule(1.0, self.final_rate_share, 1)
        return self.learning_rate * jnp.asarray(falling(clock.progress))

    def init(self, params: Tree) -> TrainState:
        return TrainState(params, self.transform().init(params), jnp.zeros((), jnp.int32))

    @jax.named_scope("optimiser")
    def descend(self, state: TrainState, grads: Tree, clock: Clock) -> tuple[TrainState, Metrics]:
        # Unless the whole backward pass comes first, XLA copies a layer to update it in place.
        params, grads = kernels.materialise((state.params, grads))
        directions, optimizer = self.transform().update(grads, state.optimizer, params)
        params = optax.tree.add_scale(params, -self.rate(clock), directions)
        # Apart, or XLA would store the squares to share them with the optimiser.
        norm = optax.tree.norm(kernels.materialise(grads))
        return TrainState(params, optimizer, state.updates + 1), {"grad_norm": norm}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DqnOptimizer(Optimizer):
    optimizer: str = setting(
        "rmsprop", "DQN's centred RMSProp, Adam, or SOAP.", choices=("rmsprop", "adam", "soap")
    )
    adam_epsilon: float = setting(1.5e-4, "The epsilon of Adam and of SOAP.", low=1e-12)

    def transform(self) -> optax.GradientTransformation:
        if self.optimizer == "adam":
            return optax.scale_by_adam(eps=self.adam_epsilon)
        if self.optimizer == "soap":
            return scale_by_soap(self.adam_epsilon)
        # DQN's epsilon of 0.01 was for a summed loss; ours is a mean over 32.
        return optax.scale_by_stddev(0.95, eps=0.01 / 32**2, initial_scale=0, eps_in_sqrt=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class A3cOptimizer(Optimizer):
    optimizer: str = setting("rmsprop", "Shared RMSProp, or Adam.", choices=("rmsprop", "adam"))
    max_grad_norm: float = setting(40.0, "Limit on the norm of each tensor's gradient.", low=1e-6)

    def transform(self) -> optax.GradientTransformation:
        limit = self.max_grad_norm
        clip = optax.stateless_with_tree_map(
            lambda g, _: g * limit / jnp.maximum(limit, jnp.linalg.norm(jnp.ravel(g)))
        )
        if self.optimizer == "adam":
            return optax.chain(clip, optax.scale_by_adam(eps=1e-5))
        # As TensorFlow has it.
        return optax.chain(clip, optax.scale_by_rms(0.99, 0.1, initial_scale=1, eps_in_sqrt=True))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClippedAdam(Optimizer):
    max_grad_norm: float = setting(0.5, "Limit on the gradient's global norm.", low=1e-6)

    def transform(self) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.max_grad_norm)
        return optax.chain(clip, optax.scale_by_adam(eps=1e-5))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClippedRadam(Optimizer):
    max_grad_norm: float = setting(10.0, "Limit on the gradient's global norm.", low=1e-6)

    def transform(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optax.scale_by_radam())
