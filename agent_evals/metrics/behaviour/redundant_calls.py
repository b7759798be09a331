"""The metric of tool calls that repeat an earlier one for nothing."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise

from agent_evals.core.gaps import Basis
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import REVISED, Evidence, Score
from agent_evals.core.trace import ToolCall
from agent_evals.core.values import count, digest
from agent_evals.metrics.base import (
    Count,
    call_evidence,
    call_label,
    join_reasons,
    prefer_complete,
    tool_basis,
)
from agent_evals.metrics.behaviour.loops import COMPARED, repeated_tools, request_key
from agent_evals.metrics.behaviour.members import MemberMetric, done_by
from agent_evals.metrics.toolset import UsesReadOnly, is_listed


class RedundantCalls(Count, UsesReadOnly, MemberMetric):
    """The number of tool calls that repeat an earlier call and get the same result.

    A repeat does not count if a tool that may change state was called in between, or if it is part
    of polling that ends in a new result.

    Attributes:
        read_only: The tools that change no state. By default, the suite's.
        ignore: Tools to leave out.
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The highest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    version = 2
    rests_on = ("calls",)

    ignore: Strings = []

    def score(self, sample: Sample) -> Score:
        trace = sample.trace
        calls = trace.tool_calls
        latest: dict[Hashable, int] = {}  # for each request, the first call with its latest result
        repeats: dict[int, list[int]] = defaultdict(list)  # by the call that they repeat
        waits, is_own = [], done_by(trace, self.agent)
        for index, call in enumerate(calls):
            if self._is_left_out(call):
                continue
            first = latest.get(key := request_key(call))
            if first is not None and calls[first].result == call.result:
                repeats[first].append(index)
                continue
            if first in repeats and not call.failed:
                _excuse_wait([first, *repeats.pop(first), index], repeats)
                text = f"{call_label(trace, index)} ends a wait with a new result"
                waits.append(Evidence(text=text, **REVISED))
            if not call.failed and not self._is_read_only(call.name, trace):
                latest.clear()
            latest[key] = index
        evidence = [
            call_evidence(
                trace, j, f"{call_label(trace, j)} repeats call {i + 1} and its result", repeats=i
            )
            for j, i in sorted((j, i) for i, later in repeats.items() for j in later)
            if is_own(calls[j])
        ]
        reason = (
            join_reasons(e.text for e in evidence) or f"no repeat in {count(len(calls), 'call')}"
        )
        return Score(value=len(evidence), reason=reason, evidence=evidence + waits)

    def _is_left_out(self, call: ToolCall) -> bool:
        is_no_work = call.status == "not_run" or call.handoff or call.parent is not None
        return is_no_work or is_listed(call.name, self.ignore)

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        trace = sample.trace
        if score.passed is False:
            tools = {trace.tool_calls[e.call].name for e in score.evidence if e.call is not None}
            options = [{tool} for tool in tools] if self.threshold == 0 else [tools]
            return prefer_complete(trace, [tool_basis(COMPARED, each) for each in options])
        tools = {tool for tool in repeated_tools(trace, 2) if not is_listed(tool, self.ignore)}
        counted = Basis(["calls"], lambda tool: not is_listed(tool, self.ignore))
        return [counted, *tool_basis(COMPARED, tools)]

    def _former_fingerprint(self) -> str:
        """Match the first release only if `read_only` is set, as it guessed otherwise."""
        if self.read_only is None:
            return self.fingerprint()
        return digest([self.kind(), 1, self.parameters()])


def _excuse_wait(polls: list[int], repeats: dict[int, list[int]]) -> None:
    """Drop the repeats of a call that came between every two polls, as a sleep does."""
    for first, later in repeats.items():
        if all(any(a < j < b for j in (first, *later)) for a, b in pairwise(polls)):
            later[:] = [j for j in later if not polls[0] < j < polls[-1]]
