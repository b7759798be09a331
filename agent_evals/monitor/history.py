"""Read a monitor's stored events: as daily trends, as a run, or as new test cases."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, date, datetime
from itertools import pairwise
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

from agent_evals.analysis.tally import MetricInfo
from agent_evals.analysis.trials import failure_reasons
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.score import FEEDBACK, Result, Score, case_verdict
from agent_evals.datasets.append import Incident, as_golden
from agent_evals.monitor.monitor import unseen_trace
from agent_evals.monitor.store import DEFAULT_STORE, UNMEASURED, MonitorStore, day_of, open_store
from agent_evals.runner.settings import DEFAULT_SETTINGS
from agent_evals.runner.storage.folder import FolderWriter
from agent_evals.runner.storage.store import Header, Run, Source, new_header
from agent_evals.runtime.secrets import redacted

_WITHIN = "WHERE at >= ? AND at < ? ORDER BY at"


def trends(store: MonitorStore, since: float, until: float) -> dict[str, Any]:
    """Return each day's counts and mean scores, and the period's alerts."""

    def select(columns_from_table: str) -> list[Any]:
        return store.query(f"SELECT {columns_from_table} {_WITHIN}", since, until)

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    unmeasured: dict[str, dict[str, int]] = defaultdict(dict)
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    statement = (
        "SELECT day, name, n FROM ae_counts WHERE day >= ? AND day <= ? AND name <> 'budget'"
    )
    for day, name, number in store.query(statement, day_of(since), day_of(until - 1)):
        if name.startswith(UNMEASURED):
            unmeasured[day][name.removeprefix(UNMEASURED)] = number
        else:
            counts[day][name] = number
    for at, positive in select("at, positive FROM ae_feedback"):
        counts[day_of(at)]["thumbs_up" if positive else "thumbs_down"] += 1
    for at, name, value in select("at, name, value FROM ae_scores"):
        values[day_of(at)][name].append(value)
    alerts = select("at, key, message FROM ae_alerts")
    return {
        "days": {
            day: {
                "counts": dict(counts[day]),
                "metrics": {
                    n: {"mean": fmean(v), "scored": len(v)} for n, v in values[day].items()
                },
                "unmeasured": unmeasured[day],
            }
            for day in sorted({*counts, *values, *unmeasured})
        },
        "alerts": [
            {"day": day_of(at), "alert": json.loads(key), "message": redacted(json.loads(message))}
            for at, key, message in alerts
        ],
    }


def _outdated(score: Score | None) -> Score:
    """Replace a score from an older version of a metric: drop its value, but keep a failure."""
    if score and (score.passed is False or score.status == "error"):
        return Score.error(f"did not pass the metric as it was then: {score.reason}")
    return Score.skipped("not scored by the metric as it is now")


def last_active(store: MonitorStore) -> float | None:
    """Return a time on the last day on which anything was stored."""
    tables = ("ae_events", "ae_feedback", "ae_alerts")
    times = [store.query(f"SELECT max(at) FROM {table}")[0][0] for table in tables]
    if day := store.query("SELECT max(day) FROM ae_counts")[0][0]:
        times.append(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())
    return max(filter(None, times), default=None)


def metric_changes(store: MonitorStore, since: float, until: float) -> list[tuple[str, str]]:
    """Return (metric, day) for each time in the period that another version of a metric began."""
    statement = "SELECT name, min(at) FROM ae_scores WHERE at >= ? AND at < ?"
    starts = store.query(f"{statement} GROUP BY name, fingerprint ORDER BY 1, 2", since, until)
    return [(name, day_of(at)) for (before, _), (name, at) in pairwise(starts) if name == before]


def ceilings(store: MonitorStore, since: float, until: float) -> dict[str, float | None]:
    """Return the highest score that each of the period's metrics can give, if it has one."""
    statement = "SELECT DISTINCT metrics FROM ae_events WHERE at >= ? AND at < ?"
    used = (json.loads(metrics) for (metrics,) in store.query(statement, since, until))
    return {name: MetricInfo(**info).bounds[1] for each in used for name, info in each.items()}


def latest_times(store: MonitorStore, since: float, until: float, most: int) -> dict[str, float]:
    """Return the times of the period's latest events by id, the latest first."""
    return dict(
        store.query(f"SELECT id, at FROM ae_events {_WITHIN} DESC LIMIT ?", since, until, most)
    )


