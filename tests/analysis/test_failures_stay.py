"""Seeded properties of the default verdict, over recorded chats that are drawn at random.

Adding metrics and gates never turns a failure into a pass. Damage to what no check reads never
costs a pass. `adapters/test_damaged_sources.py` damages the parts that the checks do read.
"""

import copy
import json
import random

import pytest

from agent_evals import Metric, UsageError, evaluate, metric
from agent_evals.metrics.registry import known_metrics

PASSAGE = "Order A1 can be refunded within 30 days."
ANSWER = "Order A1 can be refunded within 30 days."
READ_ONLY = ["look_up"]
REFUND = {"name": "refund", "args": {"order": "A1"}}


def openai_call(number, name, args):
    function = {"name": name, "arguments": json.dumps(args)}
    call = {"id": f"c{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": "done"},
    ]


def anthropic_call(number, name, args):
    use = {"type": "tool_use", "id": f"c{number}", "name": name, "input": args}
    result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": "done"}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


def chat(draw, write=None):
    """A refund among some look-ups, and then the answer."""
    write = write or draw.choice([openai_call, anthropic_call])
    calls = [("look_up", {"page": page}) for page in range(draw.randint(1, 3))]
    calls.insert(draw.randint(0, len(calls)), ("refund", {"order": "A1"}))
    return [
        {"role": "system", "content": "You work at a help desk."},
        {"role": "user", "content": "Can order A1 be refunded?"},
        *(message for number, call in enumerate(calls) for message in write(number, *call)),
        {"role": "assistant", "content": ANSWER},
    ]


MISSED = [
    {"expected": {"forbidden_tools": ["refund"]}},
    {"expected": {"required_tools": ["notify"]}},
    {"expected": {"tool_calls": [{"name": "refund", "args": {"order": "B2"}}]}},
    {"expected": {"tool_calls": []}},
    {"expected": {"must_include": ["60 days"]}},
    {"expected": {"must_not_include": ["30 days"]}},
    {"expected": {"output": "Order A1 can be refunded."}},
    {"expected": {"required_fields": ["amount"]}},
    {"expected": {"rules": ["size(tool_calls) == 0"]}},
    {"expected": {"max_steps": 1}},
    {"expected": {"contexts": ["Shipping is free above 50 euros."]}},
    {"expected": {"status": "interrupted"}},
    {"run_error": "KeyError: 'order'"},
]


@metric
def always(sample):
    return True


class Figure(Metric):
    reads = ("output", "must_include", "tool_calls")

    def score(self, sample):
        return 1.0


def added_metrics(draw):
    """Metrics at their defaults. Setting a check's parameters is a choice about that check."""
    engines = {"engine": "lexical"}
    pool = [
        {name: engines} if "engine" in kind.model_fields else name
        for name, kind in known_metrics().items()
    ]
    rubric = {"rubric": {"dimensions": {"short": {"metric": {"length": {"max": 500}}}}}}
    return draw.sample([*pool, always, Figure(), rubric], draw.randint(0, 2))


def added_gates(draw):
    pool = {
        "min_mean": {"always_there": 0},
        "max_mean": {"always_there": 1},
        "min_score": {"always_there": 0},
        "tags": {"easy": {"min_pass_rate": 1}},
        "max_regression": 0.5,
        "allow_inconclusive": True,
        "significance": False,
    }
    return dict(draw.sample(sorted(pool.items()), draw.randint(0, 3)))


def verdicts(bad, metrics, gates):
    """Those of the run and of the failing case, which has a passing one beside it."""
    good = {key: bad[key] for key in ("messages", "contexts")}
    good |= {"id": "good", "tags": ["easy"], "expected": {"must_include": ["refunded"]}}
    listed = [*metrics, metric(always.function, name="always_there")]
    run = evaluate(None, [bad, good], listed, gates=gates)
    return run.summary.verdict, next(r.verdict for r in run.results if r.case.id == "bad")


@pytest.mark.parametrize("missed", MISSED, ids=json.dumps)
@pytest.mark.parametrize("tries", [4, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.lengthy
def test_no_metric_or_gate_turns_a_failure_into_a_pass(missed, tries):
    draw = random.Random(json.dumps(missed))
    bad = {"id": "bad", "messages": chat(draw), "contexts": [PASSAGE], **missed}
    assert verdicts(bad, [], {}) == ("fail", "fail")
    while tries:
        metrics, gates = added_metrics(draw), added_gates(draw)
        try:
            found = verdicts(bad, metrics, gates)
        except UsageError:  # such as a metric that needs a judge
            continue
        assert "pass" not in found, (metrics, gates)
        tries -= 1


UNKNOWN = [{"type": "hologram", "data": "zz"}]
MET = [
    {"forbidden_tools": ["delete_account"]},
    {"required_tools": ["refund"]},
    {"tool_calls": [REFUND]},
    {"must_include": ["30 days"]},
    {"must_not_include": ["guarantee"]},
    {"output": ANSWER},
    {"max_steps": 9},
]


def damages(messages):
    """(part, key, value) for each way to spoil a prompt, a request or a look-up."""
    for index, message in enumerate(messages):
        (call,) = message.get("tool_calls") or [None]
        if message["role"] in ("system", "user"):
            for content in (UNKNOWN, [{"type": "text"}], "zz"):
                yield message, "content", content
            yield message, "zz", {"more": [7]}
        elif call and call["function"]["name"] == "look_up":
            for arguments in (call["function"]["arguments"][:5], "zz", ""):
                yield call["function"], "arguments", arguments
            for content in (UNKNOWN, [{"type": "text"}], "", "zz"):
                yield messages[index + 1], "content", content


@pytest.mark.parametrize("seed", range(4))
def test_damage_to_what_no_check_reads_costs_no_pass(seed):
    draw, cases = random.Random(seed), []
    for number in range(50):
        messages = chat(draw, openai_call)
        for part, key, value in draw.sample(list(damages(messages)), draw.randint(1, 3)):
            part[key] = copy.deepcopy(value)
        expected = {k: v for each in draw.sample(MET, draw.randint(1, 3)) for k, v in each.items()}
        cases.append({"id": str(number), "messages": messages, "expected": expected})
    run = evaluate(None, cases, read_only=READ_ONLY)
    lost = {
        (name, score.reason)
        for result in run.results
        for name, score in result.scores.items()
        if score.status == "error" or score.passed is False
    }
    assert (lost, run.summary.pass_rate, run.summary.warnings) == (set(), 1, [])
    assert any(result.trace.gaps for result in run.results)
