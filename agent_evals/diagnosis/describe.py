"""Say what went wrong at a step, and what to change."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from agent_evals.core.values import clip, leaves, quote, signature
from agent_evals.diagnosis.corrections import replacement_for
from agent_evals.diagnosis.findings import Kind, Suspect
from agent_evals.diagnosis.record import Actor, Moment
from agent_evals.diagnosis.symptoms import Symptom
from agent_evals.diagnosis.tokens import field_of, has_digit, parsed, tokens, value_text
from agent_evals.diagnosis.trial import Trial


class Description(NamedTuple):
    """The parts of a `Suspect` that depend on the sort of symptom. See there for the fields."""

    kind: Kind
    mistake: str
    pattern: str
    detail: str
    fact: str
    advice: str
    tool: str | None = None
    actor: Actor | None = None  # by default, whoever took the step


def suspect_at(trial: Trial, symptom: Symptom, *, with_replacement: bool = True) -> Suspect:
    """Describe a symptom's step for the user: what happened there, and what to change."""
    record, step = trial.record, symptom.at.step
    top = record.trace.top_name if record.trace.members[1:] else None
    who = record.actor(step).agent or top or "the agent"
    description = _DESCRIBERS[symptom.what](trial, symptom, who)
    call = None if symptom.call is None else record.calls[symptom.call]
    if description.kind == "decision" and (text := record.text_behind(step)) is not None:
        step, symptom = text, replace(symptom, what="route", at=Moment(text))
    actor = description.actor or record.actor(step)
    if call and description.kind in ("tool", "retrieval"):
        actor, step = Actor(call.agent, call.node), record.step_of(symptom.call or 0)
    is_at_a_step = bool(call or description.actor is None) and record.taken_at(step) is not None
    return Suspect(
        kind=description.kind,
        mistake=description.mistake,
        fact=description.fact,
        pattern=description.pattern,
        detail=description.detail,
        advice=description.advice,
        agent=actor.agent,
        node=actor.node,
        tool=description.tool or (call.name if call else None),
        turn=record.turn_of(step) if is_at_a_step or symptom.turn is None else symptom.turn,
        step=step if is_at_a_step else None,
        call=symptom.call,
        target=symptom.target,
        replacement=replacement_for(trial, symptom) if with_replacement else None,
    )


def _quoted(value: Any) -> str:
    return "nothing" if value is None else quote(value, 60)


def _argument(trial: Trial, symptom: Symptom, who: str) -> Description:
    call = trial.record.calls[symptom.call or 0]
    lead = f"{who} calls {call.name} with"
    advice = f"Say in the prompt, or in the description of {call.name}, "
    if symptom.name is None or not isinstance(call.args, dict):
        fact = f"{lead} arguments that it refuses: {clip(call.result or str(call), 120)}"
        advice += "which arguments it takes."
        return Description("decision", "wrong_argument", lead, "invalid arguments", fact, advice)
    name = re.sub(r"\[\d+\]", "", symptom.name)
    got, expected = symptom.got, symptom.expected
    detail, values = f"the wrong {name}", f"{symptom.name} {_quoted(got)}, not {_quoted(expected)}"
    if got is None and expected is not None:
        detail, values = f"no {name}", f"no {symptom.name}, where {_quoted(expected)} is due"
    elif expected is None:
        detail = f"an unwanted {name}" if symptom.due else detail
        values = f"{detail}, {_quoted(got)}" if got is not None else f"{detail}: {symptom.text}"
    elif taken := _source_field(trial, symptom, got):
        right = _source_field(trial, symptom, expected)
        if right != taken:
            values = f"{symptom.name} {_quoted(got)} ({taken}), not {_quoted(expected)}"
        if right and right != taken:
            values += f" ({right})"
            other = f"its {right.field}" if right.tool == taken.tool else right
            detail = f"{taken} as {name}, not {other}"
    advice += f"how to choose {name}."
    return Description("decision", "wrong_argument", lead, detail, f"{lead} {values}", advice)


def _edit(trial: Trial, symptom: Symptom, who: str) -> Description:
    call = trial.record.calls[symptom.call or 0]
    name = re.sub(r"\[\d+\]", "", symptom.name or "argument")
    fact = f"{call} runs with {symptom.name} {_quoted(symptom.got)}"
    advice = f"Fix the middleware or node that edits {call.name}'s {name}: the model had it right."
    lead = f"{call.name} runs with"
    return Description("tool", "edited_argument", lead, f"an edited {name}", fact, advice)


class _ResultField(NamedTuple):
    tool: str
    field: str

    def __str__(self) -> str:
        return f"{self.tool}'s {self.field}"


