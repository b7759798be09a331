"""Spans from OTLP JSON, or from a list as an SDK writes them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

_OTLP_KEYS = ("resourceSpans", "resource_spans", "batches")
_SCOPE_KEYS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")


@dataclass(eq=False)
class Span:
    trace_id: str
    id: str
    parent_id: str | None
    name: str
    start: int
    end: int
    attributes: dict[str, Any]  # flat, with dotted keys
    error: str | None

    def first(self, *keys: str) -> Any:
        return next((self.attributes[key] for key in keys if key in self.attributes), None)

    def listed(self, prefix: str) -> list[dict[str, Any]]:
        return indexed(self.attributes, prefix)


def indexed(attributes: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    """`prefix.0.a`, `prefix.1.a` and so on as a list."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            index, _, rest = key[len(prefix) + 1 :].partition(".")
            if index.isdigit():
                items.setdefault(int(index), {})[rest] = value
    return [items[index] for index in sorted(items)]


def loaded(value: Any) -> Any:
    """Attributes carry structured data as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) and value[:1] in "[{" else value
    except (ValueError, RecursionError):
        return value


def holds_spans(data: Any) -> bool:
    first = data[0] if isinstance(data, list) and data else data
    if not isinstance(first, dict):
        return False
    if any(isinstance(first.get(key), list) for key in _OTLP_KEYS):
        return True
    if isinstance(first.get("spans"), list) and "input" not in first:
        return holds_spans(first["spans"])
    return "attributes" in first and _id(first, "span") is not None


def spans_in(data: Any) -> Iterator[Span]:
    if isinstance(data, list):
        for item in data:
            yield from spans_in(item)
    elif key := next((k for k in (*_OTLP_KEYS, *_SCOPE_KEYS, "spans") if k in data), None):
        yield from spans_in(data[key])
    elif _id(data, "span") is not None:
        yield _span(data)


def _id(raw: Mapping[str, Any], kind: str) -> str | None:
    context = raw.get("context") if isinstance(raw.get("context"), dict) else {}
    given = (raw.get(f"{kind}Id"), raw.get(f"{kind}_id"), (context or {}).get(f"{kind}_id"))
    return _hex(next((value for value in given if value), None))


def _hex(value: Any) -> str | None:
    return (
        (f"{value:x}" if isinstance(value, int) else str(value).removeprefix("0x"))
        if value
        else None
    )


def _nanoseconds(raw: Mapping[str, Any], edge: str) -> int:
    given = (
        raw.get(f"{edge}TimeUnixNano")
        or raw.get(f"{edge}_time_unix_nano")
        or raw.get(f"{edge}_time")
        or 0
    )
    if isinstance(given, str) and not given.isdigit():
        return int(datetime.fromisoformat(given).timestamp() * 1e9)
    return int(given)


def _span(raw: Mapping[str, Any]) -> Span:
    parent = raw.get("parentSpanId") or raw.get("parent_span_id") or raw.get("parent_id")
    status, attributes = raw.get("status") or {}, raw.get("attributes") or {}
    code = str(status.get("code") or status.get("status_code") or raw.get("status_code")).lower()
    failed = code == "2" or "error" in code
    if isinstance(attributes, list):
        attributes = {item["key"]: _value(item.get("value") or {}) for item in attributes}
    return Span(
        trace_id=_id(raw, "trace") or "trace",
        id=_id(raw, "span") or "",
        parent_id=_hex(parent or (raw.get("parent") or {}).get("span_id")),
        name=raw.get("name", ""),
        start=_nanoseconds(raw, "start"),
        end=_nanoseconds(raw, "end"),
        attributes=attributes,
        error=(status.get("message") or status.get("description") or "error") if failed else None,
    )


def _value(typed: Mapping[str, Any]) -> Any:
    kind = next(iter(typed), "")
    value: Any = typed.get(kind)
    if kind == "arrayValue":
        return [_value(item) for item in value.get("values", ())]
    if kind == "kvlistValue":
        return {item["key"]: _value(item["value"]) for item in value.get("values", ())}
    return int(value) if kind == "intValue" else value
