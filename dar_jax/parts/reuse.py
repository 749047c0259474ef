"""Gradients through a pass that was already made, without making its products again."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from dar_jax.core import Tree
from dar_jax.parts.networks import Torso, forward

Layers = dict[tuple[str, ...], jax.Array]
"""The output of each layer of a built-in torso that has a product, by the layer's path."""


def _each_layer(change: Callable[[tuple[str, ...], jax.Array], jax.Array]) -> Any:
    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer, y = context.module, call(*args, **kwargs)
        has_product = isinstance(layer.parent, Torso) and layer.has_variable("params", "kernel")
        return change(layer.path, y) if has_product and context.method_name == "__call__" else y

    return nn.intercept_methods(intercept)


def record(network: nn.Module, params: Tree, *inputs: Tree) -> tuple[Tree, Layers]:
    """`forward`, and what `replay` needs."""
    layers: Layers = {}
    with _each_layer(layers.setdefault):
        return forward(network, params, *inputs), layers


def replay(network: nn.Module, params: Tree, layers: Layers, *inputs: Tree) -> Tree:
    """`forward`, given `layers` that were recorded from these very `params` and `inputs`."""
    with _each_layer(lambda path, y: _known(y, layers[path].reshape(y.shape))):
        return forward(network, params, *inputs)


@jax.custom_jvp
def _known(y: jax.Array, value: jax.Array) -> jax.Array:
    """`value`, with the gradient of `y`. Nothing reads `y`, so XLA drops its product."""
    return value


_known.defjvp(lambda primals, tangents: (primals[1], tangents[0]))
