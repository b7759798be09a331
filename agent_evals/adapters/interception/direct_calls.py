"""Record `tool.func(...)` and `tool.coroutine(...)`, which LangChain's callbacks do not report.

A function that is read from its tool during a trial is wrapped. One that other code already holds,
as after `f = tool.func` or `tool(f)`, is patched.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from langchain_core.runnables.config import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, Tool

from agent_evals.adapters.interception.background import is_foreign
from agent_evals.adapters.interception.patches import CodePatch, Lease, Patch, is_patchable
from agent_evals.adapters.live.recorder import current_recorder, is_watching
from agent_evals.adapters.protocol import Agent
from agent_evals.runtime.user_files import is_users_file, users_modules

_KINDS, _FIELDS = (StructuredTool, Tool), ("func", "coroutine")

_running: ContextVar[Any] = ContextVar("agent_evals_direct_call", default=None)
_leases: WeakKeyDictionary[Agent, Lease] = WeakKeyDictionary()


class _Field:
    """A descriptor for a field of a tool. The agent's own code reads its value through `wrap`."""

    def __init__(self, name: str, wrap: Callable[..., Any]) -> None:
        self.name, self.wrap = name, wrap

    def __get__(self, tool: BaseTool | None, kind: type) -> Any:
        if tool is None or self.name not in vars(tool):
            raise AttributeError(self.name)
        body = vars(tool)[self.name]
        is_agents = body and not is_foreign() and is_users_file(sys._getframe(1).f_code.co_filename)
        return self.wrap([tool], body, body) if is_agents else body

    def __set__(self, tool: BaseTool, body: Any) -> None:
        vars(tool)[self.name] = body


class _FieldPatch(Patch):
    def install(self) -> Callable[[], None]:
        setattr(self.owner, self.name, _Field(self.name, self.around))
        return partial(delattr, self.owner, self.name)


@contextmanager
def _recording(
    tools: list[BaseTool], body: Any, args: Any, kwargs: Any
) -> Iterator[Callable[[Any], Any]]:
    """Report a run of the first of the tools that have this body.

    Yields a function that takes its result, and returns it.
    """
    parent = getattr(ensure_config().get("callbacks"), "parent_run_id", None)
    recorder = current_recorder() if is_watching() else None
    outer, tool = recorder and parent and recorder.tool_around(parent), tools[0]
    is_reported = _running.get() is body or (outer and any(t.name == outer.name for t in tools))
    if not recorder or is_reported:
        yield lambda result: result
        return
    given = dict(zip(inspect.signature(body).parameters, args, strict=False)) | kwargs
    inputs, run_id = {name: given[name] for name in tool.args if name in given}, uuid4()
    recorder.on_tool_start(
        {"name": tool.name},
        "",
        run_id=run_id,
        parent_run_id=parent,
        inputs=inputs,
        metadata=tool.metadata,
    )

    def ended(result: Any) -> Any:
        recorder.on_tool_end(result, run_id=run_id)
        return result

    token = _running.set(body)
    try:
        yield ended
    except BaseException as error:
        recorder.on_tool_error(error, run_id=run_id)
        raise
    finally:
        _running.reset(token)


def _recorded(tools: list[BaseTool], body: Any, real: Any) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
        with _recording(tools, body, args, kwargs) as ended:
            return ended(real(*args, **kwargs))

    async def arun(*args: Any, **kwargs: Any) -> Any:
        with _recording(tools, body, args, kwargs) as ended:
            return ended(await real(*args, **kwargs))

    return wraps(body)(arun if body is vars(tools[0]).get("coroutine") else run)


def _record(
    tools: list[BaseTool], patch: CodePatch, real: Any, /, *args: Any, **kwargs: Any
) -> Any:
    return _recorded(tools, patch.owner, real)(*args, **kwargs)


def _tools_in(names: dict[str, Any]) -> Iterator[BaseTool]:
    """Yield the tools among these values, and in those that are collections of tools."""
    for value in list(names.values()):
        if (kind := type(value)) in _KINDS:
            yield value
        elif kind in (list, tuple, dict):
            items = value.values() if kind is dict else value
            if type(next(iter(items), None)) in _KINDS:
                yield from (each for each in list(items) if type(each) in _KINDS)


def lease_for(agent: Agent) -> Lease:
    """Return the patches of the functions that something besides their tool refers to.

    The tools are those of the agent's graph, and those that the user's modules have as globals.
    """
    if agent not in _leases:
        parts = getattr(agent, "parts", None)
        spaces = users_modules() if agent.runs_here else []
        spaces = [parts.tools, *spaces] if parts else spaces
        tools = {id(tool): tool for names in spaces for tool in _tools_in(names)}
        held: dict[Any, list[BaseTool]] = {}
        for tool in tools.values():
            for field in _FIELDS:
                is_shared = sys.getrefcount(vars(tool).get(field)) > 2  # the tool, and this call
                if is_shared and is_patchable(vars(tool)[field]):
                    held.setdefault(vars(tool)[field], []).append(tool)
        patches = (
            CodePatch(body, "", partial(_record, its))
            for body, its in held.items()
            if body != agent.graph  # the agent itself may also be offered as a tool
        )
        _leases[agent] = Lease(*patches)
    return _leases[agent]


PATCHES = tuple(_FieldPatch(kind, name, _recorded) for kind in _KINDS for name in _FIELDS)
