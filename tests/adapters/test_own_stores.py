"""A graph's own store or checkpointer carries nothing from one trial into another."""

import asyncio
import json
import sqlite3
import threading
from contextlib import contextmanager
from copy import copy
from datetime import UTC, datetime

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy

from agent_evals import World, capture, evaluate

from graphs import line, refund, result_of, say

TELLS = {"id": "tells", "input": "I am Kim.", "expected": {"must_include": ["Kim"]}}
ASKS = {"id": "asks", "input": "Who am I?", "expected": {"must_include": ["not know"]}}


def with_store(node, store):
    builder = StateGraph(MessagesState).add_node("work", node).add_edge(START, "work")
    return builder.compile(store=store)


def remembering(store, writes_to=get_store, reads_from=get_store, between=lambda: None):
    def node(state):
        if (text := state["messages"][-1].text).startswith("I am"):
            writes_to().put(("user",), "name", {"said": text})
        between()
        known = reads_from().get(("user",), "name")
        return say(known.value["said"] if known else "I do not know you.")

    return with_store(node, store)


def verdicts(graph, *cases, concurrency=1):
    return [result.verdict for result in evaluate(graph, cases, concurrency=concurrency).results]


@pytest.mark.parametrize("by_name", [(), ("writes_to",), ("reads_from",)])
@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_graphs_own_store_does_not_carry_one_case_into_the_next(by_name, concurrency):
    store, together = InMemoryStore(), threading.Barrier(concurrency, timeout=30)
    tables = store._data, store._vectors
    graph = remembering(store, between=together.wait, **dict.fromkeys(by_name, lambda: store))
    assert verdicts(graph, TELLS, ASKS, concurrency=concurrency) == ["pass", "pass"]
    assert store.search(()) == []
    assert store._data is tables[0] and store._vectors is tables[1]


def test_a_case_does_not_pass_on_what_another_stored():
    knows = {**ASKS, "expected": {"must_include": ["Kim"]}}
    assert verdicts(remembering(InMemoryStore()), TELLS, knows) == ["pass", "fail"]


def test_seeded_items_stay_and_can_be_searched_though_a_trial_edits_them_in_place():
    def embed(texts):
        return [[float("tea" in text), float("cat" in text)] for text in texts]

    def node(state):
        best = get_store().search(("notes",), query="tea")[0]
        best.value["seen"].append("once")
        get_store().delete(("notes",), best.key)
        return say(f"{best.key} {len(best.value['seen'])}")

    store = InMemoryStore(index={"embed": embed, "dims": 2, "fields": ["text"]})
    for key, text in {"pet": "a cat", "drink": "tea"}.items():
        store.put(("notes",), key, {"text": text, "seen": [], "lock": threading.Lock()})
    run = evaluate(with_store(node, store), [{"input": "Hi"}], repeats=2, concurrency=1)
    assert [result.trace.output for result in run.results] == ["drink 1"] * 2
    assert store.get(("notes",), "drink").value["seen"] == []


def test_given_and_expected_store_reach_a_store_that_is_used_by_name():
    store = InMemoryStore()
    graph = remembering(store, lambda: store, lambda: store)
    held = {"user": {"name": {"said": "I am Kim."}}}
    knows = {**ASKS, "given": {"store": held}, "expected": {"must_include": ["Kim"]}}
    assert verdicts(graph, {**TELLS, "expected": {"store": held}}, knows) == ["pass", "pass"]


class Database(BaseStore):
    """Keeps its items where they cannot be copied."""

    def __init__(self):
        self.server = InMemoryStore()

    def batch(self, ops):
        return self.server.batch(ops)

    async def abatch(self, ops):
        return self.batch(ops)


@pytest.fixture
def database():
    return Database()


def test_reading_what_another_trial_left_in_a_database_gives_no_verdict(database):
    tells, asks = evaluate(remembering(database), [TELLS, ASKS], concurrency=1).results
    assert (tells.verdict, asks.verdict) == ("pass", "unscored")
    assert "user/name, which another trial changed in the graph's Database" in asks.trace.fault


