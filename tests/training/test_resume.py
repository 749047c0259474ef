import errno
import json
import os
import resource
import shutil
import signal
import time
import zipfile

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dar_jax
from dar_jax import Run, UserError, machine
from dar_jax.agents.pacer import PacerSettings
from dar_jax.analysis import runs
from dar_jax.storage import archive
from dar_jax.storage.config import Config
from dar_jax.storage.history import History
from dar_jax.training import evaluation, loop
from dar_jax.training.scoring import Scorer
from dar_jax.training.trainer import Trainer
from tests.support import TOY_REPLAY, Dice, run, same, start, toy, trained, trainer_for

BINARY = "tests.toy_binary"


def train(experiment, folder):
    return dar_jax.train(experiment, folder, quiet=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def state_arrays(folder):
    with np.load(folder / "checkpoint.npz") as saved:
        return {name: saved[name] for name in saved if not name.endswith(".json")}


def assert_whole_logs(folder, decisions):
    def refuse(constant):
        raise ValueError(constant)

    rows = [
        json.loads(line, parse_constant=refuse)
        for line in (folder / "metrics.jsonl").read_text().splitlines()
    ]
    assert [(row["epoch"], row["decisions"]) for row in rows] == list(enumerate(decisions))
    assert [row["updates"] for row in rows] == [max(d - 200, 0) // 8 for d in decisions]
    board = EventAccumulator(str(folder / "tensorboard"), purge_orphaned_data=False).Reload()
    assert [(e.step, e.value) for e in board.Scalars("frames")] == [
        (r["decisions"], r["frames"]) for r in rows
    ]


def wait_for(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.001)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(toy(), tmp_path_factory.mktemp("finished")).path


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "a run, née 1")


@pytest.mark.parametrize("decisions", [8, 160, 800])
def test_every_part_of_the_state_comes_back(decisions, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "BLOCK_BYTES", 250)
    trainer = trained(toy(env=Dice(), replay_capacity=400), decisions)
    history, driver = History(decisions=decisions, frames=2**33), trainer.driver
    Run(tmp_path).save(Config.of(toy()), history, {"state": driver.state}, driver.ring)
    blank = trainer_for(trainer.experiment.override(seed=5)).driver
    state, ring = Run(tmp_path).restore(blank.state, blank.ring, ())

    def written(ring):
        return ring._replace(rows=jax.tree.map(lambda x: x[: decisions // 8], ring.rows))

    assert same((state, written(ring)), (driver.state, written(driver.ring)))
    assert Run(tmp_path).history() == history and not same(blank.state, driver.state)


def test_two_resumes_from_one_checkpoint_agree_bit_for_bit(folder, tmp_path):
    twin = shutil.copytree(folder, tmp_path / "twin")
    before = state_arrays(folder)
    for path in (folder, twin):
        train(toy(total_decisions=2400), path)
    assert same(state_arrays(folder), state_arrays(twin)) and not same(state_arrays(folder), before)
    assert Run(folder).rows()[-1]["eval_scores"] == Run(twin).rows()[-1]["eval_scores"]


def test_five_resumes_change_no_schedule(folder, tmp_path):
    for total in (200, 400, 800, 1000, 1200, 1600):
        rows = train(toy(total_decisions=total), tmp_path / "parts").rows()
    assert_whole_logs(tmp_path / "parts", [0, 200, 400, 800, 1000, 1200, 1600])
    assert (
        rows[-1]["epsilon"]
        == Run(folder).rows()[-1]["epsilon"]
        == pytest.approx(1 - 0.5 * 1400 / 4000)
    )
    state = state_arrays(tmp_path / "parts")
    assert state["ring/written"] == 200 and state["state/learners/0/online/optimizer/count"] == 175


def test_a_finished_run_is_left_alone(folder, monkeypatch):
    before = contents(folder)
    monkeypatch.setattr(loop, "Trainer", None)
    assert list(dar_jax.epochs(toy(), folder)) == [] and contents(folder) == before


def test_a_damaged_log_is_written_again_from_the_checkpoint(folder):
    (folder / "metrics.jsonl").write_text("oops\n")
    assert_whole_logs(train(toy(), folder).path, range(0, 1601, 400))


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 50)])
def test_a_lost_config_strands_nothing(folder, damage):
    whole = (folder / "config.json").read_text()
    damage(folder / "config.json")
    assert Run(folder).config.record == json.loads(whole)
    assert runs.load(folder).runs["status"].tolist() == ["finished"]
    assert (train(toy(), folder).path / "config.json").read_text() == whole


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"format_version": 3}, "upgrade dar_jax"),
        (
            {"classes": dict.fromkeys(("env", "agent", "run"), "json:JSONDecoder")},
            "not a class of settings",
        ),
        ({"classes": dict.fromkeys(("env", "agent", "run"), "gone:Mine")}, "gone:Mine.*PYTHONPATH"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(folder, change, cause):
    Run(folder).save_config(Run(folder).config.updated(**change))
    with pytest.raises(UserError, match=cause):
        Scorer(Run(folder))


def test_a_checkpoint_from_before_any_training_is_not_scored(tmp_path):
    next(iter(epochs := dar_jax.epochs(toy(), tmp_path, quiet=True)))
    epochs.close()
    with pytest.raises(UserError, match="before any training"):
        Scorer(Run(tmp_path))


def test_tensorboard_gets_the_diagnostics_and_the_score_between_evaluations(folder):
    board = EventAccumulator(
        str(train(toy(total_decisions=2000), folder).path / "tensorboard")
    ).Reload()
    for tag in ("loss", "grad_norm", "q_mean", "td_error", "train_score"):
        steps = [event.step for event in board.Scalars(tag)]
        assert steps == sorted(set(steps)) and sum(step % 400 > 0 for step in steps) >= 12


def test_a_stored_run_keeps_its_settings_when_its_preset_is_tuned_again(folder, capsys):
    retuned = toy().variant("toy", learning_rate=0.5, hidden_units=3)
    run = dar_jax.train(retuned.override(total_decisions=2000), folder)
    assert run.config.experiment.agent == toy().agent and run.rows()[-1]["decisions"] == 2000
    assert "Keeping the stored --hidden_units=64 --learning_rate=0.001" in capsys.readouterr().out


def test_changed_learning_settings_are_refused_by_name(folder):
    before = contents(folder)
    with pytest.raises(UserError, match=r"--gamma was 0.9, not 0.5; --seed was 0, not 1"):
        train(toy(gamma=0.5, seed=1), folder)
    assert contents(folder) == before


def drop_a_part(path):
    with zipfile.ZipFile(path) as old:
        parts = {
            name: old.read(name) for name in old.namelist() if name != "state/learners/0/key.npy"
        }
    with zipfile.ZipFile(path, "w") as new:
        for name, data in parts.items():
            new.writestr(name, data)


def rewrite_the_key(change):
    def damage(path):
        with zipfile.ZipFile(path) as old:
            parts = {name: old.read(name) for name in old.namelist()}
        with zipfile.ZipFile(path, "w") as new:
            for name, data in parts.items():
                new.writestr(name, change(data) if name == "state/learners/0/key.npy" else data)

    return damage


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"ring/rows/frames") + 5000] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        drop_a_part,
        flip_a_bit,
        rewrite_the_key(lambda data: data + b"more"),
        rewrite_the_key(lambda data: data.replace(b"(2,), ", b"(1, 2)")),
        lambda p: os.truncate(p, 9999),
        os.remove,
    ],
)
def test_a_damaged_checkpoint_is_an_error_and_nothing_is_lost(folder, damage):
    damage(folder / "checkpoint.npz")
    before = contents(folder)
    with pytest.raises(UserError, match=r"checkpoint.npz is (damaged|missing)"):
        train(toy(total_decisions=2000), folder)
    assert contents(folder) == before


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(folder):
    good, limits = (
        (folder / "checkpoint.npz").read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2, limits[1]))
    try:
        with pytest.raises(UserError, match=f"checkpoint.npz: {os.strerror(errno.EFBIG)}"):
            train(toy(total_decisions=2400), folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (folder / "checkpoint.npz").read_bytes() == good and not list(folder.glob("*.partial"))
    # The logs are ahead of the checkpoint, but do not say that the run is finished.
    assert len(Run(folder).rows()) == 6 and runs.load(folder).runs["status"].tolist() == ["partial"]
    scorer = Scorer(Run(folder), "last")
    assert scorer.summary([])["decisions"] == 1600
    assert_whole_logs(train(toy(total_decisions=2000), folder).path, range(0, 2001, 400))


def test_a_diverged_run_stops_and_keeps_the_last_checkpoint(folder, monkeypatch):
    advance, good = Trainer.advance, (folder / "checkpoint.npz").read_bytes()

    def diverge(self):
        advance(self)
        self.histories[0].fold("loss", [np.nan])

    monkeypatch.setattr(Trainer, "advance", diverge)
    with pytest.raises(UserError, match="diverged"):
        train(toy(total_decisions=2000), folder)
    assert (folder / "checkpoint.npz").read_bytes() == good
    (found,) = runs.load(folder).runs.itertuples()
    assert found.status == "diverged" and np.isnan(found.score)


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(UserError, match=r"Cannot write.*--workdir"):
        train(toy(), tmp_path / "file" / "run")


def test_the_best_policy_and_yielded_policies_outlive_training(tmp_path):
    epochs = list(
        dar_jax.epochs(
            toy(total_decisions=4000, eval_epsilon=0.5, eval_decisions=200), tmp_path, quiet=True
        )
    )
    best = max(epochs[1:], key=lambda epoch: epoch.row["eval_score"])
    assert same(Run(tmp_path).policy(), best.policy) and same(
        Run(tmp_path).policy("last"), epochs[-1].policy
    )
    assert not same(epochs[-2].policy, epochs[-1].policy)
    assert Run(tmp_path).curves()["eval_score"].tolist() == [
        epoch.row["eval_score"] for epoch in epochs
    ]


def test_leaving_the_generator_saves_and_frees_the_folder(tmp_path):
    handler = signal.getsignal(signal.SIGINT)  # Ignored, in the background of a script.
    for epoch in dar_jax.epochs(toy(), tmp_path, quiet=True):
        assert signal.getsignal(signal.SIGINT) is handler
        if epoch.row["epoch"] == 2:
            break
    assert Run(tmp_path).history().decisions == 800 and not Run(tmp_path).in_use()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2])
