"""Pacer: it learns every length of repeat from every tick, and pays a price for each decision.

python -m experiments.pacer --game=Alien

`--repeats=4` and `--repeats=20` are its fixed controls.
"""

from typing import Any

from dar_jax import Experiment
from dar_jax.agents.pacer import PacerSettings
from dar_jax.envs.atari import Atari
from dar_jax.settings import RunSettings
from dar_jax.training import cli

AGENT = PacerSettings().replace(
    repeats=(4, 8, 20),
    discount_per="frame",
    gamma=0.997,
    torso="quick",
    hidden_units=256,
    replay_capacity=60_000,
    warmup_decisions=4_000,
    epsilon_decisions=30_000,
    final_epsilon=0.01,
    eval_epsilon=0.001,
    batch_size=32,
    q_lambda=0.7,
    greedy_share=0.5,
    update_period_decisions=384,
    target_period_decisions=384,
    average_copies=4,
    value_bins=41,
    loss="squared",
    optimizer="soap",
    adam_epsilon=1e-6,
    learning_rate=2e-3,
    final_rate_share=0.1,
)
RUN = RunSettings(
    num_envs=32,
    total_decisions=None,
    total_frames=2_000_000,
    epoch_decisions=125_000,
    eval_decisions=1,
    final_eval_games=32,
    checkpoint_seconds=120,
)
GAME = Atari(frame_size=42, sticky_actions=0.25, stall_frames=18_000)

# The same learning per frame for two hours on two cores, in batches that suit both. Not tuned.
LONG = dict(
    num_envs=64,
    replay_capacity=500_000,
    warmup_decisions=10_000,
    epsilon_decisions=100_000,
    batch_size=64,
    minibatch_ticks=192,
    update_period_decisions=768,
    target_period_decisions=768,
    learning_rate=1e-3,
    total_frames=28_000_000,
    epoch_decisions=500_000,
    checkpoint_seconds=600,
)

# Sizes for a GPU beside 16 cores. They have not been tuned on one.
GPU = dict(
    frame_size=84,
    torso="resnet",
    value_bins=51,
    rewards="root",
    optimizer="adam",  # SOAP would make the host wait at every step.
    hidden_units=512,
    num_envs=128,
    replay_capacity=1_000_000,
    warmup_decisions=20_000,
    epsilon_decisions=100_000,
    batch_size=64,
    minibatch_ticks=256,
    update_period_decisions=512,
    target_period_decisions=512,
    learning_rate=5e-4,
    total_frames=40_000_000,
    epoch_decisions=500_000,
    eval_decisions=16_000,
)

PRESETS: dict[str, dict[str, Any]] = {"quick": {}, "long": LONG, "gpu": GPU}
EXPERIMENT = Experiment("pacer", AGENT, GAME, RUN, PRESETS, preset="quick")

if __name__ == "__main__":
    cli.train(EXPERIMENT)
