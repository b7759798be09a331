"""A graph's state and store: seeded before the first turn, and read after the last."""

import operator
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from agent_evals import UsageError, World, evaluate
from agent_evals.adapters import LangGraphAgent

from graphs import line, result_of, say, write_project


class Desk(MessagesState):
    tier: str
    notes: Annotated[list, operator.add]


def serve(state, runtime):
    profile = runtime.store.get(("users", "kim"), "profile")
    visits = (profile.value["visits"] if profile else 0) + 1
    runtime.store.put(("users", "kim"), "profile", {"visits": visits, "diet": "vegan"})
    runtime.store.put(("users", "kim", "below"), "other", {})
    return say(f"{state.get('tier')} {visits}") | {"notes": ["served"]}


def desk(**options):
    builder = StateGraph(Desk, input_schema=MessagesState).add_node(serve, input_schema=Desk)
    return builder.add_edge(START, "serve").compile(**options)


CASE = {
    "input": "Hi",
    "given": {
        "state": {"tier": "gold", "notes": ["old"]},
        "store": {"users/kim": {"profile": {"visits": 4}}},
    },
    "expected": {
        "output": "gold 5",
        "state": {"notes": ["old", "served"]},
        "store": {
            "users/kim": {"profile": {"visits": 5}, "other": {"$absent": True}},
            "users/ann": {"profile": {"$absent": True}},
            "users/bob": {"$absent": True},
        },
    },
}


@pytest.mark.parametrize(
    "agent",
    [
        desk(),
        desk(checkpointer=InMemorySaver()),
        desk(store=InMemoryStore()),
        LangGraphAgent(desk(), mode="async"),
        LangGraphAgent(desk(), node="serve", output_key="messages"),
    ],
)
@pytest.mark.lengthy
def test_each_trial_starts_from_what_is_given(agent):
    run = evaluate(agent, [CASE], repeats=6)
    assert [(r.verdict, r.trace.nodes) for r in run.results] == [("pass", ["serve"])] * 6


def test_a_checkpointer_on_disk_keeps_what_is_given():
    with SqliteSaver.from_conn_string("threads.db") as saver:
        assert result_of(desk(checkpointer=saver), CASE).verdict == "pass"


def test_state_is_seeded_once_and_read_after_the_last_turn():
    expected = {
        "state": {"notes": ["old", "served"]},
        "store": {"users/kim": {"profile": {"visits": 5}}},
    }
    result = result_of(desk(), {"turns": ["a", "b"], "given": CASE["given"], "expected": expected})
    assert result.scores["final_state"].reason == (
        'state.notes: expected ["old", "served"], got ["old", "served", "served"]; '
        "store.users/kim.profile.visits: expected 5, got 6"
    )


class SharedStore(InMemoryStore):
    """With a `batch` of its own it may keep its items elsewhere, so trials get no copy."""

    def batch(self, ops):
        return super().batch(ops)


def test_a_graphs_own_store_is_put_back():
    store = SharedStore()
    store.put(("users", "kim"), "profile", {"visits": 1})
    evaluate(desk(store=store), [CASE], repeats=2)
    assert store.get(("users", "kim"), "profile").value == {"visits": 1}
    stale = {"input": "Hi", "expected": {"store": {"users/kim": {"profile": {"$any": True}}}}}
    result = result_of(desk(store=store), stale)
    assert (result.verdict, "before the trial" in str(result.trace.gaps)) == ("unscored", True)
    seeded = stale | {"given": {"store": {"users/kim": {"profile": {"visits": 1}}}}}
    assert result_of(desk(store=store), seeded).verdict == "pass"


def test_seeded_messages_are_history_and_not_the_agents_work():
    called = AIMessage("", tool_calls=[{"name": "refund", "args": {}, "id": "1"}])
    history = [
        HumanMessage("Refund."),
        called,
        {"role": "tool", "content": "ok", "tool_call_id": "1"},
    ]
    graph = line(lambda state: say(str(len(state["messages"]))))
    trace = result_of(graph, {"input": "Hi", "given": {"state": {"messages": history}}}).trace
    assert (trace.output, trace.tool_calls) == ("4", [])


def test_a_pydantic_state():
    class Ticket(BaseModel):
        question: str
        tier: str = "free"
        answer: str = ""

    graph = line(lambda state: {"answer": state.tier}, state=Ticket)
    case = {"input": "Hi", "given": {"state": {"tier": "gold"}}}
    assert result_of(graph, case | {"expected": {"state": {"answer": "gold"}}}).verdict == "pass"


def test_an_agent_that_a_world_brings_is_seeded_or_the_case_is_unscored():
    assert result_of(None, CASE, world=lambda case: World(dict, agent=desk())).verdict == "pass"
    plain = result_of(None, CASE, world=lambda case: World(dict, agent=str.upper))
    assert "given.state needs a graph" in plain.trace.fault


def test_a_graph_from_a_projects_factory():
    write_project("def graph(config):\n    return saying('Hi.')")
    given = {"state": {"messages": ["Earlier."]}, "store": {"a": {"k": {"n": 1}}}}
    said = [{"content": "Earlier."}, {"content": "Hi"}, {"content": "Hi."}]
    expected = {"state": {"messages": said}, "store": given["store"]}
    case = {"input": "Hi", "given": given, "expected": expected}
    assert result_of("langgraph.json:app", case).verdict == "pass"


@pytest.mark.parametrize(
    ("agent", "fields", "message"),
    [
        (desk(), {"given": {"state": {"teir": 1}}}, "did you mean 'tier'"),
        (desk(), {"expected": {"state": {"teir": {"$absent": True}}}}, "did you mean 'tier'"),
        (desk(), {"given": {"store": {"a.b": {}}}}, "without dots"),
        (desk(), {"given": {"world": {"a": 1}}}, "given.world needs a `world`"),
        (desk(), {"expected": {"world": {}}}, "expected.world needs a `world`"),
        (str.upper, {"given": {"state": {"a": 1}}}, "given.state needs a graph"),
        (str.upper, {"expected": {"store": {"a": {}}}}, "expected.store needs a graph"),
    ],
)
def test_what_cannot_be_used_is_refused(agent, fields, message):
    with pytest.raises(UsageError, match=message):
        result_of(agent, {"input": "Hi", **fields})
