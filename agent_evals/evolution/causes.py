"""Use diagnosis to pick the failures that lessons can fix, and to show which causes went away."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agent_evals.core.score import Result
from agent_evals.diagnosis.api import run_info_of
from agent_evals.diagnosis.findings import Cause, Suspect, group
from agent_evals.diagnosis.references import References
from agent_evals.diagnosis.suspects import examine
from agent_evals.diagnosis.symptoms import RunInfo
from agent_evals.evolution.outcome import CauseChange, CauseCount
from agent_evals.evolution.splits import kind_of
from agent_evals.language.words import terms
from agent_evals.runner.storage.results import passed_by_case
from agent_evals.runner.storage.store import Run
from agent_evals.traces.dialogue import question_of

UNTEACHABLE = ("tool", "retrieval", "user")  # kinds of cause that no lesson can remove


@dataclass(frozen=True)
class Failure:
    """A failed trial, the step that went wrong in it, and the title of its cause."""

    result: Result
    suspect: Suspect
    cause: str


def causes_in(
    results: Sequence[Result], run_info: RunInfo | None = None, right_runs: Iterable[Result] = ()
) -> list[Cause]:
    """Return the causes of the failures, largest first. `right_runs` are further references."""
    references = References(passed_by_case([*results, *right_runs]))
    return group(examine(each, references, run_info) for each in results if each.verdict == "fail")


def teachable(causes: Sequence[Cause], results: Sequence[Result]) -> list[list[Failure]]:
    """Return the failures of each cause that a lesson could remove, the most typical first."""
    trials = {(each.case_id, each.trial): each for each in results}
    return [
        _by_typicality(
            [Failure(trials[f.case_id, f.trial], f.suspects[0], c.title) for f in c.findings]
        )
        for c in causes
        if c.kind not in UNTEACHABLE
    ]


def by_expectation(groups: Sequence[list[Failure]]) -> list[list[Result]]:
    """Divide each cause's failures by what their cases expect, with the largest part first."""
    divided = []
    for failures in groups:
        parts: dict[str, list[Failure]] = defaultdict(list)
        for failure in failures:
            parts[kind_of(failure.result.case)].append(failure)
        divided += sorted(parts.values(), key=len, reverse=True)
    return [[failure.result for failure in _by_typicality(part)] for part in divided]


def group_failures(failures: Sequence[Result]) -> list[list[Result]]:
    """Group the teachable failures by cause and expectation, the largest group first."""
    return by_expectation(teachable(causes_in(failures), failures))


def _by_typicality(failures: list[Failure]) -> list[Failure]:
    """Order failures by how much of their request's wording they share with the others."""
    words = [sorted(set(terms(question_of(each.result.trace)))) for each in failures]
    spread = Counter(word for found in words for word in found)
    shared = [sum(spread[w] - 1 for w in found) / math.sqrt(len(found) or 1) for found in words]
    order = sorted(range(len(failures)), key=lambda n: -round(shared[n], 9))
    return [failures[n] for n in order]


def as_cause_count(cause: Cause) -> CauseCount:
    return CauseCount.model_validate(cause, from_attributes=True)


def cause_changes(before: Run, after: Run) -> list[CauseChange]:
    """Return which causes of one run went away in another, which are left, and which are new."""
    # Both are compared with the same passes, so that one mistake has one cause in both.
    passes = [each for run in (before, after) for each in run.results if each.verdict == "pass"]
    old, new = (
        {
            cause.findings[0].suspects[0].key: cause
            for cause in causes_in(run.results, run_info_of(run.header), passes)
        }
        for run in (before, after)
    )
    unmeasured = {each.case_id for each in after.results if each.verdict == "unscored"}
    changes = []
    for key, cause in (old | new).items():
        was, now = (found[key].cases if key in found else [] for found in (old, new))
        status = "new" if not was else "left" if now or unmeasured >= set(was) else "gone"
        change = {"cases": now, "cases_before": was, "status": status}
        changes.append(CauseChange.model_validate(as_cause_count(cause).model_dump() | change))
    return changes
