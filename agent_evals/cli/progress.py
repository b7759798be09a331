"""The progress bar of a run, and what Ctrl-C says."""

from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import typer

from agent_evals.cli.output import INTERRUPTED, console
from agent_evals.reports.text import literal, shell_command
from agent_evals.runner.execution.engine import OnResult
from agent_evals.runner.execution.rounds import OnStart, ProgressBar
from agent_evals.runner.execution.writer import RunWriter
from agent_evals.runtime.threads import run_sync

Done = TypeVar("Done")


def with_progress(
    work: Callable[[OnResult, OnStart], Coroutine[Any, Any, Done]], is_experiment: bool = False
) -> Done:
    errors = console(stderr=True)
    bar = ProgressBar(errors)
    try:
        with bar:
            return run_sync(work(bar.advance, bar.start), directs=True)
    except KeyboardInterrupt:
        if last := bar.writer:
            hint = _resume_hint(last, last.path.parent if is_experiment else last.path)
            errors.print(literal(hint), soft_wrap=True)
        raise typer.Exit(INTERRUPTED) from None


def _resume_hint(writer: RunWriter, folder: Path) -> str:
    total, variant = sum(writer.header.planned.values()), writer.header.variant
    results = f"results of {variant}" if variant else "results"
    return (
        f"Stopped with {writer.tally.done} of {total} {results} saved.\n"
        f"To go on, run the same command with: {shell_command('--resume', '--out', folder)}"
    )
