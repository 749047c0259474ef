import importlib

import pytest
import threadpoolctl

import dar_jax
from dar_jax import machine
from tests.support import toy, trainer_for


def test_a_process_that_trains_many_experiments_releases_their_code(tmp_path, monkeypatch):
    for units in (24, 40):  # One experiment alone can take fewer than 300 mappings.
        experiment = toy(total_decisions=400, hidden_units=units)
        dar_jax.train(experiment, tmp_path / str(units), quiet=True)
    before, limit = machine.mappings(), tmp_path / "max_map_count"
    monkeypatch.setattr(machine, "_MAPPING_LIMIT", limit)
    limit.write_text(f"{3 * before}\n")
    machine.prepare()
    assert machine.mappings() > before - 100
    limit.write_text(f"{before}\n")
    machine.prepare()
    assert machine.mappings() < before - 300


@pytest.mark.parametrize("optimizer, threads", [("soap", 1), ("adam", 2)])
def test_only_soap_limits_scipy_to_one_thread(optimizer, threads):
    """More would spin, and slow a run that is beside other work."""
    importlib.import_module("scipy.linalg")
    with threadpoolctl.threadpool_limits(2, "blas"):
        trainer_for(toy(optimizer=optimizer))
        pools = [x for x in threadpoolctl.threadpool_info() if "scipy.libs" in x["filepath"]]
        assert [pool["num_threads"] for pool in pools] == [threads]
