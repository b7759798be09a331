"""A copy of a graph that does something around each of its runs, and is still a graph."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, closing
from copy import copy
from typing import Any, Protocol

from langgraph.pregel import Pregel


class Around(Protocol):
    def step(self) -> AbstractContextManager[Any]:
        """Entered whenever the graph works, and left whenever its caller does."""

    def end(self, error: BaseException | None) -> None: ...


Begin = Callable[[Any, Any], Around | None]  # from the input and the config
_DONE = object()


def wrap_graph(graph: Any, begin: Begin) -> Any:
    """Every way to run a graph goes through `stream` or `astream`."""
    if not isinstance(graph, Pregel):
        return graph.model_copy(update={"bound": wrap_graph(graph.bound, begin)})
    base: Any = type(graph)

    def stream(self: Any, input: Any, config: Any = None, **options: Any) -> Any:
        chunks, around = base.stream(self, input, config, **options), begin(input, config)
        return chunks if around is None else _stepped(chunks, around)

    def astream(self: Any, input: Any, config: Any = None, **options: Any) -> Any:
        chunks, around = base.astream(self, input, config, **options), begin(input, config)
        return chunks if around is None else _astepped(chunks, around)

    wrapped = copy(graph)
    wrapped.__class__ = type(base.__name__, (base,), {"stream": stream, "astream": astream})
    return wrapped


def _stepped(chunks: Any, around: Around) -> Iterator[Any]:
    try:
        with closing(chunks):
            while True:
                with around.step():
                    chunk = next(chunks, _DONE)
                if chunk is _DONE:
                    break
                yield chunk
    except BaseException as error:
        around.end(error)
        raise
    around.end(None)


async def _astepped(chunks: Any, around: Around) -> AsyncIterator[Any]:
    try:
        async with aclosing(chunks):
            while True:
                with around.step():
                    chunk = await anext(chunks, _DONE)
                if chunk is _DONE:
                    break
                yield chunk
    except BaseException as error:
        around.end(error)
        raise
    around.end(None)
