"""With `per: step`, each request gets the demonstrations whose tools returned the same."""

import asyncio
import itertools
import json
from pathlib import Path

import pytest
import yaml
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from providers import APIS, SYSTEM, ask, clerk, go_on, loop, request_of

from agent_evals import UsageError, evaluate, evolve
from agent_evals.core.trace import Demonstration
from agent_evals.evolution.lesson_search import LessonSetSearch
from agent_evals.lessons import (
    LessonsMiddleware,
    current_lessons,
    load_lessons,
    save_lessons,
    with_lessons,
)
from agent_evals.lessons.lesson import LessonSet
from agent_evals.lessons.selection import Entry, Index, Select, StepIndex

from graphs import chat, result_of
from helpers import needs
from judging import judge_at
from model_server import tool_request
from teaching import assert_in_order, lessons_file, model_at

RULES = {"lost": "resend", "returned": "repay", "held": "escalate"}
WORDINGS = ["Parcel {} never came", "Still waiting for {}"]


def run_of(asked, result, action, of="track", **place):
    steps = [
        {"name": of, "args": {"parcel": "[id]"}, "result": result},
        {"name": action, "args": {"parcel": "[id]"}, "result": "ok"},
    ]
    return {"request": asked, "replies": [{"calls": [step]} for step in steps], **place}


def lesson(key, *runs):
    return {"id": key, "text": f"Lesson {key}.", "demonstrations": list(runs)}


def parcel_lessons(delivery="turns", per="step", **place):
    lessons = [
        lesson(f"{status}{n}", run_of(wording.format("[id]"), status, action, **place))
        for status, action in RULES.items()
        for n, wording in enumerate(WORDINGS)
    ]
    return lessons_file(lessons, select={"per": per, "top_k": 2}, delivery=delivery)


def ranking(runs, asked, by="bm25", **results):
    entries = [Entry.of(n, Demonstration(**run), ()) for n, run in enumerate(runs)]
    texts = {tool: [r] if isinstance(r, str) else r for tool, r in results.items()}
    return list(StepIndex(entries, Select(top_k=2, by=by)).closest(asked, texts))


def track(parcel: str):
    """Get a parcel's status."""
    return list(RULES)[int(parcel[1:]) % 3]


def act(parcel: str):
    return "ok"


TOOLS = [
    track,
    *(
        StructuredTool.from_function(act, name=n, description=n, return_direct=True)
        for n in RULES.values()
    ),
]


def imitating(request):
    """A model that looks the parcel up, then does what it saw done after the same result."""
    said = request["messages"]
    asked = next(m["content"] for m in said[::-1] if m["role"] == "user")
    args, key = {"parcel": next(w for w in asked.split() if w[1:].isdigit())}, f"call{len(said)}"
    if said[-1]["role"] != "tool":
        return tool_request("track", args, key)
    seen = [
        after for m, after in itertools.pairwise(said) if m.get("content") == said[-1]["content"]
    ]
    return tool_request(
        seen[-1]["tool_calls"][0]["function"]["name"] if seen else "repay", args, key
    )


def agent(server, **more):
    server.respond = imitating
    return create_agent(model_at(server), TOOLS, system_prompt="Help.", **more)


def lessons_by_step(trace):
    return [message.lessons for message in trace.messages if message.lessons]


@pytest.mark.parametrize(
    ("results", "now"),
    [
        (["lost", "returned"], "returned"),
        (["on", "off"], "off"),
        (["not delivered", "delivered"], "delivered"),
        (["delivered", "not delivered"], "not delivered"),
        (
            ['{"paid": true, "sent": false}', '{"paid": false, "sent": true}'],
            '{"paid": false, "sent": true}',
        ),
        (['[{"seat": "aisle"}]', "[]"], "[]"),
        (["已丢失", "已退回"], "包裹已退回"),
        (["P77 of 2031-04-05 is lost", "P12 of 2031-01-02 is held"], "P77 of 2031-04-05 is held"),
        (["[name]: lost", "[name]: held"], "Ann Lee: held"),
    ],
)
def test_the_same_result_wins_over_the_same_words(results, now):
    runs = [run_of("My parcel never came", results[0], "a"), run_of("Help", results[1], "b")]
    assert ranking(runs, "My parcel never came", track=now) == [1, 0]


