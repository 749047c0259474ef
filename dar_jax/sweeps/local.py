"""Runs a sweep on this machine, each run on its own CPUs and its own share of a GPU."""

import dataclasses
import os
import subprocess
import sys
import time
from collections.abc import Sequence

import joblib
import psutil

from dar_jax.core import UserError
from dar_jax.parts import memory
from dar_jax.sweeps.board import Board
from dar_jax.sweeps.plan import Job
from dar_jax.training import machine, signals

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
    gpus, room = machine.visible_gpus(), memory.host_limit()
    largest = max(jobs, key=Job.replay_bytes)
    each = memory.WORKING_BYTES + (0 if gpus else largest.replay_bytes())
    if not gpus:
        memory.require(
            largest.replay_bytes(), room, largest.experiment.settings().get("replay_capacity", 0)
        )
    most = max(min(room // each, gpus * runs_per_gpu or len(jobs)), 1)
    count = min(parallel or min(joblib.cpu_count(), most), len(jobs))
    if count > most:
        raise UserError(
            f"--parallel={parallel}: memory and --runs_per_gpu allow only {most} at once."
        )
    names = (
        os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        if os.environ.get("CUDA_VISIBLE_DEVICES")
        else range(gpus)
    )
    slots = []
    for i in range(count):
        environment = {}
        if gpus:
            environment["CUDA_VISIBLE_DEVICES"] = str(names[i % gpus])
            environment["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{GPU_SHARE / runs_per_gpu:.3f}"
        own = cpus[i * len(cpus) // count : (i + 1) * len(cpus) // count] or [cpus[i % len(cpus)]]
        slots.append(Slot(own if pinnable else [], environment))
    return slots


def _start(job: Job, slot: Slot) -> subprocess.Popen[bytes]:
    with job.log.open("ab") as log:
        # In its own session, so that Ctrl-C reaches it once, from us.
        process = subprocess.Popen(
            [sys.executable, *job.command()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | slot.environment,
            start_new_session=True,
        )
    if slot.cpus:
        psutil.Process(process.pid).cpu_affinity(slot.cpus)
    return process


def run(jobs: Sequence[Job], slots: Sequence[Slot], board: Board) -> None:
    waiting, running = list(jobs), dict[int, tuple[Job, subprocess.Popen[bytes]]]()
    with signals.deferred():
        try:
            while waiting or running:
                signals.check()
                for index, slot in enumerate(slots):
                    if index in running and running[index][1].poll() is not None:
                        board.ended(running.pop(index)[0])
                    if index not in running and waiting:
                        running[index] = waiting[0], _start(waiting.pop(0), slot)
                    if index in running:
                        board.show(running[index][0], "running")
                time.sleep(0.5)
        finally:
            for _, process in running.values():
                process.terminate()  # They save first.
            for _, process in running.values():
                process.wait()
