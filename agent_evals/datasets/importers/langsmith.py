"""Import LangSmith's examples: `inputs`, with the reference in `outputs`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from agent_evals.datasets.cells import is_blank, read_cell
from agent_evals.datasets.fields import (
    canonical,
    expectation_named,
    has_input_or_recording,
    is_expectation,
    known_field,
    split_of,
)
from agent_evals.datasets.importers.common import chat_input, listed, mapping, merged, without
from agent_evals.datasets.keys import Fields, key_map_hint, untranslatable
from agent_evals.files.disk import parse_json
from agent_evals.traces.messages import read_message

# A table has a column for each key: `input_question` as exported, `inputs.question` from pandas.
_FLAT = re.compile(r"(input|output|reference_output)s?[._ ](.+)", re.IGNORECASE)
_MESSAGES = {"text", "message", "user_query", "request"}
_ANSWERS = {"result", "text", "completion", "generation", "final_answer", "final_response"}
_RECORDED = {("output",), ("contexts",), ("tool_calls",), ("messages",)}
# Beside one of these, `outputs` is what a run gave.
_RUN_KEYS = {"reference_outputs", "expectations", "run_type"}


def _is_input(name: str) -> bool:
    return name == "inputs" or bool((flat := _FLAT.fullmatch(name)) and flat[1].lower() == "input")


def is_header(names: Sequence[str]) -> bool:
    """Return whether this is LangSmith's header. "Input data" alone may be only a title."""
    inputs = [name for name in names if _is_input(name)]
    if any(name.lower().startswith("output") for name in names):
        return bool(inputs)
    expects = any(map(is_expectation, names))
    is_exact = all(name.startswith("input") and " " not in name for name in inputs)
    return bool(inputs) and (expects or (is_exact and len(inputs) == len(names)))


def translate(row: Fields, *, input_is_named: bool = False) -> Fields:
    if "inputs" not in row and (has_input_or_recording(row) or not any(map(_is_input, row))):
        return row
    row, paths = _nested(row)
    if row.get("attachments") or row.get("attachment_urls"):
        key = "attachments" if row.get("attachments") else "attachment_urls"
        raise untranslatable("LangSmith's attachments", key)
    case = {"input": _input(row.get("inputs")), "last_updated": row.get("modified_at")}
    if not input_is_named:
        _refuse_expectations(case["input"], paths)
    is_run = not _RUN_KEYS.isdisjoint(row)
    if is_run:
        case |= _recording(_values(row, "outputs"))
    for name in ("reference_outputs", "expectations") if is_run else ("outputs",):
        case = merged(case, _references(_values(row, name), name, paths))
    rest = without(row, "inputs", "outputs", "reference_outputs", "expectations", "modified_at")
    return merged(_with_split(rest), case)


def _nested(row: Fields) -> tuple[Fields, dict[str, str]]:
    """Nest columns such as `inputs.question`. Also return the column that each path came from."""
    nested, paths = dict(row), {}
    for column in row:
        flat = _FLAT.fullmatch(column)
        if flat and (group := f"{flat[1].lower()}s") not in row:  # `input_tokens` beside `inputs`
            key, value = flat[2], nested.pop(column)
            value = _cell(key, value)
            nested[group] = {**mapping(nested.get(group), group), key: value}
            paths[f"{group}.{key}"] = column
    return nested, paths


def _cell(key: str, value: Any) -> Any:
    """A question or an answer stays text. Other cells may hold a list or a mapping as JSON."""
    if not isinstance(value, str):
        return value
    if (field := known_field(key)) and field != ("output",):
        return read_cell(field, value)
    with suppress(ValueError):
        data = parse_json(value)
        if isinstance(data, list | dict) and (field is None or _is_reply(data)):
            return data
    return value


def _values(row: Fields, name: str) -> Fields:
    value = row.get(name)
    if isinstance(value, str) and not value.startswith("{"):
        return {"output": value}
    return mapping(value, name)


