"""`config.json`: an experiment written down, and what may differ when it is resumed."""

import dataclasses
import json
import pkgutil
from pathlib import Path
from typing import Any, Self

from dar_jax.core import UserError
from dar_jax.settings import Settings, show
from dar_jax.training import archive, machine
from dar_jax.training.experiment import GROUPS, Experiment

FORMAT_VERSION = 1
FILE = "config.json"


@dataclasses.dataclass(frozen=True)
class Config:
    experiment: Experiment
    horizon_decisions: int
    """The first launch's budget, where schedules end."""
    recorded: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    """The file's contents, for a config that was read from one."""

    def write(self, folder: Path) -> None:
        experiment = self.experiment
        record = {
            "format_version": FORMAT_VERSION,
            "experiment": experiment.name,
            "preset": experiment.preset,
            **experiment.settings(),
            "horizon_decisions": self.horizon_decisions,
            "changes": experiment.changes(),
            "classes": {
                name: f"{type(group).__module__}:{type(group).__qualname__}"
                for name, group in experiment.groups().items()
            },
            **machine.describe(),
        }
        with archive.replacing(folder / FILE) as file:
            file.write(json.dumps(record, indent=2).encode() + b"\n")

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / FILE
        if not path.is_file():
            raise UserError(f"--workdir={folder} is not a run folder: it has no {FILE}.")
        try:
            record = json.loads(path.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path} has format {record['format_version']}; upgrade dar_jax.")
            groups = {name: _settings(record["classes"][name], record) for name in GROUPS}
            preset = record["preset"]
            experiment = Experiment(
                record["experiment"], preset=preset, presets={preset: {}}, **groups
            )
            return cls(experiment, record["horizon_decisions"], record)
        except (OSError, ValueError, LookupError, TypeError, ImportError, AttributeError) as error:
            raise UserError(f"Cannot read {path}: {type(error).__name__}: {error}") from error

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


def _settings(class_name: str, record: dict[str, Any]) -> Any:
    """A setting that the record predates takes its default."""
    kind = pkgutil.resolve_name(class_name)
    if not issubclass(kind, Settings):
        raise TypeError(f"{class_name} is not a class of settings")
    return kind(**{f.name: record[f.name] for f in dataclasses.fields(kind) if f.name in record})
