"""The arguments that a check reads of a call that was edited between the model and the tool.

An edit by a middleware or a node is the agent's own work, so the check reads what the tool ran
with. An edit that answered a pause is a person's, so it reads what the model asked for.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, time
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from agent_evals.core.score import REVISED, Evidence, Score
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest, mappings_in
from agent_evals.files.disk import parse_json
from agent_evals.metrics.base import BuiltIn
from agent_evals.metrics.matching import ABSENT, SchemaNode, identical, schema_root

Arguments = dict[str, Any]

_COERCIONS = {kind: TypeAdapter(kind).validate_python for kind in (bool, int, float)}


class EditedCall(NamedTuple):
    own: Arguments  # with the agent's own edits
    ran: Arguments  # with a person's too


def edited_calls(trace: Trace) -> dict[int, EditedCall]:
    """Return the edited calls by index. Injected arguments, defaults and coercion are no edit."""
    found = {}
    answers = [
        (pause.turn, given)
        for pause in trace.interrupts
        if pause.answered
        for given in list(mappings_in(pause.answer)) or [pause.answer]
    ]
    for index, call in enumerate(trace.tool_calls):
        asked, ran = call.args, call.ran_with
        if ran is None or not isinstance(asked, dict):
            continue
        schema = schema_root(trace.tools.get(call.name))
        if not (names := list(_edited_names(asked, ran, schema))):
            continue
        own = names
        for place, (turn, given) in enumerate(answers):
            if turn == call.turn and (scripted := _given_by(given, names, ran, schema)):
                own = [name for name in names if name not in scripted]
                del answers[place]  # it cannot also account for another call
                break
        found[index] = EditedCall(_with_edits(asked, ran, own), _with_edits(asked, ran, names))
    return found


def as_edited(trace: Trace) -> Trace:
    """Return the trace with the agent's own edits in its calls' `args`, or itself if none."""
    changed = {
        index: trace.tool_calls[index].model_copy(update={"args": edit.own, "ran_with": None})
        for index, edit in edited_calls(trace).items()
        if not identical(edit.own, trace.tool_calls[index].args)
    }
    if not changed:
        return trace
    calls = [changed.get(index, call) for index, call in enumerate(trace.tool_calls)]
    return trace.model_copy(update={"tool_calls": calls})


def _with_edits(asked: Arguments, ran: Arguments, names: Iterable[str]) -> Arguments:
    merged = asked | {name: ran.get(name, ABSENT) for name in names}
    return {name: value for name, value in merged.items() if value is not ABSENT}


def _edited_names(asked: Arguments, ran: Arguments, schema: SchemaNode) -> Iterator[str]:
    declared = schema.schema.get("properties")
    is_closed = declared is not None and not schema.schema.get("additionalProperties")
    for name in asked | ran:
        is_injected = is_closed and name not in declared and (name in asked) != (name in ran)
        sides = asked.get(name, ABSENT), ran.get(name, ABSENT)
        if not is_injected and _differ(*sides, schema.field(name)):
            yield name


def _given_by(answer: Any, names: list[str], ran: Arguments, schema: SchemaNode) -> list[str]:
    """Return those of the edited arguments that have their value from this answer to a pause."""
    if not isinstance(answer, dict):  # true and false only approve or decline
        values = {} if isinstance(answer, bool) else ran
        return [n for n in names if n in values and not _differ(answer, ran[n], schema.field(n))]
    if answer.keys() <= ran.keys() and not any(_edited_names(answer, ran, schema)):
        return names
    shared = answer.keys() & ran.keys()
    is_another_calls = any(_differ(answer[n], ran[n], schema.field(n)) for n in shared)
    return [] if is_another_calls else [name for name in names if name in shared]


def _differ(asked: Any, ran: Any, schema: SchemaNode) -> bool:
    if asked is ABSENT or ran is ABSENT:
        value = ran if asked is ABSENT else asked
        # A schema does not state a default that a factory makes, such as `list`.
        is_made = schema.optional and schema.default is ABSENT and value in ([], {})
        return not (is_made or schema.is_unset(value))
    if isinstance(asked, dict) and isinstance(ran, dict):
        return any(
            _differ(asked.get(key, ABSENT), ran.get(key, ABSENT), schema.field(key))
            for key in asked | ran
        )
    if isinstance(asked, list) and isinstance(ran, list) and len(asked) == len(ran):
        return any(_differ(*sides, schema.item()) for sides in zip(asked, ran, strict=True))
    return not (identical(asked, ran) or _is_coerced(asked, ran) or _is_coerced(ran, asked))


def _is_coerced(value: Any, typed: Any) -> bool:
    """Return whether validating a value as the other's type gives the other."""
    with suppress(ValueError):
        if coerce := _COERCIONS.get(type(typed)):
            return bool(coerce(value) == typed)
        if isinstance(value, str) and isinstance(typed, dict | list):
            return identical(parse_json(value), typed)
        if isinstance(value, str) and isinstance(typed, str) and ":" in typed:
            parse = (time if typed.index(":") == 2 else datetime).fromisoformat
            return parse(value).isoformat() == parse(typed).isoformat()
    return False


class ReadsEdits(BuiltIn):
    """A metric whose first version read only the arguments that the model asked for."""

    version = 2

    def _former_fingerprint(self) -> str:
        is_ours = type(self).__module__.startswith("agent_evals.")
        return digest([self.kind(), 1, self.parameters()]) if is_ours else self.fingerprint()


def revised(score: Score) -> Score:
    """Mark a score that read an edit, so that it is not compared with the first version's."""
    if score.status == "scored":
        note = Evidence(text="a call's arguments were edited before it ran")
        first, *others = score.evidence or [note]
        score.evidence = [first.model_copy(update=REVISED), *others]
    return score
