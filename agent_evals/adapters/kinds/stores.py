"""Access a graph's store, here or on a server, and keep trials from sharing items or threads.

Each trial gets its own copy of the in-memory store and checkpointer of a graph that it runs, and of
any in-memory store that a function uses. Other kinds are watched.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
    nullcontext,
)
from contextvars import ContextVar
from copy import copy
from typing import Any

from langgraph.cache.base import BaseCache
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore, Op, PutOp
from langgraph.store.memory import InMemoryStore

from agent_evals.adapters.interception.background import carried
from agent_evals.adapters.interception.patches import Lease, Patch
from agent_evals.adapters.kinds.early_writes import EarlyWrites, has_early_writes
from agent_evals.adapters.kinds.shared_stores import (
    SAVER_AROUNDS,
    begin_watch,
    current_watch,
    is_in_store,
    watch_class_of,
    watch_every_store,
)
from agent_evals.adapters.kinds.store_copies import can_copy, copy_for_trial, trial_tables
from agent_evals.adapters.live.recorder import is_watching
from agent_evals.adapters.protocol import Store, Visibility
from agent_evals.runtime.threads import call

_PAGE = 1000


class LocalStore(Store):
    def __init__(self, store: BaseStore, *, is_async: bool, is_shared: bool) -> None:
        self.shared_as = type(store).__name__ if is_shared else None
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


def begin_trial(exits: AsyncExitStack) -> None:
    """Call this before the world is set up, so that the world sees the trial's copies too."""
    trial_tables.set({})
    _current.set(None)
    begin_watch(exits)


class TrialStores:
    """Isolates the store, the checkpointer and the cache of each graph that one trial runs."""

    def __init__(self, visibility: Visibility) -> None:
        self._lock, self._exits, self._has_ended = threading.Lock(), ExitStack(), False
        self._views: dict[int, tuple[Any, Any]] = {}  # each original and its stand-in, by `id`
        watch = current_watch.get()
        assert watch
        self._watch, watch.visibility, watch.stores = watch, visibility, self
        self._visibility = visibility
        self._in_graphs = set[int]()  # the `id` of each stand-in that a graph has been given
        self._early: dict[int, EarlyWrites] = {}  # by the `id` of each in-memory store's copy
        self.created: dict[int, InMemoryStore] = {}  # by `id`; the function is free to fill them
        self._exits.enter_context(_GRAPHS.hold())
        watch.is_function = not visibility.state_keys  # so code may run outside of any graph
        if watch.is_function:
            self._exits.enter_context(_BATCHES.hold())
            self._exits.enter_context(watch_every_store())
        _current.set(self)

    def leave_alone(self, store: object) -> None:
        """Neither copy nor watch it, since the trial has it to itself."""
        self._views[id(store)] = store, store

    def use_own_thread(self, saver: object) -> None:
        """Watch the top graph's checkpointer without copying it, as the trial's thread is new."""
        if saver and can_copy(saver):
            self.leave_alone(saver)
            self._exits.enter_context(_THREADS.hold())

    def isolated(self, graph: Pregel[Any]) -> Pregel[Any]:
        """Return the graph as this trial is to run it."""
        self._watch.has_run_graph = True
        changes = {
            name: view
            for name in ("store", "checkpointer", "cache")
            if (part := getattr(graph, name)) is not None
            and (view := self.view_of(part)) is not part
        }
        if changes:
            vars(graph := copy(graph)).update(changes)
        return graph

    def view_of(self, part: Any) -> Any:
        """Return the trial's copy. What cannot be copied is returned as it is, and watched."""
        view = self._views_of(part)[1]
        self._in_graphs.add(id(view))
        return view

    def _views_of(self, part: Any) -> tuple[Any, Any]:
        """Return the original and its stand-in, given either."""
        with self._lock:
            if id(part) not in self._views and not self._has_ended:
                view = self._stand_in(part)
                self._views[id(part)] = self._views[id(view)] = part, view
            return self._views.get(id(part), (part, part))

    def _stand_in(self, part: Any) -> Any:
        if isinstance(part, BaseCache):  # a node answered from another trial's would hide its calls
            return InMemoryCache(serde=part.serde)
        if not can_copy(part):
            if isinstance(part, BaseStore | BaseCheckpointSaver):
                self._exits.enter_context(watch_class_of(part))
            return part
        own = self._exits.enter_context(copy_for_trial(part))
        if isinstance(part, InMemorySaver):
            self._exits.enter_context(_TWINS.hold())
            return own
        self._early[id(own)] = EarlyWrites(part, own)
        if has_early_writes(part):
            self._exits.enter_context(_BATCHES.hold())
        return own

    @contextmanager
    def using(self, store: InMemoryStore, ops: list[Op]) -> Iterator[None]:
        """Have a batch run on the trial's copy, and account for the store's early writes."""
        # Only a function's own use has a store copied that no graph holds.
        is_functions = self._watch.is_function and is_watching()
        is_isolated = id(store) in self._views or (is_functions and id(store) not in self.created)
        own = self._views_of(store)[1] if is_isolated else store
        if not (early := self._early.get(id(own))):
            yield
            return
        is_early = is_functions and id(own) not in self._in_graphs
        for read in (op for op in ops if not isinstance(op, PutOp)):
            early.note_read(read, is_early=is_early)
        yield
        for put in (op for op in ops if isinstance(op, PutOp)):
            early.note_write(put, is_early=is_early)

    def close(self) -> None:
        for early in list(self._early.values()):
            if path := early.first_lacking():
                self._visibility.fault = (
                    f"the trial read {'/'.join(path)}, which another one changed outside of a "
                    "graph with that store; if every trial needs it, fill the store before the "
                    "run, or else compile the graph with the store and write it in a node"
                )
        self._watch.finish()
        self._watch.stores = None
        with self._lock:
            self._has_ended = True
            self._exits.close()