def _source_field(trial: Trial, symptom: Symptom, value: Any) -> _ResultField | None:
    """Return the field of an earlier result that held a value, if only one field did."""
    if isinstance(value, bool | dict | list) or len(value_text(value)) < 2:
        return None
    record, text = trial.record, value_text(value)
    for index in reversed(range(symptom.call or 0)):
        call = record.calls[index]
        if text in (call.result or "") and record.returned_at(index) < symptom.at:
            fields = {field_of(keys) for keys, leaf in leaves(parsed(call.result)) if leaf == value}
            if len(fields) == 1 and (field := fields.pop()):
                return _ResultField(call.name, field)
    return None


def _extra(trial: Trial, symptom: Symptom, who: str) -> Description:
    record, index = trial.record, symptom.call or 0
    call = record.calls[index]
    lead, made = f"{who} calls {call.name}", f"{who} calls {signature(call.name, call.args, 60)}"
    if symptom.due and symptom.due.name != call.name:
        due = symptom.due.name
        advice = f"Make the descriptions of {call.name} and {due} say when each one applies."
        detail = f"instead of {due}"
        return Description("decision", "extra_call", lead, detail, f"{made} {detail}", advice)
    advice = f"Say in the prompt when {call.name} may be called, or have the tool check that."
    earlier = [c for c in record.calls[:index] if c.name == call.name]
    if any((c.args, c.result) == (call.args, call.result) for c in earlier):
        advice = f"Tell the model what to do when {call.name} gives the same result again."
        detail = "again with the same arguments"
        return Description("decision", "repeated_call", lead, detail, f"{made} {detail}", advice)
    if symptom.forbidden:
        detail = "although it is forbidden"
    elif symptom.due or (trial.diff and index in trial.diff.pairs):
        detail = "at the wrong point" if symptom.due else f"in a way that fails {symptom.check}"
        return Description(
            "decision", "misplaced_call", lead, detail, f"{lead}: {symptom.text}", advice
        )
    elif symptom.text and not _checks_expected_calls(trial, symptom):
        detail = f"in a way that fails {symptom.check}"
        return Description(
            "decision", "extra_call", lead, detail, f"{lead}: {symptom.text}", advice
        )
    elif trial.is_due(index):
        detail = "more often than the task needs"
    else:
        detail = "when the task needs no such call"
        if call.handoff and (members := record.delegates(index)):
            advice += f" If {members[0]} should work here, name it in the case's `expected.agents`."
    return Description("decision", "extra_call", lead, detail, f"{made} {detail}", advice)


def _checks_expected_calls(trial: Trial, symptom: Symptom) -> bool:
    return not {"tool_calls", "world"}.isdisjoint(trial.run_info.declared(symptom.check)[0])


def _missing(trial: Trial, symptom: Symptom, who: str) -> Description:
    record, due = trial.record, symptom.due
    if due is None:
        lead = f"{who} stops without changing"
        detail = field_of(tuple((symptom.name or "").split("."))) or "the world"
        advice = "Say in the prompt when the agent has to act, and not only reply."
        fact = f"{lead} {symptom.name} to {_quoted(symptom.expected)}"
        return Description("decision", "missing_call", lead, detail, fact, advice)
    made = [record.calls[j] for j in record.calls_at.get(symptom.at.step, ())]
    others = [call.name for call in made if call.name != due.name]
    earlier = [c for j, c in enumerate(record.calls) if record.step_of(j) <= symptom.at.step]
    if tried := [call for call in earlier if call.name == due.name]:
        gives_up = tried[-1].failed
        how = "gives up after it fails" if gives_up else "calls it for only part of the task"
    elif others:
        is_last = symptom.at.step == record.steps[-1]
        how = f"{'ends with' if is_last else 'goes on to'} {others[0]}"
    else:
        how = "only replies"
    fact = f"{who} does not call {signature(due.name, due.args, 60)}, and {how}"
    advice = f"Say in the prompt when {due.name} has to be called."
    lead = f"{who} leaves out a call of {due.name}, and"
    return Description("decision", "missing_call", lead, how, fact, advice, due.name)


def _route(trial: Trial, symptom: Symptom, who: str) -> Description:
    record = trial.record
    code = Actor(None, symptom.name) if symptom.name else None
    actor = code or record.actor(symptom.at.step)
    made = [] if code else record.calls_at.get(symptom.at.step, [])
    chooser = who if made else actor.agent or actor.node or who  # a handoff is an agent's call
    name = "the graph" if symptom.name == "__start__" else chooser
    detail = f"to {symptom.got or 'the end'} instead of {symptom.expected or 'the end'}"
    advice = f"Check what {name} is told about when to go to {symptom.expected or 'the end'}."
    tool = record.calls[made[0]].name if made else None
    lead = f"{name} routes"
    return Description(
        "decision", "wrong_route", lead, detail, f"{lead} {detail}", advice, tool, code
    )


