"""XLA profiles of a window of training."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import jax

from dar_jax.training.trainer import Trainer


@contextlib.contextmanager
def trace(trainer: Trainer, folder: Path) -> Iterator[None]:
    """Records the device's operations and the loop's phases, for XProf and Perfetto."""
    options = jax.profiler.ProfileOptions()
    # Python's own calls would soon fill the million events that a trace viewer is given.
    options.python_tracer_level = 0
    trainer.settle()
    with jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options):
        yield
        trainer.settle()


class TraceWindow:
    """Advances a trainer, tracing the decisions that its run's settings name."""

    def __init__(self, trainer: Trainer, folder: Path):
        self._trainer, self._folder = trainer, folder
        self._open: contextlib.ExitStack | None = None

    def advance(self) -> None:
        run, progress = self._trainer.experiment.run, self._trainer.progress
        start = run.trace_from_decisions
        inside = start is not None and start <= progress.decisions < start + run.trace_decisions
        if inside and self._open is None:
            self._open = contextlib.ExitStack()
            self._open.enter_context(trace(self._trainer, self._folder))
        self._trainer.advance()
        if start is not None and progress.decisions >= start + run.trace_decisions:
            self.close()

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None
