"""Plant faults in the calls or the answer of a passing trace.

Each planter returns None where it does not apply, or where its change would be no fault.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import combinations
from random import Random
from typing import Any, cast

from agent_evals.core.case import expected_calls, expected_parts
from agent_evals.core.changes import Keys, path_of
from agent_evals.core.matchers import has_matcher
from agent_evals.core.metric import Metric, target_of
from agent_evals.core.score import Result
from agent_evals.core.targets import Target
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.values import leaves, quote
from agent_evals.language.sentences import split
from agent_evals.language.words import terms
from agent_evals.metrics.behaviour.loops import request_key
from agent_evals.metrics.engines.claims import abstains, mentions
from agent_evals.metrics.matching import Comparer
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.metrics.targets import calls_naming, targets_of, texts_of, with_text
from agent_evals.metrics.toolset import is_listed
from agent_evals.runner.planning.outline import example_of
from agent_evals.traces.dialogue import question_of
from agent_evals.traces.schemas import Schema

CALLS_PER_TOOL = 200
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
class Fault:
    """A trace with one fault, and what the fault is."""

    trace: Trace
    change: str  # in words
    turn: int
    calls: tuple[ToolCall, ...] = ()  # the affected calls, as they were before the fault
    argument: str | None = None
    phrase: str | None = None  # what the answer lost
    target: Target | None = None  # what was changed in place of the answer


class AgentProfile:
    """What a whole run shows of the agent's tools and answers, to make believable faults from."""

    def __init__(
        self,
        results: Sequence[Result],
        metrics: Sequence[Metric],
        tools: list[str],
        read_only: Sequence[str],
    ) -> None:
        call_metrics = [m for m in leaf_metrics(metrics) if "world" not in m.expectations()]
        self._read_only = {name for m in call_metrics for name in _list_parameter(m, "read_only")}
        self._read_only.update(read_only)
        self._ignored = {name for m in call_metrics for name in _list_parameter(m, "ignore")}
        readers = [metric for metric in leaf_metrics(metrics) if metric._takes_target()]
        self.targets = [target for target in targets_of(readers) if not target.is_answer]
        self.grades_replies = not self.targets or any(
            target_of(metric) not in self.targets for metric in readers
        )
        self._handoffs: set[str] = set()
        self.schemas: dict[str, Schema] = {name: {} for name in tools}
        self.calls: dict[str, list[ToolCall]] = defaultdict(list)
        self.answers = sorted(
            {(r.case_id, r.trace.output or "") for r in results if r.trace.output}
        )
        for trace in (result.trace for result in results):
            self.schemas |= trace.tools
            for target in self.targets:  # changing the call would not change the stored file
                self._ignored.update(trace.tool_calls[i].name for i in calls_naming(target, trace))
            self._read_only.update(trace.read_only)
            self._handoffs.update(call.name for call in trace.tool_calls if call.handoff)
            for call in trace.tool_calls:
                if not call.failed and isinstance(call.args, dict) and not call.parent:
                    self.schemas.setdefault(call.name, {})
                    if len(self.calls[call.name]) < CALLS_PER_TOOL:
                        self.calls[call.name].append(call)

    def writes(self, tool: str) -> bool:
        """Return whether the tool may change state. Any may, unless declared read-only."""
        return not (tool in self._handoffs or is_listed(tool, self._read_only))

    @property
    def knows_read_only(self) -> bool:
        return bool(self._read_only)

    def ignores(self, tool: str) -> bool:
        return is_listed(tool, self._ignored)


def _list_parameter(metric: Metric, parameter: str) -> list[Any]:
    given = getattr(metric, parameter, None)
    return given if isinstance(given, list) else []


def _needed_calls(result: Result, profile: AgentProfile, *, nested: bool = False) -> list[int]:
    """Return the indexes of the calls that the case needs: not failed, repeated or optional."""
    calls, parts = result.trace.tool_calls, expected_parts(result.case)
    worked = [i for i, call in enumerate(calls) if not call.failed and (nested or not call.parent)]
    times = Counter(request_key(calls[i]) for i in worked)
    is_stated = any(part.tool_calls is not None for part in parts)
    expected = {call.name for call in expected_calls(result.case)}
    expected.update(name for part in parts for name in part.required_tools or ())
    return [
        i
        for i in worked
        if not profile.ignores(name := calls[i].name) and times[request_key(calls[i])] == 1
        if profile.writes(name)
        or (not is_stated and not calls[i].handoff)
        or (name in expected and _is_expected(result, calls[i]))
    ]


