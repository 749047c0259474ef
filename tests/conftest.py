import os
from pathlib import Path

import hypothesis
import pytest

# Set before JAX starts, and inherited by the binaries that tests launch.
os.environ.setdefault("XDG_CACHE_HOME", str(Path(__file__).parent.parent / ".pytest_cache"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")

from dar_jax import machine

machine.prepare()
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def room_for_compiled_code():
    machine.prepare()
