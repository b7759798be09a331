"""Store a monitor's events and counts in SQLite, or in PostgreSQL for several hosts."""

import hashlib
import json
import re
import sqlite3
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from agent_evals.core.errors import UsageError, refuse_newer
from agent_evals.runtime.secrets import Secrets

# Version 2 adds `ae_parts`. A store is upgraded only when it needs that table, never by reading.
SCHEMA = 2
LONGEST_ROW = 4000  # characters; a longer result is kept in parts, and its row has their key
DEFAULT_STORE = ".agent-evals/monitor.sqlite"
UNMEASURED = "unmeasured:"  # starts the name of a count that belongs to one metric

_TABLES = (
    "ae_schema (version INTEGER PRIMARY KEY)",
    "ae_events (id TEXT PRIMARY KEY, at DOUBLE PRECISION, result TEXT, metrics TEXT)",
    "ae_scores (name TEXT, at DOUBLE PRECISION, value DOUBLE PRECISION, fingerprint TEXT)",
    "ae_feedback (id TEXT, at DOUBLE PRECISION, positive INTEGER, comment TEXT)",
    "ae_counts (day TEXT, name TEXT, n BIGINT, PRIMARY KEY (day, name))",
    "ae_alerts (key TEXT PRIMARY KEY, at DOUBLE PRECISION, message TEXT)",
)
_INDEXES = ("ae_events_at ON ae_events (at)", "ae_scores_at ON ae_scores (name, at)")

_PIECE = re.compile(r".{1,200}?(?:[,.] |\\n)|.{1,200}", re.DOTALL)
_TEXT, _KEYS = "t", "k"  # a part's first letter: it holds text, or the keys of other parts
_KEY_LENGTH = 24


class MonitorStore:
    """A connection that opens on first use, and again after any error.

    With `creates`, it adds its tables to a database that lacks them.
    """

    def __init__(self, place: str | PathLike[str], *, creates: bool = True) -> None:
        self._creates = creates
        self.is_postgres = fspath(place).startswith(("postgres://", "postgresql://"))
        self.place = fspath(place) if self.is_postgres else str(Path(place).absolute())
        self._connection: Any = None
        self._version = 1
        self._lock = threading.RLock()
        if self.is_postgres:
            try:
                import psycopg  # noqa: F401
            except ImportError:
                raise UsageError("PostgreSQL needs: pip install 'agent-evals[postgres]'") from None

    def _connect(self) -> Any:
        if self.is_postgres:
            import psycopg

            return psycopg.connect(self.place, connect_timeout=10)
        Path(self.place).parent.mkdir(parents=True, exist_ok=True)
        return sqlite3.connect(self.place, timeout=30, check_same_thread=False)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock:
            try:
                if self._connection is None:
                    self._connection = self._connect()
                    self._prepare()
                yield
                self._connection.commit()
            except BaseException:
                self.close()
                raise

    def _run(self, statement: str, *values: Any) -> list[Any]:
        cursor = self._connection.execute(
            statement.replace("?", "%s") if self.is_postgres else statement, values
        )
        return list(cursor.fetchall()) if cursor.description else []

    def _lock_database(self) -> None:
        self._run("SELECT pg_advisory_xact_lock(7201)" if self.is_postgres else "BEGIN IMMEDIATE")

    def _prepare(self) -> None:
        if self._creates:
            self._lock_database()
            self._run(f"CREATE TABLE IF NOT EXISTS {_TABLES[0]}")
        version = self._run("SELECT max(version) FROM ae_schema")[0][0]
        if version is None and self._creates:
            for table in _TABLES[1:]:
                self._run(f"CREATE TABLE {table}")
            for index in _INDEXES:
                self._run(f"CREATE INDEX {index}")
            self._run("INSERT INTO ae_schema VALUES (1)")
        refuse_newer("the store", {"schema": version}, "schema", SCHEMA)
        self._version = version or 1
        self._connection.commit()

    def query(self, statement: str, *values: Any) -> list[Any]:
        with self._transaction():
            return self._run(statement, *values)

    def close(self) -> None:
        with self._lock, suppress(Exception):
            connection, self._connection = self._connection, None
            connection.close()

    def count(self, day: str, name: str, more: int, limit: int = 1 << 62) -> bool:
        """Add to a day's count, in one statement, unless that would pass the limit."""
        statement = (
            "INSERT INTO ae_counts VALUES (?, ?, ?) ON CONFLICT (day, name) DO UPDATE "
            "SET n = ae_counts.n + excluded.n WHERE ae_counts.n + excluded.n <= ? RETURNING n"
        )
        return more <= limit and bool(self.query(statement, day, name, more, limit))

    def add_event(self, at: float, result: dict[str, Any], metrics: dict[str, Any]) -> None:
        """Store an event. A scored one replaces the unscored one that feedback may have left."""
        update = "UPDATE SET result = excluded.result, metrics = excluded.metrics"
        statement = "INSERT INTO ae_events VALUES (?, ?, ?, ?) ON CONFLICT (id) DO "
        statement += update if metrics else "NOTHING"
        with self._transaction():
            text = self._store_if_long(json.dumps(result))
            self._run(statement, result["case_id"], at, text, json.dumps(metrics))
            for name, score in result["scores"].items():
                if score["value"] is not None:
                    values = (name, at, score["value"], metrics[name]["fingerprint"])
                    self._run("INSERT INTO ae_scores VALUES (?, ?, ?, ?)", *values)

    def _store_if_long(self, text: str) -> str:
        """Return the JSON for an event's row: the text if short, or else the key of its parts."""
        if len(text) <= LONGEST_ROW:
            return text
        self._lock_database()  # two writers of the same parts could deadlock
        if self._version < SCHEMA:
            self._run("CREATE TABLE IF NOT EXISTS ae_parts (key TEXT PRIMARY KEY, part TEXT)")
            self._run("INSERT INTO ae_schema VALUES (?) ON CONFLICT DO NOTHING", SCHEMA)
            self._version = SCHEMA
        root, by_key = split_into_parts(text)
        waiting = [root]
        while waiting:
            key = waiting.pop()
            statement = "INSERT INTO ae_parts VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING key"
            if self._run(statement, key, by_key[key]):  # a stored part's children are stored too
                waiting += _keys_in(by_key[key])
        return json.dumps(root)

    def events(self, condition: str, *values: Any) -> list[tuple[str, Any, Any]]:
        """Return the id, result and metrics of the events that an SQL `WHERE` clause selects."""

        @cache
        def part(key: str) -> str:
            return str(self._run("SELECT part FROM ae_parts WHERE key = ?", key)[0][0])

        def result(text: str) -> Any:
            stored = json.loads(text)
            return json.loads(join_parts(stored, part)) if isinstance(stored, str) else stored

        with self._transaction():
            rows = self._run(f"SELECT id, result, metrics FROM ae_events {condition}", *values)
            return [(event, result(text), json.loads(metrics)) for event, text, metrics in rows]

    def latest(self, name: str, fingerprint: str, number: int) -> list[float]:
        statement = "SELECT value FROM ae_scores WHERE name = ? AND fingerprint = ?"
        statement += " ORDER BY at DESC LIMIT ?"
        return [row[0] for row in self.query(statement, name, fingerprint, number)]

    def claim_alert(self, key: str, at: float, message: str, cooldown: float) -> bool:
        statement = (
            "INSERT INTO ae_alerts VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE "
            "SET at = excluded.at, message = excluded.message WHERE ae_alerts.at <= ? RETURNING key"
        )
        return bool(self.query(statement, json.dumps(key), at, json.dumps(message), at - cooldown))


