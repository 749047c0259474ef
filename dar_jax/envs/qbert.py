"""Q*bert's RAM and screen, the game in its first round's colours, and a recorded game."""

import dataclasses
import importlib.resources
import json
from collections.abc import Sequence

import numpy as np

from dar_jax.envs.atari import LEVEL_ADDRESS, NATIVE_SHAPE, Atari, AtariEmulator, NativeEmulator
from dar_jax.envs.games import canonical_game
from dar_jax.settings import setting

ROUND = LEVEL_ADDRESS["Qbert"]
PLAYER_X, PLAYER_Y, FALLING = 43, 67, 59
TILE_ADDRESSES = [21, 52, 54, 83, 85, 87, 98, 100, 102, 104, 1, 3, 5, 7, 9, 32, 34, 36, 38, 40, 42]

ROUND_COLOURS = (
    (148, 26), (26, 148), (10, 4), (152, 26), (148, 26, 214),
    (100, 152, 26), (86, 148, 26), (26, 148, 86), (152, 162), (4, 10),
)  # fmt: skip
"""Tile colours from start to target. They repeat every ten rounds."""

START_GREY, TARGET_GREY, SIDE_GREY = 85, 193, 151
MIDDLE_GREY = (START_GREY + TARGET_GREY) // 2
"""The first round has no middle colour, so one becomes the grey halfway to the target."""

# The greys of all the colours above. No sprite has one of them.
_IS_TILE_GREY = np.isin(np.arange(256), (69, 85, 111, 115, 130, 132, 192, 193))
_TILE_TOPS = (34, 62, 91, 120, 149, 178)
_TILE_LEFTS = (
    (68,), (56, 84), (44, 68, 96), (32, 56, 84, 108), (20, 44, 68, 96, 120),
    (8, 32, 56, 84, 108, 132),
)  # fmt: skip
_DIAMOND = [(y, x) for y, inset in enumerate((8, 4, 0, 4, 8)) for x in range(inset, 20 - inset)]
TILE_PIXELS = np.array(
    [
        [(top + y) * NATIVE_SHAPE[1] + left + x for y, x in _DIAMOND]
        for top, lefts in zip(_TILE_TOPS, _TILE_LEFTS, strict=True)
        for left in lefts
    ]
)
"""Indices into a flattened native screen, [tile, pixel]."""

_Y, _X = np.indices(NATIVE_SHAPE).reshape(2, -1)
_BESIDE_PYRAMID = (_TILE_TOPS[4] > _Y) & ((_X < 28) | (_X > 132))  # Where the discs fly.
_SIDE_PIXELS = np.setdiff1d(np.flatnonzero((_TILE_TOPS[0] < _Y) & ~_BESIDE_PYRAMID), TILE_PIXELS)
_SCORE_PIXELS = np.flatnonzero((_Y < 14) | ((_Y < 31) & (_X < 60)))
_BACKGROUND_PIXEL = 50 * NATIVE_SHAPE[1] + 150
_SPRITE_PIXELS = 110  # More than any sprite has, and fewer than the score.


def recolor(screen: np.ndarray, ram: np.ndarray) -> None:
    """Repaints a flattened native screen. Whatever covers a surface has another grey, and stays."""
    colours, tiles = ROUND_COLOURS[ram[ROUND] % len(ROUND_COLOURS)], ram[TILE_ADDRESSES]
    # A cleared pyramid flashes through the same colours in every round.
    if tiles[0] in colours or (tiles != tiles[0]).any():
        wanted = np.select(
            [tiles == colours[0], tiles == colours[-1]], [START_GREY, TARGET_GREY], MIDDLE_GREY
        )
        shown = screen[TILE_PIXELS]
        screen[TILE_PIXELS] = np.where(_IS_TILE_GREY[shown], wanted[:, None], shown)
    for pixels, grey in ((_SIDE_PIXELS, SIDE_GREY), (_SCORE_PIXELS, TARGET_GREY)):
        shown = screen[pixels]
        counts = np.bincount(shown, minlength=256)
        counts[[0, screen[_BACKGROUND_PIXEL]]] = 0  # It lights up while enemies are frozen.
        if counts.max() > _SPRITE_PIXELS:
            screen[pixels[shown == counts.argmax()]] = grey


class RecoloringEmulator(NativeEmulator):
    """Recolours at native size, before resizing blends the colours."""

    def native(self, ids: np.ndarray) -> np.ndarray:
        screens = super().native(ids)
        for screen, ram in zip(screens, self.ram[ids], strict=True):
            if ram[ROUND]:
                recolor(screen.reshape(-1), ram)
        return screens


def _only_qbert(name: str) -> str:
    if canonical_game(name) != "Qbert":
        raise ValueError("this experiment reads Q*bert's RAM; use multilevel for other games.")
    return "Qbert"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Qbert(Atari):
    game: str = setting("Qbert", "Only Q*bert.", clean=_only_qbert)
    recolor: bool = setting(False, "Show every level in the first level's colours.")

    def emulator(self, tick: int, seeds: Sequence[int]) -> AtariEmulator:
        return (
            RecoloringEmulator(self, tick, seeds) if self.recolor else super().emulator(tick, seeds)
        )


def recorded_game() -> tuple[np.ndarray, list[dict[str, int]]]:
    """One action per tick that clears five rounds, and the tick at which each round begins.

    It holds for a tick of 4, `max_noop_frames=1` and no sticky actions.
    """
    file = importlib.resources.files("dar_jax.envs") / "qbert_five_rounds.json"
    recording = json.loads(file.read_text())
    actions, ticks = np.transpose(recording["action_and_ticks"])
    return np.repeat(actions, ticks), recording["round_changes"]
