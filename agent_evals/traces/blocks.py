"""Read content blocks: providers' own tools, and the parts of Gemini, Vercel and OpenTelemetry."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic.alias_generators import to_snake

from agent_evals.core.trace import ToolCall
from agent_evals.core.values import MAPPING
from agent_evals.traces.content import (
    ToolResult,
    marked_as_failed,
    read_call,
    result_text,
)

Block = Mapping[str, Any]

# Responses items that hold their own outcome: the keys of their arguments, and that of the result.
_RUN_BY_OPENAI = {
    "web_search_call": (("action",), "results"),
    "file_search_call": (("queries",), "results"),
    "code_interpreter_call": (("code",), "outputs"),
    "image_generation_call": (("revised_prompt",), ""),  # its result is a whole picture
}
# Here `completed` says only that the request is complete; the outcome is an item of its own.
_ANSWERED_LATER = {
    "computer_call": ("action", "actions"),
    "shell_call": ("action",),
    "local_shell_call": ("action",),
    "apply_patch_call": ("operation",),
    "tool_search_call": ("arguments",),
    "clock_call": (),
}
_NAMED = {
    "server_tool_call",
    "server_tool_call_chunk",
    "server_tool_use",
    "mcp_tool_use",
    "mcp_call",
    "mcp_approval_request",
}
HOSTED_CALLS = {*_RUN_BY_OPENAI, *_ANSWERED_LATER, *_NAMED}


def unwrapped(block: Any) -> Any:
    """Return a block without the wrapper that LangChain gives one with no standard form."""
    is_wrapped = isinstance(block, MAPPING) and block.get("type") == "non_standard"
    return block["value"] if is_wrapped and isinstance(block.get("value"), MAPPING) else block


def is_hosted_result(kind: str) -> bool:
    """Return whether a block of this type is the result of a provider's own tool."""
    return kind.endswith(("_tool_result", "_call_output")) or kind == "tool_search_output"


def server_calls(blocks: list[Any]) -> Iterator[ToolCall]:
    """Yield the calls of the provider's own and MCP tools, with their outcomes.

    One that waits for approval is `not_run`. The call that follows an approval has the same id.
    """
    blocks = [block for block in map(unwrapped, blocks) if isinstance(block, MAPPING)]
    results = {_answered(b): b for b in blocks if is_hosted_result(str(b.get("type")))}
    approved = {_detail(block, "approval_request_id") for block in blocks} - {None}
    for block in blocks:
        if block.get("id") in approved or not (call := _request(block)):
            continue
        if call.id and (answer := results.get(call.id)):
            _settle(call, answer)
        if call.name == "code_interpreter" and str(call.id).startswith("srvtoolu_"):
            call.name = "code_execution"  # LangChain gives Anthropic's tool the name of OpenAI's
        call.id = _detail(block, "approval_request_id") or call.id
        yield call


def late_results(blocks: list[Block]) -> list[ToolResult]:
    """Return the results whose calls stand in an earlier message."""
    answers = [block for block in blocks if is_hosted_result(str(block.get("type")))]
    asked = [block for block in blocks if block.get("type") in HOSTED_CALLS]
    here = {block.get("call_id") or block.get("id") for block in asked} - {None}
    return [_result(answer) for answer in answers if _answered(answer) not in here]


def _detail(block: Block, key: str) -> Any:
    """Return a key of a block, or of the `extras` where LangChain keeps a provider's own."""
    return block.get(key) or (block.get("extras") or {}).get(key)


def _answered(result: Block) -> Any:
    return next(filter(None, map(result.get, ("tool_call_id", "tool_use_id", "call_id", "id"))), "")


def _request(block: Block) -> ToolCall | None:
    kind = str(block.get("type"))
    if kind in _NAMED:
        return _named(block)
    if kind == "image" and (str(block.get("id")).startswith("ig_") or _detail(block, "status")):
        # This is all that LangChain's standard form keeps of the call.
        block, kind = {**block, **(block.get("extras") or {})}, "image_generation_call"
    if kind not in HOSTED_CALLS:
        return None
    keys, result_key = _RUN_BY_OPENAI.get(kind) or (_ANSWERED_LATER[kind], None)
    args: dict[str, Any] = {}
    for key in filter(block.get, keys):
        args |= block[key] if isinstance(block[key], MAPPING) else {key: block[key]}
    sources = args.pop("sources", None)
    call_id = block.get("call_id") or block.get("id")
    call = read_call({"name": kind.removesuffix("_call"), "args": args, "id": call_id})
    if result_key is not None and block.get("status", "completed") in ("completed", "failed"):
        found = {"sources": sources} if sources else block.get(result_key)
        _settle(call, {"status": block.get("status"), "output": found})
    return call


