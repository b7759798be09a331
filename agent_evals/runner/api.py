"""`evaluate`, `aevaluate`, `experiment` and `rescore`."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from agent_evals.adapters.agents import as_agent
from agent_evals.adapters.stage import FromWorld
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated
from agent_evals.core.trace import Trace
from agent_evals.datasets.dataset import Dataset, Names
from agent_evals.datasets.streaming import CaseStream, open_cases
from agent_evals.judge.judge import as_judge
from agent_evals.lessons.lesson import Lessons
from agent_evals.metrics.scoring import leaves
from agent_evals.runner.comparing import Compared, tally_of
from agent_evals.runner.execution.engine import OnResult, execute
from agent_evals.runner.execution.rounds import run_plans
from agent_evals.runner.execution.writer import RunWriter
from agent_evals.runner.experiments import Experiment, run_experiment
from agent_evals.runner.loading.agents import AgentSpec, build_agent
from agent_evals.runner.planning.plan import Plan, check_case, describe_agent, plan_run
from agent_evals.runner.planning.rescoring import plan_rescore, stored_settings
from agent_evals.runner.planning.trial_setup import FixtureSpec
from agent_evals.runner.scorer import resolve_metrics
from agent_evals.runner.settings import Settings
from agent_evals.runner.storage.store import Run, Source, load_run
from agent_evals.runner.variants import apply_variant, as_variant, check_variants, plan_variants
from agent_evals.runtime.threads import call, run_sync
from agent_evals.traces.recorded import ERROR_PATTERN, ResultRules, recorded_trace

AnyPath = str | PathLike[str]
Cases = AnyPath | Dataset | Iterable[Case | Mapping[str, Any]]

_FILTERS = ("ids", "tags", "category", "difficulty", "split")
_OBJECTS = ("judge", "baseline", "lessons", "name", "world", "user_model")
_OPTIONS = {*Settings.model_fields, *_OBJECTS, *_FILTERS}


def _dataset(cases: Cases, **filters: Names) -> Dataset | CaseStream:
    if isinstance(cases, str | PathLike):
        return open_cases(Path(cases), filters)
    if not isinstance(cases, Dataset):
        cases = Dataset([cases] if isinstance(cases, Case | Mapping) else cases)
    return cases.filter(**filters)


def plan_of(
    agent: Any,
    cases: Cases,
    metrics: Iterable[Any] | None,
    settings: Settings,
    judge: Any,
    fixture_spec: FixtureSpec,
    name: str | None = None,
    **filters: Names,
) -> Plan:
    dataset = _dataset(cases, **filters)
    listed, stored = resolve_metrics(metrics, Path.cwd())
    named = {"path": agent} if isinstance(agent, str) else agent
    spec = validated(AgentSpec, named, "agent") if isinstance(named, Mapping) else None
    agent_spec = (spec, Path.cwd()) if spec else None
    live, code = (
        build_agent(*agent_spec) if agent_spec else (None if agent is None else as_agent(agent), "")
    )
    source = Source(
        name=name or dataset.name or "run",
        agent=agent if agent_spec else describe_agent(live),
        agent_digest=code,
        dataset=str(cases) if isinstance(cases, str | PathLike) else None,
        metrics=stored,
        agent_spec=agent_spec,
        filtered=any(filters.values()),
    )
    return plan_run(source, live, dataset, listed, settings, as_judge(judge), fixture_spec)


def plan_with(
    agent: Any, dataset: Cases, metrics: Iterable[Any] | None = None, **given: Any
) -> Plan:
    """`given` are the options of `evaluate`, but for those on where the run goes."""
    judge, baseline, lessons, name, world, user_model = (given.pop(key, None) for key in _OBJECTS)
    filters = {key: given.pop(key) for key in _FILTERS if key in given}
    settings = validated(Settings, given | {k: given.get(k) or {} for k in ("gates", "mocks")})
    fixture_spec = FixtureSpec(world, as_judge(user_model))
    plan = plan_of(agent, dataset, metrics, settings, judge, fixture_spec, name, **filters)
    return replace(plan, baseline=None if baseline is None else tally_of(baseline)).with_lessons(
        lessons
    )


async def aevaluate(
    agent: Any,
    cases: Cases,
    metrics: Iterable[Any] | None = None,
    *,
    judge: Any = None,
    gates: Mapping[str, Any] | None = None,
    baseline: Compared | None = None,
    lessons: Lessons | None = None,
    world: Any = None,
    user_model: Any = None,
    mocks: Mapping[str, Any] | None = None,
    replay: Mapping[str, Any] | None = None,
    repeats: int | Literal["auto"] = 1,
    max_repeats: int | None = None,
    concurrency: int = 8,
    timeout: float | None = 120,
    retries: int = 0,
    executor: str = "local",
    workers: int | None = None,
    ray_address: str | None = None,
    out: AnyPath | None = None,
    resume: bool = False,
    name: str | None = None,
    ids: Names = (),
    tags: Names = (),
    category: Names = (),
    difficulty: Names = (),
    split: Names = (),
    read_only: Sequence[str] = (),
    ignore_expected: Sequence[str] = (),
    context_tools: Sequence[str] = (),
    error_pattern: str = ERROR_PATTERN,
    on_result: OnResult | None = None,
) -> Run:
    """Do what `evaluate` does, as a coroutine, and return the `Run`.

    `evaluate` describes the arguments, which are the same: `agent`, `cases`, `metrics`, `judge`,
    `gates`, `baseline`, `lessons`, `world`, `user_model`, `mocks`, `replay`, `repeats`,
    `max_repeats`, `concurrency`, `timeout`, `retries`, `executor`, `workers`, `ray_address`, `out`,
    `resume`, `name`, `ids`, `tags`, `category`, `difficulty`, `split`, `read_only`,
    `ignore_expected`, `context_tools`, `error_pattern` and `on_result`.
    """
    # The arguments, read by name so that `Settings` stays the one list of settings.
    options = {key: value for key, value in locals().items() if key in _OPTIONS}
    # In a thread, so that the event loop is free to build an agent or to ask its server.
    plan = await call(plan_with, agent, cases, metrics, **options)
    if on_result or all(metric.measured_by() != "local" for metric in leaves(plan.scorer.metrics)):
        return (await run_plans([plan], [out], resume, on_result))[0]

    from rich.console import Console

    from agent_evals.runner.execution.rounds import ProgressBar

    with ProgressBar(Console(stderr=True)) as bar:  # a local model may take seconds for each case
        return (await run_plans([plan], [out], resume, bar.advance, bar.start))[0]


# Written out in full, since editors do not see the signature and docstring behind a wrapper.
def evaluate(
    agent: Any,
    cases: Cases,
    metrics: Iterable[Any] | None = None,
    *,
    judge: Any = None,
    gates: Mapping[str, Any] | None = None,
    baseline: Compared | None = None,
    lessons: Lessons | None = None,
    world: Any = None,
    user_model: Any = None,
    mocks: Mapping[str, Any] | None = None,
    replay: Mapping[str, Any] | None = None,
    repeats: int | Literal["auto"] = 1,
    max_repeats: int | None = None,
    concurrency: int = 8,
    timeout: float | None = 120,
    retries: int = 0,
    executor: str = "local",
    workers: int | None = None,
    ray_address: str | None = None,
    out: AnyPath | None = None,
    resume: bool = False,
    name: str | None = None,
    ids: Names = (),
    tags: Names = (),
    category: Names = (),
    difficulty: Names = (),
    split: Names = (),
    read_only: Sequence[str] = (),
    ignore_expected: Sequence[str] = (),
    context_tools: Sequence[str] = (),
    error_pattern: str = ERROR_PATTERN,
    on_result: OnResult | None = None,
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
        judge: A `Judge`, a model's name or a chat model, for the metrics that need one.
        gates: What the run must meet to pass. By default, `{"min_pass_rate": 0.9}`.
        baseline: An earlier run, its folder or a baseline file, to check for regressions against.
        lessons: Lessons to add to the agent's prompts: a file, or `Lesson` objects or texts.
        world: A function that takes a case and gives the `World` that the tools act on.
        user_model: The model that plays simulated users. By default, the judge.
        mocks: Results to return in place of running tools, by the tool's name, in every case.
        replay: Record or replay model and tool calls, as in `{"mode": "auto", "dir": "tapes"}`.
        repeats: How many trials each case gets. "auto" adds trials while the verdict is in doubt.
        max_repeats: The most trials that "auto" gives one case. By default, 8.
        concurrency: How many cases run at a time.
        timeout: The seconds allowed for one case, or None for no limit.
        retries: How often to run a case again after a model provider error, such as a rate limit.
        executor: "local", or "ray" to run the agent in Ray workers.
        workers: How many Ray workers to use. By default, one for each CPU, up to `concurrency`.
        ray_address: The Ray cluster. By default `RAY_ADDRESS`, or else a local Ray.
        out: The folder to store the run in. By default, a new one in .agent-evals/runs.
        resume: Finish the stopped run in `out`, or else the latest one of this name.
        name: The run's name. By default, the dataset's.
        ids: Run only the cases with these ids.
        tags: Run only the cases with one of these tags.
        category: Run only the cases in these categories.
        difficulty: Run only the cases with these difficulties.
        split: Run only the cases in these splits: "train", "validation" or "test".
        read_only: The tools that change nothing, as names or globs. An extra call of one is free.
        ignore_expected: The names of expectations not to check.
        context_tools: Tools whose results count as retrieved passages.
        error_pattern: A regular expression. A tool result that matches it marks a failed call.
        on_result: A function to call with each `Result` as it is ready.

    Returns:
        The stored run. `run.summary.verdict` is "pass", "fail" or "inconclusive".

    Raises:
        UsageError: The input is not valid. This is raised before the agent is called. An exception
            in the agent is not raised, but fails its case.
    """
    return run_sync(aevaluate(**locals()), directs=True)


