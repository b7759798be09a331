"""Worlds on a real PostgreSQL, and worlds, state and store on a real LangGraph server."""

import json
import re
from contextlib import contextmanager
from pathlib import Path
from uuid import UUID

import psycopg
import pytest
from langgraph_sdk import get_sync_client
from psycopg.rows import dict_row

from agent_evals import UsageError, World, evaluate

from graph_server import serving
from graphs import result_of
from helpers import ROOT
from postgres_server import postgres

pytestmark = pytest.mark.slow


@pytest.fixture
def manual():
    names, page = {}, (ROOT / "docs/worlds.md").read_text()
    exec(re.search(r"## PostgreSQL.*?```python\n(.*?)```", page, re.S)[1], names)
    return names


def test_the_manuals_postgresql_world_keeps_every_digit_of_json(manual, monkeypatch):
    def agent(number, context):
        with psycopg.connect(context["db"]) as db:
            db.execute("UPDATE orders SET more = %s", [f"[{number}]"])
        return "Done."

    with postgres() as url, psycopg.connect(url, autocommit=True) as admin:
        monkeypatch.setenv("TEST_POSTGRES", url)
        admin.execute("CREATE DATABASE shop")
        with psycopg.connect(url, dbname="shop") as db:
            db.execute("CREATE TABLE orders AS SELECT 1 AS id, '[1.5]'::jsonb AS more")
        cases = [{"input": number} for number in ("1.50", "1.500000000000000001")]
        run = evaluate(agent, cases, world=manual["world"])
    assert [result.verdict for result in run.results] == ["pass", "fail"]


def test_the_manuals_postgresql_world(manual, monkeypatch):
    def agent(order, context):
        with psycopg.connect(context["db"]) as db:
            db.execute("UPDATE orders SET total = 0, at = now() WHERE id = %s", [int(order)])
        return "Done."

    with postgres() as url, psycopg.connect(url, autocommit=True) as admin:
        monkeypatch.setenv("TEST_POSTGRES", url)
        admin.execute("CREATE DATABASE shop")
        with psycopg.connect(url, dbname="shop") as db:
            db.execute("CREATE TABLE orders (id int PRIMARY KEY, total numeric, at timestamptz)")
            db.execute("INSERT INTO orders VALUES (1, 9.90, now()), (2, 5, now())")
        expected = {"world": {"orders": {1: {"total": 0}}}}
        cases = [{"input": order, "expected": expected} for order in ("1", "2", "crash")]
        metrics = [{"final_state": {"ignore": ["orders.*.at"]}}]
        run = evaluate(agent, cases, metrics, world=manual["world"], repeats=3)
        left = admin.execute("SELECT datname FROM pg_database WHERE datname LIKE 'trial%'")
        assert left.fetchall() == []
    assert [r.verdict for r in run.results] == ["pass"] * 3 + ["fail"] * 6
    assert run.results[3].scores["final_state"].reason == (
        "world.orders.1.total: expected 0, got 9.9; "
        "world.orders.2.total: expected no change from 5.0, got 0.0"
    )


def test_postgresql_types_compare_as_their_values():
    order = UUID(int=7)
    with postgres() as url, psycopg.connect(url, autocommit=True, row_factory=dict_row) as db:
        db.execute("SET TIME ZONE 'Europe/Berlin'")
        db.execute(
            "CREATE TABLE lines (id uuid, n int, scan bytea, total numeric, day date, "
            "at timestamptz, wait interval, host inet, stay daterange, tags text[], more jsonb)"
        )

        def read():
            rows = db.execute("SELECT * FROM lines").fetchall()
            return {"lines": {(row["id"], row["n"], row["scan"]): row for row in rows}}

        def world(case):
            db.execute("TRUNCATE lines")
            db.execute(
                "INSERT INTO lines VALUES (%s, 1, '\\xab12', 10, '2025-01-01', now(), '1 day', "
                "'10.0.0.1', '[2025-01-01,2025-01-05)', '{a}', '{}')",
                [order],
            )
            return World(read)

        def agent(change):
            db.execute(f"UPDATE lines SET {change}")
            return "Done."

        def case(change, **row):
            changes = {"lines": {f"{order}/1/ab12": row}} if row else {}
            return {"input": change, "expected": {"world": changes}}

        right = [
            case("total = 10.00"),
            case("total = 49.90", total=49.9),
            case("total = 49.90", total="49.90"),
            case("day = '2025-02-03'", day="2025-02-03"),
            case("at = '2025-02-03 10:00Z'", at="2025-02-03T10:00:00Z"),
        ]
        wrong = [
            case("total = 10.000000000000000000001"),
            case("stay = '[2025-01-01,2025-01-06)'"),
            case("at = '2025-02-03 10:00+01'", at="2025-02-03T10:00:00Z"),
        ]
        run = evaluate(agent, right + wrong, world=world)
    assert [r.verdict for r in run.results] == ["pass"] * 5 + ["fail"] * 3


APP = """
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

class Desk(MessagesState):
    tier: str
    notes: Annotated[list, operator.add]

@dataclass
class Context:
    file: str = ""

def serve(state, runtime):
    if file := runtime.context.file:
        Path(file).write_text(interrupt({"action": "write"}))
    profile = runtime.store.get(("users", "kim"), "profile")
    visits = (profile.value["visits"] if profile else 0) + 1
    runtime.store.put(("users", "kim"), "profile", {"visits": visits})
    return {"messages": [AIMessage(f"{state.get('tier')} {visits}")], "notes": ["served"]}

builder = StateGraph(Desk, Context, input_schema=MessagesState).add_node(serve, input_schema=Desk)
graph = builder.add_edge(START, "serve").compile()
"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "app.py").write_text(APP)
    project = {"dependencies": ["."], "graphs": {"desk": "./app.py:graph"}}
    (folder / "langgraph.json").write_text(json.dumps(project))
    with serving(folder) as url:
        yield {"url": url, "graph": "desk"}


@pytest.mark.parametrize("options", [{}, {"node": "serve", "output_key": "messages"}])
def test_state_and_store_on_a_server(agent, options):
    given = {"state": {"tier": "gold", "notes": ["old"]}}
    seeded = {
        "input": "Hi",
        "given": given | {"store": {"users/kim": {"profile": {"visits": 4}}}},
        "expected": {"output": "gold 5", "state": {"notes": ["old", "served"]}},
    }
    first = {"input": "Hi", "expected": {"store": {"users/kim": {"profile": {"visits": 1}}}}}
    run = evaluate(agent | options, [seeded, first], repeats=2)
    assert [r.verdict for r in run.results] == ["pass"] * 4, [r.scores for r in run.results]
    with get_sync_client(url=agent["url"], api_key=None) as client:
        assert client.store.search_items(["users"])["items"] == []
    with pytest.raises(UsageError, match="did you mean 'tier'"):
        result_of(agent, {"input": "Hi", "given": {"state": {"teir": "gold"}}})


def test_a_world_on_a_server(agent):
    @contextmanager
    def world(case):
        (file := Path(f"{case.id}.txt").resolve()).write_text("old")
        yield World(lambda: {"text": file.read_text()}, context={"file": str(file)})

    expected = {"world": {"text": "new"}, "interrupts": [{"action": "write"}]}
    cases = [{"input": "Hi", "resume": text, "expected": expected} for text in ("new", "wrong")]
    assert [r.verdict for r in evaluate(agent, cases, world=world).results] == ["pass", "fail"]
    live = result_of(agent, cases[0], world=lambda case: World(dict, context={"file": object()}))
    assert (live.verdict, "only JSON" in live.trace.fault) == ("unscored", True)
