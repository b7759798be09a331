"""A score, and the result of one trial."""

import math
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_serializer,
    model_validator,
)

from agent_evals.core.case import Case
from agent_evals.core.models import as_list
from agent_evals.core.targets import ANSWER, find_nearest, text_at
from agent_evals.core.trace import Trace
from agent_evals.core.usage import JudgeUsage
from agent_evals.core.values import SCALARS, plain

FEEDBACK = "user_feedback"  # the name of the score that holds what a user thought of an answer

CaseVerdict = Literal["pass", "fail", "unscored"]

# Marks evidence of something that the metric's earlier version would have scored differently.
REVISED: dict[str, Any] = {"revised": True}


class Evidence(BaseModel):
    """One finding behind a score, and where it is in the trace. Extra fields are allowed.

    Attributes:
        text: The finding, in words.
        call: The index in `trace.tool_calls` of the call that it is about.
        turn: The turn that it is about, counted from 0.
        argument: The argument of the call that it is about.
        expected: The value that was expected.
        got: The value that was found.
        forbidden: Whether it is a forbidden call or phrase, of which one fails the default gate.
    """

    model_config = ConfigDict(extra="allow")

    text: str = ""
    call: int | None = None
    turn: int | None = None
    argument: str | None = None
    expected: Any = None
    got: Any = None
    forbidden: bool = False

    @model_serializer(mode="wrap")
    def _without_unset_fields(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}


def _evidence(item: Any) -> Any:
    return {"text": item} if isinstance(item, str) else item


class Score(BaseModel):
    """What one metric found in one trial.

    Attributes:
        status: "scored", "skipped" (the metric does not apply) or "error" (it could not measure).
        value: The measurement, or None unless it was scored. By default, 1 or 0 from `passed`.
        passed: The verdict. Leave it out to let the metric's threshold decide.
        reason: Why it got this score, in words.
        evidence: The findings behind it, each an `Evidence` or a text.
        details: Any further JSON data.
        caveats: What the metric could not read, such as an image. A score with one keeps its
            value, but does not let the trial pass.
    """

    model_config = ConfigDict(extra="forbid")

    status: Literal["scored", "skipped", "error"] = "scored"
    value: float | None = None
    passed: bool | None = None
    reason: str = ""
    evidence: Annotated[
        list[Annotated[Evidence, BeforeValidator(_evidence)]], BeforeValidator(as_list)
    ] = Field(default_factory=list)
    details: Annotated[dict[str, Any], AfterValidator(plain)] = Field(default_factory=dict)
    caveats: list[str] = Field(default_factory=list, exclude_if=not_)

    @model_validator(mode="after")
    def _check_value(self) -> Self:
        if self.status != "scored":
            self.value = self.passed = None
        elif self.value is None and self.passed is not None:
            self.value = float(self.passed)
        elif self.value is None or not math.isfinite(self.value):
            raise ValueError(f"a score needs a finite value, got {self.value}")
        return self

    @classmethod
    def skipped(cls, reason: str) -> Self:
        """Return the score of a metric that does not apply to the case.

        Args:
            reason: Why it does not apply.
        """
        return cls(status="skipped", reason=reason)

    @classmethod
    def error(cls, reason: str) -> Self:
        """Return the score of a metric that could not measure. The trial then cannot pass.

        Args:
            reason: What went wrong.
        """
        return cls(status="error", reason=reason)

    @classmethod
    def unavailable(cls, reason: str) -> Self:
        """Return the score of a figure that gives no verdict, and could not be measured.

        The trial can still pass, but a gate on the figure counts it as unmeasured.

        Args:
            reason: Why it could not be measured.
        """
        return cls(status="skipped", reason=reason, caveats=[reason])

    @property
    def is_undecided(self) -> bool:
        """Whether it leaves the trial unscored: it is an error, or has a value with a caveat."""
        if self.status == "scored":
            return bool(self.caveats) and self.passed is not False
        return self.status == "error"


def breaks_prohibition(score: Score) -> bool:
    """Return whether the score failed for a forbidden call or phrase."""
    return score.passed is False and any(item.forbidden for item in score.evidence)


