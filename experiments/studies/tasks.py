"""Learned and fixed repeats on small tasks, at equal steps, with ten seeds."""

import numpy as np
from matplotlib.figure import Figure

from dar_jax import Run, Scorer
from dar_jax.analysis import figures
from dar_jax.sweeps.study import Arm, Study, with_intervals

SEEDS = tuple(range(10, 20))
BUDGET = dict(preset="quick", total_frames=200_000, num_envs=16, final_eval_games=16)
BUDGET |= dict(epoch_decisions=10**6, hidden_units=64)


def _study(title: str, name: str, games: tuple[str, ...], batch: int, **shared: object) -> Study:
    """A longer repeat has shorter rollouts and smaller batches, so that all update as often."""
    arms: dict[str, dict[str, object]] = {
        "Learned": dict(repeats=(1, 4, 16), rollout_decisions=8, batch_size=batch // 4),
        "Repeat 1": dict(repeats=1),
        "Repeat 4": dict(repeats=4, rollout_decisions=8, batch_size=batch // 4),
        "Repeat 16": dict(repeats=16, rollout_decisions=4, batch_size=batch // 16),
    }
    if "exploration" in shared:
        arms["Repeat 1, ez-greedy"] = dict(repeats=1, exploration="ez")
    made = {k: Arm(f"experiments.{name}", BUDGET | shared | v) for k, v in arms.items()}
    return Study(title, made, games, SEEDS, {"scores": with_intervals}, together=True)


STUDIES = {
    "discrete": _study(
        "PQN on discrete tasks",
        "dfpqn",
        ("MountainCar-v0", "LunarLander-v3", "MiniGrid-Empty-8x8-v0"),
        batch=128,
        exploration="epsilon",
    ),
    "continuous": _study(
        "PPO on continuous tasks",
        "dfppo",
        ("Pendulum-v1", "MountainCarContinuous-v0", "Swimmer-v4"),
        batch=256,
    ),
}


def repeat_maps(mountain_car: Run, pendulum: Run) -> Figure:
    """The repeat that two policies chose in each state that they met, over 200 games."""
    figure, (row,) = figures.new_figure("The repeat that was chosen", 1, 2, legend=3)
    for axes, run, label in zip(
        row, (mountain_car, pendulum), ("Position", "Angle from upright"), strict=True
    ):
        scorer = Scorer(run, games=200)
        games = scorer.play(probe=lambda observation, _: observation.pixels[:, -1])
        states = np.concatenate([game.probed for game in games])
        index = np.concatenate([game.output for game in games]) // scorer.agent.spec.num_actions  # type: ignore[attr-defined]
        x = states[:, 0] if run is mountain_car else np.arctan2(states[:, 1], states[:, 0])
        axes.scatter(x, states[:, -1], s=4, color=[figures.colour_of(i) for i in index])
        axes.set(title=scorer.experiment.env.game, xlabel=label, ylabel="Velocity")
    styles = [
        dict(color=figures.colour_of(i), marker="o", linestyle="", label=f"Repeat {repeat}")
        for i, repeat in enumerate(scorer.experiment.agent.repeats)
    ]
    figures.add_legend(figure, styles)
    return figure
