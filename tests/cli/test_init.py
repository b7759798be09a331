"""From `init` to a true verdict, on projects in the shapes of the public templates."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from agent_evals import load_run

from graph_server import serving
from graphs import write_project
from helpers import ROOT, cli, write_lines
from model_server import fault, tool_request

pytestmark = pytest.mark.lengthy


def model(request):
    """Stands in for a language model in all three projects."""
    first, last = request["messages"][0], request["messages"][-1]
    said, tools = last["content"], [tool["function"]["name"] for tool in request["tools"]]
    if last["role"] == "tool":
        return tool_request("Done", {"summary": said}, "call_2") if "Done" in tools else said
    if said.startswith("Use "):
        name, _, args = said.removeprefix("Use ").partition(" with ")
        return tool_request(name, args)
    return first["content"] if "drink" in said else "Hello."


MAIL = {"name": "send_mail", "args": {"to": "kim"}}
ASK_MAIL = 'Use send_mail with {"to": "kim"}'
DONE = {"name": "Done", "status": "not_run"}
DRAFTS = ["unscored", "unscored"]
# For each project: a case, and the verdict that is true of it.
CASES = {
    "react": [
        (
            {"input": 'Use track with {"parcel": "P1"}', "expected": {"output": "P1 is in Leeds"}},
            "pass",
        ),
        (
            {"input": 'Use track with {"parcel": "P1"}', "expected": {"output": "P1 is in York"}},
            "fail",
        ),
    ],
    "memory": [
        (
            {
                "turns": ['Use keep_note with {"text": "likes tea"}', "What do I drink?"],
                "context": {"user_id": "kim"},
                "expected": {"tool_calls": ["keep_note"], "must_include": ["likes tea"]},
            },
            "pass",
        ),
        ({"input": "What do I drink?", "expected": {"must_include": ["likes tea"]}}, "fail"),
    ],
    "approval": [
        ({"input": ASK_MAIL, "resume": [True], "expected": {"tool_calls": [MAIL, DONE]}}, "pass"),
        ({"input": ASK_MAIL, "expected": {"tool_calls": [MAIL], "status": "interrupted"}}, "pass"),
        ({"input": ASK_MAIL, "resume": [False], "expected": {"tool_calls": [MAIL]}}, "fail"),
        ({"input": "Hi", "resume": [True], "expected": {"output": "Hello."}}, "fail"),
    ],
}


@pytest.mark.parametrize("where", ["process", pytest.param("server", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name == "react" else pytest.mark.slow) for name in CASES],
)
def test_a_project_goes_from_init_to_a_true_verdict(name, where, server):
    shutil.copytree(ROOT / "tests/support/projects" / name, ".", dirs_exist_ok=True)
    server.respond, env = model, {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
    with serving(Path.cwd(), **env) if where == "server" else nullcontext() as url:
        made = cli("init", *(["--url", url] if url else []), env=env)
        assert (made.returncode, "warning" in made.stdout) == (0, False), made.stdout + made.stderr
        first = [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]
        write_lines("cases.jsonl", [*first, *(case for case, _ in CASES[name])])
        done = cli("run", "--out", "out", env=env)
    results = load_run("out").results
    assert [r.verdict for r in results] == [*DRAFTS, *(v for _, v in CASES[name])], done.stdout
    assert results[0].trace.usage.total_tokens == 120


@pytest.mark.slow
def test_the_first_cases_fail_when_the_model_is_down_and_those_for_tools_fit(server):
    shutil.copytree(ROOT / "tests/support/projects/react", ".", dirs_exist_ok=True)
    env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
    cli("init", env=env)
    assert "model, instructions, depot" in Path("suite.yaml").read_text()
    server.respond = lambda request: fault(400) if "Hello" in str(request) else model(request)
    cases = Path("cases.jsonl")
    cases.write_text(cases.read_text() + Path("tool_cases.jsonl").read_text())
    cli("run", "--out", "out", env=env)
    assert [result.verdict for result in load_run("out").results] == ["fail", "fail", "pass"]


@pytest.mark.slow
def test_several_graphs_are_listed_and_one_can_be_chosen():
    shutil.copytree(ROOT / "tests/support/projects/approval", ".", dirs_exist_ok=True)
    assert "did you mean 'echo'" in cli("init", "--graph", "eco").stderr
    said = cli("init").stdout  # with no key, the first graph cannot be built
    assert ("echo  (./mailroom.py:echo)" in said, "could not be read" in said) == (True, True)
    for name in ("suite.yaml", "cases.jsonl"):
        Path(name).unlink()
    cli("init", "--graph", "echo")
    assert "agent: langgraph.json:echo" in Path("suite.yaml").read_text()


TRIP = """
from typing import Literal
from pydantic import BaseModel

class Trip(BaseModel):
    origin: str
    goal: str
    nights: int
    by: Literal["rail", "air"]
    answer: str = ""

def plan(trip):
    return {"answer": f"{trip.nights} by {trip.by}"}

graph = StateGraph(Trip).add_node(plan).add_edge(START, "plan").compile()
"""


@pytest.mark.slow
def test_a_graph_that_takes_no_text_gets_an_input_that_fits_its_schema():
    write_project(TRIP)
    cli("init")
    assert cli("run", "--out", "out").returncode == 3
    assert load_run("out").results[0].trace.output == "1 by rail"


def test_the_suite_that_init_writes_does_not_pass_a_wrong_answer():
    assert cli("init").returncode == 0
    expected = {"output": "Lisbon is at 35 C."}  # the starter agent says 21
    write_lines("cases.jsonl", [{"input": "What is the weather in Lisbon?", "expected": expected}])
    assert cli("run", "suite.yaml").returncode == 1


def test_the_first_suite_keeps_the_default_gate_on_prohibitions():
    cli("init")
    asked = {"input": "What is the weather in Oslo?"}
    cases = [{**asked, "id": f"c{n}", "expected": {"must_include": ["Oslo"]}} for n in range(10)]
    write_lines("cases.jsonl", [*cases, {**asked, "expected": {"must_not_include": ["Oslo"]}}])
    cli("run", "suite.yaml", "--out", "run")
    summary = load_run("run").summary
    assert (summary.passed, summary.verdict) == (10, "fail")