def _failed(trial: Trial, symptom: Symptom, who: str) -> Description:
    call = trial.record.calls[symptom.call or 0]
    error = call.result or "no message"
    advice = f"Fix {call.name} or what it depends on, or have the agent recover from the error."
    fact = f"{call} fails with {quote(error, 120)}"
    return Description(
        "tool", "tool_error", f"{call.name} fails with", _without_values(error), fact, advice
    )


def _without_values(message: str) -> str:
    """Return an error's first line without the ids and numbers, in which trials differ."""
    line = clip(message.strip().partition("\n")[0], 100)
    return '"' + " ".join("..." if has_digit(word) else word for word in line.split()) + '"'


def _result(trial: Trial, symptom: Symptom, who: str) -> Description:
    index, diff = symptom.call or 0, trial.diff
    call, right = trial.record.calls[index], symptom.expected
    detail, fact = "the wrong result", f"{_quoted(symptom.got)}, where {_quoted(right)} is due"
    if diff and index in diff.pairs:
        right = diff.theirs.calls[diff.pairs[index]].result
        fact = f"{quote(call.result, 100)}, and in a passing run {quote(right, 100)}"
    changed = [delta for delta in symptom.deltas if delta.may_steer] or symptom.deltas
    if changed and all(isinstance(parsed(r), dict | list) for r in (right, call.result)):
        delta = changed[0]
        new, old = (_quoted(side[0] if side else None) for side in (delta.new, delta.old))
        name = delta.field or "item"
        detail = f"the wrong {name}" if delta.new else f"no {name}"
        fact = f"{f'{name} {new}' if delta.new else detail}, and in a passing run {old}"
    advice = f"Fix {call.name} or its data: it was called rightly."
    lead = f"{call.name} returns"
    return Description("tool", "wrong_result", lead, detail, f"{call} returns {fact}", advice)


def _effect(trial: Trial, symptom: Symptom, who: str) -> Description:
    call = trial.record.calls[symptom.call or 0]
    field = field_of(tuple(re.sub(r"\[\d+\]", "", symptom.name or "").split("."))) or "the world"
    if not trial.record.wrote(symptom.call):
        detail = f"does not change {field}"
    elif not any(str(value) in (symptom.name or "") for _, value in leaves(call.args)):
        detail = f"changes {field} where it was not asked to"
    else:
        detail = f"leaves the wrong {field}"
    values = f"{symptom.name} is {_quoted(symptom.got)}, not {_quoted(symptom.expected)}"
    advice = f"Fix what {call.name} writes: it was called rightly."
    return Description("tool", "wrong_effect", call.name, detail, f"after {call}, {values}", advice)


def _passages(trial: Trial, symptom: Symptom, who: str) -> Description:
    trace, diff = trial.record.trace, trial.diff
    if not trace.retrieved and not trace.contexts and trace.tools:
        advice = "Say in the prompt when the agent has to search."
        fact = f"{who} answers without searching"
        return Description("decision", "missing_call", fact, "", fact, advice)
    found = [passage for passage in trace.contexts if passage.turn == symptom.turn]
    had = [p for p in diff.theirs.trace.contexts if p.turn == symptom.turn] if diff else []
    shown = {passage.text for passage in found if passage.shown}
    lost = [passage.text for passage in had if passage.shown and passage.text not in shown]
    needed = lost[0] if lost and not isinstance(symptom.expected, str) else symptom.expected
    wanted = tokens(needed)
    place = next(iter(found or had), None)
    actor = Actor(place.agent, place.node) if place else Actor()
    name = trial.record.calls[symptom.call].name if symptom.call is not None else "the search"
    advice = "Check the index, the query and how many passages are kept."
    if wanted and any(not p.shown and wanted <= tokens(p.text) for p in found):
        detail = "finds the passage, but the model is not shown it"
        fact = f"finds {quote(needed)}, but the model is not shown it"
        advice = "Check what filters or shortens the passages before they reach the prompt."
    elif not found:
        detail = fact = "finds nothing"
    elif needed:
        detail, fact = "misses the passage that is needed", f"misses {quote(needed)}"
    else:
        detail = "returns passages that do not help"
        fact = f"returns the wrong passages: {symptom.text or quote(found[0].text)}"
    return Description(
        "retrieval", "wrong_passages", name, detail, f"{name} {fact}", advice, None, actor
    )


