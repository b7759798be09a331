"""The production monitor. Its own errors are counted and alerted, and never reach the caller."""

import json
import os
import random
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from agent_evals.adapters.protocol import Options
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, describe
from agent_evals.core.models import Strict, validated
from agent_evals.core.score import Result
from agent_evals.core.trace import Trace
from agent_evals.core.values import count, plain, shallow_copy
from agent_evals.datasets.keys import AS_METADATA, KeyMap
from agent_evals.datasets.rows import to_case
from agent_evals.judge.judge import as_judge
from agent_evals.language.pii import mask_pii
from agent_evals.metrics.implied import with_implied
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.metrics.targets import targets_of
from agent_evals.monitor.alerts import (
    Alert,
    Alerter,
    IdleMetrics,
    as_sink,
    falling_mean_alert,
    find_alerts,
    unmeasured,
)
from agent_evals.monitor.store import DEFAULT_STORE, UNMEASURED, Counts, MonitorStore, day_of
from agent_evals.monitor.work_queue import WorkQueue, with_grace
from agent_evals.runner.scorer import Scorer, check_agent_names, resolve_metrics
from agent_evals.runtime.secrets import Secrets, masked, redacting
from agent_evals.runtime.threads import run_sync
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.recorded import recorded_trace

REMEMBERED_EVENTS = 1000  # unsampled events that are remembered, in case feedback comes
FEEDBACK_QUEUE_SIZE = 100_000
DAY = 86_400

Recording = Callable[[], tuple[Case, Trace]]

_rng = random.Random()  # our own, so that a caller's seeded sequence is not disturbed

_last_id: ContextVar[str | None] = ContextVar("agent_evals_event", default=None)


def unseen_trace() -> Trace:
    trace = Trace()
    trace.note_gap("the run was not sampled, so what the agent did is not known")
    return trace


class _UnsampledRun:
    """A run that was not sampled. Only its error is kept, in case feedback comes."""

    error: str | None = None  # as text, since an exception keeps its frames alive

    def step(self) -> AbstractContextManager[None]:
        return nullcontext()

    def end(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):  # not a caller who stopped listening
            self.error = describe(error)

    def trace(self) -> Trace:
        trace = unseen_trace()
        if self.error:
            trace.status, trace.error = "error", self.error
        return trace


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_rng.seed)


class _Limits(Strict):
    sample_rate: float = Field(ge=0, le=1)
    daily_budget: int = Field(ge=0)
    queue_size: int = Field(ge=1)
    workers: int = Field(ge=1)
    window: int = Field(ge=1)


