"""Choose the examples that best stand for all, when `max_lessons` leaves room for only some."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from agent_evals.evolution.splits import kind_of
from agent_evals.language.words import terms
from agent_evals.lessons.lesson import Lesson


def most_representative(
    lessons: Sequence[Lesson], size: int, failed: Collection[str]
) -> list[Lesson]:
    """Return `size` of the examples, the most useful first.

    Each kind of case gets one, and then its share. The cases in `failed` count double.
    """
    if len(lessons) <= size:
        return list(lessons)
    ranked: list[tuple[float, Lesson]] = []
    for group in _by_kind(lessons):
        weights = [1 + any(source in failed for source in each.sources) for each in group]
        total = sum(weights)
        for taken, lesson in zip(range(size), _by_coverage(group, weights), strict=False):
            ranked.append((total / (2 * taken + 1) + (0 if taken else 2 * len(lessons)), lesson))
    return [lesson for _, lesson in sorted(ranked, key=lambda pair: -pair[0])[:size]]


def least_useful(lessons: Sequence[Lesson], size: int) -> list[Lesson]:
    """Return the examples to give up first: by their record, then the last of the largest kinds."""
    places = [
        (lesson.helped - lesson.hurt, -place, lesson)
        for group in _by_kind([each for each in lessons if each.example and not each.always])
        for place, lesson in enumerate(group)
        if place  # each kind keeps one
    ]
    return [lesson for *_, lesson in sorted(places, key=lambda each: each[:2])[:size]]


def _by_kind(lessons: Sequence[Lesson]) -> list[list[Lesson]]:
    groups: dict[str, list[Lesson]] = defaultdict(list)
    for lesson in lessons:
        groups[kind_of(lesson.example) if lesson.example else ""].append(lesson)
    return list(groups.values())


def _by_coverage(lessons: list[Lesson], weights: list[int]) -> Iterator[Lesson]:
    """Yield the lesson that shares most words with the others. Its words then count half."""
    words = [sorted(set(terms(_compared_text(lesson)))) for lesson in lessons]
    spread = Counter(word for found, n in zip(words, weights, strict=True) for word in found * n)
    worth: dict[str, float] = dict(spread)

    def value(place: int) -> float:
        shared = sum(worth[word] for word in words[place] if spread[word] > weights[place])
        return round(shared / math.sqrt(len(words[place]) or 1), 9)

    left = list(range(len(lessons)))
    while left:
        left.remove(best := max(left, key=value))
        yield lessons[best]
        worth |= {word: worth[word] / 2 for word in words[best]}


def _compared_text(lesson: Lesson) -> str:
    """Return what a lesson is selected by: its request, and what its tools returned."""
    replies = (reply for each in lesson.demonstrations or () for reply in each.replies)
    return " ".join([lesson._topic(), *(call.result or "" for r in replies for call in r.calls)])
