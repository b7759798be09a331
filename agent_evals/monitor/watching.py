"""Watch one production run. The request only notes events; its trace is made later."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from agent_evals.adapters.live.answers import as_text, find_answer, new_messages, pick
from agent_evals.adapters.live.assemble import Exchange, assemble
from agent_evals.adapters.live.recorder import Recorder
from agent_evals.adapters.live.watch import ending, prompt_of
from agent_evals.adapters.options import Options
from agent_evals.adapters.recorded import Reading
from agent_evals.core.case import Case
from agent_evals.core.trace import Trace
from agent_evals.core.values import compact, plain, shallow_copy


def case_of(given: Any) -> Case:
    if isinstance(given, Mapping) and "messages" not in given:
        return Case(input=plain(given))
    return Case(input=prompt_of(given) if isinstance(given, str | dict) else compact(given))


class Watch:
    def __init__(self, given: Any, options: Options, on_end: Callable[["Watch"], None]) -> None:
        self.given = given
        self.options, self.on_end = options, on_end
        self.recorder, self.started = Recorder(), time.perf_counter()
        self.recorder.given(given)
        self.error: BaseException | None = None
        self.latency = 0.0

    def step(self) -> AbstractContextManager[None]:
        return self.recorder.watching()

    def end(self, error: BaseException | None) -> None:
        self.recorder.close(abandon=False)
        self.recorder.events.output = shallow_copy(self.recorder.events.output)
        self.error, self.latency = error, time.perf_counter() - self.started
        if error is None or isinstance(error, Exception):  # not a caller who stopped listening
            self.on_end(self)

    def recorded(self) -> tuple[Case, Trace]:
        events, options, case = self.recorder.events, self.options, case_of(self.given)
        exchange = Exchange(prompt_of(case.input or ""), partial(events.keys_written, 0))
        exchange.paused = any(node.paused for node in events.nodes)
        state = events.output
        if self.error is None and not exchange.paused:
            exchange.messages = new_messages(pick(state, "messages"), exchange.prompt)
            if options.output_key or not isinstance(state, Mapping):
                exchange.answer = as_text(
                    pick(state, options.output_key) if options.output_key else state
                )
            else:
                exchange.answer = find_answer(state, exchange.messages)
        reading = Reading(context_tools=options.context_tools)
        trace = assemble(events, [exchange], reading, options.context_key, frozenset())
        trace.status, trace.error = ending(self.error, [exchange], events)
        trace.latency = round(self.latency, 6)
        if trace.status == "interrupted":  # in production, a pause is no fault
            case.expected.status, trace.error = "interrupted", None
        return case, trace
