#!/usr/bin/env bash
# Sweeps and reports the first paper's Tables 1 and 2.
# Usage: [WORKDIR=DIR] launch/table1.sh [SWEEP FLAGS] [-- TRAINING FLAGS]
WORKDIR=${WORKDIR:-runs/table1}
source "$(dirname "${BASH_SOURCE[0]}")/sweeping.sh"
games=Seaquest,SpaceInvaders,Alien,Enduro
sweep --experiments=dfdqn --games=$games "$@"
sweep --experiments=dqn --games=$games --vary=hidden_units=512/1024 "$@"
sweep --experiments=dqn --games=Seaquest,Enduro --vary=hidden_units=1024 --vary=repeats=20 "$@"
report
