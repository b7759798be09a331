"""Run a function on a golden dataset, through the same runner as `evaluate`."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

from agent_evals.adapters.agents import LangGraphAgent
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.metric import ROUNDING, Sample
from agent_evals.core.models import validated
from agent_evals.core.score import Result, Score
from agent_evals.eval_dd.dataset import EvaluationCase, EvaluationDataset
from agent_evals.eval_dd.rubric import ScoringRubric
from agent_evals.files.disk import OutputKind, json_bytes, read_json, starts_with, write_output
from agent_evals.metrics.function_metric import metric
from agent_evals.reports.text import print_safely
from agent_evals.runner.api import evaluate
from agent_evals.runtime.secrets import redacted

CREATED_BY = "eval_dd"  # marks the cases of these runs in the store


@dataclass
class EvaluationResult:
    """How one case of an `EvaluationRunner` went.

    Attributes:
        case_id: The id of the case.
        input: What the function was given.
        expected_output: The reference answer.
        actual_output: The function's answer, or "ERROR: ..." if it raised.
        scores: What `ScoringRubric.evaluate` returned, with an `error` if it could not score.
        passed: Whether the case passed.
        timestamp: When it was scored, in ISO format and local time.
        execution_time_ms: How long the function took, in milliseconds.
    """

    case_id: str
    input: str
    expected_output: str | None
    actual_output: str
    scores: dict[str, Any]
    passed: bool
    timestamp: str
    execution_time_ms: float


class EvaluationRunner:
    """Runs a function on every case of a dataset, and scores the answers with a rubric.

    Args:
        dataset: The cases.
        rubric: How to score each answer.
        ai_function: A function from the input text to the answer, or a graph.
        concurrency: How many cases run at a time.
    """

    def __init__(
        self,
        dataset: EvaluationDataset,
        rubric: ScoringRubric,
        ai_function: Any,
        *,
        concurrency: int = 1,
    ) -> None:
        self.dataset, self.rubric, self.ai_function = dataset, rubric, ai_function
        self.concurrency = concurrency
        self.results: list[EvaluationResult] = []

    def run(self, verbose: bool = True) -> dict[str, Any]:
        """Run and score every case. `results` then holds them, and the run is stored.

        Args:
            verbose: Print a line for each case, and the total.

        Returns:
            `overall_passed`, `pass_rate`, `average_score`, `threshold`, `total_cases`, `passed`,
            `failed`, `dataset_name` and `timestamp`.

        Raises:
            UsageError: The rubric's weights do not add up to 1.
        """
        self.rubric._check()
        self.results = self._evaluate(verbose) if self.dataset.cases else []
        total, passed = len(self.results), sum(result.passed for result in self.results)
        earned = sum(result.scores["overall_score"] for result in self.results)
        rate, threshold = passed / (total or 1), self.rubric.pass_threshold
        if verbose:
            print(f"{passed} of {total} passed ({rate:.0%}); the threshold is {threshold:.0%}")
        return {
            "dataset_name": self.dataset.name,
            "total_cases": total,
            "passed": passed,
            "failed": total - passed,
            "pass_rate": rate,
            "average_score": earned / (total or 1),
            "threshold": threshold,
            "overall_passed": bool(total) and rate >= threshold - ROUNDING,
            "timestamp": datetime.now().isoformat(),
        }

    def _evaluate(self, verbose: bool) -> list[EvaluationResult]:
        originals, trials = {}, Counter[str]()
        cases = []
        for case in self.dataset.cases:
            cases.append(made := _as_case(case, trials[str(case.id)]))
            originals[made.id, made.trial or 0] = case
            trials[str(case.id)] += 1
        finished: dict[int, EvaluationResult] = {}

        def rubric(sample: Sample) -> Score:
            case = originals[sample.case.id, sample.case.trial or 0]
            return self._score(case, sample.trace.output)

        def keep(result: Result) -> None:
            made = self._result(originals[result.case_id, result.trial], result)
            finished[result.index] = made
            if verbose:
                line = f"{'PASS' if made.passed else 'FAIL'} {made.case_id}"
                print_safely(f"{line}: {result.trace.error or result.scores['rubric'].reason}")

        function = self.ai_function
        is_function = callable(function) and not isinstance(function, LangGraphAgent)
        evaluate(
            (lambda text, context: function(text)) if is_function else function,
            cases,
            [metric(rubric)],
            gates={"min_pass_rate": self.rubric.pass_threshold},
            concurrency=self.concurrency,
            timeout=None,
            name=self.dataset.name,
            ignore_expected=["output", "behavior"],
            on_result=keep,
        )
        return [finished[index] for index in sorted(finished)]

    def _score(self, case: EvaluationCase, output: str | None) -> Score:
        if output is None:
            return Score.error("the function gave no answer")
        context = {
            "expected_output": case.expected_output,
            "expected_behavior": case.expected_behavior,
            "case_context": case.context,
        }
        report = self.rubric.evaluate(case.input, output, context)
        parts = (f"{name} {part['score']:.2f}" for name, part in report["dimension_scores"].items())
        reason = f"scored {report['overall_score']:.2f} ({', '.join(parts)})"
        return Score(
            value=report["overall_score"], passed=report["passed"], reason=reason, details=report
        )

    def _result(self, case: EvaluationCase, result: Result) -> EvaluationResult:
        trace, score = result.trace, result.scores["rubric"]
        scores = score.details
        if score.status != "scored":
            nothing = self.rubric._report([0.0] * len(self.rubric.criteria))
            scores = nothing | {"passed": False, "error": trace.error or score.reason}
        crash = trace.error and f"ERROR: {trace.error.partition(': ')[2] or trace.error}"
        return EvaluationResult(
            case_id=case.id,
            input=case.input,
            expected_output=case.expected_output,
            actual_output=crash or trace.output or "",
            scores=scores,
            passed=result.verdict == "pass",
            timestamp=datetime.now().isoformat(),
            execution_time_ms=(trace.latency or 0) * 1000,
        )

    def get_failed_cases(self) -> list[EvaluationResult]:
        """Return the results of the latest run that did not pass."""
        return [result for result in self.results if not result.passed]

    def get_detailed_report(self) -> dict[str, Any]:
        """Return the latest run as a `summary` of counts, and `results` with each case's score."""
        total, failed = len(self.results), len(self.get_failed_cases())
        return {
            "summary": {"total": total, "passed": total - failed, "failed": failed},
            "results": [
                {
                    "case_id": result.case_id,
                    "passed": result.passed,
                    "score": result.scores["overall_score"],
                    "input": result.input,
                    "actual_output": result.actual_output,
                    "expected_output": result.expected_output,
                }
                for result in self.results
            ],
        }

    def save_results(self, filepath: str | PathLike[str]) -> dict[str, Any]:
        """Write the detailed report as JSON with secrets masked, and return the report.

        Args:
            filepath: The file to write.
        """
        report = self.get_detailed_report()
        kind = OutputKind("a file of results", starts_with(r'\s*\{\s*"summary":\s*\{\s*"total"'))
        write_output(Path(filepath), json_bytes(redacted(report), indent=2), kind)
        return report


def _as_case(case: EvaluationCase, trial: int) -> Case:
    row = {
        "id": str(case.id),
        "trial": trial,
        "input": case.input,
        "context": case.context if isinstance(case.context, dict) else None,
        "expected": {"output": case.expected_output, "behavior": case.expected_behavior},
        "tags": case.tags or [],
        "difficulty": case.difficulty,
        "created_by": CREATED_BY,
    }
    return validated(Case, row, f"case {case.id!r}")


def load_results(filepath: str | PathLike[str]) -> dict[str, Any]:
    """Return a report that `EvaluationRunner.save_results` wrote, with `pass_rate` added.

    Args:
        filepath: The file to read.

    Raises:
        UsageError: The file is not such a report.
    """
    report = read_json(Path(filepath))
    try:
        summary = report["summary"]
        return {"pass_rate": summary["passed"] / (summary["total"] or 1), **report}
    except (KeyError, TypeError):
        raise UsageError(f"{filepath} is not a saved report: it has no summary") from None
