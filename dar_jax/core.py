"""The data that passes between games, agents and the loop, and the protocols that they follow.

A frame is one emulator frame, a tick is one emulator call, and a decision is one choice of
(action, repeat). Repeats are counted in frames. Arrays have one row per game.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

Array = jax.Array | np.ndarray
Tree = Any
Metrics = dict[str, Any]

STACK = 4
"""Decision frames in one observation."""

BASE_FRAMES = 4
"""The usual repeat: the longest tick, and the span that one gamma discounts."""


class UserError(Exception):
    """A fault that the user can mend. Binaries print its message without a traceback."""


class Scenery(Protocol):
    def mean_frame(self) -> np.ndarray:
        """What the game shows on average under random play."""


@dataclasses.dataclass(frozen=True)
class Spec:
    """What an agent must know of its games and its run before it starts."""

    num_envs: int
    num_actions: int
    frame_shape: tuple[int, int]
    tick_frames: int
    life_is_terminal: bool
    horizon_decisions: int
    scenery: Scenery


class Screen(NamedTuple):
    """What a game shows before a decision."""

    frame: Array  # uint8 [games, height, width]
    first: Array  # bool [games]: a new game
    level: Array  # int32 [games]: 0 where the game's levels are not known


class Outcome(NamedTuple):
    """The facts of one decision. Clipping and discounting are left to the agent."""

    rewards: Array  # float32 [games, ticks of the longest repeat]: raw, 0 after the last tick run
    frames: Array  # int32 [games]: frames run
    life_lost: Array
    game_over: Array
    truncated: Array  # The time limit ended a game that was not over.


class Observation(NamedTuple):
    """A `Screen` with the frames of the decisions before it, zero before the game's start."""

    pixels: Array  # uint8 [games, STACK, height, width], oldest first
    first: Array
    level: Array


class Decision(NamedTuple):
    """An agent's answer to an observation."""

    action: Array
    repeat: Array  # Frames to run before the agent looks again.
    output: Array  # The (action, repeat) pair chosen now, or -1 while an earlier choice goes on.
    extras: Tree = ()  # Whatever `update` needs from acting time.


class Transition(NamedTuple):
    observation: Observation
    decision: Decision
    outcome: Outcome


class Rollout(NamedTuple):
    carry: Tree  # As it was before the first transition.
    transitions: tuple[Transition, ...]
    final: Observation
    final_carry: Tree


class Policy(NamedTuple):
    """All that acting needs."""

    params: Tree
    epsilon: Array  # The chance of a random choice; an ensemble has one per member.
    training: Array


class Game(NamedTuple):
    """One whole evaluation game. Arrays have one row per decision."""

    output: np.ndarray
    reward: np.ndarray
    frames: np.ndarray
    life_lost: np.ndarray
    level: np.ndarray
    probed: Tree

    @property
    def score(self) -> float:
        return float(self.reward.sum(dtype=np.float64))


Probe = Callable[[Observation, Decision], Tree]


class Play(Protocol):
    """Plays whole games, and records what `probe` returns at each decision."""

    def __call__(self, policy: Policy, *, games: int, probe: Probe | None = None) -> list[Game]: ...


class Env(Protocol):
    """Games that advance by one decision per call, each with its own repeat."""

    num_envs: int

    def reset(self) -> Screen: ...

    def step(self, action: np.ndarray, repeat: np.ndarray) -> tuple[Outcome, Screen]:
        """A game that ends is reset in the same call. A repeat of 0 leaves a game as it is."""


class Agent(Protocol):
    """Pure functions over one state pytree. Those that return a state consume the one given."""

    @property
    def rollout_decisions(self) -> int:
        """Decisions per game between calls of `update`."""

    def init(self, key: jax.Array) -> Tree:
        """All that is learned or counted, replay included."""

    def initial_carry(self, num_envs: int) -> Tree:
        """Per-game memory. `act` clears it where `observation.first` is set."""

    def policy(self, state: Tree, training: bool) -> Policy: ...

    def act(
        self, policy: Policy, carry: Tree, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Tree]: ...

    def rehearse(self, state: Tree) -> Tree:
        """Learns from past experience. Dispatched before the emulators step, to overlap them."""

    def update(self, state: Tree, rollout: Rollout) -> Tree:
        """Takes in new experience."""

    def adapt(self, state: Tree, epoch: int, play: Play) -> Tree:
        """Runs after each epoch. `play` may be interrupted, so `state` must not be consumed."""

    def metrics(self, state: Tree) -> Metrics:
        """Values for the epoch's row, `updates` among them."""
