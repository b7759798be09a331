"""A project's environment variables. Each one that is already set keeps its value."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dotenv.main import DotEnv

from agent_evals.core.errors import UsageError
from agent_evals.core.values import digest

# For each variable that a project lists: a digest of the value that was set for it, or
# null if the shell's was kept. This is in the environment so that it goes wherever the values go.
_RECORD = "AGENT_EVALS_PROJECT_ENV"


def set_project_environment(env: Any, path: Path) -> None:
    """Apply the `env` of the langgraph.json at `path`, over that of any earlier project."""
    earlier = forget_project_environment()
    if isinstance(env, str):
        env = DotEnv(path.parent / env, encoding="utf-8-sig", override=False).dict()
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
    """Return the shell's values that took the place of the project's."""
    record = json.loads(os.environ.get(_RECORD, "{}"))
    return {name: text for name, text in os.environ.items() if record.get(name, "") is None}


def _aliases(name: str) -> list[str]:
    """Return the names of one setting, in the order in which LangSmith's client reads them."""
    if not (match := re.fullmatch(r"LANG(?:SMITH|CHAIN)_(.+)", name)):
        return [name]
    tracing = ["TRACING_V2", "TRACING"]
    endings = tracing if match[1] in tracing else [match[1]]
    return [f"{prefix}_{ending}" for ending in endings for prefix in ("LANGSMITH", "LANGCHAIN")]