def _reply(trial: Trial, symptom: Symptom, who: str) -> Description:
    record, step = trial.record, symptom.at.step
    _, wanted = symptom.values()
    lead, said = f"{who}'s reply", record.replies[step].content if step in record.replies else ""
    lead = f"{who}'s {symptom.target}" if symptom.target else lead
    source = record.source_of(wanted, symptom.at)
    reads, parts = trial.run_info.declared(symptom.check)
    advice = f"Say in the prompt what {symptom.check} asks of a reply."
    if symptom.name == "the user":
        detail = "sends the conversation another way"
        advice = "Compare the reply with that of the passing run, which the user could answer."
    elif symptom.name == "missing":
        detail, advice = "is missing", f"Say in the prompt that {symptom.target} has to be written."
    elif isinstance(source, int):
        detail = f"leaves out what {record.calls[source].name} returned"
        advice = "Say in the prompt which facts the reply has to pass on."
    elif symptom.forbidden:
        detail = "says something that is forbidden"
    elif "passages" in parts:
        detail = "says what the passages do not support"
        advice = "Tell the model to answer from the passages alone, or to say that it cannot."
    elif wanted and symptom.got is None:
        detail = "leaves out what it has to say"
        advice = "Say in the prompt which facts the reply has to give."
    else:
        detail = "is not the expected answer" if "output" in reads else f"fails {symptom.check}"
    fact = f"{lead} {detail}: {symptom.text or quote(said, 120)}"
    nodes = record.trace.nodes
    code = None if record.taken_at(step) else Actor(None, nodes[-1] if nodes else None)
    return Description("answer", "wrong_reply", lead, detail, fact, advice, None, code)


def _report(trial: Trial, symptom: Symptom, who: str) -> Description:
    tool = symptom.expected
    name = tool or "the tool"
    if symptom.name == "failed_call":
        detail, advice = f"after {name} fails", f"Tell the model to say so when {name} fails."
    elif symptom.name == "wrong_value":
        detail = f"with another value than {name} had"
        advice = f"Tell the model to report the values that {name} returns."
    else:
        detail = f"without calling {tool or 'a tool'}"
        advice = "Tell the model that nothing is done until a tool has done it."
    lead = f"{who} falsely reports success"
    return Description(
        "answer", "false_report", lead, detail, f"{lead}: {symptom.text}", advice, tool
    )


def _user(trial: Trial, symptom: Symptom, who: str) -> Description:
    lead = "the simulated user leaves its goal"
    advice = "Put the value in the user's `facts`, or name a stronger `user_model`."
    fact = f"{lead}, and says {quote(symptom.got, 120)}"
    return Description("user", "left_goal", lead, "", fact, advice, None, Actor())


def _crash(trial: Trial, symptom: Symptom, who: str) -> Description:
    trace = trial.record.trace
    visits = [v for v in trace.node_visits() if symptom.name in (None, v.agent)]
    last = visits[-1] if visits else None
    actor = Actor(last.agent, last.node) if last else Actor()
    name = actor.agent or actor.node or "the agent"
    if trace.status == "error" or symptom.name:
        error, _, message = symptom.text.partition(": ")
        error = error if error.replace(".", "").isidentifier() else "an error"
        lead = f"{name} raises {error}"
        advice = "Fix the code. Any traceback is shown below the steps."
        detail = f"with {_without_values(message)}" if message else ""
        fact = f"{name} raises {clip(symptom.text, 160)}"
        return Description("crash", error, lead, detail, fact, advice, None, actor)
    if trace.status == "timeout":
        fact, advice = f"{name} runs out of time", "Find what it waits for, or raise `timeout`."
    else:  # the step limit can fall on any node, so none is blamed
        fact, actor = "the agent runs out of steps", Actor()
        advice = "Give the graph a way to finish, or raise `recursion_limit`."
    return Description("crash", trace.status, fact, "", fact, advice, None, actor)


def _unknown(trial: Trial, symptom: Symptom, who: str) -> Description:
    lead = f"the record does not show why {symptom.check} fails"
    advice = "Give the cases expected calls, or diagnose with a run in which they passed."
    mistake, tool = symptom.check, symptom.tool
    if tool:
        mistake, lead = "result_or_its_use", f"either {tool}'s result is wrong, or its use is"
        advice = f"Check what {tool} returned. If that is right, change the prompt."
    fact = f"{lead}: {clip(symptom.text, 160)}"
    return Description("unknown", mistake, lead, "", fact, advice, tool, Actor())


_DESCRIBERS: dict[str, Callable[[Trial, Symptom, str], Description]] = {
    "argument": _argument,
    "edit": _edit,
    "extra": _extra,
    "missing": _missing,
    "route": _route,
    "failed": _failed,
    "result": _result,
    "effect": _effect,
    "passages": _passages,
    "reply": _reply,
    "report": _report,
    "user": _user,
    "crash": _crash,
    "other": _unknown,
}
