"""Audit a run: plant faults in its passing traces, and score them again."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agent_evals.analysis.comparison import some_of
from agent_evals.analysis.gates import RunVerdict, verdict_between
from agent_evals.auditing.advice import Adviser
from agent_evals.auditing.coverage import coverage_of, first_trials, weak_cases
from agent_evals.auditing.faults import (
    KINDS,
    AgentProfile,
    PlantedFault,
    is_graded_by_state,
    plant_faults,
)
from agent_evals.auditing.findings import Audit, Caught, Miss, save_audit
from agent_evals.core.errors import UsageError
from agent_evals.core.metric import Metric
from agent_evals.core.score import Result, score_errors
from agent_evals.core.trace import Trace
from agent_evals.core.usage import JudgeUsage
from agent_evals.core.values import count
from agent_evals.judge.judge import Judge, RunningJudge
from agent_evals.metrics.base import METRIC_FAILED, BuiltIn
from agent_evals.metrics.edited_calls import as_edited
from agent_evals.metrics.registry import may_ask_judge
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.reports.trials import steps_of, with_question
from agent_evals.runner.comparing import Compared, tally_of
from agent_evals.runner.options import AnyPath
from agent_evals.runner.planning.estimate import estimate
from agent_evals.runner.planning.plan import Plan, Trial
from agent_evals.runner.planning.rerunning import plan_rescore, stored_settings
from agent_evals.runner.scorer import Scorer
from agent_evals.runner.storage.store import Run, find_run
from agent_evals.runtime.secrets import Secrets, settings_of
from agent_evals.runtime.threads import run_sync

JUDGE_CONCURRENCY = 8


def audit(
    run: Run | AnyPath,
    metrics: Iterable[Any] | None = None,
    *,
    judge: Any = None,
    seed: int = 0,
    min_caught: float | None = None,
    history: Iterable[Compared] = (),
    on_estimate: Callable[[JudgeUsage], object] | None = None,
) -> Audit:
    """Test the suite behind a run: plant faults in its stored traces, and see which are caught.

    The agent is not called. The findings are also saved as audit.json in the run's folder.

    Args:
        run: A `Run`, its folder, or "latest".
        metrics: The metrics to test. By default, the run's own.
        judge: A judge, or True for the run's own. By default no judge is asked.
        seed: Decides which faults are planted.
        min_caught: The share of faults, from 0 to 1, that must be caught for the audit to pass.
        history: Other runs of the suite, in which to look for cases whose verdict flips.
        on_estimate: A function to call with the judge's expected usage before it is asked.

    Returns:
        What the suite covers, the faults that it missed, and its weak cases.
    """
    if min_caught is not None and not 0 <= min_caught <= 1:
        raise UsageError(f"min_caught is a share from 0 to 1, got {min_caught:g}")
    run = find_run(run)
    # Faults are planted in `args`, so the agent's own edits must be there.
    results = [each.model_copy(update={"trace": as_edited(each.trace)}) for each in run.results]
    plan = _plan(run, metrics, judge)
    if judge and not plan.scorer.judge:
        raise UsageError(f"{run.path} has no judge of its own")
    tools = run.header.graph.tools if run.header.graph else []
    profile = AgentProfile(results, plan.scorer.metrics, tools, plan.settings.read_only)
    auditor = _Auditor(plan, results, profile, seed)
    tallies = [tally_of(each) for each in (run, *history)]
    if run.summary.missing:
        auditor.leave_out(f"{count(run.summary.missing, 'trial')} did not run")

    async def work() -> Audit:
        expected_cost = await auditor.judge_estimate()
        if judge and expected_cost and on_estimate:
            on_estimate(expected_cost)
        running = plan.scorer.judge._for_run() if judge and plan.scorer.judge else None
        await auditor.find_misses(running)
        return Audit(
            coverage=coverage_of(results, run.header.graph, plan.scorer.metrics),
            faults=auditor.faults,
            caught_share=auditor.caught_share,
            misses=auditor.misses,
            weak=await weak_cases(results, plan.scorer, auditor.without_judge, tallies),
            verdict=None if min_caught is None else auditor.verdict(min_caught),
            min_caught=min_caught,
            seed=seed,
            judge_estimate=expected_cost,
            judge=auditor.spent,
            warnings=auditor.warnings,
        )

    found = run_sync(work())
    try:
        save_audit(run, as_stored(found, run))
    except UsageError as error:
        found.warnings.append(f"the viewer cannot show this audit: {error}")
    return found


def as_stored(found: Audit, run: Run) -> dict[str, Any]:
    """Return the audit as JSON. A miss may quote any case, so all their secrets are masked."""
    secrets = Secrets().with_secrets_of(run.header.suite)
    with_secrets = (result for result in run.results if secrets.redact_result(result) is not result)
    secrets = secrets.with_secrets_of(
        [[settings_of(result.case), result.trace] for result in with_secrets]
    )
    data = found.model_dump(mode="json")
    misses = list(map(secrets.redact, data.pop("misses")))
    return {**secrets.redact(data), "misses": misses}


def _plan(run: Run, metrics: Iterable[Any] | None, judge: Any) -> Plan:
    was_judged = any(info.engine == "judge" for info in run.header.metrics.values())
    if not judge and was_judged and not run.header.suite.get("judge"):
        judge = Judge("the run's judge")  # it is only there to count requests
    given = None if judge is True else judge or None
    return plan_rescore(run, stored_settings(run), metrics, judge=given)


def _needs_judge(metric: Metric) -> bool:
    return any(isinstance(m, BuiltIn) and may_ask_judge(m) for m in leaf_metrics([metric]))


@dataclass
class _Auditor:
    """Plants faults in the first passing trial of each case, and scores them."""

    plan: Plan
    results: Sequence[Result]
    profile: AgentProfile
    seed: int
    faults: dict[str, Caught] = field(default_factory=lambda: {kind: Caught() for kind in KINDS})
    misses: list[Miss] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_complete: bool = True  # whether every passing case could be tried
    undecided: int = 0  # missed faults on which some metric gave no score
    spent: JudgeUsage | None = None

    def __post_init__(self) -> None:
        self.passing = first_trials(result for result in self.results if result.verdict == "pass")
        self.planted_faults = [
            a for r in self.passing for a in plant_faults(r, self.profile, self.seed)
        ]
        scorer = self.plan.scorer
        self.judged = {m.name for m in scorer.metrics if scorer.judge and _needs_judge(m)}
        kept = [metric for metric in scorer.metrics if metric.name not in self.judged]
        self.without_judge = replace(scorer, metrics=kept, judge=None)

    @property
    def planted(self) -> int:
        return sum(tally.planted for tally in self.faults.values())

    @property
    def caught_share(self) -> float | None:
        caught = sum(tally.caught for tally in self.faults.values())
        return caught / self.planted if self.planted else None

    def verdict(self, min_caught: float) -> RunVerdict:
        """Return "inconclusive" if cases were left out, or unscored faults would decide it."""
        share = self.caught_share
        if share is None or not self.is_complete:
            return "inconclusive"
        return verdict_between(share, share + self.undecided / self.planted, min_caught)

    def leave_out(self, warning: str) -> None:
        """Note that some cases were not tried, so that the audit cannot give a verdict."""
        self.is_complete = False
        self.warnings.append(warning)

    async def judge_estimate(self) -> JudgeUsage | None:
        if not self.judged:
            return None
        traces = [(r.case, r.trace) for r in self.passing]
        traces += [(each.result.case, each.fault.trace) for each in self.planted_faults]
        trials = [Trial(0, case, 0, trace) for case, trace in traces]
        return await estimate(replace(self.plan, trials=trials))

    async def find_misses(self, judge: RunningJudge | None) -> None:
        scorer, left_out = (self.plan.scorer, set()) if judge else (self.without_judge, self.judged)
        controls = await self._controls(scorer, judge, bool(left_out))
        planted_faults = [each for each in self.planted_faults if each.result.case_id in controls]
        changed = await _score_all(
            scorer, judge, [(a.result, a.fault.trace) for a in planted_faults]
        )
        passed = [result for result in self.results if result.verdict == "pass"]
        adviser = Adviser(self.plan, self.without_judge.metrics, passed, self.profile)
        for planted, result in zip(planted_faults, changed, strict=True):
            tally = self.faults[planted.kind]
            tally.planted += 1
            if _is_caught(result, controls[result.case_id]):
                tally.caught += 1
            else:
                tally.missed.append(result.case_id)
                self.undecided += bool(left_out) or _has_broken_metric(result)
                self.misses.append(await _miss(planted, adviser, self.profile))
        adviser.write_lines()
        if judge:
            usages = (result.judge for result in (*controls.values(), *changed) if result.judge)
            self.spent = sum(usages, JudgeUsage())
        if errors := sum(map(_has_broken_metric, changed)):
            self.warnings.append(
                f"a metric or the judge gave no answer on {count(errors, 'fault')}"
            )
        if left_out:
            names = ", ".join(sorted(left_out))
            self.warnings.append(f"left out, as they need the judge and may catch more: {names}")
        self._note_limits()

    def _note_limits(self) -> None:
        if unseen := sum(bool(result.trace.why_unseen("calls")) for result in self.passing):
            self.warnings.append(
                f"no call was changed in {count(unseen, 'case')} with unseen calls"
            )
        if by_state := sum(map(is_graded_by_state, self.passing)):
            self.warnings.append(
                f"no call was changed in {count(by_state, 'case')} graded by the final state, "
                "as a stored trace cannot tell what that would have done"
            )

    async def _controls(
        self, scorer: Scorer, judge: RunningJudge | None, lacks_judge: bool
    ) -> dict[str, Result]:
        """Score the unchanged traces again. Drop failing ones, or every fault would look caught."""
        again = await _score_all(scorer, judge, [(result, result.trace) for result in self.passing])

        def still_passes(result: Result) -> bool:
            needs_only_judge = (
                lacks_judge and result.verdict == "unscored" and not score_errors(result)
            )
            return result.verdict == "pass" or needs_only_judge

        if lost := [result.case_id for result in again if not still_passes(result)]:
            self.leave_out(
                f"{count(len(lost), 'case')} left out, as the unchanged trace does not pass again; "
                f"a metric has changed, varies or needs the judge: {some_of(lost)}"
            )
        return {result.case_id: result for result in again if still_passes(result)}


async def _miss(planted: PlantedFault, adviser: Adviser, profile: AgentProfile) -> Miss:
    result, fault = planted.result, planted.fault
    advice = await adviser.advice(planted.kind, result, fault)
    if advice and planted.kind in ("extra_call", "repeated_call") and not profile.knows_read_only:
        advice.lines.append(f"or, if {fault.calls[0].name} changes nothing, list it in `read_only`")
    steps = steps_of(with_question(result.case, fault.trace))
    return Miss(
        kind=planted.kind,
        case_id=result.case_id,
        trial=result.trial,
        change=fault.change,
        tool=fault.calls[0].name if fault.calls else None,
        advice=advice,
        turn=fault.turn,
        steps=[step.shown for step in steps if step.turn == fault.turn],
        trace=fault.trace,
    )


async def _score_all(
    scorer: Scorer, judge: RunningJudge | None, traces: Sequence[tuple[Result, Trace]]
) -> list[Result]:
    """Score each trace against its result's case."""
    if judge is None:
        return [await scorer.score(result.case, trace, None) for result, trace in traces]
    slots = asyncio.Semaphore(JUDGE_CONCURRENCY)

    async def one(result: Result, trace: Trace) -> Result:
        async with slots:
            return await scorer.score(result.case, trace, judge)

    return await asyncio.gather(*(one(*each) for each in traces))


def _has_broken_metric(result: Result) -> bool:
    """Return whether the judge or a metric failed, which says nothing of the fault."""
    unmeasured = (score for score in result.scores.values() if score.status != "scored")
    return any(METRIC_FAILED in score.details for score in unmeasured)


def _is_caught(changed: Result, unchanged: Result) -> bool:
    """Return whether the fault made the trial fail, or turned its pass into unscored."""
    if changed.verdict == "unscored":
        return unchanged.verdict == "pass" and not _has_broken_metric(changed)
    return changed.verdict == "fail"
