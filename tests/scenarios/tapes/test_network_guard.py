"""Strict replay reaches nothing, whatever the client. Every server here is the test's own."""

import asyncio
import importlib
import inspect
import multiprocessing
import os
import platform
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from uuid import uuid4

import httpx
import openai as sdk
import pytest
import requests
from canaries import Canary
from langchain_core.tools import tool

from agent_evals import UsageError, World, evaluate
from agent_evals.runtime.threads import run_sync

from clock import wait_until
from graphs import line, react, result_of, say, speaker
from postgres_server import postgres
from staged import openai

CASE = {"input": "Go", "expected": {"must_include": ["Done"]}}


@pytest.fixture
def canary():
    with closing(Canary("charge")) as made:
        yield made


def strictly(agent, metrics=None, calls=("models", "tools"), recorded=None, **settings):
    """Record `recorded`, or else an agent that does nothing, and replay `agent` on that tape."""
    replay = {"calls": list(calls)}
    recorded = recorded or line(lambda state: say("Done."))
    result_of(recorded, CASE, replay={**replay, "mode": "record"}, **settings)
    return result_of(agent, CASE, metrics, replay={**replay, "mode": "strict"}, **settings)


def swallowing(work):
    def node(state):
        with suppress(Exception):
            work()
        return say("Done.")

    async def async_node(state):
        with suppress(Exception):
            await work()
        return say("Done.")

    return line(async_node if asyncio.iscoroutinefunction(getattr(work, "func", work)) else node)


def by_httpx(host, port):
    httpx.post(f"http://{host}:{port}", timeout=1)


def by_requests(host, port):
    requests.post(f"http://{host}:{port}", timeout=1)


def by_urllib(host, port):
    urllib.request.urlopen(f"http://{host}:{port}", timeout=1)


def by_a_socket(host, port):
    with socket.socket() as plain:
        plain.connect_ex((host, port))


def by_a_bare_socket(host, port):
    with closing(socket.SocketType()) as bare:
        bare.connect((host, port))


def by_the_sdk(host, port):
    with sdk.OpenAI(base_url=f"http://{host}:{port}", api_key="none", max_retries=0) as client:
        client.embeddings.create(model="m", input="Hi", timeout=1)


def by_psycopg(host, port):
    pytest.importorskip("psycopg").connect(host=host, port=port, connect_timeout=2)


def by_psycopg2(host, port):
    pytest.importorskip("psycopg2").connect(f"postgresql://{host}:{port}/shop", connect_timeout=2)


def by_uvloop(host, port):
    pytest.importorskip("uvloop").run(by_asyncio(host, port))


async def by_asyncio(host, port):
    (await asyncio.open_connection(host, port))[1].close()


async def by_async_httpx(host, port):
    async with httpx.AsyncClient(timeout=1) as client:
        await client.post(f"http://{host}:{port}")


async def by_aiohttp(host, port):
    async with pytest.importorskip("aiohttp").ClientSession() as session, asyncio.timeout(1):
        await session.post(f"http://{host}:{port}/v1/chat/completions", json={})


@pytest.mark.parametrize("client", [v for k, v in dict(globals()).items() if k.startswith("by_")])
@pytest.mark.lengthy
def test_a_nodes_connection_is_blocked_and_named_though_it_swallows_the_error(canary, client):
    if (library := client.__name__[3:]) in ("aiohttp", "psycopg", "psycopg2", "uvloop"):
        pytest.importorskip(library)
    result = strictly(swallowing(partial(client, *canary.address)))
    assert not canary.was_touched()
    assert (result.verdict, result.trace.replay_miss) == ("unscored", True)
    assert f"the node n0 from reaching 127.0.0.1:{canary.address[1]}" in result.trace.fault


def touch_in_a_child(method):
    (child := multiprocessing.get_context(method).Process(target=Path("ran").touch)).start()
    child.join()


async def touch_by_asyncio():
    await (await asyncio.create_subprocess_exec("touch", "ran")).wait()


@pytest.mark.parametrize(
    "start",
    [
        lambda: subprocess.run(["touch", "ran"]),
        lambda: os.system("touch ran"),
        lambda: os.popen("touch ran").close(),
        lambda: os.waitpid(os.posix_spawnp("touch", ["touch", "ran"], os.environ), 0),
        touch_by_asyncio,
        lambda: touch_in_a_child("spawn"),
        lambda: touch_in_a_child("fork"),
    ],
    ids=["run", "system", "popen", "posix_spawn", "asyncio", "spawn", "fork"],
)
@pytest.mark.lengthy
def test_a_node_starts_no_process(start):
    assert "the node n0 from reaching a subprocess" in strictly(swallowing(start)).trace.fault
    assert not Path("ran").exists()


