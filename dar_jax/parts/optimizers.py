"""The reference codebases' optimisers, without their learning rates, and one gradient step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from dar_jax.core import Array, Metrics, Tree


def centred_rmsprop() -> optax.GradientTransformation:
    """DQN's rule. Its epsilon of 0.01 was for a summed loss; ours is a mean over 32."""
    return optax.scale_by_stddev(decay=0.95, eps=0.01 / 32**2, initial_scale=0, eps_in_sqrt=True)


def shared_rmsprop() -> optax.GradientTransformation:
    """A3C's rule, as TensorFlow has it."""
    return optax.scale_by_rms(decay=0.99, eps=0.1, initial_scale=1, eps_in_sqrt=True)


def clip_each_tensor(norm: float) -> optax.GradientTransformation:
    return optax.stateless_with_tree_map(
        lambda g, _: g * norm / jnp.maximum(norm, jnp.linalg.norm(jnp.ravel(g)))
    )


class Fit(NamedTuple):
    """Parameters and the state of their optimisation."""

    params: Tree
    optimizer: optax.OptState
    updates: jax.Array
    loss: jax.Array  # A running mean over about a hundred updates.

    def metrics(self) -> Metrics:
        updates = int(self.updates)
        return {"updates": updates, "loss": float(self.loss) if updates else None}


def start(optimizer: optax.GradientTransformation, params: Tree) -> Fit:
    return Fit(params, optimizer.init(params), jnp.zeros((), jnp.int32), jnp.zeros((), jnp.float32))


def descend(
    optimizer: optax.GradientTransformation, fit: Fit, loss: Array, grads: Tree, rate: Array | float
) -> Fit:
    # Unless the whole backward pass comes first, XLA copies a layer before updating it in place.
    params, grads = jax.lax.optimization_barrier((fit.params, grads))
    directions, state = optimizer.update(grads, fit.optimizer, params)
    params = jax.tree.map(lambda p, d: p - rate * d, params, directions)
    updates = fit.updates + 1
    return Fit(params, state, updates, fit.loss + (loss - fit.loss) / jnp.minimum(updates, 100))


def falling_rate(rate: float, final_share: float, decisions: int, horizon: int) -> float:
    """Falls in a line to `final_share` of `rate` at the horizon, and stays there."""
    return rate * (1 - (1 - final_share) * min(decisions / horizon, 1))


running_mean = jax.jit(optax.incremental_update)
"""`running_mean(new, mean, share)`. Weights averaged over time play better than the latest."""
