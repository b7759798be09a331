"""Print a run, one trial or a comparison in a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent_evals.analysis.comparison import Comparison
from agent_evals.analysis.summary import Summary
from agent_evals.analysis.tally import MemberSummary
from agent_evals.analysis.trials import failure_reasons
from agent_evals.core.members import TOP, Member
from agent_evals.core.score import Result, failed_scores
from agent_evals.core.trace import Message, ToolCall, Trace
from agent_evals.core.usage import JudgeUsage
from agent_evals.core.values import count, signature
from agent_evals.diagnosis.api import causes_of, suspects_of
from agent_evals.reports.causes import print_causes
from agent_evals.reports.text import (
    badge,
    change,
    cli_command,
    figure_table,
    literal,
    number,
    print_line,
    shell_command,
    show_command,
    span,
)
from agent_evals.reports.trials import (
    call_notes,
    outcome_of,
    pause_text,
    reason_of,
    replay_and_lessons,
    speaker_of,
    timeline,
    trace_warnings,
    why_it_ended,
    with_question,
)
from agent_evals.reports.turns import right_calls
from agent_evals.runner.storage.results import unpassed
from agent_evals.runner.storage.store import Run

LISTED = 20

_FIGURES = ("steps", "tokens", "cost", "seconds")
_MAX_INDENT = 8  # levels that are indented


def trial_name(result: Result, run: Run) -> str:
    repeated = run.header.planned.get(result.case_id, 1) > 1
    return f"{result.case_id} (trial {result.trial})" if repeated else result.case_id


def print_run(console: Console, run: Run, listed: int | None = LISTED) -> None:
    summary = run.summary
    if causes := causes_of(run):
        print_causes(console, run, causes, full=False)
    first = None
    for result in islice(unpassed(run.results), listed):
        first = first or result
        console.print(
            Text.assemble(badge(result.verdict), " ", literal(trial_name(result, run), "bold", 200))
        )
        grid = Table.grid(padding=(0, 2), pad_edge=True)
        grid.add_column(style="cyan", no_wrap=True)
        grid.add_column(overflow="fold")
        for source, reason in failure_reasons(result):
            grid.add_row(literal(source), literal(reason, limit=600))
        console.print(grid)
    if listed and (more := len(run.results) - summary.passed - listed) > 0:
        console.print(f"... and {more} more; `agent-evals show RUN` lists them all")
    if summary.metrics:
        console.print(_metric_table(summary))
    if summary.members:
        console.print(_member_totals(summary.members))
    for warning in summary.warnings:
        console.print(Text.assemble(("warning: ", "yellow"), literal(warning, limit=400)))
    _print_totals(console, run)
    print_gates(console, summary)
    print_line(console, f"\nRun saved in {shell_command(run.path)}", "dim")
    if first:
        print_line(console, f"See the steps: {show_command(run.path, first.case_id)}", "dim")
    print_line(console, f"Open the report: {cli_command('report', run.path, '--open')}", "dim")


def print_gates(console: Console, summary: Summary) -> None:
    for gate in summary.gates:
        line = Text.assemble(badge(gate.verdict), " ", literal(f"{gate.name}: {gate.reason}"))
        console.print(line, soft_wrap=True)
    if len(summary.gates) > 1:
        console.print(Text.assemble("Verdict: ", badge(summary.verdict)))


def _metric_table(summary: Summary) -> Table:
    table = figure_table("metric", "mean", "95% interval", "scored", "failed", "skipped", "errors")
    for name, metric in summary.metrics.items():
        errors = metric.errors - summary.missing
        table.add_row(
            literal(f"{name} ({metric.engine})" if metric.engine else name),
            number(metric.mean),
            span(metric.low, metric.high),
            str(metric.scored),
            Text(str(metric.failed), "red" if metric.failed else ""),
            str(metric.skipped),
            Text(str(errors), "yellow" if errors else ""),
        )
    return table


def totals(run: Run) -> str:
    summary, cases = run.summary, len(run.header.planned)
    size = count(cases, "case") + (f", {summary.total} trials" if summary.total != cases else "")
    unscored = summary.unscored - summary.missing
    note = f". Unfinished: {summary.missing} not run" if summary.missing else ""
    if run.header.rerun_of:
        note += ". This is a part of the suite: the cases that did not pass before"
    return f"{size}: {summary.passed} passed, {summary.failed} failed, {unscored} unscored{note}"


def _print_totals(console: Console, run: Run) -> None:
    summary = run.summary
    console.print(literal(f"{run.header.suite['name']}: {totals(run)}"))
    if len(summary.pass_hat_k) > 1:
        for sign, shares in (("^", summary.pass_hat_k), ("@", summary.pass_at_k)):
            items = list(shares.items())
            console.print(
                "  ".join(f"pass{sign}{k} {v:.3f}" for k, v in items[:4] + items[4:][-1:])
            )
    for kind, variation in summary.variations.items():
        console.print(literal(f"With {kind}: {variation}"))
    if run.header.shard:
        console.print(
            "This is shard {}/{}; only the merged run has the verdict.".format(*run.header.shard)
        )
    if summary.usage.total_tokens is not None:
        calls = count(summary.usage.model_calls, "model call")
        console.print(f"The agent used {summary.usage.total_tokens:,} tokens in {calls}")
    if judge := summary.judge:
        console.print(f"The judge took {usage_text(judge)}")
    if user := summary.user:
        console.print(f"The simulated user took {usage_text(user)}")
    if summary.replayed:
        console.print(f"Replayed {count(summary.replayed, 'call')} from tapes")


def usage_text(usage: JudgeUsage) -> str:
    """Return a model's requests, tokens and cost in words."""
    tokens = f"{usage.input_tokens + usage.output_tokens:,} tokens"
    cost = "price unknown" if usage.cost is None else f"${usage.cost:.4f}"
    cached = f" ({usage.cached} more from the cache)" if usage.cached else ""
    return f"{count(usage.requests, 'request')}{cached}, {tokens}, {cost}"


