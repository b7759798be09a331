"""What `init` finds in projects of several shapes, and what it asks in a terminal."""

import io
import json
import sys
from pathlib import Path

import pytest
import yaml

from agent_evals import UsageError, load_run
from agent_evals.adapters.kinds.service_replies import Body
from agent_evals.cli.draft_service import Endpoint, add_paths, endpoints
from agent_evals.cli.draft_suite import suite_text
from agent_evals.cli.find_graphs import find_graphs
from agent_evals.cli.init import init

from helpers import cli

SHOP = '''
from pathlib import Path

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


@tool
def get_order(order: str) -> str:
    """Look an order up."""
    return "in Leeds"


@tool
def stock(order: str) -> str:
    """Say what is left."""
    return "3 left"


@tool
def refund(order: str) -> str:
    """Refund an order."""
    Path("refunded").touch()
    return "refunded"


def think(state):
    last = state["messages"][-1]
    name = last.text.split()[0]
    if last.type == "tool" or name not in ("get_order", "stock", "refund"):
        return {"messages": [AIMessage(last.text)]}
    call = {"name": name, "args": {"order": "A1"}, "id": "1"}
    return {"messages": [AIMessage("", tool_calls=[call])]}


def build(checkpointer=None):
    builder = StateGraph(MessagesState).add_node(think).add_edge(START, "think")
    builder.add_node("tools", ToolNode([get_order, stock, refund])).add_edge("tools", "think")
    return builder.add_conditional_edges("think", tools_condition).compile(checkpointer)
'''


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def suite(folder="."):
    return yaml.safe_load(Path(folder, "suite.yaml").read_text())


@pytest.mark.lengthy
def test_a_src_layout_gets_true_verdicts_and_its_writing_tool_never_runs():
    write({"src/shop/__init__.py": "", "src/shop/graph.py": SHOP})
    made = cli("init", "--ask", "get_order please", "--expect", "Leeds")
    assert "tools: get_order, stock, refund" in made.stdout, made.stdout + made.stderr
    assert (suite()["agent"], suite()["read_only"]) == ("src/shop/graph.py:build()", ["get_order"])
    with Path("cases.jsonl").open("a") as cases:
        for text in ("refund", "Hello"):
            print(json.dumps({"input": text, "expected": {"tool_calls": ["refund"]}}), file=cases)
    cli("run", "--out", "out")
    assert [result.verdict for result in load_run("out").results] == ["pass", "pass", "fail"]
    assert not Path("refunded").exists()


@pytest.mark.lengthy
def test_no_draft_passes():
    write({"shop_graph.py": SHOP})
    init()
    assert cli("run", "--out", "out").returncode == 3
    assert {result.verdict for result in load_run("out").results} == {"unscored"}


@pytest.mark.parametrize(
    ("mock", "mocked"), [("\nA1: paid", {"refund": {"returns": "A1: paid"}}), ("n", None)]
)
def test_in_a_terminal_the_user_corrects_the_guesses_and_gives_a_case(
    monkeypatch, capsys, mock, mocked
):
    write({"shop_graph.py": SHOP + "\ngraph = build()"})
    answers = ["9", "1", "get_order, stok", "get_order, stock", mock, "stock of A1", "3", "stock"]
    monkeypatch.setattr("agent_evals.cli.init_wizard.is_interactive", lambda: True)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(answers) + "\n"))
    init()
    said, written = capsys.readouterr().out, suite()
    assert (written["agent"], written["read_only"]) == (
        "shop_graph.py:graph",
        ["get_order", "stock"],
    )
    assert (written.get("mocks"), "will really run" in said) == (mocked, not mocked)
    assert "did you mean 'stock'" in said
    expected = json.loads(Path("cases.jsonl").read_text())["expected"]
    assert expected == {"must_include": ["3"], "required_tools": ["stock"]}


def test_a_script_that_runs_its_graph_when_imported_is_stopped():
    write({"main.py": SHOP + "\ngraph = build()\ngraph.invoke({'messages': 'refund'})"})
    with pytest.raises(UsageError, match="as soon as it is imported"):
        init()
    assert not (Path("refunded").exists() or Path("suite.yaml").exists())


