"""Find an agent's inputs and tools without running it."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from typing import Any, get_type_hints

from langchain_core.tools import BaseTool
from pydantic import BaseModel, TypeAdapter
from typing_extensions import is_typeddict

from agent_evals.adapters.inspection import Layout, Roster, Slot, graphs_in, roster_of, unwrapped
from agent_evals.adapters.kinds.arguments import context_fields
from agent_evals.adapters.kinds.factories import FactoryAgent
from agent_evals.adapters.kinds.graphs import GraphAgent
from agent_evals.adapters.kinds.servers import ServerAgent
from agent_evals.adapters.protocol import Agent
from agent_evals.core.case import Case
from agent_evals.traces.content import marks_handoff
from agent_evals.traces.schemas import Schema, has_read_only_hint

_CHAT = Slot("messages", chat=True)
_STATE_TOOLS = ("deepagents.middleware.filesystem", "langchain.agents.middleware.todo")
_EXAMPLES = {"string": "example", "integer": 1, "number": 1, "boolean": False, "null": None}


@dataclass(frozen=True)
class Outline:
    slot: Slot | None = _CHAT
    inputs: dict[str, Any] = field(default_factory=dict)  # an example for each required input
    context: dict[str, Any] = field(default_factory=dict)  # an example for each required field
    optional_context: list[str] = field(default_factory=list)
    tools: dict[str, dict[str, Any] | None] = field(default_factory=dict)  # example arguments
    read_only: list[str] = field(default_factory=list)  # the tools that declare no effects
    members: dict[str | None, list[str]] = field(default_factory=dict)  # with their tools
    internal: list[str] = field(default_factory=list)  # the tools that act only inside the graph
    has_auth: bool = False  # whether its project has auth, so that a user must be named


def tool_names(agent: Agent) -> list[str]:
    """Return the tools that the agent is known to have before it runs. It may have more."""
    if isinstance(agent, FactoryAgent):
        agent = agent.sample(Case(input=""))
    if isinstance(agent, GraphAgent):
        return sorted(agent.parts.tools)
    return sorted(agent.served.tools) if isinstance(agent, ServerAgent) else []


def input_keys(agent: Agent, case: Case) -> Sequence[str]:
    """Return the keys that the agent declares as its input, if it declares any."""
    if isinstance(agent, FactoryAgent):
        agent = agent.sample(case)
    if isinstance(agent, GraphAgent):
        return agent.layout.input_keys
    return agent.served.layout.input_keys if isinstance(agent, ServerAgent) else ()


def outline_of(agent: Agent) -> Outline:
    if isinstance(agent, FactoryAgent):
        agent = agent.sample(Case(input=""))
    if isinstance(agent, GraphAgent):
        return _of_graph(agent)
    return _of_server(agent) if isinstance(agent, ServerAgent) else Outline()


def _of_graph(agent: GraphAgent) -> Outline:
    builder = getattr(unwrapped(agent.graph), "builder", None)
    inputs: dict[str, Any] = {}
    if builder and agent.layout.input_keys:
        schema = builder.input_schema
        # A TypedDict of the whole state marks its results as required too.
        is_whole_state = is_typeddict(schema) and schema is builder.state_schema
        inputs = {} if is_whole_state and agent.layout.slot else _required_values(schema)
    context = _required_values(agent.context_schema)
    tools: dict[str, dict[str, Any] | None] = {}
    roster = roster_of(agent.runnable)
    every = agent.parts.tools | {n: tool for own in roster.values() for n, tool in own.items()}
    for name, tool in every.items():
        wanted: Any = tool.tool_call_schema
        tools[name] = example_of(wanted if isinstance(wanted, dict) else _json_schema(wanted))
    optional = [key for key in context_fields(agent.context_schema) or () if key not in context]
    return Outline(
        agent.layout.slot,
        _other_inputs(inputs, agent.layout),
        context,
        optional,
        tools,
        read_only=[name for name, tool in every.items() if has_read_only_hint(tool.metadata)],
        members={member: list(own) for member, own in roster.items()},
        internal=[name for name, tool in every.items() if _is_internal(tool, roster)],
        has_auth=bool(agent.project and agent.project.has_auth),
    )


def _is_internal(tool: BaseTool, roster: Roster) -> bool:
    """Return whether a tool seems only to pass work on or edit the state, which a mock prevents."""
    is_handoff = any(tool.name.lower().endswith(f"_to_{name}".lower()) for name in roster if name)
    if is_handoff or marks_handoff(tool.metadata) or any(graphs_in(tool)):
        return True
    body = getattr(tool, "func", None)
    if not (inspect.isfunction(body) and body.__module__.startswith(_STATE_TOOLS)):
        return False
    backend = getattr(inspect.getclosurevars(body).nonlocals.get("self"), "backend", None)
    return "filesystem" not in body.__module__ or type(backend).__name__ == "StateBackend"


def _of_server(agent: ServerAgent) -> Outline:
    served = agent.served
    layout, context = served.layout, example_of(served.context_schema) or {}
    # A TypedDict of the whole state marks its results as required too.
    is_whole_state = set(served.input_schema.get("required", ())) == set(served.state_keys)
    inputs = {} if layout.slot and is_whole_state else example_of(served.input_schema) or {}
    inputs = _other_inputs(inputs, layout)
    inputs = inputs or dict.fromkeys(() if layout.slot else layout.input_keys, "example")
    optional = [key for key in served.context_schema.get("properties", ()) if key not in context]
    tools = sorted(served.tools)
    members: dict[str | None, list[str]] = {None: tools, **{name: [] for name in agent.members()}}
    return Outline(layout.slot, inputs, context, optional, dict.fromkeys(tools), members=members)


def _other_inputs(inputs: dict[str, Any], layout: Layout) -> dict[str, Any]:
    return {k: v for k, v in inputs.items() if not layout.slot or k != layout.slot.key}


def _required_values(schema: Any) -> dict[str, Any]:
    """Return an example for each required field. pydantic cannot describe every whole class."""
    if is_typeddict(schema):
        required = set(schema.__required_keys__)
    elif is_dataclass(schema) or (isinstance(schema, type) and issubclass(schema, BaseModel)):
        required = {name for name, is_due in (context_fields(schema) or {}).items() if is_due}
    else:
        return {}
    hints = get_type_hints(schema)
    return {
        name: example_of(_json_schema(hint)) for name, hint in hints.items() if name in required
    }


def _json_schema(annotation: Any) -> Schema:
    with suppress(Exception):  # any class may stand here, and then there is no example
        return TypeAdapter(annotation).json_schema()
    return {}


def example_of(schema: Schema, root: Schema | None = None, depth: int = 0) -> Any:
    """Return a small value that fits a JSON Schema, or None if the schema says too little."""
    root = root or schema
    if depth > 8:
        return None
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return example_of(root.get("$defs", {}).get(name, {}), root, depth + 1)
    if given := schema.get("examples") or schema.get("enum"):
        return given[0]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return example_of(options[0], root, depth + 1)
    kind = schema.get("type")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        fields = schema.get("properties", {})
        required = schema.get("required", ())
        return {key: example_of(fields.get(key, {}), root, depth + 1) for key in required}
    if kind == "array":
        item = example_of(schema.get("items") or {}, root, depth + 1)
        return [] if item is None else [item]
    return schema.get("const", schema.get("minimum", _EXAMPLES.get(str(kind))))
