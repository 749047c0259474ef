"""Draws the figures of docs/results.md from docs/data. `--add` first copies runs' metrics there.

python launch/results.py [--add=RUN,RUN]
"""

import dataclasses
from pathlib import Path

import pandas as pd

from dar_jax import Run
from dar_jax.analysis.figures import new_figure
from dar_jax.settings import Settings, setting
from dar_jax.training import cli

DOCS = Path(__file__).parent.parent / "docs"
LEFT_OUT = ["eval_scores", "choice_counts", "unix_time", "status"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    add: tuple[str, ...] = setting((), "Run folders.")


def add(run: Run) -> None:
    experiment = run.config.experiment
    name = f"{experiment.name}-{experiment.env.game}-seed{experiment.run.seed}.csv"
    run.curves().drop(columns=LEFT_OUT, errors="ignore").round(4).to_csv(
        DOCS / "data" / name, index=False
    )


def draw(name: str, title: str) -> None:
    files = sorted((DOCS / "data").glob(f"{name}-*.csv"))
    games = sorted({file.stem.split("-")[1] for file in files})
    figure, (row,) = new_figure(title, 1, len(games))
    for axes, game in zip(row, games, strict=True):
        for file in (file for file in files if f"-{game}-" in file.name):
            curve, seed = pd.read_csv(file), file.stem.split("seed")[1]
            minutes = curve["train_seconds"] / 60
            (line,) = axes.plot(
                minutes, curve["eval_score"], "o-", label=f"Evaluation, seed {seed}"
            )
            axes.plot(minutes, curve["train_score"], ":", color=line.get_color(), label="Training")
        axes.set(title=game if len(games) > 1 else "", xlabel="Minutes of training", ylim=0)
    row[0].set_ylabel("Score")
    row[0].legend(fontsize=8, loc="lower right")
    figure.savefig(DOCS / f"{name}.png")


def main(options: Options) -> None:
    for folder in options.add:
        add(Run(folder))
    draw("dfdqn", "dfdqn --game=Alien --preset=quick")
    draw("dfpqn", "dfpqn --preset=quick --sticky_actions=0.25 --max_minutes=10")


if __name__ == "__main__":
    cli.tool(Options, main)
