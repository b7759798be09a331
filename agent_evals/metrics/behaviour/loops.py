"""Metrics of repetition without progress: loops, and redundant tool calls."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

from pydantic import Field

from agent_evals.core.case import Case
from agent_evals.core.gaps import Basis, Parts
from agent_evals.core.members import Member
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import REVISED, Evidence, Score
from agent_evals.core.trace import ToolCall, Trace, Visit, delegated_to
from agent_evals.core.values import compact, count, digest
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
from agent_evals.metrics.behaviour.members import MemberMetric, done_by, runs_of
from agent_evals.metrics.pairing import by_step
from agent_evals.metrics.toolset import UsesReadOnly, is_listed

COMPARED: Parts = ("arguments", "results")  # what makes two calls of a tool the same
_LONGEST_NOTE = 200  # characters; a longer text in a handoff may be the work itself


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
    """A cycle that was found. It is a wait if the same request then got a new result.

    Its score is an error if the trace cannot tell it from progress.
    """

    score: Score
    is_wait: bool = False


def repeated_tools(trace: Trace, times: int) -> set[str]:
    return {name for name, n in Counter(c.name for c in trace.tool_calls).items() if n >= times}


class LoopFree(Share, MemberMetric):
    """Whether the agent avoided going in circles and stayed under the graph's step limit.

    A loop is a cycle of tool calls or nodes that repeats within one turn, or members of a team
    that hand a task back and forth. Polling is no loop: a cycle that ends because the same call
    got a new result was a wait.

    Attributes:
        repeats: How many cycles in a row with the same results make a loop.
        polls: How many cycles of calls in a row make a loop even if the results change.
        agent: The only member of a team whose work counts. By default, all work does.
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
        loop, doubt, waits = None, None, []
        found = chain(self._handoff_loops(trace), self._call_loops(trace), self._node_loops(trace))
        for repeat in found:
            if repeat.is_wait:
                waits.append(Evidence(text=f"{repeat.score.reason}, and then changed", **REVISED))
            elif repeat.score.status == "error":
                doubt = doubt or repeat.score
            else:
                loop = repeat.score
                break
        if trace.status == "step_limit" and self._was_cut_off(trace):
            limit = Score(
                value=0,
                reason="the run hit its step limit",
                evidence=[Evidence(text=trace.error or "step limit")],
            )
            if loop:
                loop.reason += f"; {limit.reason}"
            return loop or limit
        sizes = count(len(self._own_calls(trace)), "call")
        if trace.nodes and not self.agent:
            sizes += f" and {count(len(trace.nodes), 'node visit')}"
        return loop or doubt or Score(value=1, reason=f"no loop in {sizes}", evidence=waits[:1])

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
            return tool_basis(COMPARED, looped)
        repeated = repeated_tools(trace, min(self.repeats, self.polls))
        return [Basis(self.rests_on), *tool_basis(COMPARED, repeated)]

    def _former_fingerprint(self) -> str:
        return digest([self.kind(), 1, self.parameters()])

    def _was_cut_off(self, trace: Trace) -> bool:
        """Return whether the agent that it checks was the one at work when the run ended."""
        return not (self.agent and trace.visits) or done_by(trace, self.agent)(trace.visits[-1])

    def _handoff_loops(self, trace: Trace) -> Iterator[_Repeat]:
        """Yield the cycles of members. Rewording a handoff is no progress, but a new result is."""
        if len(trace.members) < 3:
            return
        effects = _effects_of_members(trace)
        own = runs_of(trace, self.agent) if self.agent else effects
        teams: dict[object, list[Member]] = defaultdict(list)
        for member in trace.members[1:]:
            teams[member.turn, member.parent].append(member)
        for runs in teams.values():
            groups = by_step({i: run.parallel or run.id for i, run in enumerate(runs)})
            laps = [frozenset((runs[i].name, effects[runs[i].id]) for i in g) for g in groups]
            for cycle in find_cycles(laps, self.repeats):
                lap = [runs[i] for i in _items_of(groups, cycle, 1)]
                names = [run.name for run in lap]
                if cycle.period == 1 or not any(run.id in own for run in lap):
                    continue
                reason = (
                    f"{' > '.join(map(str, names))} passed the task around {cycle.laps} times "
                    "in a row with no progress"
                )
                details = {"period": cycle.period, "laps": cycle.laps, "agents": names}
                evidence = [Evidence(text=reason, turn=lap[0].turn)]
                # As in polling, a result that changes at last shows that they were waiting.
                before = {name: effect.work for name, effect in laps[cycle.end - cycle.period]}
                is_wait = cycle.laps < self.polls and any(
                    _has_new_result(before.get(name, frozenset()), effect.work)
                    for lap_after in laps[cycle.end : cycle.end + 1]
                    for name, effect in lap_after
                )
                score = Score(value=0, reason=reason, evidence=evidence, details=details)
                in_cycle = [runs[i] for i in _items_of(groups, cycle)]
                if cycle.laps < self.polls and _writes_new_texts(trace, in_cycle, cycle.laps):
                    score = Score.error(
                        f"{' > '.join(map(str, names))} took {cycle.laps} rounds with new words "
                        "and no new result of a tool, which may be a loop or progress; set "
                        "`repeats` above the rounds that the work may take, or limit `steps`"
                    )
                yield _Repeat(score, is_wait)

    def _call_loops(self, trace: Trace) -> Iterator[_Repeat]:
        calls, steps = trace.tool_calls, trace.call_steps()
        keys = [(call.agent, request_key(call)) for call in calls]

        def with_same_results(groups: list[list[int]]) -> Iterator[_Repeat]:
            laps = [frozenset((keys[i], calls[i].result) for i in group) for group in groups]
            for cycle in find_cycles(laps, self.repeats):
                if len({steps[i] for i in _items_of(groups, cycle)}) < self.repeats:
                    continue  # parallel calls
                before = {keys[i]: calls[i].result for i in groups[cycle.end - cycle.period]}
                is_wait = cycle.laps < self.polls and any(
                    not calls[i].failed and before.get(keys[i], calls[i].result) != calls[i].result
                    for group in groups[cycle.end : cycle.end + 1]
                    for i in group
                )
                yield _Repeat(_call_loop(trace, groups, cycle, " with the same results"), is_wait)

        own = top_level_calls(trace, self._own_calls(trace))
        for indexes in _sequences(trace, {index: calls[index] for index in own}):
            singles = [[i] for i in indexes]
            yield from with_same_results(by_step({i: steps[i] for i in indexes}))
            yield from with_same_results(singles)  # batched differently from lap to lap
            for cycle in find_cycles([keys[i] for i in indexes], self.polls):
                yield _Repeat(_call_loop(trace, singles, cycle, ""))

    def _node_loops(self, trace: Trace) -> Iterator[_Repeat]:
        # A subgraph has no effect of its own: the nodes inside it tell what it did.
        visits = [v for v in trace.node_visits() if v.effect or not trace.visits]
        visits = list(filter(done_by(trace, self.agent), visits))
        # A new reply from a model means that it gave up. Only another node's result ends a wait.
        speakers = {m.node for m in trace.messages if m.role == "assistant"}
        for indexes in _sequences(trace, dict(enumerate(visits))):
            turn, groups = visits[indexes[0]].turn, by_step({i: visits[i].step for i in indexes})
            laps = [
                frozenset((visits[i].node, visits[i].effect) for i in group) for group in groups
            ]
            for cycle in find_cycles(laps, self.repeats):
                nodes = [visits[i].node for i in _items_of(groups, cycle, 1)]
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


