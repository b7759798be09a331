"""Decide whether a score can stand, from the trace's gaps and what the metric rests on."""

from collections.abc import Iterator, Sequence

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.gaps import Basis, Gap
from agent_evals.core.metric import Metric, Sample
from agent_evals.core.score import Score, breaks_prohibition
from agent_evals.core.trace import Trace
from agent_evals.metrics.answers.phrases import is_blank
from agent_evals.metrics.simulated_user import why_unfinished

EMPTY = "the answer is empty, and an empty answer passes no check"
NO_ANSWER = "no answer was found in what the agent returned; `output_key` says where it is"

# With one of these expectations, a case is about what the agent does rather than what it says.
_OF_ACTIONS = ("tool_calls", "required_tools", "nodes", "state", "store", "world", "interrupts")


def if_it_stands(metric: Metric, score: Score, sample: Sample, may_be_silent: bool) -> Score:
    """Return the score, or an unmeasured one if a gap lies in what it rests on."""
    case, trace = sample.case, sample.trace
    gaps = [*_gaps_of_ending(case, trace), *trace.gaps]
    if score.passed and not may_be_silent and _is_silent(case, trace):
        did_something = trace.tool_calls or trace.retrieved
        gaps.append(Gap(reason=EMPTY, hides=["answer" if did_something else "scenario"]))
    if not gaps or _does_not_apply(metric, score, case):
        return score
    bases = metric.basis(sample, score)
    if score.passed is not False:
        bases = [*bases, Basis(["scenario"])]
    if score.passed and not metric._rates_conversation:
        bases = [*bases, Basis(["closing"])]
    for gap in gaps:
        if any(basis.is_hidden_by(gap, len(trace.outputs) - 1) for basis in bases):
            is_a_figure = score.status == "scored" and score.passed is None and not score.caveats
            if is_a_figure and trace.status == case.expected.status:
                return Score.unavailable(gap.reason)
            return Score.error(gap.reason)
    return score


def after_outage(metric: Metric, score: Score, sample: Sample) -> Score:
    """Return what is left of a score once a server has failed: only a broken prohibition stands."""
    if breaks_prohibition(score) or _does_not_apply(metric, score, sample.case):
        return score
    return Score.error(f"not measured: a server failed: {sample.trace.error}")


def allows_silence(case: Case, metrics: Sequence[Metric]) -> bool:
    """Whether something other than an answer is asked for, so that an empty one is no fault."""
    return (
        case.expected.status != "ok"
        or any(metric._demands().required_tools for metric in metrics)
        or any(
            part.output == "" or any(getattr(part, name) for name in _OF_ACTIONS)
            for part in expected_parts(case)
        )
    )


def _does_not_apply(metric: Metric, score: Score, case: Case) -> bool:
    reads = metric.expectations()
    return score.status == "skipped" and bool(reads) and case.expected.stated().isdisjoint(reads)


def _gaps_of_ending(case: Case, trace: Trace) -> Iterator[Gap]:
    if trace.status not in ("ok", case.expected.status):
        reason = f"not measured: the run ended with status {trace.status}"
        crashed = trace.status in ("error", "timeout")
        yield Gap(reason=reason, hides=["answer", "scenario"] if crashed else ["answer"])
    elif case.turns and len(case.turns) > (reached := trace.turn_count()):
        yield Gap(reason=f"turn {reached + 1} was never reached", hides=["scenario"])
    elif unfinished := why_unfinished(case, trace):
        yield Gap(reason=unfinished, hides=["scenario"])
    if trace.output is None and trace.status == case.expected.status == "ok":
        yield Gap(reason=NO_ANSWER, hides=["answer"])


def _is_silent(case: Case, trace: Trace) -> bool:
    if case.messages and case.tool_calls is None and not trace.outputs:
        return True  # a chat in which the agent never replied
    if trace.output is None or not is_blank(trace.output):
        return False
    return not any(said.attachments for said in trace.messages if said.role != "user")
