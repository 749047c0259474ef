#!/usr/bin/env bash
# Sweeps and reports one study of docs/results.md. launch/results.py then copies its data to docs.
# Usage: [WORKDIR=DIR] launch/results.sh STUDY [SWEEP FLAGS]
studies="ten_minutes dopamine repeats paper_agents why levels"
study=${1:-}
if ! grep -qxF -- "$study" <<<"${studies// /$'\n'}"; then
  echo "Error: name a study first, one of: $studies." >&2
  exit 2
fi
shift
# `why` adds to the runs of `repeats`, so that those which they share are trained once.
WORKDIR=${WORKDIR:-runs/${study/why/repeats}}
games=Seaquest,SpaceInvaders,Alien,Enduro,Qbert
paper_rule=(--preset=quick --discount_per=decision)
pqn_budget=(--total_decisions=300000 --epoch_decisions=50000)

ten_minutes() {
  sweep --experiments=dfpqn --games=$games --parallel=1 "$@" \
    -- --preset=quick --sticky_actions=0.25 --max_minutes=10
}

dopamine() {
  sweep --experiments=dqn --games=Alien "$@" \
    -- --preset=dopamine --total_frames=2000000 --epoch_decisions=50000 --eval_decisions=0
}

repeats() {
  sweep --experiments=pqn --games=$games --seeds=0,1,2 --vary=repeats=4/20 "$@" \
    -- "${paper_rule[@]}" "${pqn_budget[@]}"
  sweep --experiments=dfpqn --games=$games --seeds=0,1,2 "$@" \
    -- "${paper_rule[@]}" "${pqn_budget[@]}"
}

# Seeds 0 and 1 are left out where DQN's `quick` meets Alien, since it was tuned on them.
paper_agents() {
  sweep --experiments=dqn,dfdqn,a3c,dfa3c --games=Seaquest,Alien --seeds=2,3 "$@" \
    -- "${paper_rule[@]}"
  # `quick` makes DQN as wide as DFDQN, like the paper's control. Its plain DQN is half as wide.
  sweep --experiments=dqn --games=Seaquest,Alien --seeds=2,3 "$@" \
    -- "${paper_rule[@]}" --hidden_units=128
}

why() {
  sweep --experiments=dfpqn --games=Seaquest,Alien --seeds=0,1 \
    --vary=discount_per=decision/frame "$@" -- --preset=quick "${pqn_budget[@]}"
  sweep --experiments=pqn --games=Seaquest,Alien --seeds=0,1 \
    --vary=exploration=epsilon/ez "$@" -- "${paper_rule[@]}" "${pqn_budget[@]}"
}

levels() {
  local budget=(--preset=quick --total_decisions=500000 --final_eval_games=32)
  sweep --experiments=qbert_dqn,qbert_recolor,qbert_levels,qbert_freeze "$@" -- "${budget[@]}"
  sweep --experiments=multilevel --vary=stagnation_epochs=0/1 "$@" -- "${budget[@]}"
  sweep --experiments=dfdqn,multilevel --games=Alien --seeds=2 "$@" -- "${budget[@]}" \
    --epoch_decisions=50000 --eval_decisions=2000 --eval_epsilon=0.05 --extra_eval_epsilons=0,0.05
}

source "$(dirname "${BASH_SOURCE[0]}")/sweeping.sh"
"$study" "$@"
report
