"""Draws the figures of docs/results.md from docs/data, and prints the scores of its tables.

python launch/results.py [--add=runs/STUDY] [--clip=game.mp4]
"""

import dataclasses
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import imageio_ffmpeg
import numpy as np
import pandas as pd

from dar_jax import Run
from dar_jax.analysis import runs, tables
from dar_jax.analysis.figures import AXES, new_figure
from dar_jax.settings import Settings, setting
from dar_jax.training import cli

DOCS = Path(__file__).parent.parent / "docs"
DATA = DOCS / "data"
LEFT_OUT = ["eval_scores", "choice_counts", "unix_time", "status"]
SCORES = {
    "eval_score": "evaluation",
    "train_score": "training",
    "eval_score_epsilon_0": "epsilon 0",
    "eval_score_epsilon_0.05": "epsilon 0.05",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    add: tuple[str, ...] = setting(
        (), "Folders from launch/results.sh. Finished runs are copied to docs/data."
    )
    clip: str | None = setting(None, "An MP4 file from `evaluate --video`, for the README's clip.")


class Plot(NamedTuple):
    title: str
    x: str
    solid: str = "eval_score"
    dotted: str | None = "train_score"


PLOTS = {
    "dfdqn": Plot("dfdqn --game=Alien --preset=quick", "train_seconds"),
    "ten_minutes": Plot(
        "dfpqn --preset=quick --sticky_actions=0.25 --max_minutes=10", "train_seconds"
    ),
    "dopamine": Plot("dqn --preset=dopamine", "frames", "train_score", None),
    "levels": Plot(
        "The second paper's experiments, --preset=quick", "decisions", "train_score", None
    ),
}


def add(folder: Path) -> None:
    table, data = runs.load(folder).runs, DATA / folder.resolve().name
    data.mkdir(exist_ok=True)
    for run in map(Run, table.loc[table["status"] == "finished", "path"]):
        curves = run.curves().drop(columns=LEFT_OUT, errors="ignore").round(4)
        curves.to_csv(data / f"{run.path.name}.csv", index=False)


def read(study: str) -> pd.DataFrame:
    """Every epoch of the study, with its run's game and seed, and what sets its agent apart."""
    files = sorted((DATA / study).glob("*.csv"))
    names = [re.split(r"-(?=[A-Za-z])", file.stem) for file in files]
    parts = []
    for file, (name, game, _, seed, *changes) in zip(files, names, strict=True):
        shared = set.intersection(*(set(other) for other in names if other[:2] == [name, game]))
        agent = " ".join([name, *(change for change in changes if change not in shared)])
        parts.append(pd.read_csv(file).assign(agent=agent, game=game, seed=seed[len("seed") :]))
    return pd.concat(parts)


def scores(study: str) -> pd.DataFrame:
    """The mean and range over seeds. Equal frames are those of a game's shortest run."""
    epochs, rows = read(study), []
    fewest = epochs.groupby(["game", "agent", "seed"])["frames"].max().groupby("game").min()
    for (game, agent, _), run in epochs.groupby(["game", "agent", "seed"]):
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
    by_agent = pd.DataFrame(rows).dropna(axis=1, how="all").groupby(["game", "agent"])
    return by_agent.agg(tables.mean_and_range, digits=0)


def draw(study: str, plot: Plot) -> None:
    games, (x_label, scale) = list(read(study).groupby("game")), AXES[plot.x]
    key = f"Scores in {SCORES[plot.solid]}"
    if plot.dotted:
        key += f", and dotted, in {SCORES[plot.dotted]}"
    figure, (row,) = new_figure(f"{plot.title}\n{key}", 1, len(games))
    for axes, (game, epochs) in zip(row, games, strict=True):
        for index, (agent, seeds) in enumerate(epochs.groupby("agent")):
            for _, curve in seeds.groupby("seed"):
                x, style = curve[plot.x] / scale, dict(color=f"C{index}", markersize=3)
                (line,) = axes.plot(x, curve[plot.solid], "o-", **style)
                if plot.dotted:
                    axes.plot(x, curve[plot.dotted], ":", **style)
            line.set_label(agent)
        axes.set(title=game, xlabel=x_label, ylim=0)
        if epochs["agent"].nunique() > 1:
            axes.legend(fontsize=7)
    row[0].set_ylabel("Score")
    figure.savefig(DOCS / f"{study}.png")


def clip(video: Path) -> None:
    """The first 20 seconds, at half size and in few colours, so that the file stays small."""
    shrink = "fps=15,scale=iw/2:-1:flags=area,split[a][b];[a]palettegen=32[p];[b][p]paletteuse=none"
    ffmpeg = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", "-t", "20"]
    subprocess.run([*ffmpeg, "-i", str(video), "-vf", shrink, str(DOCS / "clip.gif")], check=True)


def main(options: Options) -> None:
    if options.clip:
        clip(Path(options.clip).expanduser().absolute())
    for folder in options.add:
        add(Path(folder).expanduser())
    for study, plot in PLOTS.items():
        draw(study, plot)
    for folder in sorted(DATA.iterdir()):
        print(f"{folder.name}\n{scores(folder.name).to_string()}\n")


if __name__ == "__main__":
    cli.tool(Options, main)
