"""Build the JSON of a run's page: its overview, trials, causes and comparison."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_evals.analysis.comparison import compare_tallies, shared_cases
from agent_evals.analysis.summary import Summary
from agent_evals.analysis.tally import Tally
from agent_evals.analysis.trials import edges_taken, failure_reasons, spent
from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.core.trace import Trace
from agent_evals.core.values import clip
from agent_evals.diagnosis.api import DIAGNOSIS, causes_of, is_sampled, run_info_of, suspect_node
from agent_evals.diagnosis.findings import Cause, Diagnosis, Finding
from agent_evals.diagnosis.references import References
from agent_evals.diagnosis.reruns import unnamed_parts
from agent_evals.diagnosis.suspects import examine
from agent_evals.files.disk import read_json
from agent_evals.lessons.lesson import Lesson
from agent_evals.reports.causes import cause_notes, causes_heading, proving_fork
from agent_evals.reports.text import cli_command
from agent_evals.reports.trials import (
    JsonObject,
    case_setup,
    expectations,
    outcome_of,
    prompts_of,
    reason_of,
    replay_and_lessons,
    trace_warnings,
    why_it_ended,
    with_question,
)
from agent_evals.reports.turns import faults_of, targets_in, team_of, turns_of
from agent_evals.runner.storage.masking import without_secrets
from agent_evals.runner.storage.results import by_case, with_verdict
from agent_evals.runner.storage.store import Header, Run, load_run, read_header
from agent_evals.runtime.secrets import Secrets
from agent_evals.traces.dialogue import question_of

OF_BASELINE = "@baseline"  # a run's key with this suffix names the run behind its baseline

# The keys whose values are the page's own words, which a search ignores.
UNSEARCHED = (
    "who",
    "status",
    "verdict",
    "outcome",
    "label",
    "marks",
    "blocks",
    "edges",
    "files",
    "suspect",
    "blamed",
)

MOST_IDS = 200  # in one command, to stay within a shell's limit on its length


def overview(header: Header, summary: Summary | None) -> JsonObject:
    """Return the data above a run's cases. A run with no summary is going on or was killed."""
    shown = {
        "name": header.suite["name"],
        "started": header.started_at,
        "commit": header.commit and header.commit[:8],
        "is_dirty": header.dirty,
        "is_partial": bool(header.filtered or header.shard),
        "has_lessons": bool(header.suite.get("lessons") or header.rescored_from),
        "summary": summary and summary.model_dump(mode="json"),
        "cases": len(header.planned),
        "trials": sum(header.planned.values()),
        "bounds": {name: list(info.bounds) for name, info in header.metrics.items()},
        "graph": header.graph and header.graph.model_dump(mode="json"),
    }
    return dict(Secrets().with_secrets_of(header.suite).redact(shown))


def row(result: Result, header: Header, references: References | None = None) -> JsonObject:
    """Return a trial's row in the table of cases. With `references`, a failure is diagnosed."""
    case, found = result.case, list(failure_reasons(result))
    status = f"status: {result.trace.status}"
    line = ": ".join(found[0]) if found else question_of(with_question(case, result.trace))
    return {
        "id": result.case_id,
        "trial": result.trial,
        "index": result.index,
        "due": header.planned.get(result.case_id, 1),
        "verdict": result.verdict,
        "line": clip(line, 200),
        "cause": [status if source == "status" else source for source, _ in found],
        "node": references and suspect_node(result, header, references),
        "tag": case.tags,
        "lesson": result.trace.lessons,
        "category": case.category,
        "difficulty": case.difficulty,
        "values": {name: score.value for name, score in result.scores.items()},
        **spent(result),
    }


def comparison_view(
    before: Tally, after: Tally, key: str | None, comparisons: int = 1
) -> JsonObject:
    """Compare two runs. `key` is the earlier run's key, if its steps are stored."""
    found = compare_tallies(before, after, comparisons)
    differences = {"pass rate": found.pass_rate, **found.metrics}
    return {
        "name": before.origin.name if before.origin else "the baseline",
        "run": key,
        "shared": len(shared_cases(before, after)),
        "differences": {
            name: d.model_dump() | {"word": d.in_a_word()} for name, d in differences.items()
        },
        "before": {i: before.cases[i].values for i in (*found.broken, *found.fixed)},
        **found.model_dump(include={"broken", "fixed", "changed", "warnings"}),
    }


