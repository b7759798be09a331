"""The `diagnose` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from agent_evals.cli.flags import AsJson, RunFolder
from agent_evals.cli.output import console, print_json, reserve_stdout, say, warn
from agent_evals.core.values import count
from agent_evals.reports.text import literal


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
    rerun: Annotated[
        bool,
        Option(
            "--rerun",
            help="Prove the causes: run cases again with one step changed. It asks the agent's "
            "model.",
        ),
    ] = False,
    max_rollouts: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The most reruns. Default: 60, for up to three cases of each cause.",
        ),
    ] = None,
    agent: Annotated[
        str | None,
        Option(metavar="FILE:NAME", help="The agent to rerun, if the run does not name it."),
    ] = None,
    world: Annotated[
        str | None,
        Option(metavar="FILE:NAME", help="The world to rerun in, if the run does not name it."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say why a run's cases failed, grouped by cause.

    It works back from each failed check to the step that went wrong first.

    Examples:
        agent-evals diagnose latest
        agent-evals diagnose latest --reference last-good-run
        agent-evals diagnose latest --rerun
    """
    from agent_evals.diagnosis import api
    from agent_evals.reports.causes import print_causes
    from agent_evals.runner.storage.store import find_run

    run = find_run(folder)
    named = judge and {**(run.header.suite.get("judge") or {}), "model": judge}
    stream = reserve_stdout() if as_json and rerun else None  # the agent may print
    progress = console(stderr=True)
    found = api.diagnose(
        run,
        reference,
        rerun,
        agent,
        world,
        named,
        max_rollouts,
        on_progress=lambda line: progress.print(literal(line, "dim", 300)),
    )
    if as_json:
        return print_json(found.model_dump(mode="json"), stream)
    if found.causes:
        print_causes(console(), run, found.causes, full=True, forks=found.forks)
    else:
        say("No case failed.")
    if unscored := run.summary.unscored:
        say(f"No cause is sought for {count(unscored, 'unscored trial')}: see `agent-evals show`.")
    for warning in found.warnings:
        warn(warning)
    return None