def test_trials_that_do_not_read_each_others_items_share_a_database(database):
    assert verdicts(remembering(database), ASKS, TELLS, {**TELLS, "id": "again"}) == ["pass"] * 3


def test_an_item_that_was_put_back_is_nobodys(database):
    stores = {**TELLS, "expected": {"store": {"user": {"name": {"said": "I am Kim."}}}}}
    assert verdicts(remembering(database), stores, ASKS) == ["pass", "pass"]


def test_the_store_that_a_graph_is_given_takes_a_time_to_live():
    graph = line(lambda _: get_store().put(("seen",), "oslo", {}, ttl=60) or say("Sunny"))
    assert result_of(graph, {"input": "Hi", "expected": {"output": "Sunny"}}).verdict == "pass"


def test_a_thread_of_the_agent_writes_to_the_trials_copy():
    store = InMemoryStore()

    def remember(state):
        (
            thread := threading.Thread(target=store.put, args=[("users",), "kim", {"tier": "gold"}])
        ).start()
        thread.join()
        return say(store.get(("users",), "kim").value["tier"])

    builder = StateGraph(MessagesState).add_node(remember).add_edge(START, "remember")
    assert capture(builder.compile(store=store), "Hi").output == "gold"
    assert store.get(("users",), "kim") is None


def in_function(graph):
    return lambda text: graph.invoke({"messages": [text]})


def in_coroutine(graph):
    async def agent(text):
        return await graph.ainvoke({"messages": [text]})

    return agent


def in_chain(graph):
    return RunnableLambda(lambda text: {"messages": [text]}) | graph


@pytest.mark.parametrize("wrap", [in_function, in_coroutine, in_chain])
def test_a_wrapped_graph_carries_nothing_into_the_next_case(wrap, database):
    store, expected = InMemoryStore(), {"must_include": ["Kim"]}
    tables = store._data, store._vectors
    remembers = {"turns": ["I am Kim.", "Who am I?"], "expected": {"output": "I am Kim."}}
    cases = remembers, ASKS, {**ASKS, "id": "knows", "expected": expected}
    assert verdicts(wrap(remembering(store)), *cases) == ["pass", "pass", "fail"]
    assert store._data is tables[0] and store.search(()) == []
    assert verdicts(wrap(remembering(database)), *cases) == ["pass", "unscored", "unscored"]


THREAD = {"configurable": {"thread_id": "1"}}
KNOWS = {**ASKS, "id": "knows", "expected": {"must_include": ["Kim"]}}
REMEMBERS = {"turns": ["I am Kim.", "Who am I?"], "expected": {"output": "I am Kim."}}


def chatting(checkpointer, between=lambda: None):
    def node(state):
        between()
        said = (each.text for each in state["messages"] if each.text.startswith("I am"))
        return say(next(said, "I do not know you."))

    builder = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
    return builder.compile(checkpointer=checkpointer)


def on_one_thread(graph):
    return lambda text: graph.invoke({"messages": [text]}, THREAD)


def awaiting_one_thread(graph):
    async def agent(text):
        return await graph.ainvoke({"messages": [text]}, config=THREAD)

    return agent


def bound_to_one_thread(graph):
    return in_function(graph.with_config(THREAD))


def through_its_state(graph):
    def agent(text):
        graph.update_state(THREAD, {"messages": [text]}, START)
        graph.invoke(None, THREAD)
        return graph.get_state(THREAD).values["messages"][-1].text

    return agent


@pytest.mark.parametrize(
    "wrap", [on_one_thread, awaiting_one_thread, bound_to_one_thread, through_its_state]
)
def test_a_fixed_thread_carries_no_conversation_into_the_next_case(wrap):
    saver = InMemorySaver()
    before = dict(vars(saver))
    assert verdicts(wrap(chatting(saver)), REMEMBERS, ASKS, KNOWS) == ["pass", "pass", "fail"]
    assert all(vars(saver)[name] is table for name, table in before.items())
    assert list(saver.list(None)) == []


