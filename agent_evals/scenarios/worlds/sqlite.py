"""Give a trial its own copy of a SQLite database."""

import re
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jiter

from agent_evals.core.changes import key_text
from agent_evals.core.errors import unknown
from agent_evals.core.values import compact
from agent_evals.files.disk import check_depth
from agent_evals.metrics.exact_numbers import with_exact_numbers

_TABLES = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
_SHADOW_TABLES = "SELECT name FROM pragma_table_list WHERE type = 'shadow'"
_DECLARED_TYPE = "SELECT upper(type) FROM pragma_table_info(?) WHERE name = ?"
# A full-text table that only indexes the rows of another.
_INDEX = re.compile(r"USING\s+fts(5vocab|4aux|\d\s*\(.*\bcontent\s*=\s*+(?!''|\"\"))", re.I | re.S)
_KEY = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"


@dataclass(frozen=True)
class SQLiteCopy:
    path: str
    as_lists: Collection[str] = ()

    def read(self) -> dict[str, Any]:
        """Return the committed rows as `{table: {key: row}}`. A key's columns are joined by `/`.

        A text that is a JSON object or array is parsed, since SQLite has no type for JSON.
        """
        with closing(sqlite3.connect(self.path)) as db:
            db.execute("BEGIN")  # all tables as of one moment
            return {table: _rows(db, table, table in self.as_lists) for table in _tables(db)}


@contextmanager
def sqlite_copy(
    source: str | PathLike[str],
    rows: Mapping[str, Mapping[Any, Mapping[str, Any]]] | None = None,
    *,
    as_lists: Collection[str] = (),
) -> Iterator[SQLiteCopy]:
    """Make a temporary copy of a SQLite database, as a context manager that deletes it on exit.

    Args:
        source: The database file, which is not changed.
        rows: Rows to update or add in the copy, as `{table: {primary key: {column: value}}}`.
        as_lists: Tables to read as lists of rows and not by key, for when the keys are generated.

    Yields:
        The copy. It has a `path`, and a `read()` to give to a `World`.

    Raises:
        FileNotFoundError: `source` does not exist.
        ValueError: `rows` or `as_lists` names a table that the database lacks.
    """
    if not (file := Path(source).resolve()).is_file():
        raise FileNotFoundError(f"there is no file {file}")
    with TemporaryDirectory(prefix="agent-evals-", ignore_cleanup_errors=True) as folder:
        copy = SQLiteCopy(str(Path(folder, file.name)), as_lists)
        with (
            closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as original,
            closing(sqlite3.connect(copy.path)) as db,
        ):
            db.execute("PRAGMA synchronous = OFF")
            original.backup(db)  # unlike a copy of the file, it has what is in the write-ahead log
            if stray := [name for name in [*(rows or ()), *as_lists] if name not in _tables(db)]:
                raise ValueError(unknown("table", stray[0], _tables(db)))
            for table, by_key in (rows or {}).items():
                for key, columns in by_key.items():
                    _put(db, table, key, columns)
            db.commit()
        yield copy


def _tables(db: sqlite3.Connection) -> list[str]:
    """Return the tables that hold data, without those that SQLite keeps up as indexes."""
    tables = dict(db.execute(_TABLES).fetchall())
    virtual = [name for name, sql in tables.items() if sql.startswith("CREATE VIRTUAL")]
    left_out = {name for name in virtual if _INDEX.search(tables[name]) or not _can_read(db, name)}
    with suppress(sqlite3.OperationalError):  # SQLite tells shadow tables apart since 3.37
        left_out.update(name for (name,) in db.execute(_SHADOW_TABLES))
    return [name for name in tables if name not in left_out]


def _can_read(db: sqlite3.Connection, table: str) -> bool:
    """Return False for a virtual table of an extension. Its shadow tables show its changes."""
    try:
        db.execute(f"SELECT * FROM {_quoted(table)} LIMIT 0")
    except sqlite3.OperationalError as error:
        if "no such module" in str(error):
            return False
        raise
    return True


def _key_of(db: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in db.execute(_KEY, [table])] or ["rowid"]


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _key_as_text(db: sqlite3.Connection, table: str) -> str:
    """Return the SQL expression for a row's key as `read` gives it."""
    joined = " || '/' || ".join(
        f"CASE typeof({column}) WHEN 'blob' THEN lower(hex({column})) ELSE {column} END"
        for column in map(_quoted, _key_of(db, table))
    )
    return f"CAST({joined} AS TEXT)"


def _rows(db: sqlite3.Connection, table: str, as_list: bool) -> Any:
    cursor = db.execute(f"SELECT *, {_key_as_text(db, table)} FROM {_quoted(table)}")
    columns = [about[0] for about in cursor.description[:-1]]

    def by_column(row: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(columns, map(_parsed, row), strict=False))

    if as_list:
        return list(map(by_column, cursor))
    by_key = {row[-1]: by_column(row) for row in cursor}
    if len(by_key) < db.execute(f"SELECT count(*) FROM {_quoted(table)}").fetchone()[0]:
        raise ValueError(f"two rows of {table} have keys that read alike; name it in `as_lists`")
    return by_key


def _parsed(value: Any) -> Any:
    if type(value) is str and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            data = jiter.from_json(value.encode(), allow_inf_nan=False, catch_duplicate_keys=True)
            check_depth(data)
            return with_exact_numbers(data, value)
    return value


def _put(db: sqlite3.Connection, table: str, key: Any, columns: Mapping[str, Any]) -> None:
    names, text = _key_of(db, table), key_text(key)
    if len(parts := text.split("/", len(names) - 1)) != len(names):
        raise ValueError(f"a key of {table} is written {'/'.join(names)}, got {key!r}")
    typed_key = [_typed(db, table, *pair, is_key=True) for pair in zip(names, parts, strict=True)]
    row = {name: _typed(db, table, name, value) for name, value in columns.items()}
    by_value = " AND ".join(f"{_quoted(name)} = ?" for name in names)
    settings = ", ".join(f"{_quoted(name)} = ?" for name in row) or "{0} = {0}".format(
        _quoted(names[0])
    )
    # The first uses the index. The second finds a key whose type differs from that of other rows.
    for where, values in ((by_value, typed_key), (f"{_key_as_text(db, table)} = ?", [text])):
        update = f"UPDATE {_quoted(table)} SET {settings} WHERE {where}"
        if db.execute(update, [*row.values(), *values]).rowcount:
            return
    row = dict(zip(names, typed_key, strict=True)) | row
    listed, marks = ", ".join(map(_quoted, row)), ", ".join("?" for _ in row)
    db.execute(f"INSERT INTO {_quoted(table)} ({listed}) VALUES ({marks})", [*row.values()])


def _typed(
    db: sqlite3.Connection, table: str, column: str, value: Any, *, is_key: bool = False
) -> Any:
    """Convert a value to the type that the column holds, where SQLite would not do so itself."""
    if isinstance(value, Mapping | list):
        return compact(value)
    if not isinstance(value, str):
        return value
    name = _quoted(column)
    sample = f"SELECT typeof({name}) FROM {_quoted(table)} WHERE {name} NOT NULL LIMIT 1"
    (held,) = db.execute(sample).fetchone() or [None]
    (declared,) = db.execute(_DECLARED_TYPE, [table, column]).fetchone() or [""]
    if held == "blob" or (held is None and re.search("BLOB|BINARY", declared)):
        with suppress(ValueError):
            return bytes.fromhex(value)
    is_integer = re.fullmatch(r"0|-?[1-9]\d{0,17}", value)
    return int(value) if is_key and is_integer and held in (None, "integer") else value
