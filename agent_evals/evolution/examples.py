"""The `examples` observer, which turns train cases into worked examples and demonstrations."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agent_evals.core.case import Case, Expected, ExpectedCall, expected_parts
from agent_evals.core.score import Result
from agent_evals.core.trace import Demonstration, ShownCall, ShownReply
from agent_evals.core.values import compact, quote, signature
from agent_evals.datasets.rows import to_row
from agent_evals.evolution.observers import Proposal, TrainingRound, group_failures
from agent_evals.evolution.rollouts import succeeded
from agent_evals.language.anonymize import whole_characters
from agent_evals.lessons.demonstrations import literal_args
from agent_evals.lessons.lesson import Lesson, source_ids
from agent_evals.lessons.selection import user_message

Place = tuple[str | None, int]
Facts = dict[str, Any]  # `name`, `args`, `args.KEY` and `output`
Template = Any  # JSON data in which a Blank stands for a fact

GROUPS_A_ROUND = 20
LONGEST_DEMONSTRATIONS = 6000  # characters, for one case
HINT = "For this request, a right run meets all of this:"


@dataclass(frozen=True)
class Blank:
    fact: str
    before: str = ""
    after: str = ""


_NATIVE_CALL = {"call": {"name": Blank("name"), "args": Blank("args")}}


class Templates:
    """Learns how each node words its request and its reply, to write correct demonstrations.

    A router's model may answer `billing`, or `{"team": "billing"}`, or with a call. Comparing its
    reply, right or wrong, with what the agent then did gives a template. A case's expectations fill
    the template's blanks.
    """

    def __init__(self, results: Sequence[Result]) -> None:
        seen = [r for r in results if _question(r.case) and r.trace.status == "ok"]
        self._seen = {result.case_id: result.trace.demonstrations for result in seen}
        calls = [call for result in seen for call in result.trace.tool_calls[:1]]
        self._names, self._has_args = {call.name for call in calls}, any(c.args for c in calls)
        requests: dict[Place, list[Template]] = defaultdict(list)
        replies: dict[tuple[Place, bool], list[Template]] = defaultdict(list)
        for result in seen:
            facts = _actual_facts(result)
            for shown in result.trace.demonstrations:
                requests[shown.place].append(
                    _template_of(shown.request, {"input": _question(result.case)})
                )
                if facts:
                    replies[shown.place, "name" in facts].append(
                        _template_of(_data_of(shown.replies[0], facts), facts)
                    )
        self._requests = {
            place: found[0]
            for place, found in requests.items()
            if len(found) == len(seen) > 1 and isinstance(found[0], Blank) and len(set(found)) == 1
        }
        self._replies = {
            key: template for key, found in replies.items() if (template := _most_common(found))
        }
        # A model that was offered tools, and never called one, would have done so natively.
        if len(requests) == 1 and any(result.trace.tools for result in seen):
            self._replies.setdefault((next(iter(requests)), True), _NATIVE_CALL)
            self._has_args |= not calls

    def demonstrations(self, case: Case) -> list[Demonstration]:
        """Return the demonstrations that can be written from the case's expectations."""
        facts, question = self._expected_facts(case), _question(case)
        if not (facts and question):
            return []
        requests = {
            place: _filled(template, {"input": question})
            for place, template in self._requests.items()
        }
        requests |= {shown.place: shown.request for shown in self._seen.get(case.id, ())}
        made = []
        for (node, number), request in requests.items():
            template = self._replies.get(((node, number), "name" in facts))
            if template and self._fits(template, facts):
                replies = [_reply_of(_filled(template, facts))]
                if replies[0].calls and (case.expected.output or "").strip():
                    replies.append(ShownReply(text=str(case.expected.output)))
                made.append(
                    Demonstration(node=node, prompt=number, request=request, replies=replies)
                )
        return made

    def _expected_facts(self, case: Case) -> Facts:
        """Return the expected call or answer. Later calls would need unknown results."""
        calls, output = case.expected.tool_calls, case.expected.output
        if not calls:
            return {"output": output} if (output or "").strip() else {}
        args = {} if calls[0].args is None and not self._has_args else literal_args(calls[0])
        if len(calls) > 1 or (calls[0].args and args is None):
            return {}
        return _facts_of_call(calls[0].name, args)

    def _fits(self, template: Template, facts: Facts) -> bool:
        """Return whether the facts fill every blank, and the template uses every fact."""
        blanks = {blank.fact for blank in _blanks(template)}
        said = blanks | {"args"} | ({"name"} if self._names == {facts.get("name")} else set())
        due = {fact for fact in facts if not ("args" in blanks and fact.startswith("args."))}
        return blanks <= facts.keys() and due <= said


def _question(case: Case) -> str | None:
    inputs = case.stimulus()[0]
    return user_message(inputs[0]) if len(inputs) == 1 and not case.user else None


def _facts_of_call(name: str, args: Any) -> Facts:
    if not isinstance(args, dict):
        return {"name": name}
    return {"name": name, "args": args} | {f"args.{key}": value for key, value in args.items()}


def _actual_facts(result: Result) -> Facts:
    """Return the agent's first call or its answer, whichever the case expects."""
    trace, expected = result.trace, result.case.expected
    if expected.tool_calls:
        return (
            _facts_of_call(trace.tool_calls[0].name, trace.tool_calls[0].args)
            if trace.tool_calls
            else {}
        )
    return {"output": trace.output} if expected.output and trace.output else {}


