"""Every value, typed on a command line or passed in a notebook, is parsed and checked here."""

import decimal
import difflib
import math
import re
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from dar_jax import sources
from dar_jax.core import UserError

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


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
    text = sources.name_of(value) if isinstance(value, type) else str(value).strip()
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
