"""Summaries of an XLA profile."""

import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import jax


class Summary(NamedTuple):
    costliest: list[tuple[str, float]]
    """Operations and their seconds. Those that run at the same time each count in full."""
    phases: Counter[str]
    """How often each phase of the loop was entered."""


def summarise(folder: Path, count: int = 10) -> Summary:
    newest = max(folder.rglob("*.xplane.pb"), key=lambda path: path.stat().st_mtime)
    nanoseconds: Counter[str] = Counter()
    phases: Counter[str] = Counter()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # jaxlib's own.
        for plane in jax.profiler.ProfileData.from_file(str(newest)).planes:
            for event in (event for line in plane.lines for event in line.events):
                stats = dict(event.stats)
                if "hlo_op" in stats:
                    nanoseconds[f"{stats.get('hlo_module')}/{event.name}"] += int(event.duration_ns)
                elif event.name in ("acting", "emulator", "learning", "transfer"):
                    phases[event.name] += 1
    return Summary([(name, spent / 1e9) for name, spent in nanoseconds.most_common(count)], phases)