def trial_view(result: Result, header: Header, references: References | None) -> JsonObject:
    """Return all that is shown of a trial. With `references`, a failure is diagnosed too."""
    case, trace = result.case, result.trace
    is_examined = references is not None and result.verdict == "fail"
    suspects = examine(result, references, run_info_of(header)).suspects if is_examined else []
    first = suspects[0] if suspects else None
    scores, reasons = result.scores.values(), list(failure_reasons(result))
    return {
        "trial": result.trial,
        "verdict": result.verdict,
        "why": [f"{source}:" for source, _ in reasons],  # so that a search finds its row
        "spent": spent(result),
        "causes": [{"label": a, "text": b} for a, b in reasons if a not in result.scores],
        "scores": [
            {"label": name, "outcome": outcome_of(s), "value": s.value, "text": reason_of(s)}
            for name, s in result.scores.items()
        ],
        "given": list(case_setup(case)),
        "prompts": prompts_of(trace),
        "turns": turns_of(
            case, trace, scores, suspects, targets_in(header.metrics), with_lessons=True
        ),
        "team": team_of(trace, first),
        "expected": expectations(case.expected, faults_of(scores)),
        "path": trace.nodes,
        "edges": edges_taken(trace, header.graph),
        "blamed": first and first.node,
        "suspect": first and first.model_dump(include={"kind", "fact", "advice"}),
        "lessons": trace.lessons,
        "traceback": trace.traceback,
        "warnings": [{"label": label, "text": text} for label, text in trace_warnings(trace)],
        "notes": list(_notes(trace)),
    }


def _notes(trace: Trace) -> Iterator[str]:
    if reason := why_it_ended(trace):
        yield f"Ended: {reason}."
    if trace.next_nodes is not None:
        yield f"Goes to: {', '.join(trace.next_nodes) or 'the end'}"
    for label, text in replay_and_lessons(trace):
        if label != "lessons":  # the page lists those itself
            yield f"{label}: {text}"


def texts_in(shown: Any) -> Iterator[str]:
    """Yield the texts that a search reads. `textsIn` in source.js must do the same."""
    if isinstance(shown, str):
        yield shown
    elif isinstance(shown, dict):
        yield from texts_in([value for key, value in shown.items() if key not in UNSEARCHED])
    elif isinstance(shown, list | tuple):
        yield from (text for item in shown for text in texts_in(item))


def has_word(text: str, word: str) -> bool:
    """Return whether the text has the word. A word of 1 or 2 characters must stand alone."""
    if re.fullmatch("[a-z0-9]{1,2}", word):
        return bool(re.search(f"(?<![a-z0-9]){word}(?![a-z0-9])", text))
    return word in text


def lesson_texts(header: Header) -> list[tuple[str, str]]:
    """Return the id and text of each lesson that a run gave its agent."""
    if header.rescored_from:
        with suppress(UsageError):
            earlier = read_header(Path(header.rescored_from))
            if earlier.started_at < header.started_at:  # or another run has taken its folder
                return lesson_texts(earlier)
    texts = header.suite.get("lessons") or []
    ids = header.lesson_ids or [Lesson(text=text).id for text in texts]  # format 2 has none
    return list(zip(ids, Secrets().with_secrets_of(header.suite).redact(texts), strict=False))


def causes_view(run: Run, baseline: Tally | None) -> JsonObject:
    """Return the causes, the largest first.

    The causes from the latest `diagnose --rerun` are used if it covered the same failed cases.
    """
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
            "notes": secrets.redact(cause_notes(cause)),
            "cases": cause.cases,
            "trial": cause.findings[0].trial,
            "new": cause.new,
            "proof": _proof(cause, run, forks) if forks else None,
            "unproved": secrets.redact(_why_unproved(cause)),
            "commands": secrets.redact(list(_commands(cause, run))),
        }
        for cause in causes
    ]
    return {"heading": causes_heading(causes, not forks and is_sampled(run)), "causes": shown}


def _why_unproved(cause: Cause) -> str | None:
    tried = (f"Not proved for {f.case_id}: {f.unproved}" for f in cause.findings if f.unproved)
    return None if cause.proved else next(tried, None)


def _commands(cause: Cause, run: Run) -> Iterator[JsonObject]:
    """Yield the commands to rerun, prove and learn from a cause, or Python if there is none."""
    header, origins, ids = run.header, run.header.origins, cause.cases[:MOST_IDS]
    suite = [Path(os.path.normpath(Path(header.root, origins.suite)))] if origins.suite else []
    variant = ["--variant", header.variant] if header.variant else []

    rerun = f"evaluate(..., ids={ids!r})"
    if suite or origins.flags:
        chosen = (word for case_id in ids for word in ("--id", case_id))
        rerun = cli_command("run", *suite, *variant, *origins.flags, *chosen)
    which = "these" if ids == cause.cases else f"the clearest {MOST_IDS}"
    yield {"label": f"Rerun {which}", "text": rerun}
    if header.suite["agent"] is None:  # without an agent, there is nothing to fork or teach
        return
    if not (cause.proved or _why_unproved(cause)):  # a second try would end as the first did
        prove = cli_command("diagnose", run.path, "--rerun")
        if parts := ", ".join(f"{name}=..." for name in unnamed_parts(header)):
            prove = f"diagnose(run, rerun=True, {parts})"
        yield {"label": "Prove it", "text": prove}
    if cause.kind in ("decision", "answer"):  # a lesson cannot fix a tool or a search
        is_all_in_suite = suite and {"--agent", "--dataset", "--world"}.isdisjoint(origins.flags)
        learn = cli_command("evolve", *suite, *variant) if is_all_in_suite else "evolve(...)"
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
