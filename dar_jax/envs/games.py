"""The names of EnvPool's Atari games and other tasks, however they are spelt."""

import difflib
import functools
import re
from typing import Any

GYMNASIUM = "gymnasium:"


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
    games = {_unversioned(task): task for task in known_tasks()} | games
    nearest = [games[k] for k in difflib.get_close_matches(key, games, n=3, cutoff=0.6)]
    hint = f"Did you mean {' or '.join(nearest)}?" if nearest else "Use a name such as Alien."
    raise ValueError(f"no such Atari game or EnvPool task. {hint}")


@functools.cache
def known_tasks() -> dict[str, str]:
    """The package of each of EnvPool's other tasks, the latest versions last."""
    from envpool.registration import registry

    packages = {name: spec[0] for name, spec in sorted(registry.specs.items())}
    return {name: package for name, package in packages.items() if package != "envpool.atari"}


def _unversioned(name: str) -> str:
    return plain_name(re.sub(r"(?i)-v\d+$", "", name))


def task_name(name: str) -> str | None:
    """`cartpole` gives `CartPole-v1`. A name that Atari has too needs its version."""
    name = name.strip()
    if name.lower().startswith(GYMNASIUM):
        return GYMNASIUM + name[len(GYMNASIUM) :].strip()
    key = plain_name(name)
    return None if key in known_games() else _task_spellings().get(key)


@functools.cache
def _task_spellings() -> dict[str, str]:
    return {key(task): task for key in (_unversioned, plain_name) for task in known_tasks()}


def canonical_task(name: str) -> str:
    if task := task_name(name):
        return task
    raise ValueError(f"{canonical_game(name)} is an Atari game; use dar_jax.envs.atari.Atari.")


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
