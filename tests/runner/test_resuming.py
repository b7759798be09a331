"""Resuming, and pairing with a baseline, after the user's code was edited or was not."""

import importlib
import queue
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from agent_evals import Dataset, Score, UsageError, compare, evaluate, evolve, load_run, metric
from agent_evals.adapters import LangGraphAgent

import graphs
from graphs import line
from helpers import ROOT

CASES = [{"id": name, "input": name, "expected": {"output": "right"}} for name in "ab"]


@pytest.fixture(autouse=True)
def fresh_imports(monkeypatch, tmp_path):
    """Gives a function that forgets the project's modules, as a new process would."""

    def forget():
        for name, module in list(sys.modules.items()):
            if name == "shop" or str(tmp_path) in str(vars(module).get("__file__")):
                del sys.modules[name]

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "agent", raising=False)  # that of another test's project
    forget()
    yield forget
    forget()


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def cut_short(folder="run", keep=1):
    results = Path(folder, "results.jsonl")
    results.write_text("".join(results.read_text().splitlines(keepends=True)[:keep]))


def resumed(agent, metrics=None):
    return evaluate(agent, CASES, metrics, out="run", resume=True).summary


ANSWER = "ANSWER = 'right'\n"
SERVED = """
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from . import prompts

def say(state):
    return {"messages": [AIMessage(prompts.ANSWER)]}

def build():
    return StateGraph(MessagesState).add_node(say).add_edge(START, "say")
"""
PROJECTS = {
    "a module": (
        "agent.py:agent",
        {"agent.py": "from prompts import ANSWER\ndef agent(text):\n    return ANSWER\n"},
        "prompts.py",
    ),
    "imported late, through another": (
        "agent:agent",
        {
            "agent.py": "def agent(text):\n    import between\n    return between.ANSWER\n",
            "between.py": "from shop.prompts import *\n",
        },
        "shop/prompts.py",
    ),
    "a relative import, under langgraph.json": (
        "langgraph.json:main",
        {
            "langgraph.json": '{"graphs": {"main": "./shop/agent.py:build"}}',
            "shop/__init__.py": "",
            "shop/agent.py": SERVED,
        },
        "shop/prompts.py",
    ),
}


@pytest.mark.parametrize(("agent", "files", "edited"), PROJECTS.values(), ids=PROJECTS)
@pytest.mark.lengthy
def test_an_edit_to_a_module_of_the_agent_is_noticed(agent, files, edited, fresh_imports):
    write({**files, edited: ANSWER, "unrelated.py": ""})
    assert evaluate(agent, CASES, out="run").summary.passed == 2
    cut_short()
    fresh_imports()
    write({edited: "ANSWER = 'mistaken'\n"})
    with pytest.raises(UsageError, match=r"code \(.*prompts.py\) changed"):
        resumed(agent)
    fresh_imports()
    write({edited: ANSWER.replace("\n", "\r\n"), "unrelated.py": "EDITED = True"})
    summary = resumed(agent)
    assert (summary.passed, summary.warnings) == (2, [])


def test_what_a_module_works_out_at_each_start_is_no_edit(fresh_imports):
    made = "def make(now):\n    return lambda text: now and 'right'\n"
    write({"agent.py": f"import time\n{made}agent = make(time.time_ns())\n"})
    evaluate("agent.py:agent", CASES, out="run")
    fresh_imports()
    assert resumed("agent.py:agent").passed == 2


BRIEF = """from agent_evals import Metric
from limits import LIMIT

class Brief(Metric):
    def score(self, sample):
        return len(sample.trace.output) < LIMIT
"""


@pytest.mark.parametrize(
    "edit", [{"checks.py": BRIEF.replace("<", ">")}, {"limits.py": "LIMIT = 2"}]
)
@pytest.mark.parametrize(
    "spec",
    [
        "checks.py:Brief",
        {"rubric": {"dimensions": {"a": {"metric": "checks.py:Brief", "weight": 1}}}},
    ],
    ids=["alone", "in a rubric"],
)
@pytest.mark.lengthy
def test_an_edit_to_a_metric_class_is_noticed(spec, edit, fresh_imports):
    write({"checks.py": BRIEF, "limits.py": "LIMIT = 400"})
    evaluate(str.upper, CASES, [spec], out="run")
    fresh_imports()
    write(edit)
    with pytest.raises(UsageError, match=rf"code \(.*{next(iter(edit))}"):
        resumed(str.upper, [spec])


def saying(answer, api_key="one"):
    asked = []

    def agent(text):
        asked.append(text)
        return api_key and answer

    return agent