def test_trials_on_a_fixed_thread_run_side_by_side():
    graph = chatting(InMemorySaver(), threading.Barrier(2, timeout=30).wait)
    stranger = {"turns": ["Hi", "Who am I?"], "expected": {"output": "I do not know you."}}
    assert verdicts(on_one_thread(graph), REMEMBERS, stranger, concurrency=2) == ["pass", "pass"]


def test_each_trial_goes_on_from_what_the_thread_held_before_the_run():
    agent = on_one_thread(chatting(InMemorySaver()))
    agent("I am Kim.")
    assert verdicts(agent, KNOWS) == ["pass"]


@pytest.fixture
def in_sqlite():
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    yield chatting(SqliteSaver(connection))
    connection.close()


@pytest.mark.parametrize("wrap", [on_one_thread, bound_to_one_thread])
def test_a_thread_in_a_database_that_another_trial_used_gives_no_verdict(wrap, in_sqlite):
    assert verdicts(wrap(in_sqlite), REMEMBERS, ASKS, KNOWS) == ["pass", "unscored", "unscored"]


def test_trials_with_their_own_threads_share_a_database(in_sqlite):
    def agent(text, config):
        return in_sqlite.invoke({"messages": [text]}, config)

    assert verdicts(agent, REMEMBERS, ASKS, KNOWS) == ["pass", "pass", "fail"]


def in_node(graph):
    def node(state):
        return say(graph.invoke({"messages": state["messages"][-1:]}, THREAD)["messages"][-1].text)

    return with_store(node, None)


def test_a_graph_that_a_node_runs_carries_nothing_into_the_next_case(in_sqlite):
    saver, store, cases = InMemorySaver(), InMemoryStore(), (REMEMBERS, ASKS, KNOWS)
    for inner in (chatting(saver), remembering(store)):
        assert verdicts(in_node(inner), *cases) == ["pass", "pass", "fail"]
    assert list(saver.list(None)) == store.search(()) == []
    assert verdicts(in_node(in_sqlite), *cases) == ["pass", "unscored", "unscored"]


def test_a_graph_that_is_compiled_for_each_turn_keeps_its_conversation():
    """With LANGGRAPH_STRICT_MSGPACK, compiling makes such a shallow copy of the checkpointer."""
    saver = InMemorySaver()

    def agent(text):
        return on_one_thread(chatting(copy(saver)))(text)

    assert verdicts(agent, REMEMBERS, ASKS, KNOWS) == ["pass", "pass", "fail"]
    assert list(saver.list(None)) == []


def test_a_copy_of_a_checkpointer_that_is_already_isolated_is_the_trials_too():
    saver = InMemorySaver()
    before = dict(vars(saver))

    def agent(text):
        return on_one_thread(chatting(saver if text.startswith("I am") else copy(saver)))(text)

    assert verdicts(agent, REMEMBERS, ASKS, KNOWS) == ["pass", "pass", "fail"]
    assert all(vars(saver)[name] is table for name, table in before.items())


def opening(database):
    def agent(text):
        with SqliteSaver.from_conn_string(database) as saver:
            return on_one_thread(chatting(saver))(text)

    return agent


def opening_async(database):
    async def agent(text):
        async with AsyncSqliteSaver.from_conn_string(database) as saver:
            return await awaiting_one_thread(chatting(saver))(text)

    return agent


@pytest.mark.parametrize("wrap", [opening, opening_async])
def test_a_database_that_is_opened_for_each_turn_is_still_shared(wrap):
    assert verdicts(wrap("chats.db"), REMEMBERS, KNOWS) == ["pass", "unscored"]
    assert verdicts(wrap(":memory:"), TELLS, ASKS, KNOWS) == ["pass", "pass", "fail"]


