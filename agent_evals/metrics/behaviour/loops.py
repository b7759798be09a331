"""Metrics of work that an agent repeats without progress: loops and redundant calls."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from pydantic import Field

from agent_evals.core.case import Case
from agent_evals.core.gaps import Basis, Parts
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import REVISED, Evidence, Score
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.values import count, digest
from agent_evals.metrics.base import (
    Count,
    Share,
    call_evidence,
    call_label,
    join_reasons,
    prefer_complete,
    tool_basis,
    top_level_calls,
)
from agent_evals.metrics.pairing import by_step
from agent_evals.metrics.toolset import UsesReadOnly, is_listed

_COMPARED: Parts = ("arguments", "results")  # what makes two calls of a tool the same


def request_key(call: ToolCall) -> tuple[str, str]:
    """Return a key that is equal for equal requests, whatever the order of keys, or 4 or 4.0."""
    args = json.loads(json.dumps(call.args), parse_float=_whole_if_possible)
    return call.name, json.dumps(args, sort_keys=True)


def _whole_if_possible(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


@dataclass(frozen=True)
class Cycle:
    start: int
    period: int
    laps: int
    end: int  # the first item that breaks the pattern, or the number of items


def find_cycles(items: Sequence[Hashable], laps: int) -> Iterator[Cycle]:
    """Yield each stretch that repeats at least `laps` times in a row, the shortest first."""
    codes: dict[Hashable, int] = {}
    row = [codes.setdefault(item, len(codes)) for item in items]
    for period in range(1, len(row) // laps + 1):
        high = -1
        # A run of two laps or more covers a multiple of the period, so look only there.
        for anchor in range(0, len(row) - period, period):
            if anchor <= high:
                continue
            low = high = anchor
            while high + period < len(row) and row[high] == row[high + period]:
                high += 1
            while high > anchor and low and row[low - 1] == row[low - 1 + period]:
                low -= 1
            if (found := (high - low) // period + 1) >= laps:
                yield Cycle(low, period, found, high + period)


@dataclass(frozen=True)
class _Repeat:
    """A cycle that was found. It is a wait if the same request then got a new result."""

    score: Score
    is_wait: bool = False


def _repeated_tools(trace: Trace, times: int) -> set[str]:
    return {name for name, n in Counter(c.name for c in trace.tool_calls).items() if n >= times}


class LoopFree(Share):
    """Whether the agent avoided going in circles and stayed under the graph's step limit.

    A loop is a cycle of tool calls or nodes that repeats within one turn. Polling is no loop:
    a cycle that ends because the same call got a new result was a wait.

    Attributes:
        repeats: How many cycles in a row with the same results make a loop.
        polls: How many cycles of calls in a row make a loop even if the results change.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    version = 2
    rests_on = ("calls", "nodes")
    finds_faults = True

    repeats: int = Field(3, ge=2)
    polls: int = Field(20, ge=2)

    def score(self, sample: Sample) -> Score:
        trace = sample.trace
        loop, waits = None, []
        for repeat in chain(self._call_loops(trace), self._node_loops(trace)):
            if not repeat.is_wait:
                loop = repeat.score
                break
            waits.append(Evidence(text=f"{repeat.score.reason}, and then changed", **REVISED))
        if trace.status == "step_limit":
            limit = Score(
                value=0,
                reason="the run hit its step limit",
                evidence=[Evidence(text=trace.error or "step limit")],
            )
            return (
                loop.model_copy(update={"reason": f"{loop.reason}; {limit.reason}"})
                if loop
                else limit
            )
        sizes = count(len(trace.tool_calls), "call")
        sizes += f" and {count(len(trace.nodes), 'node visit')}" if trace.nodes else ""
        return loop or Score(value=1, reason=f"no loop in {sizes}", evidence=waits[:1])

    def _needs(self, case: Case) -> Parts:
        return ("calls",)

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        trace = sample.trace
        if trace.answer_only and trace.nodes:
            return [Basis(["nodes"])]
        if score.passed is False:
            if trace.status == "step_limit":
                return []
            looped = {trace.tool_calls[e.call].name for e in score.evidence if e.call is not None}
            return tool_basis(_COMPARED, looped)
        repeated = _repeated_tools(trace, min(self.repeats, self.polls))
        return [Basis(self.rests_on), *tool_basis(_COMPARED, repeated)]

    def _former_fingerprint(self) -> str:
        return digest([self.kind(), 1, self.parameters()])

    def _call_loops(self, trace: Trace) -> Iterator[_Repeat]:
        calls, steps = trace.tool_calls, trace.call_steps()
        keys = [request_key(call) for call in calls]

        def with_same_results(groups: list[list[int]]) -> Iterator[_Repeat]:
            laps = [frozenset((keys[i], calls[i].result) for i in group) for group in groups]
            for cycle in find_cycles(laps, self.repeats):
                if len({steps[i] for i in _members(groups, cycle)}) < self.repeats:
                    continue  # parallel calls
                before = {keys[i]: calls[i].result for i in groups[cycle.end - cycle.period]}
                is_wait = cycle.laps < self.polls and any(
                    not calls[i].failed and before.get(keys[i], calls[i].result) != calls[i].result
                    for group in groups[cycle.end : cycle.end + 1]
                    for i in group
                )
                yield _Repeat(_call_loop(trace, groups, cycle, " with the same results"), is_wait)

        turns: dict[int, list[int]] = defaultdict(list)
        for index in top_level_calls(trace, range(len(calls))):
            turns[calls[index].turn].append(index)
        for indexes in turns.values():
            singles = [[i] for i in indexes]
            yield from with_same_results(by_step({i: steps[i] for i in indexes}))
            yield from with_same_results(singles)  # batched differently from lap to lap
            for cycle in find_cycles([keys[i] for i in indexes], self.polls):
                yield _Repeat(_call_loop(trace, singles, cycle, ""))

    def _node_loops(self, trace: Trace) -> Iterator[_Repeat]:
        # A subgraph has no effect of its own: the nodes inside it tell what it did.
        visits = [v for v in trace.node_visits() if v.effect or not trace.visits]
        # A model that at last says something else has given up. Only other nodes can bring news.
        speakers = {m.node for m in trace.messages if m.role == "assistant"}
        for turn in sorted({visit.turn for visit in visits}):
            groups = by_step({i: v.step for i, v in enumerate(visits) if v.turn == turn})
            laps = [
                frozenset((visits[i].node, visits[i].effect) for i in group) for group in groups
            ]
            for cycle in find_cycles(laps, self.repeats):
                nodes = [visits[i].node for i in _members(groups, cycle, 1)]
                before = dict(laps[cycle.end - cycle.period])
                is_wait = cycle.laps < self.polls and any(
                    node not in speakers and before.get(node, effect) != effect
                    for lap in laps[cycle.end : cycle.end + 1]
                    for node, effect in lap
                )
                path = " > ".join(nodes)
                reason = f"the nodes {path} ran {cycle.laps} times in a row with no progress"
                details = {"period": cycle.period, "laps": cycle.laps, "nodes": nodes}
                evidence = [Evidence(text=reason, turn=turn)]
                score = Score(value=0, reason=reason, evidence=evidence, details=details)
                yield _Repeat(score, is_wait)


