"""Replay a trial up to its edits, and keep the agent from repeating a real side effect."""

import json
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.retrievers import BaseRetriever
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from agent_evals.adapters.interception.hooks import Call, current_call, own_call_hooks
from agent_evals.adapters.interception.langchain_calls import CallWrapper
from agent_evals.adapters.interception.patches import Patch
from agent_evals.adapters.live.answers import prompt_of
from agent_evals.adapters.live.recorder import current_model
from agent_evals.adapters.private import wrapped_retriever
from agent_evals.adapters.stage import Dialogue, Stage, StageFault
from agent_evals.core.scenario import Mock
from agent_evals.core.trace import Edit, ShownReply, ToolCall, Trace
from agent_evals.core.values import compact, signature
from agent_evals.metrics.toolset import Toolset
from agent_evals.scenarios.forks.fork import Fork
from agent_evals.scenarios.forks.record import ReplayedTrace
from agent_evals.scenarios.hooks import LOST_THREAD, TrialHook, enclosing_calls, has_artifact
from agent_evals.scenarios.mocks.hook import mock_result
from agent_evals.scenarios.tapes.side_effects import Outside, stop_watching, watch_effects
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.content import documents_in, found_nothing
from agent_evals.traces.events import ModelEvent, ToolEvent
from agent_evals.traces.replies import prompt_digest
from agent_evals.traces.schemas import tool_schemas

StandIn = Callable[[], Any] | None


