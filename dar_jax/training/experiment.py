"""An experiment is a value: its agent's, game's and run's settings, and its named presets."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any, Self

from dar_jax.core import Agent, Spec, UserError
from dar_jax.settings import (
    AgentSettings,
    EnvSettings,
    RunSettings,
    Settings,
    parse,
    show,
    suggestion,
    tick_frames,
)

GROUPS = ("env", "agent", "run")
PROTOCOL = ("sticky_actions", "max_noop_frames", "max_episode_frames", "eval_epsilon")


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Made with the `paper` preset's settings. `override` gives every variation."""

    name: str
    agent: AgentSettings
    env: EnvSettings
    run: RunSettings = dataclasses.field(default_factory=RunSettings)
    presets: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict, repr=False)
    preset: str = "paper"
    paper: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False, compare=False)
    chosen: frozenset[str] = dataclasses.field(default=frozenset(), repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "paper", {**self.settings(), **self.paper})
        object.__setattr__(self, "presets", {"paper": {}, **self.presets})

    def groups(self) -> dict[str, Settings]:
        return {name: getattr(self, name) for name in GROUPS}

    def fields(self) -> dict[str, dataclasses.Field[Any]]:
        return {f.name: f for group in self.groups().values() for f in dataclasses.fields(group)}

    def settings(self) -> dict[str, Any]:
        """Every setting by its flag's name."""
        return {k: v for group in self.groups().values() for k, v in vars(group).items()}

    def learning_settings(self) -> dict[str, Any]:
        fields = self.fields()
        return {k: v for k, v in self.settings().items() if fields[k].metadata["learning"]}

    def protocol(self) -> dict[str, Any]:
        """The settings that decide what a score means."""
        return {k: v for k, v in self.settings().items() if k in PROTOCOL}

    def override(self, preset: str | None = None, **values: Any) -> Self:
        """Changes settings, given as Python values or as text. They outrank any preset."""
        if unknown := sorted(values.keys() - self.fields().keys()):
            hint = suggestion(unknown[0], self.fields())
            raise UserError(f"--{unknown[0]} is not a setting of {self.name}.{hint}")
        chosen = self.chosen | values.keys()
        if preset is not None:
            preset = parse("preset", preset, str, {"choices": tuple(self.presets)})
            switched = {k: self.paper[k] for k in self.presets[self.preset]} | dict(
                self.presets[preset]
            )
            values |= {k: v for k, v in switched.items() if k not in chosen}
        groups: dict[str, Any] = {
            name: dataclasses.replace(
                group, **{k: v for k, v in values.items() if k in vars(group)}
            )
            for name, group in self.groups().items()
        }
        return dataclasses.replace(self, preset=preset or self.preset, chosen=chosen, **groups)

    def variant(self, name: str, **values: Any) -> "Experiment":
        """A new experiment whose `paper` preset is this one with `values`."""
        changed = self.override(**values)
        return Experiment(name, changed.agent, changed.env, changed.run, self.presets)

    def changes(self) -> dict[str, Any]:
        """The learning settings, but for the game and the seed, that differ from the preset's."""
        usual = {**self.paper, **self.presets[self.preset]}
        differing = {k: v for k, v in self.learning_settings().items() if v != usual[k]}
        return {k: v for k, v in sorted(differing.items()) if k not in ("game", "seed")}

    def folder_name(self) -> str:
        changes = "".join(f"-{name}={show(value)}" for name, value in self.changes().items())
        if len(changes) > 150:  # File systems stop at 255.
            changes = f"{changes[:130]}-{hashlib.sha256(changes.encode()).hexdigest()[:12]}"
        return f"{self.name}-{self.env.game}-{self.preset}-seed{self.run.seed}{changes}"

    def check(self) -> None:
        """Refuses settings that do not fit each other."""
        self.agent.check(self.run, self.env)

    def spec(self, horizon_decisions: int | None = None) -> Spec:
        """Schedules end at the horizon: by default, the budget."""
        return Spec(
            self.run.num_envs,
            *self.env.shapes(),
            tick_frames(self.agent.repeats),
            self.env.life_is_terminal,
            horizon_decisions or self.run.total_decisions,
            self.env,
        )

    def build(self, horizon_decisions: int | None = None) -> Agent:
        return self.agent.build(self.spec(horizon_decisions))
