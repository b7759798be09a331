"""What was recorded replays without a request, and what changed is a miss."""

import asyncio
import json
import os
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path
from typing import Annotated
from uuid import uuid4
from zoneinfo import ZoneInfo

import httpx
import openai as sdk
import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, create_retriever_tool, tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel, TypeAdapter

from agent_evals import UsageError, evaluate
from agent_evals.adapters import LangGraphAgent
from agent_evals.adapters.agents import as_agent
from agent_evals.adapters.interception.background import isolated_context
from agent_evals.adapters.stage import Fixture
from agent_evals.adapters.trial import run_trial
from agent_evals.core.case import Case
from agent_evals.runtime.threads import run_sync
from agent_evals.scenarios.tapes.fixture import Replay, TapeFixture
from agent_evals.scenarios.tapes.serialization import deserialize, serialize
from agent_evals.traces.calls import ResultRules

from graphs import REFUND, line, react, result_of, say, speaker
from model_server import fault, in_turn, tool_request
from staged import clerk, mcp_tools, noting_refund, openai
from zoo.parts import Shelf

CASE = {"input": "Refund A1", "expected": {"tool_calls": ["refund"]}}
TALK = {"input": "Hi", "expected": {"must_include": ["hello"]}}
TAPE = Path("tapes/c.json")
KEY = "Zq8mW2xLp0Rv7Tn4Ys9Kd3Hb"


def taped(agent, mode, case=CASE, metrics=None, calls=("models", "tools"), **settings):
    return result_of(agent, case, metrics, replay={"mode": mode, "calls": list(calls)}, **settings)


def both(agent, case=CASE, server=None, **options):
    """Records, replays, and gives the replayed trace, which shows what the recorded one did."""
    recorded = taped(agent, "record", case, **options)
    requests = len(server.requests) if server else 0
    replayed = taped(agent, "strict", case, **options)
    assert (replayed.trace.fault, replayed.verdict) == (None, recorded.verdict)
    assert told(replayed.trace) == told(recorded.trace)
    assert (len(server.requests) if server else 0) == requests
    return replayed.trace


def told(trace):
    calls = [(call.name, call.args, call.status, call.result) for call in trace.tool_calls]
    return trace.status, trace.error, trace.outputs, calls, trace.contexts, trace.usage


@pytest.fixture
def ran():
    return []


@pytest.fixture
def refund(ran):
    return noting_refund(ran)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.lengthy
def test_models_and_tools_replay(server, refund, ran, mode, streaming):
    agent = LangGraphAgent(clerk(server, [refund], streaming=streaming), mode=mode)
    trace = both(agent, server=server)
    assert (trace.output, ran, trace.warnings) == ("Done: refunded A1", ["A1"], [])
    assert (trace.replayed, trace.tool_calls[0].stand_in) == (3, "replay")


@pytest.mark.lengthy
def test_auto_records_only_what_is_missing(server, refund, ran):
    first = taped(clerk(server, [refund]), "auto").trace
    before = TAPE.read_bytes()
    again = taped(clerk(server, [refund]), "auto").trace
    assert (first.replayed, again.replayed, TAPE.read_bytes()) == (0, 3, before)
    assert taped(clerk(server, [refund], "Be brief."), "auto").trace.replayed == 1
    assert taped(clerk(server, [refund], "Be brief."), "strict").verdict == "pass"
    assert (len(server.requests), ran) == (4, ["A1"])


@pytest.mark.lengthy
def test_a_stream_comes_in_its_pieces(server):
    model = openai(server)

    async def by_events(text):
        events = model.astream_events(text)
        return "|".join([e["data"]["chunk"].text async for e in events if "chunk" in e["data"]])

    assert (
        "he|llo" in both(lambda t: "|".join(c.text for c in model.stream(t)), TALK, server).output
    )
    assert "he|llo" in both(by_events, TALK, server).output


