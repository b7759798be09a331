"""Read a case's own recording into events: its messages, listed calls, output and contexts."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, Literal

from agent_evals.core.attachments import Attachment
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.gaps import ANSWER_ONLY, Gap
from agent_evals.core.members import Member
from agent_evals.core.models import Strict, validated
from agent_evals.core.trace import Status, Trace
from agent_evals.core.values import compact
from agent_evals.language.stopwords import is_farewell
from agent_evals.traces import unread
from agent_evals.traces.blocks import split_replies
from agent_evals.traces.builder import build_trace
from agent_evals.traces.calls import ResultRules, check_listed
from agent_evals.traces.content import decoded
from agent_evals.traces.events import (
    AnswerEvent,
    CallListEvent,
    Event,
    Events,
    MessageEvent,
    ModelEvent,
    PossibleCallsEvent,
    ReplyEvent,
    ResultsEvent,
    RetrievalEvent,
)
from agent_evals.traces.history import earlier_messages, earlier_passages
from agent_evals.traces.inputs import WithAttachments, attachments_of
from agent_evals.traces.matching import Call, match_calls
from agent_evals.traces.messages import Chat, Messages, read_message
from agent_evals.traces.possible_calls import PossibleCall, calls_beside_chat, calls_in_output
from agent_evals.traces.schemas import read_only_tools, tool_schemas
from agent_evals.traces.states import ANSWER_KEYS, messages_in

PAUSED = "GraphInterrupt: the run stopped to wait for an answer"
UNANSWERED = (
    "the recording ends on a user's message with no reply; "
    "if it needed none, give the last answer as `output`"
)
PRINTED = (
    "the `output` is Python's printout of LangChain messages, which cannot be read; "
    "record the answer's text, or each message's `model_dump()`"
)
_PRINTED_MESSAGE = re.compile(r" additional_kwargs=\{.*?\},? response_metadata=\{")
_STEP_LIMIT = re.compile(r"GraphRecursionError|Recursion limit of \d+ reached")


def case_inputs(case: Case) -> list[str | dict[str, Any]]:
    """Return what to send to an agent, turn by turn. A bare recording replays its user turns."""
    if case.input is not None:
        return [case.input]
    if case.turns:
        return [turn.input for turn in case.turns]
    if case.user:  # the simulated user speaks first
        return []
    if said := [chat for chat in _chats(case) if chat.role == "user"]:
        return [WithAttachments(c.text, c.parts) if c.parts else c.text for c in said]
    raise UsageError(f"{case.origin} has no `input`, `turns` or user message to give the agent")


def check_recording(case: Case) -> None:
    """Refuse a recording that cannot be read, without building its trace."""
    _require_recording(case)
    chats = _chats(case)
    _members(case, _with_output_read(case, chats, _data_in_output(case, chats))[1])
    if case.given.messages:
        earlier_messages(case)
    try:
        for raw in case.tool_calls or ():
            check_listed(raw)
    except ValueError as error:
        raise UsageError(f"{case.origin}: tool_calls: {error}") from None


def _require_recording(case: Case) -> None:
    if not case.recorded:
        raise UsageError(
            f"{case.origin} has no recording (`messages` or `output`) and no agent was named; "
            "name one, or a suite that has one"
        )


def recorded_trace(case: Case, result_rules: ResultRules) -> Trace:
    """Return the trace of a case's own recording."""
    _require_recording(case)
    events = _events_of(case)
    try:
        trace = build_trace(events, result_rules)
    except ValueError as error:
        raise UsageError(f"{case.origin}: tool_calls: {error}") from None
    if case.given.messages:
        trace.earlier_contexts = earlier_passages(case, result_rules)
    if case.run_error:
        trace.status, trace.error = status_of(case.run_error), case.run_error
        if trace.output == "":
            trace.outputs[-1] = None
    return trace


