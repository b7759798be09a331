"""Account for the model requests and tool calls that neither LangChain nor an SDK reports."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph

from agent_evals.adapters.interception import (
    background,
    direct_calls,
    handovers,
    tool_work,
    unfinished,
)
from agent_evals.adapters.interception.hooks import refusal_listeners
from agent_evals.adapters.interception.inside_models import is_in_langchain_model
from agent_evals.adapters.interception.langchain_calls import handlers_of
from agent_evals.adapters.interception.model_requests import (
    ModelRequest,
    http_patches,
    is_model_endpoint,
    read_request,
)
from agent_evals.adapters.interception.patches import Hold, Lease, Patch
from agent_evals.adapters.interception.sdks import calls as sdk_calls
from agent_evals.adapters.live.recorder import Recorder, current_recorder, is_watching
from agent_evals.adapters.stage import Stage
from agent_evals.core.trace import Trace
from agent_evals.core.usage import Tokens, Usage
from agent_evals.traces.events import ModelEvent

_FOREIGN = "in a thread that no trial started, so it may belong to this one"


@dataclass
class _SeenRequest:
    request: ModelRequest
    turn: int
    open_models: list[ModelEvent]  # one of them may have sent it from a thread or task of its own
    is_foreign: bool


@dataclass
class _Bypasses:
    """What one trial did, or may have done, that its recorder did not see."""

    recorder: Recorder
    requests: list[_SeenRequest] = field(default_factory=list)
    foreign_tools: list[str] = field(default_factory=list)
    refusal: str | None = None  # why work that may have been this trial's was refused

    def note(self, request: ModelRequest, *, is_foreign: bool) -> None:
        waiting = [model for model in self.recorder.events.models if model.end is None]
        self.requests.append(_SeenRequest(request, self.recorder.turn, waiting, is_foreign))

    def add_to(self, trace: Trace) -> None:
        """Count the tokens that were spent, and leave a gap for each call that the trace lacks."""
        trace.fault = trace.fault or self.refusal
        if not (self.requests or self.foreign_tools):
            return
        events = self.recorder.events
        listed = Counter(call.name for call in trace.tool_calls)
        ran = Counter(run.name for run in events.tools)
        for name in Counter(self.foreign_tools) - (listed - ran):
            trace.note_gap(f"{name} ran {_FOREIGN}", "calls", tool=name)
        listed -= Counter(call.name for model in events.models for call in model.requests)
        spent: list[tuple[str, Tokens | None]] = []
        for seen in self.requests:
            if 200 <= (seen.request.status or 0) < 300:
                self._add_request(seen, trace, listed, spent)
        if not events.models:  # any usage that the agent reported is about the same requests
            if len(spent) < trace.usage.model_calls:
                return
            trace.usage = Usage()
        for model, tokens in spent:
            trace.usage.record(model, tokens)

    def _add_request(
        self,
        seen: _SeenRequest,
        trace: Trace,
        listed: Counter[str],
        spent: list[tuple[str, Tokens | None]],
    ) -> None:
        model, reply = seen.request.model, seen.request.reply()
        tokens, asked = reply.tokens if reply else None, f"{model} was asked over plain HTTP"
        if tokens and any(span.tokens == tokens for span in seen.open_models):
            return
        if seen.is_foreign:
            asked = f"{model} was asked {_FOREIGN}"
        else:
            spent.append((model, tokens))
        if seen.is_foreign or not tokens:
            trace.note_gap(f"{asked}, and its tokens were not counted", "usage", turn=seen.turn)
        if reply is None and seen.request.offers_tools:
            trace.note_gap(f"{asked}, and its reply could not be read", "calls", turn=seen.turn)
        for name in reply.calls if reply else ():
            listed[name] -= 1
            if listed[name] < 0:
                reason = (
                    f"{asked}, and its call to {name} is not in the trace; "
                    "have the agent return its `messages` or `tool_calls`"
                )
                trace.note_gap(reason, "calls", turn=seen.turn, tool=name)


_trials: dict[Recorder, _Bypasses] = {}  # the trials that are running in this process


@contextmanager
def tracking_bypasses(stage: Stage) -> Iterator[None]:
    """Follow a trial into its threads, and watch for model requests that LangChain does not see."""
    noted = _Bypasses(stage.recorder)
    stage.on_trace.append(noted.add_to)
    if stage.agent.runs_here:
        _trials[stage.recorder] = noted
    try:
        with background.as_trial(_LEASE), direct_calls.lease_for(stage.agent).hold():
            yield
    finally:
        _trials.pop(stage.recorder, None)


def hold_patches() -> Hold:
    """Keep the trials' patches installed, so that a run need not install them for each trial."""
    return _LEASE.hold()


def _note_refusal(reason: str) -> None:
    for trial in list(_trials.values()):
        trial.refusal = trial.refusal or reason


refusal_listeners.append(_note_refusal)


def _note_request(method: str, path: str, body: Any) -> ModelRequest | None:
    if not is_model_endpoint(method, path) or sdk_calls.is_recording_a_call():
        return None
    if is_foreign := background.is_foreign():
        trials = list(_trials.values()) if background.runs_users_code() else []
    else:
        own = _trials.get(current_recorder()) if is_watching() else None
        trials = [own] if own and not is_in_langchain_model() else []
    if not (trials and (request := read_request(path, body))):
        return None
    for trial in trials:
        trial.note(request, is_foreign=is_foreign)
    return request


def _note_tool(run: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    if background.is_foreign() and not any(
        isinstance(handler, Recorder) for handler in handlers_of(args, kwargs)
    ):
        for trial in list(_trials.values()):
            trial.foreign_tools.append(tool.name)
    return run(tool, *args, **kwargs)


def _note_graph(stream: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_watching():
        current_recorder().graphs[id(graph)] = graph
    return stream(graph, *args, **kwargs)


def _note_remote_graph(stream: Any, graph: RemoteGraph, /, *args: Any, **kwargs: Any) -> Any:
    """Note a RemoteGraph that runs inside other work, since its calls cannot be seen."""
    if is_watching() and ((events := current_recorder().events).nodes or events.tools):
        current_recorder().remote_graphs.append(graph.assistant_id)
    return stream(graph, *args, **kwargs)


_STREAMS = vars(RemoteGraph).keys() & {"stream", "astream", "stream_events", "astream_events"}
_LEASE = Lease(
    *handovers.THREADS,
    *handovers.QUEUES,
    *unfinished.PATCHES,
    *direct_calls.PATCHES,
    *tool_work.PATCHES,
    *(Patch(Pregel, name, _note_graph) for name in ("stream", "astream")),
    *sdk_calls.PATCHES,
    *http_patches(_note_request),
    *(Patch(BaseTool, name, _note_tool) for name in ("run", "arun")),
    *(Patch(RemoteGraph, name, _note_remote_graph) for name in _STREAMS),
)
