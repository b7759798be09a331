"""Join what models requested to what tools did.

Ids repeat or are missing, nodes run again after a retry or a pause, and graphs edit arguments.
So a request and an execution are joined by the best evidence among id, arguments and task.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from math import inf
from typing import Any

from agent_evals.core.gaps import Gap, Part
from agent_evals.core.trace import CallStatus, ToolCall
from agent_evals.traces.content import ToolResult
from agent_evals.traces.events import Events, ModelEvent, NodeEvent, ToolEvent, ToolMessages
from agent_evals.traces.schemas import Schema, misfits, tool_schemas


@dataclass(eq=False)
class JoinedCall:
    """One call, with the reply that requested it (None if none was seen) and its attempts."""

    call: ToolCall
    reply: ModelEvent | None
    at: int
    runs: list[ToolEvent] = field(default_factory=list)
    answer: ToolResult | None = None
    answered_at: int | None = None
    answered_in: NodeEvent | None = None
    answered_by_a_run: bool = False  # which may be the run of another request with this id
    written_in: NodeEvent | None = None

    @property
    def turn(self) -> int:
        return (self.reply or self.written_in or self.runs[0]).turn


@dataclass
class JoinedCalls:
    entries: list[JoinedCall]
    tools: dict[str, Schema]
    gaps: list[Gap]


def join_calls(events: Events, watched_tools: frozenset[str]) -> JoinedCalls:
    """`watched_tools` belong to a ToolNode, so they cannot run without being seen."""
    replies = sorted((m for m in events.models if m.answered), key=lambda m: m.end or 0)
    requests = [JoinedCall(call, m, m.end or 0) for m in replies for call in m.requests]
    # A node around other nodes or tools only reports their work, as a supervisor's handback does.
    accounted_for = {span.node for span in (*events.tools, *events.nodes)}
    speakers = {reply.node for reply in replies if reply.requests}
    requests += [
        JoinedCall(written.call, None, written.at, written_in=written.node)
        for written in events.written
        if written.node not in accounted_for and written.node not in speakers
    ]
    index = _Index(requests, events.tools)
    strays = [result for answers in events.answers for result in index.attach_answers(answers)]
    unmatched = [run for run in events.tools if not index.attach_run(run, exact=True)]
    by_code = _code_calls([run for run in unmatched if not index.attach_run(run, exact=False)])

    structured = {
        id(entry)
        for entry in requests
        if entry.call.name not in watched_tools and _is_structured_reply(entry, events)
    }
    outcomes = _Outcomes(events, watched_tools)
    entries = [entry for entry in (*requests, *by_code) if id(entry) not in structured]
    for entry in entries:
        outcomes.settle(entry)
    served = [
        JoinedCall(call.model_copy(update={"node": m.path}), m, m.end or 0)
        for m in replies
        for call in m.server_calls
    ]
    # A call that waited for approval comes again, with the same id, once it is approved.
    approved = {entry.call.id for entry in served if entry.call.status != "not_run"} - {None}
    served = [e for e in served if e.call.status != "not_run" or e.call.id not in approved]
    known = {*outcomes.run_ids, *events.history, *(w.call.id for w in events.written)}
    for result, node in strays:
        if node and node not in accounted_for and result.call_id not in known:
            known.add(result.call_id)
            entries.append(outcomes.unrequested(result, node))
    entries = sorted([*served, *entries], key=lambda entry: entry.at)
    tools = {name: schema for m in replies for name, schema in outcomes.offered(m).items()}
    for entry in requests:
        if id(entry) in structured:
            tools.pop(entry.call.name, None)
    return JoinedCalls(entries, tools, outcomes.gaps)


class _Index:
    def __init__(self, requests: list[JoinedCall], runs: list[ToolEvent]) -> None:
        self.ran_in = {(run.node, run.call_id) for run in runs if run.node and run.call_id}
        self.by_id: dict[str | None, list[JoinedCall]] = defaultdict(list)
        self.by_name: dict[str, list[JoinedCall]] = defaultdict(list)
        for entry in requests:
            self.by_id[entry.call.id].append(entry)
            self.by_name[entry.call.name].append(entry)

    def attach_answers(
        self, answers: ToolMessages
    ) -> Iterator[tuple[ToolResult, NodeEvent | None]]:
        """Give each message to the nearest request with its id; yield those that have none."""
        seen: Counter[str | None] = Counter()
        for result in answers.results:
            call_id = result.call_id or None
            earlier = [entry for entry in self.by_id.get(call_id, ()) if entry.at < answers.at]
            if not earlier:
                yield result, answers.node
                continue
            asked = [e for e in earlier if e.reply and e.reply.message_id == answers.reply_id]
            earlier = asked if asked and answers.reply_id else earlier
            latest = max(earlier, key=lambda entry: (_nearness(entry, answers.task), entry.at))
            twins = [entry for entry in earlier if entry.reply is latest.reply]
            entry = twins[min(seen[call_id], len(twins) - 1)]
            seen[call_id] += 1
            # One of several messages with the same id says nothing of which twin it answers.
            complete = sum((r.call_id or None) == call_id for r in answers.results) >= len(twins)
            if entry.answer is None and complete:
                entry.answer, entry.answered_at = result, answers.at
                entry.answered_in = answers.node
                entry.answered_by_a_run = (answers.node, call_id) in self.ran_in

    def attach_run(self, run: ToolEvent, *, exact: bool) -> bool:
        """Make `run` an attempt of the request it fits best. `exact` wants equal arguments."""
        pool = self.by_id.get(run.call_id) if run.call_id else None
        fitting = [e for e in pool or self.by_name[run.name] if _fits(e, run, exact)]
        if not fitting:
            return False
        best = max(
            fitting, key=lambda e: (_nearness(e, run.task), -_due(e, run), e.at, -len(e.runs))
        )
        best.runs.append(run)
        return True


def _due(entry: JoinedCall, run: ToolEvent) -> float:
    """When a waiting request gets its answer. Of identical ones, the first to get it ran first."""
    at = entry.answered_at
    return at if at is not None and at > run.start and not entry.runs else inf


def _nearness(entry: JoinedCall, task: str) -> tuple[int, bool]:
    """How many enclosing graphs a request shares with a task, and whether that task made it."""
    asked_in = entry.reply.task if entry.reply else ""
    graphs = zip(asked_in.split("|")[:-1], task.split("|")[:-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], graphs))), asked_in == task


def _fits(entry: JoinedCall, run: ToolEvent, exact: bool) -> bool:
    call, reply = entry.call, entry.reply
    same_id = bool(run.call_id) and call.id == run.call_id
    if (
        entry.at > run.start
        or call.status == "invalid"
        or (run.call_id and call.id and not same_id)
    ):
        return False
    if not same_id and _enclosing(run.tool) != _enclosing(reply.tool if reply else None):
        return False
    if call.name != run.name:  # a reviewer swapped the tool: that is another call
        return False
    if entry.runs:
        return _is_another_attempt(entry.runs[-1], run, same_id)
    if (
        entry.answered_at is not None
        and entry.answered_at < run.start
        and not entry.answered_by_a_run
    ):
        return False
    if not same_id and reply and reply.turn != run.turn:
        return False
    return not exact or _same_args(call.args, run.args)


def _enclosing(tool: ToolEvent | None) -> tuple[str, str] | None:
    return (tool.name, tool.task) if tool else None


def _is_another_attempt(last: ToolEvent, run: ToolEvent, same_id: bool) -> bool:
    if (last.args, last.turn) != (run.args, run.turn):
        return False
    if same_id:
        return last.task == run.task or last.status != "ok"
    return last.task == run.task and (
        last.node is not run.node or last.status in ("error", "not_run")
    )


def _same_args(asked: Any, given: Any) -> bool:
    """A tool with one parameter can be invoked with the bare value."""
    return bool(asked == given or (isinstance(asked, dict) and list(asked.values()) == [given]))


def _code_calls(runs: list[ToolEvent]) -> list[JoinedCall]:
    """Each execution that no model requested is a call, unless it resumes an earlier one."""
    entries: list[JoinedCall] = []
    latest: dict[tuple[str, str, str | None, str], JoinedCall] = {}
    for run in runs:
        key = (run.task, run.name, run.call_id, repr(run.args))
        earlier = latest.get(key)
        if (
            earlier
            and (run.call_id or earlier.runs[-1].status == "not_run")
            and earlier.runs[-1].node is not run.node
        ):
            earlier.runs.append(run)
            continue
        args = run.args if isinstance(run.args, dict) else {"input": run.args}
        latest[key] = JoinedCall(
            ToolCall(name=run.name, args=args, id=run.call_id), None, run.start, [run]
        )
        entries.append(latest[key])
    return entries


def _is_structured_reply(entry: JoinedCall, events: Events) -> bool:
    """A schema offered as a tool carries an answer, and is no call."""
    reply, name = entry.reply, entry.call.name
    if entry.runs or reply is None:
        return False
    if reply.structured in (name, "") or name in events.parsed:
        return True
    node = entry.answered_in
    if node is None or node is not reply.node:
        return False
    return (node.prebuilt and node.name == "model") or "structured_response" in dict(node.update)


class _Outcomes:
    """Gives each call its status, result and node."""

    def __init__(self, events: Events, watched_tools: frozenset[str]) -> None:
        self.watched = watched_tools | {run.name for run in events.tools}
        self.run_ids = {run.call_id for run in events.tools if run.call_id}
        self.paused = {node.namespace for node in events.nodes if node.paused}
        self.gaps: list[Gap] = []
        self._offered: dict[ModelEvent, dict[str, Schema]] = {}

    def offered(self, reply: ModelEvent | None) -> dict[str, Schema]:
        if reply and reply not in self._offered:
            self._offered[reply] = tool_schemas(reply.offered)
        return self._offered[reply] if reply else {}

    def settle(self, entry: JoinedCall) -> None:
        call = entry.call
        call.handoff = bool(entry.answer and entry.answer.is_handoff)
        if not entry.runs:
            call.result = entry.answer.text if entry.answer else None
            writer = entry.written_in.full_name if entry.written_in else None
            call.node = entry.reply.path if entry.reply else writer
            call.status = self._unseen_status(entry)
            return
        run = max(entry.runs, key=lambda attempt: attempt.start)
        call.status, call.result, call.node = run.status, run.result, run.path
        call.stand_in, call.handoff = run.stand_in, call.handoff or run.handoff
        if run.tool and entry.reply is None and entry.written_in is None:
            call.parent = run.tool.name
        if run.handled and misfits(run.args, self.offered(entry.reply).get(run.name)):
            call.status = "invalid"
        if isinstance(run.args, dict) and run.args != call.args:
            call.ran_with = run.args

    def unrequested(self, result: ToolResult, node: NodeEvent) -> JoinedCall:
        """A result proves a call, even if nothing else of it was seen."""
        reason = f"node {node.full_name!r} returned a tool's result, and its request was not seen"
        name = result.name or "(unnamed tool)"
        hides: list[Part] = ["arguments"] if result.name else ["calls", "arguments"]
        self.gaps.append(Gap(reason=reason, hides=hides, turn=node.turn, tool=result.name or None))
        call = ToolCall(name=name, status="unknown", result=result.text, node=node.full_name)
        return JoinedCall(call, None, node.end or 0, written_in=node)

    def _unseen_status(self, entry: JoinedCall) -> CallStatus:
        call, answer, node = entry.call, entry.answer, entry.answered_in
        offered = self.offered(entry.reply)
        # Provider tools such as a shell are offered by type, so their names are not known.
        all_named = entry.reply is not None and 0 < len(entry.reply.offered) <= len(offered)
        if call.status == "invalid" or misfits(call.args, offered.get(call.name)):
            return "invalid"
        if call.name not in offered and (all_named or "is not a valid tool" in (call.result or "")):
            return "invalid"
        if answer is None or answer.is_error:
            return "not_run"
        in_sight = call.name in self.watched or call.id in self.run_ids
        blocked = in_sight or (node and (node.prebuilt or node.namespace in self.paused))
        return "not_run" if blocked else "unknown"
