"""How right the arguments of tool calls are."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from agent_evals.core.case import ExpectedCall
from agent_evals.core.gaps import Basis
from agent_evals.core.matchers import OTHERS, matcher
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Status, ToolCall, Trace
from agent_evals.core.values import clip, count, signature
from agent_evals.language.folding import StringRule
from agent_evals.metrics.base import any_complete, at_call, chosen, joined, label, of_tools
from agent_evals.metrics.behaviour.expected_calls import ExpectedCallsMetric
from agent_evals.metrics.comparing.call_index import CallIndex
from agent_evals.metrics.comparing.matching import Comparer, ListRule, WrongArgument
from agent_evals.metrics.comparing.pairing import (
    Pairs,
    Weight,
    best_pairs,
    by_key,
    most_pairs,
    rest,
)
from agent_evals.traces.schemas import Schema, violations

# Sizes of a table: the expected calls of one tool times its calls.
LARGE_TABLE = 400
LARGEST_SOLVED = 10_000  # of the calls that are not wholly right


@dataclass(frozen=True)
class CallComparer:
    """Compares the expected calls of a case with the calls of its trace, both by index."""

    expected: list[ExpectedCall]
    trace: Trace
    values: Comparer
    run_status: Status = "ok"  # as the case expects it

    def fits(self, wanted: int, made: int) -> bool:
        expected, call = self.expected[wanted], self.trace.tool_calls[made]
        if expected.name != call.name or not self.is_in_place(wanted, made):
            return False
        schema = self.trace.tools.get(call.name)
        return expected.args is None or self.values.same(expected.args, call.args, schema)

    def is_in_place(self, wanted: int, made: int) -> bool:
        """Whether the call was made in the expected node, or in a subgraph of that name."""
        node = self.expected[wanted].node
        return node is None or f"/{node}/" in f"/{self.trace.tool_calls[made].node}/"

    def ended_as_due(self, wanted: int, made: int) -> bool:
        due, call = self.expected[wanted].status, self.trace.tool_calls[made]
        if due:
            return call.status == due
        is_pause = self.run_status == self.trace.status == "interrupted"
        unanswered = call.status == "not_run" and call.result is None
        waits = is_pause and unanswered and call.turn == len(self.trace.outputs) - 1
        return waits or not call.failed

    def meets(self, wanted: int, made: int) -> bool:
        return self.ended_as_due(wanted, made) and self.fits(wanted, made)

    def differences(self, wanted: int, made: int) -> list[WrongArgument]:
        expected, call = self.expected[wanted], self.trace.tool_calls[made]
        if expected.args is None:
            return []
        return list(
            self.values.differences(expected.args, call.args, self.trace.tools.get(call.name))
        )

    def share_right(self, wanted: int, made: int) -> float:
        """Right arguments over those that were expected or wrongly added."""
        wrong = {difference.path[:1] for difference in self.differences(wanted, made)}
        if not wrong or () in wrong:
            return float(not wrong)
        sent = self.trace.tool_calls[made].args
        due = {
            (name,)
            for name, value in (self.expected[wanted].args or {}).items()
            if name != OTHERS and (name in sent or matcher(value)[0] != "$optional")
        }
        return 1 - len(wrong) / len(due | wrong)

    def closest(self, wanted: list[int], made: list[int], share: Weight | None = None) -> Pairs:
        """Pair calls of the same tool so that the most arguments are right."""
        right = share or self.share_right
        return self.pair(wanted, made, lambda i, j: (1 + right(i, j)) / 2)

    def pair(self, wanted: list[int], made: list[int], weight: Weight) -> Pairs:
        """The pairing within each tool that has the greatest total `weight`."""
        expected, calls = self.expected, self.trace.tool_calls
        in_order = list(zip(wanted, made, strict=False))
        if all(expected[i].name == calls[j].name and weight(i, j) >= 1 for i, j in in_order):
            return in_order
        pairs: Pairs = []
        due, sent = {i: expected[i].name for i in wanted}, {j: calls[j].name for j in made}
        for rows, columns in by_key(due, sent):
            if len(rows) * len(columns) > LARGE_TABLE:  # the calls that are wholly right go first
                pairs += (right := most_pairs(rows, columns, weight, self.could_fit(columns)))
                rows, columns = rest(rows, right, 0), rest(columns, right, 1)
            is_large = len(rows) * len(columns) > LARGEST_SOLVED
            pairs += (self._likeliest if is_large else best_pairs)(rows, columns, weight)
        return sorted(pairs)

    def could_fit(self, made: Iterable[int]) -> Callable[[int], Sequence[int]]:
        """Gives, for an expected call, a few of these calls that hold all which fit it."""
        index = cache(lambda: CallIndex(self.trace, made, self.values.strings))
        return lambda wanted: index().could_fit(self.expected[wanted])

    def _likeliest(self, rows: Sequence[int], columns: Sequence[int], weight: Weight) -> Pairs:
        """For very many wrong calls: each gets the best of a few that share a value with it."""
        index = CallIndex(self.trace, columns, self.values.strings)
        free, pairs = dict.fromkeys(columns), []
        for row in rows:
            alike = [j for calls in index.alike(self.expected[row]) for j in calls[:4] if j in free]
            weights = {j: weight(row, j) for j in (*alike[:4], *islice(free, 1))}
            if any(weights.values()):
                pairs.append((row, best := max(weights, key=weights.__getitem__)))
                del free[best]
        return pairs

    def wrong_arguments(self, wanted: int, made: int) -> list[Evidence]:
        where = f"call {made + 1} {self.trace.tool_calls[made].name}"
        return [
            at_call(self.trace, made, f"{where}: {found}", expected_call=wanted, **found.facts())
            for found in self.differences(wanted, made)
        ]


def never_made(expected: list[ExpectedCall], index: int) -> Evidence:
    call = expected[index]
    text = f"expected {signature(call.name, call.args)}, which was not called"
    return Evidence.model_validate(
        {"text": text, "expected": call.model_dump(exclude_none=True), "expected_call": index}
    )


def schema_faults(call: ToolCall, tools: dict[str, Schema]) -> list[tuple[str | None, str]]:
    """(argument, fault) for each way in which a call breaks its tool's schema."""
    if not isinstance(call.args, dict):
        return [(None, "the arguments are not a JSON object")]
    if call.name not in tools:
        return [(None, "no such tool is on offer")] if call.failed and tools else []
    schema = tools[call.name]
    faults = [
        (".".join(map(str, error.absolute_path)) or None, clip(error.message, 120))
        for error in violations(call.args, schema)
    ]
    # JSON Schema allows undeclared keys by default, but a tool just drops them.
    if "properties" in schema and not schema.keys() & {"additionalProperties", "patternProperties"}:
        undeclared = [name for name in call.args if name not in schema["properties"]]
        faults += [(name, "the tool has no such parameter") for name in undeclared]
    return faults


