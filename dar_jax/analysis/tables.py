"""The report's tables, as DataFrames of text, and their CSV and LaTeX forms."""

import itertools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dar_jax.analysis import labels, published, statistics
from dar_jax.analysis.cohorts import cohorts
from dar_jax.parsing import show

MOST_COMPARED = 8
"""Agents are compared in pairs, so only this many of the best are."""

# Pandas leaves these, which LaTeX would set as other signs or read as an option of a row's end.
_LATEX = str.maketrans(
    {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}
)


class Table(NamedTuple):
    name: str
    title: str
    note: str
    cells: pd.DataFrame

    def tidy(self) -> "Table":
        """Moves what every row shares from the cells to the note."""
        cells, shared = self.cells.copy(), []
        if "Protocol" in cells and cells["Protocol"].nunique() > 1:
            known = cells["Protocol"][cells["Protocol"] != ""]
            own = labels.own_part(known)
            common = [word for word in known.iloc[0].split() if word not in own.iloc[0].split()]
            shared += [f"Protocol: {' '.join(common)}."] * bool(common)
            cells.loc[own.index, "Protocol"] = own
        for name in ("Games", "Budget", "Paper's budget", "Protocol"):
            if name in cells and len(values := set(cells[name]) - {""}) <= 1:
                shared += [f"{name}: {value}." for value in values]
                del cells[name]
        cells = cells.loc[:, (cells != "").any()]
        return self._replace(note=" ".join([self.note, *shared]).strip(), cells=cells)

    def _styled(self, escape: str) -> Any:
        cells = self.cells.map(lambda cell: " ".join(cell.split()))
        return cells.style.hide().format(escape=escape).format_index(escape=escape, axis=1)

    def to_html(self) -> str:
        return self._styled("html").to_html(table_uuid=self.name, exclude_styles=True)

    def to_latex(self) -> str:
        """A `tabular` that needs no package, after its note as a comment."""
        head, *rows = self._styled("latex").to_latex().translate(_LATEX).splitlines()
        lines = [
            *(f"% {line}" for line in textwrap.wrap(self.note, 98)),
            head,
            r"\hline",
            rows[0],
            r"\hline",
            *rows[1:-1],
        ]
        return "\n".join([*lines, r"\hline", rows[-1], ""])

    def to_markdown(self) -> str:
        rows = [self.cells.columns, ["---"] * self.cells.shape[1], *self.cells.to_numpy()]
        return "".join(f"| {' | '.join(x.replace('|', '&#124;') for x in row)} |\n" for row in rows)


def _number(value: float, digits: int = 1) -> str:
    """A fraction, such as a grid task's score, keeps two decimals."""
    return "-" if pd.isna(value) else f"{value:,.{2 if 0 < abs(value) < 1 else digits}f}"


def mean_and_range(values: pd.Series, digits: int = 1) -> str:
    known = values.dropna()
    mean, low, high = (_number(x, digits) for x in (known.mean(), known.min(), known.max()))
    return f"{mean} ({low} to {high})" if len(known) > 1 else mean


def mean_and_interval(values: pd.Series, digits: int = 1) -> str:
    """With the 95% bootstrap interval over seeds."""
    mean, low, high = (_number(x, digits) for x in statistics.mean([values.to_numpy()]))
    return f"{mean} ({low} to {high})" if len(values) > 1 else mean


def interval(estimate: statistics.Estimate) -> str:
    bounds = (
        "no interval" if np.isnan(estimate.low) else f"{estimate.low:.3f} to {estimate.high:.3f}"
    )
    return f"{estimate.value:.3f} ({bounds})"


def _summaries(runs: pd.DataFrame, values: pd.Series, column: str) -> Iterator[dict[str, str]]:
    """A row for each arm's finished runs on a game, and one for each unfinished run."""
    runs = runs.sort_values("game", kind="stable")
    apart = runs["run"].where(runs["status"] != "finished", "")
    for _, group in runs.groupby([runs["game"], runs["arm"], apart], sort=False):
        first = group.iloc[0]
        at = first.record.get("diverged_at") or first.decisions
        unfinished = f"seed {first.seed}: {first.status} at {at:,} decisions"
        counted = group["distinct_episodes"].notna().all()
        games = (f"{group[name].sum():,.0f}" for name in ("distinct_episodes", "eval_episodes"))
        yield {
            "Game": first.game,
            "Agent": first.agent,
            column: mean_and_range(values[group.index]),
            "Runs": str(len(group)) if first.status == "finished" else unfinished,
            **(
                {"Distinct games": " of ".join(games) if counted else ""}
                if column == "Score"
                else {}
            ),
            "Budget": first.budget,
            "Protocol": first.protocol,
        }


