"""Play a tape's entry in place of a call.

It is written once, as coroutines. For a synchronous call they block where they would await, so
`_run_now` can take them to their end without an event loop.
"""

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
from agent_evals.scenarios.tapes.files import TapeEntry
from agent_evals.scenarios.tapes.frozen import thaw, thaw_error
from agent_evals.scenarios.tapes.matching import Fills
from agent_evals.scenarios.tapes.replies import thaw_chunks, thaw_reply
from agent_evals.scenarios.tapes.runs import are_parallel
from agent_evals.scenarios.tapes.writes import is_inside, write_again

if TYPE_CHECKING:
    from agent_evals.scenarios.tapes.hook import TapeHook

PATIENCE = 10.0  # seconds that a failure waits for parallel work, which a changed agent may not do
LONGEST_WAIT = 600.0  # seconds for a cancellation, if the trial has no timeout
_POLL = 0.02
_NOT_CANCELLED = "it was cancelled in the recording, and now it is not. Record again"


def named(call: Call) -> str:
    return "a request for the simulated user" if call.kind == "user" else f"a call to {call.name}"


class Player:
    def __init__(self, hook: "TapeHook") -> None:
        self.hook, self.take, self.tree = hook, hook.take, hook.tree
        self.entries: dict[Call, TapeEntry] = {}  # those that are being played
        self._asked: dict[Any, list[Any]] = {}  # what each replayed tool call has asked
        self._waiting: set[Call] = set()  # for their cancellation, or for their turn to fail
        self._left_waiting: Call | None = None
        self._is_over = False
        hook.stage.after_talk.insert(0, self._talk_ended)

    async def _talk_ended(self, session: Session) -> None:
        self._is_over = True

    def stop(self, trace: Trace) -> None:
        self._is_over = True
        if trace.status == "timeout" and self._left_waiting:
            self.hook.miss(self._left_waiting, _NOT_CANCELLED)

    def was_cut_off(self, place: str) -> bool:
        """Whether a failure beside this place may have stopped the recording before it got here."""
        entries = self.take.old
        is_beside = any(e.stops_others and are_parallel(e.place, place) for e in entries)
        return is_beside and all(entry.place != place for entry in entries)

    def stand_in(self, call: Call, entry: TapeEntry, fills: Fills) -> Callable[[], Any]:
        self.entries[call] = entry
        if call.streams:
            stream = partial(self._play_stream, call, entry, fills)
            return stream if call.is_async else lambda: _iterate_now(stream())
        play = partial(self._play, call, entry, fills)
        return play if call.is_async else lambda: _run_now(play())

    async def _play(self, call: Call, entry: TapeEntry, fills: Fills) -> Any:
        for question in (asked := self._asked.pop((call.name, call.id), [])):
            interrupt(question)  # takes the answer, as the tool did
        with self._reading():
            for run in entry.inner:
                self._report(run, call.run_id, fills)
            outcome = entry.model_dump(exclude={"request", "inner"})
            entry = entry.model_copy(update=self.take.restored(outcome, fills))
            await write_again(entry.state_writes, entry.store_writes, is_async=call.is_async)
            if entry.pause:
                self._asked[call.name, call.id] = [*asked, thaw(entry.pause[0])]
                interrupt(thaw(entry.pause[0]))
                raise self.hook.miss(call, "it got an answer where it had to wait for one")
            if entry.handoff:
                raise ParentCommand(thaw_reply(call, entry.handoff))
        await self._fail_as_recorded(call, entry)
        with self._reading():
            return thaw_reply(call, entry.reply)

    async def _play_stream(self, call: Call, entry: TapeEntry, fills: Fills) -> AsyncIterator[Any]:
        with self._reading():
            outcome = entry.model_dump(include={"chunks", "error"})
            entry = entry.model_copy(update=self.take.restored(outcome, fills))
            chunks = list(thaw_chunks(entry.chunks or []))
        for chunk in chunks:
            yield chunk
        await self._fail_as_recorded(call, entry)
        if entry.cut_short:
            raise self.hook.miss(call, "the agent reads more of it than was recorded")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (GraphBubbleUp, StageFault):
            raise
        except Exception as error:
            self.hook.missed = True
            reason = f"{self.take.path.name} has an entry that cannot be used: {describe(error)}"
            raise self.hook.refusal(reason) from None

    def _report(self, run: dict[str, Any], parent_id: UUID | None, fills: Fills) -> None:
        """Put into the trace what ran inside a tool when it was recorded."""
        own = {key: value for key, value in run.items() if key != "inner"}
        own = self.take.restored(own, fills, reaches_agent=False)
        run_id = self.tree.report_start(own, parent_id)
        for inner in run.get("inner", ()):
            self._report(inner, run_id, fills)
        self.tree.report_end(own, run_id)
        is_call = run["kind"] in ("chat_model", "llm", "tool")
        with self.hook.lock:
            self.hook.replayed += is_call and "mocked" not in run

    async def _fail_as_recorded(self, call: Call, entry: TapeEntry) -> None:
        """Replayed calls take no time, so their order is kept by waiting."""
        if entry.cancelled:
            self._left_waiting = call
            longest = PATIENCE * 2 if entry.unrecordable else LONGEST_WAIT
            await self._wait(call, lambda: True, longest)
            if self._is_over:  # a thread cannot be cancelled, so the agent has left it behind
                raise StageFault("the trial has ended")
            raise self.hook.miss(call, entry.unrecordable or _NOT_CANCELLED)
        if entry.stops_others:
            await self._wait(call, partial(self._has_work_beside, entry.place), PATIENCE)
        if entry.error:
            with self._reading():
                error = thaw_error(entry.error)
            raise error

    def _has_work_beside(self, place: str) -> bool:
        """Whether calls that the recording made in parallel branches are still to come."""
        with self.hook.lock:
            waiting = list(self._waiting)
            playing = [
                entry
                for call, entry in list(self.entries.items())
                if not any(is_inside(each, call) for each in waiting)
            ]
            return any(are_parallel(e.place, place) for e in (*self.take.unused.values(), *playing))

    async def _wait(self, call: Call, goes_on: Callable[[], bool], longest: float) -> None:
        deadline, is_last = time.monotonic() + longest, False
        self._waiting.add(call)
        try:
            while not is_last:  # one more pause lets a finished call report its end
                is_last = self._is_over or time.monotonic() > deadline or not goes_on()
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
