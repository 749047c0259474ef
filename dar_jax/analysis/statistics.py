"""Aggregates over games and seeds (Agarwal et al. 2021). A sample is one array of runs per game."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000
Sample = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """With a 95% stratified bootstrap interval, which is NaN if a game has only one run."""

    value: float
    low: float
    high: float


def _estimate(values: np.ndarray, *samples: Sample) -> Estimate:
    if min(len(runs) for sample in samples for runs in sample) < 2:
        return Estimate(float(values[0]), np.nan, np.nan)
    return Estimate(float(values[0]), *map(float, np.percentile(values[1:], (2.5, 97.5))))


def _resampled(runs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The runs themselves, then each resample of them."""
    return np.vstack([runs, rng.choice(np.sort(runs), (RESAMPLES, len(runs)))])


def iqm(sample: Sample) -> Estimate:
    """The mean of the middle half of all runs."""
    rng = np.random.default_rng(0)
    pooled = np.hstack([_resampled(runs, rng) for runs in sample])
    return _estimate(stats.trim_mean(pooled, 0.25, axis=1), sample)


def probability_of_improvement(a: Sample, b: Sample) -> Estimate:
    """The chance that a run of `a` beats one of `b` on a random game. A tie counts half."""
    rng, by_game = np.random.default_rng(0), []
    for x, y in zip(a, b, strict=True):
        ranks = stats.rankdata(np.hstack([_resampled(x, rng), _resampled(y, rng)]), axis=1)
        by_game.append((ranks[:, : len(x)].mean(1) - (len(x) + 1) / 2) / len(y))
    return _estimate(np.mean(by_game, axis=0), a, b)
