"""A baseline notices an edit to what a user's metric depends on, and no other edit."""

import importlib
import json
import linecache
import sys
from pathlib import Path

import pytest

from agent_evals import Metric, UsageError, compare, evaluate, load_run, metric
from agent_evals.runtime import user_files

from helpers import cli

CASES = [{"id": name, "input": name} for name in "ab"]
HEAD = """
import json, logging, os, re, subprocess
from collections import UserList
from functools import cache
from pathlib import Path
from agent_evals import Metric, metric
import shared

HERE = Path(__file__).parent
FOLDER = os.path.dirname(__file__)
PROMPT = "Be kind."
log = logging.getLogger("checks")

def read(name):
    return (HERE / name).read_text()

def agent(text):
    return PROMPT + shared.PROMPT + read("prompt.txt")
"""
FILES = {
    "shared.py": """
PROMPT = "Be kind."
LIMIT = 400
class Settings:
    def __init__(self):
        self.prompt, self.limit = "Be kind.", 400
settings, CONFIG = Settings(), {"prompt": "Be kind.", "limit": 400}
def limit():
    return 400
""",
    "late.py": 'PROMPT = "Be kind."\nLIMIT = 400\n',
    "prompt.txt": "Be kind.",
    "limit.txt": "400",
}
# What each kind defines, and how the metric gets its limit.
USES = {
    "a helper": ("def limit():\n    return 400", "limit()"),
    "a constant": ("LIMIT = 400", "LIMIT"),
    "an imported constant": ("from shared import LIMIT", "LIMIT"),
    "another module's helper": ("", "shared.limit()"),
    "an attribute": ("", "shared.settings.limit"),
    "a key": ("", "shared.CONFIG['limit']"),
    "a late import": ("def limit():\n    import late\n    return late.LIMIT", "limit()"),
    "a table of functions": ("RULES = []\n@RULES.append\ndef a():\n    return 400", "RULES[0]()"),
    "a class": ("class Rule:\n    def limit(self):\n        return 400", "Rule().limit()"),
    "a library's object": ("LIMITS = UserList([400])", "LIMITS[0]"),
    "a file read at import": ("LIMIT = int(read('limit.txt'))", "LIMIT"),
    "a file in a library's object": ("LIMITS = UserList([read('limit.txt')])", "int(LIMITS[0])"),
    "a file read in scoring": ("", "int(read('limit.txt'))"),
    "a file by its folder": ("", "int(Path(FOLDER, 'limit.txt').read_text())"),
    "a cached file": ("@cache\ndef limit():\n    return int(read('limit.txt'))", "limit()"),
    "with state": (
        "CALLS, SEEN = 0, []\ndef limit():\n    global CALLS\n    CALLS += 1\n"
        "    SEEN.append(CALLS)\n    log.debug('asked')\n    return 400",
        "limit()",
    ),
}
FUNCTION = "@metric\ndef brief(sample):\n    return len(sample.trace.output) < {}\n"
CLASS = """class Brief(Metric):
    def score(self, sample):
        return len(sample.trace.output) < {}
brief = Brief()
"""
RUBRIC = {"rubric": {"dimensions": {"a": {"metric": "checks.py:brief", "weight": 1}}}}


@pytest.fixture
def project(monkeypatch, tmp_path):
    """Gives a function that writes the project to a new folder, as another checkout is."""

    def forget():
        for name in ("checks", "shared", "late"):
            sys.modules.pop(name, None)

    def write(code, old="", new=""):
        forget()
        (folder := tmp_path / f"copy-{len(list(tmp_path.glob('copy-*')))}").mkdir()
        for name, text in {**FILES, "checks.py": HEAD + code}.items():
            (folder / name).write_text(text.replace(old, new))
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)

    yield write
    forget()


def run(spec="checks.py:brief", **options):
    return evaluate("checks.py:agent", CASES, [spec], **options)


def is_compared(a, b):
    warnings = compare(a, b).warnings
    assert all("`version=`" in each for each in warnings)
    return not warnings


@pytest.mark.parametrize(
    ("kind", "form", "spec"),
    [(kind, FUNCTION, "checks.py:brief") for kind in USES]
    + [
        (kind, form, spec)
        for kind in ("a helper", "a constant", "a file read in scoring")
        for form, spec in [(CLASS, "checks.py:brief"), (CLASS, RUBRIC), (FUNCTION, RUBRIC)]
    ],
    ids=lambda value: value if value in list(USES) else str(value)[:6],
)
def test_an_edit_to_what_a_metric_uses_counts_and_one_to_the_prompt_does_not(
    project, kind, form, spec
):
    code = f"{USES[kind][0]}\n{form.format(USES[kind][1])}"
    project(code)
    before, again = run(spec), run(spec)
    assert before.summary.verdict == "pass"
    assert is_compared(before, again)
    project(code.replace(") < ", ")<").replace("sample):", "sample):  # short\n"), "kind", "brief")
    assert is_compared(before, run(spec))
    project(code, "400", "9000")
    assert not is_compared(before, run(spec))


