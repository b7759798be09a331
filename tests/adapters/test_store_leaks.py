"""What one trial writes before its graph runs, deletes or overwrites decides no other's verdict."""

import asyncio
import sqlite3
import threading
from contextlib import closing, contextmanager, nullcontext
from copy import copy
from functools import cache
from uuid import uuid4

import pytest
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.memory import InMemoryStore

from agent_evals import World, evaluate
from agent_evals.adapters.kinds import early_writes, store_changes
from agent_evals.adapters.kinds.factories import FactoryAgent
from agent_evals.adapters.kinds.store_items import copied
from agent_evals.adapters.protocol import Options

from graphs import say

USER, ORDERS = ("user",), ("orders", "kim")


def graph_of(answer, **parts):
    builder = StateGraph(MessagesState).add_edge(START, "work")
    builder.add_node("work", lambda state: say(answer(get_store(), state["messages"][-1].text)))
    return builder.compile(**parts)


def agent_of(opened, answer, before=lambda store, text: None):
    def agent(text):
        with opened() as store:
            before(store, text)
            return graph_of(answer, store=store).invoke({"messages": [text]})

    return agent


def results(agent, *pairs, concurrency=1, **options):
    cases = [
        {"id": str(n), "input": text, "expected": {"output": output}}
        for n, (text, output) in enumerate(pairs)
    ]
    return evaluate(agent, cases, concurrency=concurrency, **options).results


def verdicts(agent, *pairs, **options):
    return [result.verdict for result in results(agent, *pairs, **options)]


@pytest.fixture(autouse=True)
def _no_earlier_changes(monkeypatch):
    monkeypatch.setattr(store_changes, "_changes", {})


@pytest.fixture
def stores_in_sqlite():
    return pytest.importorskip("langgraph.store.sqlite")


@pytest.fixture
def sqlite(stores_in_sqlite):
    return lambda path="store.db": stores_in_sqlite.SqliteStore.from_conn_string(path)


def new_database():
    """Return a store of a class that no trial has seen, which does not say where its data is."""
    lock = threading.Lock()

    class Database(BaseStore):
        def __init__(self):
            self.server = InMemoryStore()

        def batch(self, ops):
            with lock:
                for namespace in [each for each, items in self.server._data.items() if not items]:
                    del self.server._data[namespace]  # a database lists no empty one
                return self.server.batch(ops)

        async def abatch(self, ops):
            return self.batch(ops)

    return Database()


@pytest.fixture
def opened(request):
    """A function that opens the store for a turn."""
    store = InMemoryStore() if request.param == "memory" else new_database()
    if request.param == "reopened":
        yield request.getfixturevalue("sqlite")
    elif request.param == "sqlite":
        with request.getfixturevalue("sqlite")() as store:
            yield lambda: nullcontext(store)
    else:
        yield lambda: nullcontext(copy(store) if request.param == "copied" else store)


DATABASES = ["sqlite", "reopened", "custom", "copied"]
in_databases = pytest.mark.parametrize("opened", DATABASES, indirect=True)
in_every_store = pytest.mark.parametrize("opened", ["memory", *DATABASES], indirect=True)


def name(store, text):
    item = store.get(USER, "name")
    return item.value["is"] if item else "nobody"


def names(store, text):
    return " ".join(sorted(item.value["is"] for item in store.search(USER))) or "nobody"


def note_name(store, text):
    if text.startswith("I am"):
        store.put(USER, "name", {"is": text.split()[-1]})


@in_every_store
@pytest.mark.parametrize("read", [name, names])
def test_a_write_before_the_graph_runs_passes_and_fails_no_other_trial(opened, read):
    cases = ("I am Kim", "Kim"), ("Who?", "Kim"), ("Who?", "nobody"), ("I am Bo", "Bo")
    found = results(agent_of(opened, read, note_name), *cases)
    assert [each.verdict for each in found] == ["pass", "unscored", "unscored", "pass"]
    assert "user/name" in found[1].trace.fault
    assert "before the run" in found[1].trace.fault


@in_every_store
def test_a_trial_that_reads_no_early_write_of_another_is_scored(opened):
    def note(store, text):
        store.put((text,), "seen", {"by": text})

    agent = agent_of(opened, lambda store, text: str(len(store.search((text,)))), note)
    assert verdicts(agent, ("a", "1"), ("b", "1"), ("c", "2")) == ["pass", "pass", "fail"]


