"""The home page, and the pages of an experiment, a loop and production, in Chromium."""

import re
from contextlib import chdir
from pathlib import Path
from urllib.parse import urlencode

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from traffic import NASTY, lookup, store_of, three_days

from agent_evals import Dataset, evaluate, evolve, experiment
from agent_evals.cli.production import monitor
from agent_evals.lessons import Lesson
from agent_evals.monitor import Monitor
from agent_evals.review import ReviewQueue
from agent_evals.web.pages import experiment_page
from agent_evals.web.production import Production
from agent_evals.web.viewer import viewer_server

from browsing import NARROW, overflows, report_of, serving
from graphs import Scripted, chat, line, react, speaker
from patterned import CASES, Agent
from pupils import CASES as COLOURS
from pupils import Pupil, saying

pytestmark = pytest.mark.slow


def clerk(text, context):
    usage = {"input_tokens": 1400, "output_tokens": 0, "total_tokens": 0}
    said = "wrong" if int(text) in context["wrong"] else "right"
    about = {"model_name": context["model"]}
    reply = AIMessage(said, usage_metadata=usage, response_metadata=about)
    return Scripted(replies=[reply]).invoke(text).text


def fill(root):
    """Store a suite's history, an experiment, a loop and a monitor's traffic."""
    cases = [*CASES[:3], CASES[3] | {"id": NASTY}]
    for name, patterns in (("1", {0: "0"}), ("2", {}), ("3", {2: "0", 3: "0"})):
        run = evaluate(Agent(patterns), cases, name="shop", out=root / name)
    ReviewQueue(run, reviewer="first").answer(0, "pass")
    evaluate(Agent(), cases, name="shop", ids=["c0"], out=root / "4")
    contexts = {
        "large": {"model": "gpt-4o", "wrong": []},
        "small": {"model": "gpt-4o-mini", "wrong": []},
        "terse": {"model": "gpt-4o-mini", "wrong": [21, 22, 23]},
        "local": {"model": "unpriced", "wrong": [20, 21, 22, 23]},
    }
    variants = {name: {"context": context} for name, context in contexts.items()}
    found = experiment(clerk, CASES[:24], variants, name="models", out=root / "models")
    (root / "models.html").write_text(experiment_page(found), encoding="utf-8")
    observer = saying(["red", "green"], ["poison"])
    evolve(Pupil(), COLOURS, observer=observer, name="colours", out=root / "loop")
    three_days(root / "monitor.sqlite")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("overviews")):
        fill(folder)
    return folder


@pytest.fixture
def view(page, root):
    """Opens a page of `view`."""
    with serving(viewer_server(root)) as server:
        yield lambda **where: page.goto(f"{server.url}#{urlencode(where)}")
        page.close()


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_home_gives_a_suites_latest_whole_run_its_trend_and_what_broke(page, view, expect):
    page.set_viewport_size(NARROW)
    view()
    expect(page.locator(".suite h2")).to_have_text(["models", "fail shop", "colours"])
    shop = page.locator(".suite", has_text="fail shop")
    expect(shop.locator(".past").first).to_contain_text("1 of 1 passed filtered")
    expect(shop.locator(".broke")).to_have_text(f"2 cases newly broke: c2, {NASTY}")
    expect(shop.locator(".chart li")).to_contain_text(["(75%)", "(100%)", "(50%)"])
    expect(shop.locator(".dot")).to_have_count(3)
    first, second, third = (centre(dot)[1] for dot in shop.locator(".dot").all())
    assert second < first < third
    assert not overflows(page)
    shop.get_by_role("link", name="compare with the one before").last.focus()
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_contain_text("1 case fixed")
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(page.locator("#compare-2")).to_be_focused()
    expect(page.locator("#compare-2")).to_be_in_viewport()
    shop.get_by_role("link", name="c2", exact=True).click()
    expect(page.locator(".aligned.names b")).to_have_text(["2: pass", "this run: fail"])


def test_an_experiments_report_draws_its_variants_and_leads_with_disagreements(page, root, expect):
    page.goto((root / "models.html").as_uri())
    expect(page.locator(".verdict")).to_contain_text("Ship small, at $0.00021 a trial")
    expect(page.locator(".dot")).to_have_count(4)  # by time, as one variant has no price
    page.locator("#price-cost").press("Enter")
    expect(page.locator("#price-cost")).to_be_focused()
    expect(page.locator("p.warning").last).to_have_text("Not drawn (no cost measured): local")
    expect(page.locator(".whisker")).to_have_count(3)
    large, small, terse = map(centre, page.locator(".dot").all())
    assert (small[0] < large[0], small[1] == large[1] < terse[1]) == (True, True)
    expect(page.locator(".chart li").nth(1)).to_contain_text("small (ship): 100% passed (")
    expect(page.locator("main")).to_contain_text("The variants disagree on 4 of 24 cases")
    rows = page.locator(".matrix tbody th")
    expect(rows).to_contain_text(["c20", "c21", "c22", "c23", "c0"])
    page.get_by_role("link", name="Show more (14 left)").press("Enter")
    expect(rows).to_have_count(24)
    expect(page.locator("#cell-10-0")).to_be_focused()
    page.set_viewport_size(NARROW)
    page.wait_for_function("() => document.querySelector('canvas').clientWidth < 390")
    assert not overflows(page)
    page.get_by_role("link", name="c20 in large: pass").press("Enter")
    expect(page.locator(".aligned.names b")).to_have_text(["local: fail", "large: pass"])