@pytest.mark.parametrize(
    "code",
    [
        "LIMIT = int(read('limit.txt'))\n" + FUNCTION.format("LIMIT"),
        CLASS.format("self._limit").replace(":\n", ":\n    _limit = int(read('limit.txt'))\n", 1),
    ],
    ids=["function", "class"],
)
def test_a_file_that_was_read_before_we_watched_counts(project, code):
    runs = []
    for edit in [(), ("kind", "brief"), ("400", "9000")]:
        project(code, *edit)
        runs.append(run(importlib.import_module("checks").brief))
    assert [is_compared(runs[0], each) for each in runs[1:]] == [True, False]


@pytest.mark.parametrize(
    "form",
    [
        FUNCTION.replace("@metric", "@metric(version=1)"),
        CLASS.replace(":\n", ":\n    version = 1\n", 1),
    ],
    ids=["function", "class"],
)
def test_a_version_stands_for_all_of_the_code(project, form):
    code = "def limit():\n    return 400\n" + form.format("limit() + int(read('limit.txt'))")
    project(code)
    before = run()
    project(code, "400", "9000")
    assert is_compared(before, run())
    project(code.replace("=1", "=2").replace("= 1", "= 2"))
    assert compare(before, run()).warnings


def test_a_baseline_file_holds_the_code_and_the_gate_does_not_pass(project):
    code = FUNCTION.format("int(read('limit.txt')) + shared.LIMIT")
    project(code)
    cli("baseline", run().path, "-o", baseline := Path("baseline.json").resolve())
    project(code, "kind", "brief")
    assert run(baseline=baseline).summary.verdict == "pass"
    for name, part in [("limit.txt", "`limit.txt`"), ("shared.py", "shared.LIMIT")]:
        project(code)
        Path(name).write_text(FILES[name].replace("400", "9000"))
        summary = run(baseline=baseline).summary
        assert (summary.verdict, part in summary.gates[-1].reason) == ("inconclusive", True)


def test_a_file_that_the_agent_has_made_is_no_part_of_the_metric(project):
    code = (
        "def agent(text):\n    subprocess.run('echo Be kind >out', shell=True)\n    return text\n"
    )
    code += FUNCTION.format("len(read('out'))")
    project(code)
    before = run()
    project(code, "kind", "brief")
    assert is_compared(before, run())


def test_a_notebooks_helper_and_constant_count(monkeypatch):
    names = {"__name__": "__main__", "metric": metric, "Metric": Metric}

    def cell(text):
        name = f"<cell-{len(linecache.cache)}>"
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), names)
        return "brief" in names and evaluate(str.upper, CASES, [names["brief"]])

    cell("LIMIT = 400\ndef limit():\n    return LIMIT\n")
    before = cell(FUNCTION.format("limit()"))
    assert is_compared(before, cell("PROMPT = 'Be brief.'\n"))
    assert not is_compared(before, cell("LIMIT = 9\n"))
    assert not is_compared(before, cell("LIMIT = 400\ndef limit():\n    return LIMIT + 1\n"))


def test_two_lambdas_in_one_line_are_told_apart():
    a, b, c = (metric(f, name="m") for f in (lambda s: True, lambda s: False, lambda s: True))
    first, second, third = (evaluate(str.upper, CASES, [each]) for each in (a, b, c))
    assert [is_compared(first, second), is_compared(first, third)] == [False, True]


def test_a_metric_object_does_not_resume_after_a_global_of_it_was_changed(project):
    project("limits = [400]\n" + FUNCTION.format("limits[0]"))
    checks = importlib.import_module("checks")
    for _ in range(2):
        assert run(checks.brief, out="run", resume=True).summary.passed == 2
    checks.limits[0] = 1
    with pytest.raises(UsageError, match="the brief metric"):
        run(checks.brief, out="run", resume=True)


def test_a_resumed_run_and_merged_shards_keep_the_files_of_a_metric(project):
    code = FUNCTION.format("int(read('limit.txt')) if sample.case.id == 'b' else 99")
    project(code)
    Path("cases.json").write_text(json.dumps(CASES))
    suite = {"agent": "checks.py:agent", "dataset": "cases.json", "metrics": ["checks.py:brief"]}
    Path("suite.yaml").write_text(json.dumps(suite))
    for number in "12":
        cli("run", "suite.yaml", "--shard", f"{number}/2", "--out", number)
    cli("merge", "1", "2", "--out", "whole")
    run(out="run")
    user_files.readers.clear()
    earlier = [load_run(Path("whole").resolve()), run(out="run", resume=True)]
    project(code, "400", "9000")
    later = run()
    assert not any(is_compared(each, later) for each in earlier)