def test_a_number_counts_if_it_recurs():
    runs = [run_of("Help", f"code {code}", action) for code, action in [(404, "a"), (503, "b")] * 2]
    assert ranking(runs, "Help", track="code 503")[:2] == [1, 3]


def test_a_value_that_bears_on_the_action_outweighs_those_that_recur_by_chance():
    def record(status, n):
        return json.dumps(
            {"status": status, "city": "ABCD"[n % 4] + "ville", "by": "VWXYZ"[n % 5] + "post"}
        )

    runs = [run_of("Help", record(s, n), RULES[s]) for n, s in enumerate([*RULES] * 6)]
    for n in range(20):
        assert {place % 3 for place in ranking(runs, "Help", track=record("held", n))[:2]} == {2}


def test_the_message_decides_among_equal_results_only_if_it_can_matter():
    runs = [run_of("Swap my shoes", "sent", "swap"), run_of("Cancel my shoes", "sent", "cancel")]
    assert ranking(runs, "Cancel the hat", track="sent") == [1, 0]
    runs[1] = run_of("Cancel my shoes", "sent", "swap")
    assert ranking(runs, "Cancel the hat", track="sent") == [0, 1]  # so the prompt stays cached
    assert ranking(runs, "Cancel the hat") == [1, 0]  # with no result, it is all there is to go by


def test_a_result_counts_for_its_own_tool_and_a_retry_by_its_last():
    runs = [
        run_of("Help", "no", "a", of="paid"),
        run_of("Help", "yes", "b", of="sent"),
        run_of("Help", "no", "c", of="sent"),
    ]
    assert ranking(runs, "Help", sent="no", unknown="yes")[0] == 2
    assert ranking(runs, "Help", sent=["no", "yes"])[0] == 1


@pytest.mark.parametrize(("per", "verdict"), [("step", "pass"), ("turn", "fail")])
def test_only_a_choice_for_each_step_finds_the_right_action(server, per, verdict):
    case = {"input": "Parcel P2 never came", "expected": {"tool_calls": ["track", "escalate"]}}
    result = result_of(agent(server), case, lessons=parcel_lessons(per=per, node="model"))
    first, second = lessons_by_step(result.trace)
    assert (result.verdict, result.trace.warnings) == (verdict, [])
    assert (
        (first, second) == (["lost0", "returned0"], ["held0", "held1"])
        if per == "step"
        else first == second
    )
    assert_in_order(server.requests[1])


# Middleware of langchain 1.0 gets the system message as text, which cannot list its lessons.
@pytest.mark.parametrize(
    "delivery", ["turns", pytest.param("system", marks=needs("langchain", "1.1"))]
)
@pytest.mark.lengthy
def test_evaluation_with_lessons_and_the_middleware_send_the_same(server, delivery):
    path, asked = parcel_lessons(delivery, node="model"), "Still waiting for P5"
    evaluate(agent(server), [{"input": asked}], lessons=path)
    inner = result_of(
        agent(server, middleware=[LessonsMiddleware()]), {"input": asked}, lessons=path
    )
    with_lessons(agent(server), path).invoke(chat(asked))
    agent(server, middleware=[LessonsMiddleware(path)]).invoke(chat(asked))
    first, second = (request["messages"] for request in server.requests[:2])
    assert [request["messages"] for request in server.requests] == [first, second] * 4
    assert ("escalate" in str(first), "escalate" in str(second), "lost" in str(second)) == (
        False,
        True,
        False,
    )
    assert "held" in str(second[:-1])  # in words too, a demonstration tells its result
    assert lessons_by_step(inner.trace) == [["lost1", "returned1"], ["held0", "held1"]]


