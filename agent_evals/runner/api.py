"""The Python entry points: `evaluate`, `aevaluate`, `experiment`, `rescore` and `capture`."""

from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike
from typing import Any, Unpack

from rich.console import Console

from agent_evals.adapters.agents import as_agent
from agent_evals.adapters.stage import FromWorld
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated
from agent_evals.core.targets import Target
from agent_evals.core.trace import Trace
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.runner.config import Cases, RunConfig, check_case, load_cases, plan_run
from agent_evals.runner.execution.engine import OnResult, execute
from agent_evals.runner.execution.rounds import ProgressBar, run_plans
from agent_evals.runner.execution.writer import RunWriter
from agent_evals.runner.experiments import (
    Experiment,
    apply_variant,
    as_variant,
    check_variants,
    plan_variants,
    run_experiment,
)
from agent_evals.runner.options import (
    AnyPath,
    RunOptions,
    ScoringOptions,
    check_keywords,
    show_options,
)
from agent_evals.runner.planning.plan import FixtureSpec, Plan
from agent_evals.runner.planning.rerunning import plan_rescore, stored_settings
from agent_evals.runner.settings import DEFAULT_SETTINGS
from agent_evals.runner.storage.store import Run, load_run
from agent_evals.runtime.threads import call, run_sync
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.recorded import recorded_trace


