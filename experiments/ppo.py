"""PPO with one fixed repeat, for discrete or continuous actions.

python -m experiments.ppo --game=Hopper-v4 --preset=quick
"""

from dar_jax import Experiment
from dar_jax.agents.ppo import PpoSettings
from dar_jax.envs.atari import Atari
from dar_jax.settings import RunSettings
from dar_jax.training import cli

QUICK = dict(
    frame_size=42,
    torso="quick",
    hidden_units=256,
    num_envs=32,
    rollout_decisions=32,
    batch_size=128,
    passes=2,
    clip_range=0.2,
    learning_rate=5e-4,
    stall_frames=18_000,
    total_decisions=400_000,
    epoch_decisions=80_000,
    eval_decisions=2_000,
    final_eval_games=32,
    checkpoint_seconds=120,
)
RUN = RunSettings(
    num_envs=8, total_decisions=10_000_000, eval_decisions=25_000, final_eval_games=100
)

EXPERIMENT = Experiment("ppo", PpoSettings(discount_per="frame"), Atari(), RUN, {"quick": QUICK})

if __name__ == "__main__":
    cli.train(EXPERIMENT)
