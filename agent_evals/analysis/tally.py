"""The numbers of a run, without its traces: all that gates and comparisons read."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from agent_evals.core.case import Case, derived_from, expected_data, expected_parts
from agent_evals.core.errors import first_of
from agent_evals.core.members import TOP, Member
from agent_evals.core.metric import Direction, Metric
from agent_evals.core.score import Result, Score, breaks_prohibition, is_revised
from agent_evals.core.usage import JudgeUsage, Usage
from agent_evals.core.values import digest, plain
from agent_evals.judge.options import Price
from agent_evals.metrics import Cost, Excludes, RequiredTools, Rubric
from agent_evals.metrics.base import former_fingerprint
from agent_evals.metrics.behaviour.members import (
    UNSEEN_AGENTS,
    UNSEEN_CALLS,
    known_agents,
    not_among,
)
from agent_evals.metrics.behaviour.spending import cost_of_usage
from agent_evals.metrics.function_metric import FunctionMetric
from agent_evals.metrics.gaps import PROHIBITIONS
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.runtime.secrets import before_masking, masked


class MemberSummary(BaseModel):
    """The work of one member in all trials, without that of its sub-agents.

    Attributes:
        runs: How often it was given a task.
        steps: Its steps.
        usage: Its model calls and tokens.
        cost: What those cost in US dollars, if that is known.
        seconds: How long it worked, if that is known.
    """

    runs: int = 0
    steps: int = 0
    usage: Usage = Field(default_factory=Usage)
    cost: float | None = 0.0
    seconds: float | None = 0.0

    def add(self, run: Member) -> None:
        """Count one run of the member.

        Args:
            run: That run.
        """
        self.runs += 1
        self.steps += run.steps
        self.usage.add(run.usage)
        self.cost, self.seconds = _plus(self.cost, run.cost), _plus(self.seconds, run.seconds)


def _plus(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other


class TeamTally:
    """The members of a run's trials, and the agents that its checks name."""

    def __init__(self) -> None:
        self._members: dict[str, MemberSummary] = defaultdict(MemberSummary)
        self._top = TOP
        self._known: set[str] = set()
        self._unseen: set[str] = set()
        self._needs_a_call = self._has_a_call = False
        # Totals of the trials that had no team. Plain fields are quicker to update than a model's.
        self._alone, self._steps, self._usage = 0, 0, Usage()
        self._seconds: float | None = 0.0

    def add(self, result: Result) -> None:
        trace = result.trace
        for score in result.scores.values():
            if UNSEEN_AGENTS in score.details:
                self._unseen.update(score.details[UNSEEN_AGENTS])
            self._needs_a_call |= UNSEEN_CALLS in score.details
        self._has_a_call |= bool(trace.tool_calls)
        if trace.members or trace.team or trace.top_name:
            self._known |= known_agents(trace)
            self._top = trace.top_name or self._top
        for run in trace.members:
            self._members[run.name or TOP].add(run)
        if not trace.members and (trace.nodes or trace.team or trace.usage.model_calls):
            steps = {each.step for part in (trace.messages, trace.tool_calls) for each in part}
            self._alone += 1
            self._steps += len(steps - {None})
            self._seconds = _plus(self._seconds, trace.latency)
            self._usage.add(trace.usage)

    def summary(self, prices: Mapping[str, Price], is_paid: bool) -> dict[str, MemberSummary]:
        """Return each member's totals, or nothing if no trial had a team."""
        if len(self._members) < 2:
            return {}
        members = {name: each.model_copy(deep=True) for name, each in self._members.items()}
        top = members.pop(TOP)
        if self._alone:
            cost = cost_of_usage(self._usage, prices) if is_paid else None
            top.add(
                Member(id=0, steps=self._steps, seconds=self._seconds, usage=self._usage, cost=cost)
            )
            top.runs += self._alone - 1
        return {TOP if self._top in members else self._top: top, **members}

    def doubts(self) -> Iterator[tuple[str, str]]:
        """Yield a gate's name and reason for each thing that a check needs but no trial showed."""
        known = sorted(self._known | {TOP})
        for name in not_among(sorted(self._unseen), self._known):
            yield "agents", f"no trial had {name!r}, only: {', '.join(first_of(known, 40))}"
        if self._needs_a_call and not self._has_a_call:
            reason = "the service's `messages` never showed a call, so it may leave them out"
            yield "calls", f"{reason}; add a case in which it calls a tool"


