"""Wrap a user's graph, runnable or function as an `Agent`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from agent_evals.adapters.protocol import Agent, Options, Project
from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated


class LangGraphAgent:
    """An agent together with options for calling it. Pass it wherever an agent is taken.

    Args:
        graph: A compiled graph, an entrypoint, a RemoteGraph, a runnable or a function.
        config: The config for every invocation.
        context: The runtime context for every invocation.
        output_key: The state key that holds the answer.
        input_key: The state key that takes the user's message.
        context_key: The state key whose values count as retrieved passages.
        context_tools: Tools whose results count as retrieved passages.
        mode: "sync" to force `invoke`, or "async" to force `ainvoke`.
        node: Run only this node. Its state update is then the answer.
        keep_threads: Leave the threads of a RemoteGraph on its server after the run.
        version: Identifies the agent when a run is resumed, in place of the values that it holds.
            A RemoteGraph needs one to be resumed.

    Raises:
        UsageError: An option does not fit the agent.
    """

    def __init__(
        self,
        graph: Any,
        *,
        config: Mapping[str, Any] | None = None,
        context: Any = None,
        output_key: str | None = None,
        input_key: str | None = None,
        context_key: str | None = None,
        context_tools: Sequence[str] = (),
        mode: Literal["sync", "async"] | None = None,
        node: str | None = None,
        keep_threads: bool = False,
        version: int | str | None = None,
    ) -> None:
        self.graph = graph
        options = validated(
            Options,
            {
                "config": config,
                "context": context,
                "output_key": output_key,
                "input_key": input_key,
                "context_key": context_key,
                "context_tools": context_tools,
                "mode": mode,
                "node": node,
                "keep_threads": keep_threads,
                "version": version,
            },
        )
        self._agent = agent_of(graph, options)


def agent_of(thing: Any, options: Options, project: Project | None = None) -> Agent:
    """Return the kind of `Agent` that can run the user's object."""
    from langchain_core.runnables import Runnable

    from agent_evals.adapters.inspection import is_graph, is_remote
    from agent_evals.adapters.kinds.functions import FunctionAgent, RunnableAgent
    from agent_evals.adapters.kinds.graphs import GraphAgent
    from agent_evals.adapters.kinds.servers import ServerAgent

    if isinstance(thing, LangGraphAgent):
        given = {name: getattr(options, name) for name in options.model_fields_set}
        return agent_of(thing.graph, thing._agent.options.model_copy(update=given), project)
    if isinstance(thing, Agent):
        return thing
    if is_remote(thing):
        return ServerAgent.of_remote_graph(thing, options)
    if options.keep_threads:
        raise UsageError("`keep_threads` is for an agent on a server")
    if is_graph(thing):
        return GraphAgent(thing, options, project)
    if options.node:
        raise UsageError(f"`node: {options.node}` needs a graph, and this agent is none")
    return (RunnableAgent if isinstance(thing, Runnable) else FunctionAgent)(thing, options)


def as_agent(thing: Any) -> Agent:
    return thing._agent if isinstance(thing, LangGraphAgent) else agent_of(thing, Options())
