"""Keep a mocked tool from running in a worker of `multiprocessing`, where no mock can answer."""

import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from langchain_core.tools import BaseTool

from agent_evals.adapters.interception.background import stack
from agent_evals.adapters.interception.patches import Lease, Patch
from agent_evals.adapters.interception.sockets import POOL_METHODS, is_thread_pool
from agent_evals.adapters.stage import StageFault

_POOLS = ("multiprocessing.pool", "concurrent.futures.process")


@dataclass
class WorkerGuard:
    """Goes along with each job. A worker reports a refusal in a file, as the job may catch it."""

    names: Collection[str]
    report: Path

    @classmethod
    def of(cls, names: Collection[str]) -> Self:
        return cls(names, Path(tempfile.gettempdir(), f"agent-evals-refusal-{uuid4().hex}"))

    def run(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with Lease(*(Patch(BaseTool, name, self._refuse) for name in ("run", "arun"))).hold():
            return job(*args, **kwargs)

    def _refuse(self, run: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        if tool.name not in self.names:
            return run(tool, *args, **kwargs)
        reason = f"{tool.name} cannot be mocked: it was called in another process"
        self.report.write_text(reason, "utf-8")
        raise StageFault(reason)

    def take_refusal(self) -> str | None:
        if not self.report.exists():
            return None
        reason = self.report.read_text("utf-8")
        self.report.unlink()
        return reason


def worker_patches(current: Callable[[], WorkerGuard | None]) -> list[Patch]:
    def start(original: Any, process: Any) -> None:
        # A pool's worker may serve others later, so its jobs are guarded and not the worker.
        is_of_pool = any(frame.f_globals.get("__name__") in _POOLS for frame in stack())
        if (guard := current()) and not is_of_pool:
            process.run = partial(guard.run, process.run)
        original(process)

    def hand_over(original: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (guard := current()) and not is_thread_pool(pool):
            args = (partial(guard.run, args[0] if args else kwargs.pop("func")), *args[1:])
        return original(pool, *args, **kwargs)

    return [
        Patch("multiprocessing.process:BaseProcess", "start", start),
        Patch("concurrent.futures.process:ProcessPoolExecutor", "submit", hand_over),
        *(Patch("multiprocessing.pool:Pool", name, hand_over) for name in POOL_METHODS),
    ]
