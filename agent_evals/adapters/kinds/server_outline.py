"""What a LangGraph server tells of a graph before it runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from agent_evals.adapters.live.layout import Holds, Layout, entrypoint_layout, state_layout
from agent_evals.adapters.live.private import TOOLS_KEY
from agent_evals.adapters.options import Options
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.secrets import masked
from agent_evals.core.values import digest
from agent_evals.runtime.retries import http_status
from agent_evals.traces.schemas import Schema


@dataclass(frozen=True)
class ServedGraph:
    graph_id: str
    layout: Layout
    input_schema: Schema
    context_schema: Schema
    tools: frozenset[str]  # those of its ToolNodes
    state_keys: tuple[str, ...]
    step_limit: int | None  # that of the assistant; the graph's own cannot be read
    digest: str  # of all that the server reports


def ask_about(client: Any, name: str, options: Options) -> ServedGraph:
    """`name` is that of a graph, or the id of an assistant."""
    about = client.assistants.get(_assistant_id(client, name))
    assistant = about["assistant_id"]
    schemas = _schemas(client, assistant)
    state = (schemas.get("state_schema") or {}).get("properties") or {}
    given = schemas.get("input_schema") or {}
    if "__end__" in state:
        if options.node:
            raise UsageError("`node` needs a StateGraph; an entrypoint has no nodes to run alone")
        layout = entrypoint_layout(_holds_whole(given), given.get("properties", ()), options)
    else:
        # The server gives no input or output schema where it fails to build one.
        inputs = state if options.node else given.get("properties") or state
        outputs = {} if options.node else (schemas.get("output_schema") or {}).get("properties")
        holds = {key: _holds(key, about) for key, about in inputs.items()}
        layout = (
            state_layout(holds, outputs or state, options)
            if holds
            else Layout(entrypoint_layout("other", (), options).slot)
        )
    drawn = client.assistants.get_graph(assistant, xray=True)
    drawing = drawn["nodes"]
    nodes = {str(node["id"]).split(":")[0] for node in drawing} - {"__start__", "__end__"}
    if options.node and options.node not in nodes:
        hint = ". A server runs only a top-level node alone" if "/" in options.node else ""
        raise UsageError(unknown("node", options.node, nodes) + hint)
    tools = (name for node in drawing for name in (node.get("metadata") or {}).get(TOOLS_KEY, ()))
    return ServedGraph(
        about["graph_id"],
        layout,
        given,
        schemas.get("context_schema") or {},
        frozenset(tools),
        () if "__end__" in state else tuple(state),
        (about.get("config") or {}).get("recursion_limit"),
        digest(
            [
                masked([about.get(key) for key in ("graph_id", "config", "context")]),
                [sorted(map(digest, drawn.get(key, ()))) for key in ("nodes", "edges")],
                schemas,
            ]
        ),
    )


def _schemas(client: Any, assistant: str) -> Mapping[str, Any]:
    """The server can run some graphs that it fails to describe."""
    try:
        return dict(client.assistants.get_schemas(assistant))
    except Exception as error:
        if http_status(error) != 500:
            raise
        return {}


def _assistant_id(client: Any, name: str) -> str:
    try:
        return str(UUID(name))
    except ValueError:
        own = client.assistants.search(metadata={"created_by": "system"}, limit=1000)
    graphs = {assistant["graph_id"]: str(assistant["assistant_id"]) for assistant in own}
    if name not in graphs:
        raise UsageError(unknown("graph", name, graphs))
    return graphs[name]


def _holds(key: str, schema: Mapping[str, Any]) -> Holds:
    if key == "messages" or (
        schema.get("type") == "array" and "Message" in str(schema.get("items"))
    ):
        return "chat"
    return "text" if schema.get("type") == "string" else "other"


def _holds_whole(schema: Mapping[str, Any]) -> Holds:
    return "chat" if schema.get("type") == "array" else _holds("", schema)
