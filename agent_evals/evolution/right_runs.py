"""Find a right run of each train case, by forking the run that went wrong.

A right run passes and makes the calls that its case expects, so it can be a demonstration.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.score import Result, case_verdict
from agent_evals.core.trace import Edit
from agent_evals.core.values import compact
from agent_evals.diagnosis.suspects import examine
from agent_evals.evolution.causes import UNTEACHABLE
from agent_evals.evolution.fork_edits import (
    ForkEditor,
    calls_by_turn,
    expects_only_final_state,
    final_state_key,
    skips_a_call,
)
from agent_evals.evolution.observers import TrainingRound
from agent_evals.evolution.rollouts import is_unmeasured, succeeded
from agent_evals.metrics.toolset import Toolset
from agent_evals.runner.planning.rerunning import unmeasurable_in_forks
from agent_evals.scenarios.forks.fork import Fork, handoff_tools
from agent_evals.traces.replies import recorded_replies

HINT = "For this request, a right run meets all of this:"
FORKS_PER_CASE = 8

Strategy = Literal["forced", "borrowed", "hinted", "guessed"]


@dataclass(frozen=True)
class Attempt:
    strategy: Strategy
    edit: Edit | None  # None leaves the model live from the start


@dataclass
class Search:
    """The search for one case. `latest` is its train run, or the fork that has come furthest."""

    latest: Result
    tried: list[Attempt] = field(default_factory=list)


class RightRuns:
    """Forks cases in waves, one fork of a case at a time, so that each can use what others found.

    Attributes:
        found: A right run of each case that has one, by the case's id.
        calls_natively: Whether the model makes the calls, and not code that reads its text.
    """

    def __init__(self, training: TrainingRound) -> None:
        self._training, self._plan = training, training.rollouts.plan
        self._toolset = Toolset(self._plan.settings.read_only)
        results = training.results()
        traces = [result.trace for result in results]
        self._handoffs = {tool for trace in traces for tool in handoff_tools(trace)}
        self._callers = frozenset(
            (shown.node, call.name)
            for trace in traces
            for shown in trace.demonstrations
            for reply in shown.replies
            for call in reply.calls
        )
        made = {call.name for trace in traces for call in trace.tool_calls if not call.failed}
        self.calls_natively = not made or any(tool in made for _, tool in self._callers)
        due = (calls for case in training.train for calls in calls_by_turn(case).values())
        self._listed = frozenset(call.name for calls in due for call in calls)
        self.found = {r.case_id: r for r in results if self._needs_no_fork(r)}

    def _needs_no_fork(self, trial: Result) -> bool:
        """Return whether a trial can be a demonstration as it is: no call is missing or spare."""
        can_cut = self._editor(trial).needless_look_ups() and not self.unsafe_tools(trial)
        return succeeded(trial) and not (skips_a_call(trial) or can_cut)

    def unsafe_tools(self, result: Result, tools: Collection[str] | None = None) -> list[str]:
        """Return which of `tools` no fork may call. By default, they are the expected ones."""
        if self._plan.fixture_spec.world:
            return []
        if tools is None:
            tools = [call.name for due in calls_by_turn(result.case).values() for call in due]
        safe = {*self._plan.settings.mocks, *(result.case.mocks or ()), *self._handoffs}
        return [t for t in tools if not (t in safe or self._toolset.is_read_only(t, result.trace))]

    def search(self, results: Sequence[Result]) -> None:
        """Fork these runs in order, until each is right or the budget is spent."""
        searches = {result.case_id: Search(result) for result in results}
        counts, left = self._training.counts, self._training.forks_allowed()
        for number in count(1):
            wave = dict(list(self._wave(searches))[:left])
            if not wave:
                break
            left -= len(wave)
            for result in self._run(str(number), wave, searches):
                search, attempt = searches[result.case_id], wave[result.case_id]
                is_search = expects_only_final_state(result.case)
                counts.searched += is_search and not search.tried
                search.tried.append(attempt)
                if self._is_right(result):
                    self.found[result.case_id] = result
                    counts.found += is_search
                    counts.forced += not is_search
                elif result.trace.fault:
                    counts.note_obstacle(result.trace.fault)
                elif attempt.strategy == "forced" and not is_unmeasured(result):
                    search.latest = result
                    if self._is_unteachable(result):
                        self._training.unteachable.append(result)
                        del searches[result.case_id]
        self._add_look_ups(left)

    def _add_look_ups(self, most: int) -> None:
        """Discard each passing run that acted without the look-up that other runs made first.

        It may have been lucky. A fork with the look-up takes its place, if that passes.
        """
        runs = [self._editor(result) for result in self.found.values()]
        blind, wave = dict[str, Search](), dict[str, Attempt]()
        for run in (run for run in runs if self._is_searched(run.result)):
            if edit := run.with_look_ups(runs):
                case_id, attempt = run.result.case_id, Attempt("forced", edit)
                blind[case_id] = Search(self.found.pop(case_id))
                if len(wave) < most and self._is_safe(attempt, blind[case_id]):
                    wave[case_id] = attempt
        for fork in filter(self._is_right, self._run("look-ups", wave, blind) if wave else ()):
            self.found[fork.case_id] = fork
            self._training.counts.forced += blind[fork.case_id].latest in self._training.results()

    def _is_searched(self, result: Result) -> bool:
        return self.calls_natively and expects_only_final_state(result.case)

    def _editor(self, result: Result) -> ForkEditor:
        return ForkEditor(result, self._toolset, self._callers, self._listed)

    def _wave(self, searches: dict[str, Search]) -> Iterator[tuple[str, Attempt]]:
        """Yield each case's next attempt. Only one case guesses for each kind of final state."""
        exploring = set()
        for case_id, search in searches.items():
            if case_id in self.found or len(search.tried) >= FORKS_PER_CASE:
                continue
            edits = [each.edit for each in search.tried]
            untried = (a for a in self._attempts(search.latest) if a.edit not in edits)
            if not (attempt := next((a for a in untried if self._is_safe(a, search)), None)):
                continue
            if attempt.strategy in ("hinted", "guessed") and expects_only_final_state(
                search.latest.case
            ):
                if (end := final_state_key(search.latest.case)) in exploring:
                    continue
                exploring.add(end)
            yield case_id, attempt

    def _attempts(self, result: Result) -> Iterator[Attempt]:
        """Yield the forks to try, the likeliest to pass first."""
        editor = self._editor(result)
        searches = self._is_searched(result)
        if self.calls_natively and (edit := editor.expected()):
            yield Attempt("forced", edit)
        if searches:
            others = sorted(self.found.values(), key=lambda r: -len(r.trace.tool_calls))
            if edit := next(filter(None, map(editor.borrowed, others)), None):
                yield Attempt("borrowed", edit)
        wrong, _ = editor.first_wrong([], result.trace.turn_count() - 1)
        step = wrong.step if wrong else None
        if result.verdict == "fail":
            suspect = examine(result, None, self._training.run_info).suspects[0]
            if any(reply.step == suspect.step for reply in recorded_replies(result.trace)):
                step, reply = suspect.step, suspect.replacement and suspect.replacement.reply
                if reply and (self.calls_natively or not reply.calls):
                    yield Attempt("forced", Edit(step=step, replies=[reply]))
        if step is not None:
            earlier = [each.step for each in recorded_replies(result.trace) if each.step < step]
            yield Attempt("hinted", Edit(step=earlier[-1]) if earlier else None)
        if searches:
            yield from (Attempt("guessed", edit) for edit in editor.other_actions())

    def _is_safe(self, attempt: Attempt, search: Search) -> bool:
        replies = attempt.edit.replies if attempt.edit else []
        tools = [call.name for reply in replies for call in reply.calls]
        return not self.unsafe_tools(search.latest, tools)

    def _run(
        self, name: str, wave: dict[str, Attempt], searches: dict[str, Search]
    ) -> list[Result]:
        forks, hints = [], {}
        for case_id, attempt in wave.items():
            latest = searches[case_id].latest
            forks.append(Fork(case_id, latest.trace, [attempt.edit] if attempt.edit else []))
            if attempt.strategy == "hinted":
                hints[case_id] = _hint(latest.case)
        name = f"{self._training.number}-forks-{name}"
        self._training.counts.forks += len(forks)
        run = self._training.rollouts.fork(name, forks, hints, self._handoffs)
        return sorted(run.results, key=lambda result: result.index)

    def _is_right(self, fork: Result) -> bool:
        """Return whether a fork passed. It has no time or tokens, so their limits do not count."""
        costs = unmeasurable_in_forks(self._plan)
        scores = {name: score for name, score in fork.scores.items() if name not in costs}
        passes = case_verdict(fork.case, fork.trace, scores) == "pass"
        return passes and not (skips_a_call(fork) or _mentions_hint(fork))

    def _is_unteachable(self, fork: Result) -> bool:
        """Return whether a fork with the right calls failed because of a tool or retrieval."""
        finding = fork.verdict == "fail" and examine(fork, None, self._training.run_info)
        return bool(finding and finding.suspects[0].kind in UNTEACHABLE)


def _hint(case: Case) -> str:
    due = [part.model_dump(exclude_defaults=True) for part in expected_parts(case)]
    return f"{HINT} {compact(due)}"


def _mentions_hint(result: Result) -> bool:
    said = compact(result.trace.demonstrations).casefold()
    return any(words in said for words in (HINT.casefold(), "lessons from earlier", "the hint"))
