"""The spans of one trace as a tree, and what the library that wrote them is known to leave out."""

from collections.abc import Iterator

from agent_evals.core.gaps import Gap
from agent_evals.traces.otel.chats import merge_events
from agent_evals.traces.otel.conventions import Kind, kind_of
from agent_evals.traces.otel.spans import OtelSpan
from agent_evals.traces.unread import gap


class Tree:
    def __init__(self, spans: list[OtelSpan]) -> None:
        self.spans = sorted(spans, key=lambda span: span.start)
        self._by_id = {span.id: span for span in spans}
        for span in spans:
            merge_events(span)
            if span.parent_id and not (self.parent(span) or span.has_remote_parent):
                span.note_gap(f"the parent of {span} is missing, so other spans may be too")
        self.kinds = {span: kind_of(span) for span in self.spans}
        self.root = next((span for span in self.spans if not self.parent(span)), self.spans[0])

    def of_kind(self, *kinds: Kind) -> list[OtelSpan]:
        return [span for span in self.spans if self.kinds[span] in kinds]

    def parent(self, span: OtelSpan) -> OtelSpan | None:
        return self._by_id.get(span.parent_id) if span.parent_id else None

    def around(self, span: OtelSpan, *, stop_at_tool: bool = False) -> Iterator[OtelSpan]:
        """Yield a span's parent, that one's parent, and so on."""
        seen = {span}  # parents may form a cycle
        while (parent := self.parent(span)) and parent not in seen:
            if stop_at_tool and self.kinds[parent] == "tool":
                return
            seen.add(span := parent)
            yield parent

    def is_within(self, span: OtelSpan, *kinds: Kind) -> bool:
        return any(self.kinds[outer] in kinds for outer in self.around(span))


_GEN_AI = "opentelemetry.instrumentation.genai.langchain"
_OPENLLMETRY = "opentelemetry.instrumentation.langchain"


def untraced(tree: Tree, *, has_chat: bool) -> Iterator[Gap]:
    """Yield a gap for what the tracing library never writes down, though each span is whole.

    `has_chat` says that a step's output holds the whole chat, which is as good as a chat log.
    """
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
