"""The metric that checks how the world, the graph's state and its store ended."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, Literal

from pydantic import field_validator

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.changes import Change, EndState, Found, Keys, path_of
from agent_evals.core.matchers import OTHERS, has_matcher, matcher
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Trace
from agent_evals.core.values import count, quote
from agent_evals.files.disk import parse_json
from agent_evals.metrics.base import Share, call_evidence, call_label, join_reasons
from agent_evals.metrics.edited_calls import as_edited
from agent_evals.metrics.exact_numbers import exact_number, with_exact_numbers
from agent_evals.metrics.matching import ABSENT, Comparer, ListRule, WrongArgument, identical
from agent_evals.metrics.pairing import best_pairs, left_over
from agent_evals.metrics.toolset import UsesToolset

_NOT_RUN = ("not_run", "invalid")
_RUN_AGAIN = "it takes a live run of the agent with this expectation"
_CAUSE_UNKNOWN = (
    "world.{} changed, and it is not known whether an expected call did that; "
    "name the change in expected.world"
)
_MOCKED = (
    "a mock answered {}, so the world does not show what that call would have changed; "
    "let the real tool run, or list it in `read_only` if it leaves the world alone"
)
_NO_EFFECT = (
    "the expected calls do not change the world and the agent left some out, so doing nothing "
    "would pass; if no change is right, expect `tool_calls: []`, or list look-ups in `read_only`"
)

UNKNOWN: Any = object()

_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")

_OTHER_ORDER = "the same items in another order"
_NOT_EMPTY = "a value that is not empty"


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

    version = 4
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
        """Return the comparer for the graph's state and its store."""
        return _ColumnComparer(lists=self.lists, parts=True)

    def _world_comparer(self) -> Comparer:
        return _WorldComparer(lists=self.lists, parts=True)

    def check(self, case: Case) -> None:
        for call in (case.expected.tool_calls or ()) if self.reference else ():
            if call.status not in _NOT_RUN and has_matcher(call.args):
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
        mocked = self._mocked_changes(trace) if has_world else set()
        # Where real tools changed the world, the mocks stand for what lies outside it.
        unseen = set() if trace.changes else mocked - _expected_tools(sample.case)
        unknown = [_MOCKED.format(tool) for tool in sorted(unseen)]
        for part, difference in self._unmet(sample.case, trace, end):
            if difference.got is UNKNOWN:
                path = path_of((part, *difference.path))
                unknown.append(f"the trace does not hold {path}; {_RUN_AGAIN}")
            elif part == "world" and mocked and not _was_changed(trace, difference.path):
                unknown.append(_MOCKED.format(min(mocked)))
            else:
                misses.append(_evidence(trace, part, difference, "expected {}, got {}"))
        if calls is None:
            if has_world:
                unknown += self._add_side_effects(sample, misses)
        elif end.reference is None or end.reference.calls != calls:
            unknown.append(f"the trace does not hold the end that these calls reach; {_RUN_AGAIN}")
        elif not (trace.changes or end.reference.differences) and self._left_out_an_action(
            calls, trace
        ):
            unknown.append(_NO_EFFECT)
        else:
            effects = SideEffects(self.ignore, self._world_comparer())
            misses += [
                _evidence(trace, "world", found, "the expected calls leave {}, got {}")
                for difference in end.reference.differences
                for found in effects.of(difference)
            ]
        if misses:
            return Score(
                value=0, reason=join_reasons(_grouped_by_call(misses, trace)), evidence=misses
            )
        if unknown:
            return Score.error(join_reasons(dict.fromkeys(unknown), 3))
        changed = (
            ""
            if end.world is None
            else f", with {count(len(trace.changes), 'change')} to the world"
        )
        return Score(value=1, reason=f"it ended as expected{changed}")

    def _left_out_an_action(self, calls: Sequence[dict[str, Any]], trace: Trace) -> bool:
        """Return whether the agent left out an expected tool that is not read-only, or all."""
        due = {call["name"] for call in calls if not call["fails"]}
        left_out = due - {call.name for call in trace.tool_calls}
        may_act = any(not self._toolset.is_read_only(name, trace) for name in left_out)
        return may_act or (bool(due) and left_out == due)

    def _mocked_changes(self, trace: Trace) -> set[str]:
        """Return the tools that might have changed the world, had a mock not answered them."""
        names = {c.name for c in trace.tool_calls if c.stand_in == "mock" and not c.failed}
        return {name for name in names if not self._toolset.is_read_only(name, trace)}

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
                kept = [*kept, *_found_after(trace.changes)]
            comparer = self._world_comparer() if part == "world" else self.comparer()
            for difference in unmet_values(wanted, kept, comparer):
                yield part, difference

    def _add_side_effects(self, sample: Sample, misses: list[Evidence]) -> list[str]:
        """Add each change that the case does not name. Return why any others cannot be judged."""
        trace, named = sample.trace, sample.case.expected.world
        may_act = _expected_tools(sample.case) if named is None else set()
        effects, unknown = SideEffects(self.ignore, self._world_comparer()), []
        surplus = _surplus_calls(sample.case, trace) if may_act else set()
        overused = {trace.tool_calls[n].name for n in surplus}
        for change in trace.changes:
            tools = self._tools_behind(change, trace)
            may_be_surplus = tools & overused if change.call is None else change.call in surplus
            if tools and tools <= may_act and not may_be_surplus:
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
        """Return the tools that may have made a change. Read-only ones are ruled out."""
        if change.call is not None:
            return {trace.tool_calls[change.call].name}
        return {tool for tool in change.tools if not self._toolset.is_read_only(tool, trace)}


