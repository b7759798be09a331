"""Add a live run's inputs and replies to the recorder's events, and build its trace."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agent_evals.adapters.inspection import inspect_parts, remote_gap
from agent_evals.adapters.live.answers import as_text, is_from_agent
from agent_evals.adapters.live.conversation import (
    Conversation,
    Ending,
    ObservedTurn,
    ending_of,
    ends_on_a_result,
)
from agent_evals.adapters.live.updates import closing_results, mark_effects
from agent_evals.adapters.protocol import Options, Reply
from agent_evals.core.case import Case
from agent_evals.core.errors import describe
from agent_evals.core.gaps import ANSWER_ONLY, Gap
from agent_evals.core.members import time_covered
from agent_evals.core.trace import Trace
from agent_evals.core.values import plain
from agent_evals.runtime.user_files import crash_report
from agent_evals.traces import unread
from agent_evals.traces.builder import build_trace
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.events import (
    AnswerEvent,
    CallListEvent,
    Events,
    MessageEvent,
    NodeEvent,
    RetrievalEvent,
)
from agent_evals.traces.history import earlier_passages
from agent_evals.traces.inputs import attachments_of
from agent_evals.traces.messages import Chat, is_same_call, read_message
from agent_evals.traces.recorded import ChatReader, add_possible_calls, logged_calls


def trace_of(
    conversation: Conversation, options: Options, result_rules: ResultRules, case: Case
) -> Trace:
    """Return the trace of a live run that has ended."""
    exchanges, recorder = conversation.exchanges, conversation.recorder
    ending, faults = ending_of(conversation), list(recorder.faults)
    if ending.status != "ok" and exchanges:
        exchanges[-1].reply.answer = None
    context_tools = [*result_rules.context_tools, *options.context_tools]
    rules = replace(result_rules, context_tools=context_tools, context_key=options.context_key)
    try:
        events = _events_of(conversation, case)
        for gap in (*_unseen(conversation, options), *_missing_replies(conversation, options)):
            events.add_gap(gap, gap.turn)
        trace = build_trace(events, rules)
        trace.earlier_contexts = earlier_passages(case, rules)
    except Exception as fault:  # the agent can return anything; one case must not end the run
        trace = build_trace(Events(pauses=conversation.events.pauses), rules)
        trace.outputs = [exchange.reply.answer for exchange in exchanges]
        faults.append(describe(fault))
    for gap in (*conversation.visibility.gaps, *map(remote_gap, recorder.remote_graphs)):
        trace.note_gap(gap.reason, *gap.hides, turn=gap.turn, tool=gap.tool)
    for reply in (exchange.reply for exchange in exchanges):
        for reason in reply.unread:
            trace.note_gap(reason, *unread.AGENT_WORK)
            if reply.answer is None:
                trace.note_gap(reason, "answer")
    if faults:
        trace.note_gap(reason := f"the run could not be captured: {faults[0]}")
        ending = Ending("error", reason) if ending.status == "ok" else ending
    trace.status, trace.error = ending.status, ending.reason
    if ending.status == "error" and ending.error is not None:
        trace.traceback = crash_report(ending.error)
    trace.ended = conversation.ended
    if conversation.visibility.team:
        trace.team = list(conversation.visibility.team)
    _add_times(trace, conversation)
    trace.text_only = conversation.visibility.text_only
    trace.next_nodes = exchanges[-1].reply.next_nodes if exchanges else None
    if ending.status in ("ok", "interrupted"):
        trace.unused_answers = conversation.unused_answers
    trace.warnings = list(dict.fromkeys(conversation.visibility.warnings))
    return trace


def _add_times(trace: Trace, conversation: Conversation) -> None:
    if conversation.visibility.lost_contact:
        for member in trace.members:
            member.seconds = None
        return
    trace.latency = round(conversation.latency, 6)
    if trace.members and trace.members[0].end:  # the time in which no other worked is the top's
        busy = time_covered((m.start or 0, m.end or 0) for m in trace.members if m.parent == 0)
        trace.members[0].seconds = round(max(conversation.latency - busy, 0), 6)


def _events_of(conversation: Conversation, case: Case) -> Events:
    """Return the recorder's events, with what the user said and the agent returned in each turn."""
    events = conversation.events
    mark_effects(events)
    if events.models or events.tools:
        events.watched, events.watched_tools = True, conversation.visibility.watched_tools
    else:  # nothing went through LangChain, so what the agent returned is read as a log
        found = list(events.retrievals)
        events = Events(nodes=events.nodes, retrievals=found, pauses=events.pauses)
        events.graphs, events.history = conversation.events.graphs, conversation.events.history
    reader = ChatReader(events)
    for turn, exchange in enumerate(conversation.exchanges):
        reply, reader.turn = exchange.reply, turn
        if exchange.prompt or not conversation.ended:  # or else the agent spoke first
            events.messages.append(_user_message(exchange, turn))
        if events.watched:
            _add_delivered(events, reply, turn)
        for message in () if events.watched else reply.messages:
            is_text = isinstance(message, str)
            chat = Chat("assistant", message) if is_text else read_message(plain(message))
            if chat.role in ("assistant", "tool"):
                reader.add(chat)
        start = next(events.clock)
        events.answers.append(AnswerEvent(start=start, turn=turn, text=reply.answer))
        _add_calls(events, reply, case, turn)
        if reply.contexts is not None:
            events.retrievals.append(
                RetrievalEvent(start=start, turn=turn, origin="agent", documents=reply.contexts)
            )
    if not events.watched and events.graphs[1:]:
        _place_in_nodes(events, conversation.events)
    return events


