"""Match each request for a tool with the runs and the result that answer it.

Ids repeat or are missing, nodes run again after a retry or a pause, and graphs edit arguments.
So a match rests on the best evidence among id, name, arguments and task.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import inf
from typing import Any

from agent_evals.core.gaps import Gap
from agent_evals.core.trace import ToolCall
from agent_evals.core.values import clip
from agent_evals.traces import unread
from agent_evals.traces.content import ToolResult
from agent_evals.traces.events import Events, ReplyEvent, ResultsEvent, ToolEvent


@dataclass(eq=False, slots=True)
class Call:
    """One tool call, with all that the events show of it."""

    request: ToolCall
    at: int  # when it was made
    reply: ReplyEvent | None = None  # the reply that asked for it; None if code ran the tool
    runs: Sequence[ToolEvent] = ()  # its attempts
    result: ToolResult | None = None  # the tool message that answered it
    result_event: ResultsEvent | None = None  # where that was first seen

    @property
    def made_in(self) -> ReplyEvent | ToolEvent | None:
        """The event that says where the call was made."""
        return self.reply or (self.runs[0] if self.runs else None)

    @property
    def is_rejected(self) -> bool:
        """Whether the source marks its request as invalid."""
        return bool(self.reply and any(self.request is each for each in self.reply.rejected))


Match = tuple[ResultsEvent, ToolResult, Call | None]  # a tool message, and the call it answers


def match_calls(events: Events, replies: Iterable[ReplyEvent]) -> tuple[list[Call], list[Match]]:
    """Return the calls that the replies request or code makes, and each result's match."""
    calls = [Call(request, r.end or 0, r) for r in replies for request in r.requests]
    matcher = _Matcher(events, calls)
    results = [match for event in events.results for match in matcher.match_results(event)]
    unmatched = [run for run in events.tools if not matcher.match_run(run, exact=True)]
    by_code = matcher.calls_by_code([r for r in unmatched if not matcher.match_run(r, exact=False)])
    for index, (event, result, call) in enumerate(results if by_code else ()):
        # If its request was not seen, a result may still be that of a run that was.
        earlier = [] if call else [each for each in by_code if each.at <= event.start]
        if found := _answerable(result, earlier):
            _answer(found[-1], result, event)
            results[index] = event, result, found[-1]
    return [*calls, *by_code], results


def unmatched_result_gap(result: ToolResult) -> Gap:
    """Return the gap that is left by a recorded result which answers no call."""
    name = clip(str(result.name or "a tool"))
    return unread.gap(f"a result of {name} answers no call, so calls may be missing", "calls")


