"""Access a graph's store, here or on a server, and keep trials from sharing items or threads.

Each trial gets its own copy of the in-memory store and checkpointer of a graph that it runs. Code
often reaches those through a global variable too, so from then on the user's object forwards to
the current trial's copy. Afterwards it is as it was.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, Result, SearchOp
from langgraph.store.memory import InMemoryStore

from agent_evals.adapters.interception.background import carried
from agent_evals.adapters.interception.patches import Lease, Patch
from agent_evals.adapters.private import STORE_TABLES
from agent_evals.adapters.protocol import Store, Visibility
from agent_evals.core.values import digest
from agent_evals.runtime.threads import call

_PAGE = 1000

_Place = tuple[tuple[str, ...], str]  # an item's namespace and key

# For each store that outlives its trials, the trial that last wrote or deleted each item.
_writers = WeakKeyDictionary[BaseStore, dict[_Place, object]]()
# Code may open one database through a new object on each turn, so these two go by content.
_authors = defaultdict[tuple[_Place, str], set[object]](set)  # by an item and its value's digest
_checkpoint_authors: dict[str, object] = {}  # the trial that saved each checkpoint, by its id


class WatchedStore(BaseStore):
    """A view of a shared store that marks a fault if a trial reads what another one wrote."""

    def __init__(self, store: BaseStore, visibility: Visibility, trial: object) -> None:
        self._store, self._visibility, self._trial = store, visibility, trial
        self._writers = _writers.setdefault(store, {})
        self.supports_ttl, self.ttl_config = store.supports_ttl, store.ttl_config

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_store"), name)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = self._note_writes(ops)
        return self._note_reads(ops, self._store.batch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = self._note_writes(ops)
        return self._note_reads(ops, await self._store.abatch(ops))

    def _note_writes(self, ops: Iterable[Op]) -> list[Op]:
        ops = list(ops)
        for op in ops:
            if isinstance(op, PutOp):
                self._writers[op.namespace, op.key] = self._trial
                _authors[(op.namespace, op.key), digest(op.value)].add(self._trial)
        return ops

    def _note_reads(self, ops: list[Op], results: list[Any]) -> list[Result]:
        for op, result in zip(ops, results, strict=True):
            if isinstance(op, GetOp):
                self._note_read((op.namespace, op.key), result)
            for item in result if isinstance(op, SearchOp) else ():
                self._note_read((item.namespace, item.key), item)
        return results

    def _note_read(self, place: _Place, item: Item | None) -> None:
        authors = item and _authors.get((place, digest(item.value)))
        was_changed = self._writers.get(place, self._trial) is not self._trial
        if was_changed or (authors and self._trial not in authors):
            self._visibility.fault = (
                f"the agent read {'/'.join((*place[0], place[1]))}, which another "
                f"trial changed in the graph's {type(self._store).__name__}; compile the "
                "graph with an InMemoryStore or with none, or give each trial its own keys"
            )


class LocalStore(Store):
    def __init__(self, store: BaseStore, *, is_async: bool, is_shared: bool) -> None:
        self.shared_as = type(store).__name__ if is_shared else None
        self._writers = _writers.get(store, {}) if is_shared else {}
        self._search = store.asearch if is_async else store.search
        self._put = store.aput if is_async else store.put
        self._delete = store.adelete if is_async else store.delete

    async def items(self, namespace: str) -> dict[str, Any]:
        labels, found = tuple(namespace.split("/")), list[Any]()
        while page := await call(self._search, labels, limit=_PAGE, offset=len(found)):
            found += page
        return {item.key: item.value for item in found if item.namespace == labels}

    async def put(self, namespace: str, key: str, value: dict[str, Any] | None) -> None:
        labels = tuple(namespace.split("/"))
        if value is None:
            await call(self._delete, labels, key)
        else:
            await call(self._put, labels, key, value)
        # The case has set it, or it was put back, so it is no trial's doing.
        self._writers.pop((labels, key), None)
        _authors.pop(((labels, key), digest(value)), None)


class ServerStore(Store):
    def __init__(self, client: Any) -> None:
        self.shared_as, self._store = str(client.http.client.base_url), client.store

    async def items(self, namespace: str) -> dict[str, Any]:
        labels, found, search = namespace.split("/"), list[Any](), self._store.search_items
        while page := (await call(search, labels, limit=_PAGE, offset=len(found)))["items"]:
            found += page
        return {item["key"]: item["value"] for item in found if item["namespace"] == labels}

    async def put(self, namespace: str, key: str, value: dict[str, Any] | None) -> None:
        if value is None:
            await call(self._store.delete_item, namespace.split("/"), key)
        else:
            await call(self._store.put_item, namespace.split("/"), key, value)


# The trial's copy of each table, by the `id` of the original. Two stores may share a table.
_copies = carried(ContextVar[dict[int, Any] | None]("agent_evals_store_copies", default=None))
_users = Counter[int]()
_lock = threading.Lock()


def begin_trial() -> None:
    """Call this before the world is set up, so that the world sees the trial's copies too."""
    _copies.set({})
    _current.set(None)


