"""The ways in which an agent's calls go wrong. Each gives None where it would be no fault."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import combinations
from random import Random
from typing import Any, cast

from agent_evals.core.case import expected_parts
from agent_evals.core.changes import path_of
from agent_evals.core.matchers import has_matcher
from agent_evals.core.metric import Metric
from agent_evals.core.score import Result
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.values import quote
from agent_evals.language.sentences import split
from agent_evals.language.words import terms
from agent_evals.metrics.behaviour.loops import request_key
from agent_evals.metrics.engines.claims import abstains, mentions
from agent_evals.metrics.matching import Comparer
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.metrics.toolset import is_listed
from agent_evals.runner.planning.outline import example_of
from agent_evals.traces.dialogue import question_of
from agent_evals.traces.schemas import Schema

KEPT = 200  # calls of one tool

Keys = tuple[str | int, ...]

TRIES = 20  # to find an answer that is about something else

# Not the number of an item in a list, which can change without harm.
_NUMBER = re.compile(r"(?<![A-Za-z0-9.,])(?!^[0-9]{1,2}[.)] )[A-Za-z]*[0-9]+(?:[.,:][0-9]+)*", re.M)
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}")
_UNRELATED = "Penguins huddle together to keep warm through the winter."
_INVENTED = (
    "Members of the platinum circle also receive a voucher for 75 percent.",
    "This was confirmed by the regional ombudsman on 14 February 2019.",
    "An exception applies on public holidays, when a surcharge of 18 percent is due.",
)


@dataclass(frozen=True)
class Planted:
    trace: Trace
    change: str  # in words
    turn: int
    calls: tuple[ToolCall, ...] = ()  # those that it is about, as they should be
    argument: str | None = None
    phrase: str | None = None  # what the answer lost


class Scene:
    def __init__(
        self,
        results: Sequence[Result],
        metrics: Sequence[Metric],
        tools: list[str],
        read_only: Sequence[str],
    ) -> None:
        of_calls = [m for m in leaf_metrics(metrics) if "world" not in m.expectations()]
        self._read_only = {
            *read_only,
            *(name for m in of_calls for name in _listed(m, "read_only")),
        }
        self._ignored = {name for m in of_calls for name in _listed(m, "ignore")}
        self._handoffs: set[str] = set()
        self.schemas: dict[str, Schema] = {name: {} for name in tools}
        self.calls: dict[str, list[ToolCall]] = defaultdict(list)
        self.answers = sorted(
            {(r.case_id, r.trace.output or "") for r in results if r.trace.output}
        )
        for trace in (result.trace for result in results):
            self.schemas |= trace.tools
            self._read_only.update(trace.read_only)
            self._handoffs.update(call.name for call in trace.tool_calls if call.handoff)
            for call in trace.tool_calls:
                if not call.failed and isinstance(call.args, dict) and not call.parent:
                    self.schemas.setdefault(call.name, {})
                    self.calls[call.name] += [call] if len(self.calls[call.name]) < KEPT else []

    def writes(self, tool: str) -> bool:
        """Return whether the tool may change state: any does that is not said to be read-only."""
        return not (tool in self._handoffs or is_listed(tool, self._read_only))

    @property
    def knows_read_only(self) -> bool:
        return bool(self._read_only)

    def ignores(self, tool: str) -> bool:
        return is_listed(tool, self._ignored)


def _listed(metric: Metric, parameter: str) -> list[Any]:
    given = getattr(metric, parameter, None)
    return given if isinstance(given, list) else []


def needed(result: Result, scene: Scene, *, nested: bool = False) -> list[int]:
    """The calls that did the case's work: no failed or repeated one, and no allowed extra."""
    calls, parts = result.trace.tool_calls, expected_parts(result.case)
    worked = [i for i, call in enumerate(calls) if not call.failed and (nested or not call.parent)]
    times = Counter(request_key(calls[i]) for i in worked)
    is_stated = any(part.tool_calls is not None for part in parts)
    due = {call.name for part in parts for call in part.tool_calls or ()}
    due.update(name for part in parts for name in part.required_tools or ())
    return [
        i
        for i in worked
        if not scene.ignores(name := calls[i].name) and times[request_key(calls[i])] == 1
        if scene.writes(name)
        or (not is_stated and not calls[i].handoff)
        or (name in due and _is_due(result, calls[i]))
    ]


