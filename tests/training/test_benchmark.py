import functools
import gzip
import json

import jax
import numpy as np
import pytest

import dar_jax
from dar_jax.benchmarks import dry_run, traces
from dar_jax.benchmarks.timing import steady
from dar_jax.parts import kernels
from dar_jax.parts.networks import forward
from dar_jax.training import stack
from experiments import benchmark, dqn
from tests.agents.test_on_policy import PQN
from tests.parts.test_reuse import count_flops
from tests.support import tiny_flags, toy, trained


def test_the_steady_state_keeps_the_work_per_decision():
    experiment = steady(dqn.EXPERIMENT)
    assert experiment.changes() == {"epsilon_decisions": 0, "warmup_decisions": 500}
    assert experiment.agent.epsilon_after(512, True) == pytest.approx(0.1)


@pytest.fixture(params=[True, False])
def either_kernels(request):
    with kernels.fast(request.param):
        yield


def test_flops_equal_a_count_by_hand(either_kernels):
    q, pixels = (
        dqn.EXPERIMENT.override(hidden_units=1024).build().q,
        np.zeros((32, 4, 84, 84), np.uint8),
    )
    params = jax.eval_shape(q.rule.network.init, jax.random.PRNGKey(0), pixels)["params"]
    layers = [400 * 256 * 32, 81 * 512 * 64, 49 * 576 * 64, 3136 * 1024, 1024 * 18]
    values = functools.partial(forward, q.rule.network)
    assert count_flops(lambda p: values(p, pixels), params) == 2 * 32 * sum(layers)
    gradient = count_flops(jax.value_and_grad(lambda p: values(p, pixels).sum()), params)
    assert gradient == 2 * 32 * (3 * sum(layers) - layers[0])


def test_the_figures_agree_with_each_other_and_the_trace_holds_every_decision(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("TF_PROFILER_TRACE_VIEWER_MAX_EVENTS", "50")  # Stands in for the million.
    options = benchmark.Options(
        preset="quick",
        seconds=0.05,
        evaluation=True,
        json=str(tmp_path / "out.json"),
        trace=str(tmp_path / "trace"),
    )
    benchmark.main(options, tiny_flags("dqn", trace_decisions=64, repeats="4,20"))
    results = json.loads((tmp_path / "out.json").read_text())
    assert 4 <= results["frames_per_s"] / results["decisions_per_s"] <= 20
    assert (
        results["emulator_frames_per_s"] > 0
        and results["updates_per_s"] > 0
        and results["versions"]["jax"]
    )
    assert results["split"].keys() == {"acting", "emulator", "learning", "transfer"}
    assert not any("fusion" in name for name, _ in results["costliest"])
    assert any(name.startswith("update: torso/Conv_") for name, _ in results["costliest"])
    assert len(results["costliest"]) == 10 and results["costliest"][0][0] in capsys.readouterr().out
    assert (
        traces.summarise(tmp_path / "trace").phases["acting"] * 2
        == results["traced_decisions"]
        == 64
    )
    with gzip.open(next((tmp_path / "trace").rglob("perfetto_trace.json.gz"))) as file:
        assert (
            sum(event.get("name") == "emulator" for event in json.load(file)["traceEvents"]) == 32
        )


def test_a_training_run_traces_a_window(tmp_path):
    dar_jax.train(toy(trace_from_decisions=480, trace_decisions=160), tmp_path, quiet=True)
    assert traces.summarise(tmp_path / "trace").phases["acting"] == 160 // 8


@pytest.mark.parametrize("agent, per_rollout", [(None, 1), (PQN, 8)])
def test_an_accelerator_gets_frames_gives_choices_and_learns_in_one_dispatch(
    agent, per_rollout, monkeypatch
):
    monkeypatch.setattr(stack, "on_cpu", lambda: False)
    trainer, read, calls = trained(toy(agent, num_envs=32, game_groups=1), 512), [], []
    kind = type(trainer.player.observation.pixels)
    # Every way of bringing an array to the host, but the buffer protocol, which a GPU lacks.
    value = kind._value
    monkeypatch.setattr(
        kind, "_value", property(lambda self: read.append(self.shape) or value.fget(self))
    )
    trainer.stack.watcher = lambda jitted, args: calls.append((jitted.__name__, args))
    trainer.advance()
    assert [shape for shape in read if np.prod(shape) > 1] == [(32,)] * 2 * per_rollout
    assert sum(name in ("learn", "update") for name, _ in calls) == 1
    sent = [x for name, args in calls for x in jax.tree.leaves(args) if isinstance(x, np.ndarray)]
    assert max(x.size for x in sent) == 32 * 2 * 12  # One frame; stacks and the ring stay put.


def test_a_dry_run_takes_no_memory_and_counts_a_turn_as_an_accelerator_makes_it():
    """Compiling these for a GPU needs the cuda extra, so launch/gpu_compile.sh does that."""
    turn, others, totals = dry_run.calls([dqn.EXPERIMENT] * 8)
    # The first group chooses its next actions while the second still plays.
    names = "act_and_count update push act_and_count push remember"
    assert [jitted.__name__ for jitted, _ in turn] == names.split()
    assert {"init", "refresh_target", "play"} <= {jitted.__name__ for jitted, _ in others}
    assert totals["replay_bytes"] == pytest.approx(8 * 7.08e9, rel=0.01)
    assert totals["dispatches_per_decision"] == 6 / (8 * 64)
    assert 84 * 84 < totals["bytes_to_device_per_decision"] < 84 * 84 + 100


@pytest.mark.parametrize(
    "change, fault",
    [
        ({}, None),
        ({"temporary_bytes": 6e9}, "copied the replay"),
        ({"unknown_trip_counts": 1}, "waits"),
        ({"branches": 1}, "waits"),
    ],
)
def test_a_copied_replay_or_a_wait_within_the_updates_is_a_fault(change, fault):
    program = dict(
        name="update",
        temporary_bytes=1e7,
        new_output_bytes=0,
        reads_replay=True,
        unknown_trip_counts=0,
        branches=0,
    )
    results = dict(
        programs=[program | change], replay_bytes=7e9, needed_bytes=8e9, available_bytes=6e10
    )
    assert [fault in text for text in dry_run.faults(results)] == [True] * bool(fault)
