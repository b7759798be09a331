"""What a span means in the OpenInference and gen_ai conventions, as OpenAI-style data."""

from typing import Any

from agent_evals.adapters.messages import text_of
from agent_evals.adapters.otel.spans import Span, indexed, loaded
from agent_evals.core.values import compact

Said = dict[str, Any]  # role, content, tool_calls, tool_call_id


def kind(span: Span) -> Any:
    return span.first("openinference.span.kind", "gen_ai.operation.name")


def is_tool(span: Span) -> bool:
    return kind(span) in ("TOOL", "execute_tool")


def is_agents(span: Span) -> bool:
    """Whether it is the work of an agent, and not of the server around it or of indexing."""
    is_setup = kind(span) in ("EMBEDDING", "embeddings", "create_agent")
    return not is_setup and bool(kind(span) or span.first("gen_ai.request.model"))


def execution(span: Span) -> dict[str, Any]:
    args = span.first(
        "gen_ai.tool.call.arguments",
        "gen_ai.tool.args",
        "gcp.vertex.agent.tool_call_args",
        "input.value",
    )
    result = span.first(
        "gen_ai.tool.call.result", "gen_ai.output", "gcp.vertex.agent.tool_response", "output.value"
    )
    failed, message = bool(span.error or span.first("error.type")), loaded(result)
    call_id = span.first("gen_ai.tool.call.id", "tool_call.id", "tool.id")
    if isinstance(message, dict) and message.get("type") == "tool":  # LangChain's ToolMessage
        message = message.get("data", message)
        result, call_id = message.get("content"), message.get("tool_call_id")
        failed = failed or message.get("status") == "error"
    args = loaded(args or {})
    return {
        "id": call_id,
        "name": span.first("tool.name", "gen_ai.tool.name")
        or span.name.removeprefix("execute_tool "),
        "args": args if isinstance(args, dict) else {"input": args},
        "result": compact(span.error or "" if result is None else result),
        "failed": failed,
    }


def messages(span: Span, side: str) -> list[Said]:
    """`side` is `input` or `output`."""
    older = "gen_ai.prompt" if side == "input" else "gen_ai.completion"
    if flat := span.listed(f"llm.{side}_messages") or span.listed(older):
        return [_from_flat(item) for item in flat]
    if isinstance(given := loaded(span.first(f"gen_ai.{side}.messages")), list):
        return [said for item in given for said in _from_parts(item)]
    if side == "input" or is_tool(span) or (output := span.first("gen_ai.output")) is None:
        return []
    items = loaded(output) if isinstance(loaded(output), list) else []
    asked = [item for item in items if isinstance(item, dict) and "tool.name" in item]
    calls = [{"id": None, "name": c["tool.name"], "args": c.get("tool.args")} for c in asked]
    return [{"role": "assistant", "content": "" if calls else compact(output), "tool_calls": calls}]


def _from_flat(item: dict[str, Any]) -> Said:
    fields = {key.removeprefix("message."): value for key, value in item.items()}
    blocks = (block.get("message_content.text", "") for block in indexed(fields, "contents"))
    calls = [
        {key.rpartition(".")[2]: value for key, value in call.items()}
        for call in indexed(fields, "tool_calls")
    ]
    return {
        "role": fields.get("role", "assistant"),
        "content": fields.get("content") or "".join(blocks),
        "tool_call_id": fields.get("tool_call_id"),
        "tool_calls": [
            {"id": c.get("id"), "name": c.get("name"), "args": c.get("arguments")} for c in calls
        ],
    }


def _from_parts(item: dict[str, Any]) -> list[Said]:
    parts = item.get("parts") or []
    text = "".join(part.get("content", "") for part in parts if part.get("type") == "text")
    asked = [part for part in parts if part.get("type") == "tool_call"]
    asked += [
        {"id": call.get("id"), **call.get("function", call)}
        for call in item.get("tool_calls") or ()
    ]
    calls = [{"id": c.get("id"), "name": c.get("name"), "args": c.get("arguments")} for c in asked]
    results = [
        {
            "role": "tool",
            "tool_call_id": p.get("id"),
            "content": compact(p.get("response", p.get("result"))),
        }
        for p in parts
        if p.get("type") == "tool_call_response"
    ]
    said = {"role": item.get("role", "assistant"), "content": text or text_of(item.get("content"))}
    return results or [{**said, "tool_calls": calls, "tool_call_id": item.get("tool_call_id")}]


def tools_on_offer(span: Span) -> list[Any]:
    tools = [loaded(item.get("tool.json_schema")) for item in span.listed("llm.tools")]
    tools += [
        {"name": item.get("name"), "parameters": loaded(item.get("parameters"))}
        for item in span.listed("llm.request.functions")
    ]
    return [*tools, *(loaded(span.first("gen_ai.tool.definitions")) or ())]


def usage(span: Span) -> dict[str, Any]:
    given = span.first(
        "llm.token_count.prompt", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"
    )
    made = span.first(
        "llm.token_count.completion", "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"
    )
    model = span.first("llm.model_name", "gen_ai.response.model", "gen_ai.request.model")
    counts = {"input_tokens": int(given or 0), "output_tokens": int(made or 0)}
    return {} if given is None else {"usage": counts, "model": model}


def passages(span: Span) -> list[str] | None:
    if span.first("openinference.span.kind") != "RETRIEVER":
        return None
    return [str(item.get("document.content", "")) for item in span.listed("retrieval.documents")]
