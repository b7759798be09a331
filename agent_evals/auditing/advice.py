"""Suggest what would catch a missed fault, and test it on the stored and the changed trace."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from agent_evals.auditing.faults import AgentProfile, Fault
from agent_evals.auditing.findings import Advice
from agent_evals.core.case import Case, Expected
from agent_evals.core.matchers import has_matcher
from agent_evals.core.metric import Metric
from agent_evals.core.score import Result, failed_scores, score_errors
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.values import count, plain
from agent_evals.datasets.importers.common import literal
from agent_evals.language.words import term, words
from agent_evals.metrics.answers.rules import WORKED
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.scorer import Scorer, resolve_metric
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.traces.dialogue import question_of

PHRASES_TRIED = 4
FAITHFULNESS = {"faithfulness": {"name": "supported", "engine": "lexical"}}

_NEEDS_A_JUDGE = Advice(
    metric="faithfulness",
    is_tested=False,
    lines=["add to the suite's metrics, with a judge (not tried): faithfulness"],
)


def _possible_advice(
    kind: str, result: Result, fault: Fault, profile: AgentProfile, read: Collection[str]
) -> Iterator[Advice]:
    """Yield what might catch the fault, simplest first.

    `read` names the fields of `expected` that the suite's metrics already check.
    """
    if fault.calls:
        yield from _for_calls(kind, result, fault, profile, read)
    elif fault.target:
        yield from _for_target(kind, fault)
    elif kind == "invented_sentence":
        yield Advice(metric=FAITHFULNESS)
    else:
        yield from _for_answer(result, fault, read)


def _for_calls(
    kind: str, result: Result, fault: Fault, profile: AgentProfile, read: Collection[str]
) -> Iterator[Advice]:
    call, name = fault.calls[0], literal(fault.calls[0].name)
    if kind == "swapped_calls":
        yield Advice(metric={"tool_correctness": {"name": "call_order", "mode": "in_order"}})
    else:
        metric = None if "tool_calls" in read else "tool_correctness"
        if metric:
            yield Advice(metric=metric)
        yield Advice(metric=metric, expected={"tool_calls": _expected_calls(result, profile)})
    times = sum(each.name == call.name and not each.failed for each in result.trace.tool_calls)
    rule = f"size(tool_calls.filter(c, c.name == {name} && {WORKED})) == {times}"
    if kind == "swapped_calls":
        earlier = f"tool_calls.exists(a, a.name == {name} && a.step < b.step)"
        rule = f"tool_calls.all(b, b.name != {literal(fault.calls[1].name)} || {earlier})"
    elif kind == "wrong_argument" and isinstance(call.args, dict) and fault.argument:
        value = f"c.args[{literal(fault.argument)}] == {literal(call.args[fault.argument])}"
        rule = f"tool_calls.exists(c, c.name == {name} && {value})"
    elif kind == "dropped_call":
        yield Advice(expected={"required_tools": [call.name]})
    elif not times:
        yield Advice(expected={"forbidden_tools": [call.name]})
    if MASK not in rule:
        yield Advice(expected={"rules": [rule]})


def _expected_calls(result: Result, profile: AgentProfile) -> list[dict[str, Any]]:
    """Return the expected calls with missing arguments filled in, or else the calls made."""
    made = [call for call in result.trace.tool_calls if not call.failed and not call.parent]
    expected = result.case.expected.tool_calls
    if expected is None:
        return [{"name": c.name, "args": _args_of(c)} for c in made if not profile.ignores(c.name)]
    pinned = []
    for call in expected:
        same = [each for each in made if each.name == call.name]
        match = next((each for each in same if each.args == call.args), same[0] if same else None)
        made = [each for each in made if each is not match]
        lacking = {"args": _args_of(match)} if match and call.args is None else {}
        pinned.append(call.model_dump(exclude_none=True) | lacking)
    return pinned


def _args_of(call: ToolCall) -> dict[str, Any]:
    """Return expected arguments for a call. Of free text, only the longest word is expected."""

    def expected(value: Any) -> Any:
        if MASK in str(value):
            return {"$any": True}
        keywords = [word for word in words(value) if term(word)] if isinstance(value, str) else []
        if keywords and len(value.split()) > 2:
            return {"$regex": f"(?i){re.escape(max(keywords, key=len))}"}
        return {"$literal": value} if has_matcher(value) else value

    return {k: expected(v) for k, v in call.args.items()} if isinstance(call.args, dict) else {}


def _for_target(kind: str, fault: Fault) -> Iterator[Advice]:
    target = {"target": plain(fault.target)}
    if kind == "empty_answer":
        yield Advice(metric={"length": {"min": 1, **target}})
    yield Advice(metric={"faithfulness": FAITHFULNESS["faithfulness"] | target})
    if fault.phrase:
        yield Advice(metric={"includes": target}, expected={"must_include": [fault.phrase]})


def _for_answer(result: Result, fault: Fault, read: Collection[str]) -> Iterator[Advice]:
    case = result.case
    if case.expected.output is not None and "output" not in read:
        yield Advice(metric="exact_match")
    for phrase in [fault.phrase] if fault.phrase else _key_phrases(result, fault):
        yield Advice(expected={"must_include": [phrase]}, turn=_last_turn(case, result))
        yield Advice(expected={"rules": [f"output.contains({literal(phrase)})"]})
    yield Advice(expected={"rules": ["size(output) > 0"]})


def _last_turn(case: Case, result: Result) -> int | None:
    """Return a conversation's last turn, since a phrase for the whole case matches any turn."""
    turns = len(case.turns or ())
    return turns - 1 if 1 < turns == len(result.trace.outputs) else None


