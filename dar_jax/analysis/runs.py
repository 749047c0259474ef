"""Run folders as DataFrames. Runs of one `arm` differ only in their game and seed."""

import dataclasses
import fnmatch
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dar_jax.analysis import labels, published
from dar_jax.core import Metrics, UserError
from dar_jax.parsing import show
from dar_jax.settings import describe_budget, share_spent
from dar_jax.storage import config
from dar_jax.storage.folder import CHECKPOINT, Run

_NUMBERS = ("score", "best_epoch_score", "long_fraction", "best_epoch_long_fraction", "train_score")


@dataclasses.dataclass(frozen=True)
class Results:
    runs: pd.DataFrame
    """One row per run, with its score. Arms are shown in the order of their first rows."""
    epochs: pd.DataFrame
    """One row per epoch of each run."""
    skipped: list[str]
    """Why each folder that was left out was left out."""

    @classmethod
    def of(cls, runs: pd.DataFrame, epochs: pd.DataFrame, skipped: list[str]) -> "Results":
        shared = ["agent", "experiment", "game", "seed", "status", "arm"]
        curves = runs[["run", *shared]].merge(
            epochs.drop(columns=shared, errors="ignore"), on="run"
        )
        return cls(runs.reset_index(drop=True), curves, skipped)

    def only(self, names: Iterable[str]) -> "Results":
        """These runs, labelled by what differs among them."""
        runs = self.runs[self.runs["run"].isin(list(names))]
        return self.of(labels.labelled(runs), self.epochs, self.skipped)

    def select(self, arms: Sequence[str] | Mapping[str, str]) -> "Results":
        """The arms that match these patterns, in this order. A mapping also renames them."""
        names, parts = arms if isinstance(arms, Mapping) else dict.fromkeys(arms, ""), []
        for pattern, name in names.items():
            part = self.runs[self.matching(pattern)]
            if name and part["arm"].nunique() > 1:
                found = "; ".join(part["arm"].unique())
                raise UserError(f"--arm: {name!r} can name only one arm, but it matches: {found}.")
            parts.append(part.assign(name=name))
        runs = labels.labelled(pd.concat(parts).drop_duplicates("run"))
        chosen = runs.pop("name")
        runs = runs.assign(**{k: chosen.where(chosen != "", runs[k]) for k in ("agent", "arm")})
        if runs["arm"].nunique() < self.runs.loc[runs.index, "arm"].nunique():
            raise UserError("--arm: two arms would have the same name; give each its own.")
        return self.of(runs, self.epochs, self.skipped)

    def matching(self, pattern: str) -> pd.Series:
        """The runs whose arm has this label, or matches it as a shell pattern."""
        wanted, arms = " ".join(pattern.lower().split()), self.runs["arm"].str.lower()
        found = arms.map(lambda arm: arm == wanted or fnmatch.fnmatchcase(arm, wanted))
        if not found.any():
            known = "; ".join(self.runs["arm"].unique())
            raise UserError(f"--arm: no arm matches {pattern!r}. The arms are: {known}.")
        return found


def _rows_and_status(run: Run, record: dict[str, Any]) -> tuple[list[Metrics], str]:
    """A checkpoint outranks the logs, which may be cut short or run ahead of it."""
    history = run.history() if run.has_checkpoint() else None
    if history and history.finished(record):
        return history.rows, "finished"
    rows = run.rows()
    if record.get("diverged_at") is not None:
        return rows, "diverged"
    if not history and rows and share_spent(record, rows[-1]) >= 1:
        return rows, "finished"
    return rows, "running" if run.in_use() else "partial"


def _budget(record: dict[str, Any]) -> str:
    """All that decides how long a run trained, and on what schedule."""
    budget = describe_budget(record)
    if record["looks_every_tick"]:
        budget = budget.replace("decisions", "ticks")
    if record["max_minutes"]:  # A minute is worth what the machine does in it.
        budget += f" on {record['cpus']} x {record['processor']}"
        budget += f" and {record['device']}" * (record["device"] != "cpu")
        budget += f", shared by {record['runs_at_once']}" * (record["runs_at_once"] > 1)
    earlier = [each["budget"] for each in record["earlier_budgets"]]
    return budget + f" (first scheduled for {', then '.join(earlier)})" * bool(earlier)


