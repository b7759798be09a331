"""A case that is made from production brings the fault back, and passes once that is mended."""

import asyncio
import json
import operator
import sqlite3
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Annotated

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from typer.testing import CliRunner
from typing_extensions import TypedDict

from agent_evals import Dataset, UsageError, evaluate
from agent_evals.adapters import LangGraphAgent
from agent_evals.cli.app import app
from agent_evals.metrics import KnowledgeRetention
from agent_evals.monitor import Monitor, case_from_event
from agent_evals.monitor.store import join_parts, split_into_parts

from graphs import REFUND, Scripted, chat, line, react, refund, say, speaker

THREAD = {"configurable": {"thread_id": "1"}}


@dataclass
class Owner:
    name: str = ""


@dataclass
class Account:
    plan: str = "free"
    owner: Owner = field(default_factory=Owner)
    api_key: str = ""
    lock: object = None


def graph_of(is_faulty=lambda *_: False, update=None, state=MessagesState, saves=True):
    def reply(state, runtime, config):
        if is_faulty(state, runtime.context, config):
            raise KeyError("invoice")
        return say("Here it is.") | (update(state) if update else {})

    builder = StateGraph(state, context_schema=Account).add_node(reply).add_edge(START, "reply")
    return builder.compile(checkpointer=InMemorySaver() if saves else None)


def cli(*arguments):
    return CliRunner().invoke(app, arguments)


class Model(Scripted):
    def bind_tools(self, tools, **options):
        return self


def watching(metrics=("loop_free",), **options):
    return Monitor(metrics, **{"store": "m.sqlite", "sample_rate": 1, "alerts": []} | options)


def last_case(graph, *inputs, config=THREAD, rate=1, **arguments):
    with watching(sample_rate=rate) as monitor:
        served = monitor.wrap(graph)
        for given in inputs:
            with suppress(KeyError):
                served.invoke(chat(given) if isinstance(given, str) else given, config, **arguments)
        if not rate:
            monitor.feedback(monitor.last_id)
    assert not monitor.stats["errors"]
    return case_from_event(monitor.last_id, "m.sqlite")


def outcome(agent, case):
    result = evaluate(agent, [case], ["loop_free"]).results[0]
    return result.trace.error or result.verdict


FAULT = "KeyError: 'invoice'"


def asks_twice(state, *_):
    said = [message.text for message in state["messages"] if message.type == "human"]
    return said == ["Show my invoice.", "Again, please."]


@pytest.mark.parametrize(
    "commands",
    [
        ["monitor m.sqlite --add cases.jsonl"],
        ["monitor m.sqlite --export week", "dataset add cases.jsonl --from week"],
    ],
)
def test_a_case_from_a_chat_has_its_earlier_turns(commands):
    last_case(graph_of(asks_twice), "Show my invoice.", "Again, please.")
    for command in commands:
        assert cli(*command.split()).exit_code == 0
    (case,) = Dataset.load("cases.jsonl")
    assert outcome(graph_of(asks_twice, saves=False), case) == FAULT
    assert outcome(graph_of(), case) == "pass"


def test_a_thumbs_down_on_an_unsampled_turn_has_them_too():
    case = last_case(graph_of(asks_twice), "Show my invoice.", "Again, please.", rate=0)
    assert outcome(graph_of(asks_twice), case) == FAULT


@pytest.mark.parametrize("saves", [False, True])
def test_turns_that_the_caller_sends_again_are_kept_once(saves):
    first = HumanMessage("Show my invoice.", id="a")
    again = [first, HumanMessage("Again, please.")]
    graph = graph_of(asks_twice, saves=saves)
    case = last_case(graph, {"messages": [first]}, {"messages": again})
    assert (case.input, outcome(graph, case)) == ("Again, please.", FAULT)
    assert case.given.messages[0] == {"role": "user", "content": "Show my invoice."}


