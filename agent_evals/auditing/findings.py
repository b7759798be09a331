"""The findings of an audit, and audit.json in the run's folder, which stores them."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from agent_evals.analysis.gates import RunVerdict
from agent_evals.core.errors import refuse_newer
from agent_evals.core.trace import Trace
from agent_evals.core.usage import JudgeUsage
from agent_evals.files.disk import json_bytes, read_json, write_atomically
from agent_evals.runner.storage.store import Header, Run
from agent_evals.runtime.secrets import Secrets

AUDIT = "audit.json"
FORMAT = 1
WEAKNESSES = {
    "passes_doing_nothing": "An agent that does nothing passes",
    "expects_nothing": "No expectation of its own is checked",
    "near_duplicates": "Nearly the same, in two splits",
    "always_fails": "Failed every time",
    "flips": "Passed at times, and failed at others",
}


class Covered(BaseModel):
    """The coverage of tools, nodes or edges.

    `covered` were reached by some trial, and `unchecked` were reached but no expectation
    names them. `unknown` says why more may be missing than is listed.
    """

    covered: list[str]
    missing: list[str]
    unchecked: list[str]
    unknown: str | None = None


class Coverage(BaseModel):
    tools: Covered
    nodes: Covered
    edges: Covered


class Caught(BaseModel):
    planted: int = 0
    caught: int = 0
    missed: list[str] = []


class Advice(BaseModel):
    """What to add: a `metric` to the suite, and `expected` to the case or to one of its turns.

    `tool_calls` replaces the case's own, and other lists are added to. `also_fails` counts the
    passing cases that the metric would fail as they are.
    """

    metric: Any = None
    expected: dict[str, Any] = {}
    turn: int | None = None
    also_fails: int = 0
    is_tested: bool = True
    lines: list[str] = []


class Miss(BaseModel):
    """A planted fault with which the case still passed. `steps` are those of the changed turn."""

    kind: str
    case_id: str
    trial: int
    change: str
    tool: str | None = None
    advice: Advice | None
    turn: int
    steps: list[dict[str, Any]]
    trace: Trace = Field(exclude=True, repr=False)


class Weak(BaseModel):
    passes_doing_nothing: list[str] = []
    expects_nothing: list[str] = []
    near_duplicates: list[tuple[str, str]] = []
    always_fails: list[str] = []
    flips: list[str] = []


class Audit(BaseModel):
    """What `audit` found out about a suite.

    Attributes:
        coverage: The tools, nodes and edges that the trials reached, and those that they missed.
        faults: How many faults were planted and caught, by the kind of fault.
        caught_share: The share of all planted faults that were caught. None if none was planted.
        misses: Each fault with which a case still passed, and advice on how to catch it.
        weak: Cases that test little, such as those that pass when the agent does nothing.
        verdict: Whether `caught_share` meets `min_caught`. None if that was not given.
        min_caught: The share that was required.
        seed: The seed that chose the faults.
        judge_estimate: The requests, tokens and cost that asking the judge was expected to take.
        judge: What the judge took, if it was asked.
        warnings: What limits the findings.
    """

    coverage: Coverage
    faults: dict[str, Caught]
    caught_share: float | None
    misses: list[Miss] = Field(repr=False)
    weak: Weak
    verdict: RunVerdict | None
    min_caught: float | None
    seed: int
    judge_estimate: JudgeUsage | None
    judge: JudgeUsage | None
    warnings: list[str]


def save_audit(run: Run, found: dict[str, Any]) -> None:
    about = {"audit_format": FORMAT, "trials": len(run.results)}
    write_atomically(run.path / AUDIT, json_bytes(about | found))


def stored_audit(folder: Path, header: Header) -> dict[str, Any] | None:
    """Return a run's audit, or None if it has none or has gained trials since."""
    if not (folder / AUDIT).exists() or not header.summary:
        return None
    data = read_json(folder / AUDIT)
    refuse_newer(folder / AUDIT, data, "audit_format", FORMAT)
    if not header.summary_of(data["trials"]):
        return None
    hide = Secrets().redact
    misses = list(map(hide, data.pop("misses")))
    return {**hide(data), "misses": misses, "weaknesses": WEAKNESSES}
