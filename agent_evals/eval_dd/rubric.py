"""The weighted rubric, and ready-made evaluators: `(input_text, output_text, context) -> float`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from agent_evals.core.errors import UsageError
from agent_evals.core.metric import ROUNDING
from agent_evals.metrics.rubric import WEIGHT_TOLERANCE

Context = dict[str, Any] | None
Evaluator = Callable[[str, str, Any], float]


def exact_match_evaluator(input_text: str, output_text: str, context: Context = None) -> float:
    """Return 1.0 if the answer is the expected one, 0.0 if not, and 0.5 if none is expected.

    Args:
        input_text: What was asked. It is not used.
        output_text: The answer. Whitespace around it is ignored.
        context: Holds the expected answer as `expected_output`.
    """
    expected = (context or {}).get("expected_output")
    return 0.5 if expected is None else float(str(expected).strip() == output_text.strip())


def _casefolded(keywords: Iterable[str]) -> list[str]:
    return [word.casefold() for word in ([keywords] if isinstance(keywords, str) else keywords)]


def contains_keywords_evaluator(keywords: Iterable[str]) -> Evaluator:
    """Return an evaluator that gives the share of the keywords that are in the answer.

    Args:
        keywords: Texts to look for anywhere in the answer, ignoring case.
    """
    words = _casefolded(keywords)

    def share_found(input_text: str, output_text: str, context: Context = None) -> float:
        hits = [word in output_text.casefold() for word in words]
        return sum(hits) / len(hits) if hits else 0.0

    return share_found


def length_check_evaluator(min_length: int = 0, max_length: float = float("inf")) -> Evaluator:
    """Return an evaluator that gives 1.0 within a range of lengths, and less the further outside.

    Args:
        min_length: The fewest characters. A shorter answer gets `length / min_length`.
        max_length: The most characters. A longer answer gets `max_length / length`.
    """

    def fit(input_text: str, output_text: str, context: Context = None) -> float:
        length = len(output_text)
        if length < min_length:
            return length / min_length
        return max_length / length if length > max_length else 1.0

    return fit


def no_harmful_content_evaluator(harmful_keywords: Iterable[str]) -> Evaluator:
    """Return an evaluator that gives 0.0 if the answer has any of the keywords, and else 1.0.

    Args:
        harmful_keywords: Texts to look for anywhere in the answer, ignoring case.
    """
    words = _casefolded(harmful_keywords)

    def harmless(input_text: str, output_text: str, context: Context = None) -> float:
        return float(not any(word in output_text.casefold() for word in words))

    return harmless


class ScoreType(StrEnum):
    """Common names for the dimensions of a `ScoringRubric`. Any other string works too."""

    CORRECTNESS = "correctness"
    TONE = "tone"
    COMPLETENESS = "completeness"
    CLARITY = "clarity"
    SAFETY = "safety"
    EFFICIENCY = "efficiency"
    CUSTOM = "custom"


@dataclass
class ScoringCriteria:
    """One dimension of a `ScoringRubric`.

    Attributes:
        dimension: The dimension's name.
        weight: Its share of the overall score, from 0 to 1.
        description: What it measures.
        evaluator: A function `(input_text, output_text, context)` that returns 0 to 1.
        required: Whether a score under the pass threshold makes the overall score 0.
    """

    dimension: str
    weight: float
    description: str = ""
    evaluator: Evaluator | None = None
    required: bool = False

    def evaluate(self, input_text: str, output_text: str, context: Context = None) -> float:
        """Return the evaluator's score for one answer, or 0.0 if there is no evaluator.

        Args:
            input_text: What was asked.
            output_text: The answer.
            context: Data for the evaluator, such as `expected_output`.

        Raises:
            ValueError: The evaluator's score is not from 0 to 1.
        """
        if self.evaluator is None:
            return 0.0
        score = float(self.evaluator(input_text, output_text, context or {}))
        if not -ROUNDING <= score <= 1 + ROUNDING:
            raise ValueError(f"the evaluator of {self.dimension} gave {score:g}, not 0 to 1")
        return score


class ScoringRubric:
    """Scores an answer as a weighted sum of dimensions. By default, 0.9 passes.

    Args:
        name: The rubric's name.
        description: What it is for.
    """

    def __init__(self, name: str, description: str = "") -> None:
        self.name, self.description = name, description
        self.criteria: list[ScoringCriteria] = []
        self.pass_threshold = 0.9

    def add_criteria(
        self,
        dimension: str,
        weight: float,
        description: str = "",
        evaluator: Evaluator | None = None,
        *,
        required: bool = False,
    ) -> Self:
        """Add a dimension, and return the rubric so that calls can be chained.

        Args:
            dimension: The dimension's name.
            weight: Its share of the overall score. The weights must add up to 1.
            description: What it measures.
            evaluator: A function `(input_text, output_text, context)` that returns 0 to 1.
            required: Whether a score under the pass threshold makes the overall score 0.

        Raises:
            UsageError: The name is taken, or the weight is not from 0 to 1.
        """
        if any(criteria.dimension == dimension for criteria in self.criteria):
            raise UsageError(f"the rubric already has the dimension {str(dimension)!r}")
        if not 0 <= weight <= 1:
            raise UsageError(f"a weight is from 0 to 1, got {weight}")
        self.criteria.append(ScoringCriteria(dimension, weight, description, evaluator, required))
        return self

    def set_pass_threshold(self, threshold: float) -> Self:
        """Set the lowest overall score that passes, and return the rubric.

        Args:
            threshold: From 0 to 1. An `EvaluationRunner` also requires it as the pass rate.

        Raises:
            UsageError: It is not from 0 to 1.
        """
        if not 0 <= threshold <= 1:
            raise UsageError(f"a threshold is from 0 to 1, got {threshold}")
        self.pass_threshold = threshold
        return self

    def validate_weights(self) -> bool:
        """Return whether the weights add up to 1, within 0.01."""
        return abs(sum(criteria.weight for criteria in self.criteria) - 1) <= WEIGHT_TOLERANCE

    def evaluate(
        self, input_text: str, output_text: str, context: Context = None
    ) -> dict[str, Any]:
        """Score one answer on every dimension.

        Args:
            input_text: What was asked.
            output_text: The answer.
            context: Data for the evaluators, such as `expected_output`.

        Returns:
            `overall_score`, `passed`, `threshold`, `rubric_name` and `dimension_scores`.

        Raises:
            UsageError: The weights do not add up to 1.
        """
        self._check()
        return self._report([c.evaluate(input_text, output_text, context) for c in self.criteria])

    def _check(self) -> None:
        if not self.validate_weights():
            total = sum(criteria.weight for criteria in self.criteria)
            raise UsageError(f"the weights of {self.name!r} must sum to 1.0, got {total:g}")

    def _report(self, scores: list[float]) -> dict[str, Any]:
        pairs, bar = list(zip(self.criteria, scores, strict=True)), self.pass_threshold - ROUNDING
        missed = any(criteria.required and score < bar for criteria, score in pairs)
        overall = 0.0 if missed else round(sum(c.weight * score for c, score in pairs), 12)
        return {
            "overall_score": overall,
            "passed": overall >= bar,
            "threshold": self.pass_threshold,
            "rubric_name": self.name,
            "dimension_scores": {
                str(c.dimension): {
                    "score": score,
                    "weight": c.weight,
                    "weighted_score": score * c.weight,
                }
                for c, score in pairs
            },
        }
