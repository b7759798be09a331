"""Read each OpenTelemetry trace into events, and give it as a recorded case with its gaps."""

from typing import Any

from agent_evals.core.gaps import Gap, Part, Parts
from agent_evals.core.trace import Trace
from agent_evals.core.values import clip, compact
from agent_evals.traces.events import Event, Events, ModelEvent, NodeEvent, ReplyEvent, ResultsEvent
from agent_evals.traces.inputs import WithAttachments, content_of
from agent_evals.traces.members import Team
from agent_evals.traces.messages import Chat, is_same_call
from agent_evals.traces.otel import chats, conventions
from agent_evals.traces.otel.conventions import Kind
from agent_evals.traces.otel.spans import OtelSpan, loaded, traces_in
from agent_evals.traces.otel.transcript import HANDBACK, Transcript
from agent_evals.traces.otel.tree import Tree, stated_members, step_events, untraced
from agent_evals.traces.possible_calls import calls_in_state, missing_calls
from agent_evals.traces.recorded import PAUSED, reply_event, status_of
from agent_evals.traces.schemas import tool_schemas
from agent_evals.traces.states import ANSWER_KEYS, find_answer, messages_in, turn_start

# The root span of our own export has these as attributes.
GAPS_KEY, REPLIES_KEY = "agent_evals.gaps", "agent_evals.replies"

_WORK: tuple[Kind, ...] = ("model", "tool", "retriever", "step")
_QUESTION_KEYS = ("input", "query", "question")


def cases_in(data: Any) -> list[dict[str, Any]]:
    """Return a case for each trace that has a span of an agent, model, tool or retriever."""
    trees = map(Tree, traces_in(data))
    return [_Run(t).row() for t in trees if t.of_kind(*_WORK)]


