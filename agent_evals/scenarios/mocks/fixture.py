"""The fixture that checks the mocks of a suite and its cases, and applies them to each trial."""

from typing import Any

from agent_evals.adapters.protocol import Agent
from agent_evals.adapters.stage import Fixture, FromWorld, Stage, StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.scenario import Mock, Mocks
from agent_evals.runtime.threads import call


class MockFixture(Fixture):
    def __init__(self, suite_mocks: Mocks) -> None:
        self.suite_mocks = suite_mocks
        self._found: dict[str, list[Any]] = {}  # the tools or functions of each name in the process

    def _mocks(self, case: Case) -> dict[str, list[Mock]]:
        merged = dict(case.mocks or {})
        for name, suite_mocks in self.suite_mocks.items():
            own = merged.get(name, [])
            if own[1:] and own[-1] == Mock(real=True):  # a fallback must not undo a safety mock
                own = own[:-1]
            merged[name] = [*own, *suite_mocks]
        return merged

    def _targets(self, case: Case, agent: Agent) -> dict[str, list[Any]]:
        """Check the case's mocks, and return the tools or functions that have each mocked name."""
        from langchain_core.tools import BaseTool

        from agent_evals.scenarios.mocks.guards import find_in_process
        from agent_evals.scenarios.mocks.hook import check_mock, no_such_tool

        agent.check(case)  # a factory builds its graph for this
        built = agent.sample(case) if hasattr(agent, "sample") else agent
        parts = getattr(built, "parts", None)
        if built.uses_a_server():
            raise UsageError(
                f"{case.origin}: mocks cannot reach the tools of an agent on a server. "
                "Run it in process, with `agent: langgraph.json:NAME`"
            )
        held, mocks = parts.tools if parts else {}, self._mocks(case)
        if sought := mocks.keys() - held.keys() - self._found.keys():
            self._found |= {name: [] for name in sought} | find_in_process(sought)
        targets = {name: [held[name]] if name in held else self._found[name] for name in mocks}
        for name, listed in mocks.items():
            place = case.origin if name in (case.mocks or ()) else "the suite"
            tools = [each for each in targets[name] if isinstance(each, BaseTool)]
            try:
                if not listed:
                    raise UsageError("the list is empty")
                if held and not targets[name] and not any(mock.dynamic for mock in listed):
                    raise UsageError(no_such_tool(name, held))
                for mock in listed:
                    check_mock(mock, tools if name in held else [])
            except UsageError as error:
                raise UsageError(f"{place}: mocks.{name}: {error}") from None
        return targets

    def check(self, case: Case, agent: Agent) -> None:
        if (case.mocks or self.suite_mocks) and not isinstance(agent, FromWorld):
            self._targets(case, agent)

    async def set_up(self, stage: Stage) -> None:
        if not (mocks := self._mocks(stage.case)):
            return
        from agent_evals.scenarios.mocks.hook import MockHook

        if stage.has_worlds_agent:  # a world's agent may bring new tools, so search for them again
            self._found = {name: found for name, found in self._found.items() if found}
        try:
            targets = await call(self._targets, stage.case, stage.agent)
        except UsageError as error:
            raise StageFault(str(error)) from None
        MockHook(stage, mocks, targets)
