"""Plant faults in a run's passing traces, and score them again."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from agent_evals.auditing import answer_faults, call_faults
from agent_evals.auditing.planted import Planted
from agent_evals.auditing.scene import Scene
from agent_evals.core.score import Result
from agent_evals.core.trace import Trace
from agent_evals.judge.judge import RunningJudge
from agent_evals.runner.scorer import Scorer

Planter = Callable[[Result, Scene, Random], Planted | None]

OF_CALLS: tuple[Planter, ...] = (
    call_faults.dropped_call,
    call_faults.wrong_argument,
    call_faults.extra_call,
    call_faults.repeated_call,
    call_faults.swapped_calls,
)
OF_THE_ANSWER: tuple[Planter, ...] = (
    answer_faults.empty_answer,
    answer_faults.wrong_answer,
    answer_faults.changed_number,
    answer_faults.invented_sentence,
    answer_faults.forgotten_fact,
)
KINDS = [planter.__name__ for planter in (*OF_CALLS, *OF_THE_ANSWER)]
AT_ONCE = 8  # with a judge


@dataclass(frozen=True)
class TriedFault:
    kind: str
    result: Result
    fault: Planted


def is_graded_by_state(result: Result) -> bool:
    """A stored trace cannot tell what other calls would have done to the world."""
    return result.trace.end_state is not None and any(
        name == "final_state" or result.case.expectations() & {"world", "state", "store"}
        for name, score in result.scores.items()
        if score.passed
    )


def attempts_on(result: Result, scene: Scene, seed: int) -> Iterator[TriedFault]:
    """One of each kind that applies. Each has its own dice, so it stays when others come or go."""
    sees_calls = not result.trace.why_unseen("calls") and not is_graded_by_state(result)
    planters = OF_CALLS if sees_calls else ()
    for plant in (*planters, *(OF_THE_ANSWER if answer_faults.has_answer(result.trace) else ())):
        if fault := plant(result, scene, Random(f"{seed} {plant.__name__} {result.case_id}")):
            yield TriedFault(plant.__name__, result, fault)


async def scored(
    scorer: Scorer, judge: RunningJudge | None, traces: Sequence[tuple[Result, Trace]]
) -> list[Result]:
    """Each trace, as a run of its result's case."""
    if judge is None:
        return [await scorer.score(result.case, trace, None) for result, trace in traces]
    turns = asyncio.Semaphore(AT_ONCE)

    async def one(result: Result, trace: Trace) -> Result:
        async with turns:
            return await scorer.score(result.case, trace, judge)

    return await asyncio.gather(*(one(*each) for each in traces))


def has_broken_metric(result: Result) -> bool:
    """The judge gave no answer, or a metric crashed or hung: that tells nothing of the fault."""
    errors = (score.reason for score in result.scores.values() if score.status == "error")
    return any(sign in reason for reason in errors for sign in ("the judge ", "the metric "))


def is_caught(changed: Result, unchanged: Result) -> bool:
    """Having no verdict counts only if the fault took it away."""
    if changed.verdict == "unscored":
        return unchanged.verdict == "pass" and not has_broken_metric(changed)
    return changed.verdict == "fail"
