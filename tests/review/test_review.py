"""Review by people."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agent_evals import UsageError, evaluate, rescore
from agent_evals.cli.review import review as review_command
from agent_evals.review import ReviewQueue
from agent_evals.web.server import ReviewServer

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


def test_labels_are_found_after_a_rescore_and_with_the_runs_in_the_other_order(capsys):
    old, new = answering("old", 8), answering("new", 8)
    ReviewQueue(old).answer(0, "pass")
    queue = ReviewQueue(old, new)
    while item := queue.next():
        queue.answer(item["number"], better_side(item))
    again = rescore(rescore(old))
    review_command(again.path, summary=True)
    assert "1 of 8 answered" in capsys.readouterr().out
    review_command(new.path, again.path, summary=True)
    assert "The later run (new) is better: it won 8 cases and lost 0." in capsys.readouterr().out


def test_stopping_midway_shows_nobody_elses_labels(capsys, monkeypatch):
    run = answering("old", 2)
    ReviewQueue(run, reviewer="first").answer(1, "fail", "rude")
    for number, shows_all in ((0, False), (1, True)):
        answer = {"number": number, "choice": "pass"}
        monkeypatch.setattr(ReviewServer, "serve_forever", lambda self, a=answer: self.reply(a))
        review_command(run.path, reviewer="second")
        said = capsys.readouterr().out
        assert ("rude" in said, "second answered 1 of 2" in said) == (shows_all, not shows_all)


def test_recordings_in_which_the_user_said_other_things_are_compared_on_request():
    def run(text):
        said = [("user", text), ("assistant", "Done")]
        rows = [{"id": "a", "messages": said}, {"id": "b", "messages": said, "expected": text}]
        return evaluate(None, rows, out=text)

    runs = run("Hi"), run("Hello")
    with pytest.raises(UsageError, match="--by-id"):
        ReviewQueue(*runs)
    queue = ReviewQueue(*runs, by_id=True)
    assert {side["steps"][0]["text"] for side in queue.item(0)["sides"]} == {"Hi", "Hello"}
    assert queue.summary()["left_out"] == {"its expectations differ": ["b"]}


def test_a_program_still_gets_each_call_with_its_arguments():
    call = {"name": "pay", "args": {"to": "a"}, "result": "done"}
    run = evaluate(None, [{"input": "q", "output": "x", "tool_calls": [call]}], ["steps"])
    step = ReviewQueue(run).item(0)["sides"][0]["steps"][1]
    assert (step["tool"], step["args"], step["text"]) == ("pay", [("to", '"a"', False)], "done")
