"""Keep code from running a mocked tool by calling the function inside it.

The caller may have taken `tool.func` long before the run, or may be using the plain function that
the tool was made from. So it is the function's own code that is replaced, for as long as needed.
"""

import gc
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial, wraps
from types import FunctionType
from typing import Any

from langchain_core.tools import BaseTool

from agent_evals.adapters.interception.patches import Patch
from agent_evals.adapters.private import TOOL_BODIES
from agent_evals.runtime.user_files import is_users_file

_FIELDS = ("func", "coroutine")


def find_in_process(names: Collection[str]) -> dict[str, list[Any]]:
    """Return the LangChain tools of each name, or else the user's plain functions of that name."""
    gc.collect()
    tools: dict[str, list[Any]] = {}
    functions: dict[str, list[Any]] = {}
    for thing in gc.get_objects():
        kind = type(thing)  # `isinstance` would set off a lazy proxy
        if kind is FunctionType:
            if thing.__name__ in names and _is_users_function(thing) and not _is_method(thing):
                functions.setdefault(thing.__name__, []).append(thing)
        elif BaseTool in kind.__mro__ and (name := vars(thing).get("name")) in names:
            tools.setdefault(name, []).append(thing)
    return functions | tools


def tool_functions(tool: Any) -> list[Any]:
    return [body for field in _FIELDS if (body := vars(tool).get(field))]


def body_patches(thing: Any, name: str, check: Callable[[str, Any], None]) -> list[Patch]:
    """Return patches that call `check(name, body)` before the body of a tool, or a function."""
    if not isinstance(thing, BaseTool):
        return [_CodePatch(thing, name, check)]
    if not tool_functions(thing):
        kind = type(thing)
        own = [each for each in TOOL_BODIES if getattr(kind, each) is not getattr(BaseTool, each)]
        return [Patch(kind, method, _checking_method(check)) for method in own]
    return [
        _CodePatch(body, name, check)
        if _is_users_function(body)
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


def _is_users_function(body: Any) -> bool:
    is_function = isinstance(body, FunctionType)
    return is_function and (body in _redirected or is_users_file(body.__code__.co_filename))


def _is_method(function: FunctionType) -> bool:
    scope = function.__qualname__.rpartition(".")[0]
    return bool(scope) and not scope.endswith("<locals>")


class _CodePatch(Patch):
    """Replaces a function's code with code that runs the check first."""

    def install(self) -> Callable[[], None]:
        function = self.owner
        if function not in _redirected:
            _redirected[function] = _Redirect(function, function.__code__, [])
            _redirect(function, _redirected[function].checks)
        redirect, check = _redirected[function], partial(self.around, self.name, function)
        redirect.checks.append(check)
        return partial(redirect.remove, check)


@dataclass
class _Redirect:
    function: FunctionType
    code: Any
    checks: list[Callable[[], None]]

    def remove(self, check: Callable[[], None]) -> None:
        self.checks.remove(check)
        if not self.checks:
            self.function.__code__ = self.code
            if getattr(vars(self.function).get("__wrapped__"), "__code__", None) is self.code:
                del vars(self.function)["__wrapped__"]
            del _redirected[self.function]


_redirected: dict[FunctionType, _Redirect] = {}


def _redirect(function: FunctionType, checks: list[Callable[[], None]]) -> None:
    code = function.__code__
    real = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    real.__kwdefaults__, real.__annotations__ = function.__kwdefaults__, function.__annotations__
    real.__doc__ = function.__doc__

    def checked(*args: Any, **kwargs: Any) -> Any:
        for check in list(checks):
            check()
        return real(*args, **kwargs)

    # Python wants new code to have as many free variables as the old. It finds `checked` among its
    # constants, as it runs in the user's module.
    free = ", ".join(f"free{n}" for n in range(len(code.co_freevars)))
    define, wait = ("async def", "await") if inspect.iscoroutinefunction(function) else ("def", "")
    source = f"""
def outer({free}):
    {define} inner(*args, **kwargs):
        lambda: [{free}]
        checked = "checked"
        return {wait} checked(*args, **kwargs)
    return inner
"""
    scope: dict[str, Any] = {}
    exec(source, scope)
    new = scope["outer"](*code.co_freevars).__code__
    constants = tuple(checked if each == "checked" else each for each in new.co_consts)
    vars(function).setdefault("__wrapped__", real)  # for `inspect.signature` and `getsource`
    function.__code__ = new.replace(co_consts=constants, co_name=code.co_name)


class _FieldPatch(Patch):
    """Wraps a tool's function in that tool only, for a method or a library's function."""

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
