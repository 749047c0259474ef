"""The one training loop: epochs of training, each followed by an evaluation."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from dar_jax import machine
from dar_jax.core import UserError
from dar_jax.experiment import Experiment
from dar_jax.parsing import show
from dar_jax.storage import logs, trackers
from dar_jax.storage.config import Config, Resumed
from dar_jax.storage.folder import Run
from dar_jax.storage.history import History
from dar_jax.training import capacity, signals, transfer
from dar_jax.training.display import Display
from dar_jax.training.session import Diverged, Epoch, Session
from dar_jax.training.tracing import TraceWindow
from dar_jax.training.trainer import Trainer, cohort

Workdir = str | os.PathLike[str] | None
Result = TypeVar("Result")


class _Job(NamedTuple):
    folder: Run
    plan: Resumed
    history: History
    new: bool
    label: str


def train(experiment: Experiment, workdir: Workdir = None, quiet: bool = False) -> Run:
    """Trains to the end of the budget, resuming if the folder holds this run already."""
    with signals.deferred():
        for _ in epochs(experiment, workdir, quiet):
            pass
    return _folder(experiment, workdir)


def epochs(experiment: Experiment, workdir: Workdir = None, quiet: bool = False) -> Iterator[Epoch]:
    """Like `train`, but yields each new epoch. Leaving the loop early saves the run."""
    with contextlib.ExitStack() as held:
        if job := _open(experiment, _folder(experiment, workdir), held, quiet):
            machine.prepare()
            capacity.require_on_device([job.plan.experiment])
            yield from _train([job], quiet)


def train_together(
    experiments: Sequence[Experiment], workdir: Workdir = None, quiet: bool = False
) -> list[Run]:
    """Trains several runs in one process, each into its own ordinary folder under `workdir`.

    Those that differ only in their seed, their budget and their agent's real numbers are vmapped.
    """
    settings = [each.settings() for each in experiments]
    varied = (
        [k for k in settings[0] if len({each.get(k) for each in settings}) > 1] if settings else []
    )
    folders, jobs, cohorts = {}, [], defaultdict(list)
    with signals.deferred(), contextlib.ExitStack() as held:
        for experiment, values in zip(experiments, settings, strict=True):
            names = [name for name in varied if name in values]
            name = experiment.folder_name(*set(names) - experiment.learning_settings().keys())
            if name in folders:
                raise UserError(f"The run {name} is asked for twice; list each once.")
            folders[name] = Run(Path(workdir or "runs", name))
            label = " ".join(f"{name}={show(values[name])}" for name in names) or name
            if job := _open(experiment, folders[name], held, quiet):
                jobs.append(job._replace(label=label * (len(experiments) > 1)))
                cohorts[cohort(job.plan.experiment)].append(jobs[-1])
        machine.prepare()
        for group in cohorts.values():
            capacity.require_on_device([job.plan.experiment for job in group])
        for group in cohorts.values():
            for _ in _train(group, quiet):
                pass
    return list(folders.values())


def _folder(experiment: Experiment, workdir: Workdir) -> Run:
    return Run(workdir or Path("runs", experiment.folder_name()))


def _open(asked: Experiment, folder: Run, held: contextlib.ExitStack, quiet: bool) -> _Job | None:
    """What there is to train. A folder that has begun is locked, and a new one is not yet made."""
    trackers.require(asked.run.tracker)
    if not folder.has_started():
        asked.check()
        return _Job(folder, Resumed(Config.of(asked), asked, []), History(), True, "")
    held.enter_context(folder.locked())
    history, stored = folder.history(), folder.stored_config()
    lost = [] if stored else ["config.json was lost, so this command's settings are taken for it."]
    plan = (stored or Config.of(asked)).resumed_as(asked, history, folder.path)
    if not stored or not history.finished(plan.experiment.run.limits()):
        plan.experiment.check()
        return _Job(folder, plan._replace(notices=lost + plan.notices), history, False, "")
    if not folder.is_whole(history):
        folder.save_config(stored)
        logs.Logs(folder.path, history.rows, history.samples).close()
    if not quiet:
        print(f"{folder.path} is finished, at {history.decisions:,} decisions.")
    return None


def _train(jobs: Sequence[_Job], quiet: bool) -> Iterator[Epoch]:
    # An agent that cannot start must leave no folder behind.
    trainer = Trainer([job.plan.experiment for job in jobs], [job.history for job in jobs])
    for index, job in enumerate(jobs):
        if job.new and job.plan.experiment.run.init_from:
            state, notice = transfer.carry_over(job.plan.experiment, trainer.driver.state_of(index))
            trainer.driver.set_state(index, state)
            job.plan.notices.append(notice)
    about = machine.describe() | {"runs_at_once": len(jobs)}
    with contextlib.ExitStack() as held:
        sessions = []
        for index, (folder, plan, history, new, label) in enumerate(jobs):
            if new:
                held.enter_context(folder.locked(fresh=True))
            display = Display(plan.experiment, history, quiet, label)
            plan = plan._replace(config=plan.config.updated(**about))
            sessions.append(held.enter_context(Session(trainer, index, folder, plan, display)))
        trace = TraceWindow(trainer, jobs[0].folder.path / "trace")
        yield from _Loop(trainer, sessions, held.enter_context(contextlib.closing(trace))).epochs()


class _Loop:
    def __init__(self, trainer: Trainer, sessions: Sequence[Session], trace: TraceWindow):
        self._trainer, self._sessions, self._trace = trainer, sessions, trace
        self._failures: list[Diverged] = []

    def _live(self) -> list[Session]:
        self._trainer.live &= [not session.finished for session in self._sessions]
        return [each for each, live in zip(self._sessions, self._trainer.live, strict=True) if live]

    def _each(self, sessions: Sequence[Session], work: Callable[[Session], Result]) -> list[Result]:
        """A run that diverges ends, and the others go on."""
        results = []
        for session in sessions:
            try:
                results.append(work(session))
            except Diverged as failure:
                self._failures.append(failure)
                self._trainer.live[self._sessions.index(session)] = False
        return results

    def epochs(self) -> Iterator[Epoch]:
        while self._live():
            try:
                with signals.deferred():
                    ended = self._next_epochs()
                yield from ended
            except (signals.Stopped, GeneratorExit):
                with signals.deferred(checked=False):
                    self._each(self._live(), Session.save)
                raise
        if self._failures:
            raise Diverged(" ".join(map(str, self._failures)))

    def _next_epochs(self) -> list[Epoch]:
        while (live := self._live()) and not any(each.epoch_is_over for each in live):
            signals.check()
            self._trace.advance()
            self._each(live, Session.between_turns)
        self._trace.close()
        self._trainer.settle()
        return self._each([each for each in live if each.epoch_is_over], Session.end_epoch)
