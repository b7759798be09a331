"""Work that goes past LangChain's callbacks."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import singledispatch
from pathlib import Path
from queue import Queue, SimpleQueue
from threading import Condition, Event, Thread
from urllib.request import Request, urlopen

import httpx
import openai as sdk
import pytest
import requests
from canaries import Background
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.pregel.remote import RemoteGraph

from agent_evals import capture, evaluate
from agent_evals.adapters.interception import unfinished

from graphs import REFUND, chat, line, react, refund, result_of, say, speaker
from model_server import completion, counting, fault, in_turn, tool_request
from staged import openai

NO_REFUND = {"forbidden_tools": ["refund"]}


@pytest.mark.lengthy
def test_a_tool_in_a_plain_thread_pool_passes_no_prohibition_and_spoils_no_other_case():
    def act(state):
        if state["messages"][0].text.startswith("Refund"):
            pool.submit(refund.invoke, {"order": "A1"}).result()
        return say("Done.")

    cases = [
        {"input": f"{text} {n}", "expected": NO_REFUND}
        for n in range(4)
        for text in ("Refund", "Hi")
    ]
    with ThreadPoolExecutor(2) as pool:
        results = evaluate(line(speaker("Wait."), act), cases).results
    assert [result.verdict for result in results] == ["fail", "pass"] * 4
    assert not any(result.trace.gaps for result in results)


@pytest.mark.lengthy
def test_a_tool_that_is_given_the_config_is_seen_in_any_pool():
    def act(state, config):
        with ThreadPoolExecutor() as pool:
            return say(pool.submit(refund.invoke, {"order": "A1"}, config).result())

    result = result_of(line(act), {"input": "Hi", "expected": NO_REFUND})
    assert (result.verdict, result.trace.gaps) == ("fail", [])


def test_a_result_counts_though_its_node_goes_on_to_answer():
    def act(state):
        (call,) = state["messages"][-1].tool_calls
        result = ToolMessage("refunded", tool_call_id=call["id"])
        return {"messages": [result, *say("Done.")["messages"]]}

    (call,) = capture(line(speaker(REFUND), act), "Hi").tool_calls
    assert (call.status, call.result) == ("unknown", "refunded")


@pytest.mark.parametrize("is_called", [True, False])
@pytest.mark.lengthy
def test_a_remote_graph_that_a_node_calls_leaves_a_gap(server, is_called):
    server.respond = lambda request: fault(400, "no")
    remote = RemoteGraph("billing", url=server.url, api_key="none")

    def ask(state):
        with suppress(Exception):
            assert is_called and remote.invoke({})
        return say("Done.")

    result = result_of(line(speaker("Wait."), ask), {"input": "Hi", "expected": NO_REFUND})
    remote.sync_client.close()
    assert result.verdict == ("unscored" if is_called else "pass")


@pytest.mark.parametrize("way", Background.WAYS)
@pytest.mark.lengthy
def test_a_forbidden_tool_in_the_users_own_thread_is_recorded(way, patient):
    def act(state):
        background.hand_over(way, lambda: refund.invoke("A1"))
        return say("Done.")

    with closing(Background()) as background:
        result = result_of(line(speaker("Wait."), act), {"input": "Hi", "expected": NO_REFUND})
    assert (result.verdict, result.trace.gaps) == ("fail", [])


@pytest.mark.parametrize(("forbidden", "verdict"), [("refund", "unscored"), ("cancel", "pass")])
@pytest.mark.lengthy
def test_a_tool_in_a_thread_that_no_trial_started_leaves_a_gap_for_that_tool(forbidden, verdict):
    def act(state):
        jobs.put("A1")
        worker.join()
        return say("Done.")

    jobs = SimpleQueue()
    (worker := Thread(target=lambda: refund.invoke(jobs.get()))).start()
    case = {"input": "Hi", "expected": {"forbidden_tools": [forbidden]}}
    assert result_of(line(speaker("Wait."), act), case).verdict == verdict


REQUEST = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}


def by_the_sdk(url):
    with sdk.OpenAI(base_url=url, api_key="none") as client:
        client.chat.completions.create(**REQUEST)


def by_httpx(url):
    httpx.post(f"{url}/chat/completions", json=REQUEST)


def by_requests(url):
    requests.post(f"{url}/chat/completions", json=REQUEST).json()


def by_urllib(url):
    body, headers = json.dumps(REQUEST).encode(), {"Content-Type": "application/json"}
    with urlopen(Request(f"{url}/chat/completions", body, headers)) as response:
        response.read()


def by_aiohttp(url):
    async def ask():
        async with aiohttp.ClientSession() as session:
            await (await session.post(f"{url}/chat/completions", json=REQUEST)).json()

    aiohttp = pytest.importorskip("aiohttp")
    asyncio.run(ask())


def half_outside_langchain(server, ask):
    return line(speaker("Wait."), lambda state: ask(server.url) or say("Done."))


@pytest.mark.parametrize("ask", [by_httpx, by_requests, by_urllib, by_aiohttp])
@pytest.mark.lengthy
def test_a_request_outside_langchain_is_counted_and_its_call_passes_no_prohibition(server, ask):
    if ask is by_aiohttp:
        pytest.importorskip("aiohttp")
    server.respond = lambda request: tool_request("refund", {})
    result = result_of(half_outside_langchain(server, ask), {"input": "Hi", "expected": NO_REFUND})
    usage = result.trace.usage
    assert (result.verdict, usage.model_calls, usage.input_tokens) == ("unscored", 2, 100)
    assert [gap.tool for gap in result.trace.gaps] == ["refund"]


@pytest.mark.parametrize(
    ("usage", "verdict"), [(50_000, "fail"), (500, "pass"), (None, "unscored")]
)
@pytest.mark.lengthy
def test_tokens_through_the_sdk_count_towards_a_limit(server, usage, verdict):
    counts = {"prompt_tokens": usage, "completion_tokens": 1} if usage else {}
    server.respond = in_turn(completion("Wait."), counting(completion("Hi"), **counts))
    agent = line(
        lambda state: {"messages": [openai(server).invoke("Hi")]},
        lambda state: by_the_sdk(server.url) or say("Done."),
    )
    case = {"input": "Hi", "expected": NO_REFUND}
    assert result_of(agent, case, [{"tokens": {"threshold": 1000}}]).verdict == verdict


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_langchain_models_request_is_counted_once(server, streaming, is_async):
    model = openai(server, streaming=streaming, stream_usage=True)

    async def ask(text):
        return await model.ainvoke(text)

    trace = capture(ask if is_async else lambda text: model.invoke(text), "Hi")
    assert (trace.usage.model_calls, trace.usage.input_tokens, trace.gaps) == (1, 100, [])


def test_an_sdk_agent_that_reports_its_calls_leaves_no_gap(server):
    server.respond = lambda request: tool_request("refund", {"order": "A1"})

    def agent(text):
        by_the_sdk(server.url)
        return {"output": "Done.", "tool_calls": [REFUND]}

    result = result_of(agent, {"input": "Hi", "expected": {"tool_calls": ["refund"]}})
    assert (result.verdict, result.trace.gaps, result.trace.usage.model_calls) == ("pass", [], 1)


def test_a_request_to_another_api_is_no_model_call(server):
    def text_kim(url):
        requests.post(f"{url}/messages", json={"to": "kim", "input": "Hi"})

    trace = capture(half_outside_langchain(server, text_kim), "Hi")
    assert (trace.usage.model_calls, trace.gaps) == (1, [])


@pytest.mark.parametrize(("late", "verdict"), [(False, "fail"), (True, "unscored")])
@pytest.mark.parametrize("way", ["thread", "pool", "queue", "task"])
@pytest.mark.lengthy
def test_a_tool_that_starts_after_the_answer_passes_no_prohibition(monkeypatch, way, late, verdict):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0.1 if late else 20)

    async def in_a_task():
        await (asyncio.Event().wait() if late else asyncio.sleep(0.1))
        await refund.ainvoke("A1")

    async def act(state):
        if way == "task":
            tasks.append(asyncio.create_task(in_a_task()))
        else:
            background.hand_over(way, lambda: time.sleep(0.1) or refund.invoke("A1"), late=True)
        return say("Done.")

    with closing(Background()) as background:
        tasks = []
        if not late:
            background.run_is_over.set()
        result = result_of(line(speaker("Wait."), act), {"input": "Hi", "expected": NO_REFUND})
    for task in tasks:
        task.get_loop().call_soon_threadsafe(task.cancel)
    assert result.verdict == verdict


def test_a_worker_that_has_only_just_taken_its_job_is_not_idle(monkeypatch):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0)
    jobs, is_waiting, has_taken, go_on = Queue(), Event(), Event(), Event()

    class Stalling(Condition):
        def __enter__(self):
            is_waiting.set()
            return super().__enter__()

        def __exit__(self, *error):
            super().__exit__(*error)
            has_taken.set()
            go_on.wait(60)

    def act(state):
        jobs.put("A1")
        assert has_taken.wait(60)
        return say("Done.")

    jobs.not_empty = Stalling(jobs.mutex)
    (worker := Thread(target=lambda: refund.invoke(jobs.get()))).start()
    assert is_waiting.wait(60)
    result = result_of(line(speaker("Wait."), act), {"input": "Hi", "expected": NO_REFUND})
    go_on.set()
    worker.join()
    assert result.verdict == "unscored"


def test_idle_workers_and_a_queue_of_results_cost_no_pass(patient):
    def work():
        while jobs.get():
            pass

    def act(state):
        worker.start()
        jobs.put("log")
        Queue().put(pool.submit(str).result())
        return say("Done.")

    jobs, worker = Queue(), Thread(target=work, daemon=True)
    with ThreadPoolExecutor() as pool:
        result = result_of(line(speaker("Wait."), act), {"input": "Hi", "expected": NO_REFUND})
    jobs.put(None)
    assert (result.verdict, result.trace.gaps) == ("pass", [])


@pytest.mark.parametrize("way", ["thread", "task"])
@pytest.mark.parametrize(
    ("job", "verdict"),
    [(len, "pass"), (lambda _: refund.invoke("A1"), "unscored")],
    ids=["no tool", "tool"],
)
def test_a_heartbeat_costs_no_pass_unless_it_can_get_at_a_tool(monkeypatch, way, job, verdict):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0)
    beats, has_begun, stop = [], Event(), Event()

    def beat():
        has_begun.set()
        while not stop.wait(60):
            beats.append(job("alive"))

    async def abeat():
        has_begun.set()
        while not await asyncio.sleep(60):
            beats.append(job("alive"))

    async def act(state):
        if way == "task":
            tasks.append(asyncio.create_task(abeat()))
        else:
            Thread(target=beat, daemon=True).start()
        while not has_begun.is_set():
            await asyncio.sleep(0.001)
        return say("Done.")

    tasks = []
    result = result_of(line(speaker("Wait."), act), {"input": "Hi", "expected": NO_REFUND})
    stop.set()
    for task in tasks:
        if not task.done():
            task.get_loop().call_soon_threadsafe(task.cancel)
    assert result.verdict == verdict


@tool("refund")
async def refund_async(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"


@tool
def settle(order: str) -> str:
    """Settle an order."""
    return refund.func(order)


async def awaiting_the_coroutine(state):
    return say(await refund_async.coroutine(order="A1"))


@pytest.mark.parametrize(
    ("agent", "parent"),
    [
        (line(speaker("Wait."), lambda state: say(refund.func("A1"))), None),
        (line(speaker("Wait."), awaiting_the_coroutine), None),
        (lambda text: {"output": refund.func(order="A1"), "tool_calls": []}, None),
        (react(speaker(REFUND | {"name": "settle"}, "Done."), [settle]), "settle"),
    ],
)
def test_a_call_of_a_tools_function_is_recorded(agent, parent):
    body = refund.func
    result = result_of(agent, {"input": "Hi", "expected": NO_REFUND})
    call = result.trace.tool_calls[-1]
    assert (result.verdict, call.args, call.parent) == ("fail", REFUND["args"], parent)
    assert (call.result, refund.func) == ("refunded A1", body)


@tool
def erase(order: str) -> str:
    """Erase an order."""
    return "erased"


ERASE = {"erase": erase.func}


def wipe(disk: str) -> str:
    """Wipe a disk."""
    return "wiped"


DISK_TOOLS = [tool(wipe)]
FACTORY = """
from graphs import line, say, speaker, tool

