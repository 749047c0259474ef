"""The run folder. The checkpoint is its one source of truth: the logs and best policy follow it."""

import contextlib
import dataclasses
import fcntl
import functools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dar_jax.core import Metrics, Policy, Tree, UserError
from dar_jax.training import archive, config, logs
from dar_jax.training.trainer import Progress

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """A run folder, finished or not."""

    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).expanduser()
        self._checkpoint, self._best = self.path / "checkpoint.npz", self.path / "best.npz"

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @functools.cached_property
    def config(self) -> config.Config:
        return config.Config.read(self.path)

    def rows(self) -> list[Metrics]:
        return logs.read(self.path)

    def curves(self) -> "pd.DataFrame":
        """The metrics, one row per epoch."""
        import pandas as pd

        return pd.DataFrame(self.rows())

    def scored_checkpoint(self) -> str:
        """`best` or `last`, as the agent's paper scores. Without evaluation there is no best."""
        return self.config.experiment.agent.scored_by if self._evaluated() else "last"

    def _evaluated(self) -> bool:
        return self._best.exists() or any(row["eval_episodes"] for row in self.rows())

    def policy(self, which: str | None = None) -> Policy:
        """The `best` or `last` evaluation policy."""
        which = which or self.scored_checkpoint()
        if which == "best" and not self._evaluated():
            raise UserError("--checkpoint=best: this run has no evaluation; use --checkpoint=last.")
        with archive.read(self._best if which == "best" else self._checkpoint) as saved:
            return saved.policy(which)

    def has_started(self) -> bool:
        """Logs are written only after the first checkpoint, so either one tells."""
        with archive.writing(self.path):
            return self._checkpoint.exists() or (self.path / logs.FILE).exists()

    def progress(self) -> Progress:
        with archive.read(self._checkpoint) as saved:
            return Progress(**saved.json("progress"))

    def restore(self, template: Tree) -> tuple[Tree, Policy | None]:
        """The agent's state and the best policy."""
        with archive.read(self._checkpoint) as saved:
            evaluated = any(row["eval_episodes"] for row in saved.json("progress")["rows"])
            return saved.tree("state", template), saved.policy("best") if evaluated else None

    def save(self, progress: Progress, state: Tree, last: Policy, best: Policy | None) -> None:
        with archive.write(self._checkpoint) as saved:
            saved.json("progress", dataclasses.asdict(progress))
            saved.tree("last", last)
            saved.tree("best", best)
            saved.tree("state", state)

    def save_best(self, best: Policy | None) -> None:
        if best is None:
            self._best.unlink(missing_ok=True)
            return
        with archive.write(self._best) as saved:
            saved.tree("best", best)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder and holds it. The system frees the lock when a process dies."""
        with archive.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        with lock:
            # `in_use` holds the lock for an instant, so try for a little while.
            if not any(_try_lock(lock, fcntl.LOCK_EX, pause) for pause in (0, 0.05, 0.2)):
                raise UserError(
                    f"{self.path} is in use by another process. Stop it, or use another --workdir."
                )
            yield

    def in_use(self) -> bool:
        if not (self.path / ".lock").exists():
            return False
        with (self.path / ".lock").open() as lock:
            return not _try_lock(lock, fcntl.LOCK_SH, 0)


def _try_lock(file: IO[str], kind: int, pause: float) -> bool:
    time.sleep(pause)
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
