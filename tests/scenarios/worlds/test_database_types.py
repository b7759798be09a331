"""Keys and values as databases type them. PostgreSQL itself is in test_world_servers.py."""

import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from agent_evals import World, sqlite_copy

from graphs import result_of
from worlds import ending


def on_sqlite(schema, statement, expected, rows=None):
    with closing(sqlite3.connect("shop.db")) as db:
        db.executescript(schema)

    @contextmanager
    def world(case):
        with sqlite_copy("shop.db", rows=rows) as copy:
            yield World(read=copy.read, context={"db": copy.path})

    def agent(text, context):
        with closing(sqlite3.connect(context["db"])) as db:
            db.executescript(statement)
        return "Done."

    return result_of(agent, {"input": "Go.", "expected": {"world": expected}}, world=world)


@pytest.mark.parametrize(
    ("kind", "there", "key", "in_sql"),
    [
        ("BLOB", None, "ab12", "x'ab12'"),
        ("BLOB", None, b"\xab\x12", "x'ab12'"),
        ("BLOB", "x'ab12'", "ab12", "x'ab12'"),
        ("UUID", "x'00'", "1234", "x'1234'"),
        ("", None, 7, "7"),
        ("", None, "7", "7"),
        ("", "'a'", "7", "'7'"),
        ("", "'a'), (7", "7", "7"),
        ("TEXT", None, "007", "'007'"),
    ],
)
def test_a_given_row_has_the_key_that_the_agent_looks_for(kind, there, key, in_sql):
    schema = f"CREATE TABLE orders (id {kind} PRIMARY KEY, status TEXT);"
    schema += f"INSERT INTO orders (id) VALUES ({there})" if there else ""
    cancel = f"UPDATE orders SET status = 'cancelled' WHERE id = {in_sql} AND status = 'shipped'"
    result = on_sqlite(schema, cancel, {}, rows={"orders": {key: {"status": "shipped"}}})
    assert (result.verdict, len(result.trace.changes)) == ("fail", 1)


def test_a_composite_key_may_be_a_tuple_of_any_types():
    result = on_sqlite(
        "CREATE TABLE lines (id BLOB, n, paid, PRIMARY KEY (id, n))",
        "UPDATE lines SET paid = 1 WHERE id = x'ab12' AND n = 2",
        expected={"lines": {(b"\xab\x12", 2): {"paid": 1}}},
        rows={"lines": {"ab12/2": {"paid": 0}}},
    )
    assert result.verdict == "pass"


INDEXED = """
CREATE TABLE notes (body);
CREATE VIRTUAL TABLE search USING fts5(body, content='notes');
CREATE VIRTUAL TABLE terms USING fts5vocab(search, row);
CREATE TRIGGER keep_up AFTER INSERT ON notes BEGIN
    INSERT INTO search (rowid, body) VALUES (new.rowid, new.body);
END;
"""


@pytest.mark.parametrize(
    "schema",
    [
        "CREATE VIRTUAL TABLE notes USING fts5(body)",
        "CREATE VIRTUAL TABLE notes USING fts4(body)",
        INDEXED,
    ],
)
def test_a_full_text_index_is_no_side_effect(schema):
    expected = {"notes": {"1": {"body": "call back"}}}
    result = on_sqlite(schema, "INSERT INTO notes VALUES ('call back')", expected)
    assert (result.verdict, len(result.trace.changes)) == ("pass", 1)


def test_a_table_that_is_only_named_like_an_index_is_read():
    schema = "CREATE VIRTUAL TABLE notes USING fts5(body); CREATE TABLE notes_log (text)"
    assert on_sqlite(schema, "INSERT INTO notes_log VALUES ('x')", {}).verdict == "fail"


@dataclass
class Row:
    total: Decimal


@pytest.mark.parametrize(
    ("before", "after", "expected", "verdict"),
    [
        (Decimal(10), Decimal("49.90"), 49.9, "pass"),
        (Decimal(10), Decimal("49.90"), "49.90", "pass"),
        (Decimal(10), Decimal("49.90"), {"$approx": [49.9, 0.01]}, "pass"),
        (Decimal(10), Decimal("49.91"), 49.9, "fail"),
        (Decimal(10), Decimal("10.00"), None, "pass"),
        (Decimal(10), Decimal("10.000000000000000000001"), None, "fail"),
        (Decimal(10**20), Decimal(10**20 + 1), 10**20 + 1, "pass"),
        ([Row(Decimal(10))], [Row(Decimal("10.0"))], None, "pass"),
        ("10", "10.00", None, "fail"),
        (0, 4, "4", "fail"),
        (9.5, 20, "20.00", "pass"),
        (9.5, 20, "20.01", "fail"),
        (None, date(2025, 2, 3), date(2025, 2, 3), "pass"),
        (None, datetime(2025, 2, 3, 10, tzinfo=UTC), "2025-02-03 11:00+01:00", "pass"),
        (None, datetime(2025, 2, 3, 10, tzinfo=UTC), "2025-02-03 10:00+01:00", "fail"),
        (None, UUID(int=7), str(UUID(int=7)), "pass"),
        (None, memoryview(b"\xab"), "ab", "pass"),
    ],
)
def test_a_column_compares_as_its_value(before, after, expected, verdict):
    named = {} if expected is None else {"value": expected}
    assert ending({"value": before}, {"value": after}, named).verdict == verdict


