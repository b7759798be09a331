"""Account for what a function writes to an in-memory store before it runs a graph that has it.

Such an early write may be about its one case, or may be a fill that the function never repeats. So
it stays in the user's store, but other trials' copies lack it. One that asks for the item is
unscored, unless it makes the write too.
"""

import threading
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langgraph.store.base import GetOp, Item, Op, PutOp
from langgraph.store.memory import InMemoryStore

from agent_evals.adapters.kinds.store_copies import original_tables, tables_of
from agent_evals.adapters.kinds.store_items import (
    ItemPath,
    content_of,
    copied,
    is_same,
    path_of,
    would_show,
)

_Row = list[Any]  # an item and its vectors, each of which may be None


class _Write(NamedTuple):
    path: ItemPath
    content: str | None
    is_conditional: bool  # the function first looked for the item, so it may do so in any trial


class _Kept(NamedTuple):
    first: _Write  # the first early write of the item
    before: _Row
    item: Item | None


_kept = WeakKeyDictionary[InMemoryStore, dict[ItemPath, _Kept]]()
_lock = threading.Lock()


def has_early_writes(store: InMemoryStore) -> bool:
    return bool(_kept.get(store))


class EarlyWrites:
    """Keeps the early writes of other trials out of `own`, one trial's copy of `store`."""

    def __init__(self, store: InMemoryStore, own: InMemoryStore) -> None:
        self._shared, self._own = original_tables(store), tables_of(own)
        self._early_gets = set[ItemPath]()
        self._early_searches: list[Op] = []
        self._early_writes: list[_Write] = []
        self._written = set[ItemPath]()
        self._missed: dict[ItemPath, _Write] = {}  # those of others that the trial asked for
        self._missed_namespaces = set[ItemPath]()
        with _lock:
            self._kept = _kept.setdefault(store, {})
            for path, write in self._kept.copy().items():
                if _row(self._shared, path)[0] is write.item:
                    _set_row(self._own, path, copied(write.before))
                else:  # the user or a world has written it since
                    del self._kept[path]

    def note_read(self, read: Op, *, is_early: bool) -> None:
        if is_early and isinstance(read, GetOp):
            self._early_gets.add(path_of(read))
        elif is_early:
            self._early_searches.append(read)
        for path in [path_of(read)] if isinstance(read, GetOp) else list(self._kept):
            is_new = path not in self._written and path not in self._missed
            if is_new and (kept := self._kept.get(path)):
                items = (kept.before[0], kept.item)
                if any(would_show(read, path, item.value) for item in items if item):
                    self._missed[path] = kept.first
                    self._missed_namespaces.add(path[:-1])

    def note_write(self, put: PutOp, *, is_early: bool) -> None:
        """Note a write that has been made in the copy."""
        self._written.add(path := path_of(put))
        if not is_early:
            return
        is_conditional = path in self._early_gets or any(
            would_show(search, path, put.value or {}) for search in self._early_searches
        )
        self._early_writes.append(write := _Write(path, content_of(put.value), is_conditional))
        if path[:-1] not in self._missed_namespaces:  # or the store would be filled twice
            self._keep(write)

    def _keep(self, write: _Write) -> None:
        path, row = write.path, copied(_row(self._own, write.path))
        with _lock:
            first, before, _ = self._kept.pop(path, None) or (write, _row(self._shared, path), None)
            if not is_same(before[0] and before[0].value, row[0] and row[0].value):
                self._kept[path] = _Kept(first, before, row[0])
            _set_row(self._shared, path, row)

    def first_lacking(self) -> ItemPath | None:
        """Return an item of another trial that this one asked for, and may have needed.

        It did not if it wrote the same, or if both looked first and then wrote in that namespace.
        """
        made = {(write.path, write.content) for write in self._early_writes if write.content}
        namespaces = {write.path[:-1] for write in self._early_writes}
        for path, missed in self._missed.copy().items():
            is_refilled = (path, missed.content) in made or (
                missed.is_conditional and path[:-1] in namespaces
            )
            if not is_refilled:
                return path
        return None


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
