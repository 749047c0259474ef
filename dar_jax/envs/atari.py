"""Atari on EnvPool, with every wrapper that would hide a fact turned off."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import joblib
import numpy as np

from dar_jax.core import BASE_FRAMES, UserError
from dar_jax.envs import games, tasks
from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.parsing import show
from dar_jax.settings import EnvSettings, setting, tick_frames

NATIVE_SHAPE = (210, 160)
LEVEL_ADDRESS = {"Qbert": 99}
"""Where a game's RAM holds its level."""

TALL_GAMES = {"Carnival": 214, "Pooyan": 220, "JourneyEscape": 230} | dict.fromkeys(
    [
        "Adventure",
        "AirRaid",
        "KeystoneKapers",
        "KingKong",
        "Klax",
        "LaserGates",
        "MrDo",
        "Pacman",
        "SirLancelot",
        "SpaceWar",
    ],
    250,
)
"""The rows of each screen that is taller than what EnvPool reads."""


def _at_least_one(frames: int) -> int:
    if frames < 1:  # With none, EnvPool crashes.
        raise ValueError(
            "EnvPool always idles for a frame; use 1, which makes every start the same."
        )
    return frames


@dataclasses.dataclass(frozen=True, kw_only=True)
class Atari(EnvSettings):
    """The game and the protocol that it is played under. The defaults are DQN's."""

    game: str = setting(
        "Seaquest",
        "An Atari game, any other EnvPool task, or gymnasium:ID.",
        clean=games.canonical_game,
    )
    sticky_actions: float = setting(
        0.0, "The chance, at each frame, that the previous button stays down.", low=0, high=1
    )
    max_noop_frames: int = setting(
        30, "A game starts with 1 to this many idle frames.", high=1000, clean=_at_least_one
    )
    max_episode_frames: int = setting(
        108_000, "The time limit of a game, rounded up to a multiple of 4.", low=1, high=2**30
    )
    frame_size: int = setting(84, "Height and width of a frame.", low=8, high=160)
    mode: int | None = setting(None, "ALE's game mode; by default, the game's first.", low=0)
    difficulty: int | None = setting(None, "ALE's difficulty; by default, the game's first.", low=0)
    full_action_space: bool = setting(False, "All 18 actions, in place of the game's minimal set.")

    def __post_init__(self) -> None:
        super().__post_init__()
        # EnvPool aborts the process on a value that the game lacks.
        for name, offers in (
            ("mode", "getAvailableModes"),
            ("difficulty", "getAvailableDifficulties"),
        ):
            if (value := getattr(self, name)) is not None:
                offered = getattr(games.console(self.game), offers)()
                if value not in offered:
                    raise UserError(f"--{name}={value}: {self.game} has only {show(offered)}.")

    def task(self, game: Any) -> tasks.Task | None:
        return tasks.Task(game=game) if type(self) is Atari and games.task_name(str(game)) else None

    def caveats(self) -> list[str]:
        text = (
            "Note: EnvPool shows only the top {} of {}'s {} rows, so the agent cannot see the rest."
        )
        rows = TALL_GAMES.get(self.game)
        return [text.format(NATIVE_SHAPE[0], self.game, rows)] if rows else []

    def shapes(self) -> tuple[int, tuple[int, int]]:
        return _num_actions(self.game, self.full_action_space), (self.frame_size, self.frame_size)

    def emulator(self, tick: int, seeds: Sequence[int]) -> "AtariEmulator":
        # EnvPool pools only within a tick, and pooling must come before resizing.
        return (NativeEmulator if tick == 1 else AtariEmulator)(self, tick, seeds)

    def make(self, repeats: Sequence[int], seeds: Sequence[int], training: bool) -> RepeatEnv:
        emulator = self.emulator(tick_frames(repeats), seeds)
        return RepeatEnv(emulator, repeats, training and self.life_is_terminal)


@functools.cache
def _num_actions(game: str, full: bool) -> int:
    import envpool

    return int(envpool.make_spec(f"{game}-v5", full_action_space=full).gymnasium_action_space.n)


class AtariEmulator:
    """An `Emulator` whose frames EnvPool pools and resizes."""

    def __init__(self, settings: Atari, tick: int, seeds: Sequence[int], **options: Any):
        import envpool

        self.num_envs, self.tick_frames = len(seeds), tick
        self.size = settings.frame_size
        self.pool: Any = envpool.make_gymnasium(
            f"{settings.game}-v5",
            num_envs=self.num_envs,
            # EnvPool's default counts the machine's CPUs, not those that this process may use.
            num_threads=min(self.num_envs, joblib.cpu_count()),
            env_seed=[int(seed) for seed in seeds],
            frame_skip=tick,
            stack_num=1,
            episodic_life=False,
            use_fire_reset=False,
            reward_clip=False,
            noop_max=settings.max_noop_frames,
            repeat_action_probability=settings.sticky_actions,
            max_episode_steps=math.ceil(settings.max_episode_frames / BASE_FRAMES)
            * BASE_FRAMES
            // tick,
            mode=-1 if settings.mode is None else settings.mode,
            difficulty=-1 if settings.difficulty is None else settings.difficulty,
            full_action_space=settings.full_action_space,
            render_mode="rgb_array",
            **{"img_height": self.size, "img_width": self.size, **options},
        )
        self.num_actions = int(self.pool.single_action_space.n)
        self._level_address = LEVEL_ADDRESS.get(settings.game)
        shape = self.pool.single_observation_space.shape
        self.screens = np.zeros((self.num_envs, *shape), np.uint8)
        self.ram = np.zeros((self.num_envs, 128), np.uint8)

    def reset(self, ids: np.ndarray) -> Tick:
        screens, info = self.pool.reset(ids)
        return self._tick(ids, screens, np.zeros(len(ids), bool), info)

    def step(self, action: np.ndarray, ids: np.ndarray) -> Tick:
        screens, _, _, out_of_time, info = self.pool.step(action, ids)
        return self._tick(ids, screens, out_of_time, info)

    def frames(self, ids: np.ndarray) -> np.ndarray:
        return self.screens[ids, 0]

    def render(self) -> np.ndarray:
        """The first game, in colour."""
        return self.pool.render()[0]

    def _tick(
        self, ids: np.ndarray, screens: np.ndarray, out_of_time: np.ndarray, info: Any
    ) -> Tick:
        self.screens[ids], self.ram[ids] = screens, info["ram"]
        address = self._level_address
        level = np.zeros(len(ids), np.int32) if address is None else info["ram"][:, address]
        return Tick(info["reward"], info["lives"], info["terminated"] > 0, out_of_time, level)


class NativeEmulator(AtariEmulator):
    """An `Emulator` that takes full-size screens, and pools and resizes them itself."""

    def __init__(self, settings: Atari, tick: int, seeds: Sequence[int], **options: Any):
        height, width = NATIVE_SHAPE
        super().__init__(settings, tick, seeds, img_height=height, img_width=width, **options)
        self._previous = np.zeros_like(self.screens)

    def reset(self, ids: np.ndarray) -> Tick:
        self._previous[ids] = 0
        return super().reset(ids)

    def step(self, action: np.ndarray, ids: np.ndarray) -> Tick:
        if self.tick_frames == 1:
            self._previous[ids] = self.screens[ids]
        return super().step(action, ids)

    def native(self, ids: np.ndarray) -> np.ndarray:
        return np.maximum(self.screens[ids, 0], self._previous[ids, 0])

    def frames(self, ids: np.ndarray) -> np.ndarray:
        import cv2

        size = (self.size, self.size)
        return np.stack(
            [cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in self.native(ids)]
        )
