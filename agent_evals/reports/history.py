"""List the runs of a suite, and plot its metrics over time."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent_evals.core.errors import UsageError
from agent_evals.reports.text import badge, literal, number, print_line, shell_command
from agent_evals.runner.storage.store import RESULTS, Header, load_run, read_header

_BARS = "▁▂▃▄▅▆▇█"


@dataclass(frozen=True)
class PastRun:
    name: str
    header: Header
    partial: str | None  # why it is left out of the trend


def checked_header(folder: Path) -> Header:
    """Read a run's header, with a summary of the results that are really there."""
    header, lines = read_header(folder), 0
    if header.summary is None:
        return header
    with suppress(OSError), (folder / RESULTS).open("rb") as results:
        lines = sum(part.count(b"\n") for part in iter(partial(results.read, 1 << 20), b""))
    header.summary = header.summary_of(lines) or load_run(folder).summary
    return header


def by_suite(
    folders: Iterable[tuple[str, Path]], read: Callable[[Path], Header] = checked_header
) -> tuple[dict[str, list[PastRun]], list[str]]:
    """Group (name, folder) pairs into each suite's runs, oldest first.

    Also returns what is wrong with each run that cannot be read.
    """
    headers, damaged = [], []
    for name, folder in folders:
        try:
            headers.append((name, read(folder)))
        except UsageError as error:  # one damaged run must not hide the others
            damaged.append(str(error))
    suites: dict[str, list[PastRun]] = {}
    for name, header in sorted(headers, key=lambda run: run[1].started_at):
        earlier = suites.setdefault(header.suite["name"], [])
        earlier.append(PastRun(name, header, _why_partial(header, earlier)))
    return suites, damaged


def _why_partial(header: Header, earlier: Sequence[PastRun]) -> str | None:
    if not header.summary or header.summary.missing:
        return "unfinished"
    if header.shard:
        return "shard"
    if header.rerun_of:
        return "failed cases only"
    whole = [run.header.planned for run in earlier if not run.partial]
    # The first release did not record filters, so compare the cases with the last whole run's.
    has_fewer = header.filtered is None and whole and header.planned.keys() < whole[-1].keys()
    return "filtered" if header.filtered or has_fewer else None


def print_history(console: Console, runs: Sequence[PastRun]) -> None:
    """Print the runs and their trends. Each name has its own line, so it is never cut."""
    console.print(literal(runs[0].header.suite["name"], "bold"))
    series: dict[str, list[tuple[float | None, str]]] = {}
    for place, run in enumerate(runs):
        header, summary = run.header, run.header.summary
        facts = [
            f"{summary.passed} of {summary.total} passed" if summary else "",
            f"({run.partial})" if run.partial and summary else "",
            (header.commit or "")[:8],
        ]
        started = f"  {header.started_at[:16].replace('T', ' ')} UTC  "
        verdict = badge(summary.verdict if summary else "unfinished")
        console.print(Text.assemble(started, verdict, "  ", "  ".join(filter(None, facts))))
        print_line(console, f"    {shell_command(run.name)}", "dim")
        if summary and not run.partial:
            means = {n: (m.mean, header.metrics[n].fingerprint) for n, m in summary.metrics.items()}
            for name, point in {"pass rate": (summary.pass_rate, ""), **means}.items():
                series.setdefault(name, [(None, "")] * len(runs))[place] = point
    plots = Table.grid(padding=(0, 2), pad_edge=True)
    for name, points in series.items():
        if known := [value for value, _ in points if value is not None]:
            ends = f"{number(known[0])} to {number(known[-1])}"
            scale = f"(from {number(min(known))} to {number(max(known))})"
            plots.add_row(literal(name, "cyan"), _plot(points, known), ends, Text(scale, "dim"))
    legend = "  The trend has whole runs only. A | marks a change of the metric itself.\n"
    console.print("", plots, Text(legend, "dim"))


def _plot(points: Sequence[tuple[float | None, str]], known: list[float]) -> str:
    low, spread, line, last = min(known), max(known) - min(known), "", None
    for value, fingerprint in points:
        if value is None:
            line += "  "
            continue
        if last not in (None, fingerprint):
            line += "|"
        line += _BARS[round((value - low) / spread * 7) if spread else 3] * 2
        last = fingerprint
    return line
