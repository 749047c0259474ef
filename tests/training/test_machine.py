import threadpoolctl

import dar_jax
from dar_jax import machine
from tests.support import toy


def test_a_process_that_trains_many_experiments_releases_their_code(tmp_path, monkeypatch):
    dar_jax.train(toy(total_decisions=400), tmp_path / "run", quiet=True)
    before, limit = machine.mappings(), tmp_path / "max_map_count"
    monkeypatch.setattr(machine, "_MAPPING_LIMIT", limit)
    limit.write_text(f"{3 * before}\n")
    machine.prepare()
    assert machine.mappings() > before - 100
    limit.write_text(f"{before}\n")
    machine.prepare()
    assert machine.mappings() < before - 300


def test_soaps_decompositions_take_one_thread():
    """More would spin, and slow a run that is beside other work."""
    machine.prepare()
    pools = [pool for pool in threadpoolctl.threadpool_info() if "scipy.libs" in pool["filepath"]]
    assert [pool["num_threads"] for pool in pools] == [1]
