"""Find the cases of a suite that test little."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from agent_evals.analysis.tally import PASS_RATE, Tally, measured
from agent_evals.auditing.findings import Weak
from agent_evals.core.case import Case
from agent_evals.core.score import Result
from agent_evals.core.targets import TargetText
from agent_evals.core.trace import Message, Trace
from agent_evals.datasets.near_duplicates import NearDuplicates, input_text
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.runner.scorer import Scorer

IDLE_ANSWERS = ("", "Okay.")


def first_trials(results: Iterable[Result]) -> list[Result]:
    """Return the first trial of each case."""
    firsts: dict[str, Result] = {}
    for result in results:
        firsts.setdefault(result.case_id, result)
    return list(firsts.values())


async def weak_cases(
    results: Sequence[Result], scorer: Scorer, keyless: Scorer, runs: list[Tally]
) -> Weak:
    """Find the cases that test little.

    `keyless` is the suite's `scorer` without the metrics that need a judge. The first of `runs` is
    the audited one.
    """
    firsts = first_trials(results)
    all_read = {name for metric in leaf_metrics(scorer.metrics) for name in metric.expectations()}
    left_out = {m.name for m in scorer.metrics} - {m.name for m in keyless.metrics}
    weak = Weak(near_duplicates=list(_near_duplicates([result.case for result in firsts])))
    for result in firsts:
        case = result.case
        if not case.expectations() & all_read and case.expected.status == "ok":
            weak.expects_nothing.append(case.id)
        is_judged = any(
            result.scores[name].passed is not None for name in left_out & result.scores.keys()
        )
        if not is_judged and await _passes_doing_nothing(result, keyless):
            weak.passes_doing_nothing.append(case.id)
        verdicts = _verdicts(case.id, runs)
        if len(set(verdicts)) > 1:
            weak.flips.append(case.id)
        elif len(verdicts) > 1 and not verdicts[0]:
            weak.always_fails.append(case.id)
    return weak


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
            targets=[TargetText(target=t.target, turn=t.turn) for t in result.trace.targets],
            latency=0,
        )
        if (await scorer.score(result.case, idle, None)).verdict == "pass":
            return True
    return False


def _verdicts(case_id: str, runs: list[Tally]) -> list[float]:
    """Return the verdicts of the case's trials, in the runs that have it unchanged."""
    cases = [run.cases[case_id] for run in runs if case_id in run.cases]
    return [
        v for c in cases if c.identity == cases[0].identity for v in measured(c.values[PASS_RATE])
    ]


def _near_duplicates(cases: Sequence[Case]) -> Iterator[tuple[str, str]]:
    """Yield a pair of ids for each case that resembles one in an earlier split."""
    splits: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.split and input_text(case):
            splits[case.split].append(case)
    present = [name for name in ("train", "validation", "test") if name in splits]
    for earlier, later in combinations(present, 2):
        known = NearDuplicates(map(input_text, splits[earlier]))
        for case in splits[later]:
            if (place := known.first_like(input_text(case))) is not None:
                yield splits[earlier][place].id, case.id
