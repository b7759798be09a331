"""A call as a tape knows it: all that decides its result, and nothing that is generated."""

from itertools import groupby
from typing import Any

from pydantic import BaseModel

from agent_evals.adapters.interception.hooks import Call
from agent_evals.adapters.private import model_settings
from agent_evals.core.case import Case
from agent_evals.core.values import plain
from agent_evals.scenarios.hooks import definition_of

# Some models leave these out of the settings that they report.
_SETTINGS = ["model", "model_name", "model_id", "deployment_name", "temperature", "top_p", "top_k"]
_SETTINGS += ["seed", "max_tokens", "num_predict", "num_ctx", "format", "reasoning", "thinking"]
_OF_THE_CONNECTION = {"stream", "streaming", "timeout", "default_request_timeout", "max_retries"}
_OF_THE_CONNECTION |= {"base_url", "api_base", "endpoint_url"}


def model_request(call: Call) -> dict[str, Any]:
    model = call.target
    settings = {name: vars(model).get(name) for name in _SETTINGS} | model_settings(model)
    settings = {
        name: _with_schemas(value)
        for name, value in (settings | call.options).items()
        if value is not None and name not in _OF_THE_CONNECTION
    }
    request = {"client": call.name, "streams": call.streams, "settings": plain(settings)}
    return request | {"messages": _messages(call.given)}


def tool_request(call: Call, case: Case) -> dict[str, Any]:
    """A tool can also read the case's context, config and given state, so they count."""
    scene = case.model_dump(include={"context", "config", "given"}, exclude_defaults=True)
    definition = definition_of(call.target)
    return dict(plain({"tool": call.name, "args": call.given, "definition": definition, **scene}))


def _with_schemas(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_schemas(item) for item in value]
    if isinstance(value, dict):
        return {key: _with_schemas(item) for key, item in value.items()}
    is_schema = isinstance(value, type) and issubclass(value, BaseModel)
    return value.model_json_schema() if is_schema else value


def _messages(messages: list[Any]) -> list[Any]:
    """Calls are numbered in place of their ids, and their results are put in that order."""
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
