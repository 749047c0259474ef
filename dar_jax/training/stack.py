"""Compiles an agent's functions, for one run or vmapped over several.

A function here takes the agent, and then the arrays of one run. The device changes how the work is
dispatched, never its result.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental.buffer_callback import buffer_callback
from jax.typing import DTypeLike

from dar_jax.agents.base import Agent
from dar_jax.core import Metrics, Spec, Tree
from dar_jax.parts import kernels
from dar_jax.settings import AgentSettings

Function = Callable[..., Any]

# Triton finds no tiling for a product as thin as a value head's, and then fails to compile.
_GPU_OPTIONS: dict[str, Any] = {"xla_gpu_enable_triton_gemm": False}


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def structure(settings: AgentSettings) -> Hashable:
    """Agents with the same structure differ only in real numbers, which `vmap` can map."""
    values = settings.values().items()
    return type(settings), *((k, float if isinstance(v, float) else v) for k, v in values)


class Steps(NamedTuple):
    """The metrics of one dispatch. Each run made only the first `counts` of its steps, if given."""

    metrics: Metrics
    counts: np.ndarray | None


class Stack:
    """Runs of one structure. With more than one, every array has a leading axis of runs."""

    def __init__(
        self,
        settings: Sequence[AgentSettings],
        spec: Spec,
        fast_kernels: bool = True,
        cpu: bool | None = None,
    ):
        self.spec = spec
        self._cpu = on_cpu() if cpu is None else cpu
        self.agents = [each.build(spec) for each in settings]
        self.shape = (len(settings),) if len(settings) > 1 else ()
        self.watcher: Callable[[Any, tuple[Any, ...]], None] | None = None
        """Sees each jitted function and its arguments, just before the call."""
        columns = {
            name: [getattr(each, name) for each in settings] for name in settings[0].fields()
        }
        self._varied = {k: np.array(v, np.float32) for k, v in columns.items() if len(set(v)) > 1}
        compiler = functools.partial(
            _compile, settings[0], spec, self.shape, fast_kernels, self._cpu
        )
        self._compile = functools.cache(compiler)

    def lane(self, run: int) -> tuple[int, ...]:
        return (run,) if self.shape else ()

    def join(self, trees: Sequence[Tree]) -> Tree:
        """One tree on the host, from each run's."""
        return jax.tree.map(lambda *x: np.stack(x), *trees) if self.shape else trees[0]

    def take(self, tree: Tree, run: int) -> Tree:
        return jax.tree.map(lambda x: x[run], tree) if self.shape else tree

    def call(self, function: Function, *args: Any, donate: bool = False, once: bool = False) -> Any:
        """`donate` consumes the first argument. `once` skips optimising what is seldom run."""
        return self.dispatch(self._compile(function, donate, once), self._varied, *args)

    def dispatch(self, jitted: Any, *args: Any) -> Any:
        if self.watcher:
            self.watcher(jitted, args)
        return jitted(*args)

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
        """An array for each run, holding anything. On CPU it takes memory only once written."""
        like = jax.ShapeDtypeStruct(self.shape + shape, dtype)
        if jax.default_backend() != "cpu":
            return jax.lax.empty(like.shape, dtype)
        # XLA's CPU backend fills even `empty`, but leaves a callback's output to the callback.
        return jax.jit(buffer_callback(lambda *_: None, like))()

    def repeat(
        self, step: Function, state: Tree, counts: np.ndarray, *args: Any
    ) -> tuple[Tree, list[Steps]]:
        """Applies `step(agent, state, index, *args) -> (state, metrics)`, each run's count times.

        On CPU, large products inside an XLA loop are slower, so for images the loop is Python's.
        The rest are scans of a known length, for which the host does not wait; powers of two keep
        them few.
        """
        start, most, uneven, results = 0, int(counts.max()), bool(np.ptp(counts)), []
        while start < most:
            length = 1 if self._cpu and self.spec.images else 1 << (most - start).bit_length() - 1
            span = np.full(self.shape, start, np.int32), counts.astype(np.int32)
            state, metrics = self.call(
                _steps(step, length, uneven), state, *span, *args, donate=True
            )
            results.append(Steps(metrics, np.clip(counts - start, 0, length) if uneven else None))
            start += length
        return state, results


@functools.cache
def _steps(step: Function, length: int, uneven: bool) -> Function:
    @functools.wraps(step)
    def steps(agent: Agent, state: Tree, start: jax.Array, count: jax.Array, *args: Any) -> Tree:
        def one(state: Tree, index: jax.Array) -> Tree:
            new, metrics = step(agent, state, index, *args)
            return optax.tree.where(index < count, new, state) if uneven else new, metrics

        return (
            one(state, start)
            if length == 1
            else jax.lax.scan(one, state, start + jnp.arange(length))
        )

    return steps


@functools.cache
def _compile(
    settings: AgentSettings,
    spec: Spec,
    shape: tuple[int, ...],
    fast_kernels: bool,
    cpu: bool,
    function: Function,
    donate: bool,
    once: bool,
) -> Any:
    def one_run(varied: dict[str, jax.Array], *args: Any) -> Any:
        with kernels.fast(cpu and fast_kernels):
            return function(settings.replace(**varied).build(spec), *args)

    one_run.__name__ = function.__name__.strip("_")  # Its name in a profile.
    options = kernels.COMPILER_OPTIONS | ({"xla_backend_optimization_level": 0} if once else {})
    return jax.jit(
        jax.vmap(one_run, axis_size=shape[0]) if shape else one_run,
        donate_argnums=(1,) if donate else (),
        compiler_options=options if cpu else _GPU_OPTIONS,
    )
