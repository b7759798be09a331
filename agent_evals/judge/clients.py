"""Send one blocking request to an OpenAI-compatible server or a LangChain chat model."""

import os
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from agent_evals.core.errors import UsageError
from agent_evals.core.values import compact, plain
from agent_evals.judge.errors import JudgeError
from agent_evals.judge.options import JudgeOptions
from agent_evals.judge.questions import Schema
from agent_evals.judge.replies import (
    ModelReply,
    is_strict,
    read_completion,
    read_embeddings,
    read_message,
)
from agent_evals.runtime.retries import complaint, http_status, is_too_long

Messages = list[dict[str, Any]]  # `content` is text; one message may also have `images`

_ABOUT_FORMAT = re.compile(r"response_format|schema|json[_ ](object|mode)|grammar")
_ABOUT_CONTENT = re.compile(r"\bmessages\b|content_(filter|policy)|flagged|request blocked")
_LIMITS = ("max_tokens", "max_completion_tokens")
_WITH_SCHEMA = "json_object with a schema"  # as llama-cpp-python takes one
_NEXT_FORMAT = {"json_schema": "json_object", _WITH_SCHEMA: "json_object", "json_object": "text"}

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


class RequestAdjusted(JudgeError):
    """The server refused a parameter, which has been changed. Send the request again."""


@dataclass
class Adjustments:
    """What was changed in one question's request after the server refused it.

    A client adopts a change for later questions only once the changed request has succeeded.
    """

    format: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)  # None leaves one out


class Client(Protocol):
    shows_schema: bool  # put the schema in the prompt too, since the server ignored it once

    def identity(self) -> Any:
        """Return the settings that belong in a cache key, or None if they are not known."""

    def tuning(self) -> Any:
        """Return the settings that belong in a fingerprint: those that every machine shares."""

    def check(self) -> None:
        """Raise UsageError if no request could succeed."""

    def send(
        self, messages: Messages, schema: Schema | None, timeout: float, changes: Adjustments
    ) -> ModelReply: ...


def _is_rejection(error: Exception) -> bool:
    # llama-cpp-python answers a request that it finds invalid with a 500.
    status = http_status(error)
    return status in (400, 422) or (status == 500 and "response_format" in complaint(error))


def _may_be_about_format(error: Exception) -> bool:
    """Assume that a rejection is about the response format, unless it blames the text."""
    said = f"{complaint(error)} {getattr(error, 'code', '')}".lower()
    is_about_text = is_too_long(error) or _ABOUT_CONTENT.search(said)
    return bool(_ABOUT_FORMAT.search(said)) or not is_about_text


def _as_sent(messages: Messages, schema: Schema | None) -> Messages:
    """Return the messages to send. If `schema` is given, it is added to the prompt."""
    first, *rest = messages
    if schema is not None:
        told = f"\n\nReply with JSON that fits this JSON Schema:\n{compact(schema)}"
        first = {**first, "content": first["content"] + told}
    return [_with_image_parts(message) for message in (first, *rest)]


def _with_image_parts(message: Mapping[str, Any]) -> dict[str, Any]:
    """Return the message with its `images` as parts of its content."""
    if "images" not in message:
        return dict(message)
    parts: list[dict[str, Any]] = [{"type": "text", "text": message["content"]}]
    for number, url in enumerate(message["images"], 1):
        parts.append({"type": "text", "text": f"[image {number}]"})
        parts.append({"type": "image_url", "image_url": {"url": url}})
    return {"role": message["role"], "content": parts}


class OpenAIClient:
    def __init__(self, options: JudgeOptions, api_key: str | None) -> None:
        self.options, self.api_key = options, api_key
        azure = "AZURE_" if options.api_version else ""
        self.key_name = options.api_key_env or f"{azure}OPENAI_API_KEY"
        url_name = "AZURE_OPENAI_ENDPOINT" if azure else "OPENAI_BASE_URL"
        self.url = options.base_url or os.environ.get(url_name) or None
        tuning = {"temperature": options.temperature, "max_tokens": options.max_tokens}
        self.parameters = {k: v for k, v in tuning.items() if v is not None} | options.parameters
        self.format = "json_schema"
        self.shows_schema = False
        self._sdk: Any = None
        self._lock = threading.Lock()

    def identity(self) -> Any:
        options = self.options
        return [self.url, options.temperature, options.max_tokens, options.parameters]

    def tuning(self) -> Any:
        return [self.options.temperature, self.options.parameters]

    def check(self) -> None:
        if self.options.api_version and not self.url:
            raise UsageError("judge: `api_version` is for Azure; give its endpoint as `base_url`")
        if not (self.api_key or os.environ.get(self.key_name) or self.url):
            raise UsageError(
                f"the judge has no key: set {self.key_name}, or give a local server as `base_url`"
            )

    def sdk(self) -> Any:
        import openai

        with self._lock:
            if self._sdk is None:
                # The SDK insists on a key, which a local server does not.
                key = self.api_key or os.environ.get(self.key_name) or "none"
                if version := self.options.api_version:
                    self._sdk = openai.AzureOpenAI(
                        azure_endpoint=self.url or "",
                        api_version=version,
                        api_key=key,
                        max_retries=0,
                    )
                else:
                    self._sdk = openai.OpenAI(base_url=self.url, api_key=key, max_retries=0)
        return self._sdk

    def send(
        self,
        messages: Messages,
        schema: Schema | None,
        timeout: float,
        changes: Adjustments | None = None,
    ) -> ModelReply:
        changes = changes or Adjustments()
        parameters = _changed(self.parameters, changes.parameters)
        body, kind = dict(parameters), (changes.format or self.format) if schema else "text"
        if kind == "json_schema":
            named = {"name": "verdicts", "strict": is_strict(schema), "schema": schema}
            body["response_format"] = {"type": kind, kind: named}
        elif kind == _WITH_SCHEMA:
            body["response_format"] = {"type": "json_object", "schema": schema}
        elif kind == "json_object":
            body["response_format"] = {"type": kind}
        trusting = kind == "json_schema" and not self.shows_schema
        try:
            response = self.sdk().chat.completions.with_raw_response.create(
                model=self.options.model,
                messages=_as_sent(messages, None if trusting else schema),
                extra_body=body,
                timeout=timeout,
            )
            reply = read_completion(response.http_response.text)
        except Exception as error:
            if _is_rejection(error):
                _adjust(changes, error, parameters, kind, self.options.parameters)
            raise
        if reply.text.strip():
            self._adopt(changes)
        return replace(reply, trusted_server=trusting)

    def embed(self, model: str, texts: list[str], timeout: float) -> ModelReply:
        """The reply's text is the vectors as JSON."""
        response = self.sdk().embeddings.with_raw_response.create(
            model=model, input=texts, encoding_format="float", timeout=timeout
        )
        return replace(read_embeddings(response.http_response.text, len(texts)), model=model)

    def _adopt(self, changes: Adjustments) -> None:
        lasting = dict(changes.parameters)
        if not lasting.get("max_completion_tokens"):  # a limit may be too large for one prompt only
            lasting = {name: value for name, value in lasting.items() if name not in _LIMITS}
        with self._lock:
            self.format = changes.format or self.format
            self.parameters = _changed(self.parameters, lasting)