def _score(last: Metrics, status: str, repeats: list[int]) -> dict[str, Any]:
    """Never from games that chose the policy, nor from one that is untrained or diverged."""
    final = "final_score" in last
    scored = {} if status == "diverged" or not last.get("updates") else last

    def get(name: str) -> Any:
        return (
            scored.get(f"final_{name}") if final else scored.get(f"eval_{name}", scored.get(name))
        )

    counts = np.sum(get("choice_counts") or [[0]], axis=1)
    chosen = counts @ repeats / counts.sum() if counts.any() else np.nan
    return {
        "score": get("score"),
        "scored_by": "best" if final and last["final_epoch"] != last["epoch"] else "last",
        "eval_episodes": get("episodes") or 0,
        "distinct_episodes": get("distinct_episodes"),
        "stalled_episodes": get("stalled_episodes"),
        "long_fraction": get("long_fraction"),
        "frames_per_decision": get("frames_per_decision") or chosen,
        "choice_counts": get("choice_counts"),
    }


def _describe(run: Run) -> tuple[dict[str, Any], list[Metrics]]:
    record = run.config.record
    rows, status = _rows_and_status(run, record)
    last = rows[-1] if rows else dict(decisions=0, frames=0, train_seconds=0.0, train_score=None)
    evaluated = [row for row in rows if row["eval_episodes"] and status != "diverged"]
    best = max(evaluated, key=lambda row: row["eval_score"], default={})
    return {
        **{name: record[name] for name in ("experiment", "preset", "game", "seed")},
        "status": status,
        **_score(last, status, record["repeats"]),
        # The first paper's rule, which flatters: the games that it reports also chose the epoch.
        "best_epoch_score": best.get("eval_score"),
        "best_epoch_long_fraction": best.get("long_fraction"),
        **{name: last[name] for name in ("train_score", "decisions", "frames", "train_seconds")},
        "budget": _budget(record),
        "protocol": " ".join(f"{name}={show(value)}" for name, value in record["protocol"].items()),
        "repeats": show(record["repeats"]),
        "hidden_units": record.get("hidden_units"),
        "looks_every_tick": record["looks_every_tick"],
        "path": run.path,
        "record": record,
    }, rows


def load(workdir: str | os.PathLike[str]) -> Results:
    """Every run under `workdir`, at any depth, finished or not."""
    root = Path(workdir).expanduser()
    found, epochs, skipped = [], [], []
    for folder in sorted(
        {x.parent for name in (config.FILE, CHECKPOINT) for x in root.rglob(name)}
    ):
        name = folder.relative_to(root).as_posix() if folder != root else root.resolve().name
        try:
            run, rows = _describe(Run(folder))
        except (UserError, LookupError, TypeError) as error:
            skipped.append(f"{name}: {error if isinstance(error, UserError) else repr(error)}")
            continue
        found.append({"run": name, **run})
        epochs += [{"run": name, **row} for row in rows]
    if not found:
        raise UserError(
            f"--workdir={root} holds no run folder." + "".join(f" {s}" for s in skipped[:1])
        )
    runs = labels.labelled(pd.DataFrame(found).astype(dict.fromkeys(_NUMBERS, float)))
    runs["human_normalised"] = published.human_normalised(runs["game"], runs["score"])
    # A seed counts once, by the copy that came furthest.
    ranked = runs.assign(done=runs["status"] == "finished")
    ranked = ranked.sort_values(["done", "decisions"], ascending=False, kind="stable")
    kept = ranked.groupby(["arm", "game", "seed"])["run"].transform("first")[runs.index]
    for name, other in zip(runs["run"], kept, strict=True):
        skipped += [f"{name}: it has the same settings and seed as {other}."] * (name != other)
    curves = pd.DataFrame(epochs, columns=None if epochs else ["run", "epoch", "eval_score"])
    return Results.of(
        runs[runs["run"] == kept].sort_values("arm", key=labels.natural, kind="stable"),
        curves,
        skipped,
    )