def experiment(
    agent: Any,
    cases: Cases,
    variants: Mapping[str, Mapping[str, Any] | None],
    metrics: Iterable[Any] | None = None,
    *,
    out: AnyPath | None = None,
    resume: bool = False,
    on_result: OnResult | None = None,
    **options: Any,
) -> Experiment:
    """Run several variants of an agent on the same cases, and compare each with the first.

    Args:
        agent: The agent, as for `evaluate`, of each variant that names none of its own.
        cases: A file of cases, a `Dataset`, or `Case` objects or mappings.
        variants: What each variant changes, by its name: the `agent`, the agent's `context` or
            `config`, or any of `options`. None changes nothing.
        metrics: The metrics, as for `evaluate`.
        out: The folder to store the experiment in. By default, a new one in .agent-evals/runs.
        resume: Finish the stopped experiment in `out`, or else the latest one of this name.
        on_result: A function to call with each `Result` as it is ready.
        **options: Further arguments of `evaluate`, for all variants.

    Returns:
        The run of each variant, and how they compare.

    Raises:
        UsageError: A variant or another input is not valid.
    """
    try:
        check_variants(variants)
    except UsageError as error:
        raise UsageError(f"variants: {error}") from None
    once = cases if isinstance(cases, str | PathLike) else _dataset(cases)  # it may be an iterator
    shared = {"agent": agent, "dataset": once, "metrics": metrics and list(metrics), **options}
    laid = {
        str(name): apply_variant(shared, str(name), each or {}) for name, each in variants.items()
    }

    def plan(name: str, variant: Mapping[str, Any] | None) -> Plan:
        given: dict[str, Any] = {"agent": None, **laid[name]}
        return as_variant(plan_with(**given), name, variant or {})

    planners = [functools.partial(plan, str(name), each) for name, each in variants.items()]
    plans = plan_variants((each.get("agent") for each in laid.values()), planners)
    return run_sync(run_experiment(plans, out, resume, on_result), directs=True)


