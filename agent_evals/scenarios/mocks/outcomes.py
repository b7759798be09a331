"""A mock's outcome, in the form in which the real tool would give it."""

import builtins
import inspect
import re
from collections.abc import Collection
from copy import deepcopy
from pkgutil import resolve_name
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.types import Command

from agent_evals.adapters.interception.hooks import Call
from agent_evals.core.errors import UsageError, describe, unknown
from agent_evals.core.matchers import OTHERS
from agent_evals.core.scenario import Mock
from agent_evals.core.values import compact
from agent_evals.scenarios.classes import error_of, loaded_classes

_NAMED = re.compile(r"((?:[A-Za-z_]\w*\.)*[A-Z]\w*)(?:: *(.*))?", re.DOTALL)
_CLASS_LIKE = re.compile(r"\w(Error|Exception)$")


def check_mock(mock: Mock, tools: list[BaseTool]) -> None:
    """Raises UsageError. `tools` are those of its name, as far as they are known."""
    if tools:
        known = {name for tool in tools for name in tool.args}
        is_open = any(_takes_any(tool) for tool in tools)
        if not is_open and (stray := (mock.when or {}).keys() - known - {OTHERS}):
            raise UsageError(f"when: {unknown('argument', min(stray), known)}")
        if mock.artifact is not None and not any(map(_has_artifact, tools)):
            raise UsageError("the tool returns no artifact")
    if mock.raises:
        _error(mock.raises, tools[0] if tools else None)


def no_such_tool(name: str, known: Collection[str]) -> str:
    return (
        f"{unknown('tool', name, known)} (a plain function, or a tool that the provider runs, "
        "cannot be mocked; for a tool that is made later in the run, set `dynamic: true`)"
    )


def outcome_of(mock: Mock, call: Call) -> Any:
    tool = call.target
    if mock.raises:
        content = _raise(mock.raises, call)
    else:
        content = deepcopy(mock.returns)
        content = [{"type": "text", "text": compact(content)}] if _is_mcp(tool) else content
    artifact = deepcopy(mock.artifact)
    if command := mock.command:
        said = ToolMessage(
            compact(mock.returns), tool_call_id=call.id or "", name=tool.name, artifact=artifact
        )
        update = deepcopy(command.update)
        update["messages"] = [*update.get("messages", ()), said]
        graph = Command.PARENT if command.graph else None
        content = Command(update=update, goto=command.goto, graph=graph)
    return (content, artifact) if _has_artifact(tool) else content


def _raise(text: str, call: Call) -> Any:
    """An MCP server turns a tool's exception into a result that is marked as an error."""
    tool, error = call.target, _error(text, call.target)
    if not _is_mcp(tool) or ((named := _NAMED.fullmatch(text)) and "." in named[1]):
        raise error
    if not _is_of_mcp(tool.handle_tool_error):
        raise ToolException(text)
    blocks: list[Any] = [{"type": "text", "text": text}]
    if call.id is None:
        return blocks
    return ToolMessage(blocks, tool_call_id=call.id, name=tool.name, status="error")


def _error(text: str, tool: BaseTool | None) -> Exception:
    named = _NAMED.fullmatch(text.strip())
    kind = _class_named(named[1], tool) if named else None
    if not (named and kind):
        return ToolException(text)
    message = named[2] or ""
    try:
        return kind(message) if message else kind()
    except Exception:  # it wants more, such as a response
        return error_of(kind, message, [message], {"message": message})


def _class_named(name: str, tool: BaseTool | None) -> type[Exception] | None:
    if "." in name:
        try:
            found = resolve_name(name)
        except Exception as error:
            raise UsageError(f"raises: cannot find {name}: {describe(error)}") from None
        if not _is_error_class(found):
            raise UsageError(f"raises: {name} is no exception class")
        return found  # type: ignore[no-any-return]
    body = inspect.unwrap(getattr(tool, "func", None) or getattr(tool, "coroutine", None) or len)
    for names in (getattr(body, "__globals__", {}), vars(builtins)):
        if _is_error_class(names.get(name)):
            return names[name]  # type: ignore[no-any-return]
    loaded = loaded_classes(name, Exception)
    modules = sorted({kind.__module__ for kind in loaded})
    if len(modules) > 1 and not (tool and _is_mcp(tool)):
        choices = ", ".join(f"{module}.{name}" for module in modules)
        raise UsageError(f"raises: several classes are called {name}; write one of {choices}")
    if loaded:
        return loaded[-1]
    return type(name, (Exception,), {"_imitates": True}) if _CLASS_LIKE.search(name) else None


def _is_error_class(thing: Any) -> bool:
    return isinstance(thing, type) and issubclass(thing, Exception)


def _takes_any(tool: BaseTool) -> bool:
    schema = tool.args_schema
    return isinstance(schema, dict) and bool(schema.get("additionalProperties"))


def _has_artifact(tool: BaseTool) -> bool:
    return tool.response_format == "content_and_artifact"


def _is_mcp(tool: BaseTool) -> bool:
    return _is_of_mcp(getattr(tool, "coroutine", None))


def _is_of_mcp(function: Any) -> bool:
    return getattr(function, "__module__", "").startswith("langchain_mcp_adapters")