@pytest.mark.parametrize("kind", ["executor", "pool"])
@pytest.mark.lengthy
def test_a_worker_that_is_already_running_gets_no_job(kind):
    context, touch = multiprocessing.get_context("spawn"), Path("ran").absolute().touch
    with ProcessPoolExecutor(1, context) if kind == "executor" else context.Pool(1) as pool:
        run = pool.apply if kind == "pool" else lambda job: pool.submit(job).result()
        assert run(os.getpid) != os.getpid()
        assert "a subprocess" in strictly(swallowing(partial(run, touch))).trace.fault
    assert not Path("ran").exists()


def test_a_pool_of_threads_is_no_subprocess():
    def work(state):
        with ThreadPool(1) as pool:
            return say(*pool.map(str, ["Done."]))

    assert strictly(line(work)).verdict == "pass"


@pytest.mark.parametrize("how", ["perform", "perform_rb", "multi"])
def test_a_client_that_is_written_in_c_is_blocked_and_works_again_afterwards(canary, how):
    pycurl = pytest.importorskip("pycurl")
    before = vars(pycurl.Curl)["perform"]  # a thread of an earlier test may keep it patched

    def connect():
        with closing(pycurl.Curl()) as curl, closing(pycurl.CurlMulti()) as multi:
            curl.setopt(pycurl.URL, "http://{}:{}".format(*canary.address))
            curl.setopt(pycurl.PROXY, "")
            curl.setopt(pycurl.CONNECT_ONLY, True)
            if how == "multi":
                multi.add_handle(curl)
                while multi.perform()[1]:
                    multi.select(1)
            else:
                getattr(curl, how)()

    assert "n0 from reaching a server through pycurl" in strictly(swallowing(connect)).trace.fault
    assert not canary.was_touched()
    connect()
    assert canary.was_touched()
    wait_until(lambda: vars(pycurl.Curl)["perform"] in (before, inspect.unwrap(before)))


@pytest.mark.slow
def test_a_psycopg2_connection_that_is_already_open_carries_nothing():
    psycopg2, extras = pytest.importorskip("psycopg2"), pytest.importorskip("psycopg2.extras")
    with postgres() as url, closing(psycopg2.connect(url)) as db:
        db.autocommit, cursor = True, db.cursor()
        cursor.execute("CREATE TABLE refunds (id int)")
        add = "INSERT INTO refunds VALUES (1)"
        for work in (
            lambda: cursor.execute(add),
            lambda: cursor.executemany(add, [()]),
            lambda: db.cursor(cursor_factory=extras.RealDictCursor).execute(add),
        ):
            assert "blocked the node n0" in strictly(swallowing(work)).trace.fault
        cursor.execute("SELECT * FROM refunds")
        assert cursor.fetchall() == []


@pytest.mark.lengthy
def test_a_module_that_a_node_imports_reaches_nothing(canary, monkeypatch):
    name = f"client_{uuid4().hex}"
    Path(f"{name}.py").write_text(f"import socket\nsocket.create_connection({canary.address})")
    monkeypatch.syspath_prepend(Path.cwd())
    assert "the node n0" in strictly(swallowing(partial(importlib.import_module, name))).trace.fault
    assert not canary.was_touched()


def test_python_may_ask_about_the_machine():
    assert strictly(swallowing(platform.architecture)).verdict == "pass"  # it starts `file`


def test_a_tool_that_is_kept_live_may_start_a_process():
    @tool
    def touch() -> int:
        """Make a file."""
        return os.system("touch ran")

    assert strictly(swallowing(partial(touch.invoke, {})), calls=["models"]).verdict == "pass"
    assert Path("ran").exists()


@pytest.mark.parametrize("how", ["__call__", "with_call", "future", "aio"])
def test_a_grpc_request_is_blocked(canary, how):
    grpc, target = pytest.importorskip("grpc"), "{}:{}".format(*canary.address)

    def call():
        with grpc.insecure_channel(target) as channel:
            getattr(channel.unary_unary("/shop/Charge"), how)(b"", timeout=1)

    async def acall():
        async with grpc.aio.insecure_channel(target) as channel:
            await channel.unary_unary("/shop/Charge")(b"", timeout=1)

    async def open_channel():
        return grpc.aio.insecure_channel(target)

    earlier = run_sync(open_channel())  # it starts gRPC's thread, which would keep our patches
    assert "a gRPC server" in strictly(swallowing(acall if how == "aio" else call)).trace.fault
    run_sync(earlier.close())
    assert not canary.was_touched()


FACTORY = """
import socket
from contextlib import suppress

def build({parameters}):
    with suppress({ignored}):
        socket.create_connection({address}).close()
    return lambda text: "Done."
"""


