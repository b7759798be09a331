"""Where each tracing library puts a span's kind, input, output, tools, tokens and passages."""

import json
import re
from typing import Any, Literal

from agent_evals.core.case import passage_text
from agent_evals.core.gaps import Parts
from agent_evals.core.usage import Tokens, read_tokens
from agent_evals.core.values import clip
from agent_evals.traces.content import ToolResult, decoded, read_result, result_text
from agent_evals.traces.events import ToolEvent
from agent_evals.traces.handoffs import routes_in
from agent_evals.traces.otel.spans import OtelSpan, loaded

Kind = Literal["model", "tool", "retriever", "step", "aside", "other"]
Side = Literal["input", "output"]

# In our own export, the span of a member has its fields, and that of a handoff says so.
MEMBER_KEY, HANDOFF_KEY = "agent_evals.member", "agent_evals.handoff"

# A library's own key comes first: LangSmith calls a retriever's operation `embeddings`.
_KIND_KEYS = (
    "openinference.span.kind",
    "langsmith.span.kind",
    "langfuse.observation.type",
    "mlflow.spanType",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
)
_KIND_NAMES: dict[Kind, str] = {
    "model": "llm chat chat_model generation completion text_completion generate_content call_llm",
    "tool": "tool execute_tool",
    "retriever": "retriever retrieval vector_db_retrieve",
    "step": "chain agent workflow task span event unknown invoke_agent invoke_workflow "
    "execute_task prompt parser memory",
    "aside": "embedding embeddings reranker rerank create_agent evaluator guardrail goto",
}
_KINDS = {name: kind for kind, names in _KIND_NAMES.items() for name in names.split()}
_PAYLOADS = {
    "input": "gen_ai.tool.call.arguments gen_ai.tool.args gcp.vertex.agent.tool_call_args "
    "input.value traceloop.entity.input langfuse.observation.input mlflow.spanInputs "
    "gen_ai.prompt gcp.vertex.agent.llm_request".split(),
    "output": "gen_ai.tool.call.result gcp.vertex.agent.tool_response gen_ai.output output.value "
    "traceloop.entity.output langfuse.observation.output mlflow.spanOutputs gen_ai.completion "
    "gen_ai.retrieval.documents gcp.vertex.agent.llm_response".split(),
}
_ALWAYS_JSON = re.compile(r"mlflow\.|gcp\.|gen_ai\.(input|output)\.messages")
_STARTS_AS_JSON = re.compile(r'\[*\s*\{\s*("|$)|\[+\s*"')
_WITHHELD = re.compile(r"__REDACTED__|^<truncated due to|\[truncated\]$", re.IGNORECASE)
_TOOL_NAME_KEYS = ("tool.name", "gen_ai.tool.name")
_CALL_ID_KEYS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "tool_call_id")
_MODEL_KEYS = (
    "llm.model_name",
    "gen_ai.response.model",
    "gen_ai.request.model",
    "langfuse.observation.model.name",
    "mlflow.llm.model",
)
_REPLY_KEYS = ("llm.output_messages.", "gen_ai.completion.", "gen_ai.output.messages")
_AGENT_KEY = re.compile(
    r"^(ai|retrieval|mlflow|langfuse\.observation|traceloop\.entity|(in|out)put\.value)\b"
    r"|^gen_ai\.(input|output|usage)|(^|[._])(tools?|llm|prompt|completion|function_call)([._]|$)"
)
_TOOL_SPAN_NAME = re.compile(r"^(execute_tool|tools/call|running tool)\b|\.tool$")
_USAGE_KEYS = ("mlflow.chat.tokenUsage", "langfuse.observation.usage_details")
_TOKEN_KEYS = {
    "input": "llm.token_count.prompt gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens "
    "input_tokens",
    "output": "llm.token_count.completion gen_ai.usage.output_tokens "
    "gen_ai.usage.completion_tokens output_tokens",
    "cache_read": "llm.token_count.prompt_details.cache_read gen_ai.usage.cache_read.input_tokens "
    "gen_ai.usage.cache_read_input_tokens cache_read_input_tokens input_cache_read "
    "input_cached_tokens",
    "cache_creation": "llm.token_count.prompt_details.cache_write "
    "gen_ai.usage.cache_creation.input_tokens gen_ai.usage.cache_creation_input_tokens "
    "cache_creation_input_tokens input_cache_creation",
}


