"""A graph gets what the LangGraph server would give it."""

import operator
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from agent_evals import (
    UsageError,
    capture,
    evaluate,
)

from graphs import (
    Scripted,
    chat,
    line,
    say,
)


def test_state_other_than_messages_is_kept_between_turns():
    class Cart(MessagesState):
        items: Annotated[list, operator.add]

    def add(state):
        item = state["messages"][-1].text
        return {"items": [item], **say(", ".join([*state["items"], item]))}

    trace = capture(line(add, state=Cart), {"turns": ["tea", "milk"]})
    assert trace.outputs == ["tea", "tea, milk"]


def test_a_context_schema_gets_its_defaults_when_no_context_is_given():
    @dataclass
    class Context:
        greeting: str = "Hello."

    def greet(state, runtime: Runtime[Context]):
        return say(runtime.context.greeting)

    trace = capture(line(greet, context_schema=Context), "Hi")
    assert (trace.status, trace.output) == ("ok", "Hello."), trace.error


def remember(state, runtime: Runtime):
    runtime.store.put(("notes",), state["messages"][-1].id, {})
    return say(f"notes: {len(runtime.store.search(('notes',)))}")


def test_a_graph_that_uses_the_store_is_given_one():
    trace = capture(line(remember), {"turns": ["one", "two"]})
    assert trace.outputs == ["notes: 1", "notes: 2"], trace.error


def test_the_store_that_a_graph_is_given_is_fresh_for_each_trial():
    run = evaluate(line(remember), [{"input": "one"}], repeats=3, concurrency=1)
    assert [result.trace.output for result in run.results] == ["notes: 1"] * 3


def test_a_store_that_the_graph_brings_starts_each_trial_as_it_was():
    own = InMemoryStore()
    own.put(("notes",), "seeded", {})
    inner = (
        StateGraph(MessagesState).add_node(remember).add_edge(START, "remember").compile(store=own)
    )
    assert [capture(inner, "a").output for _ in range(2)] == ["notes: 2"] * 2


def test_state_that_cannot_be_serialised_still_lasts_across_turns():
    class Held(MessagesState):
        lock: object

    def hold(state):
        return {"lock": state.get("lock") or threading.Lock(), **say(str("lock" in state))}

    assert capture(line(hold, state=Held), {"turns": ["a", "b"]}).outputs == ["False", "True"]


def test_messages_with_no_reducer_are_sent_again_in_full():
    class Plain(TypedDict):
        messages: list

    def count(state):
        return {"messages": [*state["messages"], AIMessage(str(len(state["messages"])))]}

    assert capture(line(count, state=Plain), {"turns": ["a", "b"]}).outputs == ["1", "3"]


def test_an_entrypoint_that_keeps_its_own_history_is_not_sent_it_twice():
    @entrypoint()
    def keeping(messages: list, *, previous=None):
        whole = [*(previous or ()), *messages]
        return entrypoint.final(value=str(len(whole)), save=whole)

    @entrypoint()
    def forgetful(messages: list):
        return str(len(messages))

    assert capture(keeping, {"turns": ["a", "b"]}).outputs == ["1", "2"]
    assert capture(forgetful, {"turns": ["a", "b"]}).outputs == ["1", "3"]


def test_a_context_key_that_the_schema_lacks_is_refused():
    @dataclass
    class AsData:
        tone: str = "dry"

    class AsModel(BaseModel):
        tone: str = "dry"

    def answer(state, runtime):
        return say(runtime.context.tone)

    case = {"input": "Hi", "context": {"tonne": "warm"}}
    for schema in (AsData, AsModel):
        with pytest.raises(UsageError, match="did you mean 'tone'"):
            capture(line(answer, context_schema=schema), case)


def test_an_input_key_that_the_graph_would_drop_is_refused():
    with pytest.raises(UsageError, match="unknown input key 'tier'"):
        capture(line(lambda state: say("Hi")), {"input": {**chat("Hi"), "tier": "gold"}})


def test_a_sync_method_that_is_only_a_stub_is_not_called():
    class Later(Scripted):
        def _generate(self, *args, **kwargs):
            raise NotImplementedError

        async def _agenerate(self, messages, *args, **kwargs):
            return Scripted._generate(self, messages)

    assert capture(Later(replies=["Hello."]), "Hi").output == "Hello."


def test_a_run_id_in_the_metadata_does_not_make_later_turns_vanish():
    graph = line(lambda state: say(state["messages"][-1].text))
    case = {"turns": ["a", "b"], "config": {"metadata": {"run_id": "mine"}}}
    assert capture(graph, case).outputs == ["a", "b"]


def test_the_reply_of_an_earlier_turn_does_not_answer_one_that_wrote_none():
    class Kept(TypedDict):
        messages: Annotated[list, lambda old, new: old if len(old) > 1 else old + new]

    graph = line(lambda state: say("Yes.") if len(state["messages"]) == 1 else {}, state=Kept)
    assert capture(graph, {"turns": ["a", "b"]}).outputs == ["Yes.", None]