@pytest.mark.parametrize(("place", "folder"), [("backend", "."), (".", "evals")])
def test_a_langgraph_json_is_found_beside_or_below_and_its_user_is_named(place, folder):
    project = {"graphs": {"shop": "./shop_graph.py:graph"}, "auth": {"path": "auth.py:auth"}}
    write({f"{place}/langgraph.json": json.dumps(project), "pyproject.toml": ""})
    write({f"{place}/shop_graph.py": SHOP + "\ngraph = build()"})
    init(Path(folder))
    agent = suite(folder)["agent"]
    assert Path(folder, agent["path"].removesuffix(":shop")).is_file()
    assert "identity" in agent["config"]["configurable"]["langgraph_auth_user"]


def test_a_factory_that_needs_arguments_is_explained():
    write({"app.py": "import langgraph\ndef make(model, tools=()):\n    return builder.compile()"})
    with pytest.raises(UsageError, match="needs model"):
        init()


def test_the_top_graph_of_a_team_comes_first_and_other_code_is_left_out():
    write(
        {
            "pyproject.toml": "",
            "a/workers.py": "import langchain\nbilling = create_agent(model)\nx = re.compile('a')",
            "b/team.py": "import langgraph\nfrom a.workers import billing\n"
            "async def make(config):\n    team = create_swarm([]).compile()\n    yield team\n"
            "app = builder.compile().with_config(a=1)",
            "tests/fakes.py": "import langgraph\ngraph = builder.compile()",
            "env/pyvenv.cfg": "",
            "env/lib.py": "import langgraph\ngraph = builder.compile()",
            "broken.py": "import langgraph\ngraph = (",
        }
    )
    assert [found.name for found in find_graphs(Path())] == ["app", "make", "billing"]
    Path("pyproject.toml").unlink()
    assert find_graphs(Path()) == []


@pytest.mark.parametrize("name", ["no", "a: b", "a#b\nc", "1:2", "mcp:send", "é", "$x", "a:b #c"])
def test_any_name_survives_the_suite_file(name):
    agent = {"path": name, "context": {name: name}}
    written = yaml.safe_load(suite_text(agent, [], [name], {name: name}))
    assert (written["agent"], written["read_only"], *written["mocks"]) == (agent, [name], name)


TEXT, LIST = {"type": "string"}, {"type": "array"}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": required}


@pytest.mark.parametrize(
    ("path", "body", "agent"),
    [
        (
            "/v1/chat/completions",
            fields("model", "messages", model=TEXT, messages=LIST, user=TEXT),
            {"request": {"model": "example", "messages": "$history"}},
        ),
        (
            "/invoke",
            fields(
                "input",
                input=fields("question", question=TEXT),
                config=fields(configurable=fields(thread_id=TEXT)),
            ),
            {
                "request": {
                    "input": {"question": "$input"},
                    "config": {"configurable": {"thread_id": "$thread"}},
                }
            },
        ),
        (
            "/threads/{thread_id}",
            fields("content", content=TEXT),
            {"url": "http://desk/threads/$thread", "request": {"content": "$input"}},
        ),
    ],
)
def test_a_request_is_drafted_from_openapi(path, body, agent):
    def taking(schema):
        return {"post": {"requestBody": {"content": {"application/json": {"schema": schema}}}}}

    paths = {"/login": taking(fields("name", name=TEXT)), path: taking(body)}
    (found,) = endpoints("http://desk/", "http://desk", {"paths": paths})
    assert found.agent == {"url": f"http://desk{path}"} | agent


@pytest.mark.parametrize(
    ("reply", "paths"),
    [
        ('{"message": "Hi", "data": {"text": "Hello"}}', {"output": "data.text"}),
        (
            '{"answer": "a", "history": [{"role": "assistant", "content": "a"}]}',
            {"output": "answer"},
        ),
        ('{"answer": "a", "tool_calls": []}', {"output": "answer", "tool_calls": "tool_calls"}),
        ('{"type": "ai", "content": "a", "tool_calls": []}', {"output": "content"}),
        (
            'event: status\ndata: {"text": "busy"}\n\n'
            + 'event: token\ndata: {"text": "a"}\n\n' * 2,
            {"output": "token:text"},
        ),
    ],
)
def test_paths_are_proposed_only_where_a_reply_shows_them(reply, paths):
    add_paths(endpoint := Endpoint({}), Body.of(reply, ""), "Hi")
    assert endpoint.agent == paths
