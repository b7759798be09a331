"""Metrics of whether the agent called the right tools."""

from collections.abc import Iterator, Sized
from dataclasses import replace
from typing import Literal

from agent_evals.core.case import ExpectedCall
from agent_evals.core.gaps import Basis, Parts
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import ToolCall, Trace, delegated_to
from agent_evals.core.values import clip, count
from agent_evals.language.normalize import StringRule
from agent_evals.metrics.base import (
    call_evidence,
    call_label,
    join_reasons,
    prefer_complete,
    tool_basis,
)
from agent_evals.metrics.behaviour.expected_calls import (
    CallComparer,
    ExpectedCallsMetric,
    never_made,
)
from agent_evals.metrics.edited_calls import ReadsEdits, revised
from agent_evals.metrics.matching import Comparer, ListRule
from agent_evals.metrics.pairing import Mode, Pairs, agreement, by_step, left_over, ordered_pairs
from agent_evals.metrics.toolset import Toolset, is_misspelling

_OUTCOMES = {"error": "failed", "invalid": "was invalid", "not_run": "did not run"}


def describe_failure(trace: Trace, index: int) -> str:
    """Say how a failed call ended."""
    call = trace.tool_calls[index]
    said = f" ({clip(call.result, 60)})" if call.result else ""
    return f"{call_label(trace, index)} {_OUTCOMES[call.status]}{said}"


def _with_uncertain_handoffs_as_calls(trace: Trace) -> Trace:
    """Return the trace with each handoff that may also have done work as an ordinary call."""
    if not [call for call in trace.tool_calls if call.may_have_worked]:
        return trace
    calls = [
        call.model_copy(update={"handoff": False}) if call.may_have_worked else call
        for call in trace.tool_calls
    ]
    return trace.model_copy(update={"tool_calls": calls})


def _handoff_caveat(trace: Trace) -> str:
    names = ", ".join(dict.fromkeys(call.name for call in trace.tool_calls if call.may_have_worked))
    return (
        f"{names} may do more than hand off, as its code holds a client or data that changed; "
        f"if it does no more, add `read_only: [{names}]` to the suite"
    )


