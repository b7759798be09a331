"""The life of a world: one for each trial, apart from all others, and always closed."""

import asyncio
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import pytest
from langchain_core.runnables import RunnableLambda

from agent_evals import UsageError, World, evaluate, evolve, load_run, sqlite_copy

from clock import TIMEOUT
from graphs import line, result_of, say
from helpers import COMMAND, cli, run_pytest, write_lines
from worlds import CANCELLED, ask, becoming, clerk, shop

UNCHANGED = {"input": "go", "expected": {"world": {}}}


def logged(kind, log):
    """Closes without a `finally`, as users write it."""

    @contextmanager
    def sync(case):
        log.append("open")
        data = {"seen": []}
        yield World(lambda: data, context={"data": data})
        log.append("close")

    @asynccontextmanager
    async def asynchronous(case):
        async def read():
            return data

        log.append("open")
        data = {"seen": []}
        yield World(read, context={"data": data})
        await asyncio.sleep(0)
        log.append("close")

    return sync if kind == "sync" else asynchronous


def signing(count):
    return [
        {"id": f"c{n}", "input": str(n), "expected": {"world": {"seen": [str(n)]}}}
        for n in range(count)
    ]


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.lengthy
def test_200_trials_at_concurrency_16_never_see_each_others_world(kind):
    log, together = [], threading.Barrier(16)

    def sign(state, runtime):
        runtime.context["data"]["seen"].append(text := state["messages"][-1].text)
        if int(text) < 8:
            together.wait(30)  # breaks unless 16 worlds are open at once
        return say("Done.")

    run = evaluate(line(sign), signing(100), world=logged(kind, log), repeats=2, concurrency=16)
    assert [r.verdict for r in run.results] == ["pass"] * 200
    assert (log.count("open"), log.count("close")) == (200, 200)


def test_the_trials_of_a_shared_world_run_one_at_a_time():
    data, log = {"seen": []}, []

    @contextmanager
    def world(case):
        log.append("open")
        data["seen"].clear()
        yield World(lambda: data)
        log.append("close")

    async def sign(text):
        data["seen"].append(text)
        await asyncio.sleep(0.002)
        return "Done."

    run = evaluate(sign, signing(20), world=world, concurrency=16)
    assert ({r.verdict for r in run.results}, log) == ({"pass"}, ["open", "close"] * 20)


def crash(text, context):
    context["data"]["seen"].append("half")
    raise RuntimeError("boom")


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("status", ["error", "timeout"])
def test_a_world_is_closed_after_a_crash_and_a_timeout(kind, status, clock):
    async def hang(text, context):
        await clock.hang()

    agent, log = crash if status == "error" else hang, []
    result = result_of(agent, UNCHANGED, world=logged(kind, log), timeout=TIMEOUT)
    assert (result.trace.status, result.verdict, log) == (status, "fail", ["open", "close"])
    assert len(result.trace.changes) == (status == "error")


INTERRUPTED = """
import asyncio, time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from agent_evals import World
from agent_evals.runtime import threads

threads.CLOSING_SECONDS = 25  # a busy machine may add much to the pauses below

def agent(text, context):
    Path(f"running-{text}").touch()
    time.sleep(60 if text != "2" else 0)

def pauses(case):
    # Of four trials, one is being set up and one is being closed when the signal comes.
    return 2 * (case.id == "c3"), 2 if case.id == "c2" else 0.1 * int(case.input)

@contextmanager
def sync(case):
    Path(f"open-{case.id}").touch()
    time.sleep(pauses(case)[0])
    yield World(dict, context={"a": 1})
    time.sleep(pauses(case)[1])
    Path(f"open-{case.id}").unlink()

@asynccontextmanager
async def asynchronous(case):
    Path(f"open-{case.id}").touch()
    await asyncio.sleep(pauses(case)[0])
    yield World(dict, context={"a": 1})
    await asyncio.sleep(pauses(case)[1])
    Path(f"open-{case.id}").unlink()
"""


