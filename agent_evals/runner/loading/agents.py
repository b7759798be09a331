"""Build an agent from the import path, the langgraph.json or the URL that names it."""

import inspect
import io
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self

from dotenv.main import DotEnv
from pydantic import model_validator

from agent_evals.adapters.agents import agent_of
from agent_evals.adapters.protocol import Agent, Options, Project, Service
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.values import digest
from agent_evals.files.disk import read_json, read_text
from agent_evals.runner.loading.imports import Loaded, add_to_path, load, watching_variables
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


# Holds a digest of each value that a project has set, or null where the shell's value was kept.
# It is itself in the environment, so that it goes wherever the values go.
_RECORD = "AGENT_EVALS_PROJECT_ENV"


def _set_project_environment(env: Any, path: Path) -> None:
    """Apply the `env` of the langgraph.json at `path`, over that of any earlier project.

    A variable that the shell has set keeps its value.
    """
    earlier = forget_project_environment()
    if isinstance(env, str):
        text = read_text(file) if (file := path.parent / env).exists() else ""
        env = DotEnv(None, io.StringIO(text, newline=None), override=False).dict()
    if not isinstance(env, Mapping):
        raise UsageError(f"{path}: `env` is the path of a file, or a mapping of names to values")
    shell, record = dict(os.environ), dict[str, str | None]()
    listed = {alias for name in env for alias in _aliases(name)}
    kept = {name: value for name, value in earlier.items() if name not in listed}
    for name, value in {**kept, **env}.items():
        in_shell = [alias for alias in _aliases(name) if alias in shell]
        record |= dict.fromkeys(in_shell)
        if name not in shell and value is not None:
            # An alias is set rather than left out, or the graph's own `load_dotenv()` would set it.
            given = [shell[alias] for alias in in_shell] or [str(value)]
            os.environ[name] = next(filter(str.strip, given), given[0])
            record[name] = digest(os.environ[name])
    if record:
        os.environ[_RECORD] = json.dumps(record)


def forget_project_environment() -> dict[str, str]:
    """Unset and return what projects have set, so that it is not taken for the shell's."""
    record = json.loads(os.environ.pop(_RECORD, "{}"))
    unchanged = [name for name in record if digest(os.environ.get(name)) == record[name]]
    return {name: os.environ.pop(name) for name in unchanged}


def shell_overrides() -> dict[str, str]:
    """Return the shell's values that took the place of a project's."""
    record = json.loads(os.environ.get(_RECORD, "{}"))
    return {name: value for name, value in os.environ.items() if record.get(name, "") is None}


def _aliases(name: str) -> list[str]:
    """Return the names of one setting, in the order in which LangSmith's client reads them."""
    if not (match := re.fullmatch(r"LANG(?:SMITH|CHAIN)_(.+)", name)):
        return [name]
    tracing = ["TRACING_V2", "TRACING"]
    endings = tracing if match[1] in tracing else [match[1]]
    return [f"{prefix}_{ending}" for ending in endings for prefix in ("LANGSMITH", "LANGCHAIN")]


def served_graphs(path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the graphs of a langgraph.json by name, and the file's whole content."""
    settings = read_json(path)
    graphs = settings.get("graphs") if isinstance(settings, dict) else None
    if not graphs or not isinstance(graphs, dict):
        raise UsageError(f"{path} lists no `graphs`")
    paths = {name: str(g.get("path") if isinstance(g, dict) else g) for name, g in graphs.items()}
    return paths, settings


def load_served(path: Path, name: str) -> tuple[Loaded, Project]:
    """Set up the project's environment and import path, and load its graph or factory."""
    graphs, settings = served_graphs(path)
    if not name and len(graphs) == 1:
        (name,) = graphs
    if name not in graphs:
        raise UsageError(f"{path}: {unknown('graph', name, graphs)}")
    if Path(graphs[name].rpartition(":")[0]).suffix in (".js", ".mjs", ".ts", ".mts"):
        raise UsageError(f"{path}: {name} is a JavaScript graph, which cannot run in Python")
    root = path.parent
    _set_project_environment(settings.get("env") or {}, path)
    for dependency in (".", *(settings.get("dependencies") or ())):
        if (folder := root / str(dependency)).is_dir():
            add_to_path(folder, as_served=True)
        if (folder / "src").is_dir():  # the server finds it because the project was installed
            add_to_path(folder / "src")
    loaded, store = load(graphs[name], root, as_served=True), settings.get("store") or {}
    own_store = None
    if store.get("path"):
        own_store = load(_as_reference(store["path"]), root, as_served=True).value
    index = _index(store["index"], path) if store.get("index") and not own_store else None
    return loaded, Project(name, index, own_store, has_auth=bool(settings.get("auth")))


def _as_reference(path: str) -> str:
    """Turn `module.name` into `module:name`, as a store may be written either way."""
    return path if ":" in path else ":".join(path.rsplit(".", 1))


def _index(index: Mapping[str, Any], path: Path) -> dict[str, Any]:
    from langgraph.store.base import ensure_embeddings

    if not isinstance(embed := index.get("embed"), str):
        raise UsageError(f"{path}: `store.index` needs `embed`: a model, or `file.py:function`")
    embed = load(embed, path.parent, as_served=True).value if ".py:" in embed else embed
    with as_usage_error(f"loading `store.index.embed` of {path.name}"):
        return {**index, "embed": ensure_embeddings(embed)}
