"""A LangGraph graph in this process."""

import inspect
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, closing
from copy import copy
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langgraph.channels import LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, StateUpdate
from typing_extensions import is_typeddict

from agent_evals.adapters.inspection import (
    diagram_of,
    given_name,
    inspect_parts,
    layout_of,
    roster_of,
    step_limit,
    unwrapped,
)
from agent_evals.adapters.kinds.arguments import (
    GraphResources,
    as_declared,
    check_user,
    config_of,
    context_keys,
    copy_containers,
    fitted_context,
    make_resources,
    unknown_context_key,
)
from agent_evals.adapters.kinds.stores import LocalStore, TrialStores
from agent_evals.adapters.kinds.thread_session import BEGUN, SETTLED, ThreadSession
from agent_evals.adapters.live.answers import chat_in, is_from_agent, prompt_of
from agent_evals.adapters.live.recorder import current_recorder
from agent_evals.adapters.protocol import (
    Agent,
    Options,
    Pause,
    Project,
    Reply,
    Session,
    world_arguments,
)
from agent_evals.adapters.stage import StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.trace import Diagram
from agent_evals.runtime.threads import call
from agent_evals.traces.history import earlier_messages
from agent_evals.traces.inputs import Given, content_of
from agent_evals.traces.messages import from_pair


class GraphAgent(Agent):
    def __init__(self, graph: Any, options: Options, project: Project | None = None) -> None:
        self.graph, self.project = graph, project
        self.runnable, node = _find_node(graph, options.node) if options.node else (graph, None)
        self.options = options
        self.local_options = options.model_copy(update={"node": node})
        self.parts = inspect_parts(self.runnable)
        self._members = [name for name in roster_of(self.runnable) if name]
        self.layout = layout_of(unwrapped(self.runnable), options)
        self.context_schema = unwrapped(graph).context_schema

    def check(self, case: Case) -> None:
        self.layout.check(case, self.options.node)
        self._check_context(case)
        if self.project:
            check_user(self.project, self.options, case)
        if self.project and not (
            self.options.mode or self.parts.is_async(self.options, as_served=True)
        ):
            raise UsageError(
                "the graph has middleware or a checkpointer that is sync only, so it would fail on "
                "a LangGraph server; add the async methods, or give the agent `mode: sync`"
            )

    def _check_context(self, case: Case) -> None:
        if (known := context_keys(self.context_schema)) is None:
            return
        # A TypedDict lets every key through, so a world loses nothing by handing over more.
        of_world = (
            None if is_typeddict(self.context_schema) else world_arguments(case).get("context")
        )
        for layer in (self.options.context, case.context, of_world):
            for key in layer if isinstance(layer, dict) else ():
                if key not in known:
                    raise unknown_context_key(key, sorted(known), self.options, case)

    def check_history(self, case: Case) -> None:
        self.layout.check_history(case, self.state_keys(case))

    def appends_messages(self) -> bool:
        """Return whether the graph adds an input's messages to earlier ones, or replaces them."""
        slot = self.layout.slot
        return _accumulates(unwrapped(self.runnable), slot.key if slot else None)

    def keeps_messages_as_sent(self) -> bool:
        """Return whether a message that is sent as a dictionary may reach the nodes as one."""
        key = self.layout.slot and self.layout.slot.key
        channel = unwrapped(self.runnable).channels.get(key or "__root__")
        reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
        return "messages" not in getattr(reducer, "__name__", "")

    def state_keys(self, case: Case) -> Collection[str]:
        builder = getattr(unwrapped(self.runnable), "builder", None)
        return builder.channels.keys() - {"__root__"} if builder else ()

    def diagram(self) -> Diagram | None:
        diagram = diagram_of(self.graph)
        return diagram and diagram.model_copy(update={"tools": sorted(self.parts.tools)})

    def members(self) -> list[str]:
        return self._members

    def top_name(self) -> str | None:
        return given_name(self.runnable)

    async def open(self, case: Case) -> Session:
        async with AsyncExitStack() as exits:
            resources = await make_resources(self.options, case, self.project, exits)
            session = GraphSession(self, case, resources, exits)
            session.exits = exits.pop_all()
        return session


