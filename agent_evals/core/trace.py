"""A trace of what an agent did, and the diagram of its graph. All numbers count from 0."""

from collections.abc import Iterable
from operator import not_
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, computed_field, model_validator

from agent_evals.core.attachments import Attachment
from agent_evals.core.changes import Change, EndState
from agent_evals.core.gaps import ANSWER_ONLY, PAUSES_UNSEEN, Gap, Part
from agent_evals.core.members import Member
from agent_evals.core.models import Strict
from agent_evals.core.targets import TargetText
from agent_evals.core.usage import JudgeUsage, Usage
from agent_evals.core.values import signature


class ShownCall(Strict):
    name: str
    args: dict[str, Any] = {}
    result: str | None = None


class ShownReply(Strict):
    text: str = ""
    calls: list[ShownCall] = []


class Demonstration(Strict):
    """What one node asked its model, and the replies. All but the last must have calls."""

    node: str | None = None  # None outside a graph
    prompt: int = 0  # which of the node's different prompts this is, in one run of it
    # Members of a team can have the same path of nodes. These two tell them apart.
    agent: str | None = Field(None, exclude_if=not_)  # the name given to `create_agent`
    tool: str | None = Field(None, exclude_if=not_)  # the tool inside which the node ran
    request: str = Field(pattern=r"\S")
    replies: list[ShownReply] = Field(min_length=1)

    def model_post_init(self, _: Any) -> None:
        *earlier, last = self.replies
        if not all(reply.calls for reply in earlier) or not (last.calls or last.text.strip()):
            raise ValueError("a reply needs `calls`; only the last may have just a `text`")

    @property
    def place(self) -> tuple[str | None, int]:
        return self.node, self.prompt


class ReplyDetail(BaseModel):
    """What a fork needs to replay a model's reply, where its message and calls do not show it."""

    step: int
    address: str | None = Field(None, exclude_if=not_)  # set if the node alone is ambiguous
    # A digest of the request, set if a node makes several.
    asked: str | None = Field(None, exclude_if=not_)
    # The calls that carry structured output, and run no tool.
    structured: list[ShownCall] = Field(default_factory=list, exclude_if=not_)
    has_server_calls: bool = Field(False, exclude_if=not_)


class Edit(Strict):
    """A change to a trace, which a fork makes. With only its place, it changes nothing.

    Attributes:
        step: The step of the model's reply to replace.
        replies: The reply to give there, and any to give to the requests that follow in its turn.
        call: The index in `tool_calls` of the call whose result to replace.
        result: The result to give.
        turn: The turn whose passages to replace.
        passages: What each search of that turn finds.
    """

    step: int | None = None
    replies: list[ShownReply] = []
    call: int | None = None
    result: str | None = None
    turn: int | None = None
    passages: list[str] | None = None

    def model_post_init(self, _: Any) -> None:
        parts = [(self.step, self.replies or None), (self.call, self.result)]
        used = [part for part in (*parts, (self.turn, self.passages)) if part != (None, None)]
        if len(used) != 1 or used[0][0] is None:
            raise ValueError(
                "give `step` and `replies`, `call` and `result`, or `turn` and `passages`"
            )

    @property
    def place(self) -> str:
        """What it replaces, in words."""
        if self.step is not None:
            return f"the model's reply in step {self.step + 1}"
        if self.call is not None:
            return f"the result of call {self.call + 1}"
        return f"the search of a retriever or a tool in turn {(self.turn or 0) + 1}"

    def unchanged(self) -> "Edit":
        """Return the edit that goes live at the same place, and changes nothing."""
        return Edit(step=self.step, call=self.call, turn=self.turn)


Status = Literal["ok", "error", "step_limit", "timeout", "interrupted"]
CallStatus = Literal["ok", "error", "invalid", "not_run", "unknown"]


