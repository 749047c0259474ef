"""What a game shows under random play, which some torsos measure their input from."""

import functools

import numpy as np

from dar_jax.settings import EnvSettings


@functools.cache
def mean_frame(settings: EnvSettings) -> bytes:
    """The mean image of the first ten seconds, or the mean and the spread of a vector."""
    spec, rng = settings.spec(), np.random.default_rng(0)
    games, decisions = (4, 30) if spec.images else (16, 100)
    env = settings.make((20,), range(games), training=False)
    env.reset()
    # Holding an action reaches more states, and a short hold sees those of a game that ends soon.
    holds = np.full(games, 20) if spec.images else np.resize([1, 4, 10, 20], games)
    actions = spec.random_actions(rng, decisions, games)
    frames = np.concatenate([env.step(action, holds)[1].frame for action in actions])
    if spec.images:
        return frames.mean(0, dtype=np.float32).round().astype(np.uint8).tobytes()
    # A flag that random play seldom or never sets must not be magnified.
    spread = frames.std(0)
    coded = (frames == frames.round()).all(0) | (spread < 1e-6)
    spread[coded] = np.maximum(spread[coded], 1)
    return np.stack([frames.mean(0), spread]).tobytes()