def test_an_earlier_turns_results_do_not_count(server):
    case = {"turns": ["Parcel P2 never came", "Parcel P4 never came"]}
    trace = result_of(agent(server), case, lessons=parcel_lessons(node="model")).trace
    assert [ids[0] for ids in lessons_by_step(trace)] == ["lost0", "held0", "lost0", "returned0"]


@pytest.mark.parametrize("api", APIS)
def test_calls_through_an_sdk_get_lessons_for_each_step(server, api):
    server.respond = clerk
    runs = {
        "no": run_of("Hi", "too late", "a", of="refund"),
        "yes": run_of("Hi", "refunded B2", "b", of="refund"),
    }
    path = lessons_file(
        [lesson(*each) for each in runs.items()],
        select={"per": "step", "top_k": 1},
        delivery="turns",
    )
    trace = result_of(loop(api, server.url), {"input": "Refund A1"}, lessons=path).trace
    # Claude's thinking is bound to the first lesson, so that stays.
    assert lessons_by_step(trace) == [["no"], ["no", "yes"] if api == "anthropic" else ["yes"]]
    assert "refunded B2" in str(server.requests[1])
    assert [m.content for m in trace.messages if m.role == "system"] == [SYSTEM]


def test_code_that_builds_its_own_prompt_can_pass_its_messages():
    def own(text):
        call = {"name": "track", "args": {}, "id": "1"}
        said = [("user", text), {"role": "ai", "content": "", "tool_calls": [call]}]
        said.append({"role": "tool", "content": "held", "tool_call_id": "1"})
        return {each.id: 'returned "held"' in each.text for each in current_lessons(said)}

    found = with_lessons(own, parcel_lessons())("Help")
    assert list(found.items()) == [("held0", True), ("held1", True)]


def test_a_case_never_gets_its_own_run_but_gets_others_with_its_words(server):
    lessons = [
        lesson(key, run_of("Parcel P2 never came", "held", "escalate", node="model"))
        | {"sources": [key]}
        for key in "ab"
    ]
    path = lessons_file(lessons, select={"per": "step"}, delivery="turns")
    assert result_of(
        agent(server), {"id": "a", "input": "Parcel P2 never came"}, lessons=path
    ).trace.lessons == ["b"]


def test_a_renamed_node_is_reported(server):
    trace = result_of(
        agent(server), {"input": "Parcel P2"}, lessons=parcel_lessons(node="old")
    ).trace
    assert trace.got_lessons is False


def team(server, named):
    """Two members with the same path of nodes: by name behind one tool, or each in its own."""

    def respond(request):
        said = request["messages"]
        if said[0]["content"] != "Lead.":
            return f"Done by {said[0]['content']}"
        done = [
            m for m in said if m["role"] == "tool" and not m["tool_call_id"].startswith("examp")
        ]
        if len(done) == 2:
            return "Bye."
        who = ["north", "south"][len(done)]
        return tool_request("task" if named else who, {"who": who}, who)

    server.respond = respond
    members = {
        who: create_agent(model_at(server), [track], system_prompt=who, name=who if named else None)
        for who in ("north", "south")
    }

    def task(who: str):
        return members[who].invoke(chat("Go on"))["messages"][-1].text

    tools = [
        StructuredTool.from_function(task, name=n, description=n)
        for n in (["task"] if named else members)
    ]
    return create_agent(model_at(server), tools, system_prompt="Lead.", name="lead")


