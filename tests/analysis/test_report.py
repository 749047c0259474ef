import csv
import html.parser
import json
import os
import shutil

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from dar_jax import Run, UserError
from dar_jax.analysis import figures, report, runs, tables
from experiments import report as binary
from tests.analysis.folders import write_run
from tests.support import ROOT

ODD = "=1+1 <script>é & $x_1^%"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("mes résultats")
    write_run(root / ODD, scores=(0, 170, 50), final=100)
    write_run(root / "deep" / "b", scores=(0, 200, 300), seed=1)
    write_run(root / "sticky", scores=(0, 1, 7), seed=2, sticky_actions=0.25)
    write_run(root / "longer", scores=(0, 1, 2, 9), seed=3, total_decisions=300)
    write_run(root / "partial", scores=(0, 9000), seed=4)
    write_run(root / "empty", scores=(), seed=5)
    write_run(root / "rarely", scores=(0, 1, 11), seed=6, eval_decisions=5)
    write_run(root / "a3c", "dfa3c", scores=(0, 80, 40))
    write_run(root / "dqn", "dqn", scores=(0, 180, 0), final=150, hidden_units=1024)
    write_run(root / "ticks", "temporl")
    write_run(root / "freeze", "qbert_freeze", game="Qbert")
    with (root / "partial" / "metrics.jsonl").open("a") as file:
        file.write('{"epoch": 2, "deci')
    (root / "other").mkdir()
    (root / "other" / "config.json").write_text("{}")
    return root


def cells(root, name):
    return next(table.cells for table in tables.make(runs.load(root).runs) if table.name == name)


def test_it_never_averages_across_protocols_budgets_or_unfinished_runs(root):
    scores = cells(root, "scores")
    ours = scores[scores["Agent"].str.startswith("dfdqn")]
    assert sorted(zip(ours["Score"], ours["Runs"], strict=True)) == [
        ("-", "seed 5: partial at 0 decisions"),
        ("11.0", "1"),
        ("200.0 (100.0 to 300.0)", "2"),
        ("7.0", "1"),
        ("9,000.0", "seed 4: partial at 100 decisions"),
        ("9.0", "1"),
    ]
    assert f"{(200 - 227.8) / (7127.7 - 227.8):.3f}" in [
        text.split()[0] for text in cells(root, "iqm")["IQM"]
    ]
    pairs = cells(root, "improvement")
    assert "temporl" not in {*pairs["A"], *pairs["B"]}
    assert pairs[pairs["B"].str.startswith("dqn")]["P(A beats B)"].tolist() == [
        "0.500 (no interval)"
    ]


def test_each_agent_is_scored_as_its_paper_does_beside_the_published_number(root):
    assert cells(root, "table3").query("Published == '2,722.2'")["Ours"].tolist() == ["40.0"]
    table = cells(root, "table1")
    assert table.query("Published == '2,085.0'")["Ours, by the paper's rule"].tolist() == ["180.0"]
    assert table.query("Published == '1,620.0'")["Agent"].tolist() == ["not run"]
    assert (
        "50.0 (33.3 to 66.7)" in cells(root, "table2").query("Published == '71.3'")["Ours"].tolist()
    )


def test_running_runs_are_told_from_stopped_ones(root):
    with Run(root / "partial").locked():
        results = runs.load(root)
    assert results.runs.set_index("run").loc[["partial", "empty", "dqn"], "status"].tolist() == [
        "running",
        "partial",
        "finished",
    ]
    assert len(results.skipped) == 1 and results.skipped[0].startswith("other")


def test_curves_show_the_mean_and_leave_tick_agents_off_the_decisions_axis(root):
    by_decisions, by_frames, _ = figures.learning_curves(runs.load(root), "Alien").axes
    assert [0, 185, 175] in [line.get_ydata().tolist() for line in by_decisions.lines]
    assert len(by_frames.lines) == len(by_decisions.lines) + 1


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_stands_alone_names_stay_text_and_it_repeats(root, tmp_path):
    first, second = (report.write(runs.load(root), tmp_path / name).parent for name in "ab")
    files = sorted(os.listdir(first))
    assert {
        "curves-Alien.pdf",
        "repeats-Alien.png",
        "figure5-Qbert.png",
        "across-games-1.pdf",
        "table1.tex",
    } <= set(files)
    assert all((first / name).read_bytes() == (second / name).read_bytes() for name in files)
    assert all(b"/Type3" not in path.read_bytes() for path in first.glob("*.pdf"))
    page = Page((first / "index.html").read_text("utf-8"))
    assert "script" not in page.tags and ODD in page.texts
    assert all(link.startswith(("data:", "#")) for link in page.links)
    with (first / "results.csv").open(encoding="utf-8") as file:
        assert {row["run"]: row["score"] for row in csv.DictReader(file)}["'" + ODD] == "100.0"
    escaped = r"=1+1 \textless{}script\textgreater{}é \& \$x\_1\textasciicircum \% &"
    assert escaped in (first / "runs.tex").read_text("utf-8")


def test_copies_of_a_run_are_one_seed(tmp_path):
    write_run(tmp_path / "a", scores=(0, 1))
    write_run(tmp_path / "b")
    shutil.copytree(tmp_path / "b", tmp_path / "c")
    results = runs.load(tmp_path)
    assert results.runs["run"].tolist() == ["b"] == results.epochs["run"].unique().tolist()
    assert len(results.skipped) == 2 and "same settings and seed as b" in results.skipped[0]


