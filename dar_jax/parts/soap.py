"""SOAP (Vyas et al. 2024): Adam, in the basis in which a layer's gradients are uncorrelated.

Only small layers are rotated, where that costs next to nothing. The rest take Adam's own step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from dar_jax.core import Tree

LONGEST_SIDE = 320
"""A layer with more inputs or outputs is not rotated."""

BASIS_STEPS = 32
"""Steps between two eigendecompositions."""

MOMENTUM, MEMORY = 0.9, 0.99


class Basis(NamedTuple):
    """For the rows and for the columns of one layer's gradient."""

    covariances: tuple[jax.Array, jax.Array]
    axes: tuple[jax.Array, jax.Array]


class State(NamedTuple):
    steps: jax.Array
    mu: Tree
    nu: Tree  # In the rotated basis.
    bases: Tree


def _matrix(x: jax.Array) -> jax.Array:
    return x.reshape(-1, x.shape[-1])


def _start(weights: jax.Array) -> Basis | None:
    if weights.ndim < 2 or max(_matrix(weights).shape) > LONGEST_SIDE:
        return None
    rows, columns = (jnp.eye(side) for side in _matrix(weights).shape)
    return Basis((0 * rows, 0 * columns), (rows, columns))


def _follow(gradient: jax.Array, basis: Basis, due: jax.Array) -> Basis:
    g = _matrix(gradient)
    covariances = optax.incremental_update((g @ g.T, g.T @ g), basis.covariances, 1 - MEMORY)

    def decompose(_: jax.Array, matrices: Tree) -> Tree:
        return tuple(jnp.linalg.eigh(each)[1] for each in matrices)

    # A loop of one turn or none, since under `vmap` a `cond` would decompose at every step. It
    # carries the covariances, or XLA would hoist the work out of it.
    start = optax.tree.where(due, covariances, basis.axes)
    return Basis(covariances, jax.lax.fori_loop(0, due.astype(jnp.int32), decompose, start))


def _rotate(x: jax.Array, basis: Basis | None, back: bool = False) -> jax.Array:
    if basis is None:
        return x
    rows, columns = (axes.T if back else axes for axes in basis.axes)
    return (rows.T @ _matrix(x) @ columns).reshape(x.shape)


def scale_by_soap(eps: float) -> optax.GradientTransformation:
    def init(params: Tree) -> State:
        zeros = optax.tree.zeros_like(params)
        return State(jnp.zeros((), jnp.int32), zeros, zeros, jax.tree.map(_start, params))

    def update(grads: Tree, state: State, params: Tree = None) -> tuple[Tree, State]:
        count = state.steps + 1
        due = count % BASIS_STEPS == 2
        bases = jax.tree.map(lambda g, b: b and _follow(g, b, due), grads, state.bases)
        mu = optax.tree.update_moment(grads, state.mu, MOMENTUM, 1)
        nu = optax.tree.update_moment(jax.tree.map(_rotate, grads, bases), state.nu, MEMORY, 2)

        def direction(m: jax.Array, v: jax.Array, basis: Basis | None) -> jax.Array:
            step = _rotate(m, basis) / (1 - MOMENTUM**count)
            step /= jnp.sqrt(v / (1 - MEMORY**count)) + eps
            # The first bases rest on few gradients, so the steps grow slowly.
            return _rotate(step, basis, back=True) * jnp.minimum(count / BASIS_STEPS, 1)

        return jax.tree.map(direction, mu, nu, bases), State(count, mu, nu, bases)

    return optax.GradientTransformation(init, update)
