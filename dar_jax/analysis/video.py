"""Films one game in colour at 60 frames a second, captioned with the action and repeat in force."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import cv2
import imageio_ffmpeg
import numpy as np

from dar_jax.core import UserError
from dar_jax.envs.atari import NATIVE_SHAPE, Atari
from dar_jax.envs.games import GYMNASIUM, action_names
from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.envs.tasks import Task
from dar_jax.envs.watch import Watched
from dar_jax.settings import EnvSettings
from dar_jax.storage import archive
from dar_jax.training import evaluation, seeds
from dar_jax.training.display import Ticker
from dar_jax.training.player import Player
from dar_jax.training.scoring import Scorer

FRAMES_PER_SECOND = 60
WIDTH, HEIGHT, CAPTION = 3 * NATIVE_SHAPE[1], 2 * NATIVE_SHAPE[0], 60
SHORT, LONG = (120, 190, 255), (255, 170, 40)


class _Camera:
    """An emulator that keeps the colour screen of every frame that it runs."""

    num_envs, tick_frames = 1, 1

    def __init__(self, settings: Atari | Task, seed: int):
        self._atari = isinstance(settings, Atari)
        self._emulator: Any = (
            settings.emulator(1, [seed])
            if isinstance(settings, Atari)
            else settings.simulator([seed], filmed=True)
        )
        self.num_actions = self._emulator.num_actions
        self._previous = np.zeros((*NATIVE_SHAPE, 3), np.uint8)
        self.screens: list[np.ndarray] = []

    def reset(self, ids: np.ndarray) -> Tick:
        return self._emulator.reset(ids)

    def frames(self, ids: np.ndarray) -> np.ndarray:
        return self._emulator.frames(ids)

    def step(self, action: np.ndarray, ids: np.ndarray) -> Tick:
        tick, screen = self._emulator.step(action, ids), self._emulator.render()
        # Many of Atari's sprites flicker.
        self.screens.append(np.maximum(screen, self._previous) if self._atari else screen)
        self._previous = screen
        return tick


def require_camera(game: EnvSettings) -> Atari | Task:
    """Refuses a game that cannot be drawn."""
    if isinstance(game, Atari):
        return game
    if not isinstance(game, Task):
        raise UserError(f"--video: {game.game} has no picture to film.")
    try:
        if game.game.startswith(GYMNASIUM):
            _first_picture(game)
        else:  # MuJoCo aborts a process that has no OpenGL, so another one tries first.
            code = f"from {__name__} import _first_picture, Task; _first_picture({game!r})"
            subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    except subprocess.CalledProcessError as error:
        said = (error.stderr.strip() or "MuJoCo needs OpenGL, such as Mesa's EGL.").splitlines()[-1]
        raise UserError(f"--video: {game.game} cannot be drawn here: {said}") from None
    except Exception as error:  # The user's own environment may raise anything.
        raise UserError(f"--video: {game.game} cannot be drawn here: {error!r}") from error
    return game


def _first_picture(game: Task) -> None:
    simulator = game.simulator([0], filmed=True)
    simulator.reset(np.zeros(1, np.int32))
    if simulator.render().ndim != 3:
        raise ValueError("it has no rgb_array mode.")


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


@contextlib.contextmanager
def _encoder(path: Path) -> Iterator[IO[bytes]]:
    """Takes pictures' bytes. The MP4 file takes the place of `path` whole or not at all."""
    with archive.replacing(path) as file, tempfile.TemporaryFile() as log:
        source = (
            f"-f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT + CAPTION} -r {FRAMES_PER_SECOND} -i -"
        )
        options = f"-y -v error {source} -vcodec libx264 -preset veryfast -pix_fmt yuv420p -f mp4"
        command = [imageio_ffmpeg.get_ffmpeg_exe(), *options.split(), f"file:{file.name}"]
        with (
            contextlib.suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as ffmpeg,
        ):
            assert ffmpeg.stdin
            yield ffmpeg.stdin
        # ffmpeg may exit with 0 when it could not write the file's end, so read what it said too.
        if ffmpeg.wait() or log.tell():
            log.seek(0)
            said = log.readline().decode(errors="replace").strip()
            raise OSError(said or f"ffmpeg ended with status {ffmpeg.returncode}")


def film(scorer: Scorer, path: Path, epsilon: float | None = None) -> float:
    """Writes an MP4 file, and returns the game's score."""
    experiment, stack = scorer.experiment, scorer.evaluator.stack
    game = require_camera(experiment.env)
    origin, repeats = (experiment.run.seed, seeds.Use.FINAL_TEST, 1), experiment.agent.repeats
    camera, actions = _Camera(game, seeds.game_seeds(*origin, 1)[0]), stack.spec.num_actions
    names = (
        action_names(game.game, game.full_action_space)
        if isinstance(game, Atari)
        else tuple("Held" if stack.spec.action_size else f"Action {k}" for k in range(actions))
    )
    games = evaluation.forced(
        experiment, scorer.force_repeat, lambda x: RepeatEnv(camera, x, False)
    )
    env = Watched(games, game.stall_frames)
    player, act = (
        Player(stack, env, seeds.key(*origin)),
        evaluation.actor(stack, scorer.policy(epsilon)),
    )
    score, frames, ended, report = 0.0, 0, False, Ticker("Filming", sys.stderr)
    with _encoder(Path(path)) as encoder:
        while not ended:
            due, output = player.observation.new_life[0], int(player.choose(act).output[0])
            if due if scorer.force_repeat else output >= 0:
                (index, action), run = divmod(output, len(names)), 0
                repeat = scorer.force_repeat or repeats[index]
            outcome = player.play()
            for screen in camera.screens:
                run, frames = run + 1, frames + 1
                encoder.write(picture(screen, names[action], repeat, run, (*repeats, repeat)).data)
            camera.screens.clear()
            score, ended = score + float(outcome.rewards.sum()), bool(player.observation.first[0])
            report(f"{frames / FRAMES_PER_SECOND:,.0f} s of play, score {score:,.0f}")
    return score
