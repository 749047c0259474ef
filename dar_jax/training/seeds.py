"""Independent seeds for each use within a run."""

import enum

import numpy as np


class Use(enum.IntEnum):
    AGENT = 0
    TRAINING = 1
    EVALUATION = 2
    FINAL_TEST = 3


def key(seed: int, use: Use, decisions: int = 0) -> np.ndarray:
    """`decisions` is where the run stands, so that a resume does not replay the first games."""
    return np.random.SeedSequence([seed, use, decisions, 0]).generate_state(2)


def game_seeds(seed: int, use: Use, decisions: int, count: int) -> list[int]:
    """Drawn at random, since EnvPool's own `seed + i` gives runs 0 and 1 the same emulators."""
    rng = np.random.default_rng([seed, use, decisions, 1])
    return [int(x) for x in rng.choice(2**31 - 1, count, replace=False)]
