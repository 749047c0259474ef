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
from dar_jax import Run, UserError
from dar_jax.training import archive, evaluation, loop, machine
from dar_jax.training.trainer import Progress, Trainer
from tests.agents.test_on_policy import PQN
from tests.support import ROOT, Dice, run, same, start, toy, trained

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


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()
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
    progress = Progress(decisions=decisions, frames=2**33)
    Run(tmp_path).save(progress, trainer.state, trainer.agent.policy(trainer.state, False), None)
    restored, _ = Run(tmp_path).restore(trainer.agent.init(jax.random.PRNGKey(5)))

    def written(state):
        rows = jax.tree.map(lambda x: x[: decisions // 8], state.ring.rows)
        return state._replace(ring=state.ring._replace(rows=rows))

    assert same(written(restored), written(trainer.state)) and Run(tmp_path).progress() == progress
    assert [type(x) for x in jax.tree.leaves(restored)] == [
        type(x) for x in jax.tree.leaves(trainer.state)
    ]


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
    assert state["state/ring/written"] == 200 and state["state/learner/fit/optimizer/count"] == 175


def test_schedules_keep_the_first_horizon_and_a_spent_learning_rate_is_not_extended(tmp_path):
    train(toy(PQN, total_decisions=640, total_frames=100), tmp_path / "zero")
    with pytest.raises(UserError, match=r"--total_decisions=1280.*zero"):
        train(toy(PQN, total_decisions=1280), tmp_path / "zero")
    for total in (640, 6400):
        rows = train(
            toy(PQN, final_rate_share=1, total_decisions=total, epoch_decisions=64),
            tmp_path / "flat",
        ).rows()
    assert [row["epsilon"] for row in rows[5:]] == [pytest.approx(0.05)] * 96


def test_a_finished_run_is_left_alone(folder, monkeypatch):
    before = contents(folder)
    monkeypatch.setattr(Trainer, "start", None)
    assert list(dar_jax.epochs(toy(), folder)) == [] and contents(folder) == before


def test_a_damaged_log_is_written_again_from_the_checkpoint(folder):
    (folder / "metrics.jsonl").write_text("oops\n")
    assert_whole_logs(train(toy(), folder).path, range(0, 1601, 400))


def test_changed_learning_settings_are_refused_by_name(folder):
    before = contents(folder)
    with pytest.raises(UserError, match=r"--gamma was 0.9, not 0.5; --seed was 0, not 1"):
        train(toy(gamma=0.5, seed=1), folder)
    assert contents(folder) == before


def drop_a_part(path):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist() if name != "state/learner/key.npy"}
    with zipfile.ZipFile(path, "w") as new:
        for name, data in parts.items():
            new.writestr(name, data)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"state/ring/rows/frames") + 5000] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage", [drop_a_part, flip_a_bit, lambda p: os.truncate(p, 9999), os.remove]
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
    assert len(Run(folder).rows()) == 7  # The logs are ahead of the checkpoint.
    assert_whole_logs(train(toy(total_decisions=2000), folder).path, range(0, 2001, 400))


def test_a_diverged_run_stops_and_keeps_the_last_checkpoint(folder, monkeypatch):
    advance, good = Trainer.advance, (folder / "checkpoint.npz").read_bytes()

    def diverge(self):
        advance(self)
        fit = self.state.learner.fit._replace(loss=jax.numpy.float32("nan"))
        self.state = self.state._replace(learner=self.state.learner._replace(fit=fit))

    monkeypatch.setattr(Trainer, "advance", diverge)
    with pytest.raises(UserError, match="diverged"):
        train(toy(total_decisions=2000), folder)
    assert (folder / "checkpoint.npz").read_bytes() == good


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
    best = max(epochs, key=lambda epoch: epoch.row["eval_score"])
    assert same(Run(tmp_path).policy(), best.policy) and same(
        Run(tmp_path).policy("last"), epochs[-1].policy
    )
    assert not same(epochs[-2].policy, epochs[-1].policy)
    assert Run(tmp_path).curves()["eval_score"].tolist() == [
        epoch.row["eval_score"] for epoch in epochs
    ]


def test_leaving_the_generator_saves_and_frees_the_folder(tmp_path):
    for epoch in dar_jax.epochs(toy(), tmp_path, quiet=True):
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if epoch.row["epoch"] == 2:
            break
    assert Run(tmp_path).progress().decisions == 800 and not Run(tmp_path).in_use()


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
    assert Run(folder).progress().decisions == at
    assert_whole_logs(train(toy(total_decisions=2400), folder).path, range(0, 2401, 400))


def test_the_binary_survives_kills_in_mid_save_and_refuses_a_second_process(tmp_path):
    flags = [f"--workdir={tmp_path}", "--total-decisions=1e6", "--checkpoint_seconds=0.05"]
    partial, rows = tmp_path / "checkpoint.npz.partial", 0
    for number in (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM):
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
    result = run("experiments.dfdqn", "--game=Alein", cwd=tmp_path)
    assert result.returncode == 2 and not list(tmp_path.iterdir())
    assert (
        result.stderr.startswith("Error: --game=Alein: no such Atari game. Did you mean Alien")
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


def test_a_folder_of_format_1_opens_and_resumes(tmp_path):
    """A change of format needs a migration, not a new copy of this folder."""
    with zipfile.ZipFile(ROOT / "tests" / "training" / "format_1.zip") as stored:
        stored.extractall(tmp_path)
    stored = Run(tmp_path)
    assert stored.config.horizon_decisions == 400 and stored.policy("best").params["Dense_0"][
        "bias"
    ].shape == (4,)
    assert_whole_logs(
        loop.train(stored.config.experiment.override(total_decisions=800), tmp_path).path,
        [0, 400, 800],
    )
