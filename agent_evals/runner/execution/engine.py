"""Run and score each trial of a plan, and store each result as soon as it exists."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from agent_evals.adapters.interception.background import claim_context
from agent_evals.adapters.stage import Fixture, Stage
from agent_evals.core.errors import UsageError
from agent_evals.core.score import CaseVerdict, Result, Score, breaks_prohibition
from agent_evals.core.trace import Trace
from agent_evals.core.usage import JudgeUsage
from agent_evals.files.disk import DISK_FULL
from agent_evals.judge.judge import RunningJudge
from agent_evals.metrics.gaps import is_masked
from agent_evals.runner.execution.attempts import Cluster, run_agent
from agent_evals.runner.execution.writer import RunWriter
from agent_evals.runner.planning.plan import Plan, Trial
from agent_evals.runner.storage.store import Run
from agent_evals.runtime.threads import (
    Blocking,
    call,
    on_shared_loop,
    receive_ctrl_c,
    track_blocking,
)
from agent_evals.traces.recorded import recorded_trace

OnResult = Callable[[Result], object]

MAX_START_GAP = 0.0015  # seconds; about what it takes to score and store a trial
BLOCKED = (
    "async code blocked the event loop, so the trace was lost; "
    "look for a sync call, such as time.sleep or requests.get, inside an `async def`"
)
HELD_UP = "other code blocked the event loop, so this trial was cut short; resume the run"
NEVER_STARTED = "async code blocked the event loop twice before the agent was called"
INTERRUPTED = "it failed as the run was being interrupted; resume the run"
SIGNAL_SECONDS = 1  # the longest delay from a signal to the cancellation of the workers
GRACE_SECONDS = 3  # how long after the timeout a blocked event loop is abandoned


async def execute(plan: Plan, writer: RunWriter, on_result: OnResult | None = None) -> Run:
    """Run a plan's trials. After a failure or a cancellation, the stored run can be resumed."""
    workers = _Workers(plan, writer, on_result)
    judge, streams = workers.judge, (sys.stdout, sys.stderr)
    try:
        if plan.agent and plan.settings.executor == "ray":
            workers.cluster = await call(Cluster, plan)
        while not await on_shared_loop(workers.run(), workers.are_stuck):
            workers.time_out()
        await receive_ctrl_c()  # a Ctrl-C may be what ended the last trials
    except asyncio.CancelledError:
        workers.unscore_recent_errors()
        raise
    finally:
        workers.in_progress = {}  # whatever still runs may no longer store a result
        sys.stdout, sys.stderr = streams  # redirections that overlap restore the wrong stream
        if workers.cluster:
            workers.cluster.close()
        notes = judge._session.notes() if judge else []
        notes += [note for fixture in plan.fixtures for note in fixture.finish()]
        writer.header.warnings = list(dict.fromkeys([*writer.header.warnings, *notes]))
        run = writer.finish()
    _raise_if_unusable("the judge", judge, run)
    _raise_if_unusable("the user's model", workers.user, run)
    return run


class _StartPacer:
    """Spaces out the starts of trials.

    Trials that start at once end at once, and each then waits while all the others are scored.
    """

    def __init__(self, concurrency: int) -> None:
        self._concurrency, self._next = concurrency, 0.0
        self.fit(0.2)

    def fit(self, latency: float) -> None:
        """Set the gap so that trials can start twice as often as they end."""
        self._gap = min(MAX_START_GAP, latency / self._concurrency / 2)

    async def wait(self) -> None:
        now = time.monotonic()
        start = max(self._next, now)
        self._next = start + self._gap
        if start - now > MAX_START_GAP / 2:
            await asyncio.sleep(start - now)