class _ToolMetric(ExpectedCallsMetric):
    rests_on = ("calls",)

    def score(self, sample: Sample) -> Score:
        expected, trace = sample.case.expected.tool_calls, sample.trace
        if expected is None:
            return Score.skipped("the case has no expected.tool_calls")
        wanted, made = self._wanted(sample), self._made(trace)
        if made and not trace.nodes and [i for i in wanted if expected[i].node]:
            return Score.error("an expected call names its node, but the trace has no nodes")
        due, values = sample.case.expected, self._value_comparer()

        def compare(trace: Trace) -> Score:
            calls = CallComparer(expected, trace, values, due.status, due.agents or ())
            score = self._compare(calls, wanted, made)
            is_revised = calls.has_read_an_edit and isinstance(self, ReadsEdits)
            return revised(score) if is_revised else score

        score, worst = compare(trace), _with_uncertain_handoffs_as_calls(trace)
        lowest = score if worst is trace else compare(worst)
        if (lowest.value or 0) < (self.threshold or 0) <= (score.value or 0):
            score.caveats = [_handoff_caveat(trace)]
        if score.value != 1:
            score.reason += _member_hint(score, trace) or self._read_only_hint(score, trace)
        elif optional := self._excused_count(expected, wanted):
            score.reason += f"; this conversation did not require {count(optional, 'look-up')}"
        return score

    def _excused_count(self, expected: list[ExpectedCall], wanted: Sized) -> int:
        """Return how many of the expected calls are neither wanted nor ignored."""
        if len(wanted) == len(expected):
            return 0
        return sum(not self._is_ignored(call.name) for call in expected) - len(wanted)

    def _read_only_hint(self, score: Score, trace: Trace) -> str:
        """Suggest a `read_only` setting if extra calls are the only fault, and it is not set.

        If it is set, point out a misspelling, where the tools were not known before the run.
        """
        extra = [item.call for item in score.evidence if not hasattr(item, "expected_call")]
        if not extra or len(extra) < len(score.evidence):
            return ""
        names = dict.fromkeys(trace.tool_calls[j].name for j in extra if j is not None)
        if (listed := self._from_suite() or self.read_only) is not None:
            near = (f"{n!r} for {t!r}" for n in listed for t in names if is_misspelling(n, t))
            return next((f"; `read_only` may have {pair}" for pair in near), "")
        return (
            f"; if these tools change nothing, add `read_only: [{', '.join(names)}]` to the suite"
        )

    def _extra(self, calls: CallComparer, unpaired: list[int]) -> list[int]:
        """Return the unpaired calls that count against the agent."""
        trace, due = calls.trace, {call.name for call in calls.expected}
        needless = calls.needless_wrappers() if trace.members and unpaired else ()

        def is_free(call: ToolCall) -> bool:
            if call.name in needless:
                call = call.model_copy(update={"handoff": False})
            return self._is_harmless(call, trace, due)

        return [j for j in unpaired if not is_free(trace.tool_calls[j])]

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        trace, expected = sample.trace, sample.case.expected.tool_calls or []
        wanted = [expected[i] for i in self._wanted(sample)]
        due = {call.name for call in wanted}
        if score.passed is False and self.threshold == 1 and score.evidence:
            return prefer_complete(trace, list(self._bases_of_faults(sample, score, due)))

        def may_be_extra(tool: str) -> bool:
            return not (self._is_ignored(tool) or self._is_read_only(tool, trace))

        bases = self._basis_of_matches(trace, score, wanted)
        if self._excused_count(expected, wanted):
            bases.append(Basis(["inputs"]))  # the user may have named a look-up that was excused
        if self._counts_extras() or not wanted:
            bases.append(Basis(["calls"], may_be_extra))
        if score.value != 1:
            bases += tool_basis(("calls", *self._compared_parts()), due)
        return bases

    def _bases_of_faults(
        self, sample: Sample, score: Score, due: set[str]
    ) -> Iterator[list[Basis]]:
        """Yield the data that each fault depends on. One certain fault is enough to fail."""
        trace, expected = sample.trace, sample.case.expected.tool_calls or []
        for item in score.evidence:
            call = None if item.call is None else trace.tool_calls[item.call]
            index = getattr(item, "expected_call", None)
            if call and index is None and call.name not in due:
                yield tool_basis(self._excusing_parts(), {call.name})
                continue
            name = call.name if call else expected[index or 0].name
            tools = due if self._is_ordered() else {name}
            is_extra = call and not call.failed and not self._is_harmless(call, trace, due)
            if index is None or (is_extra and self._counts_extras()):
                yield tool_basis(self._compared_parts(), tools)
            elif self._counts_missing():  # the right call may be one that was not seen
                yield tool_basis(("calls", *self._compared_parts()), tools)

    def _basis_of_matches(
        self, trace: Trace, score: Score, wanted: list[ExpectedCall]
    ) -> list[Basis]:
        return []

    def _compared_parts(self) -> Parts:
        """Return what decides, beside its name, whether a call meets an expected one."""
        return ()

    def _excusing_parts(self) -> Parts:
        """Return what could excuse a call of a tool that was not expected."""
        return ()

    def _counts_extras(self) -> bool:
        return True

    def _counts_missing(self) -> bool:
        return True

    def _value_comparer(self) -> Comparer:
        return Comparer()

    def _compare(self, calls: CallComparer, wanted: list[int], made: list[int]) -> Score:
        raise NotImplementedError


def _all_made_reason(wanted: list[int]) -> str:
    return f"made the {count(len(wanted), 'expected call')}" if wanted else "no call was due"


def _member_hint(score: Score, trace: Trace) -> str:
    """Say how to allow an extra call that only delegates to a member the case does not name."""
    faults = [(item.call, getattr(item, "expected_call", None)) for item in score.evidence]
    extra = [trace.tool_calls[j] for j, due in faults if j is not None and due is None]
    asking = [call for call in extra if call.handoff]
    asked = (m.name for call in asking for m in trace.members if delegated_to(call, m))
    return next(
        (f"; if {name} should work here, name it in `expected.agents`" for name in asked), ""
    )


def _missing_and_extra(
    expected: list[ExpectedCall], missing: list[int], trace: Trace, extra: list[int], fault: str
) -> list[Evidence]:
    return [
        *(never_made(expected, i) for i in missing),
        *(call_evidence(trace, j, f"{call_label(trace, j)} {fault}") for j in extra),
    ]


def _near_miss(calls: CallComparer, wanted: int, made: int) -> str:
    """Return why a call with the right name and arguments does not meet its expectation."""
    due, call = calls.expected[wanted], calls.trace.tool_calls[made]
    name = call_label(calls.trace, made)
    if not calls.is_by_agent(wanted, made):
        return f"{name}{'' if call.agent else ' by the top graph'} was expected of {due.agent}"
    if not calls.is_in_place(wanted, made):
        return f"{name} was made in {call.node or 'no node'}, expected {due.node}"
    if not calls.ended_as_expected(wanted, made):
        return f"{name} has the status {call.status}, expected {due.status or 'ok'}"
    return f"{name} is out of order: it is due as expected call {wanted + 1}"