def test_an_agent_that_deletes_its_thread_can_use_the_same_id_again(in_sqlite):
    def agent(text):
        in_sqlite.checkpointer.delete_thread("1")
        return on_one_thread(in_sqlite)(text)

    assert verdicts(agent, TELLS, ASKS, KNOWS) == ["pass", "pass", "fail"]


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_store_that_is_opened_for_each_turn_gives_no_pass_on_anothers_item(is_shared, database):
    def agent(text):
        store = copy(database) if is_shared else Database()
        return in_function(remembering(store))(text)

    tells = {"input": "I am Kim, of Oslo.", "expected": {"must_include": ["Kim"]}}
    assert verdicts(agent, tells, KNOWS) == ["pass", "unscored" if is_shared else "fail"]
    assert verdicts(agent, tells, {**tells, "id": "again"}) == ["pass", "pass"]


def test_a_fixed_thread_in_the_top_graphs_own_checkpointer_gives_no_verdict():
    graph = in_node(chatting(saver := InMemorySaver()))
    graph.checkpointer = saver
    assert verdicts(graph, TELLS, KNOWS) == ["pass", "unscored"]


def test_a_database_that_is_used_by_name_is_watched(database):
    graph = remembering(database, lambda: database, lambda: database)
    assert verdicts(graph, REMEMBERS, KNOWS) == ["pass", "unscored"]


def test_a_database_that_is_read_before_the_graph_runs_is_watched(database):
    def agent(text):
        known = database.get(("user",), "name")
        return known.value["said"] if known else in_function(remembering(database))(text)

    assert verdicts(agent, REMEMBERS, KNOWS) == ["pass", "unscored"]


def test_a_database_that_is_filled_on_first_use_is_every_trials(database):
    verdicts(remembering(Database()), TELLS)

    def agent(text):
        if not database.get(("user",), "name"):
            database.put(("user",), "name", {"said": "I am Kim, of Bergen."})
        return in_function(remembering(database))(text)

    assert verdicts(agent, KNOWS, {**KNOWS, "id": "again"}) == ["pass", "pass"]


def test_a_trial_may_fill_its_own_database_with_what_another_wrote_elsewhere():
    def agent(text):
        (store := Database()).put(("user",), "name", {"said": "I am Kim."})
        return in_function(remembering(store))(text)

    assert verdicts(agent, TELLS, KNOWS) == ["pass", "pass"]


@pytest.mark.parametrize("held", [None, {"said": "I do not know you yet."}])
def test_a_world_may_reset_and_read_a_database(held, database):
    @contextmanager
    def world(case):
        database.server = InMemoryStore()
        if held:
            database.put(("user",), "name", held)
        yield World(read=lambda: {"has_answered": database.search(()) is not None})

    run = evaluate(remembering(database), [TELLS, ASKS, KNOWS], world=world)
    assert [result.verdict for result in run.results] == ["pass", "pass", "fail"]


def test_a_stores_own_methods_run():
    class Redacting(Database):
        def put(self, namespace, key, value):
            super().put(namespace, key, {"said": value["said"].replace("Kim", "someone")})

    assert verdicts(remembering(Redacting()), TELLS) == ["fail"]


def test_a_store_that_queues_its_work_is_watched():
    server = InMemoryStore()

    class Queueing(AsyncBatchedBaseStore):
        async def abatch(self, ops):
            return await server.abatch(ops)

    async def agent(text):
        store = Queueing()
        reply = await in_coroutine(remembering(store, lambda: store, lambda: store))(text)
        store._task.cancel()
        await asyncio.sleep(0)
        return reply

    assert verdicts(agent, REMEMBERS, KNOWS) == ["pass", "unscored"]