class ForkHook(TrialHook):
    """Runs one fork. While an edit is pending, the agent has to follow the record.

    It is asked after the mocks, so a call that reaches `stand_in` would otherwise run for real.
    """

    def __init__(
        self,
        stage: Stage,
        fork: Fork,
        toolset: Toolset,
        rules: ResultRules,
        handoffs: set[str],
        outside: Outside | None,
    ) -> None:
        self.record = ReplayedTrace(fork.record, fork.edits, stage.case)
        super().__init__(stage)
        self.edits, self.pending = fork.edits, list(fork.edits)
        self.patches = _PATCHES
        self.toolset, self.rules, self.handoffs = toolset, rules, handoffs
        self.outside = outside  # tests whether an effect is outside the world; None without one
        self.guards = None if outside else ForkHook
        self.forced: deque[ShownReply] = deque()  # for the requests that follow an edited reply
        self.last_forced: ModelEvent | None = None
        self.edited_runs: set[ToolEvent] = set()
        self.runs_like: Counter[int] = Counter()  # how often each edited call was made, by index
        self.replayed = self.turns = 0
        stage.recorder.listeners.append(self._check_result)
        stage.exits.callback(stop_watching, stage.recorder)
        if stage.user:
            stage.user = partial(self._user_says, stage.user)

    def turn_begins(self, given: Any) -> None:
        # The input may show what a mask in the record stands for.
        self.record.matches(self.record.user_message(self.turns), prompt_of(given))
        self.turns += 1
        refuse = partial(self._refuse_effect, "the agent's own code")
        watch_effects(self.stage.recorder, refuse, self.lease, self.outside)

    async def _user_says(self, ask: Callable[[Dialogue], Any], said: Dialogue) -> Any:
        if self.fault:
            return None
        if not self.pending:
            return await ask(said)
        user = self.stage.case.user
        if user and user.replies:  # each rule is used once, so they have to be used up again
            await ask(said)
        return self._restored(self.record.user_message(self.turns), "the user's message")

    def stand_in(self, call: Call) -> StandIn:
        if not self.is_agents_work():
            return None
        with self.lock:
            if self.fault:
                raise StageFault(self.fault)
            if call.kind == "model":
                return self._reply_to(call)
            return self._result_for(call) if call.kind == "tool" else None

    def _reply_to(self, call: Call) -> StandIn:
        if (model := current_model()) is None:
            raise self.refusal(f"the fork cannot tell where {call.name} was called")
        address = self.stage.recorder.events.address(model)
        reply = self.record.next_reply(model.turn, address, prompt_digest(model))
        if not (reply and (self.pending or reply.step < self.record.shared_steps)):
            if self.pending:
                raise self._strayed(f"{address or 'the agent'} made another request to its model")
            return self._live_or_forced(call, model)
        if self.pending and (difference := self.record.difference()):
            raise self._strayed(difference)
        self.record.replies.remove(reply)
        if edit := next((edit for edit in self.pending if edit.step == reply.step), None):
            self.pending.remove(edit)
            if edit.replies:
                self.forced += edit.replies
                return self._force(call, model)
        what = f"step {reply.step + 1}"
        if reply.unreplayable:
            raise self.refusal(f"the fork cannot replay {what}: {reply.unreplayable}")
        requests = [{"name": c.name, "args": c.args, "id": c.id} for c in reply.calls]
        self.replayed += 1
        return partial(_model_result, call, *self._restored([reply.text, requests], what))

    def _live_or_forced(self, call: Call, model: ModelEvent) -> StandIn:
        """Give the next forced reply to a request that offers its tools, or is the same node's."""
        if self.forced and self.last_forced and model.turn == self.last_forced.turn:
            names, offered = {c.name for c in self.forced[0].calls}, tool_schemas(model.offered)
            is_same_node = model.path == self.last_forced.path
            if names <= offered.keys() if names and offered else is_same_node:
                return self._force(call, model)
        is_hosted = (isinstance(t, dict) and t.get("type") == "mcp" for t in model.offered)
        if not self.outside and any(is_hosted):
            raise self._refusal_to_run("the provider may call the tools of an MCP server")
        return None

    def _force(self, call: Call, model: ModelEvent) -> StandIn:
        reply, self.last_forced = self.forced.popleft(), model
        requests = [{"name": c.name, "args": c.args} for c in reply.calls]
        self.replayed += 1
        return partial(_model_result, call, *self._restored([reply.text, requests], "its edit"))

    def _result_for(self, call: Call) -> StandIn:
        run = self.stage.recorder.tool_span(call.run_id)
        if self._only_reads(call) or (run and run.read_only):
            return None
        if self.outside or call.name in self.handoffs:
            watch_effects(call, partial(self._refuse_effect, call.name), self.lease, self.outside)
            return None
        recorded = run and self.record.take_result(run)
        if not (run and recorded):
            raise self._refusal_to_run(f"{signature(call.name, call.given)} is a new call")
        if self._made_calls(call.name):
            raise self._refusal_to_run(f"{call.name} calls other tools, so it cannot be replayed")
        text = self._restored(recorded.result or "", f"the result of {call.name}")
        run.stand_in = "replay"
        self.replayed += 1
        return partial(_replayed_result, call, recorded, text, self.record.trace)

    def _only_reads(self, call: Call) -> bool:
        return self.toolset.is_read_only(call.name, self.record.trace)

    def _made_calls(self, tool: str) -> bool:
        """Return whether other tools ran inside this one in the record."""
        inner = (r.calls for r in self.record.replies if f"/{tool}()" in f"/{r.address}")
        return any(inner) or any(call.parent == tool for call in self.record.trace.tool_calls)

    def ended(self, call: Call, result: Any, error: BaseException | None) -> None:
        stop_watching(call)
        was_stopped = not isinstance(error, Exception | None)
        if was_stopped or isinstance(error, GraphBubbleUp | StageFault) or self.fault:
            return
        with self.lock:
            if call.kind == "retriever":
                self._edit_search(call, result)
            elif run := self.stage.recorder.tool_span(call.run_id):
                self._edit_result(call, run, result)

    def _edit_search(self, call: Call, found: Any) -> None:
        if edit := self._edit_of_passages():
            if edit.passages is not None:
                call.replacement = _documents(self._restored(edit.passages, "its edit"))
            searching = (self.stage.recorder.tool_span(c.run_id) for c in enclosing_calls(call))
            self.edited_runs.update(filter(None, searching))
        elif self.pending:
            self.record.compare_passages(self.stage.recorder.turn, documents_in(found))

    def _edit_result(self, call: Call, run: ToolEvent, result: Any) -> None:
        for edit in [edit for edit in self.pending if self._is_edited_call(edit, run)]:
            self._reach(edit)
            self.edited_runs.add(run)
            if edit.result is not None:
                text = self._restored(edit.result, "its edit")
                call.replacement = _changed_result(call, result, text)
        if run in self.edited_runs:
            return
        artifact = _parts_of(call, result)[1]
        has_documents = documents_in([artifact, result]) or found_nothing(artifact)
        context_tools = (*self.rules.context_tools, *self.stage.agent.options.context_tools)
        if (has_documents or call.name in context_tools) and (found := self._edit_of_passages()):
            self.edited_runs.add(run)
            if found.passages is not None:
                passages = self._restored(found.passages, "its edit")
                if has_documents and artifact is None:
                    call.replacement = _documents(passages)
                else:
                    call.replacement = _changed_result(call, result, compact(passages), passages)

    def _is_edited_call(self, edit: Edit, run: ToolEvent) -> bool:
        """Count a run, and return whether it is the edited one. Equal calls match in order."""
        calls = self.record.trace.tool_calls
        if edit.call is None or not self.record.is_same_call(calls[edit.call], run):
            return False
        self.runs_like[edit.call] += 1
        ran = (call for call in calls[: edit.call] if call.status in ("ok", "error"))
        return self.runs_like[edit.call] > sum(self.record.is_same_call(c, run) for c in ran)

    def _edit_of_passages(self) -> Edit | None:
        edit = next((edit for edit in self.edits if edit.turn == self.stage.recorder.turn), None)
        if edit and edit in self.pending:
            self._reach(edit)
        return edit

    def _reach(self, edit: Edit) -> None:
        if difference := self.record.difference():
            raise self._strayed(difference)
        self.pending.remove(edit)

    def _check_result(self, callback: str, _: Any, kwargs: dict[str, Any]) -> None:
        if self.pending and callback in ("on_tool_end", "on_tool_error"):
            run = self.stage.recorder.tool_span(kwargs["run_id"])
            is_own = run and run.stand_in != "replay" and run not in self.edited_runs
            if run and is_own and run.status in ("ok", "error"):
                with self.lock:
                    self.record.compare_result(run)

    def lost(self, call: Call) -> None:
        if call.kind == "tool" and not (self.outside or self._only_reads(call)):
            raise self._refusal_to_run(f"a call to {call.name} came {LOST_THREAD}")

    def conclude(self, trace: Trace) -> None:
        trace.replayed, trace.latency = self.replayed, None
        if trace.fault or trace.outage:
            return
        if self.pending:
            never = f"it never came to {self.pending[0].place}"
            self._strayed(self.record.difference() or trace.error or never)
        elif trace.status == "ok" and (omission := self.record.omission(trace)):
            self._strayed(omission)
        elif trace.status == "ok" and self.forced:
            self.refusal("the fork ended before a model was asked for each of its forced replies")

    def _restored(self, data: Any, what: str) -> Any:
        try:
            return self.record.restored(data)
        except ValueError as error:
            raise self.refusal(f"the fork cannot replay {what}: {error}") from None

    def _strayed(self, how: str) -> StageFault:
        return self.refusal(f"the fork strayed from the record before its step: {how}")

    def _refuse_effect(self, actor: str, effect: str) -> None:
        raise self._refusal_to_run(f"{actor} {effect}")

    def _refusal_to_run(self, what: str) -> StageFault:
        world = (
            "Give the World's `context` that address or path if it is the world's"
            if self.outside
            else "Give the suite a `world`"
        )
        return self.refusal(
            f"the fork was stopped before a real side effect: {what}. {world}, "
            "mock the tool, or list it in `read_only` if it changes nothing"
        )


