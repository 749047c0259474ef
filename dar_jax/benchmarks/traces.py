"""Summaries of an XLA profile."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import jax


class Summary(NamedTuple):
    costliest: list[tuple[str, float]]
    """Operations and their seconds. Those that run at the same time each count in full."""
    phases: Counter[str]
    """How often each phase of the loop was entered."""


def _label(scopes: Iterable[str]) -> str:
    """From JAX's paths, such as `jit(update)/transpose(jvp(QNetwork))/torso/Conv_0/dot_general`."""
    votes: Counter[str] = Counter()
    for scope in scopes:
        *parts, operation = scope.split("/")
        layer = [re.sub(r".*\(|\)", "", x) for x in parts if not re.search(r"jit\(|while|body", x)]
        layer = list(dict.fromkeys(filter(None, layer)))
        network = bool(layer) and layer[0][0].isupper()
        way = (
            "backward" if "transpose(" in scope else "forward" if "jvp(" in scope else "no gradient"
        )
        label = (
            f"{'/'.join(layer[1:] or layer)}, {way}" if network else "/".join(layer) or operation
        )
        votes[label] += 100 if "dot_general" in operation else 1
    return max(votes, key=votes.__getitem__, default="copying")


def operation_names(hlo: str) -> dict[str, str]:
    """For a compiled program, each operation's phase and layer by its name in a profile."""
    module, scopes = re.split(r"[ ,]", hlo, maxsplit=2)[1], re.compile(r'op_name="([^"]*)"')
    bodies = dict(re.findall(r"(?ms)^%([\w.-]+) \(.*?\{$(.*?)^\}", hlo))
    names = {}
    for name, rest in re.findall(r"(?m)^ +(?:ROOT )?%([\w.-]+) = (.*)", hlo):
        inner = "".join(bodies.get(body, "") for body in re.findall(r"calls=%([\w.-]+)", rest))
        phase = module.removeprefix("jit_")
        names[f"{module}/{name}"] = f"{phase}: {_label(scopes.findall(rest + inner))}"
    return names


def summarise(folder: Path, names: Mapping[str, str] = {}, count: int = 10) -> Summary:
    """Operations to which `names` gives one name are summed."""
    newest = max(folder.rglob("*.xplane.pb"), key=lambda path: path.stat().st_mtime)
    nanoseconds: Counter[str] = Counter()
    phases: Counter[str] = Counter()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # jaxlib's own.
        for plane in jax.profiler.ProfileData.from_file(str(newest)).planes:
            for event in (event for line in plane.lines for event in line.events):
                stats = dict(event.stats)
                if "hlo_op" in stats:
                    name = f"{stats.get('hlo_module')}/{event.name}"
                    nanoseconds[names.get(name, name)] += int(event.duration_ns)
                elif event.name in ("acting", "emulator", "learning", "transfer"):
                    phases[event.name] += 1
    return Summary([(name, spent / 1e9) for name, spent in nanoseconds.most_common(count)], phases)
