"""Names for the arms of a comparison, which show only what differs between them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from dar_jax.experiment import PROTOCOL
from dar_jax.parsing import show
from dar_jax.settings import LIMITS
from dar_jax.storage import config

# The limits enter an arm through its budget, and the protocol as a whole.
_NOT_THE_AGENT = {
    *("game", "seed", "checkpoint_seconds", "trace_from_decisions", "trace_decisions"),
    *(
        "fast_kernels",
        "game_groups",
        "tracker",
        "tracker_project",
        *LIMITS,
        *PROTOCOL,
        *config.NOT_SETTINGS,
    ),
}


def _differing(records: Iterable[Mapping[str, Any]]) -> list[str]:
    """A record that lacks a setting, as another agent's does, does not differ in it."""
    seen = defaultdict(set)
    for record in records:
        for name, value in record.items():
            seen[name].add(show(value))
    return sorted(name for name, values in seen.items() if len(values) > 1)


def own_part(texts: pd.Series) -> pd.Series:
    """Each text without the words that all of them have."""
    words = {text: text.split() for text in texts}
    shared = set.intersection(*map(set, words.values())) if words else set()
    return texts.map(lambda text: " ".join(word for word in words[text] if word not in shared))


def labelled(runs: pd.DataFrame) -> pd.DataFrame:
    """Adds `agent`, and `arm`, which also tells budgets and protocols apart."""
    records = [{k: v for k, v in x.items() if k not in _NOT_THE_AGENT} for x in runs["record"]]
    families = defaultdict(list)
    for record in records:
        families[record["experiment"], record["preset"]].append(record)
    varied, anywhere = {k: _differing(each) for k, each in families.items()}, _differing(records)
    agents = []
    for record, whole in zip(records, runs["record"], strict=True):
        # Experiments differ in many settings by their nature, so only chosen ones are named.
        chosen = [name for name in whole["changes"] if name in anywhere]
        names = sorted({*varied[record["experiment"], record["preset"]], *chosen} & record.keys())
        preset = [f"({record['preset']})"] * ("preset" in anywhere)
        agents.append(
            " ".join([record["experiment"], *preset, *(f"{n}={show(record[n])}" for n in names)])
        )
    budgets = runs["budget"].where([runs["budget"].nunique() > 1] * len(runs), "")
    parts = zip(agents, own_part(runs["protocol"]), budgets, strict=True)
    arms = [
        f"{agent} {protocol}".strip() + f", {budget}" * bool(budget)
        for agent, protocol, budget in parts
    ]
    return runs.assign(agent=agents, arm=arms)


def natural(texts: pd.Series) -> pd.Series:
    """A key that sorts `repeats=4` before `repeats=20`."""
    return texts.map(lambda text: re.sub(r"(?<![\d.])\d+", lambda n: n[0].zfill(12), text))
