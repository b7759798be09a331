"""Reports in each format, history and notebooks."""

import csv
import io
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from agent_evals import evaluate
from agent_evals.metrics import Faithfulness

from helpers import cli

pytestmark = pytest.mark.lengthy

NASTY = "=1+1 </script><img src=http://127.0.0.1:9/x> [/bold] \x1b[2J | **b** [a](b) @all"


def row(case_id, amount, **more):
    return {
        "id": case_id,
        "input": NASTY,
        "output": "The fee is 5 euros. Dogs fly.",
        "contexts": ["The fee is 5 euros."],
        "tool_calls": [{"name": "pay", "args": {"to": "a", "amount": amount}, "result": NASTY}],
        "expected": {"tool_calls": [{"name": "pay", "args": {"to": "a", "amount": 5}}]},
        **more,
    }


@pytest.fixture
def run():
    metrics = ["tool_correctness", Faithfulness(threshold=None)]
    rows = [row("old", 6), row("good", 5, tags="easy"), row("flaky", 5), row("flaky", 6, trial=1)]
    before = evaluate(None, [*rows, row(NASTY, 5)], metrics)
    rows, gates = [*rows, row(NASTY, NASTY)], {"min_pass_rate": 0.9}
    return evaluate(None, rows, metrics, gates=gates, baseline=before, out="out")


def report(kind):
    done = cli("report", "out", "--format", kind)
    assert (done.returncode, "\x1b" in done.stdout) == (0, False)
    return done.stdout


def test_junit(run):
    cases, gates = ElementTree.fromstring(report("junit"))
    assert (cases.get("tests"), cases.get("failures"), gates.get("failures")) == ("5", "3", "1")
    assert "</script>" in cases[-1].find("failure").text


def test_markdown_keeps_text_as_text_and_puts_regressions_first(run):
    html = MarkdownIt("commonmark").enable("table").render(report("markdown"))
    assert html.startswith("<h2>FAIL")
    assert not any(markup in html for markup in ("<img", "<a ", "<strong>b", "@all"))
    assert html.partition("Not passed")[2].index("=1+1") < html.partition("Not passed")[2].index(
        "old"
    )


def test_csv_holds_no_formula(run):
    rows = list(csv.DictReader(io.StringIO(report("csv"))))
    assert [row["tool_correctness"] for row in rows] == ["0.0", "1.0", "1.0", "0.0", "0.0"]
    assert rows[0]["input"].startswith("'=1+1")


def test_a_notebook_shows_a_table(run):
    assert "<td>tool_correctness</td>" in run._repr_html_()
    assert "<img" not in run._repr_html_()


@pytest.mark.slow
def test_pandas(run):
    assert run.to_pandas()["tool_correctness"].mean() == 0.4


def test_history_plots_each_metric_and_marks_its_changes():
    for amount, strings in ((6, "exact"), (5, "exact"), (5, "loose")):
        evaluate(
            None, [row("a", amount)], [{"tool_correctness": {"strings": strings}}], name="shop"
        )
    shown = cli("history", "shop").stdout
    assert (shown.count("PASS"), shown.count("FAIL"), "▁▁██|██" in shown) == (2, 1, True)


def test_history_keeps_a_filtered_run_out_of_the_trend_and_its_names_can_be_used():
    rows = [row("a", 5), row("b", 6), row("c", 6)]
    name = "a-suite-with-quite-a-long-name-indeed"
    for ids in ((), (), ["a"]):
        evaluate(None, rows, ["tool_correctness"], name=name, ids=ids)
    shown = cli("history", env={"COLUMNS": "80"}).stdout
    assert (shown.count("(filtered)"), "0.333 to 0.333" in shown, "1.000" in shown) == (
        1,
        True,
        False,
    )
    last = [line.strip() for line in shown.splitlines() if line.startswith("    2")][-1]
    assert "1 case: 1 passed" in cli("report", last, "--format", "markdown").stdout


def test_an_unfinished_run_says_what_was_not_run_and_calls_it_no_error():
    evaluate(None, [row(n, 5) for n in range(60)], ["tool_correctness"], out="out")
    results = Path("out/results.jsonl")
    results.write_bytes(b"".join(results.read_bytes().splitlines(keepends=True)[:13]))
    said = "60 cases: 13 passed, 0 failed, 0 unscored. Unfinished: 47 not run"
    for text in (report("markdown"), cli("show", "out").stdout):
        assert (said in text, text.count("47 ")) == (True, 2)  # here, and in the gate's reason


def test_an_inconclusive_regression_is_one_sentence_with_one_number_of_cases():
    metrics = ["tool_correctness", "argument_correctness"]
    before = evaluate(None, [row(n, 5) for n in range(25)], metrics)
    evaluate(None, [row(n, 5 + (n < 3)) for n in range(25)], metrics, baseline=before, out="out")
    text = report("markdown")
    assert ("p =" in text, text.count("would settle it")) == (False, 1)
    assert "pass_rate went from 1 to 0.88 (25 cases)" in text
