"""Find what is worth an alert, and send each alert once in a cooldown."""

import itertools
import json
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from html import escape
from statistics import fmean
from typing import Any, Literal
from urllib.request import Request, urlopen

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from agent_evals.analysis.gates import allowance
from agent_evals.analysis.tally import MetricInfo
from agent_evals.core.errors import UsageError, describe
from agent_evals.core.metric import Sample
from agent_evals.core.score import Result, failed_scores
from agent_evals.core.values import clip
from agent_evals.metrics.behaviour.loops import LoopFree
from agent_evals.metrics.behaviour.members import UNSEEN_AGENTS
from agent_evals.monitor.store import Counts, MonitorStore
from agent_evals.monitor.work_queue import WorkQueue, with_grace
from agent_evals.runtime.threads import call, run_sync

IDLE_AFTER = 50
WEBHOOK_SECONDS = 5

log = logging.getLogger("agent_evals.monitor")

AgentAlertKind = Literal["low_score", "tool_error", "loop", "falling_mean", "run_error"]
MonitorAlertKind = Literal["unmeasured", "dropped", "monitor_fault"]
Kind = AgentAlertKind | MonitorAlertKind

QUEUE_SIZE = 1000


@dataclass(frozen=True)
class Alert:
    """A problem that a `Monitor` reports. Those with the same kind and subject are duplicates.

    Attributes:
        kind: The kind of problem, such as "low_score", "tool_error" or "falling_mean".
        subject: What it is about, such as a metric or a tool. It may be empty.
        message: What happened, in words.
        event_id: The id of the run of the agent that caused it.
    """

    kind: Kind
    subject: str
    message: str
    event_id: str


Sink = Callable[[Alert], object]


def find_alerts(result: Result) -> Iterator[Alert]:
    trace, event = result.trace, result.case_id
    for name, score in failed_scores(result).items():
        if name != "loop_free":
            detail = clip(score.reason, 300)
            yield Alert("low_score", name, f"{name} is {score.value:.3g}: {detail}", event)
    for tool_call in trace.tool_calls:
        if tool_call.status in ("error", "invalid"):
            detail = clip(tool_call.result or "", 300)
            yield Alert("tool_error", tool_call.name, f"{tool_call.name} failed: {detail}", event)
    loop = result.scores.get("loop_free") or LoopFree().score(Sample(result.case, trace))
    if loop.value == 0:
        yield Alert("loop", "", clip(loop.reason, 300), event)
    is_reported_as_loop = trace.status == "step_limit" and loop.value == 0
    if trace.status in ("error", "timeout", "step_limit") and not is_reported_as_loop:
        detail = clip(trace.error or trace.status, 300)
        yield Alert("run_error", "", f"the agent failed: {detail}", event)
    for name in unmeasured(result):
        detail = clip(result.scores[name].reason, 300)
        yield Alert("unmeasured", name, f"{name} was not measured: {detail}", event)


def unmeasured(result: Result) -> list[str]:
    """Return the metrics that failed to score a run that ended normally."""
    failed = [name for name, score in result.scores.items() if score.status == "error"]
    return failed if result.trace.status == "ok" else []


class IdleMetrics:
    """Notices a listed metric that skips every event, as `cost` does when it knows no price."""

    def __init__(self, names: Iterable[str]) -> None:
        self._skips = dict.fromkeys(names, 0)  # skipped events, for each metric that never scored
        self._lock = threading.Lock()

    def alerts(self, result: Result) -> list[Alert]:
        found = []
        with self._lock:
            for name, score in result.scores.items():
                unseen = score.details.get(UNSEEN_AGENTS)
                if score.status == "scored" and not unseen:
                    self._skips.pop(name, None)
                elif score.status != "error" and name in self._skips:
                    self._skips[name] += 1
                    if self._skips[name] == IDLE_AFTER:
                        why = f"no agent was called {unseen[0]!r}" if unseen else score.reason
                        message = f"{name} skipped its first {IDLE_AFTER} events: {why}"
                        found.append(Alert("unmeasured", name, clip(message, 300), result.case_id))
        return found


