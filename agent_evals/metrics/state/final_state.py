"""How the world, the graph's state and its store ended."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import field_validator

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.changes import Change, EndState, Keys, path_of
from agent_evals.core.matchers import has_matcher
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Trace
from agent_evals.core.values import count, quote
from agent_evals.metrics.base import Share, at_call, joined, label
from agent_evals.metrics.comparing.matching import ABSENT, Comparer, ListRule, WrongArgument
from agent_evals.metrics.state.end_values import UNKNOWN, ColumnComparer, found_after, unmet
from agent_evals.metrics.state.side_effects import SideEffects
from agent_evals.metrics.toolset import UsesToolset


class FinalState(Share, UsesToolset):
    """Whether the graph's state, its store and the world ended as the case expects.

    It reads `expected.state`, `expected.store` and `expected.world`. The `World` is what the tools
    act on, and a change to it that was not expected also fails. A case with no `expected.world`
    expects no change but those that its expected calls make.

    Attributes:
        ignore: Paths that may change freely, such as "orders.*.updated_at". `*` is any key.
        lists: Whether lists are compared as "ordered" or "unordered".
        reference: With "tool_calls", the world must end the same as a second one on which
            `expected.tool_calls` are made.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    version = 2
    reads = ("state", "store", "world")

    ignore: Strings = []
    lists: ListRule = "ordered"
    reference: Literal["tool_calls"] | None = None

    @field_validator("ignore")
    @classmethod
    def _usable_paths(cls, paths: list[str]) -> list[str]:
        for path in paths:
            if not path.strip("*. ") or re.search(r"\[\d+\]|\*\*", path):
                raise ValueError(
                    f"{path!r} should be a path such as orders.*.updated_at, "
                    "where * is one key or any place in a list"
                )
        return paths

    def expectations(self) -> tuple[str, ...]:
        return (*self.reads, self.reference) if self.reference else self.reads

    def comparer(self) -> Comparer:
        return ColumnComparer(lists=self.lists, parts=True)

    def check(self, case: Case) -> None:
        for call in (case.expected.tool_calls or ()) if self.reference else ():
            if call.status not in _NOT_MADE and has_matcher(call.args):
                raise ValueError(
                    f"`reference: tool_calls` has to make the call {call.name}, "
                    "so its arguments must be values and not matchers"
                )

    def score(self, sample: Sample) -> Score:
        expected, trace = sample.case.expected, sample.trace
        calls = reference_calls(sample.case) if self.reference else None
        end = trace.end_state or EndState()
        has_world = end.world is not None or expected.world is not None or calls is not None
        if not (expected.state or expected.store or has_world):
            return Score.skipped("the case expects nothing of the world, the state or the store")
        misses: list[Evidence] = []
        unknown: list[str] = []
        for part, difference in self._unmet(sample.case, trace, end):
            if difference.got is UNKNOWN:
                path = path_of((part, *difference.path))
                unknown.append(f"the trace does not hold {path}; {_RUN_AGAIN}")
            else:
                misses.append(_evidence(trace, part, difference, "expected {}, got {}"))
        if calls is None:
            if has_world:
                unknown += self._add_side_effects(sample, misses)
        elif end.reference is None or end.reference.calls != calls:
            unknown.append(f"the trace does not hold the end that these calls reach; {_RUN_AGAIN}")
        elif not (trace.changes or end.reference.differences) and _made_none(trace, calls):
            unknown.append(_NO_EFFECT)
        else:
            effects = SideEffects(self.ignore, self.comparer())
            misses += [
                _evidence(trace, "world", found, "the expected calls leave {}, got {}")
                for difference in end.reference.differences
                for found in effects.of(difference)
            ]
        if misses:
            return Score(value=0, reason=joined(miss.text for miss in misses), evidence=misses)
        if unknown:
            return Score.error(joined(unknown, 3))
        changed = (
            ""
            if end.world is None
            else f", with {count(len(trace.changes), 'change')} to the world"
        )
        return Score(value=1, reason=f"it ended as expected{changed}")

    def _unmet(
        self, case: Case, trace: Trace, end: EndState
    ) -> Iterator[tuple[str, WrongArgument]]:
        for part in self.reads:
            wanted, kept = getattr(case.expected, part), getattr(end, part)
            if wanted is None or (not wanted and part != "world"):
                continue
            if kept is None:
                yield part, WrongArgument((), wanted, UNKNOWN)
                continue
            if part == "world":
                kept = [*kept, *found_after(trace.changes)]
            yield from ((part, difference) for difference in unmet(wanted, kept, self.comparer()))

    def _add_side_effects(self, sample: Sample, misses: list[Evidence]) -> list[str]:
        """Add each change that the case does not name. Return why any others cannot be judged."""
        trace, named = sample.trace, sample.case.expected.world
        may_act = _expected_tools(sample.case) if named is None else set()
        effects, unknown = SideEffects(self.ignore, self.comparer()), []
        for change in trace.changes:
            if (tools := self._tools_behind(change, trace)) and tools <= may_act:
                continue
            for found in effects.of(change, named or {}):
                if may_act and change.call is None:
                    unknown.append(_CAUSE_UNKNOWN.format(change.path))
                    break
                misses.append(
                    _evidence(trace, "world", found, "expected no change from {}, got {}")
                )
        return unknown

    def _tools_behind(self, change: Change, trace: Trace) -> set[str]:
        """Return the tools that may have made a change. Of parallel calls, no look-up has."""
        if change.call is not None:
            return {trace.tool_calls[change.call].name}
        return {tool for tool in change.tools if not self._toolset.is_read_only(tool, trace)}


