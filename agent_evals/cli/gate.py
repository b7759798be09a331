"""The commands that decide on a release: `gate`, `baseline` and `compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from agent_evals.cli.flags import AsJson, Baseline, MinPassRate, RunFolder
from agent_evals.cli.output import EXIT_CODES, console, print_json, say, warn
from agent_evals.core.errors import UsageError
from agent_evals.core.values import count
from agent_evals.runner.options import GATES

_REGRESSIONS = "Drops from the baseline"


def _limit(flag: str) -> Any:
    return Option(flag, metavar="METRIC=VALUE", rich_help_panel=GATES)


def gate(
    folder: RunFolder,
    suite: Annotated[Path | None, Option(metavar="FILE")] = None,
    min_pass_rate: MinPassRate = None,
    min_mean: Annotated[list[str] | None, _limit("--min")] = None,
    max_mean: Annotated[list[str] | None, _limit("--max")] = None,
    min_score: Annotated[list[str] | None, _limit("--min-score")] = None,
    baseline: Baseline = None,
    max_regression: Annotated[
        float | None, Option(metavar="SHARE", rich_help_panel=_REGRESSIONS)
    ] = None,
    significance: Annotated[bool | None, Option(rich_help_panel=_REGRESSIONS)] = None,
    allow_inconclusive: Annotated[
        bool, Option("--allow-inconclusive", rich_help_panel=_REGRESSIONS)
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check a stored run against limits, and exit with the verdict.

    A gate is a condition that the run must meet. The gates are those given here
    or in --suite, or else the ones that the run was made with.

    Examples:
        agent-evals gate latest --min-pass-rate 0.95 --max steps=6
        agent-evals gate latest --baseline baseline.json

    Args:
        suite: Take the gates and the baseline from this suite.
        min_mean: The lowest mean that passes. Repeatable.
        max_mean: The highest mean that passes. Repeatable.
        min_score: The lowest score that any case may have. Repeatable.
        max_regression: The largest drop that passes. Default: 0.05.
        significance: Fail a larger drop only if it is statistically significant. Default: on.
        allow_inconclusive: Let a drop that may be noise pass.
    """
    from agent_evals.analysis.gates import Gates
    from agent_evals.core.models import validated
    from agent_evals.reports.terminal import print_gates
    from agent_evals.runner.comparing import apply_gates, baseline_for
    from agent_evals.runner.storage.store import find_run
    from agent_evals.runner.suite import Suite

    run = find_run(folder)
    flags = {
        "min_pass_rate": min_pass_rate,
        "min_mean": _pairs(min_mean),
        "max_mean": _pairs(max_mean),
        "min_score": _pairs(min_score),
        "max_regression": max_regression,
    }
    given: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    written = Suite.load(suite).for_run(run) if suite else None
    if written:
        given = written.content.gates.model_dump() | given
    elif given:
        given = {"min_pass_rate": run.header.gates().min_pass_rate} | given
    else:
        given = dict(run.header.suite["gates"])
    given |= {} if significance is None else {"significance": significance}
    given |= {"allow_inconclusive": True} if allow_inconclusive else {}
    earlier = baseline_for(run, baseline or (written.resolved("baseline") if written else None))
    summary = apply_gates(run, validated(Gates, given), earlier)
    if as_json:
        print_json(summary.model_dump(mode="json"))
    else:
        for warning in summary.warnings:
            warn(warning)
        print_gates(console(), summary)
    raise typer.Exit(EXIT_CODES[summary.verdict])


def _pairs(flags: list[str] | None) -> dict[str, str] | None:
    if stray := [flag for flag in flags or () if "=" not in flag]:
        raise UsageError(f"write {stray[0]!r} as METRIC=VALUE, such as faithfulness=0.8")
    return {flag.rpartition("=")[0]: flag.rpartition("=")[2] for flag in flags} if flags else None


def baseline(
    folder: RunFolder,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE")] = Path("baseline.json"),
) -> None:
    """Save a run's scores as a baseline for later runs.

    The file holds numbers and no inputs or answers, so you can commit it. Pass it
    to `run` or `gate` as --baseline to catch regressions.

    Example:
        agent-evals baseline latest -o baseline.json

    Args:
        output: The file to write.
    """
    from agent_evals.diagnosis.api import cause_digests
    from agent_evals.runner.comparing import as_baseline
    from agent_evals.runner.storage.baselines import save_baseline
    from agent_evals.runner.storage.folder import files_of
    from agent_evals.runner.storage.store import find_run

    run = find_run(folder)
    if run.header.shard:
        raise UsageError(f"{run.path} is one shard; `agent-evals merge` joins them all")
    if run.summary.missing:
        raise UsageError(f"{run.path} is unfinished; resume it first")
    save_baseline(replace(as_baseline(run), causes=cause_digests(run)), output, files_of(run))
    say(f"Wrote {output}")
    if errors := sum(metric.errors for metric in run.summary.metrics.values()):
        warn(f"it lacks {count(errors, 'score')} that could not be measured")


def compare(a: Path, b: Path, as_json: AsJson = False) -> None:
    """Compare two runs, and say whether the difference is noise.

    Cases are paired by id. It lists the cases that were fixed and broken.

    Example:
        agent-evals compare baseline.json latest

    Args:
        a: The earlier run: its folder, 'latest', or a baseline file.
        b: The later run, in any of the same forms.
    """
    from agent_evals.reports.terminal import print_comparison
    from agent_evals.runner import comparing

    found = comparing.compare(a, b)
    if as_json:
        return print_json(found.model_dump())
    return print_comparison(console(), found, str(a), str(b))
