"""Spans and their log records from OTLP JSON, or from a list as an SDK writes them."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

from pydantic.alias_generators import to_snake

from agent_evals.core.gaps import Gap, Part
from agent_evals.core.values import clip
from agent_evals.traces import unread

Raw = Mapping[str, Any]

_SIGNALS = {"resource_spans", "batches", "resource_logs", "resource_metrics"}
_LISTS = {
    *_SIGNALS,
    *"scope_spans instrumentation_library_spans spans scope_logs log_records".split(),
}
_ABOUT_A_LIST = {"resource", "scope", "instrumentation_library", "schema_url"}
_SPAN_DATA = {*"attributes events links status context parent resource".split()}
_REMOTE_PARENT = 0x200  # a bit of a span's `flags`
_SDK_ATTRIBUTE_LIMIT = 128
_snake = lru_cache(maxsize=1024)(to_snake)


@dataclass
class SpanEvent:
    """An event of a span, or a log record with its body among the attributes."""

    name: str
    attributes: dict[str, Any]


@dataclass(eq=False)
class OtelSpan:
    trace_id: str
    id: str
    parent_id: str | None
    name: str
    start: int
    end: int
    attributes: dict[str, Any]  # flat, with dotted keys
    error: str | None
    events: list[SpanEvent] = field(default_factory=list)
    scope: str = ""  # the library that wrote it
    paused: bool = False  # LangGraph's interrupt ended it, which some libraries take for an error
    has_remote_parent: bool = False
    gaps: list[Gap] = field(default_factory=list)

    def __str__(self) -> str:
        return f"the span {clip(self.name, 60)!r}"

    def note_gap(self, reason: str, *hides: Part, tool: str | None = None) -> None:
        """Record what the span lacks. With no `hides`, it could be any of the agent's work."""
        self.gaps.append(unread.gap(reason, *(hides or unread.AGENT_WORK), tool=tool))

    def first(self, *keys: str) -> Any:
        return next((self.attributes[key] for key in keys if key in self.attributes), None)

    def listed(self, prefix: str) -> list[dict[str, Any]]:
        return list(numbered(self.attributes, prefix).values())


def numbered(attributes: Raw, prefix: str) -> dict[int, dict[str, Any]]:
    """Return the attributes `prefix.0.a`, `prefix.1.a` and so on, by number and in order."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            index, _, rest = key[len(prefix) + 1 :].partition(".")
            if index.isdecimal():
                items.setdefault(int(index), {})[rest] = value
    return dict(sorted(items.items()))


def loaded(value: Any) -> Any:
    """Decode an attribute that carries structured data as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) and value[:1] in "[{" else value
    except (ValueError, RecursionError):
        return value


def holds_spans(data: Any) -> bool:
    first = data[0] if isinstance(data, list) and data else data
    if not isinstance(first, dict):
        return False
    fields = _fields(first)
    if any(isinstance(fields.get(key), list) for key in _SIGNALS):
        return True
    if isinstance(first.get("spans"), list) and "input" not in first:
        return holds_spans(first["spans"])
    return "attributes" in first and _id(fields, "span") is not None


def traces_in(data: Any) -> list[list[OtelSpan]]:
    """Return the spans of each trace. Raises ValueError for what is no span or log record."""
    traces: dict[str, dict[str, OtelSpan]] = defaultdict(dict)
    records = []
    for raw, place, scope in _entries(data):
        if place == "log_records" or ("body" in raw and "name" not in raw):
            records.append(raw)
            continue
        span = _span(raw, scope)
        kept = traces[span.trace_id].setdefault(span.id, span)
        if kept is not span and kept.attributes != span.attributes:
            kept.note_gap(f"{span} has the id of another, and was not read")
    if "trace" in traces and len(traces) > 1:
        raise ValueError("some spans have no trace id")
    for raw in records:
        _attach(raw, traces)
    return [list(spans.values()) for spans in traces.values()]


def _fields(raw: Raw) -> dict[str, Any]:
    """OTLP JSON is written in camel case, and SDKs write the same keys in snake case."""
    return {_snake(str(key)): value for key, value in raw.items()}


def _entries(data: Any, place: str = "", scope: str = "") -> Iterator[tuple[Raw, str, str]]:
    """Each span or log record, with the key of its list and the name of its library."""
    if isinstance(data, list):
        for item in data:
            yield from _entries(item, place, scope)
        return
    if not isinstance(data, Mapping):
        raise ValueError(f"{data!r:.40} is no span")
    fields = _fields(data)
    if place == "log_records" or _id(fields, "span"):
        yield fields, place, scope
    elif lists := [key for key in fields if key in _LISTS]:
        scope = (fields.get("scope") or {}).get("name") or scope
        for key in lists:
            if key != "resource_metrics":
                yield from _entries(fields[key], key, scope)
    elif place == "spans" or fields.keys() - _ABOUT_A_LIST:
        raise ValueError(f"an entry with the keys {clip(', '.join(map(str, data)))} has no span id")


def _id(raw: Raw, kind: str) -> str | None:
    context = raw.get("context")
    inner = context.get(f"{kind}_id") if isinstance(context, dict) else None
    return _hex(raw.get(f"{kind}_id") or inner)