def rescore(
    run: Run | AnyPath,
    metrics: Iterable[Any] | None = None,
    *,
    cases: Cases | None = None,
    judge: Any = None,
    gates: Mapping[str, Any] | None = None,
    read_only: Sequence[str] | None = None,
    out: AnyPath | None = None,
) -> Run:
    """Score the traces of a stored run again, without calling the agent.

    Args:
        run: A `Run`, or its folder. It is not changed.
        metrics: The metrics, as for `evaluate`. By default, the run's own.
        cases: The cases with corrected expectations. By default, those stored in the run.
        judge: A `Judge`, a model's name or a chat model. By default, the run's own.
        gates: What the new run must meet to pass. By default, the run's own gates.
        read_only: The tools that change nothing, as names or globs. By default, the run's own.
        out: The folder to store the new run in. By default, a new one in .agent-evals/runs.

    Returns:
        The new run.
    """
    run = run if isinstance(run, Run) else load_run(run)
    fresh = None if cases is None else list(_dataset(cases))
    settings = stored_settings(run, gates=gates, read_only=read_only)
    plan = plan_rescore(run, settings, metrics, cases=fresh, judge=judge)
    return run_sync(execute(plan, RunWriter(plan, out, resume=False)))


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

    from agent_evals.adapters.trial import run_trial

    live = FromWorld() if agent is None else as_agent(agent)
    fixtures = FixtureSpec(world, user_model=user_model).fixtures(Settings())
    check_case(live, fixtures, case)
    return run_sync(run_trial(live, case, timeout, ResultRules(), fixtures)).trace
