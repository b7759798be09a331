"""Keep a mocked tool from running where no mock can answer: as a function, or in another process.

A caller may have taken `tool.func` long before the run, or may be using the plain function that the
tool was made from. So it is the function's own code that is replaced, for as long as needed.
A job for a `multiprocessing` worker is wrapped in a `WorkerGuard`.
"""

import gc
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, Self
from uuid import uuid4

from langchain_core.tools import BaseTool

from agent_evals.adapters.interception.background import stack
from agent_evals.adapters.interception.patches import CodePatch, Lease, Patch, is_patchable
from agent_evals.adapters.interception.sockets import POOL_METHODS, is_thread_pool
from agent_evals.adapters.private import TOOL_BODIES
from agent_evals.adapters.stage import StageFault

_FIELDS = ("func", "coroutine")
_POOLS = ("multiprocessing.pool", "concurrent.futures.process")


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


@dataclass
class WorkerGuard:
    """Refuses mocked tools in a worker. It reports in a file, as the job may catch the error."""

    names: Collection[str]
    report: Path

    @classmethod
    def of(cls, names: Collection[str]) -> Self:
        return cls(names, Path(tempfile.gettempdir(), f"agent-evals-refusal-{uuid4().hex}"))

    def run(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with Lease(*(Patch(BaseTool, name, self._refuse) for name in ("run", "arun"))).hold():
            return job(*args, **kwargs)

    def _refuse(self, run: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        if tool.name not in self.names:
            return run(tool, *args, **kwargs)
        reason = f"{tool.name} cannot be mocked: it was called in another process"
        self.report.write_text(reason, "utf-8")
        raise StageFault(reason)

    def take_refusal(self) -> str | None:
        if not self.report.exists():
            return None
        reason = self.report.read_text("utf-8")
        self.report.unlink()
        return reason


def worker_patches(current: Callable[[], WorkerGuard | None]) -> list[Patch]:
    def start(original: Any, process: Any) -> None:
        # A pool's worker may serve others later, so its jobs are guarded and not the worker.
        is_of_pool = any(frame.f_globals.get("__name__") in _POOLS for frame in stack())
        if (guard := current()) and not is_of_pool:
            process.run = partial(guard.run, process.run)
        original(process)

    def hand_over(original: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (guard := current()) and not is_thread_pool(pool):
            args = (partial(guard.run, args[0] if args else kwargs.pop("func")), *args[1:])
        return original(pool, *args, **kwargs)

    return [
        Patch("multiprocessing.process:BaseProcess", "start", start),
        Patch("concurrent.futures.process:ProcessPoolExecutor", "submit", hand_over),
        *(Patch("multiprocessing.pool:Pool", name, hand_over) for name in POOL_METHODS),
    ]