def _named(block: Block) -> ToolCall | None:
    if block["type"] == "server_tool_call" and block.get("name") == "mcp_list_tools":
        return None
    # LangChain names every MCP call `remote_mcp`, and streams leave the arguments as text.
    name = _detail(block, "tool_name") or block.get("name")
    args = block.get("args") or block.get("input") or block.get("partial_json")
    call = read_call(
        {"name": name, "args": args or _detail(block, "arguments"), "id": block.get("id")}
    )
    if block["type"] == "mcp_approval_request":
        call.status = "not_run"
    elif block["type"] == "mcp_call":
        is_done = block.get("output") is not None or block.get("status") == "completed"
        if is_done or marked_as_failed(block):
            _settle(call, block)
    return call


def _settle(call: ToolCall, answer: Block) -> None:
    result = _result(answer)
    if result.is_error or _detail(answer, "status") in (None, "success", "completed"):
        call.status, call.result = "error" if result.is_error else "ok", result.text


def _result(answer: Block) -> ToolResult:
    output = answer.get("output", answer.get("content"))
    failed = marked_as_failed(answer) or marked_as_failed(answer.get("extras"))
    failed = failed or (isinstance(output, MAPPING) and "error_code" in output)
    return ToolResult(
        _answered(answer) or None, None, result_text(output or _detail(answer, "error")), failed
    )


_VERCEL_FAILURES = ("error-text", "error-json", "execution-denied")
_VERCEL_WAITS = (
    *"input-streaming input-available partial-call call".split(),
    *"approval-requested approval-responded output-denied".split(),
)


def blocks_of(parts: list[Any]) -> Iterator[Block]:
    """Yield parts as standard blocks. A part of an unknown shape comes through as it is."""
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


def split_replies(message: Block) -> list[Block]:
    """Return a message for each model reply, as Vercel keeps those of a turn in one message."""
    if not isinstance(parts := message.get("parts"), list):
        return [message]
    steps: list[list[Any]] = [[]]
    for part in parts:
        if part == {"type": "step-start"}:
            steps.append([])
        else:
            steps[-1].append(part)
    return [{**message, "parts": step} for step in steps if step] or [message]


def _result_block(call_id: Any, content: Any, failed: Any, name: Any = None) -> Block:
    fields = {"tool_use_id": call_id, "name": name, "content": content, "is_error": bool(failed)}
    return {"type": "tool_result", **fields}


def _from_gen_ai(part: Block) -> Block:
    kind = part["type"]
    if kind == "text" and "text" not in part and "content" in part:
        return {**part, "text": part["content"]}
    if kind == "tool_call" and isinstance(inner := part.get(kind), MAPPING):  # Azure's
        return {**inner, "type": kind}
    if kind == "tool_call" and "tool_call_id" in part:
        return {"id": part["tool_call_id"]} | {k: v for k, v in part.items() if k != "tool_call_id"}
    if kind == "tool_call_response":
        result = part.get("response", part.get("result"))
        return _result_block(part.get("id"), result, marked_as_failed(part))
    if kind == "server_tool_call" and isinstance(details := part.get(kind), MAPPING):
        args = {key: value for key, value in details.items() if key != "type"}
        return {**part, "args": args.get("arguments", args)}
    if kind == "server_tool_call_response":
        status = "error" if marked_as_failed(part.get(kind)) else "success"
        fields = {"tool_call_id": part.get("id"), "output": part.get(kind), "status": status}
        return {"type": "server_tool_result", **fields}
    return part


def _from_gemini(part: Block) -> Block:
    fields = {to_snake(str(key)): value for key, value in part.items() if value is not None}
    if isinstance(call := fields.get("function_call"), MAPPING):
        return {**call, "type": "tool_call"}
    if isinstance(answer := fields.get("function_response"), MAPPING):
        result = answer.get("response")
        return _result_block(answer.get("id"), result, marked_as_failed(result), answer.get("name"))
    if isinstance(code := fields.get("executable_code"), MAPPING):
        return {"type": "tool_call", "name": "code_execution", "args": code}
    if isinstance(ran := fields.get("code_execution_result"), MAPPING):
        failed = ran.get("outcome") != "OUTCOME_OK"
        return _result_block(None, ran.get("output"), failed, "code_execution")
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


def _from_vercel(part: Block) -> Iterator[Block]:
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
        yield _result_block(call_id, output.get("value") if is_typed else output, failed, name)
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
        yield _result_block(call_id, part.get("errorText"), True, name)
    elif state in ("output-available", "result"):
        yield _result_block(call_id, output, False, name)
    elif state and state not in _VERCEL_WAITS:
        yield {"type": f"tool in the state {state}"}
