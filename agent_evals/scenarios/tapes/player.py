"""Give a recorded call's outcome to the agent, in the order of the recording."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import UUID

from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import interrupt

from agent_evals.adapters.interception.hooks import Call
from agent_evals.adapters.protocol import Session
from agent_evals.adapters.stage import StageFault
from agent_evals.core.errors import describe
from agent_evals.core.trace import Trace
from agent_evals.scenarios.hooks import enclosing_calls
from agent_evals.scenarios.tapes.files import TapeEntry
from agent_evals.scenarios.tapes.matching import Substitutions
from agent_evals.scenarios.tapes.runs import are_parallel
from agent_evals.scenarios.tapes.serialization import (
    deserialize,
    deserialize_chunks,
    deserialize_error,
    deserialize_reply,
)
from agent_evals.scenarios.tapes.side_effects import replay_writes

if TYPE_CHECKING:
    from agent_evals.scenarios.tapes.hook import TapeHook

PARALLEL_WAIT = 10.0  # seconds that a failure waits for parallel work, which may never come
LONGEST_WAIT = 600.0  # seconds for a cancellation, if the trial has no timeout
_POLL = 0.02
_NOT_CANCELLED = "it was cancelled in the recording, and now it is not. Record again"


class Player:
    """Plays a tape's entries in place of calls.

    Its coroutines serve synchronous calls too. For those they block where they would await, so
    `_run_now` can finish them without an event loop.
    """

    def __init__(self, hook: "TapeHook") -> None:
        self.hook, self.tape, self.tree = hook, hook.tape, hook.tree
        self.entries: dict[Call, TapeEntry] = {}  # of the calls that are being replayed
        self._asked: dict[Any, list[Any]] = {}  # what each replayed tool call has asked
        self._waiting: set[Call] = set()  # the calls that wait to be cancelled, or to fail
        self._left_waiting: Call | None = None
        self._is_over = False
        hook.stage.after_turns.insert(0, self._conversation_ended)

    async def _conversation_ended(self, session: Session) -> None:
        self._is_over = True

    def stop(self, trace: Trace) -> None:
        self._is_over = True
        if trace.status == "timeout" and self._left_waiting:
            self.hook.miss(self._left_waiting, _NOT_CANCELLED)

    def was_cut_off(self, place: str) -> bool:
        """Return whether a failure in a parallel branch may have kept this place off the tape."""
        entries = self.tape.old
        is_beside = any(e.stops_others and are_parallel(e.place, place) for e in entries)
        return is_beside and all(entry.place != place for entry in entries)

    def stand_in(
        self, call: Call, entry: TapeEntry, substitutions: Substitutions
    ) -> Callable[[], Any]:
        self.entries[call] = entry
        if call.streams:
            stream = partial(self._play_stream, call, entry, substitutions)
            return stream if call.is_async else lambda: _iterate_now(stream())
        play = partial(self._play, call, entry, substitutions)
        return play if call.is_async else lambda: _run_now(play())

    async def _play(self, call: Call, entry: TapeEntry, substitutions: Substitutions) -> Any:
        for question in (asked := self._asked.pop((call.name, call.id), [])):
            interrupt(question)  # takes the answer, as the tool did
        with self._decoding():
            for run in entry.inner:
                self._report(run, call.run_id, substitutions)
            outcome = entry.model_dump(exclude={"request", "inner"})
            entry = entry.model_copy(update=self.tape.restored(outcome, substitutions))
            await replay_writes(entry.state_writes, entry.store_writes, is_async=call.is_async)
            if entry.pause:
                self._asked[call.name, call.id] = [*asked, deserialize(entry.pause[0])]
                interrupt(deserialize(entry.pause[0]))
                raise self.hook.miss(call, "it got an answer where it had to wait for one")
            if entry.handoff:
                raise ParentCommand(deserialize_reply(call, entry.handoff))
        await self._fail_as_recorded(call, entry)
        with self._decoding():
            return deserialize_reply(call, entry.reply)

    async def _play_stream(
        self, call: Call, entry: TapeEntry, substitutions: Substitutions
    ) -> AsyncIterator[Any]:
        with self._decoding():
            outcome = entry.model_dump(include={"chunks", "error"})
            entry = entry.model_copy(update=self.tape.restored(outcome, substitutions))
            chunks = list(deserialize_chunks(entry.chunks or []))
        for chunk in chunks:
            yield chunk
        await self._fail_as_recorded(call, entry)
        if entry.cut_short:
            self.hook.ran_out(call)

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (GraphBubbleUp, StageFault):
            raise
        except Exception as error:
            self.hook.missed = True
            reason = f"{self.tape.path.name} has an entry that cannot be used: {describe(error)}"
            raise self.hook.refusal(reason) from None

    def _report(
        self, run: dict[str, Any], parent_id: UUID | None, substitutions: Substitutions
    ) -> None:
        """Put into the trace what ran inside a tool when it was recorded."""
        own = {key: value for key, value in run.items() if key != "inner"}
        own = self.tape.restored(own, substitutions, reaches_agent=False)
        run_id = self.tree.report_start(own, parent_id)
        for inner in run.get("inner", ()):
            self._report(inner, run_id, substitutions)
        self.tree.report_end(own, run_id)
        is_call = run["kind"] in ("chat_model", "llm", "tool")
        with self.hook.lock:
            self.hook.replayed += is_call and "mocked" not in run

    async def _fail_as_recorded(self, call: Call, entry: TapeEntry) -> None:
        """Repeat a recorded error or cancellation, waiting first to keep the order of events."""
        if entry.cancelled:
            self._left_waiting = call
            longest = PARALLEL_WAIT * 2 if entry.unrecordable else LONGEST_WAIT
            await self._wait(call, lambda: True, longest)
            if self._is_over:  # a thread cannot be cancelled, so the agent has left it behind
                raise StageFault("the trial has ended")
            raise self.hook.miss(call, entry.unrecordable or _NOT_CANCELLED)
        if entry.stops_others:
            await self._wait(call, partial(self._has_work_beside, entry.place), PARALLEL_WAIT)
        if entry.error:
            with self._decoding():
                error = deserialize_error(entry.error)
            raise error

    def _has_work_beside(self, place: str) -> bool:
        """Return whether recorded calls in parallel branches have yet to be replayed."""
        with self.hook.lock:
            waiting = list(self._waiting)
            playing = [
                entry
                for call, entry in list(self.entries.items())
                if not any(call in enclosing_calls(each) for each in waiting)
            ]
            return any(are_parallel(e.place, place) for e in (*self.tape.unused.values(), *playing))

    async def _wait(self, call: Call, should_wait: Callable[[], bool], longest: float) -> None:
        deadline, is_last = time.monotonic() + longest, False
        self._waiting.add(call)
        try:
            while not is_last:  # one more pause lets a finished call report its end
                is_last = self._is_over or time.monotonic() > deadline or not should_wait()
                if call.is_async:
                    await asyncio.sleep(_POLL)
                else:
                    time.sleep(_POLL)
        finally:
            self._waiting.discard(call)


def _run_now(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        work.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("a synchronous replay must not await")


def _iterate_now(stream: Any) -> Iterator[Any]:
    while (chunk := _run_now(anext(stream, None))) is not None:
        yield chunk
