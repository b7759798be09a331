"""Tell the servers of a trial's world from those that a fork must leave alone."""

import re
from dataclasses import replace
from typing import Any

from agent_evals.adapters.interception.sockets import PROCESS, Address, Traffic
from agent_evals.scenarios.tapes.side_effects import Outside, noting_addresses
from agent_evals.scenarios.worlds.world import OpenWorld


async def outside_of(opened: OpenWorld) -> Outside:
    """Return a test for traffic to a server that the world neither reads nor hands to the agent."""
    world, own = opened.world, {PROCESS}

    def read() -> Any:  # on the world's thread
        with noting_addresses(own):
            return world.read()

    with noting_addresses(own):
        await replace(opened, world=replace(world, read=read)).read()

    def is_outside(traffic: Traffic) -> bool:
        if traffic.asks_a_model or traffic.address in own:
            return False
        return not _names(repr([world.context, world.config]), traffic.address)

    return is_outside


def _names(text: str, address: Address) -> bool:
    """Return whether a text has an address. A port is enough, as the host may be resolved."""
    host, port = address
    by_host = port in (None, 0, 80, 443) and re.search(
        rf"(?<![\w.-]){re.escape(host)}(?![\w.-])", text
    )
    return bool(by_host or (port and re.search(rf"(:|port=){port}\b", text)))
