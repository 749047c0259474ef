"""Times the real training loop in its steady state, beside the machine's ceilings."""

import functools
import resource
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dar_jax import machine
from dar_jax.benchmarks import traces
from dar_jax.benchmarks.flops import flops_in
from dar_jax.core import Metrics
from dar_jax.envs.atari import Atari
from dar_jax.experiment import Experiment
from dar_jax.training import capacity, evaluation, seeds, stack, tracing
from dar_jax.training.trainer import Trainer


def steady(experiment: Experiment) -> Experiment:
    """The same work per decision, but with a short warm-up and exploration already annealed."""
    shortcuts = {
        "warmup_decisions": min(500, experiment.settings().get("replay_capacity", 0)),
        "epsilon_decisions": 0,
        "epsilon_share": 1e-6,
        "fixed_repeat_share": 0,
    }
    names = (shortcuts.keys() & experiment.fields().keys()) - experiment.chosen
    return experiment.override(**{name: shortcuts[name] for name in names})


class Benchmark:
    def __init__(self, experiment: Experiment, runs: int = 1):
        """Trains until everything is compiled. Several `runs` train together, as `--seeds` does."""
        self.experiment = experiment = steady(experiment)
        experiment.check()
        machine.prepare()
        experiments = [experiment.override(seed=experiment.run.seed + i) for i in range(runs)]
        capacity.require_on_device(experiments)
        self.compile_seconds = 0.0
        jax.monitoring.register_event_duration_secs_listener(self._note_compile)
        try:
            self.trainer = Trainer(experiments)
            while not self._totals()["updates"]:
                self.trainer.advance()
            self.trainer.advance()
            self.trainer.settle()
        finally:
            jax.monitoring.unregister_event_duration_listener(self._note_compile)

    def _note_compile(self, event: str, duration_secs: float, **_: Any) -> None:
        self.compile_seconds += duration_secs * event.endswith("backend_compile_duration")

    def _totals(self) -> dict[str, float]:
        self.trainer.settle()
        names, histories = ("decisions", "frames", "updates"), self.trainer.histories
        return {name: sum(getattr(history, name) for history in histories) for name in names}

    def train(self, seconds: float) -> dict[str, float]:
        """Decisions, frames and updates per second."""
        before, start = self._totals(), time.perf_counter()
        _repeat_for(seconds, self.trainer.advance)
        self.trainer.settle()
        elapsed, after = time.perf_counter() - start, self._totals()
        return {f"{name}_per_s": (after[name] - before[name]) / elapsed for name in after}

    @property
    def _games(self) -> int:
        return self.trainer.scores_in_flight.size

    @functools.cached_property
    def _bare_step(self) -> Callable[[np.ndarray], object]:
        """One tick of the run's games. On Atari it is EnvPool's own, with the run's threads."""
        env, run, tick = (
            self.experiment.env,
            self.experiment.run,
            self.trainer.stack.spec.tick_frames,
        )
        game_seeds = seeds.game_seeds(run.seed, seeds.Use.FINAL_TEST, 0, self._games)
        if isinstance(env, Atari):
            pool = env.emulator(tick, game_seeds).pool
            pool.reset()
            return pool.step
        games = env.make((tick,), game_seeds, training=False)
        games.reset()
        return functools.partial(games.step, repeat=np.full(self._games, tick))

    def emulator(self, seconds: float) -> float:
        """Frames per second of all the games stepping together, with no agent."""
        step, spec, rng = self._bare_step, self.trainer.stack.spec, np.random.default_rng(0)
        ticks, elapsed = _repeat_for(seconds, lambda: step(spec.random_actions(rng, self._games)))
        return ticks * self._games * spec.tick_frames / elapsed

    def split(self, seconds: float) -> dict[str, float]:
        """Each phase's share of the time when none overlaps another, and the time of an update."""
        phases = self.trainer.phases
        phases.seconds.clear()
        phases.serial, before = True, self._totals()["updates"]
        _, elapsed = _repeat_for(seconds, self.trainer.advance)
        phases.serial, updates = False, self._totals()["updates"] - before
        shares = {name: spent / elapsed for name, spent in phases.seconds.items()}
        return shares | {"update_seconds": phases.seconds["learning"] / max(updates, 1)}

    def update_flops(self) -> float:
        """The floating-point operations of the products and convolutions in one update."""
        before, flops = self._totals()["updates"], []

        def count(jitted: Any, args: tuple[Any, ...]) -> None:
            if jitted.__name__ in ("prepare", "learn", "update"):
                flops.append(flops_in(jitted.trace(*args).jaxpr))

        self.trainer.stack.watcher = count
        while (updates := self._totals()["updates"] - before) == 0:
            self.trainer.advance()
        self.trainer.stack.watcher = None
        return sum(flops) / updates

    def operation_names(self) -> dict[str, str]:
        """The phase and layer of each compiled operation of a turn, by its name in a profile."""
        programs, before = {}, self._totals()["updates"]

        def keep(jitted: Any, args: tuple[Any, ...]) -> None:
            if jitted not in programs:
                programs[jitted] = jitted.lower(*args).compile().as_text()

        self.trainer.stack.watcher = keep
        while self._totals()["updates"] == before:
            self.trainer.advance()
        self.trainer.stack.watcher = None
        return {k: v for text in programs.values() for k, v in traces.operation_names(text).items()}

    def evaluation(self) -> float:
        """Frames per second of one evaluation at the experiment's budget, its tail included."""
        trainer = self.trainer
        evaluator = evaluation.make_evaluator(self.experiment, seeds.Use.EVALUATION)
        policy = trainer.driver.policy(0, trainer.clock())
        evaluator.play(policy, games=1)  # Compiles.
        start = time.perf_counter()
        games = evaluator.play(policy, decisions=self.experiment.run.eval_decisions)
        return float(sum(game.frames.sum() for game in games)) / (time.perf_counter() - start)

    def trace(self, folder: Path) -> int:
        """Profiles `trace_decisions` decisions, in whole rollouts, and says how many they were."""
        history, start = self.trainer.histories[0], self.trainer.histories[0].decisions
        with tracing.trace(self.trainer, folder):
            while history.decisions < start + self.experiment.run.trace_decisions:
                self.trainer.advance()
        return history.decisions - start

    def measure(self, seconds: float, rounds: int) -> Metrics:
        """Training and the bare emulator take turns, so that noise falls on both."""
        samples = [
            self.train(seconds) | {"emulator_frames_per_s": self.emulator(seconds / 2)}
            for _ in range(rounds)
        ]
        spread = {name: sorted(sample[name] for sample in samples) for name in samples[0]}
        results: Metrics = {name: float(np.median(values)) for name, values in spread.items()}
        split, flops = self.split(seconds), self.update_flops()
        update_seconds = split.pop("update_seconds")
        return {
            "experiment": self.experiment.name,
            "game": self.experiment.env.game,
            "preset": self.experiment.preset,
            "runs": len(self.trainer.experiments),
            "changes": self.experiment.changes(),
            **results,
            "range": {name: [values[0], values[-1]] for name, values in spread.items()},
            "share_of_emulator": results["frames_per_s"] / results["emulator_frames_per_s"],
            "compile_seconds": self.compile_seconds,
            "split": split,
            "update_seconds": update_seconds,
            "update_flops": flops,
            "update_flops_per_s": flops / update_seconds,
            "peak_flops_per_s": peak_flops_per_s(),
            "peak_memory_bytes": peak_memory_bytes(),
            "peak_device_bytes": (jax.local_devices()[0].memory_stats() or {}).get(
                "peak_bytes_in_use"
            ),
            **machine.describe(),
        }


def in_turns(benchmarks: Sequence[Benchmark], seconds: float) -> list[dict[str, float]]:
    """Each one's median rates over three turns, so that noise falls on all alike."""
    rounds = [[benchmark.train(seconds) for benchmark in benchmarks] for _ in range(3)]
    return [
        {name: float(np.median([turn[name] for turn in turns])) for name in turns[0]}
        for turns in zip(*rounds, strict=True)
    ]


def _repeat_for(seconds: float, work: Callable[[], object]) -> tuple[int, float]:
    start, count = time.perf_counter(), 0
    while not count or time.perf_counter() - start < seconds:
        work()
        count += 1
    return count, time.perf_counter() - start


def peak_flops_per_s() -> float:
    size = 1024 if stack.on_cpu() else 8192
    x, product = jnp.ones((size, size)), jax.jit(jnp.dot)
    return (
        2
        * size**3
        / min(_repeat_for(0, lambda: product(x, x).block_until_ready())[1] for _ in range(12))
    )


def peak_memory_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