def test_an_async_stream_on_a_configured_copy_keeps_them():
    async def talk(served):
        for text in ("One", "Two"):
            async for _ in served.astream(chat(text), THREAD, stream_mode="messages"):
                pass
        return monitor.last_id

    with watching() as monitor:
        served = monitor.wrap(graph_of(saves=False)).copy({"checkpointer": InMemorySaver()})
        event = asyncio.run(talk(served.with_config(tags=["live"])))
    earlier = case_from_event(event, "m.sqlite").given.messages
    assert [message["content"] for message in earlier] == ["One", "Here it is."]


def test_earlier_calls_are_kept_and_not_scored():
    graph = react(speaker(REFUND, "Done."), [refund]).copy({"checkpointer": InMemorySaver()})
    case = last_case(graph, "Refund A1", "Thanks")
    _, request, result, _ = case.given.messages
    assert request["tool_calls"] == [REFUND | {"id": result["tool_call_id"]}]
    case.expected.forbidden_tools = ["refund"]
    assert evaluate(graph, [case]).results[0].verdict == "fail"
    assert evaluate(react(speaker("Welcome."), [refund]), [case]).results[0].verdict == "pass"


def test_a_case_from_a_call_has_its_context_and_config():
    def is_faulty(state, context, config):
        settings = (config["configurable"]["region"], config["recursion_limit"])
        return (context.plan, context.owner.name, settings) == ("pro", "Kim", ("eu", 7))

    config = {"configurable": {"thread_id": "1", "region": "eu"}, "recursion_limit": 7}
    context = Account("pro", Owner("Kim"), lock=threading.Lock())
    case = last_case(graph_of(is_faulty), "Hi", config=config, context=context)
    assert (outcome(graph_of(is_faulty), case), outcome(graph_of(), case)) == (FAULT, "pass")
    assert case.notes == "The monitor could not keep context.lock."
    assert "thread_id" not in case.config["configurable"]


def test_a_needed_context_that_was_not_kept_is_no_fault_of_the_agent():
    @dataclass
    class Needs:
        plan: str
        lock: object

    builder = StateGraph(MessagesState, context_schema=Needs).add_node("n", lambda state: say("Hi"))
    graph = builder.add_edge(START, "n").compile()
    case = last_case(graph, "Hi", context=Needs("pro", threading.Lock()))
    assert outcome(graph, case) == "unscored"
    assert outcome(LangGraphAgent(graph, context={"lock": threading.Lock()}), case) == "pass"


def test_a_context_of_a_class_that_the_graph_does_not_declare_is_noted():
    case = last_case(line(lambda state: say("Hi")), "Hi", context=Account("pro"))
    assert case.context["plan"] == "pro"
    assert "no `context_schema`" in case.notes


def push(stack, name):
    return [*stack, name]


class Desk(MessagesState):
    visits: Annotated[int, operator.add]
    stack: Annotated[list[str], push]
    found: list[Document]
    tenant: str


def test_the_state_comes_back_as_it_was_before_the_turn():
    seen = []

    def update(state):
        seen.append({key: value for key, value in state.items() if key != "messages"})
        return {"visits": 1, "stack": "billing", "found": [Document(f"Page {state['visits']}")]}

    graph = graph_of(update=update, state=Desk)
    case = last_case(graph, "One", "Two", chat("Three") | {"tenant": "acme"})
    assert outcome(graph, case) == "pass"
    assert (
        seen[3]
        == seen[2]
        == {"visits": 2, "stack": ["billing"] * 2, "found": [Document("Page 1")], "tenant": "acme"}
    )


def test_a_graph_without_a_chat_keeps_its_state():
    class Quiz(TypedDict):
        question: str
        answer: str
        asked: Annotated[list, operator.add]

    def answer(state):
        return {"asked": [state["question"]], "answer": "+".join(state["asked"]) or "-"}

    builder = StateGraph(Quiz).add_node("n", answer).add_edge(START, "n")
    graph = builder.compile(checkpointer=InMemorySaver())
    case = last_case(graph, *({"question": text} for text in "abc"))
    assert evaluate(graph, [case], ["loop_free"]).results[0].trace.output == "a+b"


