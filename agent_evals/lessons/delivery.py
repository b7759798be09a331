"""Add lessons to an agent's prompts, in the same way in evaluation and in production."""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from agent_evals.adapters.interception.hooks import Hook, active
from agent_evals.adapters.interception.install import intercepting
from agent_evals.adapters.live.lesson_marks import as_written
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.language.normalize import folded
from agent_evals.lessons.call_sites import (
    CallSite,
    PromptNumbers,
    current_member,
    current_task,
    member_patches,
    node_of,
)
from agent_evals.lessons.demonstrations import in_words, plain_demonstration
from agent_evals.lessons.lesson import Lesson, Lessons, LessonSet, load_lessons, source_ids
from agent_evals.lessons.placement import Requests, Shown, placed
from agent_evals.lessons.selection import results_in, user_message

REMEMBERED_THREADS = 10_000
NO_LESSONS_ON_SERVER = (
    "lessons cannot reach a model on a server. Run the graph in process with "
    "`agent: langgraph.json:NAME`, or deploy it with `with_lessons`"
)


@dataclass
class Delivery(Hook):
    """Adds lessons to the prompts of one run. An evaluation's lessons replace the agent's own."""

    lessons: LessonSet
    asked: str | None = None  # the user's message; if None, it is read from the first prompt
    measured: Case | None = None  # the case of an evaluation
    within: str | None = None  # the node of an outer graph that the agent runs in
    requests: Requests = field(default_factory=Requests)  # in production, shared between runs
    received: bool = False
    taken_by_code: bool = False  # through `current_lessons`
    given: dict[str, Lesson] = field(default_factory=dict)  # in any turn, by id
    _selected: list[Lesson] | None = None
    _prompts: PromptNumbers = field(default_factory=PromptNumbers)

    def __post_init__(self) -> None:
        self.patches = member_patches() if self.lessons.names_members else ()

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
        """Return this turn's lessons: the ones marked `always`, then the closest others."""
        if self._selected is None:
            self._selected = self._closest(self.asked)
        return self._selected

    def selected_for(self, prompt: list[Any], site: CallSite) -> list[Lesson]:
        """Return the lessons for one request to a model."""
        if self.lessons.per == "turn":
            return self.selected()
        asked = user_message(prompt) or self.asked or ""
        return self._top_lessons(self.lessons.step_index(site).closest(asked, results_in(prompt)))

    def _closest(self, asked: str | None) -> list[Lesson]:
        return self._top_lessons(
            self.lessons.selectable[1].closest(asked or "") if self.lessons.select else ()
        )

    def _top_lessons(self, positions: Iterable[int]) -> list[Lesson]:
        chosen = [lesson for lesson in self.lessons.always if not self._reveals_answer(lesson)]
        if self.lessons.select:
            ranked = (self.lessons.selectable[0][place] for place in positions)
            others = (lesson for lesson in ranked if not self._reveals_answer(lesson))
            chosen += islice(others, self.lessons.select.top_k)
        return chosen

    def missed_demonstrations(self) -> bool:
        """Return whether demonstrations for named nodes were due, and no node got one."""
        is_by_node = self.lessons.delivery == "turns" or self.lessons.per == "step"
        is_due = is_by_node and any(lesson.demonstrations for lesson in self.selected())
        return is_due and not any(lesson.demonstrations for lesson in self.given.values())

    def _reveals_answer(self, lesson: Lesson) -> bool:
        """Return whether the lesson is an example of the evaluated case, and so has its answer."""
        case, example = self.measured, lesson.example
        if case is None or self.lessons.is_plain or not (example or lesson.demonstrations):
            return False
        if self.lessons.per == "step" and lesson.demonstrations:  # it is chosen by its results
            is_same = example and example.stimulus() == case.stimulus()
        else:
            is_same = example and _asks_the_same(example, case)
        return bool(is_same or source_ids([lesson], [case.id]))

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
        site = self.site(own)
        selected = self.selected_for(own, site)
        chosen = self._shown(selected, site)
        by_id = {lesson.id: lesson for lesson in selected}
        self.note([by_id[each.lesson.id] for each in sorted(chosen, key=lambda c: not c.turns)])
        if self.taken_by_code:  # that code may have written them into this prompt already
            given = [*selected, *(each.lesson for each in chosen)]
            written = {one.id for one in given if any(one.text in each.text for each in own)}
            chosen = [each for each in chosen if each.lesson.id not in written]

        def choose_again(earlier: list[Any]) -> list[Shown]:
            if self.lessons.per == "step":
                return self._shown(self.selected_for(earlier, site), site)
            return self._shown(self._closest(user_message(earlier)), site)

        return placed(messages, settings, chosen, self.requests, choose_again)

    def site(self, prompt: list[Any] | None) -> CallSite:
        if self.lessons.is_plain:  # every call site gets the same lessons
            return CallSite((None,), 0, None, None)
        task = current_task()
        node, number = node_of(task), self._prompts.number(task, prompt) if prompt else 0
        inner = (node or "").removeprefix(self.within or "").lstrip("/") or None
        return CallSite((node, inner), number, *current_member())

    def _shown(self, lessons: list[Lesson], site: CallSite) -> list[Shown]:
        """Return the lessons that are meant for this call site, each as turns or as text."""
        return [shown for lesson in lessons if (shown := self._form_of(lesson, site))]

    def _form_of(self, lesson: Lesson, site: CallSite) -> Shown | None:
        as_turns, per_step = self.lessons.delivery == "turns", self.lessons.per == "step"
        if not site.is_in(lesson.agent):
            return None
        if lesson.demonstrations and (as_turns or per_step):
            if not (own := list(filter(site.matches, lesson.demonstrations))):
                return None
            return Shown(in_words(lesson, own) if per_step else lesson, own if as_turns else ())
        if as_turns and lesson.demonstrations is None and lesson.example:
            plain = plain_demonstration(lesson.example)
            return Shown(lesson, [plain] if plain else ())
        return Shown(lesson)


def _asks_the_same(example: Case, case: Case) -> bool:
    from agent_evals.language.pii import mask_pii

    def asked(of: Case) -> list[str]:
        return [folded(mask_pii(user_message(given) or "")) for given in of.stimulus()[0]]

    return asked(example) == asked(case)


def active_delivery() -> Delivery | None:
    delivery: Delivery | None = active(Delivery)
    return delivery


def current_lessons(messages: Sequence[Any] | None = None) -> list[Lesson]:
    """Return the lessons selected for the current turn, for code that builds its own prompt.

    Call it inside a node or an agent function. Outside a run with lessons, the list is empty.

    Args:
        messages: The conversation so far. With `select: {per: step}`, the tool results in it
            count as well as the user's message, and an example's text tells its results.
    """
    delivery = active_delivery()
    if delivery is None:
        return []
    delivery.taken_by_code = True
    site = delivery.site(None)
    if messages is None or delivery.lessons.per == "turn":
        selected = delivery.selected()
    else:
        from langchain_core.messages import convert_to_messages

        selected = []
        for lesson in delivery.selected_for(convert_to_messages(messages), site):
            own = list(filter(site.matches, lesson.demonstrations or ()))
            selected.append(in_words(lesson, own) if own else lesson)
    selected = [lesson for lesson in selected if site.is_in(lesson.agent)]
    delivery.note(selected)
    return list(selected)


def ready_to_deliver(lessons: Lessons) -> LessonSet:
    """Load lessons and build their index, so that no request waits for it or fails on it."""
    loaded = load_lessons(lessons)
    if loaded.select:
        _ = loaded.selectable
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