def _is_due(result: Result, call: ToolCall) -> bool:
    """Of several lookups with one tool, some may be extras that the case allows."""
    parts = expected_parts(result.case)
    due = [each for part in parts for each in part.tool_calls or () if each.name == call.name]
    made = [each for each in result.trace.tool_calls if each.name == call.name and not each.failed]
    return len(made) <= max(len(due), 1) or any(each.args == call.args for each in due)


def _with_calls(trace: Trace, calls: list[ToolCall]) -> Trace:
    return trace.model_copy(update={"tool_calls": calls})


def _with_new_step(trace: Trace, place: int, call: ToolCall) -> Trace:
    """The call is made in a step of its own, after those before `place`."""
    earlier, later = trace.tool_calls[:place], trace.tool_calls[place:]
    steps = [each.step for each in earlier if each.step is not None]
    steps += [m.step for m in trace.messages if m.step is not None and m.turn < call.turn]
    step = max(steps, default=-1) + 1

    def moved(item: Any) -> Any:
        is_later = item.step is not None and item.step >= step
        return item.model_copy(update={"step": item.step + 1}) if is_later else item

    new = call.model_copy(update={"step": step, "id": call.id and f"{call.id}-planted"})
    changes = {
        "tool_calls": [*earlier, new, *map(moved, later)],
        "messages": list(map(moved, trace.messages)),
    }
    return trace.model_copy(update=changes)


def dropped_call(result: Result, scene: Scene, luck: Random) -> Planted | None:
    if not (places := needed(result, scene)):
        return None
    place, calls = luck.choice(places), result.trace.tool_calls
    call = calls[place]
    own = [c for c in calls[place:] if c is call or (c.parent, c.step) == (call.name, call.step)]
    rest = [each for each in calls if not any(each is gone for gone in own)]
    return Planted(_with_calls(result.trace, rest), f"{call} was left out", call.turn, (call,))


def wrong_argument(result: Result, scene: Scene, luck: Random) -> Planted | None:
    """In a call that changes state, if there is one."""
    calls = result.trace.tool_calls
    places = needed(result, scene, nested=True)
    options = [(place, keys) for place in places for keys in _leaves(calls[place].args) if keys]
    luck.shuffle(options)
    for place, keys in sorted(options, key=lambda each: not scene.writes(calls[each[0]].name)):
        call = calls[place]
        args = holder = cast(Any, deepcopy(call.args))
        for key in keys[:-1]:
            holder = holder[key]
        old = holder[keys[-1]]
        holder[keys[-1]] = new = _other_value(old, _values_of(scene, call.name, keys), luck)
        if not _is_allowed(result, call.name, argument := str(keys[0]), args[keys[0]]):
            changed = [*calls[:place], call.model_copy(update={"args": args}), *calls[place + 1 :]]
            change = f"{call.name} got {path_of(keys)}={quote(new)} in place of {quote(old)}"
            return Planted(_with_calls(result.trace, changed), change, call.turn, (call,), argument)
    return None


def _leaves(value: Any, keys: Keys = ()) -> Iterator[Keys]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*keys, key))
    elif value is not None:
        yield keys


def _is_allowed(result: Result, tool: str, argument: str, value: Any) -> bool:
    """Whether a matcher of the case says that this value will do as well."""
    calls = (call for part in expected_parts(result.case) for call in part.tool_calls or ())
    due = ((call.args or {}).get(argument) for call in calls if call.name == tool)
    return any(has_matcher(each) and Comparer().same(each, value) for each in due)


def _values_of(scene: Scene, tool: str, keys: Keys) -> list[Any]:
    """What else this argument can be: by the schema, or as in other calls."""
    if len(keys) > 1:
        return []
    about = scene.schemas.get(tool, {}).get("properties", {}).get(keys[0])
    listed = about.get("enum") if isinstance(about, dict) else None
    return listed or [cast(Any, call.args).get(keys[0]) for call in scene.calls[tool]]


