"""Checks of the answer's text."""

import json

from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.values import quote
from agent_evals.metrics.base import Share, joined
from agent_evals.metrics.matching import StringRule, identical, normalise


class ExactMatch(Share):
    """1 if the last answer equals `expected.output`, outer spaces and JSON layout aside."""

    reads = ("output",)
    needs_answer = True

    strings: StringRule = "exact"

    def score(self, sample: Sample) -> Score:
        expected, got = sample.case.expected.output, sample.trace.output
        if expected is None:
            return Score.skipped("the case has no expected.output")
        if got is None:
            return Score.error("there is no answer to compare")
        if normalise(expected.strip(), self.strings) == normalise(
            got.strip(), self.strings
        ) or _same_json(expected, got):
            return Score(value=1, reason="the answer is the expected one")
        reason = f"expected {quote(expected, 120)}, got {quote(got, 120)}"
        turn = len(sample.trace.outputs) - 1
        return Score(
            value=0,
            reason=reason,
            evidence=[Evidence(text=reason, turn=turn, expected=expected, got=got)],
        )


def _same_json(expected: str, got: str) -> bool:
    try:
        return expected.lstrip().startswith(("{", "[")) and identical(
            json.loads(expected), json.loads(got)
        )
    except (ValueError, RecursionError):
        return False


class Includes(Share):
    """The share of `expected.must_include` phrases found in any reply, ignoring case."""

    reads = ("must_include",)
    needs_answer = True

    strings: StringRule = "casefold"

    def score(self, sample: Sample) -> Score:
        phrases = sample.case.expected.must_include
        if not phrases:
            return Score.skipped("the case has no expected.must_include")
        replies = [normalise(text, self.strings) for _, text in sample.trace.replies]
        evidence = [
            Evidence(text=f"no reply says {quote(phrase)}", expected=phrase)
            for phrase in phrases
            if not any(normalise(phrase, self.strings) in reply for reply in replies)
        ]
        return Score(
            value=1 - len(evidence) / len(phrases),
            reason=joined(e.text for e in evidence) or f"said {joined(map(quote, phrases))}",
            evidence=evidence,
        )