def _hex(value: Any) -> str | None:
    text = f"{value:x}" if isinstance(value, int) else str(value or "").removeprefix("0x")
    return text if text.strip("0") else None


def _nanoseconds(raw: Raw, edge: str) -> int:
    given = raw.get(f"{edge}_time_unix_nano") or raw.get(f"{edge}_time") or 0
    if isinstance(given, str) and not given.isdigit():
        return int(datetime.fromisoformat(given).timestamp() * 1e9)
    return int(given)


def _span(raw: Raw, scope: str) -> OtelSpan:
    parent = raw.get("parent") or {}
    events = [_fields(event) for event in raw.get("events") or ()]
    library = raw.get("instrumentation_scope")
    span = OtelSpan(
        trace_id=_id(raw, "trace") or "trace",
        id=_id(raw, "span") or "",
        parent_id=_hex(raw.get("parent_span_id") or raw.get("parent_id") or parent.get("span_id")),
        name=str(raw.get("name", "")),
        start=_nanoseconds(raw, "start"),
        end=_nanoseconds(raw, "end"),
        attributes=_attributes(raw.get("attributes")),
        error=None,
        events=[SpanEvent(str(e.get("name")), _attributes(e.get("attributes"))) for e in events],
        scope=str(library.get("name")) if isinstance(library, dict) else scope,
        has_remote_parent=bool(
            int(raw.get("flags") or 0) & _REMOTE_PARENT or parent.get("is_remote")
        ),
    )
    error = _error(raw, span)
    span.paused = "(Interrupt(value=" in str(error or _raised(span))
    span.error = None if span.paused else error
    for part in (raw, *events):
        _note_dropped(part, span)
    # An SDK's own JSON does not count what it dropped.
    if isinstance(raw.get("attributes"), dict) and len(span.attributes) == _SDK_ATTRIBUTE_LIMIT:
        span.note_gap(f"{span} has 128 attributes, so the SDK's limit may have dropped more")
    for key, value in raw.items():
        is_data = isinstance(value, list) or (isinstance(value, dict) and not span.attributes)
        if value and is_data and key not in _SPAN_DATA:
            span.note_gap(f"the key {clip(key, 40)!r} of {span} was not read")
    return span


def _error(raw: Raw, span: OtelSpan) -> str | None:
    status = raw.get("status") or {}
    status = status if isinstance(status, Mapping) else {"code": status}
    code = str(status.get("code") or status.get("status_code") or raw.get("status_code")).lower()
    marked = span.first("error.type") or span.first("langfuse.observation.level") == "ERROR"
    if not (code == "2" or "error" in code or marked):
        return None
    told = status.get("message") or status.get("description") or _raised(span)
    return str(told or span.first("error.type") or "error")


def _raised(span: OtelSpan) -> Any:
    raised = (e.attributes.get("exception.message") for e in span.events if e.name == "exception")
    return next(raised, None) or span.first("langfuse.observation.status_message")


def _note_dropped(raw: Raw, span: OtelSpan) -> None:
    for what in ("attributes", "events"):
        if int(raw.get(f"dropped_{what}_count") or raw.get(f"dropped_{what}") or 0):
            span.note_gap(f"{what} of {span} were dropped before it was exported")


def _attach(raw: Raw, traces: dict[str, dict[str, OtelSpan]]) -> None:
    attributes = _attributes(raw.get("attributes"))
    body: Any = raw.get("body")
    is_typed = isinstance(body, dict) and len(body) == 1 and next(iter(body)).endswith("Value")
    body = loaded(_value(body) if is_typed else body)
    attributes |= body if isinstance(body, dict) else {}
    name = str(raw.get("event_name") or attributes.get("event.name") or "")
    if span := traces.get(_id(raw, "trace") or "", {}).get(_id(raw, "span") or "none"):
        span.events.append(SpanEvent(name, attributes))
        if name.startswith("gen_ai."):
            _note_dropped(raw, span)
    elif name.startswith("gen_ai.") or "gen_ai.output.messages" in attributes:
        reason = f"a log record {clip(name, 60)!r} belongs to no span, and was not read"
        if trace_id := _id(raw, "trace"):
            stand_in = OtelSpan(
                trace_id, "", None, name, 0, 0, {"gen_ai.operation.name": "chain"}, None
            )
            traces[trace_id].setdefault("", stand_in).note_gap(reason)
        else:  # it may belong to any trace
            for others in traces.values():
                next(iter(others.values())).note_gap(reason)


def _attributes(given: Any) -> dict[str, Any]:
    if isinstance(given, list):
        return {str(item["key"]): _value(item.get("value") or {}) for item in given}
    return dict(given or {})


def _value(typed: Raw) -> Any:
    kind = _snake(next(iter(typed), ""))
    value: Any = next(iter(typed.values()), None)
    if kind == "array_value":
        return [_value(item) for item in value.get("values", ())]
    if kind == "kvlist_value":
        return _attributes(value.get("values", []))
    if kind == "bytes_value":
        return base64.b64decode(value).decode(errors="replace")
    return int(value) if kind == "int_value" else value