class _Matcher:
    def __init__(self, events: Events, calls: list[Call]) -> None:
        self.calls, self.watched = calls, events.watched
        self.to_come = calls[::-1]  # the calls that the log has not reached yet
        self.waiting: list[Call] = []  # the calls that it has reached, and not answered
        self.ran_in = {(run.node, run.call_id) for run in events.tools if run.node and run.call_id}
        self.by_id: dict[str | None, list[Call]] = defaultdict(list)
        self.by_name: dict[str, list[Call]] = defaultdict(list)
        for call in calls if events.watched or events.tools else ():
            self.by_id[call.request.id].append(call)
            self.by_name[call.request.name].append(call)

    def match_results(self, event: ResultsEvent) -> list[Match]:
        """Give each result to the call that it answers, and return the pairs."""
        return self._match_logged(event) if event.is_logged else self._match_repeated(event)

    def _match_logged(self, event: ResultsEvent) -> list[Match]:
        """A log holds each result once, so it answers a call that is still waiting."""
        while self.to_come and self.to_come[-1].at < event.start:
            if (reached := self.to_come.pop()).request.result is None:
                self.waiting.append(reached)
        matches = []
        for result in event.results:
            if call := next(iter(_answerable(result, self.waiting)), None):
                self.waiting.remove(call)
                _answer(call, result, event)
            matches.append((event, result, call))
        return matches

    def _match_repeated(self, event: ResultsEvent) -> list[Match]:
        """A state or a prompt also holds older results, so its last answers the latest call."""
        matches: list[Match] = []
        pools: dict[str | None, list[Call]] = {}
        left = list(event.results)
        while left:
            result = left.pop()
            # LangChain copies a request's id to its result. Other sources may leave either out.
            key = result.call_id or None if self.watched else None
            if is_first := key not in pools:
                pools[key] = self._asked_before(
                    event, self.by_id[key] if self.watched else self.calls
                )
            if twins := _answerable(result, pools[key]):
                pools[key].remove(call := twins[-1])
                # A lone message with an id that calls share says nothing of which one it answers.
                if len(twins) == 1 or _count_answers(left, call.request) >= len(twins) - 1:
                    _answer(call, result, event)
                matches.append((event, result, call))
            elif not self.watched or (is_first and not pools[key]):
                matches.append((event, result, None))
        return matches[::-1]

    def _asked_before(self, event: ResultsEvent, calls: list[Call]) -> list[Call]:
        """Return the calls that a state or a prompt may be answering, with the likeliest last."""
        at = event.start
        if not self.watched:  # a model's span may end after its tools have run
            begun = [c for c in calls if c.at <= at or (c.reply and c.reply.start < at)]
            task = event.task
            return sorted(begun, key=lambda c: (_nearness(c, task)[0] if task else 0, c.at))

        def likelihood(call: Call) -> tuple[bool, tuple[int, bool], int]:
            is_named = event.reply_id and call.reply and call.reply.message_id == event.reply_id
            return bool(is_named), _nearness(call, event.task), call.at

        earlier = [call for call in calls if call.at < at]
        return sorted(earlier, key=likelihood) if len(earlier) > 1 else earlier

    def match_run(self, run: ToolEvent, *, exact: bool) -> bool:
        """Make a run an attempt at the call that it fits best. `exact` wants equal arguments."""
        pool = self.by_id.get(run.call_id) if run.call_id and self.watched else None
        fitting = [call for call in pool or self.by_name[run.name] if self._fits(call, run, exact)]
        if not fitting:
            return False
        task = run.task
        best = max(
            fitting, key=lambda c: (_nearness(c, task), -_result_time(c, run), c.at, -len(c.runs))
        )
        best.runs = [*best.runs, run]
        return True

    def _fits(self, call: Call, run: ToolEvent, exact: bool) -> bool:
        request, reply = call.request, call.reply
        assert reply
        same_id = bool(run.call_id) and request.id == run.call_id
        # Another name is another call: a reviewer swapped the tool.
        if request.name != run.name or (run.call_id and request.id and not same_id):
            return False
        # Spans may end late, and lack their parents or a part of the arguments.
        if (call.at if self.watched else reply.start) > run.start:
            return False
        if self.watched and request.status == "invalid":
            return False
        if self.watched and not same_id and _enclosing(run.tool) != _enclosing(reply.tool):
            return False
        if call.runs:
            return self._is_retry(call, run, same_id=same_id)
        # An earlier result rules the run out, unless another call with this id ran and gave it.
        seen = call.result_event if self.watched else None
        if seen and seen.start < run.start and (seen.parent, request.id) not in self.ran_in:
            return False
        if not same_id and reply.turn != run.turn:
            return False
        return not exact or _same_args(request.args, run.args)

    def _is_retry(self, call: Call, run: ToolEvent, *, same_id: bool) -> bool:
        last = call.runs[-1]
        if not self.watched:
            return last.status != "ok" and _same_args(call.request.args, run.args)
        if (last.args, last.turn) != (run.args, run.turn):
            return False
        if call.reply is None:
            return last.node is not run.node and (same_id or last.status == "not_run")
        if same_id:
            return last.task == run.task or last.status != "ok"
        return last.task == run.task and (
            last.node is not run.node or last.status in ("error", "not_run")
        )

    def calls_by_code(self, runs: list[ToolEvent]) -> list[Call]:
        """Return a call for each run that nothing requested, unless it resumes an earlier one."""
        calls: list[Call] = []
        latest: dict[tuple[str, str, str | None, str], Call] = {}
        for run in runs:
            key = (run.task, run.name, run.call_id, repr(run.args))
            if (call := latest.get(key)) and self._is_retry(call, run, same_id=bool(run.call_id)):
                call.runs = [*call.runs, run]
                continue
            args = run.args if isinstance(run.args, dict) else {"input": run.args}
            request = ToolCall(name=run.name, args=args, id=run.call_id, turn=run.turn)
            latest[key] = Call(request, run.start, runs=[run])
            calls.append(latest[key])
        return calls


def may_answer(result: ToolResult, request: ToolCall) -> bool:
    """Return whether a result has the id of a request or, where one has no id, its name."""
    if result.call_id and request.id:
        return result.call_id == request.id
    return result.name in (None, "", request.name)


def _count_answers(results: list[ToolResult], request: ToolCall) -> int:
    return sum(may_answer(result, request) for result in results)


def _answerable(result: ToolResult, calls: list[Call]) -> list[Call]:
    """Return the calls that a result may answer, of the last reply in the list that has any."""
    found: list[Call] = []
    for call in reversed(calls):
        if found and call.reply is not found[0].reply:
            break
        if may_answer(result, call.request):
            found.append(call)
    if len(found) < 2:
        return found
    return [c for c in reversed(found) if result.name in (None, "", c.request.name)] or found[:1]


def _answer(call: Call, result: ToolResult, event: ResultsEvent) -> None:
    if call.result is None:
        call.result, call.result_event = result, event


def _nearness(call: Call, task: str) -> tuple[int, bool]:
    """Return how near a call's graph is to a task's, and whether that task made the call."""
    asked_in = call.reply.task if call.reply else ""
    graphs = zip(asked_in.split("|")[:-1], task.split("|")[:-1], strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], graphs)))
    # The first graph that a node runs has the node's namespace, and later ones extend it.
    return shared + (asked_in.rpartition("|")[0] == task.rpartition("|")[0]), asked_in == task


def _result_time(call: Call, run: ToolEvent) -> float:
    """Return when a waiting call gets its result. Of equal ones, the first to get it ran first."""
    seen = call.result_event
    return seen.start if seen and seen.start > run.start and not call.runs else inf


def _enclosing(tool: ToolEvent | None) -> tuple[str, str] | None:
    return (tool.name, tool.task) if tool else None


def _same_args(asked: Any, given: Any) -> bool:
    """Compare arguments. A lone argument may be a bare value, which spans write as text."""
    is_lone = isinstance(asked, dict) and list(map(str, asked.values())) == [str(given)]
    return is_lone or bool(asked == given)