@pytest.mark.parametrize("opened", ["memory"], indirect=True)
def test_an_item_that_is_made_if_it_is_missing_is_made_by_each_trial(opened):
    def sign_up(store, text):
        if not store.get(USER, "name"):
            store.put(USER, "name", {"is": text})

    cases = ("Kim", "Kim"), ("Bo", "Kim"), ("Al", "Al")
    assert verdicts(agent_of(opened, name, sign_up), *cases) == ["pass", "fail", "pass"]


@in_every_store
@pytest.mark.parametrize("concurrency", [1, 3])
def test_a_fill_that_checks_the_store_serves_every_trial(opened, concurrency):
    def fill(store, text):
        if not store.get(("meta",), "filled"):
            store.batch([PutOp(USER, each, {"is": each}) for each in ("Bo", "Kim")])
            store.put(("meta",), "filled", {"by": text})

    with opened() as store:
        store.search(())  # creates the tables
    cases = ("a", "Bo Kim"), ("b", "Bo Kim"), ("c", "nobody")
    found = verdicts(agent_of(opened, names, fill), *cases, concurrency=concurrency)
    assert found == ["pass", "pass", "fail"]


@in_every_store
@pytest.mark.parametrize("key", [lambda: "name", lambda: str(uuid4())])
def test_a_memory_that_each_trial_reads_and_adds_to_is_no_fill(opened, key):
    def remember(store, text):
        store.put(USER, key(), {"is": f"{names(store, text)} {text}"})

    cases = [{"input": text, "expected": {"must_include": ["Kim"]}} for text in ("Kim", "Bo")]
    run = evaluate(agent_of(opened, names, remember), cases, concurrency=1)
    assert [result.verdict == "pass" for result in run.results] == [True, False]


def test_a_function_that_empties_a_store_in_memory_and_writes_its_own_items_is_scored():
    def reset(store, text):
        for item in store.search(USER):
            store.delete(USER, item.key)
        store.put(USER, text, {"is": text})

    store = InMemoryStore()
    agent = agent_of(lambda: nullcontext(store), names, reset)
    assert verdicts(agent, ("Kim", "Kim"), ("Bo", "Bo"), ("Al", "Kim")) == ["pass", "pass", "fail"]


@in_every_store
def test_a_fill_under_random_keys_is_left_in_the_store_once(opened):
    def fill(store, text):
        if not store.search(USER, limit=1):
            store.put(USER, str(uuid4()), {"is": "Kim"})

    assert verdicts(agent_of(opened, names, fill), ("a", "Kim"), ("b", "Kim")) == ["pass", "pass"]
    with opened() as store:
        assert names(store, "") == "Kim"


@in_every_store
@pytest.mark.parametrize("edits", [False, True])
def test_a_fill_behind_a_flag_fails_no_trial_and_is_not_lost(opened, edits):
    filled = []

    def fill(store, text):
        if not filled:
            filled.append(store.put(USER, "name", {"is": "Kim"}))
        if edits and (text == "a" or name(store, text) == "nobody"):
            store.put(USER, "name", {"is": name(store, text), "last": text})

    agent = agent_of(opened, name, fill)
    assert verdicts(agent, ("a", "Kim"), ("b", "Kim")) == ["pass", "unscored"]
    assert verdicts(agent, ("c", "nobody")) == ["unscored"]
    assert agent("d")["messages"][-1].text == "Kim"


@in_every_store
def test_a_store_that_is_filled_before_the_run_serves_every_trial(opened):
    agent = agent_of(opened, name, note_name)
    with opened() as store:
        note_name(store, "I am Kim")
    found = verdicts(agent, ("I am Kim", "Kim"), ("Who?", "Kim"), ("Who?", "Bo"))
    assert found == ["pass", "pass", "fail"]


def test_what_the_user_writes_between_runs_replaces_an_early_write():
    store = InMemoryStore()
    agent = agent_of(lambda: nullcontext(store), name, note_name)
    assert verdicts(agent, ("I am Bo", "Bo")) == ["pass"]
    note_name(store, "I am Kim")
    assert verdicts(agent, ("Who?", "Kim"), ("Who?", "Bo")) == ["pass", "fail"]


