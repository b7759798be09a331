"""Faults and harmless differences, planted by wrapping the models, tools and retrievers."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any
from uuid import uuid4

from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import StructuredTool
from langgraph.config import get_config
from planted_agents import STRAYS

from agent_evals import Trace

GIVES_UP = "I am afraid that did not work."
STOPS = "Let me know if there is anything else."
ASIDE = "One moment, please."
_STAMP = re.compile(r', "request": "[^"]*"(?=\}$)| \[request [^\]]*\]$')


@dataclass(frozen=True)
class Fault:
    """`how` is in one of `SETS`. `at` is the tool or the node that it is planted in."""

    how: str
    at: str = ""
    other: str = ""  # the tool or node that takes its place

    @property
    def kind(self) -> str:
        return KINDS[self.how.partition(":")[0]]

    def step_in(self, trace: Trace) -> float | None:
        """Return the step at which the fault first acted in a trace, or None if it never did."""
        if self.kind in ("user", "retrieval"):
            return -1
        if self.kind == "crash":
            return len(trace.messages) if "planted" in (trace.error or "") else None
        if self.kind == "tool":
            made = (
                c for c in trace.tool_calls if c.name == self.at and "harmless" not in str(c.id)
            )
            return next((call.step for call in made), None)
        steps = [call.step for call in trace.tool_calls if str(call.id).startswith(self.mark)]
        replies = (m for m in trace.messages if m.role == "assistant")
        steps += [m.step for m in replies if (m.node, m.content) in SAID.get(self, ())]
        return min((step for step in steps if step is not None), default=None)

    @property
    def mark(self) -> str:
        return f"{self.how}-{self.at}-"


KINDS = {
    "wrong argument": "decision",
    "wrong tool": "decision",
    "stops early": "decision",
    "loops": "decision",
    "wrong route": "decision",
    "wrong value": "tool",
    "raises": "tool",
    "does nothing": "tool",
    "wrong passages": "retrieval",
    "vague reply": "answer",
    "node raises": "crash",
    "strays": "user",
}
# The later sets have other mistakes at those places. The last was written after the diagnosis was.
SECOND = [
    "wrong argument: the last",
    "wrong argument: left out",
    "wrong tool: not there",
    "stops early: claims success",
    "loops: once more",
    "wrong route: again",
    "wrong value: a word",
    "wrong value: empty",
    "raises: as a text",
    "does nothing: with a receipt",
    "wrong passages: none",
    "wrong passages: cut",
    "vague reply: altered",
    "vague reply: cut",
    "node raises: after a result",
    "strays: again",
]
THIRD = [
    "wrong argument: a placeholder",
    "wrong argument: reversed",
    "wrong tool: misspelt",
    "stops early: refuses",
    "loops: twice more",
    "wrong route: a third time",
    "wrong value: tenfold",
    "wrong value: a field lost",
    "raises: a timeout",
    "does nothing: queued",
    "wrong passages: no figures",
    "vague reply: no figures",
    "vague reply: a question",
    "node raises: before a call",
    "strays: a third time",
]
SETS = [list(KINDS), SECOND, THIRD]

FAULTS: list[Fault] = []
HARMLESS: dict[str, Any] = {}  # "look-up": a call; "stamps" and "asides": True
SAID: dict[Fault, set[tuple[str, str]]] = {}  # the node and text of each reply that a fault wrote


@contextmanager
def planted(faults: list[Fault], harmless: dict[str, Any]) -> Iterator[None]:
    FAULTS[:] = faults
    HARMLESS.update(harmless)
    STRAYS[:] = [fault.other for fault in faults if fault.kind == "user"]
    try:
        yield
    finally:
        for each in (FAULTS, HARMLESS, STRAYS):
            each.clear()


def _altered(value: Any) -> Any:
    """Return another value of the same form."""
    if isinstance(value, int | float):
        return value + 13
    if re.search(r"\d", value):
        return re.sub(r"\d+(?=\D*$)", lambda n: str(int(n[0]) + 2), value)
    return "Zanzibar" if " " not in value else f"{value.rpartition(' ')[0]} elsewhere"


def _node() -> str:
    path = get_config()["metadata"]["langgraph_checkpoint_ns"]
    return "/".join(part.partition(":")[0] for part in path.split("|") if not part.isdigit())


def _call(name: str, args: dict[str, Any], mark: str) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": mark + uuid4().hex}])


def _with_fault(fault: Fault, reply: AIMessage, messages: list[BaseMessage]) -> AIMessage:
    last = next((m for m in reversed(messages) if isinstance(m, AIMessage)), AIMessage(""))
    has_result = messages[-1].type == "tool"
    if fault.how.startswith("loops") and has_result:
        laps = sum(m.type == "tool" and m.name == fault.at for m in messages)
        is_due = laps < {"loops": 4, "loops: once more": 2, "loops: twice more": 3}[fault.how]
        if is_due and [call["name"] for call in last.tool_calls] == [fault.at]:
            return _call(fault.at, last.tool_calls[0]["args"], fault.mark)
    texts = {}
    if fault.at == _node():
        when = {"": True, ": after a result": has_result, ": before a call": reply.tool_calls}
        if when.get(fault.how.removeprefix("node raises")):
            raise KeyError("planted")
        texts = {} if reply.tool_calls else _wrong_texts(reply.text, fault.other)
    for call in (call for call in reply.tool_calls if call["name"] == fault.at):
        texts = {"stops early": STOPS, "stops early: claims success": "That is all done for you."}
        texts["stops early: refuses"] = "Sorry, I am not allowed to do that."
        if wrong := _wrong_calls(fault.at, call["args"], fault.other).get(fault.how):
            call.update(wrong, id=fault.mark + uuid4().hex)  # type: ignore[call-arg]
    if (text := texts.get(fault.how, reply.text)) == reply.text:
        return reply
    SAID.setdefault(fault, set()).add((_node(), text))
    return AIMessage(text)


def _wrong_texts(text: str, other: str) -> dict[str, str]:
    return {
        "wrong route": other,
        "wrong route: again": other,
        "wrong route: a third time": other,
        "vague reply: no figures": _without_figures(text),
        "vague reply: a question": "Could you tell me more about what you need?",
        "vague reply": "Everything has been taken care of.",
        "vague reply: altered": _altered(text),
        "vague reply: cut": f"{text[: len(text) // 3]}...",
    }


def _without_figures(text: str) -> str:
    return re.sub(r"\w*\d\w*", "some", text)


def _wrong_calls(name: str, args: dict[str, Any], other: str) -> dict[str, dict[str, Any]]:
    if not args:
        return {}
    first, last = next(iter(args)), next(reversed(args))
    is_text = isinstance(args[first], str)
    return {
        "wrong argument": {"args": args | {first: _altered(args[first])}},
        "wrong argument: the last": {"args": args | {last: _altered(_altered(args[last]))}},
        "wrong argument: left out": {"args": {k: v for k, v in args.items() if k != last}},
        "wrong argument: a placeholder": {"args": args | {first: "unknown" if is_text else 0}},
        "wrong argument: reversed": {
            "args": args | {last: args[last][::-1] if isinstance(args[last], str) else -args[last]}
        },
        "wrong tool: misspelt": {"name": f"{name}s"},
        "wrong tool": {"name": other},
        "wrong tool: not there": {"name": "do_it"},
    }


def _without_the_harmless(messages: list[BaseMessage]) -> list[BaseMessage]:
    """Return what a model would attend to. The stand-ins would trip over the rest."""
    return [
        m.model_copy(update={"content": _STAMP.sub("", m.text)}) if m.type == "tool" else m
        for m in messages
        if "harmless" not in str([getattr(m, name, "") for name in ("tool_call_id", "tool_calls")])
    ]


def _model(generate: Callable[..., ChatResult]) -> Callable[..., ChatResult]:
    def wrapped(self: Any, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        seen = _without_the_harmless(messages)
        offered = [each.get("function", {}).get("name") for each in kwargs.get("tools", ())]
        name, arguments = HARMLESS.get("look-up", ("", {}))
        if name in offered and len(seen) == len(messages):
            reply = _call(name, arguments, "harmless")
            return ChatResult(generations=[ChatGeneration(message=reply)])
        try:
            reply = generate(self, seen, *args, **kwargs).generations[0].message  # type: ignore[assignment]
        except (LookupError, ValueError, TypeError):  # a script has no line for this
            reply = AIMessage(GIVES_UP)
        for fault in FAULTS:
            reply = _with_fault(fault, reply, seen)
        if HARMLESS.get("asides") and reply.tool_calls:
            reply.content = ASIDE
        return ChatResult(generations=[ChatGeneration(message=reply)])

    return wrapped


def _changed_result(name: str, result: Any) -> Any:
    if isinstance(result, dict):
        return json.loads(_changed_result(name, json.dumps(result)))
    if not isinstance(result, str):
        return result
    is_json = result.startswith("{")
    if Fault("wrong value", name) in FAULTS:
        if is_json:
            data = json.loads(result)
            key = next((k for k, v in data.items() if isinstance(v, int | float)), [*data][-1])
            result = json.dumps(data | {key: _altered(data[key])})
        else:
            result = _altered(result)
    if Fault("wrong value: a word", name) in FAULTS:
        result = re.sub(r"[A-Za-z]+(?=[^A-Za-z]*$)", "mislaid", result)
    if Fault("wrong value: tenfold", name) in FAULTS:
        result = re.sub(r"(?<![\w.])[1-9]\d*", r"\g<0>0", result)
    if Fault("wrong value: a field lost", name) in FAULTS:
        fields = [*json.loads(result).items()] if is_json else []
        return json.dumps(dict(fields[:-1])) if is_json else result.rpartition(" ")[0]
    if Fault("wrong value: empty", name) in FAULTS:
        return "{}" if is_json else "Nothing."
    if HARMLESS.get("stamps") and name in HARMLESS["stamps"]:
        stamp = uuid4().hex[:12]
        return (
            f'{result[:-1]}, "request": "{stamp}"}}' if is_json else f"{result} [request {stamp}]"
        )
    return result


def _tool(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        if Fault("raises", self.name) in FAULTS:
            raise ConnectionError("the database is not there")
        if Fault("raises: a timeout", self.name) in FAULTS:
            raise TimeoutError("no answer in 30 s")
        if Fault("does nothing: queued", self.name) in FAULTS:
            return '{"status": "queued"}'
        if Fault("does nothing", self.name) in FAULTS:
            return "Done."
        if Fault("raises: as a text", self.name) in FAULTS:
            return "Error: 503 from the backend"
        if Fault("does nothing: with a receipt", self.name) in FAULTS:
            return f"Accepted: {', '.join(str(v) for v in kwargs.values() if isinstance(v, str))}."
        return _changed_result(self.name, run(self, *args, **kwargs))

    return wrapped


def _retriever(search: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(search)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        if Fault("wrong passages") in FAULTS:
            return [Document("The car park is behind the station.")]
        try:
            found = search(self, *args, **kwargs)
        except KeyError:  # a fixed shelf has nothing for this query
            return []
        if Fault("wrong passages: no figures") in FAULTS:
            return [Document(_without_figures(each.page_content)) for each in found]
        if Fault("wrong passages: cut") in FAULTS:
            return [Document(each.page_content[:4]) for each in found]
        return [] if Fault("wrong passages: none") in FAULTS else found

    return wrapped


def _subclasses(base: type) -> Iterator[Any]:
    for each in base.__subclasses__():
        if not each.__module__.startswith("langchain"):
            yield each
        yield from _subclasses(each)


def wrap_everything() -> None:
    """Wrap the classes of the agents that have been loaded."""
    for model in _subclasses(BaseChatModel):
        model._generate, model._stream = _model(model._generate), BaseChatModel._stream
    for retriever in _subclasses(BaseRetriever):
        retriever._get_relevant_documents = _retriever(retriever._get_relevant_documents)
    StructuredTool._run = _tool(StructuredTool._run)  # type: ignore[method-assign]