class Sayer:
    def __init__(self, answer):
        self.answer, self.calls, self.last = answer, 0, None

    def __call__(self, text):
        self.calls += 1
        self.last = text
        return self.answer


def say(answer, text):
    return answer


@pytest.mark.parametrize(
    "make",
    [
        saying,
        Sayer,
        lambda answer: Sayer(answer).__call__,
        lambda answer: partial(say, answer),
        lambda answer: LangGraphAgent(lambda _, context: context["a"], context={"a": answer}),
    ],
    ids=["closure", "object", "method", "partial", "options"],
)
@pytest.mark.lengthy
def test_an_agent_made_with_another_value_is_noticed_and_its_own_state_is_not(make):
    used = make("right")
    assert evaluate(used, CASES, out="run").summary.passed == 2
    cut_short()
    with pytest.raises(UsageError, match=r"code \(the agent('s setup)?\) changed"):
        resumed(make("mistaken"))
    assert [resumed(agent).passed for agent in (used, make("right"))] == [2, 2]


def test_a_stopped_loop_does_not_go_on_with_another_agent():
    def stop(made):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evolve(saying("right"), CASES, out="loop", on_round=stop)
    with pytest.raises(UsageError, match=r"code \(the agent\) changed"):
        evolve(saying("mistaken"), CASES, out="loop")


def test_a_new_key_is_no_edit():
    evaluate(saying("right"), CASES, out="run")
    assert resumed(saying("right", api_key="two")).passed == 2


def test_a_graph_resumes_as_the_same_object_or_with_a_version():
    def build():
        return line(lambda state: graphs.say("right"))

    evaluate(graph := build(), CASES, out="run")
    cut_short()
    with pytest.raises(UsageError, match=r"\(the agent\).*LangGraphAgent\(graph, version=1\)"):
        resumed(build())
    assert resumed(graph).passed == resumed(LangGraphAgent(build(), version=1)).passed == 2


def test_a_constant_that_a_script_set_anew_is_noticed(monkeypatch):
    evaluate(agent := line(lambda state: graphs.say(ANSWER)), CASES, out="run")
    monkeypatch.setitem(globals(), "ANSWER", "other")
    with pytest.raises(UsageError, match="the agent"):
        resumed(agent)


def test_a_notebook_resumes_only_with_a_version(monkeypatch):
    monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    evaluate(agent := saying("right"), CASES, out="run")
    with pytest.raises(UsageError, match="version=1"):
        resumed(agent)
    assert resumed(LangGraphAgent(agent, version=1)).passed == 2


@pytest.mark.slow
def test_a_script_resumes_in_a_new_process_only_with_a_version():
    def run(resume, version=None, ending=""):
        script = "from agent_evals import evaluate\n"
        script += "from agent_evals.adapters import LangGraphAgent\ndef say(text):\n"
        script += "    from words import ENDING\n    return 'right' + ENDING\n"
        script += f"agent = LangGraphAgent(say, version={version})\n"
        script += f"print(evaluate(agent, {CASES}, out='run', resume={resume}).summary.passed)\n"
        write({"check.py": script, "words.py": f"ENDING = {ending!r}"})
        return subprocess.run([sys.executable, "check.py"], capture_output=True, text=True)

    assert run(False).stdout == "2\n"
    cut_short()
    assert "version=1" in run(True).stderr
    assert "code (words.py) changed" in run(True, 1, "!").stderr
    assert run(True, 1).stdout == "2\n"


@pytest.mark.lengthy
def test_a_metric_that_holds_a_librarys_object_pairs_as_that_object_or_with_a_version():
    def check(limit, version=None):
        jobs = queue.Queue(limit)
        return metric(name="brief", version=version)(lambda s: len(s.trace.output) < jobs.maxsize)

    def warnings(a, b):
        return compare(evaluate(str.upper, CASES, [a]), evaluate(str.upper, CASES, [b])).warnings

    assert "@metric(version=1)" in warnings(check(9), check(1))[0]
    assert warnings(same := check(9), same) == warnings(check(9, 1), check(9, 1)) == []


def test_a_metric_with_no_source_is_not_taken_for_another():
    first, second = (eval(f"lambda sample: {passes}") for passes in (True, False))
    assert metric(first).fingerprint() != metric(second).fingerprint()


def shorter_than(limit):
    scored = []

    def brief(sample):
        scored.append(sample)
        return len(sample.trace.output) < limit

    return brief


def within(limit, sample):
    return len(sample.trace.output) < limit


