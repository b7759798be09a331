"""Diagnose one failed trial from its record."""

from dataclasses import replace

from agent_evals.core.case import ExpectedCall
from agent_evals.core.score import Result
from agent_evals.diagnosis.describe import suspect_at
from agent_evals.diagnosis.findings import Finding
from agent_evals.diagnosis.locate_symptoms import locate_symptoms
from agent_evals.diagnosis.record import said_at
from agent_evals.diagnosis.references import References
from agent_evals.diagnosis.root_cause import trace_back, uncertain_blame
from agent_evals.diagnosis.symptoms import RunInfo, Symptom
from agent_evals.diagnosis.trial import Trial

MAX_SUSPECTS = 12  # for one trial


def examine(
    result: Result,
    references: References | None = None,
    run_info: RunInfo | None = None,
    *,
    thorough: bool = True,
) -> Finding:
    """Return the steps that may have made a trial fail, the likeliest first.

    Args:
        result: A trial that failed.
        references: The trials that passed.
        run_info: What the run declares of its metrics and tools.
        thorough: If false, return only the likeliest step, without its replacement.
    """
    trial = Trial(result, references or References(), run_info or RunInfo())
    first, *others = locate_symptoms(trial) or [Symptom("other", trial.record.end, "the trial")]
    chain = trace_back(trial, first)
    if chain[0].what == "other" and _has_one_step(trial):
        chain = [replace(chain[0], what="reply", at=said_at(trial.record.answer_step(None)))]
    elif doubt := uncertain_blame(trial, chain[0]):
        chain.insert(0, doubt)
    if thorough:
        chain += [
            s for s in (*others, *(d.symptom for d in trial.differences)) if s.what != "other"
        ]
    steps: dict[object, Symptom] = {}
    for symptom in chain[: 4 * MAX_SUSPECTS if thorough else 1]:
        symptom = _as_wrong_tool(trial, symptom, [first, *others])
        apart = symptom.what if symptom.what in ("other", "report") else None
        steps.setdefault((symptom.at[:2], symptom.call, apart), symptom)
    suspects = [
        suspect_at(trial, each, with_replacement=thorough)
        for each in [*steps.values()][:MAX_SUSPECTS]
    ]
    return Finding(case_id=result.case_id, trial=result.trial, suspects=suspects)


def _has_one_step(trial: Trial) -> bool:
    """Return whether all that the agent did was to reply, and a check of that reply failed."""
    trace, record = trial.record.trace, trial.record
    is_bare = trace.watched and not (record.calls or trace.retrieved or trace.tools)
    infos = (trial.run_info.metrics.get(symptom.check) for symptom in trial.symptoms)
    is_quality = all(info and info.direction == "higher" and not info.reads for info in infos)
    return is_bare and len(record.steps) <= 1 and bool(trace.output) and is_quality


def _as_wrong_tool(trial: Trial, symptom: Symptom, flagged: list[Symptom]) -> Symptom:
    """Combine a missing call and the call that was made in its place into one symptom."""
    step = symptom.at.step
    if symptom.what == "missing" and symptom.due and step in trial.record.calls_at:
        index = _in_place_of(trial, symptom.due, step)
        if index is not None:
            return replace(symptom, what="extra", at=trial.record.requested_at(index), call=index)
    elif symptom.what == "extra" and not symptom.due and not symptom.forbidden:
        for other in (*flagged, *(difference.symptom for difference in trial.differences)):
            is_here = other.what == "missing" and other.at.step == step
            if is_here and other.due and _in_place_of(trial, other.due, step) == symptom.call:
                return replace(symptom, due=other.due)
    return symptom


def _in_place_of(trial: Trial, due: ExpectedCall, step: int) -> int | None:
    """Return the call that took the place of `due`. An action does not replace a look-up."""
    index = trial.call_in_place_of(due, step)
    acts = index is not None and not trial.is_read_only(trial.record.calls[index].name)
    return None if acts and trial.is_read_only(due.name) else index
