"""A gap in a trace costs only the verdicts that depend on it."""

import pytest

from agent_evals.core.gaps import Gap
from agent_evals.metrics import (
    ArgumentCorrectness,
    LoopFree,
    RedundantCalls,
    RequiredTools,
    Rules,
    ToolCorrectness,
    ToolEfficiency,
    ToolSelection,
)

from graphs import result_of
from helpers import call, score

CLOSE, WRONG, THINK = call("close", ticket=7), call("close", ticket=8), call("ponder")
DUE = {"tool_calls": [{"name": "close", "args": {"ticket": 7}}]}


def passed(metric, expected, calls, part, tool=None):
    """True or False, or None where the gap leaves no verdict."""
    gaps = [Gap(reason="not seen", hides=[part], tool=tool)]
    return score(metric, expected, *calls, gaps=gaps).passed


@pytest.mark.parametrize(
    "settings",
    [{"metrics": [{"tool_correctness": {"ignore": ["ponder"]}}]}, {"read_only": ["ponder"]}],
    ids=str,
)
def test_unreadable_arguments_of_an_ignored_tool_do_not_cost_the_verdict(settings):
    messages = [{"role": "user", "content": "Close ticket 7."}]
    for name, arguments in [("ponder", "{'idea': 'close it'}"), ("close", '{"ticket": 7}')]:
        made = {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": name, "content": "ok"})
    messages.append({"role": "assistant", "content": "Closed."})
    assert result_of(None, {"messages": messages, "expected": DUE}, **settings).verdict == "pass"


@pytest.mark.parametrize(
    ("metric", "expected", "verdict"),
    [
        (ToolCorrectness(), DUE, None),
        (ArgumentCorrectness(), DUE, None),
        (ToolCorrectness(), {"tool_calls": ["close"]}, True),
        (ToolCorrectness(read_only=["close"]), DUE, True),
        (ToolSelection(), DUE, True),
        (ToolEfficiency(), DUE, True),
        (LoopFree(), {}, True),
        (RedundantCalls(threshold=0), {}, True),
        (Rules(rules=["tool_calls.all(c, c.name != 'rm')"]), {}, True),
        (Rules(rules=["tool_calls.all(c, c.args.ticket < 9)"]), {}, None),
    ],
)
def test_arguments_matter_only_where_they_are_compared(metric, expected, verdict):
    assert passed(metric, expected, [CLOSE], "arguments", "close") is verdict


@pytest.mark.parametrize(
    ("metric", "calls", "verdict"),
    [
        (ToolCorrectness(), [CLOSE], None),
        (ToolCorrectness(), [], None),
        (ToolCorrectness(), [WRONG], False),
        (ToolCorrectness(), [THINK], False),
        (ToolCorrectness(), [CLOSE, CLOSE], False),
        (ToolCorrectness(), [call("close", "error", ticket=7)], None),
        (ToolCorrectness(mode="superset"), [CLOSE], True),
        (ToolCorrectness(mode="superset"), [WRONG], None),
        (ToolCorrectness(mode="subset"), [WRONG], False),
        (ToolCorrectness(read_only=["close"]), [WRONG], None),
        (ToolCorrectness(threshold=0.6), [THINK], None),
        (ToolSelection(), [THINK], False),
        (ToolEfficiency(), [], None),
        (ArgumentCorrectness(), [CLOSE], True),
        (ArgumentCorrectness(), [WRONG], None),
        (LoopFree(), [THINK] * 3, False),
        (Rules(rules=["tool_calls.all(c, c.name != 'ponder')"]), [THINK], False),
        (Rules(rules=["tool_calls.exists(c, c.name == 'close')"]), [THINK], None),
        (Rules(rules=["tool_calls.all(c, c.step == 5) || (size(tool_calls) > 1)"]), [THINK], None),
    ],
)
def test_with_calls_unseen_only_a_fault_that_was_seen_stands(metric, calls, verdict):
    assert passed(metric, DUE, calls, "calls") is verdict


def test_unseen_calls_of_one_tool_do_not_excuse_the_absence_of_another():
    assert passed(ToolCorrectness(), DUE, [], "calls", "ponder") is False
    assert passed(ToolCorrectness(), DUE, [], "calls", "close") is None
    assert passed(ToolCorrectness(read_only=["ponder"]), DUE, [CLOSE], "calls", "ponder") is True
    assert passed(RequiredTools(required=["a", "b"]), {}, [], "calls", "a") is False


def test_a_forbidden_glob_covers_unseen_calls():
    assert passed(RequiredTools(forbidden=["rm_*"]), {}, [], "calls", "rm_all") is None
    assert passed(RequiredTools(forbidden=["rm_*"]), {}, [], "calls", "ls") is True


def test_what_could_not_be_read_is_no_fault():
    assert passed(ToolCorrectness(), DUE, [call("close")], "arguments", "close") is None
    assert passed(LoopFree(), {}, [THINK] * 3, "arguments", "ponder") is None
    assert passed(RedundantCalls(threshold=0), {}, [THINK] * 2, "results") is None


def test_a_second_call_with_unreadable_arguments_is_not_taken_for_a_retry():
    calls, names = [CLOSE, call("close", "invalid")], {"tool_calls": ["close"]}
    assert passed(ToolCorrectness(), names, calls, "arguments", "close") is None


@pytest.mark.parametrize(
    ("rule", "tool", "due"),
    [
        ("tool_calls.all(c, c.name != 'close' || c.args.ticket == 7)", "ponder", True),
        ("tool_calls.all(c, c.name != 'close' || c.args.ticket == 7)", "close", None),
        ("tool_calls.all(c, c.name != 'close' || c.args.ticket == 7)", None, None),
        ("tool_calls.exists(c, c.name == 'close' && c.args.ticket == 7)", "ponder", True),
        ("tool_calls.all(c, !has(c.args.password))", "ponder", None),
        ("!tool_calls.exists(c, 'password' in c.args)", "ponder", None),
        ("tool_calls.all(c, !has(c.args) || !has(c.args.password))", "ponder", None),
        ("tool_calls.all(c, !('args' in c) || !has(c.args.password))", "ponder", None),
        ("size(tool_calls.filter(c, has(c.args.password))) == 0", "ponder", None),
    ],
)
def test_a_rule_rests_only_on_the_arguments_that_it_reads(rule, tool, due):
    assert passed(Rules(rules=[rule]), {}, [THINK, CLOSE], "arguments", tool) is due
