"""Build the JSON of a run's causes, with their proofs and the commands to go on with."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agent_evals.analysis.tally import Tally
from agent_evals.core.score import Result
from agent_evals.diagnosis.api import DIAGNOSIS, causes_of, is_sampled
from agent_evals.diagnosis.findings import Cause, Diagnosis, Finding
from agent_evals.diagnosis.replanning import unnamed_parts
from agent_evals.files.disk import read_json
from agent_evals.reports.causes import heading, notes, proving_fork
from agent_evals.reports.text import cli_command
from agent_evals.reports.trials import JsonObject
from agent_evals.reports.turns import turns_of
from agent_evals.runner.storage.masking import without_secrets
from agent_evals.runner.storage.results import by_case, with_verdict
from agent_evals.runner.storage.store import Run, load_run
from agent_evals.runtime.secrets import Secrets

MOST_IDS = 200  # in a command, which a shell must still take


def causes_view(run: Run, baseline: Tally | None) -> JsonObject:
    """Return the causes, the largest first. The latest rerun's stand while the same cases fail."""
    causes, forks = causes_of(run, baseline, without_secrets), None
    is_new = {case_id: cause.new for cause in causes for case_id in cause.cases}
    failed = by_case(run.results, "fail").keys()
    for path in sorted(run.path.glob(f"forks/*/{DIAGNOSIS}"))[-1:]:
        with suppress(ValueError):  # damaged forks must not hide the causes
            rerun = Diagnosis.model_validate(read_json(path)).causes
            if {case_id for cause in rerun for case_id in cause.cases} == failed:
                causes, forks = rerun, without_secrets(load_run(path.parent))
                run = without_secrets(run)
    for cause in causes:
        cause.new = is_new.get(cause.cases[0])
    secrets = Secrets().with_secrets_of(run.header.suite)
    shown = [
        {
            **secrets.redact(cause.model_dump(include={"title", "example", "advice"})),
            "notes": secrets.redact(notes(cause)),
            "cases": cause.cases,
            "trial": cause.findings[0].trial,
            "new": cause.new,
            "proof": _proof(cause, run, forks) if forks else None,
            "unproved": secrets.redact(_why_unproved(cause)),
            "commands": secrets.redact(list(_commands(cause, run))),
        }
        for cause in causes
    ]
    return {"heading": heading(causes, not forks and is_sampled(run)), "causes": shown}


def _why_unproved(cause: Cause) -> str | None:
    tried = (f"Not proved for {f.case_id}: {f.unproved}" for f in cause.findings if f.unproved)
    return None if cause.proved else next(tried, None)


def _commands(cause: Cause, run: Run) -> Iterator[JsonObject]:
    """Yield how to rerun, prove and learn from a cause, in Python where no command can."""
    header, origins, ids = run.header, run.header.origins, cause.cases[:MOST_IDS]
    suite = [Path(os.path.normpath(Path(header.root, origins.suite)))] if origins.suite else []
    variant = ["--variant", header.variant] if header.variant else []

    rerun = f"evaluate(..., ids={ids!r})"
    if suite or origins.flags:
        chosen = (word for case_id in ids for word in ("--id", case_id))
        rerun = cli_command("run", *suite, *variant, *origins.flags, *chosen)
    which = "these" if ids == cause.cases else f"the clearest {MOST_IDS}"
    yield {"label": f"Rerun {which}", "text": rerun}
    if header.suite["agent"] is None:  # recordings can be neither forked nor taught
        return
    if not (cause.proved or _why_unproved(cause)):  # a second try would end as the first did
        prove = cli_command("diagnose", run.path, "--rerun")
        if parts := ", ".join(f"{name}=..." for name in unnamed_parts(header)):
            prove = f"diagnose(run, rerun=True, {parts})"
        yield {"label": "Prove it", "text": prove}
    if cause.kind in ("decision", "answer"):  # no lesson mends a tool or a search
        has_its_parts = suite and {"--agent", "--dataset", "--world"}.isdisjoint(origins.flags)
        learn = cli_command("evolve", *suite, *variant) if has_its_parts else "evolve(...)"
        yield {"label": "Learn from it", "text": learn}


def _trial(run: Run, finding: Finding, number: int, verdict: str) -> Result | None:
    trials = with_verdict(run.results, verdict, {finding.case_id})
    return next((result for result in trials if result.trial == number), None)


def _proof(cause: Cause, run: Run, forks: Run) -> JsonObject | None:
    """Return a failed trial, and the fork that no longer failed once one step was changed."""
    finding = next((each for each in cause.findings if each.proved), None)
    if not (finding and (proving := proving_fork(finding))):
        return None
    failed = _trial(run, finding, finding.trial, "fail")
    fork = _trial(forks, finding, proving.trial, proving.verdict)
    if not (failed and fork):
        return None
    edit, suspect = proving.edit, finding.suspects[0]
    kind = "decision" if edit.turn is None else "retrieval"
    place = {"kind": kind, **edit.model_dump(include={"step", "call", "turn"})}
    turns = turns_of(fork.case, fork.trace, suspects=[suspect.model_copy(update=place)])
    for step in (step for turn in turns for step in turn["steps"]):
        step["is_edit"] = bool(step.pop("suspect", None))
    return {
        "case": finding.case_id,
        "place": edit.place,
        "verdict": fork.verdict,
        "failed": turns_of(failed.case, failed.trace, suspects=[suspect]),
        "fork": turns,
    }
