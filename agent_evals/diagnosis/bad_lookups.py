"""Find a look-up whose result misled the model, when the case has no passing trial."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from agent_evals.diagnosis.symptoms import Symptom
from agent_evals.diagnosis.tokens import Tokens, deltas, has_digit, has_tokens, parsed, tokens
from agent_evals.diagnosis.trial import Trial


def result_lacking_value(trial: Trial, symptom: Symptom) -> Symptom | None:
    """Return the result that should have given a step the value that it lacked."""
    if not (absent := trial.record.absent(symptom.values()[1], symptom.at)):
        return None
    for index in _answered(trial, symptom):
        call, at = trial.record.calls[index], trial.record.returned_at(index)
        found = Symptom("result", at, call=index, got=call.result)
        for _, other in trial.references.calls_of(call.name):
            if other.args == call.args and has_tokens(other.result, absent):
                changed = deltas(parsed(other.result), parsed(call.result))
                return replace(found, expected=other.result, deltas=changed)
        # An empty list is left out: it is how a search rightly says that there is nothing.
        is_blank = parsed(call.result) in ("", "null", {}) and trial.is_read_only(call.name)
        if is_blank and trial.is_right(index) and any(map(has_digit, absent)):
            return replace(found, expected=", ".join(sorted(absent)))
    return None


def uncertain_blame(trial: Trial, symptom: Symptom) -> Symptom | None:
    """Return a symptom that blames no step, if either a tool or the model may be at fault."""
    if trial.diff or symptom.forbidden or symptom.what not in ("argument", "missing", "reply"):
        return None
    record, absent = trial.record, trial.record.absent(symptom.values()[1], symptom.at)
    unknown = replace(symptom, what="other", at=record.end, call=None)
    for index in islice(_answered(trial, symptom), 1):
        if _is_suspicious(trial, index, absent):
            return replace(unknown, tool=record.calls[index].name)
    if symptom.what != "reply" or not absent:
        return None
    if not record.calls:  # a call may have been left out
        is_open = record.trace.tools and trial.result.case.expected.tool_calls is None
        return unknown if is_open else None
    _, wanted = symptom.values()
    if tokens(symptom.expected) - wanted and not any(map(str.isdigit, wanted)):
        return None  # much of it is there, in other words
    reply = record.replies.get(symptom.at.step)
    said = tokens(reply.content if reply else record.trace.output)
    said -= tokens([text for _, text in record.asked])
    # A missing phrase is the reply's own fault, unless the reply passes on a result in its place.
    echoed = [call for call in record.calls if said & tokens(call.result)]
    doubted = echoed or (record.calls if any(map(str.isdigit, absent)) else [])
    return replace(unknown, tool=doubted[-1].name) if doubted else None


def _answered(trial: Trial, symptom: Symptom) -> Iterator[int]:
    """Yield the calls whose results came before a step, the latest first."""
    record = trial.record
    for index in reversed(range(len(record.calls))):
        call = record.calls[index]
        is_own = call.status == "ok" and not (call.handoff or record.delegates(index))
        if is_own and call.result is not None and record.returned_at(index) < symptom.at:
            yield index


def _is_suspicious(trial: Trial, index: int, absent: Tokens) -> bool:
    """Return whether a result says too little for the next step, or not what others were told."""
    call, case = trial.record.calls[index], trial.result.case
    if call.stand_in == "mock" or not trial.is_read_only(call.name):
        return False
    data, others = parsed(call.result), trial.references.calls_of(call.name)
    news = tokens(data) - tokens(call.args)
    lacks_numbers = any(map(has_digit, absent)) and not any(map(has_digit, news))
    if absent and (not news or lacks_numbers):
        return True
    shapes = [parsed(other.result) for _, other in others]
    if absent and shapes and all(isinstance(shape, dict) for shape in shapes):
        usual = {key for key in shapes[0] if all(key in shape for shape in shapes)}
        if not (isinstance(data, dict) and usual <= data.keys()):
            return True
    setting = case.given, case.context
    same = [
        other.result
        for theirs, other in others
        if other.args == call.args and (theirs.given, theirs.context) == setting
    ]
    return len({*same}) == 1 and any(d.may_steer for d in deltas(parsed(same[0]), data))
