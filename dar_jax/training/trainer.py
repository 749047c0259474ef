"""One turn of the training loop: collect a rollout, and let the agents learn."""

import functools
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from dar_jax import machine
from dar_jax.core import Clock, Rollout, Transition
from dar_jax.experiment import Experiment
from dar_jax.settings import RunSettings
from dar_jax.storage.history import History
from dar_jax.training import seeds, stack
from dar_jax.training.drivers import Driver, make_driver
from dar_jax.training.player import Phases, Player


def cohort(experiment: Experiment) -> Hashable:
    """Experiments of one cohort can share a trainer."""
    run = experiment.run
    return (
        stack.structure(experiment.agent),
        experiment.env,
        run.num_envs,
        run.game_groups,
        run.fast_kernels,
    )


def game_groups(run: RunSettings, cpu: bool) -> int:
    """A CPU's cores have the learner to keep them busy, and a small group could not."""
    return run.game_groups or (1 if cpu or run.num_envs < 32 or run.num_envs % 2 else 2)


def take_turn(
    driver: Driver,
    players: Sequence[Player],
    begin: Callable[[Player], None],
    learn: Callable[[], None],
) -> tuple[Rollout, ...]:
    """Each group's rollout. A group's next choice is made while the later groups still play."""
    carries, played = [player.carry for player in players], [list[Transition]() for _ in players]
    for left in reversed(range(driver.rollout_decisions)):
        for player in players:
            if not player.playing:
                begin(player)
        learn()
        for player, transitions in zip(players, played, strict=True):
            transitions.append(player.finish())
            if player is not players[-1] and (left or driver.acts_ahead):
                begin(player)
    return tuple(
        Rollout(carry, tuple(transitions), player.observation, player.carry)
        for carry, transitions, player in zip(carries, played, players, strict=True)
    )


class Trainer:
    """Trains the runs of one cohort, vmapped, on one pool of games."""

    def __init__(self, experiments: Sequence[Experiment], histories: Sequence[History] = ()):
        first, self.experiments = experiments[0], experiments
        self.histories = histories or [History() for _ in experiments]
        if first.settings().get("optimizer") == "soap":
            machine.serial_lapack()
        agents = [each.agent for each in experiments]
        self.stack = stack.Stack(agents, first.spec(), first.run.fast_kernels)
        keys = [seeds.key(each.run.seed, seeds.Use.AGENT) for each in experiments]
        self.driver = make_driver(self.stack, self.stack.join(keys))
        self.live = np.ones(len(experiments), bool)
        """A run that has ended keeps its place, but its games stand still and its state is void."""
        self.phases = Phases()
        self.scores_in_flight = np.zeros((len(experiments), first.run.num_envs))
        self._groups = game_groups(first.run, stack.on_cpu())
        self._threads = ThreadPoolExecutor(self._groups) if self._groups > 1 else None

    @functools.cached_property
    def players(self) -> list[Player]:
        """One for each group of games."""
        first = self.experiments[0]
        origins = [
            (experiment.run.seed, seeds.Use.TRAINING, history.decisions)
            for experiment, history in zip(self.experiments, self.histories, strict=True)
        ]
        games = np.array([seeds.game_seeds(*each, first.run.num_envs) for each in origins])
        keys = self.stack.join([seeds.key(*each) for each in origins])
        envs = [
            first.env.make(first.env_repeats, group.ravel().tolist(), training=True)
            for group in np.split(games, self._groups, axis=1)
        ]
        return [Player(self.stack, env, keys + i, self.phases) for i, env in enumerate(envs)]

    def clock(self) -> Clock:
        pairs = zip(self.experiments, self.histories, strict=True)
        return self.stack.join([history.clock(each.run.limits()) for each, history in pairs])

    def advance(self) -> None:
        driver, players, start, clock = self.driver, self.players, time.perf_counter(), self.clock()

        def begin(player: Player) -> None:
            player.choose(functools.partial(driver.act, clock))
            threads = None if self.phases.serial else self._threads
            player.start(self.live if self.stack.shape else slice(None), threads)

        def learn() -> None:
            self._read_metrics()  # Acting waited for the updates, so this does not.
            with self.phases("learning"):
                driver.while_playing(clock, self.live)

        rollouts = take_turn(driver, players, begin, learn)
        with self.phases("learning"):
            driver.take_in(rollouts, clock)
        for rollout, scores in zip(
            rollouts, np.split(self.scores_in_flight, self._groups, 1), strict=True
        ):
            for transition in rollout.transitions:
                self._count(transition, scores)
        self._charge(start)

    def settle(self) -> None:
        """Waits for the updates in flight, and counts their time as training."""
        if self.driver.steps:
            start = time.perf_counter()
            jax.block_until_ready(self.driver.state)
            self._read_metrics()
            self._charge(start)

    def _live(self) -> list[tuple[int, History]]:
        return [(run, history) for run, history in enumerate(self.histories) if self.live[run]]

    def _charge(self, start: float) -> None:
        for _, history in self._live():
            history.train_seconds += time.perf_counter() - start

    def _read_metrics(self) -> None:
        steps, self.driver.steps = self.driver.steps, []
        for metrics, counts in jax.device_get(steps) if steps else ():
            for run, history in self._live():
                made = slice(None if counts is None else counts[run])
                values = {
                    k: np.reshape(v, (len(self.live), -1))[run, made] for k, v in metrics.items()
                }
                history.updates += len(values["loss"])
                for name, each in values.items():
                    history.fold(name, each.tolist())

    def _count(self, transition: Transition, scores: np.ndarray) -> None:
        outcome, shape = transition.outcome, scores.shape
        frames, level = outcome.frames.reshape(shape), transition.observation.level.reshape(shape)
        ended = np.reshape(outcome.game_over | outcome.truncated, shape)
        scores += outcome.rewards.sum(-1)
        for run, history in self._live():
            history.decisions += shape[1]
            history.frames += int(frames[run].sum())
            history.highest_level = max(history.highest_level, int(level[run].max()))
            history.train_scores += scores[run, ended[run]].tolist()
        scores[ended] = 0
