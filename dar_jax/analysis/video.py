"""Films one game in colour at its real speed, captioned with the action and repeat in force."""

import contextlib
import os
from pathlib import Path

import cv2
import imageio_ffmpeg
import numpy as np

from dar_jax.envs.atari import NATIVE_SHAPE, Atari
from dar_jax.envs.games import action_names
from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.training import archive, seeds
from dar_jax.training.player import Player
from dar_jax.training.scoring import Scorer

FRAMES_PER_SECOND = 60
WIDTH, HEIGHT, CAPTION = 3 * NATIVE_SHAPE[1], 2 * NATIVE_SHAPE[0], 60
SHORT, LONG = (120, 190, 255), (255, 170, 40)


class _Camera:
    """An emulator that keeps the colour screen of every frame that it runs."""

    num_envs, tick_frames = 1, 1

    def __init__(self, settings: Atari, seed: int):
        self._emulator = settings.emulator(1, [seed])
        self.num_actions = self._emulator.num_actions
        self._previous = np.zeros((*NATIVE_SHAPE, 3), np.uint8)
        self.screens: list[np.ndarray] = []

    def reset(self, ids: np.ndarray) -> Tick:
        return self._emulator.reset(ids)

    def frames(self, ids: np.ndarray) -> np.ndarray:
        return self._emulator.frames(ids)

    def step(self, action: np.ndarray, ids: np.ndarray) -> Tick:
        tick, screen = self._emulator.step(action, ids), self._emulator.pool.render()[0]
        self.screens.append(np.maximum(screen, self._previous))  # Many sprites flicker.
        self._previous = screen
        return tick


def picture(
    screen: np.ndarray, action: str, repeat: int, run: int, repeats: tuple[int, ...]
) -> np.ndarray:
    """The bar's outline is as long as the repeat, and fills as its frames run."""
    image = np.zeros((HEIGHT + CAPTION, WIDTH, 3), np.uint8)
    image[:HEIGHT] = cv2.resize(screen, (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)
    colour, scale = LONG if repeat > min(repeats) else SHORT, (WIDTH - 24) / max(repeats)
    cv2.putText(
        image,
        f"{action} for {repeat} frames",
        (12, HEIGHT + 24),
        cv2.FONT_HERSHEY_SIMPLEX,
        0.7,
        colour,
        1,
        cv2.LINE_AA,
    )
    for frames, thickness in ((repeat, 1), (run, cv2.FILLED)):
        cv2.rectangle(
            image, (12, HEIGHT + 36), (12 + round(frames * scale), HEIGHT + 50), colour, thickness
        )
    return image


def film(scorer: Scorer, path: Path, epsilon: float | None = None) -> float:
    """Writes an MP4 file, and returns the game's score."""
    experiment, policy = scorer.experiment, scorer.policy(epsilon)
    assert isinstance(experiment.env, Atari)
    origin, repeats = (experiment.run.seed, seeds.Use.FINAL_TEST, 1), experiment.agent.repeats
    camera, names = (
        _Camera(experiment.env, seeds.game_seeds(*origin, 1)[0]),
        action_names(experiment.env.game),
    )
    player = Player(scorer.agent, RepeatEnv(camera, repeats, False), seeds.key(*origin))
    options = dict(fps=FRAMES_PER_SECOND, output_params=["-preset", "veryfast", "-f", "mp4"])
    # Shielding ffmpeg from Ctrl-C takes a fork, which is unsafe beside JAX's threads.
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
    score, ended = 0.0, False
    with (
        archive.writing(path),
        contextlib.closing(
            imageio_ffmpeg.write_frames(str(path.absolute()), (WIDTH, HEIGHT + CAPTION), **options)
        ) as writer,
    ):
        writer.send(None)
        while not ended:
            if (output := int(player.choose(policy).output[0])) >= 0:
                (index, action), run = divmod(output, len(names)), 0
            outcome = player.play()
            for screen in camera.screens:
                run += 1
                writer.send(picture(screen, names[action], repeats[index], run, repeats))
            camera.screens.clear()
            score, ended = score + float(outcome.rewards.sum()), bool(player.screen.first[0])
    return score
