import json
import shutil
import sqlite3
import subprocess
import tempfile
import threading
from contextlib import closing, contextmanager
from operator import add
from pathlib import Path
from typing import Annotated, TypedDict
from uuid import uuid4

import httpx
import pytest
from forking import Recorded, calls, counted, reply, request
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from openai import OpenAI
from pydantic import BaseModel

from agent_evals import UsageError, World, load_run, sqlite_copy
from agent_evals.adapters import LangGraphAgent
from agent_evals.core.trace import Edit, Member, ToolCall, Trace
from agent_evals.runner.execution.engine import evaluate_trial
from agent_evals.runner.planning.rerunning import plan_forks
from agent_evals.runner.suite import Suite
from agent_evals.runtime.threads import run_sync
from agent_evals.scenarios.forks.fork import Fork, handoff_tools
from agent_evals.traces.replies import recorded_replies

from graphs import line, react, refund_if_approved, say, speaker
from helpers import ROOT, needs
from model_server import in_turn, tool_request
from staged import clerk as openai_clerk
from staged import noting_refund, openai
from worlds import CANCELLED, ask, cancel, clerk, look, shop
from zoo import SCENARIOS
from zoo.ledger import recording
from zoo.parts import Shelf

CANCEL = {"input": "Cancel A1", "expected": {"world": CANCELLED}}
REFUND = {"input": "Refund A1", "expected": {"must_include": ["refunded"]}}
STRAYED = "the fork strayed from the record before its step"
STOPPED = "the fork was stopped before a real side effect"


def work(trace):
    made = sorted((str(call), call.status, call.result or "") for call in trace.tool_calls)
    return trace.status, trace.outputs, made, sorted(p.text for p in trace.contexts)


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.lengthy
def test_each_graph_of_the_zoo_replays_to_its_last_reply_without_its_model(name):
    scenario = SCENARIOS[name]()
    options = {key: getattr(scenario, key) for key in ("config", "context", "output_key")}
    case = {"turns": scenario.turns, "resume": scenario.resume, "expected": {"max_steps": 99}}
    recorded = Recorded(LangGraphAgent(scenario.graph, **options), case, read_only=["*"])
    replies = recorded_replies(recorded.trace)
    with recording() as ledger:
        forked = recorded.fork(Edit(step=replies[-1].step) if replies else Edit(call=0)).trace
    if any(each.unreplayable for each in replies):
        assert "a tool that the provider runs" in forked.fault
        return
    assert (forked.fault, work(forked)) == (None, work(recorded.trace))
    assert forked.replayed == len(replies)
    assert forked.status == "error" or not [each for each in ledger if each.kind == "prompt"]


def test_a_changed_reply_acts_on_a_fresh_world_and_the_agent_goes_on_live():
    recorded = Recorded(clerk(ask("look", "A1"), ask("cancel", "B2")), CANCEL, world=shop)
    edit = reply(1, calls("cancel", order="A1"))
    forked, control = recorded.fork(edit), recorded.fork(edit.unchanged())
    assert [each.verdict for each in (recorded.result, forked, control)] == ["fail", "pass", "fail"]
    assert (forked.trace.replayed, forked.trace.edits, forked.trace.latency) == (2, [edit], None)
    assert work(control.trace) == work(recorded.trace)


def test_forced_replies_follow_one_another_each_with_its_real_result():
    model, asked = counted(lambda messages: f"It is {messages[-1].text}.")
    recorded = Recorded(create_agent(model, [cancel, look]), CANCEL, world=shop)
    steps = [calls(name, order="A1") for name in ("look", "cancel", "look")]
    forked = recorded.fork(reply(0, *steps))
    assert [call.result for call in forked.trace.tool_calls][1:] == ["cancelled", "cancelled"]
    assert (forked.verdict, forked.trace.output, len(asked)) == ("pass", "It is cancelled.", 2)
    assert "forced replies" in recorded.fork(reply(0, "Bye.", steps[0])).trace.fault


