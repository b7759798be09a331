"""The viewer in Chromium. What a report's file and `view` both show is tested on both."""

import json
import shutil
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState

from agent_evals import audit, evaluate, evolve, experiment, load_run
from agent_evals.cli.report import report
from agent_evals.lessons import current_lessons
from agent_evals.review import ReviewQueue
from agent_evals.web.pages import experiment_page

from browsing import NARROW, overflows, report_of
from graphs import REFUND, Scripted, line, react, refund_if_approved, speaker
from helpers import ROOT
from judging import criterion, judge_at
from patterned import CASES as NUMBERS
from patterned import Agent
from pupils import CASES, Pupil, saying
from unscored import REASONS, unscored_run

pytestmark = pytest.mark.slow

NASTY = "</script><img src=http://127.0.0.1:9/x> \x1b[2J \u202e 😀"


def paying(case_id, amount, **more):
    def call(amount):
        return {"name": "pay", "args": {"to": NASTY, "items": [{"sku": "A1006", "amount": amount}]}}

    return {
        "id": case_id,
        "input": f"Book it {NASTY}",
        "output": "Paid.",
        "tool_calls": [{"name": "look", "args": {"amount": amount * 0}}, call(amount)],
        "expected": {"tool_calls": ["look", call(5)]},
        **more,
    }


def ids(page):
    return page.locator(".case .id a")


def test_a_broken_case_stands_beside_what_it_did_before(page, show, expect):
    before = evaluate(None, [paying("good", 5), paying("old", 6), paying(NASTY, 5)], out="monday")
    rows = [paying("good", 5), paying("old", 6), paying(NASTY, 32)]
    show(evaluate(None, rows, baseline=before, out="tuesday"))
    expect(ids(page)).to_have_text(
        [NASTY.replace("\x1b", "\\u001b").replace("\u202e", "\\u202e"), "old", "good"]
    )
    head = page.locator(".verdict")
    expect(head).to_contain_text("Against monday: 1 case broken")
    head.get_by_role("link", name="script").click()
    first = page.locator(".aligned.first")
    expect(first.locator("code")).to_contain_text(['"amount": 5', '"amount": 32'])
    expect(first.locator("mark")).to_have_text(['"amount": 32'])
    expect(page.locator(".aligned.same")).to_have_count(3)
    expect(page.locator(".expected mark")).to_have_text(['"amount": 5', '"amount": 32'])
    expect(page.locator(".before").first).to_contain_text("monday: pass 1.000")
    assert page.locator("img").count() == 0


def test_a_baseline_without_its_run_gives_its_numbers(page, show, expect):
    run = evaluate(None, [paying("a", 6)], baseline=evaluate(None, [paying("a", 5)], out="old"))
    shutil.rmtree("old")
    show(run, case="a")
    expect(page.locator(".pane")).to_contain_text("In old: 1 of 1 passed")


def test_back_reload_and_a_pasted_address(page, show, expect):
    rows = [
        paying("a", 6, tags="x"),
        paying("b", 7, tags="x"),
        paying("c", 5, tags="x"),
        paying("d", 7),
    ]
    home = show(evaluate(None, rows))
    page.get_by_role("link", name="fail 3").click()
    page.get_by_label("tag", exact=True).select_option("x")
    page.get_by_role("searchbox").press_sequentially("got 7")
    expect(ids(page)).to_have_text(["b"])
    ids(page).click()
    address = page.url
    page.reload()
    expect(page.locator(".pane h2")).to_have_text("b")
    expect(page.get_by_role("searchbox")).to_have_value("got 7")
    page.go_back()
    expect(page.locator(".pane")).to_be_hidden()
    page.go_back()
    expect(ids(page)).to_have_text(["a", "b"])
    page.goto(home)
    expect(ids(page)).to_have_count(4)
    page.goto(address)
    expect(page.locator(".pane h2")).to_have_text("b")
    expect(ids(page)).to_have_text(["b"])


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("amount=32", ["a"]),
        ("A1006 REFUND", ["b"]),
        ("ok", ["c"]),
        ("wombat", ["d"]),
        ("tool_correctness: 32", ["a"]),
    ],
)
def test_search_finds_what_is_on_screen(page, show, expect, query, found):
    rows = [
        paying("a", 5, tool_calls=[{"name": "pay", "args": {"amount": 32}}]),
        paying("b", 5, output="No refund."),
        paying("c", 5, output="It is OK."),
        {
            "id": "d",
            "messages": [("system", "Be a wombat"), ("user", "Hi"), ("assistant", "Hello")],
        },
    ]
    show(evaluate(None, rows, ["tool_correctness"]), q=query)
    expect(ids(page)).to_have_text(found)


