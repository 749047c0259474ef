import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn

from dar_jax.parts import kernels, networks
from dar_jax.parts.networks import LAYOUTS, Torso, forward
from experiments import a3c, dfdqn, dqn, pqn
from tests.support import clock

RNG = np.random.default_rng(0)


def shapes(experiment):
    agent = experiment.override(game="Seaquest").build()
    params = jax.eval_shape(
        lambda key: agent.policy(agent.init(key), clock(), True), jax.random.PRNGKey(0)
    ).params
    return params, sum(leaf.size for leaf in jax.tree.leaves(params))


def test_layer_shapes_and_parameter_counts_are_the_papers():
    convolutions = 8 * 8 * 4 * 32 + 32 + 4 * 4 * 32 * 64 + 64 + 3 * 3 * 64 * 64 + 64
    params, count = shapes(dqn.EXPERIMENT)
    assert params["torso"]["Dense_0"]["kernel"].shape == (512, 3136)
    assert count == convolutions + 3137 * 512 + 513 * 18 == 1_693_362
    assert shapes(dfdqn.EXPERIMENT)[1] == convolutions + 3137 * 1024 + 1025 * 36
    assert shapes(pqn.EXPERIMENT)[1] == 1_693_362 + 2 * (32 + 64 + 64 + 512)
    assert shapes(dqn.EXPERIMENT.override("dopamine"))[1] == convolutions + 7745 * 512 + 513 * 18
    small = 8 * 8 * 4 * 16 + 16 + 4 * 4 * 16 * 32 + 32
    assert shapes(a3c.EXPERIMENT)[1] == small + 2593 * 256 + 513 * 1024 + 257 * 19


GREY = (np.arange(42 * 42) % 200).astype(np.uint8).tobytes()


def plain_torso(params, pixels, layout):
    """Flax's own layers."""
    x = pixels.transpose(0, 2, 3, 1) / 255
    if layout.centred:
        x = networks.CENTRED_GAIN * (
            x - jax.lax.stop_gradient(params["background"])[..., None] / 255
        )

    for i, (channels, size, stride) in enumerate(layout.convolutions):
        layer = nn.Conv(channels, (size, size), stride, "SAME" if layout.same_padding else "VALID")
        x = nn.relu(layer.apply({"params": params[f"Conv_{i}"]}, x))
    x = x.reshape(len(x), -1) @ params["Dense_0"]["kernel"].T + params["Dense_0"]["bias"]
    return nn.relu(
        nn.LayerNorm().apply({"params": params["LayerNorm_0"]}, x) if layout.normed_dense else x
    )


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU uses the fast forms.")
@pytest.mark.parametrize("name", ["nature", "dopamine", "quick"])
def test_the_fast_torso_has_the_plain_ones_values_and_gradients(name):
    size = 42 if name == "quick" else 84
    torso, pixels = (
        Torso(LAYOUTS[name], 8, GREY),
        RNG.integers(256, size=(3, 4, size, size), dtype=np.uint8),
    )
    params = jax.jit(torso.init)(jax.random.PRNGKey(0), pixels)["params"]

    def both(f):
        return jax.value_and_grad(lambda p: (jnp.sin(jnp.arange(8)) * f(p)).sum())

    with kernels.fast():
        fast = jax.jit(
            both(lambda p: forward(torso, p, pixels)), compiler_options=kernels.COMPILER_OPTIONS
        )(params)
    plain = jax.jit(both(lambda p: plain_torso(p, pixels, LAYOUTS[name])))(params)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4 * np.abs(b).max() + 1e-7),
        fast,
        plain,
    )


def test_the_accelerators_convolution_is_the_same():
    pixels, kernel = (
        RNG.integers(256, size=(2, 4, 20, 20), dtype=np.uint8),
        jnp.array(RNG.normal(size=(8, 8, 4, 3))),
    )
    results = []
    for cpu in (True, False):
        with kernels.fast(cpu):
            results.append(jax.jit(lambda p, k: kernels.convolve_pixels(p, k, 4))(pixels, kernel))
    np.testing.assert_allclose(*results, atol=1e-4)


def test_weights_and_biases_start_uniform_within_one_over_root_fan_in():
    params = networks.Dense(2000).init(jax.random.PRNGKey(0), jnp.zeros((1, 100)))["params"]
    for leaf in params.values():
        assert 0.099 < np.abs(leaf).max() <= 0.1
        assert np.std(leaf) == pytest.approx(0.1 / 3**0.5, rel=0.05)


def test_a_network_has_forward_derivatives_and_needs_no_emulator(monkeypatch):
    agent = dqn.EXPERIMENT.override("quick", frame_size=12, hidden_units=4).build()
    monkeypatch.setattr("envpool.make_gymnasium", None)
    network, pixels = agent.q.rule.network, RNG.integers(256, size=(2, 4, 12, 12), dtype=np.uint8)
    params = jax.jit(network.init)(jax.random.PRNGKey(0), pixels)["params"]
    assert params["torso"]["background"].any()

    def total(p):
        return forward(network, p, pixels).sum()

    along = jax.jit(lambda p: jax.jvp(total, (p,), (p,))[1])(params)
    assert float(along) == pytest.approx(
        float(optax.tree.vdot(jax.jit(jax.grad(total))(params), params)), abs=1e-4
    )


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("count", [3, 8, 21])
def test_each_row_is_routed_through_its_owners_network(fast, count):
    x, owner = RNG.normal(size=(count, 2)).astype("f"), RNG.integers(-1, 3, size=count)
    with kernels.fast(fast):
        y = jax.jit(lambda o, x: kernels.routed([lambda v, k=k: k * v for k in (1, 2, 3)], o, x))(
            owner, x
        )
    np.testing.assert_allclose(y, (owner[:, None] + 1) * x, rtol=1e-6)
