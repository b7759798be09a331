"""Hand the events that a LangGraph server streams to the recorder, as if the graph ran here."""

import asyncio
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, messages_from_dict
from langchain_core.outputs import ChatGeneration, Generation, LLMResult
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command, Send

from agent_evals.adapters.live.recorder import Recorder
from agent_evals.core.gaps import Gap, Part, Parts
from agent_evals.traces.events import ServerError

_COMMAND_KEYS = {"graph", "update", "resume", "goto"}
_PARTS_OF: dict[str, Parts] = {  # what an event of each kind tells
    "tool": ("calls", "results", "passages"),
    "retriever": ("passages",),
    "chat_model": ("calls", "replies", "usage"),
    "llm": ("replies", "usage"),
}
_STRUCTURED_PARSERS = ("PydanticToolsParser", "JsonOutputKeyToolsParser")


def server_error(data: Any) -> BaseException:
    """Return an exception with the class name that the server gave, and no traceback."""
    fields = data if isinstance(data, Mapping) else {"message": data}
    kind = str(fields.get("error") or "ServerError")
    if kind == "GraphInterrupt":
        return GraphInterrupt()
    if kind == "ParentCommand":
        return ParentCommand(Command())
    if kind == "CancelledError":
        return asyncio.CancelledError()
    error: ServerError = type(kind, (ServerError,), {"kind": kind})(fields.get("message") or "")
    return error


def revived(value: Any) -> Any:
    """Turn the messages and Commands in JSON data back into objects."""
    if isinstance(value, list):
        return [revived(item) for item in value]
    if not isinstance(value, dict):
        return value
    if {"type", "content", "additional_kwargs"} <= value.keys():
        return messages_from_dict([{"type": value["type"], "data": value}])[0]
    if value.keys() == _COMMAND_KEYS:
        goto = value["goto"] if isinstance(value["goto"], list) else [value["goto"]]
        nodes = [Send(e["node"], revived(e.get("arg"))) if isinstance(e, dict) else e for e in goto]
        return Command(graph=value["graph"], update=revived(value["update"]), goto=nodes)
    return {key: revived(item) for key, item in value.items()}


class EventReader:
    """Reads one run's `events` stream. What it cannot read, it adds to `gaps`."""

    def __init__(self, recorder: Recorder, gaps: list[Gap]) -> None:
        self.recorder, self.gaps = recorder, gaps
        self.started: set[str] = set()
        self.has_reconnected = False
        self._seen: set[tuple[Any, str]] = set()
        self._awaits_replay = False
        self.ended = False  # whether the graph itself was seen to end

    def rewind(self) -> None:
        """Expect the run's events again from the first one, as the stream was lost."""
        self.has_reconnected = self._awaits_replay = True

    def read(self, event: Mapping[str, Any]) -> None:
        kind, _, phase = str(event.get("event")).removeprefix("on_").rpartition("_")
        if phase not in ("start", "end", "error"):
            return
        key = (event.get("run_id"), phase)
        is_first = phase == "start" and not event.get("parent_ids")
        # A replay that begins with something new may have left out what came before it.
        if self._awaits_replay and not (key in self._seen or is_first):
            reason = "the server's stream was lost, and it did not resend the events in between"
            self._note(reason, "calls", "results", "replies", "passages", "usage", "nodes")
        self._awaits_replay = False
        if key in self._seen:
            return
        self._seen.add(key)
        try:
            data, run = event["data"], {"run_id": event["run_id"]}
            if kind == "tool" and phase != "start" and data.get("input") is None:
                reason = f"{event['name']} was given bare text, which the server does not stream"
                self._note(reason, "arguments", tool=event["name"])
            if phase == "start":
                self._start(kind, event)
            elif phase == "end":
                self._end(kind, event)
            elif kind == "tool":
                error = server_error(data["error"])
                self.recorder.on_tool_error(error, tool_call_id=data.get("tool_call_id"), **run)
            elif kind in ("chat_model", "llm"):
                self.recorder.on_llm_error(server_error(data["error"]), **run)
            else:
                self.recorder.on_chain_error(server_error(data["error"]), **run)
        except (LookupError, TypeError, ValueError):
            reason = (
                f"the server's {event.get('event')} of {event.get('name')!r} was not understood"
            )
            tool = event.get("name") if kind == "tool" else None
            self._note(reason, *_PARTS_OF.get(kind, ("calls", "passages", "nodes")), tool=tool)

    def _start(self, kind: str, event: Mapping[str, Any]) -> None:
        recorder, given = self.recorder, event["data"].get("input")
        ancestors, metadata = event["parent_ids"], event.get("metadata") or {}
        seen = [run for run in ancestors if run in self.started]
        if seen != ancestors and metadata.get("langgraph_node") != "__start__":
            reason = "the server hides the runs that are tagged `langsmith:hidden`"
            self._note(reason, "calls", "passages")
        self.started.add(event["run_id"])
        run = {key: event.get(key) for key in ("run_id", "name", "tags", "metadata")}
        run["parent_run_id"] = seen[-1] if seen else None
        if kind == "chat_model":
            recorder.on_chat_model_start(None, revived(given["messages"]), **run)
        elif kind == "llm":
            recorder.on_llm_start(None, given["prompts"], **run)
        elif kind == "tool":
            recorder.on_tool_start(None, "", inputs=given, **run)
        elif kind == "retriever":
            recorder.on_retriever_start(None, given["query"], from_stream=True, **run)
        else:
            recorder.on_chain_start(None, given, **run)

    def _end(self, kind: str, event: Mapping[str, Any]) -> None:
        recorder, data, run_id = self.recorder, event["data"], event["run_id"]
        output = revived(data.get("output"))
        if kind == "chat_model":
            if not isinstance(output, AIMessage):
                raise TypeError("a chat model's reply is no message")
            reply = LLMResult(generations=[[ChatGeneration(message=output)]])
            recorder.on_llm_end(reply, run_id=run_id)
        elif kind == "llm":
            text = Generation(text=output["generations"][0][0]["text"])
            reply = LLMResult(generations=[[text]], llm_output=output.get("llm_output"))
            recorder.on_llm_end(reply, run_id=run_id)
        elif kind == "tool":
            recorder.on_tool_end(output, run_id=run_id)
        elif kind == "retriever":
            recorder.on_retriever_end(output, run_id=run_id)
        else:
            if event["name"] in _STRUCTURED_PARSERS:  # here, the class of what it built is known
                calls = getattr(revived(data.get("input")), "tool_calls", ())
                recorder.events.parsed |= {call["name"] for call in calls}
            recorder.on_chain_end(output, run_id=run_id)
            self.ended |= not event["parent_ids"]

    def _note(self, reason: str, *hides: Part, tool: str | None = None) -> None:
        self.gaps.append(Gap(reason=reason, hides=list(hides), turn=self.recorder.turn, tool=tool))
