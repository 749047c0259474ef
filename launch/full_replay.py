"""Fills DFDQN's replay with noise, and measures memory, checkpoints and the rate of training.

python launch/full_replay.py --workdir=/tmp/full
"""

import dataclasses
import json
import tempfile
import time

import jax
import numpy as np

from dar_jax import Run, machine
from dar_jax.benchmarks.timing import Benchmark, in_turns, peak_memory_bytes
from dar_jax.parts.replay import Entry
from dar_jax.settings import Settings, setting
from dar_jax.storage.config import Config
from dar_jax.training import cli
from dar_jax.training.trainer import Trainer
from experiments import dfdqn


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    workdir: str | None = setting(None, "Where the checkpoint goes for a while; it takes 7 GB.")
    replay_capacity: int = setting(1_000_000, "Decisions in the full replay.", low=500)
    seconds: float = setting(4, "Length of each timed turn.", low=0)


def fill(benchmark: Benchmark) -> np.ndarray:
    """Returns the frames of the last row."""
    driver, rng = benchmark.trainer.driver, np.random.default_rng(0)
    replay = driver.stack.agents[0].q.replay
    noise = rng.integers(256, size=driver.ring.rows.frames.shape[1:], dtype=np.uint8)
    add, entry = (
        jax.jit(replay.add, donate_argnums=0),
        Entry(*np.zeros((len(Entry._fields), len(noise)), np.int32)),
    )
    while int(driver.ring.written) < replay.num_rows:
        driver.ring = add(driver.ring, noise, entry)
    return noise


def main(options: Options) -> None:
    experiment = dfdqn.EXPERIMENT.override(game="Alien", replay_capacity=options.replay_capacity)
    full, small = Benchmark(experiment), Benchmark(experiment.override(replay_capacity=10_000))
    noise, trainer, driver = fill(full), full.trainer, full.trainer.driver
    rates = [each["decisions_per_s"] for each in in_turns((full, small), options.seconds)]
    with tempfile.TemporaryDirectory(dir=cli.output_folder(options.workdir)) as folder:
        run, start = Run(folder), time.perf_counter()
        run.save(Config.of(experiment), trainer.histories[0], {"state": driver.state}, driver.ring)
        saved, driver.ring = time.perf_counter(), None
        driver.ring = Trainer(trainer.experiments).driver.ring
        _, driver.ring = run.restore(driver.state, driver.ring, ())
        restored = time.perf_counter()
    frames = driver.ring.rows.frames
    np.testing.assert_array_equal(frames[-1], noise)
    full.train(0)
    results = {
        "ring_bytes": frames.nbytes,
        "peak_memory_bytes": peak_memory_bytes(),
        "save_seconds": saved - start,
        "share_of_interval": (saved - start) / experiment.run.checkpoint_seconds,
        "restore_seconds": restored - saved,
        "decisions_per_s": {"full": rates[0], "10,000": rates[1]},
    }
    print(json.dumps(results | machine.describe()))


if __name__ == "__main__":
    cli.tool(Options, main)
