#!/usr/bin/env bash
# Sweeps and reports the first paper's Table 3.
# Usage: [WORKDIR=DIR] launch/table3.sh [SWEEP FLAGS] [-- TRAINING FLAGS]
WORKDIR=${WORKDIR:-runs/table3}
source "$(dirname "${BASH_SOURCE[0]}")/sweeping.sh"
sweep Seaquest,SpaceInvaders,Alien,Enduro,Qbert --experiments=a3c,dfa3c "$@"
report
