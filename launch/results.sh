#!/usr/bin/env bash
# Installs what is needed, and runs one study of docs/results.md.
# Usage: [WORKDIR=DIR] launch/results.sh STUDY [SWEEP FLAGS]
exec "$(dirname "${BASH_SOURCE[0]}")/run.sh" study ${WORKDIR:+"--workdir=$WORKDIR"} "$@"
