"""Replay the calls that a trial's tape holds, and record the others."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.types import Command

from agent_evals.adapters.interception.hooks import Call
from agent_evals.adapters.live.conversation import is_outage
from agent_evals.adapters.private import functions_of
from agent_evals.adapters.protocol import Session
from agent_evals.adapters.stage import Stage, StageFault, Tape
from agent_evals.core.scenario import Mocks
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest, plain
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.scenarios.hooks import LOST_THREAD, TrialHook, enclosing_calls
from agent_evals.scenarios.tapes.files import TapeEntry, TapeFile
from agent_evals.scenarios.tapes.matching import Substitutions, model_request, tool_request
from agent_evals.scenarios.tapes.network import is_network_guarded
from agent_evals.scenarios.tapes.player import Player
from agent_evals.scenarios.tapes.recording import OpenTape
from agent_evals.scenarios.tapes.runs import (
    RunTree,
    TracedRun,
    only_delegates,
    runs_in,
)
from agent_evals.scenarios.tapes.serialization import (
    CannotSerialize,
    serialize,
    serialize_chunks,
    serialize_error,
    serialize_reply,
)
from agent_evals.scenarios.tapes.side_effects import (
    SharedState,
    StoreWatcher,
    stop_watching,
    watch_effects,
    watch_state,
)
from agent_evals.scenarios.tapes.tool_code import ToolCode
from agent_evals.traces.events import Work
from agent_evals.traces.schemas import tool_schemas

_NO_TOOL = "did not run as a LangChain tool; to let it run, set `replay: {calls: [models]}`"
_IN_PLACE = (
    "it changes the graph's state in place, which a tape cannot repeat; "
    "return `Command(update=...)`, or let it run with `replay: {calls: [models]}`"
)


class TapeHook(TrialHook, Tape):
    """Decides for each call of a trial whether to replay it, record it or refuse it."""

    def __init__(
        self, stage: Stage, file: TapeFile, mode: str, kinds: set[str], mocks: Mocks, code: ToolCode
    ) -> None:
        self.tape = OpenTape(file, stage.case, stage.number, mode, stage.agent.secrets())
        super().__init__(stage)
        self.kinds, self.is_strict = kinds, mode == "strict"
        self.guards = (TapeHook, frozenset(kinds)) if self.is_strict else None
        self.mocks, self.code, self.tree = mocks, code, RunTree(stage.recorder)
        self.player = Player(self)
        self.being_recorded: dict[Call, TapeEntry] = {}
        self.acting: set[Call] = set()  # the recorded tools that had an effect of their own
        self.run_live: dict[Call, str] = {}  # the namespace of each tool that strict mode runs
        self.shared: dict[Call, SharedState] = {}
        self.stores = StoreWatcher()
        self.pauses: dict[Any, list[Any]] = defaultdict(list)  # what each tool call has asked
        self.positions: dict[str | None, int] = {}  # of each tool call in its model's reply
        self.outages: list[TapeEntry] = []
        self.graph_tools = frozenset[str]()
        self.replayed = 0
        self.gave_a_mask = self.missed = False

    async def through(self, kind: str, request: Any, ask: Callable[[], Awaitable[Any]]) -> Any:
        call = Call("user", kind)
        wanted = TapeEntry(kind="user", place=str(self.stage.recorder.turn), request=plain(request))
        if "user" in self.kinds and (found := self._find(call, wanted)):
            self.replayed += 1
            return self.tape.restored(found[0].reply, found[1])
        self.being_recorded.pop(call, None)
        try:
            with call.running():
                reply = await ask()
        except BaseException:
            self.tape.drop([wanted])
            raise
        wanted.reply = plain(reply)
        return reply

    def stand_in(self, call: Call) -> Callable[[], Any] | None:
        if not self.is_agents_work() or any(c.kind == "user" for c in enclosing_calls(call)):
            return None
        run = self._run_of(call)
        if call.within in self.run_live and self.run_live[call.within] == run.namespace:
            self._refuse_live_tool(call.within, f"makes {_describe_call(call)}")
        if call.kind == "tool" and call.id in self.positions:
            run.place += f"/call:{self.positions[call.id]}"
        if call.kind not in self.kinds:
            return None
        wanted = self._entry_for(call, f"{self.stage.recorder.turn}{run.place}")
        with self.lock:
            if found := self._find(call, wanted):
                self.replayed += 1
            elif call in self.being_recorded:
                run.entries.append(wanted)
        if not found:
            if call.kind == "tool" and call in self.being_recorded:
                self._watch_writes(call, wanted)
                watch_effects(call, lambda _: self.acting.add(call), self.lease)
            elif call.kind == "tool":
                if self._work_of(call):  # it holds a connection now, or has changed memory
                    self._refuse_live_tool(call, "may change what it holds")
                self.run_live[call] = run.namespace
                watch_effects(call, partial(self._refuse_live_tool, call), self.lease)
            return None
        if span := self.stage.recorder.tool_span(call.run_id):
            span.stand_in, span.work, span.watch = "replay", found[0].work, None
        return self.player.stand_in(call, *found)

    def _refuse_live_tool(self, tool: Call, what: str) -> None:
        """Refuse a call or side effect of a tool that was run as it seemed only to delegate."""
        raise self.miss(tool, f"the tape has no result for it, and it {what} itself; record again")

    def _work_of(self, tool: Call) -> Work | None:
        span = self.stage.recorder.tool_span(tool.run_id)
        return span.watch.work() if span and span.watch else None

    def _run_of(self, call: Call) -> TracedRun:
        """Return a tool's own run, or the run that a model is called in."""
        return self.tree.runs.get(call.run_id) or self.tree.current()

    def _entry_for(self, call: Call, place: str) -> TapeEntry:
        if call.kind == "model":
            return TapeEntry(kind="model", place=place, request=model_request(call))
        request = tool_request(call, self.stage.case)
        if asked := self.pauses[call.name, call.id]:
            request |= plain({"asked": asked, "resume": self.stage.case.resume})
        functions = functions_of(call.target)
        code, classes = self.code.digest(functions), self.code.held_by(functions)
        return TapeEntry(kind="tool", place=place, request=request, code=code, classes=classes)

    def _find(self, call: Call, wanted: TapeEntry) -> tuple[TapeEntry, Substitutions] | None:
        """Return the call's entry, or None to make the call. Strict mode raises StageFault."""
        why_stale = partial(self._why_stale, wanted)
        found = self.tape.find(wanted, why_stale)
        entry = found[0] if found else None
        if entry and not (entry.unrecordable or entry.runs):
            self.gave_a_mask |= MASK in json.dumps([entry.reply, entry.chunks])
            return found
        if not self.is_strict:
            self.tape.drop([entry] if entry else [])
            self.tape.new.append(wanted)
            self.being_recorded[call] = wanted
            return None
        if entry and entry.runs:
            return None
        if entry:
            raise self.miss(call, str(entry.unrecordable))
        why = f"{self.tape.why_missing(wanted, why_stale)}. If the change is meant, record again"
        if self.player.was_cut_off(wanted.place):
            return wanted.model_copy(update={"cancelled": True, "unrecordable": why}), []
        raise self.miss(call, why)

    def _why_stale(self, wanted: TapeEntry, entry: TapeEntry) -> str | None:
        """Return why a tool's entry cannot be used although its request matches."""
        if entry.kind != "tool":
            return None
        if entry.code is None:
            is_read = not entry.runs and {"state", "store"} & {*self.stage.case.expectations()}
            return "a tape of format 1 does not hold what a tool wrote" if is_read else None
        if entry.code != wanted.code or any(
            wanted.classes.get(name, code) != code for name, code in entry.classes.items()
        ):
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
        return self.refusal(f"{self.tape.path.name} cannot replay {_describe_call(call)}: {why}")

    def _watch_writes(self, tool: Call, entry: TapeEntry) -> None:
        def note(writes: list[Any], write: Any) -> None:
            with _recordable(entry):
                writes.append(serialize(write))

        watch_state(tool, partial(note, entry.state_writes))
        self.stores.watch(tool, partial(note, entry.store_writes), self.lease)
        with _recordable(entry):
            self.shared[tool] = SharedState(tool)

    def ended(self, call: Call, result: Any, error: BaseException | None) -> None:
        if call.kind == "model" and result:
            self.positions |= _positions(call, result)
            if call.target is None and self.is_strict and "tool" in self.kinds:
                self._refuse_plain_functions(call, result.generations[0].message)
        stop_watching(call)
        if entry := self.being_recorded.get(call):
            with _recordable(entry):
                self._fill_in(entry, call, result, error)
            if call.kind == "model" and error is not None and is_outage(error):
                self.outages.append(entry)
            del self.being_recorded[call]
        if not isinstance(error, GraphInterrupt):
            self.pauses.pop((call.name, call.id), None)
        else:
            self.pauses[call.name, call.id] += [pause.value for pause in error.args[0][:1]]
        self.player.entries.pop(call, None)
        self.shared.pop(call, None)

    def _refuse_plain_functions(self, call: Call, reply: Any) -> None:
        """Refuse an SDK's reply that calls a plain function, which the agent would run for real."""
        covered = {entry.request.get("tool") for entry in self.tape.old if entry.kind == "tool"}
        covered |= {*self.graph_tools, *self.mocks, *(self.stage.case.mocks or ())}
        asked = {request["name"] for request in reply.tool_calls}
        offered = tool_schemas(call.options.get("tools") or ())
        for name in sorted((asked & offered.keys()) - covered):
            raise self.miss(call, f"it asks for {name}, which {_NO_TOOL}")

    async def _opened(self, session: Session) -> None:
        await super()._opened(session)
        self.graph_tools = session.visibility.watched_tools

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
        if call in self.shared and self.shared[call].has_changed():
            raise CannotSerialize(_IN_PLACE)
        if call.streams:
            entry.chunks = serialize_chunks(result)
            entry.cut_short = isinstance(error, GeneratorExit)
        if isinstance(error, GraphInterrupt):
            entry.pause = [serialize(pause.value) for pause in error.args[0][:1]]
        elif isinstance(error, ParentCommand):
            entry.handoff = serialize_reply(call, error.args[0])
        elif isinstance(error, GraphBubbleUp):
            raise CannotSerialize(f"a tape cannot hold {type(error).__name__}")
        elif isinstance(error, Exception):
            entry.error = serialize_error(error)
        elif not (call.streams or entry.cancelled):
            entry.reply = serialize_reply(call, result)

    def _note_inner_runs(
        self, entry: TapeEntry, tool: Call, result: Any, error: BaseException | None
    ) -> None:
        """Record what ran inside a tool. A tool that only delegates is marked to run on replay."""
        run = self._run_of(tool)
        work: Work | None = "seen" if tool in self.acting else self._work_of(tool)
        if not work and only_delegates(run, result, error):
            entry.runs, entry.cancelled = True, False
            entry.state_writes, entry.store_writes = [], []
            if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
                entry.error = serialize_error(error)  # it shows why the work beside it stopped
            return
        first = result[0] if isinstance(result, list) and result else result
        entry.work = work if run.children or isinstance(first, Command) else None
        entry.inner = self.tree.serialize_children(run)
        entry.mocks = self._mocks_digest(entry)
        inner = [e for each in (run, *run.below()) for e in each.entries if e is not entry]
        with self.lock:
            self.tape.drop(inner)

    def ran_out(self, call: Call) -> None:
        raise self.miss(call, "the agent reads more of it than was recorded")

    def lost(self, call: Call) -> None:
        if call.kind == "model" and self.is_strict and not is_network_guarded():
            return  # that guard has lapsed, and only tools stay refused
        what = f"{_describe_call(call)} came {LOST_THREAD}"
        if call.kind in self.kinds and (fault := self._uncovered(what)):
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
        self._check_unrecordable_calls(trace)
        if self.gave_a_mask:
            _note_masks(trace, self.tape.case_has_secrets())
        if self.is_strict and not self.tape.exists:
            self.missed = True
            self.refusal(f"{self.tape.path.name} cannot be replayed: {self.tape.why_empty()}")
        trace.replay_miss |= self.missed

    def save(self, trace: Trace) -> None:
        """Write the new entries. A UsageError ends the run before the trial is stored."""
        if self.is_strict:
            return
        with self.lock:
            self._close_entries(trace)
            if self.outages and trace.outage and self.tape.would_replace():
                trace.warnings.append("the model's provider failed, so the earlier tape was kept")
                return
            trace.warnings += dict.fromkeys(
                f"a call to {entry.request.get('tool', 'a model')} could not be recorded: {why}"
                for entry in self.tape.new
                if (why := entry.unrecordable)
            )
            self.tape.save(ran_well=trace.status != "error" and not trace.fault)

    def _close_entries(self, trace: Trace) -> None:
        """Mark the calls that never ended, and the errors that may be the cause."""
        for call, entry in list(self.being_recorded.items()):
            entry.cancelled = True
            if call.kind == "tool":
                stop_watching(call)
                self._note_inner_runs(entry, call, None, TimeoutError())
                entry.error = None
        cancelled = [entry for entry in self.tape.new if entry.cancelled]
        for entry in self.tape.new:
            entry.stops_others = bool(entry.error and (cancelled or trace.status == "error"))
        for entry in self.outages:
            entry.outage = trace.outage
        if trace.status == "timeout" or trace.fault:
            self.tape.drop(cancelled)

    def _check_unrecordable_calls(self, trace: Trace) -> None:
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
                self._uncovered(f"{call.name} {_NO_TOOL}")


