"""Join the requests of models, the runs of tools and the messages of a graph into steps."""

from dataclasses import dataclass, field
from typing import Any

from agent_evals.core.gaps import Gap
from agent_evals.core.trace import ToolCall
from agent_evals.core.usage import Tokens
from agent_evals.core.values import clip
from agent_evals.traces.content import ToolResult, read_call
from agent_evals.traces.messages import Chat, is_same_call
from agent_evals.traces.otel.conventions import Execution
from agent_evals.traces.recorded import answers_no_call

# LangChain's own words, where a model gave a structured response in the shape of a call.
_NO_REAL_CALL = "Returning structured response:"


@dataclass(eq=False)
class ToolRequest:
    call: ToolCall
    since: int  # no run that began before this answers it
    run: Execution | None = None
    told: ToolResult | None = None  # the message that answered it


@dataclass(eq=False)
class Step:
    """A model's reply, or what code said or called."""

    at: int
    chat: Chat
    is_inner: bool = False  # it was made inside a tool or a check
    requests: list[ToolRequest] = field(default_factory=list)

    @property
    def said(self) -> str:
        return self.chat.commentary + self.chat.text


class TraceSteps:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.requests: list[ToolRequest] = []
        self.gaps: list[Gap] = []

    def add_reply(self, chat: Chat, start: int, end: int, *, is_inner: bool) -> None:
        self.steps.append(step := Step(end, chat, is_inner))
        for call in chat.calls:
            self._request(step, call, start)

    def _request(self, step: Step, call: ToolCall, since: int = 0) -> ToolRequest:
        step.requests.append(request := ToolRequest(call, since))
        self.requests.append(request)
        return request

    def _by_code(self, at: int, text: str = "") -> Step:
        self.steps.append(step := Step(at, Chat("assistant", text, written_by_code=True)))
        return step

    def add_written(self, chat: Chat, at: int) -> None:
        """A message of a state or a prompt may hold calls that no model's span shows."""
        said = chat.commentary + chat.text
        same = next((step for step in self.steps if said and step.said == said), None)
        if same and chat.commentary:
            same.chat.commentary, same.chat.text = chat.commentary, chat.text
        for call in chat.calls:
            is_known = any(is_same_call(call, request.call) for request in self.requests)
            # langgraph-supervisor makes up a call to mark that an agent has finished.
            if not (is_known or call.name.startswith("transfer_back_to_")):
                same = same or self._by_code(at)
                self._request(same, call)

    def add_said(self, text: str, at: int) -> None:
        """What the user got, though perhaps no model wrote it."""
        if text and not any(text in (s.said, s.chat.text, s.chat.commentary) for s in self.steps):
            self._by_code(at, text)

    def add_run(self, run: Execution, schemas: dict[str, Any]) -> None:
        """A run is an attempt at the request that it fits best, or else a call by code."""
        fitting = [request for request in self.requests if _fits(request, run)]
        if fitting:
            best = max(fitting, key=lambda request: _closeness(request, run))
            best.run = run
            if best.call.args == {} and isinstance(run.args, dict):
                best.call.args = run.args
            return
        args = run.args
        if not isinstance(args, dict):
            names = list(schemas.get(run.name, {}).get("properties", ()))
            if args is None or len(names) != 1:
                what = "arguments" if args is None else "names of the arguments"
                reason = f"the {what} of a call to {clip(run.name)} were not recorded"
                self.gaps.append(Gap(reason=reason, hides=["arguments"], tool=run.name or None))
            args = {} if args is None else {names[0] if len(names) == 1 else "input": args}
        call = read_call({"name": run.name, "args": args, "id": run.result.call_id})
        self._request(self._by_code(run.span.start), call, run.span.start).run = run

    def add_results(self, results: list[ToolResult], at: int) -> None:
        """The results that one state or prompt holds. Ids get reused, so the latest goes first."""
        asked = [r for r in reversed(self.requests) if r.since <= at]
        for result in reversed(results):
            request = next((r for r in asked if _answers(result, r.call)), None)
            if request:
                asked.remove(request)
                request.told = request.told or result
            elif not str(result.name).startswith("transfer_back_to_"):
                self.gaps.append(answers_no_call(result))

    def stop(self) -> None:
        """The graph was stopped, so a request that nothing answered never ran."""
        for request in self.requests:
            if request.call.status == "unknown" and not _outcome(request):
                request.call.status = "not_run"

    def unanswered(self) -> list[str]:
        """Return the tools that have a call with no known outcome."""
        return [r.call.name for r in self.requests if not (_outcome(r) or r.call.failed)]

    def in_order(self) -> list[Step]:
        return sorted(self.steps, key=lambda step: step.at)


