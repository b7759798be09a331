"""Plan a run whose trials are forks of earlier ones."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

from agent_evals.core.errors import UsageError
from agent_evals.metrics import Cost, Latency, Tokens
from agent_evals.metrics.toolset import Toolset
from agent_evals.runner.planning.plan import Plan, Trial
from agent_evals.scenarios.forks.fixture import ForkFixture, WorldWatch
from agent_evals.scenarios.forks.fork import Fork
from agent_evals.scenarios.tapes.fixture import TapeFixture


def plan_forks(plan: Plan, forks: Iterable[Fork], handoffs: Collection[str] = ()) -> Plan:
    """Return a plan with one trial for each fork, in their order.

    The suite's tapes are left out, since they would answer the part that has to be live.

    Args:
        plan: The plan of the forks' cases.
        forks: The forks. Those of one case are numbered as its repeats.
        handoffs: Tools that only pass on control or a task, besides those that a record shows.
    """
    settings = plan.settings
    if settings.replay and settings.replay.mode == "strict":
        raise UsageError(
            "the run is a strict replay, which forbids the new model requests of a fork; "
            "run the suite with `--replay auto`, and use that run"
        )
    cases = {case.id: case for case in plan.cases()}
    planned, trials, numbered = Counter[str](), list[Trial](), {}
    for fork in forks:
        trials.append(Trial(len(trials), cases[fork.case_id], planned[fork.case_id]))
        numbered[fork.case_id, planned[fork.case_id]] = fork
        planned[fork.case_id] += 1
    forking = ForkFixture(numbered, Toolset(settings.read_only), settings.result_rules(), handoffs)
    kept = [each for each in plan.fixtures if not isinstance(each, TapeFixture)]
    here_and_once = {"executor": "local", "replay": None, "repeats": 1, "max_repeats": None}
    return replace(
        plan,
        trials=trials,
        planned=dict(planned),
        fixtures=[WorldWatch(), *kept, forking],
        settings=settings.model_copy(update=here_and_once),
        baseline=None,
        shard=None,
    )


def unmeasurable_in_forks(plan: Plan) -> set[str]:
    """Return the checks of time, tokens and money, which a fork cannot measure."""
    return {each.name for each in plan.scorer.metrics if isinstance(each, Cost | Latency | Tokens)}
