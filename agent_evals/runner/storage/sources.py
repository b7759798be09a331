"""sources.jsonl: digests of the user's files that a run read, and the packages that it loaded."""

import hashlib
import io
import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from agent_evals.core.values import digest
from agent_evals.files.disk import append_line, json_bytes
from agent_evals.runtime import user_files
from agent_evals.runtime.secrets import Secrets, masked

SOURCES = "sources.jsonl"
PACKAGE = "package "  # before the name of one, to tell it from a path
_LARGEST_TEXT = 1 << 24

Sources = dict[str, str | None]  # None is for a file that the run itself wrote


def read_sources(folder: Path) -> Sources:
    found: Sources = {}
    path = folder / SOURCES
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # it was cut short, so no result came after it
            found |= json.loads(line)
    return found


def differences(a: Mapping[str, str | None], b: Mapping[str, str | None]) -> list[str]:
    return [name for name, found in a.items() if found and b.get(name) not in (None, found)]


def edited_since(folder: Path, roots: Iterable[str]) -> list[str]:
    """Return the files and packages that have changed since a stored run used them.

    The project may have moved, so each file is looked for under each of `roots`.
    """
    earlier, now, roots = read_sources(folder), Sources(), list(roots)
    for name in earlier:
        if name.startswith(PACKAGE):
            now[name] = _version(name.removeprefix(PACKAGE))
        else:
            paths = [user_files.absolute(name, root) for root in roots]
            path = next(filter(os.path.exists, paths), paths[0])
            now[name] = None if user_files.was_written(path) else _digest(path)
    return differences(earlier, now)


class SourceLog:
    """Adds each file to a run's sources before any result that may depend on it is stored."""

    def __init__(self, folder: Path, root: str, digests: dict[str, str], secrets: Secrets) -> None:
        self._path, self._root, self._digests = folder / SOURCES, root, digests
        self._known, self._pending = read_sources(folder), Sources()
        self._secrets, self._modules, self._lock = secrets.known, 0, threading.RLock()

    def note(self, path: str) -> None:
        """Log a file at once, so that even a killed run knows which files the agent wrote."""
        self._add(path)
        with suppress(OSError):  # `save` tries again
            self._flush()

    def save(self) -> None:
        """Log the modules and packages that were loaded since the last call. May raise OSError."""
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            for path in user_files.read | user_files.module_files():
                self._add(path)
            for name in _loaded_packages():
                self._set(PACKAGE + name, _version(name))
        self._flush()

    def _add(self, path: str) -> None:
        name = user_files.relative(path, self._root)
        if user_files.was_written(path):
            if self._known.get(name):
                self._set(name, None)
        elif name not in self._known and not any(secret in name for secret in self._secrets):
            if path not in self._digests:
                self._digests[path] = _digest(path)
            self._set(name, self._digests[path])

    def _set(self, name: str, found: str | None) -> None:
        with self._lock:
            if found is None or name not in self._known:
                self._known[name] = self._pending[name] = found

    def _flush(self) -> None:
        with self._lock:
            lines, self._pending = self._pending, {}  # first, as `note` is told of this write too
            try:
                if lines:
                    append_line(self._path, json_bytes(dict(sorted(lines.items()))))
            except OSError:
                self._pending = lines | self._pending
                raise


def _digest(path: str) -> str:
    """Return a file's digest, ignoring line endings and the secrets in a .env file."""
    file = Path(path)
    try:
        if path.endswith(os.sep):
            return digest(sorted({each.name for each in file.iterdir()} - {"__pycache__"}))
        if not file.is_file():  # reading a pipe would take its content
            return "missing"
        with file.open("rb") as opened:
            if file.stat().st_size > _LARGEST_TEXT:
                return hashlib.file_digest(opened, "sha256").hexdigest()[:16]
            content = opened.read().replace(b"\r\n", b"\n")
    except OSError:
        return "missing"
    if file.name.startswith(".env") or file.suffix == ".env":
        text = io.StringIO(content.decode(errors="replace"))
        return digest(masked(dotenv_values(stream=text, interpolate=False)))
    return hashlib.sha256(content).hexdigest()[:16]


def _packages(**name: Any) -> Iterable[Distribution]:
    """Return the installed packages, without the copies that a library such as Ray bundles."""
    folders = [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
    return distributions(path=folders, **name)


@cache
def _installed() -> list[tuple[Distribution, set[str]]]:
    """Return each package with its top-level modules. `packages_distributions` is far slower."""
    top = re.compile(r"^(\w+)(?:/|\.py)", re.MULTILINE)
    return [(each, set(top.findall(each.read_text("RECORD") or ""))) for each in _packages()]


def _loaded_packages() -> list[str]:
    return [_name(each) for each, tops in _installed() if any(top in sys.modules for top in tops)]


@cache
def _name(package: Distribution) -> str:
    return package.name


@cache
def _version(package: str) -> str:
    return next((each.version for each in _packages(name=package)), "missing")
