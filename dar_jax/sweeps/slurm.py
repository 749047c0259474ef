"""Runs a sweep as a Slurm job array, whose jobs requeue until they are done."""

import contextlib
import dataclasses
import math
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import submitit

from dar_jax.core import UserError
from dar_jax.parts import memory
from dar_jax.sweeps.board import Board
from dar_jax.sweeps.plan import Job
from dar_jax.training import loop, signals

SAVE_SECONDS = 300
"""The warning that a job gets before its time limit: enough to save a full replay."""

POLL_SECONDS = 10


@dataclasses.dataclass(frozen=True)
class Resources:
    partition: str | None
    account: str | None
    gpus: int
    cpus: int
    memory_gb: int | None
    minutes: int
    parallel: int | None


class Task(submitit.helpers.Checkpointable):
    def __call__(self, job: Job) -> None:
        with job.log.open("a", buffering=1) as log, contextlib.redirect_stdout(log):
            try:
                loop.train(job.experiment, job.folder)
            except signals.Stopped as stop:
                print(stop)
                # The run is saved. After SIGTERM, Slurm itself requeues a job that was pre-empted
                # and not one that was cancelled. A warning goes on to submitit, which requeues.
                if stop.number in (signal.SIGUSR1, signal.SIGUSR2):
                    signal.raise_signal(signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"])
                raise SystemExit(128 + stop.number) from None
            except Exception as error:
                print(f"{type(error).__name__}: {error}")
                raise


def require() -> None:
    if not shutil.which("sbatch"):
        raise UserError(
            "--cluster=slurm: sbatch is not on the PATH; use a login node, or --cluster=local."
        )


def _queue() -> dict[str, str] | None:
    """This user's unfinished jobs, or None if the controller did not answer."""
    listing = subprocess.run(
        ["squeue", "--me", "--array", "--noheader", "--format=%i %T"],
        capture_output=True,
        text=True,
        check=False,
    )
    return (
        None if listing.returncode else dict(line.split() for line in listing.stdout.splitlines())
    )


def _id_file(job: Job) -> Path:
    return job.log.with_suffix(".job")


def _submit(jobs: Sequence[Job], resources: Resources) -> None:
    needed = 2 * memory.WORKING_BYTES + (0 if resources.gpus else max(map(Job.replay_bytes, jobs)))
    executor = submitit.SlurmExecutor(jobs[0].log.parent / "slurm", max_num_timeout=10**9)
    executor.update_parameters(
        job_name="dar_jax",
        partition=resources.partition,
        account=resources.account,
        gres=f"gpu:{resources.gpus}" if resources.gpus else None,
        cpus_per_task=resources.cpus,
        mem=f"{resources.memory_gb or math.ceil(needed / 1e9)}G",
        time=resources.minutes,
        signal_delay_s=min(SAVE_SECONDS, 10 * resources.minutes),
        array_parallelism=resources.parallel or len(jobs),
        stderr_to_stdout=True,
        additional_parameters={"requeue": True},
        # Some Slurm versions do not pass sbatch's count on to srun.
        srun_args=[f"--cpus-per-task={resources.cpus}"],
    )
    try:
        submitted = executor.map_array(Task(), jobs)
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None
    for job, entry in zip(jobs, submitted, strict=True):
        _id_file(job).write_text(entry.job_id)


def run(jobs: Sequence[Job], resources: Resources, board: Board) -> None:
    """Submits the jobs that are not in the queue already, and follows them all to their end."""
    queue = _queue()
    if queue is None:
        raise UserError("--cluster=slurm: squeue got no answer; check the cluster with sinfo.")
    new = [
        job for job in jobs if not (_id_file(job).exists() and _id_file(job).read_text() in queue)
    ]
    if new:
        _submit(new, resources)
    print("The jobs go on if this is stopped; the same command follows them again.", flush=True)
    waiting = {_id_file(job).read_text(): job for job in jobs}
    while waiting:
        if (queue := _queue()) is not None:
            for job_id, job in list(waiting.items()):
                if job_id in queue:
                    board.show(job, queue[job_id].lower())
                else:
                    board.ended(waiting.pop(job_id))
        time.sleep(POLL_SECONDS if waiting else 0)
