"""Pair expected tool calls with actual ones, and decide which extra calls are harmless."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain, islice
from typing import Any

from agent_evals.core.case import Case, ExpectedCall
from agent_evals.core.matchers import OTHERS, has_matcher, is_number, matcher
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import Evidence
from agent_evals.core.trace import Status, ToolCall, Trace, delegated_to
from agent_evals.core.values import signature
from agent_evals.language.normalize import normalise
from agent_evals.language.words import terms
from agent_evals.metrics.base import Share, call_evidence
from agent_evals.metrics.behaviour.members import MemberMetric, runs_of
from agent_evals.metrics.edited_calls import EditedCall, edited_calls
from agent_evals.metrics.matching import Comparer, WrongArgument, identical
from agent_evals.metrics.pairing import Pairs, Weight, best_pairs, by_key, left_over, most_pairs
from agent_evals.metrics.toolset import UsesReadOnly, is_listed
from agent_evals.traces.handoffs import subagent_of

# Limits on the number of possible pairs: one tool's expected calls times its actual calls.
LARGE_TABLE = 400  # above this, the calls that are wholly right are paired first
LARGEST_SOLVED = 10_000  # above this, the remaining calls are paired greedily

Path = tuple[str, ...]


def _is_open_conversation(case: Case, trace: Trace) -> bool:
    """Return whether the user's words were not scripted: a model plays them, or they are logged."""
    if case.user:
        return case.user.is_played_by_model
    return not case.turns and trace.turn_count() > 1


def _literals(value: Any) -> Iterator[str]:
    """Yield the texts and numbers in a value, outside any matcher."""
    if isinstance(value, list):
        yield from chain.from_iterable(map(_literals, value))
    elif isinstance(value, dict) and matcher(value)[0] is None:
        yield from _literals(list(value.values()))
    elif isinstance(value, str) or is_number(value):
        yield str(value).removesuffix(".0")


def _shows_another_path(value: str, said: str) -> bool:
    """Return whether an argument that nobody said shows that the conversation went another way.

    A code or a number does. Plain words do not, as a need can be put in other words.
    """
    is_reworded = " " in value and set(terms(value)) <= set(terms(said))
    is_code = value.isalpha() and value.isupper()
    return is_code or (bool(_numbers_in([value])) and not is_reworded)


def _has_guessed(changes: list[ToolCall], trace: Trace) -> bool:
    """Return whether a change has a number, as in an id or an amount, that came from nowhere."""
    known = _numbers_in(m.content for m in trace.messages if m.role in ("system", "user"))
    is_change = set(map(id, changes))
    for call in trace.tool_calls:
        if id(call) in is_change and not _numbers_in(_literals(call.args)) <= known:
            return True
        known |= _numbers_in([call.result or ""])
    return False


def _numbers_in(texts: Iterable[str]) -> set[str]:
    return {digits.lstrip("0") for text in texts for digits in re.findall(r"\d+", text)}


