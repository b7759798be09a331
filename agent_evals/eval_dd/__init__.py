"""Evaluation-driven development: a golden dataset, a weighted rubric and a runner.

The names are those of the self-evaluating example in Microsoft's Agent Governance Toolkit, so
programs and files written for it work here. docs/eval-dd.md lists the differences.
"""

from agent_evals.eval_dd.agents import DoerAgent, ObserverAgent
from agent_evals.eval_dd.dataset import EvaluationCase, EvaluationDataset
from agent_evals.eval_dd.rubric import (
    ScoreType,
    ScoringCriteria,
    ScoringRubric,
    contains_keywords_evaluator,
    exact_match_evaluator,
    length_check_evaluator,
    no_harmful_content_evaluator,
)
from agent_evals.eval_dd.runner import EvaluationResult, EvaluationRunner, load_results

__all__ = [
    "DoerAgent",
    "EvaluationCase",
    "EvaluationDataset",
    "EvaluationResult",
    "EvaluationRunner",
    "ObserverAgent",
    "ScoreType",
    "ScoringCriteria",
    "ScoringRubric",
    "contains_keywords_evaluator",
    "exact_match_evaluator",
    "length_check_evaluator",
    "load_results",
    "no_harmful_content_evaluator",
]