def print_result(
    console: Console, result: Result, title: str, full: bool, run: Run | None = None
) -> None:
    """Print one trial's steps with the wrong ones marked, and then its scores.

    With `run`, its passing trials and its baseline's help to find the step that went wrong.
    """
    trace, limit = result.trace, None if full else 300
    suspects = suspects_of(result, run)
    console.print(Text.assemble(badge(result.verdict), " ", literal(title, "bold")), end="\n\n")
    console.print(_Timeline(result, limit, right_calls(suspects)).table)
    console.print(_member_tree(trace, limit) if trace.members[1:] else "")
    facts = _grid()
    if suspects and suspects[0].kind not in ("unknown", "crash"):
        facts.add_row("", "cause", literal(suspects[0].fact, limit=limit))
    if (expected := result.case.expected.tool_calls) is not None:
        calls = "\n".join(
            signature(c.name, c.args, limit or 10**6) + (f" by {c.agent}" if c.agent else "")
            for c in expected
        )
        facts.add_row("", "expected", literal(calls or "no tool call"))
    if trace.nodes:
        facts.add_row("", "nodes", literal(" > ".join(trace.nodes), limit=limit))
    for label, text in _trace_facts(trace):
        facts.add_row("", label, literal(text, limit=limit))
    for source, reason in failure_reasons(result):
        if source not in result.scores:
            facts.add_row("", source, literal(reason, "red"))
    for label, text in trace_warnings(trace):
        facts.add_row("", label, literal(text, "yellow"))
    if facts.row_count:
        console.print(facts, "")
    scores = _grid(4)
    for name, score in result.scores.items():
        scores.add_row(
            badge(outcome_of(score)), literal(name), number(score.value), literal(reason_of(score))
        )
    console.print(scores)
    if trace.traceback:
        print_line(console, f"\n{trace.traceback.rstrip()}")


def _trace_facts(trace: Trace) -> Iterator[tuple[str, str]]:
    if trace.next_nodes is not None:
        yield "goes to", ", ".join(trace.next_nodes) or "the end"
    for pause in trace.interrupts:
        yield "paused", pause_text(pause, len(trace.outputs))
    if reason := why_it_ended(trace):
        yield "ended", reason
    yield from replay_and_lessons(trace)
    yield from (("changed", str(each)) for each in trace.changes)


def _grid(columns: int = 3) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    for _ in range(columns - 2):
        grid.add_column(no_wrap=True, style="cyan")
    grid.add_column(overflow="fold")
    return grid


