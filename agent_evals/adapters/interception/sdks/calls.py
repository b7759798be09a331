"""Pass the calls of the `openai` and `anthropic` clients to the hooks and the recorder.

Every helper of both clients ends in `client.request`, which makes all attempts at one call. Within
it, httpx's `build_request` has the JSON before it is signed, and `send` has the reply's bytes. So
the client parses a real or replayed reply itself, and the agent gets the client's own objects.
"""

import inspect
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, aclosing, closing, contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import uuid4

from langchain_core.outputs import ChatResult, LLMResult
from langchain_core.runnables.config import var_child_runnable_config

from agent_evals.adapters.interception import background, hooks, inside_models
from agent_evals.adapters.interception.langchain_calls import CallWrapper, handlers_of
from agent_evals.adapters.interception.model_requests import HTTPX, httpx_body, is_model_endpoint
from agent_evals.adapters.interception.patches import Patch
from agent_evals.adapters.interception.sdks.formats import Prompt
from agent_evals.adapters.interception.sdks.replies import APIS, Api
from agent_evals.adapters.live.recorder import FROM_SDK, Abandoned, current_recorder, is_watching
from agent_evals.adapters.stage import StageFault
from agent_evals.runtime.retries import ErrorInReply

_current: ContextVar["_ClientCall | None"] = ContextVar("agent_evals_sdk_call", default=None)


class _Escape(BaseException):
    """Carries a hook's exception past the client, which would take it for a lost connection."""


@contextmanager
def _escaping() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Escape(error) from None


class _ClientCall:
    """One call of `client.request`, with its retries."""

    def __init__(self, package: str, api: Api) -> None:
        self.package, self.api = package, api
        self.request: Any = None  # httpx's, of the latest attempt
        self.messages: list[Any] = []
        self.settings: dict[str, Any] = {}
        self.exchange: _Exchange | None = None
        self.has_returned = False

    def prepare(self, request: Any, rebuild: Callable[..., Any]) -> Any:
        """Read a request, and return it as the hooks have edited it."""
        path = request.url.path
        # Bedrock streams in a binary format.
        if not is_model_endpoint(request.method, path) or path.endswith("-response-stream"):
            return request
        try:
            prompt = Prompt(self.api.format, json.loads(httpx_body(request) or ""))
        except (ValueError, TypeError, LookupError, AttributeError):
            return request  # the provider will refuse it, or else it leaves a gap
        self.settings = prompt.settings
        self.messages = hooks.edited_messages(prompt.messages, prompt.settings)
        if self.messages is not prompt.messages:
            request = rebuild(json=None, content=json.dumps(prompt.body_with(self.messages)))
        self.request = request
        return request

    def attempt(self, *, is_async: bool) -> "_Exchange":
        if self.exchange is None or self.exchange.is_over:  # a middleware may ask a second time
            self.exchange = _Exchange(self)
            self.exchange.begin(is_async=is_async)
        return self.exchange


