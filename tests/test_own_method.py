"""A method in the user's own file needs no change to the package."""

import json

import pytest

import dar_jax
from dar_jax import Run, UserError
from dar_jax.analysis import runs
from dar_jax.parts.impala import Impala
from tests.support import Dice, run, tiny_flags, toy

MINE = """
import dataclasses

import flax.linen as nn
import jax.numpy as jnp

from dar_jax import Experiment
from dar_jax.agents.dqn import Dqn, DqnSettings
from dar_jax.agents.q_learner import QLearner
from dar_jax.agents.replay_agent import ReplayAgent
from dar_jax.training import cli
from experiments import dfdqn


class Flat(nn.Module):
    @nn.compact
    def __call__(self, pixels):
        return nn.tanh(nn.Dense(5)(pixels.reshape(len(pixels), -1) / 255))


class Mine(Dqn):
    def losses(self, params, target, batch, key):
        losses, metrics = super().losses(params, target, batch, key)
        return losses, metrics | {"mine": jnp.full(3, self.settings.knob)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class MineSettings(DqnSettings):
    knob: float = 0.25

    def build(self, spec):
        return ReplayAgent(QLearner(self, spec, Mine(self, spec)))


BASE = dfdqn.EXPERIMENT
AGENT = MineSettings(**vars(BASE.agent))
EXPERIMENT = Experiment("my_idea", AGENT, BASE.env, BASE.run, BASE.presets)

if __name__ == "__main__":
    cli.train(EXPERIMENT)
"""
FLAGS = [*tiny_flags("dfdqn"), "--torso=mine:Flat"]


@pytest.fixture
def home(tmp_path):
    (tmp_path / "my code").mkdir()
    (tmp_path / "my code" / "mine.py").write_text(MINE)
    return tmp_path / "my code"


def succeeds(*command, cwd):
    result = run(*command, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_it_trains_resumes_evaluates_from_elsewhere_and_reports(home, tmp_path):
    workdir = f"--workdir={tmp_path / 'run'}"
    succeeds("mine.py", *FLAGS, workdir, cwd=home)
    (home / "mine.py").write_text(MINE.replace("return losses,", "return 2 * losses,"))
    assert "The code of mine has changed" in succeeds(
        "mine", "--total_decisions=120", workdir, cwd=home
    )
    stored = Run(tmp_path / "run")
    assert stored.rows()[-1]["mine"] == 0.25 and stored.config.record["torso"] == "mine:Flat"
    assert [change["at_decisions"] for change in stored.config.record["code_changes"]] == [96]
    summary = succeeds("experiments.evaluate", workdir, "--episodes=2", cwd=tmp_path)
    assert json.loads(summary)["episodes"] == 2
    assert runs.load(tmp_path).runs[["arm", "status"]].values.tolist() == [["my_idea", "finished"]]


def test_it_is_swept_and_benchmarked(home, tmp_path):
    sweep = (
        f"--experiments={home / 'mine.py'}",
        "--vary=knob=0.5",
        f"--workdir={tmp_path / 'sweep'}",
    )
    succeeds("experiments.sweep", *sweep, "--", *FLAGS, cwd=tmp_path)
    assert runs.load(tmp_path / "sweep").epochs["mine"].iloc[-1] == 0.5
    timing = "--experiment=mine", "--seconds=0", "--rounds=1"
    assert "my_idea (quick)" in succeeds("experiments.benchmark", *timing, "--", *FLAGS, cwd=home)


def test_a_torso_may_be_given_as_a_class(tmp_path):
    trained = dar_jax.train(
        toy(env=Dice(), torso=Impala, total_decisions=240, batch_size=2), tmp_path, quiet=True
    )
    assert (
        trained.config.record["torso"] == "dar_jax.parts.impala:Impala"
        and trained.rows()[-1]["grad_norm"] > 0
    )
    assert trained.policy().params["torso"]["Dense_0"]["kernel"].shape == (32, 64)


@pytest.mark.parametrize(
    "torso, cause",
    [
        ("vgg", "MODULE:CLASS"),
        ("nowhere:Net", "No module"),
        ("json:loads", "not a subclass"),
        ("flax.linen:LayerNorm", r"\[2, features\]"),
    ],
)
def test_a_torso_that_cannot_serve_is_refused(torso, cause, tmp_path):
    with pytest.raises(UserError, match=f"--torso={torso}.*{cause}"):
        dar_jax.train(toy(torso=torso), tmp_path / "run")
    assert not (tmp_path / "run").exists()
