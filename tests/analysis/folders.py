"""Run folders with made-up scores."""

import json

import numpy as np

import experiments
from dar_jax import Run
from dar_jax.storage.config import Config

MACHINE = dict(device="cpu", processor="Mock", cpus=2, runs_at_once=1)


def write_run(
    folder, name="dfdqn", scores=(0, 10, 5), total_decisions=200, record=(), final=None, **values
):
    experiment = experiments.find(name).override(
        total_decisions=total_decisions, **{"game": "Alien", **values}
    )
    folder.mkdir(parents=True)
    Run(folder).save_config(Config.of(experiment).updated(**MACHINE | dict(record)))
    counts = np.ones((len(experiment.agent.repeats), experiment.env.shapes()[0]), int).tolist()
    rows = [
        dict(
            epoch=i, decisions=100 * i, frames=900 * i, updates=25 * i, train_seconds=2.0 * i,
            train_score=None, eval_score=score, eval_episodes=3, long_fraction=i / len(scores),
            choice_counts=counts,
        )
        for i, score in enumerate(scores)
    ]  # fmt: skip
    if final is not None:
        rows[-1] |= dict(
            final_score=final,
            final_epoch=int(np.argmax(scores)),
            final_episodes=3,
            final_choice_counts=counts,
        )
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
