import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dar_jax.analysis import statistics

runs = st.lists(st.integers(0, 9), min_size=1, max_size=6).map(lambda x: np.array(x, float))


def plain_iqm(*games):
    pooled = sorted(np.concatenate(games))
    return np.mean(pooled[len(pooled) // 4 : len(pooled) - len(pooled) // 4])


@given(st.lists(runs, min_size=1, max_size=4))
def test_iqm_is_the_mean_of_the_middle_half(sample):
    estimate = statistics.iqm(sample)
    assert estimate.value == pytest.approx(plain_iqm(*sample))
    assert np.isnan(estimate.low) == (min(map(len, sample)) == 1)


def test_the_interval_agrees_with_scipys_stratified_bootstrap_and_repeats():
    rng = np.random.default_rng(0)
    sample = [rng.normal(mean, 1, size) for mean, size in ((0, 8), (1, 5), (5, 9))]
    theirs = stats.bootstrap(sample, plain_iqm, method="percentile", n_resamples=5000, rng=rng)
    ours = statistics.iqm(sample)
    assert ours[1:] == pytest.approx(tuple(theirs.confidence_interval), abs=0.07)
    assert statistics.iqm([games[::-1] for games in sample]) == pytest.approx(ours)


@given(st.lists(st.tuples(runs, runs), min_size=1, max_size=3))
def test_the_probability_of_improvement_counts_pairs(games):
    expected = np.mean([np.mean([(x > y) + (x == y) / 2 for x in a for y in b]) for a, b in games])
    assert statistics.probability_of_improvement(*zip(*games, strict=True)).value == pytest.approx(
        expected
    )


def test_a_curve_is_estimated_as_each_of_its_points_would_be():
    rng = np.random.default_rng(0)
    sample = [rng.normal(size=(3, runs)) for runs in (8, 9)]
    whole = statistics.iqm(sample)
    for point in range(3):
        alone = statistics.iqm([runs[point] for runs in sample])
        assert [x[point] for x in whole] == pytest.approx(alone, abs=0.08)


def test_the_profile_is_the_share_of_runs_above_each_score():
    estimate = statistics.profile([np.array([1, 2]), np.array([2, 3, 4, 5])], np.array([0, 2, 5]))
    assert estimate.value.tolist() == [1, 0.375, 0] and estimate.low[1] < 0.375 < estimate.high[1]
