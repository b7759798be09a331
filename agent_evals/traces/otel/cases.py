"""Each OpenTelemetry trace as one recorded case, which says what the spans lack."""

from typing import Any

from agent_evals.core.gaps import Gap, Part, Parts
from agent_evals.core.trace import Trace
from agent_evals.core.values import clip, compact
from agent_evals.traces.inputs import WithAttachments, content_of
from agent_evals.traces.messages import ANSWER_KEYS, Chat, messages_in
from agent_evals.traces.otel import chats, conventions
from agent_evals.traces.otel.conventions import Kind
from agent_evals.traces.otel.spans import OtelSpan, loaded, traces_in
from agent_evals.traces.otel.steps import Step, TraceSteps, as_messages
from agent_evals.traces.otel.tree import Tree, untraced
from agent_evals.traces.recorded import PAUSED, status_of
from agent_evals.traces.schemas import tool_schemas

# The root span of our own export says these outright.
GAPS_KEY, REPLIES_KEY = "agent_evals.gaps", "agent_evals.replies"

_WORK: tuple[Kind, ...] = ("model", "tool", "retriever", "step")
_QUESTION_KEYS = ("input", "query", "question")


def cases_in(data: Any) -> list[dict[str, Any]]:
    """A trace with no span of an agent, model, tool or retriever is left out."""
    trees = map(Tree, traces_in(data))
    return [_Run(t).row() for t in trees if t.of_kind(*_WORK)]


