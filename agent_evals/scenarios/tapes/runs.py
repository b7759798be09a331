"""The tree of a trial's LangChain runs, which locates each call and shows what a tool ran."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config

from agent_evals.adapters.live.recorder import Recorder
from agent_evals.core.values import digest, plain, scalars_in
from agent_evals.scenarios.tapes.files import TapeEntry
from agent_evals.scenarios.tapes.serialization import (
    CannotSerialize,
    deserialize,
    deserialize_error,
    serialize,
    serialize_error,
    texts_in,
)

_METADATA = ("langgraph_node", "langgraph_step", "lc_agent_name", "ls_integration", "ls_model_name")
_NAMESPACE = "langgraph_checkpoint_ns"


@dataclass(eq=False)
class TracedRun:
    """A run of a chain, model, tool or retriever. Only one inside a tool keeps its data."""

    id: UUID | None = None
    kind: str = ""  # as in the name of its callback: `on_chat_model_start`
    place: str = ""  # the steps of the graphs around it, such as "/2:tools.1/1:model"
    namespace: str = ""  # LangGraph's checkpoint namespace for its task
    is_node: bool = False
    in_tool: bool = False
    start: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
    ending: tuple[str, Any] | None = None  # "result" or "error", and its value
    children: list["TracedRun"] = field(default_factory=list)
    entries: list[TapeEntry] = field(default_factory=list)  # of the calls recorded directly in it

    def below(self) -> Iterator["TracedRun"]:
        for child in self.children:
            yield child
            yield from child.below()


def are_parallel(place: str, other: str) -> bool:
    """Return whether two places lie in different branches of one step."""
    for ours, theirs in zip(place.split("/"), other.split("/"), strict=False):
        if ours != theirs:
            return ours.partition(":")[0] == theirs.partition(":")[0]
    return False


class RunTree:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.runs: dict[UUID | None, TracedRun] = {}
        self._namespaces: dict[tuple[str, str], str] = {}  # by the outer namespace and the place
        recorder.listeners.append(self._note)

    def current(self) -> TracedRun:
        """Return the innermost run around the calling code."""
        run_id = getattr(ensure_config().get("callbacks"), "parent_run_id", None)
        return self.runs.get(run_id) or TracedRun()

    def _note(self, event: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        kind, _, moment = event.removeprefix("on_").rpartition("_")
        if moment == "start":
            self._start(kind, args, kwargs)
        elif moment in ("end", "error"):
            run = self.runs.get(kwargs["run_id"])
            if run and run.in_tool:
                run.ending = "result" if moment == "end" else "error", args[0]

    def _start(self, kind: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parent, metadata = (
            self.runs.get(kwargs.get("parent_run_id"), TracedRun()),
            kwargs.get("metadata"),
        )
        run = self.runs[kwargs["run_id"]] = TracedRun(kwargs["run_id"], kind, parent.place)
        run.namespace = (metadata or {}).get(_NAMESPACE, parent.namespace)
        run.is_node = kind == "chain" and run.namespace != parent.namespace
        if metadata and run.is_node:
            indexes = [str(n) for n in metadata.get("langgraph_path", ()) if type(n) is int]
            branch = ".".join([str(metadata.get("langgraph_node")), *indexes])
            run.place += f"/{metadata.get('langgraph_step')}:{branch}"
            self._namespaces[parent.namespace, run.place] = run.namespace
        if parent.in_tool or parent.kind == "tool":
            run.in_tool, run.start = True, (args, kwargs)
            parent.children.append(run)

    def serialize_children(self, run: TracedRun) -> list[dict[str, Any]]:
        """Return the runs inside this one as JSON data, with parallel nodes in a fixed order."""
        children = run.children
        if children and all(child.is_node for child in children):
            children = sorted(children, key=lambda c: (_step_of(c), len(c.place), c.place))
        return [self._serialize(child) for child in children]

    def _serialize(self, run: TracedRun) -> dict[str, Any]:
        (about, given, *_), kwargs = run.start
        metadata, span = kwargs.get("metadata") or {}, self.recorder.tool_span(run.id)
        wanted = (kwargs.get("options") or {}).get("ls_structured_output_format")
        offered = (kwargs.get("invocation_params") or {}).get("tools")
        options = {
            "name": kwargs.get("name") or (about or {}).get("name"),
            "metadata": {key: metadata[key] for key in _METADATA if key in metadata},
            "tags": [tag for tag in kwargs.get("tags") or () if tag.startswith("graph:step:")],
            "inputs": kwargs.get("inputs"),
            "tool_call_id": kwargs.get("tool_call_id"),
            "invocation_params": offered and {"tools": offered},
            "options": wanted and {"ls_structured_output_format": {"schema": wanted.get("schema")}},
        }
        data = {
            "kind": run.kind,
            "task": run.is_node and run.place.rpartition("/")[2],
            "options": plain({k: v for k, v in options.items() if v or (k, v) == ("inputs", {})}),
            "given": None if run.kind == "chain" else _serialize_or_plain(given),
            "status": span and span.status,
            "work": span and span.work,
            "mocked": span and span.stand_in == "mock",
            "inner": self.serialize_children(run),
        }
        data = {key: value for key, value in data.items() if value}
        match run.ending:
            case "result", result:
                data["result"] = _serialize_or_plain(result)
            case "error", Exception() as error:
                data["error"] = serialize_error(error)
        return data

    def report_start(self, data: dict[str, Any], parent_id: UUID | None) -> UUID:
        """Tell the recorder that a recorded run begins, and return its new id."""
        run_id, options = uuid4(), dict(data.get("options", {}))
        parent = self.runs.get(parent_id, TracedRun())
        namespace = parent.namespace
        if task := data.get("task"):  # a node that goes on after a pause keeps its namespace
            node, place = options["metadata"]["langgraph_node"], f"{parent.place}/{task}"
            new = f"{namespace}|{node}:{digest(place)}".lstrip("|")
            namespace = self._namespaces.get((namespace, place), new)
        options["metadata"] = options.get("metadata", {}) | {_NAMESPACE: namespace}
        start = getattr(self.recorder, f"on_{data['kind']}_start")
        about, given = {"name": options.get("name")}, _deserialize_or_plain(data.get("given"))
        start(about, given, run_id=run_id, parent_run_id=parent_id, **options)
        return run_id

    def report_end(self, data: dict[str, Any], run_id: UUID) -> None:
        prefix = f"on_{data['kind'].replace('chat_model', 'llm')}"
        if "error" in data:
            on_error = getattr(self.recorder, f"{prefix}_error")
            on_error(deserialize_error(data["error"]), run_id=run_id)
        elif "result" in data:
            on_end = getattr(self.recorder, f"{prefix}_end")
            on_end(_deserialize_or_plain(data["result"]), run_id=run_id)
        if span := self.recorder.tool_span(run_id):
            span.status, span.work = data.get("status", span.status), data.get("work")
            span.stand_in = "mock" if data.get("mocked") else "replay"


def runs_in(inner: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield the recorded runs at any depth."""
    for run in inner:
        yield run
        yield from runs_in(run.get("inner", []))


