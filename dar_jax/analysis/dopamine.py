"""Dopamine's published training scores (Castro et al. 2018; google/dopamine, Apache 2.0).

Each is the mean over five runs of the games that ended in one million frames. A few are packaged,
and a copy of that repository's `baselines/atari/data` gives the whole curves.
"""

import importlib.resources
import os
from pathlib import Path

import pandas as pd

from dar_jax.core import UserError
from dar_jax.envs.games import plain_name

CREDIT = "training score, published by Dopamine"
_AGENTS = "^(?:dqn|rainbow|iqn|implicit)"
_PROTOCOL = dict(sticky_actions=0.25, max_episode_frames=108_000, mode=None, difficulty=None)


def same_protocol(record: dict[str, object]) -> bool:
    """No-ops and epsilons are left aside: sticky actions outweigh them."""
    same = all(record.get(name) == value for name, value in _PROTOCOL.items())
    return same and not record.get("full_action_space")


def scores(game: str, folder: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """Columns `agent`, `frames` and `score`; no rows if the game has none."""
    if folder is None:
        with (importlib.resources.files("dar_jax.analysis") / "dopamine.csv").open() as file:
            table = pd.read_csv(file)
        table = table.assign(score=table.get(game)).dropna(subset="score")
    else:
        path = Path(folder).expanduser() / f"{plain_name(game)}.json"
        try:
            data = pd.read_json(path)
            data = data[data["Agent"].str.contains(_AGENTS, case=False)]
            means = data.groupby(["Agent", data["Iteration"] + 1])["Value"].mean()
        except (OSError, ValueError, KeyError) as error:
            raise UserError(
                f"--dopamine={folder}: cannot read {path.name} ({error!r}). "
                "Name the folder baselines/atari/data of a clone of google/dopamine."
            ) from error
        table = means.rename("score").rename_axis(["agent", "million"]).reset_index()
    return table.assign(frames=table["million"] * 10**6)[["agent", "frames", "score"]]
