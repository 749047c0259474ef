#!/usr/bin/env bash
# Installs what is needed, and runs a binary: launch/run.sh dfdqn --game=Alien --preset=quick
set -euo pipefail
folder=$(dirname "${BASH_SOURCE[0]}")/../experiments
name=$(echo "${1-}" | tr 'A-Z-' 'a-z_')
if [ ! -f "$folder/$name.py" ]; then
  echo "Error: no binary named '${1-}'. Usage: launch/run.sh NAME [FLAGS], where NAME is one of:" >&2
  (cd "$folder" && echo [a-z]*.py | sed 's/\.py//g') >&2
  exit 2
fi
shift
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh" "" "$@"
exec "$PY" -m "experiments.$name" "$@"
