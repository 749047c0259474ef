import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from dar_jax.parts import soap


def test_what_is_not_rotated_takes_adams_steps():
    rng = np.random.default_rng(0)
    shapes = {"bias": (5,), "wide": (2, soap.LONGEST_SIDE + 1)}
    ours, adam = soap.scale_by_soap(1e-6), optax.scale_by_adam(0.9, 0.99, 1e-6)
    zeros = {name: jnp.zeros(shape) for name, shape in shapes.items()}
    state, theirs = ours.init(zeros), adam.init(zeros)
    for step in range(1, 40):
        grads = {name: np.float32(rng.normal(size=shape)) for name, shape in shapes.items()}
        got, state = jax.jit(ours.update)(grads, state)
        expected, theirs = jax.jit(adam.update)(grads, theirs)
        chex.assert_trees_all_close(got, optax.tree.scale(min(step / 32, 1), expected), atol=1e-4)


def test_it_solves_a_regression_whose_inputs_are_too_correlated_for_adam():
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(12, 12)))[0] * np.logspace(0, -2, 12)
    x, truth = rng.normal(size=(256, 12)) @ mixing.T, rng.normal(size=(2, 2, 3, 4))

    def distance(transform):
        def step(carry, rate):
            weights, state = carry
            grads = jax.grad(lambda w: ((x @ (w - truth).reshape(12, 4)) ** 2).mean())(weights)
            direction, state = transform.update(grads, state)
            return (weights - rate * direction, state), None

        zeros = jnp.zeros(truth.shape)
        (weights, _), _ = jax.lax.scan(
            step, (zeros, transform.init(zeros)), jnp.linspace(0.05, 0, 600)
        )
        return np.abs(weights - truth).mean()

    assert distance(soap.scale_by_soap(1e-12)) < distance(optax.scale_by_adam(0.9, 0.99)) / 2


def test_a_small_layer_equals_a_plain_loop_in_numpy():
    rng, ours = np.random.default_rng(1), soap.scale_by_soap(1e-6)
    state, (m, v) = ours.init(jnp.zeros((4, 3))), np.zeros((2, 4, 3))
    left, right, rows, columns = np.zeros((4, 4)), np.zeros((3, 3)), np.eye(4), np.eye(3)
    for t in range(1, 70):
        g = rng.normal(size=(4, 3))
        left, right = 0.99 * left + g @ g.T, 0.99 * right + g.T @ g
        if t in (2, 34, 66):
            rows, columns = np.linalg.eigh(left)[1], np.linalg.eigh(right)[1]
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * (rows.T @ g @ columns) ** 2
        step = rows.T @ m @ columns / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 1e-6)
        got, state = jax.jit(ours.update)(np.float32(g), state)
        np.testing.assert_allclose(got, rows @ step @ columns.T * min(t / 32, 1), atol=1e-3)


def test_decompositions_stay_in_the_loop_that_skips_them():
    """XLA hoists what does not depend on a loop's carry, and it would then run at every step."""
    ours, weights = soap.scale_by_soap(1e-6), jnp.zeros((4, 3))
    text = jax.jit(ours.update).lower(weights, ours.init(weights)).compile().as_text()
    loops, entry = text.split("\nENTRY ")
    assert "syevd" in loops and "syevd" not in entry
