"""Look inside what a node returns: a mapping, Commands, or any value from a task."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.types import Command, Send
from pydantic import BaseModel

from agent_evals.adapters.live.answers import is_from_agent
from agent_evals.core.values import SCALARS, digest
from agent_evals.traces.content import ToolResult, read_result
from agent_evals.traces.events import Events, NodeEvent
from agent_evals.traces.handoffs import Route, routes_in


def writes(update: Any) -> Iterator[tuple[str, Any]]:
    """Yield the (key, value) pairs of an update. A bare value has the key ''."""
    if type(update) is dict and "role" not in update:
        yield from update.items()
    elif isinstance(update, Command):
        yield from writes(dict(update.update or ()) if _is_pairs(update.update) else update.update)
    elif isinstance(update, Mapping) and "role" not in update:
        yield from update.items()
    elif isinstance(update, BaseModel) and not isinstance(update, BaseMessage):
        yield "", update
        yield from update
    elif is_dataclass(update) and not isinstance(update, type):
        yield "", update
        yield from ((field.name, getattr(update, field.name)) for field in fields(update))
    elif isinstance(update, list) and any(isinstance(item, Command) for item in update):
        for item in update:
            yield from writes(item)
    elif update is not None:
        yield "", update


def as_routes(output: Command[Any] | list[Any]) -> list[Route]:
    """Return the commands with which a tool chose the next node, as data."""
    commands = output if isinstance(output, list) else [output]
    return routes_in(
        [
            {"graph": each.graph, "goto": _targets(each), "update": dict(writes(each))}
            for each in commands
            if isinstance(each, Command)
        ]
    )


def _targets(command: Command[Any]) -> list[Any]:
    targets = command.goto if isinstance(command.goto, list | tuple) else [command.goto]
    return [
        {"node": each.node, "arg": dict(writes(each.arg))} if isinstance(each, Send) else each
        for each in targets
        if each
    ]


def _is_pairs(update: Any) -> bool:
    return isinstance(update, list) and all(isinstance(i, tuple) and len(i) == 2 for i in update)


def snapshot(update: Any) -> list[tuple[str, Any]]:
    """Return the writes, with lists and mappings copied, as later nodes may edit them."""
    return [(k, v.copy() if type(v) in (list, dict, set) else v) for k, v in writes(update)]


def requests_in(value: Any) -> Iterator[Any]:
    """Yield the tool requests of a message or a list of them."""
    for item in value if isinstance(value, list | tuple) else [value]:
        if AIMessage in type(item).__mro__:
            yield from item.tool_calls
        elif isinstance(item, dict) and item.get("role", item.get("type")) in ("assistant", "ai"):
            yield from (call for call in item.get("tool_calls") or () if isinstance(call, dict))


def last_requester_id(value: Any) -> str | None:
    """Return the id of the last message in a list that asks for tools."""
    items = value if isinstance(value, list | tuple) else [value]
    return next((getattr(item, "id", None) for item in items[::-1] if any(requests_in(item))), None)


def all_results(value: Any) -> list[ToolResult]:
    """Return every tool message of a list."""
    items = value if isinstance(value, list | tuple) else [value]
    return [result for item in items for result in closing_results([item])]


def latest_results(value: Any) -> list[ToolResult]:
    """Return the last tool messages of a list, also where the agent's plain text follows them."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    while items and is_from_agent(items[-1]) and not any(requests_in(items[-1])):
        items.pop()
    return closing_results(items)


def unanswered_results(prompt: list[Any]) -> list[ToolResult]:
    """Return the tool messages after a prompt's last reply, also where a user's text follows."""
    latest = list(takewhile(lambda message: not is_from_agent(message), reversed(prompt)))
    return all_results(latest[::-1])


def closing_results(value: Any) -> list[ToolResult]:
    """Return the tool messages at the end of a list. Earlier ones are history."""
    results = []
    for item in reversed(value if isinstance(value, list | tuple) else [value]):
        fields = vars(item) if ToolMessage in type(item).__mro__ else item
        if not (isinstance(fields, dict) and "tool_call_id" in fields):
            break
        results.append(read_result(fields))
    return results[::-1]


def mark_effects(events: Events) -> None:
    """Give each node that recurs a digest of what it did, which tells a loop from progress."""
    tasks: dict[str, set[str]] = defaultdict(set)
    for node in events.nodes:
        tasks[node.full_name].add(node.namespace)
    if all(len(namespaces) == 1 for namespaces in tasks.values()):
        return
    containers = {node.task for node in events.nodes}
    work = _work(events)
    for node in {node.namespace: node for node in events.nodes}.values():
        if len(tasks[node.full_name]) > 1 and node.namespace not in containers:
            node.effect = _effect(node, work[node])


def _work(events: Events) -> dict[NodeEvent | None, list[Any]]:
    """Return what each node asked of models, retrievers and tools."""
    work: dict[NodeEvent | None, list[Any]] = defaultdict(list)
    for model in events.models:
        work[model.node].append(model.prompt[-1:])
    for search in events.retrievals:
        work[search.node].append(search.query)
    for run in events.tools:
        work[run.node].append([run.name, run.args, run.result])
    return work


def _effect(node: NodeEvent, work: list[Any]) -> str:
    # Asking the same and getting the same is no progress, even if a retry counter goes up.
    written = [
        (key, value) for key, value in node.update or () if not (work and type(value) is int)
    ]
    return digest(_comparable([node.given, work, written]))


def _comparable(value: Any) -> Any:
    """Return a value without message ids, or the history that a node merely hands on."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if value and _is_message(value[-1]):
            return [result.text for result in closing_results(value)] or _comparable(value[-1])
        return [_comparable(item) for item in value]
    if _is_message(value):
        calls = [(call["name"], call["args"]) for call in vars(value).get("tool_calls", ())]
        return [value.type, value.content, calls]
    return value


def _is_message(value: Any) -> bool:
    return BaseMessage in type(value).__mro__