def test_an_entrypoint_keeps_its_saved_chat():
    @entrypoint(checkpointer=InMemorySaver())
    def count(messages: list, *, previous=None):
        messages = [*(previous or ()), *messages]
        answer = AIMessage(str(len(messages)))
        return entrypoint.final(value=answer, save=[*messages, answer])

    case = last_case(count, [HumanMessage("One")], [HumanMessage("Two")])
    assert evaluate(count, [case], ["loop_free"]).results[0].trace.output == "3"


def test_a_swarm_keeps_its_active_agent():
    swarm = pytest.importorskip("langgraph_swarm")
    from langchain.agents import create_agent

    handoff = swarm.create_handoff_tool(agent_name="billing")
    sales = create_agent(
        Model(replies=[{"name": handoff.name, "args": {}}]), [handoff], name="sales"
    )
    billing = create_agent(Scripted(replies=["Paid."]), name="billing")
    builder = swarm.create_swarm([sales, billing], default_active_agent="sales")
    case = last_case(builder.compile(checkpointer=InMemorySaver()), "Invoice?", "Sure?")
    trace = evaluate(builder.compile(), [case], ["loop_free"]).results[0].trace
    assert (case.given.state, trace.tool_calls) == ({"active_agent": "billing"}, [])


@pytest.mark.lengthy
def test_a_deep_agent_keeps_its_chat_and_files():
    deepagents = pytest.importorskip("deepagents")

    def agent(name, **args):
        model = Model(replies=[{"name": name, "args": {"file_path": "/a.md", **args}}, "Done."])
        return deepagents.create_deep_agent(model, checkpointer=InMemorySaver())

    case = last_case(agent("write_file", content="Oslo"), "Write it", "Read it")
    assert (case.input, len(case.given.messages), case.notes) == ("Read it", 4, None)
    (call,) = evaluate(agent("read_file"), [case], ["loop_free"]).results[0].trace.tool_calls
    assert "Oslo" in call.result


def fails_once_approved(state, *_):
    return len(state["messages"]) == 3 and interrupt("Who?") == "Kim" and interrupt("Sure?")


def test_a_fault_after_pauses_has_the_turn_and_all_its_answers():
    graph = graph_of(fails_once_approved)
    case = last_case(graph, "One", "Two", Command(resume="Kim"), Command(resume=True))
    assert (case.input, case.resume, case.notes) == ("Two", ["Kim", True], None)
    assert outcome(graph, case) == FAULT


def test_a_turn_that_paused_in_another_process_is_not_taken_for_an_older_one():
    graph = graph_of(fails_once_approved)
    with watching() as monitor:
        served = monitor.wrap(graph)
        served.invoke(chat("One"), THREAD)
        graph.invoke(chat("Two"), THREAD)
        served.invoke(Command(resume="Ann"), THREAD)
    case = case_from_event(monitor.last_id, "m.sqlite")
    assert (case.input, case.resume, len(case.given.messages)) == ("Two", ["Ann"], 2)
    assert "another process" in case.notes


@pytest.mark.parametrize("padding", ["", "Lorem ipsum. " * 500])
def test_all_that_is_kept_is_masked_and_the_suite_supplies_the_secret(padding):
    graph = graph_of(update=lambda state: {"tenant": "bob@mail.example"}, state=Desk)
    context = Account(api_key="hunter2hunter2", owner=Owner("cy@mail.example"))
    case = last_case(graph, f"{padding}I am ann@mail.example", "Bye", context=context)
    for kept in (Path("m.sqlite").read_bytes(), case.model_dump_json().encode()):
        assert b"mail.example" not in kept and b"hunter2" not in kept
    assert case.given.messages[0]["content"] == f"{padding}I am [email]"
    needs_key = graph_of(lambda state, context, config: context.api_key != "ours", state=Desk)
    assert outcome(LangGraphAgent(needs_key, context={"api_key": "ours"}), case) == "pass"


