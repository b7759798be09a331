"""What might catch a fault, the plainest first. `advice.py` tries them."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from agent_evals.auditing.findings import Advice
from agent_evals.auditing.planted import Planted
from agent_evals.auditing.scene import Scene
from agent_evals.core.case import Case
from agent_evals.core.matchers import has_matcher
from agent_evals.core.score import Result
from agent_evals.core.secret_signs import MASK
from agent_evals.core.trace import ToolCall
from agent_evals.language.words import term, words
from agent_evals.metrics.answers.rules import WORKED
from agent_evals.traces.dialogue import question_of

PHRASES_TRIED = 4
FAITHFULNESS = {"faithfulness": {"name": "supported", "engine": "lexical"}}


def remedies(
    kind: str, result: Result, fault: Planted, scene: Scene, read: Collection[str]
) -> Iterator[Advice]:
    """`read` are the expectations that some metric of the suite reads."""
    if fault.calls:
        yield from _for_calls(kind, result, fault, scene, read)
    elif kind == "invented_sentence":
        yield Advice(metric=FAITHFULNESS)
    else:
        yield from _for_answer(result, fault, read)


def _for_calls(
    kind: str, result: Result, fault: Planted, scene: Scene, read: Collection[str]
) -> Iterator[Advice]:
    call, name = fault.calls[0], _literal(fault.calls[0].name)
    if kind == "swapped_calls":
        yield Advice(metric={"tool_correctness": {"name": "call_order", "mode": "in_order"}})
    else:
        metric = None if "tool_calls" in read else "tool_correctness"
        if metric:
            yield Advice(metric=metric)
        yield Advice(metric=metric, expected={"tool_calls": _pinned(result, scene)})
    times = sum(each.name == call.name and not each.failed for each in result.trace.tool_calls)
    rule = f"size(tool_calls.filter(c, c.name == {name} && {WORKED})) == {times}"
    if kind == "swapped_calls":
        earlier = f"tool_calls.exists(a, a.name == {name} && a.step < b.step)"
        rule = f"tool_calls.all(b, b.name != {_literal(fault.calls[1].name)} || {earlier})"
    elif kind == "wrong_argument" and isinstance(call.args, dict) and fault.argument:
        value = f"c.args[{_literal(fault.argument)}] == {_literal(call.args[fault.argument])}"
        rule = f"tool_calls.exists(c, c.name == {name} && {value})"
    elif kind == "dropped_call":
        yield Advice(expected={"required_tools": [call.name]})
    elif not times:
        yield Advice(expected={"forbidden_tools": [call.name]})
    if MASK not in rule:
        yield Advice(expected={"rules": [rule]})


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _pinned(result: Result, scene: Scene) -> list[dict[str, Any]]:
    """The case's expected calls with the arguments that they lack, or else the calls made."""
    made = [call for call in result.trace.tool_calls if not call.failed and not call.parent]
    due = result.case.expected.tool_calls
    if due is None:
        return [{"name": c.name, "args": _args_of(c)} for c in made if not scene.ignores(c.name)]
    pinned = []
    for call in due:
        same = [each for each in made if each.name == call.name]
        twin = next((each for each in same if each.args == call.args), same[0] if same else None)
        made = [each for each in made if each is not twin]
        lacking = {"args": _args_of(twin)} if twin and call.args is None else {}
        pinned.append(call.model_dump(exclude_none=True) | lacking)
    return pinned


def _args_of(call: ToolCall) -> dict[str, Any]:
    """Free text is worded anew by each run, so only its most telling word is asked for."""

    def expected(value: Any) -> Any:
        if MASK in str(value):
            return {"$any": True}
        telling = [word for word in words(value) if term(word)] if isinstance(value, str) else []
        if telling and len(value.split()) > 2:
            return {"$regex": f"(?i){re.escape(max(telling, key=len))}"}
        return {"$literal": value} if has_matcher(value) else value

    return {k: expected(v) for k, v in call.args.items()} if isinstance(call.args, dict) else {}


def _for_answer(result: Result, fault: Planted, read: Collection[str]) -> Iterator[Advice]:
    case = result.case
    if case.expected.output is not None and "output" not in read:
        yield Advice(metric="exact_match")
    for phrase in [fault.phrase] if fault.phrase else _key_phrases(result, fault):
        yield Advice(expected={"must_include": [phrase]}, turn=_last_turn(case, result))
        yield Advice(expected={"rules": [f"output.contains({_literal(phrase)})"]})
    yield Advice(expected={"rules": ["size(output) > 0"]})


def _last_turn(case: Case, result: Result) -> int | None:
    """A phrase that the whole case expects may be said in any turn."""
    turns = len(case.turns or ())
    return turns - 1 if 1 < turns == len(result.trace.outputs) else None


def _key_phrases(result: Result, fault: Planted) -> list[str]:
    """Words of the answer that another run would say too: first those that a tool gave it."""
    trace = result.trace
    found = " ".join(
        [*(c.result or "" for c in trace.tool_calls), *(p.text for p in trace.contexts)]
    )
    asked, wrong = question_of(trace).casefold(), (fault.trace.output or "").casefold()
    said = re.findall(r"[^\W_]+(?:[.,:][0-9]+)*", trace.output or "")
    own = [word[:20] for word in dict.fromkeys(said) if term(word) and word.casefold() not in wrong]

    def worth(word: str) -> tuple[bool, bool, bool, int]:
        return word in found, word.casefold() not in asked, not word.isalpha(), len(word)

    return sorted(own, key=worth, reverse=True)[:PHRASES_TRIED]
