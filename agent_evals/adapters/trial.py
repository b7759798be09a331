"""Run one trial: open a session, take the turns, and close the session however it ends."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from agent_evals.adapters.inspection import QUESTION_KEYS
from agent_evals.adapters.interception.bypasses import tracking_bypasses
from agent_evals.adapters.interception.bystanders import lift_lapsing_guards
from agent_evals.adapters.interception.hooks import begin_turn
from agent_evals.adapters.interception.install import intercepting
from agent_evals.adapters.interception.unfinished import left_running, may_call_tools
from agent_evals.adapters.kinds.stores import begin_trial
from agent_evals.adapters.live.answers import prompt_of
from agent_evals.adapters.live.conversation import (
    Conversation,
    ObservedTurn,
    ending_of,
    is_outage,
    outage_of,
)
from agent_evals.adapters.live.recorder import Recorder
from agent_evals.adapters.live.tracing import trace_of
from agent_evals.adapters.protocol import Agent, Pause, Session
from agent_evals.adapters.stage import Dialogue, Fixture, Stage, StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import describe
from agent_evals.core.trace import Interrupt, Trace
from agent_evals.core.values import plain
from agent_evals.files.disk import DISK_FULL, is_disk_full
from agent_evals.runtime.threads import is_ctrl_c, seconds_blocked_by_others, wait_or_cancel
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.events import ModelEvent
from agent_evals.traces.history import earlier_dialogue
from agent_evals.traces.inputs import Given, NoMessage, attachments_of
from agent_evals.traces.recorded import case_inputs

CLOSING_SECONDS = 30
LEFT_RUNNING = (
    "the agent left work running in the background, which may call tools; "
    "start a thread that never ends on import"
)


@dataclass
class Attempt:
    trace: Trace
    models: list[ModelEvent]
    provider_error: BaseException | None = None  # the outage, if there was one and a retry is safe


async def run_trial(
    agent: Agent,
    case: Case,
    timeout: float | None,
    result_rules: ResultRules,
    fixtures: Sequence[Fixture] = (),
    number: int = 0,
) -> Attempt:
    trial = _Trial(Stage(agent, case, number, timeout, Recorder(), AsyncExitStack()))
    # In a task of its own, so that no context variable that the agent sets outlives the trial.
    with tracking_bypasses(trial.stage):
        await asyncio.create_task(trial.run(fixtures))
    conversation, stage = trial.conversation, trial.stage
    trace = trace_of(conversation, stage.agent.options, result_rules, case)
    trace.fault = trial.fault or conversation.visibility.fault
    errors = [trial.cause, conversation.error, *(call.error for call in conversation.events.tools)]
    if any(map(is_disk_full, errors)):
        trace.fault = DISK_FULL
    outage = trial.outage if trial.fault else outage_of(conversation, stage.agent.runs_here)
    if outage and trace.status != "error" and not trace.fault:
        trace.error = describe(outage)
    trace.outage = outage is not None
    if trial.may_still_call_tools:
        trace.note_gap(LEFT_RUNNING, "calls")
    for add_to in stage.on_trace:
        add_to(trace)
    stage.clear_callbacks()
    to_retry = outage if conversation.visibility.is_repeatable else None
    return Attempt(trace, conversation.events.models, to_retry)


class _Trial:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.recorder = stage, stage.recorder
        self.conversation = Conversation(self.recorder)
        self.answers = deque(stage.case.resume)
        self.fault: str | None = None
        self.cause: BaseException | None = None  # the exception behind the fault
        self.outage: BaseException | None = None  # the server's error behind the fault, if any
        self.is_cut_off = False  # the agent was left in the middle of a turn
        self.may_still_call_tools = False  # the agent left background work that could
        self.seconds_held_up = 0.0  # while other trials blocked the event loop

    async def run(self, fixtures: Sequence[Fixture]) -> None:
        """Set up the fixtures, open a session, take the turns, read the state and clean up."""
        stage = self.stage
        begin_trial(stage.exits)
        try:
            for fixture in fixtures:
                await fixture.set_up(stage)
            if not any(hook.lapses for hook in stage.hooks):
                lift_lapsing_guards()
            for hook in stage.hooks:
                stage.exits.enter_context(intercepting(hook))
            if session := await self._open():
                stage.exits.push_async_callback(self._close, session)
                for prepare in stage.before_turns:
                    await prepare(session)
                await self._take_turns(session)
                for observe in stage.after_turns:
                    await observe(session)
        except StageFault as fault:
            self.fault, self.cause = str(fault), fault
            if not stage.agent.runs_here and fault.__context__ and is_outage(fault.__context__):
                self.outage = fault.__context__
        finally:
            await self._clean_up()

    async def _open(self) -> Session | None:
        limit = asyncio.timeout(self.stage.timeout)
        try:
            async with limit:
                session = await self.stage.agent.open(self.stage.case)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError | StageFault) or is_ctrl_c(error):
                raise
            self.conversation.error = error
            self.conversation.timed_out_after = self.stage.timeout if limit.expired() else None
            return None
        self.conversation.visibility = session.visibility
        return session

    async def _clean_up(self) -> None:
        try:
            await self.stage.exits.aclose()
        except StageFault as fault:
            self.fault, self.cause = self.fault or str(fault), self.cause or fault

    async def _take_turns(self, session: Session) -> None:
        conversation, user, inputs = (
            self.conversation,
            self.stage.user,
            case_inputs(self.stage.case),
        )
        if user and inputs[:1] == [""]:
            inputs[0] = NoMessage()
        try:
            await self._run_turns_in_time(session, inputs)
            if user:
                await self._run_simulated_turns(session, user, inputs)
            if not self.is_cut_off:
                work = await left_running(self.recorder.background_work)
                self.stage.has_unfinished_work = bool(work)
                self.may_still_call_tools = any(map(may_call_tools, work))
        finally:
            self.recorder.close(abandon=self.is_cut_off)
            conversation.unused_answers = len(self.answers)

    async def _run_simulated_turns(
        self,
        session: Session,
        user: Callable[[Dialogue], Awaitable[str | None]],
        inputs: list[Given],
    ) -> None:
        """Run the simulated user's turns. The user's own work is neither recorded nor timed."""
        conversation, exchanges = self.conversation, self.conversation.exchanges
        assert self.stage.case.user
        earlier = earlier_dialogue(self.stage.case)
        try:
            while ending_of(conversation).status == "ok":
                if (text := await user(earlier + _dialogue(inputs, exchanges))) is None:
                    if earlier and not exchanges:
                        raise StageFault("the simulated user said nothing after the earlier turns")
                    conversation.ended = "user"
                    return
                if len(exchanges) >= self.stage.case.user.max_turns:
                    conversation.ended = "max_turns"
                    return
                inputs.append(text)
                await self._run_turns_in_time(session, [text], simulated=True)
        except StageFault:
            conversation.ended = "user"
            raise
        conversation.ended = "agent"

    async def _run_turns_in_time(
        self, session: Session, inputs: list[Given], *, simulated: bool = False
    ) -> None:
        """Run turns within the timeout, which covers all turns.

        It leaves out time in a server's queue, and time in which other trials block the event loop.
        """
        conversation, timeout = self.conversation, self.stage.timeout
        started, self.is_cut_off = time.perf_counter() - session.seconds_queued(), True

        def latency() -> float:
            return conversation.latency + time.perf_counter() - session.seconds_queued() - started

        def own_time() -> float:
            return latency() - (seconds_blocked_by_others() - blocked_before)

        blocked_before = seconds_blocked_by_others() - self.seconds_held_up
        task = asyncio.create_task(self._run_turns(session, inputs, simulated))
        try:
            while not task.done() and (timeout is None or own_time() < timeout):
                await asyncio.wait([task], timeout=timeout and max(timeout - own_time(), 0.01))
        finally:
            self.is_cut_off = not await wait_or_cancel(task, 0)
        used, conversation.latency = own_time(), latency()
        self.seconds_held_up = conversation.latency - used
        conversation.error = None if self.is_cut_off else task.result()
        # An agent that blocks the event loop finishes before the timeout can fire.
        late = timeout and used > timeout and ending_of(conversation).status == "ok"
        if self.is_cut_off or late:
            conversation.timed_out_after = timeout

    async def _run_turns(
        self, session: Session, inputs: list[Given], simulated: bool
    ) -> BaseException | None:
        exchanges = self.conversation.exchanges
        try:
            with self.recorder.watching():
                for number, given in enumerate(inputs):
                    if number and ending_of(self.conversation).status != "ok":
                        break
                    self.recorder.turn = len(exchanges)
                    exchange = ObservedTurn(str(prompt_of(given)), simulated=simulated)
                    exchange.attachments = attachments_of(given)
                    exchanges.append(exchange)
                    self.recorder.given(given)
                    begin_turn(given)
                    exchange.reply = await session.say(given)
                    await self._answer_pauses(session, exchange)
        except BaseException as error:
            if is_ctrl_c(error):
                raise
            if session.unfinished:
                exchanges[-1].reply = session.unfinished
            return error
        return None

    async def _answer_pauses(self, session: Session, exchange: ObservedTurn) -> None:
        while exchange.reply.pauses and self.answers and session.can_resume:
            waiting = exchange.reply.pauses[: len(self.answers)]
            answers = [(pause, self.answers.popleft()) for pause in waiting]
            for pause, answer in answers:
                self._record_pause(pause, answer=plain(answer), answered=True)
            if any(pause.id is None and answer is False for pause, answer in answers):
                return  # `false` stops at a breakpoint
            exchange.reply = await session.resume(answers)
        for pause in exchange.reply.pauses:
            self._record_pause(pause)

    def _record_pause(self, pause: Pause, **answer: Any) -> None:
        noted = Interrupt(value=plain(pause.value), turn=self.recorder.turn, **answer)
        self.recorder.note_pause(noted)

    async def _close(self, session: Session) -> None:
        try:
            async with asyncio.timeout(CLOSING_SECONDS):
                await session.close()
        except (Exception, SystemExit) as error:
            session.visibility.warnings.append(f"the agent could not be closed: {describe(error)}")


def _dialogue(inputs: list[Given], exchanges: list[ObservedTurn]) -> Dialogue:
    """Return the conversation as a user sees it, without the other fields of a mapping input."""
    said: Dialogue = []
    for given, exchange in zip(inputs, exchanges, strict=True):
        words = exchange.prompt
        if isinstance(given, dict) and not given.get("messages"):
            words = next((str(given[key]) for key in QUESTION_KEYS if key in given), "")
        if words:
            said.append({"role": "user", "content": words})
        said.append({"role": "assistant", "content": exchange.reply.answer or ""})
    return said
