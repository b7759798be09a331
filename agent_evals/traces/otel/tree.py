"""The spans of one trace as a tree: its graphs, nodes and members, and what it leaves out."""

from collections.abc import Iterator
from typing import Any

from agent_evals.core.gaps import Gap
from agent_evals.core.members import Member
from agent_evals.core.models import validated
from agent_evals.traces.events import Event, Events, GraphRun, NodeEvent
from agent_evals.traces.members import Team
from agent_evals.traces.otel import conventions
from agent_evals.traces.otel.chats import merge_events
from agent_evals.traces.otel.conventions import MEMBER_KEY, Kind, kind_of
from agent_evals.traces.otel.spans import OtelSpan, loaded
from agent_evals.traces.states import asked_in, returned_in, texts_in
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


_NAMESPACE, _NODE, _STEP = "langgraph_checkpoint_ns", "langgraph_node", "langgraph_step"


def step_events(tree: Tree, events: Events) -> dict[OtelSpan, Event]:
    """Return an event for each step's span, and add those that are graphs to `events`.

    A graph is the span around LangGraph's nodes, or where those are not traced, `invoke_agent`.
    """
    steps = tree.of_kind("step")
    metadata = {span: _metadata(span) for span in tree.spans}
    found = {s: Event(start=s.start, end=s.end, name=_name(s)) for s in steps}
    graphs: dict[OtelSpan, None] = {}
    for span in steps:
        own, parent, name = metadata[span], tree.parent(span), found[span].name
        if not (parent and own.get(_NAMESPACE)) or own.get(_NODE) != name:
            continue
        if metadata[parent].get(_NAMESPACE) != own[_NAMESPACE]:
            step = str(own.get(_STEP))
            found[span] = NodeEvent(
                start=span.start,
                end=span.end,
                name=name,
                full_name=name,
                namespace=str(own[_NAMESPACE]),
                superstep=int(step) if step.isdecimal() else None,
            )
            if parent in found and not isinstance(found[parent], NodeEvent):
                graphs[parent] = None
    stated = {found[s]: loaded(s.first(MEMBER_KEY)) for s in steps if s.first(MEMBER_KEY)}
    members = {e: validated(Member, raw, MEMBER_KEY) for e, raw in stated.items()}
    events.members = dict(sorted(members.items(), key=lambda item: item[1].id))
    if [member.id for member in events.members.values()] != list(range(len(members))):
        tree.root.note_gap("the span of a member is missing, so other spans may be too")
        events.members = {}
    agents = (span for span in steps if span.first("gen_ai.operation.name") == "invoke_agent")
    events.graphs = [_graph_run(span, found[span], tree) for span in list(graphs) or agents]
    return found


def _metadata(span: OtelSpan) -> dict[str, Any]:
    """Return LangChain's metadata, which libraries keep as JSON or under a prefix of their own."""
    if isinstance(whole := loaded(span.first("metadata")), dict):
        return whole
    pairs = ((key.rpartition(".")[2], value) for key, value in span.attributes.items())
    return {key: str(value).strip('"') for key, value in pairs if key in (_NAMESPACE, _NODE, _STEP)}


def _name(span: OtelSpan) -> str:
    if span.first("gen_ai.operation.name") == "invoke_agent":
        return str(span.first("gen_ai.agent.name") or "")
    return str(span.first("traceloop.entity.name") or span.name.removeprefix("execute_task "))


def _graph_run(span: OtelSpan, event: Event, tree: Tree) -> GraphRun:
    given, made = _state(span, "input"), _state(span, "output")
    is_handoff = "Command(" in (span.error or "")  # LangGraph raises one to reach the parent graph
    return GraphRun(
        event,
        started_at=(span.start - tree.root.start) / 1e9,
        ended_at=(span.end - tree.root.start) / 1e9,
        asked=asked_in(given),
        returned=returned_in(made),
        inputs=texts_in(given),
        outputs=texts_in(made),
        error=None if is_handoff else span.error,
        is_cut_short=made is None and bool(span.error or span.paused or span.events),
    )


def _state(span: OtelSpan, side: conventions.Side) -> Any:
    """Return a graph's input or output. The gaps in it are noted where its messages are read."""
    gaps = list(span.gaps)
    state = conventions.payload(span, side)
    span.gaps = gaps
    return loaded(span.first(f"gen_ai.{side}.messages")) if state is None else state


def stated_members(team: Team, finders: list[Event | None]) -> list[dict[str, Any]]:
    """Return a case's `team_members`. `finders` has the search that found each passage."""
    members = team.members or [Member(id=0)]
    stated = [member.model_dump(exclude_defaults=True) for member in members]
    if team.top_name:
        stated[0]["name"] = team.top_name
    for index, number in enumerate(map(team.id_of, finders)):
        if number:
            stated[number].setdefault("contexts", []).append(index)
    return stated
