"""Draws the figures of docs/results.md from docs/data, and prints the scores of its tables.

python launch/results.py [--add=runs/STUDY] [--clip=game.mp4]
"""

import dataclasses
import subprocess
from pathlib import Path

import imageio_ffmpeg
import pandas as pd
import studies
from studies import DATA, SCORES, STUDIES, Study

from dar_jax import Run
from dar_jax.analysis import runs
from dar_jax.analysis.figures import AXES, band, new_figure
from dar_jax.settings import Settings, setting
from dar_jax.training import cli

DOCS = DATA.parent
LEFT_OUT = ["eval_scores", "choice_counts", "unix_time", "status"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    add: tuple[str, ...] = setting(
        (), "Folders from launch/results.sh. Finished runs are copied to docs/data."
    )
    clip: str | None = setting(None, "An MP4 file from `evaluate --video`, for the README's clip.")


def add(folder: Path) -> None:
    table, data = runs.load(folder).runs, DATA / folder.resolve().name
    data.mkdir(exist_ok=True)
    for run in map(Run, table.loc[table["status"] == "finished", "path"]):
        curves = run.curves().drop(columns=LEFT_OUT, errors="ignore").round(4)
        curves.to_csv(data / f"{run.path.name}.csv", index=False)


def draw(study: Study, epochs: pd.DataFrame, path: Path) -> None:
    key = f"Scores in {SCORES[study.solid]}"
    if study.dotted:
        key += f", and dotted, in {SCORES[study.dotted]}"
    if epochs.groupby(["game", "agent"])["seed"].nunique().max() > 1:
        key += ": the mean and range over seeds"
    games = epochs.groupby("game", sort=False)
    figure, rows = new_figure(f"{study.title}\n{key}", len(study.axes), len(games))
    for row, x in zip(rows, study.axes, strict=True):
        x_label, scale = AXES[x]
        for axes, (game, played) in zip(row, games, strict=True):
            for agent, seeds in played.groupby("agent", sort=False):
                curves = [curve for _, curve in seeds.groupby("seed")]
                colour = f"C{list(study.agents).index(agent)}"
                band(axes, curves, x, study.solid, scale, color=colour, label=agent)
                if study.dotted:
                    band(axes, curves, x, study.dotted, scale, color=colour, linestyle=":")
            axes.set(title=game, xlabel=x_label, ylim=0)
            axes.locator_params(axis="x", nbins=5)
            if played["agent"].nunique() > 1:
                axes.legend(fontsize=7)
        row[0].set_ylabel("Score")
    figure.savefig(path)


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
    for name, study in STUDIES.items():
        if (epochs := studies.read(study)).empty:
            continue
        if study.axes:
            draw(study, epochs, DOCS / f"{name}.png")
        scores = studies.scores(epochs)
        print(f"{name}\n{studies.by_game(scores).to_string()}\n")
        if study.axes == ("decisions", "frames"):
            print(f"{studies.across_games(scores).to_string()}\n")


if __name__ == "__main__":
    cli.tool(Options, main)
