"""Apply metrics to a trace. An error in one metric affects only that metric's score."""

import asyncio
import inspect
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, cast

from agent_evals.core.case import Case, Expected
from agent_evals.core.errors import describe
from agent_evals.core.metric import Metric, Sample, target_of
from agent_evals.core.score import Score
from agent_evals.core.targets import Target, TargetText
from agent_evals.core.trace import Trace, split_by_turn
from agent_evals.judge.errors import JudgeError
from agent_evals.metrics.base import METRIC_FAILED, BuiltIn, metric_error
from agent_evals.metrics.behaviour.members import UNSEEN_AGENTS, UNSEEN_CALLS, MemberMetric
from agent_evals.metrics.gaps import (
    MASKED,
    Incomplete,
    allows_empty_answer,
    complete_parts,
    gaps_of_masks,
    withhold_after_outage,
    withhold_if_incomplete,
)
from agent_evals.metrics.small_talk import CHECKS_OF_THE_END, earlier_endings
from agent_evals.metrics.targets import (
    pointed_into,
    score_when_not_produced,
    texts_of,
    texts_to_score,
    why_incomplete,
    with_gaps_of,
    with_target,
    worst_of,
)
from agent_evals.runtime.threads import call, is_ctrl_c, wait_or_cancel


class Composite(BuiltIn):
    """A metric made of others, each of which is scored as it would be alone."""

    @abstractmethod
    def members(self) -> list[Metric]: ...

    @abstractmethod
    def combine(self, scores: Sequence[Score]) -> Score: ...

    async def score(self, sample: Sample) -> Score:
        return (await score_trace(sample, [self]))[self.name]

    def expectations(self) -> tuple[str, ...]:
        return tuple(name for member in self.members() for name in member.expectations())


def leaf_metrics(metrics: Sequence[Metric]) -> list[Metric]:
    """Return the metrics, with each composite replaced by its members."""
    found = []
    for metric in metrics:
        found += leaf_metrics(metric.members()) if isinstance(metric, Composite) else [metric]
    return found


class _TrialOptions(NamedTuple):
    """The options that apply to every score of one trial."""

    timeout: float | None
    case: Case
    metrics: Sequence[Metric]

    def may_be_empty(self) -> bool:
        return allows_empty_answer(self.case, leaf_metrics(self.metrics))


async def score_trace(
    sample: Sample,
    metrics: Sequence[Metric],
    timeout: float | None = None,
    before_masking: Mapping[str, bool | None] | None = None,
) -> dict[str, Score]:
    """Return each metric's score, by name. `timeout` limits each metric that a user wrote.

    For a stored trace that was masked, `before_masking` has the verdicts that the same checks gave
    while it was whole. The masked trace can confirm those. For any other check, a mask is a gap.
    """
    if sample.trace.fault:
        return {
            metric.name: Score.error(f"not measured: {sample.trace.fault}") for metric in metrics
        }
    options = _TrialOptions(timeout, sample.case, metrics)
    if before_masking is None:
        scores = await _score_all(metrics, sample, options)
    else:
        scores = await asyncio.gather(
            *(_score_masked(metric, sample, options, before_masking) for metric in metrics)
        )
    found = {
        metric.name: withhold_after_outage(metric, score, sample) if sample.trace.outage else score
        for metric, score in zip(metrics, scores, strict=True)
    }
    if sample.case.user:
        found |= await _withheld_for_small_talk(metrics, found, sample, options)
    return found


async def _withheld_for_small_talk(
    metrics: Sequence[Metric], scores: Mapping[str, Score], sample: Sample, options: _TrialOptions
) -> dict[str, Score]:
    """Turn failures into errors if the checks held before the simulated user talked on."""
    checks = [metric for metric in metrics if isinstance(metric, CHECKS_OF_THE_END)]
    failed = [metric.name for metric in checks if scores[metric.name].passed is False]
    for trace in earlier_endings(sample.case, sample.trace) if failed else ():
        until_then = await _score_all(checks, replace(sample, trace=trace), options)
        if all(score.passed is not False for score in until_then):
            why = f"the simulated user talked on after turn {len(trace.outputs)}"
            why += ", by which the job may have been done"
            return {name: Score.error(f"{why}: {scores[name].reason}") for name in failed}
    return {}


async def _score_all(
    metrics: Sequence[Metric], sample: Sample, options: _TrialOptions
) -> list[Score]:
    if sample.judge:  # asked at the same time, questions about one text share a request
        return await asyncio.gather(*(_score(metric, sample, options) for metric in metrics))
    return [await _score(metric, sample, options) for metric in metrics]


async def _score_masked(
    metric: Metric, sample: Sample, options: _TrialOptions, before: Mapping[str, bool | None]
) -> Score:
    if metric.name in before:
        score = await _score(metric, sample, options)
        return score if score.passed in (before[metric.name], None) else Score.error(MASKED)
    gaps = [*sample.trace.gaps, *gaps_of_masks(sample.trace)]
    masked = replace(sample, trace=sample.trace.model_copy(update={"gaps": gaps}))
    return await _score(metric, masked, options)