def test_minutes_on_other_hardware_are_another_budget_but_decisions_are_not(tmp_path):
    for seed, cpus in enumerate((2, 2, 16)):
        write_run(
            tmp_path / f"m{seed}",
            seed=seed,
            total_decisions=None,
            max_minutes=0.05,
            record=dict(cpus=cpus),
        )
        write_run(tmp_path / f"d{seed}", seed=seed, record=dict(cpus=cpus))
    rows = cells(tmp_path, "scores")
    assert dict(zip(rows["Budget"], rows["Runs"], strict=True)) == {
        "200 decisions": "3",
        "0.05 minutes on 2 x Mock": "2",
        "0.05 minutes on 16 x Mock": "1",
    }


def test_seeds_that_different_limits_ended_are_one_row(tmp_path):
    for seed, epochs in enumerate((3, 4)):
        write_run(
            tmp_path / str(seed),
            scores=range(epochs),
            seed=seed,
            total_decisions=300,
            total_frames=3000,
        )
    log = tmp_path / "0" / "metrics.jsonl"
    log.write_text(log.read_text().replace('"frames": 1800', '"frames": 3000'))
    assert cells(tmp_path, "scores")["Runs"].tolist() == ["2"]


def test_an_untrained_or_diverged_run_has_no_score_and_is_not_forgotten(tmp_path):
    write_run(tmp_path / "fine")
    write_run(tmp_path / "begun", scores=(7,), seed=1)
    write_run(tmp_path / "broken", scores=(7, 8), seed=2, record=dict(diverged_at=150))
    rows = cells(tmp_path, "scores").set_index("Runs")["Score"]
    assert rows.to_dict() == {
        "1": "5.0",
        "seed 1: partial at 0 decisions": "-",
        "seed 2: diverged at 150 decisions": "-",
    }
    assert cells(tmp_path, "iqm")["Runs"].tolist() == ["1, and 1 diverged"]


def test_a_curve_keeps_every_seeds_points():
    seeds = [pd.DataFrame({"x": x, "y": x}) for x in ([0, 4], [0, 1, 2, 6])]
    figures.band(axes := Figure().subplots(), seeds, "x", "y", color="k")
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[0, 0], [1, 1], [2, 2], [4, 4], [6, 5]])


def test_labels_show_what_differs_and_can_be_chosen_renamed_and_ordered(tmp_path):
    for repeats in ("20", "4", "4,20"):
        write_run(tmp_path / repeats, preset="quick", gamma=0.5, repeats=repeats)
    results = runs.load(tmp_path)
    assert results.runs["arm"].tolist() == [f"dfdqn repeats={x}" for x in ("4", "4,20", "20")]
    assert results.only(["4"]).runs["arm"].tolist() == ["dfdqn"]
    binary.main(
        binary.Options(
            workdir=str(tmp_path), arm=["*=20 -> Long & slow", "DFDQN*"], exclude=["*4,20"]
        )
    )
    note, table = (tmp_path / "report" / "scores.tex").read_text().split("\\begin")
    assert table.splitlines()[4:6] == [
        r"Alien & Long \& slow & 5.0 & 1 \\",
        r"Alien & dfdqn repeats=4 & 5.0 & 1 \\",
    ]
    assert "200 decisions" in note.replace("\n%", "")
    for arms, cause in (
        ({"*": "All"}, "only one arm"),
        (["pqn"], "no arm matches"),
        ({"*=4": "A", "*=20": "A"}, "same name"),
    ):
        with pytest.raises(UserError, match=cause):
            results.select(arms)


def test_a_run_that_has_only_just_begun(tmp_path):
    write_run(tmp_path / "run", scores=())
    assert "1 partial" in report.write(runs.load(tmp_path), tmp_path / "report").read_text()


def test_a_folder_with_no_runs_is_an_error(tmp_path):
    with pytest.raises(UserError, match="holds no run"):
        runs.load(tmp_path / "nothing")


def test_the_notebook_runs_at_a_tiny_budget(tmp_path, monkeypatch):
    tiny = dict(
        total_decisions=32,
        epoch_decisions=16,
        eval_decisions=1,
        final_eval_games=0,
        num_envs=2,
        rollout_decisions=4,
        max_episode_frames=80,
        frame_size=8,
        torso="dense",
    )
    notebook = nbformat.read(ROOT / "experiments" / "ablations.ipynb", as_version=4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    settings.source += f"\nBASE = BASE.override(**{json.dumps(tiny)})"
    settings.source += "\nTASK, SEEDS = TASK.override(total_frames=4000), (0, 1)"
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert sum("image/png" in data for data in shown) == 4
    assert any("<video" in data.get("text/html", "") for data in shown)
    assert runs.load(tmp_path).runs["status"].tolist() == ["finished"] * 9


def test_dopamines_scores_stand_only_beside_runs_of_its_protocol(tmp_path):
    def drawn(folder, source):
        axes = figures.learning_curves(runs.load(tmp_path / folder), "Alien", source).axes[1]
        return {x.get_label().split(":")[0]: x.get_xydata().tolist() for x in axes.lines[1:]}

    write_run(tmp_path / "sticky", sticky_actions=0.25)
    write_run(tmp_path / "plain")
    assert drawn("sticky", True)["IQN"] == [[1e7, 1702]] and not drawn("plain", True)
    rows = [
        dict(Iteration=0, Value=value, Agent=agent)
        for agent, value in (("Rainbow", 1), ("Rainbow", 3), ("C51", 9))
    ]
    (tmp_path / "alien.json").write_text(json.dumps(rows))
    assert drawn("sticky", str(tmp_path)) == {"Rainbow": [[1e6, 2]]}