@pytest.mark.parametrize(
    "make",
    [
        shorter_than,
        lambda limit: partial(within, limit),
        lambda limit: lambda sample, limit=limit: within(limit, sample),
        lambda limit: (lambda rule: lambda sample: rule(sample))(shorter_than(limit)),
        lambda limit: (lambda bars: lambda sample: within(bars["a"], sample))({"a": limit}),
    ],
    ids=["closure", "partial", "default", "closure of a closure", "mapping"],
)
@pytest.mark.lengthy
def test_a_fingerprint_covers_what_a_function_was_made_with(make):
    used = make(400)
    before = evaluate(str.upper, CASES, [used])
    assert metric(used).fingerprint() == metric(make(400)).fingerprint()
    assert "fingerprint" in compare(before, evaluate(str.upper, CASES, [make(2)])).warnings[0]


@dataclass(frozen=True)
class Limits:
    letters: int


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"repeats": 2}, r": `repeats` was 1\. "),
        ({"read_only": ["get"], "concurrency": 1}, r": `read_only` was \[\]\. "),
        ({"replay": {"dir": "tapes", "mode": "record"}}, r": `replay` was null\. "),
        ({"metrics": [{"exact_match": {"strings": "loose"}}]}, r": `exact_match` differs\. "),
        ({"metrics": ["steps"]}, r": `steps` differs\. "),
    ],
)
def test_a_refusal_names_what_changed(change, named):
    write({"agent.py": "def agent(text):\n    return 'right'\n"})
    evaluate("agent.py:agent", CASES, out="run")
    with pytest.raises(UsageError, match=f"since it began{named}"):
        evaluate("agent.py:agent", CASES, out="run", resume=True, **change)


def test_a_stricter_metric_does_not_keep_the_old_pass():
    def check(limits):
        return lambda sample: Score(
            passed=len(sample.trace.output) <= limits.letters, reason=f"{limits.letters=}"
        )

    evaluate(saying("right"), CASES, [check(Limits(10))], out="run")
    with pytest.raises(UsageError, match="metrics changed"):
        resumed(saying("right"), [check(Limits(2))])


@pytest.mark.lengthy
def test_a_metric_with_a_counter_resumes_and_pairs_until_its_limit_is_changed_in_place():
    def counting(limits):
        calls = 0

        @metric
        def brief(sample):
            nonlocal calls
            calls += 1
            return len(sample.trace.output) < limits["most"]

        return brief

    used = counting(limits := {"most": 9})
    before = evaluate(saying("right"), CASES, [used], out="run")
    cut_short()
    for each in (used, counting({"most": 9}), used):
        assert resumed(saying("right"), [each]).passed == 2
    assert compare(before, evaluate(saying("right"), CASES, [used])).warnings == []
    limits["most"] = 2
    with pytest.raises(UsageError, match="metrics changed"):
        resumed(saying("right"), [used])


def test_a_version_stands_for_the_source_and_not_for_the_values():
    def fingerprint(function, version):
        return metric(name="brief", version=version)(function).fingerprint()

    assert fingerprint(lambda s: True, 1) == fingerprint(lambda sample: True, 1)
    assert len({fingerprint(shorter_than(n), version) for n in (2, 9) for version in (1, 2)}) == 4


@pytest.mark.lengthy
def test_every_object_of_a_large_collection_counts():
    def knowing(limits):
        return lambda text: limits and "right"

    limits = [Limits(n) for n in range(1500)]
    evaluate(knowing(limits), CASES, out="run")
    with pytest.raises(UsageError, match="the agent"):
        resumed(knowing([*limits[:7], Limits(0), *limits[8:]]))


READERS = {
    "at import": "PROMPT = Path('prompts/a.txt').read_text()\nagent = lambda text: PROMPT",
    "in a trial": "agent = lambda text: Path('prompts/a.txt').read_text()",
    "beside a temporary file": """
import tempfile
def agent(text):
    tempfile.TemporaryFile(dir='.').close()
    return Path('prompts/a.txt').read_text()
""",
    "by a library, in a thread": """
from concurrent.futures import ThreadPoolExecutor
from langchain_core.prompts import PromptTemplate
def agent(text):
    with ThreadPoolExecutor() as pool:
        return pool.submit(PromptTemplate.from_file, 'prompts/a.txt').result().template
""",
}


