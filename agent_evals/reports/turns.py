"""Lay a trial out for a page: each turn's steps in order, with the step at fault marked."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from agent_evals.analysis.tally import MetricInfo
from agent_evals.core.case import Case
from agent_evals.core.changes import Change
from agent_evals.core.members import TOP, Member
from agent_evals.core.score import Evidence, Score
from agent_evals.core.targets import Target
from agent_evals.core.trace import Message, Trace
from agent_evals.diagnosis.findings import Suspect
from agent_evals.diagnosis.record import Record
from agent_evals.metrics.targets import texts_of
from agent_evals.reports.markdown_tree import blocks_of
from agent_evals.reports.remarks import DOCUMENT, add_remarks
from agent_evals.reports.trials import (
    JsonObject,
    Step,
    expectations,
    steps_of,
    with_files,
    with_question,
)

RETRIEVED, CHANGED = "retrieved", "changed"  # the `who` of a search's passages, and of a change


def faults_of(scores: Collection[Score]) -> list[Evidence]:
    return [item for score in scores if score.passed is False for item in score.evidence]


def targets_in(metrics: Mapping[str, MetricInfo]) -> list[Target]:
    """Return the targets of a stored run's metrics."""
    found = []
    for info in metrics.values():
        with suppress(ValueError):  # no target, or a custom metric's unrelated `target` parameter
            found.append(Target.model_validate(info.parameters.get("target")))
    return list(dict.fromkeys(found))


def turns_of(
    case: Case,
    trace: Trace,
    scores: Collection[Score] = (),
    suspects: Sequence[Suspect] = (),
    targets: Sequence[Target] = (),
    *,
    with_lessons: bool = False,
) -> list[JsonObject]:
    """Return the steps and expectations of each turn.

    Passages, changes to the world and the texts of targets are steps too, each after the step
    that led to it.
    """
    record, case_turns, faults = Record(trace), case.turns or [], faults_of(scores)
    # When the agent misreports what a call did, the reply is at fault and not the call.
    call_faults = [item for item in faults if not hasattr(item, "false_report")]
    steps = list(steps_of(with_question(case, trace), call_faults))
    for step in steps if trace.members else ():
        _add_member(step, trace)
    following = defaultdict(list)
    for place, step in (
        *_search_steps(record, steps),
        *_change_steps(trace, steps, faults),
        *_document_steps(trace, steps, targets),
    ):
        following[place].append(step)
    steps = following[-1] + [s for i, step in enumerate(steps) for s in (step, *following[i])]
    _mark_suspects(record, steps, suspects)
    add_remarks(trace, steps, scores)
    for step in steps:
        if _may_be_markdown(step.shown) and (blocks := blocks_of(step.shown["text"])):
            step.shown["blocks"] = blocks
    if with_lessons:
        _add_lessons(record, steps)

    size = max(len(case_turns), len(trace.outputs), 1, *(step.turn + 1 for step in steps))
    turns: list[JsonObject] = [{"steps": [], "expected": None} for _ in range(size)]
    for step in steps:
        turns[step.turn]["steps"].append(step.shown)
    for number, turn in enumerate(case_turns):
        if turn.expected:
            turn_faults = [item for item in faults if item.turn == number]
            turns[number]["expected"] = expectations(turn.expected, turn_faults)
    return turns


def _add_member(step: Step, trace: Trace) -> None:
    source = trace.tool_calls[step.source] if isinstance(step.source, int) else step.source
    if source and source.member:
        step.shown["member"] = source.member
        step.shown.setdefault("notes", [f"by {source.agent}"])


def _step_after(step: Step, shown: JsonObject) -> Step:
    """Return a step of the same turn and member as another."""
    member = step.shown.get("member")
    return Step(step.turn, shown | {"member": member} if member else shown)


def _document_steps(
    trace: Trace, steps: Sequence[Step], targets: Sequence[Target]
) -> Iterator[tuple[int, Step]]:
    """Yield a step for each text that a metric reads in place of the answer."""
    calls = _call_positions(steps)
    sent = (text for target in targets if target.tool for text in texts_of(target, trace))
    for document in (each for each in (*sent, *trace.targets) if each.text):
        shown = {"who": DOCUMENT, "name": document.target, **with_files(document.text or "")}
        shown["notes"] = [document.problem] if document.problem else []
        if document.call is None:
            yield len(steps) - 1, Step(document.turn, shown)
        else:
            place = calls[document.call]
            yield place, _step_after(steps[place], shown | {"of_call": document.call})


def _may_be_markdown(step: JsonObject) -> bool:
    name = step.get("name", "")
    is_file = not name.startswith("state.") and "of_call" not in step
    is_code = is_file and PurePosixPath(name).suffix.lower() not in ("", ".md", ".markdown", ".txt")
    return step["who"] in ("agent", DOCUMENT) and not is_code


def _call_positions(steps: Sequence[Step]) -> dict[int | None, int]:
    return {step.source: i for i, step in enumerate(steps) if isinstance(step.source, int)}


def _step_number(record: Record, step: Step) -> int | None:
    """Return the step's number in the trace. A user's message has none."""
    if isinstance(step.source, Message):
        return step.source.step if step.source.role == "assistant" else None
    return None if step.source is None else record.step_of(step.source)


def _add_lessons(record: Record, steps: Sequence[Step]) -> None:
    """Give the first step of each model reply the ids of the lessons that were in its prompt."""
    given = {reply.step: reply.lessons for reply in record.trace.messages if reply.lessons}
    for step in steps:
        if lessons := given.pop(_step_number(record, step), None):
            step.shown["lessons"] = lessons


