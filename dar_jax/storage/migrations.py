"""Reads the folders of earlier formats as the present one. Nothing on disk changes until a save."""

import re
from collections.abc import Callable, Iterable
from typing import Any

FORMAT_VERSION = 2


def config(record: dict[str, Any]) -> dict[str, Any]:
    if record["format_version"] > 1:
        return record
    record = dict(record, format_version=2, runs_at_once=1, earlier_budgets=[], code_changes=[])
    # A class in a program run as `python mine.py` had no module's name, so try the experiment's.
    main = f"{record['experiment']}:"
    record["classes"] = {k: v.replace("__main__:", main) for k, v in record["classes"].items()}
    # Schedules followed the first launch's decisions, whatever the budget had become.
    horizon = record.pop("horizon_decisions")
    record["total_decisions"] = max(record["total_decisions"], horizon)
    other_limit = record["total_frames"] or record["max_minutes"]
    if "final_rate_share" in record and (other_limit or record["total_decisions"] > horizon):
        record["earlier_budgets"] = [{"budget": f"{horizon:,} decisions", "until_decisions": None}]
    return record


def array_names(names: Iterable[str]) -> dict[str, str]:
    """The name in a format-1 checkpoint of each part, by its present name."""
    old = list(names)
    members = len(
        {found[0] for name in old if (found := re.match(r"state/team/learners/\d+", name))}
    )
    router = "current|centroids|clusterings|future_from|best_gain|stalled|revived"
    rules = [
        (r"^state/(team/)?ring/", "ring/"),
        (r"^(ring/.*)/note\b", r"\1/extra"),
        (rf"^state/({router})\b", r"state/router/\1"),
        (r"^state/learner/", "state/learners/0/"),
        (r"^state/future/", f"state/learners/{members}/"),
        (r"^state/team/", "state/"),
    ]
    if any(name.endswith("/params/clock.npy") for name in old):  # An actor-critic.
        rules += [
            (r"^(\w+)/params/network/", r"\1/params/"),
            (r"^(\w+)/params/clock", r"\1/clock/progress"),
            (r"^state/fit/", "state/"),
        ]
    rules.append((r"^(state(/learners/\d+)?)/fit/", r"\1/online/"))
    new = old
    for pattern, replacement in rules:
        new = [re.sub(pattern, replacement, name) for name in new]
    return dict(zip(new, old, strict=True))


def best_epoch(rows: list[dict[str, Any]]) -> int | None:
    """The row whose policy format 1 kept as its best. It may be untrained."""
    scored = [row for row in rows if row["eval_episodes"]]
    return max(scored, key=lambda row: row["eval_score"])["epoch"] if scored else None


def history(
    progress: dict[str, Any], names: Iterable[str], read: Callable[[str], Any]
) -> dict[str, Any]:
    """Format 1 kept the count of updates and the mean loss in each learner's state."""
    learners = [n.removesuffix("loss.npy") for n in names if re.fullmatch(r"state/.*loss\.npy", n)]
    counts = {name: int(read(f"{name}updates")) for name in learners}
    losses = [float(read(f"{name}loss")) for name, count in counts.items() if count]
    updates = sum(counts.values())
    means = {"loss": [sum(losses) / len(losses), updates]} if losses else {}
    best = best_epoch(progress["rows"])
    return progress | {"updates": updates, "means": means, "best_epoch": best}