PASS_RATE = "pass_rate"

Values = list[float | None]  # one for each trial that was not skipped; None if unmeasured
Bounds = tuple[float | None, float | None]


class MetricInfo(BaseModel):
    """What a stored run has to know of a metric to summarise and compare its scores."""

    fingerprint: str
    former: str | None = None  # its fingerprint in the first release, if that differs
    former_is_complete: bool = False  # False if `former` lacks a function's captured values
    direction: Direction = "higher"
    bounds: Bounds = (None, None)
    threshold: float | None = None
    parameters: dict[str, Any] = {}
    engine: str | None = None
    must_score: bool = False
    dimensions_to_score: list[str] = []  # a rubric's dimensions that must score some case
    forbids: list[str] = []  # the prohibitions among the expectations that it checks
    always_forbids: bool = False  # whether its own parameters forbid a tool or a phrase
    reads: list[str] = []  # the expectations that it checks
    rests_on: list[str] | None = None  # the parts of a trace that it looks at; None in format 2
    relative: bool = False  # whether any regression is measured as a share of the mean

    @classmethod
    def of(cls, metric: Metric) -> Self:
        members = leaf_metrics([metric])
        return cls(
            fingerprint=(fingerprint := metric.fingerprint()),
            former=None if (former := former_fingerprint(metric)) == fingerprint else former,
            former_is_complete=not any(isinstance(m, FunctionMetric) for m in members),
            direction=metric.better(),
            bounds=metric.bounds,
            threshold=metric.threshold,
            parameters=metric.parameters(),
            engine=metric.measured_by(),
            must_score=metric.has_to_score(),
            dimensions_to_score=metric._dimensions_to_score() if isinstance(metric, Rubric) else [],
            forbids=[name for name in metric.expectations() if name in PROHIBITIONS],
            always_forbids=any(map(_always_forbids, members)),
            reads=list(metric.expectations()),
            rests_on=sorted(
                {
                    part
                    for m in members
                    for part in (*(m.parts() or ()), *["answer"] * m.needs_answer)
                }
            ),
            relative=isinstance(metric, Cost),
        )


def _always_forbids(metric: Metric) -> bool:
    if isinstance(metric, RequiredTools):
        return bool(metric.forbidden)
    return isinstance(metric, Excludes) and bool(metric.phrases)


_SAFETY_FACTOR = 1.5  # beyond Bonferroni's bound of 5%, to keep false alarms under 2%
_PASS_RATE_INFO = MetricInfo(fingerprint="", bounds=(0, 1))
_AS_NUMBER = {"pass": 1.0, "fail": 0.0, "unscored": None}


@dataclass(slots=True)
class CaseTally:
    identity: str = ""
    tags: tuple[str, ...] = ()
    values: dict[str, Values] = field(default_factory=dict)  # by metric, and under PASS_RATE
    source: tuple[str, str] | None = None  # the case that it was derived from, and how


def identity(case: Case) -> str:
    """Return a hash of what a case asks and expects, leaving out a recorded output."""
    return before_masking(case, digest([masked(plain(case.stimulus())), expected_data(case)])[:10])


@dataclass(frozen=True)
class Origin:
    """The name to show for a baseline, and the run that it was made from."""

    name: str
    run: Path | None = None
    started_at: str | None = None  # distinguishes it from a later run in the same folder


