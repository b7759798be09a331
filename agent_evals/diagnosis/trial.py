"""Compare a failed trial with its expectations, and with a trial of the same case that passed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice

from agent_evals.core.case import ExpectedCall, expected_calls
from agent_evals.core.score import Result
from agent_evals.diagnosis.record import REQUEST, ROUTE, Moment, Record, said_at
from agent_evals.diagnosis.references import References, pair_calls, path_of
from agent_evals.diagnosis.symptoms import MAX_SYMPTOMS, RunInfo, Symptom, symptoms_of
from agent_evals.diagnosis.tokens import Delta, Tokens, deltas, parsed, tokens
from agent_evals.metrics.matching import ABSENT, Comparer
from agent_evals.metrics.toolset import is_listed

NO_TOKENS: Tokens = frozenset()


class Trial:
    """A failed trial, with what is known of how it should have gone."""

    def __init__(self, result: Result, references: References, run_info: RunInfo) -> None:
        self.result, self.references, self.run_info = result, references, run_info
        self.record = Record(result.trace)
        self.symptoms = list(symptoms_of(result, self.record, run_info))
        self.expected = expected_calls(result.case)
        self.reference = references.closest(result)
        self._unwanted = {s.call for s in self.symptoms if s.what == "extra" and not s.due}

    @cached_property
    def diff(self) -> "TrialDiff | None":
        return TrialDiff(self, Record(self.reference.trace)) if self.reference else None

    @property
    def differences(self) -> "list[Difference]":
        return self.diff.differences if self.diff else []

    def is_read_only(self, tool: str) -> bool:
        return tool in self.result.trace.read_only or is_listed(tool, self.run_info.read_only)

    def is_due(self, index: int) -> bool:
        """Return whether the case expects a call of this tool, or the passing trial made one."""
        name = self.record.calls[index].name
        is_expected = any(due.name == name for due in self.expected)
        return is_expected or bool(self.diff and index in self.diff.pairs)

    def is_right(self, index: int) -> bool:
        """Return whether this very call is expected, or was made in the passing trial."""
        call, schemas = self.record.calls[index], self.result.trace.tools
        return bool(self.diff and self.diff.same_request(index)) or any(
            due.name == call.name
            and due.args is not None
            and Comparer().same(due.args, call.args, schemas.get(call.name))
            for due in self.expected
        )

    def call_in_place_of(self, due: ExpectedCall, step: int) -> int | None:
        """Return the call of another tool that a step made where it should have made `due`."""
        record = self.record
        for index in record.calls_at.get(step, ()):
            call = record.calls[index]
            sent = list(call.args.values()) if isinstance(call.args, dict) else []
            alike = bool(sent) and sent == list((due.args or {}).values())
            # A look-up that the agent went on from was only a detour.
            after = range(index, len(record.calls))
            is_dead_end = alike and all(record.calls[j].name == call.name for j in after)
            hands_off = call.handoff and {*(due.args or call.args)} == {*call.args}
            acts = hands_off or record.wrote(index) or is_dead_end
            is_stray = index in self._unwanted or (acts and not self.is_due(index))
            if call.name != due.name and call.parent is None and is_stray:
                return index
        return None

    def step_that_omitted(
        self,
        due: ExpectedCall,
        earlier: Sequence[int],
        later: Sequence[int],
        turn: int | None,
        agent: str | None = None,
        node: str | None = None,
    ) -> int:
        """Return the step that should have made `due`, between the `earlier` and `later` calls."""
        record = self.record
        start = max(map(record.step_of, earlier), default=-1)
        steps = [s for s in record.steps if s > start and turn in (None, record.turn_of(s))]
        own = [s for s in steps if record.actor(s) == (agent, node)]
        steps = own or [s for s in steps if agent and record.actor(s).agent == agent] or steps
        going_on = set(map(record.step_of, later))
        # In a conversation, a reply without a call may be a question that had to be asked.
        is_one_turn = turn is not None or record.trace.turn_count() <= 1
        for step in steps:
            stops = is_one_turn and step not in record.calls_at
            if step in going_on or self.call_in_place_of(due, step) is not None:
                return step
            if stops and (own or not record.replies[step].internal or record.actor(step).agent):
                return step
        return steps[-1] if steps else record.end.step


def wrong_route_at(record: Record, symptom: Symptom, place: int, missed: str | None) -> Symptom:
    """Move a symptom to the step or node that chose the wrong route.

    `symptom.got` is the path that was taken. At the index `place`, it should have gone to `missed`.
    """
    got = symptom.got
    went, chooser = next(iter(got[place:]), None), got[place - 1] if place else None
    runs, next_runs = _runs_of(record, chooser), _runs_of(record, went)
    passed = got[:place].count(went)
    limit = next_runs[passed][0] if passed < len(next_runs) else record.end.step
    step: int | None = None
    if runs:
        step = runs[min(got[:place].count(chooser), len(runs)) - 1][-1]
    hands_off = any(record.calls[j].handoff for j in record.calls_at.get(step or 0, ()))
    if chooser is None or (step is not None and record.actor(step).agent and not hands_off):
        # A member that has finished does not choose the next. The graph around it does.
        start = -1 if step is None else step
        around = [s for s in record.steps if start < s < limit and not record.actor(s).agent]
        step = around[-1] if around else step
    if step is None:  # no model chose the route, so the graph's code did
        before = [s for name in got[:place] for run in _runs_of(record, name) for s in run]
        at = Moment(max((s for s in before if s < limit), default=-1), ROUTE, 1)
        return replace(symptom, at=at, name=chooser or "__start__", got=went, expected=missed)
    return replace(symptom, at=Moment(step, ROUTE), name=None, got=went, expected=missed)


def _runs_of(record: Record, name: str | None) -> list[list[int]]:
    """Return the steps of each run of a node or member."""
    own = [
        step
        for step, reply in sorted(record.replies.items())
        if name and (reply.agent == name or f"/{name}/" in f"/{reply.node}/")
    ]

    def run(step: int) -> object:
        reply = record.replies[step]
        return (step,) if f"/{reply.node}".endswith(f"/{name}") else reply.member

    return [list(steps) for _, steps in groupby(own, run)]


@dataclass(slots=True)
class Difference:
    """A step in which the failed trial differs from the passing one.

    Attributes:
        symptom: How to report the step, if it is blamed.
        lost: The tokens that it gave to later steps only in the passing trial.
        gained: The tokens that it gave to them only in the failed trial.
        steers: Whether it could have changed a later decision, even if no value was copied from it.
        stalls: Whether it is a missing call, after which no call of the passing trial was made.
    """

    symptom: Symptom
    lost: Tokens = NO_TOKENS
    gained: Tokens = NO_TOKENS
    steers: bool = False
    stalls: bool = False


class TrialDiff:
    """The differences between a failed trial (`ours`) and a passing one (`theirs`).

    `pairs` maps the index of each of our calls to that of its counterpart among theirs, and
    `partners` is the reverse.
    """

    def __init__(self, trial: Trial, theirs: Record) -> None:
        self._trial, self.ours, self.theirs = trial, trial.record, theirs
        self.pairs = pair_calls(self.ours.calls, theirs.calls)
        self.partners = {k: j for j, k in self.pairs.items()}

    def same_request(self, call: int) -> bool:
        """Return whether the passing trial made this call too, with the same arguments."""
        partner = self.pairs.get(call)
        return partner is not None and self.theirs.calls[partner].args == self.ours.calls[call].args

    def same_conversation(self, turn: int) -> bool:
        """Return whether the user said the same in both trials, up to a turn."""
        ours, theirs = ([s for s in r.asked if s[0] <= turn] for r in (self.ours, self.theirs))
        return ours == theirs

    @cached_property
    def differences(self) -> list[Difference]:
        """Every difference, in order."""
        found = [*self._of_calls(), *self._of_passages(), *self._of_replies(), *self._of_route()]
        return sorted(found, key=lambda difference: difference.symptom.at)

    def _of_calls(self) -> Iterator[Difference]:
        for index, call in enumerate(self.ours.calls):
            if index not in self.pairs:
                at = self.ours.requested_at(index)
                steers = self.ours.wrote(index) and self.same_conversation(call.turn)
                yield Difference(Symptom("extra", at, call=index), steers=steers)
            elif found := self._of_pair(index):
                yield found
        left_out = ((k, c) for k, c in enumerate(self.theirs.calls) if k not in self.partners)
        for index, call in islice(left_out, MAX_SYMPTOMS):
            if call.parent is None:
                acted = call.handoff or self.theirs.wrote(index)
                is_alike = self.same_conversation(call.turn)
                stalls = is_alike and index > max(self.partners, default=-1)
                lost, steers = tokens(parsed(call.result)), acted and is_alike and not call.failed
                yield Difference(self.missing(index), lost, NO_TOKENS, steers, stalls)

    def _of_pair(self, index: int) -> Difference | None:
        ours, theirs = self.ours.calls[index], self.theirs.calls[self.pairs[index]]
        if ours.args == theirs.args and (theirs.failed or ours.result == theirs.result):
            return None
        wrong = self.wrong_argument(index)
        if delegates := self.ours.delegates(index):  # the delegate's own steps explain its result
            elsewhere = delegates != self.theirs.delegates(self.pairs[index])
            if wrong is None:
                return None
            gained, lost = wrong.values()
            return Difference(wrong, lost, gained, elsewhere)
        changed = deltas(parsed(theirs.result), parsed(ours.result))
        sides = [(tokens(delta.old), tokens(delta.new)) for delta in changed]
        lost = NO_TOKENS.union(*(old - new for old, new in sides))
        gained = NO_TOKENS.union(*(new - old for old, new in sides))
        steers = ours.failed or any(
            delta.may_steer and not self._is_harmless(ours.name, delta.field) for delta in changed
        )
        is_search = self.pairs[index] in self.theirs.searches or index in self.ours.searches
        if wrong and not (is_search and not ours.failed and _is_rewording(wrong, lost, gained)):
            varies = all(
                self._is_harmless(ours.name, f"({delta.field})")
                for delta in deltas(theirs.args, ours.args)
            )
            steers = steers and not varies and self.same_conversation(ours.turn)
            return Difference(wrong, lost, gained, steers)
        if not (changed or ours.failed):
            return None
        found = Symptom("result", self.ours.returned_at(index), call=index, deltas=changed)
        found.what = "failed" if ours.failed else "passages" if is_search else "result"
        found.turn = ours.turn
        return Difference(found, lost, gained, steers)

    def _is_harmless(self, tool: str, field: str) -> bool:
        return (tool, field) in self._trial.references.harmless

    def wrong_argument(self, index: int) -> Symptom | None:
        """Return the first argument in which a call differs from its partner."""
        ours, theirs = self.ours.calls[index], self.theirs.calls[self.pairs[index]]
        if ours.args == theirs.args or not isinstance(theirs.args, dict):
            return None
        due = ExpectedCall.model_construct(name=theirs.name, args=theirs.args)
        schema = self.ours.trace.tools.get(ours.name)
        literal = {name: {"$literal": value} for name, value in theirs.args.items()}
        if (first := next(Comparer().differences(literal, ours.args, schema), None)) is None:
            return None
        found = Symptom("argument", self.ours.requested_at(index), call=index)
        found.name, found.due = first.argument, due
        found.got = None if first.got is ABSENT else first.got
        found.expected = theirs.args.get(first.argument)
        return found

    def missing(self, index: int) -> Symptom:
        """Return the symptom of a call that only the passing trial made."""
        theirs, call, step = self.theirs, self.theirs.calls[index], self.theirs.step_of(index)
        args = call.args if isinstance(call.args, dict) else None
        due = ExpectedCall.model_construct(name=call.name, args=args)
        made = {j: theirs.step_of(k) for j, k in self.pairs.items()}
        if beside := [j for j, at in made.items() if at == step]:
            place = self.ours.step_of(beside[0])
        else:
            place = self._trial.step_that_omitted(
                due,
                earlier=[j for j, at in made.items() if at < step],
                later=[j for j, at in made.items() if at > step],
                turn=call.turn if self.same_conversation(call.turn) else None,
                agent=theirs.actor(step).agent,
                node=theirs.actor(step).node,
            )
        return Symptom("missing", Moment(place, REQUEST, index), due=due, expected=args)

    def _of_passages(self) -> Iterator[Difference]:
        """Compare the passages that nodes retrieved. A tool's are compared as its result."""
        ours, theirs = self.ours, self.theirs
        for turn in {passage.turn for passage in theirs.trace.contexts}:
            had, has = (
                [p for p in r.trace.contexts if p.turn == turn and p.shown] for r in (theirs, ours)
            )
            old, new = ({p.excerpt or p.text for p in side} for side in (had, has))
            if old != new and had and theirs.search_of(had[0]) is None:
                at = ours.retrieved_at(turn, had[0].node)
                if had[0].node and had[0].node not in ours.trace.nodes:
                    at = Moment(ours.answer_step(turn), REQUEST, -1)
                delta = Delta("", sorted(old - new), sorted(new - old))
                found = Symptom("passages", at, got=delta.new, expected=delta.old, turn=turn)
                gained, lost = found.values()
                yield Difference(found, lost, gained, bool(delta.old))

    def _of_replies(self) -> Iterator[Difference]:
        """Compare the last text of each node and member in each turn."""
        ours, theirs = (
            {(m.turn, r.actor(s)): (s, m.content) for s, m in r.replies.items() if m.content}
            for r in (self.ours, self.theirs)
        )
        for key, (step, text) in ours.items():
            if key in theirs and theirs[key][1] != text:
                found = Symptom("reply", said_at(step), got=text, expected=theirs[key][1])
                gained, lost = found.values()
                if steers := self._diverted_user(key[0], step):
                    found.at, found.name = Moment(step, REQUEST, -1), "the user"
                yield Difference(found, lost, gained, steers)

    def _diverted_user(self, turn: int, step: int) -> bool:
        """Return whether a scripted user answered this reply differently in the two trials."""
        calls = (k for k, call in enumerate(self.theirs.calls) if call.turn == turn)
        user = self._trial.result.case.user
        return (
            user is not None
            and not user.is_played_by_model
            and self.ours.trace.status == "ok"
            and step == self.ours.answer_step(turn)
            and self.same_conversation(turn)
            and not self.same_conversation(turn + 1)
            and all(index in self.partners for index in calls)
        )

    def _of_route(self) -> Iterator[Difference]:
        ours, theirs = path_of(self.ours.trace), path_of(self.theirs.trace)
        if not ours or {*theirs} <= {*ours} or self.ours.trace.status not in ("ok", "step_limit"):
            return
        # A node that only runs a model's calls is skipped because of those calls.
        runners = {
            call.node
            for r in (self.ours, self.theirs)
            for j, call in enumerate(r.calls)
            if r.actor(r.step_of(j)).node != call.node
        }
        skipped = (n for n in theirs if n not in ours and n not in runners)
        missed = next((name for name in skipped if not self._is_harmless("", name)), None)
        if missed and self.same_conversation(len(self.ours.trace.outputs)):
            before = [name for name in theirs[: theirs.index(missed)] if name in ours][-1:]
            place = max((i + 1 for i, name in enumerate(ours) if name in before), default=0)
            place = next(
                (i for i, name in enumerate(ours) if name not in {*theirs, *runners}), place
            )
            found = Symptom("route", self.ours.end, got=ours)
            yield Difference(wrong_route_at(self.ours, found, place, missed), steers=True)


def _is_rewording(query: Symptom, lost: Tokens, gained: Tokens) -> bool:
    """Return whether a query was only reworded, in a way that does not explain its results."""
    added, dropped = query.values()
    return bool(tokens(query.got) & tokens(query.expected)) and not (
        dropped & lost or added & gained
    )
