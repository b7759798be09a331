"""The review page in Chromium."""

import signal
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from rich.console import Console

from agent_evals import evaluate
from agent_evals.language.markdown import URL
from agent_evals.monitor import Monitor
from agent_evals.monitor.history import export
from agent_evals.monitor.store import open_store
from agent_evals.reports.terminal import print_result
from agent_evals.review import ReviewQueue
from agent_evals.web.server import ReviewServer

from browsing import NARROW, overflows, serving
from clock import wait_until
from graphs import chat, line, speaker
from helpers import COMMAND
from reviewing import answering, better_side

pytestmark = pytest.mark.slow


@pytest.fixture
def review(page):
    """Serves a queue, opens its page and gives the queue back."""
    with ExitStack() as exits:

        def opened(*runs, **options):
            server = exits.enter_context(serving(ReviewServer(ReviewQueue(*runs, **options))))
            page.goto(server.url)
            return server.queue

        yield opened
        page.close()  # or a request that is under way would fail with the server


def test_a_blind_review_asks_for_a_name_and_names_the_runs_at_the_end(page, review, expect):
    runs = answering("old", 2), answering("new", 2)
    review(*runs)
    page.get_by_label("Your name").fill("first")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("<img src=x> </script>")
    for key in ("r", "1", "Escape", "3"):
        page.keyboard.press(key)
    page.get_by_text("Case 2 of 2").wait_for()
    page.reload()
    queue = ReviewQueue(*runs, reviewer="first")
    page.get_by_role("button", name=f"{better_side(queue.item(1))} is better").click()
    page.get_by_text("Share of the wins of new, ties aside: 100%").wait_for()
    expect(page.locator("main")).to_contain_text("The later run (new) won 1 case and lost 0")
    assert (queue.item(0)["choice"], queue.item(0)["reason"], page.locator("img").count()) == (
        "tie",
        "1",
        0,
    )


def test_two_servers_keep_both_answers(page, review, expect):
    run = answering("old", 1)
    for name, answer in (("first", "Pass"), ("second", "Fail")):
        review(run, reviewer=name)
        page.get_by_label("Reason").fill(f"so says {name}")
        page.get_by_role("button", name=answer).click()
        page.get_by_text("All done").wait_for()
    expect(page.locator("main")).to_contain_text("agree on 0 of 1 case")
    expect(page.locator("main")).to_contain_text("counts 1 disputed case as not passed")
    expect(page.locator(".card", has_text="Disputes").locator(".text")).to_have_text(
        ["so says first", "so says second"]
    )


def test_a_reviewer_sees_the_policy_the_expectations_and_whole_texts(page, review, expect):
    said = [
        ("system", "Policy. " * 900 + "No refunds."),
        ("user", "Hi"),
        ("assistant", "So. " * 1500 + "Refunded!"),
    ]
    case = {"messages": said, "expected": {"tool_calls": [{"name": "cancel", "args": {"id": 7}}]}}
    page.set_viewport_size(NARROW)
    review(evaluate(None, [case]), reviewer="first")
    for _ in range(2):
        page.get_by_role("button", name="Show all").first.click()
    for text in ("No refunds.", "Refunded!", "cancel(id=7)"):
        expect(page.locator("main")).to_contain_text(text)
    assert not overflows(page)


def test_a_double_click_gives_one_label(page, review):
    queue = review(answering("old", 3), reviewer="first")
    button = page.get_by_role("button", name="Pass")
    button.hover()
    page.mouse.down()
    page.mouse.up()
    page.get_by_text("Case 2 of 3").wait_for()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.keyboard.press("n")
    page.get_by_text("Case 3 of 3").wait_for()
    assert queue.summary()["answered"] == 1


def test_an_edited_reason_is_saved_on_leaving_and_a_case_can_be_found(page, review, expect):
    queue = review(answering("old", 5), reviewer="first")
    page.get_by_role("button", name="Pass").click()
    page.get_by_text("Case 2 of 5").wait_for()
    page.get_by_role("button", name="Back").press("Enter")
    page.get_by_text("Case 1 of 5").wait_for()
    expect(page.get_by_role("button", name="Back")).to_be_focused()
    page.get_by_label("Reason").fill("on second thought")
    page.get_by_label("Go to a case").select_option("3")
    expect(page.locator(".pinned h2")).to_contain_text(f"Case 4 of 5: {queue.item(3)['case_id']}")
    assert (queue.item(0)["choice"], queue.item(0)["reason"]) == ("pass", "on second thought")

    page.get_by_label("Go to a case").select_option("0")
    page.get_by_text("Case 1 of 5").wait_for()
    page.get_by_label("Reason").fill("at last")
    page.reload()
    wait_until(lambda: queue.item(0)["reason"] != "on second thought")
    assert queue.item(0)["reason"] == "at last"