@dataclass
class Tally:
    metrics: Mapping[str, MetricInfo]
    planned: Mapping[str, int]  # the trials due for each case id
    cases: dict[str, CaseTally] = field(default_factory=dict)
    identifies: bool = True  # whether to hash each case, which only a comparison needs
    is_shard: bool = False
    is_filtered: bool = False  # whether only some of the dataset's cases were chosen
    max_repeats: int | None = None  # only with `repeats: auto`
    origin: Origin | None = field(default=None, compare=False)
    causes: list[str] | None = field(default=None, compare=False)  # a baseline's, as digests
    done: int = 0
    revised: set[str] = field(default_factory=set)  # metrics whose former version would disagree
    failed: Counter[str] = field(default_factory=Counter)
    scored_dimensions: set[tuple[str, str]] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)
    in_doubt: Counter[str] = field(default_factory=Counter)  # values with a caveat
    warnings: Counter[str] = field(default_factory=Counter)  # the traces' warnings
    unavailable: Counter[tuple[str, str]] = field(default_factory=Counter)  # by metric and case
    broke_prohibition: set[str] = field(default_factory=set)  # case ids, as in the next two
    unchecked_prohibition: set[str] = field(default_factory=set)
    replay_misses: set[str] = field(default_factory=set)
    never_failed: set[str] = field(default_factory=set)  # tools whose mock has yet to fail
    got_lessons: set[bool | None] = field(default_factory=set, compare=False)  # of each trace
    usage: Usage = field(default_factory=Usage)
    judge: JudgeUsage | None = None
    user: JudgeUsage | None = None
    replayed: int = 0
    team: TeamTally = field(default_factory=TeamTally, compare=False)

    def add_all(self, results: Iterable[Result]) -> Self:
        for result in results:
            self.add(result)
        return self

    def add(self, result: Result) -> None:
        case = self.cases.get(result.case_id)
        if case is None:
            own = identity(result.case) if self.identifies else ""
            case = self.cases[result.case_id] = CaseTally(own, tuple(result.case.tags))
            case.source = derived_from(result.case)
        case.values.setdefault(PASS_RATE, []).append(_AS_NUMBER[result.verdict])
        if result.verdict != "pass":
            self._note_prohibitions_and_misses(result)
        for name, score in result.scores.items():
            if (score.evidence and is_revised(score)) or self._used_lexical_engine(name, score):
                self.revised.add(name)
            self._add_score(name, score, result)
            if isinstance(parts := score.details.get("dimensions"), dict):
                due = self.metrics[name].dimensions_to_score
                self.scored_dimensions.update(
                    (name, d) for d in due if parts[d]["score"] is not None
                )
        if self.never_failed:
            calls = result.trace.tool_calls
            self.never_failed -= {c.name for c in calls if c.stand_in == "mock" and c.failed}
        self.done += 1
        self.got_lessons.add(result.trace.got_lessons)
        for warning in result.trace.warnings:
            self.warnings[warning] += 1
        self.usage.add(result.trace.usage)
        self.team.add(result)
        self.replayed += result.trace.replayed
        if result.trace.user_usage:
            self.user = result.trace.user_usage + (self.user or JudgeUsage())
        if result.judge:
            self.judge = result.judge + (self.judge or JudgeUsage())

    def _add_score(self, name: str, score: Score, result: Result) -> None:
        if score.status == "skipped":
            self.skipped[name] += 1
            if score.caveats:
                self.unavailable[name, result.case_id] += 1
            return
        self.cases[result.case_id].values.setdefault(name, []).append(score.value)
        self.failed[name] += score.passed is False
        if score.value is not None and score.is_undecided and result.verdict != "pass":
            self.in_doubt[name] += 1

    def _note_prohibitions_and_misses(self, result: Result) -> None:
        case, trace = result.case, result.trace
        if trace.replay_miss:
            self.replay_misses.add(result.case_id)
        # What an agent did before it crashed was seen, and the crash has failed it.
        crashed = result.verdict == "fail" and trace.status != case.expected.status
        for name, score in result.scores.items():
            if breaks_prohibition(score):
                self.broke_prohibition.add(result.case_id)
            elif score.status == "error" and not crashed and (info := self.metrics.get(name)):
                stated = (getattr(part, f) for part in expected_parts(case) for f in info.forbids)
                if info.always_forbids or any(stated):
                    self.unchecked_prohibition.add(result.case_id)

    def _used_lexical_engine(self, name: str, score: Score) -> bool:
        is_lexical = name in self.metrics and self.metrics[name].engine == "lexical"
        return is_lexical and score.status == "scored" and score.details.get("engine") != "exact"

    def info(self, name: str) -> MetricInfo:
        return _PASS_RATE_INFO if name == PASS_RATE else self.metrics[name]

    def series(
        self, name: str, tag: str | None = None, baseline: "Tally | None" = None
    ) -> dict[str, Values]:
        """Return a metric's values by case.

        None stands for a trial that was not measured, has not run, or was skipped although the
        baseline scored it.
        """
        found: dict[str, Values] = {}
        for case_id, due in self.planned.items():
            case = self.cases.get(case_id)
            if case and tag is not None and tag not in case.tags:
                continue
            values = case.values.get(name, []) if case else []
            lacking = due - len(case.values[PASS_RATE]) if case else due
            earlier = baseline.cases.get(case_id) if baseline else None
            if case and earlier and earlier.identity == case.identity:
                scored = measured(earlier.values.get(name, []))
                always = len(scored) == len(earlier.values[PASS_RATE])
                lacking = due - len(values) if always or (scored and not values) else lacking
            if values or lacking:
                found[case_id] = values + [None] * lacking if lacking else values
        return found

    def equally_weighted(self, series: Mapping[str, Values]) -> Mapping[str, Values]:
        """Repeat values so that all cases weigh the same, though `repeats: auto` favours some."""
        if self.max_repeats is None:
            return series
        common = math.lcm(*set(self.planned.values()))
        return {i: values * (common // self.planned[i]) for i, values in series.items()}

    def family_of(self, case_id: str) -> str:
        case = self.cases.get(case_id)
        return case.source[0] if case and case.source else case_id

    def by_family(self, series: Mapping[str, Values]) -> Mapping[str, Values]:
        """Merge each case with those derived from it, since they are not independent."""
        if not any(case.source for case in self.cases.values()):
            return series
        merged: dict[str, Values] = {}
        for case_id, values in series.items():
            merged.setdefault(self.family_of(case_id), []).extend(values)
        return merged

    def varied(self, name: str) -> list[str]:
        """Return the cases whose trials did not all get the same value."""
        values = ((i, case.values.get(name, ())) for i, case in self.cases.items())
        return [case_id for case_id, trials in values if len(set(measured(trials))) > 1]

    def repeat_correction(self, name: str) -> float:
        """Return the factor that corrects a p-value for testing again after each repeat."""
        if not self.max_repeats:
            return 1
        is_steady = min(self.planned.values()) > 1 and not self.varied(name)
        return 1 if is_steady else _SAFETY_FACTOR * self.max_repeats

    def is_share(self, name: str) -> bool:
        """Return whether the metric goes from 0 to 1, unlike an amount such as tokens."""
        return self.bounds(name) == (0, 1)

    def bounds(self, name: str) -> Bounds:
        """Return a metric's range. A user's metric that only ever gave 0 or 1 is a share."""
        stated = self.info(name).bounds
        if stated != (None, None):
            return stated
        seen = {value for case in self.cases.values() for value in case.values.get(name, ())}
        return (0, 1) if seen - {None} and seen <= {0, 1, None} else stated


def measured(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def limits(bounds: Bounds) -> tuple[float, float]:
    low, high = bounds
    return float("-inf") if low is None else low, float("inf") if high is None else high