@pytest.mark.parametrize(
    "owner, method, calls, at", [(Trainer, "advance", 10, 1680), (evaluation, "Player", 1, 2000)]
)
def test_a_signal_in_training_or_evaluation_saves_first(
    folder, number, owner, method, calls, at, monkeypatch
):
    original, count = getattr(owner, method), iter(range(1, 10**6))

    def interrupted(*args):
        if next(count) == calls:
            signal.raise_signal(number)
        return original(*args)

    monkeypatch.setattr(owner, method, interrupted)
    with pytest.raises(KeyboardInterrupt, match=number.name):
        train(toy(total_decisions=2400), folder)
    assert Run(folder).history().decisions == at
    assert_whole_logs(train(toy(total_decisions=2400), folder).path, range(0, 2401, 400))


def test_the_binary_survives_kills_in_mid_save_and_refuses_a_second_process(tmp_path):
    flags = [f"--workdir={tmp_path}", "--total-decisions=1e6", "--checkpoint_seconds=0.05"]
    partial, rows = tmp_path / "checkpoint.npz.partial", 0
    for number in (signal.SIGKILL, signal.SIGTERM):
        process = start(BINARY, *flags)
        wait_for(lambda rows=rows: len(Run(tmp_path).rows()) > rows + 2, process)
        with pytest.raises(UserError, match="in use by another process"):
            train(toy(), tmp_path)
        wait_for(partial.exists, process)
        process.send_signal(number)
        out, err = process.communicate(timeout=60)
        assert ("Resuming at" in out) == (rows > 0)
        rows = len(Run(tmp_path).rows())
    assert (
        process.returncode == 128 + signal.SIGTERM
        and err == "Stopped by SIGTERM. Run the same command to carry on.\n"
    )
    total = 400 * (rows + 1)
    assert_whole_logs(train(toy(total_decisions=total), tmp_path).path, range(0, total + 1, 400))


