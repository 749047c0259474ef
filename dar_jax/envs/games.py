"""The names of EnvPool's Atari games, however they are spelt."""

import difflib
import functools
import re
from typing import Any


def plain_name(name: str) -> str:
    """Without its case, spaces and signs."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


@functools.cache
def known_games() -> dict[str, str]:
    from envpool.atari.registration import atari_game_list

    return {
        plain_name(rom): "".join(map(str.capitalize, rom.split("_"))) for rom in atari_game_list
    }


def canonical_game(name: str) -> str:
    """`space_invaders` and `ALE/SpaceInvaders-v5` give `SpaceInvaders`."""
    key = plain_name(
        re.sub(r"(?i)^ale/|(-ram)?(noframeskip|deterministic)?(-v\d+)?$", "", name.strip())
    )
    games = known_games()
    if key in games:
        return games[key]
    nearest = [games[k] for k in difflib.get_close_matches(key, games, n=3, cutoff=0.6)]
    hint = f"Did you mean {' or '.join(nearest)}?" if nearest else "Use a name such as Alien."
    raise ValueError(f"no such Atari game. {hint}")


@functools.lru_cache(8)
def console(game: str) -> Any:
    """ALE's own interface to the game, which tells what EnvPool does not."""
    import ale_py
    from envpool.atari.registration import atari_game_list, atari_rom_path

    rom = next(rom for rom in atari_game_list if plain_name(rom) == plain_name(game))
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.loadROM(f"{atari_rom_path}/{rom}.bin")
    return ale


def action_names(game: str, full: bool = False) -> tuple[str, ...]:
    """() if the game is not Atari."""
    if plain_name(game) not in known_games():
        return ()
    actions = console(game).getLegalActionSet() if full else console(game).getMinimalActionSet()
    return tuple(action.name for action in actions)