def _key_phrases(result: Result, fault: Fault) -> list[str]:
    """Return words to expect of any right answer. Those that came from tools are first."""
    trace = result.trace
    from_tools = " ".join(
        [*(c.result or "" for c in trace.tool_calls), *(p.text for p in trace.contexts)]
    )
    asked, wrong = question_of(trace).casefold(), (fault.trace.output or "").casefold()
    tokens = dict.fromkeys(re.findall(r"[^\W_]+(?:[.,:][0-9]+)*", trace.output or ""))
    usable = [word[:20] for word in tokens if term(word) and word.casefold() not in wrong]

    def rank(word: str) -> tuple[bool, bool, bool, int]:
        return word in from_tools, word.casefold() not in asked, not word.isalpha(), len(word)

    return sorted(usable, key=rank, reverse=True)[:PHRASES_TRIED]


def with_advice(case: Case, advice: Advice) -> Case:
    """Return the case with the advice's expectations added."""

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
    """Finds advice for each missed fault, and tests it on the passing trials."""

    def __init__(
        self, plan: Plan, metrics: list[Metric], passing: Sequence[Result], profile: AgentProfile
    ):
        self._metrics, self._profile = metrics, profile
        self._settings = plan.settings
        self._read = {name for metric in leaf_metrics(metrics) for name in metric.expectations()}
        self._trials: dict[str, list[Result]] = defaultdict(list)
        for result in passing:
            self._trials[result.case_id].append(result)
        self._scorers: dict[str, Scorer] = {}
        self._failed: dict[str, int] = {}
        self._passes: dict[tuple[str, str], bool] = {}
        self._given: dict[str, list[Advice]] = defaultdict(list)  # by the id of the case

    async def advice(self, kind: str, result: Result, fault: Fault) -> Advice | None:
        """Return the first advice that catches the fault and still passes the real trials."""
        for advice in _possible_advice(kind, result, fault, self._profile, self._read):
            if not set(advice.expected).isdisjoint(self._settings.ignore_expected):
                continue
            scorer, case = self._scorer(advice), with_advice(result.case, advice)
            if not await _fails(scorer, case, fault.trace):
                continue
            if await self._still_passes(advice, case):
                advice.also_fails = await self._also_fails(advice.metric)
                if not advice.also_fails or kind not in ("swapped_calls", "invented_sentence"):
                    self._given[result.case_id].append(advice)
                    return advice
        return _NEEDS_A_JUDGE if kind == "invented_sentence" else None

    def write_lines(self) -> None:
        """Add the lines that the user can paste to each piece of advice that was given.

        A line has its key's whole value: what the case already has, and all the advice for that
        case. So pasting one line never repeats a key, and never undoes another line.
        """
        for case_id, given in self._given.items():
            case = self._trials[case_id][0].case
            merged = reduce(with_advice, given, case)
            for advice in given:
                advice.lines = [*_lines(advice, case, merged), *advice.lines]
        self._given.clear()

    def _scorer(self, advice: Advice) -> Scorer:
        """Return a scorer with the advice's metric, and the metrics that read its expectations."""
        key = str([advice.metric, *advice.expected])
        if key not in self._scorers:
            listed = [resolve_metric(advice.metric, Path())] if advice.metric else []
            listed += [m for m in self._metrics if advice.expected.keys() & set(m.expectations())]
            self._scorers[key] = Scorer.of(listed, advice.expected, None, self._settings)
        return self._scorers[key]

    async def _still_passes(self, advice: Advice, case: Case) -> bool:
        """Return whether each passing trial of the case still passes under the advice."""
        key = case.id, str([advice.metric, advice.expected, advice.turn])
        if key not in self._passes:
            scorer, trials = self._scorer(advice), self._trials[case.id]
            self._passes[key] = all([await _passes(scorer, case, each.trace) for each in trials])
        return self._passes[key]

    async def _also_fails(self, metric: Any) -> int:
        if metric and str(metric) not in self._failed:
            advice, cases = Advice(metric=metric), [each[0].case for each in self._trials.values()]
            passes = [await self._still_passes(advice, case) for case in cases]
            self._failed[str(metric)] = passes.count(False)
        return self._failed.get(str(metric), 0)


async def _fails(scorer: Scorer, case: Case, trace: Trace) -> bool:
    return (await scorer.score(case, trace, None)).verdict == "fail"


async def _passes(scorer: Scorer, case: Case, trace: Trace) -> bool:
    result = await scorer.score(case, trace, None)
    return not (failed_scores(result) or score_errors(result))


def _stated(case: Case, turn: int | None) -> dict[str, Any]:
    expected = case.expected if turn is None or not case.turns else case.turns[turn].expected
    return expected.model_dump(exclude_defaults=True) if expected else {}


def _lines(advice: Advice, case: Case, merged: Case) -> list[str]:
    """Return the advice as lines of JSON, which can be pasted into YAML too."""
    lines = []
    if advice.metric:
        others = f" (it fails {count(advice.also_fails, 'case')} that now pass)"
        written = literal(advice.metric)
        lines.append(f"add to the suite's metrics{others if advice.also_fails else ''}: {written}")
    where = "the case's" if advice.turn is None else f"turn {advice.turn + 1}'s"
    for field in advice.expected:
        value = literal(plain(_stated(merged, advice.turn)[field]))
        verb = f"replace {field} in" if field in _stated(case, advice.turn) else "add to"
        lines.append(f'{verb} {where} expected: "{field}": {value}')
    return lines