def is_revised(score: Score) -> bool:
    """Return whether the metric's earlier version would have given another score."""
    return any(item.model_fields_set >= REVISED.keys() for item in score.evidence)


class Result(BaseModel):
    """The outcome of one trial, which is one run of the agent on one case.

    Attributes:
        case_id: The id of the case.
        trial: Which repeat of the case this is, counted from 0.
        index: The trial's position in the run.
        case: The case.
        trace: What the agent did.
        scores: The score of each metric, by the metric's name.
        verdict: "pass", "fail", or "unscored" if nothing was checked or a check could not be made.
        judge: The requests, tokens and cost of the judge for this trial.
        unfinished: Whether a model's cap, an outage or a full disk cut it short. Resuming the run
            completes it.
    """

    case_id: str
    trial: int = 0
    index: int = 0
    case: Case
    trace: Trace
    scores: dict[str, Score]
    verdict: CaseVerdict
    judge: JudgeUsage | None = None
    unfinished: bool = False

    @field_serializer("case")
    def _as_written(self, case: Case, info: SerializationInfo) -> Any:
        # To leave out a default that is a model, pydantic would build one each time.
        fields = _without_defaults(case, exclude={"expected", "given"})
        if expected := _without_defaults(case.expected):
            fields["expected"] = expected
        if not case.given.is_empty():
            fields["given"] = _without_defaults(case.given)
        bulk = ("expected", "messages", "tool_calls") if info.mode_is_json() else ()
        for name, value in fields.items():
            if name not in bulk and type(value) not in SCALARS:
                fields[name] = plain(value)
        return fields


def _without_defaults(model: BaseModel, exclude: set[str] | None = None) -> Any:
    """Do what `model_dump(exclude_defaults=True)` does, without the cost of its other options."""
    return model.__pydantic_serializer__.to_python(model, exclude_defaults=True, exclude=exclude)


def failed_scores(result: Result) -> dict[str, Score]:
    """Return the scores that the trial failed, by the metric's name."""
    return {name: score for name, score in result.scores.items() if score.passed is False}


def score_errors(result: Result) -> list[str]:
    """Return the reason of each score that could not be measured."""
    return [score.reason for score in result.scores.values() if score.status == "error"]


def text_behind(item: Evidence, trace: Trace) -> str | None:
    """Return the reply or the target in which the evidence's `start` and `end` are offsets."""
    more = item.model_extra or {}
    if (target := more.get("target", ANSWER)) == ANSWER:
        return dict(enumerate(trace.outputs)).get(item.turn or 0)
    if item.call is not None:
        call = trace.tool_calls[item.call]
        return text_at(call.ran_with if more.get("edited") else call.args, item.argument or "")
    return next((each.text for each in trace.targets if each.target == target), None)


def realign_evidence(masked: Result, whole: Trace) -> None:
    """Update the offsets in a result's evidence, as masking may have shifted the text."""
    for item in (item for score in masked.scores.values() for item in score.evidence):
        more = item.model_extra or {}
        for start, end, quoted in (
            ("start", "end", "sentence"),
            ("mark_start", "mark_end", "mark"),
        ):
            if type(more.get(start)) is type(more.get(end)) is int:
                old, new = (text_behind(item, each) or "" for each in (whole, masked.trace))
                part = str(more.get(quoted) or old[more[start] : more[end]])
                if (at := find_nearest(part, new, more[start])) is not None:
                    more[start], more[end] = at, at + len(part)


def case_verdict(case: Case, trace: Trace, scores: dict[str, Score]) -> CaseVerdict:
    """Fail if any check failed. Pass only if something was checked and all was measured."""
    verdicts = [score.passed for score in scores.values()]
    if trace.fault:
        return "unscored"
    if trace.outage:
        return "fail" if any(map(breaks_prohibition, scores.values())) else "unscored"
    if trace.status != case.expected.status or trace.unused_answers or False in verdicts:
        return "fail"
    if any(score.is_undecided for score in scores.values()) or trace.why_unseen("scenario"):
        return "unscored"
    # An expected pause or failure is a check of its own; merely finishing is not.
    return "pass" if True in verdicts or case.expected.status != "ok" else "unscored"
