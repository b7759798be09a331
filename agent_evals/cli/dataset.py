"""The `dataset` commands that check, convert and add to a file of cases."""

from collections.abc import Iterable, Iterator
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from agent_evals.cli.flags import AsJson, Command, Group
from agent_evals.cli.generate import generate, vary
from agent_evals.cli.output import BAD_USAGE, print_json, say, warn
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.values import count

if TYPE_CHECKING:
    from agent_evals.datasets.append import Incident

dataset_app = typer.Typer(
    cls=Group,
    no_args_is_help=True,
    help="""Check, convert and add to a file of cases.

    A case is one input for the agent, with what is expected of it.

    Examples:
        agent-evals dataset check cases.jsonl
        agent-evals dataset add cases.jsonl --from latest
    """,
)

File = Annotated[Path, Argument(help="A file of cases.")]
KeyPairs = Annotated[
    list[str] | None,
    Option(
        "--key",
        metavar="KEY=FIELD",
        help="Read a column or key of the file as this field of a case, such as "
        "inputs.ticket=input. Repeatable.",
    ),
]


def _keys(pairs: list[str] | None) -> dict[str, str]:
    keys: dict[str, str] = {}
    for pair in pairs or ():
        key, _, field = pair.rpartition("=")
        if not key or key in keys:
            raise UsageError(f"--key {pair}: write KEY=FIELD, once for each key")
        keys[key] = field
    return keys


@dataset_app.command(cls=Command)
def check(file: File, as_json: AsJson = False, key: KeyPairs = None) -> None:
    """Find errors and duplicates in a file of cases.

    It also finds inputs that are in two splits, and counts the cases by their
    labels. It exits 2 if there is an error.

    Example:
        agent-evals dataset check cases.jsonl
    """
    from agent_evals.datasets.checks import check_dataset
    from agent_evals.datasets.keys import KeyMap
    from agent_evals.metrics import JsonSchema, Rules
    from agent_evals.runner.scorer import check_expectations

    cases, found = check_dataset(file, KeyMap(_keys(key)))
    metrics = [JsonSchema(), Rules()]
    for case in cases:
        try:
            check_expectations([case], metrics)
        except UsageError as error:
            found.errors.append(str(error))
    if as_json:
        print_json(found.model_dump())
    else:
        for error_text in found.errors:
            say(f"error: {error_text}", "red")
        for warning in found.warnings:
            warn(warning)
        for field, counts in found.coverage.items():
            say(f"{field}: " + ", ".join(f"{value} {number}" for value, number in counts.items()))
        sizes = {"case": found.cases, "error": len(found.errors), "warning": len(found.warnings)}
        say(", ".join(count(size, noun) for noun, size in sizes.items()), "bold")
    raise typer.Exit(BAD_USAGE if found.errors else 0)


@dataset_app.command(cls=Command)
def stale(
    file: File, days: Annotated[int, Option(min=0, metavar="N")] = 183, as_json: AsJson = False
) -> None:
    """List the cases that have not been updated for a long time.

    A case's age comes from its `last_updated`, or else its `created_at`.

    Example:
        agent-evals dataset stale cases.jsonl --days 90

    Args:
        days: List the cases not updated for more than this many days.
    """
    from agent_evals.datasets.checks import stale_cases
    from agent_evals.datasets.dataset import Dataset
    from agent_evals.datasets.keys import AS_METADATA

    dataset = Dataset.load(file, keys=AS_METADATA)
    old, undated = stale_cases(dataset, days, date.today())
    if as_json:
        dates = {case.id: str(touched) for case, touched in old}
        return print_json({"stale": dates, "undated": [case.id for case in undated]})
    for case, touched in old:
        say(f"{touched}  {case.id}")
    no_date = f"; {len(undated)} with no `last_updated` or `created_at`" if undated else ""
    return say(
        f"{len(old)} of {count(len(dataset), 'case')} older than {days} days{no_date}", "bold"
    )


