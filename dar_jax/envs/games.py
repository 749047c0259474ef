"""The names of EnvPool's Atari games, however they are spelt."""

import difflib
import functools
import re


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


@functools.cache
def action_names(game: str) -> tuple[str, ...]:
    """The game's minimal action set, which EnvPool does not name; () if it is not Atari."""
    import ale_py
    from envpool.atari.registration import atari_game_list, atari_rom_path

    roms = [rom for rom in atari_game_list if plain_name(rom) == plain_name(game)]
    if not roms:
        return ()
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.loadROM(f"{atari_rom_path}/{roms[0]}.bin")
    return tuple(action.name for action in ale.getMinimalActionSet())
