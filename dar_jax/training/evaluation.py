"""Evaluation: whole games, counted without favouring short ones."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from dar_jax.core import Agent, Env, Game, Metrics, Policy, Probe
from dar_jax.training import seeds, signals
from dar_jax.training.experiment import Experiment
from dar_jax.training.player import Player

SMALLEST_BATCH, LARGEST_BATCH = 4, 32
DECISIONS_PER_GAME = 500
"""About the length of a game, so that a small budget does not start many."""


class Evaluator:
    def __init__(
        self, agent: Agent, make_env: Callable[[], Env], key: jax.Array, budget_batch: int
    ):
        """`budget_batch` is how many games at once spend a budget of decisions."""
        self._agent, self._make_env, self._key = agent, make_env, key
        self._budget_batch = budget_batch
        self._compiled = False

    @functools.cached_property
    def env(self) -> Env:
        return self._make_env()

    def play(
        self, policy: Policy, *, games: int = 0, decisions: int = 0, probe: Probe | None = None
    ) -> list[Game]:
        """Starts `games` games, or starts them until `decisions` are made. All of them finish."""
        self._key, key = jax.random.split(self._key)
        player = Player(self._agent, self.env, key)
        policy = policy._replace(params=jax.device_put(policy.params))
        started, made = min(games or self._budget_batch, self.env.num_envs), 0
        number = np.where(
            player.ids < started, player.ids, -1
        )  # The game in each row; -1 for none.
        records = []
        # The first call runs on through the smallest batch, so that no later one has to compile.
        while (number >= 0).any() or not self._compiled:
            signals.check()
            live, observation = number >= 0, player.observation
            decision = player.choose(policy)
            outcome = player.play(live)
            probed = probe(observation, decision) if probe else ()
            facts = outcome.rewards.sum(-1), outcome.frames, outcome.life_lost, observation.level
            records.append((number.copy(), jax.device_get(Game(decision.output, *facts, probed))))  # type: ignore[arg-type]
            made += int(live.sum())
            for row in np.flatnonzero(outcome.game_over | outcome.truncated):
                more = started < games or made < decisions
                number[row], started = started if more else -1, started + more
            half = len(number) // 2
            if half < SMALLEST_BATCH:
                self._compiled = True
            elif (number >= 0).sum() <= half:
                rows = np.argsort(number < 0, kind="stable")[:half]
                player.keep(rows)
                number = number[rows]
        numbers, record = jax.tree.map(lambda *parts: np.concatenate(parts), *records)
        order = np.argsort(numbers, kind="stable")
        bounds = np.searchsorted(numbers[order], np.arange(started + 1))
        return [
            jax.tree.map(lambda x, r=rows: x[r], record) for rows in np.split(order, bounds)[1:-1]
        ]


def _batch(games: int) -> int:
    """A power of two, so that it halves evenly as games end."""
    return min(1 << (max(games, SMALLEST_BATCH) - 1).bit_length(), LARGEST_BATCH)


def make_evaluator(
    experiment: Experiment, agent: Agent, use: seeds.Use, decisions: int = 0, games: int = 0
) -> Evaluator:
    """An evaluator with enough emulators for the experiment's budgets, or for `games` games."""
    run = experiment.run
    budget_batch = _batch(run.eval_decisions // DECISIONS_PER_GAME)
    final_batch = _batch(run.final_eval_games if run.eval_decisions else 0)
    count = _batch(games) if games else max(budget_batch, final_batch)
    game_seeds = seeds.game_seeds(run.seed, use, decisions, count)
    make_env = functools.partial(
        experiment.env.make, experiment.agent.env_repeats, game_seeds, False
    )
    return Evaluator(agent, make_env, seeds.key(run.seed, use, decisions), budget_batch)


def mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def summarise(games: Sequence[Game], experiment: Experiment) -> Metrics:
    num_actions, num_repeats = experiment.env.shapes()[0], len(experiment.agent.repeats)
    outputs = np.concatenate([np.zeros(0, int), *(game.output for game in games)])
    counts = np.bincount(outputs[outputs >= 0], minlength=num_actions * num_repeats)
    scores = [game.score for game in games]
    return {
        "eval_score": mean(scores),
        "eval_episodes": len(games),
        "long_fraction": float(counts[num_actions:].sum() / counts.sum()) if games else None,
        "eval_highest_level": max((int(game.level.max()) for game in games), default=None),
        "eval_scores": scores,
        "choice_counts": counts.reshape(num_repeats, num_actions).tolist(),
    }
