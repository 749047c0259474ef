"""The report's figures. Each function returns a Matplotlib figure, for notebooks too."""

import io
import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dar_jax.analysis import dopamine, statistics
from dar_jax.analysis.runs import Results
from dar_jax.envs.games import action_names

AXES = {
    "decisions": ("Decisions", 1),
    "frames": ("Frames", 1),
    "train_seconds": ("Minutes of training", 60),
}
SCORES = {
    "eval_score": "Evaluation score",
    "train_score": "Training score",
    "highest_level": "Highest level, from 0",
}
MOST_LEGEND_ENTRIES = 30
MOST_POINTS = 400
"""Many seeds' points are thinned to this, but never to fewer than any one of them has."""


def new_figure(
    title: str, rows: int, columns: int, legend: int = 0, **options: Any
) -> tuple[Figure, np.ndarray]:
    height = 0.5 + 2.9 * rows + 0.2 * min(legend, MOST_LEGEND_ENTRIES)
    figure = Figure(figsize=(max(3.7 * columns, 8), height), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def colour_of(index: int) -> Any:
    return mpl.colormaps["tab20"]((2 * index + index // 10) % 20)


def render(figure: Figure, kind: str) -> bytes:
    """A PNG or a PDF. Journals refuse Type 3 fonts, and a date would make the bytes differ."""
    metadata = {"CreationDate": None} if kind == "pdf" else None
    with mpl.rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer := io.BytesIO(), format=kind, metadata=metadata)
    figure.set_layout_engine("none")  # The layout is settled, and costs as much as the drawing.
    return buffer.getvalue()


def on_one_grid(runs: Sequence[pd.DataFrame], x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
    """All the runs' points, and their values there [points, runs]. An ended run keeps its last."""
    points = [run[[x, y]].dropna().to_numpy(float).T for run in runs if y in run]
    if not (points := [p for p in points if p.size]):
        return np.zeros(0), np.zeros((0, 1))
    grid = np.unique(np.concatenate([p[0] for p in points]))
    if len(grid) > MOST_POINTS and len(points) > 1:
        grid = np.linspace(grid[0], grid[-1], max(MOST_POINTS, *(p.shape[1] for p in points)))
    return grid, np.array([np.interp(grid, *p) for p in points]).T


def draw(axes: Axes, x: np.ndarray, estimate: statistics.Estimate, **style: Any) -> None:
    axes.plot(x, estimate.value, marker="o" if len(x) < 12 else "", markersize=3, **style)
    axes.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.2, lw=0)


def band(
    axes: Axes, runs: Sequence[pd.DataFrame], x: str, y: str, scale: float = 1, **style: Any
) -> None:
    """The mean of the runs, and its interval."""
    grid, values = on_one_grid(runs, x, y)
    if grid.size:
        draw(axes, grid / scale, statistics.mean([values]), **style)


def arm_colour(results: Results, arm: str) -> Any:
    """The same in every figure."""
    return colour_of(list(results.runs["arm"].unique()).index(arm))


def _lines(
    results: Results, runs: pd.DataFrame
) -> Iterator[tuple[pd.Series, list[pd.DataFrame], dict[str, Any]]]:
    """Each arm's finished runs together, and each unfinished run alone and dashed."""
    curves = dict(list(results.epochs[results.epochs["run"].isin(runs["run"])].groupby("run")))
    apart = runs["run"].where(runs["status"] != "finished", "")
    for (arm, alone), group in runs.groupby([runs["arm"], apart], sort=False):
        first, count = group.iloc[0], f"{len(group)} run{'s' * (len(group) > 1)}"
        label = textwrap.fill(
            f"{arm} ({f'seed {first.seed}, {first.status}' if alone else count})", 140
        )
        style = dict(color=arm_colour(results, arm), linestyle="--" if alone else "-", label=label)
        yield first, [curves[name] for name in group["run"] if name in curves], style


def add_legend(figure: Figure, styles: Sequence[dict[str, Any]]) -> None:
    handles = [Line2D([], [], **style) for style in styles[:MOST_LEGEND_ENTRIES]]
    more = f"and {len(styles) - len(handles)} more" if len(styles) > len(handles) else None
    labels = [style["label"] for style in styles[: len(handles)]]
    legend = figure.legend(
        handles, labels, loc="outside lower center", fontsize=8, frameon=False, title=more
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _score_column(results: Results, runs: pd.DataFrame) -> str:
    epochs = results.epochs[results.epochs["run"].isin(runs["run"])]
    return "eval_score" if epochs["eval_score"].notna().any() else "train_score"


def _published(axes: Axes, runs: pd.DataFrame, source: bool | str) -> list[dict[str, Any]]:
    """Draws Dopamine's scores, as far as the runs' frames, or else its first."""
    if not source or not runs["record"].map(dopamine.same_protocol).all():
        return []
    scores = dopamine.scores(runs["game"].iloc[0], None if source is True else source)
    styles: list[dict[str, Any]] = []
    for marker, (agent, own) in zip(itertools.cycle("s^Dvx"), scores.groupby("agent")):
        own = own[own["frames"] <= max(runs["frames"].max(), own["frames"].min())]
        line = "" if source is True else ":"  # The packaged points are too far apart to join.
        styles.append(
            dict(
                color="0.3",
                marker=marker,
                markersize=4,
                linestyle=line,
                label=f"{agent}: {dopamine.CREDIT}",
            )
        )
        axes.plot(own["frames"], own["score"], **styles[-1])
    return styles


def learning_curves(results: Results, game: str, published: bool | str = False) -> Figure:
    """Scores over decisions, frames and time; training scores if nothing was evaluated.

    `published` adds Dopamine's scores to runs of its protocol: ours, or those in a folder.
    """
    runs = results.runs[results.runs["game"] == game]
    y, lines = _score_column(results, runs), list(_lines(results, runs))
    figure, (row,) = new_figure(game, 1, 3, len(lines), sharey=True)
    for axes, (x, (name, scale)) in zip(row, AXES.items(), strict=True):
        for first, curves, style in lines:
            if not (x == "decisions" and first.looks_every_tick):
                band(axes, curves, x, y, scale, **style)
        axes.set_xlabel(name)
        axes.locator_params(axis="x", nbins=5)
        axes.ticklabel_format(axis="x", scilimits=(-2, 4))
    row[0].set_ylabel(SCORES[y])
    add_legend(figure, [style for _, _, style in lines] + _published(row[1], runs, published))
    return figure


def by_game(results: Results, x: str, y: str | None = None, title: str = "") -> Figure:
    """One panel per game."""
    games, (name, scale) = results.runs.groupby("game"), AXES[x]
    y, styles = y or _score_column(results, results.runs), dict[str, dict[str, Any]]()
    figure, (row,) = new_figure(title, 1, len(games), results.runs["arm"].nunique())
    figure.set_figwidth(max(2.6 * len(games), 7))
    for axes, (game, runs) in zip(row, games, strict=True):
        for _, curves, style in _lines(results, runs):
            band(axes, curves, x, y, scale, **styles.setdefault(style["label"], style))
        axes.set(title=game, xlabel=name)
        axes.ticklabel_format(axis="x", scilimits=(-2, 4))
    row[0].set_ylabel(SCORES.get(y, y))
    add_legend(figure, list(styles.values()))
    return figure


def repeat_shares(results: Results, game: str, most: int = 4) -> Figure | None:
    """For the best-scoring agents that choose: each repeat's share over training, and by action."""
    runs = results.runs
    runs = runs[
        (runs["game"] == game) & runs["repeats"].str.contains(",") & runs["choice_counts"].notna()
    ]
    ranked = sorted(_lines(results, runs), key=lambda line: -line[0].score) if len(runs) else []
    if not (lines := ranked[:most]):
        return None
    figure, grid = new_figure(f"{game}: the repeats chosen in evaluation", len(lines), 2)
    figure.set_figwidth(11.1)
    for (over_time, by_action), (first, curves, style) in zip(grid, lines, strict=True):
        repeats = first.repeats.split(",")
        colours = mpl.colormaps["viridis"](np.linspace(0.1, 0.85, len(repeats)))
        totals = [np.array(curve["choice_counts"].tolist()).sum(2) for curve in curves]
        with np.errstate(invalid="ignore"):
            shares = [total / total.sum(1, keepdims=True) for total in totals]
        counts = np.sum(
            [runs.loc[runs["run"] == c["run"].iloc[0], "choice_counts"].iloc[0] for c in curves], 0
        )
        counts, names = (
            counts / counts.sum(),
            action_names(game, first.record.get("full_action_space", False))
            or range(counts.shape[1]),
        )
        for i, (repeat, colour) in enumerate(zip(repeats, colours, strict=True)):
            each = [
                pd.DataFrame({"x": c["frames"], "y": s[:, i]})
                for c, s in zip(curves, shares, strict=True)
            ]
            band(over_time, each, "x", "y", color=colour, label=f"{repeat} frames")
            by_action.bar(list(map(str, names)), counts[i], bottom=counts[:i].sum(0), color=colour)
        over_time.set(xlabel="Frames", ylabel="Share of choices", ylim=(-0.02, 1.02))
        over_time.set_title(textwrap.fill(style["label"], 75), fontsize=8, parse_math=False)
        over_time.legend(fontsize=7, ncols=1 + len(repeats) // 8)
        by_action.set_title("The scored policy, by action", fontsize=8)
        by_action.tick_params(axis="x", labelrotation=90, labelsize=6)
    return figure


def beside_dqn(results: Results, experiment: str, game: str) -> Figure:
    """The second paper's Figures 3, 4, 5 and 7: score by epoch at both of its epsilons."""
    names = {
        experiment,
        "dqn",
        "qbert_dqn",
        *(["qbert_levels"] if experiment == "qbert_freeze" else []),
    }
    lines = list(
        _lines(
            results,
            results.runs[(results.runs["game"] == game) & results.runs["experiment"].isin(names)],
        )
    )
    figure, (row,) = new_figure(
        f"{experiment} beside plain DQN on {game}", 1, 2, len(lines), sharey=True
    )
    for (axes, epsilon), (first, curves, style) in itertools.product(
        zip(row, (0.0, 0.05), strict=True), lines
    ):
        column = f"eval_score_epsilon_{epsilon:g}"
        asked = any(column in curve and curve[column].notna().any() for curve in curves)
        if asked or f"eval_epsilon={epsilon}" in first.protocol.split():
            band(axes, curves, "epoch", column if asked else "eval_score", **style)
        axes.set(xlabel="Epoch", title=f"Epsilon {epsilon:g}")
    row[0].set_ylabel("Evaluation score")
    add_legend(figure, [style for _, _, style in lines])
    return figure


def cluster_map(name: str, points: np.ndarray, clusters: np.ndarray, levels: np.ndarray) -> Figure:
    """The second paper's Figure 6."""
    figure, (row,) = new_figure(textwrap.fill(f"t-SNE of the activations of {name}", 90), 1, 2)
    figure.set_size_inches(11.1, 5)
    for axes, labels, title in zip(row, (clusters, levels), ("Cluster", "Level"), strict=True):
        for label in np.unique(labels):
            axes.scatter(
                *points[labels == label].T, s=4, color=colour_of(label), label=f"{title} {label}"
            )
        axes.set(title=f"By {title.lower()}", xticks=[], yticks=[])
        axes.legend(fontsize=8, markerscale=3)
    return figure
