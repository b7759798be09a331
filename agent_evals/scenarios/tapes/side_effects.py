"""Detect what a tool does to its graph's state and store, to files, processes and the network."""

from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langgraph.prebuilt import ToolRuntime
from langgraph.store.base import PutOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from pydantic import BaseModel

from agent_evals.adapters.interception import sockets
from agent_evals.adapters.interception.hooks import Call, current_call
from agent_evals.adapters.interception.patches import Lease, Patch
from agent_evals.adapters.interception.tool_work import FileUse, file_patch
from agent_evals.adapters.live.recorder import Recorder, current_recorder, is_watching
from agent_evals.adapters.private import RUNTIME_KEY, SEND_KEY, state_values
from agent_evals.core.values import SCALARS, attributes_of
from agent_evals.runtime.object_digests import is_users_code
from agent_evals.scenarios.hooks import enclosing_calls
from agent_evals.scenarios.tapes.serialization import deserialize

Note = Callable[[Any], None]
Effect = sockets.Traffic | FileUse
Outside = Callable[[Effect], bool]

_listeners: dict[Call | Recorder, tuple[Callable[[str], None], Outside | None]] = {}
# If an observer is set, it is told of each effect instead of the listeners. It needs `PATCHES`.
observer = ContextVar[Callable[[Effect], None] | None]("agent_evals_observer", default=None)


def _graph_store() -> Any:
    return getattr(ensure_config()["configurable"].get(RUNTIME_KEY), "store", None)


def watch_state(tool: Call, note: Note) -> None:
    """Pass to `note` each [channel, value] that this call sends through its config.

    Parallel calls may share a config, so a write counts for the call in whose context it is made.
    """

    def send_and_note(send: Note, writes: Iterable[Any]) -> None:
        writes, current = list(writes), current_call()
        for write in writes if current is None or tool in enclosing_calls(current) else ():
            note(list(write))
        send(writes)

    given = [getattr(value, "config", value) for value in tool.options.values()]
    configs = [var_child_runnable_config.get(), *given]
    found = [config.get("configurable") for config in configs if isinstance(config, dict)]
    for configurable in {id(each): each for each in found if isinstance(each, dict)}.values():
        if SEND_KEY in configurable:
            configurable[SEND_KEY] = partial(send_and_note, configurable[SEND_KEY])


class SharedState:
    """The objects of the graph's state that a tool is handed, as they are before it runs."""

    def __init__(self, tool: Call) -> None:
        given = _reachable(
            value.state if isinstance(value, ToolRuntime) else value
            for name, value in tool.options.items()
            if name != "run_manager" and not (isinstance(value, dict) and "configurable" in value)
        )
        in_state = _reachable(state_values(ensure_config())) if given else {}
        self._before = [given[key] for key in given.keys() & in_state.keys()]

    def has_changed(self) -> bool:
        return any([*map(id, _parts(value))] != [*map(id, parts)] for value, parts in self._before)


def _reachable(values: Iterable[Any]) -> dict[int, tuple[Any, list[Any]]]:
    """Return by id each object in these values, with its parts."""
    found, waiting = {}, list(values)
    for value in waiting:  # the loop appends to the list
        if type(value) not in SCALARS and id(value) not in found:
            found[id(value)] = value, (parts := _parts(value))
            waiting += parts
    return found


def _parts(value: Any) -> list[Any]:
    """Return what data holds directly. A library's object, such as a client, is not entered."""
    kind = type(value)
    if issubclass(kind, dict):
        return [*value, *value.values()]
    if issubclass(kind, list | tuple | set | deque):
        return list(value)
    if issubclass(kind, BaseMessage):  # a sub-agent may give it an id
        return [value.content]
    if issubclass(kind, BaseModel | SimpleNamespace) or is_dataclass(kind) or is_users_code(kind):
        named = attributes_of(value).items()
        return [item for k, item in named if type(getattr(kind, k, None)) is not cached_property]
    return []


class StoreWatcher:
    """Reports what each tool call puts into its graph's store. A deletion is a put of None."""

    def __init__(self) -> None:
        self._watched: dict[Call, tuple[Any, Note]] = {}

    def watch(self, tool: Call, note: Note, lease: Lease) -> None:
        if (store := _graph_store()) is None:
            return
        self._watched[tool] = store, note
        routes: dict[str, Any] = {"batch": self._batch, "abatch": self._batch}
        if isinstance(store, AsyncBatchedBaseStore):  # its batches are sent by a task of its own
            routes |= {"aput": self._put, "adelete": self._put}
        for name, route in routes.items():
            lease.add(Patch(type(store), name, route))

    def _batch(self, batch: Any, store: Any, /, ops: Iterable[Any]) -> Any:
        self._note(store, ops := list(ops))
        return batch(store, ops)

    def _put(self, put: Any, store: Any, /, *args: Any, **kwargs: Any) -> Any:
        given: dict[str, Any] = {"value": None}
        given |= dict(zip(PutOp._fields, args, strict=False)) | kwargs
        if not isinstance(given.get("ttl"), int | float):
            given.pop("ttl", None)
        self._note(store, [PutOp(**given)])
        return put(store, *args, **kwargs)

    def _note(self, store: Any, ops: list[Any]) -> None:
        for call in enclosing_calls(current_call()):
            if call in self._watched and self._watched[call][0] is store:
                for put in (op for op in ops if isinstance(op, PutOp)):
                    self._watched[call][1](put._asdict())


async def replay_writes(state: list[Any], store: list[Any], *, is_async: bool) -> None:
    """Make the recorded writes. Unless `is_async`, this awaits nothing."""
    if state:
        ensure_config()["configurable"][SEND_KEY]([tuple(write) for write in deserialize(state)])
    for put in deserialize(store):
        if is_async:
            await _graph_store().abatch([PutOp(**put)])
        else:
            _graph_store().batch([PutOp(**put)])


def watch_effects(
    actor: Call | Recorder,
    listener: Callable[[str], None],
    lease: Lease,
    only: Outside | None = None,
) -> None:
    """Tell `listener` before a tool's own code acts on a file, a process or the network.

    A trial's recorder stands for the agent's code outside any call. With `only`, the listener is
    told of just the effects that it selects.
    """
    _listeners[actor] = listener, only
    for patch in PATCHES:
        lease.add(patch)


def stop_watching(actor: Call | Recorder) -> None:
    _listeners.pop(actor, None)


def _report(what: str, effect: Effect) -> None:
    actor = current_call() or (current_recorder() if is_watching() else None)
    if actor and (watching := _listeners.get(actor)):
        listener, only = watching
        if only is None or only(effect):
            listener(what)


def _on_traffic(traffic: sockets.Traffic) -> None:
    if observe := observer.get():
        observe(traffic)
    elif not (traffic.is_listening or traffic.is_reply):
        _report(f"reaches {traffic.address}", traffic)


def _on_file(use: FileUse) -> None:
    if observe := observer.get():
        observe(use)
    elif use.changes:
        _report(f"acts on {use.path}", use)


PATCHES = [
    *sockets.socket_patches(_on_traffic),
    file_patch(_on_file, with_reads=True),
]