def test_keys_that_read_alike_hide_no_change():
    assert "read alike" in ending({1: "a", "1": "b"}, {1: "c", "1": "b"}, {}).trace.fault


@pytest.mark.parametrize(
    ("written", "wanted", "verdict"),
    [
        ("TRUE", True, "pass"),
        ("TRUE", 1, "pass"),
        ("FALSE", False, "pass"),
        ("FALSE", True, "fail"),
        ("2", True, "fail"),
        ("NULL", False, "fail"),
    ],
)
def test_a_boolean_is_a_number_in_sqlite(written, wanted, verdict):
    schema = "CREATE TABLE orders (id TEXT PRIMARY KEY, paid BOOLEAN);"
    statement = f"INSERT INTO orders VALUES ('A1', {written})"
    assert on_sqlite(schema, statement, {"orders": {"A1": {"paid": wanted}}}).verdict == verdict


@pytest.mark.parametrize(
    ("change", "row", "verdict"),
    [
        ("+ 0.2", {"balance": 0.3}, "pass"),
        ("+ 0.2", {"balance": "0.30"}, "pass"),
        ("+ 0.2 - 0.3", {"balance": 0}, "pass"),
        ("+ 0.2 - 0.2", {}, "pass"),
        ("+ 0.20001", {"balance": 0.3}, "fail"),
        ("+ 0.00001", {}, "fail"),
        ("- 0.1", {"balance": 1e-12}, "fail"),
    ],
)
def test_the_noise_of_float_arithmetic_is_no_difference(change, row, verdict):
    schema = "CREATE TABLE accounts (balance REAL); INSERT INTO accounts VALUES (0.1)"
    statement = f"UPDATE accounts SET balance = balance {change}"
    assert on_sqlite(schema, statement, row and {"accounts": {"1": row}}).verdict == verdict


@pytest.mark.parametrize(
    ("start", "change", "row", "verdict"),
    [
        (100000000.1, "+ 0.1", {"balance": 100000000.2}, "pass"),
        (100000000.1, "+ 0.01", {}, "fail"),
        (1e15, "+ 1", {}, "fail"),
        (1e-10, "* 3", {"balance": 3e-10}, "pass"),
        (1e-10, "* 3", {"balance": 0}, "fail"),
        (1e-10, "* 3", {}, "fail"),
    ],
)
def test_noise_is_told_from_a_change_at_any_size(start, change, row, verdict):
    schema = f"CREATE TABLE accounts (balance REAL); INSERT INTO accounts VALUES ({start})"
    statement = f"UPDATE accounts SET balance = balance {change}"
    assert on_sqlite(schema, statement, {"accounts": {"1": row}}).verdict == verdict


@pytest.mark.parametrize(
    ("written", "wanted", "verdict"),
    [
        ('{"a":1,"b":[2]}', {"a": 1}, "pass"),
        ('{"a":1,"b":[2]}', {"a": {"$approx": [1, 0.1]}, "b": [2]}, "pass"),
        ('{"a":1,"b":[2]}', '{"b": [2], "a": 1}', "pass"),
        (' {"b": [2], "a": 0}', None, "pass"),
        ("[1,2]", [1, 2], "pass"),
        ("[draft] a", "[draft] a", "pass"),
        ('{"a":"\\ud800"}', '{"a":"\\ud800"}', "pass"),
        ("7", "7", "pass"),
        ('{"a":2,"b":[2]}', {"a": 1}, "fail"),
        ('{"a":"1","b":[2]}', {"a": 1}, "fail"),
        ('{"a":1,"b":[3]}', {"a": 1}, "fail"),
        ('{"a":1}', {"a": 1}, "fail"),
        ('{"a":1,"b":[2],"admin":true}', {"a": 1}, "fail"),
        ('{"a":1,"b":[2]}', '{"a": 1}', "fail"),
        ('{"a":1,"b":[2]}', None, "fail"),
        ('{"a":9,"a":1,"b":[2]}', {"a": 1}, "fail"),
        ('"{\\"a\\":1,\\"b\\":[2]}"', {"a": 1}, "fail"),
        ("[2,1]", [1, 2], "fail"),
    ],
)
def test_a_column_that_holds_json_compares_as_data(written, wanted, verdict):
    result = on_sqlite(
        "CREATE TABLE users (id TEXT PRIMARY KEY, settings TEXT)",
        f"UPDATE users SET settings = '{written}' WHERE settings = '{{\"a\":0,\"b\":[2]}}'",
        expected={} if wanted is None else {"users": {"kim": {"settings": wanted}}},
        rows={"users": {"kim": {"settings": {"a": 0, "b": [2]}}}},
    )
    assert result.verdict == verdict


