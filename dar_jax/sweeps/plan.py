"""The runs of a sweep, all checked before any starts."""

import contextlib
import dataclasses
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from dar_jax import sources
from dar_jax.core import UserError
from dar_jax.experiment import Experiment
from dar_jax.parsing import show
from dar_jax.settings import share_spent
from dar_jax.storage import archive, trackers
from dar_jax.storage.folder import Run

MAX_RUNS = 10_000


@dataclasses.dataclass(frozen=True)
class Job:
    module: str
    """Its `EXPERIMENT`, with the chosen settings, is `experiment`."""
    experiment: Experiment
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder.parent / "logs" / f"{self.folder.name}.log"

    def flags(self) -> list[str]:
        values = self.experiment.settings() | {"preset": self.experiment.preset}
        chosen = [f"--{name}={show(values[name])}" for name in sorted(self.experiment.chosen)]
        return [*chosen, f"--workdir={self.folder}"]

    def share_done(self) -> float:
        try:
            rows = Run(self.folder).rows()
        except UserError:  # The run writes its log anew as it starts.
            return 0
        return min(share_spent(self.experiment.run.limits(), rows[-1]), 1) if rows else 0

    def finished(self) -> bool:
        """By the checkpoint, and only if the files that follow it are whole."""
        run = Run(self.folder)
        try:
            history = run.history()
            resumed = run.config.resumed_as(self.experiment, history, run.path).experiment
            return history.finished(resumed.run.limits()) and run.is_whole(history)
        except UserError:  # Not started; or damaged, which the run itself will report.
            return False


def parse_axes(texts: Sequence[str]) -> dict[str, list[str]]:
    """`repeats=4/20/4,20` is three values of one flag."""
    axes: dict[str, list[str]] = {}
    for text in texts:
        name, _, values = text.strip().lstrip("-").partition("=")
        if not values:
            raise UserError(f"--vary={text}: write FLAG=A/B/C, such as --vary=repeats=4/20/4,20.")
        axes.setdefault(name.strip().replace("-", "_"), []).extend(values.split("/"))
    return axes


def plan(
    modules: Sequence[ModuleType],
    axes: Mapping[str, Sequence[Any]],
    flags: Mapping[str, Any],
    workdir: Path,
) -> list[Job]:
    """Each module's experiment with every combination of the axes. Equal runs are planned once."""
    if twice := sorted(axes.keys() & flags.keys()):
        raise UserError(f"--{twice[0]} is both swept and fixed after `--`; keep one.")
    if (count := len(modules) * math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise UserError(
            f"This sweep has {count:,} runs; split it into sweeps of at most {MAX_RUNS:,}."
        )
    jobs: dict[str, Job] = {}
    for module, *values in itertools.product(modules, *axes.values()):
        experiment = module.EXPERIMENT.override(**flags, **dict(zip(axes, values, strict=True)))
        # Budgets are not part of a run's name, but runs that differ in one need their own folders.
        name = experiment.folder_name(*axes.keys() - experiment.learning_settings() - {"preset"})
        job = Job(sources.module_name(module), experiment, (workdir / name).absolute())
        if (other := jobs.setdefault(name, job).module) != job.module:
            raise UserError(
                f"--experiments: {other} and {job.module} both name their experiment "
                f"{experiment.name!r}; give each its own name."
            )
        experiment.check()
        trackers.require(experiment.run.tracker)
        if (run := Run(job.folder)).has_checkpoint():
            with contextlib.suppress(archive.Damaged):  # That run will fail, and stop no other.
                if stored := run.stored_config():
                    stored.resumed_as(experiment, run.history(), run.path)
    return list(jobs.values())


def share_path(jobs: Sequence[Job]) -> None:
    """Lets the processes that this one starts import the users' modules."""
    roots = {sources.root(name) for name in {job.module for job in jobs}}
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*roots, os.getenv("PYTHONPATH")]))
