"""Choose the replies to force in a fork, so that a run makes the calls that it should have."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from agent_evals.core.case import Case, ExpectedCall, expected_parts
from agent_evals.core.score import Result, failed_scores
from agent_evals.core.trace import Edit, ShownCall, ShownReply, ToolCall, Trace
from agent_evals.core.values import compact, leaves
from agent_evals.diagnosis.corrections import UnknownValue, call_for
from agent_evals.diagnosis.tokens import field_of, has_digit, parsed
from agent_evals.metrics.toolset import Toolset
from agent_evals.traces.replies import RecordedReply, recorded_replies


def calls_by_turn(case: Case) -> dict[int | None, list[ExpectedCall]]:
    """Return the calls that a case expects, by their turn. None is any turn of several."""
    parts = {None if (case.turns or [])[1:] else 0: case.expected}
    parts |= {n: turn.expected for n, turn in enumerate(case.turns or ()) if turn.expected}
    due = {}
    for turn, expected in parts.items():
        calls = [call for call in expected.tool_calls or () if call.status != "invalid"]
        named = {call.name for call in calls}
        calls += [ExpectedCall(name=n) for n in expected.required_tools or () if n not in named]
        if calls:
            due[turn] = calls
    return due


def skips_a_call(result: Result) -> bool:
    """Return whether a run left out an expected call, which its metrics may have let pass."""
    for turn, due in calls_by_turn(result.case).items():
        made = [call.name for call in result.trace.tool_calls if turn in (None, call.turn)]
        names = [call.name for call in due]
        if any(made.count(name) < names.count(name) for name in names):
            return True
    return False


def expects_only_final_state(case: Case) -> bool:
    """Return whether a case gives its final state, and not the calls that lead there."""
    return any(_final_state(case)) and not any(part.tool_calls for part in expected_parts(case))


def _final_state(case: Case) -> list[Any]:
    return [case.expected.world, case.expected.state, case.expected.store]


@dataclass(frozen=True)
class ForkEditor:
    """Makes the edits for one recorded run.

    Attributes:
        result: The run.
        toolset: Which tools change nothing.
        callers: The (node, tool) pairs of the calls that other runs made.
        listed: The tools that any train case expects.
    """

    result: Result
    toolset: Toolset
    callers: frozenset[tuple[str | None, str]] = frozenset()
    listed: frozenset[str] = frozenset()

    @property
    def trace(self) -> Trace:
        return self.result.trace

    def expected(self) -> Edit | None:
        """Force the expected calls, in the first turn that strays from them."""
        turns = calls_by_turn(self.result.case).items()
        edits = (self.of_calls(due, turn) for turn, due in turns if turn is not None)
        return next(filter(None, edits), None)

    def of_calls(self, due: Sequence[ExpectedCall], turn: int) -> Edit | None:
        """Keep what was right in a turn, and force the rest, up to a call with an unknown value."""
        reply, left = self.first_wrong(due, turn)
        forced = []
        with suppress(UnknownValue):
            for call in left:
                forced.append(ShownReply(calls=[self._concrete(call)]))
        return Edit(step=reply.step, replies=forced) if reply and forced else None

    def first_wrong(
        self, due: Sequence[ExpectedCall], turn: int
    ) -> tuple[RecordedReply | None, list[ExpectedCall]]:
        """Return the first reply of a turn that strays from these calls, and those still due."""
        replies = [reply for reply in recorded_replies(self.trace) if reply.turn == turn]
        left, names = list(due), {call.name for call in due} | self.needless_look_ups()
        for reply in replies:
            calls = [c for c in reply.calls if c.name in names or not self._is_harmless(c)]
            unmet = left[: len(calls)]
            for call in calls:
                if not (met := next((each for each in unmet if _meets(call, each)), None)):
                    return reply, left
                unmet.remove(met)
            if left and not reply.calls and (reply.node, left[0].name) in self.callers:
                return reply, left
            left = left[len(calls) :]
        return (replies[-1] if replies else None), left

    def needless_look_ups(self) -> set[str]:
        """Return the run's look-ups that only other cases expect, if its case lists look-ups."""
        due = {call.name for calls in calls_by_turn(self.result.case).values() for call in calls}
        look_ups = {tool for tool in self.listed if self.toolset.is_read_only(tool, self.trace)}
        made = {call.name for call in self.trace.tool_calls if _is_own(call)}
        lists_them = self.result.case.expected.tool_calls and due & look_ups
        return (made & look_ups) - due if lists_them else set()

    def _is_harmless(self, call: ToolCall) -> bool:
        """Return whether a call that nobody expected may stay, as a look-up or a handoff may."""
        index = next((n for n, each in enumerate(self.trace.tool_calls) if each is call), None)
        if index is None or call.handoff:  # without an index, it carries a structured reply
            return True
        failed = failed_scores(self.result).values()
        is_blamed = any(item.call == index for score in failed for item in score.evidence)
        return not (call.failed or is_blamed or self._acts(index))

    def _acts(self, index: int) -> bool:
        name = self.trace.tool_calls[index].name
        if self.toolset.read_only or self.trace.read_only:
            return not self.toolset.is_read_only(name, self.trace)
        return any(change.call == index or name in change.tools for change in self.trace.changes)

    def _concrete(self, due: ExpectedCall) -> ShownCall:
        """Return a call that meets the expectation. Unspecified arguments come from the run."""
        sent = (c.args for c in self.trace.tool_calls if c.name == due.name and not c.failed)
        call = call_for(due, next(sent, None) or self._known_args(due.name))
        if not call.args.keys() >= set(self.trace.tools.get(due.name, {}).get("required", ())):
            raise UnknownValue
        return call

    def _known_args(self, tool: str) -> dict[str, Any]:
        """Fill a tool's parameters from same-named fields of results, calls and the final state."""
        calls = self.trace.tool_calls
        sources = [[parsed(c.result) for c in calls], [c.args for c in calls]]
        known = {keys[-1]: leaf for keys, leaf in leaves([sources, _final_state(self.result.case)])}
        parameters = self.trace.tools.get(tool, {}).get("properties", ())
        return {name: known[name] for name in parameters if name in known}

    def split_at_first_action(self) -> tuple[list[ToolCall], list[ToolCall]]:
        """Return the last turn's calls before its first action, and those from that one on."""
        turn, calls = self.trace.turn_count() - 1, self.trace.tool_calls
        own = [n for n, call in enumerate(calls) if call.turn == turn and _is_own(call)]
        first = next((n for n in own if self._acts(n)), len(calls))
        return [calls[n] for n in own if n < first], [calls[n] for n in own if n >= first]

    def with_look_ups(self, others: Iterable["ForkEditor"]) -> Edit | None:
        """If the run acted with no look-up, force it again after the look-ups of another run."""
        looked, acted = self.split_at_first_action()
        if looked or not acted or self.trace.turn_count() > 1:  # an earlier turn may have looked
            return None
        usual = [each for other in others if all(each := other.split_at_first_action())]
        usual.sort(key=lambda each: (each[1][0].name != acted[0].name, len(each[0])))
        again = [_as_expected(call.name, call.args) for call in acted]
        for look_ups, _ in usual:
            edit = self.of_calls([*(ExpectedCall(name=c.name) for c in look_ups), *again], 0)
            if edit and len(edit.replies) > len(look_ups):  # this case has all their arguments
                return edit
        return None

    def other_actions(self) -> Iterator[Edit]:
        """Force each tool that acts, with each value of its enums, in place of the first action."""
        for tool, schema in self.trace.tools.items():
            if self.toolset.is_read_only(tool, self.trace):
                continue
            parameters = schema.get("properties", {}).items()
            choices = {name: each["enum"] for name, each in parameters if "enum" in each}
            for values in product(*choices.values()):
                args = self._known_args(tool) | dict(zip(choices, values, strict=True))
                if edit := self.of_calls([_as_expected(tool, args)], self.trace.turn_count() - 1):
                    yield edit

    def borrowed(self, right: Result) -> Edit | None:
        """Force the calls of another case's right run, with this case's values.

        The two must expect the same final state, except for values that were arguments of calls.
        """
        theirs, ours = (list(leaves(_final_state(each.case))) for each in (right, self.result))
        if [len(keys) for keys, _ in theirs] != [len(keys) for keys, _ in ours]:
            return None
        swaps = {
            str(old): new
            for (old_keys, old_leaf), (keys, leaf) in zip(theirs, ours, strict=True)
            for old, new in zip((*old_keys, old_leaf), (*keys, leaf), strict=True)
            if old != new
        }
        calls = list(filter(_is_own, right.trace.tool_calls))
        if not swaps.keys() <= {str(leaf) for _, leaf in leaves([c.args for c in calls])}:
            return None
        said_there, said_here = _inputs_text(right), _inputs_text(self.result)
        due = []
        for call in calls:
            kept = {str(leaf) for _, leaf in leaves(call.args)} - swaps.keys()
            if not any(value in said_there and value not in said_here for value in kept):
                due.append(_as_expected(call.name, _swapped(call.args, swaps)))
            elif not self.toolset.is_read_only(call.name, right.trace):
                return None
        return self.of_calls(due, self.trace.turn_count() - 1)