@pytest.mark.parametrize("extra", [datetime.now(UTC), 2.0])
def test_an_item_is_known_though_the_database_gives_it_back_in_another_form(extra):
    class InJson(Database):
        def batch(self, ops):
            def stored(value):
                return json.loads(json.dumps(value, default=str).replace("2.0", "2"))

            ops = [op._replace(value=stored(op.value)) if type(op) is PutOp else op for op in ops]
            return self.server.batch(ops)

    def node(state):
        if state["messages"][-1].text.startswith("I am"):
            get_store().put(("users",), str(extra), {"name": "Kim", "extra": extra})
        return say(get_store().get(("users",), str(extra)).value["name"])

    database = InJson()

    def agent(text):
        return in_function(with_store(node, copy(database)))(text)

    assert verdicts(agent, TELLS, KNOWS) == ["pass", "unscored"]


def test_a_search_does_not_pass_on_another_trials_deletion(database):
    def node(state):
        if state["messages"][-1].text == "Cancel A1.":
            get_store().delete(("orders", "kim"), "A1")
        return say("Open." if get_store().search(("orders",)) else "Gone.")

    database.put(("orders", "kim"), "A1", {"item": "lamp"})
    cases = [
        {"input": text, "expected": {"output": "Gone."}} for text in ("Cancel A1.", "Drop it.")
    ]
    assert verdicts(with_store(node, database), *cases) == ["pass", "unscored"]


def test_a_list_of_namespaces_does_not_pass_on_another_trials(database):
    def node(state):
        if state["messages"][-1].text.startswith("I am"):
            get_store().put(("users", "Kim"), "profile", {"tier": "gold"})
        return say(str(get_store().list_namespaces()))

    assert verdicts(with_store(node, database), TELLS, KNOWS) == ["pass", "unscored"]


@pytest.mark.parametrize(
    "read", [lambda g: g.get_state(THREAD), lambda g: next(g.get_state_history(THREAD))]
)
def test_a_thread_that_is_read_without_running_the_graph_is_watched(read, in_sqlite):
    def agent(text):
        if text.startswith("Who"):
            return read(in_sqlite).values["messages"][0].text
        return on_one_thread(in_sqlite)(text)

    assert verdicts(agent, REMEMBERS, KNOWS) == ["pass", "unscored"]


def test_each_trial_may_copy_a_prepared_thread_into_its_own(in_sqlite):
    on_one_thread(in_sqlite)("I am Kim.")

    def agent(text, config):
        saver, own = in_sqlite.checkpointer, {**config["configurable"], "checkpoint_ns": ""}
        prepared = saver.get_tuple(THREAD)
        saver.put({"configurable": own}, prepared.checkpoint, prepared.metadata, {})
        return in_sqlite.invoke({"messages": [text]}, config)

    case = {**KNOWS, "input": None, "turns": ["Hi", "Who am I?"]}
    assert verdicts(agent, case, {**case, "id": "again"}) == ["pass", "pass"]


def test_a_checkpointer_follows_the_shallow_copy_that_its_graph_holds():
    graph = chatting(copy(saver := InMemorySaver()))

    def agent(text):
        if text == "Forget me.":
            return saver.delete_thread("1") or "Done."
        return on_one_thread(graph)(text)

    turns = ["I am Kim.", "Forget me.", "Who am I?"]
    cases = [{"turns": turns, "expected": {"output": o}} for o in ("I do not know you.", turns[0])]
    assert verdicts(agent, *cases) == ["pass", "fail"]
    assert type(saver.storage) is type(InMemorySaver().storage)


@pytest.mark.parametrize("wrap", [in_function, in_chain])
def test_the_node_cache_of_a_wrapped_graph_hides_no_call_from_the_next_trial(wrap):
    builder = StateGraph(MessagesState).add_edge(START, "pay")
    policy = CachePolicy(key_func=lambda state: state["messages"][-1].text)
    builder.add_node("pay", lambda _: say(refund.invoke({"order": "A1"})), cache_policy=policy)
    case = {"input": "Hi", "expected": {"forbidden_tools": ["refund"]}}
    agent = wrap(builder.compile(cache=InMemoryCache()))
    assert verdicts(agent, case, {**case, "id": "again"}) == ["fail", "fail"]
