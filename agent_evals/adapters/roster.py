"""List the members of a team, and their tools, without running its graph."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from agent_evals.adapters.inspection import is_graph, unwrapped
from agent_evals.core.members import UNNAMED_GRAPH

Roster = dict[str | None, dict[str, BaseTool]]

_LARGEST = 1000  # items of a collection to look at; a tool may name a whole database


def roster_of(graph: Any) -> Roster:
    """Return each member's tools by name. The top graph comes first, as None.

    A member that is built while the graph runs, or is kept in an object's field, is not found.
    """
    roster: Roster = {}
    seen: set[tuple[str | None, int]] = set()
    waiting: list[tuple[str | None, Any]] = [(None, graph)]
    for name, member in waiting:
        if (name, id(member)) in seen:
            continue
        seen.add((name, id(member)))
        tools = roster.setdefault(name, {})
        for node_name, node in unwrapped(member).nodes.items():
            inside = [(node_name, each) for each in (*node.subgraphs, *graphs_in(node.bound))]
            if isinstance(runnable := unwrapped(node.bound), ToolNode):
                tools |= runnable.tools_by_name
                inside = [(n, g) for n, t in runnable.tools_by_name.items() for g in graphs_in(t)]
            waiting += [(given_name(each) or host, each) for host, each in inside if is_graph(each)]
    return roster


def given_name(graph: Any) -> str | None:
    """Return the name that a graph's runs have, unless it is LangGraph's default."""
    name = (getattr(graph, "config", None) or {}).get("run_name") or unwrapped(graph).name
    return None if name == UNNAMED_GRAPH else name


def graphs_in(runnable: Any) -> Iterator[Any]:
    """Yield the graphs that a node's or a tool's function names, alone or in a collection."""
    for field in ("func", "afunc", "coroutine"):
        with suppress(TypeError, ValueError):  # it is no function, or has an unassigned variable
            named = inspect.getclosurevars(inspect.unwrap(getattr(runnable, field, None)))  # type: ignore[arg-type]
            for value in (*named.nonlocals.values(), *named.globals.values()):
                kind = type(value)  # a proxy object may raise if it is asked for its class
                items = value.values() if issubclass(kind, dict) else value
                items = (
                    islice(items, _LARGEST) if issubclass(kind, dict | list | tuple) else [value]
                )
                yield from (i for i in items if Runnable in type(i).__mro__ and is_graph(i))
