"""Find the line that would catch a fault, by trying it on the stored trace and the changed one."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agent_evals.auditing.findings import Advice
from agent_evals.auditing.planted import Planted
from agent_evals.auditing.remedies import remedies
from agent_evals.auditing.scene import Scene
from agent_evals.core.case import Case, Expected
from agent_evals.core.metric import Metric
from agent_evals.core.score import Result
from agent_evals.core.trace import Trace
from agent_evals.core.values import count
from agent_evals.metrics.scoring import leaves
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.scorer import Scorer, resolve_metric

_NEEDS_A_JUDGE = Advice(
    metric="faithfulness",
    is_tested=False,
    lines=["add to the suite's metrics, with a judge (not tried): faithfulness"],
)


def advised(case: Case, advice: Advice) -> Case:
    """The case with the advice's expectations."""

    def extended(expected: Expected | None) -> Expected:
        stated = expected.model_dump(exclude_defaults=True) if expected else {}
        for field, items in advice.expected.items():
            kept = [] if field == "tool_calls" else stated.get(field, [])
            stated[field] = kept + [item for item in items if item not in kept]
        return Expected.model_validate(stated)

    if not advice.expected:
        return case
    if advice.turn is None or not case.turns:
        return case.model_copy(update={"expected": extended(case.expected)})
    turns = list(case.turns)
    turn = turns[advice.turn]
    turns[advice.turn] = turn.model_copy(update={"expected": extended(turn.expected)})
    return case.model_copy(update={"turns": turns})


class Adviser:
    def __init__(self, plan: Plan, metrics: list[Metric], passing: Sequence[Result], scene: Scene):
        self._metrics, self._scene = metrics, scene
        self._settings = plan.settings
        self._read = {name for metric in leaves(metrics) for name in metric.expectations()}
        self._trials: dict[str, list[Result]] = defaultdict(list)
        for result in passing:
            self._trials[result.case_id].append(result)
        self._scorers: dict[str, Scorer] = {}
        self._failed: dict[str, int] = {}
        self._passes: dict[tuple[str, str], bool] = {}

    async def advice(self, kind: str, result: Result, fault: Planted) -> Advice | None:
        """A metric that fails other cases is advised only for expectations that they state."""
        for advice in remedies(kind, result, fault, self._scene, self._read):
            if not set(advice.expected).isdisjoint(self._settings.ignore_expected):
                continue
            scorer, case = self._scorer(advice), advised(result.case, advice)
            if not await _misses(scorer, case, fault.trace):
                continue
            if await self._still_passes(advice, case):
                advice.also_fails = await self._also_fails(advice.metric)
                if not advice.also_fails or kind not in ("swapped_calls", "invented_sentence"):
                    return advice.model_copy(update={"lines": _lines(advice)})
        return _NEEDS_A_JUDGE if kind == "invented_sentence" else None

    def _scorer(self, advice: Advice) -> Scorer:
        """Of the metrics that the advice adds, and those that read what it adds."""
        key = str([advice.metric, *advice.expected])
        if key not in self._scorers:
            listed = [resolve_metric(advice.metric, Path())] if advice.metric else []
            listed += [m for m in self._metrics if advice.expected.keys() & set(m.expectations())]
            self._scorers[key] = Scorer.of(listed, advice.expected, None, self._settings)
        return self._scorers[key]

    async def _still_passes(self, advice: Advice, case: Case) -> bool:
        """Each passing trial of the case, which has the advice's expectations already."""
        key = case.id, str([advice.metric, advice.expected, advice.turn])
        if key not in self._passes:
            scorer, trials = self._scorer(advice), self._trials[case.id]
            self._passes[key] = all([await _holds(scorer, case, each.trace) for each in trials])
        return self._passes[key]

    async def _also_fails(self, metric: Any) -> int:
        if metric and str(metric) not in self._failed:
            advice, cases = Advice(metric=metric), [each[0].case for each in self._trials.values()]
            held = [await self._still_passes(advice, case) for case in cases]
            self._failed[str(metric)] = held.count(False)
        return self._failed.get(str(metric), 0)


async def _misses(scorer: Scorer, case: Case, trace: Trace) -> bool:
    return (await scorer.score(case, trace, None)).verdict == "fail"


async def _holds(scorer: Scorer, case: Case, trace: Trace) -> bool:
    scores = (await scorer.score(case, trace, None)).scores.values()
    return not any(score.passed is False or score.status == "error" for score in scores)


def _lines(advice: Advice) -> list[str]:
    """JSON is YAML too, so each can be pasted into either."""
    lines = []
    if advice.metric:
        others = f" (it fails {count(advice.also_fails, 'case')} that now pass)"
        written = json.dumps(advice.metric, ensure_ascii=False)
        lines.append(f"add to the suite's metrics{others if advice.also_fails else ''}: {written}")
    where = "the case's" if advice.turn is None else f"turn {advice.turn + 1}'s"
    for field, value in advice.expected.items():
        verb = "set in" if field == "tool_calls" else "add to"
        lines.append(f'{verb} {where} expected: "{field}": {json.dumps(value, ensure_ascii=False)}')
    return lines
