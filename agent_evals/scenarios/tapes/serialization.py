"""Convert Python values, exceptions and model replies to JSON data and back.

Reading imports nothing, and builds only pydantic models, dataclasses, enums and exceptions.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any, cast
from uuid import UUID
from zoneinfo import ZoneInfo

from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks
from langgraph.types import Send
from pydantic import BaseModel, TypeAdapter, ValidationError

from agent_evals.adapters.interception.hooks import Call
from agent_evals.core.errors import message_of
from agent_evals.core.values import opaque, plain
from agent_evals.scenarios.exceptions import build_exception, loaded_classes

TYPE = "$type"
_SIMPLE = {kind.__name__: kind for kind in (date, datetime, time, timedelta, Decimal, UUID)}
_GROUPS = {kind.__name__: kind for kind in (tuple, set, frozenset)}

_THIS_CALL = "(this call)"


class CannotSerialize(ValueError):
    pass


def serialize(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if isinstance(value, str) and not isinstance(value, Enum):  # such as a message's `text`
        return str(value)
    if isinstance(value, list):
        return [serialize(item) for item in value]
    if isinstance(value, dict):
        if all(type(key) is str and key != TYPE for key in value):
            return {key: serialize(item) for key, item in value.items()}
        return {
            TYPE: "dict",
            "value": [[serialize(k), serialize(item)] for k, item in value.items()],
        }
    if kind in _GROUPS.values():
        items = serialize(list(value))
        return {TYPE: kind.__name__, "value": items if kind is tuple else sorted(items, key=repr)}
    if kind in (datetime, time) and (zone := value.tzinfo):
        key = zone.key if isinstance(zone, ZoneInfo) else None
        about = {"repr": opaque(zone), "name": value.tzname(), "key": key, "fold": value.fold}
        return {TYPE: kind.__name__, "value": plain(value), "zone": about}
    if kind in _SIMPLE.values():
        return {TYPE: kind.__name__, "value": plain(value)}
    if kind is bytes:  # as text, in which secrets and card numbers can be masked
        return {TYPE: "latin-1", "value": value.decode("latin-1")}
    if kind is Send:
        return {TYPE: "Send", "value": serialize([value.node, value.arg])}
    return {TYPE: _name(kind), "value": serialize(_content(value))}


def _content(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, BaseModel):
        is_langchains = type(value).__module__.startswith("langchain_core")
        return {k: v for k, v in value if not (is_langchains and _is_default(value, k, v))}
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    raise CannotSerialize(f"a tape cannot hold an object of the class {type(value).__name__}")


def _is_default(model: BaseModel, name: str, value: Any) -> bool:
    field = type(model).model_fields.get(name)
    return bool(field and value == field.get_default(call_default_factory=True))


def deserialize(data: Any) -> Any:
    """Undo `serialize`. Other data may raise an exception of any kind."""
    if isinstance(data, list):
        return [deserialize(item) for item in data]
    if not isinstance(data, dict):
        return data
    if TYPE not in data:
        return {key: deserialize(item) for key, item in data.items()}
    name, value = data[TYPE], deserialize(data["value"])
    if name in _SIMPLE:
        simple = TypeAdapter(_SIMPLE[name]).validate_python(value)
        return _in_zone(simple, data["zone"]) if "zone" in data else simple
    if name == "latin-1":
        return value.encode(name)
    makers: dict[str, Any] = {"dict": dict, "bytes": bytes.fromhex, "Send": lambda v: Send(*v)}
    if maker := (makers | _GROUPS).get(name):
        return maker(value)
    kind = _find(name, BaseModel) or _find(name, Enum) or _find(name, object)
    if kind and issubclass(kind, BaseModel):
        return kind.model_construct(**value)
    if kind and issubclass(kind, Enum):
        return kind(value)
    if not (kind and is_dataclass(kind)):
        raise ValueError(f"the class {name} is not loaded")
    made: Any = object.__new__(cast(type, kind))
    for field in fields(kind):
        object.__setattr__(made, field.name, value[field.name])
    return made


def _in_zone(moment: Any, about: dict[str, Any]) -> Any:
    """Give a time a zone that prints as the recorded one did, since a model may be sent that."""
    offset = moment.utcoffset()
    zone = ZoneInfo(about["key"]) if about["key"] else timezone(offset)
    is_same = repr(zone) == about["repr"]
    return moment.replace(tzinfo=zone if is_same else _Zone(offset, about), fold=about["fold"])


@dataclass(eq=False)
class _Zone(tzinfo):
    """Stands in for a library's time zone, with the offset that it had."""

    offset: timedelta
    about: dict[str, Any]

    def __getinitargs__(self) -> tuple[Any, ...]:  # for `copy` and `pickle`
        return self.offset, self.about

    def __repr__(self) -> str:
        return str(self.about["repr"])

    def utcoffset(self, moment: datetime | None) -> timedelta:
        return self.offset

    def dst(self, moment: datetime | None) -> timedelta:
        return timedelta()

    def tzname(self, moment: datetime | None) -> str | None:
        return cast(str | None, self.about["name"])


