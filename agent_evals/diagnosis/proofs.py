"""Prove which step made one trial fail: which forks to run, and what their outcomes show.

A step is proved if three forks that change it pass, and three controls that leave it all fail. If
the change makes no difference, and a fork passes with the chance `p`, that has the chance
`p³(1-p)³`, which is at most 1 in 64. One changed fork after the first may fail, and then four must
pass. Once any case of a diagnosis has turned out flaky, each proof needs more controls, and the
risk is under 1 in 300. A trial has at most two steps tested.
"""

from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from agent_evals.core.score import Result, case_verdict, failed_scores
from agent_evals.core.trace import Edit, ShownReply, Trace
from agent_evals.core.values import digest
from agent_evals.diagnosis.corrections import UnknownValue, call_for
from agent_evals.diagnosis.describe import suspect_at
from agent_evals.diagnosis.findings import Finding, Role, Suspect
from agent_evals.diagnosis.record import REQUEST, Moment, Record
from agent_evals.diagnosis.references import References, pair_calls, path_of
from agent_evals.diagnosis.suspects import examine
from agent_evals.diagnosis.symptoms import RunInfo, Symptom
from agent_evals.diagnosis.trial import Trial
from agent_evals.traces.replies import RecordedReply, recorded_replies

PAIRS = 3  # a proof needs this many changed forks, and as many controls
PROOF_SIZE = 2 * PAIRS
MORE_CONTROLS = 4  # for an agent that is known to vary


class ForkRequest(NamedTuple):
    role: Role
    record: Trace
    edits: list[Edit]


class Unproved(Exception):
    """The attempt ends without a proof. The message says why."""


