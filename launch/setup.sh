# Sourced by the other scripts. Makes .venv once, and sets ROOT and PY. Its arguments are an extra or "",
# and then the user's flags.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$ROOT/${VENV:-.venv}
PY=$venv/bin/python

wanted=$1
# A login node has no GPU, but the jobs that it sends to one use the same environment.
if nvidia-smi -L >/dev/null 2>&1 || [[ " ${*:2} " =~ \ --slurm[_-]gpu(s[=\ ]1|[_-]type) ]]; then wanted=${wanted:+$wanted,}cuda; fi
# The stamp is written last, so an interrupted install is tried again.
stamp=$venv/installed-$(cksum <"$ROOT/setup.cfg" | cut -d' ' -f1)-$wanted

if [ ! -e "$stamp" ]; then
  if [ ! -x "$venv/bin/pip" ]; then
    found=
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
      if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        found=$python
        break
      fi
    done
    if [ -z "$found" ]; then
      echo "Error: dar_jax needs Python 3.11 or later. Install it, or name it in PYTHON." >&2
      exit 2
    fi
    "$found" -m venv "$venv"
  fi
  echo "Installing into $venv" >&2
  "$PY" -m pip install --quiet --disable-pip-version-check -e "$ROOT${wanted:+[$wanted]}" >&2
  touch "$stamp"
fi
