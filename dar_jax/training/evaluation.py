"""Evaluation: whole games, counted without favouring short ones or trusting replayed ones."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from dar_jax.agents.base import Agent
from dar_jax.core import Array, Decision, Env, Game, Metrics, Policy, Probe, Tree, UserError
from dar_jax.envs.forced import Forced
from dar_jax.envs.watch import Watched
from dar_jax.experiment import Experiment
from dar_jax.training import seeds, signals
from dar_jax.training.player import Actor, Player
from dar_jax.training.stack import Stack

SMALLEST_BATCH, LARGEST_BATCH = 4, 32
DECISIONS_PER_GAME = 500
"""About the length of a game, so that a small budget does not start many."""


def _play(agent: Agent, *inputs: Any) -> tuple[Decision, Tree]:
    return agent.act(*inputs)


def _appraise(agent: Agent, *inputs: Any) -> jax.Array:
    return agent.appraise(*inputs)


def _probe(_: Agent, probe: Probe, *inputs: Any) -> Tree:
    return probe(*inputs)


def actor(stack: Stack, policy: Policy) -> Actor:
    return functools.partial(stack.call, _play, jax.device_put(policy))


class Evaluator:
    def __init__(
        self,
        stack: Stack,
        make_env: Callable[[], Env],
        key: Array,
        budget_batch: int,
        stall_frames: int | None = None,
    ):
        """`budget_batch` is how many games at once spend a budget of decisions."""
        self.stack, self._make_env, self._key = stack, make_env, key
        self._budget_batch, self._stall_frames = budget_batch, stall_frames
        self._compiled = False
        self.report: Callable[[str], None] = lambda _: None
        """Is told at each decision how far the games have come."""

    @functools.cached_property
    def env(self) -> Watched:
        return Watched(self._make_env(), self._stall_frames)

    def play(
        self,
        policy: Policy,
        *,
        games: int = 0,
        decisions: int = 0,
        probe: Probe | None = None,
        appraise: bool = False,
    ) -> list[Game]:
        """Starts `games` games, or starts them until `decisions` are made. All of them finish.

        Each game's `probed` has what `probe` returned, or with `appraise`, the agent's appraisals.
        """
        self._key, key = jax.random.split(self._key)
        env, policy = self.env, jax.device_put(policy)
        act = actor(self.stack, policy)
        player, tap = Player(self.stack, env, key), probe and jax.tree_util.Partial(probe)
        started, made, records = min(games or self._budget_batch, env.num_envs), 0, []
        # The game in each row; -1 for none.
        number = np.where(player.ids < started, player.ids, -1)
        # The first call runs on through the smallest batch, so that no later one has to compile.
        while (number >= 0).any() or not self._compiled:
            signals.check()
            live, observation, seen = number >= 0, player.observation, env.screens[player.ids]
            probed = (
                self.stack.call(_appraise, policy, player.carry, observation) if appraise else ()
            )
            decision = player.choose(act)
            probed = self.stack.call(_probe, tap, observation, decision) if tap else probed
            outcome = player.play(live)
            facts = outcome.rewards.sum(-1), outcome.frames, outcome.life_lost, observation.level
            step = Game(decision.output, *facts, seen, env.stalled[player.ids], probed)  # type: ignore[arg-type]
            records.append((number.copy(), jax.device_get(step)))
            made += int(live.sum())
            for row in np.flatnonzero(outcome.game_over | outcome.truncated):
                more = started < games or made < decisions
                number[row], started = started if more else -1, started + more
            playing, half = int((number >= 0).sum()), len(number) // 2
            self.report(f"{started - playing} of {max(games, started)} games, {made:,} decisions")
            if half < SMALLEST_BATCH:
                self._compiled = True
            elif playing <= half:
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


def forced(experiment: Experiment, repeat: int | None, make: Callable[[Sequence[int]], Env]) -> Env:
    """The games of `make(repeats)`, which run every action for `repeat` frames if it is given."""
    if repeat is None:
        return make(experiment.env_repeats)
    span = experiment.env_repeats[0] if experiment.agent.looks_every_tick else repeat
    if repeat % span:
        raise UserError(
            f"--force_repeat={repeat}: this agent's tick is {span}; use a multiple of it."
        )
    return Forced(make((span,)), repeat, span)


def make_evaluator(
    experiment: Experiment,
    use: seeds.Use,
    decisions: int = 0,
    games: int = 0,
    force_repeat: int | None = None,
) -> Evaluator:
    """An evaluator with enough emulators for the experiment's budgets, or for `games` games."""
    run, env = experiment.run, experiment.env
    budget_batch = _batch(run.eval_decisions // DECISIONS_PER_GAME)
    final_batch = _batch(run.final_eval_games if run.eval_decisions else 0)
    count = _batch(games) if games else max(budget_batch, final_batch)
    game_seeds = seeds.game_seeds(run.seed, use, decisions, count)
    return Evaluator(
        Stack([experiment.agent], experiment.spec(to_train=False), run.fast_kernels),
        lambda: forced(
            experiment, force_repeat, lambda repeats: env.make(repeats, game_seeds, False)
        ),
        seeds.key(run.seed, use, decisions),
        budget_batch,
        env.stall_frames,
    )


def mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def distinct(games: Sequence[Game]) -> list[Game]:
    """Two games are the same if they showed the same screens and paid the same rewards."""
    return list({(game.screen.tobytes(), game.reward.tobytes()): game for game in games}.values())


def interval(games: Sequence[Game]) -> list[float] | None:
    """Student's 95% interval of the mean score. Only distinct games set its width."""
    from scipy.special import stdtrit

    scores = [game.score for game in distinct(games)]
    if len(scores) < 2:
        return None
    reach = stdtrit(len(scores) - 1, 0.975) * np.std(scores, ddof=1) / len(scores) ** 0.5
    return (np.mean([game.score for game in games]) + reach * np.array([-1, 1])).tolist()


def summarise(games: Sequence[Game], experiment: Experiment) -> Metrics:
    num_actions, num_repeats = experiment.env.shapes()[0], len(experiment.agent.repeats)
    outputs = np.concatenate([np.zeros(0, int), *(game.output for game in games)])
    counts = np.bincount(outputs[outputs >= 0], minlength=num_actions * num_repeats)
    scores, frames = [game.score for game in games], sum(int(game.frames.sum()) for game in games)
    return {
        "score": mean(scores),
        "interval": interval(games) if games else None,
        "episodes": len(games),
        "distinct_episodes": len(distinct(games)),
        "stalled_episodes": sum(bool(game.stalled.any()) for game in games),
        "long_fraction": float(counts[num_actions:].sum() / counts.sum()) if games else None,
        "frames_per_decision": frames / int(counts.sum()) if games else None,
        "highest_level": max((int(game.level.max()) for game in games), default=None),
        "scores": scores,
        "choice_counts": counts.reshape(num_repeats, num_actions).tolist(),
    }