def test_filters_add_up_and_300_tags_do_not_stand_in_the_way(page, show, expect):
    show(evaluate(None, [paying(n, 5 + n % 2, tags=[f"t{n}", "all"]) for n in range(300)]))
    for _ in range(8):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "search":
            break
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.locator("#filter-tag option")).to_have_count(302)
    page.locator("#show-fail").press("Enter")
    expect(page.locator("#show-fail[aria-current]")).to_be_focused()
    for name in ("t299", "tool_correctness"):
        page.get_by_role("link", name="Metrics").click()
        page.locator(".groups").get_by_role("link", name=name, exact=True).click()
    expect(page.locator("#filter-cause")).to_have_value("tool_correctness")
    expect(ids(page)).to_have_text(["299"])


def test_it_works_by_keyboard_and_at_390_px(page, show, expect):
    page.set_viewport_size(NARROW)
    show(evaluate(None, [paying("good", 5), paying("a", 6), paying("b", 7)]))
    expect(ids(page).first).to_be_in_viewport()
    ids(page).first.press("Enter")
    expect(page.locator("#case-title")).to_be_focused()
    page.keyboard.press("j")
    expect(page.locator(".score .text").first).to_contain_text("got 7")
    assert page.locator(".score .text").first.bounding_box()["width"] > 300
    assert not overflows(page)
    page.keyboard.press("Escape")
    expect(page.locator("#case-b")).to_be_focused()
    page.locator("#sort-id").press("Enter")
    expect(page.locator("th.id")).to_have_attribute("aria-sort", "ascending")
    expect(ids(page)).to_have_text(["a", "b", "good"])
    page.locator("#sort-id").press("Enter")
    expect(ids(page)).to_have_text(["good", "b", "a"])
    page.get_by_role("button", name="unscored").press("Enter")
    expect(page.get_by_text("Neither a pass nor a failure")).to_be_visible()


def test_repeats_are_one_row_and_a_failing_one_stands_beside_a_passing_one(page, show, expect):
    before = evaluate(Agent(), NUMBERS[:5], repeats=3)
    show(
        evaluate(
            Agent({1: "010", 2: "0", 3: "110"}),
            NUMBERS[:5],
            repeats=3,
            baseline=before,
            concurrency=1,
        )
    )
    expect(page.locator(".verdict")).to_contain_text("3 cases broken")
    expect(page.locator("#show-broken")).to_have_text("broken 3")
    expect(page.locator(".case")).to_have_count(5)
    expect(page.locator(".case").first).to_contain_text("1 of 3 passed, was 3 of 3")
    ids(page).first.click()
    page.get_by_role("link", name="beside 2nd trial").click()
    expect(page.locator(".aligned.names b")).to_have_text(["2nd trial: pass", "1st trial: fail"])
    expect(page.locator(".aligned.first .text")).to_have_text(["right", "wrong"])


def test_a_crash_shows_its_whole_error_and_its_node(page, show, expect):
    def crash(state):
        raise ValueError("start " + "very long " * 900 + "the end")

    cases = [{"id": name, "input": "Hi"} for name in "ab"]
    show(
        evaluate(line(speaker("Hello"), crash, speaker("Bye")), cases, ["steps"]),
        case="a",
        group="node",
    )
    page.locator(".cause").get_by_role("button", name="Show all").click()
    expect(page.locator(".cause")).to_contain_text("very long the end")
    expect(page.locator(".graph .node text")).to_have_text(["start", "n0", "n1", "n2"])
    expect(page.locator(".graph .node.taken text")).to_have_text(["n0", "n1"])
    expect(page.locator(".graph .blamed text")).to_have_text("n1")
    expect(page.locator(".group")).to_have_text("n1: 2 cases")


def test_a_turns_expectation_stands_in_its_turn_and_a_pause_in_its_place(page, show, expect):
    other = {"name": "refund", "args": {"order": "A3"}}
    case = {
        "id": "a",
        "turns": ["Refund A1", {"input": "And A3", "expected": {"tool_calls": [other]}}],
        "expected": {"tool_calls": [REFUND, REFUND]},
        "resume": [True, True],
    }
    show(evaluate(react(speaker(REFUND, "Done"), [refund_if_approved]), [case]), case="a")
    first, second = page.locator(".turn").all()
    expect(first.locator(".who")).to_have_text(["user", "call 1", "pause", "agent"])
    expect(first.locator("mark, .wrong")).to_have_count(0)
    expect(second.locator(".expected mark")).to_have_text(['order="A3"', 'order="A1"'])
    expect(page.locator(".expected").first.locator("ol").first.locator("mark")).to_have_count(0)


