"""The products that networks are made of, and the one switch to their fast CPU forms.

By default these are XLA's plain operations. Within `fast()`, which the drivers use on CPU, a
convolution is one gather and one matrix product, and barriers pin down what XLA may fuse. They stop
it from fusing element-wise work into a gather, where it would be repeated for every patch, and from
folding a transpose into a product, where it picks a slow kernel.
"""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dar_jax.core import Array, Tree

COMPILER_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "cse_barrier_expander"}
"""Without these, XLA's CPU backend drops the barriers before it fuses."""

ROUTED_BATCH = 8

_fast = contextvars.ContextVar("fast", default=False)
_barrier = lax.optimization_barrier


@contextlib.contextmanager
def fast(on: bool = True) -> Iterator[None]:
    """Functions that are traced within this use the fast forms."""
    token = _fast.set(on)
    try:
        yield
    finally:
        _fast.reset(token)


def materialise(tree: Tree) -> Tree:
    """`tree`, computed whole before anything reads it."""
    return _barrier(tree) if _fast.get() else tree


def narrowed(x: jax.Array) -> jax.Array:
    """In bfloat16, which halves an accelerator's work, and which most CPUs only emulate."""
    return x if _fast.get() else x.astype(jnp.bfloat16)


def when(needed: Array, compute: Callable[[], jax.Array], otherwise: jax.Array) -> jax.Array:
    """A CPU skips work that is not needed. An accelerator would make the host wait to branch."""
    if _fast.get():
        return lax.cond(needed, compute, lambda: otherwise)
    return jnp.where(needed, compute(), otherwise)


def short_loop(count: int, body: Callable[[int, Tree], Tree], start: Tree) -> Tree:
    """A CPU compiles a loop of tiny operations whole. An accelerator fuses them only unrolled."""
    return lax.fori_loop(0, count, body, start, unroll=not _fast.get())


def backwards(step: Callable[[Tree, Tree], tuple[Tree, Tree]], last: Tree, inputs: Tree) -> Tree:
    """The outputs of a scan from the end. It is unrolled for an accelerator to fuse."""
    return lax.scan(step, last, inputs, reverse=True, unroll=1 if _fast.get() else 32)[1]


def in_parts(function: Callable[[jax.Array], jax.Array], x: jax.Array, parts: int) -> jax.Array:
    """`function` of a batch. A CPU takes it in equal parts, whose work stays in its cache."""
    if not _fast.get():
        return function(x)
    return lax.collapse(lax.map(function, x.reshape(parts, -1, *x.shape[1:])), 0, 2)


def dense(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`kernel` is [out, in], and stays the left operand, which XLA reads without repacking."""
    return jnp.moveaxis(materialise(jnp.tensordot(kernel, x, (1, -1))), 0, -1)


def routed(networks: Sequence[Callable[[Array], jax.Array]], owner: Array, x: Array) -> jax.Array:
    """Row i is `networks[owner[i]]` of `x[i]`, or zero where the owner is none of them."""
    like = jax.eval_shape(networks[0], x)
    y, size = jnp.zeros(like.shape, like.dtype), min(ROUTED_BATCH, len(x))
    for index, network in enumerate(networks):
        own = jnp.equal(owner, index)
        if not _fast.get():
            y = jnp.where(own.reshape(-1, *[1] * (y.ndim - 1)), network(x), y)
            continue
        rows = jnp.flatnonzero(own, size=len(x), fill_value=len(x))

        def block(i: int, y: jax.Array, network: Any = network, rows: Array = rows) -> jax.Array:
            some = lax.dynamic_slice_in_dim(rows, i * size, size)
            return y.at[some].set(network(jnp.take(x, some, 0, mode="clip")), mode="drop")

        y = lax.fori_loop(0, -(-own.sum() // size), block, y)
    return y


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """A VALID convolution of `x` [batch, height, width, in] by `kernel` [size, size, in, out]."""
    patched = _fast.get() and len(kernel) % stride == 0
    return (_by_patches if patched else _by_xla)(x, kernel, stride)


def convolve_pixels(pixels: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The same for uint8 stacks [batch, stack, height, width], scaled to [0, 1]."""
    kernel, stack = kernel / 255, pixels.shape[1]
    if not _fast.get() or stack > 4:
        return _by_xla(pixels.transpose(0, 2, 3, 1).astype(kernel.dtype), kernel, stride)
    # A pixel's four frames travel through the gather as one word: a quarter of the traffic.
    wide = pixels.astype(jnp.uint32)
    words = functools.reduce(jnp.bitwise_or, (wide[:, i] << 8 * i for i in range(stack)))
    patches, shape = _patches(words[..., None], len(kernel), stride)
    shifts = 8 * jnp.arange(stack, dtype=jnp.uint32)[:, None]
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
        # So small a result gives the cores too little to share, unless its long sum is split.
        parts = math.gcd(len(g), 16)
        patches, g = (x.reshape(parts, -1, x.shape[-1]) for x in (patches, g))
        return _barrier(jnp.einsum("pri,pro->pio", patches, g)).sum(0)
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