def _data_of(reply: ShownReply, facts: Facts) -> dict[str, Any]:
    if reply.calls:
        return {"call": {"name": reply.calls[0].name, "args": reply.calls[0].args}}
    with suppress(ValueError):
        is_the_answer = reply.text.strip() == facts.get("output")
        if not is_the_answer and isinstance(data := json.loads(reply.text), dict | list):
            return {"json": data}
    return {"text": reply.text.strip()}


def _reply_of(data: dict[str, Any]) -> ShownReply:
    if "call" in data:
        return ShownReply(calls=[ShownCall(**data["call"])])
    return ShownReply(text=str(data.get("text") or json.dumps(data["json"], ensure_ascii=False)))


def _template_of(value: Any, facts: Facts, key: str = "") -> Template:
    own = [f"args.{key}"] if f"args.{key}" in facts else []
    for fact in (*own, *facts):
        if type(value) is type(facts[fact]) and value == facts[fact]:
            return Blank(fact)
    if isinstance(value, dict):
        return {name: _template_of(item, facts, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_template_of(item, facts) for item in value]
    for fact in facts.keys() & {"input", "name", "output"} if isinstance(value, str) else ():
        if len(parts := re.split(rf"(?<!\w){re.escape(facts[fact])}(?!\w)", value)) == 2:
            return Blank(fact, *parts)
    return value


def _most_common(templates: list[Template]) -> Template | None:
    """Return the template that most replies share. Those with free text all differ."""
    by_text = {repr(template): template for template in templates}
    ((text, times),) = Counter(map(repr, templates)).most_common(1)
    return (
        by_text[text]
        if times > max(len(templates) / 2, 1) and any(_blanks(by_text[text]))
        else None
    )


def _blanks(template: Template) -> Iterator[Blank]:
    if isinstance(template, Blank):
        yield template
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _blanks(item)


def _filled(template: Template, facts: Facts) -> Any:
    if isinstance(template, Blank):
        value = facts[template.fact]
        return (
            f"{template.before}{value}{template.after}"
            if template.before or template.after
            else value
        )
    if isinstance(template, dict):
        return {key: _filled(item, facts) for key, item in template.items()}
    return [_filled(item, facts) for item in template] if isinstance(template, list) else template


@dataclass
class Examples:
    """Proposes the most typical failures as examples, or with `takes_all` every train case."""

    takes_all: bool

    def __call__(self, training: TrainingRound) -> Proposal:
        harmful = [lesson.id for lesson in training.lessons if is_harmful(lesson)]
        so_far, ids = [*training.proposed, *training.lessons], [case.id for case in training.train]
        known = source_ids((each for each in so_far if each.example), ids)
        if not self.takes_all:
            typical = [lesson.sources[0] for lesson in examples(training.failures(), known).add]
            cases = {case.id: case for case in training.train}
            return Proposal(add=_lessons_of([cases[i] for i in typical], training), retire=harmful)
        # If the first batch gave demonstrations, later ones run the cases that still lack them.
        shown = source_ids((each for each in so_far if each.demonstrations), ids)
        is_first = not training.studied
        skipped = training.studied | (shown if shown or is_first else known)
        due = [case for case in training.train if not case.user and case.id not in skipped]
        if due:
            training.results(due)
        lessons = _lessons_of(due, training) if due else []
        new = [each for each in lessons if each.demonstrations or each.sources[0] not in known]
        return Proposal(add=new, retire=harmful)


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
        "do not call": ", ".join(map(str, expected.forbidden_tools or ())),
        "answer": expected.output and quote(expected.output, 600),
        "mention": ", ".join(
            map(quote, [*(expected.must_include or ()), *(expected.key_points or ())])
        ),
        "do not say": ", ".join(map(quote, expected.must_not_include or ())),
        "behave so:": expected.behavior,
    }
    return [f"{verb} {what}" for verb, what in stated.items() if what]


def examples(failures: Sequence[Result], tried: Collection[str]) -> Proposal:
    """Propose an example of the most typical untried failure in each group."""
    groups = group_failures([result for result in failures if result.case_id not in tried])
    made = (next(filter(None, (worked_example(r.case) for r in group)), None) for group in groups)
    return Proposal(add=[lesson for lesson in made if lesson][:GROUPS_A_ROUND])


def _lessons_of(cases: Sequence[Case], training: TrainingRound) -> list[Lesson]:
    """Return the cases as lessons with demonstrations.

    A demonstration comes from a run that passed, or else from the case's expectations, or else from
    a run with a hint.
    """
    results = training.results()
    passed = {result.case_id: result for result in results if succeeded(result)}
    templates = Templates(results)
    written = {case.id: templates.demonstrations(case) for case in cases if case.id not in passed}
    has_model = any(result.trace.demonstrations for result in results)
    hints = {
        case.id: _hint(case)
        for case in cases
        if has_model and case.id in training.ran and written.get(case.id) == []
    }
    hinted = training.with_hints(hints) if hints else []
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
    """Return an example of a passing run, for a case that states only the end result."""
    calls = [
        ExpectedCall.model_construct(name=call.name, args=call.args)
        for call in result.trace.tool_calls
        if isinstance(call.args, dict)
        and not (call.failed or call.parent or '"$' in compact(call.args))
    ]
    done = Expected.model_construct(tool_calls=calls or None, output=result.trace.output or None)
    return worked_example(result.case.model_copy(update={"expected": done}))
