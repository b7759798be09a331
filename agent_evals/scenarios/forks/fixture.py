"""The fixtures that set up a fork of a recorded trial."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from agent_evals.adapters.stage import Fixture, Stage, StageFault
from agent_evals.core.trace import Trace
from agent_evals.metrics.toolset import Toolset
from agent_evals.scenarios.forks.fork import Fork, handoff_tools
from agent_evals.traces.calls import ResultRules


class WorldWatch(Fixture):
    """Notes which files a fork's world creates. It comes before the world's fixture."""

    async def set_up(self, stage: Stage) -> None:
        from agent_evals.scenarios.forks.outside import watch_set_up  # it imports LangChain

        watch_set_up(stage)


@dataclass
class ForkFixture(Fixture):
    """Makes each trial a fork. It comes after the fixtures of the world, the mocks and the user."""

    forks: Mapping[tuple[str, int], Fork]  # by the case's id and the number of the new trial
    toolset: Toolset
    rules: ResultRules
    handoffs: Collection[str] = ()  # tools that other trials show to pass on control or a task

    async def set_up(self, stage: Stage) -> None:
        from agent_evals.scenarios.forks.hook import ForkHook  # they import LangChain
        from agent_evals.scenarios.forks.outside import outside_of

        fork = self.forks[stage.case.id, stage.number]
        stage.number = fork.trial
        stage.on_trace.append(lambda trace: trace.edits.extend(fork.edits))
        if why := self._why_impossible(fork.record, stage):
            raise StageFault(f"the trial cannot be forked: {why}")
        handoffs = {*self.handoffs, *handoff_tools(fork.record)}
        ForkHook(stage, fork, self.toolset, self.rules, handoffs, await outside_of(stage.world))

    def _why_impossible(self, record: Trace, stage: Stage) -> str | None:
        if stage.agent.uses_a_server():
            return "its agent runs on a server, where no call can be replayed"
        if unseen := record.why_unseen("calls"):
            return unseen
        for call in () if stage.world else record.tool_calls:
            if call.status == "unknown" and not self.toolset.is_read_only(call.name, record):
                return f"{call.name} is no LangChain tool, so it could not be kept from running"
        return None
