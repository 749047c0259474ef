"""The second paper's analysis of how often a random action kills Q*bert. The last line is JSON.

python -m experiments.qbert_risk --epsilon=0.05 [--workdir=RUN]
"""

import dataclasses
import json

import numpy as np

from dar_jax import Run, UserError
from dar_jax.core import Metrics
from dar_jax.envs import pyramid
from dar_jax.settings import Settings, setting
from dar_jax.training import cli
from dar_jax.training.scoring import Scorer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    epsilon: float = setting(0.05, "The chance of a random action.", low=0, high=1)
    workdir: str | None = setting(None, "Also play this run's agent at each of --epsilons.")
    epsilons: tuple[float, ...] = setting(
        (0, 0.01, 0.025, 0.05, 0.075, 0.1), "See --workdir.", low=0, high=1
    )
    episodes: int = setting(30, "Games at each epsilon.", low=1, high=100_000)


def risk(fatal: np.ndarray, epsilon: float) -> Metrics:
    """For a player who is on each tile equally often, and hops at every decision."""
    return {
        "fatal_hops": int(fatal.sum()),
        "fatal_probability": float(fatal.mean()),
        "decisions_per_death": float(1 / (fatal.mean() * epsilon)) if epsilon else None,
    }


def against_epsilon(scorer: Scorer, epsilon: float) -> Metrics:
    games = scorer.play(epsilon)
    deaths, decisions = (
        sum(int(g.life_lost.sum()) for g in games),
        sum(len(g.output) for g in games),
    )
    score = float(np.mean([game.score for game in games]))
    print(f"Epsilon {epsilon:<6g} score {score:9,.1f}, {deaths} deaths in {decisions:,} decisions")
    return {"epsilon": epsilon, "score": score, "deaths": deaths, "decisions": decisions}


def main(options: Options) -> None:
    run = Run(options.workdir) if options.workdir else None
    if run and (game := run.config.experiment.env.game) != "Qbert":
        raise UserError(f"--workdir={run.path} is a run on {game}; use one on Qbert.")
    fatal, tried = pyramid.fatal_hops(), pyramid.fatal_hops_in_emulator()
    print("Fatal actions on each tile:")
    for row in range(pyramid.ROWS):
        counts = [n for n, tile in zip(fatal.sum(1), pyramid.TILES, strict=True) if tile[0] == row]
        print(" ".join(map(str, counts)).center(2 * pyramid.ROWS + 4))
    results = {
        "epsilon": options.epsilon,
        **risk(fatal, options.epsilon),
        "one_disc_used": risk(pyramid.fatal_hops(pyramid.DISCS[:1]), options.epsilon),
        "both_discs_used": risk(pyramid.fatal_hops(()), options.epsilon),
        "simulated": {
            **risk(tried, options.epsilon),
            "hops": tried.size,
            "agrees": bool((tried == fatal).all()),
        },
    }
    if run:
        scorer = Scorer(run, games=options.episodes)
        results["agent"] = [against_epsilon(scorer, epsilon) for epsilon in options.epsilons]
    print(json.dumps(results))


if __name__ == "__main__":
    cli.tool(Options, main)
