"""The commands for production: `monitor` and `export`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from rich import box
from rich.table import Table
from typer import Argument, Option

from agent_evals.cli.flags import AsJson, RunFolder
from agent_evals.cli.output import console, print_json, say
from agent_evals.core.errors import UsageError
from agent_evals.reports.text import literal, number

Day = Annotated[datetime | None, Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD")]


def monitor(
    store: Annotated[str, Argument()] = ".agent-evals/monitor.sqlite",
    since: Day = None,
    until: Day = None,
    export: Annotated[Path | None, Option(metavar="FOLDER")] = None,
    add: Annotated[Path | None, Option(metavar="FILE")] = None,
    ids: Annotated[list[str] | None, Option("--id", metavar="ID")] = None,
    report: Annotated[Path | None, Option(metavar="FILE")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the daily scores and alerts of production traffic.

    It reads what `agent_evals.monitor.Monitor` stored in your application.
    `agent-evals view` shows the same on a page, with causes and conversations.

    Examples:
        agent-evals monitor
        agent-evals monitor --since 2026-01-01 --export production-run
        agent-evals monitor --add cases.jsonl

    Args:
        store: The monitor's store: a SQLite file or a PostgreSQL URL.
        since: The first day, in UTC. Default: 13 days before the last.
        until: The last day, in UTC. Default: today.
        export: Write the period's events as a run in this folder.
        add: Add the period's failed events to this file of cases.
        ids: Add only this event, even if it passed. Repeatable.
        report: Write the period's page as an HTML file that works offline.
    """
    from agent_evals.cli.dataset import add_incidents
    from agent_evals.monitor import history
    from agent_evals.monitor.store import open_store

    if (ids and not add) or (add and as_json):
        raise UsageError("--id goes with --add, and --json does not")
    opened = open_store(store)
    last = (until or datetime.now(UTC)).replace(
        hour=0, minute=0, second=0, microsecond=0, tzinfo=UTC
    )
    first = since.replace(tzinfo=UTC) if since else last - timedelta(days=13)
    times = first.timestamp(), (last + timedelta(days=1)).timestamp()
    if as_json:
        print_json(history.trends(opened, *times))
    elif add and ids:
        add_incidents(add, [history.incident_of_event(opened, event) for event in ids])
    elif add:
        add_incidents(add, history.incidents(history.failures(opened, *times)))
    elif not (export or report):
        _print_trends(history.trends(opened, *times))
    if report:
        _write_report(store, times, report)
        if not as_json:
            say(f"Wrote {report}")
    if export:
        summary = history.export(opened, *times, export).summary
        if not as_json:
            say(f"Wrote {summary.total} events, {summary.failed} of them failed, to {export}")


def _write_report(store: str, period: tuple[float, float], file: Path) -> None:
    from agent_evals.files.disk import write_output
    from agent_evals.reports.formats import REPORT
    from agent_evals.web.production import Production

    write_output(file, Production(store).page(period).encode(), REPORT)


def _print_trends(found: dict[str, Any]) -> None:
    days = found["days"]
    if not days:
        return say("The store has nothing in that period.")
    counted = ["offered", "scored", "dropped", "over_budget", "errors", "thumbs_down"]
    counted = [name for name in counted if any(name in day["counts"] for day in days.values())]
    names = dict.fromkeys(n for day in days.values() for n in (*day["metrics"], *day["unmeasured"]))
    table = Table("day (UTC)", box=box.SIMPLE_HEAD)
    for heading in (*counted, *names):
        table.add_column(literal(heading), justify="right")
    for date, day in days.items():
        shown = (_cell(day["metrics"].get(name), day["unmeasured"].get(name)) for name in names)
        table.add_row(date, *(str(day["counts"].get(name, 0)) for name in counted), *shown)
    console().print(table)
    for alert in found["alerts"]:
        say(f"{alert['day']} {alert['alert']}: {alert['message']}", "yellow")
    return None


def _cell(mean: dict[str, Any] | None, unmeasured: int | None) -> str:
    parts = [f"{number(mean['mean'])} of {mean['scored']}"] if mean else []
    if unmeasured:
        parts.append(f"{unmeasured} unmeasured")
    return ", ".join(parts) or "-"


def export(folder: RunFolder, endpoint: Annotated[str, Option(metavar="URL")]) -> None:
    """Send a run's traces and scores to an OpenTelemetry collector.

    They are sent as OpenInference spans.

    Example:
        agent-evals export latest --endpoint http://localhost:6006/v1/traces

    Args:
        endpoint: The collector's OTLP/HTTP traces URL.
    """
    from agent_evals.adapters.otel_export import export_otlp
    from agent_evals.runner.storage.store import find_run

    run = find_run(folder)
    export_otlp(run, endpoint)
    say(f"Sent {len(run.results)} traces")
