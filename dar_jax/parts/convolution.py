"""VALID convolutions. On CPU they run as one gather and one matrix product, which beats XLA's own.

The barriers stop XLA from fusing element-wise work into a gather, where it would be repeated for
every patch, and from folding a transpose into a product, where it picks a slow kernel.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dar_jax.core import STACK
from dar_jax.parts import schedule

_barrier = lax.optimization_barrier


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`x` is [batch, height, width, in] and `kernel` is [size, size, in, out]."""
    patched = schedule.on_cpu() and len(kernel) % stride == 0
    return (_by_patches if patched else _by_xla)(x, kernel, stride)


def convolve_pixels(pixels: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The same for uint8 stacks [batch, STACK, height, width], scaled to [0, 1]."""
    kernel = kernel / 255
    if not schedule.on_cpu():
        return _by_xla(pixels.transpose(0, 2, 3, 1).astype(kernel.dtype), kernel, stride)
    # A pixel's four frames travel through the gather as one word: a quarter of the traffic.
    wide = pixels.astype(jnp.uint32)
    words = functools.reduce(jnp.bitwise_or, (wide[:, i] << 8 * i for i in range(STACK)))
    patches, shape = _patches(words[..., None], len(kernel), stride)
    shifts = 8 * jnp.arange(STACK, dtype=jnp.uint32)[:, None]
    values = ((patches[:, None] >> shifts) & 255).astype(jnp.int32).astype(kernel.dtype)
    weights = kernel.transpose(2, 0, 1, 3).reshape(-1, kernel.shape[-1])
    return _product(_barrier(values).reshape(len(values), -1), weights).reshape(*shape, -1)


def _by_xla(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=layout)


def _patches(x: jax.Array, size: int, stride: int) -> tuple[jax.Array, tuple[int, int, int]]:
    """One row per output position, and the shape of those positions."""
    batch, height, width, channels = x.shape
    shape = (batch, (height - size) // stride + 1, (width - size) // stride + 1)
    corners = jnp.indices(shape).reshape(3, -1).T * jnp.array([1, stride, stride * channels])
    patches = lax.gather(
        _barrier(x.reshape(batch, height, width * channels)),
        _barrier(corners),
        lax.GatherDimensionNumbers((1, 2), (0,), (0, 1, 2)),
        slice_sizes=(1, size, size * channels),
        mode="promise_in_bounds",
    )
    return _barrier(patches).reshape(len(corners), -1), shape


def _weight_gradient(patches: jax.Array, g: jax.Array) -> jax.Array:
    # Which operand is faster transposed changed between JAX 0.10 and 0.12.
    if jax.__version_info__ >= (0, 12):
        return patches.T @ g
    return _barrier(_barrier(g.T) @ patches).T


@jax.custom_vjp
def _product(patches: jax.Array, weights: jax.Array) -> jax.Array:
    """For patches of pixels, which take no gradient."""
    return patches @ weights


_product.defvjp(
    lambda patches, weights: (patches @ weights, patches),
    lambda patches, g: (None, _weight_gradient(patches, g)),
)

_Saved = tuple[jax.Array, jax.Array, jax.Array]


def _forward(x: jax.Array, kernel: jax.Array, stride: int) -> tuple[jax.Array, _Saved]:
    patches, shape = _patches(x, len(kernel), stride)
    y = patches @ kernel.reshape(-1, kernel.shape[-1])
    return y.reshape(*shape, -1), (x, kernel, patches)


def _backward(stride: int, saved: _Saved, g: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel, patches = saved
    rows = g.reshape(len(patches), -1)
    d_patches = _barrier(rows @ _barrier(kernel.reshape(-1, kernel.shape[-1]).T))
    dx = _overlay(d_patches.reshape(*g.shape[:3], *kernel.shape[:3]), stride)
    # Rows and columns that no patch reached take no gradient.
    dx = jnp.pad(dx, [(0, whole - part) for whole, part in zip(x.shape, dx.shape, strict=True)])
    return _barrier(dx), _weight_gradient(patches, rows).reshape(kernel.shape)


def _overlay(patches: jax.Array, stride: int) -> jax.Array:
    """Sums patches [batch, down, across, size, size, in] at their places in an image.

    `stride` must divide `size`. Each square of that side in a patch then tiles the image.
    """
    batch, down, across, size, _, channels = patches.shape
    n = size // stride
    squares = patches.reshape(batch, down, across, n, stride, n, stride * channels)
    tilings = (
        jnp.pad(squares[:, :, :, i, :, j], [(0, 0), (i, n - 1 - i), (j, n - 1 - j), (0, 0), (0, 0)])
        for i, j in np.ndindex(n, n)
    )
    image = functools.reduce(jnp.add, tilings).swapaxes(2, 3)
    return image.reshape(batch, stride * (down + n - 1), stride * (across + n - 1), channels)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _by_patches(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    return _forward(x, kernel, stride)[0]


_by_patches.defvjp(_forward, _backward)
