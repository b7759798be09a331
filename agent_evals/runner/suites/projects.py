"""A langgraph.json, read as `langgraph dev` reads it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agent_evals.adapters.kinds.provisions import Project
from agent_evals.core.errors import UsageError, unknown
from agent_evals.files.disk import read_json
from agent_evals.runner.suites.environment import set_project_environment
from agent_evals.runner.suites.imports import Loaded, add_to_path, load
from agent_evals.runtime.tracebacks import users_code


def served_graphs(path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """The graphs of a langgraph.json by name, and the whole file."""
    settings = read_json(path)
    graphs = settings.get("graphs") if isinstance(settings, dict) else None
    if not graphs or not isinstance(graphs, dict):
        raise UsageError(f"{path} lists no `graphs`")
    return {
        name: str(g.get("path") if isinstance(g, dict) else g) for name, g in graphs.items()
    }, settings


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
    set_project_environment(settings.get("env") or {}, path)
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
    """A store may also be written `module.name`."""
    return path if ":" in path else ":".join(path.rsplit(".", 1))


def _index(index: Mapping[str, Any], path: Path) -> dict[str, Any]:
    from langgraph.store.base import ensure_embeddings

    if not isinstance(embed := index.get("embed"), str):
        raise UsageError(f"{path}: `store.index` needs `embed`: a model, or `file.py:function`")
    embed = load(embed, path.parent, as_served=True).value if ".py:" in embed else embed
    with users_code(f"loading `store.index.embed` of {path.name}"):
        return {**index, "embed": ensure_embeddings(embed)}