@dataset_app.command(cls=Command)
def add(
    file: Path,
    source: Annotated[Path, Option("--from", metavar="PATH")],
    mask: bool = True,
    ids: Annotated[list[str] | None, Option("--id", metavar="ID")] = None,
) -> None:
    """Add cases from a run's failures, or from a log of incidents.

    The added cases are tagged for you to review. What a simulated user said
    becomes the added case's script.

    Examples:
        agent-evals dataset add cases.jsonl --from latest
        agent-evals dataset add cases.jsonl --from thumbs_down.csv

    Args:
        file: The file of cases to add to.
        source: A run's folder, 'latest', or a log file in any dataset format.
        mask: Mask personal data in the added cases.
        ids: Add only this case of the run, even if it passed. Repeatable.
    """
    from agent_evals.datasets.append import incidents_in_log

    is_log = source.is_file()
    if ids and is_log:
        raise UsageError("--id picks cases of a run, and --from names a log")
    incidents = incidents_in_log(source) if is_log else _run_incidents(source, ids or [])
    add_incidents(file, incidents, mask=mask)


def add_incidents(file: Path, incidents: "Iterable[Incident]", *, mask: bool = True) -> None:
    """Add the incidents to a file of cases, and say what to do next."""
    from agent_evals.datasets.append import add_cases
    from agent_evals.datasets.checks import REVIEW_TAG

    new, known = add_cases(file, incidents, masking=mask)
    say(f"Added {count(len(new), 'case')} to {file}; left out {known} that it already had.")
    if new:
        say(f"They are tagged {REVIEW_TAG}: check what each expects, then remove the tag.")
    for case in new:
        if case.notes:
            say(f"{case.id}: {case.notes}")


def _run_incidents(folder: Path, ids: list[str]) -> "Iterator[Incident]":
    from agent_evals.analysis.trials import failure_reasons
    from agent_evals.datasets.append import Incident, with_scripted_user
    from agent_evals.runner.storage.store import find_run

    run = find_run(folder)
    if stray := [name for name in ids if name not in run.header.planned]:
        raise UsageError(unknown("case", stray[0], run.header.planned))
    for result in run.results:
        is_wanted = result.case_id in ids if ids else result.verdict == "fail"
        if is_wanted and result.trace.fault:
            warn(f"left out a trial of {result.case_id}: {result.trace.fault}")
        elif is_wanted and (result.case.input != "" or result.trace.messages):
            case = with_scripted_user(result.case, result.trace)
            failed = {"output": result.trace.output, "failed": dict(failure_reasons(result))}
            yield Incident(case, {"run": run.path.name, "case": case.id, **failed})


@dataset_app.command(cls=Command)
def convert(
    file: Path,
    target: Path,
    encoding: Annotated[str | None, Option(metavar="NAME")] = None,
    force: Annotated[bool, Option("--force")] = False,
    key: KeyPairs = None,
) -> None:
    """Write a file of cases in another format.

    The formats are JSON Lines, JSON, YAML, CSV, TSV and xlsx.

    Example:
        agent-evals dataset convert cases.jsonl cases.csv

    Args:
        file: The file of cases to read.
        target: The file to write. Its extension gives the format.
        encoding: The text encoding of the file to read, such as cp1251.
        force: Replace the target if it is a file of cases.
    """
    from agent_evals.datasets.dataset import Dataset
    from agent_evals.files.disk import locked, refuse_inputs

    refuse_inputs(target, [file])
    dataset = Dataset.load(file, encoding=encoding, keys=_keys(key))
    with locked(target):
        if target.exists() and not force:
            raise UsageError(f"{target} already exists; to replace it, add --force")
        dataset.save(target)
    say(f"Wrote {count(len(dataset), 'case')} to {target}")
    if unmapped := dict.fromkeys(name for case in dataset for name in case._unmapped):
        say(f"These columns are now metadata, which nothing checks: {', '.join(unmapped)}")


dataset_app.command(cls=Command)(generate)
dataset_app.command(cls=Command)(vary)


class SchemaKind(StrEnum):
    CASE = "case"
    SUITE = "suite"


@dataset_app.command(cls=Command)
def schema(of: SchemaKind) -> None:
    """Print the JSON Schema of a case or a suite, for your editor.

    With it, an editor can complete and check the keys of these files.

    Example:
        agent-evals dataset schema suite

    Args:
        of: Which schema to print.
    """
    from agent_evals.runner.editor_schemas import case_schema, suite_schema

    print_json(case_schema() if of is SchemaKind.CASE else suite_schema())
