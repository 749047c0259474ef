"""Spatio-temporal k-means (Zrihem et al. 2016), and the matching of two labellings."""

from collections.abc import Sequence

import numpy as np

MAX_ITERATIONS = 100


def _distances(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Squared distances, less a term that is the same for every centroid."""
    return (centroids**2).sum(1) - 2 * points @ centroids.T


def nearest(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Also takes JAX arrays."""
    return _distances(points, centroids).argmin(1)


def _window_sums(points: np.ndarray, reach: int) -> np.ndarray:
    padded = np.pad(points, ((reach, reach), (0, 0)))
    return np.sum([padded[i : i + len(points)] for i in range(2 * reach + 1)], axis=0)


def k_means(
    games: Sequence[np.ndarray], k: int, reach: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The centroids, and a label for each point of each game in turn.

    A point goes to the centroid with the least summed squared distance over the points within
    `reach` of it in its own game. Centroids are plain means. A reach of 0 is plain k-means.
    """
    from sklearn.cluster import KMeans

    points = np.concatenate(games)
    bounds = np.cumsum([len(game) for game in games])[:-1]
    distinct = np.unique(points, axis=0)
    if len(distinct) <= k:
        centroids = distinct[np.minimum(np.arange(k), len(distinct) - 1)]
    else:
        centroids = KMeans(k, n_init=5, random_state=seed).fit(points).cluster_centers_
    labels = np.full(len(points), -1)
    for _ in range(MAX_ITERATIONS):
        by_game = np.split(_distances(points, centroids), bounds)
        previous, labels = (
            labels,
            np.concatenate([_window_sums(d, reach) for d in by_game]).argmin(1),
        )
        if np.array_equal(labels, previous):
            break
        for label in np.unique(labels):
            centroids[label] = points[labels == label].mean(0)
    return centroids, labels


def best_matching(labels: np.ndarray, others: np.ndarray, k: int) -> np.ndarray:
    """For each of `others`' k values, the value of `labels` that pairs up the most points."""
    from scipy.optimize import linear_sum_assignment

    overlap = np.bincount(others * k + labels, minlength=k * k).reshape(k, k)
    return linear_sum_assignment(overlap, maximize=True)[1]


def accuracy(labels: np.ndarray, truth: np.ndarray) -> float:
    """The share of points that are right under the best one-to-one matching."""
    k = max(labels.max(), truth.max()) + 1
    return float((best_matching(labels, truth, k)[truth] == labels).mean())