def earlier_trace(case: Case) -> Trace:
    """Return the earlier turns as a trace. It is context for a metric, and is never scored."""
    if not case.given.messages:
        return Trace()
    trace = build_trace(_log_of(earlier_messages(case, for_langchain=True)), ResultRules())
    trace.outputs += [None] * (trace.turn_count() - len(trace.outputs))
    return trace


def logged_calls(messages: Messages) -> list[Call]:
    """Return the calls that messages request, each with the result that answers it."""
    events = _log_of(messages)
    replies = sorted([*events.models, *events.code_replies], key=lambda reply: reply.start)
    return match_calls(events, replies)[0]


def _log_of(messages: Messages) -> Events:
    reader = ChatReader(Events())
    for message in messages:
        reader.add(read_message(message))
    return reader.events


def add_possible_calls(
    events: Events, calls: Sequence[PossibleCall], case: Case, turn: int
) -> PossibleCallsEvent:
    """Add calls that may have been made in this turn, or in any before it."""
    earlier = earlier_trace(case).tool_calls
    event = PossibleCallsEvent(start=next(events.clock), turn=turn, calls=calls, earlier=earlier)
    events.possible_calls.append(event)
    return event


class ChatReader:
    """Reads chat messages into events, in the order that they were sent."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self.reads_names = not events.graphs  # whether a reply's `name` says who wrote it
        self._last_reply: Chat | None = None
        self.turn = 0
        self.members: dict[int, Event] = {}  # a recorded team's members, by id
        self._finders: dict[int, Event] = {}  # who found each of the case's contexts, by index
        self.is_asked = False  # whether the user has spoken yet
        self.is_answered = False  # whether the agent has replied since the user last spoke

    def add(self, chat: Chat) -> None:
        """Add a message. A user's begins a new turn, if the agent has replied in this one."""
        events, clock = self.events, self.events.clock
        if chat.role == "assistant":
            self.is_answered = True
            reply = reply_event(chat, start := next(clock), start, self.turn)
            if self.reads_names and (chat.name or self.members):
                self._note_handoff(chat)
                chat.member = self._run_named(chat.name)
            self._last_reply = chat
            if self.members:
                reply.parent = self.members[chat.member or 0]
            if isinstance(reply, ModelEvent):
                events.models.append(reply)
            else:
                events.code_replies.append(reply)
        if chat.results or chat.unread:
            results = ResultsEvent(start=next(clock), turn=self.turn, results=chat.results)
            results.is_logged, results.unread = True, chat.unread
            events.results.append(results)
        if chat.role == "user":
            self.turn += self.is_asked and self.is_answered
            self.is_asked, self.is_answered = True, False
            self.add_message("user", chat.text, chat.attachments)
        elif chat.role == "system":
            self.add_message("system", chat.text, chat.attachments)
        for gap in chat.unread:
            if gap.hides != ["results"]:  # the builder finds the calls that such a gap is about
                events.add_gap(gap, self.turn)
        if chat.passages is not None:
            self.add_passages(chat.passages)

    def add_message(
        self, role: Literal["user", "system"], text: str, attachments: list[Attachment]
    ) -> None:
        """Add a message of the user or the system to the current turn."""
        start, turn = next(self.events.clock), self.turn
        self.events.messages.append(
            MessageEvent(start=start, turn=turn, role=role, text=text, attachments=attachments)
        )

    def add_members(self, members: Sequence[tuple[Member, Sequence[int]]]) -> None:
        """Add runs of members, each with the indexes of the case's contexts that it found."""
        for member, contexts in members:
            event = self.members[member.id] = Event(start=0)
            self.events.members[event] = member
            self._finders |= dict.fromkeys(contexts, event)

    def _note_handoff(self, reply: Chat) -> None:
        """Mark a call with no arguments as a handoff, if its result names the next to speak."""
        before, seen = self._last_reply, self.events.results[-1:]
        if before and reply.name and before.name != reply.name and seen:
            bare = {call.id for call in before.calls if not call.args}
            for result in seen[0].results:
                result.is_handoff |= result.call_id in bare and reply.name in result.text

    def _run_named(self, name: str | None) -> int:
        """Return the id of the run that writes the next reply, where a log has only names."""
        if not self.members:
            self.add_members([(Member(id=0), ())])
        last = self.events.members[self.members[len(self.members) - 1]]
        if name and (last.name, last.turn) != (name, self.turn):
            last = Member(id=len(self.members), name=name, parent=0, turn=self.turn)
            self.add_members([(last, ())])
        return last.id if name else 0

    def add_contexts(self, texts: Sequence[str]) -> None:
        """Add the case's contexts, which are for the run's last answer."""
        by_finder = groupby(enumerate(texts), lambda item: self._finders.get(item[0]))
        for finder, items in by_finder if texts else [(None, iter(()))]:
            self.add_passages([text for _, text in items], of_run=True)
            self.events.retrievals[-1].parent = finder

    def add_passages(self, texts: Sequence[str], *, of_run: bool = False) -> None:
        """Add passages that were retrieved in the current turn, or for the run's last answer."""
        start, turn = next(self.events.clock), self.turn
        self.events.retrievals.append(
            RetrievalEvent(start=start, turn=turn, of_run=of_run, origin="log", documents=texts)
        )


