"""The papers' networks. A torso is any Flax module from a batch of stacks to features."""

import dataclasses
import inspect
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dar_jax import sources
from dar_jax.core import Array, Spec, Tree, UserError
from dar_jax.parsing import suggestion
from dar_jax.parts import kernels
from dar_jax.parts.perceptron import Perceptron
from dar_jax.settings import EnvSettings, RunSettings, Settings, setting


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
LAYOUTS = {
    "nature": Layout(_NATURE),
    "dopamine": Layout(_NATURE, init="xavier", same_padding=True),
    "nature_norm": Layout(_NATURE, init="he", normed_convolutions=True, normed_dense=True),
    "small": Layout(_SMALL),
    # `small` for frames of half the size.
    "quick": Layout(((16, 4, 2), (32, 4, 2)), init="he", normed_dense=True, centred=True),
    "dense": Layout((), init="he"),
}
PERCEPTRONS = ("mlp", "tanh")
"""Torsos for vectors: with LayerNorm and ReLU, which suits Q-learning, or as PPO's paper has it."""
MODULES = {"impala": "dar_jax.parts.impala:Impala", "resnet": "dar_jax.parts.resnet:ResNet"}
# Variance scaling's (scale, mode, distribution). `uniform` is Torch's rule, as the papers use.
_SCALING = {
    "uniform": (1 / 3, "fan_in", "uniform"),
    "xavier": (1, "fan_avg", "uniform"),
    "zero": (0, "fan_in", "uniform"),
    "he": (2, "fan_in", "truncated_normal"),
}


