"""One trial as a page shows it: whole, and turn by turn."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from agent_evals.analysis.blame import blamed_node, causes
from agent_evals.analysis.paths import edges_taken
from agent_evals.analysis.spending import spent
from agent_evals.core.case import Case, Expected
from agent_evals.core.diagram import Diagram
from agent_evals.core.gaps import ANSWER_ONLY
from agent_evals.core.score import Evidence, Result
from agent_evals.core.trace import Message, Trace
from agent_evals.core.values import compact, quote
from agent_evals.reports.calls import Mark, expected_call, made_call
from agent_evals.reports.scenes import (
    call_marks,
    pause_text,
    speaker_of,
    surroundings,
    why_it_ended,
)
from agent_evals.reports.steps import events, label_of

Shown = dict[str, Any]

UNSEARCHED = (
    "who",
    "status",
    "verdict",
    "outcome",
    "label",
    "marks",
    "edges",
)  # the page's own words


def trial_view(result: Result, diagram: Diagram | None) -> Shown:
    case, trace = result.case, result.trace
    missed = (score for score in result.scores.values() if score.passed is False)
    faults = [item for score in missed for item in score.evidence]
    listed = (score.details.get("sentences") for score in result.scores.values())
    sentences = next((found for found in listed if _are_sentences(found)), None)
    return {
        "trial": result.trial,
        "verdict": result.verdict,
        "why": [f"{source}:" for source, _ in causes(result)],  # so that a search finds its row
        "spent": spent(result),
        "causes": [{"label": a, "text": b} for a, b in causes(result) if a not in result.scores],
        "scores": [
            {"label": name, "outcome": label_of(s), "value": s.value, "text": s.reason}
            for name, s in result.scores.items()
        ],
        "given": list(given_to(case)),
        "prompts": prompts_of(trace),
        "turns": turns_of(case, trace, faults, sentences or []),
        "expected": expectations(case.expected, faults),
        "changes": list(map(str, trace.changes)),
        "path": trace.nodes,
        "edges": edges_taken(trace, diagram),
        "blamed": blamed_node(result),
        "traceback": trace.traceback,
        "warnings": [
            *(gap.reason for gap in trace.gaps if gap.reason != ANSWER_ONLY),
            *trace.warnings,
        ],
        "notes": list(_notes(trace)),
    }


def _are_sentences(found: Any) -> bool:
    """A user's metric may keep anything under that name."""
    keys = {"turn", "text", "supported", "passage"}
    return isinstance(found, list) and all(isinstance(s, dict) and s.keys() >= keys for s in found)


def _notes(trace: Trace) -> Iterator[str]:
    if reason := why_it_ended(trace):
        yield f"Ended: {reason}."
    if trace.next_nodes is not None:
        yield f"Goes to: {', '.join(trace.next_nodes) or 'the end'}"
    yield from (f"{label}: {text}" for label, text in surroundings(trace))


def prompts_of(trace: Trace) -> list[str]:
    return [message.content for message in trace.messages if message.role == "system"]


def given_to(case: Case) -> Iterator[Shown]:
    names = {"context", "config", "user", "given", "mocks", "notes"}
    for name, value in case.model_dump(include=names, exclude_defaults=True).items():
        yield {"label": name, "text": compact(value)}


def expectations(expected: Expected, faults: Sequence[Evidence]) -> Shown:
    stated = expected.model_dump(exclude_defaults=True, exclude={"tool_calls"})
    calls = expected.tool_calls
    return {
        "calls": calls and [expected_call(call, place, faults) for place, call in enumerate(calls)],
        "others": [
            {"label": name, "text": value if isinstance(value, str) else quote(value, 10**9)}
            for name, value in stated.items()
        ],
    }


