"""Keep code from running a mocked tool by calling the function inside it.

The caller may have taken `tool.func` long before the run, or may be using the plain function that
the tool was made from. So it is the function's own code that is replaced, for as long as needed.
"""

import gc
from collections.abc import Callable, Collection
from functools import cache, wraps
from types import FunctionType
from typing import Any

from langchain_core.tools import BaseTool

from agent_evals.adapters.interception.code_patch import CodePatch, is_patchable
from agent_evals.adapters.interception.patches import Patch
from agent_evals.adapters.private import TOOL_BODIES

_FIELDS = ("func", "coroutine")


def find_in_process(names: Collection[str]) -> dict[str, list[Any]]:
    """Return the LangChain tools of each name, or else the user's plain functions of that name."""
    gc.collect()
    tools: dict[str, list[Any]] = {}
    functions: dict[str, list[Any]] = {}
    for thing in gc.get_objects():
        kind = type(thing)  # `isinstance` would set off a lazy proxy
        if kind is FunctionType:
            if thing.__name__ in names and is_patchable(thing) and not _is_method(thing):
                functions.setdefault(thing.__name__, []).append(thing)
        elif BaseTool in kind.__mro__ and (name := vars(thing).get("name")) in names:
            tools.setdefault(name, []).append(thing)
    return functions | tools


def tool_functions(tool: Any) -> list[Any]:
    return [body for field in _FIELDS if (body := vars(tool).get(field))]


def body_patches(thing: Any, name: str, check: Callable[[str, Any], None]) -> list[Patch]:
    """Return patches that call `check(name, body)` before the body of a tool, or a function."""
    if not isinstance(thing, BaseTool):
        return [CodePatch(thing, name, _checking_function(check))]
    if not tool_functions(thing):
        kind = type(thing)
        own = [each for each in TOOL_BODIES if getattr(kind, each) is not getattr(BaseTool, each)]
        return [Patch(kind, method, _checking_method(check)) for method in own]
    return [
        CodePatch(body, name, _checking_function(check))
        if is_patchable(body)
        else _FieldPatch(thing, field, check)
        for field in _FIELDS
        if (body := vars(thing).get(field))
    ]


@cache
def _checking_method(check: Callable[[str, Any], None]) -> Callable[..., Any]:
    def checked(method: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        check(tool.name, method)
        return method(tool, *args, **kwargs)

    return checked


@cache
def _checking_function(check: Callable[[str, Any], None]) -> Callable[..., Any]:
    def checked(patch: CodePatch, body: Any, /, *args: Any, **kwargs: Any) -> Any:
        check(patch.name, patch.owner)
        return body(*args, **kwargs)

    return checked


def _is_method(function: FunctionType) -> bool:
    scope = function.__qualname__.rpartition(".")[0]
    return bool(scope) and not scope.endswith("<locals>")


class _FieldPatch(Patch):
    """Wraps a tool's function in that tool only, for a library's function or a callable object."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _FieldPatch) and (
            other.owner is self.owner and other.name == self.name
        )

    def __hash__(self) -> int:
        return hash((id(self.owner), self.name))

    def install(self) -> Callable[[], None]:
        fields, body = vars(self.owner), vars(self.owner)[self.name]

        @wraps(body)
        def checked(*args: Any, **kwargs: Any) -> Any:
            self.around(self.owner.name, checked)
            return body(*args, **kwargs)

        def undo() -> None:
            if fields[self.name] is checked:
                fields[self.name] = body

        fields[self.name] = checked
        return undo
