"""The result of the loop, and of each of its rounds."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, WrapValidator

from agent_evals.analysis.comparison import Comparison
from agent_evals.analysis.gates import RunVerdict
from agent_evals.analysis.summary import Summary
from agent_evals.core.trace import Trace
from agent_evals.diagnosis.findings import Kind
from agent_evals.lessons.lesson import DeliveryMode, Lesson, LessonSet
from agent_evals.lessons.selection import Per
from agent_evals.runner.storage.store import Run

Stop = Literal["passed", "stalled", "budget", "max_rounds", "lesson_cap", "undelivered", "error"]


class LoopEnded(Exception):
    """Why the loop stops. It is raised to stop early, and returned otherwise."""

    def __init__(self, stop: Stop, reason: str) -> None:
        super().__init__(reason)
        self.stop, self.reason = stop, reason


class TriedSet(BaseModel):
    """One choice of settings, with its pass rate and tokens on `cases` validation cases."""

    top_k: int | None
    delivery: DeliveryMode
    per: Per
    cases: int
    validation: float
    cost: "RequestCost"


@dataclass(frozen=True)
class Progress:
    """How far the loop has come.

    Attributes:
        rollouts: How many it has used.
        max_rollouts: How many it may use.
        seconds_left: The time that the rest of them would take. With no `max_rollouts`, it is the
            time for the current run and the test.
    """

    rollouts: int
    max_rollouts: int | None
    seconds_left: float

    def __str__(self) -> str:
        seconds = self.seconds_left
        time = f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
        if self.max_rollouts is None:
            return f"{self.rollouts} rollouts used, about {time} left if this round is the last"
        return f"{self.rollouts} of {self.max_rollouts} rollouts used, up to about {time} left"


class CauseCount(BaseModel):
    """A cause of failures, as `diagnose` names it, and the ids of its cases."""

    title: str
    kind: Kind
    agent: str | None = None
    node: str | None = None
    tool: str | None = None
    advice: str = ""
    cases: list[str]


class CauseChange(CauseCount):
    """A cause in the runs before and after learning. `cases` are those that have it afterwards."""

    status: Literal["gone", "left", "new"]
    cases_before: list[str]


class DemonstrationCounts(BaseModel):
    """How the train cases got their demonstrations.

    Attributes:
        passed: The cases whose own run was right.
        forced: The cases that a fork put right, from their expected calls or answer or a hint.
        searched: The cases that give only a final state, and were searched for a right run.
        found: The searched cases for which a right run was found.
        written: The cases whose single decision was written down from their expectations.
        missing: The cases that ran and got no demonstration.
        forks: The forks that all this took.
        obstacle: The first reason why a case could not be forked.
    """

    passed: int = 0
    forced: int = 0
    searched: int = 0
    found: int = 0
    written: int = 0
    missing: int = 0
    forks: int = 0
    obstacle: str | None = None

    def note_obstacle(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    def __add__(self, other: "DemonstrationCounts") -> "DemonstrationCounts":
        counts = {name: n + getattr(other, name) for name, n in self if name != "obstacle"}
        return DemonstrationCounts(**counts, obstacle=self.obstacle or other.obstacle)


class Round(BaseModel):
    """The pass rates of one round's lesson set. Round 0 is the start."""

    number: int
    lessons: int
    train: float | None = None  # before this round's lessons were added
    validation: float | None = None
    top_k: int | None = None
    delivery: DeliveryMode = "system"
    per: Per = "turn"
    tried: list[TriedSet] = []
    won: bool = False
    note: str
    rollouts: int | None = None  # the total used by the end of this round
    causes: list[CauseCount] = []  # of the failures among this round's train cases


class Dropped(BaseModel):
    lesson: Lesson
    why: str