def cases_to_score(case: Case, metric: Metric) -> list[tuple[int | None, Case]]:
    """Return the whole case and, as cases, the turns with an expectation that the metric reads."""
    parts: list[tuple[int | None, Case]] = [
        (index, _turn_as_case(case, turn.input, turn.expected))
        for index, turn in enumerate(case.turns or ())
        if turn.expected and turn.expected.stated().intersection(metric.expectations())
    ]
    has_own_limit = metric.better() == "lower" and metric.threshold is not None
    if isinstance(metric, BuiltIn):
        has_own_limit |= any(getattr(metric, name) for name in metric.suite_wide_parameters)
    if not parts or has_own_limit or case.expected.stated().intersection(metric.expectations()):
        parts.insert(0, (None, case))
    return parts


def _turn_as_case(case: Case, given: Any, expected: Expected) -> Case:
    expected = expected.model_copy(update={"status": case.expected.status})
    return case.model_copy(update={"input": given, "turns": None, "expected": expected})


async def _score(metric: Metric, sample: Sample, options: _TrialOptions) -> Score:
    if isinstance(metric, Composite):
        members = await _score_all(metric.members(), sample, options)
        return _with_caveats_of(members, _as_score(metric, metric.combine(members)))
    case, trace, scores = sample.case, sample.trace, {}
    if not case.turns:
        return await _measure(metric, sample, options)
    parts = cases_to_score(case, metric)
    turns = split_by_turn(trace, [turn for turn, _ in parts if turn is not None])
    for turn, part in parts:
        seen = replace(sample, case=part, trace=trace if turn is None else turns[turn])
        scores[turn] = await _measure(metric, seen, options)
    if list(scores) == [None]:
        return scores[None]
    return _with_caveats_of(scores.values(), _combine(metric, scores, trace))


def _with_caveats_of(parts: Collection[Score], whole: Score) -> Score:
    caveats = (caveat for part in parts if part.status == whole.status for caveat in part.caveats)
    whole.caveats = list(dict.fromkeys(caveats))
    if unseen := [name for part in parts for name in part.details.get(UNSEEN_AGENTS, ())]:
        whole.details = whole.details | {UNSEEN_AGENTS: unseen}
    for flag in (UNSEEN_CALLS, METRIC_FAILED):
        if any(flag in part.details for part in parts):
            whole.details = whole.details | {flag: True}
    return whole


async def _measure(metric: Metric, sample: Sample, options: _TrialOptions) -> Score:
    fields = metric._added_for if metric.measured_by() and isinstance(metric, BuiltIn) else ()
    if fields and _expects_none(sample.case, fields):
        return Score.skipped(f"the case has no expected.{fields[0]}")
    if target := target_of(metric):
        return await _measure_target(metric, target, sample, options)
    return await _measure_answer(metric, sample, sample, options)


async def _measure_target(
    metric: Metric, target: Target, sample: Sample, options: _TrialOptions
) -> Score:
    """Score each of the target's texts as if it were the answer."""
    texts = texts_of(target, sample.trace)
    if why := texts[0].unreadable:
        return Score.error(f"{target} cannot be read: {why}")
    whole = sample if target.is_answer else with_gaps_of(target, sample)

    async def measure(text: TargetText) -> Score:
        seen = with_target(metric, target, whole, text)
        return pointed_into(target, text, await _measure_answer(metric, seen, whole, options))

    if made := texts if target.is_answer else texts_to_score(metric, texts):
        score = worst_of(metric, await asyncio.gather(*map(measure, made)))
    else:
        score = score_when_not_produced(metric, sample.case, texts)
        score = withhold_if_incomplete(metric, score, whole, may_be_empty=lambda: True)
    stands = score.status != "scored" or (made and score.passed is False)
    why = None if stands else why_incomplete(target, sample.trace)
    return Score.error(f"{target} cannot be read: {why}") if why else score


async def _measure_answer(
    metric: Metric, sample: Sample, whole: Sample, options: _TrialOptions
) -> Score:
    """Score a sample. It may be a view of the trial `whole`, whose gaps are the ones to check."""
    case, trace, given = sample.case, sample.trace, sample
    if (
        metric.needs_answer
        and trace.output is None
        and trace.status == case.expected.status != "ok"
        and _expects_none(case, metric.expectations())
    ):
        return Score.skipped(f"the run ended {trace.status} as expected, so it has no answer")
    if trace.gaps and metric.parts() is None:
        given = replace(sample, trace=complete_parts(trace))
    if isinstance(metric, BuiltIn):
        score = await _attempt(metric, given)
    else:
        score = await _attempt_with_timeout(metric, given, options.timeout)
    score = _with_valid_evidence(score, trace)
    if isinstance(metric, MemberMetric):
        score = metric._with_names_checked(sample, score)
    may_lack_calls = trace.text_only and score.passed
    if may_lack_calls and isinstance(metric, BuiltIn) and "calls" in metric._needs(case):
        score.details = score.details | {UNSEEN_CALLS: True}
    return withhold_if_incomplete(metric, score, whole, options.may_be_empty)