@contextmanager
def _recordable(entry: TapeEntry) -> Iterator[None]:
    """Note in the entry why it cannot be replayed, if a value cannot be written to a tape."""
    try:
        yield
    except Exception as cause:  # if the error reached the agent, the agent would be blamed
        entry.unrecordable = str(cause)


def _positions(call: Call, result: Any) -> dict[str | None, int]:
    parts = result if call.streams else result.generations[:1]
    lists = (
        getattr(p.message, "tool_call_chunks" if call.streams else "tool_calls", ()) for p in parts
    )
    ids = dict.fromkeys(request["id"] for each in lists for request in each if request.get("id"))
    return {call_id: position for position, call_id in enumerate(ids)}


def _note_masks(trace: Trace, case_has_secrets: bool) -> None:
    """Add a gap where the tape masked a secret, so that a check for leaks cannot pass."""
    reason = "the tape masks a secret that the agent passed on, so what it was is not known"
    if any(MASK in text for _, text in trace.replies):
        trace.note_gap(reason, "replies")
    if case_has_secrets and any(MASK in str(call.args) for call in trace.tool_calls):
        trace.note_gap(reason, "calls", "arguments")


def _describe_call(call: Call) -> str:
    return "a request for the simulated user" if call.kind == "user" else f"a call to {call.name}"
