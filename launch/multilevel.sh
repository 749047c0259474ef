#!/usr/bin/env bash
# Sweeps and reports the second paper's Figures 3 to 7.
# Usage: [WORKDIR=DIR] launch/multilevel.sh [SWEEP FLAGS] [-- TRAINING FLAGS]
WORKDIR=${WORKDIR:-runs/multilevel}
source "$(dirname "${BASH_SOURCE[0]}")/sweeping.sh"
sweep "" --experiments=qbert_dqn,qbert_recolor,qbert_levels,qbert_freeze,multilevel "$@"
if [ -z "$dry_run" ]; then
  for run in "$WORKDIR"/qbert_dqn-*/; do
    "$PY" -m experiments.clusters --workdir="$run" --play=recorded || status=1
  done
fi
report