def reply_event(chat: Chat, start: int, end: int, turn: int = 0) -> ReplyEvent:
    """Return an assistant's message as a model call, or as a reply that code wrote."""
    if chat.written_by_code:
        reply = ReplyEvent(start=start)
    else:
        reply = ModelEvent(start=start, answered=True, model=chat.model, tokens=chat.tokens)
    reply.end, reply.turn, reply.internal = end, turn, chat.hidden_from_user
    reply.text, reply.commentary, reply.attachments = chat.text, chat.commentary, chat.attachments
    reply.requests, reply.rejected = chat.calls, chat.rejected
    return reply


def _events_of(case: Case) -> Events:
    reader = ChatReader(events := Events())
    if case.tools:
        events.schemas, events.read_only = tool_schemas(case.tools), read_only_tools(case.tools)
    chats = _chats(case)
    shows_work = bool(chats) and not _is_only_a_request(chats, case.output)
    data = _data_in_output(case, chats)
    beside = [*calls_beside_chat(case.metadata), *calls_in_output(data)]
    case, chats, is_whole = _with_output_read(case, chats, data)
    reader.add_members(_members(case, chats))
    reader.reads_names = not reader.members
    for chat in chats:
        reader.add(chat)
    if not chats and (case.input is not None or case.turns):
        for turn, given in enumerate(case_inputs(case)):
            reader.turn = turn
            reader.add_message("user", compact(given), attachments_of(given))
    start, turn = next(events.clock), reader.turn
    if case.tool_calls is not None:
        listed = CallListEvent(start=start, turn=turn, of_run=True, calls=case.tool_calls)
        events.call_lists.append(listed)
    if beside:
        add_possible_calls(events, beside, case, turn).of_run = True
    if not (is_whole or shows_work or case.tool_calls is not None):
        events.add_gap(unread.gap(ANSWER_ONLY, "calls"), None)
    if case.output is not None:
        events.answers.append(AnswerEvent(start=start, turn=turn, of_run=True, text=case.output))
    elif chats and _ends_unanswered(case, reader):
        events.add_gap(unread.gap(UNANSWERED, "closing"), turn)
    for gap in [*(case.trace_gaps or ()), *_gaps_in_output(case.output, chats, turn)]:
        events.add_gap(gap, gap.turn if gap.turn is not None and 0 <= gap.turn <= turn else None)
    if case.contexts is not None:
        reader.add_contexts(case.contexts)
    return events


def _gaps_in_output(output: str | None, chats: list[Chat], turn: int) -> list[Gap]:
    is_printed = _PRINTED_MESSAGE.search(output or "") and _last_reply(chats) != output
    return [Gap(reason=PRINTED, hides=["replies", "origin"], turn=turn)] if is_printed else []


class _StatedMember(Member, Strict):
    contexts: list[int] = []  # the indexes of its passages in the case's


