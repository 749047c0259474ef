"""Trains experiments x games x seeds x any flag's values. Training flags follow `--`.

python -m experiments.sweep --experiments=dqn,dfdqn --games=Alien,Enduro --seeds=0,1 \\
    --vary=discount_per=decision/frame --workdir=runs/sweep -- --preset=quick
"""

import dataclasses
from pathlib import Path
from typing import Any

import experiments as binaries
from dar_jax.settings import Settings, setting
from dar_jax.sweeps import plan
from dar_jax.sweeps.runner import Runner
from dar_jax.training import cli


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    experiments: tuple[str, ...] = setting(
        (), "Training binaries or your own modules, such as dqn,mine."
    )
    games: tuple[str, ...] = setting((), "Games; by default, each experiment's own.")
    seeds: tuple[int, ...] = setting((), "Seeds, such as 0,1,2; by default, 0.")
    vary: tuple[str, ...] = setting(
        (), "A flag's values, as FLAG=A/B/C. May be repeated.", repeated=True
    )
    workdir: str | None = setting(None, "The folder that holds the runs' folders.")
    runner: Runner = Runner()


def main(options: Options, arguments: list[str]) -> int:
    workdir = Path(cli.required("workdir", options.workdir)).expanduser()
    modules = [binaries.module(name) for name in cli.required("experiments", options.experiments)]
    flags = cli.training_flags([module.EXPERIMENT for module in modules], arguments)
    axes: dict[str, list[Any]] = plan.parse_axes(options.vary)
    for name, values in (("seed", options.seeds), ("game", options.games)):
        if values:
            axes = {name: [*values, *axes.pop(name, ())]} | axes
    return options.runner.run(plan.plan(modules, axes, flags, workdir))


if __name__ == "__main__":
    cli.tool(Options, main, passes_on=True)
