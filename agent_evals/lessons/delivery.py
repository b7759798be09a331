"""Get lessons to an agent, the same way in evaluation and in production."""

import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agent_evals.lessons.lesson import Lesson, Lessons, load_lessons

HEADING = "Lessons from earlier mistakes. Follow them where they apply:"


@dataclass
class Delivery:
    """The lessons of one run. Those under evaluation take the place of the agent's own."""

    lessons: Sequence[Lesson]
    evaluated: bool = False
    received: bool = False

    @contextmanager
    def step(self) -> Iterator[None]:
        outer = active.get()
        token = active.set(outer if outer and outer.evaluated else self)
        try:
            yield
        finally:
            active.reset(token)

    def end(self, error: BaseException | None) -> None:
        """There is nothing to clean up."""

    def added_to(self, messages: list[Any]) -> list[Any]:
        """A copy with the lessons in the first system message, but for those already there."""
        from langchain_core.messages import SystemMessage

        self.received = True
        said = [message.text for message in messages if message.type == "system"]
        new = [each for each in self.lessons if not any(each.text in text for text in said)]
        if not new:
            return messages
        if not messages or messages[0].type != "system":
            return [SystemMessage(as_prompt(new)), *messages]
        first, *rest = messages
        more: Any = f"\n\n{as_prompt(new)}"
        more = more if isinstance(first.content, str) else [{"type": "text", "text": more}]
        return [first.model_copy(update={"content": first.content + more}), *rest]


active: ContextVar[Delivery | None] = ContextVar("agent_evals_lessons", default=None)


def as_prompt(lessons: Sequence[Lesson]) -> str:
    return "\n".join([HEADING, *(f"- {lesson.text}" for lesson in lessons)]) if lessons else ""


def current_lessons() -> list[Lesson]:
    """The lessons of the run that this code is part of; none outside one."""
    delivery = active.get()
    if delivery is None:
        return []
    delivery.received = True
    return list(delivery.lessons)


def with_lessons(graph: Any, lessons: Lessons) -> Any:
    """A copy of a graph, or a function, whose chat models and nodes get these lessons."""
    from agent_evals.adapters.live.wrapping import is_graph, wrap_graph
    from agent_evals.lessons.hook import install

    install()
    loaded = load_lessons(lessons)
    if is_graph(graph):
        return wrap_graph(graph, lambda *_: Delivery(loaded))
    if hasattr(graph, "invoke"):
        from langchain_core.runnables import RunnableLambda

        sync, later = with_lessons(graph.invoke, loaded), with_lessons(graph.ainvoke, loaded)
        return RunnableLambda(sync, later)

    @functools.wraps(graph)
    def taught(*args: Any, **kwargs: Any) -> Any:
        with Delivery(loaded).step():
            return graph(*args, **kwargs)

    @functools.wraps(graph)
    async def taught_later(*args: Any, **kwargs: Any) -> Any:
        with Delivery(loaded).step():
            return await graph(*args, **kwargs)

    return taught_later if inspect.iscoroutinefunction(graph) else taught
