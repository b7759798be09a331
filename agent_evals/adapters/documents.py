"""Find retrieved passages in the values that agents pass around."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

from agent_evals.core.case import passage_text
from agent_evals.core.values import compact

_PRINTED = re.compile(r"""page_content=('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\)""")


def documents_in(value: Any, depth: int = 3) -> list[str]:
    """The text of every LangChain Document in a value, live or serialised."""
    if isinstance(text := getattr(value, "page_content", None), str):
        return [text]
    if isinstance(value, Mapping):
        if isinstance(text := value.get("page_content"), str):
            return [text]
        value = list(value.values())
    if depth and isinstance(value, list | tuple):
        return [text for item in value for text in documents_in(item, depth - 1)]
    return []


def found_nothing(value: Any) -> bool:
    """Whether an empty list stands where Documents would. `==` would trip on a DataFrame."""
    return isinstance(value, list) and not value


def printed_documents(text: str) -> list[str]:
    """The Documents that a tool returned, which LangChain hands on as their repr."""
    is_list = text.startswith(("[Document(", "[(Document("))
    return [ast.literal_eval(found) for found in _PRINTED.findall(text)] if is_list else []


def passages_in(value: Any) -> list[str]:
    """Read a value that the user named as context: a list holds one passage in each item."""
    if isinstance(value, str) and value.startswith("["):
        try:
            value = json.loads(value)
        except ValueError:
            return [value]
    if documents := documents_in(value):
        return documents
    items = value if isinstance(value, list | tuple) else [value]
    return [compact(passage_text(item)) for item in items if item is not None]