class _Run:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.whole = Trace()  # only collects the gaps
        self.models = tree.of_kind("model")
        self.prompts = {span: chats.prompt_of(span) for span in self.models}
        self.made = {span: chats.state_of(span, "output") for span in tree.of_kind("step")}
        self.schemas = tool_schemas(t for s in self.models for t in conventions.tools_on_offer(s))
        self.replies = {span: chats.reply_of(span) for span in self.models}
        self.outermost = self._outermost()
        self.question = self._question()
        self.events = Events(schemas=self.schemas)
        self.by_span = step_events(tree, self.events)
        self.inner: set[ReplyEvent] = set()  # the replies that were made inside a tool or a check
        self._add_models()
        self._add_messages()
        self._add_tools()
        self._link_parents()
        self.team = Team(self.events)
        self.transcript = Transcript(self.events, self.team)

    def row(self) -> dict[str, Any]:
        error = self._error()
        if error and status_of(error) != "error":  # the graph was stopped before these could run
            for call in self.transcript.unanswered():
                call.request.status = "not_run"
        answer = self._deliver(died=error is not None)
        contexts, finders = self._contexts()
        self._note_gaps()
        opening = next(filter(None, self.prompts.values()), [])
        chat = [{"role": "system", "content": c.text} for c in opening if c.role == "system"]
        chat.append({"role": "user", "content": content_of(self._question_with_files(opening))})
        return {
            "id": self.tree.root.trace_id,
            "messages": chat + self.transcript.messages(),
            "output": answer,
            "tools": [{"name": name, "parameters": schema} for name, schema in self.schemas.items()]
            or None,
            "contexts": contexts,
            "team_members": stated_members(self.team, finders)
            if self.events.graphs or self.events.members
            else None,
            "run_error": error,
            "trace_gaps": [gap.model_dump() for gap in self.whole.gaps] or None,
        }

    def _outermost(self) -> list[OtelSpan]:
        """Return the outermost steps with an input or output, which are those of the whole run."""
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

    def _of_this_turn(self, messages: list[Chat]) -> list[Chat]:
        """Return the messages after the user's own."""
        from_user = [(n, chat.text) for n, chat in enumerate(messages) if chat.role == "user"]
        return messages[turn_start(reversed(from_user), self.question) :]

    def _add_models(self) -> None:
        """Add each model call once: if two libraries trace it, one span is around the other."""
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
                event = self.by_span[span] = reply_event(reply, span.start, span.end)
                assert isinstance(event, ModelEvent)
                self.events.models.append(event)
                if tree.is_within(span, "tool", "aside"):
                    self.inner.add(event)

    def _add_messages(self) -> None:
        """Add the requests and the results that states, prompts and replies hold."""
        # A reply may hold a provider's results, and an outer span calls that the inner one lacks.
        held = [(span.end, span, [reply]) for span, reply in self.replies.items() if reply]
        held += [
            (span.end, span, self._of_this_turn(chat)) for span, (_, chat) in self.made.items()
        ]
        held += [
            (span.start, span, self._of_this_turn(prompt)) for span, prompt in self.prompts.items()
        ]
        # A graph's state answers the calls of its own nodes, and not those of a graph beside it.
        nodes = ((s, event) for s, event in self.by_span.items() if isinstance(event, NodeEvent))
        last_nodes = {self.tree.parent(s): event for s, event in nodes}
        for at, span, messages in sorted(held, key=lambda item: item[0]):
            parent = self.by_span.get(span)
            for chat in messages:
                if chat.role == "assistant":
                    self._add_written(chat, at, parent)
            if results := [result for chat in messages for result in chat.results]:
                seen_in = last_nodes.get(span, parent)
                self.events.results.append(ResultsEvent(start=at, parent=seen_in, results=results))

    def _add_written(self, chat: Chat, at: int, parent: Event | None) -> None:
        """Add the calls of a message that no model's span shows."""
        replies, said = (
            [*self.events.models, *self.events.code_replies],
            chat.commentary + chat.text,
        )
        same = next((r for r in replies if said and r.commentary + r.text == said), None)
        if same and chat.commentary:
            same.commentary, same.text = chat.commentary, chat.text
        known = [request for reply in replies for request in reply.requests] if chat.calls else []
        for call in chat.calls:
            if call.name.startswith(HANDBACK) or any(is_same_call(call, each) for each in known):
                continue
            if same is None:  # it was written at some time before it was seen
                self.events.code_replies.append(same := ReplyEvent(start=0, end=at, parent=parent))
            same.requests = [*same.requests, call]
            known.append(call)

    def _add_tools(self) -> None:
        """Add each run of a tool once: if two libraries trace it, one span is around the other."""
        tree = self.tree
        # With no retriever's span, only a tool's result can hold passages.
        holds: Parts = ("results",) if tree.of_kind("retriever") else ("results", "passages")
        runs = {span: conventions.tool_event(span, holds) for span in tree.of_kind("tool")}
        for span, run in runs.items():
            outer = runs.get(tree.parent(span) or span)
            if outer is run or outer is None or outer.name != run.name:
                self.by_span[span] = run
                self.events.tools.append(run)

    def _link_parents(self) -> None:
        for span, event in self.by_span.items():
            around = list(self.tree.around(span))
            if around and not self.tree.parent(around[-1]):  # or else they form a cycle
                event.parent = self._event_around(span)

    def _error(self) -> str | None:
        """Return the error that ended the run. A web server's span may have caught it."""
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
        replies = [step for step in self.transcript.in_order() if step.commentary or step.text]
        got: set[str] = set()
        answer, knows_all = None, bool(self.outermost)
        for span in self.outermost:
            data, messages = self.made[span]
            told = [c for c in self._of_this_turn(messages) if c.role == "assistant"]
            told = [c for c in told if not any(call.name.startswith(HANDBACK) for call in c.calls)]
            answer = _answer(data, self._of_this_turn(messages), replies)
            listed = conventions.attribute(span, REPLIES_KEY, hides=("replies",))
            texts = [*(listed or ()), *(text for c in told for text in (c.commentary, c.text))]
            for text in texts:
                is_earlier = listed is not None and text != answer
                self.transcript.add_said(text, span.start if is_earlier else span.end)
            got |= {*texts, *(c.commentary + c.text for c in told), answer or ""}
            # Only a graph's state shows all that was said; an answer alone does not.
            is_state = isinstance(data, dict) and answer is not None and "choices" not in data
            knows_all = knows_all and (is_state or listed is not None)
            if answer is None and data and not messages:
                keys = clip(", ".join(data)) if isinstance(data, dict) else clip(compact(data))
                self._gap(f"no answer was found in the output of {span}: {keys}", "replies")
            if answer and span is not self.outermost[-1]:
                self.transcript.add_said(answer, span.end)
        for step in replies:
            is_delivered = step.commentary + step.text in got
            step.internal = not is_delivered and (knows_all or step in self.inner)
        final = [s for s in replies if not (s.requests or s.internal)]
        if not died and len(final) > 1 and (answer is None or len(self.outermost) > 1):
            self._gap("no span holds the run's answer, so its last reply stands for it", "replies")
        elif not (died or final or answer is not None):
            self._gap("no span holds the run's answer or an error that ended it", "replies")
        return answer

    def _contexts(self) -> tuple[list[str] | None, list[Event | None]]:
        """Return the passages, and where each was found. Of nested retrievers, the outer counts."""
        searches = [
            span
            for span in self.tree.of_kind("retriever")
            if not self.tree.is_within(span, "retriever")
        ]
        found = {span: conventions.passages(span) for span in searches}
        for span in (span for span in searches if found[span] is None):
            self._gap(f"the text of the passages of {span} was not recorded", "passages")
        if all(texts is None for texts in found.values()):
            return None, []
        pairs = [(text, span) for span, texts in found.items() for text in texts or ()]
        return [text for text, _ in pairs], [self._event_around(span) for _, span in pairs]

    def _event_around(self, span: OtelSpan) -> Event | None:
        return next(filter(None, map(self.by_span.get, self.tree.around(span))), None)

    def _gap(self, reason: str, *hides: Part, tool: str | None = None) -> None:
        self.whole.note_gap(reason, *hides, turn=0, tool=tool)  # the case has only one turn

    def _note_gaps(self) -> None:
        tree = self.tree
        stated = conventions.attribute(tree.root, GAPS_KEY)
        of_spans = [gap for span in tree.spans for gap in span.gaps]
        gaps = [*of_spans, *self.transcript.gaps, *map(Gap.model_validate, stated or ())]
        if stated is None:
            has_chat = any(c.role == "user" for _, chat in self.made.values() for c in chat)
            gaps += untraced(tree, has_chat=has_chat)
        made = [call.request for call in self.transcript.calls]
        for state in (self.made[span][0] for span in self.outermost):
            gaps += missing_calls(calls_in_state(state), made) if isinstance(state, dict) else ()
        for gap in gaps:
            self._gap(gap.reason, *gap.hides, tool=gap.tool)
        # A call that has no span of its own has its result in the next prompt.
        if unread_input := next((gap for gap in of_spans if "inputs" in gap.hides), None):
            for call in self.transcript.unanswered():
                self._gap(unread_input.reason, "results", tool=call.request.name)


def _text_under(value: Any, keys: tuple[str, ...], *, alone: bool = False) -> str | None:
    if not isinstance(value, dict):
        return value if isinstance(value, str) and not alone else None
    return next((value[key] for key in keys if isinstance(value.get(key), str)), None)


def _answer(state: Any, messages: list[Chat], replies: list[ReplyEvent]) -> str | None:
    """Return the answer in a step's output, or else the reply that its state kept."""
    fields = state if isinstance(state, dict) else {}
    last = messages[-1] if messages else Chat("none", "")
    named = {key: value for key in ANSWER_KEYS if (value := fields.get(key))}
    named = {key: value for key, value in named.items() if not messages_in(value)[0]}
    named["structured_response"] = fields.get("structured_response")
    if (found := find_answer(named, last.text if last.role == "assistant" else None)) is not None:
        return compact(found)
    if messages:
        return "".join(result.text for result in last.results[-1:])
    kept = (reply.text for reply in reversed(replies) if reply.text in fields.values())
    return state if isinstance(state, str) else next(kept, None)
