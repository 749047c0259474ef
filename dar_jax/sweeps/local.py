"""Runs a sweep on this machine, each run on its own CPUs and its own share of a GPU."""

import dataclasses
import math
import os
import subprocess
import sys
import time
from collections.abc import Sequence

import joblib
import psutil

from dar_jax import machine
from dar_jax.core import UserError
from dar_jax.storage.folder import Run
from dar_jax.sweeps.board import Board
from dar_jax.sweeps.plan import Job
from dar_jax.training import capacity, signals

GPU_SHARE = 0.9
"""Of a GPU's memory, what its runs divide. Each also needs a CUDA context."""


@dataclasses.dataclass(frozen=True)
class Slot:
    cpus: list[int]
    environment: dict[str, str]


def make_slots(jobs: Sequence[Job], parallel: int | None, runs_per_gpu: int) -> list[Slot]:
    """As many as cores, memory and GPUs allow, unless `parallel` says how many."""
    pinnable = hasattr(os, "sched_getaffinity")
    cpus = sorted(os.sched_getaffinity(0)) if pinnable else list(range(joblib.cpu_count()))
    gpus, room = machine.visible_gpus(), capacity.host_limit()
    largest = max((job.experiment for job in jobs), key=capacity.replay_bytes)
    each = capacity.WORKING_BYTES + (0 if gpus else capacity.replay_bytes(largest))
    most = max(min(room // each, gpus * runs_per_gpu or len(jobs)), 1)
    count = min(parallel or min(joblib.cpu_count(), most), len(jobs))
    if count > most:
        raise UserError(
            f"--parallel={parallel}: memory and --runs_per_gpu allow only {most} at once."
        )
    # The runs that really start divide a GPU, however many would be allowed.
    share = GPU_SHARE / math.ceil(count / gpus) if gpus else 1
    advice = " Or lower --runs_per_gpu." if share < GPU_SHARE else ""
    capacity.require([largest], int(share * machine.gpu_bytes()) if gpus else room, advice)
    names, slots = machine.gpu_names(), []
    for i in range(count):
        environment = {}
        if gpus:
            environment["CUDA_VISIBLE_DEVICES"] = names[i % gpus]
            environment["XLA_CLIENT_MEM_FRACTION"] = f"{share:.3f}"
        own = cpus[i * len(cpus) // count : (i + 1) * len(cpus) // count] or [cpus[i % len(cpus)]]
        slots.append(Slot(own if pinnable else [], environment))
    return slots


def _start(job: Job, slot: Slot) -> subprocess.Popen[bytes]:
    # jaxlib refuses to start if both of its names for a share of the GPU are set.
    old_name = "XLA_PYTHON_CLIENT_MEM_FRACTION" if slot.environment else None
    inherited = {name: value for name, value in os.environ.items() if name != old_name}
    with job.log.open("ab") as log:
        # In its own session, so that Ctrl-C reaches it once, from us.
        process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "dar_jax.sweeps.worker",
                str(os.getpid()),
                job.module,
                *job.flags(),
            ],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=inherited | slot.environment,
            start_new_session=True,
        )
    if slot.cpus:
        psutil.Process(process.pid).cpu_affinity(slot.cpus)
    return process


def _next_free(waiting: list[Job], board: Board) -> Job | None:
    """A run that another process holds, such as one that is still saving, waits its turn."""
    for job in waiting:
        if not Run(job.folder).in_use():
            waiting.remove(job)
            return job
        board.show(job, "in use by another process; waiting for it")
    return None


def run(jobs: Sequence[Job], slots: Sequence[Slot], board: Board) -> None:
    waiting, running = list(jobs), dict[int, tuple[Job, subprocess.Popen[bytes]]]()
    with signals.deferred():
        try:
            while waiting or running:
                signals.check()
                for index, slot in enumerate(slots):
                    if index in running and running[index][1].poll() is not None:
                        board.ended(running.pop(index)[0])
                    if index not in running and (job := _next_free(waiting, board)):
                        running[index] = job, _start(job, slot)
                    if index in running:
                        board.show(running[index][0], "running")
                time.sleep(0.5)
        finally:
            for _, process in running.values():
                process.terminate()  # They save first.
            for _, process in running.values():
                process.wait()
