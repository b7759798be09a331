"""Add lessons to an agent's prompts, in the same way in evaluation and in production."""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from agent_evals.adapters.interception.hooks import Hook, active, intercepting
from agent_evals.adapters.live.additions import as_written
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.trace import Demonstration
from agent_evals.language.normalize import folded
from agent_evals.lessons.demonstrations import (
    PromptNumbers,
    current_task,
    node_of,
    plain_demonstration,
)
from agent_evals.lessons.lesson import Lesson, Lessons, LessonSet, load_lessons, source_ids
from agent_evals.lessons.placement import Requests, Shown, placed
from agent_evals.lessons.selection import user_message

REMEMBERED_THREADS = 10_000
NO_LESSONS_ON_SERVER = (
    "lessons cannot reach a model on a server. Run the graph in process with "
    "`agent: langgraph.json:NAME`, or deploy it with `with_lessons`"
)


@dataclass
class Delivery(Hook):
    """Adds lessons to the prompts of one run. Those under evaluation replace the agent's own."""

    lessons: LessonSet
    asked: str | None = None  # the user's message; if None, the first prompt has to tell it
    measured: Case | None = None  # the case of an evaluation
    within: str | None = None  # the node of an outer graph that the agent runs in
    requests: Requests = field(default_factory=Requests)  # in production, shared between runs
    received: bool = False
    taken_by_code: bool = False  # through `current_lessons`
    given: dict[str, Lesson] = field(default_factory=dict)  # in any turn, by id
    _selected: list[Lesson] | None = None
    _prompts: PromptNumbers = field(default_factory=PromptNumbers)

    @property
    def evaluated(self) -> bool:
        return self.measured is not None

    def step(self) -> AbstractContextManager[None]:
        outer = active_delivery()
        return intercepting(outer if outer and outer.evaluated else self)

    def end(self, error: BaseException | None) -> None:
        """There is nothing to clean up."""

    def turn_begins(self, given: Any) -> None:
        self.asked, self._selected, self._prompts = user_message(given) or "", None, PromptNumbers()

    def selected(self) -> list[Lesson]:
        """Return this turn's lessons: those that every request gets, then the closest others."""
        if self._selected is None:
            self._selected = self._closest(self.asked)
        return self._selected

    def _closest(self, asked: str | None) -> list[Lesson]:
        chosen = [lesson for lesson in self.lessons.always if not self._is_own(lesson)]
        if self.lessons.select:
            choice, index = self.lessons.choice
            ranked = (choice[place] for place in index.closest(asked or ""))
            others = (lesson for lesson in ranked if not self._is_own(lesson))
            chosen += islice(others, self.lessons.select.top_k)
        return chosen

    def demonstrated(self) -> list[str]:
        """Return the ids of the selected lessons that go to a named node as earlier turns."""
        selected = self.selected() if self.lessons.delivery == "turns" else []
        return [lesson.id for lesson in selected if lesson.demonstrations]

    def _is_own(self, lesson: Lesson) -> bool:
        """Return whether the lesson is an example of the evaluated case, and so has its answer."""
        case, example = self.measured, lesson.example
        if case is None or self.lessons.is_plain or not (example or lesson.demonstrations):
            return False
        return bool(source_ids([lesson], [case.id]) or (example and _asks_the_same(example, case)))

    def note(self, lessons: Sequence[Lesson]) -> None:
        self.received |= bool(lessons) or not self.selected()
        self.given |= {lesson.id: lesson for lesson in lessons}

    def prompt(self, messages: list[Any], settings: Mapping[str, Any]) -> list[Any]:
        """Return the messages with the lessons added, except those that are already there."""
        if not self.lessons:
            return messages
        own = as_written(messages)
        if self.asked is None:
            self.asked = user_message(own)
        chosen = self._shown(self.selected(), own)
        self.note([each.lesson for each in chosen])
        if self.taken_by_code:  # which may have written them into this prompt
            chosen = [c for c in chosen if not any(c.lesson.text in each.text for each in own)]

        def choose_again(earlier: list[Any]) -> list[Shown]:
            return self._shown(self._closest(user_message(earlier)), own)

        return placed(messages, settings, chosen, self.requests, choose_again)

    def _shown(self, lessons: list[Lesson], prompt: list[Any]) -> list[Shown]:
        """Return the lessons in the form for this prompt, without those that are for another."""
        found = ((lesson, self._demonstrations_for(lesson, prompt)) for lesson in lessons)
        return [Shown(lesson, turns or ()) for lesson, turns in found if turns != []]

    def _demonstrations_for(self, lesson: Lesson, prompt: list[Any]) -> list[Demonstration] | None:
        """Return the turns to add to this prompt, or None to use the system message."""
        if self.lessons.delivery != "turns":
            return None
        if lesson.demonstrations is None:
            plain = lesson.example and plain_demonstration(lesson.example)
            return [plain] if plain else None
        if not lesson.demonstrations:
            return None
        task = current_task()
        node, number = node_of(task), self._prompts.number(task, prompt)
        inner = (node or "").removeprefix(self.within or "").lstrip("/") or None
        places = (node, number), (inner, number)
        return [each for each in lesson.demonstrations if each.place in places]


