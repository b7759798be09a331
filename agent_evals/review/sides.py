"""What a reviewer is shown of a trial, and the digests that tie a label to what was shown."""

from collections.abc import Sequence
from typing import Any

from agent_evals.core.score import Result
from agent_evals.core.targets import Target
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest, quote
from agent_evals.reports.trials import prompts_of, steps_of, with_question
from agent_evals.reports.turns import team_of, turns_of
from agent_evals.runtime.secrets import Secrets


def behaviour_digest(result: Result) -> str:
    """Return a digest of the answers and calls, which ties a label to what was reviewed."""
    return digest([result.trace.outputs, list(map(str, result.trace.tool_calls))])[:10]


def passages_digest(result: Result) -> str:
    """Return a digest of the passages that a reviewer saw beside the answer."""
    passages = Secrets().redact_result(result).trace.contexts
    return digest(sorted((each.turn, each.text, each.shown) for each in passages))[:10]


def was_seen(result: Result, seen: str) -> bool:
    """Return whether the digest is this result's, with or without its secrets masked."""
    return seen in (behaviour_digest(result), behaviour_digest(Secrets().redact_result(result)))


def sides_of(results: list[Result], targets: Sequence[Target]) -> list[dict[str, Any]]:
    """Return what a reviewer sees of each result.

    In a comparison, whatever would tell the agents apart is hidden: differing prompts, inner steps,
    members, errors and mocks. `targets` are those that the metrics of every side read.
    """
    is_blind = len(results) > 1
    traces = [_blinded(result.trace, targets) if is_blind else result.trace for result in results]
    prompts = [prompts_of(result.trace) for result in results]
    return [
        {
            "steps": _steps(with_question(result.case, trace)),
            "passages": [passage.text for passage in trace.contexts],
            "error": trace.error,
            "no_answer": _why_no_answer(result.trace),
            "warnings": _why_incomplete(result, is_blind),
            "prompts": prompts[0] if prompts[0] == prompts[-1] else [],
            "turns": turns_of(result.case, trace, targets=targets),
            "team": team_of(trace),
            "changes": list(map(str, trace.changes)),
        }
        for result, trace in zip(results, traces, strict=True)
    ]


def _why_no_answer(trace: Trace) -> str | None:
    if trace.output or any(m.attachments for m in trace.messages if m.role == "assistant"):
        return None
    return "The answer was not recorded." if trace.why_unseen("replies") else "No answer."


def _why_incomplete(result: Result, is_blind: bool) -> list[str]:
    """Return why the steps cannot be taken at face value. A gap would tell two agents apart."""
    trace = result.trace
    if trace.fault or trace.outage:
        cause = "its scenario" if trace.fault else "a server"
        return [f"In this trial {cause} failed, which is no fault of the agent's."]
    gaps = [gap for gap in trace.gaps if result.verdict == "unscored" or "replies" in gap.hides]
    return [] if is_blind else [f"The steps may be incomplete: {gap.reason}" for gap in gaps]


def _blinded(trace: Trace, targets: Sequence[Target]) -> Trace:
    calls = (call for call in trace.tool_calls if not call.parent)
    return Trace(
        outputs=trace.outputs,
        messages=[message for message in trace.messages if not message.internal],
        tool_calls=[call.model_copy(update={"stand_in": None, "agent": None}) for call in calls],
        contexts=[
            p.model_copy(update={"source": None, "node": None, "member": None})
            for p in trace.contexts
            if p.shown
        ],
        interrupts=trace.interrupts,
        targets=[each for each in trace.targets if each.target in map(str, targets)],
        changes=[change.model_copy(update={"call": None}) for change in trace.changes],
    )


def _steps(trace: Trace) -> list[dict[str, Any]]:
    """Return the steps as a flat list, with each call's arguments as (name, JSON, False)."""
    steps = [step.shown for step in steps_of(trace)]
    for step, call in zip((s for s in steps if "tool" in s), trace.tool_calls, strict=True):
        args = call.args if isinstance(call.args, dict) else {"(not JSON)": call.args}
        step["args"] = [(name, quote(value, 10**9), False) for name, value in args.items()]
    return steps
