"""Toy experiments, and ways to run them."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import experiments
from dar_jax import Experiment
from dar_jax.agents.dqn import DqnSettings
from dar_jax.core import STACK, Clock, Observation, Spec
from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.envs.toy import Corridor
from dar_jax.parsing import show
from dar_jax.settings import EnvSettings, RunSettings, setting
from dar_jax.training import evaluation, seeds
from dar_jax.training.trainer import Trainer

ROOT = Path(__file__).parent.parent

TOY_REPLAY = dict(
    repeats=(4, 20),
    torso="dense",
    hidden_units=64,
    gamma=0.9,
    replay_capacity=20_000,
    warmup_decisions=200,
    epsilon_decisions=4_000,
    final_epsilon=0.5,
    eval_epsilon=0,
    target_period_decisions=400,
    update_period_decisions=8,
    batch_size=64,
    optimizer="adam",
    learning_rate=1e-3,
)


TINY = dict(
    game="Qbert",
    num_envs=2,
    frame_size=12,
    hidden_units=8,
    lstm_units=4,
    max_episode_frames=100,
    rollout_decisions=4,
    batch_size=4,
    replay_capacity=200,
    warmup_decisions=8,
    epsilon_decisions=60,
    update_period_decisions=4,
    target_period_decisions=8,
    sequence_ticks=3,
    members=2,
    review_games=4,
    first_clustering_epoch=1,
    epoch_decisions=24,
    total_decisions=96,
    eval_decisions=10,
    final_eval_games=0,
)


KINDS = list(
    {
        type(experiments.find(name).agent): name
        for name in sorted(
            experiments.names(), key=lambda name: name.startswith("df") or "freeze" in name
        )
    }.values()
)
"""One experiment for each class of agent settings. The others differ from it only in values."""


def tiny(name, **values):
    """A real experiment at a size that trains in a moment."""
    experiment = experiments.find(name)
    return experiment.override(
        "quick", **{k: v for k, v in TINY.items() if k in experiment.fields()} | values
    )


def tiny_flags(name, **values):
    experiment = tiny(name, **values)
    return [
        "--preset=quick",
        *(f"--{k}={show(v)}" for k, v in experiment.settings().items() if k in experiment.chosen),
    ]


def toy(agent=None, env=None, **values):
    run = RunSettings(num_envs=8, total_decisions=1600, epoch_decisions=400, eval_decisions=20)
    experiment = Experiment("toy", agent or DqnSettings(**TOY_REPLAY), env or Corridor(), run)
    return experiment.override(**values)


class Single(Trainer):
    """A trainer of one run, with its parts at hand."""

    experiment = property(lambda self: self.experiments[0])
    history = property(lambda self: self.histories[0])
    player = property(lambda self: self.players[0])
    agent = property(lambda self: self.stack.agents[0])
    state = property(lambda self: self.driver.state)
    learner = property(lambda self: self.state.learners[0])

    def policy(self, training=False):
        return self.agent.policy(self.state, self.clock(), training)

    def until(self, decisions):
        while self.history.decisions < decisions:
            self.advance()
        self.settle()
        return self


def trainer_for(experiment):
    return Single([experiment])


def trained(experiment, decisions=None):
    return trainer_for(experiment).until(decisions or experiment.run.total_decisions)


def mean_score(trainer, at_once, games):
    evaluator = evaluation.make_evaluator(trainer.experiment, seeds.Use.FINAL_TEST, games=at_once)
    return np.mean([game.score for game in evaluator.play(trainer.policy(), games=games)])


def spec(num_envs=2, num_actions=3, frame_shape=(2, 2), tick_frames=4, life_is_terminal=True):
    return Spec(num_envs, num_actions, frame_shape, tick_frames, life_is_terminal)


def observation_of(*frames):
    """One game that has shown these frames since it began."""
    stack = ([np.zeros_like(frames[0])] * STACK + list(frames))[-STACK:]
    return observe(np.array([stack]), np.array([len(frames) == 1]))


def observe(pixels, first=None, level=None):
    first = np.zeros(len(pixels), bool) if first is None else first
    return Observation(
        pixels, first, np.zeros(len(pixels), np.int32) if level is None else level, first
    )


def clock(decisions=0, progress=0.0):
    return Clock(np.int32(decisions), np.float32(progress))


def same(a, b):
    return jax.tree.structure(a) == jax.tree.structure(b) and all(
        np.array_equal(x, y) for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    )


def start(module, *flags, cwd=ROOT, **options):
    return subprocess.Popen(
        [sys.executable, *["-m"] * (not module.endswith(".py")), module, *map(str, flags)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def run(module, *flags, **options):
    process = start(module, *flags, **options)
    out, err = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dice(EnvSettings):
    """Every tick may lose a life, end the game or raise the level, and shows a new random frame."""

    game: str = setting("Dice", "")
    limit_ticks: int = setting(12, "")
    hazard: float = setting(0.06, "")

    def shapes(self):
        return 3, (2, 2)

    def make(self, repeats, seeds, training):
        return RepeatEnv(DiceEmulator(self, seeds), repeats, training and self.life_is_terminal)


class DiceEmulator:
    num_actions, tick_frames = 3, 4

    def __init__(self, settings, seeds):
        self.settings, self.num_envs, self.rng = settings, len(seeds), np.random.default_rng(seeds)
        self.lives, self.level, self.elapsed = np.zeros((3, self.num_envs), np.int32)
        self.screen = np.zeros((self.num_envs, 2, 2), np.uint8)
        self.paid = 0.0

    def reset(self, ids):
        self.lives[ids], self.level[ids], self.elapsed[ids] = 100, 0, 0
        return self.tick(ids, np.zeros(len(ids)), np.zeros(len(ids), bool))

    def step(self, action, ids):
        lost, over, rises = self.rng.random((3, len(ids))) < self.settings.hazard * np.array(
            [[1], [1], [3]]
        )
        self.lives[ids] -= lost
        self.level[ids] += rises
        self.elapsed[ids] += 1
        return self.tick(ids, self.rng.integers(-1, 4, len(ids)), over)

    def tick(self, ids, reward, over):
        self.paid += reward.sum()
        self.screen[ids] = self.rng.integers(1, 256, (len(ids), 2, 2))
        late = self.elapsed[ids] >= self.settings.limit_ticks
        return Tick(reward.astype(np.float32), self.lives[ids], over, late, self.level[ids])

    def frames(self, ids):
        return self.screen[ids]