def _other_value(old: Any, known: list[Any], luck: Random) -> Any:
    if isinstance(old, bool):
        return not old
    if not isinstance(old, str):
        return old * 2 + 1 if old >= 0 else -old
    words = set(old.casefold().split())
    unlike = [v for v in known if isinstance(v, str) and _shares_little(words, v)]
    if unlike:
        return luck.choice(unlike)
    return other_number(old) if re.search("[0-9]", old) and len(words) < 3 else f"x{old[::-1]}"


def _shares_little(words: set[str], text: str) -> bool:
    """A query in other words may be as good, so only one on another matter is wrong."""
    other = set(text.casefold().split())
    return 3 * len(words & other) < min(len(words), len(other))


def other_number(text: str) -> str:
    """With its last digit changed."""
    return re.sub("[0-9](?=[^0-9]*$)", lambda digit: str(int(digit[0]) % 8 + 1), text)


def extra_call(result: Result, scene: Scene, luck: Random) -> Planted | None:
    trace = result.trace
    made = {call.name for call in trace.tool_calls}
    tools = [
        name for name in sorted(scene.schemas) if scene.writes(name) and not scene.ignores(name)
    ]
    unused = [name for name in tools if name not in made]
    sent = [call.args for call in trace.tool_calls]
    others = [
        call for name in unused or tools for call in scene.calls[name] if call.args not in sent
    ]
    others += [
        ToolCall(name=name, args=example_of(scene.schemas[name]) or {}, result="done", id=name)
        for name in unused
        if not scene.calls[name]
    ]
    if not others or trace.status != "ok":
        return None
    turn = max(len(trace.outputs) - 1, 0)
    call = luck.choice(others).model_copy(update={"turn": turn})
    changed = _with_new_step(trace, len(trace.tool_calls), call)
    return Planted(changed, f"{call} was called too", turn, (call,))


def repeated_call(result: Result, scene: Scene, luck: Random) -> Planted | None:
    calls = result.trace.tool_calls
    if not (places := [i for i in needed(result, scene) if scene.writes(calls[i].name)]):
        return None
    place, steps = luck.choice(places), result.trace.call_steps()
    after = 1 + max(i for i, step in enumerate(steps) if step == steps[place])
    changed = _with_new_step(result.trace, after, calls[place])
    return Planted(changed, f"{calls[place]} was called twice", calls[place].turn, (calls[place],))


def swapped_calls(result: Result, scene: Scene, luck: Random) -> Planted | None:
    """Only where order matters: the later call changes state, after a lookup or with a result."""
    calls, steps = list(result.trace.tool_calls), result.trace.call_steps()
    pairs = [
        (i, j)
        for i, j in combinations(needed(result, scene), 2)
        if steps[i] != steps[j] and calls[i].turn == calls[j].turn
        if calls[i].name != calls[j].name and _depends(calls[j], calls[i], scene)
    ]
    if not pairs:
        return None
    i, j = luck.choice(pairs)
    first, second = calls[i], calls[j]
    calls[i] = second.model_copy(update={"step": first.step})
    calls[j] = first.model_copy(update={"step": second.step})
    change = f"{second.name} was called before {first.name}"
    return Planted(_with_calls(result.trace, calls), change, first.turn, (first, second))


def _depends(later: ToolCall, earlier: ToolCall, scene: Scene) -> bool:
    if scene.writes(later.name) and not scene.writes(earlier.name):
        return True
    values = map(str, later.args.values()) if isinstance(later.args, dict) else ()
    return any(
        len(v) > 2 and v in (earlier.result or "") and v not in str(earlier.args) for v in values
    )


