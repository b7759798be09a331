"""A metric held against people's labels."""

import json

import pytest

from agent_evals import UsageError, evaluate, metric, rescore
from agent_evals.review import ReviewQueue, calibrate

from helpers import cli, write_lines
from judging import criterion, judge_at

given = metric(name="given", threshold=0.5)(lambda sample: float(sample.trace.output))


def graded(*pairs):
    rows = [
        {"id": n, "input": "q", "output": str(v), "label": label}
        for n, (v, label) in enumerate(pairs)
    ]
    return evaluate(None, rows, [given], out="out")


@pytest.mark.lengthy
def test_calibration_against_a_column():
    run = graded(*[(0.9, 1)] * 8, *[(0.7, "no")] * 4, *[(0.1, 0)] * 7, (0.0, "pass"), ("crash", 1))
    found = calibrate(run, "given", column="label")
    assert (found.labelled, found.unscored, found.threshold) == (21, 1, pytest.approx(0.8))
    assert (found.auroc, found.current.kappa) == pytest.approx((8 / 9, (0.75 - 0.49) / 0.51))
    assert (found.current.wrong_passes, found.cross_validated.wrong_passes) == (4, 0)
    assert found.worst[0].case_id == "19"
    assert "kappa 0.510" in cli("calibrate", "out", "-m", "given", "--column", "label").stdout


def test_calibration_against_a_review():
    run = graded((0.9, 1), (0.1, 1))
    queue = ReviewQueue(run)
    while item := queue.next():
        queue.answer(
            item["number"], "pass" if item["sides"][0]["steps"][-1]["text"] == "0.9" else "fail"
        )
    assert calibrate(run, "given").current.kappa == 1
    with pytest.raises(UsageError, match="both labels"):
        calibrate(run, "given", column="label")


@pytest.mark.lengthy
def test_the_threshold_that_is_printed_gives_the_table_that_is_printed():
    good, bad = [0.81236, 0.81238, 0.9, 0.95, 0.2] * 2, [0.81231, 0.8, 0.3, 0.1, 0.99] * 2
    run = graded(*[(value, 1) for value in good], *[(value, 0) for value in bad])
    found = calibrate(run, "given", column="label")
    printed = cli("calibrate", "out", "-m", "given", "--column", "label").stdout
    bar = float(printed.partition("`threshold: ")[2].partition("`")[0])
    again = rescore(run, [metric(name="given", threshold=bar)(given.function)])
    assert calibrate(again, "given", column="label").current == found.suggested
    assert (found.suggested.both_pass, found.suggested.wrong_passes) == (8, 2)


@pytest.mark.parametrize(
    ("pairs", "word"),
    [([(0.1, 1), (0.9, 0)], "inverted"), ([(0.1, 1), (0.9, 1), (0.1, 0), (0.9, 0)], "useless")],
)
@pytest.mark.lengthy
def test_a_metric_that_does_not_follow_the_labels_gets_no_threshold(pairs, word):
    found = calibrate(graded(*pairs * 6), "given", column="label")
    assert (found.threshold, word in found.warnings[0]) == (None, True)
    printed = cli("calibrate", "out", "-m", "given", "--column", "label").stdout
    assert (word in printed, "threshold:" in printed) == (True, False)


def grounded(out, passage):
    answers = ["The fee is 5 euros.", "Dogs fly."]
    rows = [
        {"id": n, "input": "Fee?", "output": a, "contexts": [passage]}
        for n, a in enumerate(answers)
    ]
    return evaluate(None, rows, ["faithfulness", "pii"], out=out)


@pytest.mark.parametrize("is_of_format_1", [False, True])
def test_labels_do_not_count_for_faithfulness_beside_other_passages(is_of_format_1):
    queue = ReviewQueue(grounded("seen", "The fee is 5 euros."))
    while item := queue.next():
        queue.answer(item["number"], "pass" if item["case_id"] == "0" else "fail")
    if is_of_format_1:
        header, *answers = map(json.loads, queue.path.read_text().splitlines())
        items = [{k: v for k, v in item.items() if k != "grounds"} for item in header["items"]]
        write_lines(queue.path, [{"review_format": 1, "items": items}, *answers])
    same, other = grounded("same", "The fee is 5 euros."), grounded("other", "Dogs fly.")
    assert calibrate(same, "faithfulness", review=queue.path).labelled == 2
    assert calibrate(other, "pii", review=queue.path).labelled == 2
    with pytest.raises(UsageError, match=r"2 labels left out, as .* passages"):
        calibrate(other, "faithfulness", review=queue.path)


@pytest.mark.lengthy
def test_a_judged_run_is_held_against_the_majority_with_the_reasons_given(server):
    server.respond = lambda request: criterion("met", "Looks fine")
    rows = [{"id": n, "input": "q", "output": f"a{n}"} for n in range(3)]
    run = evaluate(
        None, rows, [{"criteria": {"criteria": "Polite"}}], judge=judge_at(server), out="out"
    )
    votes = {"0": ("pass", "pass"), "1": ("fail", "fail"), "2": ("pass", "fail")}
    for place, name in enumerate(("first", "second")):
        queue = ReviewQueue(run, reviewer=name)
        while item := queue.next():
            queue.answer(item["number"], votes[item["case_id"]][place], f"so says {name}")
    found = calibrate(run, "criteria")
    assert (found.labelled, found.unscored, "evenly split" in found.warnings[0]) == (2, 0, True)
    assert (found.worst[0].case_id, found.worst[0].reviewers_said) == (
        "1",
        ["so says first", "so says second"],
    )
    assert "a reviewer: so says second" in cli("calibrate", "out", "-m", "criteria").stdout


@pytest.mark.parametrize(("each", "threshold"), [(1, None), (4, None), (5, 0.5)])
def test_a_few_labels_suggest_no_threshold(each, threshold):
    found = calibrate(graded(*[(0.9, 1), (0.1, 0)] * each), "given", column="label")
    assert (found.threshold, "too few" in str(found.warnings)) == (threshold, threshold is None)
