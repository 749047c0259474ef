"""Keeps docs/results.md and its figures in step with the runs recorded in docs/data."""

import json
import re
from pathlib import Path

from dar_jax import Run
from dar_jax.analysis import figures, runs, tables
from experiments.studies import STUDIES

_BLOCK = re.compile(r"(<!-- table (\w+) (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_BULKY = ("eval_scores", "choice_counts", "unix_time", "status")


def record(workdir: Path, docs: Path) -> None:
    """Copies the settings and metrics of finished runs to the data of the study named `workdir`."""
    table = runs.load(workdir).runs
    for run in map(Run, table.loc[table["status"] == "finished", "path"]):
        copy = Run(docs / "data" / workdir.resolve().name / run.path.name)
        copy.path.mkdir(parents=True, exist_ok=True)
        copy.save_config(run.config)
        rows = [{k: v for k, v in row.items() if k not in _BULKY} for row in run.rows()]
        short = json.loads(json.dumps(rows), parse_float=lambda text: float(f"{float(text):.7g}"))
        (copy.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in short))


def recorded(name: str, docs: Path) -> runs.Results:
    return STUDIES[name].results(docs / "data" / (STUDIES[name].shares_runs_with or name))


def filled(docs: Path) -> str:
    """The page, with every table made anew."""

    def fill(block: re.Match[str]) -> str:
        cells = STUDIES[block[2]].tables[block[3]](recorded(block[2], docs))
        return block[1] + tables.Table("", "", "", cells).to_markdown() + block[4]

    return _BLOCK.sub(fill, (docs / "results.md").read_text())


def write(docs: Path) -> None:
    (docs / "results.md").write_text(filled(docs))
    shown = "".join(page.read_text() for page in (*docs.glob("*.md"), *docs.parent.glob("*.md")))
    for name, study in STUDIES.items():
        if f"{name}.png)" in shown:
            figure = study.figure(recorded(name, docs))
            (docs / f"{name}.png").write_bytes(figures.render(figure, "png"))