def _expects_none(case: Case, expectations: Iterable[str]) -> bool:
    return case.expected.stated().isdisjoint(expectations)


async def _attempt_with_timeout(metric: Metric, sample: Sample, timeout: float | None) -> Score:
    task = asyncio.create_task(_attempt(metric, sample))
    if await wait_or_cancel(task, timeout) and not task.cancelled():
        return task.result()
    return metric_error(f"the metric gave no result within {timeout} s")


async def _attempt(metric: Metric, sample: Sample) -> Score:
    try:
        if not isinstance(metric, BuiltIn):
            score = _as_score(metric, await call(metric.score, sample))
            if score.status == "error" or (score.status == "skipped" and score.caveats):
                return score.model_copy(update={"details": score.details | {METRIC_FAILED: True}})
            return score
        outcome = metric.score(sample)
        is_pending = type(outcome) is not Score and inspect.isawaitable(outcome)
        return _as_score(metric, await cast(Any, outcome) if is_pending else outcome)
    except Incomplete as gap:
        return Score.error(str(gap))
    except JudgeError as error:
        return metric_error(f"the judge {error}")
    except BaseException as error:
        if isinstance(error, asyncio.CancelledError) or is_ctrl_c(error):
            raise
        return metric_error(f"the metric raised {describe(error)}")


def _with_valid_evidence(score: Score, trace: Trace) -> Score:
    for item in score.evidence:
        if (call := item.call) is not None and call not in range(len(trace.tool_calls)):
            return metric_error(
                f"its evidence points at call {call}, which the trace does not have"
            )
    return score


def _as_score(metric: Metric, outcome: Any) -> Score:
    if type(outcome) is Score:
        return _against_threshold(metric, outcome)
    if getattr(outcome, "shape", None) == ():  # a NumPy scalar
        outcome = outcome.item()
    if isinstance(outcome, bool):
        return Score(passed=outcome, reason=f"{metric.name} returned {outcome}")
    if isinstance(outcome, Real) and math.isfinite(outcome):
        outcome = Score(value=float(outcome))
    if not isinstance(outcome, Score):
        return metric_error(f"the metric returned {outcome!r:.60}, not a bool, number or Score")
    return _against_threshold(metric, outcome)


def _against_threshold(metric: Metric, outcome: Score) -> Score:
    if outcome.value is None:
        return outcome
    passed, reason = outcome.passed, outcome.reason or f"{metric.name} returned {outcome.value:g}"
    if passed is not False and metric.threshold is not None:
        passed = metric.meets(outcome.value, metric.threshold)
        if not passed and metric.bounds != (0, metric.threshold):
            bar = "minimum" if metric.better() == "higher" else "limit"
            reason += f"; the {bar} is {metric.threshold:g}"
        if not isinstance(metric, Composite):  # no threshold allows a forbidden call or phrase
            passed = passed and not any(item.forbidden for item in outcome.evidence)
    is_ours = type(metric).__module__.startswith("agent_evals.metrics.")
    score = outcome if is_ours else outcome.model_copy()  # a user may return one score many times
    score.passed = passed
    if reason != score.reason:
        score.reason = reason
    return score


def _combine(metric: Metric, scores: dict[int | None, Score], trace: Trace) -> Score:
    """Combine the scores of a case and its turns: the worst value, failing if any fails."""

    def reason(chosen: dict[int | None, Score]) -> str:
        return "; ".join(
            s.reason if t is None else f"turn {t + 1}: {s.reason}" for t, s in chosen.items()
        )

    missed = {turn: score for turn, score in scores.items() if score.passed is False}
    broken = {turn: score for turn, score in scores.items() if score.status == "error"}
    values = [score.value for score in scores.values() if score.value is not None]
    if broken and not missed:
        return Score.error(reason(broken))
    if not values:
        return Score.skipped(reason(scores))
    evidence, calls = [], defaultdict(list)
    for index, made in enumerate(trace.tool_calls):
        calls[made.turn].append(index)
    for turn, score in scores.items():
        for item in score.evidence:
            if turn is not None:
                moved = {} if item.call is None else {"call": calls[turn][item.call]}
                item = item.model_copy(update={**moved, "turn": turn})
            evidence.append(item)
    judged = any(score.passed is not None for score in scores.values())
    return Score(
        value=min(values) if metric.better() == "higher" else max(values),
        passed=not missed if judged else None,
        reason=reason(missed or scores),
        evidence=evidence,
        details={"turns": {str(t): s.value for t, s in scores.items() if t is not None}},
    )