def test_a_changed_result_reaches_the_model_and_the_tool_still_acts_on_its_world():
    model, _ = counted(lambda m: m[-1].text if m[1:] else request("cancel", order="A1"))
    recorded = Recorded(create_agent(model, [cancel]), CANCEL, world=shop)
    forked = recorded.fork(Edit(call=0, result="All gone."))
    assert (forked.verdict, forked.trace.output) == ("pass", "All gone.")


def test_of_equal_calls_only_the_chosen_one_gets_another_result():
    recorded = Recorded(clerk(*[ask("look", "A1")] * 3), CANCEL, world=shop)
    results = [c.result for c in recorded.fork(Edit(call=1, result="lost")).trace.tool_calls]
    assert results[1] == "lost" != results[0] == results[2]


def test_a_result_replaces_an_exception_and_a_mock():
    agent = clerk(ask("look", "Z9"))
    crashed = Recorded(agent, CANCEL, world=shop)
    mocked = Recorded(agent, REFUND, mocks={"look": {"returns": "mocked"}})
    assert crashed.trace.status == "error"
    for recorded in (crashed, mocked):
        forked = recorded.fork(Edit(call=0, result="open")).trace
        assert (forked.fault, forked.status, forked.tool_calls[0].result) == (None, "ok", "open")


@pytest.mark.parametrize("source", ["retriever", "artifact", "documents", "context_tool"])
def test_the_passages_can_be_changed(source):
    shelf = Shelf(results={"q": ["Cats purr."]})

    @tool(response_format="content_and_artifact" if source == "artifact" else "content")
    def search(query: str):
        """Search."""
        found = [Document("Cats purr.")]
        if source == "retriever":
            return shelf.invoke(query)[0].page_content
        return {"artifact": ("Cats purr.", found), "documents": found}.get(source, "Cats purr.")

    model, _ = counted(lambda m: m[-1].text if m[1:] else request("search", query="q"))
    case = {"input": "Dogs?", "expected": {"must_include": ["bark"]}}
    options = {"context_tools": ["search"]} if source == "context_tool" else {}
    recorded = Recorded(create_agent(model, [search]), case, read_only=["search"], **options)
    forked = recorded.fork(edit := Edit(turn=0, passages=["Dogs bark."]))
    assert (forked.verdict, [p.text for p in forked.trace.contexts]) == ("pass", ["Dogs bark."])
    assert work(recorded.fork(edit.unchanged()).trace) == work(recorded.trace)


class Notes(TypedDict):
    notes: Annotated[list, add]


def test_parallel_branches_get_their_own_replies_whichever_is_first():
    late, other_is_done = ["Oslo"], threading.Event()
    model, asked = counted(lambda messages: f"{messages[0].text} is cold")

    def forecast(city):
        assert city not in late or other_is_done.wait(20)
        note = f"{city}: {model.invoke(city).text}"
        other_is_done.set()
        return {"notes": [note]}

    graph = StateGraph(Notes).add_node("forecast", forecast)
    graph.add_conditional_edges(START, lambda _: [Send("forecast", c) for c in ("Oslo", "Rome")])
    agent = LangGraphAgent(graph.compile(), output_key="notes")
    recorded = Recorded(agent, {"input": {"notes": []}, "expected": {"max_steps": 2}})
    late[:] = ["Rome"]
    other_is_done.clear()
    oslo = next(each for each in recorded_replies(recorded.trace) if "Oslo" in each.text)
    output = recorded.fork(reply(oslo.step, "warm")).trace.output
    assert (json.loads(output), len(asked)) == (["Oslo: warm", "Rome: Rome is cold"], 2)


def test_requests_that_one_node_makes_at_once_get_their_own_replies():
    words = ["a", "b"]
    model, _ = counted(lambda messages: messages[0].text.upper())
    agent = line(lambda _: say(" ".join(sorted(w + model.invoke(w).text for w in words))))
    recorded = Recorded(agent, REFUND)
    words.reverse()
    assert recorded.fork(reply(1, "!")).trace.output == "aA b!"