def read_period(store: MonitorStore, since: float, until: float) -> tuple[Header, list[Result]]:
    """Return the period's events as the header and results of a run, one case each."""
    infos, results = _read_events(store, _WITHIN, since, until)
    planned = {result.case_id: 1 for result in results}
    return new_header(Source("monitor"), DEFAULT_SETTINGS, infos, planned), results


def export(store: MonitorStore, since: float, until: float, out: Path) -> Run:
    """Write the period's events as a run."""
    header, results = read_period(store, since, until)
    if not results:
        raise UsageError("the store has no event in that period")
    writer = FolderWriter(header, out)
    for result in results:
        writer.add(result)
    return writer.finish()


def failures(store: MonitorStore, since: float, until: float) -> list[Result]:
    """Return the period's events that failed."""
    return [r for r in _read_events(store, _WITHIN, since, until)[1] if r.verdict == "fail"]


def _read_events(
    store: MonitorStore, condition: str, *values: Any
) -> tuple[dict[str, MetricInfo], list[Result]]:
    """Return the metrics and results of the selected events. A thumbs-down is a failed score."""
    feedback = {
        event: Score(
            passed=bool(up), reason=json.loads(comment) or f"thumbs-{'up' if up else 'down'}"
        )
        for event, up, comment in store.query(
            f"SELECT id, positive, comment FROM ae_feedback {condition}", *values
        )
    }
    infos: dict[str, MetricInfo] = {}
    results, metrics_by_event = {}, {}
    events = store.events(condition, *values)
    for event in sorted(feedback.keys() - {row[0] for row in events}):  # from before the period
        events[:0] = store.events("WHERE id = ?", event)
    for event, stored, metrics in events:
        results[event] = Result.model_validate(stored)
        metrics_by_event[event] = {name: MetricInfo(**info) for name, info in metrics.items()}
        infos |= metrics_by_event[event]
    for event in sorted(feedback.keys() - results.keys()):
        results[event] = Result(
            case_id=event, case=Case(input=""), trace=unseen_trace(), scores={}, verdict="unscored"
        )
    if feedback:
        infos[FEEDBACK] = MetricInfo(fingerprint=FEEDBACK, bounds=(0, 1))
    for index, (event, result) in enumerate(results.items()):
        event_metrics = metrics_by_event.get(event, {})
        scores = {
            name: result.scores[name]
            if name in event_metrics and event_metrics[name].fingerprint == info.fingerprint
            else _outdated(result.scores.get(name))
            for name, info in infos.items()
        }
        if feedback:
            scores[FEEDBACK] = feedback.get(event, Score.skipped("none was given"))
        case = result.case.model_copy(update={"id": event, "trial": None})
        verdict = "fail" if result.verdict == "fail" else case_verdict(case, result.trace, scores)
        results[event] = result.model_copy(
            update={"index": index, "case": case, "scores": scores, "verdict": verdict}
        )
    return infos, list(results.values())


def case_from_event(id: str, store: str | PathLike[str] = DEFAULT_STORE) -> Case:
    """Return a case that starts as a monitored run did, with personal data masked.

    It has the run's input, earlier turns, state, context and config. It is tagged `needs-review`,
    and `metadata.origin` says what went wrong.

    Args:
        id: The event's id, as an alert or `Monitor.last_id` gives it.
        store: The monitor's store: a SQLite file or a PostgreSQL URL.

    Raises:
        UsageError: The store has no such event, or does not have its input.
    """
    with closing(open_store(store)) as opened:
        return as_golden(incident_of_event(opened, id), date.today(), masking=True)


def incident_of_event(store: MonitorStore, event: str) -> Incident:
    _, results = _read_events(store, "WHERE id = ? ORDER BY at", event)
    if not results:
        raise UsageError(f"the store has no event {event!r}; only sampled and rated ones are kept")
    if incident := next(incidents(results), None):
        return incident
    raise UsageError(f"the input of the event {event!r} was not kept; only its feedback was")


def incidents(results: Iterable[Result]) -> Iterator[Incident]:
    """Yield the events whose input is known."""
    for result in results:
        if result.case.input != "" or result.trace.messages:
            failed = {"output": result.trace.output, "failed": dict(failure_reasons(result))}
            yield Incident(result.case, {"event": result.case_id, **failed})
