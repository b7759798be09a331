"""The `reflect` observer: a model studies failures, and writes general rules."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from agent_evals.analysis.trials import failure_reasons
from agent_evals.core.attachments import without_inline
from agent_evals.core.score import Result
from agent_evals.core.values import clip, compact
from agent_evals.diagnosis.api import suspect_node
from agent_evals.evolution.examples import Examples
from agent_evals.evolution.observers import Observer, Proposal, TrainingRound, group_failures
from agent_evals.evolution.rollouts import succeeded
from agent_evals.evolution.screening import brief_pattern, user_brief
from agent_evals.judge.errors import BadReply, TooLong
from agent_evals.judge.judge import Judge
from agent_evals.judge.replies import after_reasoning
from agent_evals.language.pii import mask_pii
from agent_evals.lessons.lesson import Lesson
from agent_evals.lessons.selection import index_of
from agent_evals.runtime.threads import run_sync
from agent_evals.traces.dialogue import question_of, transcript

FAILURES_A_REQUEST = 20


class _Rule(BaseModel):
    text: str
    cases: list[str]
    replaces: str | None


class _Reflection(BaseModel):
    rules: list[_Rule]
    retire: list[str]


def describe_trial(result: Result) -> dict[str, Any]:
    """Return a trial to show a model, without personal data or its user's goal and facts."""
    brief = brief_pattern(user_brief(result.case))

    def text(value: Any, limit: int) -> str:
        return clip(brief.sub("[...]", without_inline(compact(value))), limit)

    shown = {
        "case": result.case_id,
        "conversation": text(transcript(result.trace, with_work=True), 3000),
        "expected": text(result.case.expected.model_dump(exclude_defaults=True), 1000),
        "what_went_wrong": {
            source: text(reason, 500) for source, reason in failure_reasons(result)
        },
        "node_to_blame": suspect_node(result),
        "changes_to_the_world": [text(str(change), 200) for change in result.trace.changes[:10]],
    }
    masked: dict[str, Any] = mask_pii({key: value for key, value in shown.items() if value})
    return masked


def reflecting(judge: Judge, examples: Examples) -> Observer:
    """Return an observer that proposes rules, and any demonstrations that `examples` finds."""

    def observe(training: TrainingRound) -> Proposal:
        kept = {lesson.text for lesson in training.lessons}
        rules = [each for each in training.proposed if not each.example and each.text not in kept]
        successes = list(filter(succeeded, training.results()))
        discarded = [rule.text for rule in rules]
        said = reflect(judge, training.failures(), training.lessons, discarded, successes)
        shown = examples(training)
        demonstrated = [lesson for lesson in shown.add if lesson.demonstrations]
        return Proposal(add=said.add + demonstrated, retire=said.retire + shown.retire)

    return observe


def reflect(
    judge: Judge,
    failures: Sequence[Result],
    lessons: Sequence[Lesson],
    discarded: Sequence[str],
    successes: Sequence[Result] = (),
) -> Proposal:
    """Have the judge write rules from failures, in batches that see the earlier batches' rules."""
    proposal, rules = Proposal(), {each.id: each.text for each in lessons if not each.example}
    ordered, known = (
        [f for group in group_failures(failures) for f in group],
        {f.case_id for f in failures},
    )

    def ask(batch: Sequence[Result]) -> _Reflection:
        material = {
            "rules": rules,
            "discarded": list(discarded[-20:]),
            "failures": [_shown(group, successes) for group in group_failures(batch)],
        }
        said: _Reflection = run_sync(judge.ask(judge.prompts["reflect"], material, _Reflection))
        return said

    for said in _in_batches(ask, ordered):
        written = [
            Lesson(
                id=rule.replaces if rule.replaces in rules else "",
                text=text,
                sources=[case_id for case_id in rule.cases if case_id in known],
            )
            for rule in said.rules
            if (text := _without_reasoning(rule.text))
        ]
        gone = {*said.retire, *(lesson.id for lesson in written)}
        proposal.add = [*(each for each in proposal.add if each.id not in gone), *written]
        proposal.retire += said.retire
        rules = {key: text for key, text in rules.items() if key not in gone}
        rules |= {lesson.id: lesson.text for lesson in written}
    return proposal


def _in_batches(
    ask: Callable[[Sequence[Result]], _Reflection], failures: list[Result]
) -> Iterator[_Reflection]:
    """Ask about as many failures at a time as the judge can take.

    One that is too long even alone is left out. If all are, that error is raised.
    """
    size, left, too_long = FAILURES_A_REQUEST, failures, list[TooLong]()
    while batch := left[:size]:
        try:
            said = ask(batch)
        except TooLong as error:
            if len(batch) > 1:
                size = len(batch) // 2
                continue
            too_long.append(error)
        else:
            yield said
        left = left[len(batch) :]
    if too_long and len(too_long) == len(failures):
        raise too_long[0]


def _without_reasoning(rule: str) -> str:
    """A model that is held to a schema may do its thinking inside a field."""
    try:
        return after_reasoning(rule, is_prose=True).strip()
    except BadReply:
        return ""


def _shown(group: list[Result], successes: Sequence[Result]) -> dict[str, Any]:
    shown = {"times": len(group), "examples": list(map(describe_trial, group))}
    if not successes:
        return shown
    index = index_of([question_of(result.trace) for result in successes], None)
    alike = successes[next(index.closest(question_of(group[0].trace)))]
    return shown | {"a_like_success": describe_trial(alike)}
