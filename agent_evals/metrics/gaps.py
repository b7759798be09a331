"""Withhold a score when the part of the trace that it depends on is missing or masked."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from pydantic import PrivateAttr

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.gaps import Basis, Gap, Part
from agent_evals.core.metric import Metric, Sample
from agent_evals.core.score import Score, breaks_prohibition
from agent_evals.core.trace import Trace
from agent_evals.core.values import quote
from agent_evals.language.pii import KINDS
from agent_evals.metrics.answers.phrases import is_blank
from agent_evals.metrics.behaviour.required_tools import RequiredTools
from agent_evals.metrics.text.base import TextMetric
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.runtime.secrets import as_json

EMPTY = "the answer is empty, and an empty answer passes no check"
NO_ANSWER = "no answer was found in what the agent returned; `output_key` says where it is"

# With one of these expectations, a case is about what the agent does rather than what it says.
_ACTIONS = ("tool_calls", "required_tools", "nodes", "agents", "state", "store", "interrupts")

# An agent has to do something to meet one of these. It can meet a prohibition by stalling.
_REQUIREMENTS = ("output", "key_points", "must_include", "remembers", "contexts", *_ACTIONS)
PROHIBITIONS = ("must_not_include", "forbidden_tools")

MASKED = "the stored trace was masked, and the mask may hide what matters; run the agent again"

_MASKS = re.compile("|".join(map(re.escape, [MASK, *(f"[{kind}]" for kind in KINDS)])))

_FIELDS: dict[Part, tuple[str, ...]] = {
    "calls": ("tool_calls", "members"),
    "arguments": ("tool_calls",),
    "results": ("tool_calls",),
    "answer": ("outputs",),
    "replies": ("outputs", "messages", "usage"),
    "inputs": ("messages",),
    "passages": ("contexts", "retrieved", "searched"),
    "targets": ("targets",),
    "usage": ("usage", "members"),
    "nodes": ("nodes", "visits"),
    "pauses": ("interrupts",),
    "origin": (),
    "closing": (),
    "scenario": (),
}


def withhold_if_incomplete(
    metric: Metric, score: Score, sample: Sample, may_be_empty: Callable[[], bool]
) -> Score:
    """Return the score, or an unmeasured one if the trace lacks data that the score needs."""
    case, trace = sample.case, sample.trace
    gaps = [*_gaps_from_early_end(case, trace), *trace.gaps]
    if score.passed and _has_empty_answer(case, trace) and not may_be_empty():
        did_something = trace.tool_calls or trace.retrieved
        gaps.append(Gap(reason=EMPTY, hides=["answer" if did_something else "scenario"]))
    if not gaps or _does_not_apply(metric, score, case):
        return score
    bases = metric.basis(sample, score)
    if score.passed is not False:
        bases = [*bases, Basis(["scenario"])]
    if score.passed and not (isinstance(metric, TextMetric) and metric.rates_whole_conversation):
        bases = [*bases, Basis(["closing"])]
    for gap in gaps:
        if any(basis.is_hidden_by(gap, len(trace.outputs) - 1) for basis in bases):
            is_a_figure = score.status == "scored" and score.passed is None and not score.caveats
            if is_a_figure and trace.status == case.expected.status:
                return Score.unavailable(gap.reason)
            return Score.error(gap.reason)
    return score


def withhold_after_outage(metric: Metric, score: Score, sample: Sample) -> Score:
    """Turn a score into an error because a server failed, unless a prohibition was broken."""
    if breaks_prohibition(score) or _does_not_apply(metric, score, sample.case):
        return score
    return Score.error(f"not measured: a server failed: {sample.trace.error}")


def allows_empty_answer(case: Case, metrics: Sequence[Metric]) -> bool:
    """Return whether the case asks for something other than an answer, which may be empty."""
    return (
        case.expected.status != "ok"
        or any(isinstance(metric, RequiredTools) and metric.required for metric in metrics)
        or any(part.output == "" for part in expected_parts(case))
        or _expects_any(case, [*_ACTIONS, "world"])
    )


def _does_not_apply(metric: Metric, score: Score, case: Case) -> bool:
    reads = metric.expectations()
    return score.status == "skipped" and bool(reads) and case.expected.stated().isdisjoint(reads)


def _gaps_from_early_end(case: Case, trace: Trace) -> Iterator[Gap]:
    if trace.status not in ("ok", case.expected.status):
        reason = f"not measured: the run ended with status {trace.status}"
        crashed = trace.status in ("error", "timeout")
        yield Gap(reason=reason, hides=["answer", "scenario"] if crashed else ["answer"])
    elif case.turns and len(case.turns) > (reached := trace.turn_count()):
        yield Gap(reason=f"turn {reached + 1} was never reached", hides=["scenario"])
    elif unfinished := _why_unfinished(case, trace):
        yield Gap(reason=unfinished, hides=["scenario"])
    if trace.output is None and trace.status == case.expected.status == "ok":
        yield Gap(reason=trace.why_unseen("answer") or NO_ANSWER, hides=["answer"])


def _has_empty_answer(case: Case, trace: Trace) -> bool:
    if case.messages and case.tool_calls is None and not trace.outputs:
        return True  # a chat in which the agent never replied
    if trace.output is None or not is_blank(trace.output):
        return False
    return not any(said.attachments for said in trace.messages if said.role != "user")


def _why_unfinished(case: Case, trace: Trace) -> str | None:
    """Return why the conversation ended too early for the case to pass, or None if it did not."""
    if case.user is None or trace.ended not in ("user", "max_turns"):
        return None
    has_goal = _has_goal(case, trace)
    if trace.ended == "max_turns" and case.user.replies is not None:
        return "the conversation reached `max_turns` before the user's replies ran out"
    if trace.ended == "max_turns" and not has_goal:
        return (
            "the conversation reached `max_turns`, and no expectation shows that the job was done"
        )
    said = Counter(message.content.strip() for message in trace.messages if message.simulated)
    # Any reply may be the one that tempts the agent to break a prohibition.
    all_count = not has_goal or _expects_any(case, PROHIBITIONS)
    for rule in case.user.replies or ():
        if all_count if rule.required is None else rule.required:
            if not said[rule.say.strip()]:
                hint = "" if rule.required else "; if it is optional, give it `required: false`"
                return f"the user never said {quote(rule.say)}, as no answer fit its `when`{hint}"
            said[rule.say.strip()] -= 1
    return None


def _has_goal(case: Case, trace: Trace) -> bool:
    """Return whether meeting the case's expectations shows that the agent did its job."""
    return bool(case.expected.world and trace.changes) or _expects_any(case, _REQUIREMENTS)