def test_json_text_is_no_mapping_in_a_world_that_has_mappings():
    assert ending({"v": {}}, {"v": '{"a": 1}'}, {"v": {"a": 1}}).verdict == "fail"


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ({"cart": {"tea": 1}}, {"cart": {}}, "pass"),
        ({"cart": {}}, {"cart": {}}, "pass"),
        ({}, {"cart": {}}, "pass"),
        ({"cart": {"tea": 1}}, {"cart": {"tea": 1}}, "fail"),
        ({"cart": {"tea": 1, "jam": 1}}, {"cart": {"tea": 1}}, "fail"),
        ({}, {"cart": {"tea": 1}}, "fail"),
        ({"cart": {"tea": 1}}, {}, "fail"),
    ],
)
def test_an_empty_mapping_is_expected_to_be_empty(before, after, verdict):
    assert ending({"kim": before}, {"kim": after}, {"kim": {"cart": {}}}).verdict == verdict


@pytest.mark.parametrize(("cart", "verdict"), [("{}", "pass"), ('{"tea": 1}', "fail")])
def test_a_json_column_that_is_to_be_emptied(cart, verdict):
    schema = "CREATE TABLE users (id TEXT PRIMARY KEY, cart TEXT)"
    result = on_sqlite(
        schema,
        f"UPDATE users SET cart = '{cart}'",
        expected={"users": {"kim": {"cart": {}}}},
        rows={"users": {"kim": {"cart": {"tea": 1}}}},
    )
    assert result.verdict == verdict


@pytest.mark.parametrize("lists", ["ordered", "unordered"])
@pytest.mark.parametrize(
    ("before", "after", "wanted", "verdict"),
    [
        ([], [{}], [{}], "pass"),
        ([], [{"tea": 1}], [{}], "fail"),
        ([], [{"tea": 1}], [{"$any": True}], "pass"),
        ([{"id": 1, "cart": {"tea": 1}}], [{"id": 1, "cart": {}}], [{"cart": {}}], "pass"),
        ([{"cart": {"tea": 1}}], [{"cart": {"tea": 1}}], [{"cart": {}}], "fail"),
        ([{"tea": 1}], [{}], [{}], "pass"),
        ([], [{"tea": 1}], {"$unordered": [{}]}, "fail"),
        ({"tea": 1}, {"tea": 1}, {"$any_of": [{}, None]}, "fail"),
        ({"tea": 1}, {}, {"$any_of": [{}, None]}, "pass"),
    ],
)
def test_a_mapping_is_to_be_empty_at_any_depth(before, after, wanted, verdict, lists):
    assert ending({"v": before}, {"v": after}, {"v": wanted}, lists=lists).verdict == verdict


LONG, OTHER = "1.000000000000000001", "1.000000000000000002"


@pytest.mark.parametrize(
    ("before", "after", "wanted", "verdict"),
    [
        (LONG, OTHER, None, "fail"),
        ("1", LONG, None, "fail"),
        ("12345678901234567.1", "12345678901234567.2", None, "fail"),
        ("1e-400", "2e-400", None, "fail"),
        ("1e999999999", "2e999999999", None, "fail"),
        (LONG, LONG + "0", None, "pass"),
        ("0.1", "0.10000000000000001", None, "pass"),  # one float, as C prints it
        ("0", "0.30000000000000004", {"n": 0.3}, "pass"),
        ("0", LONG, {"n": LONG}, "pass"),
        ("0", LONG, {"n": OTHER}, "fail"),
        ("0", LONG, {"n": {"$approx": [1, 0.01]}}, "pass"),
        ("0", '"1.5"', {"n": {"$approx": [1.5, 0.01]}}, "fail"),
        ("0", LONG, f'{{"n": {LONG}}}', "pass"),
        ("0", LONG, f'{{"n": {OTHER}}}', "fail"),
    ],
)
def test_a_json_column_keeps_every_digit(before, after, wanted, verdict):
    result = on_sqlite(
        f"CREATE TABLE t (data TEXT); INSERT INTO t VALUES ('{{\"n\": {before}}}')",
        f"UPDATE t SET data = '{{\"n\": {after}}}'",
        expected={} if wanted is None else {"t": {"1": {"data": wanted}}},
    )
    assert result.verdict == verdict
