"""Tell whether a request comes from a LangChain model, which reports it by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLanguageModel

from agent_evals.adapters import private
from agent_evals.adapters.interception.background import carried, stack
from agent_evals.adapters.interception.graph_wrapper import astepped, stepped
from agent_evals.adapters.interception.patches import Patch

# A model may send from a task or a thread of its own, as ChatOpenAI does when it streams.
_inside = carried(ContextVar[bool | None]("agent_evals_in_model", default=None))


def is_in_langchain_model() -> bool:
    methods = (frame for frame in stack() if frame.f_code.co_varnames[:1] == ("self",))
    owners = (type(frame.f_locals.get("self")) for frame in methods)
    return bool(_inside.get()) or any(BaseLanguageModel in owner.__mro__ for owner in owners)


class _Marker:
    @contextmanager
    def step(self) -> Iterator[None]:
        token = _inside.set(True)
        try:
            yield
        finally:
            _inside.reset(token)

    def end(self, error: BaseException | None) -> None:
        """There is nothing to clean up."""


def _in_generate(run: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _Marker().step():
        return run(*args, **kwargs)


async def _in_agenerate(run: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _Marker().step():
        return await run(*args, **kwargs)


def _in_stream(run: Any, /, *args: Any, **kwargs: Any) -> Any:
    return stepped(run(*args, **kwargs), _Marker())


def _in_astream(run: Any, /, *args: Any, **kwargs: Any) -> Any:
    return astepped(run(*args, **kwargs), _Marker())


PATCHES = (
    Patch(BaseChatModel, "generate", _in_generate),
    Patch(BaseChatModel, "agenerate", _in_agenerate),
    Patch(BaseChatModel, "stream", _in_stream),
    Patch(BaseChatModel, "astream", _in_astream),
    Patch(BaseChatModel, private.STREAM_EVENTS, _in_astream),
)