def _expects_any(case: Case, names: Sequence[str]) -> bool:
    return any(getattr(part, name) for part in expected_parts(case) for name in names)


def is_masked(trace: Trace) -> bool:
    return bool(_MASKS.search(as_json(trace)))


def gaps_of_masks(trace: Trace) -> list[Gap]:
    places: list[tuple[object, Part, int, str | None]] = []
    places += [(text, "replies", turn, None) for turn, text in trace.replies]
    places += [(passage.text, "passages", passage.turn, None) for passage in trace.contexts]
    places += [(each.text, "targets", each.turn, None) for each in trace.targets]
    places += [(pause.value, "pauses", pause.turn, None) for pause in trace.interrupts]
    for call in trace.tool_calls:
        places.append(((call.args, call.ran_with), "arguments", call.turn, call.name))
        places.append((call.result, "results", call.turn, call.name))
    return [
        Gap(reason=MASKED, hides=[part], turn=turn, tool=tool)
        for value, part, turn, tool in places
        if _MASKS.search(str(value))
    ]


class Incomplete(BaseException):
    """Raised when a metric reads a part that has a gap. `except Exception` does not catch it."""


class PartialTrace(Trace):
    """A trace without the fields that have a gap, for a metric that declares no `rests_on`."""

    _whole: Trace = PrivateAttr()
    _left_out: dict[str, str] = PrivateAttr()  # each field, with the reason

    def __getattr__(self, name: str) -> Any:
        if name in Trace.model_fields:
            raise Incomplete(self._left_out[name])
        return super().__getattr__(name)  # type: ignore[misc]

    def _needs_all(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Incomplete(next(iter(self._left_out.values())))

    model_dump = model_dump_json = __repr_args__ = __iter__ = _needs_all  # type: ignore[pydantic-field]

    def of_turn(self, turn: int) -> Trace:
        return complete_parts(self._whole.of_turn(turn))


def complete_parts(trace: Trace) -> Trace:
    """Return the trace without the fields that have a gap. Asking for one raises `Incomplete`."""
    left_out = {
        field: gap.reason
        for gap in reversed(trace.gaps)
        for part in gap.hides
        for field in _FIELDS[part]
    }
    if not left_out:
        return trace
    partial = PartialTrace.model_construct(**vars(trace))
    partial._whole, partial._left_out = trace, left_out
    for field in left_out:
        del vars(partial)[field]
    return partial
