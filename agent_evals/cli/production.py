"""The commands for production: `monitor` and `export`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from agent_evals.cli.flags import AsJson, RunFolder
from agent_evals.cli.output import console, print_json, say
from agent_evals.core.errors import UsageError


def _day(help_text: str) -> Any:
    return Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=help_text)


def monitor(
    store: Annotated[
        str, Argument(help="The monitor's store: a SQLite file or a PostgreSQL URL.")
    ] = ".agent-evals/monitor.sqlite",
    since: Annotated[
        datetime | None, _day("The first day, in UTC. Default: 13 days before the last.")
    ] = None,
    until: Annotated[datetime | None, _day("The last day, in UTC. Default: today.")] = None,
    export: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Write the period's events as a run in this folder."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the daily scores and alerts of production traffic.

    It reads what `agent_evals.monitor.Monitor` stored in your application.

    Examples:
        agent-evals monitor
        agent-evals monitor --since 2026-01-01 --export production-run
    """
    from agent_evals.monitor import history
    from agent_evals.monitor.store import MonitorStore
    from agent_evals.runtime.secrets import Secrets

    opened = MonitorStore(store)
    if not opened.is_postgres and not Path(store).is_file():
        raise UsageError(f"there is no store {store}")
    last = (until or datetime.now(UTC)).replace(
        hour=0, minute=0, second=0, microsecond=0, tzinfo=UTC
    )
    first = since.replace(tzinfo=UTC) if since else last - timedelta(days=13)
    times = first.timestamp(), (last + timedelta(days=1)).timestamp()
    try:
        found = history.trends(opened, *times)
    except Exception as error:  # each driver has its own
        raise UsageError(
            Secrets().with_secrets_of(store).redact(f"cannot read the store: {error}")
        ) from None
    if as_json:
        print_json(found)
    elif not export:
        _print_trends(found)
    if export:
        summary = history.export(opened, *times, export).summary
        if not as_json:
            say(f"Wrote {summary.total} events, {summary.failed} of them failed, to {export}")


def _print_trends(found: dict[str, Any]) -> None:
    from rich import box
    from rich.table import Table

    from agent_evals.reports.text import literal

    days = found["days"]
    if not days:
        return say("The store has nothing in that period.")
    counted = ["offered", "scored", "dropped", "over_budget", "errors", "thumbs_down"]
    counted = [name for name in counted if any(name in day["counts"] for day in days.values())]
    names = list(
        dict.fromkeys(
            name for day in days.values() for name in (*day["metrics"], *day["unmeasured"])
        )
    )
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
    from agent_evals.reports.text import number

    parts = [f"{number(mean['mean'])} of {mean['scored']}"] if mean else []
    if unmeasured:
        parts.append(f"{unmeasured} unmeasured")
    return ", ".join(parts) or "-"


def export(
    folder: RunFolder,
    endpoint: Annotated[str, Option(metavar="URL", help="The collector's OTLP/HTTP traces URL.")],
) -> None:
    """Send a run's traces and scores to an OpenTelemetry collector.

    They are sent as OpenInference spans.

    Example:
        agent-evals export latest --endpoint http://localhost:6006/v1/traces
    """
    from agent_evals.adapters.otel_export import export_otlp
    from agent_evals.runner.storage.store import find_run

    run = find_run(folder)
    export_otlp(run, endpoint)
    say(f"Sent {len(run.results)} traces")