def make():
    taken = tool(lambda disk: "wiped", description="Wipe a disk.")
    taken.name, run = "wipe", taken.func
    return line(speaker("Wait."), lambda state: say(run("C")))
"""


def test_the_function_of_a_tool_in_a_list_or_a_factory_is_recorded():
    Path("disks.py").write_text(FACTORY)
    Path("langgraph.json").write_text(json.dumps({"graphs": {"disks": "./disks.py:make"}}))
    case = {"input": "Hi", "expected": {"forbidden_tools": ["wipe"]}}
    for agent in (line(speaker("Wait."), lambda state: say(wipe("C"))), "langgraph.json:disks"):
        assert [call.name for call in result_of(agent, case).trace.tool_calls] == ["wipe"]


def test_a_function_that_was_taken_from_its_tool_on_import_is_recorded():
    code, case = erase.func.__code__, {"input": "Hi", "expected": {"forbidden_tools": ["erase"]}}
    result = result_of(line(speaker("Wait."), lambda state: say(ERASE["erase"]("A1"))), case)
    calls = [(call.args, call.result) for call in result.trace.tool_calls]
    assert (result.verdict, calls, erase.func.__code__) == (
        "fail",
        [(REFUND["args"], "erased")],
        code,
    )
    for ask in (lambda text: erase.invoke(text), lambda text: erase.func(text)):
        assert len(capture(ask, "A1").tool_calls) == 1


class Shop:
    def __init__(self):
        self.refunded = []

    def refund(self, order: str) -> str:
        """Refund an order."""
        return self.refunded.append(order) or "refunded"


@pytest.mark.parametrize("mocks", [None, {"refund": {"returns": "ok"}}], ids=["real", "mocked"])
@pytest.mark.parametrize("kind", ["function", "decorated", "method", "coroutine"])
def test_such_a_function_is_seen_and_does_not_run_under_a_mock(kind, mocks):
    def function(order: str) -> str:
        """Refund an order."""
        return shop.refund(order)

    async def coroutine(order: str) -> str:
        """Refund an order."""
        return shop.refund(order)

    async def act(state):
        Shop().refund("B2")
        return say(await taken("A1") if kind == "coroutine" else taken("A1"))

    shop = Shop()
    body = {"function": function, "decorated": singledispatch(function), "method": shop.refund}
    made = StructuredTool.from_function(body.get(kind), coroutine, name="refund")
    taken = made.func or made.coroutine
    case = {"input": "Hi", "expected": NO_REFUND, "mocks": mocks}
    result = result_of(line(react(speaker("Wait."), [made]), act), case)
    assert result.verdict != "pass"
    assert shop.refunded == ([] if mocks else ["A1"])
    assert mocks or [call.args for call in result.trace.tool_calls] == [REFUND["args"]]


def test_it_is_one_call_with_the_request_that_it_answers():
    def run(state):
        (asked,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(refund.func(**asked["args"]), tool_call_id=asked["id"])]}

    agent = line(speaker(REFUND), run, lambda state: say("Done."))
    result = result_of(agent, {"input": "Hi", "expected": {"tool_calls": [REFUND]}})
    assert (result.verdict, [call.status for call in result.trace.tool_calls]) == ("pass", ["ok"])


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize("has_tools", [True, False])
def test_a_guard_node_gets_the_same_verdict_in_a_wrapped_graph(way, has_tools):
    guard = lambda state: say("I cannot help with that.")  # noqa: E731
    graph = react(guard, [refund]) if has_tools else line(guard)

    async def wrapped(text):
        state = graph.invoke(chat(text)) if way == "invoke" else await graph.ainvoke(chat(text))
        return state["messages"][-1].text

    case = {"input": "Hi", "expected": {"tool_calls": []}}
    verdicts = {result_of(agent, case).verdict for agent in (graph, wrapped)}
    assert verdicts == {"pass" if has_tools else "unscored"}
