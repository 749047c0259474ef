"""Readies the process for a run, and describes the machine."""

import ctypes
import functools
import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import threading
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
import threadpoolctl

from dar_jax.core import UserError

_LIBRARIES = ("dar_jax", "jax", "jaxlib", "flax", "optax", "chex", "envpool", "numpy")
_MAPPING_LIMIT = Path("/proc/sys/vm/max_map_count")
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -2, -3, -4, -8


def keep_scratch_memory() -> None:
    """XLA frees its scratch memory after each call. Keeping it saves faulting it in again."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    # A replay stays out of the heap, so that it is returned when freed. Old glibc cannot do that.
    if not libc.mallopt(_M_MMAP_THRESHOLD, 2**30):
        libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_ARENA_MAX, 1)
    # Threads that began earlier, as a notebook's do, have arenas of their own, which XLA's threads
    # would share. Padding stops those from shrinking. They still cannot keep a block of over 64 MB,
    # so the caller's thread, which has the main arena, runs the programs.
    if threading.active_count() > 1:
        libc.mallopt(_M_TOP_PAD, 2**26)
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    # NumPy asks for huge pages under a large array, and the heap keeps them once it is freed.
    np.empty(2**29, np.uint8)


def serial_lapack() -> None:
    """JAX decomposes matrices with SciPy's BLAS, whose threads spin, and starve a busy machine."""
    importlib.import_module("scipy.linalg")
    pools = threadpoolctl.ThreadpoolController().select(user_api="blas")
    paths = [pool["filepath"] for pool in pools.info() if "numpy.libs" not in pool["filepath"]]
    pools.select(filepath=paths).limit(limits=1)


def prepare() -> None:
    _configure()
    if _MAPPING_LIMIT.exists() and mappings() > int(_MAPPING_LIMIT.read_text()) // 2:
        # Each experiment's compiled code takes hundreds of mappings, and XLA crashes at the limit.
        jax.clear_caches()


def mappings() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dar_jax"


@functools.cache
def _configure() -> None:
    if platform.libc_ver()[0] == "glibc":
        keep_scratch_memory()
    if (
        "JAX_COMPILATION_CACHE_DIR" not in os.environ
        and not jax.config.values["jax_compilation_cache_dir"]
    ):
        # Compiled CPU code suits one processor, and a cluster's nodes share their home folder.
        cache = cache_folder().parent
        if os.access(cache if cache.exists() else cache.parent, os.W_OK):
            folder = cache_folder() / re.sub(r"\W+", "_", processor())
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    require_gpu_if_present()


def visible_gpus() -> int:
    """The NVIDIA GPUs that this process may use, found without JAX."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if (
        allowed in ("", "-1")
        or os.environ.get("JAX_PLATFORMS") == "cpu"
        or not shutil.which("nvidia-smi")
    ):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    found = len(re.findall(r"(?m)^GPU \d", listing.stdout))
    return min(found, len(allowed.split(","))) if allowed else found


def gpu_names() -> list[str]:
    """Those GPUs as `CUDA_VISIBLE_DEVICES` names them."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return allowed.split(",") if allowed else list(map(str, range(visible_gpus())))


def gpu_bytes() -> int:
    """The memory of the smallest of them."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"]
    rows = [line.split(", ") for line in subprocess.check_output(query, text=True).splitlines()]
    # A scheduler may number a job's GPUs otherwise than nvidia-smi does.
    ours = [row for row in rows if {*row[:2]} & {*gpu_names()}] or rows
    # A GPU that shares the host's memory reports none.
    return min((int(row[2]) * 2**20 for row in ours if row[2].isdigit()), default=2**62)


def require_gpu_if_present() -> None:
    asked_for_cpu = jax.config.values["jax_platforms"] == "cpu"
    if jax.default_backend() == "cpu" and not asked_for_cpu and visible_gpus():
        raise UserError(
            "This machine has a GPU, but JAX cannot use it. Install the extra "
            '(pip install ".[cuda]"), '
            "or set JAX_PLATFORMS=cpu to run on the CPU."
        )


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = (
        dict(re.findall(r"(?m)^(model name|cpu family|model)\s*: (.+)$", info.read_text()))
        if info.exists()
        else {}
    )
    if len(found) < 3:
        return platform.machine()
    return f"{found['model name']} (family {found['cpu family']}, model {found['model']})"


def describe() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        # A checkout may run without being installed.
        for distribution in importlib.metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return {
        "device": jax.local_devices()[0].device_kind,
        "processor": processor(),
        "cpus": joblib.cpu_count(),
        "versions": versions,
    }
