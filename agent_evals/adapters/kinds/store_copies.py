"""Copy an in-memory store or checkpointer for one trial.

Code often reaches it through a global variable, so the user's object forwards to the current
trial's copy for as long as any trial has one.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore, Item
from langgraph.store.memory import InMemoryStore

from agent_evals.adapters.interception.background import carried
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
        and (type(store).batch, type(store).abatch) == (InMemoryStore.batch, InMemoryStore.abatch)
        and all(isinstance(getattr(store, name), dict | _Routed) for name in STORE_TABLES)
    )


@contextmanager
def copy_for_trial(store: Any) -> Iterator[Any]:
    """Yield a copy, which also stands in for the store itself in this trial."""
    copies, own = trial_tables.get(), copy(store)
    assert copies is not None
    with _lock:
        for name in _tables(store):
            table = getattr(store, name)
            table = table.original if isinstance(table, _Routed) else table
            if id(table) not in copies:
                copies[id(table)] = _copied(table)
            setattr(store, name, _Routed(table))
            setattr(own, name, copies[id(table)])
        _users[id(store)] += 1
    try:
        yield own
    finally:
        with _lock:
            _users[id(store)] -= 1
            for name in () if _users[id(store)] else _tables(store):
                setattr(store, name, getattr(store, name).original)


def _copied(value: Any) -> Any:
    """Copy tables, items and the containers in their values. Other objects are shared."""
    if isinstance(value, dict):
        table = copy(value)
        table.update({key: _copied(each) for key, each in value.items()})
        return table
    if isinstance(value, Item):
        item = copy(value)
        item.value = _copied(value.value)
        return item
    if isinstance(value, list) and not (value and isinstance(value[0], float)):  # not a vector
        return list(map(_copied, value))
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
