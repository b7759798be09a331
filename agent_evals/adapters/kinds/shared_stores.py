"""Notice when a trial reads what another one left in a store or checkpointer that they share.

Code reaches a database through global variables too, and may open it anew on each turn. So its
class is patched, and items and checkpoints are known by their content. A class that one graph has
used is watched from the start of every later trial, since code may read before it runs its graph.
"""

import sqlite3
import threading
import weakref
from collections.abc import AsyncIterator, Generator, Iterable, Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore

from agent_evals.adapters.interception.background import carried
from agent_evals.adapters.interception.patches import Hold, Lease, Patch
from agent_evals.adapters.kinds.store_changes import (
    Address,
    Change,
    Changes,
    EarlyWrite,
    Handle,
    HashSet,
    ItemPath,
    content_of,
    is_same,
    path_of,
    would_show,
)
from agent_evals.adapters.kinds.store_copies import can_copy, copied
from agent_evals.adapters.live.recorder import is_watching
from agent_evals.adapters.protocol import Visibility

# Yields the batches to run and is sent their results, so that it serves sync and async stores.
_Steps = Generator[list[Op], list[Any], list[Any]]

_changes, _checkpoints = Changes(), HashSet()


class Watch:
    """What one trial writes to shared stores and checkpointers, and reads from them."""

    def __init__(self) -> None:
        self.visibility: Visibility | None = None  # where to report a leak, once the trial starts
        self.is_function = self.has_run_graph = False
        self.stores: Any = None  # its `TrialStores`, here since a world's thread starts before them
        self.token = object()  # stands for the trial in what outlives it
        self.own: dict[Address, Any] = {}  # the value that it or its world last wrote
        self.read: dict[Address, tuple[Any, Any]] = {}  # the value that it last got, and a copy
        self._withheld: dict[ItemPath, EarlyWrite] = {}
        self._withheld_contents = set[tuple[ItemPath, str | None]]()  # each with its namespace
        self._early_gets, self._early_searches = set[ItemPath](), list[Op]()
        self._early_writes = set[tuple[ItemPath, str | None]]()
        self._checkpoints = set[tuple[str, str]]()

    def report(self, fault: str) -> None:
        if self.visibility and is_watching():  # a world or a check may read everything
            self.visibility.fault = fault

    def note_early_read(self, op: Op) -> None:
        if isinstance(op, GetOp):
            self._early_gets.add(path_of(op))
        else:
            self._early_searches.append(op)

    def note_early_write(self, op: PutOp, before: Any) -> EarlyWrite:
        path, content, value = path_of(op), content_of(op.value), op.value or before or {}
        self._early_writes.add((path, content))
        searches = (would_show(search, path, value) for search in self._early_searches)
        return EarlyWrite(path, content, path in self._early_gets or any(searches))

    def withhold(self, write: EarlyWrite) -> None:
        """Note that the trial asked for another's early write, and did not get it."""
        self._withheld[write.path] = write
        self._withheld_contents.add((write.path[:-1], write.content))

    def is_refill(self, write: EarlyWrite) -> bool:
        """Return whether a write stands in for one that was withheld, under any key."""
        similar = write.path[:-1], write.content
        return write.path in self._withheld or bool(
            write.content and similar in self._withheld_contents
        )

    def finish(self) -> None:
        """Leave the trial unscored if it did without an early write that it did not make too."""
        if not (self._withheld and self.visibility):
            return
        made = self._early_writes.copy()
        paths = {path for path, _ in made}
        under_any_key = {(path[:-1], content) for path, content in made}
        for path, content, is_conditional in [*self._withheld.values()]:
            is_repeated = content is not None and (path, content) in made
            is_similar = path in paths or (content and (path[:-1], content) in under_any_key)
            if not (is_repeated or (is_conditional and is_similar)):
                self.visibility.fault = self.visibility.fault or _early_fault(path)

    def note_saved(self, config: Any, checkpoint: Any) -> None:
        if self.visibility:
            self._checkpoints.add(key := (_thread_of(config), checkpoint["id"]))
            _checkpoints.add(key)

    def note_loaded(self, saver: object, loaded: CheckpointTuple) -> None:
        key = (thread := _thread_of(loaded.config)), loaded.checkpoint["id"]
        if key not in self._checkpoints and key in _checkpoints:
            self.report(
                f"another trial also ran thread {thread} in the graph's {type(saver).__name__}; "
                "give the code that runs the graph a parameter named `config`, and pass that on"
            )