def _add_calls(events: Events, reply: Reply, case: Case, turn: int) -> None:
    """Add the calls that the agent itself tells of."""
    start = next(events.clock)
    if own := _calls_of_own_loop(reply, events):
        events.call_lists.append(
            CallListEvent(start=start, turn=turn, calls=own, is_complete=False)
        )
    if reply.calls is not None:
        events.call_lists.append(CallListEvent(start=start, turn=turn, calls=reply.calls))
    shows_turn = events.nodes or events.tools or reply.calls is not None
    unclear = [] if shows_turn else reply.of_unclear_turn
    unclear = [(call, gap) for call, gap in unclear if not (call.id and call.id in events.history)]
    if possible := [*reply.beside_chat, *unclear]:
        add_possible_calls(events, possible, case, turn)


def _place_in_nodes(logged: Events, recorded: Events) -> None:
    """Put each reply that was read from a team's messages in the node that wrote it."""
    askers = {call.id: reply.parent for reply in recorded.code_replies for call in reply.requests}
    for reply in (*logged.models, *logged.code_replies):
        if reply.requests:
            reply.parent = askers.get(reply.requests[0].id)
        else:
            reply.parent = _first_writer(reply.text, recorded, reply.turn)


def _calls_of_own_loop(reply: Reply, events: Events) -> list[dict[str, Any]]:
    """List the calls in a function's messages that LangChain did not show, with their results."""
    uses_sdk = not events.nodes and any(model.from_sdk for model in events.models)
    if not (events.watched and (uses_sdk or reply.is_chat)):
        return []
    seen = [call for each in events.code_replies for call in each.requests]
    for model in events.models:
        seen += () if uses_sdk and model.from_sdk else (*model.requests, *model.server_calls)
    calls = []
    for call in logged_calls([plain(each) for each in reply.messages if not isinstance(each, str)]):
        request = call.request
        if request.id in events.history or any(is_same_call(request, each) for each in seen):
            continue
        calls.append(request.model_dump(include={"name", "args", "id", "result"}))
        if call.result:
            calls[-1] |= {"result": call.result.text, "is_error": call.result.is_error}
    return calls


def _user_message(exchange: ObservedTurn, turn: int) -> MessageEvent:
    message = MessageEvent(start=-1, turn=turn, role="user", text=exchange.prompt)  # before all
    message.attachments, message.simulated = exchange.attachments, exchange.simulated
    return message


def _add_delivered(events: Events, reply: Reply, turn: int) -> None:
    """Mark the model text that the user never got, and add what code told them."""
    returned = [message for message in reply.messages if is_from_agent(message)]
    delivered = dict.fromkeys([*map(as_text, returned), reply.answer])
    models = [model for model in events.models if model.turn == turn and model.answered]
    for model in models:
        model.internal = bool(model.text) and model.text not in delivered
    said = {model.text for model in models}
    for text in filter(None, delivered):
        if text not in said:
            node = _first_writer(text, events, turn)
            at = node.end or 0 if node else next(events.clock)
            events.messages.append(
                MessageEvent(start=at, turn=turn, parent=node, role="assistant", text=text)
            )
    if files := attachments_of(returned):
        events.messages.append(
            MessageEvent(start=next(events.clock), turn=turn, role="assistant", attachments=files)
        )


def _first_writer(text: str, events: Events, turn: int) -> NodeEvent | None:
    """Return the node that first wrote this reply, if one did."""
    writers = (
        node
        for node in events.nodes
        if node.turn == turn
        for _, value in node.update or ()
        for message in (value if isinstance(value, list) else [value])
        if is_from_agent(message) and as_text(message) == text
    )
    return min(writers, key=lambda node: node.end or 0, default=None)


def _unseen(conversation: Conversation, options: Options) -> Iterator[Gap]:
    """Yield a gap if the agent's calls could not be seen, or `context_key` names nothing."""
    events, visibility, key = conversation.events, conversation.visibility, options.context_key
    replies = [exchange.reply for exchange in conversation.exchanges]
    has_reported = any(reply.calls is not None or reply.is_chat for reply in replies)
    # A graph that a function wraps shows its calls as well as one that is the agent itself.
    graphs_tools = (inspect_parts(graph).tools for graph in conversation.recorder.graphs.values())
    if not (events.watched or visibility.sees_calls or has_reported or any(graphs_tools)):
        if conversation.error is None and conversation.timed_out_after is None:
            yield unread.gap(ANSWER_ONLY, "calls")
        elif replies and not events.nodes:
            yield unread.gap("the agent failed before it could report its calls", "calls")
    if not key or key in visibility.state_keys or any(r.contexts is not None for r in replies):
        return
    if not any(key in events.keys_written(turn) for turn in range(len(replies))):
        yield unread.gap(f"nothing was found under `context_key` {key!r}", "passages")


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
