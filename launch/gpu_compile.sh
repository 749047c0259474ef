#!/usr/bin/env bash
# Compiles every binary for an H100, with no GPU, and fails if one would not run well there.
# The cuda extra takes 6 GB, so it gets its own environment.
set -euo pipefail
VENV=.venv-cuda
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh" cuda
cd "$ROOT"
export JAX_PLATFORMS=cpu

check() {
  report=$("$PY" -m experiments.benchmark --compile_for=h100 "$@" 2>&1) || { echo "$*: $report"; return 1; }
  echo "$*: $(tail -n 1 <<<"$report")"
}
export -f check
export PY

# Each line holds one check's flags: a binary's `gpu` or `paper` preset, alone or with 8 seeds.
"$PY" - <<'EOF' | xargs -L 1 -P "$(nproc)" bash -c 'check "$@"' check
import experiments

for name in experiments.names():
    flags = f"--experiment={name}" + " --preset=gpu" * ("gpu" in experiments.find(name).presets)
    print(flags)
    if name in ("dfdqn", "dfa3c", "dfpqn", "dfppo"):
        print(flags, "--seeds=0,1,2,3,4,5,6,7")
EOF
