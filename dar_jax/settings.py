"""Settings: frozen dataclasses whose fields carry their help text and their limits.

Settings compose: a field may hold other settings, such as an agent's optimiser's. Each setting
still has one flat name, which is its flag, its keyword and its attribute.
"""

import dataclasses
import functools
import math
import os
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax

from dar_jax.core import BASE_FRAMES, STACK, Env, Spec, UserError
from dar_jax.parsing import parse

if TYPE_CHECKING:
    from dar_jax.agents.base import Agent
    from dar_jax.envs.tasks import Task

MAX_COUNT = 2_000_000_000
"""Decisions and updates are counted in int32 on the device."""

MAX_TRACE_DECISIONS = 2048
"""About a million events for DQN; a longer trace is slow to write and to open."""

LIMITS = {"total_decisions": "decisions", "total_frames": "frames", "max_minutes": "minutes"}
"""The settings that make up a budget, and their units."""


def setting(
    default: Any,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: Sequence[str] = (),
    clean: Callable[[Any], Any] | None = None,
    learning: bool = True,
    repeated: bool = False,
) -> Any:
    """Declares a field.

    `learning=False` marks one that may change when a run is resumed. `repeated` marks a list whose
    flag is given once for each item.
    """
    metadata = dict(help=help, low=low, high=high, choices=choices, clean=clean, learning=learning)
    return dataclasses.field(default=default, metadata=metadata | {"repeated": repeated})


@functools.cache
def _kinds(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


class _FlatKeywords(type):
    def __call__(cls, **values: Any) -> Any:
        """A keyword may name a setting of a part."""
        own = {name: values.pop(name) for name in _kinds(cls) if name in values}
        settings = super().__call__(**own)
        return settings.replace(**values) if values else settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(metaclass=_FlatKeywords):
    """Parses and checks its fields when it is made. A number may be a tracer, as under `vmap`."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Settings):
                # A subclass may declare a part's setting again, to give it another default.
                value = value.replace(
                    **{k: v for k, v in vars(self).items() if k in value.fields()}
                )
            elif not isinstance(value, jax.core.Tracer):
                value = parse(field.name, value, _kinds(type(self))[field.name], field.metadata)
            object.__setattr__(self, field.name, value)

    def parts(self) -> dict[str, "Settings"]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Settings)}

    def fields(self) -> dict[str, dataclasses.Field[Any]]:
        """Every setting's declaration by its flat name."""
        found, parts = dict[str, dataclasses.Field[Any]](), self.parts()
        for field in dataclasses.fields(self):
            found |= parts[field.name].fields() if field.name in parts else {field.name: field}
        return found

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields()}

    def replace(self, **values: Any) -> Self:
        if not values:
            return self
        if unknown := sorted(values.keys() - self.fields().keys()):
            raise TypeError(f"{type(self).__name__} has no setting {unknown[0]!r}")
        changed = {name: value for name, value in values.items() if name in vars(self)}
        for name, part in self.parts().items():
            changed[name] = part.replace(**{k: values[k] for k in part.fields().keys() & values})
        return dataclasses.replace(self, **changed)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            for part in () if name.startswith("_") else self.parts().values():
                if hasattr(part, name):
                    return getattr(part, name)
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}")


def _distinct_repeats(repeats: tuple[int, ...]) -> tuple[int, ...]:
    if not repeats:
        raise ValueError("give one or more repeats in frames, such as 4,20.")
    if len(set(repeats)) < len(repeats):
        raise ValueError("a repeat is given twice; list each once.")
    return tuple(sorted(repeats))


def absolute(path: str | None) -> str | None:
    return path and os.path.abspath(os.path.expanduser(path))


