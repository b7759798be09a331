"""The `diagnose` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from agent_evals.cli.flags import AsJson, RunFolder
from agent_evals.cli.output import console, print_json, say


def diagnose(
    folder: RunFolder,
    reference: Annotated[
        Path | None,
        Option(
            metavar="RUN",
            help="A run in which the cases passed. Default: the one that the baseline was made "
            "from.",
        ),
    ] = None,
    judge: Annotated[
        str | None,
        Option(metavar="MODEL", help="A model to ask about what the record does not explain."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say why a run's cases failed, grouped by cause.

    It works back from each failed check to the step that went wrong first.

    Examples:
        agent-evals diagnose latest
        agent-evals diagnose latest --reference last-good-run
    """
    from agent_evals.diagnosis import api
    from agent_evals.reports.causes import print_causes
    from agent_evals.runner.storage.store import find_run

    run = find_run(folder)
    named = judge and {**(run.header.suite.get("judge") or {}), "model": judge}
    found = api.diagnose(run, reference, judge=named)
    if as_json:
        return print_json(found.model_dump(mode="json"))
    if found.causes:
        print_causes(console(), run, found.causes, full=True)
    else:
        say("No case failed.")
    if unscored := run.summary.unscored:
        say(f"Unscored trials have no cause, and `agent-evals show` says why: {unscored}")
    for warning in found.warnings:
        say(f"warning: {warning}", "yellow")
    return None