def _search(invoke: Any, retriever: BaseRetriever, /, *args: Any, **kwargs: Any) -> Any:
    """Pass a search to the fork that it is part of, unless another retriever makes it."""
    hooks = [hook for hook in own_call_hooks() if isinstance(hook, ForkHook)]
    if hooks and all(call.kind != "retriever" for call in enclosing_calls(current_call())):
        name = type(retriever).__name__
        wrapper = CallWrapper([*hooks], lambda given, _: Call("retriever", name, given=given[0]))
        retriever = wrapped_retriever(retriever, wrapper)
    return invoke(retriever, *args, **kwargs)


_PATCHES = [Patch(BaseRetriever, name, _search) for name in ("invoke", "ainvoke")]


def _model_result(call: Call, text: str, requests: list[dict[str, Any]]) -> Any:
    """Build a reply as a chat model's own code returns it. Each request has `name` and `args`."""
    # Mistral takes only ids of nine letters and digits.
    requests = [each | {"id": each.get("id") or uuid4().hex[:9]} for each in requests]
    valid = [each for each in requests if isinstance(each["args"], dict)]
    extras = {}
    if "response_format" in call.options:  # ChatOpenAI's parser reads this, and not the text
        with suppress(ValueError):
            extras["parsed"] = json.loads(text)
    if call.streams:
        chunks: list[Any] = [
            each | {"index": n, "args": json.dumps(each["args"]) if each in valid else each["args"]}
            for n, each in enumerate(requests)
        ]
        chunk = AIMessageChunk(content=text, tool_call_chunks=chunks, additional_kwargs=extras)
        return iter([ChatGenerationChunk(message=chunk)])
    invalid = [each for each in requests if each not in valid]
    reply = AIMessage(text, tool_calls=valid, invalid_tool_calls=invalid, additional_kwargs=extras)
    return ChatResult(generations=[ChatGeneration(message=reply)])