class ProofAttempt:
    """An attempt to prove one step. `run` yields each fork that it needs, and is sent its result.

    Args:
        result: The failed trial.
        finding: Its diagnosis from the record.
        reference: A trial of the same case that passed.
        run_info: What the run declares of its metrics and tools.
        costs: The names of the checks of time, tokens and money, which a fork cannot measure.
        flaky_cases: The cases in which equal forks ended differently. All attempts share this set.
    """

    def __init__(
        self,
        result: Result,
        finding: Finding,
        reference: Result | None,
        run_info: RunInfo,
        costs: Collection[str],
        flaky_cases: set[str],
    ) -> None:
        self.result, self.finding, self.reference = result, finding, reference
        self.run_info, self.costs, self.flaky_cases = run_info, costs, flaky_cases

    def run(self) -> Generator[ForkRequest, Result, Suspect]:
        """Return the step that is proved, or raise Unproved."""
        if missed := _failures(self.result) & {*self.costs}:
            raise Unproved(f"it failed {min(missed)}, which a fork cannot measure")
        suspect = self.finding.suspects[0]
        calls = self.result.case.expected.tool_calls
        lack = "its expected calls do not lead to a pass" if calls else "it expects no call to try"
        why = f"no trial of it passed, and {lack}"
        if edit := _edit_for(suspect, self.result.trace):
            if (yield from self._passes("changed", self.result.trace, [edit])):
                yield from self._confirm(edit)
                return suspect
            why = "it still failed with the suspect step changed"
        reference = self.reference or (yield from self._force_expected_calls(edit))
        if not reference:
            raise Unproved(why)
        found = yield from self._bisect(reference.trace)
        if found is None or found == edit:
            raise Unproved(why if edit else "no single step of it sets it apart from a pass")
        if not (yield from self._passes("changed", self.result.trace, [found])):
            raise Unproved("no change to a single step made it pass")
        yield from self._confirm(found)
        return self._suspect_at(found, reference)

    def _confirm(self, edit: Edit) -> Generator[ForkRequest, Result, None]:
        """After one changed fork passed, run more forks and controls until chance is ruled out."""
        record, needed, passed, controls = self.result.trace, PAIRS, 1, 0
        while controls < needed + MORE_CONTROLS * bool(self.flaky_cases):
            if controls < passed or passed == needed:
                control = yield ForkRequest("control", record, [edit.unchanged()])
                if self._has_passed(control):
                    self.flaky_cases.add(self.result.case_id)
                    raise Unproved("it also passed with nothing changed, so chance has a part")
                if _failures(control).isdisjoint(_failures(self.result)):
                    raise Unproved("with nothing changed, it failed in another way")
                controls += 1
            elif (yield from self._passes("changed", record, [edit])):
                passed += 1
            elif needed == PAIRS:
                self.flaky_cases.add(self.result.case_id)
                needed += 1
            else:
                raise Unproved("with the step changed, it passed only at times")

    def _force_expected_calls(
        self, tried: Edit | None
    ) -> Generator[ForkRequest, Result, Result | None]:
        """Make a passing trial, where there is none, by forcing the expected calls in order."""
        case, trace = self.result.case, self.result.trace
        replies, forced = recorded_replies(trace), []
        made = {call.name: call.args for call in trace.tool_calls}
        with suppress(UnknownValue):
            due = [
                call_for(each, made.get(each.name, {})) for each in case.expected.tool_calls or ()
            ]
            forced = [ShownReply(calls=[call]) for call in due]
        if not (forced and replies and trace.turn_count() == 1):
            return None
        caller = next((reply for reply in replies if reply.calls), replies[0])
        if (edit := Edit(step=caller.step, replies=forced)) == tried:
            return None
        fork = yield ForkRequest("search", trace, [edit])
        return fork if fork.verdict == "pass" else None

    def _bisect(self, passing: Trace) -> Generator[ForkRequest, Result, Edit | None]:
        """Find how much of the passing trace the agent has to be given, to pass on its own.

        Return the edit that gives the failed trace the last step of that part.
        """
        points = _divergences(self.result.trace, passing)
        low, high = 0, len(points) - 1
        while low < high:
            middle = (low + high) // 2
            earlier = [point.keep for point in points[:middle] if point.keep.step is None]
            if (yield from self._passes("search", passing, [*earlier, points[middle].keep])):
                high = middle
            else:
                low = middle + 1
        return points[low].fix if points else None

    def _passes(
        self, role: Role, record: Trace, edits: list[Edit]
    ) -> Generator[ForkRequest, Result, bool]:
        return self._has_passed((yield ForkRequest(role, record, edits)))

    def _has_passed(self, fork: Result) -> bool:
        """Return whether a fork passed. Raise Unproved if it is no evidence either way."""
        scores = {name: score for name, score in fork.scores.items() if name not in self.costs}
        verdict = case_verdict(fork.case, fork.trace, scores)
        # A check that the trial failed has to pass, and not merely to be skipped.
        due = failed_scores(self.result)
        if verdict == "fail" or (
            verdict == "pass" and all(name in scores and scores[name].passed for name in due)
        ):
            return verdict == "pass"
        reasons = (score.reason for score in scores.values() if score.is_undecided)
        why = fork.trace.error or next(reasons, "a check that had failed did not apply to it")
        raise Unproved(fork.trace.fault or f"a fork could not be scored: {why}")

    def _suspect_at(self, edit: Edit, reference: Result) -> Suspect:
        """Describe the step that the bisection found, in the same words as any other suspect."""
        references = References({self.result.case_id: [reference]})
        for suspect in examine(self.result, references, self.run_info).suspects:
            if (known := _edit_for(suspect, self.result.trace)) and known.place == edit.place:
                return suspect
        trial = Trial(self.result, references, self.run_info)
        return suspect_at(trial, _symptom_of(trial, edit))


def _symptom_of(trial: Trial, edit: Edit) -> Symptom:
    record = trial.record
    if edit.call is not None:
        return Symptom("result", record.returned_at(edit.call), call=edit.call)
    if edit.turn is not None:
        at = record.retrieved_at(edit.turn, None)
        return Symptom("passages", at, expected=edit.passages, turn=edit.turn)
    wrong = next(each for each in recorded_replies(record.trace) if each.step == edit.step)
    if made := record.calls_at.get(wrong.step):
        return Symptom("extra", Moment(wrong.step, REQUEST, made[0]), call=made[0])
    ours, theirs = path_of(record.trace), path_of((trial.reference or trial.result).trace)
    for went, due_next in zip_longest(ours, theirs):
        if went != due_next:
            return Symptom("route", Moment(wrong.step), got=went, expected=due_next)
    got, due = ([c.args for c in r.calls] or r.text for r in (wrong.shown(), edit.replies[0]))
    return Symptom("reply", Moment(wrong.step), got=got, expected=due)


