"""Copy an in-memory store or checkpointer for one trial.

Code often reaches it through a global variable, so the user's object forwards to the current
trial's copy for as long as any trial has one. Afterwards it is as it was.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from inspect import unwrap
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from agent_evals.adapters.interception import patches
from agent_evals.adapters.interception.background import carried
from agent_evals.adapters.kinds.store_items import copied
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


def tables_of(store: InMemoryStore) -> list[Any]:
    return [getattr(store, name) for name in STORE_TABLES]


def original_tables(store: InMemoryStore) -> list[Any]:
    """Return the tables that the store has outside of any trial."""
    return [_original(store, name) for name in STORE_TABLES]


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
