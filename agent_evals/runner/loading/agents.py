"""Build an agent from the path or the URL that names it."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from agent_evals.adapters.agents import agent_of
from agent_evals.adapters.protocol import Agent, Options, Service
from agent_evals.runner.loading.imports import load, watching_variables
from agent_evals.runtime.user_files import as_usage_error


class AgentSpec(Service, Options):
    """A `path` to import, a `graph` at a LangGraph server's `url`, or a `request` to a service."""

    key_kind = Options.key_kind

    path: str | None = None
    graph: str | None = None
    api_key_env: str | None = None

    @model_validator(mode="after")
    def _check_location(self) -> Self:
        if bool(self.path) == bool(self.url):
            raise ValueError("give a `path`, or a `url` with a `graph` or a `request`")
        if (self.path or "").startswith(("http://", "https://")):
            raise ValueError(
                "an agent on a server is written {url: ..., graph: NAME}, "
                "and an HTTP service {url: ..., request: {text: $input}}"
            )
        if self.path and (self.graph or self.api_key_env or self.headers):
            raise ValueError("`graph`, `api_key_env` and `headers` go with `url`, not with `path`")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("`url` starts with http:// or https://")
        if self.request is not None:
            if self.path or self.graph:
                raise ValueError("`request` is for an HTTP service, which has no `path` or `graph`")
            if self.api_key_env:
                raise ValueError(
                    "a service's key goes in a header, as in "
                    f'`headers: {{Authorization: "Bearer ${{{self.api_key_env}}}"}}`'
                )
        elif self.output or self.messages or self.tool_calls or self.thread:
            raise ValueError("`output`, `messages`, `tool_calls` and `thread` go with `request`")
        elif self.url and not self.graph:
            raise ValueError(
                "`url` needs `graph`: the name of a graph, or the id of an assistant. "
                "A plain HTTP service needs `request`: the JSON to send it"
            )
        return self


def as_agent_mapping(agent: Any) -> Any:
    """Expand a bare import path to `{"path": ...}`, and return anything else as it is."""
    return {"path": agent} if isinstance(agent, str) else agent


def build_agent(
    spec: AgentSpec, root: Path, guard: Callable[[], AbstractContextManager[Any]] = nullcontext
) -> tuple[Agent, str]:
    """Return the agent that a spec names, and a digest of its file.

    `guard` is entered whenever a factory is called outside a trial.
    """
    from langchain_core.runnables import Runnable
    from langgraph.graph import StateGraph

    from agent_evals.adapters.kinds.factories import FactoryAgent
    from agent_evals.adapters.kinds.servers import ServerAgent
    from agent_evals.adapters.kinds.services import ServiceAgent
    from agent_evals.runner.loading.projects import load_served

    given = spec.model_fields_set & Options.model_fields.keys()
    options = Options(**{name: getattr(spec, name) for name in given})
    if spec.request is not None:
        return ServiceAgent(spec, options), ""
    if not spec.path:
        assert spec.url and spec.graph
        return ServerAgent.at(spec.url, spec.graph, spec.api_key_env, spec.headers, options), ""
    path = f"{spec.path}:" if spec.path.endswith(".json") else spec.path
    where, _, name = path.rpartition(":")
    is_served = where.endswith(".json")
    loaded, project = (
        load_served(root / where, name)
        if is_served
        else (load(path.removesuffix("()"), root), None)
    )
    thing = loaded.value
    if path.endswith("()"):
        return FactoryAgent(_without_arguments(thing), options, None, guard), loaded.source
    if is_served and isinstance(thing, StateGraph):
        with as_usage_error("compiling the graph"):
            thing = thing.compile()
    elif is_served and callable(thing) and not isinstance(thing, Runnable):
        return FactoryAgent(thing, options, project, guard), loaded.source
    elif _builds_an_agent(thing):
        if not _is_called_once(thing):
            return FactoryAgent(thing, options, None, guard), loaded.source
        with guard(), as_usage_error(f"calling {thing.__name__}()"), watching_variables():
            thing = thing()
    return agent_of(thing, options, project), loaded.source


def _without_arguments(factory: Any) -> Any:
    def build() -> Any:
        return factory()

    build.__name__ = getattr(factory, "__name__", "the factory")
    return build


def _builds_an_agent(thing: Any) -> bool:
    """Return whether this is a factory: a function that takes no user input."""
    from agent_evals.adapters.kinds.factories import takes_runtime

    return inspect.isfunction(thing) and all(
        parameter.name == "config" or takes_runtime(parameter)
        for parameter in inspect.signature(thing).parameters.values()
    )


def _is_called_once(factory: Any) -> bool:
    """Return whether a factory is sync and takes nothing, so one call serves the whole run."""
    body = inspect.unwrap(factory)
    holds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    return not inspect.signature(factory).parameters and not any(test(body) for test in holds)