@pytest.mark.parametrize("passages", [["The fee is 5 euros."], []])
def test_an_unsupported_sentence_is_marked_wherever_it_stands(page, show, expect, passages):
    class State(MessagesState):
        docs: list

    docs = [Document(text, metadata={"source": "fees.pdf", "page": 3}) for text in passages]
    answer = AIMessage("😀 " + "The fee is 5 euros. " * 250 + "Dogs fly.")
    graph = line(lambda state: {"docs": docs}, lambda state: {"messages": [answer]}, state=State)
    show(evaluate(graph, [{"id": "a", "input": "Fee?"}], ["faithfulness"]), case="a")
    expect(page.locator(".step mark").last).to_have_text("Dogs fly.")
    expect(page.locator(".passages b")).to_have_text(["fees.pdf, page 3"] if passages else [])


def test_a_stopped_run_says_what_was_not_run(page, show, expect):
    def stop(result):
        if result.index == 12:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(None, [paying(n, 5) for n in range(60)], out="out", on_result=stop, concurrency=1)
    show(load_run("out"), tab="metrics")
    said = "60 cases: 13 passed, 0 failed, 0 unscored"
    expect(page.locator(".verdict")).to_contain_text(said)
    expect(page.locator(".verdict")).to_contain_text("Unfinished: 47 not run")
    expect(page.locator("td .warn")).to_have_count(0)


def test_a_judged_run_shows_the_judges_reason_and_its_bill(page, show, expect, server):
    server.respond = lambda request: criterion("not_met", f"Rude {NASTY}")
    metrics = [{"criteria": {"criteria": "Polite"}}]
    case = {"id": "a", "input": "Hi", "output": "Go away"}
    show(evaluate(None, [case], metrics, judge=judge_at(server)), case="a")
    expect(page.locator(".score")).to_contain_text("Rude </script>")
    expect(page.locator(".verdict")).to_contain_text("1 judge request")


@pytest.mark.parametrize("format_name", ["format-1", "format-2"])
def test_stored_runs_open(page, show, expect, format_name):
    shutil.copytree(ROOT / "tests/stored" / format_name, ".", dirs_exist_ok=True)
    run = load_run("run")
    show(run, case=run.results[0].case_id)
    expect(ids(page)).to_have_count(len(run.header.planned))


@pytest.mark.parametrize("is_served", [False, True])
def test_an_experiment_shows_its_table_and_one_variant_beside_another(
    page, served, expect, is_served
):
    agents = {
        "today": Agent(),
        "small": Agent(dict.fromkeys(range(12), "0")),
        "new": Agent({29: "0"}),
    }
    found = experiment(None, NUMBERS, {name: {"agent": a} for name, a in agents.items()}, out="out")
    Path("report.html").write_text(experiment_page(found), encoding="utf-8")
    page.goto(served(experiment="out") if is_served else Path("report.html").absolute().as_uri())
    expect(page.locator("h1")).to_contain_text("ship today")
    expect(page.locator(".figures tr", has_text="small").first).to_contain_text("-0.40")
    page.get_by_label("Variant", exact=True).select_option("new")
    page.get_by_role("link", name="c29", exact=True).click()
    expect(page.locator(".aligned.names b")).to_have_text(["today: pass", "new: fail"])
    page.keyboard.press("Escape")
    expect(page.locator("#case-c29")).to_be_focused()
    page.locator("#tab-causes").click()
    page.locator(".reason").get_by_role("link", name="1 case").press("Enter")
    expect(ids(page)).to_have_text(["c29"])
    expect(page.locator("#tab-cases")).to_be_focused()