def _expected_tools(case: Case) -> set[str]:
    """Return the tools that the case expects to succeed. Other metrics check the arguments."""
    parts = expected_parts(case)
    calls = (call for part in parts for call in part.tool_calls or ())
    required = (name for part in parts for name in part.required_tools or ())
    return {call.name for call in calls if call.status not in (*_NOT_RUN, "error")}.union(required)


def _surplus_calls(case: Case, trace: Trace) -> set[int]:
    """Return the unexpected calls to each tool that ran more often than expected."""
    parts, surplus = expected_parts(case), set[int]()
    expected = [call for part in parts for call in part.tool_calls or ()]
    required = {name for part in parts for name in part.required_tools or ()}
    calls = as_edited(trace).tool_calls
    for name in {call.name for call in expected} - required:
        due = [call.args for call in expected if call.name == name]
        made = {n: c.args for n, c in enumerate(calls) if c.name == name and not c.failed}
        if len(made) > len(due) and None not in due:
            fits = partial(Comparer().same, schema=trace.tools.get(name))
            surplus |= {n for n, args in made.items() if not any(fits(d, args) for d in due)}
    return surplus


def reference_calls(case: Case) -> list[dict[str, Any]] | None:
    """Return the expected calls to make on a world, or None if the case has no `tool_calls`."""
    if case.expected.tool_calls is None:
        return None
    return [
        {"name": call.name, "args": call.args or {}, "fails": call.status == "error"}
        for call in case.expected.tool_calls
        if call.status not in _NOT_RUN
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
    return call_evidence(trace, call, f"{text} (changed after {call_label(trace, call)})", **facts)


def _grouped_by_call(misses: list[Evidence], trace: Trace) -> Iterator[str]:
    """Yield the texts of misses. A call that is behind several is named once, before them."""
    for call in sorted({miss.call for miss in misses}, key=lambda n: -1 if n is None else n):
        texts = [miss.text for miss in misses if miss.call == call]
        if call is not None and texts[1:]:
            cause = f"changed after {call_label(trace, call)}"
            texts = [text.removesuffix(f" ({cause})") for text in texts]
            texts[0] = f"{cause}: {texts[0]}"
        yield from texts


def _was_changed(trace: Trace, keys: Keys) -> bool:
    return any(paths_overlap(change.steps, keys) for change in trace.changes)


def _call_behind(trace: Trace, keys: Keys) -> int | None:
    calls = {change.call for change in trace.changes if paths_overlap(change.steps, keys)}
    return calls.pop() if len(calls) == 1 else None


def paths_overlap(one: Sequence[str | int], other: Sequence[str | int]) -> bool:
    """Return whether one path is the other, or lies inside it."""
    return all(left == right for left, right in zip(one, other, strict=False))


class _ColumnComparer(Comparer):
    """A comparer for database values: "9.90" is 9.9, true is 1, and timestamps are moments."""

    def _compare(self, expected: Any, got: Any, node: Any, path: Keys) -> Iterator[WrongArgument]:
        # As a part of a mapping, `{}` would check nothing.
        return super()._compare({"$literal": {}} if expected == {} else expected, got, node, path)

    def _leaf_fits(self, operator: str | None, operand: Any, got: Any, node: Any) -> bool:
        if operator == "$approx" and isinstance(got, str) and _DECIMAL.fullmatch(got):
            got = float(got) if exact_number(Decimal(got)) == got else got  # too long for a float
        if operator is None and isinstance(operand, bool) and type(got) is int:
            return operand == got  # SQLite and MySQL have no booleans
        if operator is None and type(got) is float and type(operand) in (int, float):
            return operand in (got, _without_noise(got))
        if operator is None and isinstance(operand, str):
            # SQLite stores the decimal 20.00 as an integer.
            is_decimal = isinstance(got, float) or (type(got) is int and "." in operand)
            if is_decimal and _DECIMAL.fullmatch(operand):
                return float(operand) in (got, _without_noise(got))
            if isinstance(got, str) and _TIMESTAMP.match(operand) and _TIMESTAMP.match(got):
                with suppress(ValueError):
                    return datetime.fromisoformat(operand) == datetime.fromisoformat(got)
        return super()._leaf_fits(operator, operand, got, node)


class _WorldComparer(_ColumnComparer):
    """Also accepts a JSON column that the case writes as text. All of it must then be equal."""

    def _leaf_fits(self, operator: str | None, operand: Any, got: Any, node: Any) -> bool:
        is_text = operator in (None, "$literal") and isinstance(operand, str)
        if is_text and isinstance(got, dict | list):
            with suppress(ValueError):
                return identical(with_exact_numbers(parse_json(operand), operand), got)
        return super()._leaf_fits(operator, operand, got, node)


def named_values(expected: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Yield the path of each value that an expectation names, with that value."""
    if not isinstance(expected, dict) or matcher(expected)[0]:
        yield keys, expected
    elif inner := [key for key in expected if key != OTHERS]:
        for key in inner:
            yield from named_values(expected[key], (*keys, key))
    elif keys:
        yield keys, expected


def needs_content(expected: Any) -> bool:
    """Return whether an expectation depends on a value, and not only on whether there is one."""
    names_no_key = isinstance(expected, dict) and expected.keys() <= {OTHERS}
    return not names_no_key and matcher(expected)[0] not in ("$any", "$absent")


def _found_after(changes: Sequence[Change]) -> list[Found]:
    return [
        Found(**Found.at(c.steps), value=c.after, absent=c.kind == "removed", emptied=c.trimmed)
        for c in changes
    ]


def unmet_values(
    expected: dict[str, Any], kept: Sequence[Found], comparer: Comparer
) -> Iterator[WrongArgument]:
    """Yield the expected values that were not met. `got` is UNKNOWN for one that was not kept."""
    by_keys = {found.steps: found for found in kept}
    for keys, wanted in named_values(expected):
        starts = (by_keys.get(keys[:length]) for length in range(len(keys) + 1))
        suffices = (f for f in starts if f and not (f.emptied and _looks_inside(f, keys, wanted)))
        if (found := next(suffices, None)) is None:
            yield WrongArgument(keys, wanted, UNKNOWN)
            continue
        if wanted == {} and found.emptied:  # its content was not stored
            yield WrongArgument(keys, wanted, _NOT_EMPTY)
            continue
        for key in reversed(keys[len(found.steps) :]):
            wanted = {key: wanted}
        for difference in comparer.differences(wanted, ABSENT if found.absent else found.value):
            yield replace(difference, path=(*found.steps, *difference.path))


def _looks_inside(found: Found, keys: Keys, wanted: Any) -> bool:
    return found.steps != keys or needs_content(wanted)


class SideEffects:
    """Finds the changes that no expectation names. In each, `expected` is the earlier value."""

    def __init__(self, ignore: Sequence[str], comparer: Comparer) -> None:
        self.comparer, self.is_ordered = comparer, comparer.lists == "ordered"
        self.ignored = re.compile("|".join(map(_pattern, ignore)) or "(?!)")

    def of(self, change: Change, expected: Any = ABSENT) -> list[WrongArgument]:
        before = ABSENT if change.kind == "added" else change.before
        after = ABSENT if change.kind == "removed" else change.after
        if change.moved and self.is_ordered and len(before) == len(after):
            after = [*after, _OTHER_ORDER]
        whole = WrongArgument(change.steps, before, after)
        for key in reversed(change.steps):
            before, after = {key: before}, {key: after}
        found = list(self._unexpected(expected, before, after, ()))
        # The indexes in a trimmed list are not those of the real one, so it is reported whole.
        return [whole] if found and change.trimmed else found

    def _unexpected(self, expected: Any, old: Any, new: Any, keys: Keys) -> Iterator[WrongArgument]:
        if identical(self._comparable(old, keys), self._comparable(new, keys)):
            return
        operator, operand = matcher(expected)
        if operator in ("$any_of", "$optional"):
            options = operand if operator == "$any_of" else [operand]
            yield from min((list(self._unexpected(o, old, new, keys)) for o in options), key=len)
        elif isinstance(operand, list) and operator in (None, "$unordered"):
            if isinstance(old, list) and isinstance(new, list):
                yield from self._in_items(operand, old, new, keys, self.is_ordered and not operator)
        elif expected == {} and keys and not self._comparable(new, keys):
            return  # items were removed from a mapping that is to be empty
        elif expected is ABSENT or (operator is None and isinstance(expected, dict)):
            yield from self._in_parts(expected, old, new, keys)

    def _in_parts(self, expected: Any, old: Any, new: Any, keys: Keys) -> Iterator[WrongArgument]:
        named = {} if expected is ABSENT else expected
        if expected is not ABSENT and isinstance(new, dict) and not isinstance(old, dict):
            # A case that names one field of a new row expects the whole row. But one that names
            # one row of a new table does not expect its other rows.
            parts = [*named.values(), *new.values()]
            if named and not all(isinstance(part, dict) for part in parts):
                return
            old = {}
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old | new:
                if key in named or OTHERS not in named:
                    sides = old.get(key, ABSENT), new.get(key, ABSENT)
                    yield from self._unexpected(named.get(key, ABSENT), *sides, (*keys, key))
        elif self.is_ordered and type(old) is type(new) is list and len(old) == len(new):
            for place, sides in enumerate(zip(old, new, strict=True)):
                yield from self._unexpected(ABSENT, *sides, (*keys, place))
        elif not named:  # otherwise, the expectation is not met
            yield WrongArgument(keys, old, new)

    def _in_items(
        self, expected: list[Any], old: list[Any], new: list[Any], keys: Keys, in_order: bool
    ) -> Iterator[WrongArgument]:
        """Yield unexpected changes to the rows that stayed in a list which the case names."""
        places = range(len(new))
        wanted = dict(enumerate(expected))
        if not in_order:
            fitting = best_pairs(
                list(wanted), places, lambda i, j: self.comparer.same(expected[i], new[j])
            )
            wanted = {place: expected[i] for i, place in fitting}
        was, now = ([self._comparable(item, (*keys, 0)) for item in side] for side in (old, new))
        same = best_pairs(range(len(old)), places, lambda i, j: identical(was[i], now[j]))
        left = left_over(range(len(old)), same, 0), left_over(places, same, 1)
        for i, j in best_pairs(*left, lambda i, j: _similarity(was[i], now[j])):
            if j in wanted:
                yield from self._unexpected(wanted[j], old[i], new[j], (*keys, j))

    def _comparable(self, value: Any, keys: Keys) -> Any:
        """Return the value without its ignored paths, and with unordered lists sorted."""
        if self.ignored.match("".join(f"{'*' if isinstance(k, int) else k}\0" for k in keys)):
            return ABSENT
        if isinstance(value, dict):
            inner = {key: self._comparable(item, (*keys, key)) for key, item in value.items()}
            return {key: item for key, item in inner.items() if item is not ABSENT}
        if isinstance(value, list):
            items = [e for item in value if (e := self._comparable(item, (*keys, 0))) is not ABSENT]
            return items if self.is_ordered else sorted(items, key=_as_json)
        return _without_noise(value) if isinstance(value, float) else value


def _without_noise(number: float) -> float:
    """Round off floating-point error, as in 0.1 + 0.2, but keep a number such as 1e-12."""
    kept = number if number % 1 == 0 else float(f"{number:.15g}")
    return kept if kept == float(f"{kept:.9g}") else round(kept, 9)


def _as_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _similarity(old: Any, new: Any) -> float:
    if not (isinstance(old, dict) and isinstance(new, dict) and old):
        return 0
    return sum(identical(item, new.get(key, ABSENT)) for key, item in old.items()) / len(old)


def _pattern(path: str) -> str:
    """Convert an ignored path to a regular expression over keys that each end in a NUL."""
    escaped = re.escape(path.replace("[*]", ".*"))
    return escaped.replace(r"\.", "[.\0]").replace(r"\*", "[^\0]*") + "\0"
