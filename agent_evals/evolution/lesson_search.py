"""Choose which arrangements of a set of lessons to try on validation.

Several values of `top_k` and both deliveries are tried. If a tool's results differ among the
demonstrations, `per: step` and `per: turn` are tried first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agent_evals.lessons.lesson import DeliveryMode, Lesson, LessonSet
from agent_evals.lessons.selection import STEP_TOP_K, Per, Select, results_differ

MAX_LESSONS_PER_REQUEST = 60
FIRST_TOP_KS = (4, 8)
LARGEST_TOP_K = 16


@dataclass
class LessonSetSearch:
    """Chooses which `top_k`, `delivery` and `per` to try. A value that the user set is fixed."""

    start: LessonSet
    top_k: int | None
    delivery: DeliveryMode | None
    max_per_request: int
    per: Per | None = None
    tried: set[str] = field(default_factory=set)

    def after_change(self, changed: LessonSet, before: LessonSet) -> list[LessonSet]:
        """Return the sets to try. The first examples or demonstrations reopen the search."""
        is_too_many = changed.select is None and len(changed) > self.max_per_request
        traits = (_has_examples_to_select, _has_demonstrations, _can_select_by_results)
        is_new = any(has(changed) and not has(before) for has in traits)
        if not (is_new or is_too_many):
            top_k = self.top_k or changed.top_k
            delivery, per = self.delivery or changed.delivery, self.per or changed.per
            return self._untried([self._arranged(changed, top_k, delivery, per)])
        if self.per == "step" or _can_select_by_results(changed):
            # Runs of several steps are long and slow, so only the cheapest sets are tried at first.
            top_k, delivery = self.top_k or STEP_TOP_K, self._deliveries(changed)[0]
            pers: list[Per] = ["step", "turn"] if top_k < len(changed) else ["turn"]
            pers = [self.per] if self.per else pers
            sets = [self._arranged(changed, top_k, delivery, per) for per in pers]
        else:
            sets = self._grid(changed, "turn")
        rules = [lesson for lesson in changed if not lesson.example]
        if len(before) < len(rules) < len(changed) and len(rules) <= self.max_per_request:
            sets.append(
                self._arranged(rules, self.top_k, self.delivery or "system", self.per or "turn")
            )
        return self._untried(sets)

    def near(self, best: LessonSet) -> list[LessonSet]:
        """Return the best set with twice and with half its `top_k`."""
        if self.top_k or not (now := best.top_k):
            return []
        sizes = (k for k in (2 * now, now // 2) if 0 < k <= LARGEST_TOP_K and k < len(best))
        return self._untried([self._arranged(best, k, best.delivery, best.per) for k in sizes])

    def wider(self, lessons: LessonSet) -> list[LessonSet]:
        """Return the sets that `after_change` put off for runs of several steps."""
        is_put_off = _can_select_by_results(lessons)
        return self._untried(self._grid(lessons, lessons.per)) if is_put_off else []

    def _grid(self, lessons: LessonSet, per: Per) -> list[LessonSet]:
        return [
            self._arranged(lessons, top_k, delivery, per)
            for delivery in self._deliveries(lessons)
            for top_k in self._top_ks(lessons, delivery)
            if top_k or per == "turn"
        ]

    def _deliveries(self, lessons: LessonSet) -> list[DeliveryMode]:
        if self.delivery:
            return [self.delivery]
        return ["turns", "system"] if _has_demonstrations(lessons) else [lessons.delivery]

    def _top_ks(self, lessons: LessonSet, delivery: DeliveryMode) -> list[int | None]:
        if self.top_k:
            return [self.top_k]
        most = self.max_per_request if delivery == "system" else max(FIRST_TOP_KS)
        sizes: list[int | None] = [k for k in FIRST_TOP_KS if k < len(lessons)]
        return [*sizes, None] if len(lessons) <= most or not sizes else sizes

    def _arranged(
        self, lessons: Sequence[Lesson], top_k: int | None, delivery: DeliveryMode, per: Per
    ) -> LessonSet:
        """Return a set with these settings. If it has examples, its rules are always given."""
        copies = [lesson.model_copy() for lesson in lessons]
        top_k = top_k or (STEP_TOP_K if per == "step" else None)
        if top_k is None:
            return LessonSet(copies, None, delivery)
        if any(lesson.example for lesson in copies):
            selected_before = {lesson.id for lesson in self.start} if self.start.select else set()
            rules = [each for each in copies if not each.example and each.id not in selected_before]
            for rule in rules[: max(self.max_per_request - top_k, 0)]:
                rule.always = True
        select = self.start.select or Select(top_k=top_k)
        return LessonSet(copies, select.model_copy(update={"top_k": top_k, "per": per}), delivery)

    def _untried(self, sets: list[LessonSet]) -> list[LessonSet]:
        new = {key: each for each in sets if (key := each.identity()) not in self.tried}
        self.tried |= new.keys()
        return list(new.values())


def _has_examples_to_select(lessons: LessonSet) -> bool:
    return sum(1 for lesson in lessons if lesson.example) > min(FIRST_TOP_KS)


def _has_demonstrations(lessons: LessonSet) -> bool:
    return any(lesson.demonstrations for lesson in lessons)


def _can_select_by_results(lessons: LessonSet) -> bool:
    shown = [lesson.demonstrations for lesson in lessons if lesson.demonstrations]
    return len(shown) > STEP_TOP_K and results_differ(shown)
