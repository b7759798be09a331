"""Whether the agent called the right tools."""

from typing import Literal

from agent_evals.core.case import ExpectedCall
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Trace
from agent_evals.core.values import clip, count
from agent_evals.language.folding import StringRule
from agent_evals.metrics.base import Share, at_call, chosen, joined, label
from agent_evals.metrics.behaviour.tool_arguments import CallComparer, never_made
from agent_evals.metrics.comparing.matching import Comparer, ListRule
from agent_evals.metrics.comparing.pairing import (
    Mode,
    Pairs,
    agreement,
    by_step,
    ordered_pairs,
    rest,
)

_OUTCOMES = {"error": "failed", "invalid": "was invalid", "not_run": "did not run"}


def outcome(trace: Trace, index: int) -> str:
    """Say how a failed call ended."""
    call = trace.tool_calls[index]
    said = f" ({clip(call.result, 60)})" if call.result else ""
    return f"{label(trace, index)} {_OUTCOMES[call.status]}{said}"


class _ToolMetric(Share):
    reads = ("tool_calls",)
    rests_on = ("calls", "arguments", "results")

    ignore: Strings = []

    def score(self, sample: Sample) -> Score:
        expected, trace = sample.case.expected.tool_calls, sample.trace
        if expected is None:
            return Score.skipped("the case has no expected.tool_calls")
        wanted = [i for i, call in enumerate(expected) if call.name not in self.ignore]
        made = [j for j, call in enumerate(trace.tool_calls) if call.name not in self.ignore]
        if any(expected[i].node for i in wanted) and made and not trace.nodes:
            return Score.error("an expected call names its node, but the trace has no nodes")
        calls = CallComparer(expected, trace, self._values(), sample.case.expected.status)
        return self._compare(calls, wanted, made)

    def _values(self) -> Comparer:
        return Comparer()

    def _compare(self, calls: CallComparer, wanted: list[int], made: list[int]) -> Score:
        raise NotImplementedError


def _all_made(wanted: list[int]) -> str:
    return f"made the {count(len(wanted), 'expected call')}" if wanted else "no call was due"


def _missing_and_extra(
    expected: list[ExpectedCall], missing: list[int], trace: Trace, extra: list[int], fault: str
) -> list[Evidence]:
    return [
        *(never_made(expected, i) for i in missing),
        *(at_call(trace, j, f"{label(trace, j)} {fault}") for j in extra),
    ]


def _near_miss(calls: CallComparer, wanted: int, made: int) -> str:
    """Why a call with the right name and arguments does not meet its expectation."""
    due, call, name = calls.expected[wanted], calls.trace.tool_calls[made], label(calls.trace, made)
    if not calls.is_in_place(wanted, made):
        return f"{name} was made in {call.node or 'no node'}, expected {due.node}"
    if not calls.ended_as_due(wanted, made):
        return f"{name} has the status {call.status}, expected {due.status or 'ok'}"
    return f"{name} is out of order: it is due as expected call {wanted + 1}"


def _usable(calls: CallComparer, wanted: list[int], made: list[int]) -> list[int]:
    """The calls that did not fail, or that failed as some expectation says they should."""
    failed = {j for j in made if calls.trace.tool_calls[j].failed}
    if failed:
        near = calls.could_fit(sorted(failed))
        may_fail = (i for i in wanted if calls.expected[i].status or calls.run_status != "ok")
        failed -= {j for i in may_fail for j in near(i) if calls.meets(i, j)}
    return [j for j in made if j not in failed]


class ToolSelection(_ToolMetric):
    """Whether the agent chose the tools in `expected.tool_calls`, by name alone (F1).

    The arguments and outcomes of the calls do not count.

    Attributes:
        read_only: Tools whose extra calls do not lower the score.
        ignore: Tools to leave out of both the expected and the actual calls.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    read_only: Strings = []

    def _compare(self, calls: CallComparer, wanted: list[int], made: list[int]) -> Score:
        trace, pairs = calls.trace, calls.closest(wanted, made)
        unpaired = chosen(trace, rest(made, pairs, 1))
        extra = [j for j in unpaired if trace.tool_calls[j].name not in self.read_only]
        evidence = _missing_and_extra(
            calls.expected, rest(wanted, pairs, 0), trace, extra, "was not expected"
        )
        value, details = agreement(len(pairs), len(wanted), len(pairs) + len(extra))
        reason = joined(e.text for e in evidence) or (
            "chose the expected tools" if wanted else _all_made(wanted)
        )
        return Score(value=value, reason=reason, evidence=evidence, details=details)


class ToolEfficiency(_ToolMetric):
    """The share of the agent's tool calls that were needed, going by `expected.tool_calls`.

    Leaving out a needed call also lowers the score.

    Attributes:
        ignore: Tools to leave out of both the expected and the actual calls.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    def _compare(self, calls: CallComparer, wanted: list[int], made: list[int]) -> Score:
        pairs = calls.closest(wanted, made)
        missing, extra = rest(wanted, pairs, 0), chosen(calls.trace, rest(made, pairs, 1))
        total = len(pairs) + len(extra)
        evidence = _missing_and_extra(calls.expected, missing, calls.trace, extra, "was not needed")
        tally = f"made {count(total, 'call')}, needed {len(wanted)}"
        return Score(
            value=len(pairs) / max(total, len(wanted)) if total or wanted else 1.0,
            reason=joined([tally, *(e.text for e in evidence)]),
            evidence=evidence,
            details={"needed": len(wanted), "made": total},
        )