def test_view_lists_runs_with_their_trend_and_compares_two(page, served, expect):
    for amount, chosen in ((5, ()), (6, ()), (6, ["b"])):
        run = evaluate(None, [paying("a", amount), paying("b", 5)], name="shop", ids=chosen)
    ReviewQueue(run, reviewer="first").answer(0, "pass")
    ReviewQueue(run, reviewer="second").answer(0, "fail", "Too slow")
    page.goto(served())
    expect(page.locator(".past")).to_contain_text(["filtered", "1 of 2 passed", "2 of 2 passed"])
    expect(page.locator(".dot")).to_have_count(2)
    page.get_by_role("link", name="compare with the one before").last.click()
    expect(page.locator(".verdict")).to_contain_text("1 case broken")
    page.go_back()
    page.get_by_role("link", name="review.jsonl").click()
    expect(page.locator(".card", has_text="Disputes")).to_contain_text("Too slow")


def test_view_follows_a_run_in_progress(page, served, expect):
    began, may_go_on = threading.Event(), threading.Event()

    def agent(text):
        if text == "2":
            began.set()
            may_go_on.wait(60)
        return "right"

    options = {"out": "out", "concurrency": 1}
    running = threading.Thread(target=evaluate, args=[agent, NUMBERS[:4]], kwargs=options)
    with ExitStack() as exits:
        running.start()
        exits.callback(running.join)
        exits.callback(may_go_on.set)
        assert began.wait(60)
        page.goto(served(run="out"))
        expect(page.locator(".verdict")).to_contain_text("2 of 4 trials so far")
        expect(page.locator("h1 .badge")).to_have_text("unfinished")
    expect(page.locator("h1 .badge")).to_have_text("pass", timeout=30_000)
    expect(ids(page)).to_have_count(4)


def test_view_shows_a_large_runs_last_failure_before_it_has_read_the_rest(page, served, expect):
    evaluate(
        None,
        [{"id": n, "input": "q", "output": str(n < 4499), "expected": "True"} for n in range(4500)],
        out="out",
    )
    page.route(
        "**/*",
        lambda route: None if '"rows"' in (route.request.post_data or "") else route.continue_(),
    )
    page.goto(served(run="out"))
    expect(page.locator(".reason")).to_contain_text("Clearest in 4499")
    page.get_by_role("link", name="Cases").click()
    expect(ids(page)).to_have_text(["4499"])
    page.unroute_all()
    page.reload()
    expect(page.locator("#show-all")).to_have_text("all 4,500", timeout=60_000)


def test_view_keeps_a_click_on_a_tab_while_the_causes_arrive(page, served, expect):
    evaluate(None, [paying("a", 6)], out="out")
    held = []
    page.route(
        "**/*",
        lambda r: held.append(r) if '"causes"' in (r.request.post_data or "") else r.continue_(),
    )
    page.goto(served(run="out"))
    page.locator("#tab-cases").hover()
    page.mouse.down()
    while not held:
        page.wait_for_timeout(10)
    held[0].continue_()
    page.locator(".reason").wait_for()
    page.mouse.up()
    expect(ids(page)).to_have_text(["a"])


def test_view_does_not_show_a_pass_for_results_that_are_gone(page, served, expect):
    results = evaluate(None, [paying("a", 5), paying("b", 5)], out="out").path / "results.jsonl"
    results.write_bytes(results.read_bytes().splitlines(keepends=True)[0])
    page.goto(served(run="out"))
    expect(page.locator("h1 .badge")).to_have_text("inconclusive")


def test_view_says_what_it_cannot_open_or_compare(page, served, expect):
    for name, case_id in (("shop", "a"), ("shop", "a"), ("bank", "b")):
        evaluate(None, [paying(case_id, 5)], name=name)
    (evaluate(None, [paying("a", 5)], out="broken").path / "run.json").write_text("{")
    page.goto(served())
    expect(page.locator(".card", has_text="1 run could not be opened")).to_contain_text("broken")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".verdict")).to_contain_text("no case broken or fixed")
    page.go_back()
    page.get_by_label("The later run").select_option(index=0)
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".verdict")).to_contain_text("These runs share no case")


def test_groups_fold_and_the_list_follows_the_open_case(page, served, expect):
    rows = [{"id": n, "input": "q", "output": "x", "tags": f"t{n % 3}"} for n in range(330)]
    evaluate(None, rows, ["steps"], out="out")
    page.goto(served(run="out", group="tag"))
    expect(page.locator(".group")).to_have_text([f"t{n}: 110 cases" for n in range(3)])
    expect(ids(page)).to_have_count(0)
    page.get_by_role("button", name="t2").click()
    page.get_by_role("button", name="Show more (10 left)").click()
    expect(ids(page)).to_have_count(110)
    page.goto(served(run="out", case="197"))
    for number, key in enumerate("jJjJ", 197):
        expect(page.locator(".case.open .id")).to_have_text(str(number))
        expect(page.locator(".case.open")).to_be_in_viewport()
        page.keyboard.press(key)
    expect(page.locator(".case.open #case-201")).to_be_in_viewport()
    assert page.locator(".case.open").bounding_box()["width"] > 250
    expect(page.locator(".score code").first).to_have_text("tool_calls")


