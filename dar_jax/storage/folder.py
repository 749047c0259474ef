"""The run folder. The checkpoint is its one source of truth: the logs and best policy follow it."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dar_jax.core import Metrics, Policy, Tree, UserError
from dar_jax.parts.replay import Ring
from dar_jax.storage import archive, config, logs, migrations
from dar_jax.storage.config import Config
from dar_jax.storage.history import History

CHECKPOINT = "checkpoint.npz"

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """A run folder, finished or not."""

    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).expanduser()
        self._checkpoint, self._best = self.path / CHECKPOINT, self.path / "best.npz"

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def config(self) -> Config:
        found = self.stored_config()
        if found is None:
            advice = "run its training command again" if self._checkpoint.exists() else "name a run"
            raise UserError(f"--workdir={self.path} has no {config.FILE}; {advice}.")
        return found

    def stored_config(self) -> Config | None:
        """The checkpoint has a copy, in case the file is lost or damaged."""
        path, fault = self.path / config.FILE, None
        try:
            record = json.loads(path.read_bytes())
            if record["format_version"] > migrations.FORMAT_VERSION:
                raise UserError(f"{path} has format {record['format_version']}; upgrade dar_jax.")
            return Config(migrations.config(record))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, LookupError, TypeError) as error:
            fault = UserError(f"Cannot read {path}: {error!r}. Mend it, or delete it and resume.")
        if self._checkpoint.exists():
            with archive.read(self._checkpoint) as saved:
                if saved.format_version > 1:
                    return Config(saved.json("config"))
        if fault:
            raise fault
        return None

    def save_config(self, new: Config) -> None:
        with archive.replacing(self.path / config.FILE) as file:
            file.write(json.dumps(new.record, indent=2).encode() + b"\n")

    def rows(self) -> list[Metrics]:
        return logs.read(self.path)

    def curves(self) -> "pd.DataFrame":
        """The metrics, one row per epoch."""
        import pandas as pd

        return pd.DataFrame(self.rows())

    def scored_checkpoint(self) -> str:
        """`best` or `last`, as the agent's paper scores, but never an untrained best."""
        if self.config.record["scored_by"] == "last" or not self._has_best():
            return "last"
        decisions = self.policy("best").clock.decisions
        untrained = any(row["decisions"] == decisions and not row["updates"] for row in self.rows())
        return "last" if untrained else "best"

    def _has_best(self) -> bool:
        return self._best.exists() or self.history().best_epoch is not None

    def policy(self, which: str | None = None) -> Policy:
        """The `best` or `last` evaluation policy."""
        which = which or self.scored_checkpoint()
        if which == "best" and not self._has_best():
            raise UserError(
                "--checkpoint=best: no trained policy has been evaluated; use --checkpoint=last."
            )
        if which == "best" and self._best.exists():
            with archive.read(self._best) as saved:
                rows = self.rows() if saved.format_version == 1 else []
                epoch = migrations.best_epoch(rows)
                return saved.policy("best", 0 if epoch is None else rows[epoch]["decisions"])
        return self.saved_policy(which)

    def saved_policy(self, which: str) -> Policy:
        """As the checkpoint has it, which may be behind the logs and `best.npz`."""
        history = self.history()
        at = history.rows[history.best_epoch or 0] if which == "best" else vars(history)
        with archive.read(self._checkpoint) as saved:
            return saved.policy(which, at["decisions"])

    def has_checkpoint(self) -> bool:
        return self._checkpoint.exists()

    def has_started(self) -> bool:
        """Logs are written only after the first checkpoint, so either one tells."""
        with archive.writing(self.path):
            return self._checkpoint.exists() or (self.path / logs.FILE).exists()

    def history(self) -> History:
        with archive.read(self._checkpoint) as saved:
            if saved.format_version > 1:
                return History(**saved.json("history"))
            return History(**migrations.history(saved.json("progress"), saved.names, saved.array))

    def is_whole(self, history: History) -> bool:
        """Whether the files that follow the checkpoint are there and agree with it."""
        try:
            json.loads((self.path / config.FILE).read_bytes())
        except (OSError, ValueError):
            return False
        return logs.match(self.path, history.rows)

    def restore(
        self, state: Tree, ring: Ring | None, lane: archive.Lane
    ) -> tuple[Tree, Ring | None]:
        """The saved state in the form of `state`, and `ring` with the saved replay at `lane`."""
        with archive.read(self._checkpoint) as saved:
            return saved.tree("state", state), ring and saved.ring(ring, lane)

    def save(
        self,
        settings: Config,
        history: History,
        trees: dict[str, Tree],
        ring: Ring | None = None,
        lane: archive.Lane = (),
    ) -> None:
        """`trees` holds the `state`, and the `last` and `best` policies."""
        with archive.write(self._checkpoint) as saved:
            saved.json("config", settings.record)
            saved.json("history", vars(history))
            for name, tree in trees.items():
                saved.tree(name, tree)
            if ring:
                saved.ring(ring, lane)

    def save_best(self, best: Policy | None) -> None:
        if best is None:
            self._best.unlink(missing_ok=True)
            return
        with archive.write(self._best) as saved:
            saved.tree("best", best)

    @contextlib.contextmanager
    def locked(self, fresh: bool = False) -> Iterator[None]:
        """Makes the folder and holds it, `fresh` if it must hold no run. Death frees the lock."""
        with archive.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        with lock:
            # `in_use` holds the lock for an instant, so try for a little while.
            locked = any(_try_lock(lock, fcntl.LOCK_EX, pause) for pause in (0, 0.05, 0.2))
            if not locked or (fresh and self.has_started()):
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
