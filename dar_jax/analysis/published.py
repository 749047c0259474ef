"""Published scores: the first paper's tables, and DeepMind's human and random scores (dqn_zoo)."""

import functools
import importlib.resources
from typing import NamedTuple

import pandas as pd


class Result(NamedTuple):
    game: str
    experiment: str
    repeats: tuple[int, ...]
    hidden_units: int
    value: float


def _rows(experiment: str, repeats: tuple[int, ...], units: int, **values: float) -> list[Result]:
    return [Result(game, experiment, repeats, units, value) for game, value in values.items()]


TABLE_1 = [
    *_rows("dqn", (4,), 512, Seaquest=5860, SpaceInvaders=1692, Alien=1620, Enduro=729),
    *_rows("dqn", (4,), 1024, Seaquest=5450, SpaceInvaders=1189, Alien=2085, Enduro=707),
    *_rows("dqn", (20,), 1024, Seaquest=1707, Enduro=124),
    *_rows("dfdqn", (4, 20), 1024, Seaquest=10458, SpaceInvaders=2796, Alien=3114, Enduro=1002),
]
TABLE_2 = _rows(
    "dfdqn", (4, 20), 1024, Seaquest=69.99, SpaceInvaders=78.87, Alien=71.31, Enduro=67.84
)
TABLE_3 = [
    *_rows(
        "a3c",
        (4,),
        256,
        Seaquest=1769.12,
        SpaceInvaders=603.04,
        Alien=1440.82,
        Enduro=0.77,
        Qbert=21184.75,
    ),
    *_rows(
        "dfa3c",
        (4, 20),
        256,
        Seaquest=2047.74,
        SpaceInvaders=2220.18,
        Alien=2722.19,
        Enduro=497.29,
        Qbert=21405.35,
    ),
]


@functools.cache
def _human_and_random() -> pd.DataFrame:
    with (importlib.resources.files("dar_jax.analysis") / "human_and_random.csv").open() as file:
        return pd.read_csv(file, index_col="game")


def human_normalised(games: pd.Series, scores: pd.Series) -> pd.Series:
    """0 at random play's score and 1 at the human's; NaN outside the 57 usual games."""
    random, human = (games.map(_human_and_random()[name]) for name in ("random", "human"))
    return (scores - random) / (human - random)
