"""A recorded run becomes the same trace as a live one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from agent_evals.core.case import Case
from agent_evals.core.errors import ERROR_PATTERN, UsageError, unknown
from agent_evals.core.gaps import ANSWER_ONLY, Gap
from agent_evals.core.trace import CallStatus, Message, Status, ToolCall, Trace
from agent_evals.core.values import clip, compact, is_flat
from agent_evals.language.stopwords import is_farewell
from agent_evals.traces import unread
from agent_evals.traces.blocks import steps_of
from agent_evals.traces.content import (
    ToolResult,
    decoded,
    documents_in,
    found_nothing,
    marked_as_failed,
    passage_of,
    passages_in,
    read_call,
    result_text,
)
from agent_evals.traces.inputs import Given, WithAttachments, attachments_of
from agent_evals.traces.messages import ANSWER_KEYS, Chat, messages_in, read_message
from agent_evals.traces.schemas import misfits, read_only_tools, search, tool_schemas

PAUSED = "GraphInterrupt: the run stopped to wait for an answer"
UNANSWERED = (
    "the recording ends on a user's message with no reply; "
    "if it needed none, give the last answer as `output`"
)
_STEP_LIMIT = re.compile(r"GraphRecursionError|Recursion limit of \d+ reached")


@dataclass(frozen=True)
class ResultRules:
    """How to read tool results that were not watched."""

    error_pattern: str = ERROR_PATTERN
    context_tools: Sequence[str] = ()


def case_inputs(case: Case) -> list[str | dict[str, Any]]:
    """What to send to an agent, turn by turn. A bare recording replays its user turns."""
    if case.input is not None:
        return [case.input]
    if case.turns:
        return [turn.input for turn in case.turns]
    if case.user:  # who then speaks first
        return []
    if said := [chat for chat in _chats(case) if chat.role == "user"]:
        return [WithAttachments(c.text, c.parts) if c.parts else c.text for c in said]
    raise UsageError(f"{case.origin} has no `input`, `turns` or user message to give the agent")


def check_recording(case: Case) -> None:
    """Refuse a recording that cannot be read, without building its trace."""
    _require_recording(case)
    list(_chats(_with_output_read(case)[0]))
    if case.tool_calls:
        _add_listed_calls(TraceBuilder(Trace(), ResultRules()), case)


def _require_recording(case: Case) -> None:
    if not case.recorded:
        raise UsageError(
            f"{case.origin} has no recording (`messages` or `output`) and no agent was named; "
            "name one, or a suite that has one"
        )


def recorded_trace(case: Case, result_rules: ResultRules) -> Trace:
    """The trace of a case's own recording."""
    _require_recording(case)
    tools = case.tools or ()
    log = TraceBuilder(
        Trace(tools=tool_schemas(tools), read_only=read_only_tools(tools)), result_rules
    )
    shows_work = bool(case.messages) and not _is_only_a_request(case)
    case, is_whole = _with_output_read(case)
    if case.messages:
        for chat in _chats(case):
            log.add(chat)
    elif case.input is not None or case.turns:
        for turn, given in enumerate(case_inputs(case)):
            log.trace.messages.append(_message_of(given, turn))
            log.turn = turn
    _add_listed_calls(log, case)
    if not (is_whole or shows_work or case.tool_calls is not None):
        log.trace.note_gap(ANSWER_ONLY, "calls")
    if case.output is not None:
        log.set_answer(case.output)
    elif _ends_unanswered(case, log.trace):
        log.trace.note_gap(UNANSWERED, "closing", turn=log.turn)
    for gap in case.trace_gaps or ():
        is_in_a_turn = gap.turn is not None and 0 <= gap.turn < log.trace.turn_count()
        log.note([gap], gap.turn if is_in_a_turn else None)
    if case.contexts is not None:
        log.add_passages(case.contexts, max(len(log.trace.outputs) - 1, 0))
    if case.run_error:
        log.trace.status, log.trace.error = status_of(case.run_error), case.run_error
        if log.trace.output == "":
            log.trace.outputs[-1] = None
    return log.trace