def _run(method: Any, graph: Pregel[Any], /, *args: Any, **kwargs: Any) -> Any:
    stores = _current.get()
    return method(stores.isolated(graph) if stores else graph, *args, **kwargs)


def _create(init: Any, store: InMemoryStore, /, *args: Any, **kwargs: Any) -> None:
    if stores := _current.get():
        stores.created[id(store)] = store
    init(store, *args, **kwargs)


def _batch(batch: Any, store: InMemoryStore, /, ops: Iterable[Op]) -> Any:
    with _using(store, ops := list(ops)):
        return batch(store, ops)


async def _abatch(batch: Any, store: InMemoryStore, /, ops: Iterable[Op]) -> Any:
    with _using(store, ops := list(ops)):
        return await batch(store, ops)


def _using(store: InMemoryStore, ops: list[Op]) -> AbstractContextManager[None]:
    watch = current_watch.get()
    stores: TrialStores | None = watch.stores if watch else None
    if stores and not is_in_store.get() and can_copy(store):
        return stores.using(store, ops)
    return nullcontext()


def _route_twin(method: Any, saver: InMemorySaver, /, *args: Any, **kwargs: Any) -> Any:
    """Forward a checkpointer that shares its tables with one that the trial has copied.

    With LANGGRAPH_STRICT_MSGPACK, a graph holds a shallow copy of the one that it was given.
    """
    if (stores := _current.get()) and id(saver.storage) in (trial_tables.get() or ()):
        stores.view_of(saver)
    return method(saver, *args, **kwargs)


_current = carried(ContextVar[TrialStores | None]("agent_evals_stores", default=None))
_GRAPH_METHODS = ("stream", "astream", "bulk_update_state", "abulk_update_state")
_GRAPHS = Lease(*(Patch(Pregel, name, _run) for name in _GRAPH_METHODS))
_THREADS = Lease(*(Patch(InMemorySaver, name, around) for name, around in SAVER_AROUNDS.items()))
_TWIN_METHODS = ("get_tuple", "list", "delete_thread")
_TWINS = Lease(*(Patch(InMemorySaver, name, _route_twin) for name in _TWIN_METHODS))
_STORE_AROUNDS: dict[str, Any] = {"__init__": _create, "batch": _batch, "abatch": _abatch}
_BATCHES = Lease(*(Patch(InMemoryStore, name, around) for name, around in _STORE_AROUNDS.items()))
