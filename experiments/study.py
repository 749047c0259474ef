"""Runs, resumes and reports one named comparison. Training flags after `--` change all its runs.

python -m experiments.study repeats
"""

import dataclasses
from pathlib import Path

import experiments
from dar_jax import UserError, train_together
from dar_jax.analysis import report
from dar_jax.settings import Settings, setting
from dar_jax.sweeps.runner import Runner
from dar_jax.training import cli
from experiments.studies import STUDIES


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    name: str | None = setting(
        None, "The study, which may also come first.", choices=tuple(STUDIES)
    )
    workdir: str | None = setting(None, "The folder of its runs; by default, runs/NAME.")
    games: tuple[str, ...] = setting((), "In place of the study's games.")
    seeds: tuple[int, ...] = setting((), "In place of the study's seeds.")
    runner: Runner = Runner()


def main(options: Options, arguments: list[str]) -> int:
    if not options.name:
        raise UserError(f"Name a study first, one of: {', '.join(STUDIES)}.")
    study = STUDIES[options.name]
    study = dataclasses.replace(
        study, games=options.games or study.games, seeds=options.seeds or study.seeds
    )
    workdir = Path(options.workdir or f"runs/{study.shares_runs_with or options.name}").expanduser()
    flags = cli.training_flags(
        [experiments.find(arm.module) for arm in study.arms.values()], arguments
    )
    jobs = {job.folder: job for each in study.jobs(workdir, flags).values() for job in each}
    if study.together and options.runner.cluster == "local" and not options.runner.dry_run:
        train_together([job.experiment for job in jobs.values()], workdir)
    status = options.runner.run(list(jobs.values()))
    if not options.runner.dry_run:
        print(report.write(study.results(workdir, flags), workdir / "report"))
    return status


if __name__ == "__main__":
    cli.tool(Options, main, passes_on=True, positional="name")