@pytest.mark.parametrize(("resets", "second"), [(True, "pass"), (False, "unscored")])
def test_a_world_sees_no_change_in_another_trials_early_write(resets, second):
    @contextmanager
    def world(case):
        if resets:
            store.delete(USER, "name")
        yield World(read=lambda: {"name": name(store, "")})

    store = InMemoryStore()
    agent = agent_of(lambda: nullcontext(store), lambda *_: "Hello", note_name)
    cases = [
        {"input": "I am Kim", "expected": {"world": {"name": "Kim"}}},
        {"input": "Hi", "expected": {"world": {}}},
    ]
    run = evaluate(agent, cases, world=world, concurrency=1)
    assert [result.verdict for result in run.results] == ["pass", second]


def test_a_store_that_is_built_on_first_use_serves_every_trial():
    @cache
    def built():
        note_name(store := InMemoryStore(), "I am Kim")
        return nullcontext(store)

    cases = ("a", "Kim"), ("b", "Kim"), ("I am Bo", "Bo"), ("c", "Bo")
    assert verdicts(agent_of(built, name, note_name), *cases) == ["pass"] * 3 + ["unscored"]


def test_a_kind_of_store_that_is_imported_on_first_use_is_watched():
    @cache
    def imported():
        class Late(BaseStore):
            def __init__(self):
                super().__init__()
                self.server = InMemoryStore()

            def batch(self, ops):
                return self.server.batch(ops)

            async def abatch(self, ops):
                return self.batch(ops)

        return nullcontext(Late())

    agent = agent_of(imported, name, note_name)
    assert verdicts(agent, ("I am Kim", "Kim"), ("Who?", "Kim")) == ["pass", "unscored"]


def test_a_store_that_is_built_in_a_trial_is_set_up_by_its_mixin():
    class Client:
        def __init__(self, server):
            self.server = server

    class Mixed(BaseStore, Client):
        def batch(self, ops):
            return self.server.batch(ops)

        async def abatch(self, ops):
            return self.batch(ops)

    agent = agent_of(lambda: nullcontext(Mixed(InMemoryStore())), name, note_name)
    assert verdicts(agent, ("I am Kim", "Kim"), ("Who?", "nobody")) == ["pass", "pass"]


def test_a_table_is_copied_while_another_trial_adds_to_it():
    class Interrupted(dict):
        def __copy__(self):
            table["new"] = {}
            return {}

    table = {"old": Interrupted()}
    assert copied(table) == {"old": {}}


def test_the_work_on_a_fill_grows_with_its_size_and_no_faster(monkeypatch):
    def fill(store, text):
        for key in map(str, range(200)):
            if not store.get(USER, key):
                store.put(USER, key, {"is": key})

    store, looks, look = InMemoryStore(), [], early_writes.would_show
    monkeypatch.setattr(early_writes, "would_show", lambda *args: looks.append(1) or look(*args))
    agent = agent_of(lambda: nullcontext(store), name, fill)
    assert verdicts(agent, ("a", "nobody"), ("b", "nobody")) == ["pass", "pass"]
    assert len(looks) < 1000


def test_trials_side_by_side_each_read_what_they_wrote_before_the_graph():
    store, together = InMemoryStore(), threading.Barrier(2, timeout=30)

    def note(store, text):
        note_name(store, text)
        together.wait()

    agent = agent_of(lambda: nullcontext(store), name, note)
    assert verdicts(agent, ("I am Kim", "Kim"), ("I am Bo", "Bo"), concurrency=2) == ["pass"] * 2


def test_an_early_write_is_watched_in_a_coroutine_and_in_a_store_that_no_graph_holds():
    store = InMemoryStore()

    async def agent(text):
        if text == "I am Kim":
            await store.aput(USER, "name", {"is": "Kim"})
        return await graph_of(lambda _, text: name(store, text)).ainvoke({"messages": [text]})

    assert verdicts(agent, ("I am Kim", "Kim"), ("Who?", "Kim")) == ["pass", "unscored"]


