"""One result in a terminal: each step, with the wrong ones marked, then the scores."""

from collections import defaultdict

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent_evals.core.score import Result, Score
from agent_evals.core.trace import Message, ToolCall
from agent_evals.core.values import signature
from agent_evals.reports.terminal import causes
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
    for source, reason in causes(result):
        if source in ("status", "no verdict"):
            facts.add_row("", source, literal(reason, "red"))
    for warning in trace.warnings:
        facts.add_row("", "warning", literal(warning, "yellow"))
    if facts.row_count:
        console.print(facts, "")
    scores = _grid(4)
    for name, score in result.scores.items():
        scores.add_row(
            badge(_standing(score)), literal(name), number(score.value), literal(score.reason)
        )
    console.print(scores)


def _standing(score: Score) -> str:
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


class _Timeline:
    def __init__(self, result: Result, limit: int | None) -> None:
        self.table, self.limit, trace = _grid(), limit, result.trace
        self.faults: dict[int | None, dict[str, None]] = defaultdict(dict)
        for score in result.scores.values():
            for item in score.evidence if score.passed is False else ():
                self.faults[item.call][item.text] = None
        turns = {part.turn for parts in (trace.messages, trace.tool_calls) for part in parts}
        for turn in sorted(turns):
            if len(turns) > 1:
                self.table.add_row("", Text(f"turn {turn + 1}", "bold"), "")
            calls = [(i, call) for i, call in enumerate(trace.tool_calls) if call.turn == turn]
            for message in (m for m in trace.messages if m.turn == turn and m.role != "tool"):
                if message.role == "assistant":
                    while calls and (
                        message.step is None or (calls[0][1].step or 0) < message.step
                    ):
                        self._call(*calls.pop(0))
                self._message(message)
            for index, call in calls:
                self._call(index, call)
            for passage in (p for p in trace.contexts if p.turn == turn):
                unseen = "" if passage.shown else "(not shown) "
                self.table.add_row("", "passage", literal(unseen + passage.text, "dim", limit))
        for text in self.faults[None]:
            self.table.add_row(Text(">>", "bold red"), Text("wrong", "red"), literal(text, "red"))

    def _message(self, message: Message) -> None:
        if message.content and (message.role != "system" or self.limit is None):
            speaker = "model" if message.internal else message.role.replace("assistant", "agent")
            self.table.add_row(
                "", speaker, literal(message.content, "dim" * message.internal, self.limit)
            )

    def _call(self, index: int, call: ToolCall) -> None:
        faults = self.faults.get(index, {})
        text = literal(
            signature(call.name, call.args, self.limit or 10**6), "bold red" if faults else "bold"
        )
        if call.status != "ok":
            text.append(f" [{call.status}]", "yellow")
        self.table.add_row(Text(">>" if faults else "", "bold red"), f"call {index + 1}", text)
        if call.ran_with is not None:
            self.table.add_row("", "  ran as", literal(signature(call.name, call.ran_with), "dim"))
        if call.result:
            self.table.add_row("", "  result", literal(call.result, "dim", self.limit))
        for fault in faults:
            self.table.add_row("", Text("  wrong", "red"), literal(fault, "red"))
