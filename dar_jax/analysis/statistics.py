"""Aggregates over games and seeds (Agarwal et al. 2021).

A sample has one array per game, whose last axis is the runs. Any axes before it are kept, which
makes a whole curve one estimate.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000
Sample = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """With a 95% stratified bootstrap interval, which is NaN if a game has only one run."""

    value: Any
    low: Any
    high: Any


def _estimate(statistic: Callable[..., np.ndarray], sample: Sample) -> Estimate:
    value = statistic(*sample)
    if min(runs.shape[-1] for runs in sample) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    with warnings.catch_warnings(action="ignore"):  # Of the runs' counts differing between games.
        result = stats.bootstrap(
            # In one order, so that the names of the folders do not matter.
            [runs[..., np.lexsort(runs.reshape(-1, runs.shape[-1]))] for runs in sample],
            lambda *resampled, axis: statistic(*resampled),
            n_resamples=RESAMPLES,
            batch=200,
            axis=-1,
            method="percentile",
            rng=0,
        )
    return Estimate(value, *result.confidence_interval)


def mean(sample: Sample) -> Estimate:
    """The mean over games of each game's mean."""
    return _estimate(lambda *games: np.mean([runs.mean(-1) for runs in games], axis=0), sample)


def iqm(sample: Sample) -> Estimate:
    """The mean of the middle half of all runs."""
    return _estimate(lambda *games: stats.trim_mean(np.concatenate(games, -1), 0.25, -1), sample)


def profile(sample: Sample, thresholds: np.ndarray) -> Estimate:
    """The share of runs that score more than each threshold."""
    return mean([1.0 * (runs > thresholds[:, None]) for runs in sample])


def probability_of_improvement(a: Sample, b: Sample) -> Estimate:
    """The chance that a run of `a` beats one of `b` on a random game. A tie counts half."""

    def chance(*games: np.ndarray) -> np.ndarray:
        pairs = zip(games[: len(a)], games[len(a) :], strict=True)
        signs = [np.sign(x[..., None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
        return (1 + np.mean(signs, axis=0)) / 2

    return _estimate(chance, [*a, *b])
