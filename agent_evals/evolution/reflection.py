"""The `reflect` observer: a model studies failures, and writes general rules."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from agent_evals.analysis.trials import failure_reasons
from agent_evals.core.attachments import without_inline
from agent_evals.core.score import Result
from agent_evals.core.values import clip, compact, signature
from agent_evals.diagnosis.api import suspect_node
from agent_evals.diagnosis.symptoms import RunInfo
from agent_evals.evolution.causes import Failure, causes_in, teachable
from agent_evals.evolution.examples import ExamplesObserver
from agent_evals.evolution.observers import Observer, Proposal, TrainingRound
from agent_evals.evolution.rollouts import succeeded
from agent_evals.evolution.screening import brief_pattern, user_brief
from agent_evals.judge.errors import BadReply, TooLong
from agent_evals.judge.judge import Judge
from agent_evals.judge.replies import after_reasoning
from agent_evals.language.pii import mask_pii
from agent_evals.lessons.call_sites import CallSite
from agent_evals.lessons.lesson import Lesson
from agent_evals.lessons.selection import index_of
from agent_evals.runtime.threads import run_sync
from agent_evals.traces.dialogue import question_of, transcript

FAILURES_PER_REQUEST = 20


class _Rule(BaseModel):
    text: str
    cases: list[str]
    replaces: str | None


class _Reflection(BaseModel):
    rules: list[_Rule]
    retire: list[str]


def describe_trial(result: Result, **more: Any) -> dict[str, Any]:
    """Return a trial and `more` to show a model, without personal data or its user's brief."""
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
        **{key: text(value, 1000) for key, value in more.items() if value},
    }
    masked: dict[str, Any] = mask_pii({key: value for key, value in shown.items() if value})
    return masked


def reflect_observer(judge: Judge, examples: ExamplesObserver) -> Observer:
    """Return an observer that proposes rules, and any demonstrations that `examples` finds."""

    def observe(training: TrainingRound) -> Proposal:
        kept = {lesson.text for lesson in training.lessons}
        rules = [each for each in training.proposed if not each.example and each.text not in kept]
        discarded = [rule.text for rule in rules]
        shown = examples(training)  # first, since its forks show which step makes a case pass
        unteachable = {fork.case_id for fork in training.unteachable}
        failures = [each for each in training.failures() if each.case_id not in unteachable]
        right_runs = [*filter(succeeded, training.results()), *training.right_runs]
        said = reflect(judge, failures, training.lessons, discarded, right_runs, training.run_info)
        demonstrated = [lesson for lesson in shown.add if lesson.demonstrations]
        return Proposal(add=said.add + demonstrated, retire=said.retire + shown.retire)

    return observe


def reflect(
    judge: Judge,
    failures: Sequence[Result],
    lessons: Sequence[Lesson],
    discarded: Sequence[str],
    right_runs: Sequence[Result] = (),
    run_info: RunInfo | None = None,
) -> Proposal:
    """Have the judge write rules from failures, in batches that see the earlier batches' rules."""
    proposal, rules = Proposal(), {each.id: each.text for each in lessons if not each.example}
    groups = teachable(causes_in(failures, run_info, right_runs), failures)
    ordered, known = [f for group in groups for f in group], {f.case_id for f in failures}
    sizes = {group[0].cause: len(group) for group in groups}

    def ask(batch: Sequence[Failure]) -> _Reflection:
        material = {
            "rules": rules,
            "discarded": list(discarded[-20:]),
            "failures": [
                {
                    "cause": _masked(cause, ordered),
                    "times": sizes[cause],
                    **_describe_failures(list(group), right_runs),
                }
                for cause, group in groupby(batch, lambda failure: failure.cause)
            ],
        }
        said: _Reflection = run_sync(judge.ask(judge.prompts["reflect"], material, _Reflection))
        return said

    for said in _in_batches(ask, ordered):
        written = [
            Lesson(
                id=rule.replaces if rule.replaces in rules else "",
                text=text,
                sources=[case_id for case_id in rule.cases if case_id in known],
                agent=_member_at_fault([f for f in ordered if f.result.case_id in rule.cases]),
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


def _member_at_fault(failures: Sequence[Failure]) -> str | None:
    """Return the one member that made all these mistakes, if a lesson can be addressed to it."""
    members = {failure.suspect.agent for failure in failures}
    if len(members) != 1:
        return None
    member = members.pop()
    shown = (each for failure in failures for each in failure.result.trace.demonstrations)
    sites = (CallSite((each.node,), each.prompt, each.agent, each.tool) for each in shown)
    return member if any(site.is_in(member) for site in sites) else None


def _in_batches(
    ask: Callable[[Sequence[Failure]], _Reflection], failures: list[Failure]
) -> Iterator[_Reflection]:
    """Ask about as many failures at a time as the judge can take.

    A failure that is too long even alone is left out. If all of them are, TooLong is raised.
    """
    size, left, too_long = FAILURES_PER_REQUEST, failures, list[TooLong]()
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
    """Strip the reasoning that a model may write into a field when it is held to a schema."""
    try:
        return after_reasoning(rule, is_prose=True).strip()
    except BadReply:
        return ""


def _masked(cause: str, failures: Sequence[Failure]) -> Any:
    """Return a cause's title, which may quote any of its cases, as a model may see it."""
    briefs = brief_pattern(value for each in failures for value in user_brief(each.result.case))
    return mask_pii(briefs.sub("[...]", cause))


def _describe_failures(group: list[Failure], right_runs: Sequence[Result]) -> dict[str, Any]:
    passing = {run.case_id for run in right_runs}
    shown: dict[str, Any] = {"examples": []}
    for failure in group:
        right = failure.suspect.replacement and failure.suspect.replacement.reply
        label = "step_that_made_it_pass" if failure.result.case_id in passing else "expected_step"
        steps = {"wrong_step": failure.suspect.fact}
        if right:
            steps[label] = "; ".join(signature(c.name, c.args) for c in right.calls) or right.text
        shown["examples"].append(describe_trial(failure.result, **steps))
    failed = {failure.result.case_id for failure in group}
    if successes := [run for run in right_runs if not (run.trace.edits or run.case_id in failed)]:
        index = index_of([question_of(result.trace) for result in successes], None)
        alike = successes[next(index.closest(question_of(group[0].result.trace)))]
        shown["a_like_success"] = describe_trial(alike)
    return shown
