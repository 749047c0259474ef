"""One turn of the training loop: collect a rollout, and let the agent learn."""

import dataclasses
import functools
import time
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from dar_jax.core import Agent, Metrics, Rollout, Transition, Tree
from dar_jax.settings import RunSettings
from dar_jax.training import seeds
from dar_jax.training.experiment import Experiment
from dar_jax.training.player import Phases, Player


@dataclasses.dataclass
class Progress:
    """Where a run stands. Counts are Python integers, so frames cannot overflow."""

    decisions: int = 0
    frames: int = 0
    train_seconds: float = 0.0
    highest_level: int = 0
    train_scores: list[float] = dataclasses.field(default_factory=list)  # Since the last row.
    rows: list[Metrics] = dataclasses.field(default_factory=list)

    @property
    def logged(self) -> bool:
        """Whether the last row covers all the training so far."""
        return bool(self.rows) and self.rows[-1]["decisions"] == self.decisions

    def finished(self, run: RunSettings) -> bool:
        return self.logged and share_spent(run, vars(self)) >= 1


def shares_spent(run: RunSettings, totals: Mapping[str, Any]) -> dict[str, float]:
    """The share used of each limit. `totals` may be a metrics row."""
    return {
        "total_decisions": totals["decisions"] / run.total_decisions,
        "total_frames": totals["frames"] / run.total_frames if run.total_frames else 0,
        "max_minutes": totals["train_seconds"] / (60 * run.max_minutes) if run.max_minutes else 0,
    }


def share_spent(run: RunSettings, totals: Mapping[str, Any]) -> float:
    return max(shares_spent(run, totals).values())


class Trainer:
    def __init__(self, experiment: Experiment, agent: Agent, state: Tree, progress: Progress):
        self.experiment, self.agent, self.state, self.progress = experiment, agent, state, progress
        self.phases = Phases()
        self.scores_in_flight = np.zeros(experiment.run.num_envs)

    @classmethod
    def start(
        cls, experiment: Experiment, horizon_decisions: int | None, progress: Progress
    ) -> Self:
        """A trainer with an untrained agent."""
        agent = experiment.build(horizon_decisions)
        return cls(
            experiment, agent, agent.init(seeds.key(experiment.run.seed, seeds.Use.AGENT)), progress
        )

    @functools.cached_property
    def player(self) -> Player:
        experiment = self.experiment
        origin = experiment.run.seed, seeds.Use.TRAINING, self.progress.decisions
        game_seeds = seeds.game_seeds(*origin, experiment.run.num_envs)
        env = experiment.env.make(experiment.agent.env_repeats, game_seeds, training=True)
        return Player(self.agent, env, seeds.key(*origin), self.phases)

    def advance(self) -> None:
        agent, player, start = self.agent, self.player, time.perf_counter()
        carry, transitions = player.carry, []
        for _ in range(agent.rollout_decisions):
            observation = player.observation
            decision = player.choose(agent.policy(self.state, training=True))
            with self.phases("learning"):
                self.state = agent.rehearse(self.state)
            transitions.append(Transition(observation, decision, player.play()))
            self._count(transitions[-1])
        with self.phases("learning"):
            rollout = Rollout(carry, tuple(transitions), player.observation, player.carry)
            self.state = agent.update(self.state, rollout)
        self.progress.train_seconds += time.perf_counter() - start

    def settle(self) -> None:
        """Waits for the updates in flight, and counts their time as training."""
        start = time.perf_counter()
        jax.block_until_ready(self.state)
        if not self.progress.logged and self.progress.decisions:
            self.progress.train_seconds += time.perf_counter() - start

    def _count(self, transition: Transition) -> None:
        progress, outcome = self.progress, transition.outcome
        progress.decisions += len(outcome.frames)
        progress.frames += int(outcome.frames.sum())
        progress.highest_level = max(
            progress.highest_level, int(transition.observation.level.max())
        )
        self.scores_in_flight += outcome.rewards.sum(-1)
        ended = outcome.game_over | outcome.truncated
        progress.train_scores += self.scores_in_flight[ended].tolist()
        self.scores_in_flight[ended] = 0
