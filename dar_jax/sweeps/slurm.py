"""Runs a sweep as a Slurm job array, whose jobs requeue until they are done."""

import contextlib
import dataclasses
import hashlib
import math
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import submitit

from dar_jax import machine
from dar_jax.core import UserError
from dar_jax.settings import Settings, setting
from dar_jax.sweeps.board import Board
from dar_jax.sweeps.plan import Job
from dar_jax.training import capacity, loop, signals

SAVE_SECONDS = 300
"""The warning that a job gets before its time limit: enough to save a full replay."""

POLL_SECONDS = 10


_OURS = {"array", "output", "error", "signal", "open-mode", "no-requeue", "dependency"}
"""The options of `sbatch` that requeueing and following depend on."""


def _option(text: str) -> tuple[str, str | bool]:
    name, equals, value = text.strip().lstrip("-").partition("=")
    return name.lower().replace("_", "-"), value if equals else True


def _sbatch_options(options: tuple[str, ...]) -> tuple[str, ...]:
    for name, value in map(_option, options):
        if not re.fullmatch(r"[a-z][a-z-]+", name) or "\n" in str(value):
            raise ValueError("write a long option as NAME=VALUE, such as exclude=node1.")
        if name in _OURS:
            raise ValueError(f"the sweep sets {name} itself.")
    return options


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resources(Settings):
    slurm_partition: str | None = setting(None, "By default, the cluster's.")
    slurm_account: str | None = setting(None, "By default, the user's.")
    slurm_qos: str | None = setting(None, "The quality of service.")
    slurm_constraint: str | None = setting(None, "Features that the node must have.")
    slurm_reservation: str | None = setting(None, "A reservation to run in.")
    slurm_gpus: int = setting(0, "GPUs per job.", low=0, high=1)
    slurm_gpu_type: str | None = setting(None, "Asks for one GPU of this type, such as h100.")
    slurm_cpus: int = setting(2, "CPUs per job.", low=1)
    slurm_memory_gb: int | None = setting(None, "Memory per job; by default, what it needs.", low=1)
    slurm_minutes: int = setting(240, "A job's time limit. It saves and requeues there.", low=2)
    sbatch: tuple[str, ...] = setting(
        (),
        "Any other sbatch option, as NAME=VALUE. May be repeated.",
        clean=_sbatch_options,
        repeated=True,
    )

    def parameters(self, jobs: Sequence[Job]) -> dict[str, Any]:
        """As submitit takes them."""
        gpu = self.slurm_gpus or self.slurm_gpu_type
        replay = 0 if gpu else max(capacity.replay_bytes(job.experiment) for job in jobs)
        memory = self.slurm_memory_gb or math.ceil((2 * capacity.WORKING_BYTES + replay) / 1e9)
        more = {"requeue": True, "reservation": self.slurm_reservation} | dict(
            map(_option, self.sbatch)
        )
        return dict(
            job_name="dar_jax",
            partition=self.slurm_partition,
            account=self.slurm_account,
            qos=self.slurm_qos,
            constraint=self.slurm_constraint,
            gres=":".join(filter(None, ("gpu", self.slurm_gpu_type, "1"))) if gpu else None,
            cpus_per_task=self.slurm_cpus,
            mem=None if any(name.startswith("mem") for name in more) else f"{memory}G",
            time=self.slurm_minutes,
            signal_delay_s=min(SAVE_SECONDS, 10 * self.slurm_minutes),
            stderr_to_stdout=True,
            # submitit writes underscores as hyphens, and these take the place of its own.
            additional_parameters={k.replace("-", "_"): v for k, v in more.items() if v},
            # Some Slurm versions do not pass sbatch's count on to srun.
            srun_args=[f"--cpus-per-task={self.slurm_cpus}"],
        )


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
    """This user's unfinished jobs, in hidden partitions too; None if there was no answer."""
    listing = subprocess.run(
        ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i %T"],
        capture_output=True,
        text=True,
        check=False,
    )
    return (
        None if listing.returncode else dict(line.split() for line in listing.stdout.splitlines())
    )


def _id_file(job: Job) -> Path:
    return job.log.with_suffix(".job")


def _largest_array() -> int:
    config = subprocess.run(
        ["scontrol", "show", "config"], capture_output=True, text=True, check=False
    )
    limits = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", config.stdout)
    return max(min(map(int, limits), default=1001), 1)


def _scripts(logs: Path) -> Path:
    """Where submitit keeps its files. Both it and Slurm read a `%` there as a pattern."""
    if "%" not in str(logs):
        return logs / "slurm"
    return machine.cache_folder() / "slurm" / hashlib.sha256(bytes(logs)).hexdigest()[:16]


def _submit(jobs: Sequence[Job], resources: Resources, parallel: int | None) -> None:
    executor = submitit.SlurmExecutor(_scripts(jobs[0].log.parent), max_num_timeout=10**9)
    executor.update_parameters(
        **resources.parameters(jobs), array_parallelism=parallel or len(jobs)
    )
    size = _largest_array()
    for start in range(0, len(jobs), size):
        try:
            submitted = executor.map_array(Task(), part := jobs[start : start + size])
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None
        for job, entry in zip(part, submitted, strict=True):
            _id_file(job).write_text(entry.job_id)
        if parallel:  # Slurm limits each array alone, so they take turns.
            executor.update_parameters(dependency=f"afterany:{submitted[0].job_id.split('_')[0]}")


def run(jobs: Sequence[Job], resources: Resources, parallel: int | None, board: Board) -> None:
    """Submits the jobs that are not in the queue already, and follows them all to their end."""
    queue = _queue()
    if queue is None:
        raise UserError("--cluster=slurm: squeue got no answer; check the cluster with sinfo.")
    new = [
        job for job in jobs if not (_id_file(job).exists() and _id_file(job).read_text() in queue)
    ]
    if new:
        _submit(new, resources, parallel)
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
