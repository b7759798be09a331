"""`capture`: one trial, with nothing scored or stored."""

from collections.abc import Mapping
from typing import Any

from agent_evals.adapters.agents import as_agent
from agent_evals.adapters.stage import FromWorld
from agent_evals.core.case import Case
from agent_evals.core.models import validated
from agent_evals.core.trace import Trace
from agent_evals.runner.planning.plan import check_live
from agent_evals.runner.planning.staging import Staging
from agent_evals.runner.suites.settings import Settings
from agent_evals.runtime.event_loops import run_sync
from agent_evals.traces.recorded import ResultRules, recorded_trace


def capture(
    agent: Any,
    case: Case | Mapping[str, Any] | str,
    *,
    timeout: float | None = None,
    world: Any = None,
    user_model: Any = None,
) -> Trace:
    """Run an agent on one case and return what it did. Nothing is scored or stored.

    Args:
        agent: A graph, a `LangGraphAgent`, a runnable or a function. With None and no `world`, the
            case's own recording is read.
        case: A `Case`, a mapping of its fields, or one user message.
        timeout: The seconds allowed. By default there is no limit.
        world: A function that takes the case and gives the `World` that the tools act on.
        user_model: The model that plays the case's simulated user.

    Returns:
        The trace. If the agent crashes or times out, `status` says so and nothing is raised.
    """
    case = validated(Case, {"input": case} if isinstance(case, str) else case)
    if agent is None and world is None:
        return recorded_trace(case, ResultRules())

    from agent_evals.adapters.live.trial import run_trial

    live = FromWorld() if agent is None else as_agent(agent)
    fixtures = Staging(world, user_model=user_model).fixtures(Settings())
    check_live(live, fixtures, case)
    return run_sync(run_trial(live, case, timeout, ResultRules(), fixtures)).trace
