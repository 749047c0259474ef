"""Trains experiments x games x seeds x any flag's values. Training flags follow `--`.

python -m experiments.sweep --experiments=dqn,dfdqn --games=Alien,Enduro --seeds=0,1 \\
    --vary=discount_per=decision/frame --workdir=runs/sweep -- --preset=quick
"""

import dataclasses
from pathlib import Path

import experiments as binaries
from dar_jax.settings import Settings, setting
from dar_jax.sweeps import local, plan, slurm
from dar_jax.sweeps.board import Board
from dar_jax.training import cli


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    experiments: tuple[str, ...] = setting((), "Training binaries, such as dqn,dfdqn.")
    games: tuple[str, ...] = setting((), "Games; by default, each experiment's own.")
    seeds: tuple[int, ...] = setting((), "Seeds, such as 0,1,2; by default, 0.")
    vary: tuple[str, ...] = setting(
        (), "A flag's values, as FLAG=A/B/C. May be repeated.", repeatable=True
    )
    workdir: str | None = setting(None, "The folder that holds the runs' folders.")
    cluster: str = setting("local", "Where to run.", choices=("local", "slurm"))
    dry_run: bool = setting(False, "List the runs, and start none.")
    parallel: int | None = setting(None, "Runs at once; by default, as many as fit.", low=1)
    runs_per_gpu: int = setting(1, "Local runs that share each GPU.", low=1)
    slurm_partition: str | None = setting(None, "By default, the cluster's.")
    slurm_account: str | None = setting(None, "By default, the user's.")
    slurm_gpus: int = setting(0, "GPUs per job.", low=0, high=1)
    slurm_cpus: int = setting(2, "CPUs per job.", low=1)
    slurm_memory_gb: int | None = setting(None, "Memory per job; by default, what it needs.", low=1)
    slurm_minutes: int = setting(240, "A job's time limit. It saves and requeues there.", low=2)


def main(options: Options, flags: dict[str, str]) -> int:
    workdir = Path(cli.required("workdir", options.workdir)).expanduser()
    experiments = [binaries.find(name) for name in cli.required("experiments", options.experiments)]
    lists = {"game": options.games, "seed": options.seeds}
    axes = {name: values for name, values in lists.items() if values} | plan.parse_axes(
        options.vary
    )
    jobs = plan.plan(experiments, axes, flags, workdir)
    board, unfinished = Board(jobs), [job for job in jobs if not job.finished()]
    if unfinished and not options.dry_run:
        if options.cluster == "slurm":
            slurm.require()
        else:
            slots = local.make_slots(unfinished, options.parallel, options.runs_per_gpu)
        cli.output_folder(jobs[0].log.parent)
    left = {job.folder for job in unfinished}
    for job in jobs:
        board.show(job, "to run" if job.folder in left else "finished")
    if not unfinished or options.dry_run:
        return 0
    if options.cluster == "slurm":
        asked = {
            k.removeprefix("slurm_"): v for k, v in vars(options).items() if k.startswith("slurm_")
        }
        slurm.run(unfinished, slurm.Resources(**asked, parallel=options.parallel), board)
    else:
        local.run(unfinished, slots, board)
    print(f"{len(jobs) - board.failures} of {len(jobs)} runs are finished.")
    return 1 if board.failures else 0


if __name__ == "__main__":
    cli.tool(Options, main, passes_on=True)
