"""Notice when a trial reads what another one left in a store or checkpointer that they share.

Code reaches a database through global variables too, and may open it anew on each turn. So its
class is patched. A class that one graph has used is watched from the start of every later trial,
since code may read before it runs its graph.
"""

import sqlite3
import threading
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.store.base import BaseStore, Op
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore

from agent_evals.adapters.interception.background import carried
from agent_evals.adapters.interception.patches import Hold, Lease, Patch
from agent_evals.adapters.kinds.store_changes import DatabaseUse, Handle
from agent_evals.adapters.kinds.store_copies import can_copy
from agent_evals.adapters.live.recorder import is_watching
from agent_evals.adapters.protocol import Visibility

_checkpoint_authors: dict[tuple[str, str], object] = {}  # by the thread's and the checkpoint's id


class Watch:
    """What one trial writes to shared stores and checkpointers, and reads from them."""

    def __init__(self) -> None:
        self.visibility: Visibility | None = None  # where to report a leak, once the trial starts
        self.is_function = self.has_run_graph = False
        self.stores: Any = None  # its `TrialStores`, here since a world's thread starts before them
        self.databases = DatabaseUse()

    def steps(self, store: BaseStore, ops: Iterable[Op], rows: Any = None) -> Any:
        """Return the steps of a batch. `rows` answer `_FILE_QUERY`, if that had to be awaited."""
        is_early = self.is_function and not self.has_run_graph and is_watching()
        handle = _handle_of(store, self.databases.token, rows)
        return self.databases.run(handle, list(ops), is_early=is_early)

    def finish(self) -> None:
        if self.visibility and (leak := self.databases.leak or self.databases.false_fill()):
            self.visibility.fault = (
                f"the agent read {'/'.join(leak[0])}, which another trial changed in the graph's "
                f"{leak[1].__name__}; compile the graph with an InMemoryStore or with none, give "
                "each trial its own keys, or fill the store before the run"
            )

    def note_saved(self, config: Any, checkpoint: Any) -> None:
        if self.visibility:
            _checkpoint_authors[_thread_of(config), checkpoint["id"]] = self.databases.token

    def note_loaded(self, saver: object, loaded: CheckpointTuple) -> None:
        thread = _thread_of(loaded.config)
        author = _checkpoint_authors.get((thread, loaded.checkpoint["id"]))
        if author not in (None, self.databases.token) and self.visibility and is_watching():
            self.visibility.fault = (
                f"another trial also ran thread {thread} in the graph's {type(saver).__name__}; "
                "give the code that runs the graph a parameter named `config`, and pass that on"
            )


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
    super(BaseStore, store).__init__(*args, **kwargs)  # `init` is `object`'s, which skips a mixin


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
    steps, results = watch.steps(store, ops), None
    with _in_store():
        try:
            while True:
                results = batch(store, steps.send(results))
        except StopIteration as done:
            return done.value


async def _abatch(batch: Any, store: BaseStore, /, ops: Iterable[Op]) -> Any:
    if not (watch := current_watch.get()) or is_in_store.get() or can_copy(store):
        return await batch(store, ops)
    fetch = getattr(getattr(store, "conn", None), "execute_fetchall", None)  # that of aiosqlite
    rows = await fetch(_FILE_QUERY) if fetch and id(store) not in _handles else None
    steps, results = watch.steps(store, ops, rows), None
    with _in_store():
        try:
            while True:
                results = await batch(store, steps.send(results))
        except StopIteration as done:
            return done.value


_FILE_QUERY = "PRAGMA database_list"
_handles: dict[int, Handle] = {}  # by the `id` of each store that is alive
_handles_lock = threading.Lock()


def _handle_of(store: BaseStore, trial: object, rows: Any) -> Handle:
    """Return what is known of a store, and note that this trial uses it."""
    with _handles_lock:
        if not (handle := _handles.get(id(store))):
            handle = _handles[id(store)] = Handle(type(store), None, trial)
            weakref.finalize(store, _handles.pop, id(store))
            with suppress(sqlite3.Error, LookupError):  # the user's `row_factory` may give dicts
                if isinstance(connection := getattr(store, "conn", None), sqlite3.Connection):
                    rows = connection.execute(_FILE_QUERY).fetchall()
                handle.file = (rows and rows[0][2]) or None
        if handle.only_trial is not trial:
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
