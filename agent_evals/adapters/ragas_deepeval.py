"""Captured runs as ragas's and deepeval's own objects."""

import io
import os
import sys
import warnings
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, describe
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.dialogue import DialogueTurn, exchanges, question_of, role_of
from agent_evals.traces.recorded import recorded_trace

_QUIET = {
    "deepeval": {
        "DEEPEVAL_TELEMETRY_OPT_OUT": "YES",
        "DEEPEVAL_DISABLE_DOTENV": "1",
        "DEEPEVAL_FILE_SYSTEM": "READ_ONLY",
    },
    "ragas": {"RAGAS_DO_NOT_TRACK": "true"},
}


def import_extra(module: str) -> Any:
    """Import a part of ragas or deepeval, with its telemetry and side effects off."""
    library = module.partition(".")[0]
    for name, value in _QUIET[library].items():
        os.environ.setdefault(name, value)
    if loaded := sys.modules.get(module):
        return loaded
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{library} cannot be imported ({describe(error)}); "
            f"install it with: pip install 'agent-evals[{library}]'"
        ) from None


def _pairs(source: Any, trace: Trace | None) -> list[tuple[Case, Trace]]:
    if isinstance(source, Case):
        return [(source, trace or recorded_trace(source, ResultRules()))]
    return [(item.case, item.trace) for item in getattr(source, "results", [source])]


def _is_conversation(pairs: list[tuple[Case, Trace]], chosen: bool | None) -> bool:
    return any(len(trace.outputs) > 1 for _, trace in pairs) if chosen is None else chosen


def _contexts(trace: Trace, turn: int | None = None) -> list[str] | None:
    texts = [passage.text for passage in trace.contexts if turn in (None, passage.turn)]
    return texts if texts or (trace.retrieved and turn is None) else None


def _args(call: ToolCall) -> dict[str, Any]:
    return call.args if isinstance(call.args, dict) else {"unparsed": call.args}


def to_deepeval(
    source: Any, trace: Trace | None = None, *, conversational: bool | None = None
) -> Any:
    """Convert what an agent did into deepeval's test cases. It needs the `deepeval` extra.

    Args:
        source: A `Run`, a `Result` or a `Case`.
        trace: The trace of a `Case`. By default, the case's own recording.
        conversational: Whether to make a ConversationalTestCase and not an LLMTestCase. By default,
            one is made if any trace has several turns.

    Returns:
        One test case, or a list of them for a run.
    """
    pairs = _pairs(source, trace)
    convert = _deepeval_chat if _is_conversation(pairs, conversational) else _deepeval_single
    made = [convert(*pair) for pair in pairs]
    return made if hasattr(source, "results") else made[0]


def _deepeval_calls(calls: list[ToolCall]) -> list[Any]:
    theirs = import_extra("deepeval.test_case").ToolCall
    return [
        theirs(name=call.name, input_parameters=_args(call), output=call.result) for call in calls
    ]


def _deepeval_single(case: Case, trace: Trace) -> Any:
    theirs, expected = import_extra("deepeval.test_case"), case.expected
    due = expected.tool_calls
    made = theirs.LLMTestCase(
        name=case.id,
        input=question_of(trace),
        actual_output=trace.output,
        expected_output=expected.output,
        context=expected.contexts,
        retrieval_context=_contexts(trace),
        tools_called=_deepeval_calls(trace.tool_calls),
        expected_tools=due and [theirs.ToolCall(name=c.name, input_parameters=c.args) for c in due],
        completion_time=trace.latency,
        tags=case.tags or None,
    )
    # Its plan, step and task metrics read the run from here, and otherwise score without it.
    steps = [step for exchange in exchanges(trace) for step in _spans(exchange)]
    made._trace_dict = _span("agent", "agent", made.input, trace.output, steps)
    return made


def _span(name: str, kind: str, given: Any, output: Any, children: list[Any]) -> dict[str, Any]:
    return {"name": name, "type": kind, "input": given, "output": output, "children": children}


def _spans(exchange: DialogueTurn) -> list[dict[str, Any]]:
    return [
        *(_span("model", "llm", exchange.user, note, []) for note in exchange.notes),
        *(_span(call.name, "tool", call.args, call.result, []) for call in exchange.calls),
        _span("model", "llm", exchange.user, exchange.agent, []),
    ]


def _deepeval_chat(case: Case, trace: Trace) -> Any:
    theirs, turns = import_extra("deepeval.test_case"), []
    for turn, exchange in enumerate(exchanges(trace)):
        reply = theirs.Turn(
            role="assistant",
            content=exchange.agent,
            tools_called=_deepeval_calls(exchange.calls) or None,
            retrieval_context=_contexts(trace, turn),
        )
        if exchange.greeting:
            turns.append(theirs.Turn(role="assistant", content=exchange.greeting))
        turns += [theirs.Turn(role="user", content=exchange.user), reply]
        if exchange.closing:
            turns.append(theirs.Turn(role="user", content=exchange.closing))
    return theirs.ConversationalTestCase(
        name=case.id,
        turns=turns,
        chatbot_role=role_of(case, trace),
        expected_outcome=case.expected.behavior or case.expected.output,
        context=case.expected.contexts,
        tags=case.tags or None,
    )


def to_ragas(source: Any, trace: Trace | None = None, *, conversational: bool | None = None) -> Any:
    """Convert what an agent did into ragas's samples. It needs the `ragas` extra.

    Args:
        source: A `Run`, a `Result` or a `Case`.
        trace: The trace of a `Case`. By default, the case's own recording.
        conversational: Whether to make a MultiTurnSample, the only kind that holds tool calls. By
            default, one is made if any trace has several turns.

    Returns:
        One sample, or an EvaluationDataset for a run.
    """
    pairs = _pairs(source, trace)
    convert = _ragas_chat if _is_conversation(pairs, conversational) else _ragas_single
    made = [convert(*pair) for pair in pairs]
    return import_extra("ragas").EvaluationDataset(made) if hasattr(source, "results") else made[0]


def _ragas_single(case: Case, trace: Trace) -> Any:
    return import_extra("ragas").SingleTurnSample(
        user_input=question_of(trace),
        response=trace.output,
        retrieved_contexts=_contexts(trace),
        reference=case.expected.output,
        reference_contexts=case.expected.contexts,
    )


def _ragas_chat(case: Case, trace: Trace) -> Any:
    theirs, messages = import_extra("ragas.messages"), []
    for exchange in exchanges(trace):
        if exchange.greeting:
            messages.append(theirs.AIMessage(content=exchange.greeting))
        messages.append(theirs.HumanMessage(content=exchange.user))
        for step in dict.fromkeys(call.step for call in exchange.calls):
            calls = [call for call in exchange.calls if call.step == step]
            requests = [theirs.ToolCall(name=call.name, args=_args(call)) for call in calls]
            messages.append(theirs.AIMessage(content="", tool_calls=requests))
            messages += [theirs.ToolMessage(content=call.result or "") for call in calls]
        messages.append(theirs.AIMessage(content=exchange.agent))
        if exchange.closing:
            messages.append(theirs.HumanMessage(content=exchange.closing))
    due = case.expected.tool_calls
    return import_extra("ragas").MultiTurnSample(
        user_input=messages,
        reference=case.expected.output,
        reference_tool_calls=due and [theirs.ToolCall(name=c.name, args=c.args or {}) for c in due],
    )
