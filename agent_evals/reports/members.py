"""The members of a team as tables for a terminal."""

from collections import defaultdict
from collections.abc import Mapping

from rich.table import Table

from agent_evals.analysis.members import MemberSummary
from agent_evals.core.members import TOP, Member
from agent_evals.core.trace import Trace
from agent_evals.reports.text import figure_table, literal

_FIGURES = ("steps", "tokens", "cost", "seconds")
_DEEPEST = 8  # levels that are indented


def member_totals(members: Mapping[str, MemberSummary]) -> Table:
    """Return a row for each member, over all trials."""
    table = figure_table("agent", "runs", *_FIGURES)
    for name, member in members.items():
        table.add_row(literal(name), f"{member.runs:,}", *_figures(member))
    return table


def member_tree(trace: Trace, limit: int | None) -> Table:
    """Return a row for each run of a member, below its parent, with its task and its result."""
    table = figure_table("agent", *_FIGURES)
    table.add_column("task", overflow="fold")
    inside: dict[int | None, list[Member]] = defaultdict(list)
    for member in trace.members:
        inside[member.parent].append(member)
    names = {member.id: member.name or trace.top_name or TOP for member in trace.members}
    waiting = [(trace.members[0], 0)]
    while waiting:
        member, depth = waiting.pop()
        waiting += [(each, depth + 1) for each in reversed(inside[member.id])]
        facts = {
            "from": None if member.sender is None else names.get(member.sender),
            "asked": member.asked,
            "returned": member.returned,
            "error": member.error,
        }
        task = literal("")
        for label, text in facts.items():
            if text:
                task.append(f"{chr(10) if task else ''}{label}: ", "dim")
                task.append(literal(text, limit=limit))
        name = literal("  " * min(depth, _DEEPEST)) + literal(names[member.id])
        table.add_row(name, *_figures(member), task)
    return table


def _figures(member: Member | MemberSummary) -> list[str]:
    usage = member.usage
    return [
        f"{member.steps:,}",
        "-" if usage.unreported_calls else f"{usage.total_tokens or 0:,}",
        "-" if member.cost is None else f"${member.cost:.4f}",
        "-" if member.seconds is None else f"{member.seconds:.2f}",
    ]
