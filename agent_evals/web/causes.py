"""Build the JSON of a run's causes, with their proofs and the commands to go on with."""

from contextlib import suppress
from pathlib import Path

from agent_evals.analysis.tally import Tally
from agent_evals.core.score import Result
from agent_evals.diagnosis.api import DIAGNOSIS, causes_of, is_sampled
from agent_evals.diagnosis.findings import Cause, Diagnosis, Finding
from agent_evals.files.disk import read_json
from agent_evals.reports.causes import heading, notes
from agent_evals.reports.text import shell_command
from agent_evals.reports.trials import JsonObject
from agent_evals.reports.turns import turns_of
from agent_evals.runner.storage.masking import without_secrets
from agent_evals.runner.storage.results import by_case
from agent_evals.runner.storage.store import Run, load_run
from agent_evals.runtime.secrets import Secrets


def causes_view(run: Run, baseline: Tally | None) -> JsonObject:
    """Return the causes, the largest first. The latest rerun's stand while the same cases fail."""
    causes, forks = causes_of(run, baseline, without_secrets), None
    is_new = {case_id: cause.new for cause in causes for case_id in cause.cases}
    failed = by_case(run.results, "fail").keys()
    for path in sorted(run.path.glob(f"forks/*/{DIAGNOSIS}"))[-1:]:
        with suppress(ValueError):  # damaged forks must not hide the causes
            rerun = Diagnosis.model_validate(read_json(path)).causes
            if {case_id for cause in rerun for case_id in cause.cases} == failed:
                causes, forks = rerun, load_run(path.parent)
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
            "commands": secrets.redact(_commands(cause, run.path)),
        }
        for cause in causes
    ]
    return {"heading": heading(causes, not forks and is_sampled(run)), "causes": shown}


def _commands(cause: Cause, folder: Path) -> list[JsonObject]:
    commands: dict[str, list[str | Path]] = {"Rerun the failed cases": ["run", "--failed", folder]}
    if not cause.proved:
        commands["Prove it"] = ["diagnose", folder, "--rerun"]
    if cause.kind in ("decision", "answer"):  # no lesson mends a tool or a search
        commands["Learn from it"] = ["evolve"]
    return [
        {"label": label, "text": shell_command("agent-evals", *words)}
        for label, words in commands.items()
    ]


def _trial(run: Run, finding: Finding, number: int) -> Result | None:
    wanted = finding.case_id, number
    return next((r for r in without_secrets(run).results if (r.case_id, r.trial) == wanted), None)


def _proof(cause: Cause, run: Run, forks: Run) -> JsonObject | None:
    """Return a failed trial, and the fork that no longer failed once one step was changed."""
    if not (finding := next((each for each in cause.findings if each.proved), None)):
        return None
    mended = [each for each in finding.forks if each.role == "changed" and each.verdict != "fail"]
    failed = _trial(run, finding, finding.trial)
    if not (mended and failed and (fork := _trial(forks, finding, mended[-1].trial))):
        return None
    edit, suspect = mended[-1].edit, finding.suspects[0]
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
