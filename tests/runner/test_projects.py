"""A langgraph.json, and factories, as the LangGraph server reads them."""

import contextlib
import sys
import threading
from pathlib import Path
from types import ModuleType

import pytest

from agent_evals import (
    UsageError,
    evaluate,
)
from agent_evals.runner.suite import Suite

from clock import TIMEOUT
from graphs import (
    result_of,
    write_project,
)
from helpers import needs

pytestmark = pytest.mark.usefixtures("own_environment")


def project_output(agent="langgraph.json:app", **case):
    trace = result_of(agent, case or {"input": "Hi"}).trace
    assert trace.status == "ok", trace.traceback
    return trace.output


@pytest.mark.parametrize(
    "head",
    ["@contextlib.contextmanager\ndef", "@contextlib.asynccontextmanager\nasync def"],
    ids=["sync", "async"],
)
def test_a_factory_that_is_a_context_manager_is_entered(head):
    write_project(f"{head} graph(config):\n    yield saying('Hello.')")
    assert project_output() == "Hello."


def test_a_factory_is_given_the_suites_config():
    write_project("def graph(config):\n    return saying(config['configurable'].get('tone', '?'))")
    agent = {"path": "langgraph.json:app", "config": {"configurable": {"tone": "formal"}}}
    assert project_output(agent) == "formal"


def test_a_factory_is_given_a_thread_id():
    write_project("def graph(config):\n    return saying(str(config['configurable']['thread_id']))")
    assert project_output() not in (None, "", "None")


def test_env_written_as_a_mapping_in_langgraph_json_is_set():
    write_project("graph = saying(os.environ.get('SHOP_NAME', '?'))", env={"SHOP_NAME": "Acme"})
    assert project_output() == "Acme"


@needs("langgraph-sdk", "0.3.5")
def test_a_factory_that_takes_the_servers_runtime_is_given_one():
    write_project(
        "from langgraph_sdk.runtime import ServerRuntime\n"
        "def graph(runtime: ServerRuntime):\n"
        "    return saying('Running.' if runtime.execution_runtime else 'Only read.')"
    )
    assert project_output() == "Running."


def test_evaluate_builds_an_agent_from_an_async_factory():
    write_project("async def graph():\n    return saying('Hello.')")
    assert result_of("app.py:graph", {"input": "Hi"}).trace.output == "Hello."


HOLDING = """
import sqlite3, hanging
def note(word):
    with open("log", "a") as log:
        print(word, file=log)

@contextlib.contextmanager
def graph(runtime: "ServerRuntime", config):
    connection = sqlite3.connect(":memory:")  # only the thread that made it may close it
    note("open" if runtime.execution_runtime else "look")
    def reply(state):
        text = state["messages"][-1].text
        if text == "hang":
            hanging.skip()
            hanging.release.wait()
        return {"messages": [AIMessage({"hi": "Hello.", "hang": "Late."}[text])]}
    yield StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    connection.close()
    note("closed")
"""


@needs("langgraph-sdk", "0.3.5")
def test_a_factory_is_entered_for_each_trial_and_left_however_it_ends(clock, monkeypatch):
    monkeypatch.setitem(sys.modules, "hanging", hanging := ModuleType("hanging"))
    hanging.skip, hanging.release = clock.skip, threading.Event()
    write_project(HOLDING)
    cases = [{"input": text} for text in ("hi", "crash", "hang")]
    run = evaluate("langgraph.json", cases, ["loop_free"], timeout=TIMEOUT, concurrency=1)
    hanging.release.set()
    assert [result.trace.status for result in run.results] == ["ok", "error", "timeout"]
    assert Path("log").read_text().split() == ["look", "closed", *["open", "closed"] * 3]


@needs("langgraph-sdk", "0.3.5")
def test_each_case_gives_the_factory_its_own_config_and_context():
    write_project(
        "def graph(config, runtime: 'ServerRuntime'):\n"
        "    context = runtime.execution_runtime and runtime.execution_runtime.context\n"
        '    return saying(f\'{config["configurable"]["tone"]} {context}\')'
    )
    cases = [
        {"input": "Hi", "config": {"configurable": {"tone": "dry"}}},
        {"input": "Hi", "context": {"tone": "warm"}},
    ]
    run = evaluate("langgraph.json", cases, ["loop_free"])
    said = [result.trace.output for result in run.results]
    assert said == ["dry {'tone': 'dry'}", "warm {'tone': 'warm'}"]


def test_a_factory_that_fails_is_refused_with_its_line():
    write_project("def graph():\n    raise KeyError('model')")
    with pytest.raises(UsageError, match=r"graph\(\) failed at .*app.py:11: KeyError"):
        project_output()


def test_a_factory_that_fails_for_one_case_fails_that_case():
    write_project("def graph(config):\n    return saying(config['configurable']['tone'])")
    cases = [{"input": "a", "context": {"tone": "dry"}}, {"input": "b"}]
    first, second = evaluate("langgraph.json", cases, ["loop_free"]).results
    assert (first.trace.output, second.verdict) == ("dry", "fail")
    assert 'app.py", line 11' in second.trace.traceback


def test_a_graph_may_store_an_item_with_a_ttl():
    write_project(
        "async def reply(state, store):\n"
        "    await store.aput(('seen',), 'oslo', {'sky': 'clear'}, ttl=60)\n"
        "    return {'messages': [AIMessage('Sunny')]}\n"
        "graph = StateGraph(MessagesState).add_node(reply).add_edge(START, 'reply')",
        store={"ttl": {"default_ttl": 60}},
    )
    assert project_output() == "Sunny"