class ToolCall(BaseModel):
    """One tool call that the agent requested.

    Attributes:
        name: The tool's name.
        args: The arguments that the model sent. They are a string if they were not valid JSON.
        status: "ok", "error" (the tool failed), "invalid" (the request was malformed), "not_run",
            or "unknown" (no result was recorded).
        result: What the tool returned, as text.
        step: The step that made the call. Parallel calls share a step.
        turn: The turn of the conversation, counted from 0.
        node: The graph node that made the call.
        id: The call's id.
        ran_with: The arguments that the tool ran with, if a person or the graph edited them.
        parent: The tool whose own code made this call, if no model chose it.
        stand_in: "mock" or "replay", if one of those answered in place of the tool.
        handoff: Whether all that the call did was to pass control, or a task, to another agent.
        may_have_worked: Whether a handoff's own code may have done more, out of sight.
        agent: The member of a team that made the call, or None for the top graph.
        member: The `id` of that run of the member, in `Trace.members`.
    """

    name: str
    args: dict[str, Any] | str = Field(default_factory=dict)
    status: CallStatus = "ok"
    result: str | None = None
    step: int | None = None
    turn: int = 0
    node: str | None = None
    id: str | None = None
    ran_with: dict[str, Any] | None = None
    parent: str | None = None
    stand_in: Literal["mock", "replay"] | None = None
    handoff: bool = Field(False, exclude_if=not_)
    may_have_worked: bool = Field(False, exclude_if=not_)
    agent: str | None = Field(None, exclude_if=not_)
    member: int | None = Field(None, exclude_if=not_)

    @property
    def failed(self) -> bool:
        """Whether the call is known to have failed: its status is error, invalid or not_run."""
        return self.status in ("error", "invalid", "not_run")

    def __str__(self) -> str:
        return signature(self.name, self.args)


def delegated_to(call: ToolCall, member: Member) -> bool:
    """Return whether the call started this run of a member. Two members may use one call id."""
    is_callers = (member.parent or 0) == (call.member or 0)
    return is_callers and member.call_id is not None and member.call_id == call.id


class Passage(BaseModel):
    """One text that the agent retrieved.

    Attributes:
        text: The whole passage.
        turn: The turn in which it was retrieved, counted from 0.
        shown: Whether it reached the model's prompt.
        excerpt: The part that was shown, if the prompt had only a part.
        source: Where it came from, as its document's metadata says.
        node: The graph node that first retrieved it.
        agent: The member of a team that first retrieved it, or None for the top graph.
        member: The `id` of that run of the member, in `Trace.members`.
    """

    text: str
    turn: int = 0
    shown: bool = True
    excerpt: str | None = None
    source: str | None = Field(None, exclude_if=not_)
    node: str | None = Field(None, exclude_if=not_)
    agent: str | None = Field(None, exclude_if=not_)
    member: int | None = Field(None, exclude_if=not_)


class Message(BaseModel):
    """One message of the conversation in a trace.

    Attributes:
        role: Who it is from.
        content: Its text.
        turn: The turn of the conversation, counted from 0.
        step: The step that produced it.
        node: The graph node that produced it.
        internal: Whether it is model text that the user never saw, such as a grader's verdict.
        simulated: Whether a simulated user said it.
        attachments: The images and other files that came with it.
        prompt_id: Used only on disk, where a system message points to its text in prompts.jsonl.
        agent: The member of a team that produced it, or None for the top graph.
        member: The `id` of that run of the member, in `Trace.members`.
        lessons: For a model's reply, the ids of the lessons that were added to its prompt.
    """

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    turn: int = 0
    step: int | None = None
    node: str | None = None
    internal: bool = False
    simulated: bool = False
    attachments: list[Attachment] = Field(default_factory=list, exclude_if=not_)
    prompt_id: str | None = Field(None, exclude_if=lambda key: key is None)
    agent: str | None = Field(None, exclude_if=not_)
    member: int | None = Field(None, exclude_if=not_)
    lessons: list[str] = Field(default_factory=list, exclude_if=not_)


class Interrupt(BaseModel):
    """A pause for a person. At a breakpoint, `value` is `{"breakpoint": [the next nodes]}`."""

    value: Any = None
    answer: Any = None
    answered: bool = False
    turn: int = 0
    agent: str | None = Field(None, exclude_if=not_)
    member: int | None = Field(None, exclude_if=not_)


class Visit(BaseModel):
    """One run of a node. Parallel visits share a `step`; equal `effect`s did the same thing."""

    node: str
    turn: int = 0
    step: int = 0
    effect: str | None = None
    agent: str | None = Field(None, exclude_if=not_)
    member: int | None = Field(None, exclude_if=not_)


