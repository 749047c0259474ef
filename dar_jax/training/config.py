"""`config.json`: an experiment written down, and what may differ when it is resumed."""

import contextlib
import dataclasses
import json
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from dar_jax.core import UserError
from dar_jax.settings import Settings, show
from dar_jax.training import archive, machine
from dar_jax.training.experiment import GROUPS, Experiment

FORMAT_VERSION = 1
FILE = "config.json"
NOT_SETTINGS = (
    "format_version",
    "changes",
    "protocol",
    "classes",
    "device",
    "processor",
    "cpus",
    "versions",
)


@dataclasses.dataclass(frozen=True)
class Config:
    experiment: Experiment
    horizon_decisions: int
    """The first launch's budget, where schedules end."""

    def write(self, folder: Path) -> None:
        experiment = self.experiment
        record = {
            "format_version": FORMAT_VERSION,
            "experiment": experiment.name,
            "preset": experiment.preset,
            **experiment.settings(),
            "horizon_decisions": self.horizon_decisions,
            "changes": experiment.changes(),
            "protocol": experiment.protocol(),
            "scored_by": experiment.agent.scored_by,
            "looks_every_tick": experiment.agent.looks_every_tick,
            "classes": {
                name: _class_name(type(group)) for name, group in experiment.groups().items()
            },
            **machine.describe(),
        }
        with archive.replacing(folder / FILE) as file:
            file.write(json.dumps(record, indent=2).encode() + b"\n")

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = read_record(folder)
        with _reading(folder):
            groups = {name: _settings(record["classes"][name], record) for name in GROUPS}
            preset = record["preset"]
            experiment = Experiment(
                record["experiment"], preset=preset, presets={preset: {}}, **groups
            )
            return cls(experiment, record["horizon_decisions"])

    def resumed_as(self, experiment: Experiment, folder: Path) -> "Config":
        """The config under which `experiment` carries this run on."""
        old, new = self.experiment.learning_settings(), experiment.learning_settings()
        if self.experiment.name != experiment.name:
            differences = [f"it ran {self.experiment.name}, not {experiment.name}"]
        else:
            differences = [
                f"--{name} was {show(old.get(name))}, not {show(new.get(name))}"
                for name in old | new
                if old.get(name) != new.get(name)
            ]
        if differences:
            raise UserError(
                f"{folder} holds a different run: {'; '.join(differences)}. "
                "Use its settings, or another --workdir."
            )
        total = experiment.run.total_decisions
        if total > self.horizon_decisions and experiment.agent.stops_learning_at_horizon:
            raise UserError(
                f"--total_decisions={total} cannot extend this run: its learning rate reaches zero "
                f"at {self.horizon_decisions} decisions. Start the longer run in another --workdir."
            )
        return Config(experiment, self.horizon_decisions)


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, ImportError, AttributeError) as error:
        raise UserError(f"Cannot read {folder / FILE}: {type(error).__name__}: {error}") from error


def read_record(folder: Path) -> dict[str, Any]:
    """The file's contents, which need none of the run's classes."""
    if not (folder / FILE).is_file():
        raise UserError(f"--workdir={folder} is not a run folder: it has no {FILE}.")
    with _reading(folder):
        record = json.loads((folder / FILE).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{folder / FILE} has format {record['format_version']}; upgrade dar_jax."
            )
    return record


def _class_name(kind: type) -> str:
    """A class in a binary run with `python -m` is named as other programs would import it."""
    spec = getattr(sys.modules[kind.__module__], "__spec__", None)
    return f"{spec.name if spec else kind.__module__}:{kind.__qualname__}"


def _settings(class_name: str, record: dict[str, Any]) -> Any:
    """A setting that the record predates takes its default."""
    kind = pkgutil.resolve_name(class_name)
    if not issubclass(kind, Settings):
        raise TypeError(f"{class_name} is not a class of settings")
    return kind(**{f.name: record[f.name] for f in dataclasses.fields(kind) if f.name in record})
