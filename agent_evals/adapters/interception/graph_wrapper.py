"""Wrap a graph so that code runs around each of its runs. The result is still a graph."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, closing, contextmanager
from copy import copy
from typing import Any, Protocol

from langgraph.pregel import Pregel


class RunObserver(Protocol):
    def step(self) -> AbstractContextManager[Any]:
        """Return a context that is active while the graph works, but not between its chunks."""

    def end(self, error: BaseException | None) -> None: ...


Begin = Callable[[Any, Any, Any], RunObserver | None]  # from the input, config and context
_DONE = object()


def wrap_graph(graph: Any, begin: Begin) -> Any:
    """Return a copy with `stream` and `astream` wrapped. Every run goes through one of them."""
    if not isinstance(graph, Pregel):
        return graph.model_copy(update={"bound": wrap_graph(graph.bound, begin)})
    base: Any = type(graph)

    def stream(self: Any, input: Any, config: Any = None, **options: Any) -> Any:
        chunks = base.stream(self, input, config, **options)
        around = begin(input, config, options.get("context"))
        return chunks if around is None else stepped(chunks, around)

    def astream(self: Any, input: Any, config: Any = None, **options: Any) -> Any:
        chunks = base.astream(self, input, config, **options)
        around = begin(input, config, options.get("context"))
        return chunks if around is None else astepped(chunks, around)

    wrapped = copy(graph)
    wrapped.__class__ = type(base.__name__, (base,), {"stream": stream, "astream": astream})
    return wrapped


@contextmanager
def _reporting_end(around: RunObserver) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        around.end(error)
        raise
    around.end(None)


def stepped(chunks: Any, around: RunObserver) -> Iterator[Any]:
    with _reporting_end(around), closing(chunks):
        while True:
            with around.step():
                chunk = next(chunks, _DONE)
            if chunk is _DONE:
                return
            yield chunk


async def astepped(chunks: Any, around: RunObserver) -> AsyncIterator[Any]:
    with _reporting_end(around):
        async with aclosing(chunks):
            while True:
                with around.step():
                    chunk = await anext(chunks, _DONE)
                if chunk is _DONE:
                    return
                yield chunk
