"""XLA profiles of a window of training."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import jax

from dar_jax.training.trainer import Trainer


@contextlib.contextmanager
def trace(trainer: Trainer, folder: Path) -> Iterator[None]:
    """Records the device's operations and the loop's phases, for XProf and Perfetto."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Python's own calls would outnumber the operations.
    # Otherwise the Perfetto file silently ends at a million events.
    os.environ["TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"] = str(2**31)
    trainer.settle()
    with jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options):
        yield
        trainer.settle()


class TraceWindow:
    """Advances a trainer, tracing the decisions that its run's settings name."""

    def __init__(self, trainer: Trainer, folder: Path):
        self._trainer, self._folder = trainer, folder
        self._tracing, self._begun = contextlib.ExitStack(), False

    def advance(self) -> None:
        run, decisions = self._trainer.experiments[0].run, self._trainer.histories[0].decisions
        start = run.trace_from_decisions
        if start is None or decisions >= start + run.trace_decisions:
            self.close()
        elif decisions >= start and not self._begun:
            self._tracing.enter_context(trace(self._trainer, self._folder))
            self._begun = True
        self._trainer.advance()

    def close(self) -> None:
        """Ends the trace if it has begun. An evaluation would crowd it, so one ends it too."""
        self._tracing.close()