def _step_of(node: TracedRun) -> int:
    return int(node.start[1]["metadata"].get("langgraph_step") or 0)


def _serialize_or_plain(value: Any) -> Any:
    """Serialize a value for the trace alone, falling back to plain JSON data."""
    if hasattr(value, "llm_output"):  # without the ids of its runs
        value = value.model_copy(update={"run": None})
    with suppress(CannotSerialize):
        return serialize(value)
    if isinstance(value, dict):
        return {str(key): _serialize_or_plain(item) for key, item in value.items()}
    return list(map(_serialize_or_plain, value)) if isinstance(value, list) else plain(value)


def _deserialize_or_plain(data: Any) -> Any:
    with suppress(ValueError):  # a class that only the tool's own code would have imported
        return deserialize(data)
    if isinstance(data, dict):
        return {key: _deserialize_or_plain(item) for key, item in data.items()}
    return list(map(_deserialize_or_plain, data))


def only_delegates(tool: TracedRun, result: Any, error: BaseException | None) -> bool:
    """Return whether a tool did nothing but run a sub-agent and pass on its outcome."""
    runs = list(tool.below())
    own = [run for run in runs if run.namespace == tool.namespace]
    graphs = [run for run in own if any(child.is_node for child in run.children)]
    if not graphs or any(run.kind != "chain" for run in own):
        return False
    match graphs[-1].ending:
        case "result", state:
            return _returns_answer_of(graphs[-1].start[0][1], state, result)
    return error is not None


def _returns_answer_of(given: Any, state: Any, result: Any) -> bool:
    """Return whether a result holds a graph's last message, or another text that it added."""
    before, answers = set(texts_in(plain(given))), []
    for value in state.values() if isinstance(state, dict) else [state]:
        if isinstance(value, list) and all(isinstance(item, BaseMessage) for item in value):
            answers += [text for message in value if (text := message.text.strip())][-1:]
        else:
            answers += [text.strip() for text in _values_in(plain(value)) if text not in before]
    returned = "\n".join(_values_in(_serialize_or_plain(result)))
    forms = [form for text in filter(None, answers) for form in (text, json.dumps(text)[1:-1])]
    return not forms or any(form in returned for form in forms)


def _values_in(data: Any) -> list[str]:
    return [str(each) for each in scalars_in(data) if each is not None]
