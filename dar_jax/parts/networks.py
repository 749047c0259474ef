"""The papers' networks. All take a batch of uint8 stacks."""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from dar_jax.core import STACK, Array, Scenery, Spec, Tree, UserError
from dar_jax.parts import convolution
from dar_jax.settings import AgentSettings, EnvSettings, RunSettings, setting


@dataclasses.dataclass(frozen=True)
class Layout:
    convolutions: tuple[tuple[int, int, int], ...]  # (channels, size, stride)
    init: str = "uniform"
    same_padding: bool = False
    normed_convolutions: bool = False  # LayerNorm before the ReLU.
    normed_dense: bool = False
    centred: bool = False  # Subtract the game's mean frame, so that what moves stands out.


CENTRED_GAIN = 4
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL = ((16, 8, 4), (32, 4, 2))
TORSOS = {
    "nature": Layout(_NATURE),
    "dopamine": Layout(_NATURE, init="xavier", same_padding=True),
    "nature_norm": Layout(_NATURE, init="he", normed_convolutions=True, normed_dense=True),
    "small": Layout(_SMALL),
    # `small` for frames of half the size.
    "quick": Layout(((16, 4, 2), (32, 4, 2)), init="he", normed_dense=True, centred=True),
    "dense": Layout((), init="he"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings(AgentSettings):
    """The settings of an agent that has a `Torso`."""

    torso: str = setting("nature", "The convolutions (docs/protocol.md).", choices=tuple(TORSOS))
    hidden_units: int = setting(512, "Width of the dense layer.", low=1, high=16_384)

    def check(self, run: RunSettings, env: EnvSettings) -> None:
        least, layout = 1, TORSOS[self.torso]
        for _, size, stride in reversed(layout.convolutions):
            least = (least - 1) * stride + size
        if (size := min(env.shapes()[1])) < least and not layout.same_padding:
            raise UserError(
                f"--frame_size={size} is too small for --torso={self.torso}; use at least {least}."
            )

    def make_torso(self, spec: Spec) -> "Torso":
        return Torso(TORSOS[self.torso], self.hidden_units, spec.scenery)


def _weights(
    module: nn.Module, init: str, shape: tuple[int, ...], fan_in: int, units: int
) -> tuple[jax.Array, jax.Array]:
    """A layer's kernel and bias. `uniform` is Torch's rule, which both papers' code uses."""

    def uniform(limit: float) -> nn.initializers.Initializer:
        return lambda key, shape, *_: jax.random.uniform(key, shape, minval=-limit, maxval=limit)

    if init == "uniform":
        kernel = bias = uniform(fan_in**-0.5)
    elif init == "xavier":
        fan_out = units * math.prod(shape[:-2])
        kernel, bias = uniform((6 / (fan_in + fan_out)) ** 0.5), nn.initializers.zeros
    else:
        # The divisor restores the variance that truncation at two deviations removes.
        kernel = nn.initializers.truncated_normal((2 / fan_in) ** 0.5 / 0.87962566)
        bias = nn.initializers.zeros
    return module.param("kernel", kernel, shape), module.param("bias", bias, (units,))


class Dense(nn.Module):
    """The kernel is [out, in], so that a small batch does not repack it on CPU."""

    units: int
    scheme: str = "uniform"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        fan_in = x.shape[-1]
        kernel, bias = _weights(self, self.scheme, (self.units, fan_in), fan_in, self.units)
        # The barrier keeps the kernel as the left operand, which XLA reads where it lies.
        y = jax.lax.optimization_barrier(jnp.tensordot(kernel, x, (1, -1)))
        return jnp.moveaxis(y, 0, -1) + bias


class Conv(nn.Module):
    """Takes uint8 stacks [batch, STACK, height, width] or features [batch, height, width, in]."""

    channels: int
    size: int
    stride: int
    layout: Layout

    @nn.compact
    def __call__(self, x: jax.Array, background: jax.Array | None = None) -> jax.Array:
        pixels = x.dtype == jnp.uint8
        inputs, spatial = (STACK, (2, 3)) if pixels else (x.shape[-1], (1, 2))
        if self.layout.same_padding:
            padding = [(0, 0)] * x.ndim
            for axis in spatial:
                total = self.size - ((x.shape[axis] - 1) % self.stride + 1)
                padding[axis] = (total // 2, total - total // 2)
            x = jnp.pad(x, padding)
        shape = (self.size, self.size, inputs, self.channels)
        kernel, bias = _weights(self, self.layout.init, shape, math.prod(shape[:3]), self.channels)
        convolve = convolution.convolve_pixels if pixels else convolution.convolve
        y = convolve(x, kernel, self.stride)
        if background is not None:
            # By linearity, one convolution of the background serves the whole batch.
            still = jnp.broadcast_to(jnp.round(background).astype(jnp.uint8), (1, *x.shape[1:]))
            y = CENTRED_GAIN * (y - convolve(still, kernel, self.stride))
        return y + bias


class Torso(nn.Module):
    """Stacks to the activations of the last hidden layer."""

    layout: Layout
    hidden_units: int
    scenery: Scenery

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        def activate(x: jax.Array, normed: bool) -> jax.Array:
            return nn.relu(nn.LayerNorm()(x) if normed else x)

        x = pixels if self.layout.convolutions else pixels / 255
        background = None
        if self.layout.centred:
            # A parameter, so that it is saved with the policy. Rounding gives it no gradient.
            background = self.param("background", lambda _: jnp.asarray(self.scenery.mean_frame()))
        for channels, size, stride in self.layout.convolutions:
            x = Conv(channels, size, stride, self.layout)(x, background)
            x, background = activate(x, self.layout.normed_convolutions), None
        x = Dense(self.hidden_units, self.layout.init)(x.reshape(len(x), -1))
        return activate(x, self.layout.normed_dense)


class QNetwork(nn.Module):
    """One value per output."""

    torso: Torso
    num_outputs: int

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        scheme = "xavier" if self.torso.layout.init == "xavier" else "uniform"
        return Dense(self.num_outputs, scheme)(self.torso(pixels))


def blank_pixels(spec: Spec) -> jax.Array:
    """A batch of one stack, to initialise a network with."""
    return jnp.zeros((1, STACK, *spec.frame_shape), jnp.uint8)


def forward(network: nn.Module, params: Tree, *inputs: Array | Tree) -> Tree:
    return network.apply({"params": params}, *inputs)
