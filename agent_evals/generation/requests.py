"""Find an agent's tools, and generate user requests with the call that each should lead to.

A draft is kept if its arguments fit the schema, the request gives their values, and the model picks
that tool from the request alone.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_evals.adapters.kinds.factories import FactoryAgent
from agent_evals.adapters.kinds.graphs import GraphAgent
from agent_evals.adapters.protocol import Agent
from agent_evals.auditing.findings import stored_audit
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.matchers import has_matcher
from agent_evals.core.trace import ToolCall
from agent_evals.core.values import clip, mappings_in, scalars_in
from agent_evals.generation.generate import CaseGenerator, Rejected, ask
from agent_evals.judge.judge import RunningJudge
from agent_evals.judge.questions import TEXT, YES_NO, one_of, record
from agent_evals.metrics.behaviour.tool_arguments import schema_faults
from agent_evals.metrics.engines.claims import mentions
from agent_evals.runner.storage.store import Run
from agent_evals.traces.schemas import Schema

NO_TOOL = "(none)"
# A model at temperature 0 writes the same request again, unless something else is asked of it.
_STYLES = (
    "a short command",
    "a polite question",
    "a complaint",
    "first the reason, then the wish",
    "a few words, as in a hurry",
    "a formal letter of two sentences",
    "casual, with a greeting",
)
_QUERIES = ("query", "q", "question")

CALLS_PER_TOOL = 20


@dataclass(frozen=True)
class Tool:
    description: str
    schema: Schema
    calls: list[dict[str, Any]] = field(default_factory=list)  # arguments that it really took


class RequestGenerator(CaseGenerator):
    """Generates requests for the tools in `targets`, in the style of the users' `examples`."""

    def __init__(
        self, tools: Mapping[str, Tool], targets: Sequence[str], examples: Sequence[str], seed: int
    ) -> None:
        self.tools, self.examples, self.seed = tools, examples, seed
        self.shares = dict.fromkeys(targets, 1.0)
        self.material = {name: tools[name].schema for name in targets}

    async def draft(
        self, model: RunningJudge, kind: str, attempt: int, asked: list[Case]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        tool, turn = self.tools[kind], attempt + self.seed
        earlier = [case.input for case in asked if case.metadata["source"]["kind"] == kind]
        real = [
            args
            for each in (tool, *self.tools.values())
            for args in _rotating_sample(each.calls, turn, 1)
        ]
        material = {
            "tool": {"name": kind, "description": clip(tool.description, 600)},
            "real_values": real[:4],
            "how_users_write": _rotating_sample(self.examples, turn, 2),
            "already_asked": earlier[-5:],
            "manner": _STYLES[turn % len(_STYLES)],
            "draft": turn,
        }
        arguments = {key: value for key, value in tool.schema.items() if key != "$defs"}
        shape = record(args={"type": "object"} | arguments, request=TEXT)
        shape |= {"$defs": tool.schema["$defs"]} if "$defs" in tool.schema else {}
        said = await ask(model, "write_request", material, shape)
        request, args = said["request"].strip(), said["args"]
        expected = _expected_args(kind, tool.schema, request, args)
        await self._check_choice(model, kind, request, args)
        calls = [{"name": kind, "args": expected}]
        return {"input": request, "expected": {"tool_calls": calls}}, {"tool": kind, "args": args}

    async def _check_choice(self, model: RunningJudge, name: str, request: str, args: Any) -> None:
        """Reject the draft unless the model, not told the tool, picks it and its arguments."""
        listed = {key: clip(tool.description, 200) for key, tool in self.tools.items()}
        shape = record(tool=one_of(*listed, NO_TOOL))
        chosen = await ask(model, "check_tool", {"tools": listed, "request": request}, shape)
        if chosen["tool"] != name:
            raise Rejected("asked for another tool, or for none")
        material = {"request": request, "args": args}
        if args and not (await ask(model, "check_args", material, record(follow=YES_NO)))["follow"]:
            raise Rejected("had arguments that do not follow from the request")


def _rotating_sample(items: Sequence[Any], turn: int, size: int) -> list[Any]:
    """Return `size` of the items, and the next ones on the next turn."""
    return [items[(turn * size + n) % len(items)] for n in range(min(size, len(items)))]


def _expected_args(name: str, schema: Schema, request: str, args: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments to expect. Free text that the request lacks may be anything."""
    if len(request) < 8 or request.startswith(("{", "[")) or ("_" in name and name in request):
        raise Rejected("were not written as a user would")
    if schema_faults(ToolCall(name=name, args=args), {name: schema}):
        raise Rejected("had arguments that do not fit the tool's schema")
    choices = set(_choices(schema))
    fields = (
        (k, about) for k, about in schema.get("properties", {}).items() if isinstance(about, dict)
    )
    defaults = {key: about["default"] for key, about in fields if "default" in about}
    expected: dict[str, Any] = {key: {"$optional": value} for key, value in defaults.items()}
    for key, value in args.items():
        if value is None or value == defaults.get(key):
            continue
        if _is_free_text(key, value):
            is_given = key not in _QUERIES and mentions(request, value)
            expected[key] = {"$regex": f"(?i){re.escape(value)}"} if is_given else {"$any": True}
        elif all(each in choices or mentions(request, each) for each in _values(value)):
            expected[key] = {"$literal": value} if has_matcher(value) else value
        else:
            raise Rejected("had an argument that the request does not give")
    return expected


def _is_free_text(key: str, value: Any) -> bool:
    return isinstance(value, str) and (len(value.split()) > 3 or key in _QUERIES)


def _values(value: Any) -> Iterator[str]:
    """Yield the values that a request has to spell out."""
    for leaf in scalars_in(value):
        if leaf is not None and not isinstance(leaf, bool):
            yield str(leaf).removesuffix(".0") if isinstance(leaf, float) else str(leaf)


def _choices(schema: Schema) -> Iterator[str]:
    """Yield the values of the schema's enums, which a user may put in other words."""
    for part in mappings_in(schema):
        if isinstance(part.get("enum"), list):
            yield from map(str, part["enum"])


def tools_of(agent: Agent | None, run: Run | None) -> dict[str, Tool]:
    """Return the agent's tools, with the arguments of their real calls in the run."""
    from langchain_core.utils.function_calling import convert_to_openai_tool

    described: dict[str, dict[str, Any]] = {}
    calls: dict[str, list[Any]] = defaultdict(list)
    for result in run.results if run else ():
        described |= {name: {"parameters": schema} for name, schema in result.trace.tools.items()}
        for call in result.trace.tool_calls:
            known = calls[call.name]
            if not call.failed and call.args not in known and len(known) < CALLS_PER_TOOL:
                known.append(call.args)
    if isinstance(agent, FactoryAgent):
        agent = agent.sample(Case(input=""))
    for name, tool in agent.parts.tools.items() if isinstance(agent, GraphAgent) else ():
        described[name] = convert_to_openai_tool(tool)["function"]
    if not described:
        raise UsageError("no tool was found in the agent; name a run of it with --run")
    return {
        name: Tool(about.get("description", ""), about.get("parameters", {}), calls[name])
        for name, about in described.items()
    }


def uncovered(run: Run) -> list[str] | None:
    """Return the tools that the run's audit found unreached or unchecked, if it has one."""
    audit = stored_audit(run.path, run.header)
    if audit is None:
        return None
    return [*audit["coverage"]["tools"]["missing"], *audit["coverage"]["tools"]["unchecked"]]