@pytest.mark.parametrize("folder", [".", "app"])
@pytest.mark.parametrize("graph", ["graph", "skykit"])
def test_a_file_beside_the_graph_does_not_hide_an_installed_package(monkeypatch, folder, graph):
    monkeypatch.setattr(sys, "path", [str(Path("installed").resolve()), *filter(None, sys.path)])
    for name, text in {"installed": "SKY = 'Sunny'", folder: "SKY = 'Hidden'"}.items():
        Path(name).mkdir(exist_ok=True)
        Path(name, "skykit.py").write_text(text)
    source = "import skykit\ngraph = saying(skykit.SKY)"
    write_project(source, graphs={"app": f"./{folder}/{graph}.py:graph"})
    Path("app.py").replace(f"{folder}/{graph}.py")
    try:
        assert project_output() == "Sunny"
    finally:
        sys.modules.pop("skykit", None)


def test_a_project_with_auth_needs_to_be_told_its_user():
    write_project(
        "def graph(config):\n"
        "    given = config['configurable']\n"
        "    user, name = given['langgraph_auth_user'], given['langgraph_auth_user_id']\n"
        "    return saying(f'{user.identity} {user[\"org\"]} {name}' if user else 'Nobody.')",
        auth={"path": "./auth.py:auth"},
    )
    with pytest.raises(UsageError, match="Say who is signed in"):
        project_output()
    for user, said in [({"identity": "kim", "org": "a"}, "kim a kim"), (None, "Nobody.")]:
        config = {"configurable": {"langgraph_auth_user": user}}
        assert project_output({"path": "langgraph.json", "config": config}) == said
        assert project_output(input="Hi", config=config) == said


def test_a_graph_that_a_server_could_not_run_is_refused():
    write_project(
        "from langchain.agents import create_agent, middleware\n"
        "from langchain_core.language_models import FakeListChatModel\n"
        "class Sync(middleware.AgentMiddleware):\n"
        "    def wrap_model_call(self, request, handler): return handler(request)\n"
        "graph = create_agent(FakeListChatModel(responses=['Hello.']), middleware=[Sync()])"
    )
    with pytest.raises(UsageError, match="sync only"):
        project_output()
    assert project_output({"path": "langgraph.json", "mode": "sync"}) == "Hello."


def test_dependencies_are_on_the_import_path():
    Path("libs/words").mkdir(parents=True)
    Path("libs/words/shop_words.py").write_text("HELLO = 'Hej.'")
    write_project(
        "from shop_words import HELLO\ngraph = saying(HELLO)", dependencies=["libs/words"]
    )
    assert project_output() == "Hej."


SEARCHING = """
def embed(texts):
    return [[float("tea" in text or "drink" in text), float("cat" in text)] for text in texts]

def recall(state, store):
    store.put(("notes",), "pet", {"text": "has a cat"})
    store.put(("notes",), "taste", {"text": "likes tea"})
    return {"messages": [AIMessage(store.search(("notes",), query="drink")[0].key)]}

graph = StateGraph(MessagesState).add_node(recall).add_edge(START, "recall")
"""


def test_the_store_searches_by_the_projects_index():
    write_project(SEARCHING, store={"index": {"embed": "./app.py:embed", "dims": 2}})
    assert project_output() == "taste"


@needs("langgraph-sdk", "0.3.5")
def test_a_projects_own_store_is_used():
    write_project(
        "from langgraph.store.memory import InMemoryStore\n"
        "@contextlib.asynccontextmanager\nasync def make():\n"
        "    store = InMemoryStore()\n    store.put(('a',), 'b', {'text': 'Seeded.'})\n"
        "    yield store\n"
        "def graph(runtime: 'ServerRuntime'):\n"
        "    return saying(runtime.store.get(('a',), 'b').value['text'])",
        store={"path": "./app.py:make"},
    )
    assert project_output() == "Seeded."


def test_two_projects_with_a_package_of_one_name_are_kept_apart(monkeypatch):
    for name in ("one", "two"):
        Path(name, "src/shop_bot").mkdir(parents=True)
        with contextlib.chdir(name):
            write_project(f"graph = saying('{name}')", graphs={"app": "src/shop_bot/app.py:graph"})
            Path("app.py").rename("src/shop_bot/app.py")
            Path("src/shop_bot/__init__.py").touch()
    assert [project_output(f"{name}/langgraph.json") for name in ("one", "two")] == ["one", "two"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": ["A=1"]}, "`env` is the path of a file, or a mapping"),
        ({"store": {"index": {"dims": 2}}}, "needs `embed`"),
        ({"graphs": {"app": "./app.ts:graph"}}, "JavaScript"),
        ({"graphs": {"apps": "./app.py:graph"}}, "did you mean 'apps'"),
        ({"graphs": {"app": "./app.py:greedy"}}, "it takes a, b"),
    ],
)
def test_what_cannot_be_served_is_refused(settings, message):
    write_project("graph = saying('Hi')\ndef greedy(a, b): ...", **settings)
    with pytest.raises(UsageError, match=message):
        project_output()


def test_a_project_runs_async_as_on_the_server():
    write_project(
        "from langchain_core.runnables import RunnableLambda\n"
        "async def later(state): return {'messages': [AIMessage('async')]}\n"
        "node = RunnableLambda(lambda state: {'messages': [AIMessage('sync')]}, later)\n"
        "graph = StateGraph(MessagesState).add_node('n', node).add_edge(START, 'n').compile()"
    )
    assert result_of("langgraph.json:app", {"input": "Hi"}).trace.output == "async"


def test_an_option_of_the_agent_at_the_top_of_a_suite_is_shown_its_place():
    Path("suite.yaml").write_text("dataset: cases.jsonl\ncontext: {user: kim}\n")
    with pytest.raises(UsageError, match=r"suite.yaml:2: .*'context' belongs under `agent`"):
        Suite.load(Path("suite.yaml"))
