"""The content parts of the GenAI conventions, Vercel's AI SDK and Gemini, as standard blocks."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic.alias_generators import to_snake

from agent_evals.traces.content import MAPPING, marked_as_failed
from agent_evals.traces.hosted import unwrapped

Part = Mapping[str, Any]

_VERCEL_FAILURES = ("error-text", "error-json", "execution-denied")
_VERCEL_WAITS = (
    *"input-streaming input-available partial-call call".split(),
    *"approval-requested approval-responded output-denied".split(),
)


def blocks_of(parts: list[Any]) -> Iterator[Part]:
    """A part of any other shape comes through as it is."""
    for part in map(unwrapped, parts):
        if isinstance(part, str):
            yield {"type": "text", "text": part}
        elif not isinstance(part, MAPPING):
            yield {"type": type(part).__name__}
        elif (kind := part.get("type")) is None:
            yield _from_gemini(part)
        elif str(kind).startswith("tool-") or kind == "dynamic-tool":
            yield from _from_vercel(part)
        else:
            yield _from_gen_ai(part)


def steps_of(message: Part) -> list[Part]:
    """Vercel keeps all the model replies of one turn in a single message."""
    if not isinstance(parts := message.get("parts"), list):
        return [message]
    steps: list[list[Any]] = [[]]
    for part in parts:
        if part == {"type": "step-start"}:
            steps.append([])
        else:
            steps[-1].append(part)
    return [{**message, "parts": step} for step in steps if step] or [message]


def _result(call_id: Any, content: Any, failed: Any, name: Any = None) -> Part:
    fields = {"tool_use_id": call_id, "name": name, "content": content, "is_error": bool(failed)}
    return {"type": "tool_result", **fields}


def _from_gen_ai(part: Part) -> Part:
    kind = part["type"]
    if kind == "text" and "text" not in part and "content" in part:
        return {**part, "text": part["content"]}
    if kind == "tool_call" and isinstance(inner := part.get(kind), MAPPING):  # Azure's
        return {**inner, "type": kind}
    if kind == "tool_call" and "tool_call_id" in part:
        return {"id": part["tool_call_id"]} | {k: v for k, v in part.items() if k != "tool_call_id"}
    if kind == "tool_call_response":
        result = part.get("response", part.get("result"))
        return _result(part.get("id"), result, marked_as_failed(part))
    if kind == "server_tool_call" and isinstance(details := part.get(kind), MAPPING):
        args = {key: value for key, value in details.items() if key != "type"}
        return {**part, "args": args.get("arguments", args)}
    if kind == "server_tool_call_response":
        status = "error" if marked_as_failed(part.get(kind)) else "success"
        fields = {"tool_call_id": part.get("id"), "output": part.get(kind), "status": status}
        return {"type": "server_tool_result", **fields}
    return part


def _from_gemini(part: Part) -> Part:
    fields = {to_snake(str(key)): value for key, value in part.items() if value is not None}
    if isinstance(call := fields.get("function_call"), MAPPING):
        return {**call, "type": "tool_call"}
    if isinstance(answer := fields.get("function_response"), MAPPING):
        result = answer.get("response")
        return _result(answer.get("id"), result, marked_as_failed(result), answer.get("name"))
    if isinstance(code := fields.get("executable_code"), MAPPING):
        return {"type": "tool_call", "name": "code_execution", "args": code}
    if isinstance(ran := fields.get("code_execution_result"), MAPPING):
        failed = ran.get("outcome") != "OUTCOME_OK"
        return _result(None, ran.get("output"), failed, "code_execution")
    if "text" in fields:
        return {**part, "type": "reasoning" if fields.get("thought") else "text"}
    if fields.keys() & {"inline_data", "file_data"}:
        return {"type": "file", "file": fields.get("inline_data") or fields.get("file_data")}
    for kind in ("image", "video", "document"):  # Bedrock's
        if isinstance(file := fields.get(kind), MAPPING) and "source" in file:
            family = "application" if kind == "document" else kind
            return {**file, "type": kind, "mime_type": f"{family}/{file.get('format')}"}
    says_nothing = fields and fields.keys() <= {"thought_signature", "cache_point"}
    return {"type": "reasoning"} if says_nothing else part


def _from_vercel(part: Part) -> Iterator[Part]:
    """A UI message holds a call and its result in one part; a model message has a part for each."""
    kind, state = part["type"], part.get("state")
    if kind == "tool-invocation" and isinstance(inner := part.get("toolInvocation"), MAPPING):
        part, state = inner, inner.get("state")
    elif not part.keys() & {"toolName", "state"} and kind != "tool-result":
        yield part
        return
    call_id = part.get("toolCallId")
    name = part.get("toolName", kind.removeprefix("tool-") if kind.startswith("tool-") else None)
    output = part.get("output", part.get("result"))
    if kind == "tool-result" and not state:
        is_typed = isinstance(output, MAPPING) and "type" in output and "output" in part
        failed = marked_as_failed(part) or (is_typed and output["type"] in _VERCEL_FAILURES)
        yield _result(call_id, output.get("value") if is_typed else output, failed, name)
        return
    request = {k: v for k, v in part.items() if k not in ("output", "result", "approval")}
    request |= {"type": "tool_call", "id": call_id, "name": name}
    if kind == "tool-invocation" and "toolName" not in part:
        request["name"] = None
    if "rawInput" in part:  # arguments that did not fit the tool
        request["args"] = part["rawInput"]
    if state in ("approval-requested", "output-denied"):
        request["status"] = "not_run"
    yield request
    if state == "output-error" or part.get("errorText"):
        yield _result(call_id, part.get("errorText"), True, name)
    elif state in ("output-available", "result"):
        yield _result(call_id, output, False, name)
    elif state and state not in _VERCEL_WAITS:
        yield {"type": f"tool in the state {state}"}