def tick_frames(repeats: Iterable[int], base_frames: int = BASE_FRAMES) -> int:
    """The frames of one emulator call: the most, up to `base_frames`, that make up every repeat."""
    return math.gcd(base_frames, *repeats)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """The seed and the budgets. The defaults are the first paper's for DQN."""

    seed: int = setting(0, "Seeds the agent and the games.", low=0, high=2**32 - 1)
    num_envs: int = setting(64, "Games played at once in training.", low=1, high=4096)
    game_groups: int | None = setting(
        None,
        "Groups of games that take turns to choose while the others play. By default a GPU has 2.",
        low=1,
        high=8,
        learning=False,
    )
    total_decisions: int | None = setting(
        50_000_000, "Training budget in decisions.", low=1, high=MAX_COUNT, learning=False
    )
    total_frames: int | None = setting(None, "Training budget in frames.", low=1, learning=False)
    max_minutes: float | None = setting(
        None, "Training budget in minutes, summed over resumes.", low=1e-4, learning=False
    )
    epoch_decisions: int = setting(
        250_000, "Training decisions between evaluations.", low=1, learning=False
    )
    eval_decisions: int = setting(
        125_000,
        "An evaluation starts games until it has made this many decisions; 0 turns it off.",
        low=0,
        learning=False,
    )
    final_eval_games: int = setting(
        0,
        "If above 0, the run's final score is over exactly this many games.",
        low=0,
        learning=False,
    )
    extra_eval_epsilons: tuple[float, ...] = setting(
        (), "Also evaluate each epoch at these epsilons.", low=0, high=1, learning=False
    )
    checkpoint_seconds: float = setting(900, "Time between checkpoints.", low=0, learning=False)
    trace_from_decisions: int | None = setting(
        None,
        "Write an XLA profile to the folder's `trace`, from this point.",
        low=0,
        learning=False,
    )
    trace_decisions: int = setting(
        1024, "Decisions in that profile.", low=1, high=MAX_TRACE_DECISIONS, learning=False
    )
    init_from: str | None = setting(None, "Start from this run's policy.", clean=absolute)
    tracker: str | None = setting(
        None, "Also log to this service.", choices=("wandb", "mlflow"), learning=False
    )
    tracker_project: str = setting("dar_jax", "Its project or experiment.", learning=False)
    fast_kernels: bool = setting(
        True, "On CPU, use our convolutions, which lack forward-mode derivatives.", learning=False
    )

    def limits(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in LIMITS}


def share_spent(limits: Mapping[str, Any], totals: Mapping[str, Any]) -> float:
    """The share used of the nearest limit. `totals` may be a metrics row."""
    return max(
        totals["decisions"] / (limits["total_decisions"] or MAX_COUNT),
        totals["frames"] / (limits["total_frames"] or math.inf),
        totals["train_seconds"] / (60 * (limits["max_minutes"] or math.inf)),
    )


def describe_budget(limits: Mapping[str, Any]) -> str:
    return " or ".join(f"{limits[k]:,.12g} {unit}" for k, unit in LIMITS.items() if limits[k])


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvSettings(Settings):
    """What the loop needs of any family of games."""

    base_frames: ClassVar[int] = BASE_FRAMES

    game: str = setting("", "The game's name.")
    stack: int = setting(STACK, "Decision frames in one observation.", low=1, high=16)
    life_is_terminal: bool = setting(
        True, "In training, a lost life ends the repeat and the return."
    )
    stall_frames: int | None = setting(
        None,
        "Evaluation ends a game after this many frames without a reward, or after a tenth as many "
        "without a new screen either.",
        low=40,
    )

    def caveats(self) -> list[str]:
        """What someone who chooses this game should know."""
        return []

    def task(self, game: Any) -> "Task | None":
        """The task that takes this family's place, if `game` names one."""
        return None

    def shapes(self) -> tuple[int, tuple[int, ...]]:
        """The number of actions and the shape of a frame."""
        raise NotImplementedError

    def spec(self, num_envs: int = 1, repeats: Sequence[int] = ()) -> Spec:
        tick, sizes = tick_frames(repeats, self.base_frames), (self.stack, self.base_frames)
        return Spec(num_envs, *self.shapes(), tick, self.life_is_terminal, None, *sizes)

    def make(self, repeats: Sequence[int], seeds: Sequence[int], training: bool) -> Env:
        """One game per seed."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    """What all agents share."""

    scored_by: ClassVar[str] = "last"
    """The policy that the agent's paper scores: `best` or `last`."""

    looks_every_tick: ClassVar[bool] = False
    """Whether the agent sees the screen inside its repeats, so that a decision is one tick."""

    takes_continuous_actions: ClassVar[bool] = False

    repeats: tuple[int, ...] = setting(
        (4,),
        "The repeats to choose from, in frames, such as 4,20.",
        low=1,
        high=3600,
        clean=_distinct_repeats,
    )
    discount_per: str = setting(
        "decision",
        "One gamma per `decision`, or per `frame`: 4 frames on Atari, and 1 on another task.",
        choices=("decision", "frame"),
    )
    gamma: float = setting(0.99, "The discount.", low=0, high=1)
    rewards: str = setting(
        "clipped",
        "A reward r is learned `clipped` to [-1, 1], as the `root` sqrt(r + 1) - 1, or `raw`.",
        choices=("clipped", "root", "raw"),
    )

    def for_task(self, family: str, quick: bool) -> dict[str, Any]:
        """The settings that suit a task whose observations are vectors. See `tasks.Task.family`."""
        return {}

    def check(self, run: RunSettings, env: EnvSettings) -> None:
        """Refuses settings that do not fit each other."""
        if env.spec().action_size and not self.takes_continuous_actions:
            raise UserError(
                f"--game={env.game} has continuous actions, which this agent cannot choose; "
                "use experiments.ppo or experiments.dfppo."
            )
        for part in self.parts().values():
            if hasattr(part, "check"):
                part.check(run, env)

    def build(self, spec: Spec) -> "Agent":
        raise NotImplementedError
