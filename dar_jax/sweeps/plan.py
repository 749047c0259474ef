"""The runs of a sweep, all checked before any starts."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dar_jax.core import UserError
from dar_jax.parts import replay
from dar_jax.settings import show
from dar_jax.training.experiment import Experiment
from dar_jax.training.folder import Run
from dar_jax.training.trainer import share_spent

MAX_RUNS = 10_000


@dataclasses.dataclass(frozen=True)
class Job:
    experiment: Experiment
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder.parent / "logs" / f"{self.folder.name}.log"

    def command(self) -> list[str]:
        """The arguments of `python` that run it."""
        values = self.experiment.settings()
        flags = [f"--{name}={show(values[name])}" for name in sorted(self.experiment.chosen)]
        return [
            "-m",
            f"experiments.{self.experiment.name}",
            f"--preset={self.experiment.preset}",
            *flags,
            f"--workdir={self.folder}",
        ]

    def replay_bytes(self) -> int:
        capacity = self.experiment.settings().get("replay_capacity", 0)
        return replay.size_in_bytes(capacity, self.experiment.env.shapes()[1])

    def share_done(self) -> float:
        try:
            rows = Run(self.folder).rows()
        except UserError:  # The run writes its log anew as it starts.
            return 0
        return min(share_spent(self.experiment.run, rows[-1]), 1) if rows else 0

    def finished(self) -> bool:
        """By the checkpoint, which a kill can leave behind the logs."""
        try:
            return Run(self.folder).progress().finished(self.experiment.run)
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
    experiments: Sequence[Experiment],
    axes: Mapping[str, Sequence[Any]],
    flags: Mapping[str, Any],
    workdir: Path,
) -> list[Job]:
    """Each experiment with every combination of the axes. Equal runs are planned once."""
    if "workdir" in flags:
        raise UserError("--workdir goes before `--`: the sweep names each run's folder.")
    if twice := sorted(axes.keys() & flags.keys()):
        raise UserError(f"--{twice[0]} is both swept and fixed after `--`; keep one.")
    if (count := len(experiments) * math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise UserError(
            f"This sweep has {count:,} runs; split it into sweeps of at most {MAX_RUNS:,}."
        )
    jobs = {}
    for base, *values in itertools.product(experiments, *axes.values()):
        experiment = base.override(**flags, **dict(zip(axes, values, strict=True)))
        experiment.check()
        # Budgets are not part of a run's name, but runs that differ in one need their own folders.
        budgets = sorted(axes.keys() - experiment.learning_settings().keys() - {"preset"})
        name = experiment.folder_name() + "".join(
            f"-{b}={show(experiment.settings()[b])}" for b in budgets
        )
        run = Run(workdir / name)
        if run.has_started():
            run.config.resumed_as(experiment, run.path)
        jobs[name] = Job(experiment, run.path.absolute())
    return list(jobs.values())
