import pandas as pd
import pytest

from launch import studies
from launch.studies import STUDIES, Study

STUDY = Study("", "toy", {"dynamic": "dfpqn", "fixed": "pqn-repeats=20"}, ("Alien", "Pong"))


def write(folder, name, frames, scores):
    (folder / "toy").mkdir(exist_ok=True)
    table = pd.DataFrame({"frames": frames, "eval_score": scores})
    table.to_csv(folder / "toy" / f"{name}.csv", index=False)


@pytest.fixture
def runs(tmp_path):
    for seed in (0, 1):
        write(tmp_path, f"dfpqn-Alien-quick-seed{seed}", [0, 200, 400], [0, 800, 600 + 100 * seed])
        write(tmp_path, f"pqn-Alien-quick-seed{seed}-repeats=20", [0, 100], [0, 500])
    write(tmp_path, "pqn-Alien-quick-seed0", [0, 10], [0, 9999])  # In another study.
    write(tmp_path, "dfpqn-Pong-quick-seed0", [0, 100], [0, 21])  # Without a rival.
    return studies.scores(studies.read(STUDY, tmp_path))


def test_runs_are_scored_at_their_end_and_at_the_shortest_runs_frames(runs):
    dynamic = studies.by_game(runs).loc["Alien", "dynamic"]
    assert dynamic["evaluation"] == "650 (600 to 700)"
    assert dynamic["best"] == "800 (800 to 800)"
    assert dynamic["at equal frames"] == "400 (400 to 400)"
    assert dynamic["seeds"] == 2


def test_agents_are_compared_on_the_games_that_all_played(runs):
    fixed = studies.across_games(runs).loc["fixed"]
    assert fixed["Beaten by the first, equal decisions"] == "1.000 (1.000 to 1.000)"
    assert fixed["Beaten by the first, equal frames"] == "0.000 (0.000 to 0.000)"
    assert float(fixed["IQM, equal frames"].split()[0]) == round((500 - 227.8) / 6899.9, 3)


def test_a_study_with_fewer_seeds_leaves_out_the_others(runs, tmp_path):
    fewer = studies.scores(studies.read(STUDY._replace(seeds=(1,)), tmp_path))
    assert fewer["evaluation"].tolist() == [700, 500]


def test_every_recorded_run_is_in_a_study():
    used = {file for study in STUDIES.values() for file in studies.read(study).get("file", ())}
    assert used == set(studies.DATA.glob("*/*.csv"))