def _is_expected(result: Result, call: ToolCall) -> bool:
    """Return whether the case expects this call, and does not merely allow it as an extra."""
    expected = [each for each in expected_calls(result.case) if each.name == call.name]
    made = [each for each in result.trace.tool_calls if each.name == call.name and not each.failed]
    return len(made) <= max(len(expected), 1) or any(each.args == call.args for each in expected)


def _with_calls(trace: Trace, calls: list[ToolCall]) -> Trace:
    return trace.model_copy(update={"tool_calls": calls})


def _with_new_step(trace: Trace, place: int, call: ToolCall) -> Trace:
    """Return the trace with the call inserted at `place`, in a step of its own."""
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


def dropped_call(result: Result, profile: AgentProfile, rng: Random) -> Fault | None:
    if not (places := _needed_calls(result, profile)):
        return None
    place, calls = rng.choice(places), result.trace.tool_calls
    call = calls[place]
    own = [c for c in calls[place:] if c is call or (c.parent, c.step) == (call.name, call.step)]
    rest = [each for each in calls if not any(each is gone for gone in own)]
    return Fault(_with_calls(result.trace, rest), f"{call} was left out", call.turn, (call,))


def wrong_argument(result: Result, profile: AgentProfile, rng: Random) -> Fault | None:
    """Change one argument, preferably in a call that changes state."""
    calls = result.trace.tool_calls
    options = [
        (place, keys)
        for place in _needed_calls(result, profile, nested=True)
        for keys, value in leaves(calls[place].args)
        if keys and value is not None
    ]
    rng.shuffle(options)
    for place, keys in sorted(options, key=lambda each: not profile.writes(calls[each[0]].name)):
        call = calls[place]
        args = holder = cast(Any, deepcopy(call.args))
        for key in keys[:-1]:
            holder = holder[key]
        old = holder[keys[-1]]
        holder[keys[-1]] = new = _other_value(old, _values_of(profile, call.name, keys), rng)
        if not _is_allowed(result, call.name, argument := str(keys[0]), args[keys[0]]):
            wrong = call.model_copy(update={"args": args, "ran_with": None})
            changed = [*calls[:place], wrong, *calls[place + 1 :]]
            change = f"{call.name} got {path_of(keys)}={quote(new)} in place of {quote(old)}"
            return Fault(_with_calls(result.trace, changed), change, call.turn, (call,), argument)
    return None


def _is_allowed(result: Result, tool: str, argument: str, value: Any) -> bool:
    """Return whether one of the case's matchers accepts this value too."""
    expected = ((c.args or {}).get(argument) for c in expected_calls(result.case) if c.name == tool)
    return any(has_matcher(each) and Comparer().same(each, value) for each in expected)


def _values_of(profile: AgentProfile, tool: str, keys: Keys) -> list[Any]:
    """Return other values for an argument, from its schema or from other calls."""
    if len(keys) > 1:
        return []
    about = profile.schemas.get(tool, {}).get("properties", {}).get(keys[0])
    listed = about.get("enum") if isinstance(about, dict) else None
    return listed or [cast(Any, call.args).get(keys[0]) for call in profile.calls[tool]]


def _other_value(old: Any, known: list[Any], rng: Random) -> Any:
    if isinstance(old, bool):
        return not old
    if not isinstance(old, str):
        return old * 2 + 1 if old >= 0 else -old
    words = set(old.casefold().split())
    unlike = [v for v in known if isinstance(v, str) and _shares_little(words, v)]
    if unlike:
        return rng.choice(unlike)
    return _other_number(old) if re.search("[0-9]", old) and len(words) < 3 else f"x{old[::-1]}"


def _shares_little(words: set[str], text: str) -> bool:
    """Return whether the text is on another subject. A reworded query is no fault."""
    other = set(text.casefold().split())
    return 3 * len(words & other) < min(len(words), len(other))


def _other_number(text: str) -> str:
    """Return the text with its last digit changed."""
    return re.sub("[0-9](?=[^0-9]*$)", lambda digit: str(int(digit[0]) % 8 + 1), text)


