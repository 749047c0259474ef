"""A corridor whose optimal values are known, to check a learner against.

The player walks one cell per tick with action 1, and stands with action 0. It must stand on the
door's cell to open it: walking on from there is fatal. The last cell pays 1 and ends the game.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from dar_jax.core import BASE_FRAMES
from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.settings import EnvSettings, setting

STAND, WALK = 0, 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Corridor(EnvSettings):
    """Train it with `torso="dense"` and repeats that are multiples of 4."""

    game: str = setting("Corridor", "The game's name.")
    cells: int = setting(11, "The goal's cell.", low=2, high=255)
    door: int = setting(7, "The door's cell.", low=1)
    surprise: bool = setting(
        False, "The door is in a random cell, and is seen only from that cell."
    )
    max_episode_frames: int = setting(200, "The time limit of a game.", low=1)

    def shapes(self) -> tuple[int, tuple[int, int]]:
        return 2, (2, self.cells + 1)

    def frame(self, cell: int, shut: bool) -> np.ndarray:
        """The player's cell, marked in the lower row if a shut door is there."""
        frame = np.zeros(self.shapes()[1], np.uint8)
        frame[int(shut), cell] = 255
        return frame

    def make(self, repeats: Sequence[int], seeds: Sequence[int], training: bool) -> RepeatEnv:
        return RepeatEnv(CorridorEmulator(self, seeds), repeats, stop_at_lost_life=False)


class CorridorEmulator:
    num_actions = 2
    tick_frames = BASE_FRAMES

    def __init__(self, settings: Corridor, seeds: Sequence[int]):
        self.num_envs = len(seeds)
        self._settings, self._rng = settings, np.random.default_rng(seeds)
        self.cell, self._door, self._elapsed = np.zeros((3, self.num_envs), np.int32)

    def reset(self, ids: np.ndarray) -> Tick:
        s = self._settings
        self._door[ids] = self._rng.integers(1, s.cells, len(ids)) if s.surprise else s.door
        self.cell[ids] = self._elapsed[ids] = 0
        return self._tick(ids, np.zeros(len(ids), bool))

    def step(self, action: np.ndarray, ids: np.ndarray) -> Tick:
        at_door = self.cell[ids] == self._door[ids]
        self._door[ids[at_door & (action == STAND)]] = -1
        self.cell[ids] += (action == WALK) & ~at_door
        self._elapsed[ids] += self.tick_frames
        return self._tick(ids, crashed=at_door & (action == WALK))

    def frames(self, ids: np.ndarray) -> np.ndarray:
        return np.stack(
            [self._settings.frame(int(self.cell[i]), self.cell[i] == self._door[i]) for i in ids]
        )

    def _tick(self, ids: np.ndarray, crashed: np.ndarray) -> Tick:
        won = self.cell[ids] == self._settings.cells
        out_of_time = self._elapsed[ids] >= self._settings.max_episode_frames
        zeros = np.zeros(len(ids), np.int32)
        return Tick(won.astype(np.float32), zeros, won | crashed, out_of_time, zeros)
