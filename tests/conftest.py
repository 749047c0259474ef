import gc
import os
from importlib.metadata import version
from pathlib import Path

import hypothesis
import pytest

# Set before JAX starts, and inherited by the binaries that tests launch.
os.environ.setdefault("XDG_CACHE_HOME", str(Path(__file__).parent.parent / ".pytest_cache"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# The tests' programs take longer to compile than to run. XLA's older emitters are the quicker.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
    + " --xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10."),
)
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "1")
# Trackers stay on this machine.
os.environ.update(
    WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MLFLOW_DISABLE_TELEMETRY="true"
)

from dar_jax import machine

machine.prepare()
gc.set_threshold(100_000)  # Tracing makes many objects, and little garbage.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def room_for_compiled_code():
    machine.prepare()
