"""Keep in a trace what is needed to give a model's replies again, and read them back."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from agent_evals.core.trace import ReplyDetail, ShownCall, ShownReply, ToolCall, Trace
from agent_evals.core.values import digest
from agent_evals.traces.content import text_of
from agent_evals.traces.events import Events, ModelEvent
from agent_evals.traces.matching import Call


def prompt_digest(model: ModelEvent) -> str:
    """Return a short digest of a prompt's ends, to tell apart requests that are made at once."""
    ends = (*model.prompt[:1], *model.prompt[-1:])
    return digest([text_of(getattr(message, "content", message)) for message in ends])[:6]


def reply_details(
    events: Events, calls: list[Call], steps: Mapping[Any, int]
) -> Iterator[ReplyDetail]:
    """Yield the details of those replies that a message and its calls do not describe in full."""
    models = [model for model in events.models if model.answered]
    listed = {id(call.request) for call in calls}
    asked_by = Counter((model.turn, model.node) for model in models)
    for model in models:
        address = events.address(model)
        details: dict[str, Any] = {
            "address": address if address != (model.path or "") else None,
            "asked": prompt_digest(model) if asked_by[model.turn, model.node] > 1 else None,
            "structured": [
                ShownCall(name=request.name, args=request.args)
                for request in model.requests
                if id(request) not in listed and isinstance(request.args, dict)
            ],
            "has_server_calls": bool(model.server_calls),
        }
        # Formats 1 and 2 show a structured reply as an empty one, so a true one is marked.
        if any(details.values()) or not (model.text or model.requests):
            yield ReplyDetail(step=steps[model], **details)


@dataclass(frozen=True, eq=False)
class RecordedReply:
    """One reply of a model in a trace. Its `calls` include those that carry structured output."""

    step: int
    turn: int
    node: str | None
    address: str
    asked: str | None
    text: str
    calls: list[ToolCall]
    unreplayable: str | None  # why it cannot be given again

    def shown(self) -> ShownReply:
        """Return it as an edit gives it, without any call whose arguments were not JSON."""
        calls = [
            ShownCall(name=c.name, args=c.args) for c in self.calls if isinstance(c.args, dict)
        ]
        return ShownReply(text=self.text, calls=calls)


def recorded_replies(trace: Trace) -> list[RecordedReply]:
    """Return the replies of the models in a trace, in the order of their steps."""
    details = {detail.step: detail for detail in trace.reply_details}
    requested: dict[int | None, list[ToolCall]] = defaultdict(list)
    for call in trace.tool_calls:
        if call.parent is None:
            requested[call.step].append(call)
    # What code said before a step has that step too, so the model's message is the last.
    said = {m.step: m for m in trace.messages if m.role == "assistant" and m.step is not None}
    replies = []
    for step, message in sorted(said.items()):
        detail, text = details.get(step) or ReplyDetail(step=step), message.content
        calls = requested[step] + [ToolCall(name=c.name, args=c.args) for c in detail.structured]
        why = None
        if detail.has_server_calls or message.attachments:
            why = "it holds a file, or the work of a tool that the provider runs"
        elif not (text or calls or step in details):
            why = "runs of formats 1 and 2 hold no structured replies; run the suite again"
        address = detail.address or message.node or ""
        replies.append(
            RecordedReply(step, message.turn, message.node, address, detail.asked, text, calls, why)
        )
    return replies
