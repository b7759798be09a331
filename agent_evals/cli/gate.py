"""The commands that read stored runs: `gate`, `baseline`, `compare`, `report` and `history`."""

import sys
import webbrowser
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from agent_evals.cli.flags import AsJson, Baseline, MinPassRate, RunFolder
from agent_evals.cli.output import EXIT_CODES, console, print_json, say, warn
from agent_evals.core.errors import UsageError, unknown
from agent_evals.reports.text import print_line
from agent_evals.runner.options import GATES

_REGRESSIONS = "Drops from the baseline"


def _limit(flag: str, help_text: str) -> Any:
    return Option(
        flag, metavar="METRIC=VALUE", help=f"{help_text} Repeatable.", rich_help_panel=GATES
    )


def gate(
    folder: RunFolder,
    suite: Annotated[
        Path | None, Option(metavar="FILE", help="Take the gates and the baseline from this suite.")
    ] = None,
    min_pass_rate: MinPassRate = None,
    min_mean: Annotated[list[str] | None, _limit("--min", "The lowest mean that passes.")] = None,
    max_mean: Annotated[list[str] | None, _limit("--max", "The highest mean that passes.")] = None,
    min_score: Annotated[
        list[str] | None, _limit("--min-score", "The lowest score that any case may have.")
    ] = None,
    baseline: Baseline = None,
    max_regression: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="The largest drop that passes. Default: 0.05.",
            rich_help_panel=_REGRESSIONS,
        ),
    ] = None,
    significance: Annotated[
        bool | None,
        Option(
            help="Fail a larger drop only if it is statistically significant. Default: on.",
            rich_help_panel=_REGRESSIONS,
        ),
    ] = None,
    allow_inconclusive: Annotated[
        bool,
        Option(
            "--allow-inconclusive",
            help="Let a drop that may be noise pass.",
            rich_help_panel=_REGRESSIONS,
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check a stored run against limits, and exit with the verdict.

    A gate is a condition that the run must meet. The gates are those given here
    or in --suite, or else the ones that the run was made with.

    Examples:
        agent-evals gate latest --min-pass-rate 0.95 --max steps=6
        agent-evals gate latest --baseline baseline.json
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
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The file to write.")
    ] = Path("baseline.json"),
) -> None:
    """Save a run's scores as a baseline for later runs.

    The file holds numbers and no inputs or answers, so you can commit it. Pass it
    to `run` or `gate` as --baseline to catch regressions.

    Example:
        agent-evals baseline latest -o baseline.json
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
        warn(f"{errors} scores were not measured, so nothing is held against them")


def compare(
    a: Annotated[Path, Argument(help="The earlier run: its folder, 'latest', or a baseline file.")],
    b: Annotated[Path, Argument(help="The later run, in any of the same forms.")],
    as_json: AsJson = False,
) -> None:
    """Compare two runs, and say whether the difference is noise.

    Cases are paired by id. It lists the cases that were fixed and broken.

    Example:
        agent-evals compare baseline.json latest
    """
    from agent_evals.reports.terminal import print_comparison
    from agent_evals.runner import comparing

    found = comparing.compare(a, b)
    if as_json:
        return print_json(found.model_dump())
    return print_comparison(console(), found, str(a), str(b))


class Format(StrEnum):
    HTML = "html"
    JUNIT = "junit"
    MARKDOWN = "markdown"
    CSV = "csv"


_BY_ENDING = {".xml": Format.JUNIT, ".md": Format.MARKDOWN, ".csv": Format.CSV}


def report(
    folder: RunFolder,
    kind: Annotated[
        Format | None,
        Option(
            "--format",
            metavar="FORMAT",
            help="html, junit, markdown or csv. Default: by the extension of --output, or else "
            "html.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The file to write. Default: report.html in the run's folder for html, and "
            "standard output for the others.",
        ),
    ] = None,
    baseline: Baseline = None,
    in_browser: Annotated[
        bool, Option("--open", help="Open the HTML report in a browser.")
    ] = False,
) -> None:
    """Write a run's report as HTML, JUnit XML, Markdown or CSV.

    RUN may also be an experiment (a run of several variants), for HTML or
    Markdown, or the folder of an `evolve` loop, for HTML.

    Examples:
        agent-evals report latest --open
        agent-evals report latest -o junit.xml
    """
    from agent_evals.files.disk import write_output
    from agent_evals.reports.formats import REPORT
    from agent_evals.runner.storage.store import EXPERIMENT, find_folder
    from agent_evals.web.loops import OUTCOME

    folder = find_folder(folder)
    kind = kind or _BY_ENDING.get(output.suffix.lower() if output else "", Format.HTML)
    if in_browser and kind is not Format.HTML:
        raise UsageError("--open is for the html report")
    write = _of_experiment if (folder / EXPERIMENT).exists() else _of_run
    write = _of_loop if (folder / OUTCOME).exists() else write
    home, text, inputs = write(folder, kind, baseline)
    if output is None and kind is not Format.HTML:
        sys.stdout.buffer.write(text.encode())
        return
    output = output or home / "report.html"
    marked = kind is Format.CSV and not text.isascii()  # or Excel takes it for a code page
    write_output(output, text.encode("utf-8-sig" if marked else "utf-8"), REPORT, inputs)
    if in_browser:
        webbrowser.open(output.absolute().as_uri())
    say(f"Wrote {output}")


def _of_run(folder: Path, kind: Format, baseline: Path | None) -> tuple[Path, str, list[Path]]:
    """Return the default folder of the report, its text, and the files that it is made from."""
    from agent_evals.analysis.comparison import compare_tallies
    from agent_evals.diagnosis.api import causes_of
    from agent_evals.reports import formats
    from agent_evals.runner.comparing import apply_gates, baseline_for, tally_of
    from agent_evals.runner.storage.folder import files_of
    from agent_evals.runner.storage.masking import without_secrets
    from agent_evals.runner.storage.store import load_run
    from agent_evals.web.pages import run_page

    run = load_run(folder)
    earlier = baseline_for(run, baseline)
    if baseline:
        run = replace(run, summary=apply_gates(run, run.header.gates(), earlier))
    if kind is Format.HTML:
        return run.path, run_page(run, earlier), files_of(run)
    masked = without_secrets(run)
    if kind is Format.MARKDOWN:
        comparison = compare_tallies(earlier, tally_of(run)) if earlier else None
        text = formats.markdown(masked, comparison, causes_of(run, earlier, without_secrets))
    else:
        text = formats.junit(masked) if kind is Format.JUNIT else formats.as_csv(masked)
    return run.path, text, files_of(run)


def _of_loop(folder: Path, kind: Format, baseline: Path | None) -> tuple[Path, str, list[Path]]:
    from agent_evals.web.loops import OUTCOME
    from agent_evals.web.pages import loop_page

    if baseline or kind is not Format.HTML:
        wanted = "--baseline" if baseline else kind
        raise UsageError(f"{wanted} is for one run: name one of those in {folder / 'runs'}")
    return folder, loop_page(folder), [folder / OUTCOME]


def _of_experiment(
    folder: Path, kind: Format, baseline: Path | None
) -> tuple[Path, str, list[Path]]:
    from agent_evals.reports.experiments import experiment_markdown
    from agent_evals.runner.experiments import load_experiment
    from agent_evals.runner.storage.folder import files_of
    from agent_evals.web.pages import experiment_page

    experiment = load_experiment(folder)
    if baseline or kind not in (Format.HTML, Format.MARKDOWN):
        wanted, example = "--baseline" if baseline else kind, folder / next(iter(experiment.runs))
        raise UsageError(f"{wanted} is for one run: name a variant's, such as {example}")
    text = (experiment_page if kind is Format.HTML else experiment_markdown)(experiment)
    return folder, text, [file for run in experiment.runs.values() for file in files_of(run)]


def history(
    suite: Annotated[
        str | None, Argument(help="A suite's file or name. Default: all suites.")
    ] = None,
    runs: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Where the runs are stored. Default: .agent-evals/runs."),
    ] = None,
    last: Annotated[
        int, Option(min=1, metavar="N", help="How many of each suite's latest runs to show.")
    ] = 20,
    as_json: AsJson = False,
) -> None:
    """List a suite's runs, and plot their scores over time.

    It reads the stored runs, and does not run anything.

    Example:
        agent-evals history suite.yaml --last 10
    """
    from agent_evals.reports.history import by_suite, print_history
    from agent_evals.runner.storage.store import RUNS, stored_runs
    from agent_evals.runner.suite import Suite

    home = runs or RUNS
    named = ((str(f if runs else f.relative_to(home)), f) for f in stored_runs(home))
    suites, damaged = by_suite(named)
    for why in damaged:
        print_line(console(stderr=True), f"A run is left out: {why}", "yellow")
    if not suites:
        raise UsageError(f"there is no {'readable ' * bool(damaged)}run under {home} yet")
    name = Suite.load(Path(suite)).name() if suite and Path(suite).is_file() else suite
    chosen = [
        found[-last:]
        for key, found in reversed(suites.items())
        if name in (None, key, key.removesuffix(f"/{found[0].header.variant}"))
    ]
    if not chosen:
        raise UsageError(unknown("suite", name, suites))
    if as_json:
        fields = {"started_at", "commit", "summary"}
        rows = (
            {
                "run": str(Path(run.name).relative_to(runs or "")),
                "suite": run.header.suite["name"],
                "partial": run.partial,
                **run.header.model_dump(mode="json", include=fields),
            }
            for found in chosen
            for run in found
        )
        return print_json(list(rows))
    for found in chosen:
        print_history(console(), found)
    return None