def test_a_mistake_is_one_line_with_no_traceback_and_no_folder(tmp_path):
    result = run("experiments.dfdqn", "--gmae=Alien", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (
        2,
        "Error: --gmae is not a flag here. Did you mean game?\n",
    )
    result = run("experiments.dfdqn", "--game=Alein", cwd=tmp_path)
    assert result.returncode == 2 and not list(tmp_path.iterdir())
    assert (
        result.stderr.startswith("Error: --game=Alein: no such Atari game or EnvPool task. Did")
        and result.stderr.count("\n") == 1
    )


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Needs JAX to be without a GPU")
def test_a_gpu_that_jax_cannot_use_is_an_error_unless_the_cpu_was_asked_for(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Mock (UUID: GPU-0)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setitem(jax.config.values, "jax_platforms", None)
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UserError, match=r"cuda.*JAX_PLATFORMS=cpu"):
        machine.require_gpu_if_present()
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    machine.require_gpu_if_present()


def test_stacked_seeds_resume_soaps_state(tmp_path):
    sizes = dict(batch_size=4, sequence_ticks=4, minibatch_ticks=8, optimizer="soap")
    for total in (400, 800):
        each = [toy(PacerSettings(**TOY_REPLAY | sizes), seed=seed) for seed in (0, 1)]
        each = [experiment.override(total_decisions=total) for experiment in each]
        _, run = dar_jax.train_together(each, tmp_path, quiet=True)
    state, optimizer = state_arrays(run.path), "state/learners/0/online/optimizer"
    assert state[f"{optimizer}/steps"] == 2 * run.rows()[-1]["updates"] == 150
    axes = state[f"{optimizer}/bases/Dense_0/kernel/axes/1"]
    np.testing.assert_allclose(axes.T @ axes, np.eye(64), atol=1e-4)
    assert not np.allclose(axes, np.eye(64))
