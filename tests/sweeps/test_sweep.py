import contextlib
import signal
import threading

import psutil
import pytest

import experiments
from dar_jax import Run, UserError, machine
from dar_jax.sweeps import local, plan, slurm
from dar_jax.training import capacity, cli
from experiments import sweep
from tests.support import start, toy
from tests.training.test_resume import wait_for

TINY = dict(
    preset="quick", torso="dense", frame_size=8, num_envs=2, total_decisions=32, eval_decisions=0
)


def typed(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


def planned(tmp_path, names=("dqn", "dfdqn"), vary=(), **flags):
    return plan.plan(
        [experiments.module(name) for name in names], plan.parse_axes(vary), flags, tmp_path
    )


def test_every_combination_gets_one_folder_and_the_command_that_makes_it(tmp_path):
    jobs = planned(
        tmp_path,
        vary=["game=alien/Alien/Q*bert", "repeats=4/4,20", "total-decisions=1e3/2e3"],
        preset="quick",
    )
    assert len({job.folder for job in jobs}) == len(jobs) == 2 * 2 * 2 * 2
    for job in jobs:
        base, (*flags, workdir) = experiments.find(job.module), job.flags()
        assert workdir == f"--workdir={job.folder}"
        assert base.override(**cli.training_flags([base], flags)) == job.experiment


@pytest.mark.parametrize(
    "options, flags, cause",
    [
        (dict(experiments="dqn,dfdnq"), {}, "Did you mean dfdqn"),
        (
            dict(experiments="dqn,a3c"),
            dict(replay_capacity="1e5"),
            "--replay_capacity is not a setting of a3c",
        ),
        (dict(experiments="dqn", games="Space Invaders, Nope"), {}, "--game=Nope"),
        (dict(experiments="dqn", vary=["warmup_decisions=1/2e6"]), {}, "longer than the replay"),
        (dict(experiments="dqn", seeds="0,1"), dict(seed="2"), "both swept and fixed"),
        (
            dict(experiments="dqn"),
            dict(replay_capacity="2e9"),
            "--replay_capacity=2000000000 needs",
        ),
        (dict(), {}, "--experiments is required"),
    ],
)
def test_a_mistake_in_any_run_is_caught_before_one_starts(options, flags, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        sweep.main(sweep.Options(workdir=str(tmp_path / "sweep"), **options), typed(flags))
    assert not (tmp_path / "sweep").exists()


def test_as_many_run_as_cores_memory_and_gpus_allow(tmp_path, monkeypatch):
    jobs = planned(tmp_path, vary=["seed=0/1/2/3/4"])
    monkeypatch.setattr(local.os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(local.joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(capacity, "host_limit", lambda: 20 * 10**9)
    monkeypatch.setattr(machine, "visible_gpus", lambda: 0)
    assert [slot.cpus for slot in local.make_slots(jobs, None, 1)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(UserError, match="--parallel=3"):
        local.make_slots(jobs, 3, 1)
    monkeypatch.setattr(machine, "visible_gpus", lambda: 2)
    monkeypatch.setattr(machine, "gpu_bytes", lambda: 40 * 10**9)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    shares = [tuple(slot.environment.values()) for slot in local.make_slots(jobs, None, 3)]
    assert shares == [("3", "0.300"), ("5", "0.300")] * 3
    assert local.make_slots(jobs[:2], None, 3)[0].environment["XLA_CLIENT_MEM_FRACTION"] == "0.900"
    monkeypatch.setattr(machine, "gpu_bytes", lambda: 20 * 10**9)
    with pytest.raises(UserError, match=r"--replay_capacity=1000000 needs 7.1 GB.*--runs_per_gpu"):
        local.make_slots(jobs, None, 5)


def test_one_failure_stops_no_other_and_a_second_sweep_runs_only_the_rest(tmp_path, capsys):
    root = tmp_path / "a sweep, née 1"
    options = dict(experiments="pqn", games="Pong", seeds="0,1", workdir=str(root))
    assert sweep.main(sweep.Options(**options, dry_run=True), typed(TINY)) == 0
    assert capsys.readouterr().out.count("to run") == 2 and not root.exists()
    blocked, free = (
        job.folder for job in planned(root, ["pqn"], ["seed=0/1"], game="Pong", **TINY)
    )
    root.mkdir()
    blocked.write_text("in the way")
    assert sweep.main(sweep.Options(**options), typed(TINY)) == 1
    assert "FAILED" in capsys.readouterr().out
    blocked.unlink()
    whole = (free / "metrics.jsonl").read_text()
    (free / "metrics.jsonl").write_text(whole[: len(whole) // 2])
    saved = (free / "checkpoint.npz").stat().st_mtime_ns
    assert sweep.main(sweep.Options(**options), typed(TINY)) == 0
    assert (free / "checkpoint.npz").stat().st_mtime_ns == saved
    assert [row["decisions"] for row in Run(blocked).rows()] == [0, 32]
    assert (free / "metrics.jsonl").read_text() == whole


def test_a_killed_sweep_stops_its_runs_and_repeated_lists_add_up(tmp_path):
    flags = typed(TINY | dict(total_decisions=10**9))
    lists = ["--games=Pong", "--games=Adventure", "--parallel=2"]
    process = start(
        "experiments.sweep", "--experiments=pqn", *lists, f"--workdir={tmp_path}", "--", *flags
    )
    wait_for(lambda: len(list(tmp_path.glob("*/metrics.jsonl"))) == 2, process)
    children = psutil.Process(process.pid).children()
    process.kill()
    assert "top 210 of Adventure's 250 rows" in process.communicate()[0]
    runs = [Run(path.parent) for path in tmp_path.glob("*/metrics.jsonl")]
    try:
        logs = list(tmp_path.glob("logs/*.log"))
        wait_for(lambda: all("Stopped by SIGTERM" in log.read_text() for log in logs))
    finally:
        for child in filter(psutil.Process.is_running, children):
            child.kill()
    assert len(logs) == 2 and not any(run.in_use() for run in runs)


def test_a_sweep_waits_for_a_run_that_another_process_still_holds(tmp_path, capsys):
    (job,) = planned(tmp_path, ["pqn"], game="Pong", **TINY)
    with contextlib.ExitStack() as held:
        held.enter_context(Run(job.folder).locked())
        threading.Timer(2, held.close).start()
        options = sweep.Options(experiments="pqn", games="Pong", workdir=str(tmp_path))
        assert sweep.main(options, typed(TINY)) == 0
    assert "waiting" in capsys.readouterr().out and job.finished()


@pytest.mark.parametrize(
    "number, requeues", [(signal.SIGUSR1, True), (signal.SIGUSR2, True), (signal.SIGTERM, False)]
)
def test_a_slurm_task_saves_and_only_then_hands_a_warning_to_submitit(
    number, requeues, tmp_path, monkeypatch
):
    job, handed = plan.Job("", toy(), tmp_path / "run"), []
    job.log.parent.mkdir()
    monkeypatch.setattr(
        "dar_jax.training.display.Display.advance", lambda _: signal.raise_signal(number)
    )
    previous = signal.signal(
        signal.SIGUSR2, lambda *_: handed.append(Run(job.folder).history().decisions)
    )
    try:
        with pytest.raises(SystemExit):
            slurm.Task()(job)
    finally:
        signal.signal(signal.SIGUSR2, previous)
    assert handed == [8] * requeues and Run(job.folder).history().decisions == 8


def test_every_slurm_option_reaches_the_script(tmp_path):
    options = dict(
        slurm_qos="low", slurm_constraint="a&b", slurm_gpu_type="h100", slurm_reservation="r1"
    )
    resources = slurm.Resources(
        **options, sbatch=["--Mem-Per-CPU=2G", "exclude=n[1,2]", "exclusive"]
    )
    script = slurm.submitit.slurm.slurm._make_sbatch_string(
        "run", tmp_path, **resources.parameters(planned(tmp_path))
    )
    lines = {line.removeprefix("#SBATCH --") for line in script.splitlines()}
    assert {
        "qos=low",
        "constraint='a&b'",
        "gres=gpu:h100:1",
        "reservation=r1",
        "mem-per-cpu=2G",
        "exclude='n[1,2]'",
        "exclusive",
        "requeue",
    } <= lines
    assert not any(line.startswith("mem=") for line in lines)
    with pytest.raises(UserError, match=r"--sbatch.*sets array itself"):
        slurm.Resources(sbatch=["array=1-3"])
