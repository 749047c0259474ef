"""A training binary's `--help`: its flags in groups, with the chosen preset's values."""

import textwrap
from collections.abc import Iterable

from dar_jax.experiment import Experiment
from dar_jax.parsing import show
from dar_jax.settings import LIMITS, Settings
from dar_jax.training import flags

PURPOSES = {
    "paper": "The published settings. It takes days on a CPU.",
    "quick": "The most score in minutes on two CPU cores. It is not the published algorithm.",
    "long": "The most score in hours on two CPU cores.",
    "gpu": "For a GPU beside many cores.",
    "dopamine": "Dopamine's DQN, to check the learner against its published curves.",
}
_MAIN = ("game", "preset", "repeats", "seed", "seeds", *LIMITS, "workdir", "init_from")
_PARTS = {"network": "The network", "explorer": "Exploration", "descent": "The optimiser"}


def _entry(name: str, text: str) -> str:
    return textwrap.fill(f"  {name:<36} {text}", 100, subsequent_indent=" " * 39)


def text(experiment: Experiment, launch: Settings, doc: str) -> str:
    fields = experiment.fields() | launch.fields()
    values = experiment.settings() | launch.values() | {"preset": experiment.preset}
    parts = {_PARTS.get(k, k.capitalize()): x.fields() for k, x in experiment.agent.parts().items()}
    in_parts = {name for names in parts.values() for name in names}
    groups: dict[str, Iterable[str]] = {
        "Main flags": _MAIN,
        "The agent": [name for name in experiment.agent.fields() if name not in in_parts],
        **parts,
        "The game": experiment.env.fields(),
        "The run": experiment.run.fields(),
    }
    lines = [doc.strip(), "", f"Presets (the values below are those of {experiment.preset}):"]
    for name, changes in experiment.presets.items():
        own = " ".join(f"--{k}={show(v)}" for k, v in changes.items())
        lines.append(_entry(f"--preset={name}", PURPOSES.get(name, own)))
    for title, names in groups.items():
        lines += ["", f"{title}:"]
        for name in [name for name in names if name in fields]:
            lines.append(_entry(f"--{name}={show(values[name])}", flags.describe(fields.pop(name))))
    return "\n".join(
        [*lines, "", "--flagfile=FILE reads flags from a file; --helpfull adds absl's."]
    )
