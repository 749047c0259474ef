"""The second paper's five experiments, with pacer's learner in place of DQN's."""

from typing import Any

from dar_jax import Experiment
from dar_jax.agents.pacer import PacerSettings
from dar_jax.envs.qbert import Qbert
from dar_jax.settings import EnvSettings
from experiments import pacer

RUN = pacer.RUN.replace(total_frames=6_000_000, extra_eval_epsilons=(0, 0.05))
TEAM: dict[str, Any] = dict(review_games=12, freeze_clear_rate=0.5)


def on_pacer(
    name: str, kind: type[PacerSettings], game: type[EnvSettings] = Qbert, **values: Any
) -> Experiment:
    env = game(**pacer.GAME.replace(game="Qbert").values())
    base = Experiment(f"pacer_{name}", kind(**vars(pacer.AGENT)), env, RUN, preset="quick")
    return base.variant(base.name, **values)
