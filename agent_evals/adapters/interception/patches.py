"""Patch other code's attributes and functions, and restore them. No other module does this.

A `Patch` is installed while at least one `Lease` on it is held.
"""

import ctypes
import gc
import importlib.util
import inspect
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from agent_evals.runtime.user_files import is_users_file

_MAX_KEPT = 400  # restored attributes whose wrappers are kept for the next trial
_IMMUTABLE_TYPE = 1 << 8  # of `type.__flags__`

_lock = threading.RLock()  # re-entrant, because the garbage collector may release a hold
if sys.platform != "win32":  # a child must not inherit it from a thread that the child lacks
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Patch(NamedTuple):
    """Routes the calls of a function or a method through `around(original, *args, **kwargs)`.

    `owner` is a class, a module, or the name of one as `module` or `module:Class`. A module that
    is named is never imported for this. It is patched as soon as something else imports it.
    """

    owner: Any
    name: str
    around: Callable[..., Any]

    def install(self) -> Callable[[], None] | None:
        """Return the function that undoes it, or None if the owner is not loaded yet.

        A subclass may override this to patch something other than an attribute.
        """
        owner, name, around = self
        if isinstance(owner, str):
            module, _, kind = owner.partition(":")
            owner = sys.modules.get(module)
            owner = getattr(owner, kind, None) if kind else owner
        if owner is None or (original := getattr(owner, name, None)) is None:
            return None
        attribute = _attributes.get((owner, name))
        if not (attribute and (attribute.arounds or attribute.original is original)):
            attribute = _Attribute(owner, name, original)
        attribute.add(around)
        return partial(attribute.remove, around)


class AuditPatch(Patch):
    """Calls `around(event, arguments)` before each of Python's audit events that `owner` lists."""

    def install(self) -> Callable[[], None]:
        _install_audit_hook()
        _audited.update(self.owner)
        _audit_patches.append(self)
        return partial(_audit_patches.remove, self)


_audit_patches: list[AuditPatch] = []
_audited: set[str] = set()  # the events that any of them has listed; Python raises many more


@cache  # Python cannot remove an audit hook, so it does nothing while no patch is installed
def _install_audit_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _audited:
            for events, _, around in list(_audit_patches):
                if event in events:
                    around(event, arguments)

    sys.addaudithook(hook)


class _Attribute:
    """An attribute to patch. Its patches may be added and removed in any order."""

    def __init__(self, owner: Any, name: str, original: Any) -> None:
        self.owner, self.name, self.original, self.is_inherited = owner, name, original, False
        self.arounds: list[Callable[..., Any]] = []

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = original
            for around in self.arounds.copy():
                call = partial(around, call)
            return call(*args, **kwargs)

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            return await wrapper(*args, **kwargs)

        is_async = inspect.iscoroutinefunction(original)
        self.wrapper = wraps(original)(async_wrapper if is_async else wrapper)

    def add(self, around: Callable[..., Any]) -> None:
        if not self.arounds:
            self.is_inherited = self.name not in self.owner.__dict__
            _set(self.owner, self.name, self.wrapper)
            _attributes[self.owner, self.name] = self
        self.arounds.append(around)

    def remove(self, around: Callable[..., Any]) -> None:
        self.arounds.remove(around)
        if self.arounds:
            return
        # If another library has wrapped it since, ours stays and only passes calls on.
        is_on_top = self.owner.__dict__.get(self.name) is self.wrapper
        if is_on_top and self.is_inherited:
            delattr(self.owner, self.name)
        elif is_on_top:
            _set(self.owner, self.name, self.original)
        if not is_on_top or len(_attributes) > _MAX_KEPT:
            del _attributes[self.owner, self.name]


def _set(owner: Any, name: str, value: Any) -> None:
    """Set an attribute, even of a class that is written in C and refuses `setattr`."""
    if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE:
        (attributes,) = gc.get_referents(vars(owner))
        attributes[name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))  # Python caches methods
    else:
        setattr(owner, name, value)


_attributes: dict[tuple[Any, str], _Attribute] = {}
_users: dict[Patch, int] = {}  # how many held leases have each patch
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

    @property
    def is_held(self) -> bool:
        return bool(self._pending)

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
    for patch in patches:
        _users[patch] = _users.get(patch, 0) + 1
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
        if (users := _users[patch] - 1) > 0:
            _users[patch] = users
            continue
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


class CodePatch(Patch):
    """Routes the calls of `owner` through `around(self, original, *args, **kwargs)`.

    It replaces the function's code, and so reaches callers that already hold the function.
    `owner` is a function, or a method that is bound to one object. `name` is for `around` to use.
    """

    def install(self) -> Callable[[], None]:
        function = _function_of(self.owner)
        if function not in _redirects:
            _redirects[function] = _Redirect(function)
        _redirects[function].patches.append(self)
        return partial(_redirects[function].remove, self)

    def call(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self.owner, MethodType):
            return self.around(self, original, *args, **kwargs)
        if args and args[0] is self.owner.__self__:
            return self.around(self, partial(original, args[0]), *args[1:], **kwargs)
        return original(*args, **kwargs)


def is_patchable(body: Any) -> bool:
    """Return whether this is the user's function or method, or a decorator's wrapper of one."""
    if not isinstance(function := _function_of(body), FunctionType):
        return False
    codes = (getattr(f, "__code__", None) for f in (unpatched(function), inspect.unwrap(function)))
    return any(code and is_users_file(code.co_filename) for code in codes)


def unpatched(function: FunctionType) -> FunctionType:
    """Return a function that has the code which this one was defined with."""
    redirect = _redirects.get(function)
    return redirect.real if redirect else function


def _function_of(body: Any) -> Any:
    return body.__func__ if isinstance(body, MethodType) else body


class _Redirect:
    def __init__(self, function: FunctionType) -> None:
        self.function, code = function, function.__code__
        self.patches: list[CodePatch] = []
        self.real = real = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        real.__kwdefaults__ = function.__kwdefaults__
        real.__annotations__, real.__doc__ = function.__annotations__, function.__doc__
        vars(real).update(vars(function))

        def routed(*args: Any, **kwargs: Any) -> Any:
            call: Callable[..., Any] = real
            for patch in list(self.patches):
                call = partial(patch.call, call)
            return call(*args, **kwargs)

        new = _routing_code(len(code.co_freevars), inspect.iscoroutinefunction(function))
        constants = tuple(routed if each == "routed" else each for each in new.co_consts)
        vars(function).setdefault("__wrapped__", real)  # for `inspect.signature` and `getsource`
        function.__code__ = new.replace(co_consts=constants, co_name=code.co_name)

    def remove(self, patch: CodePatch) -> None:
        self.patches.remove(patch)
        if not self.patches:
            self.function.__code__ = self.real.__code__
            if vars(self.function).get("__wrapped__") is self.real:
                del vars(self.function)["__wrapped__"]
            del _redirects[self.function]


_redirects: dict[FunctionType, _Redirect] = {}


@cache
def _routing_code(free_variables: int, is_async: bool) -> CodeType:
    """Return code that calls its constant "routed", as it runs among the user's globals.

    Python wants a function's new code to have as many free variables as the old.
    """
    free = [f"free{n}" for n in range(free_variables)]
    define, wait = ("async def", "await") if is_async else ("def", "")
    source = f"""
def outer({", ".join(free)}):
    {define} inner(*args, **kwargs):
        lambda: [{", ".join(free)}]
        routed = "routed"
        return {wait} routed(*args, **kwargs)
    return inner
"""
    scope: dict[str, Any] = {}
    exec(source, scope)
    code: CodeType = scope["outer"](*free).__code__
    return code
