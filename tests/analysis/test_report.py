import csv
import html.parser
import json
import os

import nbclient
import nbformat
import pytest

from dar_jax import Run, UserError
from dar_jax.analysis import figures, report, runs, tables
from tests.analysis.folders import write_run
from tests.support import ROOT

ODD = "=1+1 <script>é & $x_1^%"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("mes résultats")
    write_run(root / ODD, scores=(0, 100, 50))
    write_run(root / "deep" / "b", scores=(0, 200, 300), seed=1)
    write_run(root / "sticky", scores=(0, 1, 7), seed=2, sticky_actions=0.25)
    write_run(root / "longer", scores=(0, 1, 2, 9), seed=3, total_decisions=300)
    write_run(root / "partial", scores=(0, 9000), seed=4)
    write_run(root / "empty", scores=(), seed=5)
    write_run(root / "rarely", scores=(0, 1, 11), seed=6, eval_decisions=5)
    write_run(root / "a3c", "dfa3c", scores=(0, 80, 40))
    write_run(root / "dqn", "dqn", scores=(0, 150, 0), hidden_units=1024)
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
    assert sorted(zip(ours["Ours"], ours["Runs"], strict=True)) == [
        ("-", "partial at 0 decisions"),
        ("11.0", "1"),
        ("200.0 (100.0 to 300.0)", "2"),
        ("7.0", "1"),
        ("9,000.0", "partial at 100 decisions"),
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
    assert table.query("Published == '2,085.0'")["Ours"].tolist() == ["150.0"]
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
    assert [0, 150, 175] in [line.get_ydata().tolist() for line in by_decisions.lines]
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
    assert {"curves-Alien.pdf", "repeats-Alien.png", "figure5-Qbert.png", "table1.tex"} <= set(
        files
    )
    assert all((first / name).read_bytes() == (second / name).read_bytes() for name in files)
    page = Page((first / "index.html").read_text("utf-8"))
    assert "script" not in page.tags and ODD in page.texts
    assert all(link.startswith(("data:", "#")) for link in page.links)
    with (first / "results.csv").open(encoding="utf-8") as file:
        assert {row["run"]: row["score"] for row in csv.DictReader(file)}["'" + ODD] == "100.0"
    escaped = r"=1+1 \textless{}script\textgreater{}é \& \$x\_1\textasciicircum{}\% &"
    assert escaped in (first / "runs.tex").read_text("utf-8")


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
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert sum("image/png" in data for data in shown) == 3
    assert any("<video" in data.get("text/html", "") for data in shown)
    assert runs.load(tmp_path).runs["status"].tolist() == ["finished"] * 5
