"""Three providers' APIs on the loopback server, and tool loops that use their real clients."""

import asyncio
import json
import ssl
from functools import cache
from uuid import uuid4

import openai
import pytest

from model_server import Http, completion, tool_request

APIS = ("chat", "responses", "anthropic")
MODELS = {"chat": "gpt-4o-mini", "responses": "gpt-4o-mini", "anthropic": "claude-haiku-4-5"}
SYSTEM = "You are a clerk."
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
_FUNCTION = {"name": "refund", "description": "Refund an order.", "parameters": SCHEMA}
_STRICT = {"strict": True}  # `parse` wants it
TOOLS = {
    "chat": [{"type": "function", "function": _FUNCTION | _STRICT}],
    "responses": [{"type": "function", **_FUNCTION, **_STRICT}],
    "anthropic": [{"name": "refund", "description": "Refund an order.", "input_schema": SCHEMA}],
}


def events(*each):
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in each)
    return Http(body=body.encode(), headers={"Content-Type": "text/event-stream"})


def chat_reply(request, text, order):
    reply = tool_request("refund", {"order": order}, f"call_{uuid4().hex}")
    reply = completion(text) if text else reply
    reply.body["model"] = request["model"]
    return reply


def responses_reply(request, text, order):
    arguments, at = json.dumps({"order": order}), {"output_index": 0, "item_id": "item_1"}
    if text:
        part, at = (
            {"type": "output_text", "text": text, "annotations": []},
            at | {"content_index": 0},
        )
        item, empty = {"type": "message", "role": "assistant", "content": [part]}, {"content": []}
        middle = [{"type": "response.content_part.added", **at, "part": part | {"text": ""}}]
        kind, pieces = "output_text", (text[:2], text[2:])
    else:
        item = {"type": "function_call", "call_id": f"call_{uuid4().hex}", "name": "refund"}
        item, empty, middle = item | {"arguments": arguments}, {"arguments": ""}, []
        kind, pieces = "function_call_arguments", (arguments[:5], arguments[5:])
    item |= {"id": "item_1", "status": "completed"}
    body = {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": 1, "output": [item]}
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    body |= {"model": request["model"], "status": "completed", "usage": usage}
    if not request.get("stream"):
        return Http(body=body)
    begun = body | {"output": [], "status": "in_progress", "usage": None}
    return events(
        {"type": "response.created", "response": begun},
        {"type": "response.output_item.added", "output_index": 0, "item": item | empty},
        *middle,
        *({"type": f"response.{kind}.delta", **at, "delta": piece} for piece in pieces),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": body},
    )


def anthropic_reply(request, text, order, signature="signed"):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": signature}
    call = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": "refund", "input": {}}
    block = {"type": "text", "text": text} if text else call | {"input": {"order": order}}
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 20}
    body = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "usage": usage}
    body["model"], ending = request["model"], {"stop_reason": "end_turn" if text else "tool_use"}
    if not request.get("stream"):
        return Http(body=body | ending | {"content": [thought, block]})

    def streamed(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for kind, key, piece in deltas:
            delta = {"type": f"{kind}_delta", key: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}

    whole = text or json.dumps(block["input"])
    names = ("text", "text") if text else ("input_json", "partial_json")
    thinking = ("thinking", "thinking", "Hm."), ("signature", "signature", signature)
    begun = body | {"content": [], "usage": usage | {"output_tokens": 1}}
    start = block | {"text": ""} if text else call
    return events(
        {"type": "message_start", "message": begun},
        *streamed(0, thought | {"thinking": "", "signature": ""}, *thinking),
        *streamed(1, start, (*names, whole[:2]), (*names, whole[2:])),
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    )


def api_of(request):
    return "responses" if "input" in request else "anthropic" if "max_tokens" in request else "chat"


def clerk(request, **more):
    """A model that asks for a refund of A1, and says "Done." when that has a result."""
    api = api_of(request)
    said = request.get("input") or request["messages"]
    latest = json.dumps(said if isinstance(said, str) else said[-2:])
    is_done = "refunded A1" in latest or not request.get("tools")
    reply = {"chat": chat_reply, "responses": responses_reply, "anthropic": anthropic_reply}[api]
    return reply(request, "Done." if is_done else "", "A1", **more)


@cache
def _no_certificates():
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them takes longer than a test


def client_of(api, url, is_async=False, **options):
    sdk = pytest.importorskip("anthropic") if api == "anthropic" else openai
    prefix = "Async" if is_async else ""
    kind = getattr(sdk, prefix + ("Anthropic" if api == "anthropic" else "OpenAI"))
    http = getattr(sdk, f"Default{prefix}HttpxClient")(verify=_no_certificates())
    return kind(base_url=url, api_key="none", http_client=http, **{"max_retries": 0} | options)


def resource_of(api, client):
    if api == "chat":
        return client.chat.completions
    return client.responses if api == "responses" else client.messages


def request_of(api, chat, tools=True):
    request = {"model": MODELS[api]} | ({"tools": TOOLS[api]} if tools else {})
    if api == "chat":
        return request | {"messages": [{"role": "system", "content": SYSTEM}, *chat]}
    if api == "responses":
        return request | {"instructions": SYSTEM, "input": list(chat)}
    return request | {"system": SYSTEM, "messages": list(chat), "max_tokens": 99}


def _final(api):
    return f"get_final_{ {'chat': 'completion', 'responses': 'response'}.get(api, 'message') }"


def ask(api, way, url, request, **options):
    """Return the client's object for the whole reply."""
    if way.startswith("async"):
        return asyncio.run(_ask_async(api, way, url, request, options))
    with client_of(api, url, **options) as client:
        resource = resource_of(api, client)
        if way == "raw":
            return resource.with_raw_response.create(**request).parse()
        if way == "raw stream":
            with resource.with_streaming_response.create(**request) as response:
                return response.parse()
        if way == "stream":
            with resource.stream(**request) as stream:
                return getattr(stream, _final(api))()
        return getattr(resource, way)(**request)


async def _ask_async(api, way, url, request, options):
    async with client_of(api, url, is_async=True, **options) as client:
        if way == "async":
            return await resource_of(api, client).create(**request)
        async with resource_of(api, client).stream(**request) as stream:
            return await getattr(stream, _final(api))()


def go_on(api, reply, chat, run):
    """Add a reply and its calls' results to the chat. Return its text if it has no calls."""
    if api == "chat":
        said = reply.choices[0].message
        chat.append(said.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True))
        for call in said.tool_calls or ():
            result = run(**json.loads(call.function.arguments))
            chat.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return None if said.tool_calls else said.content
    if api == "responses":
        chat += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        for call in (item for item in reply.output if item.type == "function_call"):
            result = run(**json.loads(call.arguments))
            chat.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return reply.output_text or None
    chat.append({"role": "assistant", "content": reply.content})
    if (last := reply.content[-1]).type == "text":
        return last.text
    result = {"type": "tool_result", "tool_use_id": last.id, "content": run(**last.input)}
    chat.append({"role": "user", "content": [result]})
    return None


def loop(api, url, way="create", run=lambda order: f"refunded {order}", chat=None, **options):
    """An agent function that calls the client until a reply asks for no tool."""
    pytest.importorskip("anthropic" if api == "anthropic" else "openai")

    def agent(text):
        said = [] if chat is None else chat
        said.append({"role": "user", "content": text})
        while True:
            reply = ask(api, way, url, request_of(api, said), **options)
            if answer := go_on(api, reply, said, run):
                return answer

    return agent


def langchain_model(api, url, **options):
    options = {"model": MODELS[api], "base_url": url, "api_key": "none", "max_retries": 0} | options
    if api == "anthropic":
        return pytest.importorskip("langchain_anthropic").ChatAnthropic(max_tokens=99, **options)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(use_responses_api=api == "responses", **options)