def _usable_calls(calls: CallComparer, wanted: list[int], made: list[int]) -> list[int]:
    """Return the calls that did not fail, or that failed as some expectation says they should."""
    actual = calls.trace.tool_calls
    if not (failed := {j for j in made if actual[j].failed}):
        return made
    near = calls.could_fit(sorted(failed))
    may_fail = (i for i in wanted if calls.expected[i].status or calls.run_status != "ok")
    failed -= {j for i in may_fail for j in near(i) if calls.meets(i, j)}
    return [j for j in made if j not in failed]


class ToolSelection(_ToolMetric):
    """Whether the agent chose the tools in `expected.tool_calls`, by name alone (F1).

    The arguments and outcomes of the calls do not count.

    Attributes:
        read_only: Tools whose extra calls do not lower the score. By default, the suite's.
        ignore: Tools to leave out of both the expected and the actual calls.
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    def _compare(self, calls: CallComparer, wanted: list[int], made: list[int]) -> Score:
        trace, pairs = calls.trace, calls.closest(wanted, made)
        extra = self._extra(calls, left_over(made, pairs, 1))
        evidence = _missing_and_extra(
            calls.expected, left_over(wanted, pairs, 0), trace, extra, "was not expected"
        )
        value, details = agreement(len(pairs), len(wanted), len(pairs) + len(extra))
        reason = join_reasons(e.text for e in evidence) or (
            "chose the expected tools" if wanted else _all_made_reason(wanted)
        )
        return Score(value=value, reason=reason, evidence=evidence, details=details)


class ToolEfficiency(_ToolMetric):
    """The share of the agent's tool calls that were needed, going by `expected.tool_calls`.

    Leaving out a needed call also lowers the score.

    Attributes:
        read_only: Tools whose extra calls do not lower the score. By default, the suite's.
        ignore: Tools to leave out of both the expected and the actual calls.
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    def _compare(self, calls: CallComparer, wanted: list[int], made: list[int]) -> Score:
        pairs = calls.closest(wanted, made)
        missing, extra = left_over(wanted, pairs, 0), self._extra(calls, left_over(made, pairs, 1))
        total = len(pairs) + len(extra)
        evidence = _missing_and_extra(calls.expected, missing, calls.trace, extra, "was not needed")
        tally = f"made {count(total, 'call')}, needed {len(wanted)}"
        return Score(
            value=len(pairs) / max(total, len(wanted)) if total or wanted else 1.0,
            reason=join_reasons([tally, *(e.text for e in evidence)]),
            evidence=evidence,
            details={"needed": len(wanted), "made": total},
        )


