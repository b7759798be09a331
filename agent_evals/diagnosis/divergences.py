"""Line up a failed trace with one that passed, as the edits that lead from one to the other."""

from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from agent_evals.core.trace import Edit, Trace
from agent_evals.core.values import digest
from agent_evals.diagnosis.record import Moment, Record
from agent_evals.diagnosis.references import pair_calls
from agent_evals.traces.replies import RecordedReply, recorded_replies


class Divergence(NamedTuple):
    """A step of the passing trace that the failed one does not have.

    Attributes:
        at: When it was taken in the passing trace.
        keep: The edit that holds a fork of the passing trace to this step.
        fix: The edit that gives it to the failed trace, if that has a place for it.
    """

    at: Moment
    keep: Edit
    fix: Edit | None


def divergences(failed: Trace, passed: Trace) -> list[Divergence]:
    """Return where two traces of a case differ, in the order of the one that passed."""
    ours, theirs = Record(failed), Record(passed)
    found = [*_of_replies(failed, passed), *_of_results(ours, theirs), *_of_passages(ours, theirs)]
    return sorted(found, key=lambda each: each.at)


def _of_replies(failed: Trace, passed: Trace) -> Iterator[Divergence]:
    ours = _by_speaker(failed)
    for speaker, theirs in _by_speaker(passed).items():
        for right, wrong in _pairs(ours[speaker], theirs):
            fix = Edit(step=wrong.step, replies=[right.shown()]) if wrong else None
            yield Divergence(Moment(right.step), Edit(step=right.step), fix)


def _by_speaker(trace: Trace) -> dict[tuple[int, str], list[RecordedReply]]:
    grouped = defaultdict(list)
    for reply in recorded_replies(trace):
        grouped[reply.turn, reply.address].append(reply)
    return grouped


def _pairs(
    ours: list[RecordedReply], theirs: list[RecordedReply]
) -> Iterator[tuple[RecordedReply, RecordedReply | None]]:
    """Yield each of their replies that differs, with the one of ours that stands in its place."""
    keys = ([_decision(reply) for reply in side] for side in (ours, theirs))
    matcher = SequenceMatcher(None, next(keys), next(keys), autojunk=False)
    for change, start, end, their_start, their_end in matcher.get_opcodes():
        if change == "equal":
            continue
        # Where only one side has replies, they stand in place of the other side's next.
        block = ours[start : max(end, start + 1)]
        for offset, right in enumerate(theirs[their_start : max(their_end, their_start + 1)]):
            in_line = block[min(offset, len(block) - 1) :]
            alike = (each for each in (*in_line, *block) if _tools(each) == _tools(right))
            is_changed = change == "replace" and right.calls
            yield right, next(alike, in_line[0]) if is_changed else next(iter(in_line), None)


def _decision(reply: RecordedReply) -> str:
    """Return what a reply did. The words beside a call are left out."""
    return digest([[call.name, call.args] for call in reply.calls] or reply.text)


def _tools(reply: RecordedReply) -> set[str]:
    return {call.name for call in reply.calls}


def _of_results(ours: Record, theirs: Record) -> Iterator[Divergence]:
    for mine, other in pair_calls(ours.calls, theirs.calls).items():
        wrong, right = ours.calls[mine], theirs.calls[other]
        is_own = not (theirs.delegates(other) or other in theirs.searches or right.failed)
        if is_own and wrong.args == right.args and wrong.result != right.result:
            keep, fix = (Edit(call=index, result=right.result) for index in (other, mine))
            yield Divergence(theirs.returned_at(other), keep, fix)


def _of_passages(ours: Record, theirs: Record) -> Iterator[Divergence]:
    for turn in theirs.trace.searched:
        wrong, right = ([p for p in r.trace.contexts if p.turn == turn] for r in (ours, theirs))
        texts = [passage.text for passage in right]
        if right and texts != [passage.text for passage in wrong]:
            search = theirs.search_of(right[0])
            at = theirs.retrieved_at(turn, right[0].node)
            edit = Edit(turn=turn, passages=texts)
            fix = edit if turn in ours.trace.searched else None
            yield Divergence(at if search is None else theirs.returned_at(search), edit, fix)
