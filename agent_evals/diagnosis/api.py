"""Diagnose a stored run."""

import math
import random
from collections.abc import Callable, Container, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from agent_evals.analysis.tally import PASS_RATE, Tally
from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.core.values import digest
from agent_evals.diagnosis.ask_judge import add_opinions
from agent_evals.diagnosis.findings import Cause, Diagnosis, Finding, Suspect, group
from agent_evals.diagnosis.references import References
from agent_evals.diagnosis.reruns import Overrides, prove
from agent_evals.diagnosis.suspects import examine
from agent_evals.diagnosis.symptoms import RunInfo
from agent_evals.files.disk import json_bytes, write_atomically
from agent_evals.judge.judge import as_judge
from agent_evals.runner.comparing import Compared, baseline_run, tally_of
from agent_evals.runner.storage.results import by_case, passed_by_case, with_verdict
from agent_evals.runner.storage.store import (
    HEADER,
    RESULTS,
    Header,
    Run,
    find_run,
    load_run,
    stored_baseline,
)
from agent_evals.runtime.garbage_collection import gc_paused
from agent_evals.runtime.secrets import redacted
from agent_evals.runtime.threads import run_sync

ALWAYS_EXAMINED = 500  # failed trials; of more than this, a report may examine a sample

DIAGNOSIS = "diagnosis.json"  # in the folder of a rerun's forks


def diagnose(
    run: Compared,
    reference: Compared | None = None,
    rerun: bool = False,
    agent: Any = None,
    world: Any = None,
    judge: Any = None,
    max_rollouts: int | None = None,
    *,
    metrics: Iterable[Any] | None = None,
    on_progress: Callable[[str], object] | None = None,
) -> Diagnosis:
    """Find the step at which each failed case went wrong, and group the cases by cause.

    Args:
        run: A `Run`, a run's folder or "latest".
        reference: A run in which cases passed, in any of the same forms. By default, the run that
            the baseline was made from. The repeats that passed are always used.
        rerun: Prove causes, by running cases again with one step changed. It asks their model.
        agent: The agent to rerun, if the run was given it as a Python object.
        world: The world function, in the same case.
        judge: A model to ask about the failures that are left unexplained.
        max_rollouts: The most forks to run. By default, 60 for up to three cases of each cause.
        metrics: The run's metrics, if some of them were Python objects.
        on_progress: A function to call with a line of text after each fork.

    Returns:
        The causes, the largest first.

    Raises:
        UsageError: A run cannot be opened, the judge cannot be used, or a rerun lacks a part.
    """
    if max_rollouts is not None and not rerun:
        raise UsageError("`max_rollouts` goes with `rerun`")
    run = find_run(run)
    baseline = stored_baseline(run.path)
    earlier = _load_baseline_run(baseline) if reference is None else _load_reference(reference)
    findings, forks = examine_run(run, earlier), None
    if rerun:
        overrides = Overrides(agent, world, metrics, judge)
        references, run_info = references_of(run, earlier), run_info_of(run.header)
        forks = prove(
            run, group(findings), references, run_info, overrides, max_rollouts, on_progress
        )
    warnings = run_sync(add_opinions(chosen, run, findings)) if (chosen := as_judge(judge)) else []
    causes = _mark_new(group(findings), baseline, earlier if reference is None else None)
    found = Diagnosis(causes=causes, forks=str(forks) if forks else None, warnings=warnings)
    if forks:
        write_atomically(forks / DIAGNOSIS, json_bytes(redacted(found), 2))
    return found


def causes_of(
    run: Run, baseline: Tally | None = None, masked: Callable[[Run], Run] = lambda run: run
) -> list[Cause]:
    """Return the causes for a report, with only the likeliest step of each trial.

    Of very many failures, it takes a sample. `baseline` replaces the run's own,
    and `masked` is applied to each run that is read.
    """
    if not run.summary.failed:
        return []
    baseline = baseline or stored_baseline(run.path)
    earlier = _load_baseline_run(baseline)
    cases = _sample(run, baseline) if is_sampled(run) else None
    findings = examine_run(masked(run), earlier and masked(earlier), cases, thorough=False)
    return _mark_new(group(findings), baseline, earlier)