class Trace(BaseModel):
    """What an agent did on one case, whether it ran live or was read from a recording.

    Turns, steps and calls are counted from 0.

    Attributes:
        status: How the run ended: "ok", "error", "step_limit", "timeout" or "interrupted".
        error: The error that ended the run.
        traceback: The traceback of that error.
        fault: What went wrong in the test's own setup (the world, the simulated user or a replay).
            It leaves the trial unscored.
        outage: Whether a model's provider, or the agent's server, failed. Only a broken prohibition
            then counts against the agent; otherwise the trial is unscored.
        abandoned: The earlier attempts that an outage ended, if they called a tool or replied.
        got_lessons: Whether lessons reached the agent. None if there were none to deliver.
        lessons: The ids of the lessons that it got.
        copied: Values that it copied from those lessons into its tool calls. One that three
            lessons share does not count.
        demonstrations: Model requests and replies, kept only in runs that `evolve` learns from.
        outputs: The answer of each turn, or None for a turn without one.
        messages: The conversation.
        tool_calls: Every tool call, in order.
        gaps: What the trace is known to lack. Empty if it is complete.
        text_only: Whether a service's messages had no field for calls, so it may leave them out.
        tools: The JSON Schema of each tool that the agent had, by name.
        read_only: The tools that declare that they change nothing, with MCP's `readOnlyHint`.
        contexts: The retrieved passages.
        earlier_contexts: The passages of the earlier turns that the case starts from.
        retrieved: Whether the agent searched, even if it found nothing.
        searched: The turns in which it searched.
        nodes: The names of the graph nodes that ran, in order.
        visits: Each run of a node, with its turn and step.
        members: The tree of a team: each run of a member, after the top graph. Empty with no team.
        team: The members that the graph is known to have, whether or not they worked.
        top_name: The name of the top graph, if it was given one.
        next_nodes: Where the graph would have gone next, if one node was run alone.
        interrupts: The pauses for a person, with their answers.
        unused_answers: How many answers in the case's `resume` no pause asked for.
        ended: What ended a conversation with a simulated user: "user", "agent" or "max_turns".
        user_usage: The requests, tokens and cost of the model that played the user.
        changes: What changed in the `World`.
        end_state: What was read of the state, store and world at the end.
        targets: The files and values of the final state that some metric has as its `target`.
        replayed: How many model and tool calls were replayed from a recording.
        replay_miss: Whether strict replay had to refuse a request that no recording covers.
        reply_details: What else a fork needs to replay some of the model's replies.
        edits: If this is a fork, what it changed in the trace that it replayed.
        usage: The agent's model calls and tokens.
        latency: How long the run took, in seconds.
        warnings: What was noticed during the capture that has no bearing on the verdict.
    """

    status: Status = "ok"
    error: str | None = None
    traceback: str | None = None
    fault: str | None = None
    outage: bool = False
    abandoned: list["Trace"] = Field(default_factory=list, exclude_if=not_)
    got_lessons: bool | None = None
    lessons: list[str] = Field(default_factory=list, exclude_if=not_)
    copied: list[str] = Field(default_factory=list, exclude_if=not_)
    demonstrations: list[Demonstration] = Field(default_factory=list, exclude_if=not_)
    outputs: list[str | None] = Field(default_factory=list)
    messages: list[Message] = Field(default_factory=list)
    tool_calls: list[ToolCall] = Field(default_factory=list)
    gaps: list[Gap] = Field(default_factory=list)
    text_only: bool = Field(False, exclude_if=not_)
    tools: dict[str, dict[str, Any]] = Field(default_factory=dict)
    read_only: list[str] = Field(default_factory=list, exclude_if=not_)
    contexts: list[Passage] = Field(default_factory=list)
    earlier_contexts: list[str] = Field(default_factory=list, exclude_if=not_)
    retrieved: bool = False
    searched: list[int] = Field(default_factory=list)
    nodes: list[str] = Field(default_factory=list)
    visits: list[Visit] = Field(default_factory=list)
    members: list[Member] = Field(default_factory=list, exclude_if=not_)
    team: list[str] = Field(default_factory=list, exclude_if=not_)
    top_name: str | None = Field(None, exclude_if=not_)
    next_nodes: list[str] | None = None
    interrupts: list[Interrupt] = Field(default_factory=list)
    unused_answers: int = 0
    ended: Literal["user", "max_turns", "agent"] | None = None
    user_usage: JudgeUsage | None = None
    changes: list[Change] = Field(default_factory=list)
    end_state: EndState | None = None
    targets: list[TargetText] = Field(default_factory=list, exclude_if=not_)
    replayed: int = 0
    replay_miss: bool = Field(False, exclude_if=not_)
    reply_details: list[ReplyDetail] = Field(default_factory=list, exclude_if=not_)
    edits: list[Edit] = Field(default_factory=list, exclude_if=not_)
    usage: Usage = Field(default_factory=Usage)
    latency: float | None = None
    warnings: list[str] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        """Convert the two flags that formats 1 and 2 stored into gaps."""
        if type(data) is not dict or (data.get("watched", True) and "hides_pauses" not in data):
            return data
        gaps = [Gap.model_validate(gap) for gap in data.get("gaps", ())]
        if not data.get("watched", True) and not any("calls" in gap.hides for gap in gaps):
            gaps.append(Gap(reason=ANSWER_ONLY, hides=["calls"]))
        if data.get("hides_pauses"):
            gaps.append(Gap(reason=PAUSES_UNSEEN, hides=["pauses"]))
        return data | {"gaps": gaps}

    @property
    def output(self) -> str | None:
        """The last answer; None if the run ended without one."""
        return self.outputs[-1] if self.outputs else None

    @property
    def replies(self) -> list[tuple[int, str]]:
        """Everything that the agent said to the user, as (turn, text) pairs."""
        said = [
            (m.turn, m.content) for m in self.messages if m.role == "assistant" and not m.internal
        ]
        said += [(turn, text or "") for turn, text in enumerate(self.outputs)]
        return sorted((reply for reply in dict.fromkeys(said) if reply[1]), key=lambda r: r[0])

    def note_gap(
        self, reason: str, *hides: Part, turn: int | None = None, tool: str | None = None
    ) -> None:
        """Record that the trace is incomplete.

        Args:
            reason: What was not seen, and why.
            *hides: The parts that may be incomplete. By default, the calls, replies and passages.
            turn: The only turn that the gap is in, counted from 0.
            tool: The only tool whose calls it is about.
        """
        parts = list(hides or ("calls", "replies", "passages"))
        if (gap := Gap(reason=reason, hides=parts, turn=turn, tool=tool)) not in self.gaps:
            self.gaps.append(gap)

    def why_unseen(self, part: Part) -> str | None:
        """Return why a part of the trace may be incomplete, or None if all of it was seen.

        Args:
            part: Its name, such as "calls", "replies" or "passages".
        """
        for gap in self.gaps:
            if part in gap.hides:
                return gap.reason
        return None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def watched(self) -> bool:
        """Whether every tool call was seen."""
        return self.why_unseen("calls") is None

    @property
    def answer_only(self) -> bool:
        """Whether the agent handed back its answer and nothing about how it got there."""
        return any(gap.reason == ANSWER_ONLY for gap in self.gaps)

    def turn_count(self) -> int:
        """Return how many turns of the conversation were begun."""
        return max(len(self.outputs), self.messages[-1].turn + 1 if self.messages else 0)

    def call_steps(self) -> list[int]:
        """Return the step of each tool call. A call with none gets a negative one of its own."""
        return [
            -1 - i if call.step is None else call.step for i, call in enumerate(self.tool_calls)
        ]

    def node_visits(self) -> list[Visit]:
        """Return `visits`, or one visit for each of `nodes` if only those are known."""
        return self.visits or [Visit(node=node, step=i) for i, node in enumerate(self.nodes)]

    def of_turn(self, turn: int) -> "Trace":
        """Return what happened in one turn, as a trace without time or token counts.

        Args:
            turn: The turn, counted from 0.
        """
        return split_by_turn(self, [turn])[turn]


