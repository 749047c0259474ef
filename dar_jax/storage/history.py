"""Where a run stands, and what it has logged."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dar_jax.core import Clock, Metrics
from dar_jax.settings import share_spent

MEAN_UPDATES = 100
"""A metric of learning is logged as a running mean over about this many updates."""


@dataclasses.dataclass
class History:
    """Counts are Python integers, so frames cannot overflow."""

    decisions: int = 0
    frames: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    highest_level: int = 0
    train_scores: list[float] = dataclasses.field(default_factory=list)  # Since the last row.
    means: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # [mean, count]
    rows: list[Metrics] = dataclasses.field(default_factory=list)
    samples: list[Metrics] = dataclasses.field(default_factory=list)  # Between the rows.
    best_epoch: int | None = None

    @property
    def logged(self) -> bool:
        """Whether the last row covers all the training so far."""
        return bool(self.rows) and self.rows[-1]["decisions"] == self.decisions

    def spent(self, limits: Mapping[str, Any]) -> float:
        return share_spent(limits, vars(self))

    def finished(self, limits: Mapping[str, Any]) -> bool:
        return self.logged and self.spent(limits) >= 1

    def clock(self, limits: Mapping[str, Any]) -> Clock:
        progress = min(self.spent(limits), 1)
        return Clock(np.array(self.decisions, np.int32), np.array(progress, np.float32))

    def best_row(self) -> Metrics | None:
        """An untrained policy is never the best."""
        row = None if self.best_epoch is None else self.rows[self.best_epoch]
        return row if row and row["updates"] else None

    def fold(self, name: str, values: Sequence[float]) -> None:
        mean, count = self.means.get(name, (0.0, 0))
        for value in values:
            count += 1
            mean += (value - mean) / min(count, MEAN_UPDATES)
        if values:
            self.means[name] = [mean, count]
        if name != "loss" and not math.isfinite(mean):  # Only the loss tells of divergence.
            del self.means[name]

    def learning_metrics(self) -> Metrics:
        return {"loss": None} | {name: mean for name, (mean, _) in self.means.items()}
