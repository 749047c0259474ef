"""Settings: frozen dataclasses whose fields carry their help text and their limits.

Every value, typed on a command line or passed in a notebook, is parsed and checked here.
"""

import dataclasses
import decimal
import difflib
import functools
import math
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from dar_jax.core import BASE_FRAMES, Agent, Env, Spec, UserError

MAX_COUNT = 2_000_000_000
"""Decisions and updates are counted in int32 on the device."""

MAX_TRACE_DECISIONS = 2048
"""About a million events for DQN; a longer trace is slow to write and to open."""

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def setting(
    default: Any,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: Sequence[str] = (),
    clean: Callable[[Any], Any] | None = None,
    learning: bool = True,
    repeatable: bool = False,
) -> Any:
    """Declares a field. `learning=False` marks one that may change when a run is resumed."""
    metadata = dict(help=help, low=low, high=high, choices=choices, clean=clean, learning=learning)
    return dataclasses.field(default=default, metadata=metadata | {"repeatable": repeatable})


def suggestion(word: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def show(value: Any) -> str:
    """A value as it is typed in a flag."""
    if isinstance(value, tuple | list):
        return ",".join(map(show, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def parse(name: str, value: Any, kind: Any, rules: Mapping[str, Any]) -> Any:
    """Converts text or a Python value to `kind` within `rules`, or names what is wrong with it."""
    try:
        parsed = _convert(value, kind, rules)
        return rules["clean"](parsed) if rules.get("clean") else parsed
    except ValueError as error:
        raise UserError(f"--{name}={show(value)}: {error}") from None


def _convert(value: Any, kind: Any, rules: Mapping[str, Any]) -> Any:
    text = str(value).strip()
    if isinstance(kind, types.UnionType):
        unset = text.lower() in ("", "none")
        return None if unset else _convert(value, typing.get_args(kind)[0], rules)
    if typing.get_origin(kind) is tuple:
        listed = isinstance(value, Iterable) and not isinstance(value, str)
        item_kind = typing.get_args(kind)[0]
        # A name may hold spaces, so only numbers are also split at them.
        pattern = r"[^,;\s][^,;]*" if item_kind is str else r"[^\s,;()\[\]]+"
        items = value if listed else re.findall(pattern, text)
        return tuple(_convert(item, item_kind, rules) for item in items)
    if kind is bool:
        if text.lower() not in _TRUTH:
            raise ValueError("use true or false.")
        return _TRUTH[text.lower()]
    if kind is not str:
        return _number(text, kind, rules.get("low"), rules.get("high"))
    choices = rules.get("choices")
    if choices and text.lower() not in choices:
        raise ValueError(f"use one of {', '.join(choices)}.")
    return text.lower() if choices else text


def _number(text: str, kind: type, low: float | None, high: float | None) -> Any:
    if kind is int and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
        text = text.replace(",", "")
    try:
        number = decimal.Decimal(text)
        finite = math.isfinite(number)
    except (decimal.InvalidOperation, ValueError):
        finite = False
    if not finite or (kind is int and number != number.to_integral_value()):
        raise ValueError("use a whole number." if kind is int else "use a finite number.")
    value = kind(number)
    if low is not None and value < low:
        raise ValueError(f"use at least {low:,}.")
    if high is not None and value > high:
        raise ValueError(f"use at most {high:,}.")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Parses and checks its fields when it is made."""

    def __post_init__(self) -> None:
        kinds = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            value = parse(field.name, getattr(self, field.name), kinds[field.name], field.metadata)
            object.__setattr__(self, field.name, value)


def _distinct_repeats(repeats: tuple[int, ...]) -> tuple[int, ...]:
    if not repeats:
        raise ValueError("give one or more repeats in frames, such as 4,20.")
    if len(set(repeats)) < len(repeats):
        raise ValueError("a repeat is given twice; list each once.")
    return tuple(sorted(repeats))


def tick_frames(repeats: Iterable[int]) -> int:
    """The frames of one emulator call: the most, up to 4, that make up every repeat."""
    return math.gcd(BASE_FRAMES, *repeats)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """The seed and the budgets. The defaults are the first paper's for DQN."""

    seed: int = setting(0, "Seeds the agent and the games.", low=0, high=2**32 - 1)
    num_envs: int = setting(64, "Games played at once in training.", low=1, high=4096)
    total_decisions: int = setting(
        50_000_000, "Training budget in decisions.", low=1, high=MAX_COUNT, learning=False
    )
    total_frames: int | None = setting(
        None, "Also stop after this many training frames.", low=1, learning=False
    )
    max_minutes: float | None = setting(
        None, "Also stop after this much training, summed over resumes.", low=1e-4, learning=False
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
        0, "If above 0, the last evaluation plays exactly this many games.", low=0, learning=False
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvSettings(Settings):
    """What the loop needs of any family of games."""

    game: str = setting("", "The game's name.")
    life_is_terminal: bool = setting(
        True, "In training, a lost life ends the repeat and the return."
    )

    def shapes(self) -> tuple[int, tuple[int, int]]:
        """The number of actions and the shape of a frame."""
        raise NotImplementedError

    def make(self, repeats: Sequence[int], seeds: Sequence[int], training: bool) -> Env:
        """One game per seed."""
        raise NotImplementedError

    def mean_frame(self) -> np.ndarray:
        """The mean frame of the first ten seconds of random play."""
        return _mean_frame(self)


@functools.cache
def _mean_frame(settings: EnvSettings) -> np.ndarray:
    env, rng = settings.make((20,), range(4), training=False), np.random.default_rng(0)
    env.reset()
    actions = rng.integers(settings.shapes()[0], size=(30, env.num_envs))
    frames = [env.step(action, np.full(env.num_envs, 20))[1].frame for action in actions]
    return np.concatenate(frames).mean(0, dtype=np.float32).round()


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    """What all agents share."""

    scored_by: ClassVar[str] = "last"
    """The policy that the agent's paper scores: `best` or `last`."""

    looks_every_tick: ClassVar[bool] = False
    """Whether the agent sees the screen inside its repeats, so that a decision is one tick."""

    repeats: tuple[int, ...] = setting(
        (4,),
        "The repeats to choose from, in frames, such as 4,20.",
        low=1,
        high=3600,
        clean=_distinct_repeats,
    )
    discount_per: str = setting(
        "decision",
        "One gamma per `decision`, or per 4 frames (`frame`).",
        choices=("decision", "frame"),
    )
    gamma: float = setting(0.99, "The discount.", low=0, high=1)

    @property
    def env_repeats(self) -> tuple[int, ...]:
        """The repeats that the games are asked to run."""
        return (tick_frames(self.repeats),) if self.looks_every_tick else self.repeats

    @property
    def stops_learning_at_horizon(self) -> bool:
        """Whether the learning rate falls to zero, so that the run cannot be extended."""
        return False

    def check(self, run: RunSettings, env: EnvSettings) -> None:
        """Refuses settings that do not fit each other."""

    def build(self, spec: Spec) -> Agent:
        raise NotImplementedError
