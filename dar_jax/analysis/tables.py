"""The report's tables, as DataFrames of text, and their CSV and LaTeX forms."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dar_jax.analysis import published, statistics
from dar_jax.settings import show

MOST_COMPARED = 8
"""Agents are compared in pairs, so only this many of the best are."""

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
}


class Table(NamedTuple):
    name: str
    title: str
    note: str
    cells: pd.DataFrame


def _number(value: float, digits: int = 1) -> str:
    return "-" if pd.isna(value) else f"{value:,.{digits}f}"


def mean_and_range(values: pd.Series, digits: int = 1) -> str:
    known = values.dropna()
    mean, low, high = (_number(x, digits) for x in (known.mean(), known.min(), known.max()))
    return f"{mean} ({low} to {high})" if len(known) > 1 else mean


def interval(estimate: statistics.Estimate) -> str:
    bounds = (
        "no interval" if np.isnan(estimate.low) else f"{estimate.low:.3f} to {estimate.high:.3f}"
    )
    return f"{estimate.value:.3f} ({bounds})"


def _summaries(runs: pd.DataFrame, values: pd.Series) -> Iterator[dict[str, str]]:
    """A row for each arm's finished runs on a game, and one for each unfinished run."""
    apart = runs["run"].where(runs["status"] != "finished", "")
    for _, group in runs.groupby([runs["game"], runs["arm"], apart]):
        first = group.iloc[0]
        unfinished = f"{first.status} at {first.decisions:,} decisions"
        yield {
            "Game": first.game,
            "Agent": first.agent,
            "Ours": mean_and_range(values[group.index]),
            "Runs": str(len(group)) if first.status == "finished" else unfinished,
            "Budget": first.budget,
            "Protocol": first.protocol,
        }


def _beside_published(
    runs: pd.DataFrame, results: Sequence[published.Result], values: pd.Series, budget: str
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
        rows += [paper | ours for ours in list(_summaries(same, values)) or [{"Agent": "not run"}]]
    return pd.DataFrame(rows).fillna("")


def _aggregates(runs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    means, pairs = [], []
    done = runs[(runs["status"] == "finished") & runs["human_normalised"].notna()]
    for (budget, protocol), cohort in done.groupby(["budget", "protocol"]):
        samples = {
            agent: {
                game: scores.to_numpy()
                for game, scores in group.groupby("game")["human_normalised"]
            }
            for agent, group in cohort.groupby("agent")
        }
        estimates = {
            agent: statistics.iqm(list(games.values())) for agent, games in samples.items()
        }
        ranked, context = (
            sorted(samples, key=lambda a: -estimates[a].value),
            {"Budget": budget, "Protocol": protocol},
        )
        for agent in ranked:
            games, count = ", ".join(samples[agent]), sum(map(len, samples[agent].values()))
            means.append(
                {
                    "Agent": agent,
                    "IQM": interval(estimates[agent]),
                    "Games": games,
                    "Runs": str(count),
                    **context,
                }
            )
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
            f"The best or last evaluation, as each agent's paper scores it. {spread}",
            pd.DataFrame(_summaries(runs, scores)),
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
            f"The best epoch's mean score. {spread}",
            _beside_published(runs, published.TABLE_1, scores, "50,000,000 decisions"),
        ),
        Table(
            "table2",
            "Table 2: long actions",
            "Per cent of the best policy's decisions that took the longer repeat.",
            _beside_published(
                runs, published.TABLE_2, 100 * runs["long_fraction"], "50,000,000 decisions"
            ),
        ),
        Table(
            "table3",
            "Table 3: A3C and DFA3C",
            f"The final policy's mean score. {spread}",
            _beside_published(runs, published.TABLE_3, scores, "100,000,000 decisions"),
        ),
        Table("runs", "Runs", "", listing),
    ]
    return [table for table in tables if not table.cells.empty]


def to_latex(cells: pd.DataFrame) -> str:
    def line(row: Sequence[str]) -> str:
        escaped = (
            re.sub(
                r"[\\~^<>|\[\]&%$#_{}]",
                lambda c: _LATEX.get(c[0], "\\" + c[0]),
                " ".join(cell.split()),
            )
            for cell in row
        )
        return " & ".join(escaped) + r" \\"

    head = [
        rf"\begin{{tabular}}{{{'l' * cells.shape[1]}}}",
        r"\hline",
        line(list(cells.columns)),
        r"\hline",
    ]
    return "\n".join(
        [*head, *map(line, cells.to_numpy().tolist()), r"\hline", r"\end{tabular}", ""]
    )


def to_csv(runs: pd.DataFrame) -> str:
    def as_text(cell: object) -> object:
        """A spreadsheet would run a cell that begins like a formula."""
        return (
            "'" + cell
            if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
            else cell
        )

    return runs.drop(columns=["path", "choice_counts", "arm"]).map(as_text).to_csv(index=False)
