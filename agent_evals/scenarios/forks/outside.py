"""Learn which servers, files and programs belong to a world. A fork must leave all others alone."""

import os
import re
import tempfile
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from agent_evals.adapters.interception.background import stack
from agent_evals.adapters.interception.patches import Lease
from agent_evals.adapters.interception.sockets import PROCESS, Address
from agent_evals.adapters.interception.tool_work import FileUse
from agent_evals.adapters.stage import Stage
from agent_evals.scenarios.tapes.network import strings_held_by
from agent_evals.scenarios.tapes.side_effects import PATCHES, Effect, Outside, observer
from agent_evals.scenarios.worlds.world import OpenWorld

_resources = ContextVar["_WorldResources"]("agent_evals_extent")


def watch_set_up(stage: Stage) -> None:
    """Start to note what a world consists of. Call it before the world is set up."""
    _resources.set(resources := _WorldResources())
    observer.set(resources.note)
    stage.exits.enter_context(Lease(*PATCHES).hold())


async def outside_of(opened: OpenWorld | None) -> Outside | None:
    """Stop noting, and return a test for effects outside the world, if there is one."""
    resources = _resources.get()
    try:
        if opened:
            await resources.read(opened)
    finally:
        observer.set(None)
    return resources.is_outside if opened else None


class _WorldResources:
    """What a world creates, what its `read` reaches, and what it hands to the agent."""

    def __init__(self) -> None:
        self.addresses: set[Address] = set()
        self.programs: set[str] = set()
        self.paths: set[Path] = set()  # with all that is below them
        self.handed_over = ""  # the repr of the world's context and config
        self.texts: set[str] = set()  # the strings in that context and config
        self.temporary = Path(tempfile.gettempdir()).resolve()
        self.is_reading = False

    def note(self, effect: Effect) -> None:
        if isinstance(effect, FileUse):
            path = _path_of(effect.path)
            # Setting up also opens the originals that it copies.
            is_new = effect.changes and not os.path.lexists(path)
            is_read = self.is_reading and path not in (self.temporary, Path(os.devnull))
            if is_new or (is_read and not _is_importing()):
                self.paths.add(path)
        elif self.is_reading and effect.address == PROCESS:
            self.programs.update(_words_of(effect.command)[:1])
        elif self.is_reading:
            self.addresses.add(effect.address)

    async def read(self, opened: OpenWorld) -> None:
        self.is_reading = True
        await opened.read()
        self.is_reading = False
        given = [opened.world.context, opened.world.config]
        self.handed_over = repr(given)
        self.texts = set(strings_held_by(given, depth=5))

    @cached_property  # the context may hold all the world's data
    def _named_paths(self) -> set[Path]:
        return {path for text in self.texts if text and (path := _path_of(text)) != path.parent}

    def is_outside(self, effect: Effect) -> bool:
        if isinstance(effect, FileUse):
            return not (self._has(effect.path) or self._is_harmless(effect))
        if effect.address == PROCESS:
            words = _words_of(effect.command)
            return self.programs.isdisjoint(words[:1]) and not any(map(self._has, words))
        address = effect.address
        is_own = address in self.addresses or _mentions_address(self.handed_over, address)
        return not (is_own or effect.asks_a_model)

    def _has(self, text: str) -> bool:
        around = {path := _path_of(text), *path.parents}
        return bool(around & self.paths or around & self._named_paths)

    def _is_harmless(self, use: FileUse) -> bool:
        """Return whether it is a temporary file, or a database that no change can reach."""
        path = _path_of(use.path)
        if use.event == "sqlite3.connect" and re.search(r"^$|:memory:|mode=(ro|memory)", use.path):
            return True
        if is_new := path.parent == self.temporary and not os.path.lexists(path):
            self.paths.add(path)
        # `tempfile` opens the folder itself, to make a nameless file in it.
        return is_new or (use.event == "open" and path in (self.temporary, Path(os.devnull)))


def _path_of(text: str) -> Path:
    """Return the real path of a file's name, or of its URL such as `sqlite:///shop.db`."""
    if url := re.match(r"(?:file:(?://)?|[\w+]+:///)([^?]*)", text):
        text = unquote(url[1])
    return Path(os.path.realpath(text.partition("\0")[0]))


def _words_of(command: tuple[object, ...]) -> list[str]:
    """Return the words of a command, from its program on. A shell's are those of its script."""
    texts = list(strings_held_by(command, depth=3))
    texts = texts[3:] if texts[2:3] == ["-c"] and texts[0].endswith("sh") else texts
    words = [word for text in texts for word in re.findall(r"""[^\s"'=<>;|&]+""", text)]
    return [*words, *filter(None, texts)]


def _is_importing() -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith("importlib") for frame in stack())


def _mentions_address(text: str, address: Address) -> bool:
    """Return whether a text has an address. A port is enough, as the host may be resolved."""
    host, port = address
    by_host = port in (None, 0, 80, 443) and re.search(
        rf"(?<![\w.-]){re.escape(host)}(?![\w.-])", text
    )
    return bool(by_host or (port and re.search(rf"(:|port=){port}\b", text)))