def test_a_node_that_writes_to_a_store_of_no_graph_is_told_to_compile_it_in():
    store = InMemoryStore()
    graph = graph_of(lambda _, text: note_name(store, text) or name(store, text))
    cases = ("I am Kim", "Kim"), ("Who?", "Kim")
    _, second = results(lambda text: graph.invoke({"messages": [text]}), *cases)
    assert "compile the graph with the store" in second.trace.fault


def test_a_search_by_meaning_finds_what_the_trial_wrote_before_its_graph():
    def embed(texts):
        return [[float("tea" in text), float("cat" in text)] for text in texts]

    def fill(store, text):
        if not store.search(USER):
            for each in ("cat", "tea"):
                store.put(USER, each, {"is": each})

    store = InMemoryStore(index={"embed": embed, "dims": 2})
    agent = agent_of(lambda: nullcontext(store), lambda s, q: s.search(USER, query=q)[0].key, fill)
    assert verdicts(agent, ("tea", "tea"), ("tea", "tea"), ("cat", "cat")) == ["pass"] * 3
    assert store.search(USER, query="tea")[0].key == "tea"


def desk(store, text):
    verb, what = text.split()
    if verb == "delete":
        store.delete(ORDERS, what)
    elif verb in ("close", "open"):
        store.put(ORDERS, what, {"status": verb, "price": 5})
    elif verb == "get":
        return what if store.get(ORDERS, what) else "none"
    elif verb == "list":
        return "some" if store.list_namespaces(prefix=(what,)) else "none"
    else:
        wanted = {"all": None, "dear": {"price": {"$gt": 9}}}.get(what, {"status": what})
        return " ".join(item.key for item in store.search(("orders",), filter=wanted)) or "none"
    return "done"


def stocked(opened):
    with opened() as store:
        desk(store, "open A1")
    return agent_of(opened, desk)


@in_databases
@pytest.mark.parametrize("read", ["get A1", "find all", "find open", "list orders"])
def test_another_trials_deletion_passes_and_fails_no_trial(opened, read):
    found = results(stocked(opened), ("delete A1", "done"), (read, "none"), (read, "A1"))
    assert [each.verdict for each in found] == ["pass", "unscored", "unscored"]
    assert "orders/kim/A1" in found[1].trace.fault


@pytest.mark.parametrize("opened", ["memory"], indirect=True)
@pytest.mark.parametrize("read", ["get A1", "find open", "list orders"])
def test_a_deletion_before_the_graph_runs_passes_no_other_trial(opened, read):
    stocked(opened)
    agent = agent_of(opened, lambda store, _: desk(store, read), desk)
    assert verdicts(agent, ("delete A1", "done"), (read, "none"))[1] == "unscored"


@in_databases
def test_a_deletion_that_changes_nothing_that_a_trial_reads_leaves_it_scored(opened):
    agent = stocked(opened)
    writes = [(text, "done") for text in ("delete B2", "open C3", "delete C3")]
    reads = ("get B2", "none"), ("get C3", "C3"), ("find all", "A1")
    assert verdicts(agent, *writes, *reads) == ["pass"] * 4 + ["fail", "pass"]
    reads = ("find close", "none"), ("list users", "none")
    assert verdicts(agent, ("delete A1", "done"), *reads) == ["pass"] * 3


@in_databases
def test_a_trial_that_deletes_the_item_itself_is_scored(opened):
    stocked(opened)
    agent = agent_of(opened, lambda store, text: desk(store, "delete A1") and desk(store, text))
    assert verdicts(agent, ("get A1", "none"), ("find all", "none")) == ["pass", "pass"]


@pytest.mark.parametrize("opened", ["reopened", "copied"], indirect=True)
def test_a_deletion_is_noticed_in_a_database_that_a_factory_opens(opened):
    @contextmanager
    def factory():
        with opened() as store:
            yield graph_of(desk, store=store)

    stocked(opened)
    cases = ("delete A1", "done"), ("get A1", "none"), ("get B2", "none")
    assert verdicts(FactoryAgent(factory, Options(), None), *cases) == ["pass", "unscored", "pass"]


def test_a_deletion_in_another_file_leaves_a_trial_scored(sqlite):
    assert verdicts(stocked(sqlite), ("delete A1", "done")) == ["pass"]
    agent = agent_of(lambda: sqlite("other.db"), desk)
    assert verdicts(agent, ("get A1", "none"), ("find all", "A1")) == ["pass", "fail"]


