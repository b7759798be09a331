"""A run as flat rows, for spreadsheets and notebooks."""

from html import escape
from typing import Any

from agent_evals.analysis.summary import Summary
from agent_evals.core.score import Result
from agent_evals.traces.dialogue import question_of


def flat(result: Result) -> dict[str, Any]:
    """A score that was not measured has no number."""
    case, trace = result.case, result.trace
    row = {
        "case_id": result.case_id,
        "trial": result.trial,
        "verdict": result.verdict,
        "status": trace.status,
        "error": trace.error,
        "tags": ", ".join(case.tags),
        "category": case.category,
        "difficulty": case.difficulty,
        "input": question_of(trace),
        "output": trace.output,
        "expected_output": case.expected.output,
    }
    for name, score in result.scores.items():
        row[f"{name}.value" if name in row else name] = score.value
        row |= {f"{name}.{part}": getattr(score, part) for part in ("status", "passed", "reason")}
    return row


def summary_html(summary: Summary) -> str:
    def row(tag: str, *cells: object) -> str:
        texts = (
            "-" if c is None else f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells
        )
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    columns = ("mean", "low", "high", "scored", "failed", "skipped", "errors")
    rows = (
        row("td", name, *(getattr(m, c) for c in columns)) for name, m in summary.metrics.items()
    )
    gates = "<br>".join(escape(f"{g.name} ({g.verdict}): {g.reason}") for g in summary.gates)
    table = f"<table>{row('th', 'metric', *columns)}{''.join(rows)}</table>"
    return f"<p><b>{summary.verdict.upper()}</b><br>{gates}</p>{table}"
