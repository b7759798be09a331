"""A failed trial, beside its expectations and a trial that passed."""

from functools import cached_property

from agent_evals.core.case import expected_calls
from agent_evals.core.score import Result
from agent_evals.diagnosis.differences import Difference, TrialDiff
from agent_evals.diagnosis.omissions import Placer
from agent_evals.diagnosis.record import Record
from agent_evals.diagnosis.references import References
from agent_evals.diagnosis.symptoms import RunInfo, symptoms_of
from agent_evals.metrics.matching import Comparer
from agent_evals.metrics.toolset import is_listed


class Trial:
    """A failed trial, with what is known of how it should have gone."""

    def __init__(self, result: Result, references: References, run_info: RunInfo) -> None:
        self.result, self.references, self.run_info = result, references, run_info
        self.record = record = Record(result.trace)
        self.symptoms = list(symptoms_of(result, record, run_info))
        self.expected = expected_calls(result.case)
        self.reference = references.closest(result)

    @property
    def placer(self) -> Placer:
        unwanted = {s.call for s in self.symptoms if s.what == "extra" and not s.due}
        return Placer(self.record, {call for call in unwanted if call is not None}, self.is_due)

    @cached_property
    def diff(self) -> TrialDiff | None:
        if self.reference is None:
            return None
        theirs, user = Record(self.reference.trace), self.result.case.user
        return TrialDiff(self.record, theirs, self.references, self.placer, user)

    @property
    def differences(self) -> list[Difference]:
        return self.diff.differences if self.diff else []

    def is_read_only(self, tool: str) -> bool:
        return tool in self.result.trace.read_only or is_listed(tool, self.run_info.read_only)

    def is_due(self, index: int) -> bool:
        """Return whether the case expects a call of this tool, or the passing trial made one."""
        name = self.record.calls[index].name
        is_expected = any(due.name == name for due in self.expected)
        return is_expected or bool(self.diff and index in self.diff.pairs)

    def is_right(self, index: int) -> bool:
        """Return whether this very call is expected, or was made in the passing trial."""
        call, schemas = self.record.calls[index], self.result.trace.tools
        return bool(self.diff and self.diff.same_request(index)) or any(
            due.name == call.name
            and due.args is not None
            and Comparer().same(due.args, call.args, schemas.get(call.name))
            for due in self.expected
        )
