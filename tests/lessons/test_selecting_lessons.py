"""A few lessons for each request, and demonstrations as earlier turns."""

import pickle
from pathlib import Path

import pytest
import yaml
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from agent_evals import UsageError, evaluate
from agent_evals.lessons import (
    LessonsMiddleware,
    current_lessons,
    load_lessons,
    save_lessons,
    with_lessons,
)

from graphs import chat, line, refund, result_of, say
from helpers import cli
from judging import approving, judge_at
from model_server import in_turn, tool_request
from teaching import assert_in_order, example, lessons_file, model_at, said

RULES = [
    "Parcels take two days.",
    "Invoices come monthly.",
    "Refunds need an order.",
    "退款需要订单",
]
REFUNDING = example("Refund B77", tool_calls=[{"name": "refund", "args": {"order": "B77"}}])


def selecting(top_k=1):
    return lessons_file([*RULES, {"text": "Be kind.", "always": True}], select={"top_k": top_k})


def telling(text):
    return " ".join(map(str, current_lessons()))


def shown(request, *replies, **place):
    demonstration = {"request": request, "replies": list(replies), **place}
    return {"text": f"Of {request}", "demonstrations": [demonstration]}


@pytest.mark.parametrize(
    ("asked", "rule"), [("Where is my parcel?", 0), ("an INVOICE, please", 1), ("我要退款", 3)]
)
def test_a_request_gets_the_closest_and_those_marked_always(asked, rule):
    trace = result_of(telling, {"input": asked}, lessons=selecting()).trace
    by_id = {lesson.id: lesson.text for lesson in load_lessons("lessons.yaml")}
    assert [by_id[key] for key in trace.lessons] == ["Be kind.", RULES[rule]]
    assert trace.output == with_lessons(telling, "lessons.yaml")(asked) == f"Be kind. {RULES[rule]}"


@pytest.mark.parametrize("delivery", ["system", "turns"])
@pytest.mark.lengthy
def test_evaluation_with_lessons_and_the_middleware_send_the_same(server, delivery):
    server.respond = lambda request: (
        "Done."
        if request["messages"][-1]["role"] == "tool"
        else tool_request("refund", {"order": "parcel"})
    )
    others = [example("Where is my parcel?", output="On its way."), {"text": "Hm.", "always": True}]
    path = lessons_file([REFUNDING, *others], select={"top_k": 1}, delivery=delivery)

    def agent(**more):
        return create_agent(model_at(server), [refund], system_prompt="Help.", **more)

    evaluate(agent(), [{"input": "Refund mine"}], lessons=path)
    evaluate(
        agent(middleware=[LessonsMiddleware(["Old."])]), [{"input": "Refund mine"}], lessons=path
    )
    with_lessons(agent(), path).invoke(chat("Refund mine"))
    with_lessons(agent(middleware=[LessonsMiddleware(path)]), path).invoke(chat("Refund mine"))
    agent(middleware=[LessonsMiddleware(path)]).invoke({"messages": [("user", "Refund mine")]})
    first, second = (request["messages"] for request in server.requests[:2])
    assert [request["messages"] for request in server.requests] == [first, second] * 5
    assert second[: len(first)] == first  # the tool's result speaks of parcels, and changes nothing
    assert ("B77" in str(first), "On its way" in str(first)) == (True, False)
    assert_in_order(server.requests[1])


def test_each_turn_selects_anew_and_a_pause_does_not():
    def node(state):
        interrupt("Sure?")
        return say(telling(""))

    case = {"turns": ["My parcel?", "My invoice?"], "resume": ["refund", "refund"]}
    outputs = result_of(line(node), case, lessons=selecting()).trace.outputs
    assert outputs == [f"Be kind. {rule}" for rule in RULES[:2]]
    graph = with_lessons(line(node).builder.compile(InMemorySaver()), "lessons.yaml")
    config = {"configurable": {"thread_id": "1"}}
    graph.invoke(chat("My invoice?"), config)
    assert graph.invoke(Command(resume="refund"), config)["messages"][-1].text == outputs[1]


@pytest.mark.parametrize(
    "case", [{"input": "my  PARCEL, bo@x.example"}, {"id": "p", "input": "Parcel"}]
)
def test_a_case_never_gets_its_own_example_but_a_real_request_does(case):
    own = example("My parcel, [email]", output="secret") | {"sources": ["p"]}
    path = lessons_file([own, example("A parcel?", output="other")], select={"top_k": 1})
    output = evaluate(telling, [case], lessons=path).results[0].trace.output
    assert ("other" in output, "secret" in output) == (True, False)
    assert "secret" in with_lessons(telling, path)("My parcel, email")


def test_a_demonstration_goes_to_its_own_prompt_of_its_own_node(server):
    def twice(state):
        for job in ("Sort.", "Sort.", "Write."):
            reply = model_at(server).invoke([SystemMessage(job), *state["messages"]])
        return {"messages": [reply]}

    graph = line(line(twice), twice)
    lesson = shown("Then", {"text": "So."}, node="n0/n0", prompt=1)
    path = lessons_file([lesson], delivery="turns")
    result_of(graph, {"input": "Now"}, lessons=path)
    line(with_lessons(graph, path)).invoke(chat("Now"))  # as a part of a larger graph
    got = [("user", "Then") in said(request) for request in server.requests]
    assert got == [False, False, True, False, False, False] * 2


