"""Describe a call as a request, and match it with recorded ones despite secrets, ids and dates."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, takewhile, zip_longest
from typing import Any

from pydantic import BaseModel

from agent_evals.adapters.interception.hooks import Call
from agent_evals.adapters.private import model_settings
from agent_evals.core.case import Case
from agent_evals.core.values import count, plain, quote
from agent_evals.runtime.secret_patterns import KEY_PREFIX, MASK
from agent_evals.runtime.secrets import SHORTEST
from agent_evals.scenarios.hooks import tool_definition
from agent_evals.scenarios.tapes.cards import CARD_MASK, card_pattern
from agent_evals.scenarios.tapes.clock import Clock
from agent_evals.scenarios.tapes.serialization import map_leaves

# Some models leave these out of the settings that they report.
_SETTINGS = ["model", "model_name", "model_id", "deployment_name", "temperature", "top_p", "top_k"]
_SETTINGS += ["seed", "max_tokens", "num_predict", "num_ctx", "format", "reasoning", "thinking"]
_CONNECTION_SETTINGS = {"stream", "streaming", "timeout", "default_request_timeout", "max_retries"}
_CONNECTION_SETTINGS |= {"base_url", "api_base", "endpoint_url"}

UUID = r"[0-9a-f]{8}-[0-9a-f]{4}-[14-7][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
_PLACEHOLDER = re.compile(rf"({UUID}|{KEY_PREFIX}?{re.escape(MASK)}(?:#\d+)?)")
_SECRET = rf"""{KEY_PREFIX}?[^\s"'&,;]*?"""  # one value, never the fields that follow it
_ABSENT: Any = object()
# Cached, since each request repeats the earlier messages.
_placeholders_in = lru_cache(maxsize=4096)(_PLACEHOLDER.findall)

Substitutions = list[tuple[str, str]]  # what a tape holds, and what stands there in this run
ChangedValue = tuple[str, Any, Any]


def model_request(call: Call) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if (model := call.target) is not None:
        settings = {name: vars(model).get(name) for name in _SETTINGS} | model_settings(model)
    settings = {
        name: map_leaves(value, _schema_if_model)
        for name, value in (settings | call.options).items()
        if value is not None and name not in _CONNECTION_SETTINGS
    }
    request = {"client": call.name, "streams": call.streams, "settings": plain(settings)}
    return request | {"messages": _messages(call.given)}


def tool_request(call: Call, case: Case) -> dict[str, Any]:
    """Describe a tool call, with the case's context, config and `given`, which it may read."""
    inputs = case.model_dump(include={"context", "config", "given"}, exclude_defaults=True)
    definition = tool_definition(call.target)
    return dict(plain({"tool": call.name, "args": call.given, "definition": definition, **inputs}))


def _schema_if_model(value: Any) -> Any:
    is_schema = isinstance(value, type) and issubclass(value, BaseModel)
    return value.model_json_schema() if is_schema else value


def _messages(messages: list[Any]) -> list[Any]:
    """Describe messages with numbers in place of call ids, and tool results in that order."""
    numbers: dict[Any, int] = {}
    for message in messages:
        for request in _requests(message):
            numbers.setdefault(request.get("id") or "", len(numbers) + 1)
    ordered: list[Any] = []
    for _, group in groupby(messages, key=lambda message: message.type == "tool"):
        ordered += sorted(group, key=lambda m: numbers.get(getattr(m, "tool_call_id", None), 0))
    return [_numbered(_message(message), numbers) for message in ordered]


def _requests(message: Any) -> list[Any]:
    return [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]


def _message(message: Any) -> Any:
    extras = message.additional_kwargs.items()
    parts = {
        "role": getattr(message, "role", message.type),
        "name": message.name,
        "content": message.content,
        "calls": [{key: r.get(key) for key in ("id", "name", "args")} for r in _requests(message)],
        "tool_call_id": getattr(message, "tool_call_id", None),
        "failed": getattr(message, "status", None) == "error",
        "extras": {key: value for key, value in extras if value and key != "parsed"},
    }
    return plain({key: value for key, value in parts.items() if value})


def _numbered(data: Any, numbers: dict[str, int], key: str = "") -> Any:
    if key == "args":  # an order may have the id "1", and so may a call
        return data
    if isinstance(data, dict):
        return {name: _numbered(item, numbers, name) for name, item in data.items()}
    if isinstance(data, list):
        return [_numbered(item, numbers) for item in data]
    is_id = key.endswith("id") and isinstance(data, str) and data in numbers
    return f"call {numbers[data]}" if is_id else data


class Matcher:
    """Matches one trial's requests. A recorded UUID always maps to the same UUID of this run."""

    def __init__(self, given: Any, clock: Clock) -> None:
        self._clock = clock
        self._varying = re.compile(f"({_PLACEHOLDER.pattern[1:-1]}|{CARD_MASK}|{clock.pattern})")
        self._now: dict[str, str] = {}  # this run's UUID for each recorded one
        self._then: dict[str, str] = {}  # the reverse
        self.keep(given)

    def keep(self, data: Any) -> None:
        """Require an exact match for the UUIDs in a case or a reply, which do not vary by run."""
        found = re.findall(UUID, json.dumps(data))
        self.bind([(each, each) for each in found if each not in self._then])

    def bind(self, substitutions: Substitutions) -> None:
        for then, now in substitutions:
            if _is_uuid(then):
                self._now.setdefault(then, now)
                self._then.setdefault(now, then)

    def match(self, recorded: Any, request: Any) -> Substitutions | None:
        substitutions: Substitutions = []
        if next(self._differences(recorded, request, "", substitutions), None):
            return None
        now_of, then_of = dict(self._now), dict(self._then)
        for then, now in substitutions:
            pair = now_of.setdefault(then, now), then_of.setdefault(now, then)
            if _is_uuid(then) and pair != (now, then):
                return None
        return substitutions

    def substitute(self, data: Any, substitutions: Substitutions) -> Any:
        """Return a recorded reply with this run's ids, and the secrets that its request holds."""
        found = {then: now for then, now in substitutions if MASK in then and len(now) >= SHORTEST}
        return _replaced(data, self._now | found)

    def as_recorded(self, data: Any) -> Any:
        """Replace this run's ids with the ids that the tape's older entries use."""
        return _replaced(data, self._then)

    def nearest_difference(self, recorded: Sequence[Any], request: Any) -> str:
        found = [list(self._differences(each, request, "", [])) for each in recorded]
        if not all(found):
            return "it was recorded, but less often than it is made now, or with other ids"
        nearest = min(found, key=lambda differences: sum(map(_weight, differences)))
        rest = f"; and {count(len(nearest) - 3, 'more difference')}" if nearest[3:] else ""
        return f"against the nearest recorded one, {'; '.join(map(_describe, nearest[:3]))}{rest}"

    def _differences(
        self, then: Any, now: Any, path: str, substitutions: Substitutions
    ) -> Iterator[ChangedValue]:
        if isinstance(then, dict) and isinstance(now, dict):
            for key in then | now:
                sides = then.get(key, _ABSENT), now.get(key, _ABSENT)
                yield from self._differences(*sides, f"{path}.{key}", substitutions)
        elif isinstance(then, list) and isinstance(now, list):
            pairs = list(enumerate(zip_longest(then, now, fillvalue=_ABSENT)))
            for index, (old, new) in reversed(pairs):  # the latest message tells most
                yield from self._differences(old, new, f"{path}[{index}]", substitutions)
        elif isinstance(then, str):
            is_card = then.startswith("[card number ") and isinstance(now, int | float)
            if not self._text_fits(then, str(now) if is_card else now, substitutions):
                yield path, then, now
        elif then != now or isinstance(then, bool) != isinstance(now, bool):
            yield path, then, now

    def _text_fits(self, then: str, now: Any, substitutions: Substitutions) -> bool:
        """Return whether a text matches the recorded one. A mask matches one word or nothing."""
        if then == now:
            substitutions += ((placeholder, placeholder) for placeholder in _placeholders_in(then))
            return True
        parts = self._varying.split(then)
        placeholders = parts[1::2]
        if not (placeholders and isinstance(now, str)):
            return (now is None or now is _ABSENT) and MASK in then and placeholders == [then]
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = [f"({self._pattern_for(placeholder)})" for placeholder in placeholders]
        if not (match := re.fullmatch("".join(parts), now)):
            return False
        pairs = list(zip(placeholders, match.groups(), strict=True))
        substitutions += (pair for pair in pairs if pair[0] not in self._clock)
        return all(self._clock.accepts(*pair) for pair in pairs)

    def _pattern_for(self, placeholder: str) -> str:
        if placeholder in self._clock:
            return self._clock.current_pattern(placeholder)
        if placeholder.startswith("[card "):
            return card_pattern(placeholder)
        return _SECRET if MASK in placeholder else UUID


def _is_uuid(placeholder: str) -> bool:
    return "[" not in placeholder


def _replaced(data: Any, others: dict[str, str]) -> Any:
    def other(placeholder: re.Match[str]) -> str:
        return json.dumps(others.get(placeholder[0], placeholder[0]))[1:-1]

    return json.loads(_PLACEHOLDER.sub(other, json.dumps(data)))


def _weight(difference: ChangedValue) -> int:
    """Rate a difference. Another tool or an extra message counts for more than another word."""
    path, then, now = difference
    return 10 if path == ".tool" or then is _ABSENT or now is _ABSENT else 1


def _describe(difference: ChangedValue) -> str:
    path, then, now = difference
    if isinstance(then, str) and isinstance(now, str):
        same = takewhile(lambda pair: pair[0] == pair[1], zip(then, now, strict=False))
        if (start := len(list(same)) - 30) > 0:
            then, now = "..." + then[start:], "..." + now[start:]
    was, is_now = ("absent" if side is _ABSENT else quote(side, 160) for side in (then, now))
    return f"{path.removeprefix('.') or 'the request'} was {was} and is now {is_now}"
