"""The table in docs/metrics.md says of each built-in metric what the code does."""

import re

import pytest

from agent_evals import evaluate
from agent_evals.metrics.implied import CHECKS
from agent_evals.metrics.registry import known_metrics
from agent_evals.metrics.text.base import TextMetric

from helpers import ROOT
from judging import approving, chat, judge_at

METRICS = known_metrics()
ROWS = [
    (name, dict(zip(("needs", "range", "better", "threshold"), cells.split("|")[1:], strict=True)))
    for name, cells in re.findall(
        r"^\| \[`(\w+)`\]\(\S+\) \|(.*)\|$", (ROOT / "docs/metrics.md").read_text(), re.M
    )
]
BOUNDS = {"0 to 1": (0, 1), "0 or 1": (0, 1), "0 or more": (0, None)}

POOL = "The pool opens at seven."
SCORABLE = chat(
    *("My locker is 18.", "Noted.", "When does the pool open?", POOL),
    contexts=[POOL],
    tool_calls=[{"name": "search", "result": POOL}],
    metadata={"role": "A receptionist"},
    expected={"output": POOL, "behavior": "It gives the time."},
)

each_row = pytest.mark.parametrize(("name", "row"), ROWS, ids=[name for name, _ in ROWS])


def test_every_metric_is_listed_once():
    assert sorted(name for name, _ in ROWS) == sorted(METRICS)


@each_row
def test_range_direction_and_engines(name, row):
    kind = METRICS[name]
    assert (BOUNDS[row["range"].strip()], row["better"].strip()) == (kind.bounds, kind.direction)
    engines = re.findall(r"`(judge|local|lexical)`", row["needs"])
    assert tuple(engines) == getattr(kind, "engines", ())


@each_row
def test_default_threshold(name, row, request):
    written = re.match(r" (none|[\d.]+)", row["threshold"])[1]
    if issubclass(METRICS[name], TextMetric):
        default = threshold_with_a_judge(name, request)
    else:
        default = METRICS[name].model_fields["threshold"].default
    assert (None if written == "none" else float(written)) == default


def threshold_with_a_judge(name, request):
    """A text metric chooses its default as it scores, since that depends on the engine."""
    server, applied = request.getfixturevalue("server"), []
    request.getfixturevalue("monkeypatch").setattr(
        TextMetric, "_passes", lambda self, value, threshold, **_: applied.append(threshold)
    )
    server.respond = approving()
    alone = {"judge": judge_at(server, cache=False), "ignore_expected": list(CHECKS)}
    assert evaluate(None, [SCORABLE], [name], **alone).results[0].scores[name].status == "scored"
    (threshold,) = applied
    return threshold