def test_5000_cases_show_every_group_and_keep_their_place(page, served, expect):
    rows = [{"id": n, "input": "q", "output": "x", "tags": f"t{n % 5}"} for n in range(5000)]
    evaluate(None, rows, ["steps"], out="out")
    page.goto(served(run="out", group="tag"))
    expect(page.locator(".group")).to_have_text([f"t{n}: 1,000 cases" for n in range(5)])
    expect(ids(page)).to_have_count(0)
    page.goto(served(run="out", case="250"))
    for number in range(250, 276):
        expect(page.locator("#case-title")).to_have_text(str(number))
        expect(page.locator(".case.open")).to_be_in_viewport()
        page.keyboard.press("j")


def test_a_phone_has_large_targets_and_labels_that_stand_clear(page, show):
    page.set_viewport_size(NARROW)
    case = {"id": "a", "input": "Hi", "user": {"replies": [{"say": "And then?"}]}}
    show(evaluate(line(speaker("One.", "Two.")), [case], ["steps"]), case="a")
    step = page.locator(".step", has_text="simulated user")
    label, text = (step.locator(part).bounding_box() for part in (".who", ".text"))
    assert label["x"] + label["width"] < text["x"] or label["y"] + label["height"] <= text["y"]
    targets = page.locator(".tab:visible, summary:visible, .links a:visible").all()
    assert min(target.bounding_box()["height"] for target in targets) >= 44


def test_an_experiment_says_which_variant_to_ship_and_its_price(page, served, expect):
    def clerk(text, context):
        usage = {"input_tokens": context["tokens"], "output_tokens": 0, "total_tokens": 0}
        about = {"model_name": context["model"]}
        reply = AIMessage(context["says"], usage_metadata=usage, response_metadata=about)
        return Scripted(replies=[reply]).invoke(text).text

    contexts = {
        "large": {"model": "gpt-4o", "tokens": 1400, "says": "right"},
        "small": {"model": "gpt-4o-mini", "tokens": 1400, "says": "right"},
        "terse": {"model": "gpt-4o-mini", "tokens": 933, "says": "wrong"},
    }
    experiment(clerk, NUMBERS[:8], {n: {"context": c} for n, c in contexts.items()}, out="out")
    page.goto(served(experiment="out"))
    expect(page.locator("h1")).to_contain_text("ship small")
    expect(page.locator(".verdict")).to_contain_text("Ship small, at $0.00021 a trial")
    expect(page.locator(".verdict")).to_contain_text("do not rule out that it is worse than large")
    expect(page.locator(".figures").first).to_contain_text("0.00014")


def loop_report(page, *arguments, **options):
    page.goto((evolve(*arguments, **options).path / "report.html").as_uri())


def test_a_failing_loop_shows_its_gate_its_size_and_its_cases(page, expect):
    loop_report(
        page,
        Pupil(),
        CASES,
        observer=saying(["red </script><b>", "green", "idle"], ["poison"]),
        max_rounds=2,
    )
    head = page.locator(".verdict")
    expect(head).to_contain_text("on the test split (8 cases)")
    expect(head).to_contain_text("4 of 8 passed (50%); the gate needs 90%")
    ids(page).first.click()
    expect(page.locator(".score")).to_contain_text("fail")
    page.get_by_role("link", name="Lessons").click()
    expect(page.locator("main")).to_contain_text("red </script><b>")
    expect(page.get_by_text("+50 points")).to_have_text(
        ["The 3 lessons of round 1 were tested together: +50 points on validation, in all."]
    )
    expect(page.get_by_text("not tested alone")).to_have_count(3)
    expect(page.get_by_role("row").filter(has_text="poison").first).to_contain_text("-50 points")
    expect(page.locator(".dot")).to_have_count(3)


