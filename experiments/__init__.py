"""One binary per experiment or tool: `python -m experiments.NAME --help`."""

import importlib
import pkgutil
from pathlib import Path

from dar_jax import Experiment, UserError
from dar_jax.settings import suggestion


def names() -> list[str]:
    """The training binaries: the modules here that define `EXPERIMENT`."""
    folder = Path(__file__).parent
    modules = [module.name for module in pkgutil.iter_modules([str(folder)]) if not module.ispkg]
    return [m for m in modules if "\nEXPERIMENT = " in (folder / f"{m}.py").read_text("utf-8")]


def find(name: str) -> Experiment:
    module = name.strip().lower().replace("-", "_").removeprefix("experiments.")
    if module not in names():
        hint = suggestion(module, names()) or f" Use one of {', '.join(names())}."
        raise UserError(f"--experiment: there is no {name!r}.{hint}")
    return importlib.import_module(f"experiments.{module}").EXPERIMENT
