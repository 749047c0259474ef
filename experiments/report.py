"""Writes DIR/report: a page, results.csv, LaTeX tables and figures, for all the runs under DIR.

python -m experiments.report --workdir=runs/sweep
"""

import dataclasses
import sys
from pathlib import Path

from dar_jax import UserError
from dar_jax.analysis import dopamine, report, runs
from dar_jax.envs.games import plain_name
from dar_jax.settings import Settings, setting
from dar_jax.training import cli


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    workdir: str | None = setting(None, "A run folder, or a folder of them.")
    arm: tuple[str, ...] = setting(
        (),
        "An arm to show, as LABEL or 'LABEL -> NEW NAME'; * matches any text. "
        "Repeat it to give the order.",
        repeated=True,
    )
    exclude: tuple[str, ...] = setting((), "An arm to leave out. May be repeated.", repeated=True)
    games: tuple[str, ...] = setting((), "Show only these games.")
    dopamine: str | None = setting(
        None, "Draw Dopamine's scores: `packaged`, or its repository's folder baselines/atari/data."
    )


def main(options: Options) -> None:
    workdir = Path(cli.required("workdir", options.workdir)).expanduser()
    results = runs.load(workdir)
    kept = results.runs
    for pattern in options.exclude:
        kept = kept[~results.matching(pattern)[kept.index]]
    if options.games:
        kept = kept[kept["game"].map(plain_name).isin(map(plain_name, options.games))]
    if kept.empty:
        raise UserError("--games and --exclude leave no run to report on.")
    results = results.only(kept["run"])
    if options.arm:
        parts = (text.partition("->") for text in options.arm)
        results = results.select({label: name.strip() for label, _, name in parts})
    for reason in results.skipped:
        print(f"Left out {reason}", file=sys.stderr)
    published = (options.dopamine or "").lower() == "packaged" or options.dopamine or False
    others = results.runs[~results.runs["record"].map(dopamine.same_protocol)]
    if published and len(others):
        print(
            f"Dopamine is not drawn for {', '.join(others['game'].unique())}: some runs lack its "
            "protocol of --sticky_actions=0.25 and the default game.",
            file=sys.stderr,
        )
    print(report.write(results, workdir / "report", published))


if __name__ == "__main__":
    cli.tool(Options, main)
