"""Each OpenTelemetry trace as one recorded case."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from agent_evals.adapters.messages import read_message
from agent_evals.adapters.otel import conventions
from agent_evals.adapters.otel.conventions import Said
from agent_evals.adapters.otel.spans import Span, loaded, spans_in
from agent_evals.adapters.schemas import tool_schemas

_TEXT_KEYS = ("question", "query", "input", "answer", "generation", "response", "output")


def cases_in(data: Any) -> list[dict[str, Any]]:
    """A trace with no span of an agent, model, tool or retriever is left out."""
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    for span in spans_in(data):
        traces[span.trace_id][span.id] = span
    rows = (_Recording(spans).row() for spans in traces.values())
    return [row for row in rows if row]


class _Recording:
    def __init__(self, by_id: dict[str, Span]) -> None:
        self.by_id, self.spans = by_id, sorted(by_id.values(), key=lambda span: span.start)
        said = {span: conventions.messages(span, "output") for span in self.spans}
        speakers = [span for span in self.spans if said[span]]
        # A span that only wraps a model's repeats its reply.
        wrappers = {outer for span in speakers for outer in self._around(span, stop_at_tool=True)}
        self.replies = {span: said[span] for span in speakers if span not in wrappers}
        tools = [span for span in self.spans if conventions.is_tool(span)]
        runs = {span: conventions.execution(span) for span in tools}
        self.runs = {
            span: run
            for span, run in runs.items()
            if runs.get(by_id.get(span.parent_id or ""), {}).get("name") != run["name"]  # type: ignore[arg-type]
        }
        self.prompts = [said for span in self.spans for said in conventions.messages(span, "input")]

    def _around(self, span: Span, *, stop_at_tool: bool = False) -> Iterator[Span]:
        for _ in self.by_id:  # bounded, in case parents form a circle
            parent = self.by_id.get(span.parent_id or "")
            if parent is None or (stop_at_tool and conventions.is_tool(parent)):
                return
            yield (span := parent)

    def row(self) -> dict[str, Any] | None:
        searches = [found for s in self.spans if (found := conventions.passages(s)) is not None]
        root = next((s for s in self.spans if s.parent_id not in self.by_id), self.spans[0])
        own = dict.fromkeys(filter(conventions.is_agents, self.spans))
        outermost = [span for span in own if not any(s in own for s in self._around(span))]
        if not (self.replies or self.runs or outermost):
            return None
        # A web server's span may be around the agent's, and may have caught its exception.
        last = max(outermost, key=lambda span: span.end, default=root)
        error = root.error or (None if conventions.is_tool(last) else last.error)
        if len(outermost) == 1 and conventions.kind(last) in ("CHAIN", "AGENT"):
            root = last
        offered = tool_schemas(
            tool for span in self.spans for tool in conventions.tools_on_offer(span)
        )
        opening = next(filter(None, (conventions.messages(s, "input") for s in self.spans)), [])
        asked = [said["content"] for said in opening if said["role"] == "user"] or [""]
        chat = [
            {"role": "system", "content": s["content"]} for s in opening if s["role"] == "system"
        ]
        chat.append({"role": "user", "content": _text_in(root.first("input.value")) or asked[-1]})
        return {
            "id": root.trace_id,
            "messages": chat + self._steps(_text_in(root.first("output.value"))),
            "tools": [{"name": name, "parameters": schema} for name, schema in offered.items()]
            or None,
            "contexts": [text for found in searches for text in found] if searches else None,
            "run_error": error,
        }

    def _steps(self, answer: str | None) -> list[Said]:
        """Only the answer keeps its text: graders and sub-agents do not speak to the user."""
        texts = {
            span: "".join(said["content"] for said in self.replies[span]) for span in self.replies
        }
        outer = [
            s for s in texts if texts[s] and not any(map(conventions.is_tool, self._around(s)))
        ]
        answer = answer or (texts[outer[-1]] if outer else None)
        timed, waiting = [], dict(self.runs)
        for span, replies in self.replies.items():
            requests = [call for said in replies for call in said["tool_calls"]]
            pairs = [(call, self._outcome(call, span, waiting)) for call in requests]
            timed.append((span.end, _step(pairs, conventions.usage(span))))
        timed += [(span.start, _step([(run, run)], {})) for span, run in waiting.items()]
        steps = [said for _, step in sorted(timed, key=lambda item: item[0]) for said in step]
        if answer and (not steps or steps[-1]["role"] != "assistant" or steps[-1]["tool_calls"]):
            steps.append({"role": "assistant"})
        if answer:
            steps[-1]["content"] = answer
        return steps

    def _outcome(self, call: Said, asker: Span, waiting: dict[Span, Any]) -> Said | None:
        """From the tool's span, or else from a later prompt."""
        fitting = [
            span
            for span, run in waiting.items()
            if run["name"] == call["name"]
            and span.start >= asker.start
            and (not (run["id"] and call["id"]) or run["id"] == call["id"])
        ]
        if fitting:
            same = (span for span in fitting if waiting[span]["args"] == loaded(call["args"]))
            return dict(waiting.pop(next(same, fitting[0])))
        told = (s for s in self.prompts if call["id"] and s.get("tool_call_id") == call["id"])
        return next(({"result": said["content"], "failed": False} for said in told), None)


def _step(pairs: list[tuple[Said, Said | None]], usage: dict[str, Any]) -> list[Said]:
    calls = [{"id": str(n), "name": c["name"], "args": c["args"]} for n, (c, _) in enumerate(pairs)]
    results = [
        {"role": "tool", "tool_call_id": str(n), "content": run["result"]}
        | ({"status": "error"} if run["failed"] else {})
        for n, (_, run) in enumerate(pairs)
        if run
    ]
    return [{"role": "assistant", "content": "", "tool_calls": calls, **usage}, *results]


def _text_in(value: Any) -> str | None:
    """The text of a root span's input or output, which may be a whole graph state."""
    value = loaded(value)
    if isinstance(value, dict) and not value.get("messages"):
        value = next(
            (value[key] for key in reversed(_TEXT_KEYS) if isinstance(value.get(key), str)), None
        )
    elif isinstance(value, dict):
        value = value["messages"]
    while isinstance(value, list) and value:  # the last message, or the text of a (role, text)
        value = value[-1]
    if isinstance(value, dict):
        try:
            return read_message(value).text
        except ValueError:
            return None
    return value if isinstance(value, str) else None
