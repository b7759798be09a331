"""Waiting for a job is no loop."""

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph

from agent_evals.metrics import LoopFree, RedundantCalls

from graphs import react, result_of, say, speaker
from helpers import call, score

STATUS = {"name": "job_status", "args": {"job": "1"}}


def polls(*states):
    return [call("job", result=state) for state in states]


def with_sleeps(calls):
    return [each for made in calls for each in (made, call("sleep"))]


@pytest.mark.parametrize(("last", "verdict"), [("done", "pass"), ("pending", "fail")])
def test_waiting_for_a_job_is_no_loop(last, verdict):
    states = iter(["pending"] * 4 + [last])

    @tool
    def job_status(job: str) -> str:
        """Give the state of a job."""
        return next(states)

    agent = react(speaker(*[STATUS] * 5, AIMessage("It is done.")), [job_status])
    assert result_of(agent, {"input": "Wait for job 1."}, ["loop_free"]).verdict == verdict


def test_a_node_may_wait_too():
    class State(MessagesState):
        job: str

    states = iter(["pending"] * 4 + ["done"])
    builder = StateGraph(State).add_node("poll", lambda state: {"job": next(states)})
    builder.add_node("tell", lambda state: say("Done.")).add_edge(START, "poll")
    builder.add_conditional_edges("poll", lambda s: "tell" if s["job"] == "done" else "poll")
    agent = builder.add_edge("tell", END).compile()
    assert result_of(agent, {"input": "Wait."}, ["loop_free"]).verdict == "pass"


@pytest.mark.parametrize(
    ("calls", "passed"),
    [
        (polls(*"qqqrrrd"), True),
        (with_sleeps(polls(*"pppppd")), True),
        (polls(*"ppp"), False),
        (polls(*"qqqrrr"), False),
        (polls(*"pppq" * 3), False),
        (polls(*"p" * 20, "d"), False),
        ([*polls(*"ppp"), call("job", "error", "Error: slow down")], False),
        ([*polls(*"ppp"), call("job", result="d", id=2)], False),
        ([*polls(*"pppd"), *[call("find"), call("open")] * 3], False),
    ],
)
def test_a_wait_ends_in_a_new_result_of_the_same_call(calls, passed):
    assert score(LoopFree(), {}, *calls).passed is passed


@pytest.mark.parametrize(("states", "value"), [("pppd", 0), ("ppp", 2), ("ppdd", 1)])
def test_a_wait_is_not_redundant(states, value):
    assert score(RedundantCalls(), {}, *polls(*states)).value == value


@pytest.mark.parametrize(
    ("calls", "value"),
    [
        (with_sleeps(polls(*"pppp")) + polls("d"), 0),
        (with_sleeps(polls(*"ppp")), 4),
        ([*polls("p"), call("find"), call("find"), *polls(*"ppd")], 1),
    ],
)
def test_the_sleeps_of_a_wait_are_not_redundant(calls, value):
    assert score(RedundantCalls(read_only=["job", "sleep", "find"]), {}, *calls).value == value
