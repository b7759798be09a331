"""Turn a trial into plain data: its turns, steps and calls, with the wrong parts marked.

The terminal, the web pages, the audit's misses and the review queue all show this data.
"""

import json
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

from agent_evals.core.attachments import Attachment, inline_in, without_inline
from agent_evals.core.case import Case, Expected, ExpectedCall
from agent_evals.core.changes import Keys, path_of
from agent_evals.core.gaps import ANSWER_ONLY, PAUSES_UNSEEN
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Interrupt, Message, ToolCall, Trace
from agent_evals.core.values import compact, count, plain, quote

_ENDINGS = {
    "user": "the user was done",
    "max_turns": "the conversation reached `max_turns`",
    "agent": "the agent could not go on",
}
_STAND_INS = {"mock": "mocked", "replay": "replayed"}

JsonObject = dict[str, Any]


def speaker_of(message: Message) -> str:
    if message.internal:
        return "model"
    return "simulated user" if message.simulated else message.role.replace("assistant", "agent")


def call_notes(call: ToolCall) -> list[str]:
    marks = [f"by {call.agent}"] if call.agent else []
    marks += [f"inside {call.parent}"] if call.parent else []
    return [*marks, _STAND_INS[call.stand_in]] if call.stand_in else marks


def why_it_ended(trace: Trace) -> str | None:
    return _ENDINGS[trace.ended] if trace.ended else None


def replay_and_lessons(trace: Trace) -> Iterator[tuple[str, str]]:
    """Yield (label, text) for the calls that were replayed and the lessons that were given."""
    if trace.replayed:
        source = "an earlier trial" if trace.edits else "a tape"
        yield "replayed", f"{count(trace.replayed, 'call')} of models and tools, from {source}"
    for edit in trace.edits:
        how = "left as it was" if edit == edit.unchanged() else "changed"
        yield "forked", f"at {edit.place}, {how}"
    if trace.lessons:
        yield "lessons", ", ".join(trace.lessons)


def pause_text(pause: Interrupt, turns: int) -> str:
    turn = f"turn {pause.turn + 1}: " if turns > 1 else ""
    answer = f"answered {quote(pause.answer, 10**6)}" if pause.answered else "not answered"
    return f"{turn}{compact(pause.value)} ({answer})"


def outcome_of(score: Score) -> str:
    if score.status != "scored":
        return score.status
    if score.is_undecided:
        return "unscored"
    return "info" if score.passed is None else "pass" if score.passed else "fail"


def reason_of(score: Score) -> str:
    """Return the score's reason, after any caveats that it does not already state."""
    caveats = (caveat for caveat in score.caveats if caveat not in score.reason)
    return "; ".join(filter(None, [*caveats, score.reason]))


def trace_warnings(trace: Trace) -> Iterator[tuple[str, str]]:
    """Yield (label, text) for the trace's gaps and warnings.

    Every trace of a plain function has the same two gaps. They are left out here, since the scores
    that they affect mention them.
    """
    usual = (ANSWER_ONLY, PAUSES_UNSEEN)
    yield from (("gap", gap.reason) for gap in trace.gaps if gap.reason not in usual)
    yield from (("warning", warning) for warning in trace.warnings)


def with_question(case: Case, trace: Trace) -> Trace:
    """Return the trace. If it has no user message, the case's first input is put in front."""
    if any(message.role == "user" for message in trace.messages):
        return trace
    asked = [Message(role="user", content=compact(text)) for text in case.stimulus()[0][:1] if text]
    return trace.model_copy(update={"messages": [*asked, *trace.messages]})


def timeline(trace: Trace) -> Iterator[Message | int]:
    """Yield the messages and the indexes of the calls, in the order that they happened."""
    waiting = deque(enumerate(trace.tool_calls))
    for message in (m for m in trace.messages if m.role != "tool"):
        step = -1 if message.role != "assistant" else inf if message.step is None else message.step
        while waiting and (waiting[0][1].turn, waiting[0][1].step or 0) < (message.turn, step):
            yield waiting.popleft()[0]
        yield message
    yield from (index for index, _ in waiting)


class Mark(NamedTuple):
    """A highlighted range of a text."""

    start: int
    end: int
    is_wrong: bool = True
    title: str = ""


