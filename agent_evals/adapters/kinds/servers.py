"""A graph on a LangGraph server, through `langgraph-sdk`."""

import asyncio
import json
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, is_dataclass
from functools import cached_property, partial
from typing import Any, Self
from uuid import UUID, uuid4

from langchain_core.runnables.config import merge_configs
from langgraph.types import Command
from langgraph_sdk import get_sync_client
from pydantic import BaseModel

from agent_evals.adapters.inspection import (
    STEP_LIMIT,
    Holds,
    Layout,
    entrypoint_layout,
    state_layout,
    unwrapped,
)
from agent_evals.adapters.kinds.arguments import config_of, context_of, unknown_context_key
from agent_evals.adapters.kinds.server_events import EventReader, server_error
from agent_evals.adapters.kinds.service_requests import variables_in, with_variables
from agent_evals.adapters.kinds.stores import ServerStore
from agent_evals.adapters.kinds.thread_session import BEGUN, SETTLED, ThreadSession
from agent_evals.adapters.live.recorder import current_recorder
from agent_evals.adapters.private import TOOLS_KEY
from agent_evals.adapters.protocol import Agent, Options, Pause, Session
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, describe, unknown
from agent_evals.core.values import clip, digest, plain
from agent_evals.runtime.retries import http_status
from agent_evals.runtime.secrets import masked
from agent_evals.runtime.threads import call
from agent_evals.traces.inputs import content_of
from agent_evals.traces.schemas import Schema


@dataclass(frozen=True)
class ServedGraph:
    graph_id: str
    layout: Layout
    input_schema: Schema
    context_schema: Schema
    tools: frozenset[str]  # the tools of its ToolNodes
    state_keys: tuple[str, ...]
    step_limit: int | None  # the assistant's limit; the graph's own cannot be read
    digest: str  # of everything that the server reports about the graph


def describe_served_graph(client: Any, name: str, options: Options) -> ServedGraph:
    """Ask the server to describe a graph, given its name or an assistant's id."""
    about = client.assistants.get(_assistant_id(client, name))
    assistant = about["assistant_id"]
    schemas = _schemas(client, assistant)
    state = (schemas.get("state_schema") or {}).get("properties") or {}
    given = schemas.get("input_schema") or {}
    if "__end__" in state:
        if options.node:
            raise UsageError("`node` needs a StateGraph; an entrypoint has no nodes to run alone")
        layout = entrypoint_layout(_holds_whole(given), given.get("properties", ()), options)
    else:
        # The server gives no input or output schema where it fails to build one.
        inputs = state if options.node else given.get("properties") or state
        outputs = {} if options.node else (schemas.get("output_schema") or {}).get("properties")
        holds = {key: _holds(key, about) for key, about in inputs.items()}
        layout = (
            state_layout(holds, outputs or state, options)
            if holds
            else Layout(entrypoint_layout("other", (), options).slot)
        )
    drawn = client.assistants.get_graph(assistant, xray=True)
    drawing = drawn["nodes"]
    nodes = {str(node["id"]).split(":")[0] for node in drawing} - {"__start__", "__end__"}
    if options.node and options.node not in nodes:
        hint = ". A server runs only a top-level node alone" if "/" in options.node else ""
        raise UsageError(unknown("node", options.node, nodes) + hint)
    tools = (name for node in drawing for name in (node.get("metadata") or {}).get(TOOLS_KEY, ()))
    return ServedGraph(
        about["graph_id"],
        layout,
        given,
        schemas.get("context_schema") or {},
        frozenset(tools),
        () if "__end__" in state else tuple(state),
        (about.get("config") or {}).get("recursion_limit"),
        digest(
            [
                masked([about.get(key) for key in ("graph_id", "config", "context")]),
                [sorted(map(digest, drawn.get(key, ()))) for key in ("nodes", "edges")],
                schemas,
            ]
        ),
    )


def _schemas(client: Any, assistant: str) -> Mapping[str, Any]:
    """Return a graph's schemas, or none if the server fails to describe a graph that it can run."""
    try:
        return dict(client.assistants.get_schemas(assistant))
    except Exception as error:
        if http_status(error) != 500:
            raise
        return {}


def _assistant_id(client: Any, name: str) -> str:
    try:
        return str(UUID(name))
    except ValueError:
        own = client.assistants.search(metadata={"created_by": "system"}, limit=1000)
    graphs = {assistant["graph_id"]: str(assistant["assistant_id"]) for assistant in own}
    if name not in graphs:
        raise UsageError(unknown("graph", name, graphs))
    return graphs[name]


def _holds(key: str, schema: Mapping[str, Any]) -> Holds:
    if key == "messages" or (
        schema.get("type") == "array" and "Message" in str(schema.get("items"))
    ):
        return "chat"
    return "text" if schema.get("type") == "string" else "other"


def _holds_whole(schema: Mapping[str, Any]) -> Holds:
    return "chat" if schema.get("type") == "array" else _holds("", schema)


Connect = Callable[[], AbstractContextManager[Any]]  # gives a sync client of langgraph-sdk

QUEUE_SECONDS = 120  # how long a run waits while the server works on none of this agent's runs


