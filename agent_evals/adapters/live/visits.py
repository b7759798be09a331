"""The node path, and what each visit of a node achieved."""

from collections import Counter, defaultdict
from typing import Any

from langchain_core.messages import BaseMessage

from agent_evals.adapters.live.updates import closing_results
from agent_evals.core.trace import Visit
from agent_evals.core.values import digest
from agent_evals.traces.events import Events, NodeEvent


def visits(events: Events) -> list[Visit]:
    """A node that is retried or resumed is one visit, and its last attempt counts."""
    attempts: dict[str, list[NodeEvent]] = defaultdict(list)
    for node in events.nodes:
        if not node.name.startswith("__"):
            attempts[node.namespace].append(node)
    times = Counter(spans[0].full_name for spans in attempts.values())
    containers = {node.task for node in events.nodes}
    work = _work(events)
    steps: dict[object, int] = {}
    found = []
    for first, last in ((spans[0], spans[-1]) for spans in attempts.values()):
        key = first if first.superstep is None else (first.parent, first.superstep)
        visit = Visit(node=first.full_name, turn=first.turn, step=steps.setdefault(key, len(steps)))
        if first.namespace not in containers:
            recurs = times[first.full_name] > 1
            visit.effect = _effect(last, work[last]) if recurs else "once"
        found.append(visit)
    return found


def _work(events: Events) -> dict[NodeEvent | None, list[Any]]:
    """What each node asked of models, retrievers and tools."""
    work: dict[NodeEvent | None, list[Any]] = defaultdict(list)
    for model in events.models:
        work[model.node].append(model.prompt[-1:])
    for search in events.retrievers:
        work[search.node].append(search.query)
    for run in events.tools:
        work[run.node].append([run.name, run.args, run.result])
    return work


def _effect(node: NodeEvent, work: list[Any]) -> str:
    # Asking the same and getting the same is no progress, even if a retry counter goes up.
    written = [
        (key, value) for key, value in node.update or () if not (work and type(value) is int)
    ]
    return digest(_essence([node.given, work, written]))


def _essence(value: Any) -> Any:
    """Leave out message ids, and history that a node merely hands on."""
    if isinstance(value, BaseMessage):
        calls = [(call["name"], call["args"]) for call in getattr(value, "tool_calls", ())]
        return [value.type, value.content, calls]
    if isinstance(value, list | tuple):
        if value and isinstance(value[-1], BaseMessage):
            return [result.text for result in closing_results(value)] or _essence(value[-1])
        return [_essence(item) for item in value]
    if isinstance(value, dict):
        return {key: _essence(item) for key, item in value.items()}
    return value