def map_leaves(data: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of JSON data with `change` applied to each key, text and number."""
    if isinstance(data, list):
        return [map_leaves(item, change) for item in data]
    if isinstance(data, dict):
        return {str(change(key)): map_leaves(item, change) for key, item in data.items()}
    return change(data)


def texts_in(data: Any) -> Iterator[str]:
    """Return each distinct key, text and number of JSON data, as text and in order."""
    found: dict[Any, None] = {}
    map_leaves(data, found.setdefault)
    return map(str, found)


def serialize_error(error: BaseException) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for name, value in vars(error).items():
        with suppress(CannotSerialize):
            kept[name] = serialize(value)
    if isinstance(error, ValidationError):
        kept["errors"] = plain(error.errors(include_url=False, include_context=False))
    serialized: dict[str, Any] = {
        "type": _name(type(error)),
        "args": plain(error.args),
        "fields": kept,
    }
    with suppress(KeyError, AttributeError, RuntimeError):  # no response, or one that was not read
        response = vars(error)["response"]
        serialized["response"] = {"status_code": response.status_code, "text": response.text}
    return serialized | {"message": message_of(error), "repr": repr(error)}


def deserialize_error(data: dict[str, Any]) -> Exception:
    kind = _find(data["type"], Exception)
    kind = kind or type(data["type"].rpartition(".")[2], (Exception,), {"_imitates": True})
    kept = deserialize(data["fields"])
    if "response" in data:
        kept["response"] = SimpleNamespace(**data["response"], headers={})
    return build_exception(kind, data["message"], data["args"], kept, data["repr"])


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _find(name: str, base: type) -> Any:
    """Find a loaded class by its full name, or by its short name if only one class has that."""
    module, _, short = name.rpartition(".")
    if base is BaseModel and module.startswith("langchain_core."):  # the usual case, quickly
        with suppress(KeyError):
            if issubclass(found := vars(sys.modules[module])[short], BaseModel):
                return found
    loaded = loaded_classes(short, base)
    exact = [kind for kind in loaded if kind.__module__ == module]
    return exact[-1] if exact else loaded[0] if len(loaded) == 1 else None


def serialize_reply(call: Call, result: Any) -> Any:
    if call.kind == "model":
        result = result.model_copy(
            update={"generations": list(map(_without_text, result.generations))}
        )
    return _with_call_id(serialize(result), call.id, _THIS_CALL)


def deserialize_reply(call: Call, data: Any) -> Any:
    result = deserialize(_with_call_id(data, _THIS_CALL, call.id or ""))
    if call.kind == "model":
        result.generations = [type(each)(**dict(each)) for each in result.generations]
    return result


def _without_text(generation: Any) -> Any:
    """Return a generation without its `text`, which repeats the message."""
    return generation.model_copy(update={"text": ""})


def _with_call_id(data: Any, old: str | None, new: str) -> Any:
    if isinstance(data, list):
        return [_with_call_id(item, old, new) for item in data]
    if not isinstance(data, dict):
        return data
    changed = {key: _with_call_id(item, old, new) for key, item in data.items()}
    return changed | {"tool_call_id": new} if old and data.get("tool_call_id") == old else changed


def serialize_chunks(chunks: list[ChatGenerationChunk]) -> list[Any]:
    """Serialize a stream. A chunk that differs from the last only in its text is that text."""
    serialized: list[Any] = []
    before = None
    for chunk in chunks:
        fields = serialize(chunk.message)["value"] | {"info": serialize(chunk.generation_info)}
        rest = fields | {"content": ""}
        is_text = rest == before and isinstance(fields["content"], str)
        serialized.append(fields["content"] if is_text else fields)
        before = rest
    return serialized


def deserialize_chunks(serialized: list[Any]) -> Iterator[ChatGenerationChunk]:
    data: dict[str, Any] = {}
    for each in serialized:
        data = data | {"content": each} if isinstance(each, str) else each
        fields = deserialize(data)
        info = fields.pop("info")
        yield ChatGenerationChunk(message=AIMessageChunk(**fields), generation_info=info)


def joined_if_secret(serialized: list[Any], hide: Callable[[Any], Any], around: Any) -> list[Any]:
    """Join the chunks into one if they hold a secret, which could not be masked in pieces."""
    whole = merge_chat_generation_chunks(list(deserialize_chunks(serialized)))
    joined = serialize_chunks([whole] if whole else [])
    return serialized if hide([joined, around])[0] == joined else joined
