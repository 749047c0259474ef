"""The names of EnvPool's Atari games, however they are spelt."""

import difflib
import functools
import re


def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


@functools.cache
def known_games() -> dict[str, str]:
    from envpool.atari.registration import atari_game_list

    return {_key(rom): "".join(map(str.capitalize, rom.split("_"))) for rom in atari_game_list}


def canonical_game(name: str) -> str:
    """`space_invaders` and `ALE/SpaceInvaders-v5` give `SpaceInvaders`."""
    key = _key(re.sub(r"(?i)^ale/|(-ram)?(noframeskip|deterministic)?(-v\d+)?$", "", name.strip()))
    games = known_games()
    if key in games:
        return games[key]
    nearest = [games[k] for k in difflib.get_close_matches(key, games, n=3, cutoff=0.6)]
    hint = f"Did you mean {' or '.join(nearest)}?" if nearest else "Use a name such as Alien."
    raise ValueError(f"no such Atari game. {hint}")
