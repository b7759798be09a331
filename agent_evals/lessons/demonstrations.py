"""Show worked examples to a model as earlier turns, and detect ids that it copies from them."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from agent_evals.adapters.interception.patches import Patch
from agent_evals.core.case import Case, ExpectedCall
from agent_evals.core.members import UNNAMED_GRAPH
from agent_evals.core.trace import Demonstration, ShownCall, ShownReply, Trace
from agent_evals.core.values import compact, mappings_in, quote, signature
from agent_evals.language.anonymize import PLACEHOLDER, whole_characters
from agent_evals.lessons.lesson import Lesson
from agent_evals.lessons.selection import user_message

if TYPE_CHECKING:
    from agent_evals.traces.events import ModelEvent


NO_RESULT = "(not shown)"
CLOSING = "Done."
SHARED = 3  # a value in this many examples is general knowledge, such as the name of a form
_TOKEN = re.compile(r"[a-z0-9]+(?:[-_/.][a-z0-9]+)*")
_tool = ContextVar[str | None]("agent_evals_lessons_tool", default=None)
_graph = ContextVar[str | None]("agent_evals_lessons_graph", default=None)


def node_of(namespace: str) -> str | None:
    """Return the node's path, such as `outer/inner`, from LangGraph's name for a task."""
    return "/".join(part.partition(":")[0] for part in namespace.split("|") if ":" in part) or None


def current_task() -> str:
    return str(_metadata().get("langgraph_checkpoint_ns", ""))


def current_member() -> tuple[str | None, str | None]:
    """Return the names of the agent and of the tool that this code runs in.

    The tool is known only under `member_patches`. So is a member that does not put its name in
    the metadata, as a plain graph or an agent of langchain 1.0.
    """
    return _metadata().get("lc_agent_name") or _graph.get(), _tool.get()


def _metadata() -> dict[str, Any]:
    from langchain_core.runnables import ensure_config

    return ensure_config().get("metadata", {})


@cache
def member_patches() -> list[Patch]:
    from langchain_core.tools import BaseTool
    from langgraph.pregel import Pregel

    def name_of_member(graph: Any) -> str | None:
        return graph.name if current_task() and graph.name != UNNAMED_GRAPH else _graph.get()

    return [
        *_naming(BaseTool, "run", _tool, attrgetter("name")),
        *_naming(Pregel, "invoke", _graph, name_of_member),
    ]


def _naming(
    owner: type, method: str, variable: ContextVar[str | None], name_of: Callable[[Any], str | None]
) -> list[Patch]:
    """Return patches that keep an object's name in `variable` while it runs, sync or async."""

    @contextmanager
    def inside(running: Any) -> Iterator[None]:
        token = variable.set(name_of(running))
        try:
            yield
        finally:
            variable.reset(token)

    def run(original: Any, running: Any, /, *args: Any, **kwargs: Any) -> Any:
        with inside(running):
            return original(running, *args, **kwargs)

    async def arun(original: Any, running: Any, /, *args: Any, **kwargs: Any) -> Any:
        with inside(running):
            return await original(running, *args, **kwargs)

    return [Patch(owner, method, run), Patch(owner, f"a{method}", arun)]


class PromptNumbers:
    """Numbers the different prompts of each task in one turn. A retry keeps its number."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[str, int]] = {}

    def number(self, task: str, messages: list[Any]) -> int:
        system = [m.content for m in messages if getattr(m, "type", None) == "system"]
        seen = self._seen.setdefault(task, {})
        if seen and _has_only_results(messages):
            return len(seen) - 1
        return seen.setdefault(compact([system, user_message(messages)]), len(seen))


def _has_only_results(prompt: list[Any]) -> bool:
    """Return whether the prompt goes on with a conversation that the provider keeps."""
    return {getattr(message, "type", None) for message in prompt} - {"system"} == {"tool"}


def demonstrations_in(
    models: Sequence["ModelEvent"], may_fail: Collection[str] = ()
) -> list[Demonstration]:
    """Return for each turn and prompt the request, and the replies up to one without calls.

    The trace must have been made: that gives each call its status and result. A failed call spoils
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
            and (_request(exchange[0]) == _request(model) or _has_only_results(model.prompt))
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

    ids = (
        f"examp{number:04}" for number in count(first_id)
    )  # Mistral wants nine letters or digits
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


def ids_in(value: Any) -> set[str]:
    """Return the ids, amounts, dates and placeholders of personal data, in lower case."""
    text = compact(value).replace("\\n", " ").lower()
    tokens = {token for token in _TOKEN.findall(text) if token[2:] and re.search(r"\d", token)}
    return tokens | set(PLACEHOLDER.findall(text))


def copied_ids(
    given: Sequence[Lesson], store: Sequence[Lesson], case: Case, trace: Trace
) -> list[str]:
    """Return the ids in the agent's calls that can only come from the examples it was `given`."""
    used = ids_in([call.args for call in trace.tool_calls])
    suspects = used and used & set[str]().union(*map(_ids_of, given))
    if not suspects:
        return []
    told = [message.content for message in trace.messages if message.role in ("user", "system")]
    rules = [lesson.text for lesson in given if not lesson.example]
    known = ids_in([case.model_dump(), told, rules, trace.contexts, trace.tools])
    copied = set[str]()
    for call in trace.tool_calls:
        copied |= (ids_in(call.args) & suspects) - known
        known |= ids_in(call.result)
    return sorted(value for value in copied if not _is_shared(value, store))


def _ids_of(lesson: Lesson) -> set[str]:
    return ids_in([lesson.text if lesson.example else "", lesson.demonstrations])


def _is_shared(value: str, store: Sequence[Lesson]) -> bool:
    holders = (each for each in store if value in each.text.lower() and value in _ids_of(each))
    return not PLACEHOLDER.match(value) and sum(1 for _ in holders) >= SHARED
