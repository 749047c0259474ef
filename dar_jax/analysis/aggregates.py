"""Figures that sum up a cohort across its games, in human-normalised scores."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from dar_jax.analysis import figures, published, statistics
from dar_jax.analysis.cohorts import Cohort
from dar_jax.analysis.runs import Results


def across_games(results: Results, cohort: Cohort) -> Figure | None:
    """The IQM over frames, the performance profile, and the IQM against what acting costs."""
    runs = cohort.on_shared_games().runs
    if runs.empty:
        return None
    title = textwrap.fill(f"{', '.join(sorted(runs['game'].unique()))}; {cohort.budget}", 120)
    figure, ((curve, profile, cost),) = figures.new_figure(title, 1, 3, runs["arm"].nunique())
    epochs = results.epochs[results.epochs["run"].isin(runs["run"])]
    epochs = epochs.assign(y=published.human_normalised(epochs["game"], epochs["eval_score"]))
    scores, styles = runs["human_normalised"], []
    margin = max(0.05 * np.ptp(scores), 1e-3)
    thresholds = np.linspace(min(scores.min() - margin, 0), scores.max() + margin, 200)
    for arm, own in runs.groupby("arm", sort=False):
        style = dict(color=figures.arm_colour(results, arm), label=f"{arm} ({len(own)} runs)")
        curves = [epochs[epochs["run"] == name] for name in own["run"]]
        grid, values = figures.on_one_grid(curves, "frames", "y")
        games = [(own["game"] == game).to_numpy() for game in own["game"].unique()]
        # The curve stops with the shortest run, since all of them must count at every point.
        span = grid <= own["frames"].min()
        figures.draw(
            curve, grid[span], statistics.iqm([values[span][:, g] for g in games]), **style
        )
        sample = [own["human_normalised"].to_numpy()[game] for game in games]
        figures.draw(profile, thresholds, statistics.profile(sample, thresholds), **style)
        per_decision = own["frames_per_decision"].fillna(own["frames"] / own["decisions"])
        x, y = (
            statistics.mean([1 / per_decision.to_numpy()[g] for g in games]),
            statistics.iqm(sample),
        )
        cost.plot(x.value, y.value, "o", [x.low, x.high], [y.value] * 2, color=style["color"])
        cost.vlines(x.value, y.low, y.high, color=style["color"])
        styles.append(style)
    curve.set(xlabel="Frames", ylabel="Human-normalised IQM")
    curve.ticklabel_format(axis="x", scilimits=(-2, 4))
    profile.set(xlabel="Human-normalised score", ylabel="Share of runs above it")
    cost.set(xlabel="Decisions per frame", ylabel="Final human-normalised IQM", xlim=0)
    figures.add_legend(figure, styles)
    return figure
