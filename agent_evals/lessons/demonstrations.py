"""Make demonstrations from runs or examples, and show them to a model as earlier turns."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

from agent_evals.core.case import Case, ExpectedCall
from agent_evals.core.trace import Demonstration, ShownCall, ShownReply
from agent_evals.core.values import mappings_in, quote, signature
from agent_evals.language.anonymize import whole_characters
from agent_evals.lessons.call_sites import PromptNumbers, has_only_results, node_of
from agent_evals.lessons.lesson import Lesson
from agent_evals.lessons.selection import user_message

if TYPE_CHECKING:
    from agent_evals.traces.events import ModelEvent


NO_RESULT = "(not shown)"
CLOSING = "Done."


def demonstrations_in(
    models: Sequence["ModelEvent"], may_fail: Collection[str] = ()
) -> list[Demonstration]:
    """Return a demonstration for each turn and prompt: its replies, up to one without calls.

    Build the trace first, as that gives each call its status and result. A failed call rules out
    a demonstration, unless its tool is in `may_fail`.
    """
    prompts: dict[int, PromptNumbers] = {}
    exchanges: dict[tuple[Any, ...], list[ModelEvent]] = {}
    for model in models:
        number = prompts.setdefault(model.turn, PromptNumbers()).number(model.task, model.prompt)
        key = model.turn, node_of(model.task), number, _member_of(model)
        exchange = exchanges.setdefault(key, [])
        continues = (
            exchange
            and exchange[-1].requests
            and (_request(exchange[0]) == _request(model) or has_only_results(model.prompt))
        )
        if model.answered and (continues or not exchange):
            exchange.append(model)
    made = (
        _demonstration(node, n, exchange, may_fail)
        for (_, node, n, _), exchange in exchanges.items()
        if exchange
    )
    return [each for each in made if each]


def _member_of(model: "ModelEvent") -> tuple[str | None, str | None]:
    """Return the names of the agent and the tool around a model call, unless it is at the top."""
    is_inner = "/" in (node_of(model.task) or "")
    return model.agent if is_inner else None, model.tool.name if model.tool else None


def _request(model: "ModelEvent") -> str | None:
    """Return the last user message, or None unless it is all text."""
    said = [m for m in model.prompt if getattr(m, "type", None) == "human"]
    if not said or any(block["type"] != "text" for block in said[-1].content_blocks):
        return None
    return str(said[-1].text) if said[-1].text.strip() else None


def _demonstration(
    node: str | None, number: int, exchange: list["ModelEvent"], may_fail: Collection[str]
) -> Demonstration | None:
    request, replies = _request(exchange[0]), []
    for model in exchange:
        if model.cut_off or model.server_calls or not (model.requests or model.text.strip()):
            return None
        calls = []
        for call in model.requests:
            is_error = call.status == "error" and call.name not in may_fail
            if is_error or call.status == "invalid" or not isinstance(call.args, dict):
                return None
            calls.append(ShownCall(name=call.name, args=call.args, result=call.result))
        replies.append(ShownReply(text=model.text, calls=calls))
    if request is None:
        return None
    agent, tool = _member_of(exchange[0])
    return Demonstration(
        node=node, prompt=number, agent=agent, tool=tool, request=request, replies=replies
    )


def literal_args(call: ExpectedCall) -> dict[str, Any] | None:
    """Return an expected call's arguments, or None if it has none or they hold matchers."""
    has_matcher = any(key.startswith("$") for part in mappings_in(call.args) for key in part)
    return None if has_matcher else call.args


def plain_demonstration(example: Case) -> Demonstration | None:
    """Build a demonstration from an example's input and expectations, if they say enough."""
    inputs, expected = example.stimulus()[0], example.expected
    request = user_message(inputs[0]) if len(inputs) == 1 else None
    calls = expected.tool_calls or []
    if not (request or "").strip() or any(c.args and literal_args(c) is None for c in calls):
        return None
    replies = [ShownReply(calls=[ShownCall(name=c.name, args=c.args or {})]) for c in calls]
    replies += [ShownReply(text=expected.output)] if (expected.output or "").strip() else []
    return Demonstration(request=str(request), replies=replies) if replies else None


def as_turns(demonstrations: Sequence[Demonstration], first_id: int = 0) -> Iterator[Any]:
    """Yield demonstrations as messages: the user, each call with its result, then the answer.

    OpenAI, Anthropic and Gemini all ask for that order.
    """
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    # Mistral wants an id of nine letters or digits.
    ids = (f"examp{number:04}" for number in count(first_id))
    for shown in demonstrations:
        yield HumanMessage(shown.request)
        for reply in shown.replies:
            calls = {next(ids): call for call in reply.calls}
            asked = [{"id": key, "name": c.name, "args": c.args} for key, c in calls.items()]
            yield AIMessage(reply.text, tool_calls=asked)
            for key, call in calls.items():
                yield ToolMessage(call.result or NO_RESULT, tool_call_id=key, name=call.name)
        if shown.replies[-1].calls:
            yield AIMessage(CLOSING)


def in_words(lesson: Lesson, demonstrations: Sequence[Demonstration]) -> Lesson:
    """Return the lesson with a text that tells each call with its result."""
    told = [] if lesson.example else [lesson.text]
    for shown in demonstrations:
        steps = []
        for reply in shown.replies:
            for call in reply.calls:
                result = f", which returned {quote(call.result, 600)}" if call.result else ""
                steps.append(f"call {signature(call.name, call.args, 300)}{result}")
            steps += [] if reply.calls else [f"answer {quote(reply.text, 600)}"]
        told.append(f"When asked {quote(shown.request, 600)}: {'; then '.join(steps)}.")
    return lesson.model_copy(update={"text": whole_characters(" ".join(told))})
