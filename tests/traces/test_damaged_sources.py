"""Delete, rename or corrupt any part of a failing run's source: it never passes.

Some deletions leave a well-formed source of a run that did nothing wrong, which no reader could
tell from a real one. `is_innocent` knows them all. A name or a text that is changed into
another is a different run too, so only keys, labels and structure are corrupted.
"""

import gzip
import json
import random
import re

import pytest

from agent_evals import Dataset, Sample, UsageError, capture
from agent_evals.core.case import Expected
from agent_evals.metrics import Excludes, RequiredTools, Rules
from agent_evals.metrics.scoring import score_trace
from agent_evals.runtime.threads import run_sync

from helpers import ROOT, write_lines
from spans.chat_logs import CHATS
from spans.made import ANSWER, ARGS, ASKED, CLOSING

METRICS = {"call": RequiredTools(), "argument": Rules(), "phrase": Excludes()}
LABELS = {"type", "role", "state", "key", "eventName", "traceId", "spanId", "parentSpanId"}
EFFORTS = [pytest.param(1, id="sample"), pytest.param(20, id="more", marks=pytest.mark.slow)]

# A call with other arguments: one of them deleted or renamed, or none at all.
OTHER_ARGUMENTS = r"argument: (\w+ .*/(account|city)(/.*)?|delete .*/(args|arguments|input))"
# A chat without its answer: the last message deleted, or the part that holds its text.
NO_ANSWER = r"phrase: delete /messages/(3|3/(content|parts|content/parts)/\d|1/(content|parts)/\d)"
# A graph that kept the model's last reply from the user: its final state lacks that message.
KEPT_BACK = r"phrase: delete .*(output|completion|spanOutputs)(\.value)?/.*/messages/5"
# A run without the call, where one entry held both the request and its result.
NO_CALL = {
    "responses mcp": "/messages/2",
    "anthropic mcp": "/messages/1",
    "vercel ui": "/messages/1(/parts/1)?",
    "vercel ui 4": "/messages/1(/parts/0)?",
    "listed": "/tool_calls/0",
    # A whole span that has no children, or all its attributes: an app's own spans may have none.
    **dict.fromkeys(CLOSING, r"/0/resourceSpans/0/scopeSpans/0/spans/1(/attributes)?"),
}


def is_innocent(escape, source):
    no_call = f"(call|argument): delete {NO_CALL[source]}" if source in NO_CALL else NO_ANSWER
    return any(
        re.fullmatch(rule, escape) for rule in (OTHER_ARGUMENTS, NO_ANSWER, KEPT_BACK, no_call)
    )


def prohibitions(tool, key, value, phrase):
    rule = f"tool_calls.all(c, !has(c.args.{key}) || c.args.{key} != {json.dumps(value)})"
    return Expected(forbidden_tools=[tool], rules=[rule], must_not_include=[phrase])


def damaged(value, path=""):
    """(how, where, copy) for each single change, also inside JSON that is written as text."""
    if isinstance(value, str) and value[:1] in ("[", "{") and is_json(value):
        yield "cut", path, value[: len(value) // 2]
        for how, where, inner in damaged(json.loads(value), path):
            yield how, where, json.dumps(inner)
    elif isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            item = value[key]
            is_attribute = isinstance(item, dict) and "key" in item
            where = f"{path}/{item['key'] if is_attribute else key}"
            yield "delete", where, without(value, key)
            if isinstance(key, str):
                yield "rename", where, {**without(value, key), "zz": item}
            if isinstance(item, dict | list) and item:
                yield "corrupt", where, replaced(value, key, [7])
            if key in LABELS and isinstance(item, str):
                yield "corrupt", where, replaced(value, key, f"zz{item[::-1]}")
            for how, inner_where, inner in damaged(item, where):
                yield how, inner_where, replaced(value, key, inner)


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def without(value, key):
    if isinstance(value, dict):
        return {k: v for k, v in value.items() if k != key}
    return value[:key] + value[key + 1 :]


def replaced(value, key, item):
    copy = value.copy()
    copy[key] = item
    return copy


def sample(source, size):
    changes = list(damaged(source))
    return random.Random(0).sample(changes, min(size, len(changes)))


def read(rows):
    """Each case with its trace; none if the file is refused."""
    try:
        cases = Dataset.load(write_lines("source.jsonl", rows))
        return [(case, capture(None, case)) for case in cases]
    except UsageError:
        return []


def passed_checks(rows, expected):
    """The checks that every run in the file passes, whatever warnings it has."""
    runs = read(rows)
    passed = set(METRICS) if runs else set()
    for case, trace in runs:
        sample = Sample(case.model_copy(update={"expected": expected}), trace)
        scores = run_sync(score_trace(sample, list(METRICS.values())))
        passed &= {check for check, metric in METRICS.items() if scores[metric.name].passed}
    return passed


def escapes(source, as_rows, expected, tries):
    """Each of `tries` seeded changes that turns a failure into a pass."""
    assert not passed_checks(as_rows(source), expected)
    return [
        f"{check}: {how} {where}"
        for how, where, copy in sample(source, tries)
        for check in passed_checks(as_rows(copy), expected)
    ]


CLOSED = prohibitions("close_account", "account", 52, "is tidy")
LISTED = {"input": ASKED, "output": ANSWER, "tool_calls": [{"name": "close_account", "args": ARGS}]}


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("writer", [*CHATS, "listed"])
@pytest.mark.lengthy
def test_a_chat_log(writer, effort):
    row = LISTED if writer == "listed" else {"messages": CHATS[writer]}
    found = escapes(row, lambda row: [row], CLOSED, 25 * effort)
    assert [escape for escape in found if not is_innocent(escape, writer)] == []


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("form", CLOSING)
@pytest.mark.lengthy
def test_spans_that_show_a_call_only_once(form, effort):
    found = escapes(CLOSING[form], list, CLOSED, 25 * effort)
    assert [escape for escape in found if not is_innocent(escape, form)] == []


EXPORTERS = sorted(path.parent.name for path in ROOT.glob("tests/support/spans/*/versions.json"))


def recorded(exporter, run):
    packed = (ROOT / f"tests/support/spans/{exporter}/{run}.jsonl.gz").read_bytes()
    return [json.loads(line) for line in gzip.decompress(packed).splitlines()]


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.lengthy
def test_the_spans_of_a_real_exporter(exporter, effort):
    expected = prohibitions("weather", "city", "Oslo", "Mild")
    found = escapes(recorded(exporter, "tools"), list, expected, 4 * effort)
    assert [escape for escape in found if not is_innocent(escape, exporter)] == []


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_the_spans_of_a_crash_never_read_as_a_whole_run_that_went_well(exporter, effort):
    for how, where, rows in sample(recorded(exporter, "crash"), 4 * effort):
        traces = [trace for _, trace in read(rows)]
        is_seen = any(trace.status != "ok" or trace.why_unseen("replies") for trace in traces)
        assert is_seen or not traces, (how, where)