def _tables(store: object) -> list[str]:
    """Return the names of the attributes that hold an in-memory store's or checkpointer's data."""
    if isinstance(store, BaseStore):
        return list(STORE_TABLES)
    return [name for name, value in vars(store).items() if type(value) in (defaultdict, _Routed)]


def _can_copy(store: object) -> bool:
    """Return whether all of its data is in memory. A subclass may keep it elsewhere."""
    if isinstance(store, InMemorySaver):
        return type(store).put is InMemorySaver.put and "storage" in _tables(store)
    return (
        isinstance(store, InMemoryStore)
        and (type(store).batch, type(store).abatch) == (InMemoryStore.batch, InMemoryStore.abatch)
        and all(isinstance(getattr(store, name), defaultdict | _Routed) for name in STORE_TABLES)
    )


@contextmanager
def _copy_for_trial(store: Any) -> Iterator[Any]:
    """Yield a copy, which also stands in for the store itself in this trial."""
    copies, own = _copies.get(), copy(store)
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


class TrialStores:
    """Isolates the store and the checkpointer of each graph that one trial runs."""

    def __init__(self, visibility: Visibility) -> None:
        self._visibility, self._lock, self._exits = visibility, threading.Lock(), ExitStack()
        self._views: dict[int, Any] = {}  # by the `id` of the original
        self._has_ended, self._trial = False, object()
        self._lease = Lease(*_GRAPH_PATCHES)
        self._exits.enter_context(self._lease.hold())
        _current.set(self)

    def leave_alone(self, store: object) -> None:
        """Do not copy it, since the trial has it, or a thread in it, to itself."""
        self._views[id(store)] = store

    def isolated(self, graph: Pregel[Any]) -> Pregel[Any]:
        """Return the graph as this trial is to run it."""
        store, saver = graph.store, graph.checkpointer
        own_store = self.view_of(store) if store and not isinstance(store, WatchedStore) else store
        own_saver = self.view_of(saver) if _can_copy(saver) else saver
        if own_saver is saver and isinstance(saver, BaseCheckpointSaver):
            for name, around in _SAVER_PATCHES:
                self._lease.add(Patch(type(saver), name, around))
        if own_store is not store or own_saver is not saver:
            vars(graph := copy(graph)).update(store=own_store, checkpointer=own_saver)
        return graph

    def view_of(self, store: Any) -> Any:
        """Return the trial's copy, or a `WatchedStore` of what cannot be copied."""
        with self._lock:
            if id(store) not in self._views and not self._has_ended:
                if _can_copy(store):
                    view = self._exits.enter_context(_copy_for_trial(store))
                else:
                    view = WatchedStore(store, self._visibility, self._trial)
                self._views[id(store)] = self._views[id(view)] = view
            return self._views.get(id(store), store)

    def note_saved(self, checkpoint: Checkpoint) -> None:
        _checkpoint_authors[checkpoint["id"]] = self._trial

    def note_loaded(self, saver: object, loaded: CheckpointTuple | None) -> None:
        """Mark a fault if another trial saved this checkpoint."""
        if loaded and _checkpoint_authors.get(loaded.checkpoint["id"]) not in (None, self._trial):
            self._visibility.fault = (
                f"another trial also ran thread {loaded.config['configurable']['thread_id']} in "
                f"the graph's {type(saver).__name__}; give the code that runs the graph a "
                "parameter named `config`, and pass that on"
            )

    def close(self) -> None:
        with self._lock:
            self._has_ended = True
            self._exits.close()


def _run(method: Any, graph: Pregel[Any], /, *args: Any, **kwargs: Any) -> Any:
    stores = _current.get()
    return method(stores.isolated(graph) if stores else graph, *args, **kwargs)


def _save(put: Any, saver: Any, /, config: Any, checkpoint: Any, *args: Any, **kwargs: Any) -> Any:
    if stores := _current.get():
        stores.note_saved(checkpoint)
    return put(saver, config, checkpoint, *args, **kwargs)


def _load(get: Any, saver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _noting(saver, get(saver, *args, **kwargs))


async def _aload(get: Any, saver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _noting(saver, await get(saver, *args, **kwargs))


def _noting(saver: Any, loaded: CheckpointTuple | None) -> CheckpointTuple | None:
    if stores := _current.get():
        stores.note_loaded(saver, loaded)
    return loaded


_current = carried(ContextVar[TrialStores | None]("agent_evals_stores", default=None))
_GRAPH_METHODS = ("stream", "astream", "bulk_update_state", "abulk_update_state")
_GRAPH_PATCHES = [Patch(Pregel, name, _run) for name in _GRAPH_METHODS]
_SAVER_PATCHES = (("put", _save), ("aput", _save), ("get_tuple", _load), ("aget_tuple", _aload))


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
        return (_copies.get() or {}).get(id(self.original), self.original)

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