def test_answers_without_a_name_can_be_continued_and_a_stray_number_shows_the_next(page, review):
    run = answering("old", 3)
    ReviewQueue(run).answer(0, "pass")
    review(run)
    page.get_by_role("button", name="Go on with the 1 answer").click()
    page.get_by_text("Case 2 of 3").wait_for()
    for asked, shown in ((3, 3), (99, 2)):
        page.goto(page.url.partition("#")[0] + f"#case={asked}")
        page.get_by_text(f"Case {shown} of 3").wait_for()


def test_no_key_labels_a_case_unread(page, review, expect):
    rows = [{"id": n, "input": "q", "output": "Long.\n" * 150} for n in range(5)]
    page.clock.set_fixed_time(1000)
    queue = review(evaluate(None, rows, ["steps"]), reviewer="first")
    page.get_by_role("button", name="Fail").click()
    page.get_by_text("Case 2 of 5").wait_for()
    page.keyboard.press("Space")
    page.wait_for_function("() => scrollY > 0")
    for key in ("1", "r", "x", "Escape", "Space"):  # the 1 comes too soon after the last answer
        page.keyboard.press(key)
    page.reload()
    expect(page.get_by_label("Reason")).to_have_value("x")
    page.get_by_label("Go to a case").select_option("3")
    page.get_by_text("Case 4 of 5").wait_for()
    page.get_by_label("Go to a case").focus()
    page.keyboard.press("2")
    page.get_by_text("2 answered").wait_for()
    assert [queue.item(n)["choice"] for n in range(5)] == ["fail", None, None, "fail", None]


def test_a_shared_address_asks_who_is_reviewing(page, chromium, review, expect):
    queue = review(answering("old", 3), reviewer="Kim")
    page.get_by_role("button", name="Pass").click()
    page.get_by_text("1 answered by Kim").wait_for()
    with chromium.new_page() as other:
        other.goto(page.url)
        expect(other.get_by_role("button", name="Go on as Kim (1 answer)")).to_be_visible()
        other.get_by_label("Your name").fill("Lee")
        other.keyboard.press("Enter")
        other.get_by_role("button", name="Fail").click()
        other.get_by_text("1 answered by Lee").wait_for()
        other.route("**/*", lambda route: route.abort())
        other.get_by_role("button", name="Fail").click()
        expect(other.get_by_role("alert")).to_contain_text("Not saved. The server has stopped.")
    page.get_by_role("button", name="Not you?").click()
    page.get_by_label("Your name").fill(" kim")
    page.keyboard.press("Enter")
    page.get_by_text("1 answered by Kim").wait_for()
    assert queue.summary()["reviewers"] == {"Kim": 1, "Lee": 1}


def test_ctrl_c_keeps_the_answer_and_shows_only_ones_own_progress(page):
    run = answering("old", 2)
    ReviewQueue(run, reviewer="first").answer(1, "fail", "rude")
    with subprocess.Popen(
        [*COMMAND, "review", run.path, "--reviewer", "second"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        try:
            page.goto(next(url[0] for said in running.stdout if (url := URL.search(said))))
            page.get_by_role("button", name="Pass").click()
            page.get_by_text("1 answered by second").wait_for()
        finally:
            running.send_signal(signal.SIGINT)
        said = running.stdout.read()
    assert (running.returncode, "second answered 1 of 2" in said, "rude" in said) == (
        0,
        True,
        False,
    )


def test_a_reviewer_sees_images_a_goodbye_and_a_question_without_its_answer(page, review, expect):
    urls = [
        "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==",
        "http://127.0.0.1:9/x.png",
    ]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    said = [{"role": "user", "content": parts}, ("assistant", "A dot."), ("user", "Bye")]
    review(evaluate(None, [{"messages": said}], ["steps"]), reviewer="first")
    expect(page.locator("img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator("main")).to_contain_text(f"Attached image, not loaded: {urls[1]}")
    expect(page.locator("main")).not_to_contain_text("No answer.")

    with closing(Monitor(["steps"], store="live.db", sample_rate=0)) as monitor:
        monitor.wrap(line(speaker("Soon"))).invoke(chat("Where is my parcel?"))
        monitor.feedback(monitor.last_id)
    with closing(open_store("live.db")) as store:
        run = export(store, 0, time.time() + 1, Path("live"))
    review(run, reviewer="first")
    for text in ("Where is my parcel?", "was not sampled", "The answer was not recorded."):
        expect(page.locator("main")).to_contain_text(text)
    print_result(console := Console(record=True), run.results[0], "", full=False)
    assert "Where is my parcel?" in console.export_text()


def test_a_blind_review_says_when_both_sides_are_the_same(page, review, expect):
    cases = [{"id": name, "input": name, "expected": "x"} for name in ("a", "b")]
    review(evaluate(lambda text: text, cases), evaluate(lambda text: "a", cases), reviewer="first")
    said = {}
    for number in (1, 2):
        expect(page.locator("#title")).to_contain_text(f"Case {number} of 2")
        name = page.title().split()[0]
        said[name] = page.get_by_text("Both sides show the same").count()
        page.keyboard.press("n")
    assert said == {"a": 1, "b": 0}
