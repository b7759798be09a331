"""The trials that passed: one to hold a failure against, and what is normal among them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

from agent_evals.core.changes import Keys
from agent_evals.core.score import Result
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.diagnosis.values import deltas, parsed
from agent_evals.metrics.pairing import best_pairs, by_key

Passing = Mapping[str, Sequence[Result]]  # by the id of the case

SAMPLE = 100  # passing trials, from which to learn what is normal
CANDIDATES = 5  # passing trials of one case, of which the closest is taken


class References:
    """The passing trials of a run, and those of an earlier one."""

    def __init__(self, own: Passing | None = None, earlier: Passing | None = None) -> None:
        self._own, self._earlier = own or {}, earlier or {}

    def closest(self, result: Result) -> Result | None:
        """Return the passing trial of the same case that made the most of the same calls."""
        found = list(self._of(result))
        if len(found) < 2:
            return next(iter(found), None)
        made = set(map(_request, result.trace.tool_calls))
        return min(found, key=lambda r: len(made ^ set(map(_request, r.trace.tool_calls))))

    def _of(self, result: Result) -> Iterator[Result]:
        yield from islice(self._own.get(result.case_id, ()), CANDIDATES)
        missed = [name for name, score in result.scores.items() if score.passed is False]
        for other in islice(self._earlier.get(result.case_id, ()), CANDIDATES):
            # A pass says nothing of a check that it was not put to.
            if _test(other) == _test(result) and all(name in other.scores for name in missed):
                yield other

    @cached_property
    def harmless(self) -> set[tuple[str, str]]:
        """The (tool, field) pairs, and ("", node) pairs, in which two passing trials differ."""
        found: set[tuple[str, str]] = set()
        for case_id in islice(self._own, SAMPLE):
            own, *repeats = islice(self._own[case_id], 2)
            for other in (*repeats, *islice(self._earlier.get(case_id, ()), 1)):
                found.update(_differing(other.trace, own.trace))
        return found

    @cached_property
    def _writers(self) -> dict[tuple[str | int, ...], set[str]]:
        found: dict[tuple[str | int, ...], set[str]] = {}
        for passing in (self._own, self._earlier):
            for trace in (passing[case_id][0].trace for case_id in islice(passing, SAMPLE)):
                for change in trace.changes:
                    if change.call is not None:
                        tool = trace.tool_calls[change.call].name
                        found.setdefault(_column(change.steps, change.after), set()).add(tool)
                        found.setdefault(_column(change.steps), set()).add(tool)
        return found

    def writer(self, keys: Keys, value: object) -> str | None:
        """Return the one tool that makes such a change to the world in the trials that pass."""
        tools = self._writers.get(_column(keys, value)) or self._writers.get(_column(keys), set())
        return next(iter(tools)) if len(tools) == 1 else None


def _column(keys: Keys, *value: object) -> tuple[str | int, ...]:
    """Return a path such as orders.A1.status without its row, and with any value."""
    return (*keys[:1], *keys[2:], *map(repr, value))


def _test(result: Result) -> tuple[object, ...]:
    case = result.case
    return case.input, case.turns, case.user, case.given, case.mocks, case.context, case.expected


def _request(call: ToolCall) -> tuple[str, str]:
    return call.name, repr(sorted(call.args.items()) if isinstance(call.args, dict) else call.args)


def _differing(before: Trace, after: Trace) -> Iterator[tuple[str, str]]:
    for ours, theirs in pair_calls(after.tool_calls, before.tool_calls).items():
        old, new = before.tool_calls[theirs], after.tool_calls[ours]
        if old.args != new.args:
            yield from ((new.name, f"({delta.field})") for delta in deltas(old.args, new.args))
        elif old.result != new.result:
            yield from ((new.name, e.field) for e in deltas(parsed(old.result), parsed(new.result)))
    yield from (("", name) for name in {*path_of(before)} - {*path_of(after)})


def path_of(trace: Trace) -> list[str]:
    """Return the members of a team and its outermost nodes, each at its first visit."""
    names = (v.agent or v.node for v in trace.node_visits() if v.agent or "/" not in v.node)
    return list(dict.fromkeys(names))


def pair_calls(ours: Sequence[ToolCall], theirs: Sequence[ToolCall]) -> dict[int, int]:
    """Pair the calls of two trials by index: equal calls first, and then the likest of a tool."""
    pairs: dict[int, int] = {}

    def left(calls: Sequence[ToolCall], taken: object) -> Iterator[tuple[int, ToolCall]]:
        return ((i, call) for i, call in enumerate(calls) if i not in taken)  # type: ignore[operator]

    for key in (lambda c: (_request(c), c.failed), _request):
        rows = {j: key(call) for j, call in left(ours, pairs)}
        columns = {k: key(call) for k, call in left(theirs, {*pairs.values()})}
        for mine, others in by_key(rows, columns):
            pairs.update(zip(mine, others, strict=False))
        if len(pairs) == min(len(ours), len(theirs)):
            return pairs

    def likeness(j: int, k: int) -> float:
        one, other = ours[j], theirs[k]
        names = one.args if isinstance(one.args, dict) and isinstance(other.args, dict) else {}
        same = sum(other.args.get(name) == value for name, value in names.items())  # type: ignore[union-attr]
        return (1 + same + (one.turn == other.turn) + (one.failed == other.failed) / 2) / (
            len(names) + 3
        )

    names = {j: call.name for j, call in left(ours, pairs)}
    for mine, others in by_key(names, {k: c.name for k, c in left(theirs, {*pairs.values()})}):
        is_small = len(mine) * len(others) <= 400
        pairs.update(
            best_pairs(mine, others, likeness) if is_small else zip(mine, others, strict=False)
        )
    return pairs
