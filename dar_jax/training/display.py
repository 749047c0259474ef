"""What a run prints: a bar on a terminal or in a notebook, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

from tqdm.auto import tqdm

from dar_jax.core import Metrics
from dar_jax.experiment import Experiment
from dar_jax.parsing import show
from dar_jax.settings import describe_budget
from dar_jax.storage.history import History

PLAIN_SECONDS = 30
EVALUATION_SECONDS = 5


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}"


def games_played(row: Metrics, prefix: str) -> str:
    """Such as `8 games (7 distinct, 1 stalled)`."""
    games, distinct, stalled = (row[f"{prefix}{n}episodes"] for n in ("", "distinct_", "stalled_"))
    notes = f"{distinct} distinct" + f", {stalled} stalled" * (stalled > 0)
    return f"{games} games" + f" ({notes})" * (games > 0)


class Ticker:
    """Prints how far a task has come, if it takes a while."""

    def __init__(self, task: str, file: TextIO | None = None):
        self._task, self._file, self._wait = task, file, EVALUATION_SECONDS
        self._shown = time.monotonic()

    def __call__(self, text: str) -> None:
        if time.monotonic() - self._shown >= self._wait:
            self._shown, self._wait = time.monotonic(), min(2 * self._wait, PLAIN_SECONDS)
            print(f"{self._task}: {text}", file=self._file, flush=True)


class Display:
    def __init__(self, experiment: Experiment, history: History, quiet: bool, label: str = ""):
        """Runs that train together have a label each, and no bar."""
        self._experiment, self._history, self._quiet = experiment, history, quiet
        self._label, self._shown = label and f"[{label}] ", time.monotonic()
        self._first = history.decisions, history.frames, history.train_seconds, self._share()
        self._evaluation_seconds = 0.0
        interactive = (sys.stderr.isatty() or "ipykernel" in sys.modules) and not label
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        self._bar = tqdm(
            total=1,
            bar_format=layout,
            dynamic_ncols=True,
            miniters=0,
            disable=quiet or not interactive,
        )

    def _share(self) -> float:
        return min(self._history.spent(self._experiment.run.limits()), 1)

    def start(self, folder: Path, notices: Sequence[str]) -> None:
        experiment = self._experiment
        shown = experiment.protocol() | {
            "life_is_terminal": experiment.env.life_is_terminal,
            "repeats": experiment.agent.repeats,
            "discount_per": experiment.agent.discount_per,
        }
        title = f"{experiment.name} ({experiment.preset}) on {experiment.env.game}"
        budget = describe_budget(experiment.run.limits())
        self.say(f"{title} for {budget}, in {folder}")
        self.say("Protocol: " + " ".join(f"{name}={show(value)}" for name, value in shown.items()))
        if self._history.decisions:
            self.say(f"Resuming at {self._history.decisions:,} decisions.")
        for notice in (*experiment.env.caveats(), *notices):
            self.say(notice)

    def say(self, line: str) -> None:
        if not self._quiet:
            tqdm.write(self._label + line)
            sys.stdout.flush()

    def seconds_left(self) -> float:
        """Training at its rate so far, and the evaluations to come at the latest one's length."""
        history, share = self._history, self._share()
        decisions, _, seconds, first_share = self._first
        times_more = (1 - share) / max(share - first_share, 1e-9)
        period = self._experiment.run.epoch_decisions
        to_go = (history.decisions - decisions) * times_more + history.decisions % period
        evaluations = -(-to_go // period) * self._evaluation_seconds
        return (history.train_seconds - seconds) * times_more + evaluations

    def advance(self) -> None:
        now, history = time.monotonic(), self._history
        if now - self._shown < (PLAIN_SECONDS if self._bar.disable else 0.5):
            return
        self._shown, (decisions, frames, seconds, _) = now, self._first
        seconds, latest = history.train_seconds - seconds, history.rows[-1]
        score = latest["train_score" if latest["eval_score"] is None else "eval_score"]
        text = (
            f"{history.decisions:,} decisions, {(history.decisions - decisions) / seconds:,.0f}/s, "
            f"{(history.frames - frames) / seconds:,.0f} frames/s, "
            f"{tqdm.format_interval(self.seconds_left())} left, score {_score(score)}"
        )
        if self._bar.disable:
            self.say(f"{self._share():4.0%} {text}")
        else:
            self._bar.n = self._share()
            self._bar.set_description_str(text)

    def evaluating(self) -> Callable[[str], None]:
        def caption(text: str) -> None:
            self._bar.set_description_str(f"Evaluating: {text}", refresh=False)
            self._bar.update(0)

        plain = self._bar.disable and not self._quiet
        return Ticker(f"{self._label}Evaluating") if plain else caption

    def epoch(self, row: Metrics, seconds: float) -> None:
        """`seconds` is how long its evaluation took."""
        self._shown = time.monotonic()
        if row["epoch"]:  # The first compiles, and an untrained policy's games are not typical.
            self._evaluation_seconds = seconds
        long = "" if row["long_fraction"] is None else f", {row['long_fraction']:.0%} long"
        self.say(
            f"Epoch {row['epoch']}: {row['decisions']:,} decisions, {row['frames']:,} frames, "
            f"train {_score(row['train_score'])}, "
            f"eval {_score(row['eval_score'])} over {games_played(row, 'eval_')}{long}"
        )
        if row.get("status"):
            self.say(f"  {row['status']}")
        if row.get("final_episodes"):
            bounds = " to ".join(map(_score, row["final_interval"] or ()))
            self.say(
                f"Finished. The policy of epoch {row['final_epoch']} scores "
                f"{_score(row['final_score'])} on fresh games: {games_played(row, 'final_')}"
                + (f", 95% interval {bounds}." if bounds else ".")
            )

    def close(self) -> None:
        self._bar.n = self._share()
        self._bar.close()
