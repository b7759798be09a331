"""Observe and parse the requests to models' HTTP APIs, in httpx, urllib3, urllib and aiohttp."""

import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from agent_evals.adapters.interception.patches import Patch
from agent_evals.core.usage import Tokens, read_tokens

# The endpoints of OpenAI, Anthropic, Ollama and Cohere, and of servers that imitate them.
_NAMES_MODEL_IN_BODY = re.compile(r"/(completions|responses|messages|chat|api/generate)/?$")
# Those of Azure, Gemini, Vertex and Bedrock.
_NAMES_MODEL_IN_PATH = re.compile(
    r"/deployments/([^/]+)/(?:chat/)?completions$"
    r"|/models/([^/]+):(?:(?:streamG|g)enerateContent|(?:streamR|r)awPredict)$"
    r"|/model/(.+)/(?:converse|invoke)[\w-]*$"
)
_PROMPTS = {"messages", "input", "prompt", "contents"}
_TOOLS = ("tools", "functions", "toolConfig", "mcp_servers")
_CALL_KEYS = {"function", "function_call", "functionCall", "toolUse"}
_CALL_TYPES = re.compile(r"(\w+)_call|(\w*)tool_use")


@dataclass
class ModelReply:
    tokens: Tokens | None
    calls: list[str]  # the names of the tools that it asks for, or that the provider ran


@dataclass(eq=False)
class ModelRequest:
    model: str
    offers_tools: bool
    status: int | None = None  # None until the reply begins
    received: list[bytes] = field(default_factory=list)  # as much as the client has read

    def reply(self) -> ModelReply | None:
        """Return what was received, whole or streamed, or None if it cannot be read."""
        try:
            events = parse_events(b"".join(self.received).decode())
            usage: dict[str, Any] = {}
            for event in events:
                usage |= _usage_in(event)
            # A stream may tell of one call several times, under the same id.
            calls = {key or n: name for n, (key, name) in enumerate(_calls_in(events))}
            return ModelReply(read_tokens(usage), list(calls.values())) if events else None
        except (ValueError, RecursionError):
            return None


def is_model_endpoint(method: str, path: str) -> bool:
    matches = _NAMES_MODEL_IN_BODY.search(path) or _NAMES_MODEL_IN_PATH.search(path)
    return method.upper() == "POST" and bool(matches)


def read_request(path: str, body: Any) -> ModelRequest | None:
    """Return None unless the body names a model and has a prompt, as no mail or SMS API's does."""
    with suppress(ValueError, RecursionError):
        body = json.loads(body) if isinstance(body, str | bytes | bytearray) else body
    if not isinstance(body, dict) or _PROMPTS.isdisjoint(body):
        return None
    in_path = _NAMES_MODEL_IN_PATH.search(path)
    model = body.get("model") or (in_path and in_path[in_path.lastindex or 0])
    return ModelRequest(str(model), any(map(body.get, _TOOLS))) if model else None


def parse_events(text: str) -> list[dict[str, Any]]:
    """Parse JSON, server-sent events or JSON lines."""
    try:
        whole = json.loads(text)
        events = whole if isinstance(whole, list) else [whole]
    except ValueError:
        lines = (line.removeprefix("data:").strip() for line in text.split("\n"))
        events = [json.loads(line) for line in lines if line.startswith("{")]
    return [event for event in events if isinstance(event, dict)]


def _usage_in(event: dict[str, Any]) -> dict[str, Any]:
    if "eval_count" in event:  # Ollama
        return {
            "input_tokens": event.get("prompt_eval_count"),
            "output_tokens": event["eval_count"],
        }
    for holder in (event, event.get("message"), event.get("response")):
        usage = isinstance(holder, dict) and (holder.get("usage") or holder.get("usageMetadata"))
        if isinstance(usage, dict):
            return {name: count for name, count in usage.items() if count is not None}
    return {}


