"""Draft the `agent` of an HTTP service from its OpenAPI description, and from one reply.

Fields are recognised by their names. That is only a guess for the user to check, and never
decides a verdict.
"""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx

from agent_evals.adapters.inspection import QUESTION_KEYS
from agent_evals.adapters.kinds.service_replies import Body, Part, Unreadable, at_path, paths_in
from agent_evals.adapters.kinds.services import ServiceAgent
from agent_evals.adapters.protocol import Options, Service
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, describe
from agent_evals.runner.planning.outline import example_of
from agent_evals.traces.schemas import Schema
from agent_evals.traces.states import ANSWER_KEYS

_THREAD = re.compile(r"(thread|session|conversation|chat)(_?id)?", re.IGNORECASE)
_HISTORY = re.compile(r"messages|\w*history", re.IGNORECASE)
_INPUT_KEYS = (*QUESTION_KEYS, "text", "content", "msg")
_OUTPUT_KEYS = (*ANSWER_KEYS, "text", "content", "message", "token", "delta")
_OPENAI_PATHS = ("choices.0.message.content", "choices.0.delta.content")
_MAX_DEPTH = 4


@dataclass
class Endpoint:
    agent: dict[str, Any]
    examples: list[str] = field(default_factory=list)  # the fields that have made-up values
    chat: str | None = None  # the path of a list of messages in which no tool call was seen


def read_description(url: str) -> tuple[str, Schema]:
    """Return the base URL and content of the nearest openapi.json, or `url` and {} if none."""
    try:
        address = httpx.URL(url)
        folders = address.path.rstrip("/").split("/")
        for size in range(len(folders), 0, -1):
            base = str(address.copy_with(path="/".join(folders[:size]), query=None)).rstrip("/")
            with suppress(ValueError):
                found = httpx.get(f"{base}/openapi.json", timeout=10).json()
                if isinstance(at_path(found, "paths"), dict):
                    return base, found
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise UsageError(f"cannot reach {url}: {describe(error)}") from None
    return url, {}


def endpoints(url: str, base: str, description: Schema) -> list[Endpoint]:
    """Return the endpoint at `url`, or if that is only the base, each that takes a user's text."""
    wanted, found = url.partition("?")[0].rstrip("/"), []
    for path, methods in description.get("paths", {}).items():
        body = at_path(methods, "post.requestBody.content.application/json.schema")
        if body and wanted in (base, (base + path).rstrip("/")):
            endpoint = Endpoint({"url": url if wanted != base else base + path})
            if _draft(endpoint, body, methods["post"], description):
                found.append(endpoint)
    return sorted(found, key=lambda each: not re.search("chat|invoke|agent", each.agent["url"]))


def _draft(endpoint: Endpoint, body: Schema, operation: Schema, root: Schema) -> bool:
    """Fill in an endpoint's request and paths, and return whether it takes a user's text."""
    agent = endpoint.agent
    for name in re.findall(r"\{(\w+)\}", agent["url"]):
        is_thread = _THREAD.fullmatch(name)
        agent["url"] = agent["url"].replace(f"{{{name}}}", "$thread" if is_thread else "example")
        endpoint.examples += [] if is_thread else [name]
    agent["request"] = _request(body, root, endpoint.examples)
    if reply := at_path(operation, "responses.200.content.application/json.schema"):
        add_paths(endpoint, Body([Part("", _skeleton(reply, root))]))
    return any(value in ("$input", "$history") for _, value in paths_in(agent["request"]))


def _resolved(schema: Schema, root: Schema) -> Schema:
    """Return what a schema refers to, or its first choice."""
    for _ in range(_MAX_DEPTH):
        choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if "$ref" in schema:
            schema = at_path(root, "components.schemas").get(schema["$ref"].split("/")[-1], {})
        elif choices:
            schema = choices[0]
    return schema


def _request(schema: Schema, root: Schema, examples: list[str], depth: int = 0) -> dict[str, Any]:
    schema = _resolved(schema, root)
    fields = {name: _resolved(each, root) for name, each in schema.get("properties", {}).items()}
    required = schema.get("required", ())
    texts = [n for n, f in fields.items() if f.get("type") == "string" and not _THREAD.fullmatch(n)]
    named = sorted((n for n in _INPUT_KEYS if n in texts), key=lambda n: n not in required)
    request: dict[str, Any] = {}
    for name, about in fields.items():
        if [name] == named[:1]:
            request[name] = "$input"
        elif _THREAD.fullmatch(name) and about.get("type") == "string":
            request[name] = "$thread"
        elif _HISTORY.fullmatch(name) and about.get("type") == "array":
            request[name] = "$history"
        elif "properties" in about and depth < _MAX_DEPTH:
            inner = _request(about, root, examples if name in required else [], depth + 1)
            if name in required or "$" in str(inner):
                request[name] = inner
        elif name in required:
            request[name] = example_of(about)
            examples.append(name)
    return request


def _skeleton(schema: Schema, root: Schema, depth: int = 0) -> Any:
    """Return a value that has every field of a schema."""
    schema = _resolved(schema, root)
    if depth > _MAX_DEPTH:
        return None
    if schema.get("type") == "array":
        return [_skeleton(schema.get("items") or {}, root, depth + 1)]
    if fields := schema.get("properties"):
        return {name: _skeleton(each, root, depth + 1) for name, each in fields.items()}
    return "text" if schema.get("type") == "string" else None


def add_paths(endpoint: Endpoint, body: Body, sent: str = "") -> None:
    """Add the paths at which a reply seems to have its answer, messages and calls."""
    found = [(part.kind, *each) for part in body.parts for each in paths_in(part.data)]
    texts = [(kind, p) for kind, p, value in found if value != sent and isinstance(value, str)]
    named = [
        each
        for key in _OUTPUT_KEYS
        for (kind, path), _ in Counter(texts).most_common()
        if path.rpartition(".")[2] == key
        for each in (path, f"{kind}:{path}")
    ]
    for path in (*_OPENAI_PATHS, *named):
        with suppress(Unreadable):
            body.answer(path)
            endpoint.agent["output"] = path
            break
    for _, path, value in found:
        key = path.rpartition(".")[2]
        if isinstance(value, list) and key == "tool_calls" and "." not in path:
            # If the reply is a single message, its `tool_calls` are not all of the run's.
            if not any(other in ("role", "type") for _, other, _ in found):
                endpoint.agent["tool_calls"] = path
        elif isinstance(value, list) and _HISTORY.fullmatch(key):
            if any(isinstance(each, dict) and "tool_calls" in each for each in value):
                endpoint.agent["messages"] = path
            else:
                endpoint.chat = path


async def probe(endpoint: Endpoint, text: str) -> str | None:
    """Send the service one message and add the paths of its reply. Return the error, if any."""
    agent = ServiceAgent(Service(**endpoint.agent), Options())
    session = await agent.open(Case(input=text))
    try:
        body, failure = await session.post(text)
    except httpx.HTTPError as error:
        return describe(error)
    finally:
        await session.close()
    if failure:
        return str(failure)
    add_paths(endpoint, body, text)
    sent = [path for path, value in paths_in(endpoint.agent["request"]) if value == "$thread"]
    for path in sent:
        with suppress(Unreadable):
            if body.values(path)[-1] != session.thread:  # the service chose its own thread id
                endpoint.agent["thread"] = path
    return None
