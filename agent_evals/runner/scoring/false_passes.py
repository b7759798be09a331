"""Where a score could pass for the wrong reason."""

from collections.abc import Iterator, Sequence

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.metric import Metric
from agent_evals.core.trace import Trace
from agent_evals.core.values import quote
from agent_evals.metrics.scoring import leaves
from agent_evals.runner.scoring.prohibitions import (
    forbidden_by,
    why_phrase_cannot_match,
    why_tool_cannot_match,
)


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
            yield f"the forbidden tool {name!r} {why}"
    for phrase in dict.fromkeys(phrases):
        if why := why_phrase_cannot_match(phrase):
            yield f"the forbidden phrase {quote(phrase)} {why}"
