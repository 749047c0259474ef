"""How much memory a run may use."""

from collections.abc import Sequence
from pathlib import Path

import jax
import psutil

from dar_jax.core import UserError
from dar_jax.experiment import Experiment
from dar_jax.parts import replay

WORKING_BYTES = 1_500_000_000
"""What a run needs beside its replay."""


def host_limit(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """Bytes that this process could come to hold, within its container's or Slurm job's limit."""
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            for file in ("memory.max", "memory.limit_in_bytes"):  # cgroup v2, v1
                path = cgroups / controllers / folder / file
                if path.exists() and (text := path.read_text().strip()).isdigit():
                    limits.append(int(text))
    return min(limits)


def device_limit() -> int:
    """The same for the default device."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats else host_limit()


def replay_bytes(experiment: Experiment) -> int:
    capacity = experiment.settings().get("replay_capacity", 0)
    return replay.size_in_bytes(capacity, experiment.env.spec())


def require(experiments: Sequence[Experiment], limit: int, advice: str = "") -> None:
    """Refuses replays that together would leave too little of `limit` to work in."""
    needed, room = sum(map(replay_bytes, experiments)), max(limit - WORKING_BYTES, limit // 10)
    if needed > room:
        capacity = max(experiments, key=replay_bytes).settings()["replay_capacity"]
        runs = f" for {len(experiments)} runs" if len(experiments) > 1 else ""
        raise UserError(
            f"--replay_capacity={capacity} needs {needed / 1e9:.1f} GB{runs}, but there is room "
            f"for {room / 1e9:.1f} GB; use at most {int(0.95 * capacity * room / needed)}.{advice}"
        )


def require_on_device(experiments: Sequence[Experiment]) -> None:
    advice = " JAX takes only 75% of a GPU's memory, unless XLA_CLIENT_MEM_FRACTION says more."
    require(experiments, device_limit(), "" if jax.default_backend() == "cpu" else advice)