def test_a_loops_curve_shows_which_rounds_were_kept(page, view, expect):
    view(loop="loop", tab="lessons")
    expect(page.locator(".chart li")).to_contain_text([": 0%", ": 50%", ": 0%"])
    expect(page.locator(".dot.good")).to_have_count(2)
    expect(page.locator(".dot.muted")).to_have_attribute("title", re.compile("Round 2"))
    expect(page.locator(".card", has_text="Causes of failure")).to_contain_text("left")


def test_a_lesson_leads_to_its_cases_which_show_its_text(page, view, expect):
    view(loop="loop", tab="lessons")
    page.get_by_role("row").filter(has_text="green").get_by_role("link", name="got it").click()
    page.locator(".case .id a").first.click()
    expect(page.locator("ul.lessons li", has_text="green")).to_be_visible()


def test_each_step_shows_the_lessons_that_it_got_in_any_run(page, expect):
    @tool
    def track():
        """Get the parcel's status."""
        return "lost"

    def taught(text, **options):
        graph = react(speaker({"name": "track", "args": {}}, "It is lost."), [track])
        lessons = [Lesson(id="rule", text=text)]
        return evaluate(
            graph, [{"id": "a", "input": "Where?"}], ["steps"], lessons=lessons, **options
        )

    run = taught(f"Look first {NASTY}", baseline=taught("Guess.", out="before"))
    page.goto(f"{report_of(run)}#case=a&beside=before")
    for who in ("call 1", "agent"):
        steps = page.locator(".step", has=page.locator(".who", has_text=who))
        expect(steps.locator(".taught li")).to_have_text(["Guess.", f"Look first {NASTY}"])
    expect(page.locator("#filter-lesson option").last).to_contain_text("Look first")


def test_production_leads_from_a_cause_to_a_conversation_and_to_a_case(page, view, expect):
    page.set_viewport_size(NARROW)
    view()
    page.get_by_role("link", name="monitor.sqlite").press("Enter")
    expect(page.locator("main")).to_contain_text("7 events, 7 scored, 1 thumbs-down")
    expect(page.locator(".chart").first.locator("li")).to_contain_text(["1.000 over 2", "0.500"])
    expect(page.locator(".card", has_text="2 alerts")).to_contain_text("low_score excludes")
    talks = page.locator(".conversation")
    expect(talks.first.locator("summary")).to_contain_text(f"Never came {NASTY}")
    page.locator("#cause-0").press("Enter")
    expect(page.locator("#worst")).to_be_focused()
    expect(talks).to_have_count(3)
    for key in ("Tab", "Tab", "Enter"):  # past "Show all"
        page.keyboard.press(key)
    expect(talks.first.locator(".timeline")).to_contain_text("get_order")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(talks.first.get_by_role("status")).to_contain_text("Added to production-cases.jsonl")
    page.keyboard.press("Enter")
    expect(talks.first.get_by_role("status")).to_contain_text("already has a case")
    assert [case.tags for case in Dataset.load("production-cases.jsonl")] == [["needs-review"]]
    assert (overflows(page), page.locator("img").count()) == (False, 0)


def test_productions_report_shows_a_graphs_crash_and_the_command_for_its_case(page, expect):
    def crash(state):
        raise KeyError("order")

    with Monitor(["latency"], sample_rate=1, alerts=[]) as watching, pytest.raises(KeyError):
        watching.wrap(line(speaker("Hello"), crash)).invoke(chat("Hi"))
    monitor(report=Path("production.html"))
    page.goto(Path("production.html").absolute().as_uri())
    expect(page.locator("main")).to_contain_text("1 cause of 1 failure")
    page.locator(".conversation summary").click()
    expect(page.locator(".conversation")).to_contain_text("n0 → n1")
    expect(page.locator(".conversation code").first).to_have_text(
        f"agent-evals monitor --add production-cases.jsonl --id={watching.last_id}"
    )
    expect(page.get_by_role("button", name="Make it a case")).to_have_count(0)


def test_a_share_in_production_is_drawn_on_its_whole_scale(page, expect):
    store_of("half.sqlite", [[(lookup("A1"), None), (lookup("A2", answer="We guarantee."), None)]])
    production = Production("half.sqlite")
    Path("half.html").write_text(production.page(production.last_days("14")), "utf-8")
    page.goto(Path("half.html").absolute().as_uri())
    expect(page.locator(".dot")).to_have_count(1)
    assert centre(page.locator(".dot"))[1] == pytest.approx(
        centre(page.locator(".u-over"))[1], abs=10
    )


def test_a_variants_label_covers_no_other_variants_dot(page, expect):
    models = {"large": "gpt-4o", "small": "gpt-4o-mini", "smallest": "gpt-4.1-nano"}
    variants = {name: {"context": {"model": model, "wrong": []}} for name, model in models.items()}
    Path("models.html").write_text(experiment_page(experiment(clerk, CASES[:3], variants)), "utf-8")
    page.set_viewport_size(NARROW)
    page.goto(Path("models.html").absolute().as_uri())
    expect(page.locator(".label")).to_have_count(3)
    dots = [centre(dot) for dot in page.locator(".dot").all()]
    for box in (label.bounding_box() for label in page.locator(".label").all()):
        within = [(x - box["x"], y - box["y"]) for x, y in dots]
        assert not any(0 < x < box["width"] and 0 < y < box["height"] for x, y in within)