# With langchain 1.0, the name of the outermost agent is not known.
@pytest.mark.parametrize("named", [True, pytest.param(False, marks=needs("langchain", "1.3"))])
@pytest.mark.parametrize("per", ["step", "turn"])
@pytest.mark.lengthy
def test_a_member_gets_only_its_own_demonstrations(server, named, per):
    graph = team(server, named)

    def where(who):
        return {"agent": who, "tool": "task"} if named else {"agent": "lead", "tool": who}

    runs = [
        {
            "node": "tools/model",
            **where(who),
            "request": "Go on",
            "replies": [{"text": f"Shown to {who}"}],
        }
        for who in ("north", "south")
    ]
    path = lessons_file(
        [lesson(str(n), run) for n, run in enumerate(runs)],
        select={"per": per, "top_k": 1 if per == "step" else 2},
        delivery="turns",
    )
    evaluate(graph, [{"input": "Hi"}], lessons=path)
    with_lessons(graph, path).invoke(chat("Hi"))
    asyncio.run(with_lessons(graph, path).ainvoke(chat("Hi")))
    shown = [
        (
            r["messages"][0]["content"],
            [m["content"] for m in r["messages"] if "Shown" in str(m["content"])],
        )
        for r in server.requests
    ]
    lead = ("Lead.", [])
    assert (
        shown
        == [lead, ("north", ["Shown to north"]), lead, ("south", ["Shown to south"]), lead] * 3
    )


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.lengthy
def test_the_loop_notes_whose_demonstration_each_is(server, named):
    seen = []
    cases = [
        {"input": f"Hi {s}", "split": s, "expected": {"output": "Other."}}
        for s in ("train", "validation")
    ]
    evolve(
        team(server, named), cases, observer=lambda failures, _: seen.extend(failures), max_rounds=1
    )
    found = [(each.node, each.agent, each.tool) for each in seen[0].trace.demonstrations]
    members = [
        ("tools/model", *((who, "task") if named else ("lead", who))) for who in ("north", "south")
    ]
    assert found == [("model", None, None), *members]


@pytest.mark.parametrize(
    ("select", "place", "number"),
    [
        ({"per": "step"}, {}, 3),
        ({"top_k": 2}, {"tool": "ask"}, 3),
        ({"top_k": 2, "per": "turn"}, {}, 2),
    ],
)
def test_a_file_has_the_new_format_only_if_it_needs_it(select, place, number):
    lessons = load_lessons(
        lessons_file([lesson("a", run_of("Hi", "x", "y", **place))], select=select)
    )
    save_lessons(lessons, "copy.yaml")
    saved = yaml.safe_load(Path("copy.yaml").read_text())
    assert (saved["format"], "per" in saved["select"]) == (number, lessons.per == "step")
    assert (load_lessons("copy.yaml").identity(), lessons.select.top_k) == (lessons.identity(), 2)


def test_an_unknown_per_is_refused():
    with pytest.raises(UsageError, match=r"per.*'turn' or 'step'"):
        load_lessons(lessons_file(["Hm."], select={"top_k": 1, "per": "call"}))


def learning(server, **options):
    cases = [
        {
            "input": WORDINGS[0].format(f"P{n}"),
            "split": split,
            "expected": {"tool_calls": ["track", RULES[track(f"P{n}")]]},
        }
        for split, first in (("train", 100), ("validation", 200), ("test", 300))
        for n in range(first, first + 3)
    ]
    made = [
        lesson(s, run_of("Parcel [id] never came", s, a, node="model")) for s, a in RULES.items()
    ]
    return evolve(agent(server), cases, observer=lambda *_: made, max_rounds=1, **options)


@pytest.mark.lengthy
def test_the_loop_chooses_on_validation_and_shows_what_each_choice_costs(server):
    outcome = learning(server)
    step, turn = outcome.rounds[1].tried
    assert (outcome.per, outcome.top_k, outcome.after.pass_rate) == ("step", 2, 1)
    assert (step.per, step.validation, turn.per, turn.validation) == ("step", 1, "turn", 2 / 3)
    assert (step.cost.cache_breaks, turn.cost.cache_breaks) == (2 / 3, 0)
    assert load_lessons(outcome.path / "lessons.yaml").per == "step"


