"""One turn of the training loop: collect a rollout, and let the agents learn."""

import functools
import time
from collections.abc import Hashable, Sequence

import jax
import numpy as np

from dar_jax.core import Clock, Rollout, Transition
from dar_jax.experiment import Experiment
from dar_jax.storage.history import History
from dar_jax.training import seeds, stack
from dar_jax.training.drivers import make_driver
from dar_jax.training.player import Phases, Player


def cohort(experiment: Experiment) -> Hashable:
    """Experiments of one cohort can share a trainer."""
    run = experiment.run
    return stack.structure(experiment.agent), experiment.env, run.num_envs, run.fast_kernels


class Trainer:
    """Trains the runs of one cohort, vmapped, on one pool of games."""

    def __init__(self, experiments: Sequence[Experiment], histories: Sequence[History] = ()):
        first, self.experiments = experiments[0], experiments
        self.histories = histories or [History() for _ in experiments]
        agents = [each.agent for each in experiments]
        self.stack = stack.Stack(agents, first.spec(), first.run.fast_kernels)
        keys = [seeds.key(each.run.seed, seeds.Use.AGENT) for each in experiments]
        self.driver = make_driver(self.stack, self.stack.join(keys))
        self.live = np.ones(len(experiments), bool)
        """A run that has ended keeps its place, but its games stand still and its state is void."""
        self.phases = Phases()
        self.scores_in_flight = np.zeros((len(experiments), first.run.num_envs))

    @functools.cached_property
    def player(self) -> Player:
        first = self.experiments[0]
        origins = [
            (experiment.run.seed, seeds.Use.TRAINING, history.decisions)
            for experiment, history in zip(self.experiments, self.histories, strict=True)
        ]
        games = [seed for each in origins for seed in seeds.game_seeds(*each, first.run.num_envs)]
        env = first.env.make(first.agent.env_repeats, games, training=True)
        keys = self.stack.join([seeds.key(*each) for each in origins])
        return Player(self.stack, env, keys, self.phases)

    def clock(self) -> Clock:
        pairs = zip(self.experiments, self.histories, strict=True)
        return self.stack.join([history.clock(each.run.limits()) for each, history in pairs])

    def advance(self) -> None:
        driver, player, start = self.driver, self.player, time.perf_counter()
        clock, carry, transitions = self.clock(), player.carry, []
        for _ in range(driver.rollout_decisions):
            observation = player.observation
            decision = player.choose(functools.partial(driver.act, clock))
            self._read_metrics()  # Acting waited for the updates, so this does not.
            with self.phases("learning"):
                driver.while_playing(clock, self.live)
            outcome = player.play(self.live if self.stack.shape else slice(None))
            transitions.append(Transition(observation, decision, outcome))
            self._count(transitions[-1])
        with self.phases("learning"):
            rollout = Rollout(carry, tuple(transitions), player.observation, player.carry)
            driver.take_in(rollout, clock)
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

    def _count(self, transition: Transition) -> None:
        outcome, shape = transition.outcome, self.scores_in_flight.shape
        frames, level = outcome.frames.reshape(shape), transition.observation.level.reshape(shape)
        ended = np.reshape(outcome.game_over | outcome.truncated, shape)
        self.scores_in_flight += outcome.rewards.sum(-1)
        for run, history in self._live():
            history.decisions += shape[1]
            history.frames += int(frames[run].sum())
            history.highest_level = max(history.highest_level, int(level[run].max()))
            history.train_scores += self.scores_in_flight[run, ended[run]].tolist()
        self.scores_in_flight[ended] = 0
