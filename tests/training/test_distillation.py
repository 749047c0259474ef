import shutil

import pytest

import dar_jax
from dar_jax.agents.a3c import A3cSettings
from dar_jax.training.distillation import student_of
from experiments.on_pacer import freeze
from tests.support import TINY, run, toy

SMALL = dict(
    num_envs=2, rollout_decisions=4, total_decisions=48, eval_decisions=1, final_eval_games=2
)


def test_a_student_makes_its_teachers_choices_and_can_be_carried_on(tmp_path):
    experiment = toy(total_decisions=6000, epoch_decisions=6000)
    teacher = dar_jax.train(experiment, tmp_path / "teacher", quiet=True)
    lessons = student_of(str(teacher.path)).override(
        num_envs=8, total_decisions=6000, final_eval_games=2
    )
    student = dar_jax.train(lessons, tmp_path / "student", quiet=True)
    (theirs,) = dar_jax.Scorer(teacher, games=1).play()
    shutil.rmtree(teacher.path)  # The student stands alone.
    (ours,) = dar_jax.Scorer(student, games=1).play()
    assert ours.output.tolist() == theirs.output.tolist() and ours.score == 1
    again = experiment.override(init_from=str(student.path), total_decisions=16)
    assert dar_jax.train(again, tmp_path / "again", quiet=True).rows()[0]["eval_score"] == 1


@pytest.mark.parametrize(
    "experiment",
    [
        freeze.EXPERIMENT.override(
            **{k: v for k, v in TINY.items() if k in freeze.EXPERIMENT.fields()}
        ),
        toy(A3cSettings(torso="dense", hidden_units=8, lstm_units=4), total_decisions=80),
    ],
    ids=["an ensemble of pacers", "an LSTM"],
)
def test_any_kind_of_run_can_teach(experiment, tmp_path):
    teacher = dar_jax.train(experiment, tmp_path / "teacher", quiet=True)
    last = dar_jax.train(
        student_of(str(teacher.path)).override(**SMALL), tmp_path / "student", quiet=True
    ).rows()[-1]
    assert teacher.rows()[-1]["updates"] and last["updates"] and last["loss"] > 0
    with pytest.raises(dar_jax.UserError, match="keeps its teacher's"):
        student_of(str(teacher.path)).override(repeats=12).check()


def test_a_missing_teacher_is_refused(tmp_path):
    result = run("experiments.distil", "--teacher=nowhere", cwd=tmp_path)
    assert result.returncode == 2 and "--teacher=" in result.stderr and not any(tmp_path.iterdir())
