"""Give each trial its own copy of the in-memory store that a graph was compiled with.

Nodes and tools often use that store through a global variable too. So while trials run, the user's
object leads to the copy of the trial that is asking. Afterwards it is as it was.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any

from langgraph.store.base import BaseStore, Item
from langgraph.store.memory import InMemoryStore

from agent_evals.adapters.live.background import carried
from agent_evals.adapters.live.private import STORE_TABLES

# By the `id` of the original.
_copies = carried(ContextVar[dict[int, BaseStore] | None]("agent_evals_store_copies", default=None))
_users = Counter[int]()
_lock = threading.Lock()


def begin_trial() -> None:
    """Call this before the world is set up, so that the world sees the trial's copies too."""
    _copies.set({})


def can_copy(store: BaseStore) -> bool:
    """Whether all that the store holds is in memory. A subclass may keep it elsewhere."""
    return (
        isinstance(store, InMemoryStore)
        and (type(store).batch, type(store).abatch) == (InMemoryStore.batch, InMemoryStore.abatch)
        and all(isinstance(getattr(store, name), defaultdict | _Routed) for name in STORE_TABLES)
    )


@contextmanager
def trials_copy(store: BaseStore) -> Iterator[BaseStore]:
    """Yield a copy, which also stands in for the store itself in this trial."""
    copies, own = _copies.get(), copy(store)
    assert copies is not None
    with _lock:
        for name in STORE_TABLES:
            if not _users[id(store)]:
                setattr(store, name, _Routed(id(store), name, getattr(store, name)))
            setattr(own, name, _copied(getattr(store, name).original))
        _users[id(store)] += 1
    copies[id(store)] = own
    try:
        yield own
    finally:
        with _lock:
            _users[id(store)] -= 1
            for name in () if _users[id(store)] else STORE_TABLES:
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
    """One table of a store: that of the current trial's copy, or else the original."""

    def __init__(self, store_id: int, name: str, original: Any) -> None:
        self.store_id, self.name, self.original = store_id, name, original

    def _table(self) -> Any:
        return getattr((_copies.get() or {}).get(self.store_id), self.name, self.original)

    def __getitem__(self, key: Any) -> Any:
        return self._table()[key]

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