@needs("langchain-core", "1.2")  # 1.0 does not say which call a running tool answers
@pytest.mark.lengthy
def test_a_step_inside_one_of_two_parallel_sub_agents_can_be_changed():
    inner, _ = counted(lambda m: m[-1].text if m[1:] else request("look", order=m[0].text))
    helper = create_agent(inner, [look], name="helper")

    @tool
    def delegate(task: str) -> str:
        """Ask the helper."""
        return helper.invoke({"messages": [task]})["messages"][-1].text

    both = [request("delegate", task=task).tool_calls[0] for task in ("A1", "B2")]
    boss, _ = counted(
        lambda m: f"{m[-2].text}|{m[-1].text}" if m[1:] else AIMessage("", tool_calls=both)
    )
    mocks = {"look": [{"when": {"order": o}, "returns": f"is {o}"} for o in ("A1", "B2", "C3")]}
    recorded = Recorded(create_agent(boss, [delegate]), REFUND, mocks=mocks)
    step = next(call.step for call in recorded.trace.tool_calls if call.args == {"order": "B2"})
    forked = recorded.fork(reply(step, calls("look", order="C3"))).trace
    assert (forked.fault, forked.output) == (None, "is A1|is C3")


def test_a_simulated_user_says_the_same_until_the_step_and_is_live_after_it():
    Path("people.py").write_text(
        "from uuid import uuid4\n"
        "def user(case, said):\n"
        "    return None if said[4:] else f'{uuid4().hex} {said[-1][\"content\"][:3]}'\n"
    )
    model, asked = counted(lambda messages: "old")
    case = {**REFUND, "user": {"path": "people.py:user"}}
    recorded = Recorded(create_agent(model, []), case)
    forked = recorded.fork(reply(1, "new")).trace
    then, now = (
        [m.content for m in t.messages if m.role == "user"] for t in (recorded.trace, forked)
    )
    assert (now[:2], now[2][-3:], len(asked)) == (then[:2], "new", 4)


@pytest.mark.parametrize("earlier", [[], [("user", "Hi"), ("assistant", "Hello")]])
def test_a_rule_of_a_simulated_user_is_not_used_twice(earlier):
    messages = [{"role": role, "content": text} for role, text in earlier]
    case = {
        **REFUND,
        "given": {"messages": messages},
        "user": {"replies": [{"say": "one"}, {"say": "two"}]},
    }
    recorded = Recorded(create_agent(counted(lambda m: m[-1].text)[0], []), case)
    assert recorded.fork(reply(1, "new")).trace.outputs == ["Refund A1", "new", "two"]


class Route(BaseModel):
    to: str


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output_is_replayed(server, method):
    as_call = method == "function_calling"
    server.respond = in_turn(tool_request("Route", {"to": "x"}) if as_call else {"to": "x"}, "hi")
    model = openai(server)
    router = model.with_structured_output(Route, method=method)
    recorded = Recorded(line(lambda _: say(router.invoke("?").to + model.invoke("?").text)), REFUND)
    assert (recorded.fork(reply(1, "!")).trace.output, len(server.requests)) == ("x!", 2)
    if as_call:
        assert recorded.fork(reply(0, calls("Route", to="y"))).trace.output == "yhi"
        recorded.trace.reply_details = []
        assert "formats 1 and 2" in recorded.fork(reply(1, "!")).trace.fault


@pytest.mark.parametrize("streaming", [False, True])
def test_with_no_world_a_tool_is_replayed_and_a_new_call_is_refused(server, streaming):
    ran = []
    recorded = Recorded(openai_clerk(server, [noting_refund(ran)], streaming=streaming), REFUND)
    control = recorded.fork(Edit(step=0))
    assert (control.verdict, control.trace.tool_calls[0].stand_in) == ("pass", "replay")
    assert server.requests[2]["messages"] == server.requests[1]["messages"]
    other = recorded.fork(reply(0, calls("refund", order="B2")))
    assert f'{STOPPED}: refund(order="B2") is a new call' in other.trace.fault
    assert (other.verdict, ran, len(server.requests)) == ("unscored", ["A1"], 3)


