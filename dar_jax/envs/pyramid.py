"""Which of Q*bert's hops are fatal: from the pyramid's geometry, and as tried in the emulator."""

from collections.abc import Collection

import numpy as np

from dar_jax.envs import qbert

Tile = tuple[int, int]
"""(row from the top, place in the row from the left)."""

ROWS = 6
TILES = [(row, place) for row in range(ROWS) for place in range(row + 1)]
NOOP, FIRE, UP_RIGHT, DOWN_RIGHT, UP_LEFT, DOWN_LEFT = range(6)
MOVES = {
    NOOP: (0, 0),
    FIRE: (0, 0),
    UP_RIGHT: (-1, 0),
    DOWN_RIGHT: (1, 1),
    UP_LEFT: (-1, -1),
    DOWN_LEFT: (1, 0),
}
DISCS = ((3, -1), (3, 4))
"""Where the first round's two discs float. Each saves one hop, once."""

_START_TICKS, _PRESS_TICKS, _HOP_TICKS, _FALL_TICKS = 38, 3, 9, 24


def fatal_hops(discs: Collection[Tile] = DISCS) -> np.ndarray:
    """bool [tile, action]: the hop lands on neither a tile nor a disc."""
    safe = {*TILES, *discs}
    return np.array(
        [
            [(row + down, place + right) not in safe for down, right in MOVES.values()]
            for row, place in TILES
        ]
    )


def fatal_hops_in_emulator() -> np.ndarray:
    """The same table, by walking to each tile in a new game and trying each action there."""
    emulator = qbert.Qbert(max_noop_frames=1).emulator(4, range(len(TILES)))
    ids = np.arange(len(TILES), dtype=np.int32)
    routes = [[DOWN_LEFT] * (row - place) + [DOWN_RIGHT] * place for row, place in TILES]

    def press(ids: np.ndarray, action: np.ndarray, ticks: int) -> np.ndarray:
        """Whether the player fell meanwhile."""
        fell = np.zeros(len(ids), bool)
        for tick in range(ticks):
            emulator.step(action * (tick < _PRESS_TICKS), ids)
            fell |= emulator.ram[ids, qbert.FALLING] == 255
        return fell

    columns = []
    for action in MOVES:
        lives = emulator.reset(ids).lives
        press(ids, np.zeros_like(ids), _START_TICKS)
        for hop in range(ROWS - 1):
            walking = ids[[len(route) > hop for route in routes]]
            press(walking, np.array([routes[i][hop] for i in walking]), _HOP_TICKS)
        arrived = emulator.step(np.zeros_like(ids), ids).lives == lives
        places = {tuple(xy) for xy in emulator.ram[:, [qbert.PLAYER_X, qbert.PLAYER_Y]]}
        if not arrived.all() or len(places) < len(TILES):
            raise RuntimeError("The player did not reach every tile; this is not the known ROM.")
        columns.append(press(ids, np.full_like(ids, action), _FALL_TICKS))
    return np.stack(columns, axis=1)
