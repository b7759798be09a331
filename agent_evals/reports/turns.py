"""Lay a trial out for a page: each turn's steps in order, with the step at fault marked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from agent_evals.core.case import Case
from agent_evals.core.changes import Change
from agent_evals.core.score import Evidence
from agent_evals.core.trace import Message, Trace
from agent_evals.diagnosis.findings import Suspect
from agent_evals.diagnosis.record import Record
from agent_evals.reports.trials import JsonObject, Mark, Step, expectations, steps_of, with_question

RETRIEVED, CHANGED = "retrieved", "changed"  # the `who` of a search's passages, and of a change


def turns_of(
    case: Case,
    trace: Trace,
    faults: Sequence[Evidence] = (),
    sentences: Sequence[JsonObject] = (),
    suspects: Sequence[Suspect] = (),
) -> list[JsonObject]:
    """Return the steps and expectations of each turn.

    Passages and changes to the world are steps too, each after the step that led to it.
    """
    record, written = Record(trace), case.turns or []
    steps = list(steps_of(with_question(case, trace), faults))
    following = defaultdict(list)
    for place, step in (*_searches(record, steps), *_changes(trace, steps, faults)):
        following[place].append(step)
    steps = following[-1] + [s for i, step in enumerate(steps) for s in (step, *following[i])]
    _mark_suspects(record, steps, suspects)

    size = max(len(written), len(trace.outputs), 1, *(step.turn + 1 for step in steps))
    turns: list[JsonObject] = [{"steps": [], "expected": None} for _ in range(size)]
    for step in steps:
        turns[step.turn]["steps"].append(step.shown)
    for number, due in enumerate(written):
        if due.expected:
            own = [item for item in faults if item.turn == number]
            turns[number]["expected"] = expectations(due.expected, own)
    for number, each in enumerate(turns):
        _mark_sentences(each["steps"], [s for s in sentences if s["turn"] == number])
    return turns


def _places_of_calls(steps: Sequence[Step]) -> dict[int | None, int]:
    return {step.source: i for i, step in enumerate(steps) if isinstance(step.source, int)}


def _number(record: Record, step: Step) -> int | None:
    """Return the trace's own number for a step. What the user said has none."""
    if isinstance(step.source, Message):
        return step.source.step if step.source.role == "assistant" else None
    return None if step.source is None else record.step_of(step.source)


def _searches(record: Record, steps: Sequence[Step]) -> Iterator[tuple[int, Step]]:
    """Yield a step for the passages of each search, with the place of the step that it follows."""
    trace, calls = record.trace, _places_of_calls(steps)

    def place_of(turn: int, node: str | None) -> int:
        last, place = record.retrieved_at(turn, node).step, -1
        for i, step in enumerate(steps):
            number = _number(record, step)
            is_earlier = step.shown["who"].endswith("user") if number is None else number <= last
            if step.turn == turn and is_earlier:
                place = i
        return place

    found: dict[tuple[int, int], list[JsonObject]] = defaultdict(list)
    for number, passage in enumerate(trace.contexts, 1):
        call = record.search_of(passage)
        place = calls[call] if call in calls else place_of(passage.turn, passage.node)
        shown = passage.model_dump(include={"text", "shown", "source"})
        found[passage.turn, place].append({"number": number, **shown})
    for (turn, place), passages in found.items():
        yield place, Step(turn, {"who": RETRIEVED, "text": "", "passages": passages})
    for turn in sorted(set(trace.searched) - {turn for turn, _ in found}):
        made = [place for place in calls.values() if steps[place].turn == turn]
        place = max(made, default=place_of(turn, None))
        yield place, Step(turn, {"who": RETRIEVED, "text": "The search found nothing."})


def _changes(
    trace: Trace, steps: Sequence[Step], faults: Sequence[Evidence]
) -> Iterator[tuple[int, Step]]:
    """Yield a step for each change to the world. One whose call is not known comes last."""
    calls, last_turn = _places_of_calls(steps), max((step.turn for step in steps), default=0)
    for change in trace.changes:
        wrong = list(dict.fromkeys(item.text for item in faults if _is_about(item, change)))
        place = calls.get(change.call, len(steps) - 1)
        turn = steps[place].turn if change.call in calls else last_turn
        yield place, Step(turn, {"who": CHANGED, "text": str(change), "faults": wrong})
        if change.call in calls:  # say it once, beside the change
            call = steps[place].shown
            call["faults"] = [text for text in call["faults"] if text not in wrong]


def _is_about(item: Evidence, change: Change) -> bool:
    """Return whether the evidence names the changed value, a part of it, or what holds it."""
    if not (path := str(getattr(item, "path", ""))).startswith("world."):
        return False
    short, long = sorted((path.removeprefix("world."), change.path), key=len)
    return long == short or long.startswith((f"{short}.", f"{short}["))


def right_calls(suspects: Sequence[Suspect]) -> set[int | None]:
    """Return the indexes of the calls that were right, although their tool was not."""
    of_tools = {each.call for each in suspects if each.kind in ("tool", "retrieval")}
    return of_tools - {None, *(each.call for each in suspects if each.kind == "decision")}


def _mark_suspects(record: Record, steps: Sequence[Step], suspects: Sequence[Suspect]) -> None:
    """Mark the likeliest step, and each call that was right although its tool was not."""
    calls = _places_of_calls(steps)
    for call in right_calls(suspects) & calls.keys():
        steps[calls[call]].shown["is_right"] = True
    if suspects and (step := _step_of(suspects[0], record, steps)):
        step.shown["suspect"] = suspects[0].kind


def _step_of(suspect: Suspect, record: Record, steps: Sequence[Step]) -> Step | None:
    if suspect.kind == "unknown":
        return None
    if suspect.call is not None:
        found = [step for step in steps if step.source == suspect.call]
    elif suspect.kind in ("retrieval", "user"):
        who = RETRIEVED if suspect.kind == "retrieval" else "simulated user"
        found = [s for s in reversed(steps) if (s.turn, s.shown["who"]) == (suspect.turn, who)]
    else:
        found = [
            s for s in steps if suspect.step is not None and _number(record, s) == suspect.step
        ]
    return found[0] if found else None


def _mark_sentences(steps: list[JsonObject], sentences: Sequence[JsonObject]) -> None:
    """Mark the answer's sentences. List an unsupported one that is not found verbatim."""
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
