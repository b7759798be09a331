"""Where a graph takes a user's message, and which keys go in and come out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_origin

from agent_evals.adapters.options import Options
from agent_evals.adapters.protocol import Given
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, unknown
from agent_evals.traces.inputs import check_attachments
from agent_evals.traces.recorded import case_inputs

Holds = Literal["chat", "text", "other"]

QUESTION_KEYS = ("question", "query", "input", "user_input", "user_message", "prompt", "message")


@dataclass(frozen=True)
class Slot:
    """Where a user message goes: under `key` (None: it is the whole input), as chat or as text."""

    key: str | None
    chat: bool


@dataclass(frozen=True)
class Layout:
    slot: Slot | None  # None if the graph takes only mappings
    input_keys: Sequence[str] = ()  # empty if they are not known
    has_state: bool = True  # an entrypoint returns its answer, and no state

    def check(self, case: Case, node: str | None) -> None:
        inputs = case_inputs(case)
        if self.slot is None and (case.user or any(isinstance(given, str) for given in inputs)):
            raise UsageError(
                f"{case.origin}: the input is text, but the graph's state has no `messages`. Write "
                f"it as a mapping, or set `input_key` to one of: {', '.join(self.input_keys)}. "
                "In a suite, that is `agent: {path: ..., input_key: ...}`"
            )
        check_attachments(case, inputs, takes_chat=bool(self.slot and self.slot.chat))
        if node and (case.user or len(inputs) > 1):
            raise UsageError(f"{case.origin}: a node alone takes one input, not turns")
        for given in inputs if self.input_keys else ():
            # LangGraph would drop such a key silently.
            for key in () if isinstance(given, str) else given:
                if key not in self.input_keys:
                    kind = "state key" if node else "input key"
                    raise UsageError(f"{case.origin}: {unknown(kind, key, self.input_keys)}")

    def payload(self, given: Given, chat: Sequence[Any] = ()) -> Any:
        """`chat` holds the messages to send, if the graph takes messages."""
        if not isinstance(given, str) or self.slot is None:
            return given
        value = list(chat) if self.slot.chat else given
        return {self.slot.key: value} if self.slot.key else value


def layout_of(graph: Any, options: Options) -> Layout:
    """Of a graph in this process."""
    builder = getattr(graph, "builder", None)
    if builder is None:
        wanted = getattr(graph.channels["__start__"], "UpdateType", Any)
        is_list = list in (wanted, get_origin(wanted))
        whole: Holds = "text" if wanted is str else "chat" if is_list else "other"
        return entrypoint_layout(whole, getattr(wanted, "__annotations__", ()), options)
    channels = builder.channels if options.node else builder.schemas[builder.input_schema]
    if "__root__" in channels:
        return Layout(Slot(None, chat=channels["__root__"].UpdateType is not str))
    inputs = {name: _holds(name, channel) for name, channel in channels.items()}
    return state_layout(inputs, channels if options.node else graph.output_channels, options)


def state_layout(inputs: Mapping[str, Holds], outputs: Collection[str], options: Options) -> Layout:
    key, wanted = options.input_key, options.output_key
    if key and key not in inputs:
        raise UsageError(unknown("input_key", key, inputs))
    if wanted and outputs and not {wanted, wanted.split(".")[0]} & {*outputs}:
        raise UsageError(unknown("output_key", wanted, outputs))
    key = key or _likeliest_key(inputs)
    return Layout(Slot(key, inputs[key] == "chat") if key else None, list(inputs))


def entrypoint_layout(whole: Holds, keys: Collection[str], options: Options) -> Layout:
    """`whole` is what its one parameter holds, and `keys` are those of a typed mapping."""
    if whole != "other" and not options.input_key:
        return Layout(Slot(None, chat=whole == "chat"), has_state=False)
    likeliest = (key for key in ("messages", *QUESTION_KEYS) if key in keys)
    key = options.input_key or next(likeliest, "messages")
    return Layout(Slot(key, chat=key == "messages"), has_state=False)


def _likeliest_key(inputs: Mapping[str, Holds]) -> str | None:
    if "messages" in inputs:
        return "messages"
    chats = [name for name, holds in inputs.items() if holds == "chat"]
    named = [name for name in QUESTION_KEYS if name in inputs]
    texts = [name for name, holds in inputs.items() if holds == "text"]
    return next(iter(chats or named or (texts if len(texts) == 1 else ())), None)


def _holds(name: str, channel: Any) -> Holds:
    reducer = getattr(getattr(channel, "operator", None), "__name__", "")
    if name == "messages" or "add_messages" in reducer:
        return "chat"
    return "text" if getattr(channel, "UpdateType", None) is str else "other"
