"""Which runs may be compared across games."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd


class Cohort(NamedTuple):
    """Finished runs of one budget and protocol, on games with known human and random scores."""

    budget: str
    protocol: str
    runs: pd.DataFrame

    def samples(self) -> dict[str, dict[str, np.ndarray]]:
        """Each agent's human-normalised scores on each game."""
        return {
            agent: {game: x.to_numpy() for game, x in group.groupby("game")["human_normalised"]}
            for agent, group in self.runs.groupby("agent", sort=False)
        }

    def on_shared_games(self) -> "Cohort":
        players = self.runs.groupby("game")["agent"].transform("nunique")
        return self._replace(runs=self.runs[players == self.runs["agent"].nunique()])


def cohorts(runs: pd.DataFrame) -> Iterator[Cohort]:
    done = runs[(runs["status"] == "finished") & runs["human_normalised"].notna()]
    for (budget, protocol), group in done.groupby(["budget", "protocol"], sort=False):
        yield Cohort(budget, protocol, group)