class ServerAgent(Agent):
    runs_here = False

    def __init__(self, connect: Connect, name: str, options: Options, keys: list[str]) -> None:
        if options.mode:
            raise UsageError("`mode` has no effect on a server, which always runs a graph async")
        self.connect, self.name, self.options, self._keys = connect, name, options, keys
        self.last_worked = 0.0  # when the server was last known to work on one of its runs

    @classmethod
    def at(
        cls, url: str, name: str, api_key_env: str | None, headers: dict[str, str], options: Options
    ) -> Self:
        """Connect by URL. Only a named key is sent: the default one may be for another host."""
        key = os.environ.get(api_key_env) if api_key_env else None
        if api_key_env and not key:
            raise UsageError(f"`api_key_env` names {api_key_env}, which is not set")
        variables = variables_in(headers)
        headers = {header: with_variables(text, variables) for header, text in headers.items()}
        connect = partial(get_sync_client, url=url, api_key=key, headers=headers)
        return cls(connect, name, options, [*variables.values(), *filter(None, [key])])

    @classmethod
    def of_remote_graph(cls, graph: Any, options: Options) -> Self:
        remote = unwrapped(graph)
        client = remote.sync_client or remote.client
        if client is None:
            raise UsageError("the RemoteGraph has no `url` and no client")
        headers = dict(client.http.client.headers)
        key = headers.pop("x-api-key", None)
        connect: Connect = partial(nullcontext, remote.sync_client)
        if remote.sync_client is None:
            url = str(client.http.client.base_url)
            connect = partial(get_sync_client, url=url, api_key=key, headers=headers)
        config = merge_configs(remote.config, graph.config, options.config)  # type: ignore[arg-type]
        options = options.model_copy(update={"config": dict(config)})
        return cls(connect, remote.assistant_id, options, [key] if key else [])

    def secrets(self) -> list[str]:
        return [*super().secrets(), *self._keys]

    @cached_property
    def served(self) -> ServedGraph:
        with self.connect() as client:
            try:
                return describe_served_graph(client, self.name, self.options)
            except UsageError:
                raise
            except Exception as error:
                refused = http_status(error) in (401, 403)
                hint = "; `api_key_env` names the variable that holds its key" if refused else ""
                raise UsageError(
                    f"cannot read the graph {self.name!r} on the server at "
                    f"{client.http.client.base_url.netloc.decode()}: "
                    f"{clip(describe(error), 200)}{hint}"
                ) from None

    def check(self, case: Case) -> None:
        self.served.layout.check(case, self.options.node)
        fields = self.served.context_schema.get("properties")
        if stray := [key for key in self._context(case) if fields and key not in fields]:
            raise unknown_context_key(stray[0], fields or (), self.options, case)
        try:
            json.dumps(self.run_settings(case))
        except TypeError as error:
            raise UsageError(
                f"{case.origin}: a server takes only JSON as config and context: {error}"
            ) from None

    def check_history(self, case: Case) -> None:
        self.served.layout.check_history(case, self.served.state_keys)

    def state_keys(self, case: Case) -> Collection[str]:
        return self.served.state_keys

    def _context(self, case: Case) -> dict[str, Any]:
        context = context_of(self.options, case)
        is_object = isinstance(context, BaseModel) or is_dataclass(context)
        return dict(plain(context) if is_object else context or {})

    def run_settings(self, case: Case) -> dict[str, Any]:
        """Return a run's config and context, merged if need be, as the server refuses both."""
        config, context = config_of(self.options, case), self._context(case)
        del config["configurable"]["thread_id"]
        # Without one, the `events` stream sets a limit of 25, whatever the graph's own is.
        config.setdefault("recursion_limit", self.served.step_limit or STEP_LIMIT)
        if config["configurable"]:
            config["configurable"] |= context
            context = {}
        return {"config": {k: v for k, v in config.items() if v}, "context": context or None}

    async def open(self, case: Case) -> Session:
        await call(getattr, self, "served")
        session = _ServerSession(self, case)
        session.client = await call(session.exits.enter_context, await call(self.connect))
        session.store = ServerStore(session.client)
        session.exits.push_async_callback(call, session.clean_up)
        return session