def test_a_loop_counts_repeats_and_says_when_nothing_was_saved(page, expect):
    agent = Agent({0: "100"})

    def pupil(text):
        return agent(text) if current_lessons() or text != "0" else "wrong"

    cases = [
        case | {"split": "validation" if n > 9 else "test"} for n, case in enumerate(NUMBERS[:14])
    ]
    loop = evolve(pupil, cases, lessons=["Try zero"], prune=True, repeats=3, concurrency=1)
    report(loop.path, output=Path("again.html"))
    page.goto(Path("again.html").absolute().as_uri())
    expect(page.locator("h1 .badge")).to_have_text("not saved")
    expect(page.locator(".verdict")).to_contain_text("Nothing was saved")
    expect(page.locator(".case").first).to_contain_text("0 of 3 passed, was 1 of 3")
    page.get_by_role("link", name="Lessons").click()
    expect(page.get_by_role("row").filter(has_text="Try zero")).to_contain_text("would be dropped")


@pytest.mark.parametrize("observer", ["reflect", "gepa"])
def test_a_loop_with_a_judge_opens_in_view(page, served, expect, server, observer):
    rule = "Mind red, green, blue and grey."
    rules = {"rules": [{"text": rule, "cases": [], "replaces": None}], "retire": []}
    server.respond = lambda request: rules if observer == "reflect" else f"```\n- {rule}\n```"
    evolve(
        Pupil(), CASES, ["exact_match"], observer, judge_at(server), max_rollouts=110, out="loop"
    )
    page.goto(served())
    page.get_by_role("link", name="loop").click()
    expect(page.get_by_role("row").filter(has_text=rule)).to_contain_text("+100 points")
    page.locator(".verdict").get_by_role("link", name="8 cases fixed").click()
    ids(page).first.click()
    expect(page.locator(".aligned.first .text").first).to_have_text("?")
    expect(page.locator(".lessons li")).to_have_text([rule])
    page.get_by_role("link", name="Lessons", exact=True).click()
    page.get_by_role("link", name="8 cases got it").click()
    expect(page.locator("#filter-lesson option:checked")).to_have_text(f"{rule} (8)")
    expect(ids(page)).to_have_count(8)


def test_an_audit_shows_each_miss_with_its_changed_steps_and_its_line(page, show, expect):
    run = evaluate(None, [paying("a", 5)], ["loop_free"], ignore_expected=["tool_calls"])
    audit(run)
    page.set_viewport_size(NARROW)
    show(run, tab="audit")
    expect(page.locator("main")).to_contain_text("The suite caught 0% of the planted faults")
    miss = page.locator(".miss", has_text="wrong argument")
    expect(miss.locator("code")).to_contain_text("tool_correctness")
    miss.get_by_text("The changed steps").click()
    expect(miss.locator(".aligned.first code")).to_have_count(2)
    assert not overflows(page)
    miss.get_by_role("link").scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    miss.get_by_role("link").click()
    expect(page.locator("#case-title")).to_have_text("a")
    page.go_back()
    expect(miss).to_be_visible()
    assert page.evaluate("scrollY") == place > 0


def test_the_audits_advice_can_be_pasted_into_a_case(page, show):
    case = paying("a", 5) | {"input": "Pay.", "output": "Paid 5 euros."}
    written = {"must_include": ["euros"], "required_tools": ["pay"]}
    case["expected"] = dict(written)
    audit(run := evaluate(None, [case]))
    show(run, tab="audit")
    lines = page.locator(".miss code", has_text="the case's expected: ")
    lines.first.wait_for()
    for advice in lines.all_inner_texts():
        how, _, pasted = advice.partition(" the case's expected: ")
        for key, value in json.loads(f"{{{pasted}}}").items():
            assert how == (f"replace {key} in" if key in written else "add to")
            case["expected"][key] = value
    again = evaluate(None, [case])
    assert again.summary.verdict == "pass"
    assert audit(again).caught_share > audit(run).caught_share


def test_an_unscored_trial_says_why_without_a_click(show, page, expect, server):
    run = unscored_run(server)
    for name, reason in REASONS.items():
        show(run, case=name)
        expect(page.locator("#case-title")).to_have_text(name)
        expect(page.locator(".pane").get_by_text(reason).first).to_be_visible()
    for gate in ("prohibitions: broken in 1 case", "replay: the tapes do not cover 1 case"):
        expect(page.locator(".verdict")).to_contain_text(gate)


def test_the_slash_key_searches_from_the_causes_too(page, expect):
    page.goto(report_of(evaluate(Agent({0: "0"}), NUMBERS[:3])))
    expect(page.locator(".reason")).to_be_visible()
    page.keyboard.type("/c2")
    expect(page.locator(".case .id")).to_have_text(["c2"])
