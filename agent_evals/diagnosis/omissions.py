"""Find the step at which something that never happened was due: a call, or a route."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import groupby

from agent_evals.core.case import ExpectedCall
from agent_evals.diagnosis.record import ROUTE, Moment, Record
from agent_evals.diagnosis.symptoms import Symptom


class Placer:
    """Finds the step of a trial that left out a call or took the wrong route.

    `unwanted` are the indexes of the calls that a check objects to. `is_due` returns whether the
    call at an index is of a tool that the task needs.
    """

    def __init__(
        self, record: Record, unwanted: Collection[int], is_due: Callable[[int], bool]
    ) -> None:
        self.record, self._unwanted, self._is_due = record, unwanted, is_due

    def in_place_of(self, due: ExpectedCall, step: int) -> int | None:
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
            is_stray = index in self._unwanted or (acts and not self._is_due(index))
            if call.name != due.name and call.parent is None and is_stray:
                return index
        return None

    def step_for(
        self,
        due: ExpectedCall,
        earlier: Sequence[int],
        later: Sequence[int],
        turn: int | None,
        agent: str | None = None,
        node: str | None = None,
    ) -> int:
        """Return the step that should have made a call, which is due between these other calls."""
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
            if step in going_on or self.in_place_of(due, step) is not None:
                return step
            if stops and (own or not record.replies[step].internal or record.actor(step).agent):
                return step
        return steps[-1] if steps else record.end.step

    def route(self, symptom: Symptom) -> Symptom:
        """Return a wrong path as its first wrong turn, at the step or node that chose it."""
        return self.turn_at(symptom, *_divergence(symptom.got, symptom.expected))

    def turn_at(self, symptom: Symptom, place: int, missed: str | None) -> Symptom:
        """Return the wrong turn at a place of the path in `symptom.got`, where `missed` was due."""
        got = symptom.got
        went, chooser = next(iter(got[place:]), None), got[place - 1] if place else None
        record = self.record
        runs, next_runs = self._runs(chooser), self._runs(went)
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
        if step is None:  # code chose, from what the steps so far had said
            before = [s for name in got[:place] for run in self._runs(name) for s in run]
            at = Moment(max((s for s in before if s < limit), default=-1), ROUTE, 1)
            return replace(symptom, at=at, name=chooser or "__start__", got=went, expected=missed)
        return replace(symptom, at=Moment(step, ROUTE), name=None, got=went, expected=missed)

    def _runs(self, name: str | None) -> list[list[int]]:
        """Return the steps of each run of a node or member."""
        replies = self.record.replies
        own = [
            step
            for step, reply in sorted(replies.items())
            if name and (reply.agent == name or f"/{name}/" in f"/{reply.node}/")
        ]

        def run(step: int) -> object:
            reply = replies[step]
            return (step,) if f"/{reply.node}".endswith(f"/{name}") else reply.member

        return [list(steps) for _, steps in groupby(own, run)]


def _divergence(got: list[str], expected: list[str]) -> tuple[int, str | None]:
    """Return where a path left the expected one, and what was due there. Detours come second."""
    place = 0
    for name in expected:
        ahead = (i for i in range(place, len(got)) if f"/{got[i]}".endswith(f"/{name}"))
        if (found := next(ahead, None)) is None:
            return place, name
        place = found + 1
    pairs = enumerate(zip(got, expected, strict=False))
    place = next((i for i, (a, b) in pairs if not f"/{a}".endswith(f"/{b}")), len(expected))
    return place, next(iter(expected[place:]), None)
