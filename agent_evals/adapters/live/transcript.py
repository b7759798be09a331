"""The messages of one turn, in the order that they were written."""

from collections.abc import Iterator
from math import inf

from agent_evals.adapters.live.answers import as_text, is_from_agent
from agent_evals.adapters.live.calls import JoinedCall
from agent_evals.adapters.protocol import Reply
from agent_evals.core.trace import Message, Trace
from agent_evals.traces.events import Events, ModelEvent
from agent_evals.traces.inputs import attachments_of
from agent_evals.traces.messages import text_of


def system_prompt(model: ModelEvent | None) -> str:
    system = (m for m in (model.prompt if model else ()) if getattr(m, "type", None) == "system")
    return "\n\n".join(text_of(message.content) for message in system)


def turn_messages(
    trace: Trace, events: Events, turn: int, reply: Reply, steps: dict[object, int]
) -> list[Message]:
    """`steps` numbers each model reply, and each call that code made."""
    models = [model for model in events.models if model.turn == turn and model.answered]
    written = [as_text(message) for message in reply.messages if is_from_agent(message)]
    delivered, said = {*written, reply.answer}, {model.text for model in models}
    # Code writes replies too: a template, or a fixed message from a node.
    messages = [
        Message(
            role="assistant", content=text, turn=turn, step=_next_step(text, events, turn, steps)
        )
        for text in dict.fromkeys([*written, reply.answer])
        if text and text not in said
    ]
    if sent := attachments_of([message for message in reply.messages if is_from_agent(message)]):
        messages.append(Message(role="assistant", turn=turn, attachments=sent))
    for model in models:
        messages += _said_by(model, steps[model], is_internal=model.text not in delivered)
    messages += [
        Message(role="tool", content=call.result, turn=turn, step=call.step, node=call.node)
        for call in trace.tool_calls
        if call.turn == turn and call.result is not None and call.parent is None
    ]
    return sorted(messages, key=lambda message: inf if message.step is None else message.step)


def _said_by(model: ModelEvent, step: int, *, is_internal: bool) -> Iterator[Message]:
    for text in [model.commentary, model.text] if model.commentary else [model.text]:
        yield Message(
            role="assistant",
            content=text,
            turn=model.turn,
            step=step,
            node=model.path,
            internal=is_internal and bool(model.text),
        )


def _next_step(text: str, events: Events, turn: int, steps: dict[object, int]) -> int | None:
    """The step that followed the node which wrote this text; None if none did."""
    written_at = min(
        (
            node.end or 0
            for node in events.nodes
            if node.turn == turn
            for _, value in node.update or ()
            for message in (value if isinstance(value, list) else [value])
            if is_from_agent(message) and as_text(message) == text
        ),
        default=inf,
    )
    later = (
        step
        for owner, step in steps.items()
        if isinstance(owner, ModelEvent | JoinedCall)
        and owner.turn == turn
        and (owner.at if isinstance(owner, JoinedCall) else owner.start) > written_at
    )
    return min(later, default=None)
