"""Plays a saved policy. The last line of output is JSON.

python -m experiments.evaluate --workdir=runs/dfdqn-Alien-quick-seed0 --episodes=30
"""

import dataclasses
import json

from dar_jax import Run, UserError, experiment
from dar_jax.settings import Settings, setting
from dar_jax.training import cli, scoring

PROTOCOL = ("seed", "force_repeat", *experiment.PROTOCOL)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    workdir: str | None = setting(None, "The run folder.")
    checkpoint: str | None = setting(
        None, "By default, the one that the agent's paper scores.", choices=("best", "last")
    )
    episodes: int = setting(30, "Whole games to play.", low=1, high=100_000)
    epsilon: float | None = setting(
        None, "In place of the run's evaluation epsilon.", low=0, high=1
    )
    seed: int | None = setting(None, "In place of the run's seed.", low=0, high=2**32 - 1)
    sticky_actions: float | None = setting(None, "In place of the run's.", low=0, high=1)
    mode: int | None = setting(None, "In place of the run's game mode.")
    difficulty: int | None = setting(None, "In place of the run's.")
    max_episode_frames: int | None = setting(None, "In place of the run's time limit.")
    max_noop_frames: int | None = setting(None, "In place of the run's.")
    stall_frames: int | None = setting(None, "In place of the run's limit on a stalled game.")
    force_repeat: int | None = setting(
        None, "Run every action for this many frames.", low=1, high=3600
    )
    video: str | None = setting(None, "Also film one more game into this MP4 file.")


def main(options: Options) -> None:
    run = Run(cli.required("workdir", options.workdir))
    if options.video and not options.video.lower().endswith(".mp4"):
        raise UserError(f"--video={options.video}: name a file that ends in .mp4.")
    protocol = {k: v for k, v in options.values().items() if k in PROTOCOL and v is not None}
    scorer = scoring.Scorer(run, options.checkpoint, options.episodes, **protocol)
    path = cli.output_file(options.video)
    filmed = {}
    if path:  # First, so that a game with no picture is refused at once.
        from dar_jax.analysis import video

        filmed["video_score"] = video.film(scorer, path, options.epsilon)
    print(json.dumps(scorer.summary(scorer.play(options.epsilon), options.epsilon) | filmed))


if __name__ == "__main__":
    cli.tool(Options, main)
