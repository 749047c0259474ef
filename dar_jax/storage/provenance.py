"""Which code made a run: this package's commit, and the user's own files."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dar_jax import sources
from dar_jax.experiment import Experiment

_PACKAGE = Path(__file__).resolve().parent.parent


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@functools.cache
def _package() -> dict[str, Any]:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(_PACKAGE.parent), *arguments]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()

    commit = modified = None
    # An installed copy may lie inside another project's repository, which says nothing of it.
    if (_PACKAGE.parent / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            commit = git("rev-parse", "HEAD")
            modified = bool(git("status", "--porcelain", "--", "dar_jax", "experiments"))
    files = (file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py")))
    return {"commit": commit, "modified": modified, "package_hash": _digest(files)}


def _classes(value: Any) -> Iterator[type]:
    """Those that `value` is built from."""
    yield from type(value).__mro__
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _classes(getattr(value, field.name))


def _methods(kind: type) -> Iterator[bytes]:
    """A notebook's class has no file, but Python keeps the text of its functions."""
    for member in vars(kind).values():
        with contextlib.suppress(OSError, TypeError):
            yield inspect.getsource(getattr(member, "fget", member)).encode()


def describe(experiment: Experiment) -> dict[str, Any]:
    agent = experiment.agent.build(experiment.spec(to_train=False))
    classes = [kind for part in (*experiment.groups().values(), agent) for kind in _classes(part)]
    if ":" in (torso := experiment.settings().get("torso", "")):
        classes.append(sources.resolve(torso))
    own: dict[str, dict[str, str | None]] = {}
    for kind in classes:
        module = sys.modules[kind.__module__]
        name, file = sources.module_name(module), sources.own_file(module)
        if file and name.split(".")[0] not in sys.stdlib_module_names:
            own[name] = {"file": str(file), "hash": _digest([file.read_bytes()])}
        elif name == "__main__":
            own[kind.__qualname__] = {"file": None, "hash": _digest(_methods(kind))}
    return _package() | {"own_code": own}


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """What differs between two descriptions."""
    before, after = (
        {"dar_jax": record.get("package_hash")}
        | {name: each["hash"] for name, each in record.get("own_code", {}).items()}
        for record in (old, new)
    )
    return [name for name in before | after if before.get(name) != after.get(name)]
