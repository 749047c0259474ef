"""Settings as absl flags."""

import dataclasses
import re
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from dar_jax.core import UserError
from dar_jax.parsing import show, suggestion

Fields = Mapping[str, dataclasses.Field[Any]]


class _Text(flags.Flag[Any]):
    """Keeps what was typed, in order, since the settings parse it."""

    def __init__(self, name: str, default: Any, text: str):
        self.typed: list[str] = []
        boolean = isinstance(default, bool)
        parser, serializer = flags.ArgumentParser[Any](), flags.ArgumentSerializer[Any]()
        super().__init__(parser, serializer, name, show(default), text, boolean=boolean)

    def parse(self, argument: Any) -> None:
        super().parse(argument)
        self.typed.append(argument)


def describe(field: dataclasses.Field[Any]) -> str:
    choices = field.metadata.get("choices")
    return field.metadata.get("help", "") + (f" One of: {', '.join(choices)}." if choices else "")


def define(
    into: flags.FlagValues, fields: Fields, defaults: Mapping[str, Any], module: str
) -> None:
    for name, field in fields.items():
        flags.DEFINE_flag(_Text(name, defaults[name], describe(field)), into, module)


def parse(into: flags.FlagValues, arguments: Sequence[str], positional: str = "") -> list[str]:
    """Returns the arguments after `--`. One bare argument may give the flag `positional`."""
    try:
        # Hyphens and capitals in a flag's name are as good as underscores.
        clean = [
            re.sub(r"^--(\w[\w-]*)", lambda flag: "--" + flag[1].lower().replace("-", "_"), each)
            for each in into.read_flags_from_files(arguments)
        ]
        end = clean.index("--") if "--" in clean else len(clean)
        _, *left = into(["", *clean[:end]])
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(error.flagname, into) or " See --help."
        raise UserError(f"--{error.flagname} is not a flag here.{hint}") from None
    except (flags.Error, ValueError) as error:
        raise UserError(f"{str(error).removeprefix('ERROR:: ')}. See --help.") from None
    if positional and left:
        into[positional].parse(left.pop(0))
    refuse(left)
    return clean[end + 1 :]


def refuse(arguments: Sequence[str]) -> None:
    if arguments:
        raise UserError(
            f"Unexpected argument {arguments[0]!r}; write --flag=value, in quotes if it has spaces."
        )


def given(source: flags.FlagValues, fields: Fields, lists_add_up: bool = False) -> dict[str, Any]:
    """What was typed. A flag's last value holds, unless it is a list and lists add up."""
    values: dict[str, Any] = {}
    for name, field in fields.items():
        if typed := typing.cast(_Text, source[name]).typed:
            if field.metadata.get("repeated"):
                values[name] = typed
            elif lists_add_up and isinstance(field.default, tuple):
                values[name] = ",".join(typed)
            else:
                values[name] = typed[-1]
    return values
