"""The report's figures. Each function returns a Matplotlib figure, for notebooks too."""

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

from dar_jax.analysis.runs import Results
from dar_jax.envs.games import action_names

AXES = {
    "decisions": ("Decisions", 1),
    "frames": ("Frames", 1),
    "train_seconds": ("Minutes of training", 60),
}
MOST_LEGEND_ENTRIES = 30


def new_figure(
    title: str, rows: int, columns: int, legend: int = 0, **options: Any
) -> tuple[Figure, np.ndarray]:
    height = 0.5 + 2.9 * rows + 0.2 * min(legend, MOST_LEGEND_ENTRIES)
    figure = Figure(figsize=(max(3.7 * columns, 8), height), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def _colour(index: int) -> Any:
    return mpl.colormaps["tab20"]((2 * index + index // 10) % 20)


def band(
    axes: Axes, runs: Sequence[pd.DataFrame], x: str, y: str, scale: float = 1, **style: Any
) -> None:
    """The mean of the runs and their range, over the span that all of them cover."""
    points = [run[[x, y]].dropna().to_numpy(float).T for run in runs if y in run]
    if not (points := [p for p in points if p.size]):
        return
    start, end = max(p[0, 0] for p in points), min(p[0, -1] for p in points)
    grid = np.unique(np.clip(points[0][0], start, end))
    values = np.array([np.interp(grid, *p) for p in points])
    axes.plot(
        grid / scale, values.mean(0), marker="o" if len(grid) < 12 else "", markersize=3, **style
    )
    if len(values) > 1:
        axes.fill_between(
            grid / scale, values.min(0), values.max(0), color=style["color"], alpha=0.2, lw=0
        )


def _lines(
    results: Results, runs: pd.DataFrame
) -> Iterator[tuple[pd.Series, list[pd.DataFrame], dict[str, Any]]]:
    """Each arm's finished runs together, and each unfinished run alone and dashed."""
    chosen = results.epochs[results.epochs["run"].isin(runs["run"])]
    curves = dict(list(chosen.groupby("run")))
    protocols = [set(protocol.split()) for protocol in runs["protocol"].unique()]
    shared = set.intersection(*protocols)
    for index, (_, arm) in enumerate(runs.groupby("arm")):
        for status, group in arm.groupby(arm["run"].where(arm["status"] != "finished", "")):
            first = group.iloc[0]
            own = [item for item in first.protocol.split() if item not in shared]
            count = (
                f"seed {first.seed}, {first.status}"
                if status
                else f"{len(group)} run{'s' * (len(group) > 1)}"
            )
            label = textwrap.fill(f"{' '.join([first.agent, *own])}; {first.budget}; {count}", 140)
            style = dict(color=_colour(index), linestyle="--" if status else "-", label=label)
            yield first, [curves[name] for name in group["run"] if name in curves], style


def _legend(figure: Figure, styles: Sequence[dict[str, Any]]) -> None:
    handles = [Line2D([], [], **style) for style in styles[:MOST_LEGEND_ENTRIES]]
    more = f"and {len(styles) - len(handles)} more" if len(styles) > len(handles) else None
    labels = [style["label"] for style in styles[: len(handles)]]
    legend = figure.legend(
        handles, labels, loc="outside lower center", fontsize=8, frameon=False, title=more
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def learning_curves(results: Results, game: str) -> Figure:
    """Scores over decisions, frames and time; training scores if nothing was evaluated."""
    runs = results.runs[results.runs["game"] == game]
    y, lines = (
        "eval_score" if runs["score"].notna().any() else "train_score",
        list(_lines(results, runs)),
    )
    figure, (row,) = new_figure(game, 1, 3, len(lines), sharey=True)
    for axes, (x, (name, scale)) in zip(row, AXES.items(), strict=True):
        for first, curves, style in lines:
            if not (x == "decisions" and first.looks_every_tick):
                band(axes, curves, x, y, scale, **style)
        axes.set_xlabel(name)
        axes.ticklabel_format(axis="x", scilimits=(-2, 4))
    row[0].set_ylabel("Evaluation score" if y == "eval_score" else "Training score")
    _legend(figure, [style for _, _, style in lines])
    return figure


def repeat_shares(results: Results, game: str, most: int = 4) -> Figure | None:
    """For the best-scoring agents that choose: each repeat's share over training, and by action."""
    runs = results.runs
    runs = runs[(runs["game"] == game) & runs["repeats"].str.contains(",") & runs["score"].notna()]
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
        counts, names = counts / counts.sum(), action_names(game) or range(counts.shape[1])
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
    _legend(figure, [style for _, _, style in lines])
    return figure


def cluster_map(name: str, points: np.ndarray, clusters: np.ndarray, levels: np.ndarray) -> Figure:
    """The second paper's Figure 6."""
    figure, (row,) = new_figure(textwrap.fill(f"t-SNE of the activations of {name}", 90), 1, 2)
    figure.set_size_inches(11.1, 5)
    for axes, labels, title in zip(row, (clusters, levels), ("Cluster", "Level"), strict=True):
        for label in np.unique(labels):
            axes.scatter(
                *points[labels == label].T, s=4, color=_colour(label), label=f"{title} {label}"
            )
        axes.set(title=f"By {title.lower()}", xticks=[], yticks=[])
        axes.legend(fontsize=8, markerscale=3)
    return figure
