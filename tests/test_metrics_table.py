"""docs/metrics.md says of each built-in metric what the code does."""

import re

import pytest

from agent_evals import evaluate
from agent_evals.metrics.implied import CHECKS
from agent_evals.metrics.registry import known_metrics
from agent_evals.metrics.text.base import TextMetric

from helpers import ROOT
from judging import approving, chat, judge_at

METRICS = known_metrics()
NAME = r"\[`(\w+)`\]\(\S+?\)"


def documented():
    """Each metric's name, with what the list of amounts or one of the two tables says of it."""
    page = (ROOT / "docs/metrics.md").read_text(encoding="utf-8")
    amounts = re.search(r"^These amounts.*?\n\n", page, re.M | re.S)[0]
    for name in re.findall(NAME, amounts):
        yield name, {"bounds": (0, None), "better": "lower", "engines": (), "threshold": None}
    for name, rest in re.findall(rf"^\| {NAME} \|(.*)\|$", page, re.M):
        question, *cells = rest.split("|")
        written = re.search(r"\d[\d.]*", cells[0] if cells else question)
        row = {
            "bounds": (0, 1),
            "better": "lower" if "at most" in rest else "higher",
            "engines": ("judge", *re.findall(r"`(\w+)`", cells[1])) if cells else (),
            "threshold": float(written[0]) if written else 1,
        }
        yield name, row


ROWS = list(documented())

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
    assert (row["bounds"], row["better"]) == (kind.bounds, kind.direction)
    assert row["engines"] == getattr(kind, "engines", ())


@each_row
def test_default_threshold(name, row, request):
    if issubclass(METRICS[name], TextMetric):
        default = threshold_with_a_judge(name, request)
    else:
        default = METRICS[name].model_fields["threshold"].default
    assert row["threshold"] == default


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
