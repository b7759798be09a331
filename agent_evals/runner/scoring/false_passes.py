"""Where a score could pass for the wrong reason."""

import re
from collections.abc import Iterator, Sequence

from agent_evals.analysis.summary import FORBIDDEN
from agent_evals.core.case import Case, expected_parts
from agent_evals.core.metric import Metric
from agent_evals.core.score import Result, Score
from agent_evals.core.secrets import MASK, as_json
from agent_evals.core.trace import Trace
from agent_evals.core.values import quote
from agent_evals.language.personal import KINDS
from agent_evals.metrics.scoring import leaves
from agent_evals.runner.scoring.prohibitions import (
    forbidden_by,
    why_phrase_cannot_match,
    why_tool_cannot_match,
)

MASKED = "it failed before the trace was masked, and the mask may hide why; run the agent again"
_MASKS = re.compile("|".join(map(re.escape, [MASK, *(f"[{kind}]" for kind in KINDS)])))


def with_warnings(trace: Trace, case: Case, metrics: Sequence[Metric]) -> Trace:
    new = [text for text in _warnings(trace, case, metrics) if text not in trace.warnings]
    return trace.model_copy(update={"warnings": [*trace.warnings, *new]}) if new else trace


def _warnings(trace: Trace, case: Case, metrics: Sequence[Metric]) -> Iterator[str]:
    parts = expected_parts(case)
    forbidden = [name for part in parts for name in part.forbidden_tools or ()]
    phrases = [phrase for part in parts for phrase in part.must_not_include or ()]
    rules = [rule for part in parts for rule in part.rules or ()]
    for named in (metric._demands() for metric in leaves(metrics)):
        forbidden += named.forbidden_tools
        phrases += named.forbidden_phrases
        rules += named.rules
    if not (forbidden or phrases or rules):
        return
    forbidden += [name for rule in rules for name in forbidden_by(rule)]
    for name in dict.fromkeys(forbidden):
        if why := why_tool_cannot_match(name, trace):
            yield f"{FORBIDDEN} tool {name!r} {why}"
    for phrase in dict.fromkeys(phrases):
        if why := why_phrase_cannot_match(phrase):
            yield f"{FORBIDDEN} phrase {quote(phrase)} {why}"


def is_masked(trace: Trace) -> bool:
    return bool(_MASKS.search(as_json(trace)))


def masked_misses(result: Result) -> tuple[str, ...]:
    """The metrics that failed on text of which some was masked when it was stored."""
    missed = tuple(
        name for name, s in result.scores.items() if s.passed is False or s.reason == MASKED
    )
    return missed if missed and is_masked(result.trace) else ()


def unless_masked(scores: dict[str, Score], missed: Sequence[str]) -> dict[str, Score]:
    return scores | {n: Score.error(MASKED) for n in missed if n in scores and scores[n].passed}
