"""Names for classes, such as `mine:Torso`, that still lead to them from another process."""

import importlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from dar_jax.core import UserError

_OURS = ("dar_jax", "experiments")


def module_name(module: ModuleType) -> str:
    """A program run as `python mine.py` or `python -m mine` is named `mine`."""
    if module.__name__ != "__main__":
        return module.__name__
    if module.__spec__:
        return module.__spec__.name
    return Path(getattr(module, "__file__", "__main__")).stem


def name_of(kind: type) -> str:
    return f"{module_name(sys.modules[kind.__module__])}:{kind.__qualname__}"


def module_of(name: str) -> ModuleType:
    """Imports a name's module, unless that is the program which is running."""
    module, main = name.partition(":")[0], sys.modules["__main__"]
    return main if module_name(main) == module else importlib.import_module(module)


def resolve(name: str) -> Any:
    return pkgutil.resolve_name(f"{module_of(name).__name__}:{name.partition(':')[2]}")


def own_file(module: ModuleType) -> Path | None:
    """The file of a module that is the user's, and not this package's."""
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file and module_name(module).split(".")[0] not in _OURS else None


def root(module: str, file: Path | None = None) -> str | None:
    """The folder from which a module of the user's is imported."""
    file = file or own_file(module_of(module))
    return file and str(file.parents[module.count(".") + (file.name == "__init__.py")])  # type: ignore[return-value]


def make_importable(module: str, file: str | Path) -> None:
    """Lets `module` be imported from `file`, and refuses another module of the same name."""
    file = Path(file)
    if not file.is_file():  # Moved, perhaps to somewhere on the path.
        return
    if (folder := root(module, file)) and folder not in sys.path:
        sys.path.insert(0, folder)
    found = own_file(module_of(module))
    if found is None or found.read_bytes() != file.read_bytes():
        raise UserError(
            f"The module {module} should be {file}, but another has that name: {found}."
        )