def _answers(result: ToolResult, call: ToolCall) -> bool:
    if result.call_id and call.id:
        return result.call_id == call.id
    return result.name in (None, "", call.name)


def _same_args(request: ToolRequest, run: Execution) -> bool:
    args = request.call.args
    is_lone = isinstance(args, dict) and list(map(str, args.values())) == [str(run.args)]
    return is_lone or args == run.args


def _fits(request: ToolRequest, run: Execution) -> bool:
    call, call_id = request.call, run.result.call_id
    if call.name != run.name or run.span.start < request.since:
        return False
    if call_id and call.id and call_id != call.id:
        return False
    if (earlier := request.run) is None:
        return True
    return (earlier.result.is_error or earlier.span.paused) and _same_args(request, run)


def _closeness(request: ToolRequest, run: Execution) -> tuple[bool, ...]:
    same_id = request.call.id is not None and request.call.id == run.result.call_id
    return request.run is None and same_id, _same_args(request, run), request.run is None


def as_messages(step: Step) -> list[dict[str, Any]]:
    """The step as a recorded chat holds it."""
    chat, results = step.chat, []
    calls: list[dict[str, Any]] = []
    for request in step.requests:
        call, outcome = request.call, _outcome(request)
        if outcome and outcome.text.startswith(_NO_REAL_CALL) and not request.run:
            continue
        calls.append({"id": str(len(calls)), "name": call.name, "args": call.args})
        if any(call is each for each in chat.rejected):
            calls[-1]["status"] = "invalid"
        if outcome:
            told = {"status": "error" if outcome.is_error else None, "artifact": outcome.artifact}
            answer = {"role": "tool", "tool_call_id": calls[-1]["id"], "content": outcome.text}
            results.append(answer | {key: value for key, value in told.items() if value})
        elif call.failed:
            calls[-1]["status"] = call.status
    content: Any = chat.text
    if chat.commentary or chat.attachments:
        commentary = {"type": "text", "text": chat.commentary, "phase": "commentary"}
        content = [commentary, {"type": "text", "text": chat.text}]
        content += [file.as_part() for file in chat.attachments]
    notes = {
        "tool_calls": calls,
        "usage": chat.tokens and _usage(chat.tokens),
        "model": chat.model,
        "hidden_from_user": chat.hidden_from_user,
        "written_by_code": chat.written_by_code,
    }
    reply = {"role": "assistant", "content": content}
    return [reply | {key: value for key, value in notes.items() if value}, *results]


def _outcome(request: ToolRequest) -> ToolResult | None:
    """The model's message has the text that it saw, and either may know of a failure."""
    call, run = request.call, request.run
    known = [request.told, run and not run.span.paused and run.result]
    if call.result is not None:  # the provider ran it
        known.append(ToolResult(call.id, call.name, call.result, call.status == "error"))
    results = [result for result in known if isinstance(result, ToolResult)]
    if not results:
        return None
    artifact = next((result.artifact for result in results if result.artifact), None)
    failed = any(result.is_error for result in results)
    return ToolResult(call.id, call.name, results[0].text, failed, artifact)


def _usage(tokens: Tokens) -> dict[str, Any]:
    """As LangChain writes it."""
    details = {
        "cache_read": tokens.cached_tokens,
        "cache_creation": tokens.cache_write_tokens,
        "ephemeral_1h_input_tokens": tokens.cache_write_1h_tokens,
    }
    return {
        "input_tokens": tokens.input_tokens,
        "output_tokens": tokens.output_tokens,
        "input_token_details": {name: count for name, count in details.items() if count},
    }
