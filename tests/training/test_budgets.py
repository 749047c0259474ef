import pytest

import dar_jax
from dar_jax import UserError
from dar_jax.agents.figar import FigarSettings
from dar_jax.analysis import runs
from experiments import dfpqn
from tests.agents.test_on_policy import PQN, SMALL
from tests.support import toy, trainer_for
from tests.training.test_resume import contents

PRESET = toy(PQN, total_decisions=6400, epoch_decisions=640).variant("toy")
OTHER_LIMITS = [dict(total_frames=12_000), dict(max_minutes=0.02)]


def test_a_chosen_budget_replaces_the_presets_in_any_order():
    def limits(experiment):
        return tuple(experiment.run.limits().values())

    base = dfpqn.EXPERIMENT
    assert limits(base.override("quick", total_frames=9e9)) == (None, 9 * 10**9, None)
    assert limits(base.override(max_minutes=2).override("quick")) == (None, None, 2)
    assert limits(base.override(total_decisions=5).override(max_minutes=2)) == (5, None, 2)
    assert limits(base.override("quick", total_frames="none")) == (600_000, None, None)
    with pytest.raises(UserError, match="no budget"):
        base.override(total_decisions="none")


@pytest.mark.parametrize("limit", [*OTHER_LIMITS, dict(total_decisions=10**6, total_frames=12_000)])
def test_schedules_end_with_whichever_limit_is_nearest(limit, tmp_path):
    experiment = PRESET.override(**limit)
    last = list(dar_jax.epochs(experiment, tmp_path, quiet=True))[-1]
    assert last.row["epsilon"] == pytest.approx(0.05)
    assert experiment.agent.descent.rate(last.policy.clock) == 0


def test_a_schedule_follows_the_frames():
    trainer = trainer_for(PRESET.override(total_frames=40_000)).until(640)
    share = trainer.history.frames / 40_000
    assert 0.1 < share < 0.5
    assert trainer.policy(training=True).epsilon == pytest.approx(1 - 0.95 * share / 0.5)
    assert PQN.descent.rate(trainer.clock()) == pytest.approx(3e-3 * (1 - share))


def test_figar_leaves_its_fixed_repeat_under_a_frame_budget(tmp_path):
    rows = dar_jax.train(
        toy(FigarSettings(**SMALL), total_frames=4000), tmp_path, quiet=True
    ).rows()
    assert rows[0]["long_fraction"] == 0 < rows[-1]["long_fraction"]


@pytest.mark.parametrize("smoke", [dict(total_decisions=128), dict(total_frames=500)])
def test_the_real_run_after_a_smoke_test_refits_its_schedules_and_says_so(smoke, tmp_path, capsys):
    dar_jax.train(PRESET.override(**smoke), tmp_path / "extended", quiet=True)
    extended = dar_jax.train(PRESET, tmp_path / "extended").rows()
    assert "is now 6,400 decisions. Schedules are refitted" in capsys.readouterr().out
    plain = dar_jax.train(PRESET.override(seed=1), tmp_path / "plain", quiet=True).rows()
    assert [row["epsilon"] for row in extended[2:]] == [row["epsilon"] for row in plain[1:]]
    first, second = sorted(runs.load(tmp_path).runs["budget"])
    assert first == "6,400 decisions" and second.startswith("6,400 decisions (first scheduled for ")


def test_a_budget_that_is_spent_already_changes_nothing(tmp_path):
    for epoch in dar_jax.epochs(PRESET, tmp_path, quiet=True):
        if epoch.row["epoch"] == 2:
            break
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"--total_decisions=640.*past that already"):
        dar_jax.train(PRESET.override(total_decisions=640), tmp_path)
    assert contents(tmp_path) == before
    before = contents(dar_jax.train(PRESET, tmp_path, quiet=True).path)
    assert contents(dar_jax.train(PRESET.override(total_decisions=640), tmp_path).path) == before


def test_a_budget_larger_than_the_presets_is_kept_when_it_is_not_typed_again(tmp_path):
    for _ in dar_jax.epochs(PRESET.override(total_decisions=7040), tmp_path, quiet=True):
        if _.row["epoch"]:
            break
    run = dar_jax.train(PRESET, tmp_path, quiet=True)
    assert run.rows()[-1]["decisions"] == 7040 and not run.config.record["earlier_budgets"]
