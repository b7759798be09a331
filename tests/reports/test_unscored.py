"""Each report says why a trial is unscored, and which gates the run missed."""

from xml.etree import ElementTree

import pytest
from rich.console import Console

from agent_evals import Score, evaluate
from agent_evals.reports.formats import junit, markdown
from agent_evals.reports.terminal import print_result
from agent_evals.review import ReviewQueue

from unscored import REASONS, unscored_run


def shown(result):
    console = Console(width=400)
    with console.capture() as captured:
        print_result(console, result, result.case_id, full=False)
    return " ".join(captured.get().split())


@pytest.mark.lengthy
def test_show_markdown_and_junit_give_the_reason(server):
    run = unscored_run(server)
    results = {result.case_id: result for result in run.results}
    trials, gates = ElementTree.fromstring(junit(run))
    lines = markdown(run, None).splitlines()
    for name, reason in REASONS.items():
        assert reason in shown(results[name])
        assert reason in trials.find(f"testcase[@name='{name}']/error").text
        assert any(line.startswith(f"| {name} | unscored |") and reason in line for line in lines)
    assert "UNSCORED tidy 1.000" in shown(results["caveat"])
    assert "PASS tidy 1.000" in shown(results["fine"])
    assert f"outage {results['outage'].trace.error}" in shown(results["outage"])
    assert "forbidden" in gates.find("testcase[@name='prohibitions']/failure").text
    assert "record again" in gates.find("testcase[@name='replay']/error").text


@pytest.mark.lengthy
def test_a_review_draws_no_trial_that_was_cut_short_and_warns_of_a_gap(server):
    run = unscored_run(server)

    def warned(queue):
        items = map(queue.item, range(len(queue)))
        return {item["case_id"] for item in items if item["sides"][0]["warnings"]}

    for queue, due in ((ReviewQueue(run), {"gap"}), (ReviewQueue(run, run), set())):
        drawn = {queue.item(number)["case_id"] for number in range(len(queue))}
        assert drawn == {result.case_id for result in run.results} - {"outage", "replay"}
        assert warned(queue) == due


def test_a_value_with_a_caveat_is_not_counted_as_scored():
    def tidy(sample):
        return Score(passed=True, caveats=["an image"] if sample.trace.output == "b" else [])

    found = evaluate(None, [{"output": "a"}, {"output": "b"}], [tidy]).summary.metrics["tidy"]
    assert (found.scored, found.errors, found.mean) == (1, 1, 1)
