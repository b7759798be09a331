"""The `World` class, and how one is opened, read and closed however its trial ends."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import KW_ONLY, dataclass
from typing import Any

from agent_evals.adapters.stage import StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import describe
from agent_evals.core.values import clip, compact, signature
from agent_evals.runtime.threads import Jobs, enter, wait_or_cancel
from agent_evals.runtime.user_files import users_frames
from agent_evals.scenarios.worlds.snapshots import Snapshot, snapshot
from agent_evals.traces.content import decoded
from agent_evals.traces.schemas import search

CLOSING_SECONDS = 30


@dataclass(frozen=True)
class World:
    """What the agent's tools act on in one trial, such as a database.

    Write a function that takes a `Case` and gives a fresh `World`, directly or as a context
    manager, and pass it to `evaluate` as `world`. `expected.world` then checks how it ended.

    Attributes:
        read: A function that returns the world's present content as JSON-like data.
        context: The runtime context to give the agent, such as the path of the database.
        config: Additions to the agent's config.
        agent: An agent built for this world, to run in place of the one given to `evaluate`.
        apply: A function `(name, args)` that makes one tool call on the world.
            `FinalState(reference="tool_calls")` needs it.
    """

    read: Callable[[], Any]
    _: KW_ONLY
    context: Any = None
    config: Mapping[str, Any] | None = None
    agent: Any = None
    apply: Callable[[str, dict[str, Any]], Any] | None = None

    def __post_init__(self) -> None:
        if not callable(self.read):
            raise TypeError("`read` is a function that gives the world's data, not the data")


@dataclass(frozen=True)
class OpenWorld:
    world: World
    jobs: Jobs  # of the thread that called the world function
    timeout: float | None

    def read_soon(self) -> Future[Any]:
        """Start to read the world. The result is a snapshot, or an awaitable if `read` is async."""

        def take() -> Any:
            data = self.world.read()
            return data if inspect.isawaitable(data) else _snapshot(data)

        return self.jobs.submit(take)

    async def read(self) -> Snapshot:
        async with stage_step("reading the world", self.timeout):
            state: Snapshot = await asyncio.wrap_future(self.read_soon())
            return _snapshot(await state) if inspect.isawaitable(state) else state

    async def apply(
        self, error_pattern: str, is_look_up: bool, name: str, args: dict[str, Any], fails: bool
    ) -> None:
        """Make an expected call. Raises StageFault if it fails, unless the case says it `fails`."""
        assert self.world.apply
        making = f"making the expected call {signature(name, args)} on the world"
        async with stage_step(making, self.timeout):
            try:
                result = await asyncio.wrap_future(self.jobs.submit(self.world.apply, name, args))
                result = await result if inspect.isawaitable(result) else result
            except Exception:
                if fails:
                    return
                raise
            error = None if fails else _error_in(result, error_pattern, is_look_up)
        if error is not None:
            raise StageFault(
                f"{making} failed: {clip(error, 200)}; "
                "correct the call, or give it `status: error` if it is meant to fail"
            )


def _error_in(result: Any, error_pattern: str, is_look_up: bool) -> str | None:
    """Return the text of a tool's result if it reports a failure."""
    fields = result if isinstance(result, Mapping) else getattr(result, "__dict__", {})
    text = compact(fields.get("content", result))
    is_flagged = any(_says_it_failed(each, is_look_up) for each in (fields, decoded(text)))
    return text if is_flagged or search(error_pattern, text) else None


def _says_it_failed(fields: Any, is_look_up: bool) -> bool:
    """Return whether a result is flagged. A `status` such as "cancelled" may be what was asked."""
    return isinstance(fields, Mapping) and bool(
        fields.get("status") == "error"
        or fields.get("isError")
        or fields.get("is_error")
        or (fields.get("success") is False and not is_look_up)  # it may find a failed payment
        or (fields.keys() == {"error"} and fields["error"])
    )


def _snapshot(data: Any) -> Snapshot:
    if data is None:
        raise TypeError("read() returned None")
    return snapshot(data)


@asynccontextmanager
async def stage_step(what: str, timeout: float | None) -> AsyncIterator[None]:
    """Run a step of set-up or clean-up. If it fails or times out, the trial is unscored."""
    limit = asyncio.timeout(timeout)
    try:
        async with limit:
            yield
    except (Exception, SystemExit) as error:
        if limit.expired():
            raise StageFault(f"{what} took more than {timeout:g} s") from None
        raise _fault(what, error) from None


def _fault(what: str, error: BaseException) -> StageFault:
    place = "".join(f" at {f.filename}:{f.lineno}" for f in users_frames(error)[-1:])
    return StageFault(f"{what} failed{place}: {describe(error)}")


@asynccontextmanager
async def open_world(
    function: Callable[[Case], Any], case: Case, timeout: float | None
) -> AsyncIterator[OpenWorld]:
    """Open a world in a task of its own, so that it is closed even if the trial is cancelled."""
    jobs, released, context = Jobs(), asyncio.Event(), contextvars.copy_context()
    entered: asyncio.Future[World] = asyncio.get_running_loop().create_future()

    async def hold() -> BaseException | None:
        try:
            async with AsyncExitStack() as exits:
                made = await enter(_called(function, case), exits, jobs)
                world = await enter(await made if inspect.iscoroutine(made) else made, exits)
                if not isinstance(world, World):
                    return TypeError(f"it gave {type(world).__name__}, not a World")
                entered.set_result(world)
                await released.wait()
        except BaseException as error:
            return error
        return None

    holder = asyncio.create_task(hold(), context=context)
    try:
        either: list[asyncio.Future[Any]] = [holder, entered]
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            if holder.cancel():
                raise StageFault(f"setting up the world took more than {timeout:g} s")
            raise _fault("setting up the world", holder.result() or RuntimeError())
        for variable, setting in context.items():
            variable.set(setting)
        yield OpenWorld(entered.result(), jobs, timeout)
    finally:
        released.set()
        in_time = await wait_despite_cancel(holder)
    if not in_time:
        raise StageFault(f"closing the world took more than {CLOSING_SECONDS} s")
    if error := holder.result():
        raise _fault("closing the world", error)


@contextmanager
def _called(function: Callable[[Case], Any], case: Case) -> Iterator[Any]:
    """Call a world function and enter its context manager, so that both run on one thread."""
    made = function(case)
    with made if isinstance(made, AbstractContextManager) else nullcontext(made) as value:
        yield value


async def wait_despite_cancel(task: asyncio.Task[Any]) -> bool:
    waiter = asyncio.create_task(wait_or_cancel(task, CLOSING_SECONDS))
    cancelled = None
    while not waiter.done():
        try:
            await asyncio.wait([waiter])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled
    return waiter.result()
