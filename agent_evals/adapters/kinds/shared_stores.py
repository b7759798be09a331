"""Notice when a trial reads what another one left in a store or checkpointer that they share.

Code reaches a database through global variables too, and may open it anew on each turn. So its
class is patched, and items and checkpoints are known by their content. A class that one graph has
used is watched from the start of every later trial, since code may read before it runs its graph.
"""

import json
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, aclosing
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore

from agent_evals.adapters.interception.background import carried
from agent_evals.adapters.interception.patches import Hold, Lease, Patch
from agent_evals.adapters.live.recorder import is_watching
from agent_evals.adapters.protocol import Visibility
from agent_evals.core.values import digest

_Path = tuple[str, ...]  # an item's namespace, then its key
_Content = tuple[_Path, str | None]  # an item's path and its value's digest; None is any value

# For each store, the trial that last changed each item, and whether it deleted it.
_changes = WeakKeyDictionary[BaseStore, dict[_Path, tuple[object, bool]]]()
_written = set[_Content]()  # what agents have written, in any trial
_checkpoint_authors: dict[tuple[str, str], object] = {}  # by the thread's and the checkpoint's id
_lease, _watched_classes = Lease(), set[type]()


class Watch:
    """What one trial writes to shared stores and checkpointers, and reads from them."""

    def __init__(self) -> None:
        self.visibility: Visibility | None = None  # where to report a leak, once the trial starts
        self.has_run_graph = False
        self._trial, self._own = object(), set[_Content]()

    def note_writes(self, store: BaseStore, ops: list[Op]) -> None:
        for op in ops:
            if not isinstance(op, PutOp):
                continue
            path, changes = (*op.namespace, op.key), _changes.setdefault(store, {})
            self._own.add(content := (path, _digest_as_stored(op.value)))
            if is_watching() and self.has_run_graph:
                changes[path] = self._trial, op.value is None
                _written.add(content)
                continue
            changes.pop(path, None)  # the store is being filled, or put back
            if not is_watching():
                _written.difference_update([content, (path, None)])

    def note_reads(self, store: BaseStore, ops: list[Op], results: list[Any]) -> None:
        if not (self.visibility and is_watching()):  # a world or a check may read everything
            return
        for op, result in zip(ops, results, strict=True):
            if path := next(self._changed_by_others(store, op, result), None):
                self.visibility.fault = (
                    f"the agent read {'/'.join(path)}, which another trial changed in the "
                    f"graph's {type(store).__name__}; compile the graph with an InMemoryStore or "
                    "with none, or give each trial its own keys"
                )

    def _changed_by_others(self, store: BaseStore, op: Op, result: Any) -> Iterator[_Path]:
        """Yield the items that are in this result, or missing from it, by another trial's doing."""
        if isinstance(op, GetOp | SearchOp):
            items = result if isinstance(op, SearchOp) else [result] if result else []
            yield from ((*i.namespace, i.key) for i in items if self._is_anothers(store, i))
        changes = _changes.get(store, {})
        if isinstance(op, GetOp):
            trial, is_deleted = changes.get(path := (*op.namespace, op.key), (None, False))
            if is_deleted and trial is not self._trial and not result:
                yield path
        elif not isinstance(op, PutOp):
            for path, (trial, is_deleted) in changes.copy().items():
                if trial is not self._trial and _shows_change(op, result, path, is_deleted):
                    yield path

    def _is_anothers(self, store: BaseStore, item: Item) -> bool:
        path = (*item.namespace, item.key)
        trial, is_deleted = _changes.get(store, {}).get(path, (self._trial, False))
        if trial is not self._trial and not is_deleted:
            return True
        contents = {(path, _digest_as_stored(item.value)), (path, None)}
        return bool(contents & _written) and not contents & self._own

    def note_saved(self, config: Any, checkpoint: Any) -> None:
        if self.visibility:
            _checkpoint_authors[_thread_of(config), checkpoint["id"]] = self._trial

    def note_loaded(self, saver: object, loaded: CheckpointTuple) -> None:
        thread = _thread_of(loaded.config)
        author = _checkpoint_authors.get((thread, loaded.checkpoint["id"]), self._trial)
        if author is not self._trial and self.visibility and is_watching():
            self.visibility.fault = (
                f"another trial also ran thread {thread} in the graph's {type(saver).__name__}; "
                "give the code that runs the graph a parameter named `config`, and pass that on"
            )


def _shows_change(op: SearchOp | ListNamespacesOp, found: Any, path: _Path, is_gone: bool) -> bool:
    if isinstance(op, SearchOp):
        return is_gone and path[: len(op.namespace_prefix)] == tuple(op.namespace_prefix)
    return path[:-1][: op.max_depth] in found


def _digest_as_stored(value: Any) -> str | None:
    """Return None if the value is not JSON, since each database then gives back something else."""
    try:
        return digest(json.loads(json.dumps(value, allow_nan=False), parse_int=float))
    except (TypeError, ValueError):
        return None


def _thread_of(config: Any) -> str:
    return str(config["configurable"].get("thread_id"))


current_watch = carried(ContextVar[Watch | None]("agent_evals_watch", default=None))


def begin_watch(exits: AsyncExitStack) -> None:
    current_watch.set(Watch())
    if _watched_classes:
        exits.enter_context(_lease.hold())


def watch_class_of(shared: BaseStore | BaseCheckpointSaver[Any]) -> Hold:
    _watched_classes.add(type(shared))
    arounds = _STORE_AROUNDS if isinstance(shared, BaseStore) else SAVER_AROUNDS | _LIST_AROUNDS
    for name, around in arounds.items():
        _lease.add(Patch(type(shared), name, around))
    if isinstance(shared, AsyncBatchedBaseStore):
        for patch in _UNQUEUE:
            _lease.add(patch)
    return _lease.hold()


def _unqueued(name: str, method: Any, store: BaseStore, /, *args: Any, **kwargs: Any) -> Any:
    """Bypass the store's queue, whose one task does the work of every trial."""
    if current_watch.get():
        method = getattr(BaseStore, name)
    return method(store, *args, **kwargs)


def _batch(batch: Any, store: BaseStore, /, ops: Iterable[Op]) -> Any:
    if not (watch := current_watch.get()):
        return batch(store, ops)
    watch.note_writes(store, ops := list(ops))
    watch.note_reads(store, ops, results := batch(store, ops))
    return results


async def _abatch(batch: Any, store: BaseStore, /, ops: Iterable[Op]) -> Any:
    if not (watch := current_watch.get()):
        return await batch(store, ops)
    watch.note_writes(store, ops := list(ops))
    watch.note_reads(store, ops, results := await batch(store, ops))
    return results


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
_STORE_AROUNDS: dict[str, Any] = {"batch": _batch, "abatch": _abatch}
_LIST_AROUNDS: dict[str, Any] = {"list": _list, "alist": _alist}
SAVER_AROUNDS = {"put": _save, "aput": _save, "get_tuple": _load, "aget_tuple": _aload}
