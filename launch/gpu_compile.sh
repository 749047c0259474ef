#!/usr/bin/env bash
# Compiles every binary for an H100, with no GPU, and fails if one would not run well there.
# The cuda extra takes 6 GB, so it gets its own environment.
set -euo pipefail
VENV=.venv-cuda
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh" cuda
JAX_PLATFORMS=cpu "$PY" - <<'EOF'
import sys

import experiments
from dar_jax.benchmarks.dry_run import compile_for

failed = False
for name, seeds in [*((name, 1) for name in experiments.names()), ("dfdqn", 8), ("dfpqn", 8), ("dfa3c", 8)]:
    base = experiments.find(name)
    base = base.override("gpu" if "gpu" in base.presets else base.preset)
    results = compile_for("h100", [base.override(seed=seed) for seed in range(seeds)])
    verdict = " ".join(results["faults"]) or "fine"
    print(f"{name} ({base.preset}) x {seeds}: {results['needed_bytes'] / 1e9:.1f} GB; {verdict}", flush=True)
    failed |= bool(results["faults"])
sys.exit(failed)
EOF
