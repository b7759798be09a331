"""The one place that changes other libraries' attributes, and changes them back.

A `Patch` is installed while at least one `Lease` on it is held.
"""

import importlib.util
import inspect
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce, wraps
from importlib.machinery import ModuleSpec
from typing import Any

_lock = threading.RLock()  # re-entrant, because the garbage collector may release a hold


@dataclass(frozen=True)
class Patch:
    """Routes the calls of a function or a method through `around(original, *args, **kwargs)`.

    `owner` is a class, a module, or the name of one as `module` or `module:Class`. A module that
    is named is never imported for this. It is patched as soon as something else imports it.
    """

    owner: Any
    name: str
    around: Callable[..., Any]

    def install(self) -> Callable[[], None] | None:
        """Return the function that undoes it, or None if the owner is not loaded yet."""
        owner = self.owner
        if isinstance(owner, str):
            module, _, name = owner.partition(":")
            owner = sys.modules.get(module)
            owner = getattr(owner, name, None) if name else owner
        if owner is None or not hasattr(owner, self.name):
            return None
        attribute = _attributes.get((owner, self.name)) or _Attribute(owner, self.name)
        attribute.add(self.around)
        return partial(attribute.remove, self.around)


class _Attribute:
    """A patched attribute. Its patches may be added and removed in any order."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name, self.is_own = owner, name, name in vars(owner)
        self.call = self.original = getattr(owner, name)
        self.arounds: list[Callable[..., Any]] = []

        def now(*args: Any, **kwargs: Any) -> Any:
            return self.call(*args, **kwargs)

        async def later(*args: Any, **kwargs: Any) -> Any:
            return await self.call(*args, **kwargs)

        is_async = inspect.iscoroutinefunction(self.original)
        setattr(owner, name, entry := wraps(self.original)(later if is_async else now))
        self.entry_id = id(entry)
        _attributes[owner, name] = self

    def add(self, around: Callable[..., Any]) -> None:
        self.arounds.append(around)
        self.call = partial(around, self.call)

    def remove(self, around: Callable[..., Any]) -> None:
        self.arounds.remove(around)
        self.call = reduce(lambda inner, outer: partial(outer, inner), self.arounds, self.original)
        if self.arounds:
            return
        del _attributes[self.owner, self.name]
        if id(vars(self.owner).get(self.name)) != self.entry_id:
            return  # another library has wrapped it since, so ours stays and only passes calls on
        if self.is_own:
            setattr(self.owner, self.name, self.original)
        else:
            delattr(self.owner, self.name)


_attributes: dict[tuple[Any, str], _Attribute] = {}
_users: Counter[Patch] = Counter()
_undo: dict[Patch, Callable[[], None]] = {}


class Lease:
    """Keeps patches installed for as long as any of its holds is unreleased."""

    def __init__(self, *patches: Patch) -> None:
        self._patches, self._holds = list(patches), 0

    @property
    def is_held(self) -> bool:
        return self._holds > 0

    def hold(self) -> "Hold":
        with _lock:
            self._holds += 1
            if self._holds == 1:
                _use(self._patches)
        return Hold(self._release)

    def add(self, patch: Patch) -> None:
        """Include a patch that turned out to be needed."""
        with _lock:
            if patch not in self._patches:
                self._patches.append(patch)
                _use([patch] if self.is_held else [])

    def _release(self) -> None:
        with _lock:
            self._holds -= 1
            if not self._holds:
                _drop(self._patches)


class Hold:
    """One user of a lease. It is also released when it is garbage, as with a cancelled job."""

    def __init__(self, release: Callable[[], None]) -> None:
        self._pending = [release]

    def release(self) -> None:
        with suppress(IndexError):
            self._pending.pop()()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._pending and not is_finalizing():
            self.release()


def _use(patches: list[Patch]) -> None:
    _users.update(patches)
    _install(patches)
    # A new list, since another thread may be going through the old one.
    if _AfterImport not in sys.meta_path and len(_undo) < len(_users):
        sys.meta_path = [_AfterImport, *sys.meta_path]


def _install(patches: list[Patch]) -> None:
    for patch in patches:
        if patch not in _undo and (undo := patch.install()):
            _undo[patch] = undo


def _drop(patches: list[Patch]) -> None:
    for patch in patches:
        _users[patch] -= 1
        if not _users[patch]:
            del _users[patch]
            if undo := _undo.pop(patch, None):
                undo()
    if not _users:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _AfterImport]


class _AfterImport:
    """An import hook that installs the patches of a module which is imported during a run."""

    searching = threading.local()

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        owners = (patch.owner for patch in list(_users) if isinstance(patch.owner, str))
        if vars(cls.searching) or name not in (owner.partition(":")[0] for owner in owners):
            return None
        cls.searching.name = name
        try:
            spec = importlib.util.find_spec(name)
        finally:
            del cls.searching.name
        loader: Any = spec and spec.loader
        if loader is None:
            return spec

        def exec_module(module: Any) -> None:
            del loader.exec_module
            loader.exec_module(module)
            with _lock:
                _install(list(_users))

        loader.exec_module = exec_module
        return spec