@pytest.mark.parametrize("name", ["sync", "asynchronous"])
@pytest.mark.slow
def test_every_world_is_closed_after_ctrl_c(name):
    Path("env.py").write_text(INTERRUPTED)
    write_lines("cases.jsonl", signing(4))
    Path("suite.yaml").write_text(
        f"agent: env.py:agent\nworld: env.py:{name}\ndataset: cases.jsonl"
    )
    with subprocess.Popen(
        [*COMMAND, "run"], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not (Path("open-c3").exists() and len([*Path().glob("running-*")]) >= 3):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert [*Path().glob("open-*")] == []


def failing(where):
    reads = []

    def at(place):
        if where == place:
            raise OSError("disk full")

    def read():
        reads.append(at("second read" if reads else "first read"))
        return {"object": {"a": object()}, "none": None}.get(where, {})

    @contextmanager
    def world(case):
        at("set-up")
        if where == "exit":
            sys.exit("disk full")
        yield {} if where == "no world" else World(read, agent=str.upper)
        at("close")

    return world


@pytest.mark.parametrize(
    ("where", "fault"),
    [
        ("set-up", "setting up the world failed"),
        ("exit", "SystemExit: disk full"),
        ("first read", "reading the world failed"),
        ("second read", "OSError: disk full"),
        ("close", "closing the world failed"),
        ("no world", "it gave dict, not a World"),
        ("object", "<class 'object'>"),
        ("none", "read() returned None"),
    ],
)
def test_a_world_that_fails_leaves_the_case_unscored(where, fault):
    result = result_of(None, UNCHANGED, world=failing(where))
    assert (result.verdict, fault in result.trace.fault) == ("unscored", True), result.trace.fault


def test_a_world_that_hangs_leaves_the_case_unscored_and_is_closed_if_it_returns(clock):
    go_on, closed = threading.Event(), threading.Event()

    @contextmanager
    def slow(case):
        clock.skip()
        go_on.wait(30)
        yield World(dict, agent=str.upper)
        closed.set()

    result = result_of(None, UNCHANGED, world=slow, timeout=TIMEOUT)
    assert result.trace.fault == f"setting up the world took more than {TIMEOUT} s"
    go_on.set()
    assert closed.wait(30)


def test_a_world_is_entered_read_and_closed_on_one_thread_and_its_variables_reach_the_agent():
    user = ContextVar("user")

    @contextmanager
    def world(case):
        token = user.set("kim")
        with closing(sqlite3.connect(":memory:")) as db:
            yield World(lambda: {"n": db.execute("SELECT 1").fetchall()})
        user.reset(token)

    result = result_of(lambda text: user.get(), UNCHANGED, world=world)
    assert (result.verdict, result.trace.output) == ("pass", "kim")


@dataclass
class Context:
    data: dict
    tone: str = "dry"


def by_context(state, runtime):
    runtime.context.data["tone"] = runtime.context.tone
    return say("Done.")


def by_config(given, config):
    config["configurable"]["data"]["tone"] = config["configurable"]["tone"]
    return say("Done.")


WARM = {"tone": "warm"}
GRAPH = line(by_context, context_schema=Context)


@pytest.mark.parametrize(
    ("agent", "hand", "of_case"),
    [
        (GRAPH, lambda data: {"context": {"data": data}}, {"context": WARM}),
        (GRAPH, lambda data: {"context": Context(data)}, {"context": WARM}),
        (GRAPH, lambda data: {"context": Context(data, "warm")}, {}),
        (lambda text, context: context.update(WARM) or "Done.", lambda data: {"context": data}, {}),
        *(
            (
                agent,
                lambda data: {"config": {"configurable": {"data": data}}},
                {"config": {"configurable": WARM}},
            )
            for agent in (by_config, line(by_config), RunnableLambda(by_config))
        ),
    ],
)
def test_what_a_world_hands_over_is_the_thing_itself_and_no_copy(agent, hand, of_case):
    def world(case):
        data = {"tone": None}
        return World(lambda: data, **hand(data))

    result = result_of(agent, {"input": "go", "expected": {"world": WARM}, **of_case}, world=world)
    assert result.verdict == "pass", (result.trace.error, result.scores)


def test_a_world_that_does_not_reach_the_agent_is_no_pass():
    assert "the agent takes none" in result_of(str.upper, UNCHANGED, world=shop).trace.fault
    assert "'shop'" in result_of(GRAPH, UNCHANGED, world=shop).trace.fault
    assert "names no agent" in result_of(None, UNCHANGED, world=shop).trace.fault


def test_a_world_may_change_what_it_is_given():
    given = {"world": {"orders": {"A1": {"status": "pending"}}}}
    case = {"input": "go", "given": given, "expected": {"world": CANCELLED}}
    run = evaluate(clerk(ask("cancel", "A1")), [case], world=shop, repeats=2, concurrency=1)
    assert [len(r.trace.changes) for r in run.results] == [1, 1]


def undecorated(case):
    yield World(dict)


@pytest.mark.parametrize(
    ("world", "message"),
    [
        (undecorated, "@contextmanager"),
        (lambda: None, "takes the case"),
        (World(dict), "takes the case"),
        ("missing.py:world", "there is no file"),
    ],
)
def test_what_is_no_world_function_is_refused(world, message):
    with pytest.raises(UsageError, match=message):
        result_of(str.upper, UNCHANGED, world=world)


def test_a_large_world_with_a_small_change_takes_little_disk():
    rows = [{"id": n, "text": "x" * 80} for n in range(20_000)]
    before = {"keyed": {str(row["id"]): row for row in rows}, "listed": rows}
    after = {"keyed": before["keyed"] | {"7": {"id": 7}}, "listed": [*rows[1:], {"id": -1}]}
    case = {"input": "go", "expected": {"world": {"keyed": {"8": {}}}}}
    run = evaluate(None, [case], world=becoming(before, after))
    assert [change.path for change in run.results[0].trace.changes] == ["keyed.7.text", "listed"]
    assert (run.path / "results.jsonl").stat().st_size < 4000


SHARED = """
import json, time
from contextlib import contextmanager
from pathlib import Path
from agent_evals import World
from parts import START

FILE = Path(__file__).with_name("shared.json")

def agent(text):
    time.sleep(0.05)
    FILE.write_text(json.dumps({"seen": [*json.loads(FILE.read_text())["seen"], text]}))
    return "Done."

@contextmanager
def world(case):
    FILE.write_text(START)
    yield World(lambda: json.loads(FILE.read_text()))
"""


def write_shared(count, more=""):
    Path("shared_env.py").write_text(SHARED)
    Path("parts.py").write_text("START = '{\"seen\": []}'\n")
    write_lines("cases.jsonl", signing(count))
    Path("suite.yaml").write_text(
        f"agent: shared_env.py:agent\nworld: shared_env.py:world\ndataset: cases.jsonl\n{more}"
    )


@pytest.mark.parametrize("named", [True, False])
def test_an_edit_to_the_worlds_code_stops_a_resume(named, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    module = f"resumed_{named}"
    Path(f"{module}_data.py").write_text("START = 1\n")
    Path(f"{module}.py").write_text(
        f"from agent_evals import World\nimport {module}_data\n"
        "def world(case):\n    return World(dict, agent=str.upper)\n"
    )
    world = f"{module}.py:world" if named else __import__(module).world
    evaluate(None, [UNCHANGED], world=world, out="out")
    assert (
        evaluate(None, [UNCHANGED], world=world, out="out", resume=True).summary.verdict == "pass"
    )
    Path(f"{module}_data.py").write_text("START = 2\n")
    with pytest.raises(UsageError, match=f"{module}_data.py"):
        evaluate(None, [UNCHANGED], world=world, out="out", resume=True)


@pytest.mark.slow
def test_shards_on_one_machine_take_turns_at_a_shared_world():
    write_shared(16)
    commands = [[*COMMAND, "run", "--shard", f"{n}/2", "--out", f"s{n}"] for n in (1, 2)]
    for process in [subprocess.Popen(command) for command in commands]:
        process.wait(120)
    assert [r.verdict for n in (1, 2) for r in load_run(f"s{n}").results] == ["pass"] * 16


@pytest.mark.slow
def test_rays_workers_take_turns_at_a_shared_world():
    write_shared(12, "executor: ray\nworkers: 2\n")
    done = cli("run", "--out", "out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [len(r.trace.changes) for r in load_run("out").results] == [1] * 12


@pytest.mark.slow
def test_under_pytest():
    write_shared(3)
    Path("pytest.ini").write_text("[pytest]\nagent_evals_suites = suite.yaml\n")
    done = run_pytest()
    assert (done.returncode, "3 of 3 passed" in done.stdout) == (0, True), done.stdout


def test_the_loop_gives_each_rollout_a_world():
    log = []

    def sign(state, runtime):
        runtime.context["data"]["seen"].append(state["messages"][-1].text)
        return say("Done.")

    outcome = evolve(line(sign), signing(12), world=logged("sync", log), observer=lambda *_: [])
    assert outcome.lessons == []
    assert log.count("open") == log.count("close") > 0


@pytest.fixture
def database():
    with closing(sqlite3.connect("a #1?.db", isolation_level=None)) as db:
        db.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE "order" (id INTEGER PRIMARY KEY AUTOINCREMENT, status TEXT, scan BLOB);
            CREATE TABLE lines (n INT, sku TEXT, amount REAL, PRIMARY KEY (sku, n)) WITHOUT ROWID;
            CREATE TABLE log (text TEXT);
            INSERT INTO "order" VALUES (1, 'pending', x'ff00');
            INSERT INTO lines VALUES (2, 'lamp', 1.5);
            INSERT INTO log VALUES ('made');
        """)
        yield "a #1?.db"  # still open, so all of this is in the write-ahead log


def test_a_sqlite_copy_is_read_by_table_and_key(database):
    rows = {"order": {1: {"status": "paid"}, 2: {}}, "lines": {"desk/1": {"amount": 2}}}
    with sqlite_copy(database, rows, as_lists=["log"]) as copy:
        assert copy.read() == {
            "order": {
                "1": {"id": 1, "status": "paid", "scan": b"\xff\x00"},
                "2": {"id": 2, "status": None, "scan": None},
            },
            "lines": {
                "desk/1": {"n": 1, "sku": "desk", "amount": 2.0},
                "lamp/2": {"n": 2, "sku": "lamp", "amount": 1.5},
            },
            "log": [{"text": "made"}],
        }
    assert not Path(copy.path).exists()
    with sqlite_copy(database) as copy:
        assert (len(copy.read()["order"]), copy.read()["log"]) == (1, {"1": {"text": "made"}})


def test_each_trial_has_its_own_sqlite_file(database):
    @contextmanager
    def world(case):
        with sqlite_copy(database) as copy:
            yield World(copy.read, context={"db": copy.path})

    def agent(text, context):
        with closing(sqlite3.connect(context["db"])) as db, db:
            db.execute("""UPDATE "order" SET status = status || '!', scan = x'fe'""")
        return "Done."

    expected = {"world": {"order": {1: {"status": "pending!", "scan": "fe"}}}}
    run = evaluate(agent, [{"input": "go", "expected": expected}], world=world, repeats=8)
    assert [r.verdict for r in run.results] == ["pass"] * 8


def test_what_sqlite_copy_refuses(database):
    with pytest.raises(FileNotFoundError), sqlite_copy("missing.db"):
        pass
    with pytest.raises(ValueError, match="mean 'order'"), sqlite_copy(database, {"orders": {}}):
        pass
    alike = {"lines": {"a/1": {"sku": "a/b", "n": "c"}, "a/2": {"sku": "a", "n": "b/c"}}}
    with pytest.raises(ValueError, match="read alike"), sqlite_copy(database, alike) as copy:
        copy.read()
