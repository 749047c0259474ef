"""`metrics.jsonl`, and its mirror for TensorBoard, which also gets samples between the rows."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dar_jax.core import Metrics, UserError
from dar_jax.storage import archive, trackers

FILE = "metrics.jsonl"
_NOT_CURVES = ("eval_scores", "choice_counts", "final_scores", "final_choice_counts", "unix_time")


def read(folder: Path) -> list[Metrics]:
    """The rows so far. A live run's last line may be unfinished, and is left out."""
    path = folder / FILE
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    try:
        return [
            json.loads(line)
            for line in lines
            if line.strip() and line.rstrip(b" ").endswith((b"\n", b"}"))
        ]
    except ValueError as error:
        raise UserError(
            f"{path} is damaged ({error}); resume the run to write it again."
        ) from error


def match(folder: Path, rows: Sequence[Metrics]) -> bool:
    path = folder / FILE
    return path.exists() and path.read_bytes() == b"".join(map(_line, rows))


def _scalars(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _scalars(f"{name}/{key}", item)
    elif isinstance(value, int | float):
        yield name, float(value)


def _line(row: Metrics) -> bytes:
    return json.dumps(row, allow_nan=False).encode() + b"\n"


class Logs:
    """Starts from the checkpoint's rows, so that a resume leaves no gap and no duplicate."""

    def __init__(self, folder: Path, rows: Sequence[Metrics], samples: Sequence[Metrics]):
        from tensorboardX.record_writer import RecordWriter

        self._tracker: trackers.Tracker | None = None
        self._path, self._board = folder / FILE, folder.absolute() / "tensorboard"
        with archive.replacing(self._path) as file:
            file.writelines(map(_line, rows))
        with archive.writing(self._board):
            self._board.mkdir(exist_ok=True)
            for old in self._board.glob("events.out.tfevents.*.dar_jax"):
                old.unlink()
            # Unlike SummaryWriter, this writes in the caller's thread, where a failure is seen.
            name = f"events.out.tfevents.{time.time():.6f}.dar_jax"
            self._events = RecordWriter(str(self._board / name))
        for row in sorted([*rows, *samples], key=lambda row: row["decisions"]):
            self.mirror(row)

    def track(self, record: dict[str, Any]) -> None:
        """From now on, also mirrors to the tracker that the run's settings name."""
        if record["tracker"]:
            self._tracker = trackers.start(self._path.parent, record)

    def append(self, row: Metrics) -> None:
        with archive.writing(self._path), self._path.open("ab") as file:
            file.write(_line(row))
        self.mirror(row)

    def close(self, finished: bool = True) -> None:
        if self._tracker:
            self._tracker.close(finished)
        with archive.writing(self._board):
            self._events.close()

    def mirror(self, row: Metrics) -> None:
        from tensorboardX.proto.event_pb2 import Event  # type: ignore[attr-defined,unused-ignore]

        event = Event(wall_time=row["unix_time"], step=row["decisions"])
        values = {k: v for key in row.keys() - _NOT_CURVES for k, v in _scalars(key, row[key])}
        for tag, value in values.items():
            event.summary.value.add(tag=tag, simple_value=value)
        if self._tracker:
            try:
                self._tracker.log(values, row["decisions"], row["unix_time"])
            except Exception as error:  # An outage must not cost the run its training.
                print(f"The tracker missed a row, which the folder has: {error}", file=sys.stderr)
        with archive.writing(self._board):
            self._events.write(event.SerializeToString())
            self._events.flush()
