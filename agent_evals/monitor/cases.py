"""Make cases from a monitor's events."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import date
from os import PathLike

from agent_evals.analysis.trials import failure_reasons
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.datasets.append import Incident, as_golden
from agent_evals.monitor.history import read_event
from agent_evals.monitor.store import DEFAULT_STORE, MonitorStore, open_store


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
    for incident in incidents([read_event(store, event)]):
        return incident
    raise UsageError(f"the input of the event {event!r} was not kept; only its feedback was")


def incidents(results: Iterable[Result]) -> Iterator[Incident]:
    """Yield the events whose input is known."""
    for result in results:
        if result.case.input != "" or result.trace.messages:
            failed = {"output": result.trace.output, "failed": dict(failure_reasons(result))}
            yield Incident(result.case, {"event": result.case_id, **failed})
