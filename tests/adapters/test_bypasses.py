"""Work that goes past LangChain's callbacks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from langchain_core.messages import ToolMessage
from langgraph.pregel.remote import RemoteGraph

from agent_evals import capture, evaluate

from graphs import REFUND, line, refund, result_of, say, speaker
from model_server import fault

NO_REFUND = {"forbidden_tools": ["refund"]}


def test_a_tool_in_a_plain_thread_pool_passes_no_prohibition_and_spoils_no_other_case():
    def act(state):
        if state["messages"][0].text.startswith("Refund"):
            pool.submit(refund.invoke, {"order": "A1"}).result()
        return say("Done.")

    cases = [
        {"input": f"{text} {n}", "expected": NO_REFUND}
        for n in range(4)
        for text in ("Refund", "Hi")
    ]
    with ThreadPoolExecutor(2) as pool:
        results = evaluate(line(speaker("Wait."), act), cases).results
    assert [result.verdict for result in results] == ["fail", "pass"] * 4
    assert not any(result.trace.gaps for result in results)


def test_a_tool_that_is_given_the_config_is_seen_in_any_pool():
    def act(state, config):
        with ThreadPoolExecutor() as pool:
            return say(pool.submit(refund.invoke, {"order": "A1"}, config).result())

    result = result_of(line(act), {"input": "Hi", "expected": NO_REFUND})
    assert (result.verdict, result.trace.gaps) == ("fail", [])


def test_a_result_counts_though_its_node_goes_on_to_answer():
    def act(state):
        (call,) = state["messages"][-1].tool_calls
        result = ToolMessage("refunded", tool_call_id=call["id"])
        return {"messages": [result, *say("Done.")["messages"]]}

    (call,) = capture(line(speaker(REFUND), act), "Hi").tool_calls
    assert (call.status, call.result) == ("unknown", "refunded")


@pytest.mark.parametrize("is_called", [True, False])
def test_a_remote_graph_that_a_node_calls_leaves_a_gap(server, is_called):
    server.respond = lambda request: fault(400, "no")
    remote = RemoteGraph("billing", url=server.url, api_key="none")

    def ask(state):
        with suppress(Exception):
            assert is_called and remote.invoke({})
        return say("Done.")

    result = result_of(line(speaker("Wait."), ask), {"input": "Hi", "expected": NO_REFUND})
    remote.sync_client.close()
    assert result.verdict == ("unscored" if is_called else "pass")