class ToolCorrectness(_ToolMetric, ReadsEdits):
    """Whether the agent made the calls in `expected.tool_calls`, with the right arguments (F1).

    A call that failed meets an expectation only if it was expected to fail.

    Attributes:
        mode: "unordered" (any order), "strict" (this order, nothing else), "in_order" (this order,
            extras allowed), "subset" (only expected calls) or "superset" (extras allowed).
        read_only: Tools whose extra calls do not lower the score. By default, the suite's.
        failed: With "count", a failed call of a tool that was not expected is an extra call. With
            "ignore", no failed call is.
        strings: How texts are compared: "exact", "casefold" (ignore case) or "loose" (also ignore
            spaces and punctuation).
        lists: Whether lists are compared as "ordered" or "unordered".
        ignore: Tools to leave out of both the expected and the actual calls.
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    mode: Mode = "unordered"
    failed: Literal["count", "ignore"] = "count"
    strings: StringRule = "exact"
    lists: ListRule = "ordered"

    def _value_comparer(self) -> Comparer:
        return Comparer(self.strings, self.lists)

    def _is_ordered(self) -> bool:
        return self.mode in ("strict", "in_order")

    def _counts_extras(self) -> bool:
        return self.mode not in ("superset", "in_order")

    def _counts_missing(self) -> bool:
        return self.mode != "subset"

    def _compared_parts(self) -> Parts:
        return ("arguments", "results")

    def _excusing_parts(self) -> Parts:
        return ("results",) if self.failed == "ignore" else ()

    def _basis_of_matches(
        self, trace: Trace, score: Score, wanted: list[ExpectedCall]
    ) -> list[Basis]:
        calls = trace.tool_calls
        # A look-up that matched was readable, and the arguments of further ones do not matter.
        unread = {calls[j].name for _, j in score.details.get("pairs", ()) if not calls[j].args}
        compared = {
            call.name
            for call in wanted
            if call.args is not None
            and (call.name in unread or not self._is_read_only(call.name, trace))
        }
        # A call that was left out as failed may only seem so because its arguments were unreadable.
        left_out = {calls[j].name for j in score.details.get("left_out", ())}
        compared |= {name for name in left_out if not self._is_read_only(name, trace)}
        ended = compared | {call.name for call in wanted}
        return tool_basis(("arguments",), compared) + tool_basis(("results",), ended)

    def _compare(self, calls: CallComparer, wanted: list[int], made: list[int]) -> Score:
        trace, actual = calls.trace, calls.trace.tool_calls
        pairs = self._pair(calls, wanted, _usable_calls(calls, wanted, made))
        if len(pairs) == len(wanted) == len(made):
            details = {"precision": 1.0, "recall": 1.0, "pairs": pairs, "left_out": []}
            return Score(value=1.0, reason=_all_made_reason(wanted), details=details)
        due, unmatched = {calls.expected[i].name for i in wanted}, left_over(made, pairs, 1)
        left_out = [
            j
            for j in unmatched
            if actual[j].failed and (self.failed == "ignore" or actual[j].name in due)
        ]
        free = set(left_out)
        unpaired = [j for j in unmatched if j not in free]
        extra = self._extra(calls, unpaired)
        missing = left_over(wanted, pairs, 0)
        value, shares = agreement(len(pairs), len(wanted), len(pairs) + len(extra), self.mode)

        evidence = self._explain(calls, missing, unpaired, extra, left_out) if value < 1 else []
        named = {item.call for item in evidence}
        notes = [f"left out: {describe_failure(trace, j)}" for j in left_out if j not in named]
        verdict = join_reasons(e.text for e in evidence) or self._success_reason(wanted, pairs)
        return Score(
            value=value,
            reason="; ".join([verdict, *notes]),
            evidence=evidence,
            details={**shares, "pairs": pairs, "left_out": left_out},
        )

    def _success_reason(self, wanted: list[int], pairs: Pairs) -> str:
        if len(pairs) == len(wanted):
            return _all_made_reason(wanted)
        return f"made {len(pairs)} of {count(len(wanted), 'allowed call')} and no other"

    def _pair(self, calls: CallComparer, wanted: list[int], usable: list[int]) -> Pairs:
        if self._is_ordered():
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
        """Compare each unmet expectation with the call that came closest to it."""
        trace = calls.trace
        near = calls.closest(missing, unpaired if self._counts_missing() else extra, others=0.2)
        tried = calls.closest(left_over(missing, near, 0), left_out)
        evidence: list[Evidence] = []
        for i, j in near:
            evidence += calls.wrong_arguments(i, j) or [
                call_evidence(trace, j, _near_miss(calls, i, j), expected_call=i)
            ]
        for i, j in tried:
            evidence.append(call_evidence(trace, j, describe_failure(trace, j), expected_call=i))
            evidence += calls.wrong_arguments(i, j)
        absent = left_over(missing, near + tried, 0) if self._counts_missing() else []
        allowed = not self._counts_extras() and bool(missing)
        surplus = [] if allowed else left_over(extra, near, 1)
        return evidence + _missing_and_extra(
            calls.expected, absent, trace, surplus, "was not expected"
        )


def without_harmless_calls(sample: Sample, toolset: Toolset) -> Sample:
    """Return the sample with only the calls that count, for another library's tool metric."""
    case, trace = sample.case, _with_uncertain_handoffs_as_calls(sample.trace)
    if (expected := case.expected.tool_calls) is None:
        return sample
    metric = ToolSelection()._with_toolset(toolset)
    calls = CallComparer(expected, trace, Comparer(), agents=case.expected.agents or ())
    wanted, made = metric._wanted(sample), metric._made(trace)
    pairs = calls.closest(wanted, made)
    kept = {j: trace.tool_calls[j] for j in metric._extra(calls, left_over(made, pairs, 1))}
    for i, j in pairs:
        compared = {"args": calls.arguments(i, j), "ran_with": None}
        kept[j] = trace.tool_calls[j].model_copy(update=compared)
    due = case.expected.model_copy(update={"tool_calls": [expected[i] for i in wanted]})
    return replace(
        sample,
        case=case.model_copy(update={"expected": due}),
        trace=trace.model_copy(update={"tool_calls": [kept[j] for j in sorted(kept)]}),
    )