def _members(case: Case, chats: list[Chat]) -> list[tuple[Member, list[int]]]:
    """Return the members that a case states, each with the indexes of its passages."""
    members = []
    for index, raw in enumerate(case.team_members or ()):
        place = f"{case.origin}: team_members[{index}]"
        member = validated(_StatedMember, raw, place)
        if member.id != index or (index and member.parent not in range(index)):
            raise UsageError(f"{place}: its `id` must be {index}, and `parent` an earlier one's")
        # The builder counts what is left out here.
        stated = member.model_dump(exclude={"contexts", "steps", "usage"})
        members.append((Member(**stated), member.contexts))
    for chat in chats if members else ():
        if chat.member is not None and chat.member not in range(len(members)):
            raise UsageError(f"{case.origin}: none of `team_members` has the id {chat.member!r}")
    return members


def _data_in_output(case: Case, chats: list[Chat]) -> Any:
    """Return an `output` that is JSON as data, unless the agent wrote that JSON as its reply."""
    is_json = case.output and case.output.lstrip().startswith(("[", "{"))
    return decoded(case.output or "") if is_json and _last_reply(chats) != case.output else None


def _with_output_read(case: Case, chats: list[Chat], data: Any) -> tuple[Case, list[Chat], bool]:
    """Move an `output` that holds messages, as some tools log it, to the end of `messages`.

    Return the case, its messages, and whether that output was a whole chat and not a lone reply.
    """
    said, is_whole = messages_in(data) if data else ([], False)
    if not said:
        return case, chats, False
    before = case.messages or []
    if not before and (case.input is not None or case.turns):
        chat = case.model_copy(update={"messages": said})
        if not any(each.role == "user" for each in _chats(chat)):
            before = [{"role": "user", "content": compact(each)} for each in case_inputs(case)]
    repeated = max(n for n in range(len(before) + 1) if before[len(before) - n :] == said[:n])
    state = data if is_whole and isinstance(data, dict) else {}
    answer = next((state[key] for key in ANSWER_KEYS if isinstance(state.get(key), str)), None)
    update = {"messages": [*before, *said[repeated:]], "output": answer or None}
    case = case.model_copy(update=update)
    return case, _chats(case), is_whole


def _last_reply(chats: list[Chat]) -> str | None:
    return next((c.text for c in reversed(chats) if c.role == "assistant" and c.text), None)


def _is_only_a_request(chats: list[Chat], output: str | None) -> bool:
    """Whether the messages are what the agent was sent, with nothing between them and `output`."""
    return output is not None and chats[-1].role == "user" and _last_reply(chats) != output


def run_error_of(trace: Trace) -> str | None:
    """Return the `run_error` with which a recording would end as this trace did."""
    if trace.status == "interrupted":
        return PAUSED
    if trace.status == "step_limit":
        return f"GraphRecursionError: {trace.error}"
    return None if trace.status == "ok" else trace.error or trace.status


def status_of(run_error: str) -> Status:
    """Return the status that a `run_error` means. A pause and the step limit are no crashes."""
    if run_error == PAUSED:
        return "interrupted"
    return "step_limit" if _STEP_LIMIT.match(run_error) else "error"


def _ends_unanswered(case: Case, reader: ChatReader) -> bool:
    """Whether the chat ends on a user's message that may have needed a reply.

    Where the case lists all the calls to make, a request that was ignored shows as a missing call.
    """
    if reader.is_answered or not reader.turn:
        return False
    if case.expected.tool_calls is not None and case.expected.output is None:
        return False
    closing = [m for m in reader.events.messages if m.role == "user" and m.turn == reader.turn]
    return not all(is_farewell(m.text) and not m.attachments for m in closing)


def _chats(case: Case) -> list[Chat]:
    chats: list[Chat] = []
    for index, raw in enumerate(case.messages or ()):
        try:
            chats += map(read_message, split_replies(raw))
        except (ValueError, AttributeError, TypeError) as error:
            raise UsageError(f"{case.origin}: messages[{index}]: {error}") from None
    return chats