class _Exchange:
    """One request to a model and its reply, from the first attempt until the last byte is read."""

    def __init__(self, outer: _ClientCall) -> None:
        self.outer, self.api, self.settings = outer, outer.api, outer.settings
        self.call = hooks.Call("model", self.api.name, None, outer.messages, outer.settings)
        self.recorder = current_recorder() if is_watching() else None
        self.hooks = hooks.hooks_for_call(lambda: handlers_of((), {}))
        self.run_id, self.exits, self.results = uuid4(), ExitStack(), list[Any]()
        self.stand_in: Callable[[], Any] | None = None
        self.response: Any = None
        self.received: list[bytes] = []
        self.last_read: int | None = None  # on the recorder's clock
        self.is_over = self.is_reading = False

    def begin(self, *, is_async: bool) -> None:
        self.call.is_async = is_async
        if self.recorder:
            config = background.where_started(var_child_runnable_config) or {}
            about = {"ls_model_name": self.settings.get("model"), "ls_integration": FROM_SDK}
            self.recorder.on_chat_model_start(
                None,
                [self.call.given],
                run_id=self.run_id,
                parent_run_id=getattr(config.get("callbacks"), "parent_run_id", None),
                name=self.api.name,
                metadata=config.get("metadata", {}) | about,
                invocation_params={
                    "tools": self.settings.get("tools") or self.settings.get("functions")
                },
            )
            self.recorder.before_close.append(self._left_open)
        if self.hooks:
            wrapper = CallWrapper(self.hooks, lambda *_: self.call)
            self.stand_in = self.exits.enter_context(wrapper.intercepted(self.call, self.results))

    def end(self, result: ChatResult | None = None, error: BaseException | None = None) -> None:
        """Tell the hooks and then the recorder. A hook may raise, to refuse the reply."""
        if self.is_over:
            return
        self.is_over, self.response = True, None
        self.results += [result] if result else []
        try:
            kind, traceback = (type(error), error.__traceback__) if error else (None, None)
            self.exits.__exit__(kind, error, traceback)
        except Exception as refusal:
            error = refusal
            raise
        finally:
            if self.recorder and result and not error:
                reply = LLMResult(generations=[[*result.generations]])
                self.recorder.on_llm_end(reply, run_id=self.run_id, at=self.last_read)
            elif self.recorder:
                self.recorder.on_llm_error(error, run_id=self.run_id)

    def replayed(self, result: ChatResult) -> Any:
        """Return the HTTP response that stands for a hook's result."""
        chunks, is_whole = self.api.write(result, self.settings)
        self.end(result)
        request, is_stream = self.outer.request, self.settings.get("stream")

        def pieces() -> Iterator[bytes]:
            yield from chunks
            for hook in () if is_whole else self.hooks:
                hook.ran_out(self.call)

        async def async_pieces() -> AsyncIterator[bytes]:
            for piece in pieces():
                yield piece

        stream = async_pieces() if self.call.is_async else pieces()
        response = sys.modules[type(request).__module__.partition(".")[0]].Response(
            200,
            headers={"content-type": "text/event-stream" if is_stream else "application/json"},
            content=stream if is_stream else b"".join(pieces()),
            request=request,
        )
        response.elapsed = timedelta()
        return response

    def follow(self, response: Any) -> Any:
        """Copy a successful response as the client reads it."""
        if not response.is_success:
            return response
        self.response, self.received = response, []
        if response.is_closed:
            self.received.append(response.content)
            self._was_read(is_whole=True)
        elif self.call.is_async:
            response.aiter_bytes = partial(self._aread, response.aiter_bytes)
            response.aclose = partial(self._aclose, response.aclose)
        else:
            response.iter_bytes = partial(self._read, response.iter_bytes)
            response.close = partial(self._close, response.close)
        return response

    def _read(self, read: Any, /, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        with closing(read(*args, **kwargs)) as source:
            while True:
                with self._reading():
                    chunk = next(source, None)
                if not self._keep(chunk):
                    return
                yield chunk or b""

    async def _aread(self, read: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        async with aclosing(read(*args, **kwargs)) as source:
            while True:
                with self._reading():
                    chunk = await anext(source, None)
                if not self._keep(chunk):
                    return
                yield chunk or b""

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self.is_reading = True  # httpx closes the response before it gives the end or an error
        try:
            if self.recorder and self.recorder.is_abandoned:  # or a thread would read for ever
                if self.response and not self.call.is_async:  # an older SDK leaves it open
                    self.response.close()
                raise Abandoned
            yield
        except BaseException as error:
            self.response = None
            if self.outer.has_returned:  # or else the client may try again
                self.end(error=error)
            raise
        finally:
            self.is_reading = False

    def _keep(self, chunk: bytes | None) -> bool:
        if chunk is None:
            self._was_read(is_whole=True)
            return False
        self.received.append(chunk)
        self.last_read = next(self.recorder.events.clock) if self.recorder else None
        return True

    def _close(self, close: Any) -> None:
        close()
        self._was_read(is_whole=False)

    async def _aclose(self, close: Any) -> None:
        await close()
        self._was_read(is_whole=False)

    def _left_open(self) -> None:
        """End a stream that the agent neither read to its end nor closed."""
        if self.outer.has_returned and self.received:
            with suppress(StageFault):  # the hook has noted its refusal
                self._was_read(is_whole=False)

    def _was_read(self, *, is_whole: bool) -> None:
        if self.response is None or self.is_reading:
            return
        received, is_stream = b"".join(self.received), bool(self.settings.get("stream"))
        with ExitStack() if self.outer.has_returned else _escaping():
            try:
                result = self.api.read(received, is_stream=is_stream, is_whole=is_whole)
            except ErrorInReply as failure:
                kind = sys.modules[self.outer.package].APIError
                self.end(error=kind(str(failure), self.outer.request, body=failure.body))
            else:
                self.end(result)


def is_recording_a_call() -> bool:
    """Return whether the request that is being sent goes into the trace."""
    return bool((call := _current.get()) and call.request and is_watching())


@contextmanager
def _calling(package: str, options: Any) -> Iterator[None]:
    api = APIS.get((package, options.url.partition("?")[0]))
    call = _ClientCall(package, api) if api and not inside_models.is_in_langchain_model() else None
    token, error = _current.set(call), None
    try:
        yield
    except BaseException as raised:
        error = raised.args[0] if isinstance(raised, _Escape) else raised
        if call and call.exchange:
            call.exchange.end(error=error)
        if error is raised:
            raise
    finally:
        _current.reset(token)
        if call:
            call.has_returned = True
    if error:
        raise error


def _request(
    package: str, request: Any, client: Any, cast_to: Any, options: Any, **more: Any
) -> Any:
    with _calling(package, options):
        return request(client, cast_to, options, **more)


async def _arequest(
    package: str, request: Any, client: Any, cast_to: Any, options: Any, **more: Any
) -> Any:
    with _calling(package, options):
        return await request(client, cast_to, options, **more)


def _build_request(build: Any, /, *args: Any, **kwargs: Any) -> Any:
    request, call = build(*args, **kwargs), _current.get()
    return call.prepare(request, partial(build, *args, **kwargs)) if call else request


def _send(send: Any, client: Any, request: Any, **options: Any) -> Any:
    if not (call := _current.get()) or request is not call.request:
        return send(client, request, **options)
    with _escaping():
        exchange = call.attempt(is_async=False)
        if exchange.stand_in:
            with exchange.call.running():
                result = exchange.stand_in()
            return exchange.replayed(result)
    with exchange.call.running():
        response = send(client, request, **options)
    return exchange.follow(response)


async def _asend(send: Any, client: Any, request: Any, **options: Any) -> Any:
    if not (call := _current.get()) or request is not call.request:
        return await send(client, request, **options)
    with _escaping():
        exchange = call.attempt(is_async=True)
        if exchange.stand_in:
            with exchange.call.running():
                result = exchange.stand_in()
                result = await result if inspect.isawaitable(result) else result
            return exchange.replayed(result)
    with exchange.call.running():
        response = await send(client, request, **options)
    return exchange.follow(response)


PATCHES = (
    *inside_models.PATCHES,
    *(
        Patch(f"{package}._base_client:{kind}APIClient", "request", partial(around, package))
        for package in ("openai", "anthropic")
        for kind, around in (("Sync", _request), ("Async", _arequest))
    ),
    *(
        patch
        for name in HTTPX
        for kind, send in (("Client", _send), ("AsyncClient", _asend))
        for patch in (
            Patch(f"{name}:{kind}", "build_request", _build_request),
            Patch(f"{name}:{kind}", "send", send),
        )
    ),
)
