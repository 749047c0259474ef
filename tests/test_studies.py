import pandas as pd
import pytest

from dar_jax.analysis import runs
from experiments import study
from experiments.studies import STUDIES, pacer, page
from tests.support import ROOT, tiny_flags

DOCS = ROOT / "docs"
RECORDED = [k for k, x in STUDIES.items() if (DOCS / "data" / (x.shares_runs_with or k)).exists()]


def test_the_page_of_results_agrees_with_the_data():
    """`python launch/results.py` makes its tables anew."""
    text = (DOCS / "results.md").read_text()
    assert page.filled(DOCS) == text and all(f"<!-- table {name} " in text for name in RECORDED)


def test_every_recorded_run_is_in_a_study():
    used = {path for name in RECORDED for path in page.recorded(name, DOCS).runs["path"]}
    assert used == set(DOCS.glob("data/*/*"))


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_plans_its_runs(name, tmp_path, capsys):
    assert study.main(study.Options(name=name, workdir=str(tmp_path), dry_run=True), []) == 0
    each = STUDIES[name]
    assert capsys.readouterr().out.count("to run") == len(each.arms) * len(each.games) * len(
        each.seeds
    )


def test_a_study_runs_reports_and_is_recorded(tmp_path):
    options = study.Options(name="dfdqn", workdir=str(tmp_path / "dfdqn"), seeds="0")
    assert study.main(options, tiny_flags("dfdqn")) == 0
    assert "Qbert & DFDQN & " in (tmp_path / "dfdqn" / "report" / "scores.tex").read_text()
    page.record(tmp_path / "dfdqn", tmp_path / "docs")
    trained, kept = (runs.load(tmp_path / folder).runs for folder in ("dfdqn", "docs"))
    assert kept["status"].tolist() == ["finished"] and kept["score"][0] == pytest.approx(
        trained["score"][0]
    )


def test_the_table_of_epsilons_takes_each_finished_runs_last_epoch():
    rows = [("a", "finished", 1), ("a", "finished", 10), ("b", "finished", 30), ("c", "partial", 0)]
    epochs = pd.DataFrame(rows, columns=["run", "status", "eval_score_epsilon_0"])
    epochs = epochs.assign(arm="freeze", highest_level=2, **{"eval_score_epsilon_0.05": 5})
    (row,) = pacer.at_equal_epsilons(runs.Results(epochs, epochs, [])).to_numpy().tolist()
    assert row == ["freeze", "20.0 (10.0 to 30.0)", "5.0 (5.0 to 5.0)", "3.0 (3.0 to 3.0)"]
