"""Command lines. Flags are defined only when a binary runs, so all binaries import side by side."""

import dataclasses
import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from absl import app, logging
from absl.flags import FLAGS, FlagValues

from dar_jax.core import UserError
from dar_jax.experiment import Experiment
from dar_jax.settings import Settings, setting
from dar_jax.storage import archive
from dar_jax.training import flags, help, loop, signals

Options = TypeVar("Options", bound=Settings)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Launch(Settings):
    """The flags of a training binary that are not settings of its experiment."""

    preset: str | None = setting(None, "A set of values, which other flags override.")
    seeds: tuple[int, ...] = setting(
        (),
        "Train these seeds together, each in its own folder under --workdir.",
        low=0,
        high=2**32 - 1,
    )
    workdir: str | None = setting(
        None, "The run folder. By default it is under runs/, named from the settings."
    )


def guarded(work: Callable[[], int | None]) -> int | None:
    """The exit status of `work`, with one line for a mistake or a signal."""
    try:
        return work()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except signals.Stopped as stop:
        print(f"{stop} Run the same command to carry on.", file=sys.stderr)
        return 128 + stop.number
    except KeyboardInterrupt:
        return 130


def _run(main: Callable[[list[str]], int | None], positional: str = "") -> NoReturn:
    """`main` gets the arguments after `--`."""
    passed_on: list[str] = []

    def parser(argv: list[str]) -> list[str]:
        if status := guarded(lambda: passed_on.extend(flags.parse(FLAGS, argv[1:], positional))):
            sys.exit(status)
        if not FLAGS["verbosity"].present:
            # JAX's notes on absent accelerators would bury a one-line error.
            logging.set_verbosity(logging.WARNING)
        return argv[:1]

    app.run(lambda _: guarded(lambda: main(passed_on)), flags_parser=parser)


def training_flags(experiments: Sequence[Experiment], arguments: Sequence[str]) -> dict[str, str]:
    """Flags that a tool passes on, as keywords for `Experiment.override`."""
    own, fields, defaults = FlagValues(), Launch().fields(), Launch().values()
    for experiment in experiments:
        fields, defaults = fields | experiment.fields(), defaults | experiment.settings()
    flags.define(own, fields, defaults, __name__)
    flags.refuse(flags.parse(own, arguments))
    values = flags.given(own, fields)
    if misplaced := sorted(values.keys() & {"seeds", "workdir"}):
        raise UserError(f"--{misplaced[0]} is not a setting of a run, so it cannot follow `--`.")
    return values


def train(experiment: Experiment) -> NoReturn:
    """Runs a training binary."""

    def explain() -> None:
        typed = dict(re.findall(r"--(preset|game)[= ](\S+)", " ".join(sys.argv)))
        doc = sys.modules["__main__"].__doc__ or experiment.name
        print(help.text(experiment.override(**typed), Launch(), doc))

    def main(arguments: list[str]) -> None:
        flags.refuse(arguments)
        launch = Launch(**flags.given(FLAGS, Launch().fields(), lists_add_up=True))
        chosen = experiment.override(launch.preset, **flags.given(FLAGS, experiment.fields()))
        if not FLAGS["seeds"].present:
            loop.train(chosen, launch.workdir)
        elif FLAGS["seed"].present or not launch.seeds:
            raise UserError("--seeds takes a list, such as --seeds=0,1,2, in place of --seed.")
        else:
            seeds = dict.fromkeys(launch.seeds)
            loop.train_together([chosen.override(seed=seed) for seed in seeds], launch.workdir)

    if {"--help", "--helpshort", "-h", "-help"} & set(sys.argv):
        sys.exit(guarded(explain))
    flags.define(FLAGS, Launch().fields(), Launch(preset=experiment.preset).values(), sys.argv[0])
    flags.define(FLAGS, experiment.fields(), experiment.settings(), sys.argv[0])
    _run(main)


def tool(
    kind: type[Options],
    main: Callable[..., int | None],
    passes_on: bool = False,
    positional: str = "",
) -> NoReturn:
    """Runs `main(options)`. With `passes_on`, it also gets the arguments that follow `--`."""

    def parsed(arguments: list[str]) -> int | None:
        options = kind(**flags.given(FLAGS, kind().fields(), lists_add_up=True))
        if passes_on:
            return main(options, arguments)
        flags.refuse(arguments)
        return main(options)

    flags.define(FLAGS, kind().fields(), kind().values(), sys.argv[0])
    _run(parsed, positional)


def required(name: str, value: Any) -> Any:
    if value in (None, ()):
        raise UserError(f"--{name} is required; see --help.")
    return value


def output_folder(name: str | os.PathLike[str] | None) -> Path | None:
    """Makes a folder that a tool will write to, so that a bad one is refused before the work."""
    if name is None:
        return None
    folder = Path(name).expanduser()
    with archive.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    return folder


def output_file(name: str | None) -> Path | None:
    if name is None:
        return None
    path = Path(name).expanduser()
    if path.is_dir():
        raise UserError(f"{path} is a folder; name a file.")
    output_folder(path.parent)
    return path
