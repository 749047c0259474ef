"""One run of a local sweep: python -m dar_jax.sweeps.worker SWEEP_PID MODULE [FLAGS]"""

import ctypes
import importlib
import os
import signal
import sys

from dar_jax.training import cli

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    sweep, module = int(sys.argv.pop(1)), sys.argv.pop(1)
    # However the sweep dies, the run is told to save and stop.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() == sweep:
        cli.train(importlib.import_module(module).EXPERIMENT)
