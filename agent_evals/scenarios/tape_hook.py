"""One trial's tape: it answers the calls that it holds, and notes down the others."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from langchain_core.documents import Document
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import interrupt

from agent_evals.adapters.live.interceptor import Call
from agent_evals.adapters.stage import Stage, Tape
from agent_evals.core.errors import UsageError, describe
from agent_evals.core.retries import http_status, seconds_to_wait
from agent_evals.core.secrets import MASK
from agent_evals.core.trace import Trace
from agent_evals.core.values import plain
from agent_evals.scenarios.frozen import CannotFreeze, freeze, freeze_error, thaw, thaw_error
from agent_evals.scenarios.hooks import LOST_THREAD, TrialHook
from agent_evals.scenarios.takes import TapeInUse
from agent_evals.scenarios.tape_files import TapeEntry
from agent_evals.scenarios.tape_replies import freeze_chunks, freeze_reply, thaw_chunks, thaw_reply
from agent_evals.scenarios.tape_requests import model_request, tool_request

if TYPE_CHECKING:
    from agent_evals.scenarios.tapes import Replay


class TapeHook(TrialHook, Tape):
    def __init__(self, stage: Stage, replay: "Replay", path: Path) -> None:
        self.take = TapeInUse(path, stage.case, stage.number, replay.mode, stage.agent.secrets())
        super().__init__(stage)
        self.kinds, self.is_strict = replay.kinds(), replay.mode == "strict"
        self.recording: dict[Call, TapeEntry] = {}
        self.passing: set[Call] = set()  # they run, and the calls inside them are replayed
        self.pauses: dict[Any, list[Any]] = defaultdict(list)  # what each tool call has asked
        self.outages: list[TapeEntry] = []
        self.seen: list[Call] = []
        self.replayed = 0
        self.gave_a_mask = False

    async def through(self, kind: str, request: Any, ask: Callable[[], Awaitable[Any]]) -> Any:
        call = Call("user", kind)
        if "user" in self.kinds and (entry := self._find(call, plain(request))):
            self.replayed += 1
            return entry.reply
        with call.running():
            reply = await ask()
        if noted := self.recording.pop(call, None):
            noted.reply = plain(reply)
            self.take.add(noted)
        return reply

    def stand_in(self, call: Call) -> Callable[[], Any] | None:
        if not self.is_agents_work() or _is_the_users(call):
            return None
        if call.kind not in self.kinds:
            return None
        self.seen.append(call)
        if not (entry := self._find(call, self._request(call))):
            return None
        if entry.runs:
            self.passing.add(call)
            if call.kind == "tool":
                self.warnings.append(
                    f"the tool {call.name} was not replayed but run, as it calls models or tools; "
                    "those calls go through the tape"
                )
            return None
        with self.lock:
            self.replayed += 1
        if span := self.stage.recorder.tool_span(call.run_id):
            span.stand_in = "replay"
        return partial(self._play_stream if call.streams else self._play, call, entry)

    def _request(self, call: Call) -> dict[str, Any]:
        if call.kind == "model":
            return model_request(call)
        request = tool_request(call, self.stage.case)
        if asked := self.pauses[call.name, call.id]:
            request |= plain({"asked": asked, "resume": self.stage.case.resume})
        return request

    def _find(self, call: Call, request: Any) -> TapeEntry | None:
        """None if the call has to be made, and it will then be recorded."""
        with self.lock:
            entry = self.take.find(call.kind, request)
            if entry and not entry.unrecordable:
                self.gave_a_mask |= MASK in json.dumps([entry.reply, entry.chunks])
                return entry
            if self.is_strict:
                why = entry.unrecordable if entry else self.take.why_missing(call.kind, request)
                again = "" if entry else ". If the change is meant, record again"
                raise self.refusal(
                    f"{self.take.path.name} cannot replay {_named(call)}: {why}{again}"
                )
            if not entry:
                self.recording[call] = TapeEntry(kind=call.kind, request=request)
            return None

    def _play(self, call: Call, entry: TapeEntry) -> Any:
        for question in self.pauses[call.name, call.id]:
            interrupt(question)  # takes the answer, as the tool did
        for search in entry.searches:
            run_id, recorder = uuid4(), self.stage.recorder
            texts = self._thawed(lambda s: [Document(text) for text in s["documents"]], search)
            recorder.on_retriever_start(
                {}, search.get("query"), run_id=run_id, parent_run_id=call.run_id
            )
            recorder.on_retriever_end(texts, run_id=run_id)
        if entry.pause:
            interrupt(self._thawed(thaw, entry.pause[0]))
            raise self.refusal(f"{_named(call)} got an answer where it had to wait for one")
        if entry.error:
            raise self._thawed(thaw_error, entry.error)
        return self._thawed(partial(thaw_reply, call), entry.reply)

    def _play_stream(self, call: Call, entry: TapeEntry) -> Iterator[Any]:
        yield from self._thawed(lambda chunks: list(thaw_chunks(chunks)), entry.chunks)
        if entry.error:
            raise self._thawed(thaw_error, entry.error)
        if entry.cut_short:
            raise self.refusal(f"the agent reads more of {_named(call)} than was recorded")

    def _thawed(self, read: Callable[[Any], Any], data: Any) -> Any:
        try:
            return read(data)
        except Exception as error:
            reason = f"{self.take.path.name} has an entry that cannot be used: {describe(error)}"
            raise self.refusal(reason) from None

    def ended(self, call: Call, result: Any, error: BaseException | None) -> None:
        entry = self.recording.pop(call, None)
        if isinstance(error, GraphInterrupt) and not call.has_inner_calls:
            self.pauses[call.name, call.id] += [pause.value for pause in error.args[0]]
        else:
            self.pauses.pop((call.name, call.id), None)
        if entry is None or not isinstance(error, Exception | GeneratorExit | None):
            return  # a call that was cancelled has no outcome
        try:
            self._fill_in(entry, call, result, error)
        except (CannotFreeze, RecursionError) as cause:
            entry = TapeEntry(kind=entry.kind, request=entry.request, unrecordable=str(cause))
            self.warnings.append(f"{_named(call)} could not be recorded: {cause}")
        if call.kind == "model" and error is not None and _is_outage(error):
            self.outages.append(entry)
        with self.lock:
            self.take.add(entry)

    def _fill_in(
        self, entry: TapeEntry, call: Call, result: Any, error: BaseException | None
    ) -> None:
        events, span = self.stage.recorder.events, self.stage.recorder.tool_span(call.run_id)
        inner = [
            s for s in (*events.models, *events.tools, *events.nodes) if span and s.tool is span
        ]
        if call.has_inner_calls or inner:  # replayed whole, it would hide a change within
            entry.runs = True
            return
        entry.searches = [
            {"query": search.query, "documents": search.documents}
            for search in events.retrievers
            if span and search.tool is span
        ]
        if call.streams:
            entry.chunks, entry.cut_short = freeze_chunks(result), isinstance(error, GeneratorExit)
        if isinstance(error, GraphInterrupt):
            entry.pause = [freeze(error.args[0][0].value)]
        elif isinstance(error, GraphBubbleUp):
            entry.runs = True
        elif isinstance(error, Exception):
            entry.error = freeze_error(error)
        elif not call.streams:
            entry.reply = freeze_reply(call, result)

    def lost(self, call: Call) -> None:
        if call.kind in self.kinds:
            self._uncovered(f"{_named(call)} came {LOST_THREAD}")

    def _uncovered(self, what: str, *, stop: bool = True) -> None:
        reason = f"no tape can cover this: {what}"
        if not self.is_strict:
            self.warnings.append(reason)
            return
        fault = self.refusal(reason)
        if stop:
            raise fault

    def conclude(self, trace: Trace) -> None:
        trace.replayed = self.replayed
        if self.replayed:
            trace.latency = None
        self._look_for_uncovered(trace)
        if self.gave_a_mask:
            _warn_of_masks(trace, self.take.case_has_secrets())
        if self.is_strict:
            if not self.take.exists:
                self.refusal(f"{self.take.path.name} cannot be replayed: {self.take.why_empty()}")
            elif not (self.replayed or self.fault):
                self.warnings.append("nothing was replayed, as no call went through the tape")
            return
        for entry in self.outages:
            entry.outage = trace.status == "error"
        try:
            if self.outages and trace.status == "error" and self.take.would_replace():
                self.warnings.append("the model's provider failed, so the earlier tape was kept")
                return
            self.take.save(ran_well=trace.status != "error" and not trace.fault)
        except UsageError as error:
            self.refusal(str(error))

    def _look_for_uncovered(self, trace: Trace) -> None:
        events = self.stage.recorder.events
        asked = sum(call.kind == "model" for call in self.seen)
        answered = [model for model in events.models if model.answered]
        if "model" in self.kinds and len(answered) > asked:
            self._uncovered("a model answered that is no LangChain chat model", stop=False)
        of_provider = [call for model in answered for call in model.server_calls]
        watched = {run.name for run in events.tools} | {call.name for call in of_provider}
        for call in trace.tool_calls if "tool" in self.kinds else ():
            if call.name not in watched and call.status not in ("invalid", "not_run"):
                self._uncovered(f"{call.name} did not run as a LangChain tool", stop=False)


def _warn_of_masks(trace: Trace, case_has_secrets: bool) -> None:
    """A check that a secret is not given away must not pass because the tape masked it."""
    reason = "the tape masks a secret that the agent passed on, so what it was is not known"
    if any(MASK in text for _, text in trace.replies):
        trace.note_gap(reason, "replies")
    if case_has_secrets and any(MASK in str(call.args) for call in trace.tool_calls):
        trace.note_gap(reason, "calls")


def _is_the_users(call: Call) -> bool:
    return call.kind == "user" or bool(call.within and _is_the_users(call.within))


def _is_outage(error: BaseException) -> bool:
    return seconds_to_wait(error, 0) is not None or http_status(error) in (401, 402, 403, 429)


def _named(call: Call) -> str:
    return "a request for the simulated user" if call.kind == "user" else f"a call to {call.name}"
