"""Using a trained policy: under another protocol, and as the start of another run."""

import jax
import numpy as np
import pytest

import dar_jax
from dar_jax import Scorer, UserError
from tests.agents.test_ensembles import LEVELS
from tests.agents.test_on_policy import PQN
from tests.agents.test_tick_agents import TEMPORL
from tests.support import Dice, same, toy


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return dar_jax.train(toy(), tmp_path_factory.mktemp("source"), quiet=True)


def first_policy(experiment, folder):
    for epoch in dar_jax.epochs(experiment, folder):
        return epoch.policy.params


def test_another_agent_starts_from_a_runs_policy(source, tmp_path, capsys):
    theirs = source.policy().params
    assert same(first_policy(toy(PQN, init_from=source.path), tmp_path / "pqn"), theirs)
    assert "Not carried over: the optimiser" in capsys.readouterr().out
    members = first_policy(toy(LEVELS, repeats=(4, 20), init_from=source.path), tmp_path / "team")
    assert same(members["members"], dict.fromkeys("012", theirs))


def test_a_head_whose_outputs_mean_something_else_is_left_behind(source, tmp_path, capsys):
    ours, theirs = (
        first_policy(toy(repeats=(4, 8), init_from=source.path), tmp_path),
        source.policy().params,
    )
    assert same(ours["torso"], theirs["torso"]) and not same(ours["Dense_0"], theirs["Dense_0"])
    assert "Not carried over: Dense_0;" in capsys.readouterr().out


def test_a_run_that_gives_nothing_is_refused(source, tmp_path):
    for origin, cause in ((source.path, "none of its layers"), (tmp_path, "not a run folder")):
        with pytest.raises(UserError, match=f"--init_from.*{cause}"):
            dar_jax.train(toy(hidden_units=3, init_from=origin), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("agent", [None, TEMPORL])
def test_a_forced_repeat_holds_every_action_that_long(agent, tmp_path, monkeypatch):
    run = dar_jax.train(toy(agent, Dice(hazard=0), total_decisions=400), tmp_path, quiet=True)
    scorer, pressed = Scorer(run, games=1, force_repeat=12, limit_ticks=30), []
    emulator = scorer.evaluator.env._env._env.emulator
    step = emulator.step
    monkeypatch.setattr(
        emulator, "step", lambda action, ids: pressed.append(action[0]) or step(action, ids)
    )
    summary = scorer.summary(scorer.play(epsilon=1))
    holds = np.reshape(jax.device_get(pressed), (10, 3))
    assert (holds == holds[:, :1]).all() and len(set(holds[:, 0])) > 1
    assert summary["protocol"]["force_repeat"] == summary["frames_per_decision"] == 12
