"""Run the agent on one case: here, or on a Ray worker."""

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agent_evals.adapters.interception.background import claim_context
from agent_evals.adapters.protocol import Agent
from agent_evals.adapters.stage import Fixture, FromWorld
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, describe
from agent_evals.core.trace import Trace
from agent_evals.judge.judge import Judge
from agent_evals.lessons.delivery import Delivery
from agent_evals.runner.loading.agents import (
    AgentSpec,
    build_agent,
    forget_project_environment,
    shell_overrides,
)
from agent_evals.runner.planning.plan import FixtureSpec, LessonSetup, Plan
from agent_evals.runner.settings import Settings
from agent_evals.runtime import user_files
from agent_evals.runtime.retries import LONGEST_BACKOFF, retrying
from agent_evals.runtime.secrets import remember, remembered
from agent_evals.runtime.threads import run_sync


async def run_agent(
    agent: Agent,
    case: Case,
    number: int,
    settings: Settings,
    fixtures: Sequence[Fixture],
    lesson_setup: LessonSetup | None,
    on_attempt: Callable[[], object] | None = None,
) -> Trace:
    """Run one trial, retrying after provider errors, and return its trace.

    With no `lesson_setup`, the agent keeps its own lessons.
    """
    from agent_evals.adapters.trial import Attempt, run_trial

    claim_context()
    lost = list[Trace]()

    async def run_once() -> tuple[Attempt, Delivery | None]:
        if on_attempt:
            on_attempt()
        delivery = lesson_setup.delivery(case) if lesson_setup else None
        with delivery.step() if delivery else nullcontext():
            attempt = await run_trial(
                agent, case, settings.timeout, settings.result_rules(), fixtures, number
            )
        return attempt, delivery

    if settings.retries:
        with_retries = retrying(
            settings.retries,
            lambda outcome: None if outcome.failed else outcome.result()[0].provider_error,
            lambda outcome, _: lost.append(outcome.result()[0].trace),
            longest_wait=LONGEST_BACKOFF,
        )
        last: tuple[Attempt, Delivery | None] = await with_retries(run_once)
    else:
        last = await run_once()
    attempt, delivery = last
    trace = attempt.trace
    for earlier in lost:
        if earlier.user_usage and trace.user_usage:
            trace.user_usage += earlier.user_usage
    trace.abandoned = [earlier for earlier in lost if earlier.tool_calls or earlier.replies]
    if lesson_setup and delivery:
        lesson_setup.annotate(attempt, delivery, case)
    return trace


RETRIES_AFTER_WORKER_DEATH = 2
_SPARE = -1  # the slot of the worker on which a trial runs alone

# The trace, the secrets to mask in it, and the files that were used, with whether each was written.
_Outcome = tuple[Trace, frozenset[str], list[tuple[str, bool]]]


class _Worker:
    def __init__(
        self,
        spec: AgentSpec | None,
        root: str,
        settings: Settings,
        fixture_spec: FixtureSpec,
        user_model: Callable[[], Judge] | None,
        lesson_setup: LessonSetup | None,
        shell: dict[str, str],
    ) -> None:
        # A worker has the environment that Ray was started in, which may be another project's.
        forget_project_environment()
        os.environ.update(shell)
        self.root = str(Path(root).absolute())
        self.agent = build_agent(spec, Path(root))[0] if spec else FromWorld()
        fixture_spec = replace(fixture_spec, user_model=user_model() if user_model else None)
        self.settings, self.fixtures = settings, fixture_spec.fixtures(settings)
        self.lesson_setup = lesson_setup

    def ready(self) -> None:
        """Returns once the agent is built."""

    def run(self, case: Case, number: int) -> _Outcome:
        with user_files.watching_files():
            trace = run_sync(
                run_agent(self.agent, case, number, self.settings, self.fixtures, self.lesson_setup)
            )
        used = [(user_files.relative(path, self.root), wrote) for path, wrote in user_files.used()]
        return trace, remembered(), used


def _call_on_permanent_thread(function: Callable[..., object], **options: Any) -> None:
    """Call a function on a thread that never ends.

    On Linux, a local Ray is killed when the thread that started it ends.
    """
    done: Future[object] = Future()

    def work() -> None:
        try:
            done.set_result(function(**options))
        except Exception as error:
            done.set_exception(error)
        else:
            threading.Event().wait()

    threading.Thread(target=work, name="agent-evals-ray", daemon=True).start()
    done.result()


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
            _call_on_permanent_thread(
                ray.init, logging_level="error", **remote if address else local
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot reach Ray: {describe(error)}") from None
    return ray


class Cluster:
    """The Ray workers of a run. The constructor blocks until each has built the agent.

    Scoring stays in the process that owns the run, so the judge has one cache and one budget.
    """

    def __init__(self, plan: Plan) -> None:
        settings, fixture_spec = plan.settings, plan.fixture_spec
        spec, root = plan.source.agent_spec or (None, fixture_spec.root)
        self._root = root = root.resolve()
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
        )(_Worker)
        if plan.on_attempt:  # `on_attempt` would not see a worker's own retries
            settings = settings.model_copy(update={"retries": 0})
        place = "." if address else str(root)
        user_model = fixture_spec.user_model and fixture_spec.user_model._portable()
        fixture_spec = replace(
            fixture_spec, user_model=None, root=Path() if address else fixture_spec.root.resolve()
        )
        self._start = partial(
            remote.remote,
            spec,
            place,
            settings,
            fixture_spec,
            user_model,
            plan.lesson_setup,
            shell_overrides(),
        )
        self._workers = {slot: self._start() for slot in range(count)}
        self._busy = [0] * count
        self._alone = asyncio.Lock()
        try:
            ray.get([worker.ready.remote() for worker in self._workers.values()])
        except ray.exceptions.RayError as error:
            self.close()
            raise UsageError(
                f"a Ray worker cannot build the agent: {str(error).splitlines()[-1]}"
            ) from None

    async def run(self, case: Case, number: int) -> Trace:
        """Run a trial on the least busy worker.

        If that worker dies, the trial runs again alone, so that it cannot kill other trials.
        """
        slot = self._busy.index(min(self._busy))
        self._busy[slot] += 1
        try:
            trace = await self._run_on(slot, case, number)
        finally:
            self._busy[slot] -= 1
        for _ in range(RETRIES_AFTER_WORKER_DEATH):
            if trace is None:
                async with self._alone:
                    trace = await self._run_on(_SPARE, case, number)
        return trace or Trace(status="error", error="its Ray worker died each time that it ran")

    async def _run_on(self, slot: int, case: Case, number: int) -> Trace | None:
        if self._on_attempt:
            self._on_attempt()
        if slot not in self._workers:
            self._workers[slot] = self._start()
        worker = self._workers[slot]
        try:
            outcome: _Outcome = await worker.run.remote(case, number)
        except self._ray.exceptions.RayActorError:
            if self._workers.get(slot) is worker:
                self._ray.kill(self._workers.pop(slot))
            return None
        except self._ray.exceptions.RayError as error:
            raise UsageError(f"Ray failed: {str(error).splitlines()[-1]}") from None
        trace, secrets, files = outcome
        remember(secrets)
        for name, is_write in files:
            user_files.note(user_files.absolute(name, self._root), is_write=is_write)
        return trace

    def close(self) -> None:
        for worker in self._workers.values():
            self._ray.kill(worker)
