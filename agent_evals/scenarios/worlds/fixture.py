"""Give each trial its world, and record what the agent changed in it and with which call."""

import inspect
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

from agent_evals.adapters.agents import as_agent
from agent_evals.adapters.protocol import Agent, CaseInWorld, Session, world_arguments
from agent_evals.adapters.stage import Fixture, Stage, StageFault
from agent_evals.core.case import Case, expected_parts
from agent_evals.core.changes import EndState, Keys, Reference
from agent_evals.core.errors import UsageError
from agent_evals.core.trace import Trace
from agent_evals.metrics.final_state import (
    FinalState,
    named_values,
    needs_content,
    paths_overlap,
    reference_calls,
)
from agent_evals.metrics.toolset import is_listed
from agent_evals.runtime.secrets import remember, secrets_held_by
from agent_evals.runtime.threads import call
from agent_evals.scenarios.worlds.sharing import SharedResource
from agent_evals.scenarios.worlds.snapshots import Snapshot, changes_between, is_larger, pick_values
from agent_evals.scenarios.worlds.world import OpenWorld, World, open_world, stage_step
from agent_evals.traces.events import ToolEvent

if TYPE_CHECKING:
    from agent_evals.adapters.live.recorder import Recorder

LARGEST_WATCHED = 1_000_000  # bytes of JSON
_READ_SECONDS = 2  # the agent waits while the world is read
_NO_EFFECT = (
    "the expected call of {} does not change the world, and the agent left it out; "
    "correct the call, or list the tool in `read_only`"
)


class NoWorld(Fixture):
    """The fixture of a run without a world. It refuses cases and metrics that need one."""

    def __init__(self, checks: Sequence[FinalState], ignored: Sequence[str]) -> None:
        if any(check.reference for check in checks):
            raise UsageError("final_state: `reference` needs a `world`, and there is none")
        self.ignored = ignored

    def check(self, case: Case, agent: Agent) -> None:
        if case.given.world or (case.expected.world is not None and "world" not in self.ignored):
            field = "given.world" if case.given.world else "expected.world"
            raise UsageError(f"{case.origin}: {field} needs a `world`, and there is none")

    async def set_up(self, stage: Stage) -> None:
        """There is nothing to set up."""


class WorldFixture(Fixture):
    """Opens a world for each trial. Trials take turns if the world turns out to be shared."""

    def __init__(
        self,
        function: Any,
        checks: Sequence[FinalState],
        ignored: Sequence[str],
        error_pattern: str,
        read_only: Sequence[str],
        on_one_machine: bool,
    ) -> None:
        _check_function(function)
        self.function: Callable[[Case], Any] = function
        self.name = getattr(function, "__qualname__", type(function).__qualname__)
        code = getattr(inspect.unwrap(function), "__code__", None)
        self.shared = SharedResource(
            "world", f"{self.name} of {code and os.path.realpath(code.co_filename)}"
        )
        self.checks_every_case = "world" not in ignored
        self.error_pattern, self.read_only = error_pattern, read_only
        self.makes_reference = any(check.reference for check in checks)
        self.on_one_machine = on_one_machine
        self.is_shared = True  # until a world shows otherwise

    def identity(self) -> Any:
        return {"world": self.name}

    def check(self, case: Case, agent: Agent) -> None:
        if self.makes_reference and any(p.tool_calls is not None for p in expected_parts(case)[1:]):
            raise UsageError(
                f"{case.origin}: with `reference: tool_calls`, list the calls in the case's own "
                "`expected`, and not in its turns"
            )

    def finish(self) -> list[str]:
        self.shared.finish()
        return []

    async def set_up(self, stage: Stage) -> None:
        # Whether a world is shared shows once it is entered, so the first one is entered alone.
        turn = await stage.exits.enter_async_context(AsyncExitStack())
        if self.is_shared:
            await turn.enter_async_context(self.shared.turn())
        if not (has_turn := self.is_shared):  # it may have changed during the wait
            await turn.aclose()
        calls = reference_calls(stage.case) if self.makes_reference else None
        goal = None if calls is None else await self._reference_state(calls, stage)
        world = await stage.exits.enter_async_context(self._open(stage))
        stage.case = CaseInWorld.of(stage.case, world.world.context, world.world.config)
        remember(secrets_held_by(world_arguments(stage.case)))
        if world_arguments(stage.case) or world.world.agent is not None:
            self.is_shared = False
            await turn.aclose()
        else:
            self._check_turns(has_turn)
            self.shared.watch(stage, turn)
        stage.world, stage.has_worlds_agent = world, world.world.agent is not None
        await _hand_over(world.world, stage)
        await self._observe(world, stage, calls or [], goal)

    def _open(self, stage: Stage) -> AbstractAsyncContextManager[OpenWorld]:
        case = stage.case.model_copy(update={"given": deepcopy(stage.case.given)})
        return open_world(self.function, case, stage.timeout)

    async def _reference_state(self, calls: list[dict[str, Any]], stage: Stage) -> Snapshot:
        async with self._open(stage) as world:
            if world.world.apply is None:
                raise StageFault("`reference: tool_calls` needs a World with `apply`")
            for each in deepcopy(calls):
                is_look_up = is_listed(each["name"], self.read_only)
                # Without `read_only`, a call that changes nothing may be a look-up.
                must_act = bool(self.read_only) and not (is_look_up or each["fails"])
                before = await world.read() if must_act else None
                await world.apply(self.error_pattern, is_look_up, **each)
                if must_act and before == await world.read():
                    stage.on_trace.append(partial(_note_if_left_out, each["name"]))
            return await world.read()

    def _check_turns(self, has_turn: bool) -> None:
        if not (has_turn and self.on_one_machine):
            why = "on a Ray cluster" if has_turn else "where other cases have worlds of their own"
            raise StageFault(
                "the world hands the agent no context, config or agent, so it is shared, "
                f"and trials cannot take turns {why}"
            )

    async def _observe(
        self, world: OpenWorld, stage: Stage, calls: list[dict[str, Any]], goal: Snapshot | None
    ) -> None:
        expected, before = stage.case.expected.world or {}, await world.read()
        is_checked = self.checks_every_case or stage.case.expected.world is not None
        # A server reports a call some time after it was made.
        can_watch = stage.agent.runs_here and not is_larger(before, LARGEST_WATCHED)
        tracker = ChangeTracker(world, before, stage.recorder) if can_watch else None

        async def read_again(_: Session) -> None:
            after = await world.read()
            whole = [keys for keys, wanted in named_values(expected) if needs_content(wanted)]
            changes = list(changes_between(before, after, whole))
            end = EndState(world=pick_values(expected, after) if is_checked else None)
            if goal is not None:
                differences = list(changes_between(goal, after))
                end.reference = Reference(calls=calls, differences=differences)

            def add_to(trace: Trace) -> None:
                trace.changes, trace.end_state = changes, end
                end.has_all_changes = not stage.has_unfinished_work
                if is_checked and stage.has_unfinished_work:
                    trace.note_gap(
                        "the agent left work running, which may change the world", "scenario"
                    )

            stage.on_trace.append(add_to)
            if tracker:
                tracker.note(after)
                stage.on_trace.append(tracker.mark)

        stage.after_turns.append(read_again)
        # A stage is freed only by the garbage collector, which is too late for large snapshots.
        stage.exits.callback(stage.after_turns.remove, read_again)


