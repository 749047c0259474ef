"""Plays a run's saved policy on games that neither its training nor its evaluations saw."""

import sys
from collections.abc import Sequence
from typing import Any

from dar_jax import machine
from dar_jax.core import Game, Metrics, Policy, Probe, UserError
from dar_jax.parts.exploration import with_epsilon
from dar_jax.storage.folder import Run
from dar_jax.training import evaluation, seeds
from dar_jax.training.display import Ticker


class Scorer:
    def __init__(
        self,
        run: Run,
        checkpoint: str | None = None,
        games: int = 30,
        force_repeat: int | None = None,
        **protocol: Any,
    ):
        """`protocol` changes the run's settings, such as `seed` or `sticky_actions`."""
        self.experiment = run.config.experiment.override(**protocol)
        self.checkpoint, self._games = checkpoint or run.scored_checkpoint(), games
        self.force_repeat, self._policy = force_repeat, run.policy(self.checkpoint)
        if self.checkpoint == "last" and not self._policy.clock.decisions:
            raise UserError(
                f"--workdir={run.path}: its checkpoint was saved before any training. "
                "Run its training command again, and evaluate it when that has saved."
            )
        notices, rows = self.experiment.env.caveats(), run.rows()
        if (
            self.checkpoint == "last"
            and rows
            and rows[-1]["decisions"] > self._policy.clock.decisions
        ):
            notices.append(
                f"Note: the last checkpoint is from {self._policy.clock.decisions:,} decisions, "
                f"and the run had reached {rows[-1]['decisions']:,}."
            )
        for notice in notices:
            print(notice, file=sys.stderr)
        machine.prepare()
        self.evaluator = evaluation.make_evaluator(
            self.experiment, seeds.Use.FINAL_TEST, games=games, force_repeat=force_repeat
        )
        self.agent = self.evaluator.stack.agents[0]

    def policy(self, epsilon: float | None = None) -> Policy:
        return self._policy if epsilon is None else with_epsilon(self._policy, epsilon)

    def play(
        self, epsilon: float | None = None, probe: Probe | None = None, appraise: bool = False
    ) -> list[Game]:
        """With `appraise`, a game's `probed` has values or probabilities [decisions, outputs]."""
        self.evaluator.report = Ticker("Evaluating", sys.stderr)
        policy = self.policy(epsilon)
        return self.evaluator.play(policy, games=self._games, probe=probe, appraise=appraise)

    def summary(self, games: Sequence[Game], epsilon: float | None = None) -> Metrics:
        results = evaluation.summarise(games, self.experiment)
        asked = {"eval_epsilon": epsilon, "force_repeat": self.force_repeat}
        if self.force_repeat:  # The agent's own choices of repeat were not played.
            results |= dict(
                long_fraction=None, choice_counts=None, frames_per_decision=self.force_repeat
            )
        return results | {
            "game": self.experiment.env.game,
            "checkpoint": self.checkpoint,
            "decisions": int(self._policy.clock.decisions),
            "protocol": self.experiment.protocol()
            | {k: v for k, v in asked.items() if v is not None},
        }
