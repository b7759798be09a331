"""What trials have changed in the databases that they share, kept in bounded memory.

The latest changes are kept in full. Of older ones, and of checkpoints, only a hash is kept. That
can leave a trial unscored needlessly, but hides no leak.
"""

import json
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from inspect import unwrap
from typing import Any, NamedTuple

from langgraph.store.base import GetOp, ListNamespacesOp, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from agent_evals.core.values import digest

MAX_CHANGES = 10_000  # items
MAX_VERSIONS = 32  # of one item

ItemPath = tuple[str, ...]  # an item's namespace, then its key
# The database's file, and the item. Stores that name no file may all be one database.
Address = tuple[str | None, ItemPath]


def path_of(item: Any) -> ItemPath:
    """Return the path of an item, or of an operation on one."""
    return (*item.namespace, item.key)


def content_of(value: Any) -> str | None:
    """Return a digest, or None if the value is not JSON, as each database stores that its way."""
    try:
        return digest(json.loads(json.dumps(value, allow_nan=False), parse_int=float))
    except (TypeError, ValueError):
        return None


def is_same(value: Any, other: Any) -> bool:
    content = content_of(value)
    return content is not None and content == content_of(other)


def would_show(read: Op, path: ItemPath, value: Any) -> bool:
    """Return whether a read would show this item, if the store held no other."""
    if value is None:
        return False
    if isinstance(read, GetOp):
        return path_of(read) == path
    if isinstance(read, SearchOp):
        if path[:-1][: len(read.namespace_prefix)] != tuple(read.namespace_prefix):
            return False
        # A database reads a dotted key as a path into the value, and InMemoryStore does not.
        wanted = {key: each for key, each in (read.filter or {}).items() if "." not in key}
        read = SearchOp((), wanted)
    elif isinstance(read, ListNamespacesOp):
        read = read._replace(offset=0)
    store, batch = InMemoryStore(), unwrap(InMemoryStore.batch)  # as no patch is to see this
    batch(store, [PutOp(path[:-1], path[-1], value)])
    with suppress(TypeError, ValueError):  # a comparison that only the database can make
        return bool(batch(store, [read])[0])
    return True


class EarlyWrite(NamedTuple):
    """A write that a function made before it ran its graph.

    It may fill the store for every trial, or be about the one case. Only a trial that does without
    it and then makes it too shows that the difference does not matter.
    """

    path: ItemPath
    content: str | None
    is_conditional: bool  # the function first looked for the item, so it may do so in any trial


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
class Change:
    """What trials have done to one item. A value of None is an item's absence."""

    before: Any  # the value that no trial wrote
    early: EarlyWrite | None = None  # the write that first changed it, if that was early
    authors: dict[str | None, object] = field(default_factory=dict)  # by content, the latest last
    handle: Handle | None = None  # what the latest write went through


class HashSet:
    """A Bloom filter of 8 MB. With a million members, it wrongly finds 1 key in 40 million."""

    _BITS = 2**26

    def __init__(self) -> None:
        self._lock, self._is_empty = threading.Lock(), True

    @cached_property
    def _bytes(self) -> bytearray:
        return bytearray(self._BITS // 8)

    def _bits(self, key: Hashable) -> Iterator[tuple[int, int]]:
        start, step = divmod(hash(repr(key)), self._BITS)
        return (divmod((start + n * (step | 1)) % self._BITS, 8) for n in range(8))

    def add(self, key: Hashable) -> None:
        with self._lock:
            for byte, bit in self._bits(key):
                self._bytes[byte] |= 1 << bit
            self._is_empty = False

    def __contains__(self, key: Hashable) -> bool:
        return not self._is_empty and all(self._bytes[n] >> bit & 1 for n, bit in self._bits(key))


class Changes:
    """The changed items by address, the latest last. Hold `lock` to read or edit them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.latest = OrderedDict[Address, Change]()
        self._older = HashSet()

    def keep(self, address: Address, change: Change) -> None:
        self.latest[address] = change
        self.latest.move_to_end(address)
        if len(change.authors) > MAX_VERSIONS:
            self._older.add(("content", address, content := next(iter(change.authors))))
            del change.authors[content]
        if len(self.latest) > MAX_CHANGES:
            (file, path), oldest = self.latest.popitem(last=False)
            for length in range(len(path) + 1):
                self._older.add(("written", file, path[:length]))
                if oldest.before is not None:
                    self._older.add(("replaced", file, path[:length]))

    def once_held(self, address: Address, content: str | None) -> bool:
        """Return whether a trial wrote this content too long ago for its author to be kept."""
        return ("content", address, content) in self._older

    def has_older(self, file: str | None, prefix: ItemPath, *, is_there: bool) -> bool:
        """Return whether a change that is no longer kept may be why this is there, or missing."""
        return ("written" if is_there else "replaced", file, prefix) in self._older
