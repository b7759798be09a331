"""Decide which tool calls a run made, and how each of them ended."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, get_args

from pydantic import TypeAdapter

from agent_evals.core.errors import ERROR_PATTERN, unknown
from agent_evals.core.gaps import Gap, Part
from agent_evals.core.trace import CallStatus, ToolCall
from agent_evals.core.values import clip, is_flat, plain
from agent_evals.traces import unread
from agent_evals.traces.content import (
    ToolResult,
    documents_in,
    found_nothing,
    marked_as_failed,
    passages_in,
    read_call,
    result_text,
)
from agent_evals.traces.events import (
    CallListEvent,
    Events,
    ModelEvent,
    NodeEvent,
    ReplyEvent,
    ResultsEvent,
    RetrievalEvent,
)
from agent_evals.traces.matching import Call, Match, match_calls, unmatched_result_gap
from agent_evals.traces.schemas import Schema, breaks_schema, search, tool_schemas

_TOOL_CALLS = TypeAdapter(list[ToolCall])


@dataclass(frozen=True)
class ResultRules:
    """The settings that say which tool results are failures, and where the passages are."""

    error_pattern: str = ERROR_PATTERN
    context_tools: Sequence[str] = ()
    context_key: str | None = None

    def is_error(self, result: str | None) -> bool:
        """Return whether the text of a result says that the call failed."""
        return result is not None and search(self.error_pattern, result)


class RunCalls:
    """The tool calls of one run, with their outcomes. It adds the gaps that it finds to `events`.

    Attributes:
        calls: The calls, in the order that they were made.
        replies: The replies that are steps of the run, in the order that they ended.
        logged: The tool messages of a log, each with the call that it answers.
        schemas: The schema of each tool that the agent had.
    """

    def __init__(self, events: Events, rules: ResultRules) -> None:
        self.events, self.rules = events, rules
        self.calls: list[Call] = []
        self.replies: list[ReplyEvent] = []
        self.logged: list[Match] = []
        self.schemas = events.schemas or {}
        self._offers: dict[ModelEvent, dict[str, Schema]] = {}
        self._unconfirmed: list[ToolCall] = []  # left to plain code, which may not have run them
        if events.models or events.code_replies or events.results or events.tools:
            self._add_requested()
        for listed in events.call_lists:
            self._add_listed(listed)
        if events.call_lists and self.replies:
            self.calls.sort(key=attrgetter("at"))
        for request in self._unconfirmed:
            reason = (
                f"the model asked for {clip(request.name)}, and nothing shows that it ran; "
                "return it in `tool_calls`, or make it a LangChain tool"
            )
            events.add_gap(unread.gap(reason, "results", tool=request.name), request.turn)

    def _add_requested(self) -> None:
        events = self.events
        models = [model for model in events.models if model.answered]
        self.replies = sorted([*models, *self._own_code_replies(models)], key=lambda r: r.end or 0)
        calls, matches = match_calls(events, self.replies)
        served = [
            Call(request.model_copy(update={"node": model.path}), model.end or 0, model)
            for model in models
            for request in model.server_calls
        ]
        structured = {call for call in calls if events.watched and self._is_structured(call)}
        calls = [call for call in calls if call not in structured]
        self.calls = _without_approvals(sorted([*served, *calls], key=attrgetter("at")))
        for call in self.calls:
            if call.reply and call.reply.turn:
                call.request.turn = call.reply.turn
        if not events.watched:
            self._settle_logged(matches)
            return
        for model in sorted(models, key=lambda model: model.end or 0):
            self.schemas |= self._offered(model)
        for call in structured:
            self.schemas.pop(call.request.name, None)
        self.schemas = plain(self.schemas)
        for call in calls:
            self._settle_watched(call)
        self._add_unrequested(matches)
        for request in (call.request for call in self.calls):
            if request.status in ("ok", "unknown") and self.rules.is_error(request.result):
                request.status = "error"

    @cached_property
    def _enclosing_nodes(self) -> set[NodeEvent | None]:
        """The nodes around other nodes or tools, whose updates only repeat the work of those."""
        return {event.node for event in (*self.events.tools, *self.events.nodes)}

    def _own_code_replies(self, models: list[ModelEvent]) -> list[ReplyEvent]:
        """Return what code wrote, less the requests that a node merely hands on."""
        if not (self.events.watched and self.events.code_replies):
            return self.events.code_replies
        repeating = self._enclosing_nodes | {model.node for model in models if model.requests}
        return [reply for reply in self.events.code_replies if reply.node not in repeating]

    def _is_structured(self, call: Call) -> bool:
        """Whether it names a schema that was offered as a tool, and so carries an answer."""
        model, name = call.reply, call.request.name
        if call.runs or not isinstance(model, ModelEvent) or name in self.events.watched_tools:
            return False
        if model.structured in (name, "") or name in self.events.parsed:
            return True
        node = _answering_node(call)
        if node is None or node is not model.node:
            return False
        is_in_state = "structured_response" in dict(node.update)
        return is_in_state or (node.prebuilt and node.name == "model")

    def _offered(self, reply: ReplyEvent | None) -> dict[str, Schema]:
        if not isinstance(reply, ModelEvent):
            return {}
        if reply not in self._offers:
            self._offers[reply] = tool_schemas(reply.offered)
        return self._offers[reply]

    def _settle_watched(self, call: Call) -> None:
        """Give a call the outcome of its last run, or say why it had none."""
        request, reply, result = call.request, call.reply, call.result
        request.handoff = bool(reply and result and result.is_handoff)
        if not call.runs:
            request.result = result.text if result else None
            request.node = reply.path if reply else None
            request.status = self._status_without_a_run(call)
            return
        run = max(call.runs, key=attrgetter("start"))
        request.status, request.result, request.node = run.status, run.result, run.path
        request.stand_in = run.stand_in
        request.handoff = (request.handoff or run.handoff) and run.work != "seen"
        request.may_have_worked = request.handoff and run.work == "possible"
        if reply is None and (outer := run.tool):
            request.parent = outer.name
        if run.handled and breaks_schema(run.args, self._offered(reply).get(run.name)):
            request.status = "invalid"
        if isinstance(run.args, dict) and run.args != request.args:
            request.ran_with = run.args

    def _status_without_a_run(self, call: Call) -> CallStatus:
        events, request, offered = self.events, call.request, self._offered(call.reply)
        # Provider tools such as a shell are offered by type, so their names are not known.
        on_offer = call.reply.offered if isinstance(call.reply, ModelEvent) else ()
        all_named = 0 < len(on_offer) <= len(offered) or "is not a valid tool" in (
            request.result or ""
        )
        if request.status == "invalid" or _is_malformed(request, offered, all_named=all_named):
            return "invalid"
        by_plain_code = isinstance(call.reply, ModelEvent) and call.reply.from_sdk
        if not by_plain_code and (call.result is None or call.result.is_error):
            return "not_run"
        would_show = request.name in events.watched_tools or any(
            run.name == request.name or (run.call_id and run.call_id == request.id)
            for run in events.tools
        )
        node = _answering_node(call)
        was_blocked = node and (
            node.prebuilt or any(n.paused and n.namespace == node.namespace for n in events.nodes)
        )
        if would_show or was_blocked:
            return "not_run"
        if by_plain_code and call.result:
            return "error" if call.result.is_error else "ok"
        if by_plain_code:
            self._unconfirmed.append(request)
        return "unknown"

    def _add_unrequested(self, matches: list[Match]) -> None:
        """Add a call for each tool result that a node returned and no seen request explains."""
        events = self.events
        if not (strays := [(e.parent, result) for e, result, call in matches if call is None]):
            return
        known = {run.call_id for run in events.tools if run.call_id} | events.history
        known |= {request.id for reply in events.code_replies for request in reply.requests}
        for node, result in strays:
            is_own = isinstance(node, NodeEvent) and node not in self._enclosing_nodes
            if not (node and is_own) or result.call_id in known:
                continue
            known.add(result.call_id)
            reply = ReplyEvent(start=node.end or 0, end=node.end or 0, turn=node.turn, parent=node)
            reason = f"node {reply.path!r} returned a tool's result, and its request was not seen"
            hides: list[Part] = ["arguments"] if result.name else ["calls", "arguments"]
            events.add_gap(unread.gap(reason, *hides, tool=result.name), node.turn, reply.start)
            request = ToolCall(name=result.name or "(unnamed tool)", status="unknown")
            request.result, request.turn, request.node = result.text, node.turn, reply.path
            self.replies.append(reply)
            self.calls.append(Call(request, reply.start, reply))
        self.calls.sort(key=attrgetter("at"))

    def _settle_logged(self, matches: list[Match]) -> None:
        self.logged = matches
        for event, result, call in matches:
            if call is None:
                self.events.add_gap(unmatched_result_gap(result), event.turn, event.start)
            else:
                self._settle(call, result, event.start, is_rejected=call.is_rejected)
        for event in self.events.results:
            for gap in event.unread:
                self._note_hidden_results(gap, event)

    def _settle(self, call: Call, result: ToolResult, at: int, *, is_rejected: bool) -> None:
        """Give a call whose run was not watched the outcome that its result reports."""
        request = call.request
        request.result = result.text
        if result.is_handoff:
            request.handoff = True
        failed = result.is_error or self.rules.is_error(result.text)
        if request.status == "invalid" and not (failed or is_rejected):
            reason = f"the arguments of {clip(request.name)} are not JSON, yet it did not fail"
            cut = unread.gap(f"{reason}, so they may have been cut", "arguments", tool=request.name)
            self.events.add_gap(cut, request.turn, at)
        elif request.failed:
            return
        if failed:
            is_invalid = self.schemas and _is_malformed(request, self.schemas, all_named=True)
            request.status = "invalid" if is_invalid else "error"
            return
        request.status = "ok"
        found = [] if result.artifact is None else documents_in(result.artifact)
        if not (found or found_nothing(result.artifact)):
            if request.name not in self.rules.context_tools:
                return
            found = passages_in(result.text)
        search = RetrievalEvent(start=at, turn=request.turn, origin="log", documents=found)
        search.parent = call.reply
        self.events.retrievals.append(search)

    def _note_hidden_results(self, gap: Gap, event: ResultsEvent) -> None:
        """Add a gap for each tool whose result may be in the unread part of a logged message."""
        if "inputs" in gap.hides:  # some providers send results in a user's message
            latest = next((r for r in reversed(self.replies) if r.start < event.start), None)
            asked = [call for call in self.calls if latest and call.reply is latest]
            calls: list[Call | None] = [call for call in asked if _was_waiting(call, event)]
        elif gap.hides == ["results"]:
            calls = [call for held_in, _, call in self.logged if held_in is event]
        else:
            return
        for request in (call and call.request for call in calls):
            hidden = unread.gap(gap.reason, "results", tool=request and request.name)
            self.events.add_gap(hidden, request.turn if request else event.turn, event.start)

    def _add_listed(self, listed: CallListEvent) -> None:
        """Add the listed calls that no other event shows. Raises ValueError for a broken one."""
        if not self.calls and all(map(_is_bare, listed.calls)):  # the usual case, made at once
            # A default is left out, as each given field costs memory in pydantic.
            shared = {"status": "unknown"} | ({"turn": listed.turn} if listed.turn else {})
            rows = [{**raw, **shared, "step": step} for step, raw in enumerate(listed.calls)]
            self.calls = [Call(made, listed.start) for made in _TOOL_CALLS.validate_python(rows)]
            return
        known = [c.request for c in self.calls if listed.of_run or c.request.turn == listed.turn]
        for raw in listed.calls:
            if known and (same := _repeated_call(read_call(raw), known, by_args=listed.of_run)):
                known.remove(same)
                self._unconfirmed = [each for each in self._unconfirmed if each is not same]
                if listed.of_run and marked_as_failed(raw) and not same.failed:
                    same.status = "error"
                elif self.events.watched and same.status in ("unknown", "ok"):
                    self._complete(same, raw, listed)
            else:
                self.calls.append(Call(self._read_listed(raw, listed), listed.start))

    def _complete(self, request: ToolCall, raw: dict[str, Any], listed: CallListEvent) -> None:
        """Add what the agent says of a call that a model asked for, unless its run was seen."""
        if not any(call.runs for call in self.calls if call.request is request):
            told = self._read_listed(raw, listed)
            request.status = request.status if told.status == "unknown" else told.status
            request.result = told.result if request.result is None else request.result

    def _read_listed(self, raw: dict[str, Any], listed: CallListEvent) -> ToolCall:
        step, turn = len(self.calls), listed.turn  # its step, if the run has only listed calls
        if _is_bare(raw):
            return ToolCall(**raw, status="unknown", step=step, turn=turn)
        request, status = read_call(raw, step, turn), _listed_status(raw)
        for gap in unread.in_call(raw):
            self.events.add_gap(gap, listed.turn, listed.start)
        failed, returned = marked_as_failed(raw), raw.get("result", raw.get("output"))
        if returned is not None or failed:
            text = result_text(raw.get("error") if returned is None else returned)
            result = ToolResult(request.id, request.name, text, failed)
            self._settle(
                Call(request, listed.start), result, listed.start, is_rejected=status == "invalid"
            )
        if status and not (failed and status in ("ok", "unknown")):
            request.status = status
        return request


def _is_bare(raw: dict[str, Any]) -> bool:
    """Return whether a listed call is just a name and plain arguments, as most are."""
    name = type(raw) is dict and len(raw) == 2 and raw.get("name")
    return type(name) is str and name != "" and is_flat(raw.get("args"))


def check_listed(raw: dict[str, Any]) -> None:
    """Raise ValueError if a listed call cannot be read."""
    if not _is_bare(raw):
        read_call(raw)
        _listed_status(raw)


def _listed_status(raw: dict[str, Any]) -> CallStatus | None:
    """Return the status that a listed call states. Raises ValueError for an unknown one."""
    status: CallStatus | None = raw.get("status") or None
    if status and status not in get_args(CallStatus):
        raise ValueError(unknown("status", status, get_args(CallStatus)))
    return status


def _repeated_call(listed: ToolCall, known: list[ToolCall], *, by_args: bool) -> ToolCall | None:
    """Return the known call that a listed one repeats. Within one turn, its name is enough."""
    named = [call for call in known if call.name == listed.name]
    named.sort(key=lambda call: call.args != listed.args)
    return next((call for call in named if not by_args or listed.args in ({}, call.args)), None)


def _is_malformed(request: ToolCall, schemas: dict[str, Schema], *, all_named: bool) -> bool:
    """Whether it asks for a tool that the agent lacks, or its arguments do not fit the tool."""
    is_unknown = all_named and request.name not in schemas
    return is_unknown or breaks_schema(request.args, schemas.get(request.name))


def _without_approvals(calls: list[Call]) -> list[Call]:
    """Drop each request for approval that a later call with the same id carries out."""
    asking: dict[tuple[str | None, str], Call] = {}
    repeated = set()
    for call in calls:
        request = call.request
        if asking and (earlier := asking.get((request.id, request.name))):
            repeated |= set() if earlier.reply is call.reply else {earlier}
        if request.status == "not_run" and request.id and call.result is None:
            asking[request.id, request.name] = call
    return [call for call in calls if call not in repeated] if repeated else calls


def _answering_node(call: Call) -> NodeEvent | None:
    """Return the node whose update held the call's result."""
    seen_in = call.result_event and call.result_event.parent
    return seen_in if isinstance(seen_in, NodeEvent) else None


def _was_waiting(call: Call, event: ResultsEvent) -> bool:
    """Whether a call still had no result after this message."""
    seen = call.result_event
    return seen.start > event.start if seen else call.request.result is None
