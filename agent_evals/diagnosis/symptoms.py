"""Read the failed scores of a trial as symptoms: what was wrong, and where it showed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal

from agent_evals.analysis.tally import MetricInfo
from agent_evals.core.case import ExpectedCall, expected_calls
from agent_evals.core.score import Evidence, Result, Score, failed_scores
from agent_evals.core.targets import ANSWER, is_same_path
from agent_evals.core.values import leaves, plain
from agent_evals.diagnosis.record import RESULT, Moment, Record, said_at
from agent_evals.diagnosis.tokens import Delta, Tokens, tokens
from agent_evals.metrics.registry import known_metrics

What = Literal[
    "argument",  # a call has a wrong argument
    "edit",  # the model had an argument right, and the agent's code changed it
    "extra",  # a call should not have been made
    "missing",  # a call was not made
    "route",  # the wrong node or member went on
    "failed",  # a call ended in an error
    "result",  # a call returned the wrong thing
    "effect",  # a call did the wrong thing to the world
    "passages",
    "reply",
    "report",  # a reply says that something was done, and it was not
    "user",
    "crash",
    "world",  # the world ended wrongly, and the call behind that is yet to be found
    "other",  # the check does not say where
]

MAX_SYMPTOMS = 20  # for one score; few are needed, since only the earliest is traced back

_REPLY_PARTS = frozenset({"answer", "replies"})
_WORK_PARTS = frozenset({"calls", "arguments", "results", "nodes", "usage", "pauses"})


@dataclass(frozen=True)
class RunInfo:
    """What a run declares: its metrics by name, and the tools that change nothing."""

    metrics: Mapping[str, MetricInfo] = field(default_factory=dict)
    read_only: Sequence[str] = ()

    def declared(self, name: str) -> tuple[Sequence[str], Sequence[str]]:
        """Return the expectations that a metric reads, and the parts that it rests on."""
        if (info := self.metrics.get(name)) and info.rests_on is not None:
            return info.reads, info.rests_on
        if built_in := known_metrics().get(name):
            answer = ["answer"] if built_in.needs_answer else []
            return built_in.reads, [*(built_in.rests_on or ()), *answer]
        return (), ()


@dataclass(slots=True)
class Symptom:
    """Something that was wrong at one moment of a trial.

    Attributes:
        what: The sort of thing that was wrong.
        at: When it happened.
        check: The name of the score that it failed.
        text: The finding, in that score's words.
        call: The index of the call that it is about.
        name: The argument, the path in the world, the node that chose the route, the member that
            crashed, whom a reply misled, or what is false in a report.
        got: The wrong value, if it is known.
        expected: The right value, or the tool that a report speaks of, if it is known.
        due: The call that should have been made.
        turn: The turn that it is about.
        forbidden: Whether it broke a prohibition.
        target: The file, argument or value that was wrong, if it was not the reply itself.
        tool: The tool that may be at fault, where no step can be blamed.
        deltas: How a result differs from that of a passing trial.
    """

    what: What
    at: Moment
    check: str = ""
    text: str = ""
    call: int | None = None
    name: str | None = None
    got: Any = None
    expected: Any = None
    due: ExpectedCall | None = None
    turn: int | None = None
    forbidden: bool = False
    target: str | None = None
    tool: str | None = None
    deltas: Sequence[Delta] = ()

    def values(self) -> tuple[Tokens, Tokens]:
        """Return the tokens that should not be there, and those that should be and are not."""
        got, expected = tokens(self.got), tokens(self.expected)
        return got - expected, expected - got


def symptoms_of(result: Result, record: Record, run_info: RunInfo) -> Iterator[Symptom]:
    """Yield a trial's symptoms, each placed at a call, at a reply, or else at the trial's end."""
    trace, due = result.trace, result.case.expected.status
    if trace.status not in (due, "ok", "interrupted"):
        yield Symptom("crash", record.end, "status", trace.error or trace.status)
    elif trace.status != due:
        yield Symptom("other", record.end, "status", f"it ended {trace.status}, not {due}")
    elif trace.unused_answers:
        yield Symptom("other", record.end, "resume", "it did not pause where the case says it does")
    for name, score in failed_scores(result).items():
        yield from _symptoms_of_score(name, score, result, record, run_info)


def _symptoms_of_score(
    name: str, score: Score, result: Result, record: Record, run_info: RunInfo
) -> Iterator[Symptom]:
    reads, parts = run_info.declared(name)
    at_calls = sorted((e for e in score.evidence if e.call is not None), key=attrgetter("call"))
    others = [item for item in score.evidence if item.call is None]
    for item in at_calls[:MAX_SYMPTOMS] + others[:MAX_SYMPTOMS] or [Evidence(text=score.reason)]:
        more = item.model_extra or {}
        found = Symptom("other", record.end, name, item.text or score.reason, item.call)
        found.got, found.expected = plain(more.get("sentence", item.got)), plain(item.expected)
        found.turn, found.forbidden, found.name = item.turn, item.forbidden, item.argument
        if isinstance(index := more.get("expected_call"), int):
            found.due = _expected_call(result, item, index)
        if "false_report" in more:
            _place_at_report(found, more, record)
        elif str(more.get("path")).startswith("world."):
            found.what, found.name = "world", more["path"].removeprefix("world.")
        elif more.get("target", ANSWER) != ANSWER:
            _place_at_target(found, str(more["target"]), record, is_missing="missing" in more)
        elif item.call is not None:
            _place_at_call(found, item.call, record, is_edit="edited" in more)
        elif found.due or (
            "required_tools" in reads and item.expected and isinstance(item.expected, str)
        ):
            found.what, found.due = "missing", found.due or ExpectedCall(name=item.expected)
        elif "nodes" in parts and _are_names(item.expected) and _are_names(item.got):
            found.what = "route"
        elif (
            "passages" in parts and _REPLY_PARTS.isdisjoint(parts) and _WORK_PARTS.isdisjoint(parts)
        ):
            found.what, found.got, found.expected = "passages", None, item.expected or found.got
        elif _is_about_the_reply(found, parts, record):
            found.what, found.at = "reply", record.answered_at(item.turn)
            if found.expected is None and "output" in reads:
                found.expected, found.got = result.case.expected.output, result.trace.output
        yield found


def _expected_call(result: Result, item: Evidence, index: int) -> ExpectedCall | None:
    """Return the expected call that evidence refers to: one of its turn's, or of the case's."""
    case = result.case
    if (
        item.call is None
        and isinstance(item.expected, dict)
        and isinstance(item.expected.get("name"), str)
    ):
        written = item.expected["name"], item.expected.get("args")
        return next((c for c in expected_calls(case) if (c.name, c.args) == written), None)
    turns = (case.turns or [])[item.turn or 0 :][:1]
    for expected in (*(turn.expected for turn in turns), case.expected):
        for call in (expected.tool_calls or [])[index:][:1] if expected else ():
            if item.call is None or call.name == result.trace.tool_calls[item.call].name:
                return call
    return None


def _place_at_call(found: Symptom, index: int, record: Record, *, is_edit: bool) -> None:
    call = record.calls[index]
    found.at = record.requested_at(index)
    if found.name is not None or (call.status == "invalid" and found.due):
        found.what = "edit" if is_edit else "argument"
    elif found.due and call.failed:
        found.what, found.at = "failed", Moment(found.at.step, RESULT, index)
    else:
        found.what = "extra"


def _place_at_target(found: Symptom, target: str, record: Record, *, is_missing: bool) -> None:
    """Place a symptom at the step that wrote the metric's target, or else at the answer."""
    found.target, call, found.call = target, found.call, None
    said = found.got if isinstance(found.got, str) else ""
    sent = {
        index: [value for _, value in leaves(each.args) if isinstance(value, str)]
        for index, each in enumerate(record.calls)
        if not each.failed
    }
    named = [i for i, values in sent.items() if any(is_same_path(v, target) for v in values)]
    quoting = [i for i in named or sent if said and any(said in value for value in sent[i])]
    call = next(iter(quoting or named[::-1]), None) if call is None else call
    written = next((each.text for each in record.trace.targets if each.target == target), None)
    steps = [step for step, reply in record.replies.items() if written and reply.content == written]
    if call is not None:
        steps = [record.step_of(call)]
    found.what = "reply"
    found.at = said_at(steps[-1]) if steps and not is_missing else record.answered_at(found.turn)
    found.name = "missing" if is_missing else None


def _place_at_report(found: Symptom, more: dict[str, Any], record: Record) -> None:
    """Place a false report at the reply that has its sentence."""
    found.what, found.name, found.call = "report", more["false_report"], None
    found.expected = more.get("tool")
    said = (
        step
        for step, reply in record.replies.items()
        if reply.turn == found.turn and not reply.internal and str(found.got) in reply.content
    )
    step = next(said, None)
    found.at = record.answered_at(found.turn) if step is None else said_at(step)


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_about_the_reply(found: Symptom, parts: Sequence[str], record: Record) -> bool:
    if parts:
        return not _REPLY_PARTS.isdisjoint(parts) and _WORK_PARTS.isdisjoint(parts)
    got = found.got
    return isinstance(got, str) and bool(got) and got in (record.trace.output or "")
