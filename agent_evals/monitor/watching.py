"""Watch one production run. The request only notes events; its trace is made later."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from agent_evals.adapters.interception.patches import Lease
from agent_evals.adapters.interception.sdks.calls import PATCHES
from agent_evals.adapters.live.answers import prompt_of, reply_of_state
from agent_evals.adapters.live.conversation import Conversation, ObservedTurn
from agent_evals.adapters.live.recorder import Recorder
from agent_evals.adapters.live.tracing import trace_of
from agent_evals.adapters.protocol import Pause
from agent_evals.core.case import Case
from agent_evals.core.targets import Target, read_from_state
from agent_evals.core.trace import Trace
from agent_evals.core.values import shallow_copy
from agent_evals.monitor.start import RunStart
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.inputs import attachments_of

_SDK_LEASE = Lease(*PATCHES)


class RunRecorder:
    """Records one sampled run, and calls `on_end` unless its caller stopped listening."""

    def __init__(
        self, start: RunStart, targets: Sequence[Target], on_end: Callable[["RunRecorder"], None]
    ) -> None:
        self.start, self.targets, self.on_end = start, targets, on_end
        self.recorder, self.started = Recorder(), time.perf_counter()
        self.recorder.given(start.given)
        self.error: BaseException | None = None
        self.latency = 0.0
        self._sdk_patches = _SDK_LEASE.hold()

    def step(self) -> AbstractContextManager[None]:
        return self.recorder.watching()

    def end(self, error: BaseException | None) -> None:
        self.recorder.close(abandon=False)
        self._sdk_patches.release()
        self.recorder.output = shallow_copy(self.recorder.output)
        self.error, self.latency = error, time.perf_counter() - self.started
        if error is None or isinstance(error, Exception):  # not a caller who stopped listening
            self.on_end(self)

    def recorded(self) -> tuple[Case, Trace]:
        agent, events, case = self.start.agent, self.recorder.events, self.start.case()
        given = case.input or ""
        exchange = ObservedTurn(prompt_of(given), attachments=attachments_of(given))
        if self.error is None:
            pauses = [Pause(None) for node in events.nodes if node.paused][:1]
            written = events.keys_written(0) if self.start.state or case.given.messages else None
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
        if self.targets and trace.status == "ok":  # a graph returns only its output schema's keys
            returned = getattr(agent.graph, "output_channels", ())
            seen = [target for target in self.targets if target.state_key in returned]
            trace.targets = read_from_state(seen, self.recorder.output, [self.start.given], 0)
        if trace.status == "interrupted":  # in production, a pause is no fault
            case.expected.status, trace.error = "interrupted", None
        return case, trace
