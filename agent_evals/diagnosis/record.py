"""A trace as numbered steps: who took each one, and what had been seen by then."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from agent_evals.core.trace import Message, Passage, ToolCall, Trace, delegated_to
from agent_evals.diagnosis.tokens import Tokens, has_tokens

# The order of what happens in one step.
REQUEST, ROUTE, RESULT, PASSAGES = range(4)
LAST = 1 << 30  # as a `Moment.order`, it sorts after any call


class Moment(NamedTuple):
    """A point in a trial. Moments sort in the order in which they happened."""

    step: int
    phase: int = REQUEST
    order: int = 0


def said_at(step: int) -> Moment:
    """Return the moment of a reply's text. It follows the calls that were due in its step."""
    return Moment(step, REQUEST, LAST)


class Actor(NamedTuple):
    """The member of a team and the graph node that took a step."""

    agent: str | None = None
    node: str | None = None


Source = int | Message | Passage  # a number is the index of a call, and stands for its result


class Record:
    """A trace with its replies and calls indexed by step. A call is named by its index."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.calls = trace, trace.tool_calls
        self.replies = {
            m.step: m for m in trace.messages if m.role == "assistant" and m.step is not None
        }
        self.calls_at: dict[int, list[int]] = defaultdict(list)
        for index in range(len(self.calls)):
            self.calls_at[self.step_of(index)].append(index)
        self._sources: dict[tuple[Tokens, Moment], Source | None] = {}
        self.steps = sorted({*self.replies, *self.calls_at})
        self.end = Moment(self.steps[-1] + 1 if self.steps else 0)

    def step_of(self, call: int) -> int:
        step = self.calls[call].step
        return call if step is None else step

    def requested_at(self, call: int) -> Moment:
        return Moment(self.step_of(call), REQUEST, call)

    def wrote(self, call: int | None) -> bool:
        """Return whether a call changed the world."""
        return any(change.call == call for change in self.trace.changes)

    def taken_at(self, step: int) -> Message | ToolCall | None:
        """Return the reply of a step, or its first call if no reply was seen."""
        made = self.calls_at.get(step)
        return self.replies.get(step) or (self.calls[made[0]] if made else None)

    def actor(self, step: int) -> Actor:
        taken = self.taken_at(step)
        return Actor(taken.agent, taken.node) if taken else Actor()

    def text_behind(self, step: int) -> int | None:
        """Return the step of the reply that code turned into the call at this step, if any."""
        reply, made = self.replies.get(step - 1), self.taken_at(step)
        if not (reply and reply.node and reply.content and isinstance(made, ToolCall)):
            return None
        return step - 1 if reply.turn == made.turn and step - 1 not in self.calls_at else None

    def turn_of(self, step: int) -> int:
        taken = self.taken_at(step)
        return taken.turn if taken else max(len(self.trace.outputs) - 1, 0)

    def delegates(self, call: int) -> list[str | None]:
        """Return the names of the members to which a call delegated its work."""
        made = self.calls[call]
        return [m.name for m in self.trace.members if delegated_to(made, m)]

    def returned_at(self, call: int) -> Moment:
        """Return when a call's result came: after the steps of any agent inside it."""
        step, made = self.step_of(call), self.calls[call]
        inside: set[int] = set()
        for member in self.trace.members:
            if delegated_to(made, member) or member.parent in inside:
                inside.add(member.id)
        if inside:
            step = max([step, *(s for s, m in self.replies.items() if m.member in inside)])
            return Moment(step, RESULT, LAST - call)
        # A call that a tool makes returns before that tool does.
        return Moment(step, RESULT, call - len(self.calls) if made.parent else call)

    def answer_step(self, turn: int | None) -> int:
        """Return the step that wrote a turn's answer, by default the last one's."""
        outputs = self.trace.outputs
        turn = len(outputs) - 1 if turn is None else turn
        said = [step for step, reply in self.replies.items() if reply.turn == turn]
        answer = outputs[turn] if 0 <= turn < len(outputs) else None
        wrote = [s for s in said if answer and self.replies[s].content == answer]
        spoke = wrote or [s for s in said if not self.replies[s].internal] or said
        return max(spoke, default=self.end.step)

    def answered_at(self, turn: int | None) -> Moment:
        """Return when a turn's answer was given. If code wrote it, that is at the step's end."""
        reply = self.replies.get(step := self.answer_step(turn))
        is_own = reply and reply.content in self.trace.outputs and step not in self.calls_at
        return said_at(step) if is_own else Moment(step, PASSAGES, LAST)

    def search_of(self, passage: Passage) -> int | None:
        """Return the call that retrieved a passage, if a tool did."""
        made, start = self._calls_in.get(passage.turn, []), passage.text[:30]
        for index, result in made:
            if start in result:
                return index
        nodes = ((j, self.calls[j].node) for j, _ in reversed(made if passage.node else []))
        return next((j for j, node in nodes if node == passage.node), None)

    @cached_property
    def _calls_in(self) -> dict[int, list[tuple[int, str]]]:
        """The index and result of each call, by turn."""
        found = defaultdict(list)
        for index, call in enumerate(self.calls):
            found[call.turn].append((index, call.result or ""))
        return found

    @cached_property
    def searches(self) -> set[int | None]:
        """The indexes of the calls that retrieved passages."""
        return set(map(self.search_of, self.trace.contexts))

    def retrieved_at(self, turn: int, node: str | None) -> Moment:
        """Return when a node retrieved passages: after the replies of the nodes before it."""
        nodes = [visit.node for visit in self.trace.node_visits() if visit.turn == turn]
        earlier = nodes[: nodes.index(node)] if node in nodes else []
        steps = (s for s, m in self.replies.items() if m.turn < turn or m.node in earlier)
        return Moment(max(steps, default=-1), PASSAGES)

    def inputs(self, before: Moment) -> Iterator[tuple[Source, str | None]]:
        """Yield the results, passages and messages that preceded a moment, results first."""
        turn = self.turn_of(before.step)
        for index in reversed(range(len(self.calls))):
            if self.returned_at(index) < before:
                yield index, self.calls[index].result
        for passage in self.trace.contexts:
            if passage.shown and passage.turn <= turn:
                yield passage, passage.excerpt or passage.text
        for message in self.trace.messages:
            if message.role in ("user", "system") and message.turn <= turn:
                yield message, message.content

    def source_of(self, wanted: Tokens, before: Moment) -> Source | None:
        """Return the input that held all of these tokens before a moment."""
        if wanted and (wanted, before) not in self._sources:
            found = (source for source, text in self.inputs(before) if has_tokens(text, wanted))
            self._sources[wanted, before] = next(found, None)
        return self._sources.get((wanted, before))

    def absent(self, wanted: Tokens, before: Moment) -> Tokens:
        """Return the wanted tokens that were in no input before a moment."""
        if self.source_of(wanted, before) is not None:
            return frozenset()
        return frozenset(t for t in wanted if self.source_of(frozenset([t]), before) is None)

    def lacks(self, wanted: Tokens, before: Moment) -> bool:
        """Return whether any of these tokens was in no input before a moment."""
        if self.source_of(wanted, before) is not None:
            return False
        return any(self.source_of(frozenset([token]), before) is None for token in wanted)

    @cached_property
    def asked(self) -> list[tuple[int, str]]:
        """The turn and text of each of the user's messages."""
        return [(m.turn, m.content) for m in self.trace.messages if m.role == "user"]
