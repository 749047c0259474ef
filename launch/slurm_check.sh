#!/usr/bin/env bash
# Starts a one-node Slurm cluster in a temporary folder, and checks that a sweep's job survives a
# requeue and a time-limit warning. Run it as root, with Debian's slurm-wlm and munge installed.
set -euo pipefail
[ -n "${PY-}" ] || source "$(dirname "${BASH_SOURCE[0]}")/setup.sh" ""
dir=$(mktemp -d) node=$(hostname -s)
chmod 755 "$dir"
export SLURM_CONF=$dir/slurm.conf
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$dir"' EXIT

cat >"$SLURM_CONF" <<EOF
ClusterName=check
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$dir/munge.socket,cred_expire=10
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
MpiDefault=none
MaxArraySize=2
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000 Features=fast
PartitionName=main Nodes=ALL Default=YES
PartitionName=secret Nodes=ALL Hidden=YES
EOF
mungekey --create --keyfile="$dir/munge.key"
munged --foreground --key-file="$dir/munge.key" --socket="$dir/munge.socket" \
  --pid-file="$dir/munged.pid" --seed-file="$dir/munged.seed" 2>"$dir/munged.log" &
sleep 1
slurmctld -D 2>"$dir/slurmctld.log" &
slurmd -D -N "$node" 2>"$dir/slurmd.log" &

await() {
  for _ in $(seq 600); do
    if eval "$1" >/dev/null 2>&1; then return; fi
    sleep 0.5
  done
  echo "Timed out waiting for: $1" >&2
  tail "$dir"/*.log >&2
  exit 1
}
await 'sinfo --noheader | grep idle'

runs="$dir/a 100%j sweep"
export XDG_CACHE_HOME=$dir/cache
"$PY" -m experiments.sweep --cluster=slurm --experiments=dfdqn --games=Alien --workdir="$runs" \
  --slurm_partition=secret --slurm_constraint=fast --sbatch='comment=a check' --parallel=1 \
  --vary=total_decisions=4800/400/800 -- --preset=quick --num_envs=8 --warmup_decisions=400 \
  --epoch_decisions=400 --eval_decisions=1 --max_episode_frames=400 &
sweep=$!
await 'grep "Epoch 2" "$runs"/logs/*=4800.log'
job=$(cat "$runs"/logs/*=4800.job)
scontrol show job "$job" | grep -q "Comment=a check"
scontrol requeue "$job"
await 'grep "Stopped by SIGTERM" "$runs"/logs/*=4800.log'
await 'grep "Epoch 6" "$runs"/logs/*=4800.log'
scancel --signal=USR2 "$job"
wait $sweep

cat "$runs"/logs/*=4800.log
[ "$(grep -c Resuming "$runs"/logs/*=4800.log)" = 2 ]
"$PY" - "$runs" <<'EOF'
import sys

from dar_jax.analysis import runs

curves = runs.load(sys.argv[1]).epochs.groupby("run")["decisions"].agg(list)
assert sorted(curves) == [list(range(0, end + 1, 400)) for end in (400, 800, 4800)], curves
print("Three jobs ran as two arrays, one was requeued twice, and their metrics are whole.")
EOF
