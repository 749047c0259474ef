"""Run folders as DataFrames. Runs of one `arm` differ only in their game and seed."""

import dataclasses
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from dar_jax.analysis import published
from dar_jax.core import Metrics, UserError
from dar_jax.settings import RunSettings, show
from dar_jax.training import config
from dar_jax.training.folder import Run
from dar_jax.training.trainer import shares_spent

_LIMITS = ("total_decisions", "total_frames", "max_minutes")
# The limits enter an arm through its budget, and the horizon.
_NOT_THE_ARM = {
    "game",
    "seed",
    "checkpoint_seconds",
    "trace_from_decisions",
    "trace_decisions",
    *_LIMITS,
    *config.NOT_SETTINGS,
}


@dataclasses.dataclass(frozen=True)
class Results:
    runs: pd.DataFrame
    """One row per run, with its score."""
    epochs: pd.DataFrame
    """One row per epoch of each run."""
    skipped: list[str]
    """Why each unreadable folder was left out."""

    def only(self, names: Iterable[str]) -> "Results":
        wanted = list(names)
        runs, epochs = (x[x["run"].isin(wanted)] for x in (self.runs, self.epochs))
        return Results(runs, epochs, self.skipped)


def _describe(record: dict[str, Any], rows: list[Metrics], run: Run) -> dict[str, Any]:
    limits = RunSettings(**{name: record[name] for name in _LIMITS})
    last = rows[-1] if rows else dict(decisions=0, frames=0, train_seconds=0.0, train_score=None)
    shares = shares_spent(limits, last)
    limit = max(shares, key=shares.__getitem__)
    ticks = record["looks_every_tick"]
    unit = {"total_decisions": "ticks" if ticks else "decisions", "total_frames": "frames"}.get(
        limit, "minutes"
    )
    evaluated = [row for row in rows if row["eval_episodes"]]
    best = record["scored_by"] == "best" and evaluated
    scored = max(evaluated, key=lambda row: row["eval_score"]) if best else last
    changes = " ".join(f"{name}={show(value)}" for name, value in record["changes"].items())
    preset = "" if record["preset"] == "paper" else f"({record['preset']})"
    return {
        "agent": " ".join(filter(None, (record["experiment"], preset, changes))),
        **{name: record[name] for name in ("experiment", "preset", "game", "seed", "scored_by")},
        "status": "finished"
        if rows and shares[limit] >= 1
        else "running"
        if run.in_use()
        else "partial",
        "score": scored.get("eval_score"),
        "eval_episodes": scored.get("eval_episodes", 0),
        "long_fraction": scored.get("long_fraction"),
        **{name: last[name] for name in ("train_score", "decisions", "frames", "train_seconds")},
        "budget": f"{record[limit]:,.12g} {unit}",
        "protocol": " ".join(f"{name}={show(value)}" for name, value in record["protocol"].items()),
        "repeats": show(record["repeats"]),
        "hidden_units": record.get("hidden_units"),
        "looks_every_tick": ticks,
        "choice_counts": scored.get("choice_counts"),
        "path": run.path,
    }


def _tell_apart(runs: list[dict[str, Any]], settings: list[dict[str, str]]) -> None:
    """Adds to an agent's name whatever else differs among the runs that would share it."""
    alike = defaultdict(list)
    for run, values in zip(runs, settings, strict=True):
        alike[run["agent"], run["budget"], run["protocol"]].append((run, values))
    for group in alike.values():
        names = sorted({name for _, values in group for name in values})
        differing = [n for n in names if len({values.get(n) for _, values in group}) > 1]
        for run, values in group:
            run["agent"] += "".join(f" {name}={values.get(name)}" for name in differing)
            run["arm"] = f"{run['agent']}; {run['budget']}; {run['protocol']}"


def load(workdir: str | os.PathLike[str]) -> Results:
    """Every run under `workdir`, at any depth, finished or not."""
    root = Path(workdir).expanduser()
    runs, settings, epochs, skipped = [], [], [], []
    for path in sorted(root.rglob(config.FILE)):
        name = (
            path.parent.relative_to(root).as_posix() if path.parent != root else root.resolve().name
        )
        try:
            record, rows = config.read_record(path.parent), Run(path.parent).rows()
            runs.append({"run": name, **_describe(record, rows, Run(path.parent))})
        except (UserError, LookupError, TypeError, json.JSONDecodeError) as error:
            skipped.append(f"{name}: {error if isinstance(error, UserError) else repr(error)}")
            continue
        settings.append(
            {key: show(value) for key, value in record.items() if key not in _NOT_THE_ARM}
        )
        epochs += [{"run": name, **row} for row in rows]
    if not runs:
        raise UserError(
            f"--workdir={root} holds no run folder." + "".join(f" {s}" for s in skipped[:1])
        )
    _tell_apart(runs, settings)
    table = pd.DataFrame(runs).astype(
        dict.fromkeys(("score", "long_fraction", "train_score"), float)
    )
    table["human_normalised"] = published.human_normalised(table["game"], table["score"])
    curves = pd.DataFrame(epochs, columns=None if epochs else ["run", "epoch", "eval_score"])
    labels = table[["run", "agent", "experiment", "game", "seed", "status", "arm"]]
    return Results(table, labels.merge(curves, on="run"), skipped)
