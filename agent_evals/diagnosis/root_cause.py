"""Work back from the first symptom of a failed trial to the step that caused it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from agent_evals.core.case import ExpectedCall
from agent_evals.core.trace import Message, Passage
from agent_evals.core.values import leaves
from agent_evals.diagnosis.locate_symptoms import blame_for_failure, locate_at_search
from agent_evals.diagnosis.record import REQUEST, RESULT, Moment, said_at
from agent_evals.diagnosis.symptoms import Symptom
from agent_evals.diagnosis.tokens import Tokens, deltas, has_digit, has_tokens, parsed, tokens
from agent_evals.diagnosis.trial import Difference, Trial, TrialDiff

LOOP_LENGTH = 3  # this many equal calls count as a loop
_ID = re.compile(r"\b[A-Za-z]+[-_]?\d{2,}\b")
_CHOICES = ("argument", "extra", "missing", "route", "reply")


def trace_back(trial: Trial, symptom: Symptom) -> list[Symptom]:
    """Return the steps that led to a symptom, the first one first and the symptom last."""
    chain = [symptom]
    while (earlier := _cause_of(trial, chain[0])) and earlier.at < chain[0].at:
        chain.insert(0, replace(earlier, check=symptom.check))
    return chain


def _cause_of(trial: Trial, symptom: Symptom) -> Symptom | None:
    """Return the step that led directly to a symptom, if one can be found."""
    if symptom.what == "report":  # whatever went wrong before, the reply could have said so
        return None
    if symptom.what == "edit":
        return None
    if symptom.what in ("result", "failed", "effect", "user"):
        return _cause_inside_tool(trial, symptom)
    if symptom.what in ("argument", "extra") and (user := _user_off_goal(trial, symptom)):
        return user
    if diff := trial.diff:
        found = _cause_by_value(trial, diff, symptom) or _cause_by_decision(trial, diff, symptom)
        if found or symptom.what != "crash":
            return found
    return _cause_without_reference(trial, symptom)


def _cause_inside_tool(trial: Trial, symptom: Symptom) -> Symptom | None:
    """Return what made a rightly called tool go wrong: a call of its own, or an earlier change."""
    if symptom.call is None:
        return None
    record = trial.record
    calls, step = record.calls, record.step_of(symptom.call)
    if symptom.what == "failed":
        error = calls[symptom.call].result
        for index in range(symptom.call + 1, len(calls)):
            is_inner = calls[index].parent or record.step_of(index) > step
            if is_inner and calls[index].result == error and record.returned_at(index) < symptom.at:
                return blame_for_failure(trial, index)
        if names := record.delegates(symptom.call):
            at = Moment(symptom.at.step, RESULT)
            return Symptom("crash", at, text=error or "", name=names[-1])
    for difference in trial.differences:
        found = difference.symptom
        if found.at < symptom.at and found.call not in (None, symptom.call):
            inner = calls[found.call or 0].parent == calls[symptom.call].name
            if inner and found.at.step == step and found.what in ("result", "failed"):
                return found
            if found.what == "extra" and difference.steers:
                return found
    return None


def _cause_by_value(trial: Trial, diff: TrialDiff, symptom: Symptom) -> Symptom | None:
    """Return the latest difference that gave a step its wrong value, or withheld the right one."""
    record = trial.record
    wrong, wanted = symptom.values()
    if symptom.what == "route" or not (symptom.what in _CHOICES or wrong or wanted):
        return None
    if symptom.what == "extra" and symptom.call is not None:
        wrong = tokens(record.calls[symptom.call].args)
    elif symptom.what == "reply" and not (wrong or wanted):
        own = (d for d in diff.differences if d.symptom.at == symptom.at)
        wrong, wanted = next(((d.gained, d.lost) for d in own), (wrong, wanted))
    for difference in reversed(diff.differences):
        found = difference.symptom
        lost, gained = difference.lost & wanted, difference.gained & wrong
        if found.at >= symptom.at or not (lost or gained):
            continue
        if found.what == "reply" and found.at.step == record.text_behind(symptom.at.step):
            continue  # that text is the decision itself
        if found.what == "reply":
            if record.actor(found.at.step) != record.actor(symptom.at.step):
                at_step = (
                    d.symptom for d in diff.differences if d.symptom.at.step == found.at.step
                )
                route = next((each for each in at_step if each.what == "route"), None)
                return route or replace(found, got=sorted(gained), expected=sorted(lost))
        elif found.what in ("missing", "passages"):
            # Another look-up or passage may have given the same.
            if record.lacks(lost, symptom.at) or (
                gained and diff.theirs.lacks(gained, diff.theirs.end)
            ):
                return found
        elif found.what != "argument" or not trial.is_right(found.call or 0):
            return found
    return None


def _cause_by_decision(trial: Trial, diff: TrialDiff, symptom: Symptom) -> Symptom | None:
    """Return the first difference that could have changed a decision without leaving a value."""
    record = trial.record
    is_undone = symptom.what in ("missing", "route")
    if symptom.what in ("argument", "reply"):
        wrong, wanted = symptom.values()
        is_undone = symptom.what == "reply" and bool(wanted)
        had_the_value = not record.lacks(wanted, symptom.at) if wanted else bool(wrong)
        if had_the_value:
            return None  # the model had what it needed
    for difference in diff.differences:
        found = difference.symptom
        if found.at >= symptom.at or (found.what == "argument" and trial.is_right(found.call or 0)):
            continue
        if symptom.what == "crash" and record.trace.status != "step_limit":
            # A crash is most likely caused by the latest result.
            is_last = found.at.step >= symptom.at.step - 1
            if difference.steers and is_last and found.what in ("result", "failed", "passages"):
                return found
        elif difference.steers or (difference.stalls and is_undone):
            return found
        elif (symptom.what, found.what, found.at.step) == ("route", "extra", symptom.at.step):
            return found  # the graph went where the call sent it
    return _sole_change(trial, symptom, diff.differences) if symptom.what == "other" else None


def _sole_change(trial: Trial, symptom: Symptom, differences: list[Difference]) -> Symptom | None:
    """For a check that names no step, return the only difference that can have failed it."""
    _, parts = trial.run_info.declared(symptom.check)
    found = [difference.symptom for difference in differences]
    info = trial.run_info.metrics.get(symptom.check)
    if info and info.direction == "lower":  # a limit, which only extra work can break
        is_work = "max_steps" in info.reads or not {"calls", "usage"}.isdisjoint(parts)
        return next((each for each in found if each.what == "extra" and is_work), None)

    def acts(each: Symptom) -> bool:
        if each.what not in ("argument", "extra", "missing"):
            return False
        tool = each.due.name if each.due else trial.record.calls[each.call or 0].name
        return not trial.is_read_only(tool)

    actions = list(filter(acts, found))
    if actions:
        changed = [each for each in actions if each.what != "extra"] or actions
        return changed[0] if len({each.at.step for each in changed}) == 1 else None
    replies = [each for each in found if each.what == "reply"]
    reads_replies = symptom.check in trial.result.scores and (
        not parts or not {"answer", "replies"}.isdisjoint(parts)
    )
    return replies[0] if len(replies) == 1 and reads_replies else None


def _cause_without_reference(trial: Trial, symptom: Symptom) -> Symptom | None:
    """Return the cause of a symptom as far as the trial itself shows it."""
    if symptom.what == "crash":
        return None if symptom.name else _before_a_crash(trial)
    if symptom.what == "argument":
        return _source_of_argument(trial, symptom) or _result_lacking_value(trial, symptom)
    _, wanted = symptom.values()
    if symptom.what == "reply":
        if (source := trial.record.source_of(wanted, symptom.at)) is not None:
            return _dropped_by_a_member(trial, symptom, source, wanted)
        if not wanted:
            return None
    if not symptom.forbidden and (mistaken := _mistaken_id(trial, symptom)):
        return mistaken
    if symptom.what == "other":
        is_cut_short = symptom.check in ("status", "resume")
        return _loop(trial) or (_unrecovered_failure(trial, symptom) if is_cut_short else None)
    if symptom.what not in ("missing", "reply", "passages"):
        return None
    return (
        _unrecovered_failure(trial, symptom)
        or _missing_from_passages(trial, symptom, wanted)
        or _result_lacking_value(trial, symptom)
    )


def _mistaken_id(trial: Trial, symptom: Symptom) -> Symptom | None:
    """Return a call with a made-up id, if the user gave one of the same form that went unused."""
    record, info = trial.record, trial.run_info.metrics.get(symptom.check)
    if info and info.direction == "lower":
        return None
    sent = str([c.args for j, c in enumerate(record.calls) if not record.delegates(j)]).casefold()
    given = (each for _, text in record.asked for each in _ID.findall(text))
    unused = {re.sub(r"\d", "0", each): each for each in given if each.casefold() not in sent}
    for index, call in enumerate(record.calls if unused else ()):
        at = trial.record.requested_at(index)
        sent_args = call.args if isinstance(call.args, dict) else {}
        for name, value in sent_args.items():
            for wrong in _ID.findall(value) if isinstance(value, str) else ():
                right = unused.get(re.sub(r"\d", "0", wrong))
                if right and record.lacks(tokens(wrong), at) and not trial.is_right(index):
                    args = sent_args | {name: value.replace(wrong, right)}
                    due = ExpectedCall.model_construct(name=call.name, args=args)
                    found = Symptom("argument", at, call=index, name=name, got=value, due=due)
                    return replace(found, expected=args[name]) if at < symptom.at else None
    return None


def _loop(trial: Trial) -> Symptom | None:
    """Return the call at which the agent began to repeat itself, or the failure behind that."""
    calls, ran_out = trial.record.calls, trial.result.trace.status == "step_limit"
    keys = [repr((call.name, call.args, call.turn, ran_out or call.result)) for call in calls]
    seen = Counter(keys)
    for index, key in enumerate(keys):
        if seen[key] >= LOOP_LENGTH or (seen[key] > 1 and ran_out):
            if calls[index].status == "error" and calls[index].stand_in != "mock":
                return Symptom("failed", trial.record.returned_at(index), call=index)
            if calls[index].status == "invalid":
                return blame_for_failure(trial, index)
            again = keys.index(key, index + 1)
            if trial.record.step_of(again) != trial.record.step_of(index):
                return Symptom("extra", trial.record.requested_at(again), call=again)
    return None


def _before_a_crash(trial: Trial) -> Symptom | None:
    trace, record = trial.result.trace, trial.record
    if trace.status != "error":
        return _loop(trial)
    fatal = [j for j, c in enumerate(record.calls) if c.failed and c.result == trace.error]
    if not fatal or record.calls[fatal[-1]].stand_in == "mock":
        return None
    return blame_for_failure(trial, fatal[0])


def _unrecovered_failure(trial: Trial, symptom: Symptom) -> Symptom | None:
    """Return the failure of the last call before a step, if no mock injected it."""
    record = trial.record
    made = [j for j in range(len(record.calls)) if record.returned_at(j) < symptom.at]
    if not made or record.calls[made[-1]].status not in ("error", "invalid"):
        return None
    call = record.calls[made[-1]]
    is_planned = any(due.name == call.name and due.status for due in trial.expected)
    if call.stand_in == "mock" or is_planned or call.turn != record.turn_of(symptom.at.step):
        return None
    tries = (
        j for j in made if (record.calls[j].name, record.calls[j].args) == (call.name, call.args)
    )
    return blame_for_failure(trial, next(j for j in tries if record.calls[j].failed))


def _missing_from_passages(trial: Trial, symptom: Symptom, wanted: Tokens) -> Symptom | None:
    """Blame the search if the reply lacks something that the passages lacked too."""
    record, case = trial.record, trial.result.case
    turn = record.turn_of(symptom.at.step)
    if symptom.what != "reply" or turn not in record.trace.searched or case.expected.contexts:
        return None
    absent = record.absent(wanted, symptom.at)
    if not (any(map(has_digit, absent)) or 2 * len(absent) > len(tokens(symptom.expected))):
        return None
    return locate_at_search(trial, replace(symptom, what="passages", got=None, turn=turn))


def _dropped_by_a_member(
    trial: Trial, symptom: Symptom, source: int | Message | Passage, wanted: Tokens
) -> Symptom | None:
    """Return the reply of the member that had what the answer lacks, and did not pass it on."""
    record = trial.record
    holder = record.calls[source] if isinstance(source, int) else source
    if holder.agent in (None, record.actor(symptom.at.step).agent):
        return None
    said = [(s, m) for s, m in record.replies.items() if s < symptom.at.step and m.content]
    own = [step for step, reply in said if reply.member == holder.member]
    if not own or any(has_tokens(reply.content, wanted) for _, reply in said):
        return None
    return replace(symptom, at=said_at(own[-1]))


def _source_of_argument(trial: Trial, symptom: Symptom) -> Symptom | None:
    """Return the earlier call or result that a wrong argument was copied from."""
    record = trial.record
    wrong, wanted = symptom.values()
    if not wrong or not wanted or symptom.call is None:
        return None
    if isinstance(symptom.got, str) and has_digit(symptom.got):  # the same wrong id, sent earlier
        sent = [(j, list(leaves(record.calls[j].args))) for j in range(symptom.call)]
        if all(value != symptom.expected for _, args in sent for _, value in args):
            for index, args in sent:
                at = record.requested_at(index)
                names = [str(keys[0]) for keys, value in args if keys and value == symptom.got]
                if names and not trial.is_right(index) and not record.lacks(wanted, at):
                    return replace(symptom, at=at, call=index, name=names[0], due=None, text="")
    source = record.source_of(wrong, symptom.at)
    if not isinstance(source, int) or not trial.is_right(source) or record.delegates(source):
        return None
    if not record.lacks(wanted, symptom.at):
        return None
    # The model may have had to calculate the value. So the result is blamed only if it has the
    # wrong value under the argument's own name, or says little else.
    fields = [
        keys for keys, value in leaves(parsed(record.calls[source].result)) if value == symptom.got
    ]
    name = (symptom.name or "").rpartition(".")[2]
    is_same_field = bool(fields) and fields[0][-1:] == (name,)
    new_tokens = tokens(record.calls[source].result) - tokens(record.calls[source].args)
    if len(fields) > 1 or (not is_same_field and len(new_tokens) > 2):
        return None
    return replace(symptom, what="result", at=record.returned_at(source), call=source, due=None)


def _user_off_goal(trial: Trial, symptom: Symptom) -> Symptom | None:
    """Return the message in which a simulated user gave an id or number that its goal lacks."""
    user, record = trial.result.case.user, trial.record
    if not (user and user.goal) or symptom.call is None:
        return None
    brief = tokens([user.goal, user.facts, user.persona])
    wrong, wanted = symptom.values()
    if symptom.what == "extra":
        wrong = frozenset(filter(has_digit, tokens(record.calls[symptom.call].args)))
    elif not (wanted and wanted <= brief):
        return None
    said = record.trace.messages
    for token in sorted(wrong - brief):
        first = next((m for m in said if token in tokens(parsed(m.content))), None)
        if first and first.simulated and first.turn <= record.calls[symptom.call].turn:
            later = (m for m in said if m.role == "user" and m.turn >= first.turn)
            if not any(has_tokens(message.content, wanted) for message in later):
                step = min((s for s in record.steps if record.turn_of(s) >= first.turn), default=0)
                at = Moment(step, REQUEST, -2)
                return Symptom("user", at, got=first.content, expected=user.goal, turn=first.turn)
    return None


def _result_lacking_value(trial: Trial, symptom: Symptom) -> Symptom | None:
    """Return the result that should have given a step the value that it lacked."""
    if not (absent := trial.record.absent(symptom.values()[1], symptom.at)):
        return None
    for index in _calls_answered_before(trial, symptom):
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
    for index in islice(_calls_answered_before(trial, symptom), 1):
        if _is_suspicious(trial, index, absent):
            return replace(unknown, tool=record.calls[index].name)
    if symptom.what != "reply" or not absent:
        return None
    if not record.calls:  # a call may have been left out
        is_open = record.trace.tools and trial.result.case.expected.tool_calls is None
        return unknown if is_open else None
    _, wanted = symptom.values()
    if tokens(symptom.expected) - wanted and not any(map(str.isdigit, wanted)):
        return None  # the reply has part of the expected text, and may paraphrase the rest
    reply = record.replies.get(symptom.at.step)
    said = tokens(reply.content if reply else record.trace.output)
    said -= tokens([text for _, text in record.asked])
    # A missing phrase is the reply's own fault, unless the reply passes on a result in its place.
    echoed = [call for call in record.calls if said & tokens(call.result)]
    doubted = echoed or (record.calls if any(map(str.isdigit, absent)) else [])
    return replace(unknown, tool=doubted[-1].name) if doubted else None


def _calls_answered_before(trial: Trial, symptom: Symptom) -> Iterator[int]:
    """Yield the calls whose results came before a step, the latest first."""
    record = trial.record
    for index in reversed(range(len(record.calls))):
        call = record.calls[index]
        is_own = call.status == "ok" and not (call.handoff or record.delegates(index))
        if is_own and call.result is not None and record.returned_at(index) < symptom.at:
            yield index


def _is_suspicious(trial: Trial, index: int, absent: Tokens) -> bool:
    """Return whether a result says too little, or differs from those in passing trials."""
    call, case = trial.record.calls[index], trial.result.case
    if call.stand_in == "mock" or not trial.is_read_only(call.name):
        return False
    data, others = parsed(call.result), trial.references.calls_of(call.name)
    new_tokens = tokens(data) - tokens(call.args)
    lacks_numbers = any(map(has_digit, absent)) and not any(map(has_digit, new_tokens))
    if absent and (not new_tokens or lacks_numbers):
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