_NOT_MADE = ("not_run", "invalid")
_RUN_AGAIN = "it takes a live run of the agent with this expectation"
_CAUSE_UNKNOWN = (
    "world.{} changed, and it is not known whether an expected call did that; "
    "name the change in expected.world"
)
_NO_EFFECT = (
    "the expected calls do not change the world and the agent made none of them, so doing nothing "
    "would pass; if no change is right, expect `tool_calls: []`"
)


def _expected_tools(case: Case) -> set[str]:
    """Return the tools that the case expects to succeed. Other metrics check the arguments."""
    parts = expected_parts(case)
    calls = (call for part in parts for call in part.tool_calls or ())
    required = (name for part in parts for name in part.required_tools or ())
    return {call.name for call in calls if call.status not in (*_NOT_MADE, "error")}.union(required)


def _made_none(trace: Trace, calls: Sequence[dict[str, Any]]) -> bool:
    names = {call["name"] for call in calls if not call["fails"]}
    return bool(names) and names.isdisjoint(call.name for call in trace.tool_calls)


def reference_calls(case: Case) -> list[dict[str, Any]] | None:
    """The expected calls that act on a world; None if the case does not say which it expects."""
    if case.expected.tool_calls is None:
        return None
    return [
        {"name": call.name, "args": call.args or {}, "fails": call.status == "error"}
        for call in case.expected.tool_calls
        if call.status not in _NOT_MADE
    ]


def _evidence(trace: Trace, part: str, difference: WrongArgument, wording: str) -> Evidence:
    path = path_of((part, *difference.path))
    sides = {"expected": difference.expected, "got": difference.got}
    shown = ("nothing" if side is ABSENT else quote(side, 120) for side in sides.values())
    text = f"{path}: {wording.format(*shown)}"
    facts = {"path": path} | {name: side for name, side in sides.items() if side is not ABSENT}
    call = _call_behind(trace, difference.path) if part == "world" else None
    if call is None:
        return Evidence(text=text, **facts)
    return at_call(trace, call, f"{text} (changed after {label(trace, call)})", **facts)


def _call_behind(trace: Trace, keys: Keys) -> int | None:
    calls = {change.call for change in trace.changes if overlap(change.steps, keys)}
    return calls.pop() if len(calls) == 1 else None


def overlap(one: Sequence[str | int], other: Sequence[str | int]) -> bool:
    """Whether one place is the other, or lies inside it."""
    return all(left == right for left, right in zip(one, other, strict=False))