class ExpectedCallsMetric(Share, UsesReadOnly, MemberMetric):
    reads = ("tool_calls",)

    ignore: Strings = []

    def _is_ignored(self, tool: str) -> bool:
        return bool(self.ignore) and is_listed(tool, self.ignore)

    def _is_ordered(self) -> bool:
        return False

    def _made(self, trace: Trace) -> list[int]:
        own, calls = self._own_calls(trace), trace.tool_calls
        return [j for j in own if not self._is_ignored(calls[j].name)] if self.ignore else own

    def _agents_in(self, case: Case) -> list[str]:
        return [call.agent for call in case.expected.tool_calls or () if call.agent]

    def _wanted(self, sample: Sample) -> list[int]:
        """Return the indexes of the expected calls that the agent has to make.

        In an open conversation, the expected look-ups were written without knowing what the user
        would say. One is not needed if its arguments never came up, and the agent relied on
        other look-ups. To leave out its tool altogether takes more: see `_shows_another_path`.
        """
        case, trace = sample.case, sample.trace
        expected = case.expected.tool_calls or []
        wanted = list(range(len(expected)))
        if self.ignore:
            wanted = [i for i in wanted if not self._is_ignored(expected[i].name)]
        if self.agent and self._agents_in(case):  # if none names an agent, all are this one's
            wanted = [i for i in wanted if is_listed(expected[i].agent or "", [self.agent])]
        if not _is_open_conversation(case, trace) or self._is_ordered() or not self._from_suite():
            return wanted
        done = [call for call in trace.tool_calls if not call.failed]
        changes = [call for call in done if not self._is_harmless(call, trace, ())]
        looked_up = any(self._is_read_only(call.name, trace) for call in done)
        if not looked_up or _has_guessed(changes, trace):
            return wanted
        look_ups = {i for i in wanted if self._is_read_only(expected[i].name, trace)}
        came_up = [message.content for message in trace.messages if message.role == "user"]
        came_up += _literals([call.args for call in changes])
        if len(look_ups) == len(wanted):  # no change is expected that would show it knew enough
            tools = (*trace.tools, *self._toolset.names)
            if all(self._is_read_only(tool, trace) for tool in tools):
                return wanted  # it could change nothing, so making no change shows nothing
            came_up += [call.result or "" for call in done]
        text, used = "\n".join(came_up).casefold(), {call.name for call in done}

        def is_excused(due: ExpectedCall) -> bool:
            unsaid = [value for value in _literals(due.args) if value.casefold() not in text]
            if due.status or due.node or due.agent or not unsaid:
                return False
            return due.name in used or any(_shows_another_path(each, text) for each in unsaid)

        return [i for i in wanted if i not in look_ups or not is_excused(expected[i])]

    def _is_harmless(self, call: ToolCall, trace: Trace, expected_tools: Collection[str]) -> bool:
        """Return whether an extra call is free. An expected handoff with arguments may do more."""
        return (
            call.parent is not None
            or self._is_read_only(call.name, trace)
            or (call.handoff and not (call.args and call.name in expected_tools))
        )