def _input(inputs: Any) -> Any:
    """A lone question or user message is text. Anything else is the graph's own input."""
    if isinstance(inputs, str) and not inputs.startswith("{"):
        return inputs
    given = mapping(inputs, "inputs")
    if len(given) == 1:
        ((key, value),) = given.items()
        is_message = known_field(key) == ("input",) or canonical(key) in _MESSAGES
        if isinstance(value, list) and key in ("messages", "input"):
            return chat_input(value)
        if is_message or value is None:
            return value
    return {key: value for key, value in given.items() if value is not None} or None


def _refuse_expectations(given: Any, paths: dict[str, str]) -> None:
    for key, value in given.items() if isinstance(given, Mapping) else ():
        if (field := expectation_named(key)) and not is_blank(value):
            path = paths.get(f"inputs.{key}", f"inputs.{key}")
            raise ValueError(
                f"{path!r} would be sent to the agent, and not checked; "
                f"{key_map_hint(path, f'expected.{field}')}. To send it, name 'inputs' as the input"
            )


def _references(outputs: Fields, group: str, paths: dict[str, str]) -> Fields:
    case: Fields = {}
    for key, value in outputs.items():
        if value is None:
            continue
        path = paths.get(f"{group}.{key}", f"{group}.{key}")
        field = known_field(f"expected_{key}") if canonical(key) != "status" else None
        if key == "messages":
            found = _last_reply(listed(value, path), path)
        elif known_field(key) == ("output",) or canonical(key) in _ANSWERS:
            found = _last_reply([value], path) if _is_reply(value) else {"expected.output": value}
        elif field or known_field(key) == ("expected",):
            found = {".".join(field or ("expected",)): value}
        elif len(outputs) == 1 and isinstance(value, str | int | float):
            found = {"expected.output": value}
        else:
            raise ValueError(
                f"{path!r} is part of a LangSmith example's reference, and nothing would check it; "
                f"{key_map_hint(path, 'expected.output')}. Another expectation will do, or metadata"
            )
        case = merged(case, found)
    return case


def _is_reply(value: Any) -> bool:
    role = value.get("role", value.get("type")) if isinstance(value, Mapping) else None
    return role in ("ai", "assistant")


def _last_reply(messages: list[Any], path: str) -> Fields:
    """Return the answer and the calls after the last user message, as expectations."""
    answer: str | None = None
    calls: list[Fields] = []
    for message in messages:
        try:
            chat = read_message(message)
        except (ValueError, AttributeError, TypeError) as error:
            raise ValueError(f"{path}: {error}") from None
        if chat.unread:
            raise ValueError(f"{path}: {chat.unread[0].reason}")
        if chat.role == "user":
            answer, calls = None, []
        elif chat.role == "assistant":
            answer = chat.text or answer
            calls += [{"name": call.name, "args": call.args} for call in chat.calls]
    if answer is None and not calls:
        raise untranslatable(f"{path!r} ends with no reply, so it", path)
    return {"expected.output": answer, "expected.tool_calls": calls or None}


def _recording(outputs: Fields) -> Fields:
    given = {key: value for key, value in outputs.items() if value is not None}
    case: Fields = {}
    for key, value in given.items():
        if known_field(key) in _RECORDED:
            case[key] = value
        elif len(outputs) == 1 or canonical(key) in _ANSWERS:
            case = merged(case, {"output": value})
        else:
            case[f"metadata.outputs.{key}"] = value
    return case


def _with_split(row: Fields) -> Fields:
    """An example may be in several splits, with any names. One that we have becomes its `split`."""
    names = row.get("split") or mapping(row.get("metadata"), "metadata").get("dataset_split")
    splits = {split_of(str(name)) for name in (names if isinstance(names, list) else [names])}
    ours = splits & {"train", "validation", "test"}
    kept = {"metadata.splits": row["split"]} if row.get("split") and splits != ours else {}
    if len(ours) > 1:
        raise ValueError(f"the example is in the splits {' and '.join(sorted(ours))}; choose one")
    return row | kept | {"split": next(iter(ours), None)}
