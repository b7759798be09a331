"""Review by people."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agent_evals import UsageError, evaluate
from agent_evals.review import ReviewQueue

from graphs import line, say, speaker
from helpers import cli
from reviewing import answering, better_side


def test_a_blind_review_resumes_and_gives_the_win_rate():
    old, new = answering("old"), answering("new")
    first = ReviewQueue(old, new, sample=12, seed=1)
    assert {better_side(first.item(number)) for number in range(12)} == {"left", "right"}
    first.answer(0, "tie", "the same")
    with first.path.open("a") as file:
        file.write('{"item": 1, "cho')
    queue = ReviewQueue(old, new)
    while item := queue.next():
        queue.answer(item["number"], better_side(item))
    found = ReviewQueue(old, new).summary()
    assert (found["counts"], found["rate"], round(found["low"], 2)) == (
        {"tie": 1, "b": 11},
        1,
        0.74,
    )
    assert "100% (95% interval 74% to 100%)" in cli("review", "old", "new", "--summary").stdout
    with pytest.raises(UsageError, match="of other runs"):
        ReviewQueue(new, old, path=first.path)


def test_reviewers_who_answer_at_once_never_overwrite_each_other():
    run = answering("old", 4)

    def review(name, failed):
        queue = ReviewQueue(run, reviewer=name)
        while item := queue.next():
            is_bad = item["case_id"] in failed
            queue.answer(item["number"], "fail" if is_bad else "pass", "rude" if is_bad else "")

    with ThreadPoolExecutor() as pool:
        list(pool.map(review, ["first", "second"], ["01", "0"]))
    found = ReviewQueue(run).summary()
    assert found["reviewers"] == {"first": 4, "second": 4}
    assert (found["counts"], found["rate"]) == ({"pass": 2, "fail": 1, "disputed": 1}, 0.5)
    # One of four pairs differs, among 5 passes and 3 failures: 1 - 7 * 2 / (2 * 5 * 3).
    assert found["agreement"] == {"items": 4, "unanimous": 3, "alpha": pytest.approx(8 / 15)}
    assert [each["case_id"] for each in found["disputes"]] == ["1"]
    disputes, reasons = (
        cli("review", "old", "--summary").stdout.split("Disputes")[1].split("Reasons")
    )
    assert ("first: fail. rude" in disputes, "second: pass" in disputes) == (True, True)
    assert reasons.count("fail. rude") == 2


def test_a_blind_comparison_shows_no_error_inner_step_or_prompt_of_one_side():
    def crash(state):
        raise KeyError("in version_two.py")

    cases = [{"id": "a", "input": "Hi"}]
    graded = line(lambda state: speaker("grade: fine")(state) and {}, lambda state: say("Hello"))
    one = evaluate(graded, cases, ["steps"], out="one")
    other = evaluate(line(crash), cases, ["steps"], out="two")
    shown = json.dumps(ReviewQueue(one, other).item(0))
    assert [word for word in ("version_two", "grade: fine", '"model"') if word in shown] == []
    assert "grade: fine" in json.dumps(ReviewQueue(one).item(0))
    assert "version_two" in json.dumps(ReviewQueue(other).item(0))

    def prompted(prompt, out):
        said = [("system", prompt), ("user", "Hi"), ("assistant", "Hello")]
        return evaluate(None, [{"id": "a", "messages": said}], ["steps"], out=out)

    kind, alike, curt = prompted("Be kind", "k"), prompted("Be kind", "l"), prompted("Be curt", "c")
    assert "Be kind" in json.dumps(ReviewQueue(kind, alike).item(0))
    assert "Be " not in json.dumps(ReviewQueue(kind, curt).item(0))
    assert "a: k\nb: c" in cli("review", "k", "c", "--summary").stdout


def test_it_says_which_cases_were_left_out_and_why():
    def run(out, **inputs):
        rows = [{"id": key, "input": text, "output": "x"} for key, text in inputs.items()]
        return evaluate(None, rows, ["steps"], out=out)

    old = run("old", same="q", edited="q", gone="q")
    queue = ReviewQueue(old, run("new", same="q", edited="r"))
    reasons = {"its input differs": ["edited"], "only one run has it": ["gone"]}
    assert (len(queue), queue.summary()["left_out"]) == (1, reasons)
    assert (
        "as its input differs: 1 case (edited)" in cli("review", "old", "new", "--summary").stdout
    )
    with pytest.raises(UsageError, match="as its input differs: edited"):
        ReviewQueue(old, run("other", edited="r"))


@pytest.mark.lengthy
def test_a_summary_makes_no_review_and_a_later_sample_is_refused():
    run = answering("old")
    done = cli("review", "old", "--summary")
    assert ("Nothing has been reviewed" in done.stdout, list(Path("old").glob("review*"))) == (
        True,
        [],
    )
    queue = ReviewQueue(run, sample=5)
    done = cli("review", "old", "--sample", 9, "--summary")
    assert (done.returncode, "a sample of 5, not 9" in done.stderr) == (2, True)
    with pytest.warns(UserWarning, match="a sample of 5, not 9"):
        ReviewQueue(run, sample=9)
    again = ReviewQueue(run, path="again.jsonl", sample=5, seed=queue.summary()["seed"])
    assert [again.item(n) for n in range(5)] == [queue.item(n) for n in range(5)]


def test_a_program_still_gets_each_call_with_its_arguments():
    call = {"name": "pay", "args": {"to": "a"}, "result": "done"}
    run = evaluate(None, [{"input": "q", "output": "x", "tool_calls": [call]}], ["steps"])
    step = ReviewQueue(run).item(0)["sides"][0]["steps"][1]
    assert (step["tool"], step["args"], step["text"]) == ("pay", [("to", '"a"', False)], "done")