@pytest.mark.lengthy
def test_the_command_prints_each_choice_with_its_cost(server, capsys):
    from agent_evals.cli.evolve import _print_round

    _print_round(learning(server).rounds[1])
    printed = " ".join("".join(capsys.readouterr()).split())
    assert "the closest 2 for each step, as turns" in printed
    assert "per step, top 2: 100.0% of 3 cases" in printed
    assert "tokens in for each case, 67% of follow-up requests lose their cached prompt" in printed


@pytest.mark.parametrize(
    ("results", "fixed", "tried"),
    [
        (["lost", "held", "lost"], None, ["step", "turn"]),
        (["lost", "held", "lost"], "turn", ["turn"]),
        (["lost", "held", "lost"], "step", ["step"]),
        (["ok", "ok", "ok"], None, ["turn", "turn"]),  # as turns, and in the system message
        (["lost", "held"], None, ["turn", "turn"]),  # every request gets both anyway
    ],
)
def test_steps_are_tried_only_if_they_can_change_a_request(results, fixed, tried):
    lessons = load_lessons([lesson(str(n), run_of("Hi", r, "a")) for n, r in enumerate(results)])
    sets = LessonSetSearch(LessonSet(), None, None, 60, fixed).after_change(lessons, LessonSet())
    assert [each.per for each in sets] == tried


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("head", [{}, {"select": {"per": "step", "top_k": 1}}])
@pytest.mark.lengthy
def test_a_members_rule_goes_to_it_alone(server, named, head):
    graph, path = team(server, named), lessons_file([{"text": "Hurry.", "agent": "south"}], **head)
    assert result_of(graph, {"input": "Hi"}, lessons=path).trace.warnings == []
    with_lessons(graph, path).invoke(chat("Hi"))
    assert ["Hurry." in each["messages"][0]["content"] for each in server.requests] == [
        False,
        False,
        False,
        True,
        False,
    ] * 2


@pytest.mark.lengthy
def test_a_rule_is_for_the_member_that_made_its_mistakes(server):
    graph, scripted = team(server, named=True), server.respond
    rules = {
        "rules": [{"text": "Never look it up.", "cases": ["train"], "replaces": None}],
        "retire": [],
    }

    def respond(request):
        if "response_format" in request:
            return rules
        first, *_, last = request["messages"]
        is_due = first["content"].startswith("south") and last["role"] == "user"
        return tool_request("track", {"parcel": "P1"}) if is_due else scripted(request)

    server.respond, expected = respond, {"forbidden_tools": ["track"]}
    cases = [
        {"id": s, "input": f"Hi {s}", "split": s, "expected": expected}
        for s in ("train", "validation")
    ]
    outcome = evolve(graph, cases, judge=judge_at(server), max_rounds=1)
    assert [
        each.lesson.agent for each in outcome.dropped if each.lesson.text == "Never look it up."
    ] == ["south"]


def test_a_request_with_only_results_is_served_by_them(server):
    def continuing(text):
        said = [{"role": "user", "content": text}]
        first = ask("responses", "create", server.url, request_of("responses", said))
        go_on("responses", first, said, lambda order: "held")
        request = request_of("responses", said[-1:]) | {"previous_response_id": first.id}
        return ask("responses", "create", server.url, request).output_text

    server.respond = clerk
    with_lessons(continuing, parcel_lessons())("Parcel P2 never came")
    second = server.requests[1]
    assert [item["type"] for item in second["input"]] == ["function_call_output"]
    assert ("held" in second["instructions"], "lost" in second["instructions"]) == (True, False)


def test_embeddings_compare_the_message_and_the_results_still_come_first(monkeypatch):
    closeness = Index(lambda message: [0.1, 0.5, 0.9])
    monkeypatch.setattr("agent_evals.lessons.selection.index_of", lambda *_: closeness)
    runs = [run_of("A", "held", "a"), run_of("B", "held", "b"), run_of("C", "lost", "c")]
    assert ranking(runs, "A", by="embeddings", track="held") == [1, 0, 2]