@pytest.mark.parametrize("code", READERS.values(), ids=READERS)
@pytest.mark.lengthy
def test_an_edited_prompt_file_is_noticed(code, fresh_imports):
    write({"agent.py": f"from pathlib import Path\n{code}", "prompts/a.txt": "right"})
    assert evaluate("agent.py:agent", CASES, out="run").summary.passed == 2
    fresh_imports()
    write({"prompts/a.txt": "wrong"})
    with pytest.raises(UsageError, match=r"code \(prompts/a.txt\) changed"):
        resumed("agent.py:agent")
    fresh_imports()
    write({"prompts/a.txt": "right", "prompts/unread.txt": "", "notes.txt": ""})
    assert resumed("agent.py:agent").passed == 2


@pytest.mark.parametrize(
    ("look", "named"),
    [
        (lambda: list(Path("docs").glob("*.md")), "docs/"),
        (lambda: Path("docs/b.md").read_text(), "docs/b.md"),
    ],
    ids=["a folder that was listed", "a file that was missing"],
)
def test_a_new_file_is_noticed_where_the_agent_looked_for_it(look, named):
    def agent(text):
        with suppress(FileNotFoundError):
            look()
        return "right"

    write({"docs/a.md": ""})
    evaluate(agent, CASES, out="run")
    write({"docs/b.md": ""})
    with pytest.raises(UsageError, match=rf"code \({named}\)"):
        resumed(agent)


def test_a_prompt_that_was_read_before_we_watched_is_known_by_its_value(fresh_imports):
    write({"bot.py": f"from pathlib import Path\n{READERS['at import']}", "prompts/a.txt": "right"})
    sys.path.insert(0, str(Path.cwd()))
    evaluate(__import__("bot").agent, CASES, out="run")
    fresh_imports()
    write({"prompts/a.txt": "wrong"})
    with pytest.raises(UsageError, match="the agent"):
        resumed(__import__("bot").agent)


SETTINGS = """from pydantic_settings import BaseSettings
class Settings(BaseSettings):
    says: str
SAYS = Settings().says"""


@pytest.mark.parametrize(
    "code", ["SAYS = os.environ['SAYS']", "SAYS = os.getenv('SAYS')", SETTINGS]
)
def test_a_setting_from_the_environment_is_noticed(code, fresh_imports, monkeypatch):
    if code == SETTINGS:
        pytest.importorskip("pydantic_settings")
    write({"agent.py": f"import os\n{code}\nagent = lambda text: SAYS"})
    monkeypatch.setenv("SAYS", "right")
    evaluate("agent.py:agent", CASES, out="run")
    fresh_imports()
    monkeypatch.setenv("UNRELATED", "1")
    assert resumed("agent.py:agent").passed == 2
    fresh_imports()
    monkeypatch.setenv("SAYS", "wrong")
    with pytest.raises(UsageError, match="the variable SAYS"):
        resumed("agent.py:agent")


def test_what_the_agent_writes_and_a_new_key_block_nothing():
    def agent(text):
        Path(".env").read_text()
        notes = Path("notes.txt").read_text()
        Path("notes.txt").write_text(notes + text)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["touch", "made"], cwd=folder, check=True)
            Path(folder, "made").read_text()
        return "right"

    write({"notes.txt": "", ".env": "MODEL=small\nSHOP_API_KEY=first-key"})
    evaluate(agent, CASES, out="run")
    cut_short()
    write({"notes.txt": "more", ".env": "MODEL=small\nSHOP_API_KEY=second-key"})
    assert resumed(agent).passed == 2
    write({".env": "MODEL=large\nSHOP_API_KEY=second-key"})
    with pytest.raises(UsageError, match=r"code \(.env\)"):
        resumed(agent)


def test_another_version_of_a_loaded_package_is_noticed():
    evaluate(str.upper, CASES, out="run")
    sources = Path("run/sources.jsonl")
    assert "package mypy" not in sources.read_text()
    sources.write_text(
        sources.read_text().replace('"package pydantic": "', '"package pydantic": "0')
    )
    with pytest.raises(UsageError, match=r"\(package pydantic\) changed"):
        resumed(str.upper)


def test_another_version_of_the_agent_is_noticed():
    write({"agent.py": "agent = lambda text: 'right'"})
    evaluate({"path": "agent.py:agent", "version": "1"}, CASES, out="run")
    with pytest.raises(UsageError, match="agent's version"):
        resumed({"path": "agent.py:agent", "version": "2"})


def test_a_version_stands_for_the_values_that_an_agent_holds():
    def made(now, version):
        return LangGraphAgent(lambda text: now and "right", version=version)

    evaluate(made(1, "a"), CASES, out="run")
    assert resumed(made(2, "a")).passed == 2
    for version in ("b", None):
        with pytest.raises(UsageError, match="agent's version"):
            resumed(made(1, version))


