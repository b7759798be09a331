"""The commands that check a suite and its metrics: `audit`, `review` and `calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from agent_evals.cli.flags import AsJson, Port, RunFolder
from agent_evals.cli.output import EXIT_CODES, console, print_json, reserve_stdout, say
from agent_evals.core.errors import UsageError, unknown

if TYPE_CHECKING:
    from agent_evals.core.usage import JudgeUsage


def review(
    folder: RunFolder,
    other: Annotated[Path | None, Argument(metavar="RUN_B")] = None,
    sample: Annotated[int | None, Option(min=1, metavar="N")] = None,
    seed: Annotated[int | None, Option(metavar="N")] = None,
    reviewer: Annotated[str, Option(metavar="NAME")] = "",
    file: Annotated[Path | None, Option(metavar="FILE")] = None,
    by_id: Annotated[bool, Option("--by-id")] = False,
    port: Port = 0,
    summary: Annotated[bool, Option("--summary")] = False,
) -> None:
    """Label a run's answers by hand on a local web page.

    With one run, reviewers mark each case as pass or fail. With two, they choose
    the better answer without knowing which run gave it.

    Examples:
        agent-evals review latest --sample 20
        agent-evals review old-run new-run --seed 1

    Args:
        other: A second run, for a blind comparison with the first.
        sample: How many cases to draw. Default: 50.
        seed: The random seed, to repeat a draw of cases and sides.
        reviewer: Your name. Default: the page asks for it.
        file: The file that holds the answers. Default: one in the run's folder.
        by_id: Compare cases with the same id, even if their inputs differ.
        summary: Print the result so far, without serving the page.
    """
    from agent_evals.review.answers import ReviewFile
    from agent_evals.review.queue import DEFAULT_SAMPLE, ReviewQueue, default_path, sample_mismatch
    from agent_evals.review.terminal import closing_lines, left_out_lines, summary_lines
    from agent_evals.runner.storage.store import find_run
    from agent_evals.web.server import ReviewServer

    runs = [find_run(each) for each in (folder, other) if each]
    if not file and not default_path(runs).exists() and default_path(runs[::-1]).exists():
        runs.reverse()  # the review was begun with the runs in the other order
    path = file or default_path(runs)
    if summary and not path.exists():
        return say(f"Nothing has been reviewed yet: there is no {path}")
    if path.exists() and (why := sample_mismatch(ReviewFile.read(path), sample, seed)):
        raise UsageError(f"{path} {why}; leave the flag out, or begin another with --file")
    queue = ReviewQueue(
        *runs, path=path, sample=sample or DEFAULT_SAMPLE, seed=seed, reviewer=reviewer, by_id=by_id
    )
    for line in left_out_lines(queue.summary()):
        say(line, "yellow")
    if summary:
        lines = summary_lines(queue.summary())
    else:
        server = ReviewServer(queue, port)
        say(f"Open {server.url}\nEach answer is saved in {queue.path}. Press Ctrl-C to stop.")
        server.serve_until_stopped()
        lines = closing_lines(queue.summary(), server.reviewers)
    for text, style in lines:
        say(text, style)
    return None


def calibrate(
    folder: RunFolder,
    metric: Annotated[str, Option("--metric", "-m", metavar="NAME")],
    review: Annotated[Path | None, Option(metavar="FILE")] = None,
    column: Annotated[str | None, Option(metavar="NAME")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a metric against people's labels; suggest a threshold.

    The labels come from `review`, or from a column of the dataset.

    Example:
        agent-evals calibrate latest -m faithfulness

    Args:
        metric: The metric to check. The run must have its scores.
        review: The review file that holds the labels. Default: the run's own.
        column: Take the labels from this column of the dataset (1 or 0, pass or fail).
    """
    from agent_evals.review import calibration
    from agent_evals.review.terminal import calibration_lines

    found = calibration.calibrate(folder, metric, review=review, column=column)
    if as_json:
        return print_json(found.model_dump())
    for text, style in calibration_lines(found):
        say(text, style)
    return None


def audit(
    folder: RunFolder,
    min_caught: Annotated[float | None, Option(metavar="SHARE")] = None,
    judge: Annotated[bool, Option("--judge")] = False,
    history: Annotated[list[Path] | None, Option(metavar="RUN")] = None,
    case: Annotated[str | None, Option(metavar="ID")] = None,
    seed: Annotated[int, Option(metavar="N")] = 0,
    as_json: AsJson = False,
) -> None:
    """Find out which faults of an agent your suite would miss.

    It plants faults in the stored traces of a run and scores them again, without
    calling the agent. It also lists the tools and nodes that no case reached.

    Examples:
        agent-evals audit latest
        agent-evals audit latest --min-caught 0.8

    Args:
        min_caught: Fail unless the suite catches this share of the faults, from 0 to 1.
        judge: Also use the metrics that need the run's judge. Without this flag, their cost is only
            estimated.
        history: Another run of the suite, to find cases whose verdict flips. Repeatable.
        case: Show the faults that this case missed, step by step.
        seed: The random seed. Another one plants other faults.
    """
    from agent_evals.auditing import api
    from agent_evals.auditing.terminal import print_audit, print_misses
    from agent_evals.reports.terminal import usage_text
    from agent_evals.runner.storage.store import find_run

    def announce(cost: "JudgeUsage") -> None:
        say(f"The judge will take about {usage_text(cost)}. Ctrl-C stops it.")

    stream, run = reserve_stdout() if as_json else None, find_run(folder)
    if case is not None and (as_json or case not in run.header.planned):
        raise UsageError(
            "--json has every case" if as_json else unknown("case", case, run.header.planned)
        )
    found = api.audit(
        run,
        judge=judge,
        seed=seed,
        min_caught=min_caught,
        history=history or (),
        on_estimate=announce,
    )
    if stream:
        print_json(api.as_stored(found, run), stream)
    elif case is None:
        print_audit(console(), found, run)
    elif misses := [miss for miss in found.misses if miss.case_id == case]:
        trials = (r for r in run.results if (r.case_id, r.trial) == (case, misses[0].trial))
        print_misses(console(), misses, next(trials))
    elif not any(r.case_id == case and r.verdict == "pass" for r in run.results):
        say(f"{case} did not pass, so no fault was planted in it.")
    else:
        say(f"No planted fault was missed in {case}.")
    raise typer.Exit(EXIT_CODES[found.verdict or "pass"])