def _early_fault(path: ItemPath) -> str:
    return (
        f"the trial read {'/'.join(path)}, which another one changed before it ran its graph; "
        "if every trial needs it, fill the store before the run, or else write it in a node"
    )


class _Database:
    """Runs one trial's batch on a shared store, and compares what it reads with what it should."""

    def __init__(self, watch: Watch, handle: Handle) -> None:
        self._watch, self._handle, self._file = watch, handle, handle.file
        self._is_early = watch.is_function and not watch.has_run_graph and is_watching()

    def run(self, ops: list[Op]) -> _Steps:
        writes = [op for op in ops if isinstance(op, PutOp)]
        found = yield from _values([path_of(op) for op in writes if is_watching()])
        with _changes.lock:  # first, as another trial may read the item before this one goes on
            for write in writes:
                self._note_write(write, found.get(path_of(write)))
        results = list((yield ops))
        for n, op in enumerate(ops):
            if is_watching() and not isinstance(op, PutOp):
                results[n] = yield from self._checked(op, results[n])
        self._watch.own.update({(self._file, path_of(op)): copied(op.value) for op in writes})
        return results

    def _note_write(self, op: PutOp, found: Any) -> None:
        address, content = (self._file, path_of(op)), content_of(op.value)
        change = _changes.latest.get(address)
        if not is_watching():  # the store is being filled, or put back
            if change:
                change.before, change.early, change.handle = copied(op.value), None, None
                change.authors.pop(None, None)
            return
        got, as_read = self._watch.read.get(address, (None, None))
        found = as_read if found is got else found  # a store in memory shows edits made in place
        early = self._watch.note_early_write(op, found) if self._is_early else None
        change = change or Change(None)
        if is_same(found, change.before) or not self._author(address, change, found):
            change.before, change.early = copied(found), early
        change.authors.pop(content, None)
        change.authors[content], change.handle = self._watch.token, self._handle
        _changes.keep(address, change)

    def _author(self, address: Address, change: Change, value: Any) -> object:
        """Return the trial that left this value, or None if none did."""
        content, authors = content_of(value), change.authors
        is_same_store = change.handle is self._handle
        if value is None:  # absence has no content, so it takes more to know the database
            is_reopened = change.handle and self._handle.may_reopen(change.handle)
            return authors.get(content) if self._file or is_same_store or is_reopened else None
        if content is not None and content in authors:
            return authors[content]
        latest = next(reversed(authors), _ABSENT)
        if is_same_store and latest != _ABSENT:  # the store may have altered what it was given
            return authors[latest]
        if None in authors and (self._file or address not in self._watch.own):
            return authors[None]
        return _changes.once_held(address, content) or None

    def _is_leak(self, path: ItemPath, value: Any) -> bool:
        """Return whether the item has this value only because of another trial."""
        address, own = (self._file, path), self._watch.own
        if address not in own and _changes.has_older(self._file, path, is_there=value is not None):
            return True
        with _changes.lock:
            change = _changes.latest.get(address)
            if not change:  # a trial's own write is a change too, until that is no longer kept
                is_lost = _changes.has_older(self._file, path, is_there=True) and address in own
                return is_lost and not is_same(value, own[address])
            author = self._author(address, change, value)
            expected = own.get(address, change.before)
        return author not in (None, self._watch.token) and not is_same(value, expected)

    def _checked(self, read: Op, result: Any) -> Generator[list[Op], list[Any], Any]:
        """Report a leak in a read's result, and return the result that the agent is to get."""
        if self._is_early:
            self._watch.note_early_read(read)
        if isinstance(read, GetOp):
            seen = {path_of(read): result.value if result else None}
        else:
            seen = {path_of(i): i.value for i in result} if isinstance(read, SearchOp) else {}
            seen |= yield from _values([p for p in self._suspects(read, result) if p not in seen])
        self._watch.read |= {(self._file, path): (v, copied(v)) for path, v in seen.items()}
        path = next((path for path, value in seen.items() if self._is_leak(path, value)), None)
        if path is None and (path := self._older_leak(read, result)) is None:
            return result
        change = _changes.latest.get((self._file, path))
        early = change.early if change and (self._file, path) not in self._watch.own else None
        if change and early and self._may_refill(read, change, seen.get(path)):
            self._watch.withhold(early)
            now = datetime.now(UTC)
            where: Any = {"namespace": path[:-1], "key": path[-1]}
            item = Item(value=copied(change.before), **where, created_at=now, updated_at=now)
            return None if change.before is None else item
        self._watch.report(
            _early_fault(path)
            if early
            else f"the agent read {'/'.join(path) or 'the store'}, which another trial changed in "
            f"the graph's {self._handle.kind.__name__}; compile the graph with an InMemoryStore "
            "or with none, or give each trial its own keys"
        )
        return result

    def _may_refill(self, read: Op, change: Change, value: Any) -> bool:
        """Return whether to withhold an item, so that a function that fills the store does again.

        Only a `get` is answered so. After an empty search, it may add copies under random keys.
        """
        is_check = self._is_early and isinstance(read, GetOp)
        is_filled = change.early is not None and change.early.is_conditional
        return is_check and is_filled and bool({content_of(value), None} & change.authors.keys())

    def _suspects(self, read: Op, result: Any) -> Iterator[ItemPath]:
        """Yield the items that other trials changed, and that the result may rest on or lack."""
        with _changes.lock:
            prefix = tuple(read.namespace_prefix) if isinstance(read, SearchOp) else ()
            changed = [
                (address[1], self._watch.own.get(address, change.before))
                for address, change in _changes.latest.items()
                if address[0] == self._file
                and address[1][: len(prefix)] == prefix
                and any(author is not self._watch.token for author in change.authors.values())
            ]
        for path, expected in changed:
            is_listed = isinstance(read, ListNamespacesOp) and path[:-1][: read.max_depth] in result
            # A namespace may be listed only for an item that should not be there.
            if expected is None if is_listed else would_show(read, path, expected):
                yield path

    def _older_leak(self, read: Op, result: Any) -> ItemPath | None:
        """Return a namespace that a search or a listing covers, if an old change may show in it."""
        if isinstance(read, GetOp):
            return None
        is_search = isinstance(read, SearchOp)
        prefix = tuple(getattr(read, "namespace_prefix", ()))
        if _changes.has_older(self._file, prefix, is_there=False):
            return prefix
        listed = () if is_search else map(tuple, result)
        return next((n for n in listed if _changes.has_older(self._file, n, is_there=True)), None)