def test_the_monitor_scores_a_turn_with_the_earlier_ones_as_context():
    graph = graph_of(update=lambda state: say("What is your order number?"))
    with watching([KnowledgeRetention(engine="lexical")]) as monitor:
        served = monitor.wrap(graph)
        served.invoke(chat("My order number is 48213."), THREAD)
        served.invoke(chat("Where is it?"), THREAD)
    origin = case_from_event(monitor.last_id, "m.sqlite").metadata["origin"]
    assert "knowledge_retention" in origin["failed"]


def test_a_wrapped_graph_emits_the_same_events():
    async def events(graph):
        stream = graph.astream_events(chat("Hi"), THREAD)
        return [(event["event"], event["name"], event["tags"]) async for event in stream]

    with watching() as monitor:
        assert asyncio.run(events(monitor.wrap(graph_of()))) == asyncio.run(events(graph_of()))


def test_one_event_is_added_by_its_id_and_once():
    event = last_case(graph_of(), "One", "Two").id
    for said in ("Added 1 case", "left out 1"):
        assert said in cli("monitor", "m.sqlite", "--add", "cases.jsonl", "--id", event).output
    assert Dataset.load("cases.jsonl").cases == [case_from_event(event, "m.sqlite")]
    assert cli("monitor", "m.sqlite", "--id", event).exit_code != 0


@pytest.mark.parametrize(
    ("event", "store", "message"),
    [("x", "m.sqlite", "no event 'x'"), ("old", "m.sqlite", "not kept"), ("x", "no", "no store")],
)
def test_an_event_that_cannot_be_a_case_is_refused(event, store, message):
    with watching() as monitor:
        monitor.feedback("old")
    with pytest.raises(UsageError, match=message):
        case_from_event(event, store)


def words(seed, number=40):
    drawn = Random(seed)
    return " ".join("".join(drawn.choices("abcdefgh", k=6)) for _ in range(number)) + ". "


@pytest.mark.lengthy
def test_a_store_grows_in_step_with_a_conversation():
    graph = graph_of(
        update=lambda s: {"tenant": s.get("tenant", "") + s["messages"][-1].text}, state=Desk
    )
    sizes = []
    for first in (0, 20, 40):
        with watching(mask=False) as monitor:
            served = monitor.wrap(graph)
            for turn in range(first, first + 20):
                served.invoke(chat(words(turn)), THREAD)
        sizes.append(Path("m.sqlite").stat().st_size)
    assert sizes[2] - sizes[1] < 1.3 * (sizes[1] - sizes[0])  # whole copies would make it 1.67
    case = case_from_event(monitor.last_id, "m.sqlite")
    assert [m["content"] for m in case.given.messages[::2]] == list(map(words, range(59)))


@pytest.mark.parametrize(
    "text", ["x", "a, " * 5000, "x" * 9000, json.dumps([words(1, 900), "é\n"])]
)
def test_parts_give_their_text_back(text):
    root, by_key = split_into_parts(text)
    assert join_parts(root, by_key.__getitem__) == text


@pytest.mark.parametrize("release", ["format-1", "format-2-gaps"])
def test_a_released_store_gives_cases_and_takes_long_events(release):
    old = Path(__file__).parents[1] / "stored" / release / "monitor.sqlite"
    Path("m.sqlite").write_bytes(old.read_bytes())
    with closing(sqlite3.connect("m.sqlite")) as database:
        events = [row[0] for row in database.execute("SELECT id FROM ae_events")]
    cases = [case_from_event(event, "m.sqlite") for event in events]
    assert cases and Path("m.sqlite").read_bytes() == old.read_bytes()
    assert last_case(graph_of(), words(0, 900), "Two").given.messages[0]["content"] == words(0, 900)
    assert [case_from_event(event, "m.sqlite") for event in events] == cases