def kind_of(span: OtelSpan) -> Kind:
    """Return a span's kind. `other` is no work of an agent, such as a web server's span."""
    stated = attribute(span, *_KIND_KEYS)
    if kind := _KINDS.get(str(stated).lower()):
        has_reply = any(key.startswith(_REPLY_KEYS[:2]) for key in span.attributes)
        return "model" if kind == "step" and has_reply else kind
    if stated is not None:
        span.note_gap(f"{span} is of the unknown kind {clip(str(stated), 40)!r}")
    if span.first(*_TOOL_NAME_KEYS):
        return "tool"
    names = [*span.attributes, *(event.name for event in span.events)]
    if span.first(*_MODEL_KEYS) or any(
        n.startswith((*_REPLY_KEYS, "gen_ai.choice")) for n in names
    ):
        return "model"
    if stated is not None:
        return "step"
    if key := next(filter(_AGENT_KEY.search, names), None):
        span.note_gap(f"{span} follows no known convention: {clip(key, 60)!r} was not read")
    elif _TOOL_SPAN_NAME.search(span.name):
        span.note_gap(f"{span} is named like a tool's, but has none of its attributes")
    else:
        return "other"
    return "step"


def attribute(span: OtelSpan, *keys: str, hides: Parts = (), tool: str | None = None) -> Any:
    """Return the first of these that the span has, decoded.

    One that is cut or withheld leaves a gap, at the place that `hides` and `tool` give.
    """
    key = next((key for key in keys if span.attributes.get(key) is not None), None)
    return key and decode(span, key, span.attributes[key], hides, tool)


def decode(span: OtelSpan, key: str, text: Any, hides: Parts = (), tool: str | None = None) -> Any:
    """Decode an attribute of a span or of its events. Cut JSON gives None, and leaves a gap."""
    if not isinstance(text, str):
        return text
    if _WITHHELD.search(text):
        span.note_gap(f"{key} of {span} was withheld or cut", *hides, tool=tool)
    is_json = _ALWAYS_JSON.match(key) and key != "mlflow.spanType"
    if not (is_json or text[:1] in ("[", "{", '"')):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        goes_on = getattr(error, "msg", "") == "Extra data"
        if is_json or (_STARTS_AS_JSON.match(text) and not goes_on):
            reason = f"{key} of {span} is not whole JSON, so it may have been cut"
            span.note_gap(reason, *hides, tool=tool)
            return None
    return text


def payload(span: OtelSpan, side: Side, hides: Parts = (), tool: str | None = None) -> Any:
    """Return what went in or came out without the library's wrapping, or None if not recorded."""
    value = attribute(span, *_PAYLOADS[side], hides=hides, tool=tool)
    if not isinstance(value, dict):
        return value
    is_decorated = span.first("traceloop.entity.input", "langfuse.observation.input")
    if side == "input" and is_decorated and value.keys() == {"args", "kwargs"}:
        given = [*value["args"], *filter(None, [value["kwargs"]])]
        return given[0] if len(given) == 1 else given or {}
    if span.first("traceloop.span.kind") and not value.keys().isdisjoint({"args", "kwargs"}):
        wrapped = ("inputs", "input_str") if side == "input" else ("outputs", "output")
        if side == "input" or not value.keys().isdisjoint(wrapped):
            return next((loaded(value[key]) for key in wrapped if value.get(key) is not None), None)
    if span.first("langsmith.span.kind") and value.keys() == {"output"}:
        return value["output"]
    return value


