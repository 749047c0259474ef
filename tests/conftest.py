import os
from pathlib import Path

import hypothesis
import pytest

# Set before JAX starts, and inherited by the binaries that tests launch.
os.environ.setdefault("XDG_CACHE_HOME", str(Path(__file__).parent.parent / ".pytest_cache"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# The tests' programs take longer to optimise than to run.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Trackers stay on this machine.
os.environ.update(
    WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MLFLOW_DISABLE_TELEMETRY="true"
)

from dar_jax import machine

machine.prepare()
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def room_for_compiled_code():
    machine.prepare()
