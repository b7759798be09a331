"""The one engine: run and score each trial, and store its result as soon as it exists."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from agent_evals.core.errors import UsageError
from agent_evals.core.metric import Sample
from agent_evals.core.retries import LONGEST_BACKOFF, http_status, seconds_to_wait
from agent_evals.core.score import Result, case_verdict
from agent_evals.core.trace import Trace
from agent_evals.judge.judge import Judge
from agent_evals.lessons.delivery import Delivery
from agent_evals.lessons.lesson import Lesson
from agent_evals.metrics.scoring import score_trace
from agent_evals.runner.plan import Plan, Trial
from agent_evals.runner.store import Run
from agent_evals.runner.writer import RunWriter

OnResult = Callable[[Result], object]

_OF_CALLS = {"tool_calls", "required_tools", "forbidden_tools"}
UNWATCHED = (
    "tool calls are checked, but only the answer was seen, so it counts as making none; "
    "an agent outside LangChain has to return its `tool_calls` or `messages`"
)


async def execute(plan: Plan, writer: RunWriter, on_result: OnResult | None = None) -> Run:
    """If it is cancelled or fails, the run on disk is left summarised and can be resumed."""
    done = {(result.case_id, result.trial) for result in writer.results}
    due = [trial for trial in plan.trials if (trial.case.id, trial.number) not in done]
    queue = iter(due)
    judge = plan.judge and plan.judge._for_run()
    for earlier in (*writer.results, *writer.unfinished.values()):
        if judge and earlier.judge:
            judge._budget.add(earlier.judge)

    async def work() -> None:
        for trial in queue:
            if judge and judge._budget.stopped:
                return
            earlier = writer.unfinished.get((trial.case.id, trial.number))
            result = await evaluate_trial(
                plan, replace(trial, trace=earlier.trace) if earlier else trial, judge
            )
            if earlier and earlier.judge and result.judge:
                result.judge += earlier.judge
            writer.add(result)
            if on_result:
                on_result(result)
            await asyncio.sleep(0)  # recorded cases await nothing, and Ctrl-C must get in

    workers = [asyncio.create_task(work()) for _ in due[: plan.settings.concurrency]]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        if judge:
            writer.header.warnings += judge._notes()
        run = writer.finish()
    if judge and (stopped := judge._budget.stopped) and not stopped.by_cap:
        raise UsageError(f"the judge {stopped} (what ran is saved in {run.path}, to resume)")
    return run


async def evaluate_trial(plan: Plan, trial: Trial, judge: Judge | None) -> Result:
    judge = judge and judge._for_sample()
    case, trace = trial.case, trial.trace or await _run_agent(plan, trial)
    if not trace.watched and UNWATCHED not in trace.warnings and case.expectations() & _OF_CALLS:
        trace = trace.model_copy(update={"warnings": [*trace.warnings, UNWATCHED]})
    scores = await score_trace(Sample(case, trace, judge), plan.metrics, plan.settings.timeout)
    return Result(
        case_id=case.id,
        trial=trial.number,
        index=trial.index,
        case=case,
        trace=trace,
        scores=scores,
        verdict=case_verdict(case, trace, scores),
        judge=judge._usage if judge else None,
        unfinished=bool(judge and judge._budget.stopped)
        and any(score.status == "error" for score in scores.values()),
    )


async def _run_agent(plan: Plan, trial: Trial) -> Trace:
    assert plan.agent
    settings = plan.settings
    lost: list[Trace] = []
    while True:
        if plan.on_attempt:
            plan.on_attempt()
        with _delivering(plan.lessons) as delivery:
            attempt = await plan.agent._run(trial.case, settings.timeout, settings.reading())
        wait = seconds_to_wait(attempt.provider_error, len(lost))
        if wait is None or len(lost) == settings.retries:
            break
        lost.append(attempt.trace)
        await asyncio.sleep(min(wait, LONGEST_BACKOFF))
    for trace in lost:
        calls = ", ".join(call.name for call in trace.tool_calls) or "no tool"
        attempt.trace.warnings.append(f"run again after {trace.error}; that attempt called {calls}")
    trace, error = attempt.trace, attempt.provider_error
    trace.outage = wait is not None or bool(error and http_status(error) in (401, 402, 403, 429))
    if plan.lessons:
        trace.got_lessons = delivery.received
        trace.warnings += ["no model or node received the lessons"] * (not delivery.received)
    return trace


@contextmanager
def _delivering(lessons: list[Lesson] | None) -> Iterator[Delivery]:
    delivery = Delivery(lessons or [], evaluated=True)
    if lessons:
        from agent_evals.lessons.hook import install

        install()
    with nullcontext() if lessons is None else delivery.step():
        yield delivery