def _sequences(trace: Trace, items: Mapping[int, ToolCall | Visit]) -> list[list[int]]:
    """Split indexes into those that follow each other: by turn, with parallel members apart."""
    parallel = {member.id for member in trace.members if member.parallel}
    found: dict[object, list[int]] = defaultdict(list)
    for index, item in items.items():
        found[item.turn, item.member if item.member in parallel else None].append(index)
    return list(found.values())


Work = frozenset[tuple[tuple[str, str], str | None]]  # requests, each with its result


class _Effect(NamedTuple):
    work: Work
    words: Hashable  # what it was asked and said, unless it ended by handing off


def _effects_of_members(trace: Trace) -> dict[int, _Effect]:
    """Return what each run of a member did, with its sub-agents. Equal effects mean no change."""
    work: dict[int | None, set[tuple[tuple[str, str], str | None]]] = defaultdict(set)
    said: dict[int | None, list[str]] = defaultdict(list)
    senders = {member.sender for member in trace.members}
    for call in trace.tool_calls:
        if not call.handoff:
            work[call.member].add((request_key(call), call.result))
        elif not any(delegated_to(call, member) for member in trace.members):
            senders.add(call.member)
    for message in trace.messages:
        if message.role == "assistant":
            said[message.member].append(message.content)
    for visit in trace.visits:
        said[visit.member].append(visit.effect or "")
    effects = {}
    for run in reversed(trace.members):
        words = None if run.id in senders else (run.asked, run.returned, *said[run.id])
        effects[run.id] = _Effect(frozenset(work[run.id]), words)
        if run.parent:
            work[run.parent].add(((str(run.name), ""), str(hash(effects[run.id]))))
    return effects


