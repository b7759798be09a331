"""A run as a page shows it: what stands above its cases, a row for each trial, a comparison."""

from typing import Any

from agent_evals.analysis.blame import blamed_node, causes
from agent_evals.analysis.comparison import compare_tallies
from agent_evals.analysis.spending import spent
from agent_evals.analysis.summary import Summary
from agent_evals.analysis.tally import Tally
from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.core.secrets import Secrets
from agent_evals.core.values import clip
from agent_evals.reports.trials import Shown
from agent_evals.runner.storage.store import Header, read_header
from agent_evals.traces.dialogue import question_of

OF_BASELINE = "@baseline"  # after a run's key, it names the run behind that run's baseline


def overview(header: Header, summary: Summary | None) -> Shown:
    """With no summary, the run is going on or was killed."""
    shown: Shown = (
        Secrets()
        .knowing(header.suite)
        .hide(
            {
                "name": header.suite["name"],
                "started": header.started_at,
                "commit": header.commit and header.commit[:8],
                "is_dirty": header.dirty,
                "is_partial": bool(header.filtered or header.shard),
                "summary": summary and summary.model_dump(mode="json"),
                "cases": len(header.planned),
                "trials": sum(header.planned.values()),
                "bounds": {name: list(info.bounds) for name, info in header.metrics.items()},
                "graph": header.graph and header.graph.model_dump(mode="json"),
            }
        )
    )
    return shown


def row(result: Result, header: Header) -> Shown:
    case, found = result.case, list(causes(result))
    status = f"status: {result.trace.status}"
    return {
        "id": result.case_id,
        "trial": result.trial,
        "index": result.index,
        "due": header.planned.get(result.case_id, 1),
        "verdict": result.verdict,
        "line": clip(": ".join(found[0]) if found else question_of(result.trace) or "", 200),
        "cause": [status if source == "status" else source for source, _ in found],
        "node": blamed_node(result),
        "tag": case.tags,
        "category": case.category,
        "difficulty": case.difficulty,
        "values": {name: score.value for name, score in result.scores.items()},
        **spent(result),
    }


def comparison_view(before: Tally, after: Tally, key: str | None, comparisons: int = 1) -> Shown:
    """`key` is that of the earlier run, if its steps are at hand."""
    found = compare_tallies(before, after, comparisons)
    differences = {"pass rate": found.pass_rate, **found.metrics}
    data: dict[str, Any] = {
        "name": before.origin.name if before.origin else "the baseline",
        "run": key,
        "differences": {
            name: d.model_dump() | {"word": d.in_a_word()} for name, d in differences.items()
        },
        "before": {i: before.cases[i].values for i in (*found.broken, *found.fixed)},
        **found.model_dump(include={"broken", "fixed", "added", "changed", "warnings"}),
    }
    return data


def has_its_run(baseline: Tally) -> bool:
    """Whether the run that a baseline was made of is still where it was."""
    origin = baseline.origin
    try:
        return bool(
            origin and origin.run and read_header(origin.run).started_at == origin.started_at
        )
    except UsageError:
        return False
