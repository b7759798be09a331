"""Keep the agent off the network under strict replay."""

import os
import re
import socket
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from agent_evals.adapters.interception import background, handovers, sockets
from agent_evals.adapters.interception.hooks import (
    ask_each,
    current_call,
    own_call_hooks,
    possible_call_hooks,
)
from agent_evals.adapters.interception.model_requests import (
    http_patches,
    is_model_endpoint,
    read_request,
)
from agent_evals.adapters.interception.patches import Lease
from agent_evals.adapters.interception.sockets import Address, Traffic
from agent_evals.adapters.protocol import world_arguments
from agent_evals.adapters.stage import Stage, StageFault
from agent_evals.core.errors import UsageError
from agent_evals.core.trace import Trace
from agent_evals.scenarios.hooks import TrialHook, enclosing_calls

_HOST_AND_PORT = re.compile(r"(?:(\w+)://)?(?:[^\s/@]*@)?(\[[\w:]+\]|[\w.-]+)(?::(\d+))?")
_MCP_LISTING = re.compile(r"|initialize|ping|notifications/.*|.*/list")

# Set while a trial's stage is set up and read. It collects the addresses of the world.
_world = background.carried(ContextVar[set[Address] | None]("agent_evals_world", default=None))
_build = background.carried(ContextVar[list[str] | None]("agent_evals_build", default=None))


class Blocked(StageFault, PermissionError):
    """A blocked connection. It is an OSError, so that clients close their sockets as usual."""


class NetworkGuard(TrialHook):
    """Blocks all that a trial's agent sends, except from the kinds of calls that run live."""

    lapses = True

    def __init__(self, stage: Stage, replayed: Collection[str]) -> None:
        """Make it before the world is set up, to learn which addresses the world uses."""
        super().__init__(stage)
        self.replayed, self.patches = replayed, _PATCHES
        self.guards = NetworkGuard, frozenset(replayed)
        self.of_world: set[Address] = set()
        _world.set(self.of_world)
        stage.exits.enter_context(Lease(*_PATCHES).hold())

    def check(self, traffic: Traffic, *, is_own: bool) -> None:
        if _is_live(traffic, self.replayed) or self._belongs_to_world(traffic.address):
            return
        who = _sender() if is_own else "a thread that no trial started"
        reason = (
            f"strict replay blocked {who} from reaching {traffic.address}; "
            "a request is replayed only as part of a LangChain tool or a chat model's call"
        )
        self.refusal(reason)
        raise Blocked(reason)

    def _belongs_to_world(self, address: Address) -> bool:
        known = [*self.of_world, *self._handed_over]
        return any(
            address.port in (None, each.port) and address.host in _names_of(each.host)
            for each in known
        )

    @cached_property
    def _handed_over(self) -> set[Address]:
        """Return the addresses in the context and the config that the world gives the agent."""
        found = set()
        for text in strings_held_by(world_arguments(self.stage.case), depth=5):
            scheme, host, port = (
                match.groups() if (match := _HOST_AND_PORT.match(text)) else [""] * 3
            )
            if port := port or {"http": 80, "https": 443}.get(scheme):
                found.add(Address(host.strip("[]"), int(port)))
        return found

    def conclude(self, trace: Trace) -> None:
        if self.fault is not None:  # some clients report a blocked request as a lost connection
            trace.replay_miss, trace.outage = True, False
        if self.stage.has_unfinished_work:
            trace.note_gap("the agent left work running that the tape may not cover", "scenario")


def is_network_guarded() -> bool:
    """Return whether any trial keeps the current work off the network."""
    return any(isinstance(h, NetworkGuard) for h in (*own_call_hooks(), *possible_call_hooks()))


def _is_live(traffic: Traffic, replayed: Collection[str]) -> bool:
    if traffic.mcp_method is not None:
        return "tool" not in replayed or bool(_MCP_LISTING.fullmatch(traffic.mcp_method))
    kinds = {call.kind for call in enclosing_calls(current_call())}
    if traffic.asks_a_model:
        kinds.add("model")
    return not kinds <= set(replayed)


