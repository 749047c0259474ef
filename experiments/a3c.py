"""A3C with an LSTM and one fixed repeat: the baseline rows of the first paper's Table 3.

python -m experiments.a3c --game=Seaquest
"""

from dar_jax import Experiment
from dar_jax.agents.a3c import A3cSettings
from dar_jax.envs.atari import Atari
from dar_jax.settings import RunSettings
from dar_jax.training import cli

# What the actor-critics' `quick` presets start from. It was tuned with long repeats on offer.
BASE_QUICK = dict(
    frame_size=42,
    torso="quick",
    lstm_units=128,
    num_envs=16,
    life_is_terminal=True,
    discount_per="frame",
    update_per="rollout",
    optimizer="adam",
    learning_rate=1e-3,
    final_rate_share=0.2,
    total_decisions=350_000,
    epoch_decisions=70_000,
    eval_decisions=3_000,
    final_eval_games=32,
    stall_frames=18_000,
    checkpoint_seconds=120,
)
# At repeat 4 those settings do not learn Alien, so the baseline has its own.
QUICK = BASE_QUICK | dict(lstm_units=0, gamma=0.95, learning_rate=3e-4)

EXPERIMENT = Experiment(
    "a3c",
    A3cSettings().replace(torso="small", hidden_units=256),
    Atari(life_is_terminal=False),
    RunSettings(
        num_envs=8,
        total_decisions=100_000_000,
        epoch_decisions=1_000_000,
        eval_decisions=25_000,
        final_eval_games=100,
    ),
    presets={"quick": QUICK},
)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