def _with_output_read(case: Case) -> tuple[Case, bool]:
    """Move an `output` that holds messages, as some tools log it, to the end of `messages`.

    Also return whether it was a whole chat, which shows all the calls, and not a lone reply.
    """
    if not case.output or not case.output.lstrip().startswith(("[", "{")):
        return case, False
    said, is_whole = messages_in(data := decoded(case.output))
    before = case.messages or []
    if not said or _last_reply(case) == case.output:  # the agent wrote this JSON
        return case, False
    if not before and (case.input is not None or case.turns):
        chat = case.model_copy(update={"messages": said})
        if not any(each.role == "user" for each in _chats(chat)):
            before = [{"role": "user", "content": compact(each)} for each in case_inputs(case)]
    repeated = max(n for n in range(len(before) + 1) if before[len(before) - n :] == said[:n])
    state = data if is_whole and isinstance(data, dict) else {}
    answer = next((state[key] for key in ANSWER_KEYS if isinstance(state.get(key), str)), None)
    update = {"messages": [*before, *said[repeated:]], "output": answer or None}
    return case.model_copy(update=update), is_whole


def _last_reply(case: Case) -> str | None:
    replies = [chat.text for chat in _chats(case) if chat.role == "assistant" and chat.text]
    return replies[-1] if replies else None


def _is_only_a_request(case: Case) -> bool:
    """Whether `messages` are what the agent was sent, with nothing between them and `output`."""
    if case.output is None:
        return False
    return list(_chats(case))[-1].role == "user" and _last_reply(case) != case.output


def _message_of(given: Given, turn: int) -> Message:
    return Message(
        role="user", content=compact(given), turn=turn, attachments=attachments_of(given)
    )


def run_error_of(trace: Trace) -> str | None:
    """How a recording says that the run ended as this one did."""
    if trace.status == "interrupted":
        return PAUSED
    if trace.status == "step_limit":
        return f"GraphRecursionError: {trace.error}"
    return None if trace.status == "ok" else trace.error or trace.status


def status_of(run_error: str) -> Status:
    """LangGraph's own errors for a pause and for its step limit are no crashes."""
    if run_error == PAUSED:
        return "interrupted"
    return "step_limit" if _STEP_LIMIT.match(run_error) else "error"


def _add_listed_calls(log: "TraceBuilder", case: Case) -> None:
    """The list may repeat the calls of the messages, mark them as failed, or add to them."""
    known = list(log.trace.tool_calls)
    try:
        for raw in case.tool_calls or ():
            listed = read_call(raw) if known else None
            same = next((call for call in known if listed and _repeats(listed, call)), None)
            if same is None:
                log.add_listed_call(raw)
                continue
            known.remove(same)
            if marked_as_failed(raw) and not same.failed:
                same.status = "error"
    except ValueError as error:
        raise UsageError(f"{case.origin}: tool_calls: {error}") from None
    if case.messages and not log.trace.tool_calls:
        log.note(unread.beside_chat(case.metadata), None)
        for said in log.trace.messages if case.tool_calls is None else ():
            if said.role == "assistant":
                log.note(unread.in_text(said.content), said.turn)


def _is_bare(raw: dict[str, Any]) -> bool:
    """Whether a listed call is just a name and plain arguments, which need no interpreting."""
    name = raw.get("name")
    return len(raw) == 2 and type(name) is str and bool(name) and is_flat(raw.get("args"))


def _repeats(listed: ToolCall, call: ToolCall) -> bool:
    return listed.name == call.name and listed.args in ({}, call.args)


def _ends_unanswered(case: Case, trace: Trace) -> bool:
    """Whether the chat ends on a user's message that may have needed a reply.

    Where the case lists all the calls to make, a request that was ignored shows as a missing call.
    """
    if not trace.outputs or trace.turn_count() == len(trace.outputs):
        return False
    if case.expected.tool_calls is not None and case.expected.output is None:
        return False
    closing = [m for m in trace.messages if m.role == "user" and m.turn == len(trace.outputs)]
    return not all(is_farewell(m.content) and not m.attachments for m in closing)


