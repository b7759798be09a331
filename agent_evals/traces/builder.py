"""Make a trace from events. Every source goes through `build_trace`."""

from math import inf
from operator import attrgetter, itemgetter

from agent_evals.core.gaps import Gap, Part
from agent_evals.core.trace import Message, Trace, Visit
from agent_evals.traces.calls import ResultRules, RunCalls
from agent_evals.traces.content import text_of
from agent_evals.traces.events import Events, MessageEvent, ModelEvent, NodeEvent, ReplyEvent
from agent_evals.traces.handoffs import is_delegation
from agent_evals.traces.matching import Call
from agent_evals.traces.members import Team
from agent_evals.traces.passages import add_passages, writer_of
from agent_evals.traces.possible_calls import note_possible_calls
from agent_evals.traces.replies import reply_details

Steps = dict[ReplyEvent | Call, int]
# A message's turn, its time, and its rank among those of that time.
Placed = tuple[tuple[int, float, int], Message]


def build_trace(events: Events, rules: ResultRules) -> Trace:
    """Return the trace of a run. The events are used up: their requests become its calls.

    Raises:
        ValueError: A listed call cannot be read.
    """
    run = RunCalls(events, rules)
    steps = _number_steps(run) if run.replies or events.tools else {}
    if events.members and not all(call.made_in for call in run.calls):
        events.members.clear()  # a call that is only listed could be any member's
    team = Team(events)
    if team.members:
        _assign_work(run, steps, team)
    outputs, placed = _answers(events, run.replies)
    placed += _messages(events, run, steps, team)
    if events.watched:
        placed += _system_prompts(events, outputs)
    placed.sort(key=itemgetter(0))
    trace = Trace(
        outputs=outputs,
        messages=[message for _, message in placed],
        tool_calls=[call.request for call in run.calls],
        reply_details=list(reply_details(events, run.calls, steps)) if events.watched else [],
    )
    team.add_to(trace)
    if run.schemas:
        trace.tools.update(run.schemas)
    if events.read_only or events.tools:
        trace.read_only = [
            *events.read_only,
            *sorted({t.name for t in events.tools if t.read_only}),
        ]
    for model in events.models:
        if model.answered:
            trace.usage.record(model.model, model.tokens)
    if events.nodes:
        trace.visits = _visits(events.nodes, team)
        trace.nodes = [visit.node for visit in trace.visits]
    if events.pauses:
        trace.interrupts = [pause.interrupt for pause in events.pauses]
    if events.retrievals or events.watched or events.nodes:
        add_passages(trace, events, run.calls, rules, team)
    note_possible_calls(events, run.replies, trace)
    for event in sorted(events.gaps, key=attrgetter("start")) if events.gaps else ():
        gap, turn = event.gap, None if event.of_run else event.turn
        trace.note_gap(gap.reason, *_hidden_by(gap, rules), turn=turn, tool=gap.tool)
    return trace


def _number_steps(run: RunCalls) -> Steps:
    """Give each call its step, and return the step of each reply and each call by code.

    A step is a reply or a call by code. Parallel nodes share the steps of their calls, and what
    a tool does inside is part of the step that called it.
    """
    by_run = {attempt: call for call in run.calls for attempt in call.runs}
    callers: dict[Call, Call] = {}  # for a call that a tool's code made, the call of that tool
    starts: list[tuple[int, ReplyEvent | Call, object]] = [
        (reply.end or 0, reply, reply if isinstance(reply, ModelEvent) else reply.node or reply)
        for reply in run.replies
    ]
    made: dict[str, int] = {}  # how many calls the code of each task has made
    for call in run.calls:
        if call.reply:
            continue
        key: object = call
        if call.runs:
            if (tool := call.runs[-1].tool) and call.request.parent and tool in by_run:
                callers[call] = by_run[tool]
                continue
            first = call.runs[0]
            made[first.task] = made.get(first.task, 0) + 1
            if (node := first.node) and node.superstep is not None:
                key = (node.parent, node.superstep, 0 if first.call_id else made[first.task])
        starts.append((call.at, call, key))
    starts.sort(key=itemgetter(0))
    numbers: dict[object, int] = {}
    steps = {owner: numbers.setdefault(key, len(numbers)) for _, owner, key in starts}
    for call in run.calls:
        outermost = call
        while outermost in callers:
            outermost = callers[outermost]
        call.request.step = steps[outermost.reply or outermost]
    return steps


def _assign_work(run: RunCalls, steps: Steps, team: Team) -> None:
    """Give each call to the member that asked for it, and each step to the first that took it."""
    for call in run.calls:
        team.assign(call.request, call.made_in)
    for call, graph in team.delegations(run.calls, run.events.tools).items():
        request, work = call.request, call.runs[-1].work
        if work != "seen" and is_delegation(graph, request.args, request.result):
            request.handoff, request.may_have_worked = True, work == "possible"
    for model in run.events.models:
        if model.answered:
            team.members[team.id_of(model)].usage.record(model.model, model.tokens)
    for pause in run.events.pauses:
        team.assign(pause.interrupt, pause)
    takers: dict[int, int] = {}
    for taken, step in steps.items():
        takers.setdefault(step, team.id_of(taken.made_in if isinstance(taken, Call) else taken))
    for member in takers.values():
        team.members[member].steps += 1