def open_store(place: str | PathLike[str]) -> MonitorStore:
    """Open a store to read it. Raises UsageError if there is none, or it cannot be read."""
    store = MonitorStore(place, creates=False)
    if not store.is_postgres and not Path(place).is_file():
        raise UsageError(f"there is no store {place}")
    try:
        store.query("SELECT 1")
    except Exception as error:  # each driver has its own
        name = "the database" if store.is_postgres else place
        why = f"cannot read {name} as a monitor's store: {error}"
        raise UsageError(Secrets().with_secrets_of(store.place).redact(why)) from None
    return store


def day_of(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(at))


class Counts:
    """This process's counters, and how much of each has been saved."""

    def __init__(self, store: MonitorStore) -> None:
        self._store = store
        self._counted, self._saved = Counter[str](), Counter[str]()
        self._counting, self._saving = threading.Lock(), threading.Lock()

    def __getitem__(self, name: str) -> int:
        return self._counted[name]

    def add(self, name: str, more: int = 1) -> None:
        with self._counting:
            self._counted[name] += more

    def save(self) -> None:
        """Add the new counts to the store. Any that fail are saved next time."""
        with self._saving:
            with self._counting:
                new = self._counted - self._saved
            for name, more in new.items():
                self._store.count(day_of(time.time()), name, more)
                self._saved[name] += more


def split_into_parts(text: str) -> tuple[str, dict[str, str]]:
    """Cut a long text into parts, and return the key of the root part and all parts by key.

    Every event of a conversation repeats the turns before it. This is content-defined chunking: a
    repeated text is cut in the same places wherever it stands, so the store keeps its parts once.
    The keys are chunked too, level by level, so a turn adds only its own text and a few keys.
    """
    parts: dict[str, str] = {}
    items, kind, size = _PIECE.findall(text), _TEXT, 16
    while kind == _TEXT or len(items) > 1:
        groups = [kind + "".join(group) for group in _groups(items, size)]
        items = [hashlib.sha256(group.encode()).hexdigest()[:_KEY_LENGTH] for group in groups]
        parts.update(zip(items, groups, strict=True))
        kind, size = _KEYS, 4
    return items[0], parts


def _groups(items: list[str], size: int) -> Iterator[list[str]]:
    """Yield groups of about `size` items.

    A hash of the last two items decides where a group ends. One item alone repeats too often.
    """
    group: list[str] = []
    for item in items:
        group.append(item)
        may_end = len(group) > 1 and zlib.crc32("".join(group[-2:]).encode()) % size == 0
        if may_end or len(group) == 4 * size:
            yield group
            group = []
    if group:
        yield group


def _keys_in(part: str) -> list[str]:
    """Return the keys of the parts that this one is made of. A part of text has none."""
    starts = range(1, len(part), _KEY_LENGTH) if part[0] == _KEYS else ()
    return [part[start : start + _KEY_LENGTH] for start in starts]


def join_parts(key: str, read: Callable[[str], str]) -> str:
    """Return the text that has this root key. `read` returns a part by its key."""
    part = read(key)
    if part[0] == _TEXT:
        return part[1:]
    return "".join(join_parts(inner, read) for inner in _keys_in(part))
