#!/usr/bin/env bash
# For a machine with a GPU: runs the tests, and prints the GPU table of docs/performance.md.
# Usage: launch/gpu_check.sh [BENCHMARK FLAGS]
set -euo pipefail
if ! nvidia-smi -L >/dev/null 2>&1; then
  echo "Error: this machine has no NVIDIA GPU. launch/gpu_compile.sh needs none." >&2
  exit 2
fi
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh" dev
cd "$ROOT"
launch/test.sh
out=$(mktemp -d)
for work in dfdqn:paper:0 dfdqn:paper:0,1,2,3 dfa3c:paper:0 figar:paper:0 dfpqn:gpu:0 pacer:gpu:0; do
  IFS=: read -r name preset seeds <<<"$work"
  "$PY" -m experiments.benchmark --experiment="$name" --preset="$preset" --seeds="$seeds" \
    --game=Alien --json="$out/$work.json" "$@"
done
"$PY" - "$out" <<'EOF'
import json
import pathlib
import sys

print("\n| Agent | Runs | Frames/s | Share of the bare emulator | Hardware |\n|---|---|---|---|---|")
for file in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    r = json.loads(file.read_text())
    print(
        f"| `{r['experiment']} --preset={r['preset']}` | {r['runs']} | {r['frames_per_s']:,.0f} "
        f"| {r['share_of_emulator']:.0%} | {r['device']}; {r['cpus']} x {r['processor']} |"
    )
EOF