def _find_node(graph: Any, path: str) -> tuple[Any, str]:
    """Return the graph that holds the node `outer/inner`, and the node's name in it."""
    inner = unwrapped(graph)
    if not hasattr(inner, "builder"):
        raise UsageError("`node` needs a StateGraph; an entrypoint has no nodes to run alone")
    if path in inner.builder.nodes:
        return graph, path
    first, _, rest = path.partition("/")
    if first not in inner.builder.nodes:
        raise UsageError(unknown("node", first, inner.builder.nodes))
    if not inner.nodes[first].subgraphs:
        raise UsageError(f"the node {first!r} is no subgraph, so it has no node {rest!r}")
    return _find_node(inner.nodes[first].subgraphs[0], rest)


class GraphSession(ThreadSession):
    def __init__(
        self, agent: GraphAgent, case: Case, resources: GraphResources, exits: AsyncExitStack
    ) -> None:
        super().__init__(agent.layout, agent.local_options, case)
        try:
            agent.check(case)  # a world or a factory may have built the graph for this trial
        except UsageError as error:
            raise StageFault(str(error)) from None
        own, self.parts = unwrapped(agent.runnable), agent.parts
        self.is_async = self.parts.is_async(self.options, as_served=agent.project is not None)
        has_checkpointer = isinstance(own.checkpointer, BaseCheckpointSaver)
        changes: dict[str, Any] = {"context_schema": agent.context_schema}
        self.visibility = self.parts.visibility()
        self.visibility.team = agent.members()
        self.visibility.state_keys = agent.state_keys(case)
        store = own.store or unwrapped(agent.graph).store or resources.store
        stores = self._stores = exits.enter_context(closing(TrialStores(self.visibility)))
        stores.use_own_thread(own.checkpointer)
        is_new = store is resources.store and not (agent.project and agent.project.store)
        if is_new:
            stores.leave_alone(store)
        view = changes["store"] = stores.view_of(store)
        self.store = LocalStore(
            view, is_async=self.is_async, is_shared=view is store and not is_new
        )
        if node := self.options.node:
            changes |= {"interrupt_before_nodes": [], "interrupt_after_nodes": [node]}
        self.graph = _copy_with(agent.runnable, **changes)

        self.config = resources.config
        self.config.setdefault("recursion_limit", step_limit(own))
        mirrored = config_of(self.options, case)["configurable"] if agent.project else ()
        self.arguments = {
            "context": fitted_context(resources.context, agent.context_schema, mirrored)
        }
        self._has_checkpointer, self._serializer = has_checkpointer, resources.serializer
        self._resumes = bool(case.resume)
        if agent.project or node or self.parts.has_breakpoints or _needs_thread(own, case):
            self.keep_state()

        # A graph that was written for neither a checkpointer nor a server relies on its caller.
        self.keeps_history = not (has_checkpointer or agent.project)
        self.history: list[Any] = []
        self.seeded: dict[str, Any] = {}
        if self.earlier:  # they take the form of the case's own messages
            sent = chat_in(next(iter(case.stimulus()[0]), None), self.layout)
            if (
                isinstance(sent, list)
                and sent
                and isinstance(sent[-1], dict)
                and agent.keeps_messages_as_sent()
            ):
                self.earlier = earlier_messages(case)
            else:
                self.earlier = convert_to_messages(self.earlier)

    def keep_state(self) -> None:
        if not self._has_checkpointer:
            self._stores.leave_alone(saver := InMemorySaver(serde=self._serializer))
            self.graph = _copy_with(self.graph, checkpointer=saver)
            self._has_checkpointer = True
            if not self._resumes:
                self.arguments["durability"] = "exit"  # nothing will go back to an earlier step

    def chat(self, text: str) -> list[Any]:
        return [*self.history, HumanMessage(content_of(text))]

    async def say(self, given: Given) -> Reply:
        if self.keeps_history and self.reply:
            self.history = self._to_resend(self.reply)
            if _has_history(chat_in(given, self.layout)):  # the thread would hold it twice
                self.config["configurable"]["thread_id"] += "+"
                if self.seeded:
                    await self.write_state(self.seeded)
        if self.reply and "run_id" in self.config.get("metadata", {}):
            # Given the same id again, LangGraph rejoins that run and drops the input.
            self.config["metadata"]["run_id"] = self.config["configurable"]["run_id"] = str(uuid4())
        if self.options.node:
            await self._update(self.config, BEGUN)
        is_first, reply = self.reply is None, await super().say(given)
        if is_first and self.keeps_history:
            self.history = self.earlier
        return reply

    async def write_state(self, state: dict[str, Any]) -> None:
        self.seeded = state
        self.keep_state()
        # Under the id of the first turn's run, this would make LangGraph drop that turn's input.
        graph = unwrapped(self.graph)
        config = {"configurable": self.config["configurable"] | {"run_id": str(uuid4())}}
        await self._update(config, BEGUN)
        invoke = graph.ainvoke if self.is_async else graph.invoke
        update = {
            key: as_declared(value, graph.channels[key].ValueType)
            for key, value in copy_containers(state).items()
        }
        await call(invoke, Command(update=update), config, **self.arguments)
        await self._update(config, [SETTLED])

    async def _update(self, config: dict[str, Any], updates: list[tuple[Any, str]]) -> None:
        graph, steps = unwrapped(self.graph), [[StateUpdate(*update)] for update in updates]
        update = graph.abulk_update_state if self.is_async else graph.bulk_update_state
        await call(update, config, steps)

    def _to_resend(self, reply: Reply) -> list[Any]:
        """Return the messages that the checkpointer does not carry over to the next turn."""
        graph, slot = unwrapped(self.graph), self.layout.slot
        chat, answer = chat_in(self.output, self.layout), AIMessage(reply.answer or "")
        if not _accumulates(graph, slot.key if slot else None):
            said = [*self.chat(prompt_of(self.given)), answer]
            return chat if isinstance(chat, list) else said
        recorder = current_recorder()
        in_chat = chat is not None or (
            slot and slot.key in recorder.events.keys_written(recorder.turn - 1)
        )
        return [] if in_chat or not self.layout.has_state else [answer]

    async def run(self, payload: Any) -> Any:
        invoke = self.graph.ainvoke if self.is_async else self.graph.invoke
        return await call(invoke, payload, self.config, **self.arguments)

    async def waiting(self, output: Any) -> tuple[list[Pause], list[str]]:
        asked = list(output.get("__interrupt__") or ()) if isinstance(output, Mapping) else []
        next_nodes: list[str] = []
        has_paused = any(node.paused for node in current_recorder().events.nodes)
        may_wait = has_paused or len(asked) > 1 or self.parts.has_breakpoints or self.options.node
        if may_wait and self._has_checkpointer:
            saved = await self._snapshot()
            open_tasks = [task for task in saved.tasks if task.result is None]
            asked = asked or [pause for task in open_tasks for pause in task.interrupts]
            # The state lists pauses as they happened; the checkpoint, as they were requested.
            order = {pause.id: place for place, pause in enumerate(saved.interrupts)}
            asked.sort(key=lambda pause: order.get(pause.id, 0))
            next_nodes = list(saved.next)
        return [Pause(pause.value, pause.id) for pause in asked], next_nodes

    async def state(self) -> Any:
        return (await self._snapshot()).values

    async def _snapshot(self) -> Any:
        graph = unwrapped(self.graph)
        return await call(graph.aget_state if self.is_async else graph.get_state, self.config)


