"""One binary per experiment or tool: `python -m experiments.NAME --help`."""

import importlib
import importlib.util
import pkgutil
from pathlib import Path
from types import ModuleType

from dar_jax import Experiment, UserError, sources
from dar_jax.parsing import suggestion


def _ours() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg]


def names() -> list[str]:
    """The training binaries: the modules here that have an `EXPERIMENT`."""
    return [n for n in _ours() if hasattr(importlib.import_module(f"{__name__}.{n}"), "EXPERIMENT")]


def module(name: str) -> ModuleType:
    """One of our binaries, or the user's own module by its import name or its file."""
    name = name.strip()
    ours = name.lower().replace("-", "_").removeprefix(f"{__name__}.")
    if name.endswith(".py"):
        if not Path(name).expanduser().is_file():
            raise UserError(f"--experiment: there is no file {name}.")
        sources.make_importable(Path(name).stem, Path(name).expanduser().resolve())
    wanted = f"{__name__}.{ours}" if ours in _ours() else Path(name).name.removesuffix(".py")
    try:
        found = importlib.import_module(wanted.lstrip(".") or "?")
    except ModuleNotFoundError as error:
        hint = (
            suggestion(ours, names()) or f" Use a module of yours, or one of {', '.join(names())}."
        )
        raise UserError(f"--experiment={name}: {error}.{hint}") from None
    if not isinstance(getattr(found, "EXPERIMENT", None), Experiment):
        raise UserError(f"--experiment={name}: that module has no EXPERIMENT = Experiment(...).")
    return found


def find(name: str) -> Experiment:
    return module(name).EXPERIMENT