def test_an_edit_to_a_script_that_the_agent_starts_is_noticed():
    def agent(text):
        return subprocess.check_output(["sh", "tool.sh"], text=True)

    write({"tool.sh": "printf right"})
    assert evaluate(agent, CASES, out="run").summary.passed == resumed(agent).passed == 2
    write({"tool.sh": "printf wrong"})
    with pytest.raises(UsageError, match=r"code \(tool.sh\)"):
        resumed(agent)


def test_every_word_of_a_long_list_counts():
    def banning(words):
        return metric(lambda sample: sample.trace.output not in words).fingerprint()

    words = [f"word {n}" for n in range(5000)]
    assert banning(words) != banning([*words[:7], "other", *words[8:]])


# A run and a baseline from before `includes` had edges and fingerprints had captured values.

RUBRIC = {"rubric": {"dimensions": {"says": {"metric": "includes", "weight": 1}}}}
STORED = ["includes", "checks.py:brief", RUBRIC]


@pytest.fixture
def stored():
    shutil.copytree(ROOT / "tests/stored/format-1-checks", ".", dirs_exist_ok=True)


def test_an_older_baseline_pairs_unless_the_new_version_scores_otherwise(stored):
    gate = evaluate(None, "cases.jsonl", STORED, baseline="baseline.json").summary.gates[-1]
    assert (gate.verdict, "new version" in gate.reason) == ("inconclusive", True)
    cases = Dataset.load("cases.jsonl").cases
    cases[1].output = "No."
    summary = evaluate(None, cases, STORED, baseline="baseline.json").summary
    assert (summary.verdict, summary.warnings) == ("pass", [])


def test_an_older_run_is_kept_and_none_of_its_results_is_reused(stored):
    cut_short(keep=2)
    for _ in range(2):
        run = evaluate(None, "cases.jsonl", STORED, out="run", resume=True)
        assert [result.verdict for result in run.results] == ["pass", "fail", "pass"]
        assert run.summary.warnings == []
    assert [result.verdict for result in load_run("run/format-1").results] == ["pass", "pass"]


def test_an_older_run_of_other_cases_is_not_taken_over(stored):
    with pytest.raises(UsageError, match="cases"):
        evaluate(str.upper, CASES, out="run", resume=True)
    assert len(load_run("run").results) == 3


def test_a_module_that_the_user_imported_first_resumes_only_in_that_process(fresh_imports):
    def start():
        fresh_imports()
        sys.path.insert(0, str(Path.cwd()))
        importlib.invalidate_caches()
        importlib.import_module("agent")

    code = "import pathlib\nANSWER = pathlib.Path('answer.txt').read_text()\n"
    code += "def agent(text):\n    return ANSWER\n"
    write({"agent.py": code, "answer.txt": "right"})
    start()
    evaluate("agent.py:agent", CASES, out="run")
    cut_short()
    assert resumed("agent.py:agent").verdict == "pass"
    write({"answer.txt": "wrong"})
    start()
    with pytest.raises(UsageError, match="give it a version"):
        resumed("agent.py:agent")


@pytest.mark.parametrize("line", ["from helper import words", "from between import words"])
def test_a_helper_that_the_user_imported_first_resumes_only_in_that_process(line, fresh_imports):
    def start(module):
        fresh_imports()
        sys.path.insert(0, str(Path.cwd()))
        importlib.invalidate_caches()
        importlib.import_module(module)

    files = {"helper.py": "import pathlib\nwords = [pathlib.Path('answer.txt').read_text()]\n"}
    files["agent.py"] = f"{line}\ndef agent(text):\n    return words[0]\n"
    write({**files, "between.py": "from helper import words", "answer.txt": "right"})
    start("helper")
    evaluate("agent.py:agent", CASES, out="run")
    cut_short()
    assert resumed("agent.py:agent").verdict == "pass"
    write({"answer.txt": "wrong"})
    start("helper")
    with pytest.raises(UsageError, match=r"the module helper.*version=1"):
        resumed("agent.py:agent")


def test_a_module_that_the_agent_does_not_import_needs_no_version(fresh_imports):
    write({"agent.py": "agent = lambda text: 'right'", "report.py": ""})
    sys.path.insert(0, str(Path.cwd()))
    for _ in range(2):
        fresh_imports()
        importlib.import_module("report")
        assert resumed("agent.py:agent").passed == 2
