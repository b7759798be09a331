"""Run the agent on one case: here, or on a Ray worker."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from agent_evals.adapters.live.background import claim_context
from agent_evals.adapters.protocol import Agent
from agent_evals.adapters.stage import Fixture
from agent_evals.core.case import Case
from agent_evals.core.trace import Trace
from agent_evals.runner.planning.teaching import Teaching
from agent_evals.runner.suites.settings import Settings
from agent_evals.runtime.retries import LONGEST_BACKOFF, seconds_to_wait


async def run_agent(
    agent: Agent,
    case: Case,
    number: int,
    settings: Settings,
    fixtures: Sequence[Fixture],
    teaching: Teaching | None,
    on_attempt: Callable[[], object] | None = None,
) -> Trace:
    """With no `teaching`, the agent keeps its own lessons."""
    from agent_evals.adapters.live.trial import run_trial

    claim_context()
    lost = list[Trace]()
    while True:
        if on_attempt:
            on_attempt()
        delivery = teaching.delivery(case) if teaching else None
        with delivery.step() if delivery else nullcontext():
            attempt = await run_trial(
                agent, case, settings.timeout, settings.result_rules(), fixtures, number
            )
        trace, error = attempt.trace, attempt.provider_error
        wait = seconds_to_wait(error, len(lost))
        if wait is None or len(lost) == settings.retries:
            break
        lost.append(trace)
        await asyncio.sleep(min(wait, LONGEST_BACKOFF))
    for earlier in lost:
        if earlier.user_usage and trace.user_usage:
            trace.user_usage += earlier.user_usage
    trace.abandoned = [earlier for earlier in lost if earlier.tool_calls or earlier.replies]
    if teaching and delivery:
        teaching.annotate(attempt, delivery, case)
    return trace