_ABSENT = content_of(None)


def _values(paths: list[ItemPath]) -> Generator[list[Op], list[Any], dict[ItemPath, Any]]:
    """Read what these items hold now, without prolonging their lives."""
    items = (yield [GetOp(p[:-1], p[-1], refresh_ttl=False) for p in paths]) if paths else []
    return {path: item.value if item else None for path, item in zip(paths, items, strict=True)}


def _thread_of(config: Any) -> str:
    return str(config["configurable"].get("thread_id"))


current_watch = carried(ContextVar[Watch | None]("agent_evals_watch", default=None))
# Whether a watched store is at work. It may keep its items in another store.
is_in_store = carried(ContextVar[bool | None]("agent_evals_in_store", default=None))


def begin_watch(exits: AsyncExitStack) -> None:
    current_watch.set(Watch())
    if _watched_classes:
        exits.enter_context(_lease.hold())


def watch_class_of(shared: BaseStore | BaseCheckpointSaver[Any]) -> Hold:
    _watched_classes.add(kind := type(shared))
    if isinstance(shared, BaseStore):
        _add_store_patches(_lease, kind)
    else:
        for name, around in (SAVER_AROUNDS | _LIST_AROUNDS).items():
            _lease.add(Patch(kind, name, around))
    return _lease.hold()


def watch_every_store() -> Hold:
    """Watch each class of store, since a function may write to one before any graph names it."""
    kinds: list[type] = [BaseStore]
    for kind in kinds:
        kinds += kind.__subclasses__()
        _discover(kind)
    return _every_store.hold()


def _discover(kind: type) -> None:
    if kind not in _discovered:
        if kind not in (BaseStore, AsyncBatchedBaseStore, InMemoryStore):
            _add_store_patches(_every_store, kind)
        _discovered.add(kind)


def _init(init: Any, store: BaseStore, /, *args: Any, **kwargs: Any) -> None:
    _discover(type(store))  # its module may have been imported during the trial
    init(store, *args, **kwargs)


