"""Print an audit in a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent_evals.analysis.comparison import some_of
from agent_evals.analysis.gates import percent
from agent_evals.auditing.findings import WEAKNESSES, Audit, Covered, Miss
from agent_evals.core.score import Result
from agent_evals.core.values import count
from agent_evals.reports.terminal import print_result, usage_text
from agent_evals.reports.text import badge, cli_command, literal, print_line
from agent_evals.runner.storage.store import Run

LISTED = 10


def print_audit(console: Console, found: Audit, run: Run) -> None:
    console.print("Coverage", style="bold")
    for name, covered in found.coverage:
        for text, style in _coverage_lines(name, covered):
            print_line(console, text, style)
    console.print(_fault_table(found))
    _print_advice(console, found.misses)
    weak = {label: getattr(found.weak, name) for name, label in WEAKNESSES.items()}
    if any(weak.values()):
        console.print("\nWeak cases", style="bold")
    for label, cases in weak.items():
        if names := [each if isinstance(each, str) else " and ".join(each) for each in cases]:
            print_line(console, f"  {label} ({len(names)}): {some_of(names)}")
    console.print()
    for warning in found.warnings:
        console.print(Text.assemble(("warning: ", "yellow"), literal(warning)), soft_wrap=True)
    if found.judge:
        console.print(f"The judge took {usage_text(found.judge)}.")
    elif found.judge_estimate:
        console.print(f"With --judge, it would take about {usage_text(found.judge_estimate)}.")
    console.print(_conclusion(found))
    if found.misses:
        command = cli_command("audit", run.path, f"--case={found.misses[0].case_id}")
        print_line(console, f"See the changed steps: {command}", "dim")


def _coverage_lines(name: str, found: Covered) -> Iterator[tuple[str, str]]:
    reached, known = len(found.covered), len(found.covered) + len(found.missing)
    total = f"of {known}" if not found.unknown else f"of at least {known}"
    if known or not found.unknown:
        yield f"  {name}: {reached} {total} reached, {reached - len(found.unchecked)} checked", ""
    else:
        yield f"  {name}: not known", ""
    for label, names in (("never reached", found.missing), ("never checked", found.unchecked)):
        if names:
            yield f"    {label}: {', '.join(names)}", "yellow"
    if found.unknown:
        yield f"    {found.unknown}", "dim"


def _fault_table(found: Audit) -> Table:
    table = Table("fault", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("planted", "caught", "missed"):
        table.add_column(heading, justify="right")
    for kind, tally in found.faults.items():
        missed = Text(str(len(tally.missed)), "red" if tally.missed else "")
        table.add_row(kind, str(tally.planted), str(tally.caught), missed)
    return table


def _advice_of(miss: Miss) -> tuple[str, ...]:
    return tuple(miss.advice.lines) if miss.advice else ("no line was found that catches it",)


def _print_advice(console: Console, misses: Sequence[Miss]) -> None:
    """Print the misses, grouped by their advice."""
    groups: dict[tuple[str, ...], list[Miss]] = defaultdict(list)
    for miss in misses:
        is_for_suite = miss.advice and not miss.advice.expected
        groups["" if is_for_suite else miss.case_id, *_advice_of(miss)].append(miss)
    for first, *others in sorted(groups.values(), key=len, reverse=True)[:LISTED]:
        more = f" (and {len(others)} more)" if others else ""
        missed = literal(f"{first.case_id}: {first.change}", limit=200)
        console.print(Text.assemble(("MISSED ", "bold red"), missed, more), soft_wrap=True)
        for line in _advice_of(first):
            print_line(console, f"  {line}", "cyan")
    if len(groups) > LISTED:
        console.print(f"... and {len(groups) - LISTED} more; --json and the report list them all")


def _conclusion(found: Audit) -> Text:
    planted = sum(tally.planted for tally in found.faults.values())
    text = "No fault could be planted: that takes a case that passes"
    if found.caught_share is not None:
        caught = f"{planted - len(found.misses)} of {count(planted, 'planted fault')}"
        text = f"The suite caught {caught} ({percent(found.caught_share)})"
    if found.verdict is None or found.min_caught is None:
        return Text(text, "bold")
    return Text.assemble(
        badge(found.verdict), f" {text}; the gate needs {percent(found.min_caught)}"
    )


def print_misses(console: Console, misses: Sequence[Miss], result: Result) -> None:
    """Print each changed trace of one case, with its advice."""
    for miss in misses:
        changed = result.model_copy(update={"trace": miss.trace, "scores": {}})
        print_result(console, changed, f"{miss.case_id}, though {miss.change}", full=False)
        for line in _advice_of(miss):
            print_line(console, line, "cyan")
        console.print()
