"""Write the events that were read from spans as the messages of a recorded case.

Spans are loaded as cases, which can be stored and edited. `recorded.py` reads these messages back.
"""

from typing import Any

from agent_evals.core.gaps import Gap
from agent_evals.core.usage import as_usage_metadata
from agent_evals.core.values import clip, plain
from agent_evals.traces import unread
from agent_evals.traces.content import ToolResult
from agent_evals.traces.events import Events, ModelEvent, ReplyEvent
from agent_evals.traces.handoffs import is_delegation, is_handoff
from agent_evals.traces.matching import Call, match_calls, unmatched_result_gap
from agent_evals.traces.members import Team

# LangChain's own words, where a model gave a structured response in the shape of a call.
_NO_REAL_CALL = "Returning structured response:"
HANDBACK = "transfer_back_to_"  # langgraph-supervisor makes up such a call when an agent is done


class Transcript:
    """The steps of one run, each with its calls."""

    def __init__(self, events: Events, team: Team) -> None:
        self.team, self.tools = team, events.tools
        self.steps: dict[ReplyEvent, list[Call]] = {
            reply: [] for reply in (*events.models, *events.code_replies)
        }
        self.gaps: list[Gap] = []
        self.calls, matches = match_calls(events, self.steps)
        self.delegations = team.delegations(self.calls, events.tools)
        self._kept_ids = {member.call_id for member in team.members if member.call_id}
        for call in self.calls:
            if call.reply is None:
                self._name_arguments(call, events)
            elif call.runs and call.request.args == {} and isinstance(call.runs[0].args, dict):
                call.request.args = call.runs[0].args
            step = call.reply or ReplyEvent(start=call.at, end=call.at, parent=call.made_in)
            self.steps.setdefault(step, []).append(call)
        self.gaps += [
            unmatched_result_gap(result)
            for _, result, call in matches
            if call is None and not str(result.name).startswith(HANDBACK)
        ]

    def _name_arguments(self, call: Call, events: Events) -> None:
        """A span may hold a lone argument without its name, which the tool's schema then gives."""
        name, args = call.request.name, call.runs[0].args
        if not isinstance(args, dict):
            keys = list((events.schemas or {}).get(name, {}).get("properties", ()))
            if args is None or len(keys) != 1:
                what = "arguments" if args is None else "names of the arguments"
                reason = f"the {what} of a call to {clip(name)} were not recorded"
                self.gaps.append(unread.gap(reason, "arguments", tool=name))
            args = {} if args is None else {keys[0] if len(keys) == 1 else "input": args}
        call.request.args = plain(args)

    def add_said(self, text: str, at: int) -> None:
        """Add text that the user got, unless a model wrote it."""
        known = (text in (s.commentary + s.text, s.text, s.commentary) for s in self.steps)
        if text and not any(known):
            self.steps[ReplyEvent(start=at, end=at, text=text)] = []

    def unanswered(self) -> list[Call]:
        """Return the calls with no known outcome."""
        return [call for call in self.calls if not (_outcome(call) or call.request.failed)]

    def in_order(self) -> list[ReplyEvent]:
        """Return the steps in the order that they ended."""
        return sorted(self.steps, key=lambda step: step.end or 0)

    def messages(self) -> list[dict[str, Any]]:
        """Return each step's message, followed by the results of its calls."""
        return [message for step in self.in_order() for message in self._messages(step)]

    def _hands_off(self, call: Call, outcome: ToolResult) -> bool:
        """Whether a call did nothing but pass control or a task to another agent."""
        args, graph = call.request.args, self.delegations.get(call)
        return (
            any(run.handoff or is_handoff(run, args, self.tools) for run in call.runs[-1:])
            or bool(call.result and call.result.is_handoff)
            or bool(graph and is_delegation(graph, args, outcome.text))
        )

    def _messages(self, step: ReplyEvent) -> list[dict[str, Any]]:
        calls: list[dict[str, Any]] = []
        results = []
        for call in self.steps[step]:
            request, outcome = call.request, _outcome(call)
            if outcome and outcome.text.startswith(_NO_REAL_CALL) and not call.runs:
                continue
            call_id = request.id if request.id in self._kept_ids else str(len(calls))
            calls.append({"id": call_id, "name": request.name, "args": request.args})
            if call.is_rejected:
                calls[-1]["status"] = "invalid"
            if outcome:
                told = {
                    "status": "error" if outcome.is_error else None,
                    "artifact": outcome.artifact,
                }
                told["handoff"] = self._hands_off(call, outcome)
                answer = {"role": "tool", "tool_call_id": calls[-1]["id"], "content": outcome.text}
                results.append(answer | {key: value for key, value in told.items() if value})
            elif request.failed:
                calls[-1]["status"] = request.status
        content: Any = step.text
        if step.commentary or step.attachments:
            commentary = {"type": "text", "text": step.commentary, "phase": "commentary"}
            content = [commentary, {"type": "text", "text": step.text}]
            content += [file.as_part() for file in step.attachments]
        model = step if isinstance(step, ModelEvent) else None
        notes = {
            "tool_calls": calls,
            "usage": model and model.tokens and as_usage_metadata(model.tokens),
            "model": model and model.model,
            "hidden_from_user": step.internal,
            "written_by_code": model is None,
            "member": self.team.id_of(step),
        }
        reply = {"role": "assistant", "content": content}
        return [reply | {key: value for key, value in notes.items() if value}, *results]


def _outcome(call: Call) -> ToolResult | None:
    """Return the text that the model saw of a call, as an error if any span says that it failed."""
    request, known = call.request, [call.result] if call.result else []
    if call.runs and (run := max(call.runs, key=lambda run: run.start)).status != "not_run":
        known.append(ToolResult(None, None, run.result or "", run.status == "error", run.artifact))
    if request.result is not None:  # the provider ran it
        known.append(ToolResult(None, None, request.result, request.status == "error"))
    if not known:
        return None
    artifact = next((result.artifact for result in known if result.artifact), None)
    failed = any(result.is_error for result in known)
    return ToolResult(request.id, request.name, known[0].text, failed, artifact)
