# Sourced by the scripts that sweep and then report. A failed run does not stop the others.
set -euo pipefail
dry_run= status=0 own_games=
for flag in "$@"; do
  case $flag in
    --dry[_-]run | --dry[_-]run=true) dry_run=1 ;;
    --games | --games=*) own_games=1 ;;
    --workdir=*) WORKDIR=${flag#*=} ;;
  esac
done
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh" "" "$@"

# The first argument is the script's games, which the user's --games replaces.
sweep() {
  local games=${1:+--games=$1}
  if [ -n "$own_games" ]; then games=; fi
  "$PY" -m experiments.sweep --workdir="$WORKDIR" $games "${@:2}" || status=$?
  if [ "$status" -gt 1 ]; then exit "$status"; fi  # A mistake in the flags, or a signal.
}

report() {
  if [ -z "$dry_run" ]; then "$PY" -m experiments.report --workdir="$WORKDIR"; fi
  exit "$status"
}
