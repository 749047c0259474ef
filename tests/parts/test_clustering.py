import numpy as np

from dar_jax.parts import clustering


def noisy_levels():
    rng, levels = np.random.default_rng(0), np.repeat(np.arange(3), 60)
    return [2.2 * np.eye(3)[levels] + rng.normal(size=(180, 3)) for _ in range(4)], np.tile(
        levels, 4
    )


def test_the_result_is_a_fixed_point_of_the_plain_definition():
    games, _ = noisy_levels()
    centroids, labels = clustering.k_means(games, 3, reach=2, seed=0)
    expected = [
        np.argmin([((game[max(t - 2, 0) : t + 3] - centroid) ** 2).sum() for centroid in centroids])
        for game in games
        for t in range(len(game))
    ]
    assert labels.tolist() == expected
    np.testing.assert_allclose(
        centroids, [np.concatenate(games)[labels == k].mean(0) for k in range(3)]
    )


def test_neighbours_in_time_beat_plain_k_means_on_noisy_levels():
    games, levels = noisy_levels()
    plain, temporal = (
        clustering.accuracy(clustering.k_means(games, 3, w, 0)[1], levels) for w in (0, 2)
    )
    assert plain < 0.93 and temporal > 0.97


def test_matching_undoes_a_permutation():
    old = np.array([0, 0, 1, 1, 2, 2, 2])
    new = np.array([2, 2, 0, 0, 1, 1, 0])
    assert clustering.best_matching(new, old, 3).tolist() == [2, 0, 1]
    assert clustering.accuracy(new, old) == 6 / 7


def test_fewer_distinct_points_than_clusters():
    assert clustering.k_means([np.ones((5, 2))], 3, 2, 0)[1].tolist() == [0] * 5