class ArgumentCorrectness(ExpectedCallsMetric):
    """The share of the arguments in `expected.tool_calls` that the agent got right.

    If no call is expected, it is the share of the agent's calls that fit their tool's schema.

    Attributes:
        strings: How texts are compared: "exact", "casefold" (ignore case) or "loose" (also ignore
            spaces and punctuation).
        lists: Whether lists are compared as "ordered" or "unordered".
        read_only: Tools whose extra calls are not checked. By default, the suite's.
        ignore: Tools to leave out of both the expected and the actual calls.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    rests_on = ("calls", "arguments")

    strings: StringRule = "exact"
    lists: ListRule = "ordered"

    def score(self, sample: Sample) -> Score:
        trace, expected = sample.trace, sample.case.expected.tool_calls or []
        wanted, made = self._wanted(sample), self._made(trace)
        if not wanted:
            checked = [j for j in made if self._is_checked(trace.tool_calls[j].name, sample)]
            return self._against_schemas(trace, chosen(trace, checked))
        calls = CallComparer(expected, trace, Comparer(self.strings, self.lists))

        def share(i: int, j: int) -> float:
            if expected[i].args is None:
                return float(not schema_faults(trace.tool_calls[j], trace.tools))
            return calls.share_right(i, j)

        paired = dict(calls.closest(wanted, made, share))
        evidence: list[Evidence] = []
        for i in wanted:
            if i not in paired:
                evidence.append(never_made(expected, i))
            elif expected[i].args is None:
                evidence += _schema_evidence(trace, paired[i])
            else:
                evidence += calls.wrong_arguments(i, paired[i])
        return Score(
            value=sum(share(i, j) for i, j in paired.items()) / len(wanted),
            reason=joined(e.text for e in evidence)
            or f"every argument is right in {count(len(wanted), 'expected call')}",
            evidence=evidence,
        )

    def _is_checked(self, tool: str, sample: Sample) -> bool:
        """Return whether calls of a tool are held against its schema when none is expected."""
        is_extra = sample.case.expected.tool_calls is not None
        return not (self._is_ignored(tool) or (is_extra and self._is_read_only(tool, sample.trace)))

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        trace, expected = sample.trace, sample.case.expected.tool_calls or []
        is_certain = score.passed is False and self.threshold == 1
        wrong = [trace.tool_calls[e.call].name for e in score.evidence if e.call is not None]
        if due := {expected[i].name for i in self._wanted(sample)}:
            if score.value == 1:
                return of_tools(("arguments",), due)
            wrong += [e.expected["name"] for e in score.evidence if e.call is None]
            options = [{tool} for tool in wrong] if is_certain else [due]
            return any_complete(trace, [of_tools(self.rests_on, tools) for tools in options])
        if is_certain:
            return any_complete(trace, [of_tools(("arguments",), {tool}) for tool in wrong])
        return [Basis(self.rests_on, lambda tool: self._is_checked(tool, sample))]

    def _against_schemas(self, trace: Trace, made: list[int]) -> Score:
        calls = trace.tool_calls
        checked = [
            j for j in made if calls[j].name in trace.tools or (trace.tools and calls[j].failed)
        ]
        if not checked:
            why = "no tool schema is known" if made else "none was made"
            return Score.skipped(f"no call is expected and {why}")
        faults = [_schema_evidence(trace, j) for j in checked]
        evidence = [item for found in faults for item in found]
        return Score(
            value=faults.count([]) / len(checked),
            reason=joined(e.text for e in evidence)
            or f"{count(len(checked), 'call')} fit the schema",
            evidence=evidence,
        )


def _schema_evidence(trace: Trace, index: int) -> list[Evidence]:
    return [
        at_call(
            trace,
            index,
            f"{label(trace, index)}: {f'{name}: ' if name else ''}{fault}",
            argument=name,
        )
        for name, fault in schema_faults(trace.tool_calls[index], trace.tools)
    ]
