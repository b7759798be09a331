"""What an earlier turn left in the state, and what this turn wrote."""

from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from agent_evals import capture, evaluate

from graphs import line, result_of, say


class Desk(TypedDict):
    question: str
    answer: str


class Answer(TypedDict):
    answer: str


def prices_only(state):
    return {"answer": "It costs 5."} if "price" in state["question"] else {}


@pytest.mark.parametrize("output", [Desk, Answer])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_answer_that_a_subgraph_only_hands_back_does_not_answer_the_next_turn(
    output, is_wrapped
):
    inner = line(prices_only, state=Desk, output_schema=output)
    graph = line((lambda state: inner.invoke(state)) if is_wrapped else inner, state=Desk)
    assert capture(graph, {"turns": ["The price?", "Hours?"]}).outputs == ["It costs 5.", None]
    assert capture(graph, {"turns": ["The price?"] * 2}).outputs == ["It costs 5."] * 2


def test_an_answer_that_a_node_sends_through_a_subgraph_counts():
    inner = line(lambda state: {}, state=Desk)
    graph = line(lambda state: inner.invoke({"answer": state["question"].upper()}), state=Desk)
    assert capture(graph, {"turns": ["a", "b"]}).outputs == ["A", "B"]


def test_a_repeated_answer_is_doubted_where_a_node_returns_the_whole_state():
    graph = line(lambda state: state | prices_only(state), state=Desk)
    trace = capture(graph, {"turns": ["The price?", "Hours?"]})
    (gap,) = (gap for gap in trace.gaps if "may only be left over" in gap.reason)
    assert (gap.hides, gap.turn) == (["replies", "origin"], 1)
    turns = ["The price?", {"input": "Hours?", "expected": {"must_include": ["costs"]}}]
    assert evaluate(graph, [{"turns": turns}]).results[0].verdict == "unscored"
    assert not capture(line(prices_only, state=Desk), {"turns": ["The price?"] * 2}).why_unseen(
        "replies"
    )


@pytest.mark.parametrize("shape", [lambda *pair: pair, lambda r, c: {"role": r, "content": c}])
def test_a_turn_that_brings_its_own_history_does_not_get_it_twice(shape):
    graph = line(lambda state: say(f"{len(state['messages'])} so far"))
    first = [shape("user", "Hi")]
    second = [*first, shape("assistant", "1 so far"), shape("user", "And?")]
    turns = [{"input": {"messages": messages}} for messages in (first, second)]
    assert capture(graph, {"turns": turns}).outputs == ["1 so far", "3 so far"]


def test_the_key_that_takes_the_input_may_hold_the_answer():
    class Draft(TypedDict):
        text: str

    def edited(change):
        builder = StateGraph(Draft).add_node("edit", lambda state: {"text": change(state["text"])})
        return builder.add_edge(START, "edit").compile()

    case = {"input": "hello", "expected": {"must_include": "hello"}}
    assert result_of(edited(str.upper), case).trace.output == "HELLO"
    assert result_of(edited(str), case).verdict == "unscored"  # its own input is no answer