def tool_event(span: OtelSpan, output_holds: Parts) -> ToolEvent:
    """Return a tool's span as an event. `output_holds` are the parts that a cut output hides."""
    name = attribute(span, *_TOOL_NAME_KEYS, "traceloop.entity.name", hides=("calls",))
    name = str(name or span.name.removeprefix("execute_tool ").removesuffix(".tool"))
    if not name:
        span.note_gap("a tool's span has no name", "calls")
    args = payload(span, "input", ("arguments",), name)
    output = payload(span, "output", output_holds, name)
    if isinstance(args, str) and args.startswith("{"):
        args = decoded(args)
    call_id = attribute(span, *_CALL_ID_KEYS, hides=("calls",), tool=name)
    result = _tool_message(output) or ToolResult(None, name, _as_written(span, output))
    if isinstance(given := loaded(span.first("traceloop.entity.input")), dict):
        call_id = call_id or (given.get("kwargs") or {}).get("tool_call_id")
    from_mcp = isinstance(output, dict) and output.get("isError")
    raised = output is None and any(event.name == "exception" for event in span.events)
    failed = result.is_error or from_mcp or raised or span.error is not None
    return ToolEvent(
        start=span.start,
        end=span.end,
        name=name,
        call_id=result.call_id or (str(call_id) if call_id not in (None, "null") else None),
        args=args,
        status="not_run" if span.paused else "error" if failed else "ok",
        result=span.error if span.error and not output else result.text,
        artifact=result.artifact,
        routes=routes_in(output),
        handoff=span.first(HANDOFF_KEY) is True,
    )


def _as_written(span: OtelSpan, output: Any) -> str:
    """Return a tool's output as text. Its own JSON keeps its spacing."""
    text = span.first(*_PAYLOADS["output"])
    is_data = isinstance(output, dict | list) and isinstance(text, str)
    return str(text) if is_data and loaded(text) == output else result_text(output)


def _tool_message(output: Any) -> ToolResult | None:
    """Return the result in a ToolMessage, which is what LangChain's tools return."""
    if not isinstance(output, dict):
        return None
    fields = output.get("kwargs") or output.get("data") or output
    return read_result(fields) if isinstance(fields, dict) and "tool_call_id" in fields else None


def tools_on_offer(span: OtelSpan) -> list[Any]:
    tools = [loaded(item.get("tool.json_schema")) for item in span.listed("llm.tools")]
    tools += [
        {"name": item.get("name"), "parameters": loaded(item.get("parameters"))}
        for item in span.listed("llm.request.functions")
    ]
    listed = attribute(span, "gen_ai.tool.definitions", "mlflow.chat.tools", hides=("arguments",))
    given = loaded(span.first("langfuse.observation.input"))
    if isinstance(given, list):
        tools += [message["content"] for message in given if is_tool_definition(message)]
    return [*tools, *listed] if isinstance(listed, list) else tools


def is_tool_definition(message: Any) -> bool:
    """Return whether it is a tool on offer, which Langfuse lists among a prompt's messages."""
    is_bare = isinstance(message, dict) and message.keys() == {"role", "content"}
    return is_bare and message["role"] == "tool" and isinstance(message["content"], dict)


def model_of(span: OtelSpan) -> str | None:
    name = attribute(span, *_MODEL_KEYS, hides=("usage",))
    return None if name is None else str(name)


def tokens_of(span: OtelSpan) -> Tokens | None:
    """Return a span's token counts. In each convention, the input includes cached tokens."""
    given = attribute(span, *_USAGE_KEYS, hides=("usage",))
    given = given if isinstance(given, dict) else {}
    if "input" in given:  # Langfuse takes each detail, such as `input_cache_read`, out of the count
        given = given | {
            f"{side}_tokens": sum(count for key, count in given.items() if key.startswith(side))
            for side in ("input", "output")
        }
    known = given | span.attributes
    counts = {
        name: next((known[key] for key in keys.split() if key in known), None)
        for name, keys in _TOKEN_KEYS.items()
    }
    totals = {"input_tokens": counts.pop("input"), "output_tokens": counts.pop("output")}
    try:
        return read_tokens(totals | {"input_token_details": counts}) or read_tokens(given)
    except ValueError:
        span.note_gap(f"the token counts of {span} were not understood", "usage")
        return None


def passages(span: OtelSpan) -> list[str] | None:
    """Return what a retriever found, or None if the text of any of it was not recorded."""
    found = payload(span, "output", ("passages",))
    if listed := span.listed("retrieval.documents"):
        found = [item.get("document.content") for item in listed]
    elif found is None and (span.error or span.first("openinference.span.kind")):
        return []
    if isinstance(found, dict):
        found = found.get("documents")
    if not isinstance(found, list):
        return None
    texts = [passage_text(item) for item in found]
    is_read = all(isinstance(text, str) and not _WITHHELD.search(text) for text in texts)
    return texts if is_read else None