class _ServerSession(ThreadSession):
    client: Any
    _queued_since: float | None

    def __init__(self, agent: ServerAgent, case: Case) -> None:
        super().__init__(agent.served.layout, agent.options, case)
        self.name, self.case_id, self.settings = agent.name, case.id, agent.run_settings(case)
        self.agent, self.graph_id = agent, agent.served.graph_id
        self.visibility.state_keys = agent.served.state_keys
        self.visibility.watched_tools = agent.served.tools
        self.visibility.sees_calls = bool(agent.served.tools)
        self.thread, self.has_thread, self.is_running = str(uuid4()), False, False
        self._queued, self._queued_since = 0.0, None
        self._lock = threading.RLock()
        self._readers: list[EventReader] = []

    def chat(self, text: str) -> list[Any]:
        return [{"role": "user", "content": content_of(text)}]

    async def run(self, payload: Any) -> Any:
        return await self._through_queue(partial(self._stream, payload))

    async def _through_queue(self, start_run: Callable[[], Any]) -> Any:
        """Wait for a run. It counts as queued until `_leave_queue`, or until it ends."""
        self._queued_since = time.perf_counter()
        stream = asyncio.create_task(call(start_run))
        try:
            while not (await asyncio.wait([stream], timeout=1))[0]:
                now, since = time.perf_counter(), self._queued_since
                if since is None:
                    self.agent.last_worked = now
                elif now - max(since, self.agent.last_worked) > QUEUE_SECONDS:
                    raise TimeoutError(f"the server's queue did not move for {QUEUE_SECONDS:g} s")
            return stream.result()
        finally:
            stream.cancel()
            self._leave_queue()

    def seconds_queued(self) -> float:
        with self._lock:
            since = self._queued_since
            return self._queued + (0 if since is None else time.perf_counter() - since)

    def _leave_queue(self) -> None:
        with self._lock:
            self._queued, self._queued_since = self.seconds_queued(), None

    async def write_state(self, state: dict[str, Any]) -> None:
        await call(self._create_thread, begun=True)
        command = {"update": plain(state)}
        await self._through_queue(
            partial(self.client.runs.wait, self.thread, self.name, command=command, **self.settings)
        )
        await call(self.client.threads.update_state, self.thread, SETTLED[0], as_node=SETTLED[1])

    def _create_thread(self, *, begun: bool) -> None:
        steps = [{"updates": [{"values": values, "as_node": node}]} for values, node in BEGUN]
        self.has_thread = True
        self.client.threads.create(
            thread_id=self.thread,
            graph_id=self.graph_id,
            metadata={"case_id": self.case_id},
            supersteps=steps if begun else None,
        )

    def _stream(self, payload: Any) -> Any:
        if not self.has_thread:
            self._create_thread(begun=bool(self.options.node))
        given = {"input": plain(payload)}
        if isinstance(payload, Command):
            fields = {"goto": payload.goto, "update": payload.update, "resume": payload.resume}
            given = {"command": plain({key: value for key, value in fields.items() if value})}
        reader, failure, run_id = EventReader(current_recorder(), self.visibility.gaps), None, None
        self.is_running = True
        self._readers.append(reader)
        for part in _replaying(self.client, reader.rewind).runs.stream(
            self.thread,
            self.name,
            stream_mode=["events"],
            interrupt_after=[self.options.node] if self.options.node else None,
            stream_resumable=True,
            on_disconnect="continue",  # the SDK reconnects; `clean_up` cancels what is left
            **given,
            **self.settings,
        ):
            if part.event == "metadata":
                run_id = part.data.get("run_id")
            elif part.event == "events":
                self._leave_queue()
                self.agent.last_worked = time.perf_counter()
                reader.read(part.data)
            elif part.event == "error":
                failure = server_error(part.data)
        if failure:
            self.is_running = False
            failure.add_note(f"The traceback is in the server's log, under the run {run_id}.")
            raise failure
        if not reader.ended:
            raise ConnectionError("the server's stream ended before the graph did")
        self.is_running = False
        return reader.recorder.output

    async def waiting(self, output: Any) -> tuple[list[Pause], list[str]]:
        saved = await call(self.client.threads.get_state, self.thread)
        open_tasks = [task for task in saved["tasks"] if task.get("result") is None]
        asked = [pause for task in open_tasks for pause in task["interrupts"]]
        if self.options.node and not asked:  # the state leaves out a task that a Command began
            thread = await call(self.client.threads.get, self.thread)
            asked = [pause for task in (thread.get("interrupts") or {}).values() for pause in task]
        return [Pause(pause["value"], pause["id"]) for pause in asked], list(saved["next"])

    async def state(self) -> Any:
        return (await call(self.client.threads.get_state, self.thread))["values"]

    def clean_up(self) -> None:
        self.visibility.lost_contact = True  # until the server answers
        with _unless_gone():
            self._cancel_and_delete()

    def _cancel_and_delete(self) -> None:
        runs = self.client.runs.list(self.thread) if self.is_running else ()
        self.visibility.lost_contact = any(reader.has_reconnected for reader in self._readers)
        for run in runs:
            if run["status"] in ("pending", "running"):
                with _unless_gone():
                    self.client.runs.cancel(self.thread, run["run_id"], wait=True)
        if self.has_thread and not self.options.keep_threads:
            self.client.threads.delete(self.thread)


def _replaying(client: Any, on_reconnect: Callable[[], None]) -> Any:
    """Return a client that asks for all of a run's events again when it reconnects.

    The SDK asks only for those after the last one that it got, and cannot tell if some are missing.
    """

    def before(request: Any) -> None:
        if client.http.client.is_closed:
            raise RuntimeError("the trial is over")
        if request.method == "GET" and request.url.path.endswith("/stream"):
            request.headers["Last-Event-ID"] = "-1"
            on_reconnect()

    http = copy(client.http.client)  # it shares the connections, and leaves the user's hooks alone
    http.event_hooks = http.event_hooks | {"request": [before, *http.event_hooks["request"]]}
    return type(client)(http)


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if http_status(error) != 404:
            raise