class _Timeline:
    """A trial's steps as a table. `right` are the calls that were right, but whose tool was not."""

    def __init__(self, result: Result, limit: int | None, right: set[int | None]) -> None:
        self.table, self.limit, trace = _grid(), limit, with_question(result.case, result.trace)
        self.has_turns, self.right = len(trace.outputs) > 1, right
        self.faults: dict[int | None, dict[str, None]] = defaultdict(dict)
        for score in failed_scores(result).values():
            for item in score.evidence:
                is_about_reply = hasattr(item, "false_report")  # then the call is not at fault
                self.faults[None if is_about_reply else item.call][item.text] = None
        for event in timeline(trace):
            if isinstance(event, Message):
                self._message(event)
            else:
                self._call(event, trace.tool_calls[event])
        for place, passage in enumerate(trace.contexts, 1):
            unseen = "" if passage.shown else "(not shown) "
            self.table.add_row("", f"passage {place}", literal(unseen + passage.text, "dim", limit))
        if trace.retrieved and not trace.contexts:
            self.table.add_row("", "passages", Text("the search found none", "dim"))
        for text in self.faults[None]:
            self.table.add_row(Text(">>", "bold red"), Text("wrong", "red"), literal(text, "red"))

    def _message(self, message: Message) -> None:
        text = " ".join([*(f"[{file.kind}]" for file in message.attachments), message.content])
        if text and (message.role != "system" or self.limit is None):
            speaker = message.agent or speaker_of(message)
            if message.role == "user" and self.has_turns:
                speaker += f" {message.turn + 1}"
            style = "dim" if message.internal else ""
            self.table.add_row("", literal(speaker), literal(text, style, self.limit))

    def _call(self, index: int, call: ToolCall) -> None:
        faults = self.faults.get(index, {})
        is_wrong = bool(faults) and index not in self.right
        text = literal(
            signature(call.name, call.args, self.limit or 10**6), "bold red" if is_wrong else "bold"
        )
        for mark in call_notes(call):
            text.append(literal(f" ({mark})", "dim"))
        if call.status != "ok":
            text.append(f" [{call.status}]", "yellow")
        self.table.add_row(Text(">>" if is_wrong else "", "bold red"), f"call {index + 1}", text)
        if call.ran_with is not None:
            self.table.add_row("", "  ran as", literal(signature(call.name, call.ran_with), "dim"))
        if call.result:
            self.table.add_row("", "  result", literal(call.result, "dim", self.limit))
        for fault in faults:
            arrow, label = ("", "  wrong") if is_wrong else (">>", "  its tool")
            self.table.add_row(Text(arrow, "bold red"), Text(label, "red"), literal(fault, "red"))


def _member_totals(members: Mapping[str, MemberSummary]) -> Table:
    """Return a row for each member, over all trials."""
    table = figure_table("agent", "runs", *_FIGURES)
    for name, member in members.items():
        table.add_row(literal(name), f"{member.runs:,}", *_figures(member))
    return table


def _member_tree(trace: Trace, limit: int | None) -> Table:
    """Return a row for each run of a member, below its parent, with its task and its result."""
    table = figure_table("agent", *_FIGURES)
    table.add_column("task", overflow="fold")
    children: dict[int | None, list[Member]] = defaultdict(list)
    for member in trace.members:
        children[member.parent].append(member)
    names = {member.id: member.name or trace.top_name or TOP for member in trace.members}
    waiting = [(trace.members[0], 0)]
    while waiting:
        member, depth = waiting.pop()
        waiting += [(each, depth + 1) for each in reversed(children[member.id])]
        facts = {
            "from": None if member.sender is None else names.get(member.sender),
            "asked": member.asked,
            "returned": member.returned,
            "error": member.error,
        }
        task = literal("")
        for label, text in facts.items():
            if text:
                task.append(f"\n{label}: " if task else f"{label}: ", "dim")
                task.append(literal(text, limit=limit))
        name = literal("  " * min(depth, _MAX_INDENT)) + literal(names[member.id])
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


def print_comparison(console: Console, found: Comparison, a: str, b: str) -> None:
    print_line(console, f"a: {a}\nb: {b}", "dim")
    table = figure_table("", "a", "b", "b - a", "95% interval", "p")
    table.add_column("")
    differences = {"pass rate": found.pass_rate, **found.metrics}
    for name, d in differences.items():
        figures = number(d.a), number(d.b), change(d.difference), span(d.low, d.high)
        style = {"a": "red", "b": "green", None: ""}[d.winner]
        table.add_row(literal(name), *figures, number(d.p_value), literal(d.reason, style))
    console.print(table)
    for label, ids, style in (("Broken", found.broken, "red"), ("Fixed", found.fixed, "green")):
        if ids:
            console.print(literal(f"{label} in b ({len(ids)}): {', '.join(ids)}", style, 1000))
    for warning in found.warnings:
        console.print(literal(f"warning: {warning}", "yellow"))
    is_split = any(difference.winner for difference in differences.values())
    neither = "each is better at something" if is_split else "no difference is significant"
    console.print(
        Text(f"{found.winner} is better" if found.winner else f"No winner: {neither}", "bold")
    )