@contextmanager
def guarding_a_build(replayed: Collection[str]) -> Iterator[None]:
    """Block what a factory sends while it builds the graph that is inspected before a run."""

    def check(traffic: Traffic) -> None:
        if not (traffic.is_listening or _is_live(traffic, replayed)):
            block(f"reaching {traffic.address}")

    lease = Lease(*handovers.FOLLOWING, *sockets.socket_patches(check), sockets.mcp_patch(check))
    advice = "make that request when its module is imported, or in a tool"
    with _blocking("factory", advice) as block, background.leased(lease):
        yield


@contextmanager
def guarding_set_up(replayed: Collection[str]) -> Iterator[None]:
    """Block only models and MCP tools, for code that may load an index or connect to the world."""

    def check_request(method: str, path: str, body: Any) -> None:
        if is_model_endpoint(method, path) and (request := read_request(path, body)):
            block(f"asking {request.model}")

    def check_mcp(traffic: Traffic) -> None:
        if "tool" in replayed and traffic.mcp_method == "tools/call":
            block("calling an MCP server's tool")

    models = http_patches(check_request) if "model" in replayed else []
    lease = Lease(*models, sockets.mcp_patch(check_mcp))
    with _blocking("set-up", "make that call in a node") as block, lease.hold():
        yield


@contextmanager
def _blocking(part: str, advice: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that raises Blocked. The run is refused even if the agent catches that."""
    blocked: list[str] = []

    def block(act: str) -> None:
        if _build.get() is blocked:
            blocked.append(f"strict replay blocked the agent's {part} from {act}; {advice}")
            raise Blocked(blocked[-1])

    token = _build.set(blocked)
    try:
        yield block
    finally:
        _build.reset(token)
        if blocked:
            raise UsageError(blocked[0])


def _check(traffic: Traffic) -> None:
    own = [h for h in own_call_hooks() if isinstance(h, NetworkGuard) and h.is_agents_work()]
    if not own and (of_world := _world.get()) is not None and traffic.address.port is not None:
        of_world.add(traffic.address)
    if traffic.is_listening:
        return
    for guard in own:
        guard.check(traffic, is_own=True)
    # A server's replies, and a library's own threads, are not work that the agent handed over.
    possible = [hook for hook in possible_call_hooks() if isinstance(hook, NetworkGuard)]
    if possible and not own and not traffic.is_reply and background.runs_users_code():
        ask_each(possible, lambda guard: guard.check(traffic, is_own=False))


_PATCHES = [*sockets.socket_patches(_check), sockets.mcp_patch(_check)]


def _sender() -> str:
    if call := current_call():
        return f"the {call.kind} {call.name}"
    config = background.where_started(var_child_runnable_config) or {}
    node = config.get("metadata", {}).get("langgraph_node")
    return f"the node {node}" if node else "the agent"


def _names_of(host: str) -> set[str]:
    """Return the names and IP addresses by which a host can be reached."""
    if host in ("", "0.0.0.0", "::", "localhost", "127.0.0.1", "::1"):
        return {host, "localhost", "127.0.0.1", "::1"}
    with suppress(OSError, UnicodeError):
        found = background.isolated_context().run(socket.getaddrinfo, host, None)
        return {host, *(str(entry[4][0]) for entry in found)}
    return {host}


def strings_held_by(value: Any, depth: int) -> Iterator[str]:
    """Yield the texts, URLs and paths in any Python object, down to `depth` levels."""
    if isinstance(value, str) or type(value).__name__.lower().endswith("url"):
        yield str(value)
    elif isinstance(value, bytes | os.PathLike):
        yield os.fsdecode(value)
    elif depth:
        value = getattr(value, "__dict__", None) or value
        inner = value.values() if isinstance(value, Mapping) else value
        for item in list(inner) if isinstance(value, Mapping | list | tuple) else ():
            yield from strings_held_by(item, depth - 1)
