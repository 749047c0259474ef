"""How well the clusters of a trained network's activations agree with the game's levels."""

from collections.abc import Callable

import jax
import numpy as np

from dar_jax.core import STACK, Array, Metrics, Tree, UserError
from dar_jax.envs import qbert
from dar_jax.parts import clustering
from dar_jax.parts.networks import NetworkSettings, forward
from dar_jax.training.scoring import Scorer

FILE = "clusters.npz"
MAP_POINTS = 3000
Played = list[tuple[np.ndarray, np.ndarray]]
"""Each game's activations and levels."""


def _activations(scorer: Scorer) -> Callable[[Array], jax.Array]:
    """Of the clustering network if there is one, and else of the first level's network."""
    params: Tree = scorer.policy().params
    clustered = np.any(params.get("centroids", 0))
    params = params["current"] if clustered else params.get("members", {"0": params})["0"]
    network = scorer.experiment.agent.parts()["network"]
    assert isinstance(network, NetworkSettings)
    torso, weights = network.make_torso(scorer.experiment.spec(to_train=False)), params["torso"]
    return jax.jit(lambda pixels: forward(torso, weights, pixels))


def own_play(scorer: Scorer) -> Played:
    activations = _activations(scorer)
    games = scorer.play(probe=lambda observation, _: activations(observation.pixels))
    return [(game.probed, game.level) for game in games]


def recorded_play(scorer: Scorer) -> Played:
    """The recorded game of Q*bert, which reaches levels that a briefly trained agent does not."""
    if scorer.experiment.env.game != "Qbert":
        raise UserError("--play=recorded needs a run on Qbert; use --play=agent.")
    as_recorded = scorer.experiment.override(
        max_noop_frames=1, sticky_actions=0, max_episode_frames=108_000
    )
    env = as_recorded.env.make((4,), [0], training=False)
    screens = [env.reset()]
    screens += [
        env.step(action[None], np.array([4]))[1] for action in qbert.recorded_game()[0][:-1]
    ]
    frames = np.pad(
        np.concatenate([screen.frame for screen in screens]), ((STACK - 1, 0), (0, 0), (0, 0))
    )
    stacks = np.lib.stride_tricks.sliding_window_view(frames, STACK, axis=0).transpose(0, 3, 1, 2)
    activations = _activations(scorer)
    points = np.concatenate([activations(stacks[i : i + 128]) for i in range(0, len(stacks), 128)])
    return [(points, np.concatenate([screen.level for screen in screens]))]


def first_levels(played: Played, count: int) -> Played:
    return [(points[level < count], level[level < count]) for points, level in played]


def analyse(played: Played, k: int | None, reach: int) -> tuple[Metrics, dict[str, np.ndarray]]:
    """The accuracies, and the t-SNE map. By default there is one cluster per level seen."""
    from sklearn.manifold import TSNE

    games, levels = [points for points, _ in played], np.concatenate([level for _, level in played])
    seen = len(np.unique(levels))
    labels, plain = (clustering.k_means(games, k or seen, w, seed=0)[1] for w in (reach, 0))
    accuracies = {
        "accuracy": clustering.accuracy(labels, levels),
        "plain_k_means_accuracy": clustering.accuracy(plain, levels),
        "commonest_level_accuracy": float(np.bincount(levels).max() / len(levels)),
        "clusters": k or seen,
        "levels": seen,
        "states": len(levels),
    }
    size = max(labels.max(), levels.max()) + 1
    labels = np.argsort(clustering.best_matching(labels, levels, size))[labels]  # Like colours.
    shown = np.random.default_rng(0).permutation(len(levels))[:MAP_POINTS]
    embed = TSNE(perplexity=min(30, len(shown) - 1), random_state=0, init="random")
    points = embed.fit_transform(np.concatenate(games)[shown])
    return accuracies, {"points": points, "clusters": labels[shown], "levels": levels[shown]}
