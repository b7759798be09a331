"""Why a trial did not pass, and the node in which it went wrong."""

from collections.abc import Iterator

from agent_evals.core.score import Result
from agent_evals.core.values import count

UNCHECKED = "nothing is checked: list metrics, or give the case an `expected`"
IDLE = "every metric was skipped or has no threshold"


def causes(result: Result) -> Iterator[tuple[str, str]]:
    """(source, reason) for all that kept a result from passing."""
    trace, due = result.trace, result.case.expected.status
    if trace.fault:
        yield "scenario", trace.fault
        return
    if trace.outage and result.verdict == "unscored":
        yield "outage", trace.error or "a server failed"
        return
    if trace.ended == "max_turns" and result.verdict == "fail":
        yield "scenario", "the conversation reached `max_turns` before the user was done"
    if trace.status != due:
        wanted = "" if due == "ok" else f", expected {due}"
        yield "status", f"{trace.status}{wanted}" + (f": {trace.error}" if trace.error else "")
    if trace.unused_answers:
        left = count(trace.unused_answers, "answer")
        yield "resume", f"{left} went unused: the agent did not pause where the case says it does"
    for name, score in result.scores.items():
        if score.passed is False or (score.is_undecided and trace.status == due):
            caveats = [caveat for caveat in score.caveats if caveat not in score.reason]
            yield name, "; ".join([*caveats, score.reason])
    if result.verdict == "unscored" and not any(s.is_undecided for s in result.scores.values()):
        yield "no verdict", trace.why_unseen("scenario") or (IDLE if result.scores else UNCHECKED)


def blamed_node(result: Result) -> str | None:
    """That which crashed, else that which chose the first faulty call, else that which answered.

    None for a pass, and where the trace knows no nodes.
    """
    trace = result.trace
    if result.verdict != "fail" or not trace.nodes:
        return None
    if trace.status != result.case.expected.status and trace.status != "ok":
        return trace.nodes[-1]
    missed = (score for score in result.scores.values() if score.passed is False)
    faulty = [item.call for score in missed for item in score.evidence if item.call is not None]
    speakers = [m for m in trace.messages if m.role == "assistant" and m.node]
    if calls := trace.tool_calls[min(faulty) :][:1] if faulty else []:
        before = (m for m in reversed(speakers) if (m.step or 0) <= (calls[0].step or 0))
        return next((m.node for m in before if m.turn == calls[0].turn), calls[0].node)
    answering = [m for m in speakers if not m.internal] or speakers
    return answering[-1].node if answering else trace.nodes[-1]