def _members(groups: list[list[int]], cycle: Cycle, laps: int | None = None) -> list[int]:
    end = cycle.start + cycle.period * (laps or cycle.laps)
    return [index for group in groups[cycle.start : end] for index in group]


def _call_loop(trace: Trace, groups: list[list[int]], cycle: Cycle, how: str) -> Score:
    first, members = _members(groups, cycle, 1), _members(groups, cycle)
    lap = ", ".join(str(trace.tool_calls[i]) for i in first[:8]) + (", ..." if first[8:] else "")
    where = f"calls {members[0] + 1} to {members[-1] + 1}"
    return Score(
        value=0,
        reason=f"{lap} ran {cycle.laps} times in a row{how} (period {cycle.period}, {where})",
        evidence=[
            call_evidence(trace, i, f"{call_label(trace, i)} is part of a loop") for i in members
        ],
        details={"period": cycle.period, "laps": cycle.laps},
    )


class RedundantCalls(Count, UsesReadOnly):
    """The number of tool calls that repeat an earlier call and get the same result.

    A repeat does not count if a tool that may change state was called in between, or if it is part
    of polling that ends in a new result.

    Attributes:
        read_only: The tools that change no state. By default, the suite's.
        ignore: Tools to leave out.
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
        waits = []
        for index, call in enumerate(calls):
            if self._is_left_out(call):
                continue
            first = latest.get(key := request_key(call))
            if first is not None and calls[first].result == call.result:
                repeats[first].append(index)
                continue
            if first in repeats and not call.failed:
                del repeats[first]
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
            return prefer_complete(trace, [tool_basis(_COMPARED, each) for each in options])
        tools = {tool for tool in _repeated_tools(trace, 2) if not is_listed(tool, self.ignore)}
        counted = Basis(["calls"], lambda tool: not is_listed(tool, self.ignore))
        return [counted, *tool_basis(_COMPARED, tools)]

    def _former_fingerprint(self) -> str:
        """Match the first release only with its own `read_only`. Without, that release guessed."""
        if self.read_only is None:
            return self.fingerprint()
        return digest([self.kind(), 1, self.parameters()])