@show_options()
def evaluate(
    agent: Any,
    cases: Cases,
    metrics: Iterable[Any] | None = None,
    *,
    out: AnyPath | None = None,
    resume: bool = False,
    on_result: OnResult | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Run an agent on cases, score what it did, and store the run with its verdict.

    It also works inside a running event loop, as in a notebook. `aevaluate` is the coroutine.

    Args:
        agent: A compiled graph, a RemoteGraph, a `LangGraphAgent`, a runnable, a function, an
            import path such as "agent.py:graph", or a mapping like a suite file's `agent`. With
            None, the recordings in the cases are scored.
        cases: A file of cases, a `Dataset`, or `Case` objects or mappings.
        metrics: Metrics, functions, names or `{name: parameters}`. By default, the expectations of
            the cases choose them. Hard rules such as `must_include` are checked either way.
        out: The folder to store the run in. By default, a new one in .agent-evals/runs.
        resume: Finish the stopped run in `out`, or else the latest one of this name.
        on_result: A function to call with each `Result` as it is ready.
        **options: A suite's settings, such as `judge`, `gates` or `repeats`, and case filters.

    Returns:
        The stored run. `run.summary.verdict` is "pass", "fail" or "inconclusive".

    Raises:
        UsageError: The input is not valid. This is raised before the agent is called. An exception
            in the agent is not raised, but fails its case.
    """
    work = aevaluate(agent, cases, metrics, out=out, resume=resume, on_result=on_result, **options)
    return run_sync(work, supervises=True)


@show_options()
async def aevaluate(
    agent: Any,
    cases: Cases,
    metrics: Iterable[Any] | None = None,
    *,
    out: AnyPath | None = None,
    resume: bool = False,
    on_result: OnResult | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Do what `evaluate` does, as a coroutine, and return the `Run`.

    Args:
        agent: The agent, as for `evaluate`.
        cases: A file of cases, a `Dataset`, or `Case` objects or mappings.
        metrics: The metrics, as for `evaluate`.
        out: The folder to store the run in. By default, a new one in .agent-evals/runs.
        resume: Finish the stopped run in `out`, or else the latest one of this name.
        on_result: A function to call with each `Result` as it is ready.
        **options: A suite's settings, such as `judge`, `gates` or `repeats`, and case filters.
    """
    check_keywords(aevaluate, options)
    config = RunConfig.from_keywords(agent=agent, metrics=metrics, **options)
    # In a thread, so that the event loop is free to build an agent or to ask its server.
    plan = await call(plan_run, config, cases)
    if on_result or all(
        metric.measured_by() != "local" for metric in leaf_metrics(plan.scorer.metrics)
    ):
        return (await run_plans([plan], [out], resume, on_result))[0]

    with ProgressBar(Console(stderr=True)) as bar:  # a local model may take seconds for each case
        return (await run_plans([plan], [out], resume, bar.advance, bar.start))[0]


@show_options()
def experiment(
    agent: Any,
    cases: Cases,
    variants: Mapping[str, Mapping[str, Any] | None],
    metrics: Iterable[Any] | None = None,
    *,
    out: AnyPath | None = None,
    resume: bool = False,
    on_result: OnResult | None = None,
    **options: Unpack[RunOptions],
) -> Experiment:
    """Run several variants of an agent on the same cases, and compare each with the first.

    Args:
        agent: The agent, as for `evaluate`, of each variant that names none of its own.
        cases: A file of cases, a `Dataset`, or `Case` objects or mappings.
        variants: What each variant changes, by its name: the `agent`, the agent's `context` or
            `config`, or a setting. None changes nothing.
        metrics: The metrics, as for `evaluate`.
        out: The folder to store the experiment in. By default, a new one in .agent-evals/runs.
        resume: Finish the stopped experiment in `out`, or else the latest one of this name.
        on_result: A function to call with each `Result` as it is ready.
        **options: The settings and filters of `evaluate`, for all variants.

    Returns:
        The run of each variant, and how they compare.

    Raises:
        UsageError: A variant or another input is not valid.
    """
    check_keywords(experiment, options)
    try:
        check_variants(variants)
    except UsageError as error:
        raise UsageError(f"variants: {error}") from None
    if not isinstance(cases, str | PathLike):
        cases = load_cases(cases, {})  # an iterator can be read only once
    shared = {"agent": agent, "dataset": cases, "metrics": metrics and list(metrics), **options}
    changes = {str(name): each or {} for name, each in variants.items()}
    keywords = {name: apply_variant(shared, name, each) for name, each in changes.items()}

    def plan(name: str) -> Plan:
        dataset = keywords[name].pop("dataset")
        config = RunConfig.from_keywords(**keywords[name])
        return as_variant(plan_run(config, dataset), name, changes[name])

    agents = [each.get("agent") for each in keywords.values()]
    plans = plan_variants(agents, [partial(plan, name) for name in keywords])
    return run_sync(run_experiment(plans, out, resume, on_result), supervises=True)


@show_options(defaults=False)
def rescore(
    run: Run | AnyPath,
    metrics: Iterable[Any] | None = None,
    *,
    cases: Cases | None = None,
    judge: Any = None,
    gates: Mapping[str, Any] | None = None,
    out: AnyPath | None = None,
    **options: Unpack[ScoringOptions],
) -> Run:
    """Score the traces of a stored run again, without calling the agent.

    Whatever is left out stays as it was in the stored run.

    Args:
        run: A `Run`, or its folder. It is not changed.
        metrics: The metrics, as for `evaluate`.
        cases: The cases with corrected expectations.
        gates: What the new run must meet to pass.
        out: The folder to store the new run in. By default, a new one in .agent-evals/runs.
        **options: The settings that affect scoring, such as `read_only`.

    Returns:
        The new run.
    """
    check_keywords(rescore, options)
    run = run if isinstance(run, Run) else load_run(run)
    fresh = None if cases is None else list(load_cases(cases, {}))
    settings = stored_settings(run, gates=gates, **options)
    plan = plan_rescore(run, settings, metrics, cases=fresh, judge=judge)
    return run_sync(execute(plan, RunWriter(plan, out, resume=False)))


def capture(
    agent: Any,
    case: Case | Mapping[str, Any] | str,
    *,
    timeout: float | None = None,
    world: Any = None,
    user_model: Any = None,
    targets: Iterable[Mapping[str, str]] = (),
) -> Trace:
    """Run an agent on one case and return what it did. Nothing is scored or stored.

    Args:
        agent: A graph, a `LangGraphAgent`, a runnable or a function. With None and no `world`, the
            case's own recording is read.
        case: A `Case`, a mapping of its fields, or one user message.
        timeout: The seconds allowed. By default there is no limit.
        world: A function that takes the case and gives the `World` that the tools act on.
        user_model: The model that plays the case's simulated user.
        targets: The files and values of the state to keep for metrics, as in `[{"file": "/a.md"}]`.

    Returns:
        The trace. If the agent crashes or times out, `status` says so and nothing is raised.
    """
    case = validated(Case, {"input": case} if isinstance(case, str) else case)
    if agent is None and world is None:
        return recorded_trace(case, ResultRules())

    from agent_evals.adapters.trial import run_trial

    live = FromWorld() if agent is None else as_agent(agent)
    kept = tuple(validated(Target, target, "targets") for target in targets)
    fixtures = FixtureSpec(world, user_model=user_model, targets=kept).fixtures(DEFAULT_SETTINGS)
    check_case(live, fixtures, case)
    return run_sync(run_trial(live, case, timeout, ResultRules(), fixtures)).trace
