"""A conversation on one LangGraph thread, whether the graph runs here or on a server."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.types import Command

from agent_evals.adapters.inspection import Layout
from agent_evals.adapters.kinds.arguments import copy_containers
from agent_evals.adapters.live.answers import as_text, chat_in, reply_of_state, reply_of_update
from agent_evals.adapters.live.recorder import current_recorder
from agent_evals.adapters.protocol import Options, Pause, Reply, Session
from agent_evals.core.case import Case
from agent_evals.core.gaps import Gap
from agent_evals.core.values import plain
from agent_evals.traces.history import earlier_messages
from agent_evals.traces.inputs import Given, NoMessage

# State updates, as (values, as_node), that run none of the user's code. On an empty thread, a
# Command also starts the entry node. After `BEGUN` the thread is not empty and no node is due, so
# a Command can write to any state key, even one that the input schema lacks, and run nothing.
SETTLED = (None, "__end__")  # saves what such a Command wrote
BEGUN: list[tuple[Any, str]] = [({}, "__input__"), SETTLED]


class ThreadSession(Session):
    """The base of graph sessions. With `node`, they start from `BEGUN` and stop after it."""

    can_resume = True

    def __init__(self, layout: Layout, options: Options, case: Case) -> None:
        super().__init__()
        self.layout, self.options = layout, options
        self.earlier: list[Any] = earlier_messages(case, for_langchain=True)
        self._takes_chat = bool(layout.slot and layout.slot.chat)
        self.given: Given = ""
        self.reply: Reply | None = None  # the latest reply
        self.output: Any = None  # the graph's output that it was read from
        self._before: tuple[Any, Reply | None] = None, None  # the previous turn's output and reply

    @abstractmethod
    def chat(self, text: str) -> list[Any]:
        """Return the messages to send when the user says this."""

    @abstractmethod
    async def run(self, payload: Any) -> Any:
        """Run the graph on an input, a Command or None, and return its output."""

    @abstractmethod
    async def waiting(self, output: Any) -> tuple[list[Pause], list[str]]:
        """Return the interrupts that wait for an answer, and the nodes that are due next."""

    @abstractmethod
    async def write_state(self, state: dict[str, Any]) -> None:
        """Write to the state of an empty thread, through its reducers, and run no node."""

    async def seed(self, state: dict[str, Any]) -> None:
        if self.earlier and not self._takes_chat:
            state = state | {"messages": self.earlier}
        self.output = state
        if state:
            await self.write_state(state)

    def _after_earlier(self, payload: Any) -> Any:
        """Return the first turn's input, with the earlier turns in front of its own messages."""
        key, own = self.layout.slot and self.layout.slot.key, chat_in(payload, self.layout)
        own = own if isinstance(own, list) else [own] if own else []
        chat = copy_containers(self.earlier) + own
        return {**payload, key: chat} if key else chat

    def _without_earlier(self, output: Any) -> Any:
        """Return an output without the earlier turns, none of whose replies is an answer."""
        chat, size = chat_in(output, self.layout), len(self.earlier)
        if not (size and isinstance(chat, list)):
            return output
        if list(map(as_text, chat[:size])) != list(map(as_text, self.earlier)):
            return output
        if chat is output:
            return chat[size:]
        return {key: chat[size:] if value is chat else value for key, value in output.items()}

    async def say(self, given: Given) -> Reply:
        self.given, self._before = given, (self.output, self.reply)
        if isinstance(given, NoMessage):
            payload = self.layout.payload("")
        else:
            chat = self.chat(given) if isinstance(given, str) else []
            payload = self.layout.payload(copy_containers(given), chat)
        if self.earlier and self._takes_chat and self.reply is None:
            payload = self._after_earlier(payload)
        node = self.options.node
        return await self._run_and_read(Command(goto=node, update=payload) if node else payload)

    async def resume(self, answers: Sequence[tuple[Pause, Any]]) -> Reply:
        by_id = {pause.id: copy_containers(answer) for pause, answer in answers if pause.id}
        return await self._run_and_read(Command(resume=by_id) if by_id else None)

    async def _run_and_read(self, payload: Any) -> Reply:
        self.output = await self.run(payload)
        self.reply = await self._read(self.output)
        return self.reply

    async def _read(self, output: Any) -> Reply:
        pauses, next_nodes = await self.waiting(output)
        events, turn = current_recorder().events, current_recorder().turn
        if self.options.node and not pauses:
            ran = [node for node in events.nodes if node.full_name == self.options.node]
            if ran and ran[-1].update is not None:
                update = self._without_earlier(dict(ran[-1].update))
                reply = reply_of_update([*update.items()], self.options)
                reply.next_nodes = next_nodes
                return reply
        if next_nodes and not pauses:
            pauses = [Pause({"breakpoint": next_nodes})]
        written = self._written(output) if turn or self.earlier or self._before[0] else None
        if written is not None and self.options.context_key and not (turn or self.earlier):
            written.add(self.options.context_key.partition(".")[0])  # the case may supply them
        reply = reply_of_state(
            self._without_earlier(output), self.given, pauses, written, self.layout, self.options
        )
        if self._may_be_left_over(reply):
            reason = (
                f"turn {turn + 1} has the answer of the turn before, and a node returns the whole "
                "state, so it may only be left over"
            )
            self.visibility.gaps.append(Gap(reason=reason, hides=["replies", "origin"], turn=turn))
        return reply

    def _written(self, output: Any) -> set[str]:
        """Return the keys written in this turn. Of a subgraph's output, only changed ones count."""
        recorder, before = current_recorder(), self._before[0]
        written = recorder.events.keys_written(recorder.turn)
        if isinstance(output, Mapping) and isinstance(before, Mapping):
            handed = {key for node in recorder.events.nodes for key in node.handed_back} - written
            written |= {key for key in handed if plain(output.get(key)) != plain(before.get(key))}
        return written

    def _may_be_left_over(self, reply: Reply) -> bool:
        recorder, (state, earlier) = current_recorder(), self._before
        if not (earlier and reply.answer and reply.answer == earlier.answer) or reply.messages:
            return False
        nodes = [node for node in recorder.events.nodes if node.turn == recorder.turn]
        is_state = isinstance(state, Mapping) and len(state) > 1
        return is_state and any(state.keys() <= node.keys_written for node in nodes)
