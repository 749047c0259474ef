"""Writes DIR/report: a page, results.csv, LaTeX tables and figures, for all the runs under DIR.

python -m experiments.report --workdir=runs/sweep
"""

import dataclasses
import sys
from pathlib import Path

from dar_jax.analysis import report, runs
from dar_jax.settings import Settings, setting
from dar_jax.training import cli


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    workdir: str | None = setting(None, "A run folder, or a folder of them.")


def main(options: Options) -> None:
    workdir = Path(cli.required("workdir", options.workdir)).expanduser()
    results = runs.load(workdir)
    for reason in results.skipped:
        print(f"Left out {reason}", file=sys.stderr)
    print(report.write(results, workdir / "report"))


if __name__ == "__main__":
    cli.tool(Options, main)