def _note_if_left_out(tool: str, trace: Trace) -> None:
    """Keep a trial from passing without an expected action that the world does not show."""
    if tool not in trace.read_only and all(made.name != tool for made in trace.tool_calls):
        trace.note_gap(_NO_EFFECT.format(tool), "scenario")


def _check_function(function: Any) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        decorator = (
            "asynccontextmanager" if inspect.isasyncgenfunction(function) else "contextmanager"
        )
        raise UsageError(f"the world function yields, so it needs contextlib's @{decorator}")
    try:
        inspect.signature(function).bind(None)
    except TypeError as error:
        raise UsageError(
            f"`world` is a function that takes the case and yields a World: {error}"
        ) from None


async def _hand_over(world: World, stage: Stage) -> None:
    async with stage_step("handing the world to the agent", stage.timeout):
        if world.agent is not None:
            stage.agent = await call(as_agent, world.agent)
            if not stage.agent.runs_here:  # mocks, tapes and lessons were checked for another
                raise UsageError("an agent on a server is named by the suite, and not by a World")
        await call(stage.agent.check, stage.case)


class ChangeTracker:
    """Finds the call behind each change, by reading the world whenever no tool is running."""

    def __init__(self, world: OpenWorld, before: Snapshot, recorder: "Recorder") -> None:
        self._world, self._latest, self._tools = world, before, recorder.events.tools
        self._ended: list[ToolEvent] = []  # since the latest reading
        self._seen: list[tuple[Keys, tuple[ToolEvent, ...]]] = []
        self._gave_up = False
        recorder.after_tool.append(self._after_tool)

    def _after_tool(self, tool: ToolEvent) -> None:
        if tool.tool is None:
            self._ended.append(tool)
        if self._gave_up or any(other.end is None for other in self._tools):
            return
        try:
            state = self._world.read_soon().result(_READ_SECONDS)
        except (Exception, SystemExit):  # the reading at the end decides, and reports its own fault
            self._gave_up = True
            return
        if inspect.isawaitable(state):  # a callback cannot wait for it
            getattr(state, "close", bool)()
            self._gave_up = True
            return
        self.note(state, tuple(self._ended))

    def note(self, state: Snapshot, calls: tuple[ToolEvent, ...] = ()) -> None:
        self._seen += [(change.steps, calls) for change in changes_between(self._latest, state)]
        self._latest, self._ended = state, []

    def mark(self, trace: Trace) -> None:
        """Attribute each change to the last call behind it, or for a row or list, the only one."""
        for change in trace.changes:
            groups = [calls for keys, calls in self._seen if paths_overlap(keys, change.steps)]
            if not isinstance(change.after, dict | list):
                groups = groups[-1:]
            if not all(groups):  # it also changed when no call had run
                continue
            calls = {call for group in groups for call in group}
            if len(calls) == 1:
                change.call = _index_of(next(iter(calls)), trace)
            if change.call is None:
                change.tools = sorted({call.name for call in calls})


def _index_of(tool: ToolEvent, trace: Trace) -> int | None:
    fitting = [
        index
        for index, call in enumerate(trace.tool_calls)
        if (call.name, call.ran_with or call.args) == (tool.name, tool.args)
        and tool.call_id in (None, call.id)
    ]
    return fitting[0] if len(fitting) == 1 else None