@dataclass
class CallComparer:
    """Compares the expected calls of a case with the calls of its trace, both by index."""

    expected: list[ExpectedCall]
    trace: Trace
    values: Comparer
    run_status: Status = "ok"  # the status that the case expects
    agents: Sequence[str] = ()  # the agents that the case expects to work
    _runs: dict[str, set[int]] = field(default_factory=dict)  # by agent
    _differences: dict[tuple[int, int], list[WrongArgument]] = field(default_factory=dict)
    has_read_an_edit: bool = field(default=False, init=False)

    @cached_property
    def edits(self) -> dict[int, EditedCall]:
        return edited_calls(self.trace)

    def arguments(self, wanted: int, made: int) -> dict[str, Any] | str:
        """Return the arguments of a call that an expected one is compared with.

        A person's edit counts only if the case expects just that. A matcher could be met by the
        case's own `resume`, whatever the model asked for.
        """
        call, due = self.trace.tool_calls[made], self.expected[wanted].args
        if call.ran_with is None or due is None or not (edit := self.edits.get(made)):
            return call.args
        schema = self.trace.tools.get(call.name)
        is_expected = not has_matcher(due) and self.values.same(due, edit.ran, schema)
        args = edit.ran if is_expected else edit.own
        self.has_read_an_edit |= not identical(args, call.args)
        return args

    def needless_wrappers(self) -> set[str]:
        """Return the user's tools that ran only members of which the case expects nothing."""
        trace, due = self.trace, {call.name for call in self.expected}
        needed: set[int | None] = {call.member for call in trace.tool_calls if call.name in due}
        needed.update(*(runs_of(trace, agent) for agent in self.agents))
        for member in reversed(trace.members):
            if member.id in needed:
                needed.add(member.parent)
        wrappers: dict[str, bool] = defaultdict(bool)
        for call in trace.tool_calls:
            if call.handoff and not subagent_of(call):
                for member in (each for each in trace.members if delegated_to(call, each)):
                    wrappers[call.name] |= member.id in needed
        return {name for name, is_used in wrappers.items() if not is_used}

    def fits(self, wanted: int, made: int) -> bool:
        expected, call = self.expected[wanted], self.trace.tool_calls[made]
        name, args = expected.name, expected.args
        has_place = expected.node is not None or expected.agent is not None
        if name != call.name or (has_place and not self.is_in_place(wanted, made)):
            return False
        sent = call.args if call.ran_with is None else self.arguments(wanted, made)
        return args is None or self.values.same(args, sent, self.trace.tools.get(name))

    def is_in_place(self, wanted: int, made: int) -> bool:
        """Return whether the expected agent made the call, in the expected node or inside it."""
        node, call = self.expected[wanted].node, self.trace.tool_calls[made]
        is_in_node = node in (None, call.agent) or f"/{node}/" in f"/{call.node}/"
        return is_in_node and self.is_by_agent(wanted, made)

    def is_by_agent(self, wanted: int, made: int) -> bool:
        if (agent := self.expected[wanted].agent) is None:
            return True
        if agent not in self._runs:
            self._runs[agent] = runs_of(self.trace, agent)
        return (self.trace.tool_calls[made].member or 0) in self._runs[agent]

    def ended_as_expected(self, wanted: int, made: int) -> bool:
        due, call = self.expected[wanted].status, self.trace.tool_calls[made]
        if due:
            return call.status == due
        if call.status == "ok" or not call.failed:
            return True
        is_pause = self.run_status == self.trace.status == "interrupted"
        unanswered = call.status == "not_run" and call.result is None
        return is_pause and unanswered and call.turn == len(self.trace.outputs) - 1

    def meets(self, wanted: int, made: int) -> bool:
        return self.ended_as_expected(wanted, made) and self.fits(wanted, made)

    def differences(self, wanted: int, made: int) -> list[WrongArgument]:
        expected, call = self.expected[wanted], self.trace.tool_calls[made]
        if expected.args is None:
            return []
        if (wanted, made) not in self._differences:
            found = self.values.differences(
                expected.args, self.arguments(wanted, made), self.trace.tools.get(call.name)
            )
            self._differences[wanted, made] = list(found)
        return self._differences[wanted, made]

    def share_right(self, wanted: int, made: int) -> float:
        """Return the share of right arguments among those that were expected or wrongly added."""
        wrong = {difference.path[:1] for difference in self.differences(wanted, made)}
        if not wrong or () in wrong:
            return float(not wrong)
        sent = self.arguments(wanted, made)
        due = {
            (name,)
            for name, value in (self.expected[wanted].args or {}).items()
            if name != OTHERS and (name in sent or matcher(value)[0] != "$optional")
        }
        return 1 - len(wrong) / len(due | wrong)

    def closest(
        self, wanted: list[int], made: list[int], share: Weight | None = None, others: float = 0
    ) -> Pairs:
        """Pair calls of the same tool so that the most arguments are right.

        `others` weighs a call by another agent than the expected one. With 0, it is never paired.
        """
        right = share or self.share_right

        def weight(i: int, j: int) -> float:
            return (1 + right(i, j)) / 2 if self.is_by_agent(i, j) else others * (1 + right(i, j))

        return self.pair(wanted, made, weight)

    def pair(self, wanted: list[int], made: list[int], weight: Weight) -> Pairs:
        """Return the pairing within each tool that has the greatest total `weight`."""
        expected, calls = self.expected, self.trace.tool_calls
        in_order = list(zip(wanted, made, strict=False))
        if all(expected[i].name == calls[j].name and weight(i, j) >= 1 for i, j in in_order):
            return in_order
        pairs: Pairs = []
        due, sent = {i: expected[i].name for i in wanted}, {j: calls[j].name for j in made}
        for rows, columns in by_key(due, sent):
            if len(rows) * len(columns) > LARGE_TABLE:
                pairs += (right := most_pairs(rows, columns, weight, self.could_fit(columns)))
                rows, columns = left_over(rows, right, 0), left_over(columns, right, 1)
            is_large = len(rows) * len(columns) > LARGEST_SOLVED
            pairs += (self._greedy_pairs if is_large else best_pairs)(rows, columns, weight)
        return sorted(pairs)

    def could_fit(self, made: Iterable[int]) -> Callable[[int], Sequence[int]]:
        """Return a function that narrows these calls down to those that may fit an expected one."""
        index = cache(lambda: CallIndex(self, made))
        return lambda wanted: index().could_fit(self.expected[wanted])

    def _greedy_pairs(self, rows: Sequence[int], columns: Sequence[int], weight: Weight) -> Pairs:
        """Pair very many wrong calls quickly, each with the best of a few that share a value."""
        index = CallIndex(self, columns)
        free, pairs = dict.fromkeys(columns), []
        for row in rows:
            alike = [j for calls in index.alike(self.expected[row]) for j in calls[:4] if j in free]
            weights = {j: weight(row, j) for j in (*alike[:4], *islice(free, 1))}
            if any(weights.values()):
                pairs.append((row, best := max(weights, key=weights.__getitem__)))
                del free[best]
        return pairs

    def wrong_arguments(self, wanted: int, made: int) -> list[Evidence]:
        """Return the differences. One is `edited` if the model had that argument right."""
        call, evidence = self.trace.tool_calls[made], []
        is_edited = not identical(self.arguments(wanted, made), call.args)
        where = f"call {made + 1} {call.name}{' as edited' if is_edited else ''}"
        due, schema = self.expected[wanted].args, self.trace.tools.get(call.name)
        in_request = self.values.differences(due, call.args, schema) if is_edited else ()
        asked_wrongly = {found.path[:1] for found in in_request}
        for found in self.differences(wanted, made):
            facts = found.facts() | {"expected_call": wanted}
            if is_edited and found.path[:1] not in asked_wrongly:
                facts["edited"] = True
            evidence.append(call_evidence(self.trace, made, f"{where}: {found}", **facts))
        return evidence


