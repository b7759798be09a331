"""Keep what trials change in the databases that they share, and check each read against that.

A database may be opened anew on each turn, so its items are known by their content.
"""

import threading
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

from langgraph.store.base import GetOp, ListNamespacesOp, Op, PutOp, SearchOp

from agent_evals.adapters.kinds.store_items import (
    ItemPath,
    content_of,
    copied,
    is_same,
    path_of,
    would_show,
)
from agent_evals.adapters.live.recorder import is_watching

# The database's file, and the item. Stores that name no file may all be one database.
_Address = tuple[str | None, ItemPath]
# Yields the batches to run and is sent their results, so that it serves sync and async stores.
_Steps = Generator[list[Op], list[Any], Any]

_ABSENT = content_of(None)


@dataclass(eq=False)
class Handle:
    """What is known of one store object, also after it is gone."""

    kind: type
    file: str | None
    only_trial: object  # None once a second trial has used it

    def may_reopen(self, other: "Handle") -> bool:
        """Return whether the other may have been opened for one trial, on this one's database."""
        return other.only_trial is not None and other.kind is self.kind


@dataclass
class _Change:
    """What trials have done to one item. A value of None is an item's absence."""

    before: Any = None  # the value that no trial wrote, unless to fill the store
    filled_by: object = None  # the trial that did so
    authors: dict[str | None, object] = field(default_factory=dict)  # by content, the latest last
    handle: Handle | None = None  # what the latest write went through


_changes: dict[_Address, _Change] = {}
_lock = threading.Lock()


class DatabaseUse:
    """What one trial writes to shared stores, and reads from them.

    A function may fill a database on first use: before it runs its graph, it finds nothing and
    then writes. Other trials may read such items, unless they write beside them that early too.
    """

    def __init__(self) -> None:
        self.token = object()  # stands for the trial in what outlives it
        self.leak: tuple[ItemPath, type] | None = None  # an item that it read, and its store's kind
        self._own: dict[_Address, Any] = {}  # the value that it or its world last wrote
        self._read: dict[_Address, tuple[Any, Any]] = {}  # the value that it last got, and a copy
        self._has_found_nothing = False
        self._fills_read: dict[_Address, type] = {}
        self._early_namespaces = set[_Address]()

    def false_fill(self) -> tuple[ItemPath, type] | None:
        """Return an item that was read as part of a fill, although this trial added to that."""
        for (file, path), kind in self._fills_read.copy().items():
            if (file, path[:-1]) in self._early_namespaces:
                return path, kind
        return None

    def run(self, store: Handle, ops: list[Op], *, is_early: bool) -> _Steps:
        """Run a batch, and return its results. `is_early` is true before the graph has run."""
        writes = [op for op in ops if isinstance(op, PutOp)]
        found = yield from _values([path_of(op) for op in writes if is_watching()])
        with _lock:  # first, as another trial may read the item before this one goes on
            for write in writes:
                self._note_write(store, write, found.get(path_of(write)), is_early)
        results = yield ops
        for op, result in zip(ops, results, strict=True):
            if is_watching() and not isinstance(op, PutOp):  # a world may read everything
                self._has_found_nothing |= not result
                yield from self._check(store, op, result)
        self._own.update({(store.file, path_of(op)): copied(op.value) for op in writes})
        return results

    def _note_write(self, store: Handle, op: PutOp, found: Any, is_early: bool) -> None:
        address, content = (store.file, path_of(op)), content_of(op.value)
        if is_early:
            self._early_namespaces.add((store.file, tuple(op.namespace)))
        if not (is_watching() or address in _changes):
            return
        change = _changes.setdefault(address, _Change())
        # Two trials may fill the store at once, each without having seen the other's items.
        is_new = found is None or (change.filled_by and address not in self._fills_read)
        is_fill = is_early and self._has_found_nothing and is_new
        if is_fill or not is_watching():  # the store is being filled, or put back
            change.before, change.handle = copied(op.value), None
            change.filled_by = self.token if is_fill else None
            change.authors.pop(None, None)
            return
        got, as_read = self._read.get(address, (None, None))
        found = as_read if found is got else found  # a store in memory shows edits made in place
        if is_same(found, change.before) or not self._author(store, address, found):
            change.before = copied(found)
        change.authors.pop(content, None)
        change.authors[content], change.handle = self.token, store

    def _author(self, store: Handle, address: _Address, value: Any) -> object:
        """Return the trial that left this value, or None if none did."""
        change, content = _changes[address], content_of(value)
        authors, is_same_store = change.authors, change.handle is store
        if value is None:  # absence has no content, so it takes more to know the database
            is_reopened = change.handle and store.may_reopen(change.handle)
            return authors.get(content) if store.file or is_same_store or is_reopened else None
        if content is not None and content in authors:
            return authors[content]
        latest = next(reversed(authors), _ABSENT)
        if is_same_store and latest != _ABSENT:  # the store may have altered what it was given
            return authors[latest]
        return authors.get(None) if store.file or address not in self._own else None

    def _check(self, store: Handle, read: Op, result: Any) -> _Steps:
        """Note a leak if an item is in the result, or is missing, by another trial's doing."""
        if isinstance(read, GetOp):
            seen = {path_of(read): result.value if result else None}
        else:
            seen = {path_of(i): i.value for i in result} if isinstance(read, SearchOp) else {}
            suspects = self._suspects(store, read, result)
            seen |= yield from _values([path for path in suspects if path not in seen])
        for path, value in seen.items():
            self._read[address := (store.file, path)] = value, copied(value)
            with _lock:
                if not (change := _changes.get(address)):
                    continue
                author = self._author(store, address, value)
            if not is_same(value, self._own.get(address, change.before)):
                if author not in (None, self.token):
                    self.leak = self.leak or (path, store.kind)
            elif change.filled_by not in (None, self.token) and address not in self._own:
                self._fills_read[address] = store.kind

    def _suspects(self, store: Handle, read: Op, result: Any) -> Iterator[ItemPath]:
        """Yield the items that other trials changed, and that the result may rest on or lack."""
        prefix = tuple(read.namespace_prefix) if isinstance(read, SearchOp) else ()
        with _lock:
            changed = [
                (path, self._own.get((file, path), change.before))
                for (file, path), change in _changes.items()
                if (file, path[: len(prefix)]) == (store.file, prefix)
                and any(author is not self.token for author in change.authors.values())
            ]
        for path, expected in changed:
            is_listed = isinstance(read, ListNamespacesOp) and path[:-1][: read.max_depth] in result
            # A namespace may be listed only for an item that should not be there.
            if expected is None if is_listed else would_show(read, path, expected):
                yield path


def _values(paths: list[ItemPath]) -> Generator[list[Op], list[Any], dict[ItemPath, Any]]:
    """Read what these items hold now, without prolonging their lives."""
    items = (yield [GetOp(p[:-1], p[-1], refresh_ttl=False) for p in paths]) if paths else []
    return {path: item.value if item else None for path, item in zip(paths, items, strict=True)}