def _asks_the_same(example: Case, case: Case) -> bool:
    from agent_evals.language.pii import mask_pii

    def asked(of: Case) -> list[str]:
        return [folded(mask_pii(user_message(given) or "")) for given in of.stimulus()[0]]

    return asked(example) == asked(case)


def active_delivery() -> Delivery | None:
    delivery: Delivery | None = active(Delivery)
    return delivery


def current_lessons() -> list[Lesson]:
    """Return the lessons selected for the current turn, for code that builds its own prompt.

    Call it inside a node or an agent function. Outside a run with lessons, the list is empty.
    """
    delivery = active_delivery()
    if delivery is None:
        return []
    delivery.taken_by_code = True
    delivery.note(selected := delivery.selected())
    return list(selected)


def ready_to_deliver(lessons: Lessons) -> LessonSet:
    """Load lessons and build their index, so that no request waits for it or fails on it."""
    loaded = load_lessons(lessons)
    if loaded.select:
        _ = loaded.choice
    return loaded


def with_lessons(graph: Any, lessons: Lessons) -> Any:
    """Return a copy of an agent whose models are given lessons, for production.

    Args:
        graph: A compiled graph, a runnable or a function. It is not changed.
        lessons: A lessons file, or `Lesson` objects and texts.

    Raises:
        UsageError: The graph is on a server, or the lessons cannot be read.
    """
    from agent_evals.adapters.inspection import is_graph, is_remote
    from agent_evals.adapters.interception.graph_wrapper import wrap_graph

    if is_remote(graph):
        raise UsageError(NO_LESSONS_ON_SERVER)
    loaded = ready_to_deliver(lessons)
    if is_graph(graph):
        return wrap_graph(graph, _ThreadDeliveries(loaded).begin)
    if hasattr(graph, "invoke"):
        from langchain_core.runnables import RunnableLambda

        return RunnableLambda(
            _with_lessons(graph.invoke, loaded), _with_lessons(graph.ainvoke, loaded)
        )
    return _with_lessons(graph, loaded)


def _delivery_for(lessons: LessonSet, given: Any, requests: Requests) -> Delivery:
    if lessons.is_plain:
        return Delivery(lessons, requests=requests)
    return Delivery(lessons, user_message(given), None, node_of(current_task()), requests)


class _ThreadDeliveries:
    """Remembers each thread's question, so that a run resumed after a pause keeps its lessons."""

    def __init__(self, lessons: LessonSet) -> None:
        self.lessons, self._asked = lessons, OrderedDict[str, str]()
        self._requests = Requests()

    def begin(self, given: Any, config: Any, context: Any) -> Delivery:
        delivery = _delivery_for(self.lessons, given, self._requests)
        if self.lessons.select and (
            thread := (config or {}).get("configurable", {}).get("thread_id")
        ):
            before = self._asked.pop(str(thread), None)
            if asked := delivery.asked or before:
                delivery.asked = self._asked[str(thread)] = asked
            if len(self._asked) > REMEMBERED_THREADS:
                self._asked.popitem(last=False)
        return delivery


def _with_lessons(function: Any, lessons: LessonSet) -> Any:
    requests = Requests()

    def delivering(args: Any, kwargs: Any) -> AbstractContextManager[None]:
        given = next(iter([*args, *kwargs.values()]), None)
        return _delivery_for(lessons, given, requests).step()

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with delivering(args, kwargs):
            return function(*args, **kwargs)

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        with delivering(args, kwargs):
            return await function(*args, **kwargs)

    return async_wrapper if inspect.iscoroutinefunction(function) else wrapper
