"""Cases that prove little."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from agent_evals.analysis.tally import PASS_RATE, Tally, measured
from agent_evals.auditing.findings import Weak
from agent_evals.core.case import Case
from agent_evals.core.score import Result
from agent_evals.core.trace import Message, Trace
from agent_evals.datasets.likeness import Texts, asked_in
from agent_evals.metrics.scoring import leaves
from agent_evals.runner.scorer import Scorer

IDLE_ANSWERS = ("", "Okay.")


async def weak_cases(
    results: Sequence[Result],
    scorer: Scorer,
    left_out: set[str],
    all_read: set[str],
    runs: list[Tally],
) -> Weak:
    """`left_out` are the metrics that the scorer lacks, and `runs` starts with this one."""
    firsts = list({result.case_id: result for result in reversed(results)}.values())[::-1]
    weak = Weak(near_duplicates=list(_near_duplicates([result.case for result in firsts])))
    for result in firsts:
        case = result.case
        if not case.expectations() & all_read and case.expected.status == "ok":
            weak.expects_nothing.append(case.id)
        is_judged = any(
            result.scores[name].passed is not None for name in left_out & result.scores.keys()
        )
        if not is_judged and await _passes_doing_nothing(result, scorer):
            weak.passes_doing_nothing.append(case.id)
        verdicts = _verdicts(case.id, runs)
        if len(set(verdicts)) > 1:
            weak.flips.append(case.id)
        elif len(verdicts) > 1 and not verdicts[0]:
            weak.always_fails.append(case.id)
    return weak


def expectations_read(scorer: Scorer) -> set[str]:
    return {name for metric in leaves(scorer.metrics) for name in metric.expectations()}


async def _passes_doing_nothing(result: Result, scorer: Scorer) -> bool:
    heard = [message for message in result.trace.messages if message.role in ("system", "user")]
    turns = range(max(len(result.trace.outputs), 1))
    for answer in IDLE_ANSWERS:
        said = [Message(role="assistant", content=answer, turn=t, step=t) for t in turns]
        idle = Trace(
            outputs=[answer for _ in turns],
            messages=sorted([*heard, *said], key=lambda message: message.turn),
            tools=result.trace.tools,
            unused_answers=len(result.case.resume),
            latency=0,
        )
        if (await scorer.score(result.case, idle, None)).verdict == "pass":
            return True
    return False


def _verdicts(case_id: str, runs: list[Tally]) -> list[float]:
    """Of every trial of the case, in the runs that have it as it is now."""
    cases = [run.cases[case_id] for run in runs if case_id in run.cases]
    return [
        v for c in cases if c.identity == cases[0].identity for v in measured(c.values[PASS_RATE])
    ]


def _near_duplicates(cases: Sequence[Case]) -> Iterator[tuple[str, str]]:
    """One pair for each case that is like one of an earlier split."""
    splits: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.split and asked_in(case):
            splits[case.split].append(case)
    present = [name for name in ("train", "validation", "test") if name in splits]
    for earlier, later in combinations(present, 2):
        known = Texts(map(asked_in, splits[earlier]))
        for case in splits[later]:
            if (place := known.first_like(asked_in(case))) is not None:
                yield splits[earlier][place].id, case.id
