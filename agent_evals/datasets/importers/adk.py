"""Import test files and eval sets of Google's Agent Development Kit, old and new."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agent_evals.datasets.cells import is_blank
from agent_evals.datasets.fields import canonical, has_input_or_recording
from agent_evals.datasets.importers.common import all_of, listed, mapping, merged
from agent_evals.datasets.keys import Fields, untranslatable

CALL_KEYS = {"tool_name": "name", "tool_input": "args"}

_TURN_KEYS = (
    *"user_content final_response intermediate_data rubrics".split(),
    *"invocation_id creation_timestamp app_details".split(),
)
_SESSIONS = ("session_input", "initial_session")


class _Part:
    """A mapping in an ADK file, whose keys may be in snake case or camel case."""

    def __init__(self, data: Any, path: str = "") -> None:
        self.data, self._path = mapping(data, path), path
        self._spelling = {canonical(key): key for key in self.data}

    def get(self, name: str) -> Any:
        return self.data.get(self._spelling.get(name, name))

    def path(self, name: str) -> str:
        return f"{self._path}.{self._spelling.get(name, name)}".lstrip(".")

    def part(self, name: str) -> "_Part":
        return _Part(self.get(name), self.path(name))

    def parts(self, name: str) -> "list[_Part]":
        return [_Part(item, self.path(name)) for item in listed(self.get(name), self.path(name))]

    def others(self, *names: str) -> Fields:
        return {key: value for key, value in self.data.items() if canonical(key) not in names}

    def refuse(self, *names: str) -> None:
        for name in names:
            if not is_blank(self.get(name)):
                raise untranslatable(f"ADK's {self.path(name)!r}", self.path(name))

    def refuse_all_but(self, *names: str) -> None:
        self.refuse(*map(canonical, self.others(*names)))


def whole_file(data: Any, name: str) -> Any:
    """Join the rows of an old test file into one conversation, as ADK plays them."""
    if not isinstance(data, list) or not name.lower().removesuffix(".gz").endswith(".test.json"):
        return data
    keys = {key for turn in data for key in turn} if _are_old_turns(data) else set()
    if "expected_tool_use" in keys and "id" not in keys and len(data) > 1:
        return [{"name": Path(name).name.split(".")[0], "data": data}]
    return data


def _are_old_turns(turns: Any) -> bool:
    return isinstance(turns, list) and all(
        isinstance(turn, Mapping) and "query" in turn for turn in turns or [None]
    )


def translate(row: Fields) -> Fields:
    if has_input_or_recording(row):
        return row
    if "eval_id" in row or "evalId" in row:
        case = _Part(row)
        case.refuse("conversation_scenario", "final_session_state")
        turns = [_turn(turn) for turn in case.parts("conversation")]
        read = ("eval_id", "conversation", "rubrics")
    elif "name" in row and _are_old_turns(row.get("data")):
        case = _Part(row)
        turns = [_old_turn(turn) for turn in case.parts("data")]
        read = ("name", "data", "rubrics")
    else:
        return row
    rest = case.others(*read, "conversation_scenario", "final_session_state")
    for name in _SESSIONS:
        case.part(name).refuse("state", "events")
    rubrics = _rubrics(case)
    if len(turns) == 1:
        given, expected = {"input": turns[0]["input"]}, turns[0]["expected"]
        expected["behavior"] = all_of([*rubrics, *filter(None, [expected.get("behavior")])])
    else:
        given, expected = {"turns": turns}, {"behavior": all_of(rubrics)}
    return merged(rest, {"id": case.get(read[0]), **given, "expected": expected})


def _old_turn(turn: _Part) -> Fields:
    turn.refuse_all_but("query", "reference", "expected_tool_use")
    expected: Fields = {"output": turn.get("reference") or None}
    if turn.get("expected_tool_use") is not None:
        calls = turn.parts("expected_tool_use")
        for call in calls:
            call.refuse("mock_tool_output")
        expected["tool_calls"] = [
            {"name": call.get("tool_name"), "args": call.get("tool_input") or {}} for call in calls
        ]
    return {"input": turn.get("query"), "expected": expected}


def _turn(turn: _Part) -> Fields:
    turn.refuse_all_but(*_TURN_KEYS)
    steps = turn.part("intermediate_data")
    steps.refuse_all_but(
        "tool_uses", "tool_responses", "intermediate_responses", "invocation_events"
    )
    calls = steps.parts("tool_uses") + [
        part.part("function_call")
        for event in steps.parts("invocation_events")
        for part in event.part("content").parts("parts")
        if part.get("function_call")
    ]
    expected = {
        "output": _text(turn.part("final_response")),
        # As in ADK, a turn that lists no call expects none.
        "tool_calls": [{"name": c.get("name"), "args": c.get("args") or {}} for c in calls],
        "behavior": all_of(_rubrics(turn)),
    }
    if (asked := _text(turn.part("user_content"))) is None:
        raise ValueError(f"ADK's {turn.path('user_content')!r} has no text")
    return {"input": asked, "expected": expected}


def _text(content: _Part) -> str | None:
    parts = [part for part in content.parts("parts") if not part.get("thought")]
    for part in parts:
        part.refuse_all_but("text", "thought", "thought_signature")
    return "\n".join(str(part.get("text")) for part in parts if part.get("text")) or None


def _rubrics(owner: _Part) -> list[str]:
    texts = [
        rubric.part("rubric_content").get("text_property") for rubric in owner.parts("rubrics")
    ]
    if not all(texts):
        raise ValueError(f"one of ADK's {owner.path('rubrics')!r} has no text_property")
    return list(map(str, texts))
