"""Folders that release 0.1.0 wrote. A change of format needs a migration, not new copies."""

import json
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest

import dar_jax
import experiments
from dar_jax import Run
from dar_jax.analysis import runs
from dar_jax.training import signals
from dar_jax.training.scoring import Scorer
from tests.support import same
from tests.training.test_resume import assert_whole_logs

HERE = Path(__file__).parent
SEEDED = json.loads((HERE / "seeded_runs.json").read_text())
"""Each algorithm's settings in that release, and what its first epochs logged."""


def unpack(folder, name="format_1.zip"):
    with zipfile.ZipFile(HERE / name) as stored:
        stored.extractall(folder)
    return Run(folder)


def resave(experiment, folder):
    """Resumes a run, and stops it before it trains."""
    with pytest.raises(KeyboardInterrupt), signals.deferred():
        signal.raise_signal(signal.SIGTERM)
        dar_jax.train(experiment, folder, quiet=True)


def edit(folder, **values):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize("name", SEEDED)
def test_a_seeded_run_makes_the_same_decisions_with_the_same_losses(name, tmp_path):
    experiment = experiments.find(name.split("-")[0]).override(**SEEDED[name]["settings"])
    rows = dar_jax.train(experiment, tmp_path, quiet=True).rows()
    for ours, theirs in zip(rows, SEEDED[name]["rows"], strict=False):
        assert {key: ours[key] for key in theirs} == theirs | {
            "loss": theirs["loss"] and pytest.approx(theirs["loss"], rel=1e-3)
        }


@pytest.mark.parametrize("name", ["dfa3c", "dfpqn", "temporl", "qbert_freeze", "multilevel"])
def test_every_kind_of_agent_evaluates_reports_and_resumes(name, tmp_path):
    unpack(tmp_path, "format_1_agents.zip")
    run = Run(tmp_path / name)
    rows, last = run.rows(), run.policy("last")
    scorer = Scorer(run, "last", games=2)
    assert scorer.summary(scorer.play())["decisions"] == 192
    (found,) = runs.load(run.path).runs.itertuples()
    assert (found.status, found.score) == ("finished", rows[-1]["eval_score"])

    # Only the budget is chosen, so everything else comes from the folder.
    longer = experiments.find(name).override(total_decisions=240)
    # With no training at all, the restored state gives the stored policy.
    resave(longer, run.path)
    assert same(run.policy("last").params, last.params) and run.config.record["format_version"] == 2
    after = dar_jax.train(longer, run.path, quiet=True).rows()
    assert after[:-1] == rows and after[-1]["updates"] > rows[-1]["updates"]
    assert after[-1]["loss"] == pytest.approx(rows[-1]["loss"], rel=0.5)


def test_the_replay_comes_back_whole(tmp_path):
    run = unpack(tmp_path)
    with np.load(tmp_path / "checkpoint.npz") as saved:
        frames = saved["state/ring/rows/frames/0"]
    resave(longer := run.config.experiment.override(total_decisions=800), tmp_path)
    with np.load(tmp_path / "checkpoint.npz") as saved:
        assert frames.any() and same(saved["ring/rows/frames/0"], frames)
    assert_whole_logs(dar_jax.train(longer, tmp_path, quiet=True).path, [0, 400, 800])


def test_without_its_config_it_takes_the_commands_settings(tmp_path, capsys):
    experiment = unpack(tmp_path).config.experiment
    (tmp_path / "config.json").unlink()
    assert dar_jax.train(experiment, tmp_path).config.experiment == experiment
    assert "config.json was lost" in capsys.readouterr().out


def test_a_budget_that_was_lowered_afterwards_does_not_finish_it(tmp_path):
    unpack(tmp_path)
    edit(tmp_path, horizon_decisions=4000)
    assert runs.load(tmp_path).runs[["status", "budget"]].values.tolist() == [
        ["partial", "4,000 decisions"]
    ]


def test_schedules_that_missed_their_budget_are_told_apart(tmp_path):
    unpack(tmp_path, "format_1_agents.zip")
    edit(tmp_path / "dfpqn", horizon_decisions=8)
    assert (
        runs.load(tmp_path / "dfpqn").runs["budget"][0]
        == "192 decisions (first scheduled for 8 decisions)"
    )
