"""Copy an in-memory store or checkpointer for one trial.

Code often reaches it through a global variable, so the user's object forwards to the current
trial's copy for as long as any trial has one. Afterwards it is as it was, except for what a
function wrote before it ran its graph: that may be a fill which the function will not repeat.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from inspect import unwrap
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore, Item
from langgraph.store.memory import InMemoryStore

from agent_evals.adapters.interception import patches
from agent_evals.adapters.interception.background import carried
from agent_evals.adapters.kinds.store_changes import EarlyWrite, ItemPath, is_same
from agent_evals.adapters.private import STORE_TABLES

# The trial's copy of each table, by the `id` of the original. Two stores may share a table.
trial_tables = carried(ContextVar[dict[int, Any] | None]("agent_evals_store_copies", default=None))
_users = Counter[int]()
_lock = threading.Lock()


def _tables(store: object) -> list[str]:
    """Return the names of the attributes that hold an in-memory store's or checkpointer's data."""
    if isinstance(store, BaseStore):
        return list(STORE_TABLES)
    return [name for name, value in vars(store).items() if type(value) in (defaultdict, _Routed)]


def can_copy(store: object) -> bool:
    """Return whether all of its data is in memory. A subclass may keep it elsewhere."""
    if isinstance(store, InMemorySaver):
        return type(store).put is InMemorySaver.put and "storage" in _tables(store)
    return (
        isinstance(store, InMemoryStore)
        and _batch_methods(type(store)) == _batch_methods(InMemoryStore)
        and all(isinstance(getattr(store, name), dict | _Routed) for name in STORE_TABLES)
    )


def _batch_methods(kind: type[InMemoryStore]) -> list[Any]:
    """Return them as they are without our patches, such as those of a tape."""

    def is_theirs(method: Any) -> bool:
        return getattr(method, "__globals__", None) is not vars(patches)

    return [unwrap(method, stop=is_theirs) for method in (kind.batch, kind.abatch)]


@contextmanager
def copy_for_trial(store: Any) -> Iterator[Any]:
    """Yield a copy, which also stands in for the store itself in this trial."""
    copies, own = trial_tables.get(), copy(store)
    assert copies is not None
    with _lock:
        for name in _tables(store):
            table = _original(store, name)
            if id(table) not in copies:
                copies[id(table)] = copied(table)
            setattr(store, name, _Routed(table))
            setattr(own, name, copies[id(table)])
        _users[id(store)] += 1
        if isinstance(store, InMemoryStore):
            _undo_early_writes(store, own)
    try:
        yield own
    finally:
        with _lock:
            _users[id(store)] -= 1
            for name in () if _users[id(store)] else _tables(store):
                setattr(store, name, getattr(store, name).original)


def _original(store: object, name: str) -> Any:
    table = getattr(store, name)
    return table.original if isinstance(table, _Routed) else table


_Row = list[Any]  # an item and its vectors, each of which may be None


class KeptWrite(NamedTuple):
    """An early write that is in the user's store, and not in the trials' copies."""

    first: EarlyWrite
    before: _Row
    item: Item | None

    def values(self) -> list[Any]:
        return [item.value for item in (self.before[0], self.item) if item]


_kept = WeakKeyDictionary[InMemoryStore, dict[ItemPath, KeptWrite]]()


def kept_writes(store: InMemoryStore) -> dict[ItemPath, KeptWrite]:
    """Return the early writes that the store holds. Other threads may add to them."""
    return _kept.get(store, {})


def value_in(store: InMemoryStore, path: ItemPath) -> Any:
    item = _row([getattr(store, name) for name in STORE_TABLES], path)[0]
    return item and item.value


def keep_early_write(store: InMemoryStore, own: InMemoryStore, write: EarlyWrite) -> None:
    """Write an item of the trial's copy through to the user's store."""
    tables, path = [_original(store, name) for name in STORE_TABLES], write.path
    row = copied(_row([getattr(own, name) for name in STORE_TABLES], path))
    with _lock:
        kept = _kept.setdefault(store, {})
        first, before, _ = kept.pop(path, None) or (write, _row(tables, path), None)
        if not is_same(before[0] and before[0].value, row[0] and row[0].value):
            kept[path] = KeptWrite(first, before, row[0])
        _set_row(tables, path, row)


def _undo_early_writes(store: InMemoryStore, own: InMemoryStore) -> None:
    tables, kept = [_original(store, name) for name in STORE_TABLES], kept_writes(store)
    for path, write in kept.copy().items():
        if _row(tables, path)[0] is write.item:
            _set_row([getattr(own, name) for name in STORE_TABLES], path, copied(write.before))
        else:  # the user or a world has written it since
            del kept[path]


def _row(tables: list[Any], path: ItemPath) -> _Row:
    return [table.get(path[:-1], {}).get(path[-1]) for table in tables]


def _set_row(tables: list[Any], path: ItemPath, row: _Row) -> None:
    for table, cell in zip(tables, row, strict=True):
        namespace = table[path[:-1]]
        if cell is None:
            namespace.pop(path[-1], None)
        else:
            namespace[path[-1]] = cell
        if not namespace:
            del table[path[:-1]]


def copied(value: Any) -> Any:
    """Copy tables, items and the containers in their values. Other objects are shared."""
    if isinstance(value, dict):
        table = copy(value)
        table.update({key: copied(each) for key, each in value.items()})
        return table
    if isinstance(value, Item):
        item = copy(value)
        item.value = copied(value.value)
        return item
    if isinstance(value, list) and not (value and isinstance(value[0], float)):  # not a vector
        return list(map(copied, value))
    return copy(value) if isinstance(value, list | set) else value


class _Routed(MutableMapping[Any, Any]):
    """One table of a store, forwarding to the current trial's copy or else to the original."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def _table(self) -> Any:
        return (trial_tables.get() or {}).get(id(self.original), self.original)

    def __getitem__(self, key: Any) -> Any:
        return self._table()[key]

    def get(self, key: Any, default: Any = None) -> Any:
        return self._table().get(key, default)  # which adds no key to a defaultdict

    def __setitem__(self, key: Any, value: Any) -> None:
        self._table()[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._table()[key]

    def __contains__(self, key: object) -> bool:
        return key in self._table()

    def __iter__(self) -> Iterator[Any]:
        yield from self._table()

    def __len__(self) -> int:
        return len(self._table())
