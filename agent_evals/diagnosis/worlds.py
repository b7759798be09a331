"""Find the call behind a world that ended wrongly, and whether the model or the tool erred."""

from dataclasses import replace

from agent_evals.core.case import ExpectedCall
from agent_evals.core.changes import Keys
from agent_evals.core.values import leaves
from agent_evals.diagnosis.record import REQUEST, Moment
from agent_evals.diagnosis.symptoms import Symptom
from agent_evals.diagnosis.trial import Trial
from agent_evals.metrics.final_state import named_values, paths_overlap


def behind_the_world(trial: Trial, symptom: Symptom) -> Symptom:
    """Return the call that left the world wrong, or the one that would have put it right."""
    contrast, keys = trial.contrast, _keys(symptom)
    if symptom.call is not None:
        return _of_call(trial, symptom, symptom.call)
    if contrast:
        for change in contrast.theirs.trace.changes:
            if change.call is not None and paths_overlap(_plain(change.steps), keys):
                if change.call in contrast.partners:
                    return _of_call(trial, symptom, contrast.partners[change.call])
                return replace(contrast.missing(change.call), check=symptom.check)
    record, tool = trial.record, trial.references.writer(keys, symptom.expected)
    acting = {tool} if tool else {c.name for c in trial.expected if not trial.is_read_only(c.name)}
    made = [index for index, call in enumerate(record.calls) if call.name in acting]
    if _is_named(trial, keys):
        if made and (tool or len(made) == 1):
            return _of_call(trial, symptom, made[-1])
        if tool:
            return replace(symptom, what="missing", due=ExpectedCall(name=tool))
        if all(trial.is_read_only(call.name) for call in record.calls):
            at = Moment(record.answer_step(None), REQUEST, len(trial.expected))
            return replace(symptom, what="missing", at=at, got=None)
    return replace(symptom, what="other")


def _of_call(trial: Trial, symptom: Symptom, index: int) -> Symptom:
    call, contrast = trial.record.calls[index], trial.contrast
    effect = replace(symptom, what="effect", at=trial.record.returned_at(index), call=index)
    extra = Symptom("extra", trial.record.requested_at(index), symptom.check, symptom.text, index)
    if contrast and index in contrast.pairs and (wrong := contrast.wrong_argument(index)):
        return effect if trial.is_right(index) else replace(wrong, check=symptom.check)
    if call.failed:
        return replace(effect, what="failed", due=ExpectedCall(name=call.name))
    if trial.is_right(index) or trial.is_read_only(call.name):
        return effect
    return extra if contrast else _by_arguments(trial, effect, extra)


def _by_arguments(trial: Trial, effect: Symptom, extra: Symptom) -> Symptom:
    """Tell a wrong call from a wrong tool by whether the call asked for what happened."""
    call, keys = trial.record.calls[effect.call or 0], _keys(effect)
    sent = {
        str(value).removesuffix(".0"): str(path[0]) for path, value in leaves(call.args) if path
    }

    def argument(got: object, expected: object) -> Symptom | None:
        name = sent.get(str(got).removesuffix(".0"))
        return (
            replace(extra, what="argument", name=name, got=got, expected=expected) if name else None
        )

    if _is_named(trial, keys):
        tool = trial.references.writer(keys, effect.expected)
        if tool and tool != call.name:
            return extra
        if str(effect.expected).removesuffix(".0") in sent:
            return effect
        is_asked = tool and not sent.keys().isdisjoint(keys)
        otherwise = (
            effect if is_asked else replace(effect, what="other", at=trial.record.end, call=None)
        )
        return argument(effect.got, effect.expected) or otherwise
    if any(c.call == effect.call and _is_named(trial, c.steps) for c in trial.record.trace.changes):
        return effect  # it did what the case asks, and more
    for wanted, _ in named_values(trial.result.case.expected.world or {}):
        other = [(a, b) for a, b in zip(keys, wanted, strict=False) if a != b]
        if len(other) == 1 and len(keys) == len(wanted):  # the same change, to another row
            return effect if other[0][1] in sent else argument(*other[0]) or extra
    return extra


def _keys(symptom: Symptom) -> Keys:
    return _plain(tuple((symptom.name or "").split(".")))


def _plain(keys: Keys) -> Keys:
    return tuple(str(key).partition("[")[0] for key in keys)


def _is_named(trial: Trial, keys: Keys) -> bool:
    """Return whether the case expects a value at a path of the world."""
    named = named_values(trial.result.case.expected.world or {})
    return any(path and paths_overlap(path, _plain(keys)) for path, _ in named)
