"""A run's header: where the run came from, and what it is made of."""

import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from agent_evals.analysis.gates import Gates
from agent_evals.analysis.summary import Summary
from agent_evals.analysis.tally import MetricInfo, Tally
from agent_evals.core.diagram import Diagram
from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated
from agent_evals.core.values import plain
from agent_evals.runner.suites.agent_specs import AgentSpec
from agent_evals.runner.suites.settings import DEFAULT_MAX_REPEATS, Settings

FORMAT = 3

_PACKAGES = (
    "agent-evals",
    "langgraph",
    "langchain",
    "langchain-core",
    "langchain-openai",
    "pydantic",
)


@dataclass(frozen=True)
class Source:
    """Where a run came from, as it is stored."""

    name: str
    agent: Any = None
    agent_digest: str = ""
    dataset: str | None = None
    metrics: list[Any] = field(default_factory=list)  # as a suite lists them; None if none can
    root: Path = field(default_factory=Path.cwd)  # what paths in `metrics` are relative to
    located: tuple[AgentSpec, Path] | None = None  # how another process can build the agent
    variant: str | None = None
    filtered: bool = False  # whether only some of the dataset's cases were chosen
    graph: Diagram | None = None  # of an agent that ran earlier


class Header(BaseModel):
    """The content of run.json."""

    format: int = FORMAT
    started_at: str
    suite: dict[str, Any]
    root: str
    commit: str | None = None
    dirty: bool | None = None
    packages: dict[str, str] = {}
    metrics: dict[str, MetricInfo]
    identity: dict[str, str]
    code: dict[str, str] | None = None  # digests of the agent, the world and the user's metrics
    shard: tuple[int, int] | None = None
    variant: str | None = None
    filtered: bool | None = None  # the first release did not say
    graph: Diagram | None = None
    warnings: list[str] = []
    summary: Summary | None = None
    planned: dict[str, int]

    def gates(self) -> Gates:
        return validated(Gates, self.suite["gates"], "gates")

    def tally(self) -> Tally:
        tally = Tally(self.metrics, self.planned, is_shard=self.shard is not None)
        tally.is_filtered = bool(self.filtered)
        if self.suite.get("repeats") == "auto":
            tally.max_repeats = self.suite["max_repeats"] or DEFAULT_MAX_REPEATS
        return tally

    def check_identity(self, identity: dict[str, str], folder: Path) -> None:
        """Refuse to go on with this stored run as one of another identity."""
        if changed := [key for key, value in identity.items() if self.identity.get(key) != value]:
            raise UsageError(
                f"cannot resume {folder}: the suite's {' and '.join(changed)} changed "
                "since it began. Start a new run, or undo the change"
            )

    def go_on_from(self, earlier: "Header", folder: Path) -> None:
        """Take over an earlier run, or refuse if its results would not belong to this one."""
        earlier.check_identity(self.identity, folder)
        if earlier.shard != self.shard:
            raise UsageError(f"cannot resume {folder}: it holds another shard")
        self.started_at = earlier.started_at
        if self.suite["repeats"] == "auto":
            self.planned = {i: max(due, earlier.planned[i]) for i, due in self.planned.items()}

    def other_objects(self, earlier: "Header") -> list[str]:
        """The objects of an earlier run that match none of their digests in this one."""
        now = self.code or {}
        return [
            name
            for name, digests in (earlier.code or {}).items()
            if set(digests.split()).isdisjoint(now.get(name, "").split())
        ]


def new_header(
    source: Source,
    settings: Settings,
    metrics: dict[str, MetricInfo],
    planned: dict[str, int],
    judge: dict[str, Any] | None = None,
    lessons: list[str] | None = None,
) -> Header:
    root = source.root.resolve()
    commit = _git(root, "rev-parse", "HEAD")
    packages = {}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            packages[name] = version(name)
    named = {"name": source.name, "agent": source.agent, "dataset": source.dataset}
    named |= {"metrics": source.metrics, "judge": judge, "lessons": lessons}
    return Header(
        started_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
        suite=plain(named | settings.model_dump()),
        root=str(root),
        commit=commit,
        dirty=bool(_git(root, "status", "--porcelain", "--untracked-files=no")) if commit else None,
        packages=packages,
        metrics=metrics,
        identity={},
        variant=source.variant,
        filtered=source.filtered,
        planned=planned,
    )


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
