"""`with_lessons`: an agent that carries its lessons."""

import functools
import inspect
from collections import OrderedDict
from contextlib import AbstractContextManager
from typing import Any

from agent_evals.core.errors import UsageError
from agent_evals.lessons.delivery import CANNOT_TEACH, Delivery, ready_to_deliver
from agent_evals.lessons.lesson import Lessons, LessonSet
from agent_evals.lessons.selection import users_words
from agent_evals.lessons.turns import current_task, node_of

REMEMBERED_THREADS = 10_000


def with_lessons(graph: Any, lessons: Lessons) -> Any:
    """Return a copy of an agent whose LangChain chat models are given lessons, for production.

    Args:
        graph: A compiled graph, a runnable or a function. It is not changed.
        lessons: A lessons file, or `Lesson` objects and texts.

    Raises:
        UsageError: The graph is on a server, or the lessons cannot be read.
    """
    from agent_evals.adapters.inspection import is_graph, is_remote
    from agent_evals.adapters.interception.graph_wrapper import wrap_graph

    if is_remote(graph):
        raise UsageError(CANNOT_TEACH)
    loaded = ready_to_deliver(lessons)
    if is_graph(graph):
        return wrap_graph(graph, _GraphTeacher(loaded).begin)
    if hasattr(graph, "invoke"):
        from langchain_core.runnables import RunnableLambda

        return RunnableLambda(_taught(graph.invoke, loaded), _taught(graph.ainvoke, loaded))
    return _taught(graph, loaded)


def _delivery_for(lessons: LessonSet, given: Any) -> Delivery:
    if lessons.is_plain:
        return Delivery(lessons)
    return Delivery(lessons, users_words(given), within=node_of(current_task()))


class _GraphTeacher:
    """A run that resumes after a pause is the same turn, so it gets the same lessons."""

    def __init__(self, lessons: LessonSet) -> None:
        self.lessons, self._asked = lessons, OrderedDict[str, str]()

    def begin(self, given: Any, config: Any) -> Delivery:
        delivery = _delivery_for(self.lessons, given)
        if self.lessons.select and (
            thread := (config or {}).get("configurable", {}).get("thread_id")
        ):
            before = self._asked.pop(str(thread), None)
            if asked := delivery.asked or before:
                delivery.asked = self._asked[str(thread)] = asked
            if len(self._asked) > REMEMBERED_THREADS:
                self._asked.popitem(last=False)
        return delivery


def _taught(function: Any, lessons: LessonSet) -> Any:
    def teaching(args: Any, kwargs: Any) -> AbstractContextManager[None]:
        return _delivery_for(lessons, next(iter([*args, *kwargs.values()]), None)).step()

    @functools.wraps(function)
    def taught(*args: Any, **kwargs: Any) -> Any:
        with teaching(args, kwargs):
            return function(*args, **kwargs)

    @functools.wraps(function)
    async def taught_later(*args: Any, **kwargs: Any) -> Any:
        with teaching(args, kwargs):
            return await function(*args, **kwargs)

    return taught_later if inspect.iscoroutinefunction(function) else taught