def _writes_new_texts(trace: Trace, runs: list[Member], laps: int) -> bool:
    """Return whether one member wrote a new text in each lap, as a writer does with its drafts."""
    texts: dict[int | None, str] = dict.fromkeys((run.id for run in runs), "")
    names = {run.id: run.name for run in runs}
    handed: dict[tuple[str | None, str], list[str]] = defaultdict(list)  # by member and argument
    for call in trace.tool_calls:
        if call.handoff and call.member in names and isinstance(call.args, dict):
            for argument, value in call.args.items():
                handed[names[call.member], argument].append(compact(value))
    notes = set(chain.from_iterable(handed.values()))
    for message in trace.messages:
        if message.role == "assistant" and message.member in texts and message.content not in notes:
            texts[message.member] += message.content.strip()
    distinct = {(run.name, texts[run.id]) for run in runs if texts[run.id]}
    if max(Counter(name for name, _ in distinct).values(), default=0) >= laps:
        return True
    return _hands_over_drafts({k: v for k, v in handed.items() if len(set(v)) >= laps}, trace)


def _hands_over_drafts(new: Mapping[tuple[str | None, str], list[str]], trace: Trace) -> bool:
    """Return whether the arguments that members wrote anew in each lap may be more than notes.

    They may if one is long, if its last version was put to use, or if the members pass each other
    different things, such as a draft and a review.
    """
    used = [text for text in trace.outputs if text]
    for call in trace.tool_calls:
        if not call.handoff and isinstance(call.args, dict):
            used += map(compact, call.args.values())
    kinds = {frozenset(argument for name, argument in new if name == own) for own, _ in new}
    return len(kinds) > 1 or any(
        len(versions[-1]) > _LONGEST_NOTE or any(versions[-1] in text for text in used)
        for versions in new.values()
    )


def _has_new_result(before: Work, after: Work) -> bool:
    results = dict(before)
    return any(results.get(request, result) != result for request, result in after)


def _items_of(groups: list[list[int]], cycle: Cycle, laps: int | None = None) -> list[int]:
    """Return the indexes in the first `laps` of a cycle, by default in all of them."""
    end = cycle.start + cycle.period * (laps or cycle.laps)
    return [index for group in groups[cycle.start : end] for index in group]


def _call_loop(trace: Trace, groups: list[list[int]], cycle: Cycle, how: str) -> Score:
    first, looped = _items_of(groups, cycle, 1), _items_of(groups, cycle)
    lap = ", ".join(str(trace.tool_calls[i]) for i in first[:8]) + (", ..." if first[8:] else "")
    where = f"calls {looped[0] + 1} to {looped[-1] + 1}"
    return Score(
        value=0,
        reason=f"{lap} ran {cycle.laps} times in a row{how} (period {cycle.period}, {where})",
        evidence=[
            call_evidence(trace, i, f"{call_label(trace, i)} is part of a loop") for i in looped
        ],
        details={"period": cycle.period, "laps": cycle.laps},
    )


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
