"""Convert between the text of a table's cell and the value of a case's field."""

import json
import re
from contextlib import suppress
from typing import Any

from agent_evals.core.case import one_phrase, split_names
from agent_evals.core.python_text import parse_literal
from agent_evals.core.values import plain
from agent_evals.datasets.fields import Field
from agent_evals.files.disk import check_depth, parse_json

NAME_LISTS = {"tags", "required_tools", "forbidden_tools", "required_fields", "tool_calls"}
NAME_LISTS |= {"nodes", "agents"}
PHRASE_LISTS = {"must_include", "must_not_include", "key_points", "remembers", "rules"}
_OTHER_LISTS = {"contexts", "turns", "resume", "messages", "tools", "team_members"}
_MAPPINGS = {"context", "config", "metadata", "schema"}

_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s*(?=['"]))?""", re.DOTALL)
_LOOKS_LIKE_DATA = re.compile(r"""\[\s*['"“‘{]|\[.*\]\Z|\{\s*['"“‘}]|\(\s*['"]""", re.DOTALL)
_FORMULA = re.compile(r"[=+@＝＋－＠]|-(?![\d.]+\Z)")
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)")


def read_cell(field: Field, text: str) -> Any:
    """Parse a cell if its field holds a list or a mapping, or keep its text. Raises ValueError."""
    kind = "" if field[0] == "metadata" and field[1:] else field[-1]
    if kind in ("input", "expected"):
        with suppress(ValueError):
            value = _data(text) if text.startswith(("{", "[{")) else None
            if isinstance(value, dict) or (kind == "input" and value and "content" in value[0]):
                return value
    if kind not in NAME_LISTS | PHRASE_LISTS | _OTHER_LISTS | _MAPPINGS:
        return text
    if _LOOKS_LIKE_DATA.match(text):
        return _data(text)
    if kind in NAME_LISTS:
        return _names(text, kind)
    if kind == "must_not_include":
        one_phrase(text)
    if kind == "resume" and text.lower() in ("true", "false"):  # the text "false" would approve
        return text.lower() == "true"
    if kind in PHRASE_LISTS or kind == "turns":
        return [line.strip() for line in text.split("\n") if line.strip()]
    return text


def _names(text: str, kind: str) -> list[Any]:
    if kind != "tags" and "(" in text:
        raise ValueError(
            f"{text!r:.60} is not a list of names; write a call with arguments as "
            '[{"name": ..., "args": {...}}]'
        )
    return split_names(text)


def as_data(value: Any) -> Any:
    """Parse text that looks like a list or a mapping. Return any other value as it is."""
    return _data(value) if isinstance(value, str) and _LOOKS_LIKE_DATA.match(value) else value


def _data(text: str) -> Any:
    """Parse JSON, or a value as Python prints it."""
    with suppress(json.JSONDecodeError):
        return parse_json(text)
    # NumPy prints no commas, and Python would join the strings into one.
    separated = _STRING.sub(lambda found: found[1] if found[2] is None else found[1] + ",", text)
    try:
        value = plain(parse_literal(separated))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ValueError(
            f"{text!r:.60} looks like a list or a mapping, but is neither JSON nor Python; "
            "check its quotes and brackets"
        ) from None
    check_depth(value)
    return value


def is_blank(value: Any) -> bool:
    """Return whether a value is null, empty, or a mapping of such values."""
    if isinstance(value, dict):
        return all(map(is_blank, value.values()))
    return value is None or (isinstance(value, str | list) and not value)


def clean_text(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def as_json(value: Any) -> str:
    """Return JSON with the characters that a spreadsheet would change escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def write_cell(field: Field, value: Any) -> str | None:
    """Return a cell's text, or None if it would read back differently or run as a formula."""
    text = value if isinstance(value, str) else as_json(value)
    if not text or clean_text(text) != text or _FORMULA.match(text) or _UNSAFE.search(text):
        return None
    with suppress(ValueError):
        back = read_cell(field, text)
        if back == value or (field[-1] in ("max_steps", "trial") and field[0] != "metadata"):
            return text
    return None