def turns_of(
    case: Case, trace: Trace, faults: Sequence[Evidence] = (), sentences: Sequence[Shown] = ()
) -> list[Shown]:
    written = case.turns or []
    reached = [each.turn + 1 for part in (trace.messages, trace.tool_calls) for each in part]
    turns: list[Shown] = [
        {"steps": [], "passages": [], "expected": None}
        for _ in range(max(len(written), len(trace.outputs), 1, *reached))
    ]
    for turn, step in steps_in(trace, faults):
        turns[turn]["steps"].append(step)
    for number, passage in enumerate(trace.contexts, 1):
        shown = {"number": number, **passage.model_dump(include={"text", "shown", "source"})}
        turns[min(passage.turn, len(turns) - 1)]["passages"].append(shown)
    for number, due in enumerate(written):
        if due.expected:
            own = [item for item in faults if item.turn == number]
            turns[number]["expected"] = expectations(due.expected, own)
    for number, each in enumerate(turns):
        _mark_sentences(each["steps"], [s for s in sentences if s["turn"] == number])
    return turns


def steps_in(trace: Trace, faults: Sequence[Evidence] = ()) -> Iterator[tuple[int, Shown]]:
    """Each with its turn. A pause stands after the last call of its turn, before the answer."""
    last_calls = {call.turn: index for index, call in enumerate(trace.tool_calls)}
    for event in events(trace):
        if isinstance(event, Message):
            if event.content and event.role != "system":
                yield event.turn, {"who": speaker_of(event), "text": event.content}
            turn, may_pause = event.turn, event.role == "user" and event.turn not in last_calls
        else:
            turn = trace.tool_calls[event].turn
            yield turn, _call_step(trace, event, [item for item in faults if item.call == event])
            may_pause = last_calls[turn] == event
        for pause in trace.interrupts if may_pause else ():
            if pause.turn == turn:
                yield turn, {"who": "pause", "text": pause_text(pause, 1)}
    said = {(m.turn, m.content) for m in trace.messages if m.role == "assistant" and not m.internal}
    for turn, output in enumerate(trace.outputs):
        if output and (turn, output) not in said:
            yield turn, {"who": "agent", "text": output}


def _call_step(trace: Trace, index: int, faults: Sequence[Evidence]) -> Shown:
    call = trace.tool_calls[index]
    edited = [] if call.ran_with is None else [f"ran with {compact(call.ran_with)}"]
    return {
        "who": f"call {index + 1}",
        "tool": call.name,
        "call": made_call(call.name, call.args, faults),
        "status": call.status,
        "notes": [*call_marks(call), *edited],
        "text": call.result or "",
        "faults": list(dict.fromkeys(item.text for item in faults)),
    }


def _mark_sentences(steps: list[Shown], sentences: Sequence[Shown]) -> None:
    """An unsupported sentence that is not in the answer to the letter is listed below it."""
    answer = next((step for step in reversed(steps) if step["who"] == "agent"), None)
    if answer is None:
        return
    done = 0
    for sentence in sentences:
        start, passage = answer["text"].find(sentence["text"], done), sentence["passage"]
        if start >= 0:
            done = start + len(sentence["text"])
            title = "supported" if passage is None else f"supported by passage {passage + 1}"
            is_wrong = not sentence["supported"]
            mark = Mark(start, done, is_wrong, "not supported" if is_wrong else title)
            answer.setdefault("marks", []).append(mark)
        elif not sentence["supported"]:
            answer.setdefault("faults", []).append(f"not supported: {sentence['text']}")


def texts_in(shown: Any) -> Iterator[str]:
    """The user's texts in what is shown. assets/source.js does the same in a report's file."""
    if isinstance(shown, str):
        yield shown
    elif isinstance(shown, dict):
        yield from texts_in([value for key, value in shown.items() if key not in UNSEARCHED])
    elif isinstance(shown, list | tuple):
        yield from (text for item in shown for text in texts_in(item))


def has_word(text: str, word: str) -> bool:
    """One or two letters or digits have to stand alone, or they would be found everywhere."""
    if re.fullmatch("[a-z0-9]{1,2}", word):
        return bool(re.search(f"(?<![a-z0-9]){word}(?![a-z0-9])", text))
    return word in text
