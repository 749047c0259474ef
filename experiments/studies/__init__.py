"""The comparisons of docs/results.md. `python -m experiments.study NAME` runs one."""

from typing import Any

import pandas as pd

from dar_jax.analysis.runs import Results
from dar_jax.sweeps.study import Arm, Study, by_game, from_report
from experiments.studies import pacer, tasks
from experiments.studies.pacer import FIVE_GAMES, level_columns

TWO_GAMES = ("Seaquest", "Alien")
SCORES = {"scores": by_game("score")}
LONG = {"long": by_game("long_fraction", 100)}
ACROSS_GAMES = {"iqm": from_report("iqm"), "improvement": from_report("improvement")}

# The papers' studies play every game to its end, and evaluate as greedily as their sources do.
WHOLE_GAMES: dict[str, Any] = dict(stall_frames=None)
PAPER_RULE = WHOLE_GAMES | dict(discount_per="decision")
PQN = PAPER_RULE | dict(total_decisions=300_000, epoch_decisions=50_000, eval_epsilon=0)
DQN = PAPER_RULE | dict(eval_epsilon=0.001)
LEVELS = WHOLE_GAMES | dict(total_decisions=500_000)


def arm(name: str, settings: dict[str, Any], **more: Any) -> Arm:
    return Arm(f"experiments.{name}", {"preset": "quick"} | settings | more)


def by_million_frames(results: Results) -> pd.DataFrame:
    """Dopamine's score: the mean of the training games that ended in each million frames."""
    epochs = results.epochs[results.epochs["train_episodes"] > 0]
    groups = [epochs["arm"], ((epochs["frames"] - 1000) // 10**6 + 1).map("Million {}".format)]
    games = epochs["train_episodes"].groupby(groups, sort=False).sum()
    total = (epochs["train_score"] * epochs["train_episodes"]).groupby(groups, sort=False).sum()
    cells = (total / games).map("{:.0f}".format) + games.map(", over {} games".format)
    return cells.unstack(fill_value="-").rename_axis(index="Run", columns=None).reset_index()


def second_paper(results: Results) -> pd.DataFrame:
    last = results.epochs.groupby("run", sort=False).tail(1)
    columns = {"Last policy": last["eval_score"]} | level_columns(last)
    updates = last["member_updates"].map(
        lambda x: ", ".join(map(str, x)) if isinstance(x, list) else ""
    )
    cells = pd.DataFrame(columns).map("{:,.0f}".format)
    return pd.concat({"Agent": last["arm"], **cells, "Members' updates": updates}, axis=1)


STUDIES = {
    "repeats": Study(
        "Dynamic and fixed repeats at equal decisions",
        {
            "DFPQN": arm("dfpqn", PQN),
            "Repeat 4": arm("pqn", PQN),
            "Repeat 20": arm("pqn", PQN, repeats=20),
        },
        FIVE_GAMES,
        (0, 1, 2),
        SCORES | LONG | ACROSS_GAMES,
        x="decisions",
    ),
    "why": Study(
        "The discount rule and exploration",
        {
            "DFPQN, per decision": arm("dfpqn", PQN),
            "DFPQN, per frame": arm("dfpqn", PQN, discount_per="frame"),
            "Repeat 4": arm("pqn", PQN),
            "Repeat 4, ez-greedy": arm("pqn", PQN, exploration="ez"),
        },
        TWO_GAMES,
        (0, 1),
        SCORES | LONG,
        x="decisions",
        shares_runs_with="repeats",
    ),
    # Seeds 0 and 1 are left out, since the presets were tuned on them.
    "paper_agents": Study(
        "The first paper's own agents",
        {
            "DFDQN": arm("dfdqn", DQN),
            "DQN, as wide": arm("dqn", DQN),
            "DQN, half as wide": arm("dqn", DQN, hidden_units=128),
            "DFA3C": arm("dfa3c", PAPER_RULE),
            "A3C": arm("a3c", PAPER_RULE),
        },
        TWO_GAMES,
        (2, 3),
        SCORES | LONG,
        x="decisions",
    ),
    "others": Study(
        "Other ways to choose a repeat",
        {
            name: arm(
                name,
                dict(
                    total_frames=500_000,
                    epoch_decisions=epoch,
                    eval_decisions=1,
                    final_eval_games=16,
                ),
            )
            for name, epoch in dict(
                figar=5_000, embedded_dqn=8_000, interruptible=32_000, temporl=32_000
            ).items()
        },
        ("Seaquest",),
        (0,),
        SCORES,
        y="train_score",
    ),
    "dfdqn": Study(
        "dfdqn --game=Alien --preset=quick",
        {"DFDQN": arm("dfdqn", WHOLE_GAMES, eval_epsilon=0.001)},
        ("Alien",),
        (0, 1),
        SCORES,
        x="train_seconds",
    ),
    "dopamine": Study(
        "dqn --preset=dopamine",
        {
            f"{games} at once": arm(
                "dqn",
                dict(preset="dopamine", epoch_decisions=50_000, eval_decisions=0),
                num_envs=games,
                total_frames=frames,
            )
            for games, frames in ((64, 2_000_000), (1, 1_000_000))
        },
        ("Alien",),
        (0,),
        {"millions": by_million_frames},
        y="train_score",
    ),
    "levels": Study(
        "The second paper's experiments",
        {
            name: arm(name, LEVELS)
            for name in ("qbert_dqn", "qbert_recolor", "qbert_levels", "qbert_freeze", "multilevel")
        },
        ("Qbert",),
        (0,),
        {"scores": second_paper},
        x="decisions",
        y="train_score",
    ),
}
STUDIES |= pacer.STUDIES | tasks.STUDIES
