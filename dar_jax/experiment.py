"""An experiment is a value: its agent's, game's and run's settings, and its named presets."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from dar_jax.agents.base import Agent
from dar_jax.core import Spec, UserError
from dar_jax.envs.random_play import mean_frame
from dar_jax.parsing import parse, show, suggestion
from dar_jax.settings import LIMITS, AgentSettings, EnvSettings, RunSettings, Settings

if TYPE_CHECKING:
    from dar_jax.envs.tasks import Task

GROUPS = ("env", "agent", "run")
PROTOCOL = (
    "sticky_actions",
    "max_noop_frames",
    "max_episode_frames",
    "stall_frames",
    "mode",
    "difficulty",
    "eval_epsilon",
)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Made with the settings of `preset`. `override` gives every variation."""

    name: str
    agent: AgentSettings
    env: EnvSettings
    run: RunSettings = dataclasses.field(default_factory=RunSettings)
    presets: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict, repr=False)
    preset: str = "paper"
    paper: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False, compare=False)
    chosen: frozenset[str] = dataclasses.field(default=frozenset(), repr=False, compare=False)
    """The names that `override` was given, `preset` among them."""
    origin: "Experiment | None" = dataclasses.field(default=None, repr=False, compare=False)
    """On a task, the Atari experiment whose presets were suited to it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "paper", {**self.settings(), **self.paper})
        if self.preset not in self.presets:
            object.__setattr__(self, "presets", {self.preset: {}, **self.presets})

    def groups(self) -> dict[str, Settings]:
        return {name: getattr(self, name) for name in GROUPS}

    def fields(self) -> dict[str, dataclasses.Field[Any]]:
        return {k: f for group in self.groups().values() for k, f in group.fields().items()}

    def settings(self) -> dict[str, Any]:
        """Every setting by its flag's name."""
        return {k: v for group in self.groups().values() for k, v in group.values().items()}

    def learning_settings(self) -> dict[str, Any]:
        fields = self.fields()
        return {
            k: v for k, v in self.settings().items() if fields[k].metadata.get("learning", True)
        }

    def protocol(self) -> dict[str, Any]:
        """The settings that decide what a score means."""
        return {k: v for k, v in self.settings().items() if k in PROTOCOL and v is not None}

    def override(self, preset: str | None = None, **values: Any) -> Self:
        """Changes settings, given as Python values or as text. They outrank any preset.

        The limits that are given replace the preset's whole budget. A game that is not Atari
        brings presets of its own.
        """
        origin = self.origin or self
        task = origin.env.task(values["game"]) if "game" in values else None
        if task is None and ("game" not in values or origin is self):
            return self._changed(preset, values)
        kept = {k: v for k, v in self.settings().items() if k in self.chosen}
        other = origin if task is None else origin._on(task)
        other = dataclasses.replace(other, chosen=frozenset())._changed(
            self.preset, kept | {"game": values["game"]}
        )
        return dataclasses.replace(other, chosen=self.chosen)._changed(preset, values)  # type: ignore[return-value]

    def _on(self, task: "Task") -> "Experiment":
        names = task.fields() | self.agent.fields() | self.run.fields()
        atari = {name: self._preset_values(name) for name in self.presets}
        presets = {
            name: {k: v for k, v in task.preset(self.agent, atari, name).items() if k in names}
            for name in atari
        }
        plain = Experiment(self.name, self.agent, task, self.run, preset=self.preset)
        return dataclasses.replace(
            plain._changed(None, presets[self.preset]), presets=presets, origin=self
        )

    def _changed(self, preset: str | None, values: dict[str, Any]) -> Self:
        if unknown := sorted(values.keys() - self.fields().keys()):
            hint = suggestion(unknown[0], self.fields())
            raise UserError(
                f"--{unknown[0]} is not a setting of {self.name} on {self.env.game}.{hint}"
            )
        chosen = self.chosen | values.keys()
        if preset is not None:
            preset = parse("preset", preset, str, {"choices": tuple(self.presets)})
            new, chosen = self._preset_values(preset), chosen | {"preset"}
            switched = {*self.presets[self.preset], *self.presets[preset], *LIMITS}
            values |= {name: new[name] for name in switched - chosen}
        groups: dict[str, Any] = {
            name: group.replace(**{k: values[k] for k in group.fields().keys() & values})
            for name, group in self.groups().items()
        }
        limits = groups["run"].limits()
        if not any(limits.values()):
            raise UserError(f"The run has no budget; give one of --{', --'.join(LIMITS)}.")
        if any(limits[name] for name in LIMITS.keys() & chosen):
            groups["run"] = groups["run"].replace(**dict.fromkeys(LIMITS.keys() - chosen))
        return dataclasses.replace(self, preset=preset or self.preset, chosen=chosen, **groups)

    def _preset_values(self, preset: str) -> dict[str, Any]:
        own = self.presets[preset]
        return {**self.paper, **(dict.fromkeys(LIMITS) if LIMITS.keys() & own else {}), **own}

    def variant(self, name: str, **values: Any) -> "Experiment":
        """A new experiment whose `paper` preset is this one with `values`."""
        changed = self.override(**values)
        first = "paper" if "paper" in self.presets else self.preset
        return Experiment(name, changed.agent, changed.env, changed.run, self.presets, first)

    def changes(self) -> dict[str, Any]:
        """The learning settings, but for the game and the seed, that differ from the preset's."""
        usual = self._preset_values(self.preset)
        differing = {k: v for k, v in self.learning_settings().items() if v != usual[k]}
        return {k: v for k, v in sorted(differing.items()) if k not in ("game", "seed")}

    def folder_name(self, *also: str) -> str:
        """Named by what changes learning, and by the settings in `also`."""
        values = self.changes() | {name: self.settings()[name] for name in sorted(also)}
        for name in values.keys() & {"init_from", "teacher"}:  # A path would crowd out the rest.
            values[name] = f"{Path(values[name]).name[:40]}-{_digest(values[name])[:6]}"
        changes = "".join(f"-{name}={show(value)}" for name, value in values.items())
        if len(changes.encode()) > 150:  # File systems stop at 255 bytes.
            start = changes.encode()[:130].decode(errors="ignore")
            changes = f"{start}-{_digest(changes)}"
        name = f"{self.name}-{self.env.game}-{self.preset}-seed{self.run.seed}{changes}"
        return re.sub(r"[/%\x00-\x1f]", lambda found: f"%{ord(found[0]):02X}", name)

    def check(self) -> None:
        """Refuses settings that do not fit each other."""
        if self.run.num_envs % (self.run.game_groups or 1):
            raise UserError(
                f"--game_groups={self.run.game_groups} must divide --num_envs={self.run.num_envs}."
            )
        self.agent.check(self.run, self.env)

    def spec(self, to_train: bool = True) -> Spec:
        """A saved policy holds its mean frame, so only training plays the game to find it."""
        centred = to_train and getattr(self.agent, "centred", False)
        spec = self.env.spec(self.run.num_envs, self.agent.repeats)
        return dataclasses.replace(spec, mean_frame=mean_frame(self.env)) if centred else spec

    @property
    def env_repeats(self) -> tuple[int, ...]:
        """The repeats that the games are asked to run."""
        tick = self.spec(to_train=False).tick_frames
        return (tick,) if self.agent.looks_every_tick else self.agent.repeats

    def build(self) -> Agent:
        return self.agent.build(self.spec())