def _beside_published(
    runs: pd.DataFrame,
    results: Sequence[published.Result],
    values: pd.Series,
    column: str,
    budget: str,
) -> pd.DataFrame:
    rows, taken = [], set[int]()
    for result in sorted(results, key=lambda r: r.game):
        same = runs[
            (runs["game"] == result.game)
            & (runs["experiment"] == result.experiment)
            & (runs["repeats"] == show(result.repeats))
        ]
        # A run of another width goes beside the first row that it otherwise fits.
        others = {r.hidden_units for r in results if r[:3] == result[:3]} - {result.hidden_units}
        same = same[~same["hidden_units"].isin(others) & ~same.index.isin(taken)]
        taken |= set(same.index)
        paper = {
            "Game": result.game,
            "Paper's agent": f"{result.experiment.upper()}, {result.hidden_units} units, "
            f"repeats {show(result.repeats)}",
            "Published": _number(result.value),
            "Paper's budget": budget,
        }
        rows += [
            paper | ours
            for ours in list(_summaries(same, values, column)) or [{"Agent": "not run"}]
        ]
    return pd.DataFrame(rows).fillna("")


def _aggregates(runs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    means, pairs = [], []
    for cohort in cohorts(runs):
        samples, context = cohort.samples(), {"Budget": cohort.budget, "Protocol": cohort.protocol}
        estimates = {
            agent: statistics.iqm(list(games.values())) for agent, games in samples.items()
        }
        for agent, games in samples.items():
            arm = cohort.runs.loc[cohort.runs["agent"] == agent, "arm"].iloc[0]
            diverged = ((runs["arm"] == arm) & (runs["status"] == "diverged")).sum()
            count = f"{sum(map(len, games.values()))}" + f", and {diverged} diverged" * bool(
                diverged
            )
            cells = {"IQM": interval(estimates[agent]), "Games": ", ".join(games), "Runs": count}
            means.append({"Agent": agent, **cells, **context})
        ranked = sorted(samples, key=lambda agent: -estimates[agent].value)
        for a, b in itertools.combinations(ranked[:MOST_COMPARED], 2):
            if shared := [game for game in samples[a] if game in samples[b]]:
                chance = statistics.probability_of_improvement(
                    *([samples[x][g] for g in shared] for x in (a, b))
                )
                pairs.append(
                    {
                        "A": a,
                        "B": b,
                        "P(A beats B)": interval(chance),
                        "Games": ", ".join(shared),
                        **context,
                    }
                )
    return pd.DataFrame(means), pd.DataFrame(pairs)


def by_game(
    runs: pd.DataFrame, column: str, scale: float = 1, describe: Callable[..., str] = mean_and_range
) -> pd.DataFrame:
    """The mean and range of the finished runs, with a row per game and a column per arm."""
    done = runs[runs["status"] == "finished"]
    cells = (scale * done[column]).groupby([done["game"], done["arm"]]).agg(describe, digits=0)
    wide = cells.unstack(fill_value="-")[done["arm"].unique()]
    return wide.loc[:, (wide != "-").any()].rename_axis(index="Game", columns=None).reset_index()


def make(runs: pd.DataFrame) -> list[Table]:
    scores, (means, pairs) = runs["score"], _aggregates(runs)
    spread = "Mean and range over seeds. An unfinished run stands alone."
    listing = pd.DataFrame(
        {
            "Run": runs["run"],
            "Status": runs["status"],
            "Score": scores.map(_number),
            "Scored by": runs["scored_by"],
        }
        | {name.capitalize(): runs[name].map("{:,}".format) for name in ("decisions", "frames")}
    )
    tables = [
        Table(
            "scores",
            "Scores",
            f"Each run's chosen policy, on games that did not choose it. {spread}",
            pd.DataFrame(_summaries(runs, scores, "Score")),
        ),
        Table(
            "iqm",
            "Human-normalised IQM",
            "Finished runs, with 95% stratified bootstrap intervals. "
            "Compare only rows with the same games, budget and protocol.",
            means,
        ),
        Table(
            "improvement",
            "Probability of improvement",
            f"Among the best {MOST_COMPARED} agents of each budget and protocol, "
            "on the games that both played.",
            pairs,
        ),
        Table(
            "table1",
            "Table 1: DQN and DFDQN",
            "By the paper's rule: the highest mean of any epoch, on the games that chose it. That "
            f"overstates a policy, so use it only beside the paper's figure. {spread}",
            _beside_published(
                runs,
                published.TABLE_1,
                runs["best_epoch_score"],
                "Ours, by the paper's rule",
                "50,000,000 decisions",
            ),
        ),
        Table(
            "table2",
            "Table 2: long actions",
            "Per cent of that epoch's decisions that took the longer repeat.",
            _beside_published(
                runs,
                published.TABLE_2,
                100 * runs["best_epoch_long_fraction"],
                "Ours",
                "50,000,000 decisions",
            ),
        ),
        Table(
            "table3",
            "Table 3: A3C and DFA3C",
            f"The final policy's mean score. {spread}",
            _beside_published(runs, published.TABLE_3, scores, "Ours", "100,000,000 decisions"),
        ),
        Table("runs", "Runs", "", listing),
    ]
    return [
        table.tidy()
        for table in tables
        if set(table.cells.get("Agent", [""])) - {"not run"} and len(table.cells)
    ]


def to_csv(runs: pd.DataFrame) -> str:
    def as_text(cell: object) -> object:
        """A spreadsheet would run a cell that begins like a formula."""
        return (
            "'" + cell
            if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
            else cell
        )

    return runs.drop(columns=["path", "record", "choice_counts"]).map(as_text).to_csv(index=False)