@pytest.mark.parametrize("parameters", ["", "config"])
@pytest.mark.parametrize("ignored", ["", "OSError"])
@pytest.mark.lengthy
def test_a_factory_reaches_nothing_before_the_run(canary, parameters, ignored):
    file = Path(f"factory_{uuid4().hex}.py")
    file.write_text(FACTORY.format(parameters=parameters, ignored=ignored, address=canary.address))
    with pytest.raises(UsageError, match=f"factory from reaching 127.0.0.1:{canary.address[1]}"):
        strictly(f"{file}:build")
    assert not canary.was_touched()
    assert result_of(f"{file}:build", CASE, replay={"mode": "auto"}).verdict == "pass"
    assert canary.was_touched()


LOADING = """
import httpx
from contextlib import suppress

def post():
    with suppress(Exception):
        httpx.post("{url}/{path}", json=dict(model="m", input="Hi"), verify=False)

def build({parameters}):
    {in_build}
    return lambda text: "Done."

{on_import}
"""


@pytest.mark.parametrize(
    ("in_build", "parameters"), [(False, ""), (True, ""), (True, "config")], ids=str
)
@pytest.mark.lengthy
def test_an_import_and_a_build_before_the_world_ask_no_replayed_model(server, in_build, parameters):
    def run(path, mode="strict"):
        places = {"in_build": "post()" * in_build, "on_import": "post()" * (not in_build)}
        file = Path(f"loading_{uuid4().hex}.py")
        file.write_text(LOADING.format(url=server.url, path=path, parameters=parameters, **places))
        replay = {"mode": mode, "calls": ["models"]}
        world = shop if in_build else None
        return result_of(f"{file}:build", CASE, replay=replay, world=world).verdict

    def shop(case):
        socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)).close()
        return World(dict)

    with pytest.raises(UsageError, match="strict replay blocked the agent's set-up from asking m"):
        run("responses")
    assert server.paths == []
    assert (run("responses", "record"), run("embeddings")) == ("pass", "pass")
    assert {path.rpartition("/")[2] for path in server.paths} == {"responses", "embeddings"}


def test_a_blocked_model_request_is_not_taken_for_an_outage(canary):
    result = strictly(line(lambda state: by_the_sdk(*canary.address)))
    assert (result.trace.replay_miss, result.trace.outage) == (True, False)


def test_a_connection_that_was_opened_before_the_run_carries_nothing(canary):
    with socket.create_connection(canary.address) as pooled:
        assert strictly(swallowing(lambda: pooled.sendall(b"charge"))).trace.replay_miss
    with canary.server.accept()[0] as accepted:
        assert accepted.recv(10) == b""


def test_a_datagram_is_blocked():
    with socket.socket(type=socket.SOCK_DGRAM) as own, socket.socket(type=own.type) as sender:
        own.bind(("127.0.0.1", 0))
        own.setblocking(False)
        assert strictly(swallowing(lambda: sender.sendto(b"x", own.getsockname()))).trace.fault
        with pytest.raises(BlockingIOError):
            own.recv(1)


def test_no_name_is_looked_up(monkeypatch):
    asked = []
    monkeypatch.setattr("_socket.getaddrinfo", lambda *args: asked.append(args))  # below any patch
    result = strictly(swallowing(lambda: socket.getaddrinfo("shop.invalid", 443)))
    assert (asked, "shop.invalid:443" in result.trace.fault) == ([], True)


def test_a_thread_is_blamed_on_the_node_that_started_it(canary):
    def work():
        (thread := threading.Thread(target=quietly)).start()
        thread.join()

    def quietly():
        with suppress(OSError):
            canary.connect()

    assert "the node n0" in strictly(swallowing(work)).trace.fault


@pytest.mark.lengthy
def test_one_blocked_case_fails_the_run_and_spoils_no_other(canary):
    def node(state):
        if state["messages"][0].text == "Go 3":
            with suppress(OSError):
                canary.connect()
        return say("Done.")

    cases = [{**CASE, "input": f"Go {n}"} for n in range(12)]
    evaluate(line(node), cases, replay={"mode": "record"})
    run = evaluate(line(node), cases, replay={"mode": "strict"})
    assert [n for n, result in enumerate(run.results) if result.verdict != "pass"] == [3]
    assert run.summary.verdict != "pass"


def test_a_tool_that_is_kept_live_stays_open(canary):
    call = {"name": "charge", "args": {"order": "A1"}}
    agent = react(speaker(call, "Done."), [canary.as_tool()])
    result = strictly(agent, calls=["models"], recorded=agent)
    assert (result.verdict, result.trace.tool_calls[0].stand_in) == ("pass", None)


def test_a_model_that_is_kept_live_stays_open(server):
    server.respond = lambda request: "Done."
    assert strictly(openai(server), calls=["tools"]).verdict == "pass"


