"""Fill a graph's state and store from `given`, and record how they ended."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from agent_evals.adapters.protocol import Agent, Session, Store
from agent_evals.adapters.stage import Fixture, FromWorld, Stage, StageFault
from agent_evals.core.case import Case
from agent_evals.core.changes import EndState
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.gaps import PAUSES_UNSEEN
from agent_evals.core.matchers import OTHERS, matcher
from agent_evals.core.targets import Target, read_from_state
from agent_evals.core.trace import Trace
from agent_evals.core.values import plain
from agent_evals.metrics.final_state import FinalState
from agent_evals.metrics.targets import mistake_in
from agent_evals.runtime.threads import call
from agent_evals.scenarios.worlds.sharing import SharedResource
from agent_evals.scenarios.worlds.snapshots import (
    Snapshot,
    meets_expectation,
    pick_values,
    snapshot,
)
from agent_evals.scenarios.worlds.world import stage_step, wait_despite_cancel
from agent_evals.traces.history import earlier_messages

ALREADY_STORED = (
    "the shared store met expected.store before the trial, so it does not show what the agent did; "
    "clear the store, or put what should be there in given.store"
)


class GraphStateFixture(Fixture):
    def __init__(
        self, ignored: Sequence[str], on_one_machine: bool, targets: Sequence[Target] = ()
    ) -> None:
        self.targets = [target for target in dict.fromkeys(targets) if target.state_key]
        self.ignored, self.on_one_machine = ignored, on_one_machine
        self.uses_store = False  # if any case does, all take turns at a store that they share
        self._shared: dict[str, SharedResource] = {}

    def _expected(self, case: Case, part: str) -> dict[str, Any]:
        return {} if part in self.ignored else getattr(case.expected, part) or {}

    def _fields_of(self, case: Case) -> Iterator[str]:
        for part in ("state", "store"):
            if getattr(case.given, part):
                yield f"given.{part}"
            if self._expected(case, part):
                yield f"expected.{part}"
        yield from (f"the target {target}" for target in self.targets)

    def check(self, case: Case, agent: Agent) -> None:
        state, store = self._expected(case, "state"), self._expected(case, "store")
        self.uses_store |= bool(store or case.given.store)
        if case.given.messages and earlier_messages(case) and not isinstance(agent, FromWorld):
            agent.check_history(case)
        if (field := next(self._fields_of(case), None)) is None or isinstance(agent, FromWorld):
            return
        if (keys := agent.state_keys(case)) is None:
            raise UsageError(f"{case.origin}: {field} needs a graph, and this agent is none")
        if matcher(store)[0]:
            raise UsageError(f"{case.origin}: expected.store is a mapping of namespaces")
        for target in self.targets:
            if (held_in := str(target.state_key)) not in keys:
                raise UsageError(f"the target {target}: {unknown('state key', held_in, keys)}")
        for key in [*case.given.state, *(() if matcher(state)[0] else state)]:
            if key not in keys and key != OTHERS:
                raise UsageError(f"{case.origin}: {unknown('state key', key, keys)}")

    def finish(self) -> list[str]:
        for shared in self._shared.values():
            shared.finish()
        return []

    async def set_up(self, stage: Stage) -> None:
        # A world may have brought another agent.
        if stage.case.given.messages or any(self._fields_of(stage.case)):
            async with stage_step("checking the case against the agent", stage.timeout):
                await call(self.check, stage.case, stage.agent)
        stage.before_turns.append(partial(self._seed, stage))
        stage.after_turns.append(partial(self._read, stage))

    async def _seed(self, stage: Stage, session: Session) -> None:
        given, store = stage.case.given, session.store
        if self.targets or self._expected(stage.case, "state"):
            session.keep_state()
        if store and store.shared_as and self.uses_store:
            await self._lock_store(store, stage)
        if given.messages:
            stage.recorder.given({"messages": earlier_messages(stage.case)})
        if given.state or (given.messages and stage.agent.state_keys(stage.case)):
            stage.recorder.given(given.state)
            # On a server this waits in the queue, which has a limit of its own.
            timeout = stage.timeout if stage.agent.runs_here else None
            async with stage_step("laying given.state into the graph", timeout):
                await session.seed(given.state)
        if store and given.store:
            async with stage_step("laying given.store into the store", stage.timeout):
                for namespace, items in deepcopy(given.store).items():
                    for key, value in items.items():
                        await store.put(namespace, key, value)

    async def _lock_store(self, store: Store, stage: Stage) -> None:
        """Take a turn at a store that outlives the trial, and restore the case's namespaces."""
        if not self.on_one_machine:
            raise StageFault("the store is shared, and trials cannot take turns on a Ray cluster")
        name = str(store.shared_as)
        shared = self._shared.setdefault(name, SharedResource("store", name))
        await stage.exits.enter_async_context(shared.turn())
        expected = self._expected(stage.case, "store")
        async with stage_step("reading the store", stage.timeout):
            before = await _items(store, [*stage.case.given.store, *expected])
        stage.exits.push_async_callback(_restore, store, before)
        shared.watch(stage, stage.exits)
        given, comparer = stage.case.given.store, FinalState().comparer()
        seeded = {name: held | given.get(name, {}) for name, held in before.items()}
        is_met = meets_expectation(expected, _store_snapshot(seeded, expected), comparer)
        if is_met and not meets_expectation(expected, _store_snapshot(given, expected), comparer):
            stage.on_trace.append(lambda trace: trace.note_gap(ALREADY_STORED, "scenario"))

    async def _read(self, stage: Stage, session: Session) -> None:
        state, store = self._expected(stage.case, "state"), self._expected(stage.case, "store")
        ended, final = {}, None
        if state or self.targets:
            async with stage_step("reading the graph's state", stage.timeout):
                final = plain(await session.state())
        if state:
            ended["state"] = pick_values(state, snapshot(final))
        if store and session.store:
            async with stage_step("reading the store", stage.timeout):
                items = await _items(session.store, store)
                ended["store"] = pick_values(store, _store_snapshot(items, store))

        def add_to(trace: Trace) -> None:
            if trace.nodes and not session.can_resume:  # a function ran the graph
                trace.note_gap(PAUSES_UNSEEN, "pauses")
            if self.targets:
                given = [stage.case.given.state, *stage.case.stimulus()[0]]
                last = max(len(trace.outputs) - 1, 0)
                trace.targets = read_from_state(self.targets, final, given, last)
                for target, read in zip(self.targets, trace.targets, strict=True):
                    if target.state:
                        read.unreadable = mistake_in(target.state, final)
            if ended:
                trace.end_state = (trace.end_state or EndState()).model_copy(update=ended)

        stage.on_trace.append(add_to)


async def _items(store: Store, namespaces: Collection[str]) -> dict[str, dict[str, Any]]:
    return {name: deepcopy(await store.items(name)) for name in namespaces if name != OTHERS}


def _store_snapshot(items: dict[str, dict[str, Any]], expected: dict[str, Any]) -> Snapshot:
    """Snapshot the store. A namespace with no items is absent or empty, as the case expects."""
    there: dict[str, Any] = {
        name: {} for name, wanted in expected.items() if not matcher(wanted)[0]
    }
    return snapshot(plain(there | {name: held for name, held in items.items() if held}))


async def _restore(store: Store, before: dict[str, dict[str, Any]]) -> None:
    async def put_back() -> None:
        for namespace, now in (await _items(store, before)).items():
            for key in now | before[namespace]:
                if now.get(key) != (value := before[namespace].get(key)):
                    await store.put(namespace, key, value)

    async with stage_step("putting the store back", None):
        if not await wait_despite_cancel(task := asyncio.create_task(put_back())):
            raise TimeoutError
        task.result()
