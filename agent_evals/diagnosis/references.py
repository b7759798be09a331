"""The passing trials that a failure is compared with, and what is normal among them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

from agent_evals.core.case import Case
from agent_evals.core.changes import Keys
from agent_evals.core.score import Result, failed_scores
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.diagnosis.tokens import deltas, has_digit, parsed
from agent_evals.metrics.pairing import best_pairs, by_key

Passing = Mapping[str, Sequence[Result]]  # by the id of the case

SAMPLE = 100  # how many passing trials are read to learn what is normal
CANDIDATES = 5  # how many passing trials of a case are searched for the closest


class References:
    """The passing trials of a run, and those of an earlier one."""

    def __init__(self, own: Passing | None = None, earlier: Passing | None = None) -> None:
        self._own, self._earlier = own or {}, earlier or {}

    def closest(self, result: Result) -> Result | None:
        """Return the passing trial of the same case that made the most of the same calls."""
        found = list(self._passing_trials(result))
        if len(found) < 2:
            return next(iter(found), None)
        made = set(map(_request, result.trace.tool_calls))
        return min(found, key=lambda r: len(made ^ set(map(_request, r.trace.tool_calls))))

    def _passing_trials(self, result: Result) -> Iterator[Result]:
        yield from islice(self._own.get(result.case_id, ()), CANDIDATES)
        missed = failed_scores(result)
        for other in islice(self._earlier.get(result.case_id, ()), CANDIDATES):
            # An earlier pass counts only if it had the same case, and the checks that now fail.
            if _stimulus_and_checks(other) == _stimulus_and_checks(result) and all(
                name in other.scores for name in missed
            ):
                yield other

    @cached_property
    def harmless(self) -> set[tuple[str, str]]:
        """What varies even between passing trials, and so cannot explain a failure.

        It holds (tool, "field") for a result, (tool, "(field)") for an argument, and ("", node).
        """
        found: set[tuple[str, str]] = set()
        for case_id in islice(self._own, SAMPLE):
            own, *repeats = islice(self._own[case_id], 2)
            for other in (*repeats, *islice(self._earlier.get(case_id, ()), 1)):
                found.update(_differing(other.trace, own.trace))
        return found

    @cached_property
    def _sample(self) -> list[Result]:
        both = self._own, self._earlier
        return [passing[case_id][0] for passing in both for case_id in islice(passing, SAMPLE)]

    @cached_property
    def _calls(self) -> dict[str, list[tuple[Case, ToolCall]]]:
        found: dict[str, list[tuple[Case, ToolCall]]] = {}
        for result in self._sample:
            for call in result.trace.tool_calls:
                if call.status == "ok" and call.stand_in != "mock":
                    found.setdefault(call.name, []).append((result.case, call))
        return found

    def calls_of(self, tool: str) -> list[tuple[Case, ToolCall]]:
        """Return calls that a tool answered in passing trials, each with its case."""
        return self._calls.get(tool, [])[:SAMPLE]

    @cached_property
    def _writers(self) -> dict[Keys, set[str]]:
        found: dict[Keys, set[str]] = {}
        for trace in (result.trace for result in self._sample):
            for change in trace.changes:
                if change.call is not None:
                    call, value = trace.tool_calls[change.call], change.after
                    # A text that was no argument, such as a status, is a constant of the tool.
                    is_fixed = isinstance(value, str) and value not in str(call.args)
                    column = _column(change.steps, value) if is_fixed else _column(change.steps)
                    found.setdefault(column, set()).add(call.name)
        return found

    def writer(self, keys: Keys, value: object) -> str | None:
        """Return the one tool that makes such a change to the world in the trials that pass."""
        tools = self._writers.get(_column(keys, value)) or self._writers.get(_column(keys), set())
        return next(iter(tools)) if len(tools) == 1 else None


def _column(keys: Keys, *value: object) -> tuple[str | int, ...]:
    """Return a path such as orders.A1.status without its row, and with any value."""
    return (*keys[:1], *keys[2:], *map(repr, value))


def _stimulus_and_checks(result: Result) -> tuple[object, ...]:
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
            # In JSON only ids and numbers count: another word may be a fact that other cases need.
            is_text = isinstance(data := parsed(old.result), str)
            for delta in deltas(data, parsed(new.result)):
                if is_text or all(has_digit(str(value)) for value in delta.old):
                    yield new.name, delta.field
    yield from (("", name) for name in {*path_of(before)} - {*path_of(after)})


def path_of(trace: Trace) -> list[str]:
    """Return the runs of a team's members, and the visits to its outermost nodes."""
    path: list[str] = []
    seen: set[int | None] = set()
    for visit in trace.node_visits():
        name = visit.agent or visit.node
        is_new = visit.member not in seen if visit.agent else "/" not in name
        if is_new and not (visit.agent and path[-1:] == [name]):  # a node may be the member
            path.append(name)
        seen.add(visit.member)
    return path


def pair_calls(ours: Sequence[ToolCall], theirs: Sequence[ToolCall]) -> dict[int, int]:
    """Pair the calls of two trials by index: equal calls first, then a tool's most similar."""
    pairs: dict[int, int] = {}

    def groups(key: Callable[[ToolCall], Hashable]) -> Iterable[tuple[list[int], list[int]]]:
        taken = set(pairs.values())
        rows = {j: key(call) for j, call in enumerate(ours) if j not in pairs}
        return by_key(rows, {k: key(call) for k, call in enumerate(theirs) if k not in taken})

    for key in (lambda call: (_request(call), call.failed), _request):
        for mine, others in groups(key):
            pairs.update(zip(mine, others, strict=False))
        if len(pairs) == min(len(ours), len(theirs)):
            return pairs

    def likeness(j: int, k: int) -> float:
        one, other = ours[j], theirs[k]
        names, right = (c.args if isinstance(c.args, dict) else {} for c in (one, other))
        same = sum(right.get(name) == value for name, value in names.items())
        # Of calls that are equally alike, the last is the one that the agent went on from.
        hints = (one.turn == other.turn) + (one.failed == other.failed) / 2 + j / len(ours) / 4
        return (1 + same + hints) / (len(names) + 3)

    for mine, others in groups(lambda call: call.name):
        firsts = sorted({_request(ours[j]): j for j in reversed(mine)}.values())
        mine = firsts if len(firsts) >= len(others) else mine  # a repeat only follows the first
        is_small = len(mine) * len(others) <= 400
        pairs.update(
            best_pairs(mine, others, likeness) if is_small else zip(mine, others, strict=False)
        )
    return pairs
