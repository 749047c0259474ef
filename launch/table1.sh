#!/usr/bin/env bash
# Sweeps and reports the first paper's Tables 1 and 2.
# Usage: [WORKDIR=DIR] launch/table1.sh [SWEEP FLAGS] [-- TRAINING FLAGS]
WORKDIR=${WORKDIR:-runs/table1}
source "$(dirname "${BASH_SOURCE[0]}")/sweeping.sh"
games=Seaquest,SpaceInvaders,Alien,Enduro
sweep $games --experiments=dfdqn "$@"
sweep $games --experiments=dqn --vary=hidden_units=512/1024 "$@"
sweep Seaquest,Enduro --experiments=dqn --vary=hidden_units=1024 --vary=repeats=20 "$@"
report
