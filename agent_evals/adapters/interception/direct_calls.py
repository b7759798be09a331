"""Record `tool.func(...)` and `tool.coroutine(...)`, which LangChain's callbacks do not report."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any
from uuid import uuid4

from langchain_core.runnables.config import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, Tool

from agent_evals.adapters.interception.patches import Patch
from agent_evals.adapters.live.recorder import current_recorder, is_watching
from agent_evals.runtime.user_files import is_users_file


class _Field:
    """A descriptor for a field of a tool. The agent's own code reads its value through `wrap`."""

    def __init__(self, name: str, wrap: Callable[..., Any]) -> None:
        self.name, self.wrap = name, wrap

    def __get__(self, tool: BaseTool | None, kind: type) -> Any:
        if tool is None or self.name not in vars(tool):
            raise AttributeError(self.name)
        body = vars(tool)[self.name]
        is_agents = body and is_watching() and is_users_file(sys._getframe(1).f_code.co_filename)
        return self.wrap(tool, body) if is_agents else body

    def __set__(self, tool: BaseTool, body: Any) -> None:
        vars(tool)[self.name] = body


class _FieldPatch(Patch):
    def install(self) -> Callable[[], None]:
        setattr(self.owner, self.name, _Field(self.name, self.around))
        return partial(delattr, self.owner, self.name)


@contextmanager
def _recording(tool: BaseTool, body: Any, args: Any, kwargs: Any) -> Iterator[Callable[[Any], Any]]:
    """Report a run of the tool. Yields a function that takes its result, and returns it."""
    parent = getattr(ensure_config().get("callbacks"), "parent_run_id", None)
    recorder = current_recorder() if is_watching() else None
    if not recorder or ((outer := recorder.tool_span(parent)) and outer.name == tool.name):
        yield lambda result: result  # a wrapper of the same name has reported it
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

    try:
        yield ended
    except BaseException as error:
        recorder.on_tool_error(error, run_id=run_id)
        raise


def _recorded(tool: BaseTool, body: Any) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
        with _recording(tool, body, args, kwargs) as ended:
            return ended(body(*args, **kwargs))

    async def arun(*args: Any, **kwargs: Any) -> Any:
        with _recording(tool, body, args, kwargs) as ended:
            return ended(await body(*args, **kwargs))

    return wraps(body)(arun if body is vars(tool).get("coroutine") else run)


PATCHES = tuple(
    _FieldPatch(kind, name, _recorded)
    for kind in (StructuredTool, Tool)
    for name in ("func", "coroutine")
)