class RequestCost(BaseModel):
    """The mean tokens and latency of a run's trials. Each is None if no trial reported it.

    `cached_tokens` are the input tokens that the provider read from its cache. `cache_breaks` is
    the share of an agent's follow-up requests in which other lessons replaced those of the request
    before, so that no cache could serve the conversation.
    """

    input_tokens: float | None = None
    output_tokens: float | None = None
    latency: float | None = None  # in seconds
    cached_tokens: float | None = None
    cache_breaks: float | None = None

    @classmethod
    def of(cls, run: Run) -> Self:
        traces = [result.trace for result in run.results if not result.trace.replayed]
        counted = [trace.usage for trace in traces if not trace.usage.unreported_calls]
        return cls(
            input_tokens=_mean([usage.input_tokens for usage in counted]),
            output_tokens=_mean([usage.output_tokens for usage in counted]),
            latency=_mean([trace.latency for trace in traces]),
            cached_tokens=_mean(
                [sum(t.cached_tokens for t in u.models.values()) for u in counted if u.models]
            ),
            cache_breaks=_mean([broke for trace in traces for broke in _cache_breaks(trace)]),
        )


def _cache_breaks(trace: Trace) -> Iterator[bool]:
    """Yield for each follow-up request of a node whether its earlier lessons were changed."""
    latest: dict[object, list[str]] = {}
    for reply in (message for message in trace.messages if message.lessons):
        if before := latest.get(key := (reply.agent, reply.node)):
            yield reply.lessons[: len(before)] != before
        latest[key] = reply.lessons


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _keep_lesson_set(lessons: Any, validate: Any) -> Any:
    return lessons if isinstance(lessons, LessonSet) else validate(lessons)


class Outcome(BaseModel):
    """What `evolve` learned, and whether it helped.

    Attributes:
        stop: Why the loop stopped, such as "passed", "stalled" or "budget".
        reason: The same, in words.
        verdict: "pass", "fail" or "inconclusive", for the agent with its lessons. Lessons earn a
            pass only on held-out test cases.
        confirmed: Whether held-out test cases were run. If not, `before`, `after` and `comparison`
            are of the validation cases.
        improved: Whether the test shows a gain beyond chance.
        worth_saving: Whether the lessons should replace those that the loop began with: the test
            shows a gain beyond chance, or one that makes its gates pass. After pruning, no loss.
        lessons: The lessons that were kept. The list carries `top_k` and `delivery` with it.
        top_k: How many of the closest lessons each request gets. None means all.
        delivery: Whether lessons go into the "system" message, or are sent as earlier "turns".
        per: Whether lessons are chosen once for each "turn", or anew at each "step".
        before: The summary of the test at the start.
        after: The summary of the test with `lessons`.
        comparison: How `after` differs from `before`.
        cost_before: The mean tokens and latency of a request at the start.
        cost_after: The same with `lessons`.
        causes: The causes of failures in `before` and `after`, each "gone", "left" or "new".
        to_mend: The causes in train that no lesson can remove: of a tool, retrieval or the user.
        demonstrations: How many train cases got a demonstration, and in which way.
        rounds: The pass rates and the decision of each round.
        dropped: The lessons that were rejected or removed, each with the reason.
        tested_alone: The ids of the lessons whose own `effect` was measured, by pruning.
        runs: The folders of the `before` and `after` runs, under `path / "runs"`.
        rollouts: How many times the agent was run on a case.
        path: The loop's folder, with lessons.yaml and report.html.
    """

    stop: Stop
    reason: str
    verdict: RunVerdict
    confirmed: bool
    improved: bool = False
    worth_saving: bool = False
    lessons: Annotated[list[Lesson], WrapValidator(_keep_lesson_set)]
    top_k: int | None = None
    delivery: DeliveryMode = "system"
    per: Per = "turn"
    before: Summary | None
    after: Summary | None
    comparison: Comparison | None
    cost_before: RequestCost | None = None
    cost_after: RequestCost | None = None
    causes: list[CauseChange] = []
    to_mend: list[CauseCount] = []
    demonstrations: DemonstrationCounts = DemonstrationCounts()
    rounds: list[Round]
    dropped: list[Dropped]
    tested_alone: list[str] = []
    runs: list[str] = []
    rollouts: int
    path: Path
