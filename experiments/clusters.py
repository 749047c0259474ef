"""The second paper's Figure 6: clusters a run's activations, and scores them against the levels.

python -m experiments.clusters --workdir=runs/dqn-Qbert-quick-seed0 --play=recorded
"""

import dataclasses
import json

import numpy as np

from dar_jax import Run, UserError
from dar_jax.analysis import clusters, figures
from dar_jax.envs.atari import LEVEL_ADDRESS
from dar_jax.settings import Settings, setting
from dar_jax.storage import archive
from dar_jax.training import cli
from dar_jax.training.scoring import Scorer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    workdir: str | None = setting(None, "The folder of a run on Qbert.")
    play: str = setting(
        "agent",
        "The agent's own games, or a recorded one of five levels.",
        choices=("agent", "recorded"),
    )
    episodes: int = setting(16, "The agent's games.", low=1, high=1000)
    levels: int | None = setting(None, "Cluster only the first so many levels.", low=1)
    clusters: int | None = setting(None, "By default, one per level that was seen.", low=1, high=20)
    reach: int = setting(
        2, "Neighbours on each side that vote on a state's cluster.", low=0, high=100
    )


def main(options: Options) -> None:
    run = Run(cli.required("workdir", options.workdir))
    if (game := run.config.experiment.env.game) not in LEVEL_ADDRESS:
        raise UserError(
            f"--workdir={run.path}: the levels of {game} are not known; use a run on Qbert."
        )
    scorer = Scorer(run, "last", options.episodes)
    played = (clusters.recorded_play if options.play == "recorded" else clusters.own_play)(scorer)
    if options.levels:
        played = clusters.first_levels(played, options.levels)
    accuracies, tsne = clusters.analyse(played, options.clusters, options.reach)
    with archive.replacing(run.path / clusters.FILE) as file:
        np.savez(file, allow_pickle=False, **tsne)
    with archive.replacing(run.path / "clusters.png") as file:
        figures.cluster_map(run.path.resolve().name, **tsne).savefig(file)
    print(f"The map is in {run.path / 'clusters.png'}")
    print(json.dumps(accuracies))


if __name__ == "__main__":
    cli.tool(Options, main)