def _calls_in(data: Any) -> Iterator[tuple[Any, str]]:
    """Yield the id and the name of each tool call."""
    if isinstance(data, list):
        for item in data:
            yield from _calls_in(item)
    elif isinstance(data, dict) and (kind := _CALL_TYPES.fullmatch(str(data.get("type")))):
        yield data.get("id") or data.get("call_id"), str(data.get("name") or kind[1])
    elif isinstance(data, dict):
        for key, value in data.items():
            if key in _CALL_KEYS and isinstance(value, dict):
                if value.get("name"):
                    yield data.get("id") if "index" in data else None, str(value["name"])
            elif key not in ("tools", "tool_choice"):  # some replies repeat the request's
                yield from _calls_in(value)


HTTPX = ("httpx", "httpx2")

# Takes the method, the path and the body. Returns where to copy the reply, if it wants that.
Observer = Callable[[str, str, Any], ModelRequest | None]


def http_patches(observe: Observer) -> list[Patch]:
    """Return the patches. They change no request, and copy a reply only as its client reads it."""
    return [
        *(Patch(f"{name}:Client", "send", partial(_httpx, observe)) for name in HTTPX),
        *(Patch(f"{name}:AsyncClient", "send", partial(_async_httpx, observe)) for name in HTTPX),
        Patch("urllib3.connectionpool:HTTPConnectionPool", "urlopen", partial(_urllib3, observe)),
        Patch("urllib.request:AbstractHTTPHandler", "do_open", partial(_urllib, observe)),
        Patch("aiohttp.client:ClientSession", "_request", partial(_aiohttp, observe)),
    ]


def httpx_body(request: Any) -> bytes | None:
    try:
        return request.content  # type: ignore[no-any-return]
    except RuntimeError:  # it is a stream
        return None


def _httpx(observe: Observer, send: Any, client: Any, request: Any, **options: Any) -> Any:
    seen = observe(request.method, request.url.path, httpx_body(request))
    return _copy_httpx(seen, send(client, request, **options))


async def _async_httpx(
    observe: Observer, send: Any, client: Any, request: Any, **options: Any
) -> Any:
    seen = observe(request.method, request.url.path, httpx_body(request))
    return _copy_httpx(seen, await send(client, request, **options))


def _copy_httpx(seen: ModelRequest | None, response: Any) -> Any:
    if seen and response.is_closed:
        seen.status, seen.received = response.status_code, [response.content]
    elif seen:
        _copy(seen, response, response.status_code, "iter_bytes", "aiter_bytes")
    return response


def _urllib3(
    observe: Observer,
    send: Any,
    pool: Any,
    method: str,
    url: str,
    body: Any = None,
    *args: Any,
    **options: Any,
) -> Any:
    seen = observe(method, urlsplit(url).path, body)
    response = send(pool, method, url, body, *args, **options)
    if seen and not {"read", "read_chunked"} & vars(response).keys():  # a retry calls this again
        _copy(seen, response, response.status, "read", "read_chunked")
        if options.get("preload_content", True):
            seen.received = [response.data]
    return response


def _urllib(
    observe: Observer, send: Any, handler: Any, kind: Any, request: Any, **options: Any
) -> Any:
    seen = observe(request.get_method(), urlsplit(request.full_url).path, request.data)
    response = send(handler, kind, request, **options)
    if seen:
        _copy(seen, response, response.status, "read", "readline")
    return response


async def _aiohttp(
    observe: Observer, send: Any, session: Any, method: str, url: Any, **options: Any
) -> Any:
    seen = observe(method, urlsplit(str(url)).path, options.get("json") or options.get("data"))
    response = await send(session, method, url, **options)
    if seen:
        seen.status, read = response.status, response.read

        async def read_and_copy() -> Any:
            seen.received = [await read()]
            return seen.received[0]

        response.read = read_and_copy
    return response


def _copy(seen: ModelRequest, response: Any, status: int, *readers: str) -> None:
    """Have these methods of one response copy the bytes that they give."""

    def chunks(source: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in source:
            seen.received.append(chunk)
            yield chunk

    async def async_chunks(source: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for chunk in source:
            seen.received.append(chunk)
            yield chunk

    def read_and_copy(read: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = read(*args, **kwargs)
        if isinstance(given, AsyncIterator):
            return async_chunks(given)
        if isinstance(given, Iterator):
            return chunks(given)
        seen.received.append(given or b"")
        return given

    seen.status = status
    for name in readers:
        setattr(response, name, partial(read_and_copy, getattr(response, name)))