def _changed(parameters: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in (parameters | changes).items()
        if value is not None or name not in changes
    }


def _adjust(
    changes: Adjustments, error: Exception, sent: dict[str, Any], kind: str, kept: Collection[str]
) -> None:
    """Raise RequestAdjusted if the request can do without something that may have been refused.

    The parameters in `kept` were set by the user, and are never left out.
    """
    said, too_long = complaint(error).lower(), is_too_long(error)
    words = re.findall(r"\w+", said)
    named = (name for name in sent if name in words and (name in _LIMITS or not too_long))
    name = next(named, None)
    if name in kept and name not in _LIMITS:
        if not _ABOUT_FORMAT.search(said):
            return
    elif name:
        changes.parameters[name] = None
        if name == "max_tokens" and "max_completion_tokens" in words and not too_long:
            changes.parameters["max_completion_tokens"] = sent[name]
        raise RequestAdjusted(f"refused {name}")
    if kind in _NEXT_FORMAT and _may_be_about_format(error):
        may_take_one = kind == "json_schema" and "'text' or 'json_object'" in said
        changes.format = _WITH_SCHEMA if may_take_one else _NEXT_FORMAT[kind]
        raise RequestAdjusted(f"refused {kind}")


class LangChainClient:
    def __init__(self, model: Any) -> None:
        self.model = model
        # Structured output would drop the arguments that were given to `bind`.
        is_bound = bool(getattr(model, "kwargs", None))
        # Claude cannot be made to call a tool while it thinks.
        thinking = getattr(model, "thinking", None)
        thinks = isinstance(thinking, dict) and thinking.get("type") != "disabled"
        self.structured = hasattr(model, "with_structured_output") and not (is_bound or thinks)
        self.shows_schema = False

    def identity(self) -> Any:
        if not model_name(self.model):
            return None
        declared = plain(getattr(self.model, "_identifying_params", None))
        return [type(self.model).__name__, _settings_of(self.model), declared]

    def tuning(self) -> Any:
        tuning = _tuning_of(self.model)
        temperature = tuning.pop("temperature", 0)
        return [float(temperature) if isinstance(temperature, int) else temperature, tuning]

    def check(self) -> None:
        """The model was given its key when it was made."""

    def send(
        self, messages: Messages, schema: Schema | None, timeout: float, changes: Adjustments
    ) -> ModelReply:
        from langchain_core.exceptions import OutputParserException

        with_schema = _as_sent(messages, schema)
        if schema is None or not self.structured or changes.format:
            reply = read_message(self.model.invoke(with_schema))
            if changes.format and reply.text.strip():
                self.structured = False
            return reply
        titled = {**schema, "title": "verdicts", "description": "Your verdicts."}
        try:
            bound = self.model.with_structured_output(titled, include_raw=True)
        except NotImplementedError:
            self.structured = False
            return self.send(messages, schema, timeout, changes)
        shown = self.shows_schema
        try:
            sent = with_schema if shown else _as_sent(messages, None)
            reply = read_message(bound.invoke(sent)["raw"])
        except Exception as error:
            was_refused = _is_rejection(error) and _may_be_about_format(error)
            if was_refused or isinstance(error, OutputParserException):
                changes.format = "text"
                raise RequestAdjusted("refused structured output") from None
            raise
        return replace(reply, trusted_server=not shown)


def model_name(chat_model: Any) -> str | None:
    found = (getattr(chat_model, name, None) for name in _NAMES)
    return next((name for name in found if name and isinstance(name, str)), None)


def _settings_of(chat_model: Any) -> dict[str, Any]:
    """Return the settings that can change a chat model's reply, as JSON data."""
    return {name: value for name, value, _ in _settings(chat_model, _settings_of)}


def _tuning_of(chat_model: Any) -> dict[str, Any]:
    """Return the settings that are the same on any machine, without the model's name.

    Defaults but the temperature are left out, so that a field which LangChain adds changes nothing.
    """
    name_of_model = model_name(chat_model)
    return {
        name: value
        for name, value, is_default in _settings(
            chat_model, lambda m: [model_name(m), _tuning_of(m)]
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
