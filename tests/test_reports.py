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
    return evaluate(None, [*rows, row(NASTY, NASTY)], metrics, baseline=before, out="out")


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


@pytest.mark.slow
def test_the_html_report_in_chromium(run, page):
    report("html")
    page.goto(Path("out/report.html").absolute().as_uri())
    cases = page.locator(".case")
    assert page.locator("h1").inner_text().startswith("FAIL")
    assert (cases.count(), "BROKEN" in cases.first.inner_text()) == (5, True)

    cases.first.locator("summary").click()
    marked = cases.first.locator("mark").all_inner_texts()
    assert (marked[0].startswith("amount="), "Dogs fly." in marked) == (True, True)
    assert "</script><img" in cases.first.locator(".timeline").inner_text()
    assert page.locator("img").count() == 0

    page.get_by_role("button", name="flaky 2").click()
    assert cases.count() == 2
    page.get_by_role("button", name="easy").click()
    page.reload()
    assert cases.locator("b").all_inner_texts() == ["good"]
    page.get_by_role("searchbox").fill("no such words")
    assert cases.count() == 0
