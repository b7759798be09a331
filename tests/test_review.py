"""Review by people, and calibration."""

import json
import threading
from http.client import HTTPConnection

import pytest

from agent_evals import UsageError, evaluate, metric
from agent_evals.review import ReviewQueue, calibrate
from agent_evals.review.server import ReviewServer

from helpers import cli

given = metric(name="given", threshold=0.5)(lambda sample: float(sample.trace.output))


def answering(text, size=20):
    rows = [{"id": n, "input": f"<img src=x> </script> q{n}", "output": text} for n in range(size)]
    return evaluate(None, rows, ["steps"], out=text)


def better_side(item):
    return "left" if item["sides"][0]["steps"][-1]["text"] == "new" else "right"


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


@pytest.fixture
def served():
    with ReviewServer(ReviewQueue(answering("old", 2), answering("new", 2))) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_server_checks_the_token_the_host_and_the_answer(served):
    def status(token=served.token, choice="tie", **headers):
        connection = HTTPConnection(*served.server_address)
        connection.request(
            "POST", f"/?token={token}", json.dumps({"number": 0, "choice": choice}), headers
        )
        with connection.getresponse() as response:
            connection.close()
            return response.status

    assert [status("wrong"), status(Host="other.example"), status(choice="pass")] == [403, 403, 400]
    assert (served.server_address[0], served.queue.summary()["answered"], status()) == (
        "127.0.0.1",
        0,
        200,
    )


@pytest.mark.slow
def test_the_page_in_chromium(served, page):
    page.goto(served.url)
    assert (
        "<img src=x> </script>" in page.locator("main").inner_text(),
        page.locator("img").count(),
    ) == (True, 0)
    for key in ("r", "1", "Escape", "3"):
        page.keyboard.press(key)
    page.get_by_text("Case 2 of 2").wait_for()
    page.reload()
    page.get_by_role("button", name=f"{better_side(served.queue.item(1))} is better").click()
    page.get_by_text("Run b's share of the wins: 100%").wait_for()
    assert (served.queue.item(0)["choice"], served.queue.item(0)["reason"]) == ("tie", "1")


def graded(*pairs):
    rows = [
        {"id": n, "input": "q", "output": str(v), "label": label}
        for n, (v, label) in enumerate(pairs)
    ]
    return evaluate(None, rows, [given], out="out")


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
