"""The contract that every experiment keeps, on real Atari at a tiny size."""

import contextlib
import json

import imageio_ffmpeg
import jax
import numpy as np
import pytest

import dar_jax
import experiments
from dar_jax.agents.pacer import Pacer
from dar_jax.analysis import report, runs, video
from dar_jax.benchmarks.timing import Benchmark
from dar_jax.envs import qbert
from dar_jax.training.scoring import Scorer
from experiments import clusters
from tests.support import KINDS, run, tiny, tiny_flags

KEYS = "epoch decisions frames updates train_seconds train_score eval_score eval_episodes"


@contextlib.contextmanager
def compilations():
    seen = []

    def listener(event, duration_secs, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)


def test_the_binaries_are_those_of_the_interface():
    assert set(experiments.names()) >= {
        *("dqn", "dfdqn", "a3c", "dfa3c", "pqn", "dfpqn"),
        *("figar", "embedded_dqn", "interruptible", "temporl"),
        *("qbert_recolor", "qbert_levels", "qbert_freeze", "multilevel"),
    }  # fmt: skip
    for name in experiments.names():
        for preset in experiments.find(name).presets:
            experiment = experiments.find(name).override(preset)
            experiment.check()
            assert experiment.name == name and not experiment.changes()


@pytest.mark.parametrize("name", ["baseline", "recolor", "levels", "freeze", "multilevel"])
def test_the_second_papers_experiments_take_pacers_learner(name):
    experiment = experiments.find(f"experiments.on_pacer.{name}")
    experiment.check()
    agent = experiment.agent.build(experiment.spec(to_train=False))
    assert isinstance(agent.q.rule, Pacer) and experiment.env.game == "Qbert"


@pytest.mark.parametrize("name", KINDS)
def test_it_trains_resumes_evaluates_and_films(name, tmp_path):
    experiment = tiny(name)
    with compilations() as compiled:
        jax.jit(lambda: 0)()  # The listener hears of it, so its silence below means something.
        assert compiled
        for epoch in dar_jax.epochs(experiment, tmp_path, quiet=True):
            # Algorithm 1 has new work to compile in the epoch after its first clustering.
            if epoch.row["epoch"] <= 1 + (name == "multilevel"):
                compiled.clear()
            if epoch.row["epoch"] == 3:
                break
        assert compiled == []
    finished = dar_jax.train(experiment, tmp_path, quiet=True)
    rows = finished.rows()
    assert [row["decisions"] for row in rows] == [0, 24, 48, 72, 96]
    assert all(row.keys() >= {*KEYS.split(), "long_fraction"} for row in rows)
    diagnostics = (
        ("entropy", "value_mean")
        if "entropy_weight" in experiment.fields()
        else ("q_mean", "td_error")
    )
    assert all(np.isfinite(rows[-1][key]) and rows[-1][key] for key in ("grad_norm", *diagnostics))
    assert rows[0]["updates"] == 0 < rows[3]["updates"] < rows[4]["updates"]
    assert ("member_updates" in rows[0]) == ("members" in experiment.fields())
    assert finished.config.experiment.settings() == experiment.settings()
    assert any(
        not np.array_equal(*pair)
        for pair in zip(
            *(jax.tree.leaves(p.params) for p in (epoch.policy, finished.policy("last"))),
            strict=True,
        )
    )

    scorer = Scorer(finished, games=3)
    assert scorer.summary(scorer.play())["episodes"] == 3
    # What the policy thinks of each choice agrees with what it chooses.
    game = scorer.play(epsilon=0, appraise=True)[0]
    if "entropy_weight" in experiment.fields():
        np.testing.assert_allclose(game.probed.sum(1), 1, atol=1e-5)
    elif name != "temporl":  # It chooses its action by another value.
        assert np.all((game.probed.argmax(1) == game.output) | (game.output < 0))
    video.film(scorer, tmp_path / "game.mp4")
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "game.mp4") == (
        100,
        pytest.approx(100 / 60, abs=0.06),
    )
    assert runs.load(tmp_path).runs["status"].tolist() == ["finished"]
    if name in ("multilevel", "temporl"):
        assert (
            "data:image/png" in report.write(runs.load(tmp_path), tmp_path / "report").read_text()
        )
    benchmark = Benchmark(experiment)
    assert benchmark.train(0)["frames_per_s"] > 0 and benchmark.update_flops() > 0


def test_the_command_line_from_training_to_the_clusters(tmp_path, capsys):
    result = run(
        "experiments.dfdqn", *tiny_flags("dfdqn"), "--preset=Quick", "--game=Q*bert", cwd=tmp_path
    )
    assert (
        result.returncode == 0 and result.stderr == "" and " sticky_actions=0.0 " in result.stdout
    )
    (folder,) = (tmp_path / "runs").iterdir()
    assert folder.name == tiny("dfdqn").folder_name()
    result = run(
        "experiments.evaluate",
        f"--workdir={folder}",
        "--episodes=2",
        f"--video={tmp_path / 'é 1.mp4'}",
    )
    summary = json.loads(result.stdout.splitlines()[-1])
    assert (
        summary["episodes"] == 2
        and summary["checkpoint"] == "best"
        and summary["long_fraction"]
        == np.sum(summary["choice_counts"][1]) / np.sum(summary["choice_counts"])
        and summary["decisions"] in (24, 48, 72, 96)
    )
    frames = imageio_ffmpeg.read_frames(str(tmp_path / "é 1.mp4"))
    assert next(frames)["fps"] == 60
    picture = np.frombuffer(list(frames)[50], np.uint8).reshape(480, 480, 3).astype(int)
    assert np.ptp(picture[:420], axis=2).max() > 80 and picture[420:].max() > 200
    clusters.main(clusters.Options(workdir=str(folder), episodes=2, clusters=2))
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["commonest_level_accuracy"] == 1
    clusters.main(clusters.Options(workdir=str(folder), play="recorded", levels=2))
    summary, changes = (
        json.loads(capsys.readouterr().out.splitlines()[-1]),
        qbert.recorded_game()[1],
    )
    assert summary["levels"] == 2 and summary["states"] == changes[1]["tick"]
    assert "figure6-1" in report.write(runs.load(folder), folder / "report").read_text()