def test_calls_through_the_openai_client_are_replayed_and_changed(server):
    client = OpenAI(base_url=server.url, api_key="none")
    server.respond = lambda asked: asked["messages"][0]["content"] + "!"

    def agent(text):
        for _ in range(3):
            sent = [{"role": "user", "content": text}]
            text = (
                client.chat.completions.create(model="m", messages=sent).choices[0].message.content
            )
        return text

    forked = Recorded(agent, REFUND).fork(reply(1, "refunded")).trace
    assert (forked.fault, forked.output, len(server.requests)) == (None, "refunded!", 4)


def test_a_call_is_replayed_no_more_often_than_it_was_made(server):
    ran = []
    mocks = {"refund": {"real": True}}
    recorded = Recorded(openai_clerk(server, [noting_refund(ran)]), REFUND, mocks=mocks)
    assert STOPPED in recorded.fork(reply(1, calls("refund", order="A1"))).trace.fault
    assert ran == ["A1"]


def test_a_replayed_tool_that_would_have_paused_is_no_evidence():
    agent = react(speaker(ask("refund", "A1"), "refunded"), [refund_if_approved])
    forked = Recorded(agent, {**REFUND, "resume": [True]}).fork(Edit(step=1))
    assert "a pause is missing" in forked.trace.fault


def test_with_no_world_a_node_does_not_act_again(server):
    model, _ = counted(lambda messages: "Done.")

    def write(state):
        with Path("log").open("a") as log:
            log.write("once")

    def post(state):
        httpx.post(f"{server.url}/orders", json={})

    for act in (write, post):
        recorded = Recorded(line(lambda _: say(model.invoke("?").text), act), REFUND)
        assert f"{STOPPED}: the agent's own code" in recorded.fork(Edit(step=0)).trace.fault
    assert (Path("log").read_text(), len(server.paths)) == ("once", 1)


@pytest.mark.parametrize("server_is", ["outside", "in the context", "read", "read async"])
@pytest.mark.parametrize("actor", ["tool", "node"])
@pytest.mark.lengthy
def test_in_a_world_only_the_worlds_own_servers_are_reached(server, server_is, actor):
    def post(path):
        httpx.post(f"{server.url}/{path}", json={}, verify=False)
        return {}

    async def read_async():
        return post("state")

    def world(case):
        reads = {"read": lambda: post("state"), "read async": read_async}
        context = {"shop": server.url if server_is == "in the context" else "none"}
        return World(reads.get(server_is, dict), context=context)

    @tool
    def notify() -> str:
        """Tell the customer."""
        return str(post("mail"))

    model, _ = counted(lambda m: "Done." if m[1:] else request("notify"))
    agent = create_agent(model, [notify])
    if actor == "node":
        agent = line(lambda _: say(model.invoke(["?", "?"]).text), lambda _: post("mail"))
    fault = Recorded(agent, REFUND, world=world).fork(Edit(step=0)).trace.fault
    mails = sum(path.endswith("mail") for path in server.paths)
    assert (mails, bool(fault)) == ((1, True) if server_is == "outside" else (2, False))
    assert fault is None or STOPPED in fault


def forced(act, world):
    """Fork a trial that made no call, so that it calls a tool which does `act`."""

    @tool
    def work() -> str:
        """Do the work."""
        act()
        return "ok"

    agent = create_agent(counted(lambda messages: "Done.")[0], [work])
    return Recorded(agent, REFUND, world=world).fork(reply(0, calls("work"))).trace


def empty(database):
    with closing(sqlite3.connect(database)) as db, db:
        db.execute("DELETE FROM orders")


OUTSIDE = {
    "write": lambda: Path("real/mail").write_text("sent"),
    "remove": lambda: Path("real/shop.db").unlink(),
    "rmtree": lambda: shutil.rmtree("real"),
    "move in": lambda: Path(tempfile.mkdtemp()).rename("real/new"),
    "the original database": lambda: empty("real/shop.db"),
    "process": lambda: subprocess.run(["touch", "real/mail"]),
    "shell": lambda: subprocess.run("touch real/mail > /dev/null", shell=True),
}


