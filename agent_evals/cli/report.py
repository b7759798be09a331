"""The commands that present stored runs: `report` and `history`."""

import sys
import webbrowser
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from agent_evals.cli.flags import AsJson, Baseline, RunFolder
from agent_evals.cli.output import console, print_json, say
from agent_evals.core.errors import UsageError, unknown
from agent_evals.reports.text import print_line


class Format(StrEnum):
    HTML = "html"
    JUNIT = "junit"
    MARKDOWN = "markdown"
    CSV = "csv"


_BY_EXTENSION = {".xml": Format.JUNIT, ".md": Format.MARKDOWN, ".csv": Format.CSV}


def report(
    folder: RunFolder,
    kind: Annotated[Format | None, Option("--format", metavar="FORMAT")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE")] = None,
    baseline: Baseline = None,
    in_browser: Annotated[bool, Option("--open")] = False,
) -> None:
    """Write a run's report as HTML, JUnit XML, Markdown or CSV.

    RUN may also be an experiment (a run of several variants), for HTML or
    Markdown, or the folder of an `evolve` loop, for HTML.

    Examples:
        agent-evals report latest --open
        agent-evals report latest -o junit.xml

    Args:
        kind: html, junit, markdown or csv. Default: by the extension of --output, or else html.
        output: The file to write. Default: report.html in the run's folder for html, and standard
            output for the others.
        in_browser: Open the HTML report in a browser.
    """
    from agent_evals.files.disk import write_output
    from agent_evals.reports.formats import REPORT
    from agent_evals.runner.storage.store import EXPERIMENT, OUTCOME, find_folder

    folder = find_folder(folder)
    kind = kind or _BY_EXTENSION.get(output.suffix.lower() if output else "", Format.HTML)
    if in_browser and kind is not Format.HTML:
        raise UsageError("--open is for the html report")
    write = _experiment_report if (folder / EXPERIMENT).exists() else _run_report
    write = _loop_report if (folder / OUTCOME).exists() else write
    home, text, inputs = write(folder, kind, baseline)
    if output is None and kind is not Format.HTML:
        sys.stdout.buffer.write(text.encode())
        return
    output = output or home / "report.html"
    needs_bom = kind is Format.CSV and not text.isascii()  # or Excel misreads the encoding
    write_output(output, text.encode("utf-8-sig" if needs_bom else "utf-8"), REPORT, inputs)
    if in_browser:
        webbrowser.open(output.absolute().as_uri())
    say(f"Wrote {output}")


def _run_report(folder: Path, kind: Format, baseline: Path | None) -> tuple[Path, str, list[Path]]:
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


def _loop_report(folder: Path, kind: Format, baseline: Path | None) -> tuple[Path, str, list[Path]]:
    from agent_evals.runner.storage.store import OUTCOME
    from agent_evals.web.pages import loop_page

    if baseline or kind is not Format.HTML:
        wanted = "--baseline" if baseline else kind
        raise UsageError(f"{wanted} is for one run: name one of those in {folder / 'runs'}")
    return folder, loop_page(folder), [folder / OUTCOME]


def _experiment_report(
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
    suite: Annotated[str | None, Argument()] = None,
    runs: Annotated[Path | None, Option(metavar="FOLDER")] = None,
    last: Annotated[int, Option(min=1, metavar="N")] = 20,
    as_json: AsJson = False,
) -> None:
    """List a suite's runs, and plot their scores over time.

    It reads the stored runs, and does not run anything.

    Example:
        agent-evals history suite.yaml --last 10

    Args:
        suite: A suite's file or name. Default: all suites.
        runs: Where the runs are stored. Default: .agent-evals/runs.
        last: How many of each suite's latest runs to show.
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
