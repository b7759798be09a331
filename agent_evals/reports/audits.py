"""The audit that a run's folder holds."""

from pathlib import Path
from typing import Any

from agent_evals.core.errors import refuse_newer
from agent_evals.core.secrets import Secrets
from agent_evals.files.disk import json_bytes, read_json, write_atomically
from agent_evals.runner.storage.store import Header, Run

AUDIT = "audit.json"
FORMAT = 1
WEAKNESSES = {
    "passes_doing_nothing": "An agent that does nothing passes",
    "expects_nothing": "No expectation of its own is checked",
    "near_duplicates": "Nearly the same, in two splits",
    "always_fails": "Failed every time",
    "flips": "Passed at times, and failed at others",
}


def save_audit(run: Run, found: dict[str, Any]) -> None:
    about = {"audit_format": FORMAT, "trials": len(run.results)}
    write_atomically(run.path / AUDIT, json_bytes(about | found))


def stored_audit(folder: Path, header: Header) -> dict[str, Any] | None:
    """None if there is none, or if the run has gone on since."""
    if not (folder / AUDIT).exists() or not header.summary:
        return None
    data = read_json(folder / AUDIT)
    refuse_newer(folder / AUDIT, data, "audit_format", FORMAT)
    if data["trials"] != header.summary.total - header.summary.missing:
        return None
    hide = Secrets().hide
    misses = list(map(hide, data.pop("misses")))
    return {**hide(data), "misses": misses, "weaknesses": WEAKNESSES}