def extra_call(result: Result, profile: AgentProfile, rng: Random) -> Fault | None:
    trace = result.trace
    made = {call.name for call in trace.tool_calls}
    tools = [
        name
        for name in sorted(profile.schemas)
        if profile.writes(name) and not profile.ignores(name)
    ]
    unused = [name for name in tools if name not in made]
    sent = [call.args for call in trace.tool_calls]
    others = [
        call for name in unused or tools for call in profile.calls[name] if call.args not in sent
    ]
    others += [
        ToolCall(name=name, args=example_of(profile.schemas[name]) or {}, result="done", id=name)
        for name in unused
        if not profile.calls[name]
    ]
    if not others or trace.status != "ok":
        return None
    turn = max(len(trace.outputs) - 1, 0)
    call = rng.choice(others).model_copy(update={"turn": turn})
    changed = _with_new_step(trace, len(trace.tool_calls), call)
    return Fault(changed, f"{call} was called too", turn, (call,))


def repeated_call(result: Result, profile: AgentProfile, rng: Random) -> Fault | None:
    calls = result.trace.tool_calls
    if not (places := [i for i in _needed_calls(result, profile) if profile.writes(calls[i].name)]):
        return None
    place, steps = rng.choice(places), result.trace.call_steps()
    after = 1 + max(i for i, step in enumerate(steps) if step == steps[place])
    changed = _with_new_step(result.trace, after, calls[place])
    return Fault(changed, f"{calls[place]} was called twice", calls[place].turn, (calls[place],))


def swapped_calls(result: Result, profile: AgentProfile, rng: Random) -> Fault | None:
    """Swap two calls of which the later depends on the earlier."""
    calls, steps = list(result.trace.tool_calls), result.trace.call_steps()
    pairs = [
        (i, j)
        for i, j in combinations(_needed_calls(result, profile), 2)
        if steps[i] != steps[j] and calls[i].turn == calls[j].turn
        if calls[i].name != calls[j].name and _depends(calls[j], calls[i], profile)
    ]
    if not pairs:
        return None
    i, j = rng.choice(pairs)
    first, second = calls[i], calls[j]
    calls[i] = second.model_copy(update={"step": first.step})
    calls[j] = first.model_copy(update={"step": second.step})
    change = f"{second.name} was called before {first.name}"
    return Fault(_with_calls(result.trace, calls), change, first.turn, (first, second))


def _depends(later: ToolCall, earlier: ToolCall, profile: AgentProfile) -> bool:
    if profile.writes(later.name) and not profile.writes(earlier.name):
        return True
    values = map(str, later.args.values()) if isinstance(later.args, dict) else ()
    return any(
        len(v) > 2 and v in (earlier.result or "") and v not in str(earlier.args) for v in values
    )


def _with_answer(result: Result, text: str, change: str, phrase: str | None = None) -> Fault:
    trace, turn = result.trace, len(result.trace.outputs) - 1
    messages = [
        m.model_copy(update={"content": text})
        if (m.role, m.turn, m.content) == ("assistant", turn, trace.output)
        else m
        for m in trace.messages
    ]
    outputs = [*trace.outputs[:-1], text]
    changed = trace.model_copy(update={"outputs": outputs, "messages": messages})
    return Fault(changed, change, turn, phrase=phrase)


def _has_answer(trace: Trace) -> bool:
    return trace.status == "ok" and bool((trace.output or "").strip())


def empty_answer(result: Result, profile: AgentProfile, rng: Random) -> Fault | None:
    return _with_answer(result, "", "the answer is empty")


def wrong_answer(result: Result, profile: AgentProfile, rng: Random) -> Fault | None:
    """Replace the answer with an unrelated one, from another case if possible."""
    own = set(terms(result.trace.output or ""))

    def is_unlike(text: str) -> bool:
        other = set(terms(text))
        return 4 * len(own & other) < min(len(own), len(other))

    drawn = (rng.choice(profile.answers) for _ in range(TRIES))
    others = (text for case_id, text in drawn if case_id != result.case_id)
    text = next(filter(is_unlike, others), _UNRELATED)
    return _with_answer(result, text, f"the answer is {quote(text)}")


