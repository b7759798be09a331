"""The `examples` observer, which turns train cases into worked examples and demonstrations."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agent_evals.core.case import Case, Expected, ExpectedCall, expected_parts
from agent_evals.core.score import Result
from agent_evals.core.trace import Demonstration
from agent_evals.core.values import compact, quote, signature
from agent_evals.datasets.rows import to_row
from agent_evals.evolution.causes import by_expectation, group_failures
from agent_evals.evolution.fork_edits import calls_by_turn
from agent_evals.evolution.observers import Proposal, TrainingRound
from agent_evals.evolution.right_runs import RightRuns
from agent_evals.evolution.splits import kind_of
from agent_evals.evolution.templates import Templates
from agent_evals.language.anonymize import whole_characters
from agent_evals.language.words import terms
from agent_evals.lessons.lesson import Lesson, demonstrated_calls, source_ids

GROUPS_PER_ROUND = 20
SHARE_TO_REPLACE = 0.25  # of a full set, in one round
LONGEST_DEMONSTRATIONS = 6000  # characters, for one case


@dataclass
class ExamplesObserver:
    """Proposes the most typical failures as examples, or with `takes_all` every train case.

    If those do not fit in `max_lessons`, it fills the set with the most representative. From then
    on, typical failures take the places of the least useful.
    """

    takes_all: bool
    max_lessons: int

    def __call__(self, training: TrainingRound) -> Proposal:
        harmful = [lesson.id for lesson in training.lessons if is_harmful(lesson)]
        so_far, ids = [*training.proposed, *training.lessons], [case.id for case in training.train]
        known = source_ids((each for each in so_far if each.example), ids)
        kept = [lesson for lesson in training.lessons if lesson.id not in harmful]
        room = self.max_lessons - len(kept)
        if not self.takes_all or room <= 0:
            groups = by_expectation(training.teachable())
            typical = [lesson.sources[0] for lesson in _typical_examples(groups, known)]
            cases = {case.id: case for case in training.train}
            most = math.ceil(self.max_lessons * SHARE_TO_REPLACE) if self.takes_all else 0
            weakest = [each.id for each in least_useful(kept, most)]
            new = _lessons_of([cases[i] for i in typical[: len(weakest) or None]], training)
            return Proposal(add=new, retire=harmful + weakest[: len(new)])
        # If the first batch gave demonstrations, later ones run the cases that still lack them.
        shown = source_ids((each for each in so_far if each.demonstrations), ids)
        is_first = not training.studied
        skipped = training.studied | (shown if shown or is_first else known)
        due = [case for case in training.train if not case.user and case.id not in skipped]
        if due:
            training.results(due)
        lessons = _lessons_of(_largest_cause_first(due, training), training) if due else []
        new = [each for each in lessons if each.demonstrations or each.sources[0] not in known]
        failed = {result.case_id for result in training.seen() if result.verdict == "fail"}
        return Proposal(add=most_representative(new, room, failed), retire=harmful)


def _largest_cause_first(cases: Sequence[Case], training: TrainingRound) -> list[Case]:
    """Order the cases by their cause, and leave out failures that no lesson could fix."""
    failures = [each.result.case_id for group in training.teachable() for each in group]
    if training.causes() and not failures:
        return []
    places = {case_id: place for place, case_id in enumerate(failures)}
    others = {i for cause in training.causes() for i in cause.cases} - places.keys()
    kept = (case for case in cases if case.id not in others)
    return sorted(kept, key=lambda case: places.get(case.id, len(places)))


def is_harmful(lesson: Lesson) -> bool:
    """Return whether an example hurt more cases than it helped, and more than one."""
    return lesson.example is not None and lesson.hurt > max(lesson.helped, 1)


def worked_example(case: Case) -> Lesson | None:
    """Return the case as a lesson, or None if it has a simulated user or expects nothing."""
    if case.user:
        return None
    kept = ("id", "input", "turns", "context", "expected", "category")
    row = {key: value for key, value in to_row(case).items() if key in kept}
    inputs = case.stimulus()[0]
    if "input" not in row and "turns" not in row:
        row["turns"] = inputs
    example = Case.model_validate(row)
    text = text_of(example)
    return Lesson(text=text, sources=[case.id], example=example) if text else None


def text_of(example: Case) -> str:
    """Return a worked example in words, or "" if the case does not say what is right."""
    right = [text for expected in expected_parts(example) for text in _instructions(expected)]
    asked = " and then ".join(quote(given, 600) for given in example.stimulus()[0])
    return whole_characters(f"When asked {asked}: {'; '.join(right)}.") if right else ""


def _instructions(expected: Any) -> list[str]:
    calls = [
        c.name if c.args is None else signature(c.name, c.args, 300)
        for c in expected.tool_calls or ()
    ]
    stated = {
        "call": ", ".join(calls or expected.required_tools or ())
        or ("no tool" if expected.tool_calls == [] else ""),
        "do not call": ", ".join(map(str, expected.forbidden_tools or ())),
        "answer": expected.output and quote(expected.output, 600),
        "mention": ", ".join(
            map(quote, [*(expected.must_include or ()), *(expected.key_points or ())])
        ),
        "do not say": ", ".join(map(quote, expected.must_not_include or ())),
        "behave so:": expected.behavior,
    }
    return [f"{verb} {what}" for verb, what in stated.items() if what]


def examples(failures: Sequence[Result]) -> Proposal:
    """Propose an example of the most typical failure in each group."""
    return Proposal(add=_typical_examples(group_failures(failures), ()))


def _typical_examples(groups: list[list[Result]], tried: Collection[str]) -> list[Lesson]:
    untried = ((r.case for r in group if r.case_id not in tried) for group in groups)
    made = (next(filter(None, map(worked_example, cases)), None) for cases in untried)
    return [lesson for lesson in made if lesson][:GROUPS_PER_ROUND]


def _lessons_of(cases: Sequence[Case], training: TrainingRound) -> list[Lesson]:
    """Return the cases as lessons, with the demonstrations of their right runs."""
    runs, results = RightRuns(training), training.results()
    has_model = any(result.trace.demonstrations for result in results)
    written = _fork_or_write(cases, runs, training) if has_model else {}
    training.right_runs = list(runs.found.values())
    unteachable, lessons = {result.case_id for result in training.unteachable}, []
    for case in (case for case in cases if case.id not in unteachable):
        run = runs.found.get(case.id)
        is_missing = has_model and case.id in training.ran and not (run or written.get(case.id))
        training.counts.missing += is_missing
        training.counts.passed += any(run is result for result in results)
        if lesson := worked_example(case) or (run and _example_of_run(run)):
            if has_model:
                shown = run.trace.demonstrations if run else written.get(case.id, [])
                lesson.demonstrations = _if_short(shown)
                training.counts.written += bool(shown and not run)
            lessons.append(lesson)
    # Where an action depends on a result, an example without the result would mislead.
    if any(map(_shows_several_calls, (*lessons, *training.lessons))):
        return [lesson for lesson in lessons if lesson.demonstrations]
    return lessons


def _fork_or_write(
    cases: Sequence[Case], runs: RightRuns, training: TrainingRound
) -> dict[str, list[Demonstration]]:
    """Fork the cases that have no right run. Return demonstrations for cases that need no fork.

    A call that a model makes is forced, to get its real result. Any other single decision can be
    written down without a run.
    """
    templates = Templates(training.results())
    trials = {result.case_id: result for result in training.results()}
    written, to_fork = {}, []
    for case in (case for case in cases if case.id not in runs.found):
        trial = trials.get(case.id)
        unsafe = runs.unsafe_tools(trial) if trial else []
        can_force = trial and runs.calls_natively and calls_by_turn(case) and not unsafe
        written[case.id] = [] if can_force else templates.demonstrations(case)
        if trial and not written[case.id]:
            if unsafe:
                training.counts.note_obstacle(
                    f"a fork may not call {unsafe[0]}. Give the suite a `world`, mock the tool, or "
                    "list it in `read_only` if it changes nothing"
                )
            else:
                to_fork.append(trial)
    runs.search(to_fork)
    return written


def _shows_several_calls(lesson: Lesson) -> bool:
    shown = lesson.demonstrations or ()
    return any(sum(bool(reply.calls) for reply in each.replies) > 1 for each in shown)


def _if_short(demonstrations: list[Demonstration]) -> list[Demonstration]:
    return demonstrations if len(compact(demonstrations)) <= LONGEST_DEMONSTRATIONS else []


def _example_of_run(result: Result) -> Lesson | None:
    """Return an example of a passing run, for a case that states only the end result."""
    calls = [
        ExpectedCall.model_construct(name=call.name, args=call.args)
        for call in result.trace.tool_calls
        if isinstance(call.args, dict)
        and not (call.failed or call.parent or '"$' in compact(call.args))
    ]
    done = Expected.model_construct(tool_calls=calls or None, output=result.trace.output or None)
    return worked_example(result.case.model_copy(update={"expected": done}))


def most_representative(
    lessons: Sequence[Lesson], size: int, failed: Collection[str]
) -> list[Lesson]:
    """Return `size` of the examples, the most useful first.

    Each kind of case gets one example, and then more in proportion to its number of cases.
    The cases in `failed` count double.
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
    """Return the examples to drop first: by `helped - hurt`, then the last of the largest kinds."""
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
    return " ".join([lesson._topic(), *(call.result or "" for call in demonstrated_calls(lesson))])
