"""Find the step at which each symptom of a failed trial showed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from agent_evals.core.case import ExpectedCall
from agent_evals.core.changes import Keys
from agent_evals.core.score import FEEDBACK
from agent_evals.core.values import leaves
from agent_evals.diagnosis.record import REQUEST, RESULT, ROUTE, Moment, Record
from agent_evals.diagnosis.symptoms import Symptom
from agent_evals.diagnosis.tokens import has_digit, has_tokens, tokens, value_text
from agent_evals.diagnosis.trial import Trial, wrong_route_at
from agent_evals.metrics.final_state import named_values, paths_overlap
from agent_evals.metrics.matching import Comparer


def locate_symptoms(trial: Trial) -> list[Symptom]:
    """Return the symptoms, each at the step where it showed, the earliest first."""
    found = [placed for symptom in trial.symptoms for placed in _locate(trial, symptom)]
    if any(symptom.what == "crash" for symptom in found):  # a crash explains any undone work
        found = [s for s in found if s.what == "crash" or _did_harm(trial, s)]
    wrong = {symptom.call for symptom in found if symptom.what in ("argument", "edit")}
    found = [s for s in found if not (s.what == "extra" and s.call in wrong)]
    # A thumbs-down points at no step, so it must not hide a check that does.
    found.sort(key=lambda symptom: (symptom.check == FEEDBACK, symptom.at))
    # A false report comes before the undone work that it hides, but not before other mistakes.
    first = next((s for s in found if s.what not in ("missing", "failed", "effect", "reply")), None)
    if first and first.what == "report":
        found.sort(key=lambda symptom: symptom is not first)
    return found


def _did_harm(trial: Trial, symptom: Symptom) -> bool:
    """Return whether a call before a crash did harm, and was not just a detour."""
    if symptom.call is None:
        return False
    call = trial.record.calls[symptom.call]
    trace = trial.result.trace
    if call.failed or symptom.forbidden or trace.status == "step_limit":
        return True
    if symptom.what in ("argument", "edit"):
        return not trial.is_read_only(call.name)
    return trial.record.wrote(symptom.call)


def _locate(trial: Trial, symptom: Symptom) -> Iterator[Symptom]:
    record = trial.record
    if symptom.what == "missing" and symptom.due:
        yield _locate_missing_call(trial, symptom, symptom.due)
    elif symptom.what == "route":
        yield wrong_route_at(record, symptom, *_first_wrong_turn(symptom.got, symptom.expected))
    elif symptom.what == "passages":
        yield locate_at_search(trial, symptom)
    elif symptom.what == "world":
        found = _locate_in_world(trial, symptom)
        is_unplaced = found.what == "failed" or (found.due and found.at == record.end)
        yield from _locate(trial, found) if is_unplaced else [found]
    elif symptom.what == "failed" and symptom.call is not None:
        call = record.calls[symptom.call]
        if call.status == "error" and call.stand_in != "mock":
            yield symptom
        elif call.status == "error" and symptom.due:  # the test is whether the agent tries again
            step = trial.step_that_omitted(symptom.due, [symptom.call], [], call.turn)
            yield replace(symptom, what="missing", at=Moment(step), call=None)
        else:
            yield replace(symptom, what="other", at=record.end, call=None)
    elif symptom.what == "extra" and symptom.call is not None:
        yield _locate_flagged_call(trial, symptom, symptom.call)
    else:
        yield symptom


def _first_wrong_turn(got: list[str], expected: list[str]) -> tuple[int, str | None]:
    """Return the index at which a path left the expected one, and the name that was due there.

    A name that was skipped counts before a detour.
    """
    place = 0
    for name in expected:
        ahead = (i for i in range(place, len(got)) if f"/{got[i]}".endswith(f"/{name}"))
        if (found := next(ahead, None)) is None:
            return place, name
        place = found + 1
    pairs = enumerate(zip(got, expected, strict=False))
    place = next((i for i, (a, b) in pairs if not f"/{a}".endswith(f"/{b}")), len(expected))
    return place, next(iter(expected[place:]), None)


def _locate_flagged_call(trial: Trial, symptom: Symptom, index: int) -> Symptom:
    """Return what is wrong with a call that a check points at, without naming an argument."""
    call, diff = trial.record.calls[index], trial.diff
    if symptom.forbidden or symptom.due:
        return symptom
    calls = trial.record.calls
    same = [j for j, each in enumerate(calls) if (each.name, each.args) == (call.name, call.args)]
    flagged = {each.call for each in trial.symptoms if each.check == symptom.check}
    if diff and index in diff.pairs:
        for difference in diff.differences:
            is_noise = difference.symptom.what == "result" and not difference.steers
            if difference.symptom.call == index and not is_noise:
                return replace(difference.symptom, check=symptom.check)
    elif call.status == "invalid":
        return replace(blame_for_failure(trial, index), check=symptom.check)
    elif call.status == "error" and call.stand_in != "mock":
        is_about_outcome = "results" in trial.run_info.declared(symptom.check)[1]
        if is_about_outcome or (index == same[0] and trial.is_right(index)):
            return replace(blame_for_failure(trial, index), check=symptom.check)
    if len(same) > 1 and index == same[0] and same[1] in flagged:  # a loop shows at the repeat
        return replace(symptom, at=trial.record.requested_at(same[1]), call=same[1])
    return symptom


def _locate_missing_call(trial: Trial, symptom: Symptom, due: ExpectedCall) -> Symptom:
    """Place a call that was not made, by the passing trial or else by the expected calls."""
    record, diff = trial.record, trial.diff
    if diff:
        for index, call in enumerate(diff.theirs.calls):
            is_open = call.name == due.name and index not in diff.partners and not call.failed
            if is_open and (due.args is None or Comparer().same(due.args, call.args)):
                return replace(diff.missing(index), check=symptom.check, text=symptom.text)
    listed = [(each.name, each.args) for each in trial.expected]
    place = listed.index((due.name, due.args)) if (due.name, due.args) in listed else len(listed)
    before = Counter(each.name for each in trial.expected[:place])
    after = {each.name for each in trial.expected[place + 1 :]} - {due.name}
    earlier, later = [], []
    for index, call in enumerate(record.calls):
        if before[call.name]:
            before[call.name] -= 1
            earlier.append(index)
        elif call.name in after:
            later.append(index)
    turn = symptom.turn
    if turn is None and trial.result.case.turns:  # find the turn that asks for the call
        wanted = tokens(due.args)
        start = max((record.calls[j].turn for j in earlier), default=0)
        turn = next(
            (t for t, text in record.asked if t >= start and has_tokens(text, wanted)), None
        )
    step = trial.step_that_omitted(due, earlier, later, turn, due.agent)
    found = replace(symptom, at=Moment(step, REQUEST, place), expected=due.args)
    return _wrong_member(record, found, due) or found


def _wrong_member(record: Record, symptom: Symptom, due: ExpectedCall) -> Symptom | None:
    """Blame the routing for a missing call, if no member that ran could have made it."""
    trace = record.trace
    if not trace.members:
        return None
    could = due.agent in {m.name for m in trace.members} if due.agent else due.name in trace.tools
    last = trace.members[-1]
    start = min((s for s, reply in record.replies.items() if reply.member == last.id), default=0)
    if could or not trace.tools or not (before := [s for s in record.steps if s < start]):
        return None
    right = due.agent or f"the member that has {due.name}"
    at = Moment(before[-1], ROUTE)
    return replace(symptom, what="route", at=at, got=last.name, expected=right, due=None)


def blame_for_failure(trial: Trial, index: int) -> Symptom:
    """Blame a failed call on the tool, unless the model made up an id or a rejected argument."""
    call, at = trial.record.calls[index], trial.record.requested_at(index)
    if call.status == "invalid":
        tools = trial.result.trace.tools
        return Symptom("extra" if tools and call.name not in tools else "argument", at, call=index)
    for keys, value in leaves(call.args) if not trial.is_right(index) else ():
        is_word = isinstance(value, str) and value.isalnum()
        is_id = is_word and (has_digit(value) or has_tokens(call.result, tokens(value)))
        if is_id and keys and trial.record.lacks(tokens(value), at) and trial.record.asked:
            return Symptom("argument", at, call=index, name=str(keys[0]), got=value)
    return Symptom("failed", trial.record.returned_at(index), call=index)


def locate_at_search(trial: Trial, symptom: Symptom) -> Symptom:
    """Place a symptom of the passages at the last search of its turn."""
    record, trace = trial.record, trial.record.trace
    turn = max(trace.searched, default=0) if symptom.turn is None else symptom.turn
    found = [passage for passage in trace.contexts if passage.turn == turn]
    in_turn = [j for j, call in enumerate(record.calls) if call.turn == turn]
    if len(in_turn) > 1:  # a search that found nothing is the look-up with an empty result
        empty = (j for j in in_turn if record.calls[j].result in ("", "[]"))
        in_turn = [j for j in empty if trial.is_read_only(record.calls[j].name)]
    call = record.search_of(found[-1]) if found else in_turn[-1] if len(in_turn) == 1 else None
    if not trace.retrieved and not found:
        return replace(symptom, at=Moment(record.answer_step(None), RESULT), turn=turn)
    if call is not None:
        return replace(symptom, at=record.returned_at(call), call=call, turn=turn)
    at = record.retrieved_at(turn, found[-1].node) if found else None
    return replace(symptom, at=at or Moment(record.answer_step(turn), REQUEST, -1), turn=turn)


def _locate_in_world(trial: Trial, symptom: Symptom) -> Symptom:
    """Return the call that left the world in a wrong state, or the missing call that was due."""
    diff, keys = trial.diff, _world_path(symptom)
    if symptom.call is not None:
        return _blame_call(trial, symptom, symptom.call)
    if diff:
        for change in diff.theirs.trace.changes:
            if change.call is not None and paths_overlap(_without_indexes(change.steps), keys):
                if change.call in diff.partners:
                    return _blame_call(trial, symptom, diff.partners[change.call])
                return replace(diff.missing(change.call), check=symptom.check)
    record, tool = trial.record, trial.references.writer(keys, symptom.expected)
    acting = {tool} if tool else {c.name for c in trial.expected if not trial.is_read_only(c.name)}
    made = [index for index, call in enumerate(record.calls) if call.name in acting]
    if _is_expected_path(trial, keys):
        if made and (tool or len(made) == 1):
            return _blame_call(trial, symptom, made[-1])
        if tool:
            return replace(symptom, what="missing", due=ExpectedCall(name=tool))
        if all(trial.is_read_only(call.name) for call in record.calls):
            at = Moment(record.answer_step(None), REQUEST, len(trial.expected))
            return replace(symptom, what="missing", at=at, got=None)
    return replace(symptom, what="other")


def _blame_call(trial: Trial, symptom: Symptom, index: int) -> Symptom:
    call, diff = trial.record.calls[index], trial.diff
    effect = replace(symptom, what="effect", at=trial.record.returned_at(index), call=index)
    extra = Symptom("extra", trial.record.requested_at(index), symptom.check, symptom.text, index)
    if diff and index in diff.pairs and (wrong := diff.wrong_argument(index)):
        return effect if trial.is_right(index) else replace(wrong, check=symptom.check)
    if call.failed:
        return replace(effect, what="failed", due=ExpectedCall(name=call.name))
    if trial.is_right(index) or trial.is_read_only(call.name):
        return effect
    return extra if diff else _blame_call_or_tool(trial, effect, extra)


def _blame_call_or_tool(trial: Trial, effect: Symptom, extra: Symptom) -> Symptom:
    """Blame the model if its arguments asked for the wrong change, and otherwise the tool."""
    call, keys = trial.record.calls[effect.call or 0], _world_path(effect)
    sent = {value_text(value): str(path[0]) for path, value in leaves(call.args) if path}

    def argument(got: object, expected: object) -> Symptom | None:
        name = sent.get(value_text(got))
        return (
            replace(extra, what="argument", name=name, got=got, expected=expected) if name else None
        )

    if _is_expected_path(trial, keys):
        tool = trial.references.writer(keys, effect.expected)
        if tool and tool != call.name:
            return extra
        if value_text(effect.expected) in sent:
            return effect
        is_asked = tool and not sent.keys().isdisjoint(keys)
        otherwise = (
            effect if is_asked else replace(effect, what="other", at=trial.record.end, call=None)
        )
        return argument(effect.got, effect.expected) or otherwise
    if any(
        c.call == effect.call and _is_expected_path(trial, c.steps)
        for c in trial.record.trace.changes
    ):
        return effect  # it did what the case asks, and more
    for wanted, _ in named_values(trial.result.case.expected.world or {}):
        other = [(a, b) for a, b in zip(keys, wanted, strict=False) if a != b]
        if len(other) == 1 and len(keys) == len(wanted):  # the same change, to another row
            return effect if other[0][1] in sent else argument(*other[0]) or extra
    return extra


def _world_path(symptom: Symptom) -> Keys:
    return _without_indexes(tuple((symptom.name or "").split(".")))


def _without_indexes(keys: Keys) -> Keys:
    return tuple(str(key).partition("[")[0] for key in keys)


def _is_expected_path(trial: Trial, keys: Keys) -> bool:
    """Return whether the case expects a value at a path of the world."""
    named = named_values(trial.result.case.expected.world or {})
    return any(path and paths_overlap(path, _without_indexes(keys)) for path, _ in named)
