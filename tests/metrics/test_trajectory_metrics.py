"""Steps, loops, recovery, node paths, time and tokens."""

import pytest

from agent_evals.core.usage import Tokens as Counts
from agent_evals.core.usage import Usage
from agent_evals.metrics import (
    ErrorRecovery,
    Latency,
    LoopFree,
    NodePath,
    RedundantCalls,
    Steps,
    Tokens,
)

from helpers import call, score


@pytest.mark.parametrize(
    ("calls", "passed"),
    [
        ([call("tag", n=n) for n in (1, 2, 3)], True),
        ([call("job", result=state, id=9) for state in ("queued", "running", "done")], True),
        ([call("ping", turn=turn) for turn in range(3)], True),
        ([call("roll", step=0)] * 3, True),
        ([call("ping")] * 20, False),
        ([call("ping", result=f"at {n}") for n in range(20)], False),
        ([call(name) for name in "abcdefg" * 3], False),
    ],
)
def test_loops(calls, passed):
    assert score(LoopFree(), {}, *calls).passed is passed


def test_a_loop_names_its_period_and_calls():
    found = score(LoopFree(), {}, call("start"), *[call("find", q="x"), call("open", n=1)] * 3)
    assert (found.value, found.details["period"]) == (0, 2)
    assert [item.call for item in found.evidence] == [1, 2, 3, 4, 5, 6]
    assert 'find(q="x"), open(n=1)' in found.reason


def test_the_step_limit_is_a_loop():
    assert score(LoopFree(), status="step_limit").value == 0


@pytest.mark.parametrize(("between", "value"), [("get_user", 1), ("update_order", 0)])
def test_a_repeat_is_redundant_unless_the_state_may_have_changed(between, value):
    found = score(
        RedundantCalls(read_only=["get_*"]), {}, call("get_order"), call(between), call("get_order")
    )
    assert (found.value, found.passed) == (value, None)


def test_a_name_does_not_make_a_tool_read_only():
    calls = call("get_order"), call("get_token"), call("get_order")
    assert score(RedundantCalls(read_only=["get_order"]), {}, *calls).value == 0
    assert score(RedundantCalls(), {}, *calls).value == 0


@pytest.mark.parametrize(("taken", "passed"), [(3, True), (8, True), (12, False)])
def test_fewer_steps_are_better(taken, passed):
    calls = [call("f", n=n) for n in range(taken)]
    assert score(Steps(), {"max_steps": 8}, *calls).passed is passed
    assert score(Steps(threshold=8), {}, *calls).passed is passed


def test_a_run_that_crashed_earns_nothing_by_being_short():
    assert score(Steps(), {"max_steps": 8}, status="error").status == "error"


@pytest.mark.parametrize(
    ("calls", "value"),
    [
        ([call("f")], None),
        ([call("f", "error"), call("f", "invalid"), call("f")], 1),
        ([call("f"), call("f", "error")], 0),
        ([call("f", "error"), call("g", "error"), call("g")], 0.5),
        ([call("f", "error", step=0, n=1), call("f", "error", step=0), call("f", step=1)], 0.5),
    ],
)
def test_error_recovery(calls, value):
    assert score(ErrorRecovery(), {}, *calls).value == value


@pytest.mark.parametrize(
    ("expected", "mode", "passed"),
    [
        (["plan", "team", "end"], "strict", True),
        (["plan", "search", "write", "end"], "strict", True),
        (["team", "plan", "end"], "strict", False),
        (["plan", "end"], "strict", False),
        (["plan", "end"], "in_order", True),
    ],
)
def test_node_path(expected, mode, passed):
    nodes = ["plan", "team", "team/search", "team/write", "end"]
    assert score(NodePath(mode=mode), {"nodes": expected}, nodes=nodes).passed is passed


def test_a_limit_that_cannot_be_checked_is_an_error():
    assert score(NodePath(), {"nodes": ["plan"]}).status == "error"
    for metric in (Latency, Tokens):
        assert score(metric()).status == "skipped"
        assert score(metric(threshold=5)).status == "error"


def test_time_and_tokens():
    usage = Usage()
    usage.record("m", Counts(input_tokens=7, output_tokens=3))
    assert score(Tokens(threshold=9), usage=usage).passed is False
    assert score(Latency(threshold=2), latency=1.5).passed
    usage.record("m", None)
    assert score(Tokens(threshold=99), usage=usage).status == "error"
