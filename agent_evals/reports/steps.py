"""One result in a terminal: each step, with the wrong ones marked, then the scores."""

from collections import defaultdict, deque
from collections.abc import Iterator
from math import inf

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent_evals.analysis.blame import causes
from agent_evals.core.gaps import ANSWER_ONLY
from agent_evals.core.score import Result, Score
from agent_evals.core.trace import Message, ToolCall, Trace
from agent_evals.core.values import signature
from agent_evals.reports.scenes import (
    call_marks,
    pause_text,
    speaker_of,
    surroundings,
    why_it_ended,
)
from agent_evals.reports.text import badge, literal, number


def print_result(console: Console, result: Result, title: str, full: bool) -> None:
    trace, limit = result.trace, None if full else 300
    console.print(Text.assemble(badge(result.verdict), " ", literal(title, "bold")), end="\n\n")
    console.print(_Timeline(result, limit).table)
    console.print()
    facts = _grid()
    if (due := result.case.expected.tool_calls) is not None:
        calls = "\n".join(signature(call.name, call.args, limit or 10**6) for call in due)
        facts.add_row("", "expected", literal(calls or "no tool call"))
    if trace.nodes:
        facts.add_row("", "nodes", literal(" > ".join(trace.nodes), limit=limit))
    for label, text in _scene(trace):
        facts.add_row("", label, literal(text, limit=limit))
    for source, reason in causes(result):
        if source in ("status", "resume", "scenario", "no verdict"):
            facts.add_row("", source, literal(reason, "red"))
    for gap in trace.gaps:
        if gap.reason != ANSWER_ONLY:
            facts.add_row("", "gap", literal(gap.reason, "yellow"))
    for warning in trace.warnings:
        facts.add_row("", "warning", literal(warning, "yellow"))
    if facts.row_count:
        console.print(facts, "")
    scores = _grid(4)
    for name, score in result.scores.items():
        scores.add_row(
            badge(label_of(score)), literal(name), number(score.value), literal(score.reason)
        )
    console.print(scores)
    if trace.traceback:
        console.print(literal(f"\n{trace.traceback.rstrip()}"), soft_wrap=True)


def _scene(trace: Trace) -> Iterator[tuple[str, str]]:
    if trace.next_nodes is not None:
        yield "goes to", ", ".join(trace.next_nodes) or "the end"
    for pause in trace.interrupts:
        yield "paused", pause_text(pause, len(trace.outputs))
    if reason := why_it_ended(trace):
        yield "ended", reason
    yield from surroundings(trace)
    for change in trace.changes:
        yield "changed", str(change)


def label_of(score: Score) -> str:
    if score.status != "scored":
        return score.status
    return "info" if score.passed is None else "pass" if score.passed else "fail"


def _grid(columns: int = 3) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    for _ in range(columns - 2):
        grid.add_column(no_wrap=True, style="cyan")
    grid.add_column(overflow="fold")
    return grid


def events(trace: Trace) -> Iterator[Message | int]:
    """Messages, and the indexes of calls, in the order that they happened."""
    waiting = deque(enumerate(trace.tool_calls))
    for message in (m for m in trace.messages if m.role != "tool"):
        step = -1 if message.role != "assistant" else inf if message.step is None else message.step
        while waiting and (waiting[0][1].turn, waiting[0][1].step or 0) < (message.turn, step):
            yield waiting.popleft()[0]
        yield message
    yield from (index for index, _ in waiting)


class _Timeline:
    def __init__(self, result: Result, limit: int | None) -> None:
        self.table, self.limit, trace = _grid(), limit, result.trace
        self.has_turns = len(trace.outputs) > 1
        self.faults: dict[int | None, dict[str, None]] = defaultdict(dict)
        for score in result.scores.values():
            for item in score.evidence if score.passed is False else ():
                self.faults[item.call][item.text] = None
        for event in events(trace):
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
        if message.content and (message.role != "system" or self.limit is None):
            speaker = speaker_of(message)
            if message.role == "user" and self.has_turns:
                speaker += f" {message.turn + 1}"
            style = "dim" if message.internal else ""
            self.table.add_row("", speaker, literal(message.content, style, self.limit))

    def _call(self, index: int, call: ToolCall) -> None:
        faults = self.faults.get(index, {})
        text = literal(
            signature(call.name, call.args, self.limit or 10**6), "bold red" if faults else "bold"
        )
        for mark in call_marks(call):
            text.append(literal(f" ({mark})", "dim"))
        if call.status != "ok":
            text.append(f" [{call.status}]", "yellow")
        self.table.add_row(Text(">>" if faults else "", "bold red"), f"call {index + 1}", text)
        if call.ran_with is not None:
            self.table.add_row("", "  ran as", literal(signature(call.name, call.ran_with), "dim"))
        if call.result:
            self.table.add_row("", "  result", literal(call.result, "dim", self.limit))
        for fault in faults:
            self.table.add_row("", Text("  wrong", "red"), literal(fault, "red"))
