"""Show the causes of a run's failures in a terminal, and as JSON."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from agent_evals.core.errors import first_of
from agent_evals.core.values import count
from agent_evals.diagnosis.api import causes_of, is_sampled
from agent_evals.diagnosis.findings import Cause, Finding, ForkedTrial
from agent_evals.reports.text import cli_command, literal, print_line, show_command
from agent_evals.runner.experiments import Experiment
from agent_evals.runner.storage.store import Run

CAUSES_SHOWN = 5  # at the top of a summary


def main_causes(causes: Sequence[Cause]) -> list[Cause]:
    """Return the largest causes, followed by the largest new ones among the rest."""
    new = [cause for cause in causes[CAUSES_SHOWN:] if cause.new]
    return [*causes[:CAUSES_SHOWN], *new[:CAUSES_SHOWN]]


def causes_heading(causes: Sequence[Cause], is_sample: bool) -> str:
    failed = count(sum(len(cause.cases) for cause in causes), "failed case")
    failed = f"a sample of {failed}" if is_sample else failed
    new = sum(bool(cause.new) for cause in causes)
    return f"{count(len(causes), 'cause')} of {failed}" + (f", {new} new" if new else "")


def cause_notes(cause: Cause) -> str:
    """Return the kind and place of a cause, and whether it is an opinion or proved."""
    place = f"{cause.kind} in {cause.node}" if cause.node else cause.kind
    proof = f"proved for {count(cause.proved, 'case')}" if cause.proved else ""
    return ", ".join(filter(None, [place, "the judge's opinion" * cause.opinion, proof]))


def print_causes(
    console: Console,
    run: Run,
    causes: Sequence[Cause],
    *,
    full: bool,
    forks: str | None = None,
    label: str = "",
) -> None:
    """Print the main causes, or with `full` all of them and what to change."""
    shown = causes if full else main_causes(causes)
    console.print(literal(label + causes_heading(causes, not full and is_sampled(run)), "bold"))
    width = len(count(max(2, len(causes[0].cases)), "case")) + 2

    def below(text: str, style: str = "") -> None:
        console.print(Padding(literal(text, style, 400), (0, 0, 0, width), expand=False))

    for cause in shown:
        size = Text(count(len(cause.cases), "case"), "red")
        title = literal(cause.title, "bold", 400)
        new = Text("NEW " if cause.new else "", "bold yellow")
        row = Table.grid(Column(width=width), Column(overflow="fold"))
        row.add_row(size, Text.assemble(new, title, literal(f" ({cause_notes(cause)})", "dim")))
        console.print(row)
        if cause.example != cause.title:
            below(f"In {cause.cases[0]}: {cause.example}", "" if full else "dim")
        if full:
            below(f"Cases: {', '.join(first_of(cause.cases, 10))}")
            below(f"To change: {cause.advice}")
            for finding in [each for each in cause.findings if each.unproved][:3]:
                below(f"Not proved for {finding.case_id}: {finding.unproved}", "yellow")
            for line in _commands(run, cause.findings[0], forks):
                print_line(console, " " * width + line, "dim")
            console.print()
    if not full:
        more = len(causes) - len(shown)
        rest = f"{count(more, 'more cause')}, and what to change" if more else "What to change"
        command = cli_command("diagnose", run.path)
        print_line(console, f"{rest}: {command}\n", "dim")


def _commands(run: Run, finding: Finding, forks: str | None) -> Iterator[str]:
    """Yield how to open a failed trial, and the fork in which it passed."""
    trial = ["--trial", str(finding.trial)] if finding.trial else []
    yield f"See the steps: {show_command(run.path, finding.case_id, *trial)}"
    if forks and (fork := proving_fork(finding)):
        trial = ["--trial", str(fork.trial)]
        yield f"See it pass: {show_command(Path(forks), finding.case_id, *trial)}"


def proving_fork(finding: Finding) -> ForkedTrial | None:
    """Return the last fork that no longer failed with the proved step changed."""
    changed = [f for f in finding.forks if f.role == "changed" and f.verdict != "fail"]
    return changed[-1] if finding.proved and changed else None


def summary_data(found: Run | Experiment) -> dict[str, Any]:
    """Return a summary as JSON data, with any causes first. An experiment has them by variant."""
    data = found.summary.model_dump(mode="json")
    if isinstance(found, Experiment):
        failed = {name: run for name, run in found.runs.items() if run.summary.failed}
        causes = {name: _causes_data(run) for name, run in failed.items()}
        lead: dict[str, Any] = {"causes": causes} if causes else {}
        is_sample = any(map(is_sampled, failed.values()))
    else:
        lead = {"causes": _causes_data(found)} if found.summary.failed else {}
        lead |= {"rerun_of": found.header.rerun_of} if found.header.rerun_of else {}
        is_sample = is_sampled(found)
    return lead | ({"causes_sampled": True} if is_sample else {}) | data


def _causes_data(run: Run) -> list[dict[str, Any]]:
    return [cause.model_dump(mode="json", exclude={"findings"}) for cause in causes_of(run)]