@pytest.mark.parametrize("is_async", [True, False])
def test_a_deletion_is_noticed_in_an_async_database_that_is_opened_for_each_turn(
    is_async, stores_in_sqlite, sqlite
):
    async def node(state):
        if state["messages"][-1].text == "delete A1":
            await get_store().adelete(ORDERS, "A1")
        return say("A1" if await get_store().asearch(ORDERS) else "none")

    async def agent(text):
        async with stores_in_sqlite.AsyncSqliteStore.from_conn_string("store.db") as store:
            builder = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
            graph = builder.compile(store=store) if is_async else graph_of(desk, store=store)
            reply = await graph.ainvoke({"messages": [text]})
        store._task.cancel()
        await asyncio.sleep(0)
        return reply

    sync_agent = stocked(sqlite)
    assert verdicts(agent, ("delete A1", "x"), ("find all", "none")) == ["fail", "unscored"]
    assert verdicts(sync_agent, ("get A1", "none")) == ["unscored"]


@in_databases
def test_a_filter_that_misses_what_another_trial_overwrote_gives_no_verdict(opened):
    missed = ("find open", "none"), ("find open", "A1")
    untouched = ("find lost", "none"), ("find dear", "A1")
    found = verdicts(stocked(opened), ("close A1", "done"), *missed, *untouched)
    assert found == ["pass", "unscored", "unscored", "pass", "fail"]


@in_databases
@pytest.mark.parametrize("read", ["find open", "find close"])
def test_an_item_that_is_edited_in_place_and_put_back_is_that_trials(opened, read):
    def answer(store, text):
        if text == "edit":
            (value := store.get(ORDERS, "A1").value)["status"] = "close"
            store.put(ORDERS, "A1", value)
        return desk(store, read)

    stocked(opened)
    assert verdicts(agent_of(opened, answer), ("edit", "x"), ("look", "x")) == ["fail", "unscored"]


@in_databases
def test_an_item_that_is_as_it_was_before_the_run_is_nobodys(opened):
    cases = ("close A1", "done"), ("open A1", "done"), ("find open", "A1"), ("find close", "A1")
    assert verdicts(stocked(opened), *cases) == ["pass", "pass", "pass", "fail"]


def test_a_world_may_put_the_file_back(sqlite):
    @contextmanager
    def world(case):
        with closing(sqlite3.connect("store.db")) as live:
            saved.backup(live)
        yield World(read=dict)

    agent = stocked(sqlite)
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as saved:
        with closing(sqlite3.connect("store.db")) as live:
            live.backup(saved)
        cases = ("delete A1", "done"), ("find open", "A1"), ("close A1", "done"), ("get A1", "none")
        assert verdicts(agent, *cases, world=world) == ["pass", "pass", "pass", "fail"]


@in_databases
@pytest.mark.parametrize("change", ["close A1", "delete A1"])
def test_a_trial_whose_own_item_another_changes_meanwhile_gets_no_verdict(opened, change):
    together = threading.Barrier(2, timeout=30)

    def answer(store, text):
        steps = ("open A1", "find all") if text == "mine" else ("get B2", change)
        desk(store, steps[0])
        together.wait()
        if text != "mine":
            desk(store, steps[1])
        together.wait()
        return desk(store, "find open")

    with opened() as store:
        store.search(())  # creates the tables
    found = verdicts(agent_of(opened, answer), ("mine", "none"), ("other", "none"), concurrency=2)
    assert found == ["unscored", "pass"]


@in_databases
def test_two_trials_that_fill_a_database_at_once_leave_it_filled_for_a_third(opened):
    together, in_turn = threading.Barrier(2, timeout=30), threading.Lock()

    def fill(store, text):
        if not store.get(("meta",), "filled"):
            together.wait()
            with in_turn:
                store.put(USER, "name", {"is": "Kim"})
                store.put(("meta",), "filled", {"by": text})
            together.wait()

    with opened() as store:
        store.search(())  # creates the tables
    cases = ("a", "Kim"), ("b", "Kim"), ("c", "Kim")
    assert verdicts(agent_of(opened, name, fill), *cases, concurrency=2) == ["pass"] * 3
