"""PQN with one fixed repeat: Q-learning on many games at once, without replay.

python -m experiments.pqn --game=Alien --preset=quick
"""

from dar_jax import Experiment
from dar_jax.agents.pqn import PqnSettings
from dar_jax.envs.atari import Atari
from dar_jax.settings import RunSettings
from dar_jax.training import cli

QUICK = dict(
    frame_size=42,
    torso="quick",
    hidden_units=256,
    num_envs=32,
    rollout_decisions=16,
    batch_size=64,
    discount_per="frame",
    q_lambda=0.75,
    learning_rate=5e-4,
    final_rate_share=0.1,
    final_epsilon=0.01,
    epsilon_share=0.05,
    eval_epsilon=0.01,
    stall_frames=18_000,
    average_rollouts=20,
    total_decisions=600_000,
    epoch_decisions=100_000,
    eval_decisions=2_000,
    final_eval_games=32,
    checkpoint_seconds=120,
)

# Not tuned on an accelerator: the published network and batch, with what `quick` found on CPU.
GPU = dict(
    discount_per="frame",
    q_lambda=0.75,
    learning_rate=5e-4,
    final_rate_share=0.1,
    final_epsilon=0.005,
    epsilon_share=0.05,
    eval_epsilon=0.01,
    stall_frames=18_000,
    average_rollouts=10,
    total_decisions=10_000_000,
    epoch_decisions=500_000,
    eval_decisions=32_000,
    checkpoint_seconds=120,
)

EXPERIMENT = Experiment(
    "pqn",
    PqnSettings().replace(torso="nature_norm", final_epsilon=0.001, eval_epsilon=0),
    Atari(),
    RunSettings(num_envs=128, epoch_decisions=1_000_000, eval_decisions=32_000),
    presets={"quick": QUICK, "gpu": GPU},
)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
