"""Watch whether a tool's own code does any work, apart from the graphs that it runs.

A write to a file or the graph's store, a new connection and a new process are seen. Work is
possible if the code holds a connection or a client, or an object that changed while it ran.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4
from weakref import WeakSet

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.store.base import BaseStore
from langgraph.store.base.batch import AsyncBatchedBaseStore

from agent_evals.adapters import private
from agent_evals.adapters.interception.background import where_started
from agent_evals.adapters.interception.holdings import Holdings, Keys
from agent_evals.adapters.interception.patches import AuditPatch, Patch
from agent_evals.adapters.interception.sockets import CONNECTS, process_patch
from agent_evals.adapters.live.recorder import current_recorder, is_watching
from agent_evals.traces.events import Work

# Python's audit events for a change to a file, and for a new database connection.
_CHANGES = ("os.remove", "os.rename", "os.rmdir", "os.truncate", "shutil.rmtree", "sqlite3.connect")

# The functions that may have done work in an earlier run. They stay suspect, because the same
# work may show no change the next time, as when it sets a flag that is already set.
_workers: WeakSet[Any] = WeakSet()


class _Watch:
    """Watches one run of a tool."""

    def __init__(self, tool: BaseTool, config: Any) -> None:
        self.has_run_a_graph, self._open_graphs = False, 0
        self._bodies, self._given = private.bodies_of(tool), _given_in(config)
        self._key = getattr(self._bodies[0], "__func__", self._bodies[0])
        self._was_seen = self._is_possible = False
        self._before: Holdings | None = None
        self._look()

    def note_work(self) -> None:
        self._was_seen |= not self._open_graphs

    def graph_starts(self) -> None:
        self.work()
        self.has_run_a_graph, self._open_graphs = True, self._open_graphs + 1

    def graph_ends(self) -> None:
        self._open_graphs -= 1
        if not self._open_graphs:
            self._look()

    def work(self) -> Work | None:
        if self._was_seen:
            return "seen"
        if not self._open_graphs and (before := self._before):
            self._look()
            if self._before and self._before.differs_from(before):
                self._remember()
        return "possible" if self._is_possible or self._key in _workers else None

    def _look(self) -> None:
        self._before = None
        if not (self._was_seen or self._is_possible or self._key in _workers):
            self._before = Holdings(self._bodies, self._given)
            if self._before.is_opaque:
                self._remember()

    def _remember(self) -> None:
        self._is_possible, self._before = True, None
        if hasattr(self._key, "__code__"):
            _workers.add(self._key)


def _given_in(config: Any) -> dict[str, Any]:
    configurable = (config or {}).get("configurable") or {}
    context = getattr(configurable.get(private.RUNTIME_KEY), "context", None)
    given = {"context": Keys(context) if type(context) is dict else context}
    return given | {"configurable": Keys(configurable)}


def _watch_tool(run: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    if is_watching():
        run_id = kwargs["run_id"] = kwargs.get("run_id") or uuid4()
        current_recorder().tool_watches[run_id] = _Watch(tool, kwargs.get("config"))
    return run(tool, *args, **kwargs)


def _note_work(*_: Any) -> None:
    callbacks = (where_started(var_child_runnable_config) or {}).get("callbacks")
    if (run_id := getattr(callbacks, "parent_run_id", None)) and is_watching():
        recorder = current_recorder()
        run = recorder.tool_around(run_id)
        # A model's request would count only when it happened to need a new connection.
        asking = (model.tool for model in recorder.events.models if model.end is None)
        if run and run.watch and run not in asking:
            run.watch.note_work()


def _write_to_store(write: Any, /, *args: Any, **kwargs: Any) -> Any:
    _note_work()
    return write(*args, **kwargs)


class FileUse(NamedTuple):
    event: str  # Python's audit event
    path: str
    changes: bool


def file_patch(report: Callable[[FileUse], None], *, with_reads: bool = False) -> Patch:
    """Return a patch that reports each change to a file, before it is made."""

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        changes = event in _CHANGES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
        if event == "os.mkdir":
            changes = not Path(os.fsdecode(args[0])).exists()
        # Such a path is relative to an open folder, as inside `rmtree`.
        is_in_folder = event in ("os.remove", "os.rmdir") and args[1] != -1
        if is_in_folder or not (changes or with_reads):
            return
        for given in args[: 2 if event == "os.rename" else 1]:
            # A descriptor was opened earlier, and an import writes compiled files.
            if not (isinstance(given, int) or "__pycache__" in (path := os.fsdecode(given or ""))):
                report(FileUse(event, path, bool(changes)))

    events = (*_CHANGES, "open", "os.mkdir", *(("os.listdir", "os.scandir") if with_reads else ()))
    return AuditPatch(events, "", on_event)


PATCHES = (
    *(Patch(BaseTool, name, _watch_tool) for name in ("run", "arun")),
    file_patch(_note_work),
    process_patch(_note_work),
    AuditPatch(CONNECTS, "", _note_work),
    *(
        Patch(kind, name, _write_to_store)
        for kind in (BaseStore, AsyncBatchedBaseStore)
        for name in ("put", "aput", "delete", "adelete")
    ),
)
