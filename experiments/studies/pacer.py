"""Pacer against its fixed controls, without each of its parts, and in the second paper."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from dar_jax.analysis import tables
from dar_jax.analysis.runs import Results
from dar_jax.sweeps.study import Arm, Study, by_game, from_report, with_intervals

FIVE_GAMES = ("Seaquest", "SpaceInvaders", "Alien", "Enduro", "Qbert")
HELD_OUT = ("BattleZone", "NameThisGame", "Phoenix")
SEEDS = (1, 2, 3)
CONTROLS = {"Pacer": {}, "Repeat 4": dict(repeats=4), "Repeat 20": dict(repeats=20)}
PARTS: dict[str, dict[str, Any]] = {
    "Pacer": {},
    "No price": dict(decision_gamma=1),
    "No histogram": dict(value_bins=0),
    "No lambda": dict(q_lambda=0),
    "No average": dict(average_copies=0),
    "Greedy values": dict(greedy_share=1),
    "Adam": dict(optimizer="adam", learning_rate=5e-4),
    "No shuffling": dict(batch_size=4, update_period_decisions=48),
}
ENSEMBLES = ("baseline", "recolor", "levels", "freeze", "multilevel")


def _study(
    title: str,
    changes: Mapping[str, Mapping[str, Any]],
    games: tuple[str, ...],
    seeds: tuple[int, ...],
) -> Study:
    arms = {label: Arm("experiments.pacer", settings) for label, settings in changes.items()}
    made = {"scores": by_game("score"), "frames_per_decision": by_game("frames_per_decision")}
    return Study(title, arms, games, seeds, made | {"iqm": from_report("iqm")}, y="train_score")


def level_columns(last: pd.DataFrame) -> dict[str, pd.Series]:
    """What the second paper's tables show of each run's last epoch."""
    return {
        "All at epsilon 0": last["eval_score_epsilon_0"],
        "All at 0.05": last["eval_score_epsilon_0.05"],
        "Highest level, from 1": last["highest_level"] + 1,
    }


def at_equal_epsilons(results: Results) -> pd.DataFrame:
    """The last evaluation of each finished run, with intervals over seeds."""
    last = results.epochs[results.epochs["status"] == "finished"].groupby("run").tail(1)
    cells = (
        pd.DataFrame(level_columns(last))
        .groupby(last["arm"], sort=False)
        .agg(tables.mean_and_interval)
    )
    return cells.rename_axis("Agent").reset_index()


STUDIES = {
    "pacer": _study("Pacer and its fixed controls at equal frames", CONTROLS, FIVE_GAMES, SEEDS),
    "pacer_held_out": _study("Pacer on games that it was not tuned on", CONTROLS, HELD_OUT, (1,)),
    "pacer_parts": _study("Pacer without each of its parts", PARTS, ("Seaquest", "Qbert"), SEEDS),
    "pacer_long": _study("Two hours of pacer", {"Pacer": dict(preset="long")}, FIVE_GAMES, (1,)),
    "pacer_levels": Study(
        "The second paper's experiments on pacer's learner",
        {name: Arm(f"experiments.on_pacer.{name}", {}) for name in ENSEMBLES},
        ("Qbert",),
        SEEDS,
        {"scores": with_intervals, "epsilons": at_equal_epsilons},
        y="highest_level",
    ),
}
