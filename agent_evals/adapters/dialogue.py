"""A trace as the exchanges that text metrics read."""

from dataclasses import dataclass, field
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.trace import ToolCall, Trace


@dataclass
class Exchange:
    user: str = ""
    agent: str = ""
    notes: list[str] = field(default_factory=list)  # model text that the user never got
    calls: list[ToolCall] = field(default_factory=list)


def exchanges(trace: Trace) -> list[Exchange]:
    """One for each turn that got an answer."""
    turns = {turn: Exchange() for turn in range(len(trace.outputs))}
    spare = Exchange()
    for message in trace.messages:
        exchange = turns.get(message.turn, spare)
        if message.role == "user":
            exchange.user = f"{exchange.user}\n{message.content}".strip()
        elif message.internal:
            exchange.notes.append(message.content)
    for turn, text in trace.replies:
        exchange = turns.get(turn, spare)
        exchange.agent = f"{exchange.agent}\n{text}".strip()
    for call in trace.tool_calls:
        turns.get(call.turn, spare).calls.append(call)
    return list(turns.values())


def transcript(trace: Trace, *, with_work: bool = False) -> dict[str, Any]:
    """The conversation for a judge, by turn from 1. `with_work` adds results and notes."""
    shown: dict[str, Any] = {}
    fields = {"name", "args", "status", "result"} if with_work else {"name", "args"}
    for number, exchange in enumerate(exchanges(trace), 1):
        parts = {
            "user": exchange.user,
            "agent_notes": exchange.notes if with_work else [],
            "tool_calls": [call.model_dump(include=fields) for call in exchange.calls],
        }
        shown[str(number)] = {k: v for k, v in parts.items() if v} | {"agent": exchange.agent}
    return shown


def question_of(trace: Trace, turn: int | None = None) -> str:
    """What the user asked in one turn, or in all."""
    asked = (m.content for m in trace.messages if m.role == "user" and turn in (None, m.turn))
    return "\n".join(asked)


def role_of(case: Case, trace: Trace) -> str | None:
    prompts = (message.content for message in trace.messages if message.role == "system")
    return case.metadata.get("role") or case.metadata.get("chatbot_role") or next(prompts, None)
