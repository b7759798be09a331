"""Patch a function for callers that already hold it, by replacing its code."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from agent_evals.adapters.interception.patches import Patch
from agent_evals.runtime.user_files import is_users_file


class CodePatch(Patch):
    """Routes the calls of `owner` through `around(self, original, *args, **kwargs)`.

    `owner` is a function, or a method that is bound to one object. `name` is for `around` to use.
    """

    def install(self) -> Callable[[], None]:
        function = _function_of(self.owner)
        if function not in _redirects:
            _redirects[function] = _Redirect(function)
        _redirects[function].patches.append(self)
        return partial(_redirects[function].remove, self)

    def call(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self.owner, MethodType):
            return self.around(self, original, *args, **kwargs)
        if args and args[0] is self.owner.__self__:
            return self.around(self, partial(original, args[0]), *args[1:], **kwargs)
        return original(*args, **kwargs)


def is_patchable(body: Any) -> bool:
    """Return whether this is the user's function or method, or a decorator's wrapper of one."""
    if not isinstance(function := _function_of(body), FunctionType):
        return False
    codes = (getattr(f, "__code__", None) for f in (unpatched(function), inspect.unwrap(function)))
    return any(code and is_users_file(code.co_filename) for code in codes)


def unpatched(function: FunctionType) -> FunctionType:
    """Return a function that has the code which this one was defined with."""
    redirect = _redirects.get(function)
    return redirect.real if redirect else function


def _function_of(body: Any) -> Any:
    return body.__func__ if isinstance(body, MethodType) else body


class _Redirect:
    def __init__(self, function: FunctionType) -> None:
        self.function, code = function, function.__code__
        self.patches: list[CodePatch] = []
        self.real = real = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        real.__kwdefaults__ = function.__kwdefaults__
        real.__annotations__, real.__doc__ = function.__annotations__, function.__doc__
        vars(real).update(vars(function))

        def routed(*args: Any, **kwargs: Any) -> Any:
            call: Callable[..., Any] = real
            for patch in list(self.patches):
                call = partial(patch.call, call)
            return call(*args, **kwargs)

        new = _routing_code(len(code.co_freevars), inspect.iscoroutinefunction(function))
        constants = tuple(routed if each == "routed" else each for each in new.co_consts)
        vars(function).setdefault("__wrapped__", real)  # for `inspect.signature` and `getsource`
        function.__code__ = new.replace(co_consts=constants, co_name=code.co_name)

    def remove(self, patch: CodePatch) -> None:
        self.patches.remove(patch)
        if not self.patches:
            self.function.__code__ = self.real.__code__
            if vars(self.function).get("__wrapped__") is self.real:
                del vars(self.function)["__wrapped__"]
            del _redirects[self.function]


_redirects: dict[FunctionType, _Redirect] = {}


@cache
def _routing_code(free_variables: int, is_async: bool) -> CodeType:
    """Return code that calls its constant "routed", as it runs among the user's globals.

    Python wants a function's new code to have as many free variables as the old.
    """
    free = [f"free{n}" for n in range(free_variables)]
    define, wait = ("async def", "await") if is_async else ("def", "")
    source = f"""
def outer({", ".join(free)}):
    {define} inner(*args, **kwargs):
        lambda: [{", ".join(free)}]
        routed = "routed"
        return {wait} routed(*args, **kwargs)
    return inner
"""
    scope: dict[str, Any] = {}
    exec(source, scope)
    code: CodeType = scope["outer"](*free).__code__
    return code