class ToolCorrectness(_ToolMetric):
    """Whether the agent made the calls in `expected.tool_calls`, with the right arguments (F1).

    A call that failed meets an expectation only if it was expected to fail.

    Attributes:
        mode: "unordered" (any order), "strict" (this order, nothing else), "in_order" (this order,
            extras allowed), "subset" (only expected calls) or "superset" (extras allowed).
        read_only: Tools whose extra calls do not lower the score.
        failed: With "count", a failed call of a tool that was not expected is an extra call. With
            "ignore", no failed call is.
        strings: How texts are compared: "exact", "casefold" (ignore case) or "loose" (also ignore
            spaces and punctuation).
        lists: Whether lists are compared as "ordered" or "unordered".
        ignore: Tools to leave out of both the expected and the actual calls.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    mode: Mode = "unordered"
    read_only: Strings = []
    failed: Literal["count", "ignore"] = "count"
    strings: StringRule = "exact"
    lists: ListRule = "ordered"

    def _values(self) -> Comparer:
        return Comparer(self.strings, self.lists)

    def _compare(self, calls: CallComparer, wanted: list[int], made: list[int]) -> Score:
        trace, actual = calls.trace, calls.trace.tool_calls
        pairs = self._pair(calls, wanted, _usable(calls, wanted, made))
        if len(pairs) == len(wanted) == len(made):
            details = {"precision": 1.0, "recall": 1.0, "pairs": pairs, "left_out": []}
            return Score(value=1.0, reason=_all_made(wanted), details=details)
        due = {calls.expected[i].name for i in wanted}
        left_out = [
            j
            for j in rest(made, pairs, 1)
            if actual[j].failed and (self.failed == "ignore" or actual[j].name in due)
        ]
        free = set(left_out)
        unpaired = [j for j in rest(made, pairs, 1) if j not in free]
        extra = [j for j in chosen(trace, unpaired) if actual[j].name not in self.read_only]
        missing = rest(wanted, pairs, 0)
        value, shares = agreement(len(pairs), len(wanted), len(pairs) + len(extra), self.mode)

        evidence = self._explain(calls, missing, unpaired, extra, left_out) if value < 1 else []
        named = {item.call for item in evidence}
        notes = [f"left out: {outcome(trace, j)}" for j in left_out if j not in named]
        verdict = joined(e.text for e in evidence) or self._met(wanted, pairs)
        return Score(
            value=value,
            reason="; ".join([verdict, *notes]),
            evidence=evidence,
            details={**shares, "pairs": pairs, "left_out": left_out},
        )

    def _met(self, wanted: list[int], pairs: Pairs) -> str:
        if len(pairs) == len(wanted):
            return _all_made(wanted)
        return f"made {len(pairs)} of {count(len(wanted), 'allowed call')} and no other"

    def _pair(self, calls: CallComparer, wanted: list[int], usable: list[int]) -> Pairs:
        if self.mode in ("strict", "in_order"):
            steps = calls.trace.call_steps()
            in_steps = by_step({j: steps[j] for j in usable})
            return ordered_pairs(wanted, in_steps, calls.meets, calls.could_fit(usable))
        return calls.pair(wanted, usable, calls.meets)

    def _explain(
        self,
        calls: CallComparer,
        missing: list[int],
        unpaired: list[int],
        extra: list[int],
        left_out: list[int],
    ) -> list[Evidence]:
        """Set each unmet expectation against the call that came closest to it."""
        trace = calls.trace
        near = calls.closest(missing, unpaired)
        tried = calls.closest(rest(missing, near, 0), left_out)
        evidence: list[Evidence] = []
        for i, j in near:
            evidence += calls.wrong_arguments(i, j) or [
                at_call(trace, j, _near_miss(calls, i, j), expected_call=i)
            ]
        for i, j in tried:
            evidence.append(at_call(trace, j, outcome(trace, j), expected_call=i))
            evidence += calls.wrong_arguments(i, j)
        absent = [] if self.mode == "subset" else rest(missing, near + tried, 0)
        allowed = self.mode in ("superset", "in_order") and bool(missing)
        surplus = [] if allowed else rest(extra, near, 1)
        return evidence + _missing_and_extra(
            calls.expected, absent, trace, surplus, "was not expected"
        )