class _Run:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.steps = tree, TraceSteps()
        self.whole = Trace()  # holds the gaps
        self.models = tree.of_kind("model")
        self.prompts = {span: chats.prompt_of(span) for span in self.models}
        self.made = {span: chats.state_of(span, "output") for span in tree.of_kind("step")}
        self.schemas = tool_schemas(t for s in self.models for t in conventions.tools_on_offer(s))
        self.replies = {span: chats.reply_of(span) for span in self.models}
        self.outermost = self._outermost()
        self.question = self._question()

    def row(self) -> dict[str, Any]:
        self._add_replies()
        self._add_calls()
        error = self._error()
        if error and status_of(error) != "error":
            self.steps.stop()
        answer = self._deliver(died=error is not None)
        contexts = self._contexts()
        self._note_gaps()
        opening = next(filter(None, self.prompts.values()), [])
        chat = [{"role": "system", "content": c.text} for c in opening if c.role == "system"]
        chat.append({"role": "user", "content": content_of(self._question_with_files(opening))})
        return {
            "id": self.tree.root.trace_id,
            "messages": chat + [m for step in self.steps.in_order() for m in as_messages(step)],
            "output": answer,
            "tools": [{"name": name, "parameters": schema} for name, schema in self.schemas.items()]
            or None,
            "contexts": contexts,
            "run_error": error,
            "trace_gaps": [gap.model_dump() for gap in self.whole.gaps] or None,
        }

    def _outermost(self) -> list[OtelSpan]:
        """The steps that speak for the whole run: those that no step with an output is around."""
        tree = self.tree
        outer = [s for s in self.made if not tree.is_within(s, "model", "tool", "aside")]
        telling = dict.fromkeys(
            span for span in outer if any(self.made[span]) or any(chats.state_of(span, "input"))
        )
        return [span for span in telling if not any(s in telling for s in tree.around(span))]

    def _question(self) -> str:
        given, messages = (
            chats.state_of(self.outermost[0], "input") if self.outermost else (None, [])
        )
        if asked := [chat.text for chat in messages if chat.role == "user"]:
            # The GenAI conventions write a state that has no messages as one message of JSON.
            return _text_under(loaded(asked[-1]), _QUESTION_KEYS, alone=True) or asked[-1]
        if text := _text_under(given, _QUESTION_KEYS):
            return text
        opening = next(filter(None, self.prompts.values()), [])
        return next((chat.text for chat in reversed(opening) if chat.role == "user"), "")

    def _question_with_files(self, opening: list[Chat]) -> str:
        given = chats.state_of(self.outermost[0], "input")[1] if self.outermost else []
        asked = (c for c in (*given, *opening) if c.role == "user" and c.text == self.question)
        parts = next((chat.parts for chat in asked if chat.parts), None)
        return WithAttachments(self.question, parts) if parts else self.question

    def _new(self, messages: list[Chat]) -> list[Chat]:
        """Those after the user's own. Agents pass each other user messages too."""
        users = [n for n, chat in enumerate(messages) if chat.role == "user"]
        own = [n for n in users if messages[n].text == self.question]
        return messages[(own or users or [-1])[-1] + 1 :]

    def _add_replies(self) -> None:
        """Where two libraries trace one request, one span is around the other."""
        tree, replies = self.tree, self.replies
        around = {
            s: [m for m in tree.around(s, stop_at_tool=True) if m in replies] for s in replies
        }
        wrappers = {outer for span, reply in replies.items() if reply for outer in around[span]}
        for span, reply in replies.items():
            if span in wrappers or (reply is None and span.error):
                continue
            if reply is None and not any(replies[outer] for outer in around[span]):
                if tree.root.first(GAPS_KEY) is None:
                    span.note_gap(f"{span} is a model's, but its reply was not recorded")
                tokens, model = conventions.tokens_of(span), conventions.model_of(span)
                reply = Chat("assistant", "", tokens=tokens, model=model)
            if reply:
                is_inner = tree.is_within(span, "tool", "aside")
                self.steps.add_reply(reply, span.start, span.end, is_inner=is_inner)

    def _add_calls(self) -> None:
        tree = self.tree
        # A reply may hold a provider's results, and an outer span calls that the inner one lacks.
        held = [(span.end, [reply]) for span, reply in self.replies.items() if reply]
        held += [(span.end, self._new(messages)) for span, (_, messages) in self.made.items()]
        held += [(span.start, self._new(prompt)) for span, prompt in self.prompts.items()]
        held.sort(key=lambda item: item[0])
        for at, messages in held:
            for chat in messages:
                if chat.role == "assistant":
                    self.steps.add_written(chat, at)
        # With no retriever's span, only a tool's result can hold passages.
        holds: Parts = ("results",) if tree.of_kind("retriever") else ("results", "passages")
        runs = {span: conventions.execution(span, holds) for span in tree.of_kind("tool")}
        for span, run in runs.items():
            outer = runs.get(tree.parent(span) or span)
            if outer is run or outer is None or outer.name != run.name:
                self.steps.add_run(run, self.schemas)
        for at, messages in held:
            self.steps.add_results([result for chat in messages for result in chat.results], at)

    def _error(self) -> str | None:
        """A web server's span may be around the agent's, and may have caught its exception."""
        tree = self.tree
        outer = [span for span in tree.of_kind(*_WORK) if not tree.is_within(span, *_WORK)]
        last = max(outer, key=lambda span: span.end, default=tree.root)
        ending = [tree.root, last, *self.outermost[-1:]]
        error = next((s.error for s in ending if s.error and tree.kinds[s] != "tool"), None)
        latest = self.outermost[-1] if self.outermost else last
        is_paused = any(s.paused and latest in (s, *tree.around(s)) for s in tree.spans)
        return error or (PAUSED if is_paused else None)

    def _deliver(self, *, died: bool) -> str | None:
        """Mark what the user never got, add what code told them, and give the answer."""
        replies = [step for step in self.steps.in_order() if step.said]
        got: set[str] = set()
        answer, knows_all = None, bool(self.outermost)
        for span in self.outermost:
            data, messages = self.made[span]
            told = [c for c in self._new(messages) if c.role == "assistant"]
            answer = _answer(data, self._new(messages), replies)
            listed = conventions.attribute(span, REPLIES_KEY, hides=("replies",))
            texts = [*(listed or ()), *(text for c in told for text in (c.commentary, c.text))]
            for text in texts:
                self.steps.add_said(text, span.end)
            got |= {*texts, *(c.commentary + c.text for c in told), answer or ""}
            # Only a graph's state shows all that was said; an answer alone does not.
            is_state = isinstance(data, dict) and answer is not None and "choices" not in data
            knows_all = knows_all and (is_state or listed is not None)
            if answer is None and data and not messages:
                keys = clip(", ".join(data)) if isinstance(data, dict) else clip(compact(data))
                self._gap(f"no answer was found in the output of {span}: {keys}", "replies")
            if answer and span is not self.outermost[-1]:
                self.steps.add_said(answer, span.end)
        for step in replies:
            step.chat.hidden_from_user = step.said not in got and (knows_all or step.is_inner)
        final = [s for s in replies if not (s.requests or s.chat.hidden_from_user)]
        if not died and len(final) > 1 and (answer is None or len(self.outermost) > 1):
            self._gap("no span holds the run's answer, so its last reply stands for it", "replies")
        elif not (died or final or answer is not None):
            self._gap("no span holds the run's answer or an error that ended it", "replies")
        return answer

    def _contexts(self) -> list[str] | None:
        """Of nested retrievers, only the outer counts."""
        searches = [
            span
            for span in self.tree.of_kind("retriever")
            if not self.tree.is_within(span, "retriever")
        ]
        found = {span: conventions.passages(span) for span in searches}
        for span in (span for span in searches if found[span] is None):
            self._gap(f"the text of the passages of {span} was not recorded", "passages")
        if all(texts is None for texts in found.values()):
            return None
        return [text for texts in found.values() for text in texts or ()]

    def _gap(self, reason: str, *hides: Part, tool: str | None = None) -> None:
        self.whole.note_gap(reason, *hides, turn=0, tool=tool)  # the case has only one turn

    def _note_gaps(self) -> None:
        tree = self.tree
        stated = conventions.attribute(tree.root, GAPS_KEY)
        of_spans = [gap for span in tree.spans for gap in span.gaps]
        gaps = [*of_spans, *self.steps.gaps, *map(Gap.model_validate, stated or ())]
        if stated is None:
            has_chat = any(c.role == "user" for _, chat in self.made.values() for c in chat)
            gaps += untraced(tree, has_chat=has_chat)
        for gap in gaps:
            self._gap(gap.reason, *gap.hides, tool=gap.tool)
        # A call that has no span of its own has its result in the next prompt.
        if unread_input := next((gap for gap in of_spans if "inputs" in gap.hides), None):
            for tool in self.steps.unanswered():
                self._gap(unread_input.reason, "results", tool=tool)


def _text_under(value: Any, keys: tuple[str, ...], *, alone: bool = False) -> str | None:
    if not isinstance(value, dict):
        return value if isinstance(value, str) and not alone else None
    return next((value[key] for key in keys if isinstance(value.get(key), str)), None)


def _answer(state: Any, messages: list[Chat], replies: list[Step]) -> str | None:
    """A structured response, else the last new message, else a key that looks like the answer."""
    fields = state if isinstance(state, dict) else {}
    if fields.get("structured_response") is not None:
        return compact(fields["structured_response"])
    if messages and messages[-1].role == "assistant" and messages[-1].text:
        return messages[-1].text
    named = next((fields[key] for key in ANSWER_KEYS if fields.get(key)), None)
    if named and not messages_in(named)[0]:
        return compact(named)
    if messages:
        return "".join(result.text for result in messages[-1].results[-1:])
    kept = (step.chat.text for step in reversed(replies) if step.chat.text in fields.values())
    return state if isinstance(state, str) else next(kept, None)