def split_by_turn(trace: Trace, turns: Iterable[int]) -> dict[int, Trace]:
    """Return what happened in each of these turns, as a trace of one turn."""
    last, searched = len(trace.outputs) - 1, set(trace.searched)
    parts = {
        turn: Trace(
            status=trace.status if turn >= last else "ok",
            outputs=trace.outputs[turn : turn + 1],
            gaps=[
                gap.model_copy(update={"turn": None})
                for gap in trace.gaps
                if gap.turn in (None, turn)
            ],
            text_only=trace.text_only,
            tools=trace.tools,
            read_only=trace.read_only,
            earlier_contexts=trace.earlier_contexts,
            retrieved=trace.retrieved,
            searched=[0] if turn in searched else [],
            next_nodes=trace.next_nodes,
            members=trace.members[:1],
            team=trace.team,
            top_name=trace.top_name,
        )
        for turn in turns
    }
    reached = trace.turn_count()
    for turn, part in parts.items():
        if turn >= reached:
            part.note_gap(f"turn {turn + 1} was never reached", "scenario", "calls", "replies")
    for name in ("messages", "tool_calls", "contexts", "interrupts", "targets"):
        for item in getattr(trace, name):
            if item.turn in parts:
                getattr(parts[item.turn], name).append(item.model_copy(update={"turn": 0}))
    for member in trace.members[1:]:
        if member.turn in parts:
            parts[member.turn].members.append(member.model_copy(update={"turn": 0}))
    for visit in trace.visits:
        if visit.turn in parts:
            parts[visit.turn].visits.append(visit)
            parts[visit.turn].nodes.append(visit.node)
    return parts


START, END = "__start__", "__end__"


class Edge(NamedTuple):
    source: str
    target: str
    is_conditional: bool


class Diagram(BaseModel):
    nodes: list[str]
    edges: list[Edge]
    open_ended: list[str] = []  # nodes with a branch that does not declare where it leads
    tools: list[str] = []  # the tools of its ToolNodes
