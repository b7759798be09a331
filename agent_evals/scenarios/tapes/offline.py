"""The fixture that puts a network guard around each trial of a strict replay."""

from collections.abc import Collection
from dataclasses import dataclass

from agent_evals.adapters.stage import Fixture, Stage


@dataclass
class Offline(Fixture):
    replayed: Collection[str]  # the kinds of calls that come from tapes

    async def set_up(self, stage: Stage) -> None:
        from agent_evals.scenarios.tapes.network import NetworkGuard  # it imports LangChain

        NetworkGuard(stage, self.replayed)