class _CallText:
    """The text `name(key=value, ...)`, with each argument's value and position in it."""

    def __init__(self, name: str, args: Any) -> None:
        self.text, self.values, self.places = f"{name}(", dict[str, Any](), dict[str, Mark]()
        if isinstance(args, dict):
            self._items(plain(args), ())
        else:
            self.text += "..." if args is None else args
        self.text += ")"

    def _items(self, items: dict[Any, Any], outer: Keys) -> None:
        for place, (key, value) in enumerate(items.items()):
            self.text += ", " if place else ""
            start, keys = len(self.text), (*outer, key)
            if isinstance(key, str):
                self.text += f"{_json(key)}: " if outer else f"{key}="
            self._value(value, keys)
            self.values[path_of(keys)] = value
            self.places[path_of(keys)] = Mark(start, len(self.text))

    def _value(self, value: Any, keys: Keys) -> None:
        if not isinstance(value, dict | list):
            self.text += _json(value)
            return
        is_list = isinstance(value, list)
        self.text += "[" if is_list else "{"
        self._items(dict(enumerate(value)) if isinstance(value, list) else value, keys)
        self.text += "]" if is_list else "}"

    def with_marks(self, paths: Collection[str | None]) -> dict[str, Any]:
        return {"text": self.text, "marks": [m for at, m in self.places.items() if at in paths]}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _expected_call(call: ExpectedCall, place: int, faults: Sequence[Evidence]) -> dict[str, Any]:
    """Return the call's text with its unmet arguments marked.

    Evidence does not say whether its index is into the case's list or a turn's, so the expected
    values are compared too.
    """
    written, whole = _CallText(call.name, call.args), call.model_dump(exclude_none=True)
    its_faults = [item for item in faults if getattr(item, "expected_call", None) == place]
    unmet = [
        item.argument
        for item in its_faults
        if item.argument in written.values and written.values[item.argument] == item.expected
    ]
    return written.with_marks(unmet) | {
        "is_missing": any(item.expected == whole for item in its_faults),
        "notes": [f"by {call.agent}"] if call.agent else [],
    }


def prompts_of(trace: Trace) -> list[str]:
    return [message.content for message in trace.messages if message.role == "system"]


def case_setup(case: Case) -> Iterator[JsonObject]:
    names = {"context", "config", "user", "given", "mocks", "notes"}
    for name, value in case.model_dump(include=names, exclude_defaults=True).items():
        yield {"label": name, "text": compact(value)}


def expectations(expected: Expected, faults: Sequence[Evidence]) -> JsonObject:
    stated = expected.model_dump(exclude_defaults=True, exclude={"tool_calls"})
    calls = expected.tool_calls
    return {
        "calls": calls and [_expected_call(call, i, faults) for i, call in enumerate(calls)],
        "others": [
            {"label": name, "text": value if isinstance(value, str) else quote(value, 10**9)}
            for name, value in stated.items()
        ],
    }


class Step(NamedTuple):
    """A step as it is shown, with the message, or the index of the call, that it is made from."""

    turn: int
    shown: JsonObject
    source: Message | int | None = None


def steps_of(trace: Trace, faults: Sequence[Evidence] = ()) -> Iterator[Step]:
    """Yield the messages, calls and pauses. A pause follows the last call of its turn."""
    last_calls = {call.turn: index for index, call in enumerate(trace.tool_calls)}
    faults_by_call: dict[int | None, list[Evidence]] = defaultdict(list)
    for item in faults:
        faults_by_call[item.call].append(item)
    for event in timeline(trace):
        if isinstance(event, Message):
            if (event.content or event.attachments) and event.role != "system":
                said = with_files(event.content, event.attachments)
                yield Step(event.turn, {"who": speaker_of(event), **said}, event)
            turn, may_pause = event.turn, event.role == "user" and event.turn not in last_calls
        else:
            turn = trace.tool_calls[event].turn
            yield Step(turn, _call_step(trace, event, faults_by_call[event]), event)
            may_pause = last_calls[turn] == event
        for pause in trace.interrupts if may_pause else ():
            if pause.turn == turn:
                yield Step(turn, {"who": "pause", "text": pause_text(pause, 1)})
    replies = {
        (m.turn, m.content) for m in trace.messages if m.role == "assistant" and not m.internal
    }
    for turn, output in enumerate(trace.outputs):
        if output and (turn, output) not in replies:
            yield Step(turn, {"who": "agent", **with_files(output)})


def with_files(text: str, attached: Sequence[Attachment] = ()) -> JsonObject:
    """Return a step's `text` without base64, and its `files` if it has any."""
    files = [file.model_dump() for file in (*attached, *inline_in(text))]
    return {"text": without_inline(text), "files": files} if files else {"text": text}


def _call_step(trace: Trace, index: int, faults: Sequence[Evidence]) -> JsonObject:
    call = trace.tool_calls[index]
    edited = [] if call.ran_with is None else [f"ran with {compact(call.ran_with)}"]
    return {
        "who": f"call {index + 1}",
        "tool": call.name,
        "call": _CallText(call.name, call.args).with_marks({item.argument for item in faults}),
        "status": call.status,
        "notes": [*call_notes(call), *edited],
        **with_files(call.result or ""),
        "faults": list(dict.fromkeys(item.text for item in faults)),
    }
