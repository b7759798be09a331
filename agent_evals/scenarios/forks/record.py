"""Follow a recorded trace: say what comes next, and notice where a fork strays from it."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from agent_evals.adapters.stage import StageFault
from agent_evals.core.case import Case
from agent_evals.core.trace import Edit, ToolCall, Trace
from agent_evals.core.values import plain, quote, signature
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.scenarios.tapes.clock import Clock, clock_values
from agent_evals.scenarios.tapes.matching import Matcher, Substitutions
from agent_evals.traces.events import ToolEvent
from agent_evals.traces.replies import RecordedReply, recorded_replies


class ReplayedTrace:
    """The trace that one fork replays. Each of its replies and results is used once."""

    def __init__(self, trace: Trace, edits: Sequence[Edit], case: Case) -> None:
        self.trace, self.replies = trace, recorded_replies(trace)
        self.shared_steps = max(map(self._steps_before, edits), default=0)  # before the last edit
        self._seen: dict[int, str] = {}  # the task that made each call again, by the call's index
        self._differences: dict[str, str] = {}  # by call, so that a retry can settle one
        self._secrets: Substitutions = []
        clock = Clock(clock_values(call.result or "" for call in trace.tool_calls))
        self._matcher = Matcher(plain(case.stimulus()), clock)

    def _steps_before(self, edit: Edit) -> int:
        if edit.step is not None and any(reply.step == edit.step for reply in self.replies):
            return edit.step
        if edit.call is not None and 0 <= edit.call < len(self.trace.tool_calls):
            return (self.trace.tool_calls[edit.call].step or 0) + 1
        if edit.turn is not None and edit.turn in self.trace.searched:
            return max((r.step + 1 for r in self.replies if r.turn < edit.turn), default=0)
        raise StageFault(f"the trial cannot be forked: it lacks {edit.place}")

    def matches(self, then: Any, now: Any) -> bool:
        """Compare two values as a tape does, and learn this run's ids and masked secrets."""
        if (substitutions := self._matcher.match(then, now)) is None:
            return False
        self._matcher.bind(substitutions)
        self._secrets += [pair for pair in substitutions if MASK in pair[0]]
        return True

    def restored(self, data: Any) -> Any:
        """Return recorded data with this run's ids and secrets. Raises ValueError for a mask."""
        data = self._matcher.substitute(data, self._secrets)
        if MASK in json.dumps(data):
            raise ValueError("a secret in it was masked when the run was stored")
        return data

    def next_reply(self, turn: int, address: str, asked: str) -> RecordedReply | None:
        """Return the next unused reply at an address. One to the same prompt comes first."""
        here = [reply for reply in self.replies if (reply.turn, reply.address) == (turn, address)]
        return min(here, key=lambda reply: reply.asked != asked, default=None)

    def user_message(self, turn: int) -> str | None:
        said = (m.content for m in self.trace.messages if m.role == "user" and m.turn == turn)
        return next(said, None)

    def is_same_call(self, call: ToolCall, run: ToolEvent) -> bool:
        args = run.args if isinstance(run.args, dict) else {"input": run.args}
        return call.name == run.name and self.matches(call.ran_with or call.args, args)

    def _calls_like(self, run: ToolEvent) -> dict[int, ToolCall]:
        """Return the unused calls that ran with the same arguments, by their index.

        They are followed by the calls that this task used already, as it reruns after a pause.
        """
        alike = {
            index: call
            for index, call in enumerate(self.trace.tool_calls)
            if call.status in ("ok", "error") and self.is_same_call(call, run)
        }
        again = {i: call for i, call in alike.items() if self._seen.get(i) == run.task}
        return {i: call for i, call in alike.items() if i not in self._seen} | again

    def take_result(self, run: ToolEvent) -> ToolCall | None:
        """Return the recorded call that is to answer a run."""
        for index, call in self._calls_like(run).items():
            self._seen[index] = run.task
            return call
        return None

    def compare_result(self, run: ToolEvent) -> None:
        """Note a tool's result if the record does not have it."""
        made, alike = signature(run.name, run.args), self._calls_like(run)
        same = next((i for i, call in alike.items() if self.matches(call.result, run.result)), None)
        if same is not None:
            self._seen[same] = run.task
            self._differences.pop(made, None)
        elif alike:
            then, now = quote(alike[min(alike)].result), quote(run.result)
            self._differences[made] = f"{made} returned {now}, and not {then}"
        else:
            self._differences[made] = f"it called {made}"

    def compare_passages(self, turn: int, found: Sequence[str]) -> None:
        recorded = [passage.text for passage in self.trace.contexts if passage.turn == turn]
        for text in found:
            if not any(self.matches(then, str(text)) for then in recorded):
                self._differences[text] = f"it retrieved {quote(text)}"

    def difference(self) -> str | None:
        """Describe the first result or passage so far that is not the recorded one."""
        return next(iter(self._differences.values()), None)

    def omission(self, forked: Trace) -> str | None:
        """Describe a step before the edit that a finished fork left out."""
        # A message outside any node may be code's, and a replayed tool asks no model.
        for reply in self.replies:
            if reply.step < self.shared_steps and reply.node and "()" not in reply.address:
                return f"{reply.node} did not ask its model for step {reply.step + 1}"
        was_replayed = any(call.stand_in == "replay" for call in forked.tool_calls)
        if was_replayed and forked.unused_answers > self.trace.unused_answers:
            return "a pause is missing, and a tool that is replayed cannot make one"
        shared = [call for call in self.trace.tool_calls if (call.step or 0) < self.shared_steps]
        then, now = (
            Counter(call.name for call in calls if call.status == "ok")
            for calls in (shared, forked.tool_calls)
        )
        return next((f"a call to {name} is missing or failed" for name in then - now), None)
