"""Load the user's code from `file.py:name` or `module:name`."""

import importlib
import importlib.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from agent_evals.adapters.interception.background import stack
from agent_evals.adapters.interception.patches import Lease, Patch
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.values import digest
from agent_evals.runtime import user_files
from agent_evals.runtime.object_digests import is_users_code
from agent_evals.runtime.source_files import imported_files
from agent_evals.runtime.user_files import as_usage_error, is_users_file, module_files

_served_folders = set[str]()


@dataclass(frozen=True)
class Loaded:
    value: Any
    source: str  # a digest of the file that defines it


variables_read: set[str] = set()  # the environment variables that the user's imports asked for
# The files of modules that the user imported before we did, so what they read was not seen.
imported_unwatched: set[str] = set()


def _note_variable(read: Any, environment: Any, name: Any) -> Any:
    callers = (frame.f_globals for frame in stack(sys._getframe(1)))
    caller = next((names for names in callers if not _is_wrapper_module(names)), {})
    if environment is os.environ and is_users_file(caller.get("__file__") or "<none>"):
        variables_read.add(name)
    return read(environment, name)


def _is_wrapper_module(names: dict[str, Any]) -> bool:
    return names.get("__name__") in ("os", "collections.abc", Patch.__module__)


def _note_settings(initialise: Any, settings: Any, /, *args: Any, **kwargs: Any) -> None:
    """Note the fields of pydantic-settings, which copies the whole environment to read them."""
    prefix, fields = settings.model_config.get("env_prefix", ""), type(settings).model_fields
    if is_users_code(type(settings)):
        variables_read.update(f"{prefix}{name}".upper() for name in fields)
    initialise(settings, *args, **kwargs)


watching_variables = Lease(
    Patch(type(os.environ), "__getitem__", _note_variable),
    Patch("pydantic_settings:BaseSettings", "__init__", _note_settings),
).hold


def load(reference: str, root: Path, *, as_served: bool = False) -> Loaded:
    """Import what a reference names, starting from `root`. `add_to_path` explains `as_served`."""
    where, _, name = reference.rpartition(":")
    if not where or not name or "/" in name or "\\" in name:
        raise UsageError(f"{reference!r} should be `file.py:name` or `module:name`")
    if where.endswith(".py") and not (root / where).is_file():
        raise UsageError(f"there is no file {root / where}")
    with as_usage_error(f"importing {where}"), watching_variables():
        add_to_path(root, as_served=as_served)
        module = (
            _import_file((root / where).resolve(), as_served)
            if where.endswith(".py")
            else importlib.import_module(where)
        )
    value: Any = module
    for part in name.split("."):
        if not hasattr(value, part):
            names = (n for n in dir(value) if not n.startswith("_"))
            raise UsageError(f"{where}: {unknown('name', part, names)}")
        value = getattr(value, part)
    file = getattr(module, "__file__", None)
    if file and (unwatched := module_files() - user_files.read):
        imported_unwatched.update(unwatched & {file, *imported_files(file)})
    return Loaded(value, digest(Path(file).read_bytes().hex()) if file else "")


def add_to_path(folder: Path, *, as_served: bool = False) -> None:
    """Put a folder first, as Python does for a script, or after the installed packages.

    The second is what a LangGraph server does. It still goes before earlier projects' folders.
    """
    if (entry := str(folder.resolve())) not in sys.path:
        projects = (place for place, each in enumerate(sys.path) if each in _served_folders)
        sys.path.insert(next(projects, len(sys.path)) if as_served else 0, entry)
        if as_served:
            _served_folders.add(entry)
    importlib.invalidate_caches()


def _import_file(path: Path, as_served: bool) -> ModuleType:
    """Import under the name that the user's other files would use, so it runs only once."""
    top = path.parent
    parts = [] if path.stem == "__init__" else [path.stem]
    while (top / "__init__.py").is_file():
        top, parts = top.parent, [top.name, *parts]
    add_to_path(top, as_served=as_served)
    name = ".".join(parts)
    if len(parts) > 1 or path.stem == "__init__":
        _unload_same_name(top / parts[0])
        return importlib.import_module(name)
    if _file_of(name) != path:
        name = f"{name}_{digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _file_of(name: str) -> Path | None:
    """Return the file that `import name` gives."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        spec = importlib.util.find_spec(name) if "." not in name else None
        file = spec and spec.origin
    return Path(file).resolve() if file else None


def _unload_same_name(package: Path) -> None:
    """Unload another project's package of the same name, which is often `agent`."""
    if (file := _file_of(package.name)) and file.parent != package:
        for name in [name for name in sys.modules if name.split(".")[0] == package.name]:
            del sys.modules[name]
        sys.path.insert(0, str(package.parent))


def is_reference(name: Any) -> bool:
    return isinstance(name, str) and ":" in name
