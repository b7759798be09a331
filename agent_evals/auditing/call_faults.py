"""The ways in which an agent's calls go wrong. Each gives None where it would be no fault."""

import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from itertools import combinations
from random import Random
from typing import Any, cast

from agent_evals.auditing.planted import Planted
from agent_evals.auditing.scene import Scene
from agent_evals.core.case import expected_parts
from agent_evals.core.changes import path_of
from agent_evals.core.matchers import has_matcher
from agent_evals.core.score import Result
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.values import quote
from agent_evals.metrics.behaviour.loops import request_key
from agent_evals.metrics.comparing.matching import Comparer
from agent_evals.runner.planning.outline import example_of

Keys = tuple[str | int, ...]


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
