"""What a tracing library never wrote down, though each of its spans is whole."""

from collections.abc import Iterator

from agent_evals.core.gaps import Gap
from agent_evals.traces.otel.tree import Tree
from agent_evals.traces.unread import gap

_GEN_AI = "opentelemetry.instrumentation.genai.langchain"
_OPENLLMETRY = "opentelemetry.instrumentation.langchain"


def untraced(tree: Tree, *, has_chat: bool) -> Iterator[Gap]:
    """`has_chat` if a step's output holds the whole chat, which is as good as a chat log."""
    models, scopes = tree.of_kind("model"), {span.scope for span in tree.spans}
    if not (models or has_chat):
        if not tree.of_kind("tool") or _GEN_AI in scopes:
            yield gap("no span is a model's, so tool calls cannot be checked", "calls")
        if _GEN_AI in scopes:
            yield gap("no span is a model's, so replies may be missing", "replies")
    if not tree.of_kind("tool", "retriever", "step"):
        reason = "only requests to models were traced, so a search or a call by code would not show"
        yield gap(reason, "passages")
    if _GEN_AI in scopes:
        yield gap(f"{_GEN_AI} does not record the text of passages", "passages")
    for span in models:
        # Replies with these ids come from OpenAI's Responses API and from Anthropic.
        can_host = str(span.first("gen_ai.response.id")).startswith(("resp_", "msg_"))
        if span.scope == _GEN_AI and can_host:
            yield gap(f"{_GEN_AI} does not record the calls that a provider runs itself", "calls")
        if span.scope == _OPENLLMETRY and not span.first("gen_ai.operation.name"):
            yield gap("this release of OpenLLMetry does not trace retrievers", "passages")