def _edit_for(suspect: Suspect, trace: Trace) -> Edit | None:
    """Return the edit that puts a suspect's replacement in its place, if that changes a step."""
    new = suspect.replacement
    if new and new.reply:
        was = next((each for each in recorded_replies(trace) if each.step == suspect.step), None)
        is_new = was and was.shown() != new.reply
        return Edit(step=suspect.step, replies=[new.reply]) if is_new else None
    if new and new.result is not None and suspect.call is not None:
        return Edit(call=suspect.call, result=new.result)
    if new and new.passages is not None:
        return Edit(turn=suspect.turn or 0, passages=new.passages)
    return None


def _failures(result: Result) -> set[str]:
    """Return the names of the checks that a trial failed, and how it ended if that was wrong."""
    missed = set(failed_scores(result))
    if result.trace.status != result.case.expected.status:
        missed.add(result.trace.status)
    return missed | ({"resume"} if result.trace.unused_answers else set())


class _Divergence(NamedTuple):
    """A step of the passing trace that the failed trace does not have.

    Attributes:
        at: When it was taken in the passing trace.
        keep: The edit that replays the passing trace up to and including this step.
        fix: The edit that puts this step into the failed trace, if there is a place for it.
    """

    at: Moment
    keep: Edit
    fix: Edit | None


def _divergences(failed: Trace, passed: Trace) -> list[_Divergence]:
    """Return where two traces of a case differ, in the order of the one that passed."""
    ours, theirs = Record(failed), Record(passed)
    found = [
        *_diverging_replies(failed, passed),
        *_diverging_results(ours, theirs),
        *_diverging_passages(ours, theirs),
    ]
    return sorted(found, key=lambda each: each.at)


def _diverging_replies(failed: Trace, passed: Trace) -> Iterator[_Divergence]:
    ours = _by_speaker(failed)
    for speaker, theirs in _by_speaker(passed).items():
        for right, wrong in _differing_pairs(ours[speaker], theirs):
            fix = Edit(step=wrong.step, replies=[right.shown()]) if wrong else None
            yield _Divergence(Moment(right.step), Edit(step=right.step), fix)


def _by_speaker(trace: Trace) -> dict[tuple[int, str], list[RecordedReply]]:
    grouped = defaultdict(list)
    for reply in recorded_replies(trace):
        grouped[reply.turn, reply.address].append(reply)
    return grouped


def _differing_pairs(
    ours: list[RecordedReply], theirs: list[RecordedReply]
) -> Iterator[tuple[RecordedReply, RecordedReply | None]]:
    """Yield each reply that only the passing trace has, with the failed trace's in its place."""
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


def _diverging_results(ours: Record, theirs: Record) -> Iterator[_Divergence]:
    for mine, other in pair_calls(ours.calls, theirs.calls).items():
        wrong, right = ours.calls[mine], theirs.calls[other]
        is_own = not (theirs.delegates(other) or other in theirs.searches or right.failed)
        if is_own and wrong.args == right.args and wrong.result != right.result:
            keep, fix = (Edit(call=index, result=right.result) for index in (other, mine))
            yield _Divergence(theirs.returned_at(other), keep, fix)


def _diverging_passages(ours: Record, theirs: Record) -> Iterator[_Divergence]:
    for turn in theirs.trace.searched:
        wrong, right = ([p for p in r.trace.contexts if p.turn == turn] for r in (ours, theirs))
        texts = [passage.text for passage in right]
        if right and texts != [passage.text for passage in wrong]:
            search = theirs.search_of(right[0])
            at = theirs.retrieved_at(turn, right[0].node)
            edit = Edit(turn=turn, passages=texts)
            fix = edit if turn in ours.trace.searched else None
            yield _Divergence(at if search is None else theirs.returned_at(search), edit, fix)
