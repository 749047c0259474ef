"""Plays a run's saved policy on games that neither its training nor its evaluations saw."""

from collections.abc import Sequence

from dar_jax.core import Game, Metrics, Policy, Probe
from dar_jax.parts.exploration import with_epsilon
from dar_jax.training import evaluation, machine, seeds
from dar_jax.training.folder import Run


class Scorer:
    def __init__(
        self, run: Run, checkpoint: str | None = None, games: int = 30, seed: int | None = None
    ):
        machine.prepare()
        experiment = run.config.experiment
        self.experiment = experiment if seed is None else experiment.override(seed=seed)
        self.checkpoint, self._games = checkpoint or run.scored_checkpoint(), games
        self._policy = run.policy(self.checkpoint)
        self.agent = self.experiment.build(run.config.horizon_decisions)
        self._evaluator = evaluation.make_evaluator(
            self.experiment, self.agent, seeds.Use.FINAL_TEST, games=games
        )

    def policy(self, epsilon: float | None = None) -> Policy:
        return self._policy if epsilon is None else with_epsilon(self._policy, epsilon)

    def play(self, epsilon: float | None = None, probe: Probe | None = None) -> list[Game]:
        return self._evaluator.play(self.policy(epsilon), games=self._games, probe=probe)

    def summary(self, games: Sequence[Game], epsilon: float | None = None) -> Metrics:
        results = evaluation.summarise(games, self.experiment)
        return {
            "score": results["eval_score"],
            "episodes": results["eval_episodes"],
            "long_fraction": results["long_fraction"],
            "game": self.experiment.env.game,
            "checkpoint": self.checkpoint,
            "protocol": self.experiment.protocol()
            | ({} if epsilon is None else {"eval_epsilon": epsilon}),
            "scores": results["eval_scores"],
        }