def is_sampled(run: Run) -> bool:
    """Return whether a run has more failures than a report examines."""
    return run.summary.failed > _most_examined(run)


def _most_examined(run: Run) -> int:
    return max(ALWAYS_EXAMINED, len(run.results) // 10)


def _sample(run: Run, baseline: Tally | None) -> set[str]:
    """Draw failed cases at random, starting with the cases that passed in the baseline."""
    failed = list(by_case(run.results, "fail"))
    random.Random(0).shuffle(failed)
    before = baseline.cases if baseline else {}
    failed.sort(key=lambda case: case not in before or 0 in before[case].values[PASS_RATE])
    return set(failed[: math.ceil(len(failed) * _most_examined(run) / run.summary.failed)])


def examine_run(
    run: Run, earlier: Run | None, cases: Container[str] | None = None, *, thorough: bool = True
) -> list[Finding]:
    """Return a finding for each failed trial. `earlier` is a run in which cases passed."""
    references, run_info = references_of(run, earlier), run_info_of(run.header)
    failed = with_verdict(run.results, "fail", cases)
    findings: list[Finding] = []
    while True:
        with gc_paused():  # for a batch at a time, so that a large run's results are freed
            batch = [
                examine(r, references, run_info, thorough=thorough) for r in islice(failed, 500)
            ]
        if not batch:
            return findings
        findings += batch


def references_of(run: Run, earlier: Run | None) -> References:
    return References(
        passed_by_case(run.results), passed_by_case(earlier.results) if earlier else None
    )


def run_info_of(header: Header) -> RunInfo:
    return RunInfo(header.metrics, header.suite.get("read_only") or ())


def suspects_of(result: Result, run: Run | None) -> list[Suspect]:
    """Return the steps that may have made a trial fail, as `diagnose` finds them in its run."""
    if result.verdict != "fail":
        return []
    if run is None:
        return examine(result).suspects
    references = references_of(run, _load_baseline_run(stored_baseline(run.path)))
    return examine(result, references, run_info_of(run.header)).suspects


def suspect_node(
    result: Result, header: Header | None = None, references: References | None = None
) -> str | None:
    """Return the node at which a failed trial went wrong."""
    if result.verdict != "fail" or not result.trace.nodes:
        return None
    run_info = run_info_of(header) if header else None
    return examine(result, references, run_info, thorough=False).suspects[0].node


def cause_digests(run: Run) -> list[str]:
    """Return what a baseline keeps of a run's causes: enough to recognise them, and no text."""
    return sorted({_digest(finding) for finding in examine_run(run, None, thorough=False)})


def _digest(finding: Finding, **changes: object) -> str:
    """Hash the first suspect that was found without a judge or a rerun, as in a baseline."""
    from_record = (each for each in finding.suspects if not each.opinion)
    return digest((finding.overruled or next(from_record)).model_copy(update=changes).key)[:10]


def _load_baseline_run(baseline: Tally | None) -> Run | None:
    return load_run(folder) if (folder := baseline_run(baseline)) else None


def _load_reference(source: Compared) -> Run:
    if isinstance(source, Run):
        return source
    path = Path(source)
    if not path.is_file() or path.name in (HEADER, RESULTS):
        return find_run(path)
    if run := _load_baseline_run(tally_of(path)):
        return run
    raise UsageError(f"{path} holds no steps, and the run that it was made from is not here")


def _mark_new(causes: list[Cause], baseline: Tally | None, earlier: Run | None) -> list[Cause]:
    """Mark the causes that the baseline did not have. `earlier` is its run, if already loaded."""
    if baseline is None or not causes:
        return causes
    known = baseline.causes
    if known is None and (earlier := earlier or _load_baseline_run(baseline)):
        known = cause_digests(earlier)
    for cause in causes:
        shared = [baseline.cases[i].values[PASS_RATE] for i in cause.cases if i in baseline.cases]
        if known is not None:
            first = cause.findings[0]  # the traces of formats 1 and 2 name no members
            cause.new = {_digest(first), _digest(first, agent=None)}.isdisjoint(known)
        elif shared and not any(0 in verdicts for verdicts in shared):
            cause.new = True
    return causes
