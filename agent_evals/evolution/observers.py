"""Observers study failures and propose changes to the lessons."""

import inspect
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel

from agent_evals.analysis.blame import causes
from agent_evals.core.score import Result
from agent_evals.evolution.splits import kind_of
from agent_evals.evolution.study import Study
from agent_evals.language.words import terms
from agent_evals.lessons.lesson import Lesson, load_lessons
from agent_evals.runtime.event_loops import run_sync
from agent_evals.runtime.threads import call
from agent_evals.traces.dialogue import question_of


class Proposal(BaseModel):
    add: list[Lesson] = []
    retire: list[str] = []


Observer = Callable[[Study], Proposal]


def grouped(failures: Sequence[Result]) -> list[list[Result]]:
    """By cause, the largest group first, and in each the most typical failure first."""
    groups: dict[Any, list[Result]] = defaultdict(list)
    for result in failures:
        groups[tuple(source for source, _ in causes(result)), kind_of(result.case)].append(result)
    words = {id(result): set(terms(question_of(result.trace))) for result in failures}
    spread = Counter(word for found in words.values() for word in found)
    rarity = {word: math.log(1 + len(failures) / times) for word, times in spread.items()}

    def unit(result: Result) -> dict[str, float]:
        length = math.hypot(*(rarity[word] for word in words[id(result)]))
        return {word: rarity[word] / length for word in sorted(words[id(result)])}

    def by_typicality(group: list[Result]) -> list[Result]:
        centre: dict[str, float] = defaultdict(float)
        for result in group:
            for word, weight in unit(result).items():
                centre[word] += weight
        return sorted(
            group, key=lambda r: -round(sum(w * centre[t] for t, w in unit(r).items()), 9)
        )

    return [by_typicality(group) for group in sorted(groups.values(), key=len, reverse=True)]


def from_function(function: Callable[..., Any]) -> Observer:
    def observe(study: Study) -> Proposal:
        if not (failures := study.failures()):
            return Proposal()
        made = function(failures, [lesson.model_copy() for lesson in study.lessons])
        made = run_sync(call(lambda: made)) if inspect.isawaitable(made) else made
        return Proposal(add=load_lessons([made] if isinstance(made, str | Lesson) else made or []))

    return observe
