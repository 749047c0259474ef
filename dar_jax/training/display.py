"""What a run prints: a bar on a terminal or in a notebook, and plain lines elsewhere."""

import sys
import time
from pathlib import Path

from tqdm.auto import tqdm

from dar_jax.core import Metrics
from dar_jax.settings import show
from dar_jax.training.experiment import Experiment
from dar_jax.training.trainer import Progress, share_spent

PLAIN_SECONDS = 30


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}"


class Display:
    def __init__(self, experiment: Experiment, folder: Path, progress: Progress, quiet: bool):
        self._run, self._progress, self._quiet = experiment.run, progress, quiet
        self._start = self._shown = time.monotonic()
        self._first_share = share_spent(self._run, vars(progress))
        self._first = progress.decisions, progress.frames, progress.train_seconds
        shown = experiment.protocol() | {
            "life_is_terminal": experiment.env.life_is_terminal,
            "repeats": experiment.agent.repeats,
            "discount_per": experiment.agent.discount_per,
        }
        self.say(f"{experiment.name} ({experiment.preset}) on {experiment.env.game}, in {folder}")
        self.say("Protocol: " + " ".join(f"{name}={show(value)}" for name, value in shown.items()))
        if progress.decisions:
            self.say(f"Resuming at {progress.decisions:,} decisions.")
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        self._bar = tqdm(
            total=1, bar_format=layout, dynamic_ncols=True, disable=quiet or not interactive
        )

    def say(self, line: str) -> None:
        if not self._quiet:
            tqdm.write(line)
            sys.stdout.flush()

    def advance(self) -> None:
        now = time.monotonic()
        if now - self._shown < (PLAIN_SECONDS if self._bar.disable else 0.5):
            return
        self._shown, progress = now, self._progress
        share = min(share_spent(self._run, vars(progress)), 1)
        left = (now - self._start) * (1 - share) / max(share - self._first_share, 1e-9)
        decisions, frames, seconds = self._first
        seconds = progress.train_seconds - seconds
        latest = progress.rows[-1]
        score = latest["train_score" if latest["eval_score"] is None else "eval_score"]
        text = (
            f"{progress.decisions:,} decisions, "
            f"{(progress.decisions - decisions) / seconds:,.0f}/s, "
            f"{(progress.frames - frames) / seconds:,.0f} frames/s, "
            f"{tqdm.format_interval(left)} left, score {_score(score)}"
        )
        if self._bar.disable:
            self.say(f"{share:4.0%} {text}")
        else:
            self._bar.n = share
            self._bar.set_description_str(text)

    def epoch(self, row: Metrics) -> None:
        long = "" if row["long_fraction"] is None else f", {row['long_fraction']:.0%} long"
        self.say(
            f"Epoch {row['epoch']}: {row['decisions']:,} decisions, {row['frames']:,} frames, "
            f"train {_score(row['train_score'])}, "
            f"eval {_score(row['eval_score'])} over {row['eval_episodes']} games{long}"
        )
        if row.get("status"):
            self.say(f"  {row['status']}")

    def close(self) -> None:
        self._bar.n = min(share_spent(self._run, vars(self._progress)), 1)
        self._bar.close()
