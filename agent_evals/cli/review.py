"""`review` and `calibrate`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from agent_evals.cli.browse import AsJson
from agent_evals.cli.output import print_json, say
from agent_evals.cli.run import RunFolder
from agent_evals.core.errors import UsageError


def review(
    folder: RunFolder,
    other: Annotated[
        Path | None, Argument(metavar="[RUN_B]", help="For a blind A/B review.")
    ] = None,
    sample: Annotated[int, Option(min=1, help="How many cases to draw.")] = 50,
    file: Annotated[Path | None, Option(help="The answers. Default: in the run's folder.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="Default: any free one.")] = 0,
    summary: Annotated[bool, Option("--summary", help="Only print the result so far.")] = False,
) -> None:
    """Have a person label a run, or choose blindly between two, on a local page."""
    from agent_evals.review.queue import ReviewQueue
    from agent_evals.review.server import ReviewServer

    queue = ReviewQueue(folder, other, path=file, sample=sample)
    if not summary:
        try:
            server = ReviewServer(queue, port)
        except OSError as error:
            raise UsageError(f"cannot listen on port {port}: {error.strerror}") from None
        say(f"Open {server.url}\nEach answer is saved in {queue.path}. Press Ctrl-C to stop.")
        with server, suppress(KeyboardInterrupt):
            server.serve_forever()
    found = queue.summary()
    counts = "".join(f", {label}: {number}" for label, number in sorted(found["counts"].items()))
    say(f"{found['answered']} of {found['total']} answered{counts}")
    if found["low"] is not None:
        what = f"Win rate of b ({other}), ties aside" if other else "Passed"
        say(
            f"{what}: {found['rate']:.0%} (95% interval {found['low']:.0%} to {found['high']:.0%})",
            "bold",
        )


def calibrate(
    folder: RunFolder,
    metric: Annotated[str, Option("--metric", "-m", help="One of the run's metrics.")],
    review: Annotated[Path | None, Option(help="A review's file. Default: the run's own.")] = None,
    column: Annotated[str | None, Option(help="Take the labels from this dataset column.")] = None,
    as_json: AsJson = False,
) -> None:
    """Hold a metric against people's labels, and suggest a threshold."""
    from agent_evals.core.values import clip
    from agent_evals.reports.text import number
    from agent_evals.review import calibration

    found = calibration.calibrate(folder, metric, review=review, column=column)
    if as_json:
        return print_json(found.model_dump())
    say(
        f"{metric}: AUROC {found.auroc:.3f}; {found.labelled} labelled, {found.unscored} unscored",
        "bold",
    )
    tables = {
        "By its own verdicts": found.current,
        f"By the threshold {found.threshold:.3g}, cross-validated": found.cross_validated,
    }
    for title, cells in tables.items():
        if cells:
            say(f"\n{title}: kappa {number(cells.kappa)}")
            say(f"{'':14}{'people pass':>13}{'people fail':>13}", "dim")
            say(f"  metric passes{cells.both_pass:12}{cells.wrong_passes:13}")
            say(f"  metric fails {cells.wrong_failures:12}{cells.both_fail:13}")
    if not found.cross_validated:
        say("\nThere are too few cases to suggest a threshold.", "yellow")
    if found.worst:
        say("\nThe worst disagreements:")
    for each in found.worst:
        said = "pass" if each.label else "fail"
        say(f"  {each.case_id}: {number(each.value)}, people {said}. {clip(each.reason, 100)}")
    return None
