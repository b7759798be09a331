"""Decide whether a tool did nothing but pass control, or a task, to another agent.

A tool that does work may also do that. It shows by an argument that the next agent is not given,
or by another tool that it runs. In a live run its own code is watched too: see `ToolEvent.work`.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from agent_evals.core.trace import ToolCall
from agent_evals.core.values import compact, plain, scalars_in
from agent_evals.traces.events import GraphRun, ToolEvent
from agent_evals.traces.states import latest_first

PARENT, END = "__parent__", "__end__"

Route = Mapping[str, Any]  # a LangGraph `Command` as data, with each `Send` as `{node, arg}`


def routes_in(output: Any) -> list[Route]:
    """Return the commands, written as data, with which a tool chose the next node."""
    commands = output if isinstance(output, list) else [output]
    commands = [c for c in commands if isinstance(c, dict) and c.keys() >= {"graph", "goto"}]
    return [c for c in commands if c["goto"] not in (None, "", [], END, [END])]


def is_handoff(run: ToolEvent, arguments: Any, runs: Sequence[ToolEvent]) -> bool:
    """Return whether a tool's run, which is one of `runs`, only passed control to another agent."""
    given = _given(arguments)
    later = takewhile(lambda other: other is not run, reversed(runs))
    return any(
        (route["graph"] == PARENT or not given)
        and all(_passes_on(route, name, value) for name, value in given.items())
        for route in run.routes
    ) and not any(other.tool is run for other in later)


def subagent_of(call: ToolCall | ToolEvent) -> str | None:
    """Return the sub-agent that a call of deepagents' `task` asks for."""
    is_task = call.name == "task" and isinstance(call.args, dict)
    return _given(call.args).get("subagent_type") if is_task else None


def is_delegation(graph: GraphRun, arguments: Any, result: str | None) -> bool:
    """Return whether a tool gave a graph all of its arguments, and returned only its output."""
    told = "\n".join([graph.event.name, graph.asked or "", *graph.inputs]).casefold()
    if not all(compact(v).strip().casefold() in told for v in scalars_in(_given(arguments))):
        return False
    if graph.is_cut_short:  # and the tool ended with it
        return True
    outputs = {text.strip() for text in (graph.returned, *graph.outputs) if text}
    return result is not None and result.strip() in outputs


def _given(arguments: Any) -> dict[str, Any]:
    given = arguments if isinstance(arguments, dict) else {"": arguments}
    return {name: value for name, value in given.items() if value not in (None, "")}


def _passes_on(route: Route, name: str, value: Any) -> bool:
    """Return whether an argument is the destination, a message to it, or a key of its state."""
    targets = route["goto"] if isinstance(route["goto"], list) else [route["goto"]]
    written = [route.get("update"), *(t.get("arg") for t in targets if isinstance(t, dict))]
    states = [state for state in written if isinstance(state, dict)]
    if any(name in state and plain(state[name]) == value for state in states):
        return True
    texts = [str(t.get("node") if isinstance(t, dict) else t) for t in targets]
    for state in states:  # the messages up to the request are the chat so far
        new = takewhile(lambda chat: not chat.calls, latest_first(state))
        texts += [chat.text for chat in new]
    return any(compact(value) in text for text in texts)