def falling_mean_alert(
    name: str, info: MetricInfo, latest: Sequence[float], drop: float, event: str
) -> Alert | None:
    """Return an alert if the newer half of `latest` is worse than the older by over `drop`."""
    half = len(latest) // 2
    now, before = fmean(latest[:half]), fmean(latest[half:])
    loss = before - now if info.direction == "higher" else now - before
    if loss <= allowance(drop, latest[half:], info):
        return None
    message = f"the mean of {name} went from {before:.3g} to {now:.3g} over {len(latest)} events"
    return Alert("falling_mean", name, message, event)


def as_sink(target: Any) -> Sink:
    if callable(target):
        return lambda alert: run_sync(call(target, alert))
    if target == "log":
        return lambda alert: log.warning(
            "%s in event %r: %r", alert.kind, alert.event_id, alert.message
        )
    if isinstance(target, str) and target.startswith(("http://", "https://")):
        return lambda alert: _post(target, alert)
    raise UsageError(f"an alert goes to a function, 'log' or a webhook's URL, got {target!r:.40}")


def _post(url: str, alert: Alert) -> None:
    """Post the alert to a webhook. `text` is escaped, as chat services take <...> for a link."""
    body = {**asdict(alert), "text": escape(f"{alert.kind}: {alert.message}", quote=False)}
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    Retrying(  # retry now, since the cooldown keeps later events from sending this alert
        retry=retry_if_exception_type(OSError),
        wait=wait_exponential(0.5, exp_base=4),
        stop=stop_after_attempt(3),
        reraise=True,
    )(urlopen, request, timeout=WEBHOOK_SECONDS).close()


class Alerter:
    """Sends alerts on background threads. `redact` masks secrets and personal data in a text."""

    def __init__(
        self,
        sinks: list[Sink],
        store: MonitorStore,
        counts: Counts,
        cooldown: float,
        redact: Callable[[str], str],
    ) -> None:
        self._sinks, self._store, self._counts = sinks, store, counts
        self._cooldown, self._redact = cooldown, redact
        # An error in these queues is only logged, since an alert about it would fail the same way.
        self._reporting = WorkQueue(QUEUE_SIZE, 1, self._log)
        self._sending = WorkQueue(QUEUE_SIZE, 1, self._log)
        self._quiet_until: dict[tuple[str, str], float] = {}
        self._faults = itertools.count(1)
        self._lock = threading.Lock()

    def alert(self, alert: Alert, cooldown: float = 0) -> None:
        """Send the alert, unless the store shows that some process sent it recently."""
        key = f"{alert.kind} {alert.subject}".strip()
        if self._store.claim_alert(key, time.time(), alert.message, max(cooldown, self._cooldown)):
            self._send(alert)

    def report(self, alert: Alert, cooldown: float = 0) -> None:
        """Send an alert without blocking or raising, even while the store is down."""
        key, now = (alert.kind, alert.subject), time.monotonic()
        with self._lock:
            if now < self._quiet_until.get(key, now):
                return
            self._quiet_until[key] = now + max(cooldown, self._cooldown, 1)

        def send() -> None:
            redacted = replace(alert, message=clip(self._redact(alert.message), 300))
            try:
                self._counts.save()
                self.alert(redacted, cooldown)
            except Exception:
                self._send(redacted)

        self._reporting.offer(send)

    def fault(self, error: BaseException) -> None:
        self._log(error)
        self.report(Alert("monitor_fault", type(error).__name__, describe(error), ""))

    def close(self, deadline: float) -> None:
        for queue in (self._reporting, self._sending):
            queue.close(with_grace(deadline))

    def _send(self, alert: Alert) -> None:
        for sink in self._sinks:
            if not self._sending.offer(partial(sink, alert)):
                self._log(RuntimeError(f"a {alert.kind} alert is lost, as too many are waiting"))

    def _log(self, error: BaseException) -> None:
        self._counts.add("errors")
        if (number := next(self._faults)).bit_count() == 1:  # the 1st, 2nd, 4th and so on
            log.error("fault %d in the monitor: %r", number, self._redact(describe(error)))
