"""Read the name and settings of a LangChain chat model, for cache keys and fingerprints."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from agent_evals.core.values import plain

# Fields that decide how a request travels or who pays for it, and not what the reply is.
_TRANSPORT = re.compile(
    r"(^|_)(key|key_id|secret|password|credentials?|client|proxy|timeout|retries|stream(ing)?)(_|$)"
    r"|(auth|access|session|api|ad)_token|concurren|metadata|^(keep_alive|validate_|supports_)"
)
# Fields that differ by machine. Another server may hold another model under the same name.
_PLACE = re.compile(
    r"url$|_base$|endpoint|host|region|location|project|organization|headers$|num_(gpu|thread)"
)
_NAMES = ("model_name", "model", "model_id", "deployment_name")


def model_name(chat_model: Any) -> str | None:
    found = (getattr(chat_model, name, None) for name in _NAMES)
    return next((name for name in found if name and isinstance(name, str)), None)


def settings_of(chat_model: Any) -> dict[str, Any]:
    """Return the settings that can change a chat model's reply, as JSON data."""
    return {name: value for name, value, _ in _settings(chat_model, settings_of)}


def tuning_of(chat_model: Any) -> dict[str, Any]:
    """Return the settings that are the same on any machine, without the model's name.

    Defaults but the temperature are left out, so that a field which LangChain adds changes nothing.
    """
    name_of_model = model_name(chat_model)
    return {
        name: value
        for name, value, is_default in _settings(
            chat_model, lambda m: [model_name(m), tuning_of(m)]
        )
        if name == "temperature"
        or not (is_default or _PLACE.search(name) or (name in _NAMES and value == name_of_model))
    }


def _settings(chat_model: Any, read_inner: Callable[[Any], Any]) -> Iterator[tuple[str, Any, bool]]:
    for name, (value, default) in sorted(_fields(chat_model).items()):
        if _TRANSPORT.search(name) or hasattr(value, "get_secret_value"):
            continue
        if name == "fallbacks":
            yield name, [read_inner(inner) for inner in value], False
        elif hasattr(value, "invoke"):
            yield name, read_inner(value), False
        else:
            yield name, plain(value), plain(value) == plain(default)


def _fields(model: Any) -> dict[str, tuple[Any, Any]]:
    """Return each field's value and default, looking through wrappers such as `bind`."""
    from langchain_core.runnables import RunnableWithFallbacks
    from langchain_core.runnables.base import RunnableBindingBase
    from langchain_core.runnables.configurable import DynamicRunnable

    if isinstance(model, RunnableBindingBase):
        bound = {**model.config.get("configurable", {}), **model.kwargs}
        return _fields(model.bound) | {name: (value, None) for name, value in bound.items()}
    if isinstance(model, RunnableWithFallbacks):
        return _fields(model.runnable) | {"fallbacks": (model.fallbacks, None)}
    if isinstance(model, DynamicRunnable):
        return _fields(model.prepare()[0])
    if not hasattr(model, "model_fields_set"):
        return {
            name: (value, None)
            for name, value in getattr(model, "__dict__", {}).items()
            if isinstance(value, str | int | float) and not name.startswith("_")
        }
    general = {  # callbacks, tags and the like
        name
        for base in type(model).__mro__
        if base.__module__.startswith("langchain_core.")
        for name in getattr(base, "model_fields", ())
    }
    fields = {}
    for name, info in model.__pydantic_fields__.items():
        if name not in general and not info.exclude:
            value = getattr(model, name)
            is_given = name in model.model_fields_set
            if is_given or not isinstance(value, list):  # such a list is a log, not a setting
                is_blank = info.default_factory and not value
                fields[name] = value, info.default if is_given and not is_blank else value
    return fields
