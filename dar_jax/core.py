"""The data that passes between games, agents and the loop.

A frame is one emulator frame, a tick is one emulator call, and a decision is one choice of
(action, repeat). Repeats are counted in frames. Arrays have one row per game.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import jax
import numpy as np

Array = jax.Array | np.ndarray
Tree = Any
Metrics = dict[str, Any]
Extras = TypeVar("Extras")

STACK = 4
"""Decision frames in one observation, unless the game's settings say otherwise."""

BASE_FRAMES = 4
"""Atari's usual repeat: the longest tick, and the span that one gamma discounts."""


class UserError(Exception):
    """A fault that the user can mend. Binaries print its message without a traceback."""


@dataclasses.dataclass(frozen=True)
class Spec:
    """What an agent must know of its games before it starts."""

    num_envs: int
    num_actions: int
    frame_shape: tuple[int, ...]  # An image's height and width, or a vector's length.
    tick_frames: int
    life_is_terminal: bool
    mean_frame: bytes | None = dataclasses.field(default=None, repr=False)
    """What random play shows on average, for a torso that starts from it. See `random_play`."""
    stack: int = STACK
    base_frames: int = BASE_FRAMES
    action_size: int = 0
    """If above 0, an action is this many numbers from -1 to 1, and `num_actions` is 1."""

    @property
    def images(self) -> bool:
        return len(self.frame_shape) == 2

    @property
    def frame_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.images else np.float32)

    def random_actions(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        if self.action_size:
            return rng.uniform(-1, 1, (*shape, self.action_size)).astype(np.float32)
        return rng.integers(self.num_actions, size=shape)


class Clock(NamedTuple):
    """How far training has come. Every schedule is a function of it."""

    decisions: Array  # int32
    progress: Array  # float32: the share spent of the budget's nearest limit, from 0 to 1


class Screen(NamedTuple):
    """What a game shows before a decision."""

    frame: Array  # uint8 [games, height, width], or float32 [games, features]
    first: Array  # bool [games]: a new game
    level: Array  # int32 [games]: 0 where the game's levels are not known
    new_life: Array  # bool [games]: a new game, or a new life where a lost one is terminal


class Outcome(NamedTuple):
    """The facts of one decision. Clipping and discounting are left to the agent."""

    rewards: Array  # float32 [games, ticks of the longest repeat]: raw, 0 after the last tick run
    frames: Array  # int32 [games]: frames run
    life_lost: Array
    game_over: Array
    truncated: Array  # A time limit ended a game that was not over.


class Observation(NamedTuple):
    """A `Screen` with the frames of the decisions before it, zero before the game's start."""

    pixels: Array  # [games, stack, *frame], oldest first; vectors too
    first: Array
    level: Array
    new_life: Array


class Decision(NamedTuple, Generic[Extras]):
    """An agent's answer to an observation."""

    action: Array
    repeat: Array  # Frames to run before the agent looks again.
    output: Array  # The (action, repeat) pair chosen now, or -1 while an earlier choice goes on.
    extras: Extras  # What learning needs from acting time.


class Transition(NamedTuple):
    observation: Observation
    decision: Decision
    outcome: Outcome


class Rollout(NamedTuple):
    carry: Tree  # As it was before the first transition.
    transitions: tuple[Transition, ...]  # On vectors, one that is already joined: use `by_game`.
    final: Observation
    final_carry: Tree


class Policy(NamedTuple):
    """All that acting needs."""

    params: Tree  # Nested dicts.
    epsilon: Array  # The chance of a random choice; an ensemble has one per member.
    training: Array
    clock: Clock  # The training that it has had.


class Game(NamedTuple):
    """One whole evaluation game. Arrays have one row per decision."""

    output: np.ndarray
    reward: np.ndarray
    frames: np.ndarray
    life_lost: np.ndarray
    level: np.ndarray
    screen: np.ndarray  # A checksum of the frame that was seen.
    stalled: np.ndarray  # The game was ended here, since nothing was happening.
    probed: Tree

    @property
    def score(self) -> float:
        return float(self.reward.sum(dtype=np.float64))


Probe = Callable[[Observation, Decision], Tree]
"""A function of arrays. To give it parameters, wrap it in `jax.tree_util.Partial`."""


class Play(Protocol):
    """Plays whole games, and records what `probe` returns at each decision."""

    def __call__(self, policy: Policy, *, games: int, probe: Probe | None = None) -> list[Game]: ...


class Env(Protocol):
    """Games that advance by one decision per call, each with its own repeat."""

    num_envs: int

    def reset(self, where: np.ndarray | None = None) -> Screen:
        """Starts new games: everywhere, or only `where` a mask says."""

    def step(self, action: np.ndarray, repeat: np.ndarray) -> tuple[Outcome, Screen]:
        """A game that ends is reset in the same call. A repeat of 0 leaves a game as it is."""
