"""Patches that show the requests of httpx, urllib3, urllib and aiohttp to an observer."""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from agent_evals.adapters.live.model_requests import ModelRequest
from agent_evals.adapters.live.patches import Patch

HTTPX = ("httpx", "httpx2")

# Takes the method, the path and the body. Returns where to copy the reply, if it wants that.
Observer = Callable[[str, str, Any], ModelRequest | None]


def observing(observe: Observer) -> list[Patch]:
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