def final_state_key(case: Case) -> str:
    """Return a key that cases share if their final states differ only in ids and numbers."""
    found = leaves(_final_state(case))
    return compact([(field_of(keys), has_digit(str(leaf)) or leaf) for keys, leaf in found])


def _as_expected(tool: str, args: Any) -> ExpectedCall:
    """Expect a call with these arguments, which are data and so are not checked as matchers."""
    return ExpectedCall.model_construct(name=tool, args=args)


def _is_own(call: ToolCall) -> bool:
    """Return whether it is a successful call that the agent made itself, and no handoff."""
    return not (call.parent or call.handoff or call.failed)


def _meets(call: ToolCall, due: ExpectedCall) -> bool:
    if call.name != due.name or (call.failed and call.status != due.status):
        return False
    try:
        return call_for(due, call.args).args == call.args
    except UnknownValue:
        return False


def _inputs_text(result: Result) -> str:
    """Return what the user and the tools told the agent."""
    return compact([result.case.stimulus()[0], [call.result for call in result.trace.tool_calls]])


def _swapped(value: Any, swaps: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _swapped(item, swaps) for key, item in value.items()}
    if isinstance(value, list):
        return [_swapped(item, swaps) for item in value]
    new = swaps.get(str(value), value)
    return int(new) if type(value) is int and str(new).isdecimal() else new  # a key is text
