"""One run while it trains: its epochs, its evaluations, and what it writes to its folder."""

import contextlib
import math
import time
from typing import NamedTuple

import jax
import numpy as np

from dar_jax.core import Metrics, Policy, UserError
from dar_jax.parts.exploration import with_epsilon
from dar_jax.storage import logs
from dar_jax.storage.config import Resumed
from dar_jax.storage.folder import Run
from dar_jax.training import evaluation, seeds
from dar_jax.training.display import Display
from dar_jax.training.trainer import Trainer

SAMPLES_PER_EPOCH = 25
FEWEST_SAMPLE_DECISIONS = 100
_UNPREFIXED = ("long_fraction", "choice_counts")


class Epoch(NamedTuple):
    row: Metrics
    policy: Policy
    """The policy that was evaluated: a copy, which stays valid as training goes on."""


class Diverged(UserError):
    pass


def _plain(value: object) -> object:
    """As strict JSON takes it."""
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Session(contextlib.AbstractContextManager["Session"]):
    def __init__(self, trainer: Trainer, index: int, folder: Run, plan: Resumed, display: Display):
        """Takes over the folder, which is locked, restoring the run if it has begun."""
        self._trainer, self._driver, self._index = trainer, trainer.driver, index
        self.folder, self._config, self.display = folder, plan.config, display
        self.experiment, self.history = trainer.experiments[index], trainer.histories[index]
        self._agent, self._lane = trainer.stack.agents[index], trainer.stack.lane(index)
        self._limits = self.experiment.run.limits()
        self._best: Policy | None = None
        self._saved_at = time.monotonic()
        if folder.has_started():
            self._restore()
        else:
            self.save()
        folder.save_config(self._config)
        folder.save_best(self._best)
        self._logs = logs.Logs(folder.path, self.history.rows, self.history.samples)
        self._logs.track(self._config.record)
        self._evaluator = evaluation.make_evaluator(
            self.experiment, seeds.Use.EVALUATION, self.history.decisions
        )
        self._sampled = self.history.decisions, len(self.history.train_scores)
        display.start(folder.path, plan.notices)

    def _restore(self) -> None:
        driver = self._driver
        state, driver.ring = self.folder.restore(
            driver.state_of(self._index), driver.ring, self._lane
        )
        driver.set_state(self._index, state)
        if self.history.best_epoch is not None:
            self._best = self.folder.saved_policy("best")

    def __exit__(self, *_: object) -> None:
        self.display.close()
        self._logs.close(self.finished)

    @property
    def finished(self) -> bool:
        return self.history.finished(self._limits)

    @property
    def epoch_is_over(self) -> bool:
        history, length = self.history, self.experiment.run.epoch_decisions
        end = (history.rows[-1]["decisions"] // length + 1) * length if history.rows else 0
        return history.decisions >= end or history.spent(self._limits) >= 1

    def between_turns(self) -> None:
        """Saves, samples and shows progress, when each is due."""
        history, run = self.history, self.experiment.run
        if not math.isfinite(history.learning_metrics()["loss"] or 0):
            raise self._diverged()
        if time.monotonic() - self._saved_at >= run.checkpoint_seconds:
            self.save()
        period = max(run.epoch_decisions // SAMPLES_PER_EPOCH, FEWEST_SAMPLE_DECISIONS)
        if history.decisions // period > self._sampled[0] // period and not self.epoch_is_over:
            score = evaluation.mean(history.train_scores[self._sampled[1] :])
            sample = {
                "decisions": history.decisions,
                "train_score": score,
                "unix_time": time.time(),
            }
            history.samples.append(history.learning_metrics() | sample)
            self._logs.mirror(history.samples[-1])
            self._sampled = history.decisions, len(history.train_scores)
        self.display.advance()

    def end_epoch(self) -> Epoch:
        """Changes nothing until all its games are played, so it can be stopped at any point."""
        history, policy, start = self.history, self._policy(), time.monotonic()
        epoch, last = len(history.rows), history.spent(self._limits) >= 1
        self._evaluator.report = self.display.evaluating()
        summary = self._score(policy, last)
        results = {k if k in _UNPREFIXED else f"eval_{k}": v for k, v in summary.items()}
        for epsilon in self.experiment.run.extra_eval_epsilons if summary["episodes"] else ():
            other = with_epsilon(policy, epsilon)
            same = np.array_equal(other.epsilon, policy.epsilon)
            scored = summary if same else self._score(other, last)
            results[f"eval_score_epsilon_{epsilon:g}"] = scored["score"]
            results[f"eval_distinct_episodes_epsilon_{epsilon:g}"] = scored["distinct_episodes"]
        record = (history.best_row() or {}).get("eval_score", -math.inf)
        is_best = bool(summary["episodes"] and history.updates and summary["score"] > record)
        if last and summary["episodes"]:
            results |= self._final(policy, summary, is_best)
        old = self._driver.state_of(self._index)
        state = self._agent.adapt(old, policy.clock, epoch, self._evaluator.play)
        own = history.learning_metrics() | self._agent.metrics(state, policy.clock)
        row = {
            "epoch": epoch,
            **{name: getattr(history, name) for name in ("decisions", "frames", "train_seconds")},
            "train_score": evaluation.mean(history.train_scores),
            "train_episodes": len(history.train_scores),
            "highest_level": history.highest_level,
            "updates": history.updates,
            **results,
            "unix_time": time.time(),
        }
        if taken := sorted(own.keys() & row.keys()):
            raise UserError(f"The agent logs {taken[0]!r}, which every row has; rename the metric.")
        row |= {name: _plain(value) for name, value in own.items()}

        if state is not old:
            self._driver.set_state(self._index, state)
        if is_best:
            history.best_epoch, self._best = epoch, policy
        history.rows.append(row)
        history.train_scores, self._sampled = [], (history.decisions, 0)
        if last:  # Logs that say a run is finished must have a checkpoint behind them.
            self.save()
        if is_best:
            self.folder.save_best(policy)
        self._logs.append(row)
        self.display.epoch(row, time.monotonic() - start)
        return Epoch(dict(row), policy)

    def _score(self, policy: Policy, last: bool) -> Metrics:
        run = self.experiment.run
        games = run.final_eval_games if last else 0
        budget = {"games": games} if games else {"decisions": run.eval_decisions}
        played = self._evaluator.play(policy, **budget) if run.eval_decisions else []  # type: ignore[arg-type]
        return evaluation.summarise(played, self.experiment)

    def _final(self, policy: Policy, summary: Metrics, is_best: bool) -> Metrics:
        """The run's score. The games that chose a policy flatter it, so it plays new ones."""
        epoch, best = len(self.history.rows), self.history.best_row()
        if self.experiment.agent.scored_by == "best" and best:
            if not is_best:
                assert self._best
                epoch, policy = best["epoch"], self._best
            summary = self._score(policy, last=True)
        return {f"final_{name}": value for name, value in (summary | {"epoch": epoch}).items()}

    def _policy(self) -> Policy:
        """Checked, so that a diverged run cannot replace a good checkpoint."""
        self._trainer.settle()
        policy = self._driver.policy(self._index, self._trainer.clock())
        loss = self.history.learning_metrics()["loss"] or 0
        if not all(np.isfinite(leaf).all() for leaf in (loss, *jax.tree.leaves(policy))):
            raise self._diverged()
        return policy

    def _diverged(self) -> Diverged:
        self.folder.save_config(self._config.updated(diverged_at=self.history.decisions))
        return Diverged(
            f"{self.folder.path} diverged by {self.history.decisions:,} decisions: its numbers are "
            "no longer finite. Lower --learning_rate. The last checkpoint is intact."
        )

    def save(self) -> None:
        trees = {
            "last": self._policy(),
            "best": self._best,
            "state": self._driver.state_of(self._index),
        }
        self.folder.save(self._config, self.history, trees, self._driver.ring, self._lane)
        self._saved_at = time.monotonic()
