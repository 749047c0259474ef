"""A study is a named comparison, as a value: its runs, its tables and its figure."""

import dataclasses
import importlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from dar_jax.analysis import figures, runs, tables
from dar_jax.analysis.runs import Results
from dar_jax.core import UserError
from dar_jax.experiment import PROTOCOL
from dar_jax.parsing import show
from dar_jax.settings import LIMITS
from dar_jax.sweeps import plan

Tabulate = Callable[[Results], pd.DataFrame]


class Arm(NamedTuple):
    module: str
    settings: Mapping[str, Any]


def by_game(column: str, scale: float = 1) -> Tabulate:
    return lambda results: tables.by_game(results.runs, column, scale)


def with_intervals(results: Results) -> pd.DataFrame:
    return tables.by_game(results.runs, "score", describe=tables.mean_and_interval)


def from_report(name: str) -> Tabulate:
    return lambda results: next(x.cells for x in tables.make(results.runs) if x.name == name)


@dataclasses.dataclass(frozen=True)
class Study:
    title: str
    arms: Mapping[str, Arm]
    games: tuple[str, ...]
    seeds: tuple[int, ...]
    tables: Mapping[str, Tabulate]
    x: str = "frames"
    y: str = "eval_score"
    shares_runs_with: str | None = None
    """Another study, in whose folder its runs are kept."""
    together: bool = False
    """Here, each arm's seeds on a game train in one process, which suits small tasks."""

    def jobs(self, workdir: Path, flags: Mapping[str, Any] = {}) -> dict[str, list[plan.Job]]:
        """Each arm's runs. `flags` outrank the study's own settings."""
        axes = {k: v for k, v in (("game", self.games), ("seed", self.seeds)) if k not in flags}
        replaced = LIMITS if LIMITS.keys() & flags else {}
        return {
            label: plan.plan(
                [importlib.import_module(module)],
                axes,
                {k: v for k, v in settings.items() if k not in replaced} | dict(flags),
                workdir,
            )
            for label, (module, settings) in self.arms.items()
        }

    def results(self, workdir: str | os.PathLike[str], flags: Mapping[str, Any] = {}) -> Results:
        """The runs under `workdir` that have an arm's settings, under that arm's name."""
        found, parts = runs.load(workdir), []
        for label, jobs in self.jobs(Path(os.devnull), flags).items():
            wanted = [
                {"experiment": x.name, **x.learning_settings(), **x.run.limits()}
                for x in (job.experiment for job in jobs)
            ]
            own = found.runs["record"].map(lambda r, w=wanted: any(_agrees(r, x) for x in w))
            parts.append(found.runs[own].assign(agent=label, arm=label))
        if (chosen := pd.concat(parts)).empty:
            raise UserError(f"--workdir={workdir} holds no run of this study.")
        # Runs of one name that had other machines or schedules are still kept apart.
        mixed = chosen.groupby("arm")["budget"].transform("nunique") > 1
        chosen.loc[mixed, "arm"] += ", " + chosen.loc[mixed, "budget"]
        return Results.of(chosen, found.epochs, found.skipped)

    def figure(self, results: Results) -> Figure:
        return figures.by_game(results, self.x, self.y, self.title)


def _agrees(record: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """A record that predates a setting agrees with any value, unless it is part of the protocol."""
    record = dict.fromkeys(PROTOCOL) | dict(record)
    return all(show(record.get(name, value)) == show(value) for name, value in settings.items())