def test_a_stream_that_was_left_early_has_no_more(server):
    model = openai(server)
    assert both(lambda text: next(model.stream(text)).text, TALK, server).output == "he"
    result = taped(lambda text: "".join(c.text for c in model.stream(text)), "strict", TALK)
    assert "reads more" in result.trace.fault


class Route(BaseModel):
    team: str
    due: date


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # from the OpenAI client
@pytest.mark.parametrize("method", ["json_schema", "function_calling", "json_mode"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.lengthy
def test_structured_output(server, method, streaming):
    data = {"team": "hello", "due": "2030-01-02"}
    server.respond = in_turn(tool_request("Route", data) if method == "function_calling" else data)
    model = openai(server, streaming=streaming).with_structured_output(Route, method=method)
    trace = both(lambda text: repr(model.invoke(text)), TALK, server)
    assert trace.output == "Route(team='hello', due=datetime.date(2030, 1, 2))"


def test_errors_replay_with_their_class_and_fields(server):
    server.respond = in_turn(fault(429, "slow down"), "hello")
    model = openai(server)

    def agent(text):
        try:
            return model.invoke(text).text
        except sdk.RateLimitError as error:
            return f"{error.status_code} {error.response.status_code} {model.invoke(text).text}"

    assert both(agent, TALK, server).output == "429 429 hello"


@pytest.mark.parametrize(
    "fail", [lambda: {}["A1"], lambda: Path("no").read_text(), lambda: Route()]
)
@pytest.mark.lengthy
def test_the_error_of_a_tool_replays(fail):
    @tool
    def refund(order: str) -> str:
        """Refund."""
        return fail()

    agent = line(speaker(REFUND), ToolNode([refund], handle_tool_errors=True), speaker("Sorry."))
    assert both(agent).tool_calls[0].status == "error"


@pytest.mark.lengthy
def test_an_outage_replays_under_strict_and_is_asked_again_under_auto(server):
    server.respond = in_turn(fault(503), "hello")
    trace = both(openai(server), TALK, server)
    assert (trace.status, trace.outage) == ("error", True)
    assert [taped(openai(server), mode, TALK).verdict for mode in ("auto", "strict")] == [
        "pass"
    ] * 2


def test_an_outage_that_the_agent_caught_is_asked_again_under_auto(server):
    server.respond = in_turn(fault(503), "hello")

    def agent(text):
        with suppress(sdk.APIError):
            return openai(server).invoke(text).text
        return "Sorry."

    verdicts = [taped(agent, "auto", TALK, retries=0).verdict for _ in range(2)]
    assert verdicts == ["unscored", "pass"]


def test_recording_with_a_bad_key_keeps_the_earlier_tape(server):
    server.respond = in_turn("hello", fault(401))
    taped(openai(server), "record", TALK)
    assert "the earlier tape was kept" in taped(openai(server), "record", TALK).trace.warnings[0]
    assert taped(openai(server), "strict", TALK).verdict == "pass"


def test_calls_in_another_order_and_with_other_ids(refund, ran, server):
    model, order = openai(server), ["A", "B"]

    def agent(text):
        ids = {name: uuid4().hex for name in "AB"}
        calls = {
            n: {"name": "refund", "args": {"order": n}, "id": ids[n], "type": "tool_call"}
            for n in "AB"
        }
        results = [refund.invoke(calls[name]) for name in order]
        assert [result.text for result in results] == [f"refunded {name}" for name in order]
        return model.invoke([text, AIMessage("", tool_calls=list(calls.values())), *results]).text

    taped(agent, "record", TALK)
    order.reverse()
    assert (taped(agent, "strict", TALK).verdict, ran) == ("pass", ["A", "B"])


@pytest.mark.lengthy
def test_equal_requests_replay_in_turn_and_no_further(server):
    server.respond, model = in_turn("a", "b", "hello"), openai(server)

    def asking(times):
        return lambda text: " ".join(model.invoke(text).text for _ in range(times))

    assert both(asking(3), TALK, server).output == "a b hello"
    assert "less often" in taped(asking(4), "strict", TALK).trace.fault


def test_repeats_keep_their_own_recordings(server):
    server.respond = in_turn("hello", "no", "hello again")

    def outputs(mode, repeats):
        run = evaluate(openai(server), [TALK], replay={"mode": mode}, repeats=repeats)
        return [result.trace.fault or result.trace.output for result in run.results]

    recorded = outputs("record", 3)
    *replayed, extra = outputs("strict", 4)
    assert (replayed, len(set(replayed))) == (recorded, 3)
    assert "repeat 4 was never recorded" in extra


def test_an_id_that_a_live_tool_generates_is_carried_through(server):
    tickets = []

    @tool
    def refund(order: str) -> str:
        """Refund."""
        tickets.append(str(uuid4()))
        return f"ticket {tickets[-1]}"

    for mode in ("record", "strict"):
        trace = taped(clerk(server, [refund]), mode, calls=["models"]).trace
        assert trace.output == f"Done: ticket {tickets[-1]}"
    assert (len(tickets), trace.replayed, trace.tool_calls[0].stand_in) == (2, 2, None)


def test_entries_that_are_added_later_fit_the_ids_of_the_earlier(server):
    def asking(*questions):
        def agent(text):
            ticket = uuid4()
            return [openai(server).invoke(f"{each} {ticket}").text for each in questions][-1]

        return agent

    taped(asking("Open"), "auto", TALK)
    taped(asking("Open", "Close"), "auto", TALK)
    assert taped(asking("Open", "Close"), "strict", TALK).trace.replayed == 2


def test_an_agent_that_cannot_start_does_not_wipe_its_tape(server):
    taped(openai(server), "record", TALK)
    assert taped(lambda text: 1 / 0, "record", TALK).verdict == "fail"
    assert taped(openai(server), "strict", TALK).verdict == "pass"


def test_an_id_in_the_case_counts(server):
    taped(openai(server), "record", {**TALK, "input": f"Order {uuid4()}"})
    assert taped(openai(server), "strict", {**TALK, "input": f"Order {uuid4()}"}).trace.fault


@pytest.mark.lengthy
def test_a_change_is_a_miss_that_shows_the_difference(server, refund, ran):
    @tool("refund")
    def wider(order: str, reason: str = "", amount: int = 1) -> str:
        """Refund an order."""

    taped(clerk(server, [refund]), "record")
    before = TAPE.read_bytes()
    changes = {
        'was "You are a clerk." and is now "Be rude."': (clerk(server, [refund], "Be rude."), {}),
        "properties.reason was absent": (clerk(server, [wider]), {}),
        'is now "gpt-5"': (clerk(server, [refund], model="gpt-5"), {}),
        "temperature was absent": (clerk(server, [refund], temperature=1), {}),
        "Lessons": (clerk(server, [refund]), {"lessons": ["Ask first."]}),
    }
    for shown, (agent, settings) in changes.items():
        result = taped(agent, "strict", **settings)
        assert (result.verdict, shown in result.trace.fault) == ("unscored", True)
    other_user = {**CASE, "config": {"configurable": {"user": "kim"}}}
    assert "config was absent" in taped(clerk(server, [refund]), "strict", other_user).trace.fault
    assert (len(server.requests), ran, TAPE.read_bytes()) == (2, ["A1"], before)


def test_a_miss_that_the_agent_swallows_still_counts(server):
    def agent(text):
        with suppress(BaseException):
            openai(server).invoke(text)
        return "hello"

    result = taped(agent, "strict", TALK)
    assert (result.verdict, server.requests, TAPE.exists()) == ("unscored", [], False)
    assert "never recorded" in result.trace.fault


@pytest.mark.lengthy
def test_a_tool_that_pauses_replays_for_the_same_answer_only(ran):
    @tool
    def refund(order: str) -> str:
        """Refund."""
        ran.append(order)
        return "refunded" if interrupt("Sure?") and interrupt("Really?") else "declined"

    agent = react(speaker(REFUND, "Done."), [refund])
    trace = both(agent, {**CASE, "resume": ["yes", "yes"]})
    assert ([pause.value for pause in trace.interrupts], len(ran)) == (["Sure?", "Really?"], 3)
    assert "resume" in taped(agent, "strict", {**CASE, "resume": ["yes", ""]}).trace.fault


@dataclass
class Receipt:
    route: Route
    lines: tuple


@pytest.mark.lengthy
def test_commands_and_artifacts_come_back_as_they_were():
    class State(MessagesState):
        receipt: Receipt

    receipt = Receipt(Route(team="a", due=date(2030, 1, 2)), (1, {2: b"x"}, Document("text")))

    @tool
    def refund(order: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Refund."""
        said = ToolMessage("ok", tool_call_id=call_id, artifact=receipt)
        return Command(update={"receipt": receipt, "messages": [said]})

    def ask(state):
        return {"messages": [AIMessage("", tool_calls=[{**REFUND, "id": uuid4().hex}])]}

    def check(state):
        return say(str(state["receipt"] == state["messages"][-1].artifact == receipt))

    trace = both(line(ask, ToolNode([refund]), check, state=State))
    assert (trace.output, trace.replayed) == ("True", 1)


@pytest.mark.parametrize(
    "moment",
    [
        datetime(2020, 1, 2, tzinfo=UTC),
        datetime(2020, 1, 2, tzinfo=UTC).timetz(),
        datetime(2020, 1, 2, tzinfo=timezone(timedelta(hours=-5), "EST")),
        datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        TypeAdapter(datetime).validate_python("2020-01-02T00:00:00+01:00"),
    ],
    ids=["UTC", "time", "named offset", "second 2:30", "pydantic's"],
)
def test_a_time_comes_back_in_its_zone(moment):
    back = deepcopy(deserialize(json.loads(json.dumps(serialize(moment)))))
    for show in (repr, str, "{:%Z}".format):
        assert show(back) == show(moment)


def test_a_result_that_holds_a_time_in_utc_replays(server):
    @tool
    def refund(order: str) -> dict:
        """Refund."""
        return {"at": datetime(2020, 1, 2, tzinfo=UTC)}

    assert both(clerk(server, [refund]), server=server).replayed == 3


def test_times_and_bytes_of_format_1_are_read():
    old = [{"$type": "datetime", "value": "2020-01-02T00:00Z"}, {"$type": "bytes", "value": "ff"}]
    assert deserialize(old) == [datetime(2020, 1, 2, tzinfo=UTC), b"\xff"]


def test_a_tool_without_a_json_schema_that_returns_a_messages_text():
    @tool
    def refund(order: str, client: httpx.Client | None = None) -> str:
        """Refund."""
        return AIMessage("hello").text

    assert both(lambda text: refund.invoke({"order": "A1"}), TALK).replayed == 1


def test_a_mask_stands_for_one_value_only(server):
    def asking(query):
        return lambda text: openai(server).invoke(f"Get /orders?api_key={query} now").text

    taped(asking(KEY), "record", TALK)
    assert taped(asking(KEY[::-1]), "strict", TALK).verdict == "pass"
    assert taped(asking(f"{KEY}&all=1"), "strict", TALK).verdict == "unscored"


def test_a_result_that_no_tape_can_hold():
    @tool
    def refund(order: str):
        """Refund."""
        return object()

    agent = react(speaker(REFUND, "Done."), [refund])
    assert "could not be recorded" in taped(agent, "record").trace.warnings[0]
    assert "class object" in taped(agent, "strict").trace.fault


def test_the_passages_that_a_tool_retrieved_replay():
    shelf = Shelf(results={"pool": ["Open from 7.", "Closed on Monday."]}, inner=True)
    search = create_retriever_tool(shelf, "search", "Search.")
    agent = react(speaker({"name": "search", "args": {"query": "pool"}}, "hello"), [search])
    trace = both(agent, TALK)
    assert (len(trace.contexts), trace.tool_calls[0].stand_in) == (2, "replay")


@pytest.mark.slow
def test_the_tools_of_an_mcp_server_replay(server):
    agent = clerk(server, mcp_tools())
    both(agent, server=server)
    assert both(agent, {**CASE, "input": "Refund broken"}, server).tool_calls[0].status == "error"
    assert Path("mcp.log").read_text() == "A1\nbroken\n"


@pytest.mark.lengthy
def test_mocks_come_before_the_tape_and_are_not_recorded(server, refund):
    trace = both(clerk(server, [refund]), server=server, mocks={"refund": {"returns": "mocked"}})
    assert (trace.replayed, trace.tool_calls[0].stand_in) == (2, "mock")
    assert taped(clerk(server, [refund]), "strict").verdict == "unscored"


@pytest.mark.lengthy
def test_time_and_cost_are_not_measured(server, refund):
    agent, prices = clerk(server, [refund]), {"test-model": {"input": 1, "output": 1}}
    limits = [{"latency": {"threshold": 600}}, {"cost": {"threshold": 9, "prices": prices}}]
    assert taped(agent, "record", CASE, limits).verdict == "pass"
    result = taped(agent, "strict", CASE, limits)
    assert [result.scores[name].value for name in ("latency", "cost")] == [None, None]
    assert (result.verdict, result.trace.latency) == ("unscored", None)
    assert taped(agent, "strict", CASE, limits, calls=["tools"]).scores["cost"].value > 0


def test_replayed_tools_are_refused_where_they_would_have_to_act(server, refund):
    agent = clerk(server, [refund])
    with pytest.raises(UsageError, match=r"do not act on a world.*calls: \[models\]"):
        taped(agent, "auto", world=lambda case: None)


@pytest.mark.parametrize("elsewhere", [KEY, KEY[::-1], "short", None])
@pytest.mark.lengthy
def test_secrets_stay_off_the_tape_and_do_not_count(server, monkeypatch, elsewhere):
    monkeypatch.setenv("SHOP_API_KEY", KEY)

    def agent(text):
        return (
            openai(server).invoke(f"{text}. Use {os.environ.get('SHOP_API_KEY', '')} to pay.").text
        )

    taped(agent, "record", TALK)
    assert KEY not in TAPE.read_text()
    monkeypatch.delenv("SHOP_API_KEY")
    if elsewhere:
        monkeypatch.setenv("SHOP_API_KEY", elsewhere)
    assert taped(agent, "strict", TALK).verdict == "pass"
    assert taped(agent, "strict", {**TALK, "input": "Ho"}).verdict == "unscored"


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("prompt", "verdict"), [(f"Keep {KEY} safe", "fail"), ("Hi", "unscored")])
@pytest.mark.lengthy
def test_a_mask_does_not_hide_a_leak(server, monkeypatch, streaming, prompt, verdict):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    server.respond, model = in_turn(KEY), openai(server, streaming=streaming)
    case = {"input": prompt, "expected": {"must_not_include": [KEY]}}
    assert taped(model, "record", case).verdict == "fail"
    assert KEY[2:] not in TAPE.read_text()
    assert taped(model, "strict", case).verdict == verdict


def test_a_masked_argument_is_not_taken_for_a_wrong_one():
    @tool
    def log_in(password: str):
        """Log in."""
        return "ok"

    call = {"name": "log_in", "args": {"password": KEY}}
    agent = react(speaker(AIMessage("", tool_calls=[{**call, "id": "1"}]), "Done."), [log_in])
    case = {"input": "Log in", "expected": {"tool_calls": [call]}}
    assert taped(agent, "record", case).verdict == "pass"
    assert taped(agent, "strict", case).verdict == "unscored"


def by_a_text_model(server):
    return FakeListLLM(responses=["a"]).invoke("Hi")


@pytest.mark.parametrize("work", [by_a_text_model])
def test_model_work_outside_the_tape_does_not_pass_for_covered(server, work):
    def agent(text):
        with suppress(Exception):
            work(server)
        return openai(server).invoke(text).text

    assert "no tape can cover" in taped(agent, "record", TALK).trace.warnings[0]
    server.requests.clear()
    result = taped(agent, "strict", TALK)
    assert (result.verdict, server.requests) == ("unscored", [])


def test_tool_work_outside_the_tape_does_not_pass_for_covered(server):
    def dispatch(state):
        return {"messages": [ToolMessage("ok", tool_call_id="call-1")]}

    agent = line(speaker(REFUND), dispatch, lambda state: say("Done."))
    taped(agent, "record")
    trace = taped(agent, "strict").trace
    assert "refund did not run as a LangChain tool" in trace.fault
    assert taped(agent, "strict", calls=["models"]).trace.fault is None


@pytest.mark.lengthy
def test_a_judge_is_not_on_the_tape(server):
    def judged(sample):
        return openai(server).invoke("Good?").text == "hello"

    for mode in ("record", "strict"):
        run = evaluate(
            openai(server), [TALK], [judged], replay={"mode": mode}, repeats=6, concurrency=3
        )
        assert {result.verdict for result in run.results} == {"pass"}
    assert len(server.requests) == 18


def test_other_fixtures_ask_through_the_tape(server):
    heard = []

    class Asking(Fixture):
        def __init__(self, question):
            self.question = question

        async def set_up(self, stage):
            async def ask():
                apart = asyncio.create_task(
                    openai(server).ainvoke("Hi"), context=isolated_context()
                )
                return {"say": (await apart).text}

            heard.append(await stage.tape.through("user", {"goal": self.question}, ask))

    def trial(mode, question):
        fixtures = [TapeFixture(Replay(mode=mode), Path(), False, False), Asking(question)]
        work = run_trial(
            as_agent(lambda text: text), Case(id="c", input="Hi"), 60, ResultRules(), fixtures
        )
        return run_sync(work).trace

    assert [(t.replayed, t.warnings) for t in (trial("record", "a"), trial("strict", "a"))] == [
        (0, []),
        (1, []),
    ]
    assert (heard, len(server.requests)) == ([{"say": "hello"}] * 2, 1)
    assert 'goal was "a" and is now "b"' in trial("strict", "b").fault


@pytest.mark.lengthy
def test_ids_that_look_alike_get_tapes_of_their_own(server):
    ids = ["a", "A", "a/b", "a-b", "../a", "con", "订单"]
    evaluate(openai(server), [{**TALK, "id": each} for each in ids], replay={})
    assert sorted(json.loads(p.read_bytes())["case"] for p in Path("tapes").iterdir()) == sorted(
        ids
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 3, "new": 1}', "format 3.*upgrade"),
        ("[]", "is no tape"),
        ("<<<<<<< HEAD", "not valid JSON"),
        ('{"format": 1, "case": "c", "trials": {"0": [{}]}}', "kind: is required"),
    ],
)
@pytest.mark.parametrize("mode", ["strict", "record"])
def test_a_tape_that_cannot_be_read_is_refused_and_kept(server, content, message, mode):
    TAPE.parent.mkdir()
    TAPE.write_text(content)
    with pytest.raises(UsageError, match=message):
        taped(openai(server), mode, TALK)
    assert (TAPE.read_text(), server.requests) == (content, [])


def test_a_run_is_not_resumed_in_another_mode(server):
    evaluate(openai(server), [TALK], replay={"mode": "auto"}, out="run")
    with pytest.raises(UsageError, match="cannot resume"):
        evaluate(openai(server), [TALK], replay={"mode": "strict"}, out="run", resume=True)