def never_made(expected: list[ExpectedCall], index: int) -> Evidence:
    call = expected[index]
    by = f" by {call.agent}" if call.agent else ""
    text = f"expected {signature(call.name, call.args)}{by}, which was not called"
    return Evidence.model_validate(
        {"text": text, "expected": call.model_dump(exclude_none=True), "expected_call": index}
    )


class CallIndex:
    """An index of a trace's calls by tool, and by each plain value in their arguments."""

    def __init__(self, comparer: CallComparer, calls: Iterable[int]) -> None:
        self._strings, self._trace = comparer.values.strings, comparer.trace
        self._of_tool: dict[str, list[int]] = defaultdict(list)
        self._with: dict[tuple[str, Path, Hashable], list[int]] = defaultdict(list)
        self._having: dict[tuple[str, Path], set[int]] = defaultdict(set)
        self._lacking: dict[tuple[str, Path], list[int]] = {}
        self._by_person: dict[str, list[int]] = defaultdict(list)  # either of two values may fit
        for index in calls:
            call = self._trace.tool_calls[index]
            self._of_tool[call.name].append(index)
            edit = None if call.ran_with is None else comparer.edits.get(index)
            if edit and edit.own != edit.ran:
                self._by_person[call.name].append(index)
                continue
            for path, value in self._values(edit.own if edit else call.args, ()):
                self._with[call.name, path, value].append(index)
                self._having[call.name, path].add(index)

    def could_fit(self, due: ExpectedCall) -> Sequence[int]:
        """Return, in order, a short list of calls that includes every one that fits."""
        fewest = self._of_tool[due.name]
        for path, value in self._values(due.args or {}, ()):
            same = self._with.get((due.name, path, value), [])
            silent = self._without(due.name, path)  # the value may be the tool's default
            if len(same) + len(silent) < len(fewest):
                fewest = sorted([*same, *silent]) if silent else same
        return fewest

    def alike(self, due: ExpectedCall) -> list[list[int]]:
        """Return for each expected value the calls that have it too, the rarest value first."""
        values = self._values(due.args or {}, ())
        return sorted((self._with.get((due.name, *each), []) for each in values), key=len)

    def _without(self, tool: str, path: Path) -> list[int]:
        if tool not in self._trace.tools:
            return self._by_person[tool]
        if (tool, path) not in self._lacking:
            having = self._having[tool, path]
            self._lacking[tool, path] = [i for i in self._of_tool[tool] if i not in having]
        return self._lacking[tool, path]

    def _values(self, value: Any, path: Path) -> Iterator[tuple[Path, Hashable]]:
        """Yield the texts and numbers outside lists and matchers, with their paths."""
        if isinstance(value, str):
            yield path, normalise(value, self._strings)
        elif isinstance(value, int | float):
            yield path, value
        elif isinstance(value, dict) and matcher(value)[0] is None:
            for key, item in value.items():
                if key != OTHERS:
                    yield from self._values(item, (*path, key))
