import os

import ale_py
import cv2
import numpy as np
import pytest
from ale_py import roms

from dar_jax import UserError
from dar_jax.envs.atari import Atari
from dar_jax.training import seeds


class Reference:
    """One game on ale-py, a frame at a time."""

    def __init__(self, rom, limit):
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale, self.limit = ale_py.ALEInterface(), limit
        self.ale.setFloat("repeat_action_probability", 0)
        self.ale.loadROM(str(roms.get_rom_path(rom)))
        self.reset()

    def reset(self):
        self.ale.reset_game()
        self.ale.act(0)
        self.screens, self.elapsed = [self.ale.getScreenGrayscale()], 0

    def frame(self):
        return cv2.resize(np.max(self.screens[-2:], axis=0), (84, 84), interpolation=cv2.INTER_AREA)

    def step(self, action, repeat, tick):
        score, lives = 0, self.ale.lives()
        for frame in range(1, repeat + 1):
            score += self.ale.act(self.ale.getMinimalActionSet()[action])
            self.screens = [self.screens[-1], self.ale.getScreenGrayscale()]
            self.elapsed += 1
            lost, over = self.ale.lives() < lives, self.ale.game_over()
            if over or self.elapsed == self.limit or (lost and frame % tick == 0):
                break
        late = self.elapsed == self.limit and not over
        if over or late:
            self.reset()
        return score, lost, over, late


@pytest.mark.parametrize(
    "rom, repeats, tick, limit, decisions",
    [
        ("space_invaders", (4, 20), 4, 108_000, 260),
        ("breakout", (2, 6), 2, 108_000, 250),
        ("alien", (3, 15), 1, 1_000, 130),
        ("breakout", (1, 4, 20), 1, 108_000, 120),
        ("seaquest", (180,), 4, 1_000, 10),
    ],
)
def test_it_matches_a_slow_ale_py_reference(rom, repeats, tick, limit, decisions):
    settings = Atari(game=rom, max_noop_frames=1, max_episode_frames=limit)
    env, rng = settings.make(repeats, [1, 2], training=True), np.random.default_rng(0)
    references = [Reference(rom, limit) for _ in range(2)]
    screen, endings = env.reset(), 0
    for _ in range(decisions):
        for i, reference in enumerate(references):
            np.testing.assert_array_equal(env.emulator.ram[i], reference.ale.getRAM())
            # Builds of OpenCV round differently.
            assert np.abs(screen.frame[i].astype(int) - reference.frame()).max() <= 1
        action, repeat = rng.integers(settings.shapes()[0], size=2), rng.choice(repeats, 2)
        outcome, screen = env.step(action, repeat)
        for i, reference in enumerate(references):
            facts = (
                outcome.rewards[i].sum(),
                outcome.life_lost[i],
                outcome.game_over[i],
                outcome.truncated[i],
            )
            assert facts == reference.step(action[i], repeat[i], tick)
        endings += screen.first.sum()
    assert endings


def test_one_repeat_of_20_is_five_of_4_whatever_the_neighbours_do():
    settings, rng = Atari(game="Alien", sticky_actions=0.25), np.random.default_rng(0)
    long, short = settings.make((4, 20), [7, 8], False), settings.make((4,), [7], False)
    long.reset(), short.reset()
    for action in rng.integers(18, size=30):
        outcome, screen = long.step(np.array([action, 3]), np.array([20, rng.choice([0, 4, 20])]))
        parts = [short.step(np.array([action]), np.array([4])) for _ in range(5)]
        assert outcome.rewards[0].tolist() == [part.rewards[0, 0] for part, _ in parts]
        np.testing.assert_array_equal(screen.frame[0], parts[-1][1].frame[0])
        np.testing.assert_array_equal(long.emulator.ram[0], short.emulator.ram[0])


@pytest.mark.parametrize("repeat", [3, 6, 4, 180])
def test_the_time_limit_is_the_same_number_of_frames_for_every_repeat(repeat):
    env = Atari(game="Pong", max_episode_frames=250).make((repeat,), [0], True)
    env.reset()
    frames = []
    while not frames or not outcome.truncated[0]:  # noqa: F821
        outcome, _ = env.step(np.array([0]), np.array([repeat]))
        frames.append(outcome.frames[0])
    assert sum(frames) == 252


def test_emulator_seeds_are_disjoint_across_seeds_uses_and_resumes():
    lists = [
        seeds.game_seeds(s, use, at, 64)
        for s in range(5)
        for use in seeds.Use
        for at in (0, 64, 6400)
    ]
    assert len({seed for listed in lists for seed in listed}) == 64 * len(lists)
    assert Atari().emulator(4, lists[0][:2]).pool.config["env_seed"] == lists[0][:2]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Linux only")
def test_threads_never_exceed_the_cpus_that_the_process_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert Atari().emulator(4, range(3)).pool.config["num_threads"] == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_every_spelling_names_the_game():
    for name in (
        "space_invaders",
        " Space Invaders ",
        "ALE/SpaceInvaders-v5",
        "SpaceInvadersNoFrameskip-v4",
        "SPACE-INVADERS",
    ):
        assert Atari(game=name).game == "SpaceInvaders"
    assert Atari(game="Q*bert").game == "Qbert"
    assert Atari(game="Ms. Pac-Man").game == "MsPacman"
    with pytest.raises(UserError, match=r"--game=Seequest.*Did you mean Seaquest"):
        Atari(game="Seequest")


@pytest.mark.parametrize(
    "game, rom", [("AirRaid", "air_raid"), ("Pooyan", "pooyan"), ("Alien", "alien")]
)
def test_a_game_that_is_taller_than_envpool_shows_says_so(game, rom):
    ale = ale_py.ALEInterface()
    ale.loadROM(roms.get_rom_path(rom))
    rows = ale.getScreenDims()[0]
    assert [f"{rows} rows" in text for text in Atari(game=game).caveats()] == [True] * (rows > 210)


@pytest.mark.parametrize(
    "options", [dict(mode=8), dict(difficulty=1), dict(full_action_space=True)]
)
def test_modes_difficulties_and_action_sets_are_ales(options):
    def ours(**options):
        env = Atari(game="Breakout", max_noop_frames=1, **options).make((4,), [0], False)
        env.reset()
        env.step(np.array([3]), np.array([4]))
        return env.emulator

    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", 0)
    ale.loadROM(roms.get_rom_path("breakout"))
    ale.setMode(options.get("mode", 0))
    ale.setDifficulty(options.get("difficulty", 0))
    actions = (
        ale.getLegalActionSet() if "full_action_space" in options else ale.getMinimalActionSet()
    )
    changed, plain = ours(**options), ours()
    assert changed.num_actions == len(actions) == Atari(game="Breakout", **options).shapes()[0]
    assert (changed.screens != plain.screens).any() or (changed.ram != plain.ram).any()


@pytest.mark.parametrize(
    "options, cause",
    [
        (dict(mode=3), "only 0,4,8"),
        (dict(difficulty=2), "only 0,1"),
        (dict(max_noop_frames=0), "use 1"),
    ],
)
def test_what_would_crash_envpool_is_refused(options, cause):
    with pytest.raises(UserError, match=f"--{next(iter(options))}.*{cause}"):
        Atari(game="Breakout", **options)