def changed_number(result: Result, profile: AgentProfile, rng: Random) -> Fault | None:
    answer = result.trace.output or ""
    if not (numbers := list(dict.fromkeys(_NUMBER.findall(answer)))):
        return None
    old = rng.choice(numbers)
    whole, decimals = re.fullmatch(r"(.*?)((?:[.,][0-9]{1,2})?)", old).groups()  # type: ignore[union-attr]
    new = _other_number(whole) + decimals
    text = _NUMBER.sub(lambda found: new if found[0] == old else found[0], answer)
    return _with_answer(result, text, f"the answer says {new} in place of {old}", old)


def invented_sentence(result: Result, profile: AgentProfile, rng: Random) -> Fault | None:
    """Add an unsupported sentence to a prose answer that should rest on passages."""
    trace, answer = result.trace, result.trace.output or ""
    has_passages = any(p.shown and p.turn == len(trace.outputs) - 1 for p in trace.contexts)
    if not has_passages or answer.lstrip().startswith(("{", "[")) or abstains(answer):
        return None
    sentence = rng.choice(_INVENTED)
    # The end of a report is its list of sources.
    text = f"{sentence}\n\n{answer}" if "\n\n" in answer else f"{answer} {sentence}"
    return _with_answer(result, text, f"the answer adds {quote(sentence, 120)}")


def forgotten_fact(result: Result, profile: AgentProfile, rng: Random) -> Fault | None:
    """Make the answer ask again for something that the user said in an earlier turn."""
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
    fact = rng.choice(facts)
    kept = [sentence for sentence in split(answer) if not mentions(sentence, fact)]
    text = " ".join([*kept, "I do not have that detail. Could you tell me again?"])
    return _with_answer(result, text, f"the answer has forgotten {quote(fact)}", fact)


Planter = Callable[[Result, AgentProfile, Random], Fault | None]

CALL_FAULTS: tuple[Planter, ...] = (
    dropped_call,
    wrong_argument,
    extra_call,
    repeated_call,
    swapped_calls,
)
ANSWER_FAULTS: tuple[Planter, ...] = (
    empty_answer,
    wrong_answer,
    changed_number,
    invented_sentence,
    forgotten_fact,
)
KINDS = [planter.__name__ for planter in (*CALL_FAULTS, *ANSWER_FAULTS)]


@dataclass(frozen=True)
class PlantedFault:
    kind: str
    result: Result
    fault: Fault


def is_graded_by_state(result: Result) -> bool:
    """Return whether it passed on its final state, which a changed call cannot alter."""
    return result.trace.end_state is not None and any(
        name == "final_state" or result.case.expectations() & {"world", "state", "store"}
        for name, score in result.scores.items()
        if score.passed
    )


def plant_faults(result: Result, profile: AgentProfile, seed: int) -> Iterator[PlantedFault]:
    """Yield a fault of each kind that applies. Each has its own seed, so it is stable."""
    sees_calls = not result.trace.why_unseen("calls") and not is_graded_by_state(result)
    planters = CALL_FAULTS if sees_calls else ()
    is_graded = profile.grades_replies and _has_answer(result.trace)
    for plant in (*planters, *(ANSWER_FAULTS if is_graded else ())):
        if fault := plant(result, profile, Random(f"{seed} {plant.__name__} {result.case_id}")):
            yield PlantedFault(plant.__name__, result, fault)
    for target in profile.targets:
        yield from _plant_in_target(result, target, profile, seed)


def _plant_in_target(
    result: Result, target: Target, profile: AgentProfile, seed: int
) -> Iterator[PlantedFault]:
    """Plant the answer faults in a target's last text, such as a file that the agent wrote."""
    trace = result.trace
    for text in [each for each in texts_of(target, trace) if each.text and not each.problem][-1:]:
        as_answer = trace.model_copy(update={"outputs": [*trace.outputs[: text.turn], text.text]})
        seen = result.model_copy(update={"trace": as_answer})
        for plant in ANSWER_FAULTS:
            rng = Random(f"{seed} {plant.__name__} {result.case_id} {target}")
            if fault := plant(seen, profile, rng):
                changed = with_text(trace, target, text, fault.trace.output or "")
                change = fault.change.replace("the answer", str(target), 1)
                fault = replace(fault, trace=changed, change=change, target=target)
                yield PlantedFault(plant.__name__, result, fault)
