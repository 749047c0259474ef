"""`config.json`: an experiment written down, and the rules for carrying it on."""

import contextlib
import dataclasses
import functools
import uuid
from pathlib import Path
from typing import Any, NamedTuple, Self

from dar_jax import sources
from dar_jax.core import UserError
from dar_jax.experiment import GROUPS, Experiment
from dar_jax.parsing import show
from dar_jax.settings import LIMITS, Settings, describe_budget
from dar_jax.storage import migrations, provenance
from dar_jax.storage.history import History

FILE = "config.json"
NOT_SETTINGS = (
    *("format_version", "changes", "protocol", "classes", "earlier_budgets", "diverged_at"),
    *("commit", "modified", "package_hash", "own_code", "code_changes", "run_id"),
    *("device", "processor", "cpus", "runs_at_once", "versions"),
)


class Resumed(NamedTuple):
    config: "Config"
    experiment: Experiment
    notices: list[str]
    """What the user should be told."""


@dataclasses.dataclass(frozen=True)
class Config:
    record: dict[str, Any]
    """The file's contents, which need none of the run's classes."""

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        classes = {
            name: sources.name_of(type(group)) for name, group in experiment.groups().items()
        }
        return cls(
            {
                "format_version": migrations.FORMAT_VERSION,
                "experiment": experiment.name,
                "preset": experiment.preset,
                **experiment.settings(),
                "changes": experiment.changes(),
                "protocol": experiment.protocol(),
                "scored_by": experiment.agent.scored_by,
                "looks_every_tick": experiment.agent.looks_every_tick,
                "classes": classes,
                "earlier_budgets": [],
                "code_changes": [],
                "run_id": uuid.uuid4().hex,
                **provenance.describe(experiment),
            }
        )

    def updated(self, **values: Any) -> "Config":
        return Config(self.record | values)

    @functools.cached_property
    def experiment(self) -> Experiment:
        self._find_own_code()
        groups = {name: self._settings(self._class(name)) for name in GROUPS}
        preset = self.record["preset"]
        return Experiment(self.record["experiment"], preset=preset, presets={preset: {}}, **groups)

    def _find_own_code(self) -> None:
        for module, about in self.record.get("own_code", {}).items():
            if about["file"]:
                sources.make_importable(module, about["file"])

    def _class(self, group: str) -> type[Settings]:
        name = self.record["classes"][group]
        try:
            kind = sources.resolve(name)
        except (ImportError, AttributeError) as error:
            raise UserError(
                f"This run needs the class {name}, but: {error}. Run this from the folder that "
                "holds its module, or put that folder in PYTHONPATH."
            ) from error
        if not (isinstance(kind, type) and issubclass(kind, Settings)):
            raise UserError(f"{FILE} names {name}, which is not a class of settings.")
        return kind

    def _settings(self, kind: type[Settings]) -> Any:
        """A setting that the record predates takes its default."""
        return kind(**{name: self.record[name] for name in _fields(kind) if name in self.record})

    def resumed_as(self, asked: Experiment, history: History, folder: Path) -> Resumed:
        """The stored settings hold. Only those that the user chose are compared with them."""
        record = self.record
        if record["experiment"] != asked.name:
            raise _different(folder, [f"it ran {record['experiment']}, not {asked.name}"])
        if record["game"] != asked.env.game and (asked.origin or asked.env.task(record["game"])):
            if "game" in asked.chosen:
                raise _different(folder, [f"--game was {record['game']}, not {asked.env.game}"])
            asked = asked.override(game=record["game"])  # A task has other settings than Atari.
        typed = asked.settings() | {"preset": asked.preset}
        # The code that is running holds. The stored code is needed only for a torso that it lacks.
        with contextlib.suppress(UserError):
            self._find_own_code()
        groups = {name: self._settings(type(group)) for name, group in asked.groups().items()}
        presets = {record["preset"]: {}, **asked.presets}
        stored = dataclasses.replace(asked, preset=record["preset"], presets=presets, **groups)
        old = stored.settings() | {"preset": stored.preset}
        differing = [name for name in typed if typed[name] != old[name] and name not in LIMITS]
        fixed = {"preset", *stored.learning_settings()}
        if refused := [name for name in differing if name in asked.chosen & fixed]:
            raise _different(
                folder, [f"--{n} was {show(old[n])}, not {show(typed[n])}" for n in refused]
            )

        # What the same command would choose for a new run of the stored preset.
        usual = dataclasses.replace(asked, presets=presets).override(stored.preset)
        limits, notices = _budget(stored, usual, history, folder), []
        kept = [
            n
            for n in old
            if n not in {*asked.chosen, *LIMITS, "preset"} and old[n] != usual.settings()[n]
        ]
        if kept:
            notices.append("Keeping the stored " + " ".join(f"--{n}={show(old[n])}" for n in kept))
        changed = {name: typed[name] for name in differing if name in asked.chosen} | limits
        groups = {
            name: group.replace(**{k: changed[k] for k in group.fields().keys() & changed})
            for name, group in stored.groups().items()
        }
        experiment = dataclasses.replace(stored, **groups)  # type: ignore[arg-type]

        now = history.decisions
        earlier = [
            each | {"until_decisions": each["until_decisions"] or now}
            for each in record["earlier_budgets"]
        ]
        if limits != stored.run.limits() and now:
            was = describe_budget(stored.run.limits())
            if not earlier or earlier[-1]["until_decisions"] != now:
                earlier.append({"budget": was, "until_decisions": now})
            notices.append(
                f"The budget was {was}, and is now {describe_budget(limits)}. Schedules are "
                f"refitted to it: the run is {history.spent(limits):.0%} of the way through."
            )
        new, code_changes = Config.of(experiment), record["code_changes"]
        if names := provenance.changes(record, new.record):
            notices.append(
                f"The code of {' and '.join(names)} has changed since this run was saved."
            )
            was_commit = {"earlier_commit": record.get("commit")}
            code_changes = [*code_changes, {"at_decisions": now, "changed": names, **was_commit}]
        new = new.updated(
            changes=record["changes"], earlier_budgets=earlier, code_changes=code_changes
        )
        new = new.updated(run_id=record.get("run_id", new.record["run_id"]))
        return Resumed(new, experiment, notices)


def _fields(kind: type[Settings]) -> list[str]:
    return [
        name
        for field in dataclasses.fields(kind)
        for name in (
            field.default.fields() if isinstance(field.default, Settings) else [field.name]
        )
    ]


def _different(folder: Path, differences: list[str]) -> UserError:
    return UserError(
        f"{folder} holds a different run: {'; '.join(differences)}. "
        "Use its settings, or another --workdir."
    )


def _budget(
    stored: Experiment, asked: Experiment, history: History, folder: Path
) -> dict[str, Any]:
    """A chosen budget holds. The preset's holds only if it takes the run further than its own."""
    old, new = stored.run.limits(), asked.run.limits()
    if not LIMITS.keys() & asked.chosen and history.spent(new) > history.spent(old):
        return old
    if history.spent(new) < 1:
        return new
    if history.spent(old) < 1:
        name = next(
            n for n in LIMITS if new[n] and history.spent(dict.fromkeys(LIMITS) | {n: new[n]}) >= 1
        )
        raise UserError(
            f"--{name}={show(new[name])}: the run in {folder} is past that already, on its way to "
            f"{describe_budget(old)}. Give a larger budget, or another --workdir."
        )
    return old
