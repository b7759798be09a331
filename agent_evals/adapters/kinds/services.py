"""An agent behind a plain HTTP service, which takes one POST request for each turn."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from urllib.parse import quote
from uuid import uuid4

import httpx

from agent_evals.adapters.kinds.arguments import context_of
from agent_evals.adapters.kinds.functions import check_takes_world
from agent_evals.adapters.kinds.service_replies import (
    WHOLE,
    Body,
    Unreadable,
    at_path,
    check_shows_members,
    listed_calls,
    of_this_turn,
    whole_messages,
)
from agent_evals.adapters.kinds.service_requests import (
    filled,
    placeholders,
    variables_in,
    with_variables,
)
from agent_evals.adapters.live.answers import prompt_of
from agent_evals.adapters.live.recorder import current_recorder
from agent_evals.adapters.protocol import Agent, Options, Reply, Service, Session, no_history
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, describe
from agent_evals.core.gaps import Gap, Part, Parts
from agent_evals.core.values import clip, compact, plain
from agent_evals.runtime.secrets import secrets_in
from agent_evals.traces.content import passages_in
from agent_evals.traces.events import ServerError
from agent_evals.traces.history import earlier_messages
from agent_evals.traces.inputs import Given, NoMessage, check_attachments, content_of
from agent_evals.traces.messages import Chat, read_message
from agent_evals.traces.recorded import case_inputs
from agent_evals.traces.states import ANSWER_KEYS, latest_first

CONNECT_SECONDS = 10
MOST_REDIRECTS = 3

_OPTIONS = {"context", "context_key", "context_tools", "version"}
_NEVER_SHOWN: Parts = ("nodes", "pauses")
_HINTS = {
    **dict.fromkeys((401, 403), "check `headers`"),
    **dict.fromkeys((404, 405), "check `url`"),
    **dict.fromkeys((400, 415, 422), "check `request`"),
}
_ssl_context = cache(httpx.create_ssl_context)  # it takes longer to make than a request does


class ServiceAgent(Agent):
    runs_here = False

    def __init__(self, service: Service, options: Options) -> None:
        if stray := sorted(options.model_dump(exclude_defaults=True).keys() - _OPTIONS):
            raise UsageError(f"`{stray[0]}` is not for an HTTP service, which has a `request`")
        self.service, self.options = service, options
        self.variables = variables_in(service.headers)
        in_address = {*placeholders(service.url), *placeholders(service.headers)}
        self.placeholders = {*placeholders(service.request), *in_address}
        self.sent = {name.partition(".")[0] for name in self.placeholders}
        self.takes = self.sent & {"context"}
        if any(name.startswith(("input", "history")) for name in in_address):
            raise UsageError("`$input` and `$history` go in `request`, not in `url` or `headers`")
        if "${" in compact([service.url, service.request]).replace("$$", ""):
            raise UsageError("a variable of the environment, `${NAME}`, works only in `headers`")
        if self.sent.isdisjoint({"input", "history"}):
            raise UsageError("`request` needs `$input` or `$history`, or no case would be sent")
        if service.thread and ("thread" in in_address or "thread" not in self.sent):
            raise UsageError("with `thread`, write `$thread` in `request`, and only there")
        try:
            self.host = httpx.URL(service.url or "").netloc.decode()
        except httpx.InvalidURL as error:
            raise UsageError(f"`url` is not valid: {error}") from None
        if not self.host or "$" in self.host:
            raise UsageError("`url` needs a host, in which nothing is filled in")

    def secrets(self) -> list[str]:
        written = secrets_in([self.service.headers, self.service.request])
        return [*super().secrets(), *self.variables.values(), *written]

    def unseen(self) -> Mapping[Part, str]:
        never: dict[Part, str] = {
            part: f"an HTTP service does not show its {part}" for part in _NEVER_SHOWN
        }
        advice = "the service's {} are unseen; give the agent {}, the path of them in its reply"
        if not self.service.messages:
            never["usage"] = advice.format("model calls", "`messages`")
        if not (self.service.messages or self.service.tool_calls):
            never["calls"] = advice.format("calls", "`messages` or `tool_calls`")
        if "calls" in never and not self.options.context_key:
            never["passages"] = advice.format("passages", "`context_key`")
        return never

    def check(self, case: Case) -> None:
        inputs, context = case_inputs(case), plain(context_of(self.options, case))
        check_attachments(case, inputs, takes_chat="input" not in self.sent)
        if reason := next(self._refusals(case, inputs, context), None):
            raise UsageError(f"{case.origin}: {reason}")

    def check_history(self, case: Case) -> None:
        if "history" not in self.sent:
            raise no_history(case, "put `$history` in `request`")

    def _refusals(self, case: Case, inputs: list[Given], context: Any) -> Iterator[str]:
        if (case.user or len(inputs) > 1) and self.sent.isdisjoint({"thread", "history"}):
            yield "the service would forget each turn: put `$thread` or `$history` in `request`"
        if case.config or case.resume:
            yield f"an HTTP service takes no `{'config' if case.config else 'resume'}`"
        if context and "context" not in self.sent:
            yield (
                "the service would never get the `context`: put `$context` in `request`, or move "
                "it to `metadata` if it is not for the agent"
            )
        for name in sorted(each for each in self.placeholders if "." in each):
            for given in [*inputs, *[""] * bool(case.user)]:
                values = {"input": given, "context": context}
                if at_path(values, name) is None and not name.startswith("history"):
                    yield f"there is no value for `${name}`"

    async def open(self, case: Case) -> "ServiceSession":
        check_takes_world(case, self.takes)
        return ServiceSession(self, case)


class ServiceSession(Session):
    def __init__(self, agent: ServiceAgent, case: Case) -> None:
        super().__init__()
        self.agent, self.service = agent, agent.service
        self.context = plain(context_of(agent.options, case)) or {}
        self.thread: Any = None if self.service.thread else str(uuid4())
        self.history = earlier_messages(case)
        self._said: list[Chat] = []  # the conversation up to the user's latest message
        self._last_messages: list[Any] = []
        self._obstacle: str | None = None  # why the conversation cannot go on
        self.visibility.sees_calls = "calls" not in agent.unseen()
        self.visibility.text_only = bool(self.service.messages and not self.service.tool_calls)
        # One client for each trial, so that no two share a cookie.
        timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
        self.client = httpx.AsyncClient(timeout=timeout, verify=_ssl_context())
        self.exits.push_async_callback(self.client.aclose)

    async def say(self, given: Given) -> Reply:
        if self._obstacle:
            raise Unreadable(f"the conversation could not go on, as {self._obstacle}")
        own = [*latest_first(given)][::-1]  # an input may bring a history of its own
        self._said = [*map(read_message, self.history), *own[:-1], Chat("user", prompt_of(given))]
        was_repeatable, body = self.visibility.is_repeatable, Body([])
        try:
            body, failure = await self.post(given)
        except httpx.HTTPError as error:
            failure = ConnectionError(f"no reply from {self.agent.host}: {describe(error)}")
            self.visibility.lost_contact = False
        if failure:
            self.unfinished = self._partial_reply(body)
            raise failure
        reply = self._read(body)
        listed = reply.calls or reply.beside_chat
        has_acted = listed or any(read_message(each).calls for each in reply.messages)
        is_seen = self.visibility.sees_calls and not self.visibility.gaps
        self.visibility.is_repeatable = was_repeatable and is_seen and not has_acted
        self.history += [*_as_chat(given), {"role": "assistant", "content": reply.answer or ""}]
        return reply

    async def post(self, given: Given) -> tuple[Body, Exception | None]:
        """Send one turn. Return what came back, and the error if the turn failed."""
        visibility, was_repeatable = self.visibility, self.visibility.is_repeatable

        async def on_progress(event: str, _: Any) -> None:
            if event.endswith("send_request_body.started"):
                visibility.lost_contact = visibility.is_repeatable = False

        visibility.lost_contact = True  # until the request is on its way
        request = self._request(given)
        request.extensions["trace"] = on_progress
        response = await self._send(request)
        text, cut = list[str](), None
        try:
            async for piece in response.aiter_text():
                text.append(piece)
        except httpx.HTTPError as error:
            cut = error
        finally:
            await response.aclose()
        body = Body.of(
            "".join(text).removeprefix("\ufeff"), response.headers.get("content-type", "")
        )
        if response.status_code in (429, 503):  # it refused the request
            visibility.is_repeatable = was_repeatable
        return body, self._failure(response, body, cut)

    def _request(self, given: Given) -> httpx.Request:
        # With no `$input`, the user's message can only go at the end of `$history`.
        history = self.history + ([] if "input" in self.agent.sent else _as_chat(given))
        values = {"input": given, "history": history, "context": self.context}
        values["thread"] = self.thread
        headers = httpx.Headers({"content-type": "application/json"})
        variables = {name: text.replace("$", "$$") for name, text in self.agent.variables.items()}
        for name, template in self.service.headers.items():
            headers[name] = compact(filled(with_variables(template, variables), values))
        url = filled(self.service.url, values, lambda text: quote(text, safe=""))
        body = json.dumps(plain(filled(self.service.request, values)))
        return self.client.build_request("POST", url, content=body, headers=headers)

    async def _send(self, request: httpx.Request) -> httpx.Response:
        """Send a request. A redirect is followed only if it keeps the body and the host."""
        response = await self.client.send(request, stream=True)
        for _ in range(MOST_REDIRECTS):
            moved, origin = response.next_request, (request.url.scheme, request.url.netloc)
            if (
                not moved
                or moved.method != "POST"
                or (moved.url.scheme, moved.url.netloc) != origin
            ):
                break
            await response.aclose()
            response = await self.client.send(moved, stream=True)
        return response

    def _failure(
        self, response: httpx.Response, body: Body, cut: Exception | None
    ) -> Exception | None:
        """Return a ServerError if the service itself failed. Any other error is an outage."""
        status = response.status_code
        said = f"the service answered {status} {response.reason_phrase}".strip()
        if status == 500:
            return _crash(said, body.parts[-1].data if body.parts else "")
        if not response.is_success:
            hint = _HINTS.get(status)
            if response.has_redirect_location:
                hint = f"it points to {response.headers['location']}; write that as `url`"
            detail = clip(" ".join("".join(part.text for part in body.parts).split()), 300)
            message = "; ".join(filter(None, [f"{said}: {detail}" if detail else said, hint]))
            return httpx.HTTPStatusError(message, request=response.request, response=response)
        if (errors := body.errors()) and (body.is_stream or not self._has_answer(body)):
            return _crash("the service sent an error", errors[0].data)
        if cut or body.is_cut_off:
            return ConnectionError("the service's reply was cut off")
        if "html" in response.headers.get("content-type", ""):
            return Unreadable("the service answered with a web page; check `url` and `headers`")
        return None

    def _has_answer(self, body: Body) -> bool:
        with suppress(Unreadable):
            return bool(self.service.output and body.answer(self.service.output))
        return False

    def _partial_reply(self, body: Body) -> Reply:
        """Return what a turn showed before it failed. A forbidden call or phrase in it counts."""
        gaps = list(self.visibility.gaps)
        reply = self._read(body) if body.is_stream else Reply()
        reply.messages = reply.messages or ([reply.answer] if reply.answer else [])
        self.visibility.gaps[:] = gaps
        with self._gap_in("calls", "usage", "passages"):
            raise Unreadable("the service did not finish the turn")
        return reply

    @contextmanager
    def _gap_in(self, *parts: Part) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            turn = current_recorder().turn
            self.visibility.gaps.append(Gap(reason=str(error), hides=list(parts), turn=turn))

    def _read(self, body: Body) -> Reply:
        service, reply = self.service, Reply()
        if service.messages:
            with self._gap_in("calls", "usage", "passages"):
                self._read_messages(body, service.messages, reply)
        if service.tool_calls:
            with self._gap_in("calls", "passages"):
                reply.calls = listed_calls(body.items(service.tool_calls))
        read = (service.output, service.messages, service.tool_calls)
        reply.beside_chat = body.calls_beside([path for path in read if path])
        if key := self.agent.options.context_key:
            with self._gap_in("passages"):
                reply.contexts = passages_in(body.items(key))
        with self._gap_in("answer", "replies", *(() if reply.messages else ("calls",))):
            reply.answer = self._answer(body, reply)
        if reply.answer is None:
            self._obstacle = self.visibility.gaps[-1].reason
        if service.thread:
            try:
                self.thread = body.values(service.thread)[-1]
            except Unreadable as error:
                self._obstacle = str(error) if self.thread is None else self._obstacle
        return reply

    def _read_messages(self, body: Body, path: str, reply: Reply) -> None:
        items = body.items(path)
        if body.is_stream:  # tokens may come under the same key as the messages
            items = [item for item in items if not isinstance(item, str)] or items
        last, self._last_messages = self._last_messages, whole_messages(items)
        reply.messages = of_this_turn(self._last_messages, last, self._said)
        if any(at_path(each, "tool_calls") is not None for each in reply.messages):
            self.visibility.text_only = False
        if not (body.is_stream or isinstance(body.values(path)[0], list)):
            raise Unreadable(f"`{path}` is one message, which does not show the calls before it")
        check_shows_members(reply.messages)

    def _answer(self, body: Body, reply: Reply) -> str:
        if self.service.output:
            return body.answer(self.service.output)
        if reply.messages and (last := read_message(reply.messages[-1])).role == "assistant":
            return last.text
        if not any(isinstance(part.data, dict) for part in body.parts):
            return body.answer(WHOLE)
        keys = [key for key in ANSWER_KEYS if any(at_path(part.data, key) for part in body.parts)]
        if len(keys) == 1:
            return body.answer(keys[0])
        raise Unreadable(f"`output` has to say where the answer is in the reply; {body.outline()}")


def _as_chat(given: Given) -> list[dict[str, Any]]:
    if isinstance(given, NoMessage):
        return []
    return [{"role": "user", "content": content_of(prompt_of(given))}]


def _crash(said: str, data: Any) -> ServerError:
    """Return the agent's error. Its cause shows whether it passes on an outage of the model."""
    places = ("error.message", "error", "detail", "message", "content", WHOLE)
    detail = compact(next(filter(None, (at_path(data, place) for place in places)), ""))
    error = ServerError(said if detail in said else f"{said}: {clip(detail, 300)}")
    error.__cause__ = ServerError(detail[max(detail.find("Error code: "), 0) :])
    return error
