"""Track which of the user's files this process loads, reads or writes, and find them in a crash."""

# Paths are plain strings: the hook runs at each `open`, and must not follow links.
# ruff: noqa: PTH100, PTH112, PTH113, PTH118, PTH120, PTH206

import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib.util import source_from_cache
from operator import is_
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any
from urllib.parse import unquote

from agent_evals.core.errors import UsageError, describe

Listener = Callable[[str], object]


def _real(path: str) -> str:
    """Return the path with links followed and a final separator, to compare it as text."""
    return os.path.normcase(os.path.realpath(path)) + os.sep


_OURS = str(Path(__file__).resolve().parents[1])
_NOT_USERS = tuple(map(_real, (_OURS, sysconfig.get_path("stdlib"), "/proc", "/sys", "/dev")))
_EVENTS = {"open", "os.listdir", "os.scandir", "os.mkdir", "os.rename"}
_EVENTS |= {"sqlite3.connect", "subprocess.Popen"}
_WRITING = os.O_WRONLY | os.O_RDWR

# By absolute path, for the whole process: a module or a cache keeps what an earlier run read.
read: set[str] = set()
_written: set[str] = set()
_listeners: list[Listener] = []
_last_scan: tuple[list[ModuleType], list[ModuleType]] = [], []  # all modules, and the candidates


