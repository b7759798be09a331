"""Compare stored runs, and apply gates to them."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

from agent_evals.analysis.comparison import Comparison, compare_tallies
from agent_evals.analysis.gates import Gates
from agent_evals.analysis.summary import Summary, summarise
from agent_evals.analysis.tally import Origin, Tally
from agent_evals.core.errors import UsageError
from agent_evals.runner.storage.baselines import read_baseline
from agent_evals.runner.storage.store import (
    HEADER,
    RESULTS,
    Run,
    find_run,
    read_header,
    stored_baseline,
)

Compared = Run | str | PathLike[str]


def tally_of(source: Compared) -> Tally:
    """Return the tally of a run, of a run's folder or of a baseline file."""
    if not isinstance(source, Run):
        path = Path(source)
        if path.name not in (HEADER, RESULTS) and (path.is_file() or path.suffix == ".json"):
            return read_baseline(path, path.name)
        source = find_run(path)
    tally = source.header.tally().add_all(source.results)
    tally.origin = Origin(
        source.header.variant or source.path.name, source.path, source.header.started_at
    )
    return tally


def compare(a: Compared, b: Compared) -> Comparison:
    """Compare two runs on the cases that they share, and test whether the difference is noise.

    Args:
        a: The earlier run: a `Run`, a run's folder, "latest" or a baseline file.
        b: The later run, in any of the same forms.

    Returns:
        How `b` differs from `a`, and the winner if there is one.
    """
    return compare_tallies(tally_of(a), tally_of(b))


def as_baseline(source: Compared) -> Tally:
    """Return the tally to compare later runs with. A run of only the failed cases is refused."""
    tally = tally_of(source)
    if (folder := baseline_run(tally)) and (whole := read_header(folder).rerun_of):
        raise UsageError(
            f"{folder} has only the cases that did not pass in {whole}, so it cannot be a "
            "baseline; run the whole suite"
        )
    return tally


def baseline_run(baseline: Tally | None) -> Path | None:
    """Return the folder of the run that a baseline was made from, if it is still there."""
    origin = baseline.origin if baseline else None
    with suppress(UsageError):
        if origin and origin.run and read_header(origin.run).started_at == origin.started_at:
            return origin.run
    return None


def baseline_for(run: Run, named: Compared | None) -> Tally | None:
    """Return the named baseline, or else the one that is stored with the run."""
    return stored_baseline(run.path) if named is None else as_baseline(named)


def apply_gates(run: Run, gates: Gates, baseline: Tally | None) -> Summary:
    gates.check(run.header.metrics)
    return summarise(tally_of(run), gates, run.header.warnings, baseline)
