"""How agents' methods are compiled. A device changes the schedule of the work, never its result."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import jax

from dar_jax.core import Tree

Function = TypeVar("Function", bound=Callable[..., Any])
Watcher = Callable[[Callable[..., Any], tuple[Any, ...]], None]
_watchers: list[Watcher] = []

# XLA's CPU backend drops optimization barriers before it fuses; the layers depend on keeping them.
_CPU_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "cse_barrier_expander"}


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def _jit(method: Callable[..., Any], mode: str, cpu: bool) -> Callable[..., Any]:
    options = _CPU_OPTIONS | ({"xla_backend_optimization_level": 0} if mode == "once" else {})
    return jax.jit(
        method,
        static_argnums=0,
        donate_argnums=(1,) if mode == "in_place" else (),
        compiler_options=options if cpu else None,
    )


@contextlib.contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """Shows each compiled call, before it is made, as `watcher(method, arguments)`."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def _call(method: Callable[..., Any], mode: str, *args: Any) -> Any:
    # Compiler options are refused inside a caller's own jit, vmap or grad.
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(args[1:])):
        return method(*args)
    for watcher in _watchers:
        watcher(method, args)
    return _jit(method, mode, on_cpu())(*args)


def compiled(method: Function) -> Function:
    """Jits a method of a frozen, hashable object."""
    return cast(Function, functools.wraps(method)(lambda *args: _call(method, "plain", *args)))


def once(method: Function) -> Function:
    """Like `compiled`, for a method that would take longer to optimise than to run."""
    return cast(Function, functools.wraps(method)(lambda *args: _call(method, "once", *args)))


def in_place(method: Function) -> Function:
    """Like `compiled`, but the result takes over the memory of the first argument."""
    return cast(Function, functools.wraps(method)(lambda *args: _call(method, "in_place", *args)))


def iterated(method: Callable[..., Tree]) -> Callable[..., Tree]:
    """Turns `method(self, state, index, *rest)` into `method(self, state, count, *rest)`.

    An accelerator runs all the iterations in one dispatch. On CPU, matrix products inside an XLA
    loop are several times slower, so there the loop is Python's.
    """

    @functools.wraps(method)
    def fused(self: Any, state: Tree, count: int, *rest: Any) -> Tree:
        return jax.lax.fori_loop(0, count, lambda i, s: method(self, s, i, *rest), state)

    @functools.wraps(method)
    def run(self: Any, state: Tree, count: int, *rest: Any) -> Tree:
        if count and not on_cpu():
            return _call(fused, "in_place", self, state, count, *rest)
        for index in range(count):
            state = _call(method, "in_place", self, state, index, *rest)
        return state

    return run
