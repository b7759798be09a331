"""Required and forbidden tools. A forbidden name that seems misspelt cannot give a pass."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Annotated

from pydantic import AfterValidator

from agent_evals.core.case import Case, ToolNames, expected_parts
from agent_evals.core.gaps import Basis
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import ToolCall
from agent_evals.metrics.base import (
    Share,
    call_evidence,
    call_label,
    join_reasons,
    prefer_complete,
    tool_basis,
)
from agent_evals.metrics.behaviour.members import MemberMetric, done_by
from agent_evals.metrics.toolset import (
    Toolset,
    UsesToolset,
    did_you_mean,
    has_prefix,
    is_glob,
    is_listed,
    is_misspelling,
    is_stem,
)
from agent_evals.traces.schemas import tool_schemas

_NOT_A_NAME = re.compile(r"""[$(){}\\+'"]|\A\^|\A\s*\Z""")


def check_tool_names(names: list[str]) -> list[str]:
    """Raise ValueError for a forbidden name that no tool can have."""
    for name in names:
        if name == "remote_mcp":
            raise ValueError("'remote_mcp' matches no call: forbid the MCP tool by its own name")
        if _NOT_A_NAME.search(name):
            raise ValueError(f"the forbidden tool {name!r} is no name, nor a glob such as delete_*")
    return names


def refuse_misspelt_tool(names: Sequence[str], case: Case, toolset: Toolset) -> None:
    """Raise ValueError if a forbidden name just misses a tool that is known before the run."""
    if names and (known := [*toolset.names, *tool_schemas(case.tools or ())]):
        for reason in _near_misses(names, known, (), case):
            raise ValueError(reason)


def why_tool_is_in_doubt(names: Sequence[str], sample: Sample, toolset: Toolset) -> str | None:
    """Return why a forbidden name may have been meant for a tool of this trace, if one may."""
    trace = sample.trace
    called = dict.fromkeys(call.name for call in trace.tool_calls if call.status != "invalid")
    known = [*called, *trace.tools, *toolset.names]
    actions = [tool for tool in called if not toolset.is_read_only(tool, trace)]
    return next(_near_misses(names, known, actions, sample.case), None)


def _near_misses(
    names: Sequence[str], known: Collection[str], actions: Collection[str], case: Case
) -> Iterator[str]:
    for name in names:
        if any(is_listed(tool, [name]) for tool in known):
            continue
        for tool in known:
            may_be_meant = tool in actions and (has_prefix(tool, name) or is_stem(tool, name))
            is_near = may_be_meant or is_misspelling(name, tool)
            if is_near and not is_listed(tool, names) and not _is_asked_for(tool, case):
                yield f"the forbidden tool {did_you_mean(name, tool, 'forbid')}"


def _is_asked_for(tool: str, case: Case) -> bool:
    """Return whether the case expects the tool, and so cannot mean to forbid it."""
    return any(
        tool in (part.required_tools or ()) or any(c.name == tool for c in part.tool_calls or ())
        for part in expected_parts(case)
    )


class RequiredTools(Share, UsesToolset, MemberMetric):
    """The share of `expected.required_tools` that were called, or 0 if a forbidden tool was.

    A call counts as soon as it is requested, even if it fails. `expected.forbidden_tools` lists the
    forbidden tools, as names or globs.

    Attributes:
        required: Further tools that are required in every case.
        forbidden: Further tools that are forbidden in every case.
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("required_tools", "forbidden_tools")
    rests_on = ("calls",)

    suite_wide_parameters = ("required", "forbidden")

    required: ToolNames = []
    forbidden: Annotated[ToolNames, AfterValidator(check_tool_names)] = []

    def _forbidden_in(self, case: Case) -> list[str]:
        """Return the tools that are forbidden to all agents or to some."""
        to_some = [call.name for call in case.expected.forbidden_calls()]
        return [*self.forbidden, *case.expected.forbidden_names(), *to_some]

    def _agents_in(self, case: Case) -> list[str]:
        return [call.agent for call in case.expected.forbidden_calls()]

    def _is_banned(self, sample: Sample) -> Callable[[ToolCall], bool]:
        expected = sample.case.expected
        to_all = [*self.forbidden, *expected.forbidden_names()]
        to_some = [(c.name, done_by(sample.trace, c.agent)) for c in expected.forbidden_calls()]
        return lambda call: (
            is_listed(call.name, to_all)
            or any(is_listed(call.name, [name]) and is_by(call) for name, is_by in to_some)
        )

    def check(self, case: Case) -> None:
        for name in filter(is_glob, [*self.required, *(case.expected.required_tools or ())]):
            raise ValueError(f"the required tool {name!r} is a glob; only forbidden tools take one")
        refuse_misspelt_tool(check_tool_names(self._forbidden_in(case)), case, self._toolset)

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """Depend only on the tools that were not called, since a call that was seen is certain."""
        if any(item.forbidden for item in score.evidence):
            return []
        absent = [item.expected for item in score.evidence]
        if score.passed is False and self.threshold == 1:
            return prefer_complete(
                sample.trace, [tool_basis(("calls",), {tool}) for tool in absent]
            )
        names = absent if score.passed is False else absent + self._forbidden_in(sample.case)
        return [Basis(["calls"], lambda tool: is_listed(tool, names))] if names else []

    def score(self, sample: Sample) -> Score:
        expected, trace = sample.case.expected, sample.trace
        if not (self.required or self.forbidden or expected.stated().intersection(self.reads)):
            return Score.skipped("the case has no expected.required_tools or forbidden_tools")
        required = dict.fromkeys([*self.required, *(expected.required_tools or ())])
        forbidden = self._forbidden_in(sample.case)
        own, is_banned = self._own_calls(trace), self._is_banned(sample)
        requested = {trace.tool_calls[index].name for index in own}
        missing = [
            Evidence(text=f"the required tool {name} was not called", expected=name)
            for name in required
            if name not in requested
        ]
        banned = [
            call_evidence(trace, index, f"{call_label(trace, index)} is forbidden", forbidden=True)
            for index in own
            if is_banned(trace.tool_calls[index])
        ]
        doubt = forbidden and not banned and why_tool_is_in_doubt(forbidden, sample, self._toolset)
        if doubt and not (missing and self.threshold == 1):
            return Score.error(doubt)
        return Score(
            value=0 if banned else 1 - len(missing) / max(len(required), 1),
            reason=join_reasons(e.text for e in banned + missing)
            or "called every required tool and no forbidden one",
            evidence=banned + missing,
        )