def _add_store_patches(lease: Lease, kind: type) -> None:
    for name, around in (("batch", _batch), ("abatch", _abatch)):
        owner = next(base for base in kind.__mro__ if name in vars(base))
        if owner not in (BaseStore, AsyncBatchedBaseStore):  # whose `batch` only calls `abatch`
            lease.add(Patch(owner, name, around))
    for patch in _UNQUEUE if issubclass(kind, AsyncBatchedBaseStore) else ():
        lease.add(patch)


def _unqueued(name: str, method: Any, store: BaseStore, /, *args: Any, **kwargs: Any) -> Any:
    """Bypass the store's queue, whose one task does the work of every trial."""
    if current_watch.get():
        method = getattr(BaseStore, name)
    return method(store, *args, **kwargs)


@contextmanager
def _in_store() -> Iterator[None]:
    token = is_in_store.set(True)
    try:
        yield
    finally:
        is_in_store.reset(token)


def _batch(batch: Any, store: BaseStore, /, ops: Iterable[Op]) -> Any:
    if not (watch := current_watch.get()) or is_in_store.get() or can_copy(store):
        return batch(store, ops)
    steps, results = _Database(watch, _handle_of(store, watch)).run(list(ops)), None
    with _in_store():
        try:
            while True:
                results = batch(store, steps.send(results))  # type: ignore[arg-type]
        except StopIteration as done:
            return done.value


async def _abatch(batch: Any, store: BaseStore, /, ops: Iterable[Op]) -> Any:
    if not (watch := current_watch.get()) or is_in_store.get() or can_copy(store):
        return await batch(store, ops)
    fetch = getattr(getattr(store, "conn", None), "execute_fetchall", None)  # that of aiosqlite
    rows = await fetch(_FILE_QUERY) if fetch and id(store) not in _handles else None
    steps, results = _Database(watch, _handle_of(store, watch, rows)).run(list(ops)), None
    with _in_store():
        try:
            while True:
                results = await batch(store, steps.send(results))  # type: ignore[arg-type]
        except StopIteration as done:
            return done.value


_FILE_QUERY = "PRAGMA database_list"
_handles: dict[int, Handle] = {}  # by the `id` of each store that is alive
_handles_lock = threading.Lock()


def _handle_of(store: BaseStore, watch: Watch, rows: Any = None) -> Handle:
    """Note that a trial uses the store. `rows` answer `_FILE_QUERY`, if that had to be awaited."""
    with _handles_lock:
        if not (handle := _handles.get(id(store))):
            handle = _handles[id(store)] = Handle(type(store), None, watch.token)
            weakref.finalize(store, _handles.pop, id(store))
            with suppress(sqlite3.Error, LookupError):  # the user's `row_factory` may give dicts
                if isinstance(connection := getattr(store, "conn", None), sqlite3.Connection):
                    rows = connection.execute(_FILE_QUERY).fetchall()
                handle.file = (rows and rows[0][2]) or None
        if handle.only_trial is not watch.token:
            handle.only_trial = None
        return handle


def _save(put: Any, saver: Any, /, config: Any, checkpoint: Any, *args: Any, **kwargs: Any) -> Any:
    if watch := current_watch.get():
        watch.note_saved(config, checkpoint)
    return put(saver, config, checkpoint, *args, **kwargs)


def _load(get: Any, saver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _noting(saver, get(saver, *args, **kwargs))


async def _aload(get: Any, saver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _noting(saver, await get(saver, *args, **kwargs))


def _list(method: Any, saver: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    for loaded in method(saver, *args, **kwargs):
        yield _noting(saver, loaded)


async def _alist(method: Any, saver: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    async with aclosing(method(saver, *args, **kwargs)) as found:  # it may hold the saver's lock
        async for loaded in found:
            yield _noting(saver, loaded)


def _noting(saver: Any, loaded: CheckpointTuple | None) -> CheckpointTuple | None:
    if loaded and (watch := current_watch.get()):
        watch.note_loaded(saver, loaded)
    return loaded


_UNQUEUE = [
    Patch(AsyncBatchedBaseStore, name, partial(_unqueued, name))
    for name in ("aget", "asearch", "aput", "adelete", "alist_namespaces")
]
_LIST_AROUNDS: dict[str, Any] = {"list": _list, "alist": _alist}
SAVER_AROUNDS = {"put": _save, "aput": _save, "get_tuple": _load, "aget_tuple": _aload}
_lease, _watched_classes = Lease(), set[type]()
_every_store, _discovered = Lease(Patch(BaseStore, "__init__", _init)), set[type]()
