"""How a run ended, and its finished trace."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from agent_evals.adapters.inspection import remote_gap
from agent_evals.adapters.live.answers import as_text
from agent_evals.adapters.live.assemble import assemble
from agent_evals.adapters.live.conversation import Conversation
from agent_evals.adapters.live.updates import closing_results
from agent_evals.adapters.protocol import Options, Reply
from agent_evals.core.errors import describe
from agent_evals.core.gaps import Gap
from agent_evals.core.trace import Status, Trace
from agent_evals.core.values import clip, compact
from agent_evals.runtime.user_files import crash_report
from agent_evals.traces.events import Events, ModelSpan
from agent_evals.traces.recorded import ResultRules

# What LangGraph's and LangChain's prebuilt agents say in place of raising.
_APOLOGIES: dict[Status, re.Pattern[str]] = {
    "step_limit": re.compile(
        r"Sorry, need more steps to process this request\.|Model call limits exceeded:"
        r"|(Tool|'.+' tool) call limit reached:"
    ),
    "error": re.compile(r"Model call failed after \d+ attempt"),
}
_LIMIT_ERRORS = ("GraphRecursionError", "ModelCallLimitExceededError", "ToolCallLimitExceededError")


@dataclass(frozen=True)
class Ending:
    status: Status = "ok"
    reason: str | None = None
    error: BaseException | None = None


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


def ending_of(conversation: Conversation) -> Ending:
    """How the run stands after its latest turn."""
    error = conversation.error
    if conversation.timed_out_after is not None:
        return Ending("timeout", f"no answer within {conversation.timed_out_after:g} s")
    if any(kind.__name__ in _LIMIT_ERRORS for kind in type(error).__mro__):
        return Ending("step_limit", str(error).split(". ")[0], error)
    if error is not None:
        return Ending("error", describe(error), error)
    if not conversation.exchanges:
        return Ending()
    reply, turn = conversation.exchanges[-1].reply, len(conversation.exchanges) - 1
    if reply.pauses:
        return Ending(
            "interrupted",
            "the agent paused for a person, and `resume` has no answer that lets it go on",
        )
    return _giving_up(reply, conversation.events, turn)


def _giving_up(reply: Reply, events: Events, turn: int) -> Ending:
    """An agent may catch a fault and apologise, where another would raise."""
    models = [model for model in events.models if model.turn == turn]
    answer, last = reply.answer or "", max(models, key=lambda m: m.end or 0, default=None)
    if any(_wrote(model, answer) for model in models):
        return Ending()
    for status, words in _APOLOGIES.items():
        if words.match(answer):
            return Ending(status, answer, last.error if last else None)
    if last and last.error is not None and not _written_before(answer, last, events):
        reason = f"its model failed, and the agent went on without it: {describe(last.error)}"
        return Ending("error", reason, last.error)
    out_of_steps = any(node.out_of_steps for node in events.nodes if node.turn == turn)
    if last and last.requests and out_of_steps and not _ends_on_a_result(reply):
        return Ending("step_limit", f"the agent gave up at its last step: {clip(answer, 200)}")
    return Ending()


def _wrote(model: ModelSpan, answer: str) -> bool:
    """Whether the answer holds this reply. A short one, such as a router's, must be all of it."""
    said = model.text.strip() or " ".join(compact(call.args) for call in model.requests)
    return bool(said) and (said == answer.strip() or (len(said) >= 20 and said in answer))


def _written_before(answer: str, failed: ModelSpan, events: Events) -> bool:
    """If so, the model that failed had some later job, such as keeping notes."""
    ends = [
        node.end or 0
        for node in events.nodes
        if node.turn == failed.turn and any(as_text(v) == answer for _, v in node.update or ())
    ]
    return bool(ends) and min(ends) < failed.start


def _ends_on_a_result(reply: Reply) -> bool:
    last = reply.messages[-1] if reply.messages else None
    return bool(closing_results(last)) and as_text(last) == reply.answer


def _missing_replies(conversation: Conversation, options: Options) -> Iterator[Gap]:
    """Yield a gap for each turn whose reply was not found, or is only a tool's result."""
    for turn, exchange in enumerate(conversation.exchanges):
        reply = exchange.reply
        if reply.answer is None and exchange is not conversation.exchanges[-1]:
            reason = f"no answer was found in turn {turn + 1}; `output_key` says where it is"
            yield Gap(reason=reason, hides=["replies"], turn=turn)
        elif _ends_on_a_result(reply) and not (options.output_key or options.node):
            tool = closing_results(reply.messages[-1])[0].name
            prebuilt = any(node.prebuilt for node in conversation.events.nodes if node.turn == turn)
            if not prebuilt and tool not in conversation.visibility.direct_tools:
                reason = (
                    f"the agent never answered: it ended on the result of {tool or 'a tool'}; "
                    "if that result is meant as the answer, set `output_key: messages`"
                )
                yield Gap(reason=reason, hides=["replies", "origin"], turn=turn)