def _search_steps(record: Record, steps: Sequence[Step]) -> Iterator[tuple[int, Step]]:
    """Yield a step for the passages of each search, with the place of the step that it follows."""
    trace, calls = record.trace, _call_positions(steps)

    def place_of(turn: int, node: str | None) -> int:
        last, place = record.retrieved_at(turn, node).step, -1
        for i, step in enumerate(steps):
            number = _step_number(record, step)
            is_earlier = step.shown["who"].endswith("user") if number is None else number <= last
            if step.turn == turn and is_earlier:
                place = i
        return place

    found: dict[tuple[int, int, int | None], list[JsonObject]] = defaultdict(list)
    for number, passage in enumerate(trace.contexts, 1):
        call = record.search_of(passage)
        place = calls[call] if call in calls else place_of(passage.turn, passage.node)
        shown = passage.model_dump(include={"text", "shown", "source"})
        found[passage.turn, place, passage.member].append({"number": number, **shown})
    for (turn, place, member), passages in found.items():
        shown = {"who": RETRIEVED, "text": "", "passages": passages}
        yield place, Step(turn, shown | {"member": member} if member else shown)
    for turn in sorted(set(trace.searched) - {turn for turn, *_ in found}):
        made = [place for place in calls.values() if steps[place].turn == turn]
        place = max(made, default=place_of(turn, None))
        yield place, Step(turn, {"who": RETRIEVED, "text": "The search found nothing."})


def _change_steps(
    trace: Trace, steps: Sequence[Step], faults: Sequence[Evidence]
) -> Iterator[tuple[int, Step]]:
    """Yield a step for each change to the world. One whose call is not known comes last."""
    calls, last_turn = _call_positions(steps), max((step.turn for step in steps), default=0)
    for change in trace.changes:
        wrong = list(dict.fromkeys(item.text for item in faults if _is_about(item, change)))
        place = calls.get(change.call, len(steps) - 1)
        shown = {"who": CHANGED, "text": str(change), "faults": wrong}
        if change.call in calls:
            call = steps[place].shown  # show a fault once: beside the change, not the call
            call["faults"] = [text for text in call["faults"] if text not in wrong]
            yield place, _step_after(steps[place], shown)
        else:
            yield place, Step(last_turn, shown)


def _is_about(item: Evidence, change: Change) -> bool:
    """Return whether the evidence names the changed value, a part of it, or what holds it."""
    if not (path := str(getattr(item, "path", ""))).startswith("world."):
        return False
    short, long = sorted((path.removeprefix("world."), change.path), key=len)
    return long == short or long.startswith((f"{short}.", f"{short}["))


def right_calls(suspects: Sequence[Suspect]) -> set[int | None]:
    """Return the indexes of the calls that were right, although their tool was not."""
    tool_faults = {each.call for each in suspects if each.kind in ("tool", "retrieval")}
    return tool_faults - {None, *(each.call for each in suspects if each.kind == "decision")}


def _mark_suspects(record: Record, steps: Sequence[Step], suspects: Sequence[Suspect]) -> None:
    """Mark the likeliest step, and each call that was right although its tool was not."""
    calls = _call_positions(steps)
    for call in right_calls(suspects) & calls.keys():
        steps[calls[call]].shown["is_right"] = True
    if suspects and (step := _step_of(suspects[0], record, steps)):
        step.shown["suspect"] = suspects[0].kind


def _step_of(suspect: Suspect, record: Record, steps: Sequence[Step]) -> Step | None:
    if suspect.kind == "unknown":
        return None
    documents = [s for s in steps if suspect.target and s.shown.get("name") == suspect.target]
    if suspect.kind == "answer" and documents:
        at_step = (None, *record.calls_at.get(suspect.step or 0, ()))
        found = [step for step in documents if step.shown.get("of_call") in at_step]
    elif suspect.call is not None:
        found = [step for step in steps if step.source == suspect.call]
    elif suspect.kind in ("retrieval", "user"):
        who = RETRIEVED if suspect.kind == "retrieval" else "simulated user"
        found = [s for s in reversed(steps) if (s.turn, s.shown["who"]) == (suspect.turn, who)]
    else:
        found = [
            s for s in steps if suspect.step is not None and _step_number(record, s) == suspect.step
        ]
    return found[0] if found else None


def team_of(trace: Trace, suspect: Suspect | None = None) -> JsonObject | None:
    """Return the runs of a team's members, and the one at fault. None if there is no team."""
    if not trace.members[1:]:
        return None
    facts = {"id", "parent", "sender", "turn", "asked", "returned", "error"}
    figures = {"start", "end", "seconds", "steps", "cost"}
    members = [
        member.model_dump(include=facts | figures)
        | {
            "name": member.name or trace.top_name or TOP,
            "tokens": None if member.usage.unreported_calls else member.usage.total_tokens or 0,
            "is_parallel": member.parallel is not None,
        }
        for member in trace.members
    ]
    seconds = max(member.end or 0 for member in trace.members)
    return {"members": members, "seconds": seconds, "at_fault": _member_at_fault(trace, suspect)}


def _member_at_fault(trace: Trace, suspect: Suspect | None) -> int | None:
    """Return the id of the run that took the suspect's step. A member may run more than once."""
    if suspect is None or suspect.kind in ("unknown", "user"):
        return None
    runs = [member for member in trace.members if member.name == suspect.agent]
    taken = None if suspect.step is None else Record(trace).taken_at(suspect.step)
    taken = taken if suspect.call is None else trace.tool_calls[suspect.call]

    def fit(run: Member) -> tuple[object, ...]:
        crashed = suspect.kind == "crash" and run.error is not None
        return (
            crashed,
            taken is not None and (taken.member or 0) == run.id,
            run.turn == suspect.turn,
        )

    return max(runs, key=fit).id if runs else None
