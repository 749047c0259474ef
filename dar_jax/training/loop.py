"""The one training loop: epochs of training, each followed by an evaluation."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from dar_jax.core import Metrics, Policy, UserError
from dar_jax.parts.exploration import with_epsilon
from dar_jax.training import evaluation, logs, machine, seeds, signals
from dar_jax.training.config import Config
from dar_jax.training.display import Display
from dar_jax.training.experiment import Experiment
from dar_jax.training.folder import Run
from dar_jax.training.tracing import TraceWindow
from dar_jax.training.trainer import Progress, Trainer, share_spent

Workdir = str | os.PathLike[str] | None


class Epoch(NamedTuple):
    row: Metrics
    policy: Policy
    """The policy that was evaluated: a copy, which stays valid as training goes on."""


def train(experiment: Experiment, workdir: Workdir = None, quiet: bool = False) -> Run:
    """Trains to the end of the budget, resuming if the folder holds this run already."""
    with signals.deferred():
        for _ in epochs(experiment, workdir, quiet):
            pass
    return run_folder(experiment, workdir)


def run_folder(experiment: Experiment, workdir: Workdir) -> Run:
    return Run(workdir or Path("runs", experiment.folder_name()))


def epochs(experiment: Experiment, workdir: Workdir = None, quiet: bool = False) -> Iterator[Epoch]:
    """Like `train`, but yields each new epoch. Leaving the loop early saves the run."""
    experiment.check()
    machine.prepare()
    folder = run_folder(experiment, workdir)
    # An agent that cannot start, for want of memory say, must leave no folder behind.
    trainer = None if folder.has_started() else Trainer.start(experiment, None, Progress())
    with folder.locked():
        if folder.has_started():
            config, progress = folder.config.resumed_as(experiment, folder.path), folder.progress()
            if progress.finished(experiment.run) and logs.match(folder.path, progress.rows):
                if not quiet:
                    print(f"{folder.path} is finished, at {progress.decisions:,} decisions.")
                return
            trainer = Trainer.start(experiment, config.horizon_decisions, progress)
            trainer.state, best = folder.restore(trainer.state)
        else:
            config, best = Config(experiment, experiment.run.total_decisions), None
        assert trainer is not None
        config.write(folder.path)
        with contextlib.closing(_Loop(trainer, folder, best, quiet)) as loop:
            yield from loop.epochs()


class _Loop:
    def __init__(self, trainer: Trainer, folder: Run, best: Policy | None, quiet: bool):
        self.trainer, self.folder, self.best = trainer, folder, best
        self.experiment, self.agent, self.progress = (
            trainer.experiment,
            trainer.agent,
            trainer.progress,
        )
        self.run = self.experiment.run
        self.saved_at = time.monotonic()
        if not folder.has_started():
            self.save()
        self.logs = logs.Logs(folder.path, self.progress.rows)
        folder.save_best(best)
        self.evaluator = evaluation.make_evaluator(
            self.experiment, self.agent, seeds.Use.EVALUATION, self.progress.decisions
        )
        self.trace = TraceWindow(trainer, folder.path / "trace")
        self.display = Display(self.experiment, folder.path, self.progress, quiet)

    def close(self) -> None:
        self.trace.close()
        self.display.close()
        self.logs.close()

    def epochs(self) -> Iterator[Epoch]:
        while not self.progress.finished(self.run):
            with signals.deferred():
                try:
                    self.train_epoch()
                    epoch = self.end_epoch()
                    signals.check()
                except signals.Stopped:
                    self.save()
                    raise
                finished = self.progress.finished(self.run)
                if finished:
                    self.save()
            try:
                yield epoch
            except GeneratorExit:
                if not finished:
                    self.save()
                raise
        scores = [row["eval_score"] for row in self.progress.rows if row["eval_episodes"]]
        if scores:
            self.display.say(f"Finished. Best score {max(scores):,.1f}, last {scores[-1]:,.1f}.")

    def train_epoch(self) -> None:
        progress, length = self.progress, self.run.epoch_decisions
        end = (progress.rows[-1]["decisions"] // length + 1) * length if progress.rows else 0
        while progress.decisions < end and share_spent(self.run, vars(progress)) < 1:
            signals.check()
            if time.monotonic() - self.saved_at >= self.run.checkpoint_seconds:
                self.save()
            self.trace.advance()
            self.display.advance()
        self.trace.close()
        self.trainer.settle()

    def end_epoch(self) -> Epoch:
        """Changes nothing until all its games are played, so it can be stopped at any point."""
        progress, policy = self.progress, self.policy()
        results = self.evaluate(policy)
        state = self.agent.adapt(self.trainer.state, len(progress.rows), self.evaluator.play)
        row = {
            "epoch": len(progress.rows),
            "decisions": progress.decisions,
            "frames": progress.frames,
            "train_seconds": progress.train_seconds,
            "train_score": evaluation.mean(progress.train_scores),
            "train_episodes": len(progress.train_scores),
            "highest_level": progress.highest_level,
            **self.agent.metrics(state),
            **results,
            "unix_time": time.time(),
        }
        earlier = [old["eval_score"] for old in progress.rows if old["eval_episodes"]]
        if row["eval_episodes"] and row["eval_score"] > max(earlier, default=-np.inf):
            self.best = policy
            self.folder.save_best(policy)
        self.trainer.state, progress.train_scores = state, []
        progress.rows.append(row)
        self.logs.append(row)
        self.display.epoch(row)
        return Epoch(dict(row), policy)

    def evaluate(self, policy: Policy) -> Metrics:
        run = self.run
        if not run.eval_decisions:
            return evaluation.summarise([], self.experiment)
        final = run.final_eval_games and share_spent(run, vars(self.progress)) >= 1
        games, decisions = (run.final_eval_games, 0) if final else (0, run.eval_decisions)

        def score(policy: Policy) -> Metrics:
            return evaluation.summarise(
                self.evaluator.play(policy, games=games, decisions=decisions), self.experiment
            )

        results = score(policy)
        for epsilon in run.extra_eval_epsilons:
            other = with_epsilon(policy, epsilon)
            same = np.array_equal(other.epsilon, policy.epsilon)
            results[f"eval_score_epsilon_{epsilon:g}"] = (results if same else score(other))[
                "eval_score"
            ]
        return results

    def policy(self) -> Policy:
        """A copy on the host, checked so that a diverged run cannot replace a good checkpoint."""
        policy = jax.tree.map(np.array, self.agent.policy(self.trainer.state, training=False))
        loss = self.agent.metrics(self.trainer.state).get("loss") or 0
        if not all(np.isfinite(leaf).all() for leaf in (loss, *jax.tree.leaves(policy))):
            raise UserError(
                f"Training diverged by {self.progress.decisions:,} decisions: its numbers are no "
                "longer finite. Lower --learning_rate. The last checkpoint is intact."
            )
        return policy

    def save(self) -> None:
        self.trainer.settle()
        self.folder.save(self.progress, self.trainer.state, self.policy(), self.best)
        self.saved_at = time.monotonic()
