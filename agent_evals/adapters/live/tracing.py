"""Make the trace from the recorder's events and the turns of the conversation."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from agent_evals.adapters.inspection import remote_gap
from agent_evals.adapters.live.calls import JoinedCall, join_calls
from agent_evals.adapters.live.conversation import (
    Conversation,
    Ending,
    ObservedTurn,
    ending_of,
    ends_on_a_result,
)
from agent_evals.adapters.live.passages import mark_shown, retrievals, state_passages, writer_of
from agent_evals.adapters.live.transcript import system_prompt, turn_messages
from agent_evals.adapters.live.updates import closing_results
from agent_evals.adapters.live.visits import visits
from agent_evals.adapters.protocol import Options
from agent_evals.core.errors import describe
from agent_evals.core.gaps import ANSWER_ONLY, Gap
from agent_evals.core.trace import Message, Trace
from agent_evals.core.values import plain
from agent_evals.runtime.user_files import crash_report
from agent_evals.traces.content import read_call
from agent_evals.traces.events import Events, ModelEvent, ToolEvent
from agent_evals.traces.messages import Chat, read_message
from agent_evals.traces.recorded import ResultRules, TraceBuilder
from agent_evals.traces.schemas import search


def assemble(
    conversation: Conversation, result_rules: ResultRules, context_key: str | None
) -> Trace:
    events, exchanges, visibility = (
        conversation.events,
        conversation.exchanges,
        conversation.visibility,
    )
    if events.models or events.tools:
        trace = _observed(events, exchanges, result_rules, visibility.watched_tools)
    else:
        trace = _reported(exchanges, result_rules)
        handed = [exchange.reply for exchange in exchanges]
        if not (visibility.sees_calls or any(r.calls is not None or r.is_chat for r in handed)):
            _note_unseen_calls(trace, conversation)
    trace.outputs = [exchange.reply.answer for exchange in exchanges]
    trace.visits = visits(events)
    trace.nodes = [visit.node for visit in trace.visits]
    for turn, exchange in enumerate(exchanges):
        searches = retrievals(events, turn, result_rules)
        searches += [
            [c.result]
            for c in trace.tool_calls
            if (c.turn, c.status) == (turn, "unknown")
            and c.result
            and c.name in result_rules.context_tools
        ]
        if context_key or not searches:
            searches += state_passages(events, turn, context_key)
        replies = [m for m in events.models if m.turn == turn]
        if exchange.reply.contexts is not None and not searches:
            searches, replies = [exchange.reply.contexts], replies if context_key else []
        elif exchange.reply.contexts:
            searches.append(exchange.reply.contexts)
        trace.retrieved |= bool(searches)
        trace.searched += [turn] if searches and turn not in trace.searched else []
        known = {passage.text for passage in trace.contexts if passage.turn == turn}
        texts = [text for found in searches for text in found if text not in known]
        trace.contexts += mark_shown(texts, turn, exchange.reply.answer, replies)
    returned = any(exchange.reply.contexts is not None for exchange in exchanges)
    written = any(context_key in events.keys_written(turn) for turn in range(len(exchanges)))
    if context_key and not (returned or written or context_key in visibility.state_keys):
        trace.note_gap(f"nothing was found under `context_key` {context_key!r}", "passages")
    return trace


def _note_unseen_calls(trace: Trace, conversation: Conversation) -> None:
    """For a run in which no model and no tool was seen, and which reported no calls."""
    if conversation.error is None and conversation.timed_out_after is None:
        trace.note_gap(ANSWER_ONLY, "calls")
    elif conversation.exchanges and not conversation.events.nodes:
        trace.note_gap("the agent failed before it could report its calls", "calls")


def _reported(exchanges: list[ObservedTurn], result_rules: ResultRules) -> Trace:
    """Nothing went through LangChain, so read what the agent returned as a recording."""
    log = TraceBuilder(Trace(), result_rules)
    for turn, exchange in enumerate(exchanges):
        log.add(Chat("user", exchange.prompt, attachments=exchange.attachments))
        log.turn = turn
        for message in exchange.reply.messages:
            chat = (
                Chat("assistant", message)
                if isinstance(message, str)
                else read_message(plain(message))
            )
            if chat.role in ("assistant", "tool"):
                log.add(chat)
        _add_reported_calls(log, exchange)
        # So that an answer which repeats the one before it is not taken for that one.
        log.trace.outputs += [None] * (turn + 1 - len(log.trace.outputs))
        if exchange.reply.answer is not None:
            log.set_answer(exchange.reply.answer)
    return log.trace


def _observed(
    events: Events,
    exchanges: list[ObservedTurn],
    result_rules: ResultRules,
    watched_tools: frozenset[str],
) -> Trace:
    joined = join_calls(events, watched_tools)
    trace = Trace(tools=plain(joined.tools), gaps=joined.gaps)
    trace.read_only = sorted({run.name for run in events.tools if run.read_only})
    replies = [model for model in events.models if model.answered]
    by_run = {run: entry for entry in joined.entries for run in entry.runs}
    steps = _number_steps(replies, [e for e in joined.entries if not _encloser(e, by_run)])
    for reply in replies:
        trace.usage.record(reply.model, reply.tokens)
        for reason in reply.unread:
            trace.note_gap(reason)
    for entry in joined.entries:
        call = entry.call
        call.turn, call.step = entry.turn, steps[_step_owner(entry, by_run)]
        if call.status in ("ok", "unknown") and _reports_failure(call.result, result_rules):
            call.status = "error"
        trace.tool_calls.append(call)
    instructions = ""
    for turn, exchange in enumerate(exchanges):
        spoken = [reply for reply in replies if reply.turn == turn]
        writer = writer_of(exchange.reply.answer, spoken)
        asked = next((model for model in events.models if model.turn == turn), None)
        prompt = system_prompt(writer or asked)
        if prompt and prompt != instructions:
            instructions = prompt
            trace.messages.append(Message(role="system", content=prompt, turn=turn))
        trace.messages.append(
            Message(
                role="user", content=exchange.prompt, turn=turn, attachments=exchange.attachments
            )
        )
        trace.messages += turn_messages(trace, events, turn, exchange.reply, steps)
        log = TraceBuilder(trace, result_rules)
        log.turn, log.step = turn, len(steps) + len(trace.tool_calls)
        _add_reported_calls(log, exchange)
    return trace


def _reports_failure(result: str | None, result_rules: ResultRules) -> bool:
    return result is not None and bool(search(result_rules.error_pattern, result))


def _add_reported_calls(log: TraceBuilder, exchange: ObservedTurn) -> None:
    """Add the calls that the agent listed itself, less those already known."""
    known = [call.name for call in log.trace.tool_calls if call.turn == log.turn]
    for raw in exchange.reply.calls or ():
        if (name := read_call(raw).name) in known:
            known.remove(name)
        else:
            log.add_listed_call(raw)


def _encloser(entry: JoinedCall, by_run: dict[ToolEvent, JoinedCall]) -> JoinedCall | None:
    """The call of the tool that made this one."""
    tool = entry.runs[-1].tool if entry.call.parent else None
    return by_run.get(tool) if tool else None


def _step_owner(entry: JoinedCall, by_run: dict[ToolEvent, JoinedCall]) -> object:
    """What a tool does inside is part of the step that called it."""
    outer = _encloser(entry, by_run)
    return _step_owner(outer, by_run) if outer else entry.reply or entry


def _number_steps(replies: list[ModelEvent], entries: list[JoinedCall]) -> dict[object, int]:
    """A step is a model reply, or a call by code; parallel nodes share the steps of their calls."""
    keyed: list[tuple[int, object, object]] = [(r.end or 0, r, r) for r in replies]
    made: Counter[object] = Counter()
    for entry in entries:
        if node := entry.written_in:
            keyed.append((entry.at, entry, node))
        elif entry.reply is None:
            run = entry.runs[0]
            made[run.task] += 1
            node = run.node
            key: object = entry
            if node and node.superstep is not None:
                key = (node.parent, node.superstep, 0 if run.call_id else made[run.task])
            keyed.append((entry.at, entry, key))
    numbers: dict[object, int] = {}
    keyed.sort(key=lambda item: item[0])
    return {owner: numbers.setdefault(key, len(numbers)) for _, owner, key in keyed}


def trace_of(conversation: Conversation, options: Options, result_rules: ResultRules) -> Trace:
    exchanges, faults = conversation.exchanges, list(conversation.events.faults)
    ending = ending_of(conversation)
    if ending.status != "ok" and exchanges:
        exchanges[-1].reply.answer = None
    result_rules = replace(
        result_rules, context_tools=[*result_rules.context_tools, *options.context_tools]
    )
    try:
        trace = assemble(conversation, result_rules, options.context_key)
        trace.gaps += _missing_replies(conversation, options)
    except Exception as fault:  # the agent can return anything; one case must not end the run
        trace = Trace(outputs=[exchange.reply.answer for exchange in exchanges])
        faults.append(describe(fault))
    for gap in (*conversation.visibility.gaps, *map(remote_gap, conversation.events.remote_graphs)):
        trace.note_gap(gap.reason, *gap.hides, turn=gap.turn, tool=gap.tool)
    for reason in (reason for exchange in exchanges for reason in exchange.reply.unread):
        trace.note_gap(reason)
    if faults:
        trace.note_gap(reason := f"the run could not be captured: {faults[0]}")
        ending = Ending("error", reason) if ending.status == "ok" else ending
    trace.status, trace.error = ending.status, ending.reason
    if ending.status == "error" and ending.error is not None:
        trace.traceback = crash_report(ending.error)
    trace.latency = round(conversation.latency, 6)
    trace.interrupts = conversation.interrupts
    if conversation.ended:
        _mark_simulated(trace, conversation)
    trace.next_nodes = exchanges[-1].reply.next_nodes if exchanges else None
    if ending.status in ("ok", "interrupted"):
        trace.unused_answers = conversation.unused_answers
    trace.warnings = list(dict.fromkeys([*trace.warnings, *conversation.visibility.warnings]))
    return trace


def _mark_simulated(trace: Trace, conversation: Conversation) -> None:
    trace.ended = conversation.ended
    prompts = [message for message in trace.messages if message.role == "user"]
    for message, exchange in zip(prompts, conversation.exchanges, strict=False):
        message.simulated = exchange.simulated
        if not message.content:  # the agent spoke first
            trace.messages.remove(message)


def _missing_replies(conversation: Conversation, options: Options) -> Iterator[Gap]:
    """Yield a gap for each turn whose reply was not found, or is only a tool's result."""
    for turn, exchange in enumerate(conversation.exchanges):
        reply = exchange.reply
        if reply.answer is None and exchange is not conversation.exchanges[-1]:
            reason = f"no answer was found in turn {turn + 1}; `output_key` says where it is"
            yield Gap(reason=reason, hides=["replies"], turn=turn)
        elif ends_on_a_result(reply) and not (options.output_key or options.node):
            tool = closing_results(reply.messages[-1])[0].name
            prebuilt = any(node.prebuilt for node in conversation.events.nodes if node.turn == turn)
            if not prebuilt and tool not in conversation.visibility.direct_tools:
                reason = (
                    f"the agent never answered: it ended on the result of {tool or 'a tool'}; "
                    "if that result is meant as the answer, set `output_key: messages`"
                )
                yield Gap(reason=reason, hides=["replies", "origin"], turn=turn)
