"""The studies of docs/results.md: which runs of docs/data each compares, and their scores."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dar_jax.analysis import published, statistics, tables

DATA = Path(__file__).parent.parent / "docs" / "data"
SCORES = {
    "eval_score": "evaluation",
    "train_score": "training",
    "eval_score_epsilon_0": "epsilon 0",
    "eval_score_epsilon_0.05": "epsilon 0.05",
}
BUDGETS = {"equal decisions": "evaluation", "equal frames": "at equal frames"}


class Study(NamedTuple):
    title: str
    folder: str
    agents: dict[str, str]
    """Each label's file name, without its game, preset and seed. The first is on trial."""
    games: tuple[str, ...]
    axes: tuple[str, ...] = ("decisions", "frames")
    solid: str = "eval_score"
    dotted: str | None = None
    seeds: tuple[int, ...] | None = None
    """Only these, for a study that borrows runs from one with more. By default, all."""


FIVE_GAMES = ("Seaquest", "SpaceInvaders", "Alien", "Enduro", "Qbert")
TWO_GAMES = ("Seaquest", "Alien")
PAPER_RULE = "discount_per=decision"
STUDIES = {
    "dfdqn": Study(
        "dfdqn --game=Alien --preset=quick",
        "dfdqn",
        {"dfdqn": "dfdqn"},
        ("Alien",),
        axes=("train_seconds",),
        dotted="train_score",
    ),
    "ten_minutes": Study(
        "dfpqn --preset=quick --sticky_actions=0.25 --max_minutes=10",
        "ten_minutes",
        {"dfpqn": "dfpqn-sticky_actions=0.25", "one core": "dfpqn-sticky_actions=0.25-one_core"},
        FIVE_GAMES,
        axes=("train_seconds",),
        dotted="train_score",
    ),
    "others": Study(
        "The other agents, --preset=quick",
        "others",
        {name: name for name in ("dfa3c", "figar", "embedded_dqn", "interruptible", "temporl")},
        TWO_GAMES,
        axes=(),
    ),
    "dopamine": Study(
        "dqn --preset=dopamine",
        "dopamine",
        {"dqn": "dqn"},
        ("Alien",),
        axes=("frames",),
        solid="train_score",
    ),
    "repeats": Study(
        f"Dynamic and fixed repeats, --preset=quick --{PAPER_RULE}",
        "repeats",
        {
            "DFPQN": f"dfpqn-{PAPER_RULE}",
            "PQN, repeat 4": f"pqn-{PAPER_RULE}",
            "PQN, repeat 20": f"pqn-{PAPER_RULE}-repeats=20",
        },
        FIVE_GAMES,
    ),
    "why": Study(
        "The discount rule and exploration, --preset=quick",
        "repeats",
        {
            "DFPQN, per decision": f"dfpqn-{PAPER_RULE}",
            "PQN, repeat 4": f"pqn-{PAPER_RULE}",
            "DFPQN, per frame": "dfpqn",
            "PQN, repeat 4, ez-greedy": f"pqn-{PAPER_RULE}-exploration=ez",
        },
        TWO_GAMES,
        seeds=(0, 1),
    ),
    "paper_dqn": Study(
        f"DFDQN and DQN, --preset=quick --{PAPER_RULE}",
        "paper_agents",
        {
            "DFDQN": f"dfdqn-{PAPER_RULE}",
            "DQN, as wide": f"dqn-{PAPER_RULE}",
            "DQN, half as wide": f"dqn-{PAPER_RULE}-hidden_units=128",
        },
        TWO_GAMES,
    ),
    "paper_a3c": Study(
        f"DFA3C and A3C, --preset=quick --{PAPER_RULE}",
        "paper_agents",
        {"DFA3C": f"dfa3c-{PAPER_RULE}", "A3C": f"a3c-{PAPER_RULE}"},
        TWO_GAMES,
    ),
    "levels": Study(
        "The second paper's experiments, --preset=quick",
        "levels",
        {name: name for name in ("qbert_dqn", "qbert_recolor", "qbert_levels", "qbert_freeze")}
        | {
            "multilevel": "multilevel",
            "multilevel --stagnation_epochs=1": "multilevel-stagnation_epochs=1",
            "dfdqn": "dfdqn-eval_epsilon=0.05",
        },
        ("Qbert", "Alien"),
        axes=("decisions",),
        solid="train_score",
    ),
}


def read(study: Study, data: Path = DATA) -> pd.DataFrame:
    """Every epoch of the study's runs, with its file, game, agent and seed."""
    files = defaultdict(list)
    for file in sorted((data / study.folder).glob("*.csv")):
        name, game, _preset, seed, *changes = file.stem.split("-")
        files[game, "-".join([name, *changes])].append((file, int(seed.removeprefix("seed"))))
    parts = [
        pd.read_csv(file).assign(file=file, game=game, agent=agent, seed=seed)
        for game in study.games
        for agent, key in study.agents.items()
        for file, seed in files[game, key]
        if study.seeds is None or seed in study.seeds
    ]
    return pd.concat(parts) if parts else pd.DataFrame()


def scores(epochs: pd.DataFrame) -> pd.DataFrame:
    """A row for each run. Equal frames are those of a game's shortest run."""
    fewest = epochs.groupby(["game", "agent", "seed"])["frames"].max().groupby("game").min()
    rows = []
    for (game, agent, _), run in epochs.groupby(["game", "agent", "seed"], sort=False):
        last = run.iloc[-1]
        rows.append(
            {"game": game, "agent": agent, "best": run["eval_score"].max()}
            | {label: last.get(name) for name, label in SCORES.items()}
            | {
                "at equal frames": np.interp(fewest[game], run["frames"], run["eval_score"]),
                "% long": 100 * last.get("long_fraction", np.nan),
                "thousand frames": last["frames"] / 1000,
            }
        )
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def by_game(runs: pd.DataFrame) -> pd.DataFrame:
    """The mean and range over seeds."""
    seeds = runs.groupby(["game", "agent"], sort=False)
    return seeds.agg(tables.mean_and_range, digits=0).assign(seeds=seeds.size())


def across_games(runs: pd.DataFrame) -> pd.DataFrame:
    """Each agent's human-normalised IQM, and the chance that the first agent beats it.

    A game counts only if every agent has played it.
    """
    agents = runs["agent"].unique()
    shared = runs[runs.groupby("game")["agent"].transform("nunique") == len(agents)]
    if shared.empty:
        return pd.DataFrame()
    rows: dict[str, dict[str, str]] = {agent: {} for agent in agents}
    for budget, column in BUDGETS.items():
        normalised = shared.assign(score=published.human_normalised(shared["game"], shared[column]))
        samples = {
            agent: [seeds.to_numpy() for _, seeds in group.groupby("game")["score"]]
            for agent, group in normalised.groupby("agent")
        }
        for agent in agents:
            rows[agent][f"IQM, {budget}"] = tables.interval(statistics.iqm(samples[agent]))
        for agent in agents[1:]:
            chance = statistics.probability_of_improvement(samples[agents[0]], samples[agent])
            rows[agent][f"Beaten by the first, {budget}"] = tables.interval(chance)
    return pd.DataFrame.from_dict(rows, orient="index").fillna("")