@cache  # each run asks about every loaded module, and a program may have many thousands
def is_users_file(file: str) -> bool:
    """Return whether a file is outside the system, Python, installed packages and this library."""
    if file.startswith("<"):  # such as <string> and <frozen os>
        return False
    path = _real(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return not is_installed and not path.startswith(_NOT_USERS)


def users_modules() -> list[dict[str, Any]]:
    """Return the globals of each of the user's loaded modules."""
    return [names for names in map(_globals, _candidate_modules()) if _has_users_file(names)]


def _candidate_modules() -> list[ModuleType]:
    """Return the loaded modules that are the user's, or have no file and may yet be given one."""
    global _last_scan
    loaded, (earlier, found) = list(sys.modules.values()), _last_scan
    if len(loaded) != len(earlier) or not all(map(is_, loaded, earlier)):
        ruled_out = set(map(id, earlier)) - set(map(id, found))  # there are thousands
        rest = (m for m in loaded if id(m) not in ruled_out and issubclass(type(m), ModuleType))
        found = [m for m in rest if not _globals(m).get("__file__") or _has_users_file(_globals(m))]
        _last_scan = loaded, found
    return found


def _globals(module: ModuleType) -> dict[str, Any]:
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")  # wakes no lazy module
    return names


def _has_users_file(names: dict[str, Any]) -> bool:
    return type(file := names.get("__file__")) is str and is_users_file(file)


def module_files() -> set[str]:
    """Return the files of the user's loaded modules, without the running script."""
    return {names["__file__"] for names in users_modules()} - {_script()}


def _script() -> str | None:
    return getattr(sys.modules.get("__main__"), "__file__", None)


def used() -> set[tuple[str, bool]]:
    """Return each path that this process has used, with whether it was written."""
    return {(path, False) for path in read | module_files()} | {(p, True) for p in set(_written)}


@lru_cache(maxsize=1 << 14)
def relative(path: str, root: str) -> str:
    """Return a path relative to `root`, with slashes. A folder's listing ends in a slash."""
    name = path
    with suppress(ValueError):  # on Windows, no path leads to another drive
        name = os.path.relpath(path, root)
    return Path(name).as_posix() + "/" * path.endswith(os.sep)


def absolute(name: str, root: str | Path) -> str:
    return os.path.abspath(Path(root, name)) + os.sep * name.endswith("/")


def was_written(path: str) -> bool:
    """Return whether watched code wrote the path, or made a folder that it is in."""
    while path not in _written:
        if path == (path := os.path.dirname(path)):
            return False
    return True


@contextmanager
def watching_files(listener: Listener = id) -> Iterator[None]:
    """Watch every thread. `listener` is told of each path when it is first read or written."""
    _install_hook()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def watching_imports() -> Iterator[None]:
    """Also count the modules that are loaded in the block as read."""
    earlier = module_files()
    with watching_files():
        yield
    read.update(module_files() - earlier)


def note(path: str, *, is_write: bool = False) -> None:
    if path not in (known := _written if is_write else read):
        known.add(path)
        for listener in list(_listeners):
            listener(path)


@cache  # Python cannot remove an audit hook, so it does nothing while nobody watches
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _listeners and event in _EVENTS:
            with suppress(Exception):  # an error here would be raised in the user's code
                _on_event(event, arguments, sys._getframe(1))

    sys.addaudithook(hook)


def _on_event(event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
    if event == "subprocess.Popen":  # what the child reads is unseen, but its script is known
        _, words, folder, _ = arguments
        paths = (os.path.abspath(os.path.join(folder or "", word)) for word in words)
        if script := next(filter(_is_script, paths), None):
            note(script)
        return
    name = os.fsdecode(arguments[1] if event == "os.rename" else arguments[0])
    if event == "sqlite3.connect":  # writes to a database are unseen, so it must be read-only
        if name.startswith("file:") and "mode=ro" in name:
            note(os.path.abspath(unquote(name[5:].removeprefix("//").partition("?")[0])))
        return
    path = os.path.abspath(name)
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & _WRITING)
    if writes and os.path.isdir(path):  # `tempfile` opens a folder, to make a nameless file in it
        return
    if writes or event == "os.rename":
        note(path, is_write=True)
        note(os.path.dirname(path) + os.sep, is_write=True)
    elif event != "open":  # a folder's list of names; importing lists those on the path
        if path not in _projects() and _is_users_read(path, caller):
            note(path + os.sep)
    elif _is_users_read(path, caller):
        path = source_from_cache(path) if path.endswith(".pyc") else path
        if path != _script():
            note(path)


def _is_script(path: str) -> bool:
    is_code = path.endswith((".py", ".js", ".mjs", ".ts", ".sh"))
    return is_code and os.path.isfile(path) and is_users_file(path)


def _projects() -> set[str]:
    return {os.path.abspath(folder) for folder in ("", *sys.path)}


def _is_users_read(path: str, frame: FrameType | None) -> bool:
    """Return whether a read counts: any by the user's code, and a library's inside the project."""
    if path in read or not is_users_file(path):
        return False
    callers = []
    while frame:
        package = str(frame.f_globals.get("__name__"))
        if package.startswith("importlib") and os.path.isdir(path):
            return False
        if package.partition(".")[0] not in sys.stdlib_module_names:
            callers.append((package, frame.f_globals.get("__file__")))
        frame = frame.f_back
    package, file = callers[0] if callers else ("", os.__file__)
    if package.startswith("agent_evals."):  # datasets, tapes and results have their own checks
        return any(package.startswith("agent_evals.lessons") for package, _ in callers)
    return not file or is_users_file(file) or any(map(Path(path).is_relative_to, _projects()))


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Return the user's frames of this error, or of the first of its causes that has any."""
    chain = [error]
    for link in chain:
        frames = traceback.extract_tb(link.__traceback__)
        if theirs := [frame for frame in frames if is_users_file(frame.filename)]:
            return theirs
        grouped = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        causes = (*grouped, link.__cause__ or link.__context__)
        chain += [cause for cause in causes if cause is not None and cause not in chain]
    return []


def crash_report(error: BaseException) -> str:
    """Format an error with the user's frames first, and then the whole traceback."""
    whole = "".join(traceback.format_exception(error))
    if theirs := "".join(traceback.format_list(users_frames(error))):
        return f"In your code:\n{theirs}{describe(error)}\n\n{whole}"
    return whole


@contextmanager
def as_usage_error(doing: str) -> Iterator[None]:
    """Turn an exception into a UsageError that names the user's last line in the traceback."""
    try:
        with watching_imports():
            yield
    except UsageError:
        raise
    except SyntaxError as error:
        raise UsageError(
            f"{doing} failed at {error.filename}:{error.lineno}: SyntaxError: {error.msg}"
        ) from None
    except (Exception, SystemExit) as error:
        place = "".join(f" at {f.filename}:{f.lineno}" for f in users_frames(error)[-1:])
        raise UsageError(f"{doing} failed{place}: {describe(error)}") from None