def _chats(case: Case) -> Iterator[Chat]:
    for index, raw in enumerate(case.messages or ()):
        try:
            yield from map(read_message, steps_of(raw))
        except (ValueError, AttributeError, TypeError) as error:
            raise UsageError(f"{case.origin}: messages[{index}]: {error}") from None


def answers_no_call(result: ToolResult) -> Gap:
    name = clip(str(result.name or "a tool"))
    return unread.gap(f"a result of {name} answers no call, so calls may be missing", "calls")


class TraceBuilder:
    """Builds a trace from messages in the order they were sent."""

    def __init__(self, trace: Trace, result_rules: ResultRules) -> None:
        self.trace = trace
        self.result_rules = result_rules
        self.turn = 0
        self.step = -1
        self.asked = False  # whether the user has spoken yet
        self.waiting: list[ToolCall] = []
        self.rejected: set[int] = set()  # the id() of each call that is marked as invalid
        self.unapproved: dict[tuple[str | None, str], ToolCall] = {}
        self.passages = {(passage.turn, passage.text) for passage in trace.contexts}

    def note(self, gaps: Iterable[Gap], turn: int | None) -> None:
        """Add gaps to the trace, in this turn."""
        context_tools = self.result_rules.context_tools
        for gap in gaps:
            hides = gap.hides
            may_be_context = gap.tool in context_tools if gap.tool else bool(context_tools)
            if may_be_context and "results" in hides and "passages" not in hides:
                hides = [*hides, "passages"]
            self.trace.note_gap(gap.reason, *hides, turn=turn, tool=gap.tool)

    def add(self, chat: Chat) -> None:
        if chat.role == "assistant":
            self._add_reply(chat)
        answered = [self._add_result(result) for result in chat.results]
        for gap in chat.unread:
            self._note_results(gap, answered)
        if chat.role == "user":
            if not self.asked:
                self.trace.outputs.clear()  # a greeting answers nothing
            elif len(self.trace.outputs) > self.turn:
                self.turn += 1
            self.asked = True
            self.trace.messages.append(
                Message(
                    role="user", content=chat.text, turn=self.turn, attachments=chat.attachments
                )
            )
        elif chat.role == "system":
            self.trace.messages.append(
                Message(
                    role="system", content=chat.text, turn=self.turn, attachments=chat.attachments
                )
            )
        self.note((gap for gap in chat.unread if gap.hides != ["results"]), self.turn)
        if chat.passages is not None:
            self.add_passages(chat.passages, self.turn)

    def _note_results(self, gap: Gap, answered: list[ToolCall | None]) -> None:
        """Note the tools whose results a gap of a message may hide."""
        if "inputs" in gap.hides:  # some providers send results in a user's message
            answered = [call for call in self.waiting if call.step == self.step]
        elif gap.hides != ["results"]:
            return
        for call in answered:
            hidden = unread.gap(gap.reason, "results", tool=call and call.name)
            self.note([hidden], call.turn if call else self.turn)

    def _add_reply(self, chat: Chat) -> None:
        self.step += 1
        place: dict[str, Any] = {"role": "assistant", "turn": self.turn, "step": self.step}
        if chat.hidden_from_user:
            place["internal"] = True
        if not chat.written_by_code:
            self.trace.usage.record(chat.model, chat.tokens)
        if chat.commentary:
            self.trace.messages.append(Message(content=chat.commentary, **place))
        if chat.text or not (chat.commentary or chat.written_by_code):
            self.trace.messages.append(
                Message(content=chat.text, attachments=chat.attachments, **place)
            )
        for call in chat.calls:
            call.step, call.turn = self.step, self.turn
            self._forget_approval(call)
        self.trace.tool_calls += chat.calls
        self.rejected.update(map(id, chat.rejected))
        self.waiting += [call for call in chat.calls if call.result is None]
        for call in chat.calls:
            if call.status == "not_run" and call.id:
                self.unapproved[call.id, call.name] = call
        if len(self.trace.outputs) <= self.turn:
            self.trace.outputs.append("")
        if chat.text and not chat.hidden_from_user:
            self.trace.outputs[self.turn] = chat.text

    def _forget_approval(self, call: ToolCall) -> None:
        """A request for approval and the call that it led to are one call."""
        asked = self.unapproved.pop((call.id, call.name), None)
        if asked and asked in self.waiting:
            self.waiting.remove(asked)
            self.trace.tool_calls.remove(asked)

    def _add_result(self, result: ToolResult) -> ToolCall | None:
        call = self._take_waiting(result)
        if call is None:
            self.note([answers_no_call(result)], self.turn)
        else:
            self._settle(call, result)
        step = call.step if call else None
        self.trace.messages.append(
            Message(role="tool", content=result.text, turn=self.turn, step=step)
        )
        return call

    def _take_waiting(self, result: ToolResult) -> ToolCall | None:
        """Ids get reused or left out: take the first that fits in the latest step that has one."""
        found: int | None = None
        for index in reversed(range(len(self.waiting))):
            call = self.waiting[index]
            if found is not None and call.step != self.waiting[found].step:
                break
            same_id = not (call.id and result.call_id) or call.id == result.call_id
            named = result.name in (None, "", call.name)
            if same_id and (named or (found is None and call.id and result.call_id)):
                found = index
        return None if found is None else self.waiting.pop(found)

    def _settle(self, call: ToolCall, result: ToolResult) -> None:
        call.result, call.handoff = result.text, result.is_handoff
        failed = result.is_error or search(self.result_rules.error_pattern, result.text)
        if call.status == "invalid" and not failed and id(call) not in self.rejected:
            reason = f"the arguments of {clip(call.name)} are not JSON, yet it did not fail"
            lost = unread.gap(f"{reason}, so they may have been cut", "arguments", tool=call.name)
            self.note([lost], call.turn)
            call.status = "unknown"
        if call.failed:
            return
        if failed:
            tools = self.trace.tools
            invalid = tools and (call.name not in tools or misfits(call.args, tools[call.name]))
            call.status = "invalid" if invalid else "error"
            return
        call.status = "ok"
        if (documents := documents_in(result.artifact)) or found_nothing(result.artifact):
            self.add_passages(documents, call.turn)
        elif call.name in self.result_rules.context_tools:
            self.add_passages(passages_in(result.text), call.turn)

    def add_listed_call(self, raw: dict[str, Any]) -> None:
        """Add a call from a plain list of `{name, args, result, status}`."""
        self.step += 1
        if _is_bare(raw):
            name, args, step = raw["name"], raw["args"], self.step
            call = ToolCall(name=name, args=args, status="unknown", step=step, turn=self.turn)
            self.trace.tool_calls.append(call)
            return
        call = read_call(raw, self.step, self.turn)
        self.note(unread.in_call(raw), self.turn)
        if raw.get("status") == "invalid":
            self.rejected.add(id(call))
        failed = marked_as_failed(raw)
        result = raw.get("result", raw.get("output"))
        if result is not None or failed:
            text = result_text(raw.get("error") if result is None else result)
            self._settle(call, ToolResult(call.id, call.name, text, failed))
        if status := raw.get("status"):
            if status not in get_args(CallStatus):
                raise ValueError(unknown("status", status, get_args(CallStatus)))
            if not (failed and status in ("ok", "unknown")):
                call.status = status
        self.trace.tool_calls.append(call)

    def set_answer(self, answer: str) -> None:
        outputs = self.trace.outputs
        if outputs and outputs[-1] == answer:
            return
        outputs += [None] * (self.turn + 1 - len(outputs))
        outputs[-1] = answer
        self.trace.messages.append(Message(role="assistant", content=answer, turn=self.turn))

    def add_passages(self, texts: Sequence[str], turn: int) -> None:
        self.trace.retrieved = True
        if turn not in self.trace.searched:
            self.trace.searched.append(turn)
        for text in texts:
            if (turn, text) not in self.passages:
                self.passages.add((turn, text))
                self.trace.contexts.append(passage_of(text, turn))
