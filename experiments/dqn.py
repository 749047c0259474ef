"""DQN with one fixed repeat: the baseline rows of the first paper's Table 1.

python -m experiments.dqn --game=Seaquest --hidden_units=1024 --repeats=20
"""

from dar_jax import Experiment
from dar_jax.agents.dqn import DqnSettings
from dar_jax.envs.atari import Atari
from dar_jax.training import cli

QUICK = dict(
    frame_size=42,
    torso="quick",
    hidden_units=256,
    num_envs=32,
    total_decisions=200_000,
    epoch_decisions=40_000,
    eval_decisions=3_000,
    final_eval_games=32,
    stall_frames=18_000,
    replay_capacity=30_000,
    warmup_decisions=3_000,
    epsilon_decisions=20_000,
    final_epsilon=0.01,
    eval_epsilon=0.01,
    batch_size=64,
    update_period_decisions=32,
    target_period_decisions=1_000,
    return_decisions=5,
    average_copies=16,
    discount_per="frame",
    loss="squared",
    optimizer="adam",
    learning_rate=5e-4,
    checkpoint_seconds=120,
)

DOPAMINE = dict(
    num_envs=1,  # With more, a game spans so much training that its score lags the policy.
    torso="dopamine",
    sticky_actions=0.25,
    max_noop_frames=1,
    life_is_terminal=False,
    warmup_decisions=20_000,
    epsilon_decisions=250_000,
    final_epsilon=0.01,
    eval_epsilon=0.001,
    target_period_decisions=8_000,
    optimizer="adam",
    learning_rate=6.25e-5,
    loss="squared",
)

EXPERIMENT = Experiment(
    "dqn", DqnSettings(), Atari(), presets={"quick": QUICK, "dopamine": DOPAMINE}
)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