def _needs_thread(graph: Any, case: Case) -> bool:
    """Return whether the trial goes beyond one call, or has pauses that only a checkpoint lists."""
    returns_pauses = hasattr(graph, "builder") and isinstance(graph.output_channels, list)
    may_pause = case.resume or case.expected.interrupts or case.expected.status == "interrupted"
    return bool(case.input is None or case.user or may_pause or not returns_pauses)


def _has_history(chat: Any) -> bool:
    """Return whether a turn's input includes earlier replies of the agent."""
    return isinstance(chat, list) and any(is_from_agent(from_pair(each)) for each in chat)


def _accumulates(graph: Any, key: str | None) -> bool:
    """Return whether the graph appends new messages to earlier ones, or else replaces them."""
    if hasattr(graph, "builder"):
        return not isinstance(graph.channels.get(key or "__root__"), LastValue | None)
    bodies = (
        getattr(node.bound, "func", None) or node.bound.afunc for node in graph.nodes.values()
    )
    return any("previous" in inspect.signature(body).parameters for body in bodies)


def _copy_with(graph: Any, **changes: Any) -> Any:
    """Return a copy of a graph with these attributes changed, inside the same wrappers."""
    if graph is not unwrapped(graph):
        return graph.model_copy(update={"bound": _copy_with(graph.bound, **changes)})
    changed = copy(graph)
    vars(changed).update(changes)
    return changed
