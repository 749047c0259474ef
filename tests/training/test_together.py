"""Runs that train in one process are the runs that they would be alone."""

import numpy as np
import pytest

import dar_jax
from dar_jax import Run, UserError
from dar_jax.analysis import runs
from dar_jax.training import stack
from tests.agents.test_ensembles import FREEZE, Stairs
from tests.agents.test_on_policy import PQN, SMALL, A3cSettings
from tests.support import Dice, mean_score, run, toy, trained


def assert_alike(together, alone):
    for ours, theirs in zip(together.rows(), alone.rows(), strict=True):
        for key in ("decisions", "frames", "updates", "choice_counts"):
            assert ours[key] == theirs[key]
        assert (ours["loss"] or 0) == pytest.approx(theirs["loss"] or 0, rel=1e-3)


@pytest.mark.parametrize("agent, cpu", [(None, True), (None, False), (PQN, True)])
def test_seeds_rates_and_budgets_train_and_resume_as_they_do_alone(
    agent, cpu, tmp_path, monkeypatch
):
    monkeypatch.setattr(stack, "on_cpu", lambda: cpu)
    each = [
        toy(agent, seed=seed, learning_rate=rate, gamma=gamma)
        for seed, rate, gamma in ((0, 1e-3, 0.9), (1, 1e-4, 0.8))
    ]
    # The frames end them at different decisions, so they also resume out of step.
    for frames in (5000, 9000):
        experiments = [experiment.override(total_frames=frames) for experiment in each]
        together = dar_jax.train_together(experiments, tmp_path / "together", quiet=True)
        for index, experiment in enumerate(experiments):
            assert_alike(
                together[index], dar_jax.train(experiment, tmp_path / str(index), quiet=True)
            )
    assert len({run.rows()[-1]["loss"] for run in together}) == 2
    assert agent or len({run.rows()[-1]["decisions"] for run in together}) > 1
    assert together[0].config.record["runs_at_once"] == 2


def test_the_binary_gives_each_seed_an_ordinary_folder(tmp_path):
    result = run("tests.toy_binary", "--seeds=0,1", "--seeds=1", f"--workdir={tmp_path}")
    assert result.returncode == 0 and "[seed=1] Finished" in result.stdout, result.stderr
    folder = Run(tmp_path / toy().override(seed=1).folder_name())
    assert_alike(folder, dar_jax.train(toy(seed=1), tmp_path / "alone", quiet=True))
    assert (
        len(dar_jax.train(toy(seed=1, total_decisions=2000), folder.path, quiet=True).rows()) == 6
    )


def test_ensembles_train_together_too(tmp_path):
    experiments = [toy(FREEZE, Stairs(), seed=seed, members=2, eval_decisions=0) for seed in (0, 1)]
    for index, each in enumerate(
        dar_jax.train_together(experiments, tmp_path / "together", quiet=True)
    ):
        assert_alike(each, dar_jax.train(experiments[index], tmp_path / str(index), quiet=True))
        assert each.rows()[-1]["member_updates"][1] > 0


def test_a_run_that_diverges_stops_no_other(tmp_path):
    experiments = [
        toy(A3cSettings(**SMALL, lstm_units=0), value_weight=weight)
        for weight in (np.finfo("f").max, 1)
    ]
    with pytest.raises(UserError, match=r"value_weight=3.4.* diverged"):
        dar_jax.train_together(experiments, tmp_path, quiet=True)
    assert sorted(runs.load(tmp_path).runs["status"]) == ["diverged", "finished"]


def test_settings_that_change_shapes_train_in_turn(tmp_path):
    experiments = [toy(PQN, hidden_units=n, total_decisions=64, eval_decisions=0) for n in (4, 8)]
    both = dar_jax.train_together(experiments, tmp_path, quiet=True)
    assert [len(run.policy().params["torso"]["Dense_0"]["bias"]) for run in both] == [4, 8]


@pytest.mark.parametrize("agent", [None, PQN])
def test_groups_of_games_that_take_turns_keep_each_games_record_whole(agent):
    trainer = trained(toy(agent, Dice(), game_groups=2), 400)
    for player in trainer.players:
        in_flight = player.finish().outcome.rewards.sum() if player.playing else 0
        trainer.history.train_scores.append(in_flight - player._env.emulator.paid)
    assert sum(trainer.history.train_scores) + trainer.scores_in_flight.sum() == 0
    assert trainer.history.updates == trained(toy(agent, Dice()), 400).history.updates > 0


def test_groups_of_games_learn_the_corridor():
    trainer = trained(toy(game_groups=2, total_decisions=12_000))
    assert mean_score(trainer, 4, 4) == 1
