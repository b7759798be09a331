"""The manual's code runs, beside the files of `agent-evals init`, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from agent_evals import Dataset
from agent_evals.runner.suite import Suite

from helpers import ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.fixture
def starter(monkeypatch):
    shutil.copytree(ROOT / "agent_evals/cli/starter", ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "agent", raising=False)
    yield
    sys.modules.pop("agent", None)


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code, starter):
    names = {"__name__": "manual"}
    exec(code, names)
    for name, value in names.items():
        if name.startswith("test_"):
            value()


@pytest.mark.parametrize("code", blocks("json"))
def test_a_case_loads(code):
    Path("case.json").write_text(f"[{code}]")
    assert len(Dataset.load("case.json")) == 1


@pytest.mark.parametrize("code", blocks("yaml"))
def test_a_part_of_a_suite_loads(code, starter):
    part = yaml.safe_load(code)
    if isinstance(part, list) or "rules" in part:
        part = {"metrics": part if isinstance(part, list) else [{"rules": part}]}
    Path("part.yaml").write_text(yaml.safe_dump({"dataset": "cases.jsonl", **part}))
    assert Suite.load(Path("part.yaml")).content.model_fields_set >= part.keys()


@pytest.mark.slow
def test_the_commands_of_the_readme_and_of_sharding():
    text = (ROOT / "README.md").read_text() + (ROOT / "docs/runs.md").read_text()
    commands = re.findall(r"^agent-evals (.*)", text, re.M)
    assert len(commands) == 6
    for command in commands:
        done = cli(*shlex.split(command, comments=True))
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("docs/guides/*.md"))], ids=lambda page: page.stem
)
def test_links(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], link