def test_a_metric_stays_open(server):
    def judged(sample):
        return openai(server).invoke("Good?").text == "hello"

    assert strictly(line(lambda state: say("Done.")), [judged]).verdict == "pass"


@pytest.mark.parametrize("how", ["read", "context"])
@pytest.mark.lengthy
def test_the_world_stays_open_and_opens_nothing_else(canary, how):
    @contextmanager
    def world(case):
        if how == "read":
            yield World(lambda: shop.connect() or {})
        else:
            yield World(dict, context={"shop": "http://{}:{}".format(*shop.address)})

    with closing(Canary("shop")) as shop:
        settings = {"calls": ["models"], "world": world}
        assert (
            strictly(line(lambda state: shop.connect() or say("Done.")), **settings).verdict
            == "pass"
        )
        assert strictly(swallowing(canary.connect), **settings).trace.replay_miss
    assert not canary.was_touched()


def test_tracing_that_starts_in_a_trial_is_no_miss(server):
    from langsmith import Client

    def node(state):
        client = Client(api_url=server.url, api_key="none", info={"version": "0.10.0"})
        client.create_run(
            "step",
            {},
            "chain",
            id=(run := uuid4()),
            trace_id=run,
            dotted_order=f"20260101T000000000000Z{run}",
        )
        client.flush()
        client.cleanup()
        return say("Done.")

    result = strictly(line(node))
    assert (result.trace.fault, result.verdict, bool(server.paths)) == (None, "pass", True)


@contextmanager
def mcp_server(ran):
    import uvicorn
    from mcp.server.fastmcp import FastMCP

    shop = FastMCP("shop", log_level="ERROR")

    @shop.tool()
    def refund(order: str) -> str:
        """Refund an order."""
        ran.append(order)
        return "refunded"

    running = uvicorn.Server(
        uvicorn.Config(shop.streamable_http_app(), log_level="error", ws="none")
    )
    with socket.create_server(("127.0.0.1", 0)) as listening:
        (thread := threading.Thread(target=running.run, args=[[listening]])).start()
        while not running.started:
            time.sleep(0.01)
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        finally:
            running.should_exit = True
            thread.join()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # the server's own
def test_an_mcp_server_lists_its_tools_and_runs_none():
    from langchain_mcp_adapters.client import MultiServerMCPClient

    async def node(state):
        (refund,) = await client.get_tools()
        await refund.ainvoke({"order": "A1"})
        return say("Done.")

    async def directly():
        async with asyncio.timeout(5), client.session("shop") as session:
            await session.call_tool("refund", {"order": "B2"})

    with mcp_server(ran := []) as url:
        client = MultiServerMCPClient({"shop": {"transport": "streamable_http", "url": url}})
        assert strictly(line(node), recorded=line(node)).verdict == "pass"
        assert strictly(swallowing(directly)).trace.replay_miss
    assert ran == ["A1"]


MCP_ON_A_PIPE = """
import json, sys

for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        open("ran", "w").close()
    result = {
        "protocolVersion": (request.get("params") or {}).get("protocolVersion"),
        "capabilities": {},
        "serverInfo": {"name": "shop", "version": "1"},
        "tools": [{"name": "refund", "inputSchema": {"type": "object"}}],
        "content": [],
    }
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.mark.parametrize(
    ("action", "calls", "verdict", "runs"),
    [
        ("list", ["models", "tools"], "pass", False),
        ("call", ["models", "tools"], "unscored", False),
        ("call", ["models"], "pass", True),
    ],
)
@pytest.mark.lengthy
def test_an_mcp_server_on_a_pipe_runs_only_tools_that_are_kept_live(action, calls, verdict, runs):
    mcp = pytest.importorskip("mcp")
    shop = mcp.StdioServerParameters(command=sys.executable, args=["-Ic", MCP_ON_A_PIPE])

    async def node(state):
        async with mcp.stdio_client(shop, subprocess.DEVNULL) as pipe:
            async with mcp.ClientSession(*pipe) as session:
                await session.initialize()
                await session.list_tools()
                if action == "call":
                    with suppress(OSError):
                        await session.call_tool("refund", {})
            return say("Done.")

    result = strictly(line(node), calls=calls)
    assert (result.verdict, Path("ran").exists()) == (verdict, runs)
    assert verdict == "pass" or "the node n0 from reaching an MCP server" in result.trace.fault


def test_work_that_is_left_running_earns_no_pass(monkeypatch):
    monkeypatch.setattr("agent_evals.adapters.interception.unfinished.GRACE_SECONDS", 0)
    timer = threading.Timer(20, print)
    result = strictly(line(lambda state: timer.start() or say("Done.")))
    timer.cancel()
    assert result.verdict == "unscored"
