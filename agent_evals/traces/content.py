"""Read the pieces of a message: its text, a request for a tool, a result and its passages."""

import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agent_evals.core.case import ARGS_SYNONYMS, passage_text
from agent_evals.core.python_text import parse_literal
from agent_evals.core.trace import Passage, ToolCall
from agent_evals.core.values import MAPPING, compact, plain

_LENIENT_JSON = json.JSONDecoder(strict=False)
TEXT_BLOCKS = ("text", "input_text", "output_text", "refusal")
FAILURES = {"error", "errored", "failed", "failure", "timeout", "cancelled", "denied", "rejected"}


@dataclass
class ToolResult:
    call_id: str | None
    name: str | None
    text: str
    is_error: bool = False
    artifact: Any = None
    is_handoff: bool = False


def marks_handoff(metadata: Any) -> bool:
    """Return whether a message's `response_metadata` has langgraph-supervisor's handoff mark."""
    marks = ("__handoff_destination", "__is_handoff_back")
    return bool(metadata) and isinstance(metadata, MAPPING) and any(map(metadata.get, marks))


def text_of(content: Any) -> str:
    """Return the text blocks joined, without reasoning or commentary."""
    if type(content) is str:
        return content
    if not isinstance(content, list):
        return "" if content is None else compact(content)
    return _joined([block for block in content if not _is_commentary(block)])


def commentary_of(content: Any) -> str:
    """Return what a model of the Responses API says on the way, which is no part of its answer."""
    return _joined(list(filter(_is_commentary, content))) if isinstance(content, list) else ""


def _is_commentary(block: Any) -> bool:
    if not isinstance(block, Mapping):
        return False
    return "commentary" in (block.get("phase"), (block.get("extras") or {}).get("phase"))


def _joined(blocks: list[Any]) -> str:
    parts = [
        b if isinstance(b, str) else b.get("text") or b.get("refusal")
        for b in blocks
        if _is_text(b)
    ]
    return "".join(part for part in parts if isinstance(part, str))


def _is_text(block: Any) -> bool:
    return isinstance(block, str) or (
        isinstance(block, Mapping) and block.get("type", "text") in TEXT_BLOCKS
    )


def result_text(content: Any) -> str:
    """Return a tool's result as its text, or as JSON if it holds anything else."""
    if isinstance(content, list) and content:
        blocks = all(
            isinstance(block, Mapping) and block.get("type") == "text" for block in content
        )
        return text_of(content) if blocks else compact(content)
    return "" if content is None else compact(content)


def marked_as_failed(fields: Any) -> bool:
    """Return whether the fields of a call, or those around its result, say that it failed."""
    return isinstance(fields, MAPPING) and bool(
        fields.get("error")
        or fields.get("is_error")
        or fields.get("isError")
        or fields.get("success") is False
        or str(fields.get("status")).lower() in FAILURES
    )


def call_fields(raw: Any) -> Mapping[str, Any]:
    """Return the mapping that holds a request's name and arguments."""
    fields = isinstance(raw, MAPPING) and (raw.get("function") or raw.get("custom") or raw)
    if not isinstance(fields, MAPPING) or "name" not in fields:
        raise ValueError(f"a tool call needs a `name`, got {raw!r:.80}")
    return fields


def decoded(text: str) -> Any:
    """Read text as JSON, as JSON that was encoded twice, or as a Python literal.

    Text that holds no data is returned as it is.
    """
    try:
        value = _LENIENT_JSON.decode(text)
    except (ValueError, RecursionError):
        if not text.lstrip().startswith(("{", "[")):
            return text
        try:
            with warnings.catch_warnings(action="ignore"):  # about escapes in the text
                return plain(parse_literal(text.strip()))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return text
    return decoded(value) if isinstance(value, str) and value.startswith(("{", "[")) else value


def read_call(raw: Any, step: int | None = None, turn: int = 0) -> ToolCall:
    """Read a request for a tool. Its status is `unknown`, or `invalid` for unreadable arguments."""
    fields = call_fields(raw)
    args: Any = fields.get("args") or next(filter(None, map(fields.get, ARGS_SYNONYMS)), {})
    if not isinstance(args, str):
        args = plain(args) if isinstance(args, MAPPING) else compact(args)
    else:
        is_rejected = raw.get("type") == "invalid_tool_call"
        parsed = args if is_rejected else {} if args.strip() in ("", "null") else decoded(args)
        if isinstance(parsed, dict):
            args = parsed
        elif raw.get("type") in ("custom", "custom_tool_call"):
            args = {"__arg1": args}  # such a tool takes free text, and this is LangChain's key
    call_id = raw.get("call_id") or raw.get("id")
    return ToolCall(
        name=str(fields["name"] or ""),
        args=args,
        status="unknown" if isinstance(args, dict) else "invalid",
        id=str(call_id) if call_id else None,
        step=step,
        turn=turn,
    )


def read_result(fields: Mapping[str, Any], blocks: Any = None) -> ToolResult:
    """Read a tool's message. `blocks` are its content, if that has been read already."""
    content = blocks or fields.get("output", fields.get("content"))
    match content:
        case [{"type": "tool_result", "tool_result": result}]:  # Azure's
            content = result
    from_mcp = isinstance(content, MAPPING) and content.get("isError") is True
    call_id = fields.get("tool_call_id") or fields.get("call_id")
    if fields.get("type") == "local_shell_call_output":
        call_id = call_id or fields.get("id")
    return ToolResult(
        call_id=str(call_id) if call_id else None,
        name=fields.get("name"),
        text=result_text(content) or result_text(fields.get("error") or None),
        is_error=from_mcp or marked_as_failed(fields),
        artifact=fields.get("artifact"),
        is_handoff=fields.get("handoff") is True or marks_handoff(fields.get("response_metadata")),
    )


_PRINTED = re.compile(r"""page_content=('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\)""")


SOURCE_KEYS = ("source", "url", "file_path", "file_name", "title")


class _Sourced(str):
    """A Document's text, which knows where it came from."""

    source: str | None = None


def _with_source(text: str, metadata: Any) -> str:
    keys = [key for key in SOURCE_KEYS if isinstance(metadata, Mapping) and metadata.get(key)]
    if not keys:
        return text
    sourced, page = _Sourced(text), metadata.get("page_label", metadata.get("page"))
    sourced.source = str(metadata[keys[0]]) + ("" if page is None else f", page {page}")
    return sourced


def passage_of(text: str, turn: int, **more: Any) -> Passage:
    """Return a text as a passage, with its source if it came from a Document."""
    return Passage(text=str(text), turn=turn, source=getattr(text, "source", None), **more)


def documents_in(value: Any, depth: int = 3) -> list[str]:
    """Return the text of every LangChain Document in a value, live or serialised."""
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
    """Return whether an empty list stands where Documents would."""
    return isinstance(value, list) and not value  # `== []` would raise for a DataFrame


def printed_documents(text: str) -> list[str]:
    """Return the Documents that a tool returned, which LangChain hands on as their repr."""
    is_list = text.startswith(("[Document(", "[(Document("))
    documents, start = [], 0
    for found in _PRINTED.finditer(text) if is_list else ():
        metadata = text[start : found.start()].partition("metadata=")[2].rstrip(", ")
        documents.append(_with_source(parse_literal(found[1]), decoded(metadata)))
        start = found.end()
    return documents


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