def _torso_name(name: str) -> str:
    known = [*LAYOUTS, *PERCEPTRONS, *MODULES]
    if name.lower() in known:
        return name.lower()
    if ":" not in name:
        hint = suggestion(name, known)
        raise ValueError(f"use one of {', '.join(known)}, or MODULE:CLASS of a Flax module.{hint}")
    try:
        kind = sources.resolve(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{error}. Give MODULE:CLASS, where Python can import MODULE.") from None
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise ValueError("this is not a subclass of flax.linen.Module.")
    return name


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    torso: str = setting(
        "nature",
        f"One of {', '.join([*LAYOUTS, *PERCEPTRONS, *MODULES])}, or a Flax MODULE:CLASS.",
        clean=_torso_name,
    )
    hidden_units: int = setting(512, "Width of the dense layer.", low=1, high=16_384)
    normalise: bool = setting(True, "Standardise vectors by their mean and spread in random play.")

    @property
    def centred(self) -> bool:
        if self.torso in PERCEPTRONS:
            return self.normalise
        return self.torso in LAYOUTS and LAYOUTS[self.torso].centred

    def check(self, run: RunSettings, env: EnvSettings) -> None:
        spec = env.spec()
        if self.torso in ((*PERCEPTRONS,) if spec.images else (*LAYOUTS, *MODULES)):
            kind, fitting = ("images", "nature") if spec.images else ("vectors", "mlp")
            raise UserError(
                f"--torso={self.torso} cannot take the {kind} of {env.game}; use --torso={fitting}."
            )
        if (layout := LAYOUTS.get(self.torso)) is None:
            return None if self.torso in PERCEPTRONS else self._check_module(spec)
        least = 1
        for _, size, stride in reversed(layout.convolutions):
            least = (least - 1) * stride + size
        if (size := min(env.shapes()[1])) < least and not layout.same_padding:
            raise UserError(
                f"--frame_size={size} is too small for --torso={self.torso}; use at least {least}."
            )

    def _check_module(self, spec: Spec) -> None:
        pixels = jax.ShapeDtypeStruct((2, spec.stack, *spec.frame_shape), spec.frame_dtype)
        given = f"{pixels.dtype} stacks {list(pixels.shape)}"
        rule = f"--torso={self.torso} must map {given} to [2, features]"
        try:
            y, variables = jax.eval_shape(
                self._module().init_with_output, jax.random.key(0), pixels
            )
            shape = y.shape
        except Exception as error:
            raise UserError(f"{rule}, but it raised {error!r}") from error
        if len(shape) != 2 or shape[0] != 2 or variables.keys() - {"params"}:
            raise UserError(
                f"{rule} with only `params`, but it gave {list(shape)} with {', '.join(variables)}."
            )

    def _module(self) -> nn.Module:
        kind = sources.resolve(MODULES.get(self.torso, self.torso))
        sized = "hidden_units" in inspect.signature(kind).parameters
        return kind(hidden_units=self.hidden_units) if sized else kind()

    def make_torso(self, spec: Spec) -> nn.Module:
        if self.torso in PERCEPTRONS:
            return Perceptron(self.hidden_units, self.torso == "tanh", spec.mean_frame)
        if self.torso not in LAYOUTS:
            return self._module()
        return Torso(LAYOUTS[self.torso], self.hidden_units, spec.mean_frame)

    def make_q_network(self, spec: Spec, num_outputs: int) -> "QNetwork":
        scheme = "xavier" if self.torso == "dopamine" else "uniform"
        return QNetwork(self.make_torso(spec), num_outputs, scheme)


def uniform(limit: float) -> nn.initializers.Initializer:
    """Uniform within `limit` of zero, for a parameter whose own shape does not give the limit."""
    return lambda key, shape, *_: nn.initializers.uniform(2 * limit)(key, shape) - limit


def _weights(
    module: nn.Module, scheme: str, shape: tuple[int, ...], in_axis: int, out_axis: int
) -> tuple[jax.Array, jax.Array]:
    """A layer's kernel and bias."""
    kernel = nn.initializers.variance_scaling(*_SCALING[scheme], in_axis, out_axis)  # type: ignore[arg-type]
    fan_in = math.prod(shape) // shape[out_axis]
    bias = uniform(fan_in**-0.5) if scheme == "uniform" else nn.initializers.zeros
    return module.param("kernel", kernel, shape), module.param("bias", bias, (shape[out_axis],))


class Dense(nn.Module):
    units: int
    scheme: str = "uniform"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = _weights(self, self.scheme, (self.units, x.shape[-1]), 1, 0)
        return kernels.dense(x, kernel) + bias


class Conv(nn.Module):
    """Takes uint8 stacks [batch, stack, height, width] or features [batch, height, width, in]."""

    channels: int
    size: int
    stride: int = 1
    scheme: str = "uniform"
    same_padding: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, background: jax.Array | None = None) -> jax.Array:
        pixels = x.dtype == jnp.uint8
        inputs, spatial = (x.shape[1], (2, 3)) if pixels else (x.shape[-1], (1, 2))
        if self.same_padding:
            padding = [(0, 0)] * x.ndim
            for axis in spatial:
                total = self.size - ((x.shape[axis] - 1) % self.stride + 1)
                padding[axis] = (total // 2, total - total // 2)
            x = jnp.pad(x, padding)
        shape = (self.size, self.size, inputs, self.channels)
        kernel, bias = _weights(self, self.scheme, shape, 2, 3)
        if not pixels:
            kernel, bias = kernel.astype(x.dtype), bias.astype(x.dtype)
        convolve = kernels.convolve_pixels if pixels else kernels.convolve
        y = convolve(x, kernel, self.stride)
        if background is not None:
            # By linearity, one convolution of the background serves the whole batch.
            still = jnp.broadcast_to(jnp.round(background).astype(jnp.uint8), (1, *x.shape[1:]))
            y = CENTRED_GAIN * (y - convolve(still, kernel, self.stride))
        return y + bias


class Torso(nn.Module):
    """Convolutions and a dense layer."""

    layout: Layout
    hidden_units: int
    mean_frame: bytes | None = dataclasses.field(default=None, repr=False)

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        def activate(x: jax.Array, normed: bool) -> jax.Array:
            return nn.relu(nn.LayerNorm()(x) if normed else x)

        layout, shape, background = self.layout, pixels.shape[-2:], None
        x = pixels if layout.convolutions else pixels / 255
        if layout.centred:
            # A parameter, so that it is saved with the policy. Rounding gives it no gradient.
            frame = np.frombuffer(self.mean_frame or bytes(math.prod(shape)), np.uint8)
            background = self.param("background", lambda _: jnp.float32(frame.reshape(shape)))
        for convolution in layout.convolutions:
            x = Conv(*convolution, layout.init, layout.same_padding)(x, background)
            x, background = activate(x, layout.normed_convolutions), None
        x = Dense(self.hidden_units, layout.init)(x.reshape(len(x), -1))
        return activate(x, layout.normed_dense)


class QNetwork(nn.Module):
    """One value per output."""

    torso: nn.Module
    num_outputs: int
    scheme: str = "uniform"

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        return Dense(self.num_outputs, self.scheme)(self.torso(pixels))


def as_images(pixels: jax.Array) -> jax.Array:
    """Stacks as Flax's own convolutions take them: [batch, height, width, stack], from 0 to 1."""
    return jnp.moveaxis(pixels, -3, -1) / 255


def blank_pixels(spec: Spec) -> jax.Array:
    """A batch of one stack, to initialise a network with."""
    return jnp.zeros((1, spec.stack, *spec.frame_shape), spec.frame_dtype)


def forward(network: nn.Module, params: Tree, *inputs: Array | Tree) -> Tree:
    return network.apply({"params": params}, *inputs)
