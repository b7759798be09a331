"""A trace as the turns that text metrics read."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from agent_evals.core.attachments import Attachment, inline_in, without_inline
from agent_evals.core.case import Case
from agent_evals.core.trace import Message, ToolCall, Trace

MOST_CHANGES = 100  # that a judge is shown
LONGEST_VALUE = 1000  # characters of each


@dataclass
class DialogueTurn:
    """What was said and done in one turn."""

    user: str = ""
    agent: str = ""
    notes: list[str] = field(default_factory=list)  # model text that the user never got
    calls: list[ToolCall] = field(default_factory=list)
    user_attachments: list[Attachment] = field(default_factory=list)
    agent_attachments: list[Attachment] = field(default_factory=list)
    greeting: str = ""  # in the first turn: what the agent said before the user spoke
    closing: str = ""  # in the last turn: what the user said after the reply, and got no answer to


def exchanges(trace: Trace) -> list[DialogueTurn]:
    """Return each turn that got an answer, or else the one turn that got none."""
    turns: dict[int, DialogueTurn] = defaultdict(DialogueTurn)
    greeting = _greeting(trace)
    for message in trace.messages:
        exchange = turns[message.turn]
        if message.role == "user":
            exchange.user = f"{exchange.user}\n{message.content}".strip()
            exchange.user_attachments += message.attachments
        elif message.role == "system":
            continue
        elif message.internal:
            exchange.notes.append(message.content)
        else:
            exchange.agent_attachments += message.attachments
    only_greeted = {(0, text) for text in greeting if [text] != trace.outputs[:1]}
    for turn, text in trace.replies:
        if (turn, text) not in only_greeted:
            turns[turn].agent = f"{turns[turn].agent}\n{text}".strip()
    for call in () if trace.answer_only else trace.tool_calls:
        turns[call.turn].calls.append(call)
    answered = [turns[turn] for turn in range(len(trace.outputs))]
    if not answered and greeting:
        answered = [turns[0]]
    if answered:
        answered[0].greeting = "\n".join(greeting)
        answered[-1].closing = turns[len(answered)].user
        answered[-1].user_attachments += turns[len(answered)].user_attachments
    return answered


def _greeting(trace: Trace) -> list[str]:
    said: list[str] = []
    for message in trace.messages:
        if message.turn > 0:
            break
        if message.role == "user":
            return said
        if message.role == "assistant" and message.content and not message.internal:
            said.append(message.content)
    return []  # no user spoke in the first turn, so all of it is the agent's reply


def transcript(trace: Trace, *, with_work: bool = False) -> dict[str, Any]:
    """Return the conversation for a judge, by turn from 1.

    `with_work` adds the agent's notes, the outcomes of its calls and its pauses for a person.
    """
    shown: dict[str, Any] = {}
    pauses = defaultdict(list)
    for pause in trace.interrupts if with_work else ():
        answer = {"answer": pause.answer} if pause.answered else {}
        pauses[pause.turn + 1].append({"asked": pause.value, **answer})
    for number, exchange in enumerate(exchanges(trace), 1):
        in_order = {
            "agent_greeting": exchange.greeting,
            "user": exchange.user,
            "user_attachments": exchange.user_attachments,
            "agent_notes": exchange.notes if with_work else [],
            "pauses_for_a_person": pauses[number],
            "tool_calls": [
                call_with_outcome(call) if with_work else {"name": call.name, "args": call.args}
                for call in exchange.calls
            ],
            "agent": exchange.agent,
            "agent_attachments": exchange.agent_attachments,
            "user_afterwards": exchange.closing,
        }
        shown[str(number)] = {key: part for key, part in in_order.items() if part or key == "agent"}
    return shown


def call_with_outcome(call: ToolCall) -> dict[str, Any]:
    """Return a call and what came of it, as a judge is shown them."""
    more = {"ran_with": call.ran_with, "agent": call.agent, "mocked": call.stand_in == "mock"}
    shown = call.model_dump(include={"name", "args", "status", "result"})
    return shown | {key: value for key, value in more.items() if value}


def instructions_of(trace: Trace) -> str:
    """Return the agent's system prompt, followed by the lines that later turns added to it."""
    parts: list[str] = []
    seen: set[str] = set()
    for prompt in (message for message in trace.messages if message.role == "system"):
        lines = without_inline(prompt.content).splitlines()
        if new := "\n".join(line for line in lines if line not in seen):
            parts.append(f"From turn {prompt.turn + 1}:\n{new}" if prompt.turn else new)
        seen.update(lines)
    return "\n\n".join(parts)


def world_changes(trace: Trace) -> list[str] | str:
    """Return what changed in the world, for a judge. It is empty if that is not known."""
    if not trace.changes and trace.end_state and trace.end_state.has_all_changes:
        return "nothing changed"
    shown = [change.describe(LONGEST_VALUE) for change in trace.changes[:MOST_CHANGES]]
    more = len(trace.changes) - len(shown)
    return [*shown, f"and {more} more"] if more else shown


def question_of(trace: Trace, turn: int | None = None) -> str:
    """Return what the user asked in one turn, or in all."""
    return "\n".join(message.content for message in _from_user(trace, turn))


def question_material(trace: Trace) -> dict[str, Any]:
    """Return all that the user asked, with their files, as a judge is shown it."""
    files = [each for message in _from_user(trace, None) for each in message.attachments]
    return {"question": question_of(trace)} | ({"attachments": files} if files else {})


def _from_user(trace: Trace, turn: int | None) -> list[Message]:
    """Return the user's messages in a turn, or with None all but an unanswered closing one."""
    turns = range(len(trace.outputs) or 1) if turn is None else [turn]
    return [m for m in trace.messages if m.role == "user" and m.turn in turns]


def files_in(trace: Trace, turn: int | None = None, role: str | None = None) -> list[Attachment]:
    """Return the files in the conversation, whether they are attached or written as base64.

    Args:
        trace: The trace.
        turn: The only turn to look in.
        role: The only role whose messages to look in.
    """
    said = [m for m in trace.messages if turn in (None, m.turn) and role in (None, m.role)]
    texts = [message.content for message in said]
    if role in (None, "assistant"):
        texts += [text for at, text in enumerate(trace.outputs) if text and turn in (None, at)]
    attached = [file for message in said for file in message.attachments]
    return attached + [file for text in texts for file in inline_in(text)]


def has_system_image(trace: Trace) -> bool:
    """Return whether a system message has an image, which a judge is not shown."""
    prompts = (message for message in trace.messages if message.role == "system")
    return any(file.kind == "image" for prompt in prompts for file in prompt.attachments)


def without_files(trace: Trace) -> Trace:
    """Return a copy in which no text holds base64."""
    texts = {
        "outputs": [text and without_inline(text) for text in trace.outputs],
        "messages": [
            message.model_copy(update={"content": without_inline(message.content)})
            for message in trace.messages
        ],
        "contexts": [
            passage.model_copy(update={"text": without_inline(passage.text)})
            for passage in trace.contexts
        ],
    }
    return trace.model_copy(update=texts)


def role_of(case: Case, trace: Trace) -> str | None:
    """Return the agent's role, from the case's metadata or else its system prompt."""
    prompts = (message.content for message in trace.messages if message.role == "system")
    return case.metadata.get("role") or case.metadata.get("chatbot_role") or next(prompts, None)
