"""Takes a sweep's jobs to their end, here or on Slurm."""

import dataclasses
from collections.abc import Sequence

from dar_jax.settings import Settings, setting
from dar_jax.sweeps import local, plan, slurm
from dar_jax.sweeps.board import Board
from dar_jax.training import cli


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runner(Settings):
    cluster: str = setting("local", "Where to run.", choices=("local", "slurm"))
    dry_run: bool = setting(False, "List the runs, and start none.")
    parallel: int | None = setting(None, "Runs at once; by default, as many as fit.", low=1)
    runs_per_gpu: int = setting(1, "Local runs that share each GPU.", low=1)
    resources: slurm.Resources = slurm.Resources()

    def run(self, jobs: Sequence[plan.Job]) -> int:
        """Runs those that are unfinished, and returns the exit status."""
        board, unfinished = Board(jobs), [job for job in jobs if not job.finished()]
        if unfinished and not self.dry_run:
            if self.cluster == "slurm":
                slurm.require()
            else:
                slots = local.make_slots(unfinished, self.parallel, self.runs_per_gpu)
            cli.output_folder(jobs[0].log.parent)
        for caveat in sorted({text for job in jobs for text in job.experiment.env.caveats()}):
            print(caveat)
        left = {job.folder for job in unfinished}
        for job in jobs:
            board.show(job, "to run" if job.folder in left else "finished")
        if not unfinished or self.dry_run:
            return 0
        plan.share_path(unfinished)
        if self.cluster == "slurm":
            slurm.run(unfinished, self.resources, self.parallel, board)
        else:
            local.run(unfinished, slots, board)
        print(f"{len(jobs) - board.failures} of {len(jobs)} runs are finished.")
        return 1 if board.failures else 0
