"""Watch one production run. The request only notes events; its trace is made later."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from agent_evals.adapters.inspection import unwrapped
from agent_evals.adapters.kinds.graphs import GraphAgent
from agent_evals.adapters.live.answers import prompt_of, reply_of_state
from agent_evals.adapters.live.conversation import Conversation, ObservedTurn
from agent_evals.adapters.live.recorder import Recorder
from agent_evals.adapters.live.tracing import trace_of
from agent_evals.adapters.protocol import Pause
from agent_evals.core.case import Case
from agent_evals.core.trace import Trace
from agent_evals.core.values import compact, plain, shallow_copy
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.inputs import attachments_of


def case_of(given: Any) -> Case:
    if isinstance(given, Mapping) and "messages" not in given:
        return Case(input=plain(given))
    return Case(input=prompt_of(given) if isinstance(given, str | dict) else compact(given))


class Watch:
    def __init__(self, given: Any, agent: GraphAgent, on_end: Callable[["Watch"], None]) -> None:
        self.given = given
        self.agent, self.on_end = agent, on_end
        self.recorder, self.started = Recorder(), time.perf_counter()
        self.recorder.given(given)
        self.error: BaseException | None = None
        self.latency = 0.0

    def step(self) -> AbstractContextManager[None]:
        return self.recorder.watching()

    def end(self, error: BaseException | None) -> None:
        self.recorder.close(abandon=False)
        self.recorder.output = shallow_copy(self.recorder.output)
        self.error, self.latency = error, time.perf_counter() - self.started
        if error is None or isinstance(error, Exception):  # not a caller who stopped listening
            self.on_end(self)

    def recorded(self) -> tuple[Case, Trace]:
        agent, events, case = self.agent, self.recorder.events, case_of(self.given)
        given = self.given if isinstance(self.given, dict) else case.input or ""
        exchange = ObservedTurn(prompt_of(case.input or ""), attachments=attachments_of(self.given))
        if self.error is None:
            pauses = [Pause(None) for node in events.nodes if node.paused][:1]
            written = events.keys_written(0) if unwrapped(agent.graph).checkpointer else None
            exchange.reply = reply_of_state(
                self.recorder.output, given, pauses, written, agent.layout, agent.options
            )
        conversation = Conversation(
            self.recorder,
            agent.parts.visibility(),
            [exchange],
            error=self.error,
            latency=self.latency,
        )
        trace = trace_of(conversation, agent.options, ResultRules(), case)
        if trace.status == "interrupted":  # in production, a pause is no fault
            case.expected.status, trace.error = "interrupted", None
        return case, trace