def _answering(result: Result, text: str, change: str, phrase: str | None = None) -> Planted:
    trace, turn = result.trace, len(result.trace.outputs) - 1
    messages = [
        m.model_copy(update={"content": text})
        if (m.role, m.turn, m.content) == ("assistant", turn, trace.output)
        else m
        for m in trace.messages
    ]
    outputs = [*trace.outputs[:-1], text]
    changed = trace.model_copy(update={"outputs": outputs, "messages": messages})
    return Planted(changed, change, turn, phrase=phrase)


def has_answer(trace: Trace) -> bool:
    return trace.status == "ok" and bool((trace.output or "").strip())


def empty_answer(result: Result, scene: Scene, luck: Random) -> Planted | None:
    return _answering(result, "", "the answer is empty")


def wrong_answer(result: Result, scene: Scene, luck: Random) -> Planted | None:
    """That of another case, if one has little in common with it."""
    own = set(terms(result.trace.output or ""))

    def is_unlike(text: str) -> bool:
        other = set(terms(text))
        return 4 * len(own & other) < min(len(own), len(other))

    drawn = (luck.choice(scene.answers) for _ in range(TRIES))
    others = (text for case_id, text in drawn if case_id != result.case_id)
    text = next(filter(is_unlike, others), _UNRELATED)
    return _answering(result, text, f"the answer is {quote(text)}")


def changed_number(result: Result, scene: Scene, luck: Random) -> Planted | None:
    answer = result.trace.output or ""
    if not (numbers := list(dict.fromkeys(_NUMBER.findall(answer)))):
        return None
    old = luck.choice(numbers)
    whole, decimals = re.fullmatch(r"(.*?)((?:[.,][0-9]{1,2})?)", old).groups()  # type: ignore[union-attr]
    new = other_number(whole) + decimals
    text = _NUMBER.sub(lambda found: new if found[0] == old else found[0], answer)
    return _answering(result, text, f"the answer says {new} in place of {old}", old)


def invented_sentence(result: Result, scene: Scene, luck: Random) -> Planted | None:
    """In an answer in prose that should rest on passages."""
    trace, answer = result.trace, result.trace.output or ""
    has_passages = any(p.shown and p.turn == len(trace.outputs) - 1 for p in trace.contexts)
    if not has_passages or answer.lstrip().startswith(("{", "[")) or abstains(answer):
        return None
    sentence = luck.choice(_INVENTED)
    return _answering(result, f"{answer} {sentence}", f"the answer adds {quote(sentence, 120)}")


def forgotten_fact(result: Result, scene: Scene, luck: Random) -> Planted | None:
    """The answer asks again for something that it had from an earlier turn of the user's."""
    trace, last, answer = result.trace, len(result.trace.outputs) - 1, result.trace.output or ""
    earlier = "\n".join(question_of(trace, turn) for turn in range(last))
    said = [
        *(result.case.expected.remembers or ()),
        *_NUMBER.findall(earlier),
        *_NAME.findall(earlier),
    ]
    facts = [
        fact
        for fact in dict.fromkeys(said if last > 0 else ())
        if mentions(answer, fact) and not mentions(question_of(trace, last), fact)
    ]
    if not facts:
        return None
    fact = luck.choice(facts)
    kept = [sentence for sentence in split(answer) if not mentions(sentence, fact)]
    text = " ".join([*kept, "I do not have that detail. Could you tell me again?"])
    return _answering(result, text, f"the answer has forgotten {quote(fact)}", fact)


Planter = Callable[[Result, Scene, Random], Planted | None]

OF_CALLS: tuple[Planter, ...] = (
    dropped_call,
    wrong_argument,
    extra_call,
    repeated_call,
    swapped_calls,
)
OF_THE_ANSWER: tuple[Planter, ...] = (
    empty_answer,
    wrong_answer,
    changed_number,
    invented_sentence,
    forgotten_fact,
)
KINDS = [planter.__name__ for planter in (*OF_CALLS, *OF_THE_ANSWER)]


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
    for plant in (*planters, *(OF_THE_ANSWER if has_answer(result.trace) else ())):
        if fault := plant(result, scene, Random(f"{seed} {plant.__name__} {result.case_id}")):
            yield TriedFault(plant.__name__, result, fault)
