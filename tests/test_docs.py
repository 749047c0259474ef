import importlib.util
import re
import sys

import pytest

import dar_jax
import experiments
from tests.support import ROOT, TOY_REPLAY, run, toy

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def check(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    for name, flags in re.findall(r"(?:experiments\.|run\.sh |`)(\w+)((?: --\w+=[\w.,-]+)+)", text):
        if name in experiments.names() and not re.search("=([A-Z]+|gymnasium)( |$)", flags):
            experiments.find(name).override(
                **{
                    k: v
                    for k, v in re.findall(r"--(\w+)=(\S+)", flags)
                    if k not in ("seeds", "workdir")
                }
            ).check()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_training_commands_parse(page):
    check(page)


@pytest.mark.parametrize("text", ["[a](nowhere.md)", "# Here\n[a](#there)", "`dqn --game=Nope`"])
def test_a_broken_page_is_caught(text, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises((AssertionError, dar_jax.UserError)):
        check(tmp_path / "page.md")


def test_the_example_of_a_new_agent_trains(tmp_path, monkeypatch):
    code, *_ = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text()
    )
    (tmp_path / "double.py").write_text(code)
    spec = importlib.util.spec_from_file_location("double", tmp_path / "double.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "double", module)
    spec.loader.exec_module(module)
    run = dar_jax.train(toy(module.DoubleSettings(**TOY_REPLAY)), tmp_path / "run", quiet=True)
    assert run.rows()[-1]["updates"] == 175 and run.rows()[-1]["td_error"] > 0
    assert isinstance(run.config.experiment.agent, module.DoubleSettings)


def test_the_example_of_an_environment_is_learned(tmp_path):
    page = (ROOT / "docs" / "tasks.md").read_text()
    (tmp_path / "ramp.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    result = run(*re.search(r"python -m (.*:Ramp-v0.*)", page)[1].split(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert dar_jax.Run(*(tmp_path / "runs").iterdir()).rows()[-1]["final_score"] == 1
