"""Run the agent on Ray workers.

Scoring stays in the process that owns the run, so the judge has one cache and one budget.
"""

import os
from pathlib import Path
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, describe
from agent_evals.core.threads import run_sync
from agent_evals.core.trace import Trace
from agent_evals.lessons.lesson import Lesson
from agent_evals.runner.attempts import run_agent
from agent_evals.runner.imports import AgentSpec, build_agent
from agent_evals.runner.plan import Plan
from agent_evals.runner.settings import Settings

TRIES_AFTER_A_DEATH = 3


class _Worker:
    def __init__(
        self, spec: AgentSpec, root: str, settings: Settings, lessons: list[Lesson] | None
    ) -> None:
        self.agent = build_agent(spec, Path(root))[0]
        self.settings, self.lessons = settings, lessons

    def ready(self) -> None:
        """Returns once the agent is built."""

    def run(self, case: Case) -> Trace:
        return run_sync(run_agent(self.agent, case, self.settings, self.lessons))


def _ray(address: str | None, root: Path) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise UsageError("`executor: ray` needs: pip install 'agent-evals[ray]'") from None
    if not ray.is_initialized():
        local = {"address": "local", "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
        remote = {"address": address, "runtime_env": {"working_dir": str(root)}}
        try:
            ray.init(logging_level="error", **remote if address else local)
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot reach Ray: {describe(error)}") from None
    return ray


class Cluster:
    """Building one blocks until each worker has its agent."""

    def __init__(self, plan: Plan) -> None:
        settings, located = plan.settings, plan.source.located
        assert located
        spec, root = located[0], located[1].resolve()
        address = settings.ray_address or os.environ.get("RAY_ADDRESS")
        self._ray = ray = _ray(address, root)
        self._on_attempt = plan.on_attempt
        count = settings.workers or min(
            int(ray.cluster_resources().get("CPU", 1)), settings.concurrency
        )
        remote = ray.remote(
            num_cpus=0,  # an agent mostly waits, and a worker that cannot be placed would hang
            scheduling_strategy="SPREAD",
            max_concurrency=settings.concurrency,
            max_restarts=-1,
            max_task_retries=0 if plan.on_attempt else TRIES_AFTER_A_DEATH,
        )(_Worker)
        place = "." if address else str(root)
        self._workers = [remote.remote(spec, place, settings, plan.lessons) for _ in range(count)]
        self._busy = [0] * count
        try:
            ray.get([worker.ready.remote() for worker in self._workers])
        except ray.exceptions.RayError as error:
            self.close()
            raise UsageError(
                f"a Ray worker cannot build the agent: {str(error).splitlines()[-1]}"
            ) from None

    async def run(self, case: Case) -> Trace:
        if self._on_attempt:
            self._on_attempt()
        chosen = self._busy.index(min(self._busy))
        self._busy[chosen] += 1
        try:
            trace: Trace = await self._workers[chosen].run.remote(case)
        except self._ray.exceptions.RayError as error:
            return Trace(
                status="error", error=f"its Ray worker died: {type(error).__name__}", outage=True
            )
        finally:
            self._busy[chosen] -= 1
        return trace

    def close(self) -> None:
        for worker in self._workers:
            self._ray.kill(worker)