@pytest.mark.parametrize("act", OUTSIDE)
def test_a_forced_call_changes_nothing_outside_its_world(act, monkeypatch):
    for folder in ("real", "temporary"):
        Path(folder).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("temporary").absolute()))
    with closing(sqlite3.connect("real/shop.db")) as db, db:
        db.execute("CREATE TABLE orders AS SELECT 1 AS id")
    before = Path("real/shop.db").read_bytes()

    @contextmanager
    def world(case):
        with sqlite_copy("real/shop.db") as copy:
            yield World(copy.read, context={"db": copy.path, "prefix": "/", "note": ""})

    assert STOPPED in forced(OUTSIDE[act], world).fault
    assert {file.name: file.read_bytes() for file in Path("real").iterdir()} == {"shop.db": before}


@pytest.mark.parametrize("folder_is", ["created", "listed", "in the context"])
@pytest.mark.lengthy
def test_a_forced_call_may_change_its_worlds_files_and_temporary_ones(folder_is):
    folder = Path("work").absolute()
    if folder_is != "created":
        folder.mkdir()

    def world(case):
        if folder_is == "created":
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        read = (lambda: {"files": len([*folder.iterdir()])}) if folder_is == "listed" else dict
        return World(read, context={"folder": folder if folder_is == "in the context" else None})

    def act():
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile():
            Path(scratch, "draft").write_text("sent")
            shutil.copy(Path(scratch, "draft"), folder / "draft")
        (folder / "draft").rename(folder / "mail")
        subprocess.run(["touch", "made"], cwd=folder, stdout=subprocess.DEVNULL)
        sqlite3.connect(":memory:").close()

    assert forced(act, world).fault is None
    assert sorted(file.name for file in folder.iterdir()) == ["made", "mail"]


@pytest.mark.parametrize(("program", "runs"), [("echo", True), ("true", False)])
def test_a_forced_call_may_start_the_program_by_which_its_world_is_read(program, runs):
    def world(case):
        return World(lambda: {"said": subprocess.getoutput("echo hi")})

    assert (forced(lambda: subprocess.getoutput(program), world).fault is None) == runs


def test_a_tool_is_not_taken_to_delegate_because_another_members_call_has_its_id():
    made = [
        ToolCall(name="ask", id="1", result="ok"),
        ToolCall(name="refund", id="1", result="ok", member=1),
    ]
    trace = Trace(tool_calls=made, members=[Member(id=1, name="clerk", call_id="1", returned="ok")])
    assert handoff_tools(trace) == {"ask"}


def test_a_plain_function_that_serves_as_a_tool_is_not_run_again():
    ran = []
    model, _ = counted(lambda messages: request("refund", order="A1"))

    def run_it(state):
        ran.append(call := state["messages"][-1].tool_calls[0])
        return {"messages": [{"role": "tool", "content": "ok", "tool_call_id": call["id"]}]}

    agent = line(lambda state: {"messages": [model.invoke("?")]}, run_it, lambda _: say("Done."))
    assert "refund is no LangChain tool" in Recorded(agent, REFUND).fork(Edit(step=0)).trace.fault
    assert len(ran) == 1


def looking_up(results, answer=lambda messages: "refunded"):
    @tool
    def find() -> str:
        """Find it."""
        if isinstance(result := results(), Exception):
            raise result
        return result

    model, asked = counted(lambda m: answer(m) if m[1:] else request("find"))
    return create_agent(model, [find]), asked


@pytest.mark.parametrize("later", ["gone", KeyError("gone")])
def test_a_fork_whose_tool_gives_another_result_is_no_evidence(later):
    agent, asked = looking_up(iter(["here", later]).__next__)
    forked = Recorded(agent, REFUND, read_only=["find"]).fork(reply(1, "refunded"))
    assert f"{STRAYED}: find() returned" in forked.trace.fault
    assert (forked.verdict, len(asked)) == ("unscored", 2)


