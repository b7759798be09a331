"""The `examples` observer: worked examples of train cases, with their demonstrations."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from agent_evals.core.case import Case, Expected, ExpectedCall, expected_parts
from agent_evals.core.demonstration import Demonstration
from agent_evals.core.score import Result
from agent_evals.core.values import compact, quote, signature
from agent_evals.datasets.rows import to_row
from agent_evals.evolution.candidates import succeeded
from agent_evals.evolution.formats import Formats
from agent_evals.evolution.observers import Proposal, grouped
from agent_evals.evolution.study import Study
from agent_evals.language.placeholders import whole_characters
from agent_evals.lessons.lesson import Lesson

GROUPS_A_ROUND = 20
LONGEST_DEMONSTRATIONS = 6000  # characters, for one case
HINT = "For this request, a right run meets all of this:"


@dataclass
class Examples:
    """With `takes_all`, every train case becomes one; else only the most typical failures do."""

    takes_all: bool

    def __call__(self, study: Study) -> Proposal:
        harmful = [lesson.id for lesson in study.lessons if is_harmful(lesson)]
        known = {
            i for each in (*study.proposed, *study.lessons) if each.example for i in each.sources
        }
        if not self.takes_all:
            typical = [lesson.sources[0] for lesson in examples(study.failures(), known).add]
            cases = {case.id: case for case in study.train}
            return Proposal(add=_lessons_of([cases[i] for i in typical], study), retire=harmful)
        # If the first batch gave demonstrations, later ones run the cases that still lack them.
        shown = {
            i
            for each in (*study.proposed, *study.lessons)
            if each.demonstrations
            for i in each.sources
        }
        is_first = not study.studied
        skipped = study.studied | (shown if shown or is_first else known)
        due = [case for case in study.train if not case.user and case.id not in skipped]
        if due:
            study.results(due)
        lessons = _lessons_of(due, study) if due else []
        new = [each for each in lessons if each.demonstrations or each.sources[0] not in known]
        return Proposal(add=new, retire=harmful)


def is_harmful(lesson: Lesson) -> bool:
    """One case is too little: it blames all the lessons that it was given."""
    return lesson.example is not None and lesson.hurt > max(lesson.helped, 1)


def worked_example(case: Case) -> Lesson | None:
    """None if the case does not say what would have been right, or if that rests on its user."""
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
    right = [text for expected in expected_parts(example) for text in _what_is_right(expected)]
    asked = " and then ".join(quote(given, 600) for given in example.stimulus()[0])
    return whole_characters(f"When asked {asked}: {'; '.join(right)}.") if right else ""


def _what_is_right(expected: Any) -> list[str]:
    calls = [
        c.name if c.args is None else signature(c.name, c.args, 300)
        for c in expected.tool_calls or ()
    ]
    stated = {
        "call": ", ".join(calls or expected.required_tools or ())
        or ("no tool" if expected.tool_calls == [] else ""),
        "do not call": ", ".join(expected.forbidden_tools or ()),
        "answer": expected.output and quote(expected.output, 600),
        "mention": ", ".join(
            map(quote, [*(expected.must_include or ()), *(expected.key_points or ())])
        ),
        "do not say": ", ".join(map(quote, expected.must_not_include or ())),
        "behave so:": expected.behavior,
    }
    return [f"{verb} {what}" for verb, what in stated.items() if what]


def examples(failures: Sequence[Result], tried: Collection[str]) -> Proposal:
    """A worked example of the most typical failure in each group, unless it was tried."""
    groups = grouped([result for result in failures if result.case_id not in tried])
    made = (next(filter(None, (worked_example(r.case) for r in group)), None) for group in groups)
    return Proposal(add=[lesson for lesson in made if lesson][:GROUPS_A_ROUND])


def _lessons_of(cases: Sequence[Case], study: Study) -> list[Lesson]:
    """A demonstration is of a run that passed, else from the expectations, else of a hinted run."""
    results = study.results()
    passed = {result.case_id: result for result in results if succeeded(result)}
    formats = Formats(results)
    written = {case.id: formats.demonstrations(case) for case in cases if case.id not in passed}
    has_model = any(result.trace.demonstrations for result in results)
    hints = {
        case.id: _hint(case)
        for case in cases
        if has_model and case.id in study.ran and written.get(case.id) == []
    }
    hinted = study.with_hints(hints) if hints else []
    passed |= {r.case_id: r for r in hinted if succeeded(r) and not _tells_of_hint(r)}
    lessons = []
    for case in cases:
        run = passed.get(case.id)
        if lesson := worked_example(case) or (run and _example_of_run(run)):
            if has_model:
                lesson.demonstrations = _if_short(
                    run.trace.demonstrations if run else written[case.id]
                )
            lessons.append(lesson)
    return lessons


def _hint(case: Case) -> str:
    due = [part.model_dump(exclude_defaults=True) for part in expected_parts(case)]
    return f"{HINT} {compact(due)}"


def _tells_of_hint(result: Result) -> bool:
    said = compact(result.trace.demonstrations).casefold()
    return any(words in said for words in (HINT.casefold(), "lessons from earlier", "the hint"))


def _if_short(demonstrations: list[Demonstration]) -> list[Demonstration]:
    return demonstrations if len(compact(demonstrations)) <= LONGEST_DEMONSTRATIONS else []


def _example_of_run(result: Result) -> Lesson | None:
    """Where a case says only how things should end, a run that passed shows a way there."""
    calls = [
        ExpectedCall.model_construct(name=call.name, args=call.args)
        for call in result.trace.tool_calls
        if isinstance(call.args, dict)
        and not (call.failed or call.parent or '"$' in compact(call.args))
    ]
    done = Expected.model_construct(tool_calls=calls or None, output=result.trace.output or None)
    return worked_example(result.case.model_copy(update={"expected": done}))