class _Workers:
    """Tasks that take the pending trials from one queue, up to `concurrency` at a time."""

    def __init__(self, plan: Plan, writer: RunWriter, on_result: OnResult | None) -> None:
        self.plan, self.writer, self.on_result = plan, writer, on_result
        self.queue: Iterator[Trial] = filter(writer.is_due, plan.trials)
        self.judge, self.user = _start_models(plan, writer)
        self.cluster: Cluster | None = None
        self.pacer = _StartPacer(plan.settings.concurrency)
        self.in_progress: dict[int, Trial] = {}  # by index; with its trace, once the agent is done
        self.started: dict[int, Blocking] = {}  # by index; the trials whose agent has been called
        self.requeued: set[int] = set()
        self.recent_errors: list[tuple[float, Result]] = []  # with the time when each was stored
        self.cancelled_at: float | None = None

    async def run(self) -> None:
        if not self.plan.agent or self.cluster:
            return await self._run_tasks()
        from agent_evals.adapters.interception.bypasses import hold_patches  # it loads LangChain

        with hold_patches():
            return await self._run_tasks()

    async def _run_tasks(self) -> None:
        size = min(self.plan.settings.concurrency, sum(self.plan.planned.values()))
        tasks = [asyncio.create_task(self._work(self.in_progress)) for _ in range(size)]
        try:
            await asyncio.gather(*tasks)
        except asyncio.CancelledError:
            self.cancelled_at = time.monotonic()
            raise
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self, in_progress: dict[int, Trial]) -> None:
        """Run trials until the queue is empty, or until the run has replaced `in_progress`."""
        budgets = [model._session.budget for model in (self.judge, self.user) if model]
        done = 0
        while in_progress is self.in_progress and (trial := next(self.queue, None)):
            if budgets and any(budget.stopped for budget in budgets):
                return
            in_progress[trial.index] = trial
            result = await self._complete(trial, in_progress)
            del in_progress[trial.index]
            if in_progress is self.in_progress:
                self.started.pop(trial.index, None)
                self._store(result)
            if (done := done + 1) % 16 == 0:  # recorded cases await nothing, and Ctrl-C must get in
                await asyncio.sleep(0)

    async def _complete(self, trial: Trial, in_progress: dict[int, Trial]) -> Result:
        """Run and score a trial. An unfinished earlier result supplies its trace and its cost."""
        blocking = track_blocking()
        earlier = self.writer.unfinished.get((trial.case.id, trial.number))
        # Reuse the earlier trace, unless a fault or an outage cut it short, or it was masked.
        # A mask may hide something that the case prohibits.
        was_whole = earlier and not (earlier.trace.fault or earlier.trace.outage)
        if earlier and was_whole and not is_masked(earlier.trace):
            trial = replace(trial, trace=earlier.trace)
        elif trial.trace is None and self.cluster:
            trial = replace(trial, trace=await self.cluster.run(trial.case, trial.number))
        elif trial.trace is None and self.plan.agent:
            await self.pacer.wait()
            start = _StartHook(partial(self.started.update, {trial.index: blocking}))
            trial = replace(trial, trace=(trace := await _trace_of(self.plan, trial, start)))
            self.pacer.fit(trace.latency or 0)
        in_progress[trial.index] = trial
        result = await evaluate_trial(self.plan, trial, self.judge)
        if earlier and earlier.judge and result.judge:
            result.judge += earlier.judge
        if earlier and trial.trace is not earlier.trace and (spent := earlier.trace.user_usage):
            result.trace.user_usage = spent + (result.trace.user_usage or JudgeUsage())
        is_user_stopped = self.user and self.user._session.budget.stopped
        if result.trace.fault and (is_user_stopped or result.trace.fault == DISK_FULL):
            result.unfinished = True
        if self.plan.agent and result.trace.outage and result.verdict == "unscored":
            result.unfinished = True
        return result

    def _store(self, result: Result) -> None:
        self.writer.add(result)
        if self.plan.agent and _failed_on_an_error(result):
            self.recent_errors = [*self._errors_before(now := time.monotonic()), (now, result)]
        if self.on_result:
            self.on_result(result)

    def _errors_before(self, moment: float) -> list[tuple[float, Result]]:
        return [each for each in self.recent_errors if moment - each[0] < SIGNAL_SECONDS]

    def unscore_recent_errors(self) -> None:
        """Mark as unscored the trials that crashed just before the run was interrupted.

        Ctrl-C also ends the agent's child processes, and the resulting crash may be stored first.
        """
        self.in_progress = {}
        for _, result in self._errors_before(self.cancelled_at or time.monotonic()):
            trace = result.trace.model_copy(update={"fault": INTERRUPTED})
            scores = dict.fromkeys(result.scores, Score.error(f"not measured: {INTERRUPTED}"))
            changes = {"trace": trace, "scores": scores, "verdict": "unscored", "unfinished": True}
            self.writer.add(result.model_copy(update=changes))

    def are_stuck(self, blocked_for: float) -> bool:
        """Return whether the event loop has been blocked for longer than the timeout."""
        timeout = self.plan.settings.timeout
        if (
            not (timeout and self.plan.agent)
            or self.cluster
            or blocked_for < timeout + GRACE_SECONDS
        ):
            return False
        return any(trial.trace is None for trial in list(self.in_progress.values()))

    def time_out(self) -> None:
        """Fail the trial that blocks the loop. Requeue the trials whose agent is not running."""
        stuck, self.in_progress = list(self.in_progress.values()), {}
        again, now = [], time.monotonic()
        seen = {i: own.until for i, own in self.started.items() if now - own.until < 1}
        blocker = max(seen, key=seen.__getitem__, default=None)
        for trial in stuck:
            if trial.trace is None and trial.index == blocker:
                self._store(_blocked(self.plan, trial))
            elif trial.trace is None and trial.index in self.started:
                self._store(_faulted(self.plan, trial, HELD_UP))
            elif trial.trace is None and trial.index in self.requeued:
                self._store(_faulted(self.plan, trial, NEVER_STARTED))
            else:
                again.append(trial)
                self.requeued.add(trial.index)
        self.queue = chain(again, self.queue)