@pytest.mark.parametrize("times", [0, 2])
def test_a_fork_that_asks_its_model_more_or_less_often_is_no_evidence(times):
    asks = [1]
    model, asked = counted(lambda messages: "refunded")
    first = lambda _: say(str([model.invoke("?") for _ in range(asks[0])]))  # noqa: E731
    recorded = Recorded(line(first, lambda _: say(model.invoke("?").text)), REFUND)
    asks[0] = times
    assert STRAYED in recorded.fork(Edit(step=1)).trace.fault
    assert len(asked) == 2


def test_a_fork_that_retrieves_other_passages_is_no_evidence():
    shelf, (model, _) = Shelf(results={"q": ["Cats purr."]}), counted(lambda messages: "Done.")
    agent = line(lambda _: say(model.invoke(shelf.invoke("q")[0].page_content).text))
    recorded = Recorded(agent, REFUND)
    shelf.results["q"] = ["Dogs bark."]
    assert f'{STRAYED}: it retrieved "Dogs bark."' in recorded.fork(Edit(step=0)).trace.fault


@pytest.mark.parametrize("make", [lambda: str(uuid4()), lambda: f"sk-proj-{uuid4().hex}Ab9"])
def test_a_fresh_id_or_a_masked_secret_in_a_replayed_reply_is_that_of_the_fork(make):
    agent, _ = looking_up(make, lambda messages: f"It is {messages[-1].text}")
    forked = Recorded(agent, REFUND, read_only=["find"]).fork(Edit(step=1)).trace
    assert (forked.fault, forked.output) == (None, f"It is {forked.tool_calls[0].result}")
    assert "*" not in forked.output


def test_a_mask_is_never_given_to_the_agent():
    agent, _ = looking_up(lambda: f"sk-proj-{uuid4().hex}Ab9")
    assert "was masked" in Recorded(agent, REFUND).fork(Edit(step=1)).trace.fault


def test_the_suites_tapes_neither_answer_a_fork_nor_change(server):
    agent = openai_clerk(server, [noting_refund([])])
    recorded = Recorded(agent, REFUND, replay={"mode": "auto"})
    tape = Path("tapes/c.json").read_bytes()
    assert recorded.fork(Edit(step=0)).verdict == "pass"
    assert (len(server.requests), Path("tapes/c.json").read_bytes()) == (3, tape)
    with pytest.raises(UsageError, match=r"is a strict replay.*--replay auto"):
        Recorded(agent, REFUND, replay={"mode": "strict"}).fork(Edit(step=0))


def test_a_run_of_a_released_format_can_be_forked():
    shutil.copytree(ROOT / "tests/stored/format-2", "old")
    asks = next(result for result in load_run("old/run").results if result.case_id == "asks")
    forks = [Fork("asks", asks.trace, [reply(2, "It is cancelled.")])]
    plan = plan_forks(Suite.load(Path("old/suite.yaml")).plan(), forks)
    forked = run_sync(evaluate_trial(plan, plan.trials[0], None))
    assert (forked.verdict, forked.trace.outputs) == ("pass", ["Which order?", "It is cancelled."])


def test_an_ordinary_trace_stores_nothing_for_forks():
    stored = Recorded(clerk(ask("look", "A1")), CANCEL, world=shop).trace.model_dump()
    assert not stored.keys() & {"reply_details", "edits"}


@pytest.mark.parametrize("edit", [Edit(step=7), Edit(call=7), Edit(turn=0)])
def test_an_edit_of_what_the_trace_lacks_says_so(edit):
    assert "it lacks" in Recorded(clerk(), CANCEL, world=shop).fork(edit).trace.fault


@pytest.mark.parametrize("fields", [{}, {"result": "x"}, {"step": 0, "result": "x"}])
def test_an_edit_has_one_place(fields):
    with pytest.raises(ValueError, match="give `step` and `replies`"):
        Edit(**fields)
