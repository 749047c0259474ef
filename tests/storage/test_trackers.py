"""Both trackers, for real, on this machine's disk."""

import pytest

import dar_jax
from tests.support import toy


def train_twice(folder, tracker):
    for total in (400, 800):
        run = dar_jax.train(toy(tracker=tracker, total_decisions=total), folder, quiet=True)
    return run


def test_mlflow_has_one_run_for_both_launches(tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    rows, client = train_twice(tmp_path / "run", "mlflow").rows(), mlflow.MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("dar_jax").experiment_id])
    logged = sorted(
        (x.step, x.value) for x in client.get_metric_history(tracked.info.run_id, "frames")
    )
    assert logged == [(row["decisions"], row["frames"]) for row in rows]
    assert tracked.info.status == "FINISHED" and tracked.data.params["repeats"] == "4,20"


def test_weights_and_biases_gets_both_launches_under_one_id(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    run = train_twice(tmp_path / "run", "wandb")
    wandb.teardown()
    files = sorted(run.path.glob("wandb/offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{run.config.record['run_id']}.wandb"}
    assert (
        b"td_error" in files[-1].read_bytes()
        and str(run.rows()[-1]["frames"]).encode() in files[-1].read_bytes()
    )
