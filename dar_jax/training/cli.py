"""Command lines. Flags are defined only when a binary runs, so all binaries import side by side."""

import dataclasses
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from absl import app, flags, logging

from dar_jax.core import UserError
from dar_jax.settings import Settings, show
from dar_jax.training import archive, loop, signals
from dar_jax.training.experiment import Experiment

Options = TypeVar("Options", bound=Settings)


def _define(field: dataclasses.Field[Any], default: Any) -> None:
    choices = field.metadata["choices"]
    text = field.metadata["help"] + (f" One of: {', '.join(choices)}." if choices else "")
    if isinstance(default, bool):
        flags.DEFINE_boolean(field.name, default, text, module_name=sys.argv[0])
    elif field.metadata["repeatable"]:
        flags.DEFINE_multi_string(field.name, [], text, module_name=sys.argv[0])
    else:
        flags.DEFINE_string(field.name, show(default), text, module_name=sys.argv[0])


def _given(names: Iterable[str]) -> dict[str, Any]:
    return {name: flags.FLAGS[name].value for name in names if flags.FLAGS[name].present}


def _underscores(argument: str) -> str:
    return re.sub(r"^--([\w-]+)", lambda flag: "--" + flag[1].replace("-", "_"), argument)


def _run(main: Callable[[list[str]], int | None]) -> NoReturn:
    def guarded(argv: list[str]) -> int | None:
        if not flags.FLAGS["verbosity"].present:
            # JAX's notes on absent accelerators would bury a one-line error.
            logging.set_verbosity(logging.WARNING)
        try:
            return main(argv[1:])
        except UserError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 2
        except signals.Stopped as stop:
            print(f"{stop} Run the same command to carry on.", file=sys.stderr)
            return 128 + stop.number
        except KeyboardInterrupt:
            return 130

    app.run(guarded, argv=[_underscores(argument) for argument in sys.argv])


def _refuse(arguments: Sequence[str]) -> None:
    if arguments:
        raise UserError(
            f"Unexpected argument {arguments[0]!r}; write --flag=value, in quotes if it has spaces."
        )


def parse_settings(arguments: Sequence[str]) -> dict[str, str]:
    """Training flags that a tool passes on, as keywords for `Experiment.override`."""
    values, rest = {}, list(arguments)
    while rest:
        if not rest[0].startswith("--"):
            _refuse(rest)
        name, equals, value = rest.pop(0)[2:].partition("=")
        if not equals and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        elif not equals:
            name, value = (name[2:], "false") if name.startswith("no") else (name, "true")
        values[name] = value
    return values


def train(experiment: Experiment) -> NoReturn:
    """Runs a training binary."""

    def main(arguments: list[str]) -> None:
        _refuse(arguments)
        loop.train(experiment.override(**_given(["preset", *fields])), flags.FLAGS.workdir)

    fields, values = experiment.fields(), experiment.settings()
    for name, field in fields.items():
        _define(field, values[name])
    presets = f"One of: {', '.join(experiment.presets)}. Other flags override it."
    flags.DEFINE_string("preset", experiment.preset, presets, module_name=sys.argv[0])
    folder = "The run folder. By default it is under runs/, named from the settings."
    flags.DEFINE_string("workdir", None, folder, module_name=sys.argv[0])
    _run(main)


def tool(kind: type[Options], main: Callable[..., int | None], passes_on: bool = False) -> NoReturn:
    """Runs `main(options)`. With `passes_on`, it also gets the training flags that follow `--`."""

    def parsed(arguments: list[str]) -> int | None:
        options = kind(**_given(field.name for field in dataclasses.fields(kind)))
        if passes_on:
            return main(options, parse_settings(arguments))
        _refuse(arguments)
        return main(options)

    for field in dataclasses.fields(kind):
        _define(field, field.default)
    _run(parsed)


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
