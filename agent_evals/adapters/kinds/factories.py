"""A function that builds the agent, called for each trial as the LangGraph server calls it."""

import inspect
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from typing import Any

from langgraph.graph import StateGraph

from agent_evals.adapters.agents import agent_of
from agent_evals.adapters.kinds.arguments import GraphResources, make_resources
from agent_evals.adapters.kinds.graphs import GraphAgent, GraphSession
from agent_evals.adapters.private import server_runtime
from agent_evals.adapters.protocol import Agent, Options, Project, Session
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.runtime.threads import call, enter, run_sync
from agent_evals.runtime.user_files import as_usage_error


def takes_runtime(parameter: inspect.Parameter) -> bool:
    """Return whether a parameter is annotated as a runtime. The annotation may be a string."""
    return "Runtime" in str(parameter.annotation)


class FactoryAgent(Agent):
    """The factory may be sync or async, or a context manager, and take a config and a runtime."""

    def __init__(
        self,
        factory: Callable[..., Any],
        options: Options,
        project: Project | None,
        guard: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self.graph, self.options, self.project = factory, options, project
        self.name = getattr(factory, "__name__", type(factory).__name__)
        self.parameters = list(inspect.signature(factory).parameters.values())
        runtimes = sum(map(takes_runtime, self.parameters))
        if runtimes > 1 or len(self.parameters) - runtimes > 1:
            raise UsageError(
                f"the factory {self.name}() can take a config, a parameter annotated "
                f"`ServerRuntime`, or both; it takes {', '.join(p.name for p in self.parameters)}"
            )
        self._sample: Agent | None = None
        self._guard = guard  # is active while the sample is built

    def sample(self, case: Case) -> Agent:
        """Return one build of the agent, made only to read its schemas, as the server does."""

        async def build() -> Agent:
            async with AsyncExitStack() as exits:
                resources = await make_resources(self.options, case, self.project, exits)
                return await self._build(resources, exits, to_run=False)

        if self._sample is None:
            with self._guard(), as_usage_error(f"calling {self.name}()"):
                self._sample = run_sync(build())
            self.runs_here = self._sample.runs_here
        return self._sample

    def check(self, case: Case) -> None:
        self.sample(case).check(case)

    def state_keys(self, case: Case) -> Collection[str] | None:
        return self.sample(case).state_keys(case)

    def members(self) -> list[str]:
        return self.sample(Case(input="")).members()

    def top_name(self) -> str | None:
        return self.sample(Case(input="")).top_name()

    async def open(self, case: Case) -> Session:
        async with AsyncExitStack() as exits:
            resources = await make_resources(self.options, case, self.project, exits)
            agent = await self._build(resources, exits, to_run=True)
            session = (
                GraphSession(agent, case, resources, exits)
                if isinstance(agent, GraphAgent)
                else await agent.open(case)
            )
            exits.push_async_callback(session.exits.aclose)
            session.exits = exits.pop_all()
        return session

    async def _build(
        self, resources: GraphResources, exits: AsyncExitStack, *, to_run: bool
    ) -> Agent:
        arguments = {
            parameter.name: server_runtime(resources.store, resources.context, to_run=to_run)
            if takes_runtime(parameter)
            else resources.config
            for parameter in self.parameters
        }
        built = await enter(await call(self.graph, **arguments), exits)
        built = built.compile() if isinstance(built, StateGraph) else built
        return agent_of(built, self.options, self.project)
