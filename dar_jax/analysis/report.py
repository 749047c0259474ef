"""One self-contained page for a folder of runs, with its tables and figures as files beside it."""

import base64
import html
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dar_jax.analysis import aggregates, clusters, figures, tables
from dar_jax.analysis.cohorts import cohorts
from dar_jax.analysis.runs import Results
from dar_jax.storage import archive

SECOND_PAPER = {"qbert_recolor": 3, "qbert_levels": 4, "qbert_freeze": 5, "multilevel": 7}
MOST_MAPS = 8

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1150px; margin: 2em auto; padding: 0 1em; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .3em .7em; border-bottom: 1px solid #ddd; vertical-align: top; }
td:not(:last-child) { white-space: nowrap; }
section { overflow-x: auto; } img { max-width: 100%; }
p { color: #555; } nav a { margin-right: 1em; }
"""


def _figures(results: Results, published: bool | str) -> Iterator[tuple[str, str, Figure | None]]:
    """The section, the file's name and the figure."""
    runs = results.runs
    games = sorted(results.epochs["game"].unique())
    for index, cohort in enumerate(cohorts(runs), 1):
        yield "Across games", f"across-games-{index}", aggregates.across_games(results, cohort)
    for game in games:
        yield "Learning curves", f"curves-{game}", figures.learning_curves(results, game, published)
    for game in games:
        yield "Repeats", f"repeats-{game}", figures.repeat_shares(results, game)
    for experiment, number in SECOND_PAPER.items():
        for game in sorted(runs.loc[runs["experiment"] == experiment, "game"].unique()):
            yield (
                "Multi level DQN",
                f"figure{number}-{game}",
                figures.beside_dqn(results, experiment, game),
            )
    mapped = [run for run in runs.itertuples() if (run.path / clusters.FILE).exists()]
    for index, run in enumerate(mapped[:MOST_MAPS], 1):
        with np.load(run.path / clusters.FILE) as saved:
            yield "Multi level DQN", f"figure6-{index}", figures.cluster_map(run.run, **saved)


def _write(path: Path, content: str | bytes) -> None:
    with archive.replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write(results: Results, folder: Path, published: bool | str = False) -> Path:
    """Writes the report into `folder`, and returns its page."""
    with archive.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    _write(folder / "results.csv", tables.to_csv(results.runs))
    sections: dict[str, str] = {}
    for table in tables.make(results.runs):
        _write(folder / f"{table.name}.tex", table.to_latex())
        sections[table.title] = f"<p>{html.escape(table.note)}</p>{table.to_html()}"
    if any(cohorts(results.runs)):
        sections["Across games"] = "<p>On the games that all the arms of a budget played.</p>"
    sections["Learning curves"] = (
        "<p>The mean over seeds, with its 95% bootstrap interval. Unfinished runs are dashed. "
        "Agents that look at every tick are compared by frames and time only.</p>"
    )
    for section, name, figure in _figures(results, published):
        if figure is not None:
            name, png = re.sub(r"[^\w-]", "_", name), figures.render(figure, "png")
            _write(folder / f"{name}.png", png)
            _write(folder / f"{name}.pdf", figures.render(figure, "pdf"))
            image = (
                f'<img alt="{name}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
            )
            sections[section] = sections.get(section, "") + image
    sections["Runs"] = sections.pop("Runs")
    if results.skipped:
        sections["Left out"] = "".join(
            f"<p>{html.escape(reason)}</p>" for reason in results.skipped
        )
    counts = ", ".join(
        f"{n} {status}" for status, n in results.runs["status"].value_counts().items()
    )
    links = "".join(f'<a href="#s{i}">{title}</a> ' for i, title in enumerate(sections))
    body = "".join(
        f'<section id="s{i}"><h2>{title}</h2>{content}</section>\n'
        for i, (title, content) in enumerate(sections.items())
    )
    _write(
        folder / "index.html",
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>dar_jax report</title>'
        f'<link rel="icon" href="data:,"><style>{_STYLE}</style>'
        f"<h1>dar_jax report</h1><p>Runs: {counts}.</p><nav>{links}</nav>{body}</html>\n",
    )
    return folder / "index.html"
