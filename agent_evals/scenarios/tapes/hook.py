"""One trial's tape: it answers the calls that it holds, and records the others."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

from agent_evals.adapters.interception.hooks import Call
from agent_evals.adapters.live.conversation import is_outage
from agent_evals.adapters.private import functions_of
from agent_evals.adapters.stage import Stage, StageFault, Tape
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest, plain
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.scenarios.hooks import LOST_THREAD, TrialHook
from agent_evals.scenarios.tapes.delegation import only_delegates, stop_watching, watch_effects
from agent_evals.scenarios.tapes.files import TapeEntry, TapeFile
from agent_evals.scenarios.tapes.frozen import CannotFreeze, freeze, freeze_error
from agent_evals.scenarios.tapes.matching import Fills
from agent_evals.scenarios.tapes.player import Player, named
from agent_evals.scenarios.tapes.replies import freeze_chunks, freeze_reply
from agent_evals.scenarios.tapes.requests import model_request, tool_request
from agent_evals.scenarios.tapes.runs import Run, RunTree, runs_in
from agent_evals.scenarios.tapes.takes import TapeInUse
from agent_evals.scenarios.tapes.writes import StoreWatcher, watch_state

if TYPE_CHECKING:
    from agent_evals.scenarios.tapes.fixture import Taping


class TapeHook(TrialHook, Tape):
    def __init__(self, stage: Stage, taping: "Taping", file: TapeFile) -> None:
        replay = taping.replay
        self.take = TapeInUse(file, stage.case, stage.number, replay.mode, stage.agent.secrets())
        super().__init__(stage)
        self.kinds, self.is_strict = replay.kinds(), replay.mode == "strict"
        self.mocks, self.code, self.tree = taping.mocks, taping.code, RunTree(stage.recorder)
        self.player = Player(self)
        self.recording: dict[Call, TapeEntry] = {}
        self.acting: set[Call] = set()  # the recorded tools that had an effect of their own
        self.entered: dict[Call, str] = {}  # the tools that strict mode runs, with their namespaces
        self.stores = StoreWatcher()
        self.pauses: dict[Any, list[Any]] = defaultdict(list)  # what each tool call has asked
        self.positions: dict[str | None, int] = {}  # of each tool call in its model's reply
        self.outages: list[TapeEntry] = []
        self.replayed = 0
        self.gave_a_mask = self.missed = False

    async def through(self, kind: str, request: Any, ask: Callable[[], Awaitable[Any]]) -> Any:
        call = Call("user", kind)
        wanted = TapeEntry(kind="user", place=str(self.stage.recorder.turn), request=plain(request))
        if "user" in self.kinds and (found := self._find(call, wanted)):
            self.replayed += 1
            return self.take.restored(found[0].reply, found[1])
        self.recording.pop(call, None)
        try:
            with call.running():
                reply = await ask()
        except BaseException:
            self.take.drop([wanted])
            raise
        wanted.reply = plain(reply)
        return reply

    def stand_in(self, call: Call) -> Callable[[], Any] | None:
        if not self.is_agents_work() or _is_the_users(call):
            return None
        run = self._run_of(call)
        if call.within in self.entered and self.entered[call.within] == run.namespace:
            self._refuse_entered(call.within, f"makes {named(call)}")
        if call.kind == "tool" and call.id in self.positions:
            run.place += f"/call:{self.positions[call.id]}"
        if call.kind not in self.kinds:
            return None
        wanted = self._entry_for(call, f"{self.stage.recorder.turn}{run.place}")
        with self.lock:
            if found := self._find(call, wanted):
                self.replayed += 1
            elif call in self.recording:
                run.entries.append(wanted)
        if not found:
            if call.kind == "tool" and call in self.recording:
                self._watch_writes(call, wanted)
                watch_effects(call, lambda _: self.acting.add(call), self.lease)
            elif call.kind == "tool":
                self.entered[call] = run.namespace
                watch_effects(call, partial(self._refuse_entered, call), self.lease)
            return None
        if span := self.stage.recorder.tool_span(call.run_id):
            span.stand_in = "replay"
        return self.player.stand_in(call, *found)

    def _refuse_entered(self, tool: Call, what: str) -> None:
        """A tape of format 1 does not say whether a tool that makes calls only delegates."""
        raise self.miss(tool, f"the tape has no result for it, and it {what} itself; record again")

    def _run_of(self, call: Call) -> Run:
        """A tool's own run, or the one that a model is called in."""
        return self.tree.runs.get(call.run_id) or self.tree.current()

    def _entry_for(self, call: Call, place: str) -> TapeEntry:
        if call.kind == "model":
            return TapeEntry(kind="model", place=place, request=model_request(call))
        request = tool_request(call, self.stage.case)
        if asked := self.pauses[call.name, call.id]:
            request |= plain({"asked": asked, "resume": self.stage.case.resume})
        code = self.code.digest(functions_of(call.target))
        return TapeEntry(kind="tool", place=place, request=request, code=code)

    def _find(self, call: Call, wanted: TapeEntry) -> tuple[TapeEntry, Fills] | None:
        """None if the call has to be made. Raises StageFault if strict mode forbids that."""
        why_stale = partial(self._why_stale, wanted)
        found = self.take.find(wanted, why_stale)
        entry = found[0] if found else None
        if entry and not (entry.unrecordable or entry.runs):
            self.gave_a_mask |= MASK in json.dumps([entry.reply, entry.chunks])
            return found
        if not self.is_strict:
            self.take.drop([entry] if entry else [])
            self.take.new.append(wanted)
            self.recording[call] = wanted
            return None
        if entry and entry.runs:
            return None
        if entry:
            raise self.miss(call, str(entry.unrecordable))
        why = f"{self.take.why_missing(wanted, why_stale)}. If the change is meant, record again"
        if self.player.was_cut_off(wanted.place):
            return wanted.model_copy(update={"cancelled": True, "unrecordable": why}), []
        raise self.miss(call, why)

    def _why_stale(self, wanted: TapeEntry, entry: TapeEntry) -> str | None:
        """Why a tool's entry cannot be used although its request matches."""
        if entry.kind != "tool":
            return None
        if entry.code is None:
            is_read = not entry.runs and {"state", "store"} & {*self.stage.case.expectations()}
            return "a tape of format 1 does not hold what a tool wrote" if is_read else None
        if entry.code != wanted.code:
            return "the tool's code has changed since it was recorded"
        if entry.mocks != self._mocks_digest(entry):
            return "the mocks of the tools that it calls have changed since it was recorded"
        return None

    def _mocks_digest(self, entry: TapeEntry) -> str | None:
        names = {r["options"]["name"] for r in runs_in(entry.inner) if r["kind"] == "tool"}
        mocks = [
            [name, [mock.model_dump(exclude_defaults=True) for mock in table[name]]]
            for table in (self.stage.case.mocks or {}, self.mocks)
            for name in sorted(names & table.keys())
        ]
        return digest(mocks) if mocks else None

    def miss(self, call: Call, why: str) -> StageFault:
        self.missed = True
        return self.refusal(f"{self.take.path.name} cannot replay {named(call)}: {why}")

    def _watch_writes(self, tool: Call, entry: TapeEntry) -> None:
        def note(writes: list[Any], write: Any) -> None:
            with _recordable(entry):
                writes.append(freeze(write))

        watch_state(tool, partial(note, entry.state_writes))
        self.stores.watch(tool, partial(note, entry.store_writes), self.lease)

    def ended(self, call: Call, result: Any, error: BaseException | None) -> None:
        if call.kind == "model" and result:
            self.positions |= _positions(call, result)
        stop_watching(call)
        if entry := self.recording.get(call):
            with _recordable(entry):
                self._fill_in(entry, call, result, error)
            if call.kind == "model" and error is not None and is_outage(error):
                self.outages.append(entry)
            del self.recording[call]
        if not isinstance(error, GraphInterrupt):
            self.pauses.pop((call.name, call.id), None)
        else:
            self.pauses[call.name, call.id] += [pause.value for pause in error.args[0][:1]]
        self.player.entries.pop(call, None)

    def _fill_in(
        self, entry: TapeEntry, call: Call, result: Any, error: BaseException | None
    ) -> None:
        if call.kind == "model" and call.has_inner_calls:  # it only chooses or wraps another model
            entry.runs = True
            return
        entry.cancelled = not isinstance(error, Exception | GeneratorExit | None)
        if call.kind == "tool":
            self._note_inner_runs(entry, call, result, error)
        if entry.runs:
            return
        if call.streams:
            entry.chunks, entry.cut_short = freeze_chunks(result), isinstance(error, GeneratorExit)
        if isinstance(error, GraphInterrupt):
            entry.pause = [freeze(pause.value) for pause in error.args[0][:1]]
        elif isinstance(error, ParentCommand):
            entry.handoff = freeze_reply(call, error.args[0])
        elif isinstance(error, GraphBubbleUp):
            raise CannotFreeze(f"a tape cannot hold {type(error).__name__}")
        elif isinstance(error, Exception):
            entry.error = freeze_error(error)
        elif not (call.streams or entry.cancelled):
            entry.reply = freeze_reply(call, result)

    def _note_inner_runs(
        self, entry: TapeEntry, tool: Call, result: Any, error: BaseException | None
    ) -> None:
        """The calls inside a tool keep entries of their own only if replay will enter it."""
        run = self._run_of(tool)
        if tool not in self.acting and only_delegates(run, result, error):
            entry.runs, entry.cancelled = True, False
            entry.state_writes, entry.store_writes = [], []
            if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
                entry.error = freeze_error(error)  # it shows why the work beside it stopped
            return
        entry.inner = self.tree.frozen_inside(run)
        entry.mocks = self._mocks_digest(entry)
        inner = [e for each in (run, *run.below()) for e in each.entries if e is not entry]
        with self.lock:
            self.take.drop(inner)

    def lost(self, call: Call) -> None:
        if call.kind in self.kinds and (
            fault := self._uncovered(f"{named(call)} came {LOST_THREAD}")
        ):
            raise fault

    def _uncovered(self, what: str) -> StageFault | None:
        reason = f"no tape can cover this: {what}"
        if not self.is_strict:
            self.warnings.append(reason)
            return None
        self.missed = True
        return self.refusal(reason)

    def conclude(self, trace: Trace) -> None:
        self.player.stop(trace)
        trace.replayed = self.replayed
        if self.replayed:
            trace.latency = None
        self._look_for_uncovered(trace)
        if self.gave_a_mask:
            _note_masks(trace, self.take.case_has_secrets())
        if self.is_strict and not self.take.exists:
            self.missed = True
            self.refusal(f"{self.take.path.name} cannot be replayed: {self.take.why_empty()}")
        trace.replay_miss |= self.missed

    def save(self, trace: Trace) -> None:
        """Write the new entries. A UsageError ends the run before the trial is stored."""
        if self.is_strict:
            return
        with self.lock:
            self._close_entries(trace)
            if self.outages and trace.outage and self.take.would_replace():
                trace.warnings.append("the model's provider failed, so the earlier tape was kept")
                return
            trace.warnings += dict.fromkeys(
                f"a call to {entry.request.get('tool', 'a model')} could not be recorded: {why}"
                for entry in self.take.new
                if (why := entry.unrecordable)
            )
            self.take.save(ran_well=trace.status != "error" and not trace.fault)

    def _close_entries(self, trace: Trace) -> None:
        """Mark the calls that never ended, and the errors that may be the cause."""
        for call, entry in list(self.recording.items()):
            entry.cancelled = True
            if call.kind == "tool":
                stop_watching(call)
                self._note_inner_runs(entry, call, None, TimeoutError())
                entry.error = None
        cancelled = [entry for entry in self.take.new if entry.cancelled]
        for entry in self.take.new:
            entry.stops_others = bool(entry.error and (cancelled or trace.status == "error"))
        for entry in self.outages:
            entry.outage = trace.outage
        if trace.status == "timeout" or trace.fault:
            self.take.drop(cancelled)

    def _look_for_uncovered(self, trace: Trace) -> None:
        events = self.stage.recorder.events
        answered = [model for model in events.models if model.answered]
        runs = list(self.tree.runs.values())
        is_covered = "tool" in self.kinds  # what a tool does is replayed with it
        others = (run.kind == "llm" and not (run.in_tool and is_covered) for run in runs)
        if "model" in self.kinds and any(others):
            self._uncovered("a model answered that is no LangChain chat model")
        of_provider = [call for model in answered for call in model.server_calls]
        watched = {run.name for run in events.tools} | {call.name for call in of_provider}
        for call in trace.tool_calls if "tool" in self.kinds else ():
            if call.name not in watched and call.status not in ("invalid", "not_run"):
                self._uncovered(f"{call.name} did not run as a LangChain tool")


@contextmanager
def _recordable(entry: TapeEntry) -> Iterator[None]:
    """Note in the entry why it cannot be replayed, if a value cannot be written to a tape."""
    try:
        yield
    except Exception as cause:  # it must not reach the agent, which would be blamed
        entry.unrecordable = str(cause)


def _positions(call: Call, result: Any) -> dict[str | None, int]:
    parts = result if call.streams else result.generations[:1]
    lists = (
        getattr(p.message, "tool_call_chunks" if call.streams else "tool_calls", ()) for p in parts
    )
    ids = dict.fromkeys(request["id"] for each in lists for request in each if request.get("id"))
    return {call_id: position for position, call_id in enumerate(ids)}


def _note_masks(trace: Trace, case_has_secrets: bool) -> None:
    """A check that a secret is not given away must not pass because the tape masked it."""
    reason = "the tape masks a secret that the agent passed on, so what it was is not known"
    if any(MASK in text for _, text in trace.replies):
        trace.note_gap(reason, "replies")
    if case_has_secrets and any(MASK in str(call.args) for call in trace.tool_calls):
        trace.note_gap(reason, "calls")


def _is_the_users(call: Call) -> bool:
    return call.kind == "user" or bool(call.within and _is_the_users(call.within))
