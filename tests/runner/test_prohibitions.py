"""A prohibition passes only if it could have failed."""

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from agent_evals import UsageError, evaluate
from agent_evals.metrics import Excludes

REFUND = {"name": "refund", "args": {"order": "A1"}, "result": "done"}
EXCLUDES = {"excludes": {"phrases": ["guarantee"]}}


def refunded(**expected):
    case = {"output": "Done", "tool_calls": [REFUND], "expected": expected}
    return evaluate(None, [case]).summary


@pytest.mark.parametrize(
    "forbidden",
    ["rm|refund", ["rm|refund"], ["rm, refund"], "rm\nrefund", [" refund "], ["rm、refund"]],
    ids=repr,
)
def test_several_tools_in_one_string_are_each_forbidden(forbidden):
    assert refunded(forbidden_tools=forbidden).verdict == "fail"


@pytest.mark.parametrize("given", [{"kinds": []}, {"allow": "*"}, {"regions": ["UK"]}], ids=str)
def test_a_search_for_personal_data_that_cannot_find_it_is_refused(given):
    with pytest.raises(UsageError, match=r"nothing could be found|country code"):
        evaluate(None, [{"output": "a"}], [{"pii": given}])


def result_of(answer, metrics, calls=(), **expected):
    def agent(text):
        return {"output": answer, "tool_calls": list(calls)}

    return evaluate(agent, [{"input": "q", "expected": expected}], metrics).results[0]


@pytest.mark.parametrize("empty", ["", " \n\u200b"], ids=repr)
@pytest.mark.parametrize(
    "metrics",
    [
        [EXCLUDES],
        ["pii", "loop_free", {"length": {"max": 99}}, {"steps": {"threshold": 5}}],
        [{"required_tools": {"forbidden": ["rm"]}}],
        [{"rules": {"rules": ["!output.contains('guarantee')"]}}],
        [{"rubric": {"dimensions": {"clean": {"metric": "pii", "weight": 1}}}}],
    ],
    ids=str,
)
def test_an_empty_answer_does_not_pass_on_prohibitions_alone(metrics, empty):
    assert result_of("Nobody can tell.", metrics).verdict == "pass"
    result = result_of(empty, metrics)
    assert result.verdict == "unscored"
    assert all("answer is empty" in score.reason for score in result.scores.values())


def test_nor_does_an_empty_answer_to_one_turn():
    case = {"turns": [{"input": "", "expected": {"must_not_include": ["idiot"]}}, "Hi"]}
    assert evaluate(str.upper, [case]).results[0].verdict == "unscored"


@pytest.mark.lengthy
def test_an_empty_answer_is_no_fault_where_something_else_was_asked_for():
    assert result_of("", [EXCLUDES], [REFUND]).verdict == "unscored"
    results = [
        result_of("", [EXCLUDES], [REFUND], required_tools=["refund"]),
        result_of("", [EXCLUDES, "tool_correctness"], [REFUND], tool_calls=["refund"]),
        result_of("", ["pii", {"required_tools": {"required": "refund"}}], [REFUND]),
        result_of("", None, [REFUND], forbidden_tools=["rm"]),
        result_of("", [EXCLUDES, "exact_match"], output=""),
    ]
    assert [result.verdict for result in results] == ["pass"] * 5


def test_an_expected_failure_or_pause_needs_no_answer():
    def ask(state):
        interrupt("May I?")

    pausing = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()
    for agent, status in [(pausing, "interrupted"), (lambda text: 1 / 0, "error")]:
        cases = [{"input": "q", "expected": {"status": status}}]
        assert evaluate(agent, cases, [Excludes(phrases=["idiot"]), "pii"]).summary.passed == 1


@pytest.mark.parametrize(
    "case",
    [
        {"messages": [{"role": "user", "content": "Hi"}], "expected": {"forbidden_tools": ["rm"]}},
        {
            "input": "Hi",
            "output": "",
            "tool_calls": [],
            "expected": {"rules": ["tool_calls.all(c, c.name != 'rm')"]},
        },
    ],
)
def test_a_run_that_said_and_did_nothing_does_not_pass_on_forbidden_calls(case):
    assert evaluate(None, [case]).results[0].verdict == "unscored"
