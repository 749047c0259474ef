#!/usr/bin/env bash
# Installs what is needed, and runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh" dev
cd "$ROOT"
# Dozens of processes import the same source.
unset PYTHONDONTWRITEBYTECODE
exec "$PY" -m pytest -q --numprocesses=auto --maxprocesses=4 --dist=worksteal "$@"
