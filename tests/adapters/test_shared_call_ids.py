"""Parallel workers whose model gives every call the same id, as some local servers do."""

import asyncio
import operator
import threading
import time
from collections import Counter
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from agent_evals import capture

from graphs import Scripted, react


class SameId(Scripted):
    replies: list = []

    def _generate(self, messages, *args, **kwargs):
        last = messages[-1]
        call = {"name": "stock", "args": {"item": last.text}, "id": "call_0"}
        reply = AIMessage("ok") if last.type == "tool" else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def stock(item: str) -> str:
    """Count an item."""
    time.sleep(0.001 * len(item))
    return f"3 of {item}"


class Order(TypedDict):
    items: list
    results: Annotated[list, operator.add]
    answer: str


def fanning_out(work):
    builder = StateGraph(Order).add_sequence([("work", work), ("end", lambda _: {"answer": "ok"})])
    builder.add_conditional_edges(
        START, lambda state: [Send("work", job) for job in enumerate(state["items"])], ["work"]
    )
    return builder.compile()


def in_a_subgraph(item, ask):
    react(lambda state: {"messages": [ask(state["messages"])]}, [stock]).invoke(
        {"messages": [item]}
    )


def in_one_node(item, ask):
    reply = ask([HumanMessage(item)])
    ask([HumanMessage(item), reply, stock.invoke(reply.tool_calls[0])])


def assert_one_call_each(trace, items):
    assert (trace.status, trace.gaps) == ("ok", []), trace.error
    calls = Counter((c.args["item"], c.status, c.result, c.ran_with) for c in trace.tool_calls)
    assert calls == Counter((item, "ok", f"3 of {item}", None) for item in items)


@pytest.mark.parametrize("worker", [in_a_subgraph, in_one_node])
@pytest.mark.parametrize("items", [["pen", "ink"], ["pen", "pen"]])
def test_one_workers_result_does_not_answer_anothers_request(worker, items):
    """The first worker reads its result after the second has asked, and before that call runs."""
    asked, finished = [threading.Event(), threading.Event()], threading.Event()

    def work(job):
        place, item = job

        def ask(messages):
            assert place == 0 or asked[0].wait(30)
            reply = SameId().invoke(messages)
            if reply.tool_calls:
                asked[place].set()
                assert (finished if place else asked[1]).wait(30)
            return reply

        worker(item, ask)
        finished.set()

    assert_one_call_each(capture(fanning_out(work), {"input": {"items": items}}), items)


@pytest.mark.parametrize("items", [["pen", "ink"], ["pen", "pen"]])
def test_workers_that_are_plain_coroutines(items):
    async def agent(_):
        chats = [[HumanMessage(item)] for item in items]
        for chat in chats:
            chat.append(await SameId().ainvoke(chat))
        for chat in chats:
            await asyncio.create_task(
                SameId().ainvoke([*chat, await stock.ainvoke(chat[-1].tool_calls[0])])
            )
        return "ok"

    assert_one_call_each(capture(agent, "Count."), items)


@pytest.mark.parametrize("items", [["pen", "ink"], ["pen", "pen"]])
def test_workers_whose_model_and_tools_are_nodes_of_one_graph(items):
    def ask(job):
        request = SameId().invoke([HumanMessage(job[1])])
        return Command(goto=Send("run", request))

    def run(request):
        return {"results": [stock.invoke(request.tool_calls[0])]}

    builder = StateGraph(Order).add_node(ask).add_node(run).add_edge("run", "end")
    builder.add_node("end", lambda _: {"answer": "ok"}).add_conditional_edges(
        START, lambda state: [Send("ask", job) for job in enumerate(state["items"])], ["ask"]
    )
    case = {"input": {"items": items}, "config": {"max_concurrency": 1}}
    assert_one_call_each(capture(builder.compile(), case), items)


@pytest.mark.lengthy
@pytest.mark.parametrize("worker", [in_a_subgraph, in_one_node])
def test_parallel_workers_that_share_a_call_id_gain_no_call(worker):
    items = ["pen", "stapler", "ink", "pen", "envelope", "ink"]
    graph = fanning_out(lambda job: worker(job[1], SameId().invoke))
    for _ in range(20):
        assert_one_call_each(capture(graph, {"input": {"items": items}}), items)
