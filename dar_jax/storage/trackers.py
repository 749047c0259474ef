"""Mirrors a run to Weights & Biases or MLflow. Its `run_id` leads a resume to the same one."""

import contextlib
import importlib.util
import json
from pathlib import Path
from typing import Any, Protocol

from dar_jax.core import UserError
from dar_jax.parsing import show


class Tracker(Protocol):
    def log(self, values: dict[str, float], decisions: int, unix_time: float) -> None: ...

    def close(self, finished: bool) -> None: ...


class WeightsAndBiases:
    def __init__(self, folder: Path, record: dict[str, Any]):
        import wandb

        self._run = wandb.init(
            project=record["tracker_project"],
            id=record["run_id"],
            name=folder.resolve().name,
            group=record["experiment"],
            dir=folder,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True),
        )
        self._run.config.update(record, allow_val_change=True)
        # Its own step may only rise, and a resume can go back to its checkpoint.
        self._run.define_metric("*", step_metric="decisions")

    def log(self, values: dict[str, float], decisions: int, unix_time: float) -> None:
        self._run.log(values | {"decisions": decisions})

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=int(not finished))


class Mlflow:
    def __init__(self, folder: Path, record: dict[str, Any]):
        import mlflow

        self._client = client = mlflow.MlflowClient()
        self._entities, name = mlflow.entities, record["tracker_project"]
        with contextlib.suppress(mlflow.MlflowException):  # It exists, or a neighbour just made it.
            client.create_experiment(name)
        project = client.get_experiment_by_name(name).experiment_id  # type: ignore[union-attr,unused-ignore]
        if found := client.search_runs([project], f"tags.dar_jax_id = '{record['run_id']}'"):
            self._id = found[0].info.run_id
            client.update_run(self._id, status="RUNNING")
        else:
            tags = {"dar_jax_id": record["run_id"]}
            self._id = client.create_run(
                project, tags=tags, run_name=folder.resolve().name
            ).info.run_id
            plain = {k: show(v) for k, v in record.items() if not isinstance(v, dict)}
            client.log_batch(self._id, params=[mlflow.entities.Param(*x) for x in plain.items()])
        # A parameter cannot change, so this holds the budget and the code as they are now.
        client.set_tag(self._id, "config", json.dumps(record)[:8000])

    def log(self, values: dict[str, float], decisions: int, unix_time: float) -> None:
        at = int(1000 * unix_time), decisions
        self._client.log_batch(self._id, [self._entities.Metric(*x, *at) for x in values.items()])

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if finished else "KILLED")


def require(name: str | None) -> None:
    if name and not importlib.util.find_spec(name):
        raise UserError(f'--tracker={name} needs its extra: pip install ".[{name}]"')


def start(folder: Path, record: dict[str, Any]) -> Tracker:
    kind = WeightsAndBiases if record["tracker"] == "wandb" else Mlflow
    try:
        return kind(folder, record)
    except Exception as error:  # Each library has many errors of its own.
        raise UserError(f"--tracker={record['tracker']} could not start: {error}") from error