@dataclass
class _StartHook(Fixture):
    """A last fixture, which calls back when set-up is done and the agent is about to run."""

    callback: Callable[[], object]

    async def set_up(self, stage: Stage) -> None:
        self.callback()


def _failed_on_an_error(result: Result) -> bool:
    """Return whether the trial failed with an exception, and broke no prohibition."""
    if result.verdict != "fail" or any(map(breaks_prohibition, result.scores.values())):
        return False
    return "error" in (result.trace.status, *(each.status for each in result.trace.tool_calls))


def _faulted(plan: Plan, trial: Trial, fault: str) -> Result:
    """Return the result of a trial that was stopped through no fault of the agent."""
    result = _unmeasured(plan, trial, Trace(fault=fault), fault, "unscored")
    result.unfinished = fault == HELD_UP
    return result


def _blocked(plan: Plan, trial: Trial) -> Result:
    error = f"no answer within {plan.settings.timeout:g} s: {BLOCKED}"
    trace = Trace(status="timeout", error=error)
    trace.note_gap(BLOCKED)
    verdict: CaseVerdict = "unscored" if trial.case.expected.status == "timeout" else "fail"
    return _unmeasured(plan, trial, trace, "the run ended with status timeout", verdict)


def _unmeasured(plan: Plan, trial: Trial, trace: Trace, why: str, verdict: CaseVerdict) -> Result:
    scores = {metric.name: Score.error(f"not measured: {why}") for metric in plan.scorer.metrics}
    return Result(
        case_id=trial.case.id,
        trial=trial.number,
        index=trial.index,
        case=trial.case,
        trace=trace,
        scores=scores,
        verdict=verdict,
    )


def _start_models(plan: Plan, writer: RunWriter) -> tuple[RunningJudge | None, RunningJudge | None]:
    """Start the judge and the user's model, and charge each with what the run has spent."""
    judge = plan.scorer.judge._for_run() if plan.scorer.judge else None
    user = plan.user_model.start(judge) if plan.user_model else None
    if judge and not plan.is_continuation:
        judge._session.budget.add(writer.spent)
    if user and not plan.is_continuation:
        user._session.budget.add(writer.spent_on_user)
    return judge, user


def _raise_if_unusable(name: str, model: RunningJudge | None, run: Run) -> None:
    if model and (stopped := model._session.budget.stopped) and not stopped.by_cap:
        raise UsageError(f"{name} {stopped} (what ran is saved in {run.path}, to resume)")


async def evaluate_trial(plan: Plan, trial: Trial, judge: RunningJudge | None) -> Result:
    claim_context()
    trace = trial.trace or await _trace_of(plan, trial)
    result = await plan.scorer.score(trial.case, trace, judge, trial.before_masking)
    result.trial, result.index = trial.number, trial.index
    return result


async def _trace_of(plan: Plan, trial: Trial, *more: Fixture) -> Trace:
    if plan.agent is None:
        return recorded_trace(trial.case, plan.settings.result_rules())
    return await run_agent(
        plan.agent,
        trial.case,
        trial.number,
        plan.settings,
        [*plan.fixtures, *more],
        plan.lesson_setup,
        plan.on_attempt,
    )
