"""Find retrieved passages in the values that agents pass around."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

from agent_evals.core.case import passage_text
from agent_evals.core.trace import Passage
from agent_evals.core.values import compact

_PRINTED = re.compile(r"""page_content=('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\)""")


_SOURCE_KEYS = ("source", "url", "file_path", "file_name", "title")


class _Sourced(str):
    """A Document's text, which knows where it came from."""

    source: str | None = None


def _with_source(text: str, metadata: Any) -> str:
    keys = [key for key in _SOURCE_KEYS if isinstance(metadata, Mapping) and metadata.get(key)]
    if not keys:
        return text
    sourced, page = _Sourced(text), metadata.get("page_label", metadata.get("page"))
    sourced.source = str(metadata[keys[0]]) + ("" if page is None else f", page {page}")
    return sourced


def passage_of(text: str, turn: int, **more: Any) -> Passage:
    return Passage(text=str(text), turn=turn, source=getattr(text, "source", None), **more)


def documents_in(value: Any, depth: int = 3) -> list[str]:
    """The text of every LangChain Document in a value, live or serialised."""
    if isinstance(text := getattr(value, "page_content", None), str):
        return [_with_source(text, getattr(value, "metadata", None))]
    if isinstance(value, Mapping):
        if isinstance(text := value.get("page_content"), str):
            return [_with_source(text, value.get("metadata"))]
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
