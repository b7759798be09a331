"""The commands that make a run: `run`, `rescore` and `merge`."""

from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TextIO, TypeVar

import typer
from typer import Argument, Option

from agent_evals.cli.flags import (
    Json,
    JudgeModel,
    Metrics,
    MinPassRate,
    Out,
    RunFolder,
    Variant,
    as_flags,
    with_flags,
)
from agent_evals.cli.output import (
    EXIT_CODES,
    INTERRUPTED,
    console,
    print_json,
    reserve_stdout,
    say,
)
from agent_evals.core.errors import UsageError
from agent_evals.core.values import count
from agent_evals.reports.text import print_line, shell_command
from agent_evals.runner.options import AGENT, EXECUTION, REPLAY, RunOptions, ScoringOptions

if TYPE_CHECKING:
    from agent_evals.runner.planning.plan import Plan

T = TypeVar("T")


@with_flags(RunOptions)
def run(
    suite: Annotated[Path | None, Argument()] = None,
    agent: Annotated[str | None, Option(metavar="AGENT", rich_help_panel=AGENT)] = None,
    dataset: Annotated[str | None, Option(metavar="FILE", rich_help_panel=AGENT)] = None,
    metric: Metrics = None,
    variant: Variant = None,
    min_pass_rate: MinPassRate = None,
    *,
    prune_tapes: Annotated[bool, Option("--prune-tapes", rich_help_panel=REPLAY)] = False,
    out: Out = None,
    resume: Annotated[bool, Option("--resume")] = False,
    failed: Annotated[str | None, Option(metavar="[RUN]")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", rich_help_panel=EXECUTION)] = None,
    dry_run: Annotated[bool, Option("--dry-run")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Run an agent on its cases, and exit with the verdict.

    Options override the suite's settings, and the defaults below apply where it
    has none. With no agent, the recordings in the cases are scored. A trial is
    one run of the agent on one case.

    Examples:
        agent-evals run
        agent-evals run suite.yaml --tag refunds --repeats 3
        agent-evals run --agent agent.py:graph --dataset cases.jsonl

    Args:
        suite: A suite file. Default: suite.yaml, unless --dataset is given.
        agent: The agent: file.py:name, module:name or langgraph.json:name.
        dataset: The file of cases.
        prune_tapes: If the run passes, delete the recorded calls that it did not use.
        resume: Finish a stopped run: the one in --out, or else the suite's latest.
        failed: Run only the cases that did not pass in RUN. Default: the suite's latest.
        shard: Run only part I of N. `merge` joins the parts.
        dry_run: Check the suite and estimate the judge's cost, without running anything.
    """
    from agent_evals.runner.subsets import only_failed, sharded
    from agent_evals.runner.suite import Suite

    stream = reserve_stdout() if as_json else None
    if suite is None and dataset is None:
        suite = Path("suite.yaml")
        if not suite.exists():
            raise UsageError("name a suite file or a --dataset; `agent-evals init` writes a suite")
    flags = as_flags({"agent": agent, "dataset": dataset, "metric": metric, **options})
    options["replay"] = options["replay"] and {"mode": options["replay"]}
    options |= {"metrics": _metric_specs(metric), "gates": _gates(min_pass_rate)}
    loaded = replace(Suite.load(suite, agent=agent, dataset=dataset, **options), typed_flags=flags)
    if shard and loaded.content.variants and not variant:
        raise UsageError("--shard splits one run: choose a --variant")
    plans = loaded.as_variant(variant).plans()
    if failed is not None:
        plans = only_failed(plans, Path(failed) if failed else None)
    plans = [sharded(plan, shard) if shard else plan for plan in plans]
    if prune_tapes:
        is_part = any(loaded.filters.values()) or shard or resume or failed is not None
        is_changed = any(options[name] for name in ("repeats", "max_repeats", "lessons"))
        for plan in plans:
            _check_pruning(plan, bool(is_part or is_changed or (suite and (agent or dataset))))
    if dry_run:
        _dry_run(plans, stream)
    _execute(plans, out, resume, stream, prune_tapes)


@with_flags(ScoringOptions)
def rescore(
    folder: RunFolder,
    suite: Annotated[Path | None, Option(metavar="FILE")] = None,
    metric: Metrics = None,
    judge: JudgeModel = None,
    min_pass_rate: MinPassRate = None,
    out: Out = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a stored run again, without calling the agent.

    The result is stored as a separate run, and gives the exit code.

    Examples:
        agent-evals rescore latest --suite suite.yaml
        agent-evals rescore latest -m tool_correctness -m loop_free

    Args:
        suite: Take the metrics, gates, baseline and expectations from this suite. Default: the
            run's own.
    """
    from agent_evals.runner.comparing import as_baseline
    from agent_evals.runner.planning.rerunning import plan_rescore, stored_settings
    from agent_evals.runner.storage.store import find_run
    from agent_evals.runner.suite import Suite

    stream = reserve_stdout() if as_json else None
    stored = find_run(folder)
    if suite:
        options |= {"metrics": _metric_specs(metric), "gates": _gates(min_pass_rate)}
        loaded = Suite.load(suite, judge=judge, **options).for_run(stored)
        specs, cases = loaded.metrics()[1], list(loaded.load_cases())
        plan = plan_rescore(
            stored, loaded.settings(), specs, loaded.root("metrics"), cases, loaded.judge()
        )
        if baseline := loaded.resolved("baseline"):
            plan = replace(plan, baseline=as_baseline(baseline))
    else:
        gates = stored.header.suite["gates"] | (_gates(min_pass_rate) or {})
        judge_options = judge and {**(stored.header.suite.get("judge") or {}), "model": judge}
        settings = stored_settings(stored, gates=gates, **options)
        plan = plan_rescore(stored, settings, _metric_specs(metric), judge=judge_options)
    _execute([plan], out, False, stream)


def merge(
    shards: list[Path],
    out: Annotated[Path, Option(metavar="FOLDER")],
    as_json: Json = False,
) -> None:
    """Join the parts of a run that was split with `run --shard`.

    It exits 0 once they are joined. Use `gate` on the result for the verdict.

    Example:
        agent-evals merge shard-1 shard-2 --out whole

    Args:
        shards: The folders of all the parts of one run.
        out: Where to store the joined run.
    """
    from agent_evals.reports.causes import summary_data
    from agent_evals.reports.terminal import print_run
    from agent_evals.runner import subsets as sharding

    whole = sharding.merge(shards, out)
    return print_json(summary_data(whole)) if as_json else print_run(console(), whole)


def _metric_specs(flags: list[str] | None) -> list[Any] | None:
    from agent_evals.files.yaml_text import parse_yaml

    return [parse_yaml(flag, "--metric").data for flag in flags] if flags else None


def _gates(min_pass_rate: float | None) -> dict[str, float] | None:
    return None if min_pass_rate is None else {"min_pass_rate": min_pass_rate}


def _dry_run(plans: list["Plan"], json_stream: TextIO | None) -> NoReturn:
    if json_stream:
        data = {plan.source.variant: _estimate_data(plan) for plan in plans}
        print_json({"variants": data} if len(plans) > 1 else data.popitem()[1], json_stream)
    else:
        for plan in plans:
            _print_estimate(plan)
    raise typer.Exit


def _estimate_data(plan: "Plan") -> dict[str, Any]:
    from agent_evals.runner.planning.estimate import estimate, estimate_user, unestimated
    from agent_evals.runtime.threads import run_sync

    judge, user = run_sync(estimate(plan)), run_sync(estimate_user(plan))
    return {
        "trials": sum(1 for _ in plan.trials),
        "judge": judge.model_dump(),
        **({"user": user.model_dump()} if user else {}),
        "left_out": unestimated(plan),
    }


def _print_estimate(plan: "Plan") -> None:
    from agent_evals.reports.terminal import usage_text
    from agent_evals.runner.planning.estimate import ASSUMED, estimate, estimate_user, unestimated
    from agent_evals.runtime.threads import run_sync

    judge, user = run_sync(estimate(plan)), run_sync(estimate_user(plan))
    if plan.source.variant:
        say(plan.source.variant, "bold")
    at_most = "At most " if plan.settings.repeats == "auto" else ""
    say(f"{at_most}{count(sum(1 for _ in plan.trials), 'trial')} would run.")
    if plan.scorer.judge:
        say(f"The judge would take about {usage_text(judge)}.")
    if user:
        say(f"The user's model would take about {usage_text(user)}.")
    if others := unestimated(plan):
        say(f"That leaves out what these may ask: {', '.join(others)}.")
    if plan.agent and (judge.requests or user):
        say(f"The agent was not run, so this assumes {ASSUMED}.", "dim")


def _check_pruning(plan: "Plan", is_partial: bool) -> None:
    if not plan.settings.replay:
        raise UsageError("--prune-tapes needs `replay` in the suite, or --replay")
    if is_partial:
        raise UsageError(
            "--prune-tapes needs the whole suite as it is written: no filter, --shard, --resume, "
            "--failed, --repeats, --lessons, --agent or --dataset"
        )
    if plan.settings.executor != "local":
        raise UsageError("--prune-tapes needs `--executor local`")


def _prune(plan: "Plan", passed: bool) -> str:
    from agent_evals.scenarios.tapes.fixture import TapeFixture

    tapes = next(fixture for fixture in plan.fixtures if isinstance(fixture, TapeFixture))
    dropped = tapes.prune(plan.planned) if passed else None
    if dropped is None:
        return "No tape was pruned: the run has to pass, with no crash, timeout or miss."
    others = ", ".join(path.name for path in tapes.files_of_other_cases(plan.planned))
    left = f" These belong to no case of this suite, and were left: {others}" if others else ""
    return f"Pruned {count(dropped, 'recorded call')}.{left}"


def _with_progress(work: Callable[..., Coroutine[Any, Any, T]], is_experiment: bool = False) -> T:
    """Run `work(on_result, on_start)` under a progress bar. After Ctrl-C, say how to resume."""
    from agent_evals.runner.execution.rounds import ProgressBar
    from agent_evals.runtime.threads import run_sync

    errors = console(stderr=True)
    bar = ProgressBar(errors)
    try:
        with bar:
            return run_sync(work(bar.advance, bar.start), supervises=True)
    except KeyboardInterrupt:
        if writer := bar.writer:
            total, variant = sum(writer.header.planned.values()), writer.header.variant
            results = f"results of {variant}" if variant else "results"
            folder = writer.path.parent if is_experiment else writer.path
            hint = (
                f"Stopped with {writer.tally.done} of {total} {results} saved.\n"
                f"To go on, run the same command with: {shell_command('--resume', '--out', folder)}"
            )
            print_line(errors, hint)
        raise typer.Exit(INTERRUPTED) from None


def _execute(
    plans: list["Plan"],
    out: Path | None,
    resume: bool,
    json_stream: TextIO | None,
    prune: bool = False,
) -> NoReturn:
    from agent_evals.analysis.gates import overall
    from agent_evals.analysis.summary import WHOLE_RUN
    from agent_evals.reports.causes import summary_data
    from agent_evals.reports.experiments import print_experiment
    from agent_evals.reports.terminal import print_run
    from agent_evals.runner.execution.rounds import run_plans
    from agent_evals.runner.experiments import Experiment, run_experiment
    from agent_evals.runner.storage.store import Run

    finished: Experiment | Run
    if len(plans) > 1:
        finished = _with_progress(partial(run_experiment, plans, out, resume), is_experiment=True)
        runs = list(finished.runs.values())
    else:
        runs = _with_progress(partial(run_plans, plans, [out], resume))
        finished = runs[0]
    errors = console(stderr=True)
    if json_stream:
        print_json(summary_data(finished), json_stream)
        print_line(errors, f"Run saved in {shell_command(finished.path)}")
    elif isinstance(finished, Experiment):
        print_experiment(console(), finished)
    else:
        print_run(console(), finished)
    for plan, each in zip(plans, runs, strict=True) if prune else ():
        print_line(errors, _prune(plan, each.summary.verdict == "pass"))
    verdict = finished.summary.verdict
    if plans[0].shard:  # a CI matrix has to go on to the merge
        verdict = overall([gate for gate in runs[0].summary.gates if gate.name != WHOLE_RUN])
    raise typer.Exit(EXIT_CODES[verdict])