def _replayed_result(call: Call, recorded: ToolCall, text: str, record: Trace) -> Any:
    """Return or raise what a tool did in the record, of which only the text is known."""
    if recorded.failed and (call.id is None or recorded.result == record.error):
        return mock_result(Mock(raises=text), call)
    if recorded.failed:
        failure = ToolMessage(text, tool_call_id=call.id, name=call.name, status="error")
        return _with_artifact(call, failure, None)
    return _changed_result(call, None, text)


def _changed_result(
    call: Call, result: Any, text: str, passages: Sequence[str] | None = None
) -> Any:
    """Return a tool's result with another text. What it writes to the graph's state stays."""
    content, artifact = _parts_of(call, result)
    if isinstance(content, Command) and isinstance(content.update, dict):
        messages = [
            m.model_copy(update={"content": text, "status": "success"})
            if isinstance(m, ToolMessage) and m.tool_call_id == call.id
            else m
            for m in content.update.get("messages", ())
        ]
        content = replace(content, update=content.update | {"messages": messages})
    elif call.id is None and not isinstance(content, str):  # code reads it, and not a model
        content = _decoded(text)
    else:
        content = text
    return _with_artifact(call, content, artifact if passages is None else _documents(passages))


def _decoded(text: str) -> Any:
    with suppress(ValueError):
        if (value := json.loads(text)) is not None and not isinstance(value, str):
            return value
    return text


def _parts_of(call: Call, result: Any) -> tuple[Any, Any]:
    """Return the content and the artifact of what a tool's body returned."""
    return result if has_artifact(call.target) and result else (result, None)


def _with_artifact(call: Call, content: Any, artifact: Any) -> Any:
    return (content, artifact) if has_artifact(call.target) else content


def _documents(passages: Sequence[str]) -> list[Document]:
    return [Document(text) for text in passages]
