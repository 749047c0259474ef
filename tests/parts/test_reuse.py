import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dar_jax.benchmarks.flops import flops_in
from dar_jax.parts import reuse
from dar_jax.parts.networks import LAYOUTS, QNetwork, Torso, forward
from tests.parts.test_networks import GREY


def count_flops(function, *args):
    return flops_in(jax.make_jaxpr(function)(*args))


@pytest.mark.parametrize("name", ["nature_norm", "quick"])
def test_a_replayed_pass_has_the_plain_gradient_and_none_of_the_torsos_products(name):
    network = QNetwork(Torso(LAYOUTS[name], 8, GREY), 3)
    pixels = np.random.default_rng(0).integers(256, size=(2, 4, 42, 42), dtype=np.uint8)
    params = jax.jit(network.init)(jax.random.PRNGKey(0), pixels)["params"]
    _, layers = jax.jit(lambda p: reuse.record(network, p, pixels))(params)
    plain = jax.grad(lambda p: jnp.sin(forward(network, p, pixels)).sum())
    replayed = jax.grad(lambda p: jnp.sin(reuse.replay(network, p, layers, pixels)).sum())
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max()),
        jax.jit(replayed)(params),
        jax.jit(plain)(params),
    )
    torso = count_flops(lambda p: forward(network.torso, p, pixels), params["torso"])
    assert count_flops(replayed, params) == count_flops(plain, params) - torso
