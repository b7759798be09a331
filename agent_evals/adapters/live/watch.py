"""Run one case under the recorder, and keep the trace however the run ends."""

import asyncio
import re
import time
from dataclasses import dataclass
from functools import partial

from langgraph.errors import GraphRecursionError

from agent_evals.adapters.live.answers import as_text, is_message
from agent_evals.adapters.live.assemble import Exchange, assemble
from agent_evals.adapters.live.drivers import Driver, Given
from agent_evals.adapters.live.recorder import Recorder
from agent_evals.adapters.live.spans import Events
from agent_evals.adapters.recorded import Reading
from agent_evals.core.errors import describe
from agent_evals.core.threads import finishes
from agent_evals.core.trace import Status, Trace
from agent_evals.core.values import compact

# What LangGraph's and LangChain's prebuilt agents say in place of raising.
_APOLOGIES: dict[Status, re.Pattern[str]] = {
    "step_limit": re.compile(
        r"Sorry, need more steps to process this request\.|Model call limits exceeded:"
        r"|(Tool|'.+' tool) call limit reached:"
    ),
    "error": re.compile(r"Model call failed after \d+ attempt"),
}
_LIMIT_ERRORS = ("ModelCallLimitExceededError", "ToolCallLimitExceededError")


@dataclass
class Attempt:
    trace: Trace
    provider_error: BaseException | None = None  # what ended the run, unless a tool raised it


async def watch(
    driver: Driver,
    inputs: list[Given],
    timeout: float | None,
    reading: Reading,
    context_key: str | None,
    watched_tools: frozenset[str],
) -> Attempt:
    recorder = Recorder()
    exchanges: list[Exchange] = []

    async def converse() -> BaseException | None:
        try:
            with recorder.watching():
                for recorder.turn, given in enumerate(inputs):
                    written = partial(recorder.events.keys_written, recorder.turn)
                    exchanges.append(exchange := Exchange(prompt_of(given), written))
                    recorder.given(given)
                    await driver.say(given, exchange)
                    if exchange.paused or _gave_up(exchange, recorder.events):
                        break
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return error
        return None

    started = time.perf_counter()
    task = asyncio.create_task(converse())
    try:
        in_time = await finishes(task, timeout)
    finally:
        recorder.close(abandon=not task.done())
    latency = time.perf_counter() - started
    error = task.result() if in_time else None

    events = recorder.events
    status, reason = ending(error, exchanges, events)
    if not in_time or (timeout and latency > timeout and status == "ok"):
        status, reason = "timeout", f"no answer within {timeout:g} s"
    if status != "ok" and exchanges:
        exchanges[-1].answer = None
    try:
        trace = assemble(events, exchanges, reading, context_key, watched_tools)
    except Exception as fault:  # the agent can return anything; one case must not end the run
        trace = Trace(outputs=[exchange.answer for exchange in exchanges])
        events.faults.append(describe(fault))
    if events.faults and status == "ok":
        status, reason = "error", f"the run could not be captured: {events.faults[0]}"
    trace.status, trace.error, trace.latency = status, reason, round(latency, 6)
    if status == "ok":
        trace.warnings += driver.warnings
        if None in trace.outputs:
            trace.warnings.append(
                "no answer was found in what the agent returned; set `output_key`"
            )
    trace.watched = trace.watched or bool(events.models or events.tools or watched_tools)
    trace.warnings = list(dict.fromkeys(trace.warnings))
    from_tool = any(run.error is error for run in events.tools)
    return Attempt(trace, None if from_tool else error)


def prompt_of(given: Given) -> str:
    """What the user said, also where the input is the graph's own mapping."""
    if isinstance(given, str):
        return given
    messages = given.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else messages
    if isinstance(last, tuple | list) and len(last) == 2:
        last = last[1]
    if isinstance(last, str) or is_message(last):
        return as_text(last) or ""
    return compact(next(iter(given.values())) if len(given) == 1 else given)


def _gave_up(exchange: Exchange, events: Events) -> Status | None:
    answer = exchange.answer or ""
    status = next((status for status, words in _APOLOGIES.items() if words.match(answer)), None)
    return status if status and all(model.text != answer for model in events.models) else None


def ending(
    error: BaseException | None, exchanges: list[Exchange], events: Events
) -> tuple[Status, str | None]:
    if isinstance(error, GraphRecursionError) or type(error).__name__ in _LIMIT_ERRORS:
        return "step_limit", str(error).split(". ")[0]
    if error is not None:
        return "error", describe(error)
    if exchanges and exchanges[-1].paused:
        return (
            "interrupted",
            "the agent paused for a person, and `resume` has no answer that lets it go on",
        )
    if exchanges and (status := _gave_up(exchanges[-1], events)):
        return status, exchanges[-1].answer
    return "ok", None