def _answers(events: Events, replies: list[ReplyEvent]) -> tuple[list[str | None], list[Placed]]:
    """Return each turn's answer, and a message for each answer that a log does not end on.

    The answer is the one that the source states, or else the last reply that the user got.
    """
    outputs: list[str | None] = []
    added: list[Placed] = []
    asked_at = next((m.start for m in events.messages if m.role == "user"), -1) if replies else -1
    for reply in replies:
        if reply.start < asked_at:  # a greeting answers nothing
            continue
        outputs += [None] * (reply.turn + 1 - len(outputs))
        is_delivered = reply.text and not reply.internal
        outputs[reply.turn] = reply.text if is_delivered else outputs[reply.turn] or ""
    for answer in events.answers:
        text, turn = answer.text, answer.turn
        if answer.of_run and outputs[-1:] == [text]:
            continue
        outputs += [None] * (turn + 1 - len(outputs))
        if not events.watched and text not in (None, outputs[turn]):
            added.append(((turn, inf, 0), Message(role="assistant", content=text, turn=turn)))
        outputs[turn] = text
    return outputs, added


def _messages(events: Events, run: RunCalls, steps: Steps, team: Team) -> list[Placed]:
    """Return the conversation. A result stands where a log has it, or else after its step."""
    placed: list[Placed] = []
    times: dict[int | None, float] = {None: inf}  # at which each step was taken
    for owner, step in steps.items() if events.watched else ():
        times.setdefault(step, owner.at if isinstance(owner, Call) else owner.end or 0)
    for event in events.messages:
        message = Message(role=event.role, content=event.text, turn=event.turn)
        if event.attachments or event.simulated:
            message.attachments, message.simulated = list(event.attachments), event.simulated
        if event.role == "assistant":
            message.step = _next_step(event, steps)
        team.assign(message, event)
        at = times[message.step] if event.role == "assistant" else event.start
        placed.append(((event.turn, at, 0), message))
    for reply in run.replies:
        for message in _said_in(reply, steps[reply], watched=events.watched):
            team.assign(message, reply)
            placed.append(((reply.turn, reply.end or 0, 1), message))
    for seen, result, call in run.logged:
        asked_in = call.request.step if call else None
        message = Message(role="tool", content=result.text, turn=seen.turn, step=asked_in)
        team.assign(message, call.made_in if call else None)
        placed.append(((seen.turn, seen.start, 0), message))
    for call in run.calls if events.watched else ():
        made = call.request
        if made.result is not None and made.parent is None and (call.reply or call.runs):
            message = Message(
                role="tool", content=made.result, turn=made.turn, step=made.step, node=made.node
            )
            team.assign(message, call.made_in)
            placed.append(((made.turn, times[made.step], 2), message))
    return placed


def _said_in(reply: ReplyEvent, step: int, *, watched: bool) -> list[Message]:
    """Return a reply's commentary and its text. A model's reply gives a message even if empty."""
    texts = [reply.commentary] if reply.commentary else []
    if has_text := reply.text or (isinstance(reply, ModelEvent) and (watched or not texts)):
        texts.append(reply.text)
    turn, node, internal = reply.turn, reply.path, reply.internal
    said = [
        Message(role="assistant", content=text, turn=turn, step=step, node=node, internal=internal)
        for text in texts
    ]
    if isinstance(reply, ModelEvent) and reply.lessons:
        said[-1].lessons = list(reply.lessons)
    if has_text and reply.attachments:
        said[-1].attachments = list(reply.attachments)
    return said


def _next_step(message: MessageEvent, steps: Steps) -> int | None:
    """Return the first step that began after code wrote this message, in the same turn."""
    began = ((o.runs[0] if o.runs else None) if isinstance(o, Call) else o for o in steps)
    later = (
        step
        for event, step in zip(began, steps.values(), strict=True)
        if event and event.turn == message.turn and event.start > message.start
    )
    return min(later, default=None)


def _system_prompts(events: Events, outputs: list[str | None]) -> list[Placed]:
    """Return the system prompt of the model that wrote each answer, where it is a new one."""
    placed: list[Placed] = []
    for turn, answer in enumerate(outputs):
        models = [model for model in events.models if model.turn == turn]
        writer = writer_of(answer, [m for m in models if m.answered]) or next(iter(models), None)
        sent = writer.prompt if writer else ()
        text = "\n\n".join(text_of(m.content) for m in sent if getattr(m, "type", None) == "system")
        if text and not (placed and placed[-1][1].content == text):
            placed.append(((turn, -inf, 0), Message(role="system", content=text, turn=turn)))
    return placed


def _visits(nodes: list[NodeEvent], team: Team) -> list[Visit]:
    """Return the visits. A node that is retried or resumed is one, and its last attempt counts."""
    attempts: dict[str, list[NodeEvent]] = {}
    for node in nodes:
        if not node.name.startswith("__"):
            attempts.setdefault(node.namespace, []).append(node)
    containers = {node.task for node in nodes}
    steps: dict[object, int] = {}
    visits = []
    for first, last in ((each[0], each[-1]) for each in attempts.values()):
        key = first if first.superstep is None else (first.parent, first.superstep)
        step = steps.setdefault(key, len(steps))
        effect = None if first.namespace in containers else last.effect
        visits.append(Visit(node=first.full_name, turn=first.turn, step=step, effect=effect))
        team.assign(visits[-1], first)
    return visits


def _hidden_by(gap: Gap, rules: ResultRules) -> list[Part]:
    """Return what a gap hides. The result of a context tool holds passages."""
    may_be_context = gap.tool in rules.context_tools if gap.tool else bool(rules.context_tools)
    if may_be_context and "results" in gap.hides and "passages" not in gap.hides:
        return [*gap.hides, "passages"]
    return gap.hides
