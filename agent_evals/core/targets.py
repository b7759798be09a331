"""What a metric reads in place of the answer: a file, a tool's argument or a part of the state."""

from collections.abc import Iterable, Mapping, Sequence
from operator import not_
from typing import Any, Self

from pydantic import BaseModel, Field, model_serializer, model_validator

from agent_evals.core.models import Strict
from agent_evals.core.values import compact, plain

ANSWER = "answer"
FILES = "files"  # the key of the state under which deepagents keeps them

_FORMS = "write `answer`, {file: PATH}, {state: PATH} or {tool: NAME, argument: NAME}"


class Target(Strict):
    """The text that a metric reads. With no field set, it is the last reply alone.

    Attributes:
        file: The path of a file in the graph's state.
        state: A dotted path in the graph's state.
        tool: The name or glob of a tool, each of whose calls is read.
        argument: That tool's argument, or a dotted path in its arguments.
    """

    model_config = {"frozen": True}

    key_kind = "target field"

    file: str | None = Field(None, min_length=1)
    state: str | None = Field(None, min_length=1)
    tool: str | None = Field(None, min_length=1)
    argument: str | None = Field(None, min_length=1)

    @model_validator(mode="wrap")
    @classmethod
    def _one_form(cls, data: Any, build: Any) -> Self:
        if not isinstance(data, Mapping | cls) and data != ANSWER:
            raise ValueError(f"{_FORMS}; got {data!r:.60}")
        target: Self = build({} if data == ANSWER else data)
        given = [name for name, value in target if value]
        if isinstance(data, Mapping) and given not in (["file"], ["state"], ["tool", "argument"]):
            raise ValueError(_FORMS)
        if "*" in f"{target.file}{target.state}{target.argument}":
            raise ValueError("only `tool` takes a glob; name one file, or the whole list")
        return target

    @model_serializer
    def _as_written(self) -> str | dict[str, str]:
        return {name: value for name, value in self if value} or ANSWER

    def __str__(self) -> str:
        if self.tool:
            return f"{self.tool}({self.argument})"
        return f"state.{self.state}" if self.state else self.file or ANSWER

    @property
    def state_key(self) -> str | None:
        """The key of the graph's state that holds it, if it is in the state."""
        return FILES if self.file else self.state and self.state.partition(".")[0]

    @property
    def is_answer(self) -> bool:
        return not (self.tool or self.state_key)


class TargetText(BaseModel):
    """The text of a target in one trial.

    Attributes:
        target: Its name, such as "/report.md", "state.draft.title" or "send_email(body)".
        text: The text, or None if there is none. Other data is written as JSON.
        turn: The turn that it belongs to. The state is read after the last one.
        call: The index in `trace.tool_calls` of the call whose argument it is.
        edited: Whether it is in that call's `ran_with`, and not in its `args`.
        problem: Why it does not count as produced by the agent, if it does not.
        unreadable: Why it could not be read, if it could not.
    """

    target: str
    text: str | None = None
    turn: int = 0
    call: int | None = Field(None, exclude_if=lambda call: call is None)
    edited: bool = Field(False, exclude_if=not_)
    problem: str | None = Field(None, exclude_if=not_)
    unreadable: str | None = Field(None, exclude_if=not_)


def follow(value: Any, path: str) -> tuple[Any, str | None]:
    """Return the last value on a dotted path, and the key that it lacks if the path stops short.

    A number indexes a list, from its end if it is negative.
    """
    for key in path.split("."):
        value = value if isinstance(value, Mapping | list) else plain(value)
        if isinstance(value, list) and key.removeprefix("-").isdecimal():
            value = value[int(key)] if -len(value) <= int(key) < len(value) else None
        elif isinstance(value, Mapping) and key in value:
            value = value[key]
        else:
            return value, key
    return value, None


def text_at(value: Any, path: str) -> str | None:
    found, missing = follow(value, path)
    return compact(plain(found)) if missing is None and found is not None else None


def read_from_state(
    targets: Iterable[Target], state: Any, given: Sequence[Any], turn: int
) -> list[TargetText]:
    """Read the targets in a graph's final state. `given` are the values that it started from."""
    found = []
    for target in dict.fromkeys(each for each in targets if each.state_key):
        read = _read(target, state)
        if read.text and any(_read(target, start).text == read.text for start in given):
            read.problem = "it is as the case gave it"
        found.append(read.model_copy(update={"turn": turn}))
    return found


def _read(target: Target, state: Any) -> TargetText:
    name = str(target)
    if target.state:
        return TargetText(target=name, text=text_at(state, target.state))
    state = state if isinstance(state, Mapping) else plain(state)
    files = plain(state.get(FILES) or {}) if isinstance(state, Mapping) else {}
    if not isinstance(files, dict):
        return TargetText(target=name, unreadable=f"the state's `{FILES}` is no mapping of paths")
    held = next((files[path] for path in files if is_same_path(path, name)), None)
    if held is None:
        others = f"the files are {', '.join(sorted(files)[:10])}" if files else None
        return TargetText(target=name, problem=others)
    if isinstance(held, dict) and held.get("encoding") == "base64":
        return TargetText(target=name, unreadable="it is a binary file")
    content = held.get("content", held) if isinstance(held, dict) else held
    is_lines = isinstance(content, list) and all(isinstance(line, str) for line in content)
    return TargetText(target=name, text="\n".join(content) if is_lines else compact(content))


def is_same_path(one: Any, other: str) -> bool:
    """Return whether two paths name one file. deepagents puts a slash before a relative path."""
    return isinstance(one, str) and one.removeprefix("./").lstrip("/") == other.lstrip("/")


def find_nearest(part: str, text: str, near: int = 0) -> int | None:
    """Return the offset of the occurrence of `part` that is closest to `near`, if there is one."""
    found = (text.find(part, near), text.rfind(part, 0, near + len(part)))
    return min((at for at in found if at >= 0), key=lambda at: abs(at - near), default=None)