def test_demonstrations_for_no_node_of_the_agent_earn_the_run_no_pass(server):
    path = lessons_file([shown("Then", {"text": "So."}, node="renamed")], delivery="turns")
    case = {"input": "Now", "expected": {"tool_calls": []}}
    run = evaluate(create_agent(model_at(server)), [case], lessons=path)
    assert (run.results[0].trace.got_lessons, run.results[0].trace.lessons) == (False, [])
    assert (run.summary.passed, run.summary.verdict, run.summary.warnings) == (
        1,
        "inconclusive",
        [],
    )
    assert "no model or node received the lessons" in run.summary.gates[-1].reason


@pytest.mark.parametrize(("node", "warned"), [("renamed", True), ("model", False)])
def test_a_rule_that_arrives_does_not_hide_demonstrations_that_do_not(server, node, warned):
    path = lessons_file([shown("Then", {"text": "So."}, node=node), "Be brief."], delivery="turns")
    trace = result_of(create_agent(model_at(server)), {"input": "Now"}, lessons=path).trace
    assert any("demonstration" in text for text in trace.warnings) is warned


def test_a_demonstration_is_not_the_agents_work_and_reaches_no_checkpoint_and_no_judge(server):
    server.respond = lambda request: approving()(request) if "response_format" in request else "Hi."
    call = {"name": "refund", "args": {"order": "B77"}, "result": "Shown result"}
    lessons = [
        shown("Shown ask", {"calls": [call, call]}, {"calls": [call]}, node="model"),
        "Shown rule",
    ]
    graph = create_agent(
        model_at(server), [refund], system_prompt="Help.", checkpointer=InMemorySaver()
    )
    case = {"turns": ["Hello", "Bye"], "expected": {"forbidden_tools": ["refund"]}}
    options = {"lessons": lessons_file(lessons, delivery="turns"), "judge": judge_at(server)}
    result = result_of(graph, case, ["required_tools", "role_adherence"], **options)
    assert (result.verdict, result.trace.tool_calls) == ("pass", [])
    assert ["Shown" in str(request) for request in server.requests] == [True, True, False]
    assert "Shown" not in result.trace.model_dump_json() + str(list(graph.checkpointer.list(None)))
    for request in server.requests[:2]:
        assert_in_order(request)


def test_a_passage_that_only_a_demonstration_holds_was_not_shown(server):
    text = "The pool opens at seven in the morning, every day."
    graph = line(
        lambda state: {"messages": [], "docs": [Document(text)]},
        lambda state: {"messages": [model_at(server).invoke([HumanMessage("Hours?")])]},
    )
    path = lessons_file([shown(text, {"text": "So."}, node="n1")], delivery="turns")
    (passage,) = result_of(graph, {"input": "Hours?"}, lessons=path).trace.contexts
    assert (text in str(server.requests), passage.shown) == (True, False)


@pytest.mark.parametrize(
    ("asked", "order", "copied"),
    [
        ("Refund mine", "B77", ["b77"]),
        ("Refund mine", "[email]", ["[email]"]),
        ("Refund B77 now", "B77", []),
        ("Refund mine", "C88", []),
    ],
)
def test_an_id_that_the_agent_takes_from_an_example_is_noticed(server, asked, order, copied):
    server.respond = in_turn(tool_request("refund", {"order": order}), "Done.")
    path = lessons_file([REFUNDING, example("I am [email]", output="Hi")], delivery="turns")
    run = evaluate(create_agent(model_at(server), [refund]), [{"input": asked}], lessons=path)
    assert run.results[0].trace.copied == copied
    assert any("from an example" in warning for warning in run.summary.warnings) == bool(copied)


def test_the_loaded_list_carries_how_it_is_delivered():
    loaded = load_lessons(selecting())
    with_lessons(telling, loaded)
    save_lessons(pickle.loads(pickle.dumps(loaded)), "copy.yaml")
    save_lessons(["Plain."], "copy.yaml")
    assert yaml.safe_load(Path("copy.yaml").read_text())["format"] == 1
    assert "the closest 1" in cli("lessons", "copy.yaml", "--rollback", 1).stdout
    assert with_lessons(telling, load_lessons("copy.yaml"))("parcel") == f"Be kind. {RULES[0]}"


def test_another_top_k_is_another_run():
    evaluate(telling, [{"input": "parcel"}], lessons=selecting(1), out="run")
    with pytest.raises(UsageError, match="lessons changed"):
        evaluate(telling, [{"input": "parcel"}], lessons=selecting(2), out="run", resume=True)


@pytest.mark.parametrize(
    ("lessons", "head", "message"),
    [
        (RULES, {"select": {"topk": 2}}, "did you mean 'top_k'"),
        (RULES, {"select": {"top_k": 0}}, "greater than or equal to 1"),
        (RULES, {"select": {"top_k": 1, "model": "m"}}, "only with `by: embeddings`"),
        (RULES, {"delivery": "turn"}, "'system' or 'turns'"),
        ([shown("Hi", {"text": "A"}, {"text": "B"})], {}, "only the last"),
        ([shown("Hi", {})], {}, "a reply needs"),
    ],
)
def test_a_bad_file_is_refused(lessons, head, message):
    with pytest.raises(UsageError, match=message):
        load_lessons(lessons_file(lessons, **head))


@pytest.mark.slow
def test_embeddings_find_a_lesson_that_shares_no_word():
    path = lessons_file(RULES[:3], select={"top_k": 1, "by": "embeddings"})
    assert with_lessons(telling, path)("I want my money back") == RULES[2]
