"""Work out what a wrong step should have been, from a passing trial or the expectations."""

from typing import Any

from agent_evals.core.case import ExpectedCall
from agent_evals.core.matchers import OTHERS, matcher
from agent_evals.core.trace import ShownCall, ShownReply
from agent_evals.diagnosis.findings import Replacement
from agent_evals.diagnosis.record import Record
from agent_evals.diagnosis.symptoms import Symptom
from agent_evals.diagnosis.trial import Trial
from agent_evals.metrics.matching import ABSENT, Comparer


def replacement_for(trial: Trial, symptom: Symptom) -> Replacement | None:
    """Return the reply, result or passages that the step should have had, if known."""
    diff, index = trial.diff, symptom.call
    if symptom.what in ("result", "failed") and diff and index in diff.pairs:
        right = diff.theirs.calls[diff.pairs[index]]
        return None if right.failed or right.result is None else Replacement(result=right.result)
    if symptom.what == "result" and symptom.deltas:  # `expected` is another case's result
        return Replacement(result=symptom.expected)
    if symptom.what == "passages":
        had = diff.theirs.trace.contexts if diff else []
        texts = [passage.text for passage in had if passage.turn == symptom.turn]
        texts = texts or trial.result.case.expected.contexts or []
        return Replacement(passages=texts) if texts else None
    if symptom.what not in ("argument", "extra", "missing", "route", "reply", "report"):
        return None
    try:
        reply = _corrected_reply(trial, symptom)
    except UnknownValue:
        reply = None
    reply = reply or _reply_in_passing_trial(trial, symptom.at.step)
    return Replacement(reply=reply) if reply else None


def _corrected_reply(trial: Trial, symptom: Symptom) -> ShownReply | None:
    """Return the step's own reply with the wrong call put right, taken out or added."""
    record, step = trial.record, symptom.at.step
    if symptom.what in ("reply", "route"):
        output = trial.result.case.expected.output
        is_answer = symptom.what == "reply" and step == record.answer_step(None)
        is_answer = is_answer and not symptom.target
        return ShownReply(text=output) if is_answer and output and not trial.diff else None
    if symptom.what != "extra" and symptom.due is None:
        return None
    calls = {j: call for j, call in _calls_of(record, step).items() if j != symptom.call}
    tools = {call.name for call in calls.values()}
    if symptom.what == "missing" and symptom.due and symptom.due.name not in tools:
        calls = {}  # the step's other calls came too early
    if symptom.due:
        place = len(record.calls) if symptom.call is None else symptom.call
        calls[place] = call_for(
            symptom.due, record.calls[place].args if symptom.what == "argument" else {}
        )
    return ShownReply(calls=[calls[j] for j in sorted(calls)]) if calls else None


def _calls_of(record: Record, step: int) -> dict[int, ShownCall]:
    made = ((j, record.calls[j]) for j in record.calls_at.get(step, ()))
    return {
        index: ShownCall(name=call.name, args=call.args)
        for index, call in made
        if call.parent is None and isinstance(call.args, dict)
    }


def _reply_in_passing_trial(trial: Trial, step: int) -> ShownReply | None:
    """Return the reply that the same node gave in the passing trial, after the same calls."""
    if not (diff := trial.diff):
        return None
    ours, theirs = diff.ours, diff.theirs
    done = [theirs.step_of(k) for j, k in diff.pairs.items() if ours.step_of(j) < step]
    own = [
        each
        for each in theirs.steps
        if each > max(done, default=-1)
        and (theirs.actor(each), theirs.turn_of(each)) == (ours.actor(step), ours.turn_of(step))
    ]
    is_last = not any(s > step and ours.actor(s) == ours.actor(step) for s in ours.steps)
    if not own:
        return None
    chosen = own[-1] if is_last and step not in ours.calls_at else own[0]
    text = theirs.replies[chosen].content if chosen in theirs.replies else ""
    calls = list(_calls_of(theirs, chosen).values())
    return ShownReply(text=text, calls=calls) if text or calls else None


class UnknownValue(Exception):
    """An expectation does not say which value would meet it."""


def call_for(due: ExpectedCall, sent: Any) -> ShownCall:
    """Return a call that meets `due` and keeps what it can of `sent`. Raises UnknownValue."""
    if due.args is None and not sent:
        return ShownCall(name=due.name)
    return ShownCall(name=due.name, args=_value_for(due.args or {OTHERS: True}, sent))


def _value_for(expected: Any, sent: Any) -> Any:
    """Return a value that meets an expectation, as close as can be to the one that was sent."""
    operator, operand = matcher(expected)
    if operator and sent is not ABSENT and Comparer().same(expected, sent):
        return sent
    if operator in ("$absent", "$optional"):
        return ABSENT
    if operator in ("$any", "$regex"):
        raise UnknownValue
    if operator == "$literal":
        return operand
    if operator in ("$any_of", "$approx"):
        return _value_for(operand[0], sent)
    if isinstance(operand, list):
        return [_value_for(item, ABSENT) for item in operand]
    if not isinstance(operand, dict):
        return operand
    had = sent if isinstance(sent, dict) else {}
    values = {k: _value_for(v, had.get(k, ABSENT)) for k, v in operand.items() if k != OTHERS}
    kept = had if OTHERS in operand else {}
    return {key: value for key, value in (kept | values).items() if value is not ABSENT}
