"""Work that an agent repeats without getting anywhere."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import Field

from agent_evals.core.gaps import Basis
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.values import count
from agent_evals.metrics.base import Count, Share, at_call, chosen, joined, label
from agent_evals.metrics.comparing.pairing import by_step

_READS = "check count describe fetch find get list look lookup query read search show view"
_WRITES = """add append apply approve archive assign book buy cancel change charge clear click close
    commit create delete deploy disable edit enable exec execute insert install issue mark modify
    move patch pay place post publish push put refund remove rename replace reserve reset restart
    run save schedule sell send set start stop submit tag toggle transfer update upload upsert void
    write"""
_CHANGES_STATE = dict.fromkeys(_READS.split(), False) | dict.fromkeys(_WRITES.split(), True)


def changes_state(tool: str) -> bool | None:
    """A guess from the first verb in its name; None if it has none that is known."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", tool)]
    return next((_CHANGES_STATE[word] for word in words if word in _CHANGES_STATE), None)


def request_key(call: ToolCall) -> tuple[str, str]:
    """Equal for the same request, in any order of keys and for 4 and 4.0."""
    args = json.loads(json.dumps(call.args), parse_float=_whole_if_possible)
    return call.name, json.dumps(args, sort_keys=True)


def _whole_if_possible(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


@dataclass(frozen=True)
class Cycle:
    start: int
    period: int
    laps: int


def find_cycle(items: Sequence[Hashable], laps: int) -> Cycle | None:
    """The shortest stretch that stands at least `laps` times in a row."""
    codes: dict[Hashable, int] = {}
    row = [codes.setdefault(item, len(codes)) for item in items]
    for period in range(1, len(row) // laps + 1):
        # A run of two laps or more covers a multiple of the period, so look only there.
        for anchor in range(0, len(row) - period, period):
            low = high = anchor
            while high + period < len(row) and row[high] == row[high + period]:
                high += 1
            while high > anchor and low and row[low - 1] == row[low - 1 + period]:
                low -= 1
            if (found := (high - low) // period + 1) >= laps:
                return Cycle(low, period, found)
    return None


class LoopFree(Share):
    """Whether the agent avoided going in circles and stayed under the graph's step limit.

    A loop is a cycle of tool calls or nodes that repeats within one turn.

    Attributes:
        repeats: How many cycles in a row with the same results make a loop.
        polls: How many cycles of calls in a row make a loop even if the results change.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    rests_on = ("calls", "arguments", "results", "nodes")
    finds_faults = True

    repeats: int = Field(3, ge=2)
    polls: int = Field(20, ge=2)

    def score(self, sample: Sample) -> Score:
        trace = sample.trace
        loop = next(self._call_loops(trace), None) or next(self._node_loops(trace), None)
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
        return loop or Score(value=1, reason=f"no cycle in {sizes}")

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        by_nodes = sample.trace.answer_only and sample.trace.nodes
        return [Basis(["nodes"])] if by_nodes else super().basis(sample, score)

    def _call_loops(self, trace: Trace) -> Iterator[Score]:
        calls, steps = trace.tool_calls, trace.call_steps()
        keys = [request_key(call) for call in calls]
        turns: dict[int, list[int]] = defaultdict(list)
        for index in chosen(trace, range(len(calls))):
            turns[calls[index].turn].append(index)
        for indexes in turns.values():
            groups = by_step({i: steps[i] for i in indexes})
            same = [frozenset((keys[i], calls[i].result) for i in group) for group in groups]
            if cycle := find_cycle(same, self.repeats):
                yield _call_loop(trace, groups, cycle, " with the same results")
            # The same calls, batched differently from lap to lap.
            singles = [[i] for i in indexes]
            cycle = find_cycle([(keys[i], calls[i].result) for i in indexes], self.repeats)
            if cycle and len({steps[i] for i in _members(singles, cycle)}) >= self.repeats:
                yield _call_loop(trace, singles, cycle, " with the same results")
            if cycle := find_cycle([keys[i] for i in indexes], self.polls):
                yield _call_loop(trace, singles, cycle, "")

    def _node_loops(self, trace: Trace) -> Iterator[Score]:
        # A subgraph has no effect of its own: the nodes inside it tell what it did.
        visits = [v for v in trace.node_visits() if v.effect or not trace.visits]
        for turn in sorted({visit.turn for visit in visits}):
            groups = by_step({i: v.step for i, v in enumerate(visits) if v.turn == turn})
            laps = [
                frozenset((visits[i].node, visits[i].effect) for i in group) for group in groups
            ]
            if cycle := find_cycle(laps, self.repeats):
                lap = groups[cycle.start : cycle.start + cycle.period]
                nodes = [visits[i].node for group in lap for i in group]
                path = " > ".join(nodes)
                reason = f"the nodes {path} ran {cycle.laps} times in a row with no progress"
                details = {"period": cycle.period, "laps": cycle.laps, "nodes": nodes}
                yield Score(
                    value=0,
                    reason=reason,
                    evidence=[Evidence(text=reason, turn=turn)],
                    details=details,
                )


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
        evidence=[at_call(trace, i, f"{label(trace, i)} is part of a loop") for i in members],
        details={"period": cycle.period, "laps": cycle.laps},
    )


class RedundantCalls(Count):
    """The number of tool calls that repeat an earlier call and get the same result.

    A repeat does not count if a tool that changes state was called in between.

    Attributes:
        read_only: The tools that change no state. With None, that is guessed from their names.
        ignore: Tools to leave out.
        threshold: The highest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    rests_on = ("calls", "arguments", "results")

    read_only: Strings | None = None
    ignore: Strings = []

    def score(self, sample: Sample) -> Score:
        trace = sample.trace
        seen: dict[Hashable, int] = {}
        evidence = []
        for index, call in enumerate(trace.tool_calls):
            if call.name in self.ignore or call.status == "not_run" or call.parent:
                continue
            key = (request_key(call), call.result)
            if key in seen:
                text = f"{label(trace, index)} repeats call {seen[key] + 1} and its result"
                evidence.append(at_call(trace, index, text, repeats=seen[key]))
                continue
            if not call.failed and self._changes_state(call.name):
                seen.clear()
            seen[key] = index
        return Score(
            value=len(evidence),
            reason=joined(e.text for e in evidence)
            or f"no repeat in {count(len(trace.tool_calls), 'call')}",
            evidence=evidence,
        )

    def _changes_state(self, tool: str) -> bool:
        return bool(changes_state(tool)) if self.read_only is None else tool not in self.read_only
