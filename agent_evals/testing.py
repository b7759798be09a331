"""`assert_passes`, and how a failed result reads in a test's output."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Unpack

from rich.console import Console

from agent_evals.core.case import Case
from agent_evals.core.models import validated
from agent_evals.core.score import Result
from agent_evals.core.trace import Trace
from agent_evals.judge.judge import as_judge
from agent_evals.reports.terminal import print_result
from agent_evals.runner.options import ScoringOptions, check_keywords, show_options
from agent_evals.runner.scorer import Scorer, resolve_metrics
from agent_evals.runtime.threads import run_sync


def explained(result: Result) -> str:
    text = io.StringIO()
    console = Console(
        file=text, width=120, markup=False, highlight=False, emoji=False, color_system=None
    )
    print_result(console, result, result.case_id, full=False)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


@show_options()
def assert_passes(
    trace: Trace,
    metrics: Iterable[Any] | None = None,
    *,
    expected: Mapping[str, Any] | None = None,
    case: Case | Mapping[str, Any] | None = None,
    judge: Any = None,
    **options: Unpack[ScoringOptions],
) -> Result:
    """Score one trace in a test, and raise unless it passes.

    Args:
        trace: What the agent did, as `capture` returns it.
        metrics: Metrics, functions or names, beside the checks that the expectations imply.
        expected: The expectations, as the fields of `Expected`. They replace those of `case`.
        case: The whole case, as a `Case` or a mapping.
        **options: The settings that affect scoring, such as `read_only`.

    Returns:
        The result, with each metric's score.

    Raises:
        AssertionError: The trace failed or could not be scored. The message shows its steps.
    """
    __tracebackhide__ = True
    check_keywords(assert_passes, options)
    given = validated(Case, case or {"id": "trace", "input": ""})
    if expected is not None:
        given = validated(Case, {**dict(given), "expected": expected})
    listed = resolve_metrics(metrics, Path.cwd())[0]
    scorer = Scorer.for_trace(given, trace, listed, as_judge(judge), **options)
    result = run_sync(scorer.score(given, trace, scorer.judge._for_run() if scorer.judge else None))
    if result.verdict != "pass":
        raise AssertionError(explained(result))
    # A case that expects something may be one of many, each with a use for some of the metrics.
    for metric in () if given.expectations() else listed:
        is_idle = metric.has_to_score() and result.scores[metric.name].status == "skipped"
        if is_idle and metric.expectations():
            raise AssertionError(f"{metric.name} checked nothing; give it `expected`")
    return result