class Monitor:
    """Scores a sample of production traffic on background threads, and sends alerts.

    Each run of the agent is an event. Use the monitor in a `with` block, or call `close` at the
    end. A failure in scoring, storing or alerting never reaches the caller.

    Args:
        metrics: Metrics, functions or names to score each sampled event with.
        store: Where to keep the scores: a SQLite file or a PostgreSQL URL.
        sample_rate: The share of events to score, from 0 to 1.
        daily_budget: The most events to score in one UTC day, across all processes on the store.
        judge: A `Judge`, a model's name or a chat model, for the metrics that need one.
        alerts: Where to send each `Alert`: "log", a function, a webhook's URL, or a list of these.
        mask: Mask personal data in what is stored or alerted. Secrets are always masked.
        queue_size: How many events may wait to be scored. Any more are dropped.
        workers: How many threads score events.
        window: How many of the latest scores are compared with as many before them.
        max_drop: How much worse that mean may get before a "falling_mean" alert is sent.
        cooldown: The seconds before an alert of the same kind and subject is sent again.
        drain_timeout: The seconds that `close` waits for queued events.
    """

    def __init__(
        self,
        metrics: Iterable[Any],
        *,
        store: str | PathLike[str] = DEFAULT_STORE,
        sample_rate: float = 0.05,
        daily_budget: int = 1000,
        judge: Any = None,
        alerts: Any = "log",
        mask: bool = True,
        queue_size: int = 1000,
        workers: int = 4,
        window: int = 50,
        max_drop: float = 0.15,
        cooldown: float = 3600,
        drain_timeout: float = 60,
    ) -> None:
        given = {"sample_rate": sample_rate, "daily_budget": daily_budget, "window": window}
        self._limits = validated(_Limits, {**given, "queue_size": queue_size, "workers": workers})
        self._metrics, named = resolve_metrics(metrics, Path.cwd())[0], as_judge(judge)
        # A cached reply would quote the text that was to be masked.
        self._judge = named._for_run(cache=not mask) if named else None
        with_implied(self._metrics, (), (), self._judge)  # refuses a metric that cannot run
        targets = alerts if isinstance(alerts, list | tuple) else [alerts]
        sinks = [as_sink(target) for target in targets if target]
        self._store, self._masks = MonitorStore(store), mask
        self._max_drop, self._drain_timeout = max_drop, drain_timeout
        self._counts = Counts(self._store)
        self._alerter = Alerter(sinks, self._store, self._counts, cooldown, self._redact)
        self._fault = self._alerter.fault
        self._scoring = WorkQueue(queue_size, workers, self._fault)
        # Feedback has its own queue, so that a hung judge does not hold it up.
        self._feedback = WorkQueue(FEEDBACK_QUEUE_SIZE, 1, self._fault)
        self._targets = targets_of(leaf_metrics(self._metrics))
        self._recent: OrderedDict[str, Recording] = OrderedDict()
        self._idle = IdleMetrics(metric.name for metric in self._metrics)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def stats(self) -> dict[str, int]:
        """This process's counts: offered, sampled, scored, dropped, over_budget and errors."""
        names = ("offered", "sampled", "scored", "dropped", "over_budget", "errors")
        return {name: self._counts[name] for name in names}

    @property
    def last_id(self) -> str | None:
        """The id of the latest event in this thread or task, to pass to `feedback`."""
        return _last_id.get()

    def wrap(self, graph: Any, **options: Any) -> Any:
        """Return a copy of a graph whose runs are monitored. Serve it in place of the original.

        Args:
            graph: A compiled graph.
            **options: How to read its runs, as for `LangGraphAgent`, such as `output_key`.

        Raises:
            UsageError: `graph` is not a compiled graph, or its team lacks an `agent` that a metric
                names. Use `record` for any other agent.
        """
        from agent_evals.adapters.inspection import is_graph
        from agent_evals.adapters.interception.graph_wrapper import wrap_graph
        from agent_evals.adapters.kinds.graphs import GraphAgent
        from agent_evals.adapters.live.recorder import is_watching
        from agent_evals.monitor.recording import RunRecorder, StartObserver, StartTracker

        if not is_graph(graph):
            raise UsageError("`wrap` takes a compiled graph; offer anything else with `record`")
        agent = GraphAgent(graph, validated(Options, options))
        check_agent_names([Case(input="")], self._metrics, agent)
        starts = StartTracker(agent)

        def begin(given: Any, config: Any, context: Any) -> StartObserver | None:
            try:
                if is_watching():  # an evaluation or an outer graph already records this run
                    return None
                start, run = starts.begin(given, config, context), _UnsampledRun()
                event = self._new_event(
                    config and config.get("run_id"), lambda: (start.case(), run.trace())
                )
                if self._is_sampled():
                    watch = RunRecorder(
                        start, self._targets, lambda watch: self._enqueue(event, watch.recorded)
                    )
                    return StartObserver(starts, start, watch)
                return StartObserver(starts, start, run)
            except Exception as error:
                self._fault(error)
            return None

        starts.observe(wrapped := wrap_graph(graph, begin))
        return wrapped

    def record(self, case: Case | Mapping[str, Any]) -> str:
        """Add a finished run as an event, which may be sampled, and return the event's id.

        Args:
            case: A recorded case, such as `{"input": "Hi", "output": "Hello"}`.
        """
        given = shallow_copy(dict(case)) if isinstance(case, Mapping) else case

        def recording() -> tuple[Case, Trace]:
            keys = KeyMap(AS_METADATA)
            made = given if isinstance(given, Case) else to_case(given, "record", keys)
            return made, recorded_trace(made, ResultRules())

        event = self._new_event(None, recording)
        if self._is_sampled():
            try:  # a copy, since the caller may go on to change its lists
                given = given if isinstance(given, Case) else plain(given)
            except Exception as error:
                self._fault(error)
            self._enqueue(event, recording)
        return event

    def feedback(self, id: Any, positive: bool = False, comment: str | None = None) -> None:
        """Store a user's thumbs-down or thumbs-up, whether or not the event was sampled.

        Args:
            id: The event's id: `last_id`, what `record` returned, or the `run_id` of the call.
            positive: True for a thumbs-up.
            comment: What the user said.
        """
        event, at = str(id), time.time()
        recording = self._recent.get(event)

        def keep() -> None:
            unscored = None
            try:
                if recording:
                    case, trace = recording()
                    unscored = Result(
                        case_id=event, case=case, trace=trace, scores={}, verdict="unscored"
                    )
            finally:  # the feedback counts even if its event cannot be read
                with redacting(unscored and unscored.model_dump()):
                    text = json.dumps(self._redact(comment))
                self._store.query(
                    "INSERT INTO ae_feedback VALUES (?, ?, ?, ?)", event, at, int(positive), text
                )
            if unscored:
                self._store.add_event(at, self._stored_form(unscored), {})

        if not self._feedback.offer(keep):
            self._drop("feedback", "feedback is dropped, as the store does not keep up", event)

    def close(self) -> None:
        """Wait up to `drain_timeout` for queued events, and stop. Any left count as dropped."""
        deadline = time.monotonic() + self._drain_timeout
        if left := self._scoring.close(deadline):
            self._drop("exit", f"{count(left, 'sample')} had no score yet at exit", "", left)
        self._feedback.offer(self._counts.save)
        self._feedback.close(with_grace(deadline))
        self._alerter.close(deadline)
        self._feedback.offer(self._close_store)
        self._feedback.close(with_grace(deadline))

    def _close_store(self) -> None:
        with closing(self._store), suppress(Exception):  # a store that is down was reported
            self._counts.save()  # an alert may have failed since

    def _new_event(self, run_id: Any, recording: Recording) -> str:
        event = str(run_id) if run_id else f"e{_rng.getrandbits(96):024x}"
        _last_id.set(event)
        self._counts.add("offered")
        with self._lock:
            self._recent[event] = recording
            if len(self._recent) > REMEMBERED_EVENTS:
                self._recent.popitem(last=False)
        return event

    def _is_sampled(self) -> bool:
        return _rng.random() < self._limits.sample_rate

    def _enqueue(self, event: str, recording: Recording) -> None:
        recording = _once(recording)  # feedback on the event asks for it too, on another thread
        with self._lock:
            if event in self._recent:
                self._recent[event] = recording
        self._counts.add("sampled")
        if not self._scoring.offer(partial(self._score, event, time.time(), recording)):
            self._drop("queue", "samples are dropped, as scoring does not keep up", event)

    def _drop(self, where: str, message: str, event: str, number: int = 1) -> None:
        self._counts.add("dropped", number)
        self._alerter.report(Alert("dropped", where, message, event))

    def _score(self, event: str, at: float, recording: Recording) -> None:
        case, trace = recording()
        if not self._store.count(day_of(at), "budget", 1, self._limits.daily_budget):
            self._counts.add("over_budget")
            message = f"the budget of {self._limits.daily_budget} is spent for {day_of(at)}"
            return self._alerter.report(Alert("dropped", "daily_budget", message, event), DAY)
        scorer = Scorer.for_trace(case, trace, self._metrics, self._judge)
        result = run_sync(scorer.score(case, trace, self._judge))
        stored = self._stored_form(result.model_copy(update={"case_id": event}))
        infos = scorer.infos()
        described = {name: plain(info) for name, info in infos.items()}
        self._store.add_event(at, stored, Secrets().with_secrets_of(described).redact(described))
        self._counts.add("scored")
        for name in unmeasured(result):
            self._counts.add("errors")
            self._counts.add(UNMEASURED + name)
        redacted = Result.model_validate(stored)
        found = [*find_alerts(redacted), *self._idle.alerts(redacted)]
        for name, info in infos.items():
            latest = self._store.latest(name, info.fingerprint, 2 * self._limits.window)
            is_full = len(latest) == 2 * self._limits.window
            if is_full and (fall := falling_mean_alert(name, info, latest, self._max_drop, event)):
                found.append(fall)
        for alert in found:
            self._alerter.alert(alert)
        return self._counts.save()

    def _redact(self, data: Any) -> Any:
        """Mask secrets and personal data.

        Even a secret that is an ordinary word is masked, since stored events are not scored again.
        """
        data = plain(data)
        clean = masked(Secrets().with_secrets_of([data, self._store.place]).redact(data))
        return mask_pii(clean) if self._masks else clean

    def _stored_form(self, result: Result) -> dict[str, Any]:
        return dict(self._redact(result.model_dump()), case_id=result.case_id)


def _once(recording: Recording) -> Recording:
    """Return a recording that is made only once, since making a trace adds to its events."""
    lock, cached = threading.Lock(), cache(recording)

    def made() -> tuple[Case, Trace]:
        with lock:
            return cached()

    return made
