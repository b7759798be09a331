"""A team, a report and a false report of work in Chromium: in a file, in `view` and in review."""

from contextlib import chdir

import pytest
from case_runs import FEES, REPORT, false_report_run, long_run, misrouted_run, report_run, team_run

from agent_evals.review import ReviewQueue
from agent_evals.web.server import ReviewServer

from browsing import NARROW, overflows, report_of, serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("runs")):
        before = team_run("before", "A1")
        return {"team": team_run("team", baseline=before), "report": report_run("report")}


def open_members(page):
    return page.locator(".member[open] > summary b")


def test_a_team_is_a_tree_on_a_timeline_and_opens_at_the_member_at_fault(page, runs, expect):
    page.goto(f"{report_of(runs['team'])}#case=a&beside=none")
    rows = page.locator(".member > summary")
    expect(rows.locator("b")).to_have_text(["researcher", "researcher", "billing", "clerk"])
    expect(open_members(page)).to_have_text(["billing", "clerk"])
    expect(rows.filter(has_text="at fault").locator("b")).to_have_text("clerk")
    expect(page.locator(".member .member .wrong mark")).to_have_text('order="A2"')
    expect(rows.last.locator(".amounts span")).to_contain_text(
        ["2 steps", "2,400 tokens", "$0.0090"]
    )
    expect(rows.filter(has_text="in parallel")).to_have_count(2)
    one, other, billing, _ = (bar.bounding_box() for bar in rows.locator(".lane i").all())
    ends = [bar["x"] + bar["width"] for bar in (one, other)]
    assert max(one["x"], other["x"]) <= min(ends)
    assert max(one["x"], other["x"]) <= billing["x"]
    expect(page.locator(".turn > .step").last).to_contain_text("All done.")

    rows.first.press("Enter")
    expect(page.locator(".member").first).to_contain_text("search(query=")
    page.get_by_role("button", name="Unfold all").press("Enter")
    expect(page.locator(".member .step", has_text="Read up on <b>fees.")).to_be_visible()
    page.set_viewport_size(NARROW)
    assert not overflows(page)
    assert len({round(lane.bounding_box()["x"]) for lane in page.locator(".lane").all()}) == 1
    page.get_by_role("button", name="Fold all", exact=True).press("Enter")
    expect(open_members(page)).to_have_count(0)

    page.get_by_role("link", name="beside before").click()
    expect(page.locator(".aligned.first")).to_contain_text("(by clerk)")
    expect(open_members(page)).to_have_text(["billing", "clerk"])


def test_of_2000_steps_only_those_that_matter_are_built(page, served, expect):
    long_run("long", 1300, baseline=long_run("before"))
    page.goto(served(run="long", case="a"))
    expect(page.locator(".aligned.first code")).to_have_text(["look(row=1300)", "drop(row=1300)"])
    expect(open_members(page)).to_have_text(["worker3"])
    expect(page.locator(".member .wrong code")).to_have_text("drop(row=1300)")
    assert page.locator(".step").count() < 100
    more = page.locator(".member .gap button").first
    expect(more).to_have_text("Show more (290 steps hidden here)")
    more.press("Enter")
    expect(page.locator(":focus code")).to_have_text("look(row=1008)")
    more.press("Enter")
    expect(page.locator(".member .step")).to_have_count(308)


def test_a_report_is_rendered_with_each_fault_beside_its_source(page, show, expect):
    show(report_run("report"), case="a")
    report = page.locator(".document")
    expect(report.get_by_role("heading")).to_have_text(["Heat 😀 pumps", "Sources"])
    expect(report.locator("strong .supported")).to_have_text("3 units")
    expect(report.get_by_role("cell")).to_have_text(["pump", "3 units"])
    expect(page.locator(".step", has=page.locator(".at-fault"))).to_contain_text("/report.md")
    item = report.locator("li").first
    expect(item.locator("em mark")).to_have_text("90%")
    expect(item.locator("mark mark")).to_have_text("[1]")
    expect(item.locator(".remark b")).to_have_text(["Not supported", "Bad citation"])
    expect(item.locator("blockquote")).to_contain_text([FEES, "A pump delivers 3 units"])
    sentence, remarks = (item.locator(part).first.bounding_box() for part in ("p", "aside"))
    assert remarks["x"] > sentence["x"] + sentence["width"]
    expect(report.locator("li p").filter(has_text="chart").first).to_contain_text("<script>alert")
    expect(report.locator("script, img, a")).to_have_count(0)
    page.set_viewport_size(NARROW)
    assert not overflows(page)
    report.get_by_role("button", name="Show as written").press("Enter")
    expect(report.locator(".remarked > .text")).to_have_text(REPORT)
    expect(report.locator("mark").first).to_contain_text("Grants cover *90%*")


def test_a_false_report_stands_beside_the_calls_that_contradict_it(page, expect, server):
    page.goto(f"{report_of(false_report_run('run', server))}#case=a")
    expect(page.locator(".rendered mark")).to_have_text(
        ["I have refunded", "A1", ".", "I have mailed you."]
    )
    failed, never = page.locator(".remark blockquote").all()
    expect(failed).to_contain_text('refund(order="A1") errorBank is down')
    expect(never).to_have_text("It made no such call.")
    expect(page.locator(".step.wrong")).to_have_count(0)


def test_a_reviewer_gets_the_same_tree_and_report_with_nothing_marked(page, runs, expect):
    for name, part, size in (("team", ".member[open]", 4), ("report", ".rendered li", 2)):
        with serving(ReviewServer(ReviewQueue(runs[name], reviewer="me"))) as server:
            page.goto(server.url)
            expect(page.locator(part)).to_have_count(size)
            expect(page.locator("mark, .remark, .supported, .suspected, .badge")).to_have_count(0)


def test_a_call_by_the_wrong_member_says_who_made_it_and_who_should_have(page, show, expect):
    show(misrouted_run(), case="a")
    due, made = page.locator(".expected ol").all()
    expect(due).to_have_text('refund(order="A1") (by billing)')
    expect(made.locator("li").last).to_contain_text('refund(order="A1") (by desk)')
    expect(page.locator(".row.suspected .name")).to_have_text("boss at fault")
