"""The metric that checks the arguments of tool calls."""

from agent_evals.core.gaps import Basis
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.values import clip, count
from agent_evals.language.normalize import StringRule
from agent_evals.metrics.base import (
    call_evidence,
    call_label,
    join_reasons,
    prefer_complete,
    tool_basis,
    top_level_calls,
)
from agent_evals.metrics.behaviour.expected_calls import (
    CallComparer,
    ExpectedCallsMetric,
    never_made,
)
from agent_evals.metrics.edited_calls import ReadsEdits, revised
from agent_evals.metrics.matching import Comparer, ListRule
from agent_evals.traces.schemas import Schema, violations


def schema_faults(call: ToolCall, tools: dict[str, Schema]) -> list[tuple[str | None, str]]:
    """Return (argument, fault) for each way in which a call breaks its tool's schema."""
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


class ArgumentCorrectness(ExpectedCallsMetric, ReadsEdits):
    """The share of the arguments in `expected.tool_calls` that the agent got right.

    If no call is expected, it is the share of the agent's calls that fit their tool's schema.

    Attributes:
        strings: How texts are compared: "exact", "casefold" (ignore case) or "loose" (also ignore
            spaces and punctuation).
        lists: Whether lists are compared as "ordered" or "unordered".
        read_only: Tools whose extra calls are not checked. By default, the suite's.
        ignore: Tools to leave out of both the expected and the actual calls.
        agent: The only member of a team whose work counts. By default, all work does.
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
            return self._against_schemas(trace, top_level_calls(trace, checked))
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
        score = Score(
            value=sum(share(i, j) for i, j in paired.items()) / len(wanted),
            reason=join_reasons(e.text for e in evidence)
            or f"every argument is right in {count(len(wanted), 'expected call')}",
            evidence=evidence,
        )
        return revised(score) if calls.has_read_an_edit else score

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
                return tool_basis(("arguments",), due)
            wrong += [e.expected["name"] for e in score.evidence if e.call is None]
            options = [{tool} for tool in wrong] if is_certain else [due]
            return prefer_complete(trace, [tool_basis(self.rests_on, tools) for tools in options])
        if is_certain:
            return prefer_complete(trace, [tool_basis(("arguments",), {tool}) for tool in wrong])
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
            reason=join_reasons(e.text for e in evidence)
            or f"{count(len(checked), 'call')} fit the schema",
            evidence=evidence,
        )


def _schema_evidence(trace: Trace, index: int) -> list[Evidence]:
    return [
        call_evidence(
            trace,
            index,
            f"{call_label(trace, index)}: {f'{name}: ' if name else ''}{fault}",
            argument=name,
        )
        for name, fault in schema_faults(trace.tool_calls[index], trace.tools)
    ]
