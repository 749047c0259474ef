"""Gymnasium's spaces as the agents take them: an image or a vector in, an index or a vector out."""

from typing import Any

import numpy as np
from gymnasium import spaces

SMALLEST_IMAGE = 20
"""A smaller uint8 array, such as MiniGrid's view, holds codes and is read as a vector."""


def is_image(space: spaces.Space) -> bool:
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
        return False
    *channels, side, _ = sorted((0, 0, *space.shape))[-max(len(space.shape), 2) :]
    return side >= SMALLEST_IMAGE and channels in ([], [1], [3], [4])


def images(batch: np.ndarray, size: int) -> np.ndarray:
    """In grey and resized, whether the channels come first or last."""
    import cv2

    if batch.ndim == 4:
        batch = batch.mean(1 + int(np.argmin(batch.shape[1:])), dtype=np.float32)
    resized = [cv2.resize(x, (size, size), interpolation=cv2.INTER_AREA) for x in batch]
    return np.round(resized).astype(np.uint8)


def vectors(space: spaces.Space, value: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
    """A discrete value is one-hot. Text, such as MiniGrid's `mission`, is left out."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        kept = [(k, x) for k, x in parts if k != "mission" and not isinstance(x, spaces.Text)]
        return np.concatenate([vectors(x, value[k], batch) for k, x in kept], axis=-1)
    if isinstance(space, spaces.Discrete):
        return np.float32(np.reshape(value, (*batch, 1)) == space.start + np.arange(space.n))  # type: ignore[return-value]
    if isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        return np.asarray(value, np.float32).reshape(*batch, -1)
    raise ValueError(f"its observations hold a {type(space).__name__}, which no agent can read.")


def action_sizes(space: spaces.Space) -> tuple[int, int]:
    """The number of actions and the length of one, as `Spec` has them."""
    if isinstance(space, spaces.Discrete):
        return int(space.n), 0
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return 1, int(np.prod(space.shape))
    raise ValueError(
        f"its actions are {space}, and only Discrete or a Box of floats can be chosen."
    )


def actions(space: spaces.Space, chosen: np.ndarray) -> np.ndarray:
    """The range from -1 to 1 is stretched over each bounded number, and clipped to it."""
    if isinstance(space, spaces.Discrete):
        return chosen + int(space.start)
    assert isinstance(space, spaces.Box)
    bounded = space.bounded_below & space.bounded_above
    low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
    stretched = low + (chosen.reshape(-1, *space.shape) + 1) * (high / 2 - low / 2)
    return stretched.clip(space.low, space.high).astype(space.dtype)
