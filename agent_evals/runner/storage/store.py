"""A stored run: a folder with run.json and results.jsonl. docs/runs.md gives the format."""

import re
import subprocess
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from html import escape
from importlib.metadata import PackageNotFoundError, version
from operator import not_
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from agent_evals.analysis.gates import Gates
from agent_evals.analysis.summary import Summary, summarise
from agent_evals.analysis.tally import MetricInfo, Tally
from agent_evals.core.errors import UsageError, refuse_newer, unknown
from agent_evals.core.models import validated
from agent_evals.core.score import Result
from agent_evals.core.trace import Diagram
from agent_evals.core.values import plain, quote
from agent_evals.files.disk import read_json
from agent_evals.runner.loading.agents import AgentSpec
from agent_evals.runner.options import DEFAULT_MAX_REPEATS, OPTIONS
from agent_evals.runner.settings import Settings
from agent_evals.runner.storage.baselines import read_baseline
from agent_evals.runner.storage.results import ResultIndex
from agent_evals.runtime.object_digests import UNVERSIONED
from agent_evals.traces.dialogue import question_of

FORMAT = 3

RUNS = Path(".agent-evals/runs")
NAME_TIME = "%Y%m%d-%H%M%S-%f"  # begins the default name of a run's folder
HEADER = "run.json"
RESULTS = "results.jsonl"
SOURCES = "sources.jsonl"
EXPERIMENT = "experiment.json"
OUTCOME = "outcome.json"  # of a finished learning loop
BASELINE = "against.json"  # a copy of the baseline that the run was compared with

_PACKAGES = (
    "agent-evals",
    "langgraph",
    "langchain",
    "langchain-core",
    "langchain-openai",
    "pydantic",
)


class Origins(BaseModel):
    """Where a run's agent, world and other parts came from. Paths start at the header's `root`."""

    agent_root: str = "."
    world: str | None = None  # None also if it was a Python object
    world_root: str = "."
    user_model: dict[str, Any] | None = None
    lessons: str | None = None  # the lessons' file
    dataset: str | None = None
    # Left out if empty: its name looks like a secret's, so the whole header would be searched.
    dataset_keys: dict[str, str] = Field({}, exclude_if=not_)
    suite: str | None = None  # the suite file
    flags: list[str] = []  # the flags of `agent-evals run` that changed a setting


@dataclass(frozen=True)
class Source:
    """Where a run came from, as it is stored."""

    name: str
    agent: Any = None
    agent_digest: str = ""
    dataset: str | None = None
    metrics: list[Any] = field(default_factory=list)  # as in a suite; None for an object
    root: Path = field(default_factory=Path.cwd)  # what paths in `metrics` are relative to
    agent_spec: tuple[AgentSpec, Path] | None = None  # how another process can build the agent
    variant: str | None = None
    filtered: bool = False  # whether only some of the dataset's cases were chosen
    rerun_of: str | None = None  # with `--failed`, the run whose failed cases are run again
    rescored_from: str | None = None  # the folder of the run whose traces are scored again
    graph: Diagram | None = None  # when rescoring, the graph of the earlier run
    origins: Origins = field(default_factory=Origins)


class Header(BaseModel):
    """The content of run.json."""

    format: int = FORMAT
    started_at: str
    suite: dict[str, Any]
    root: str
    origins: Origins = Origins()  # so that a case can be run again
    commit: str | None = None
    dirty: bool | None = None
    packages: dict[str, str] = {}
    metrics: dict[str, MetricInfo]
    identity: dict[str, str]
    code: dict[str, str] | None = None  # digests of the agent, the world and the user's metrics
    shard: tuple[int, int] | None = None
    variant: str | None = None
    filtered: bool | None = None  # None in runs of the first release
    rerun_of: str | None = None
    rescored_from: str | None = None
    lesson_ids: list[str] = []  # of the texts in `suite["lessons"]`
    graph: Diagram | None = None
    warnings: list[str] = []
    summary: Summary | None = None
    planned: dict[str, int]

    def gates(self) -> Gates:
        return validated(Gates, self.suite["gates"], "gates")

    def summary_of(self, results: int) -> Summary | None:
        """Return the stored summary, unless it was made from another number of results."""
        summary = self.summary
        return summary if summary and summary.total - summary.missing == results else None

    def tally(self) -> Tally:
        tally = Tally(self.metrics, self.planned, is_shard=self.shard is not None)
        tally.is_filtered = bool(self.filtered)
        for tool, mocks in (self.suite.get("mocks") or {}).items():
            # `times` marks a failure to inject. Without it, the mock only blocks the tool.
            if any(mock.get("raises") and mock.get("times") for mock in mocks):
                tally.never_failed.add(tool)
        if self.suite.get("repeats") == "auto":
            tally.max_repeats = self.suite["max_repeats"] or DEFAULT_MAX_REPEATS
        return tally

    def check_identity(
        self, identity: dict[str, str], folder: Path, now: "Header | None" = None
    ) -> None:
        """Refuse to resume this run if any of these digests differs from its own.

        With the header that they are of, the refusal names the settings and metrics that differ.
        """
        if changed := [key for key, value in identity.items() if self.identity.get(key) != value]:
            unsure = [n for n, m in self.metrics.items() if m.fingerprint.startswith(UNVERSIONED)]
            hint = f". {unsure[0]} needs `@metric(version=1)` from the start" if unsure else ""
            which = ", ".join(self._differences(now, changed)) if now else ""
            raise UsageError(
                f"cannot resume {folder}: the suite's {' and '.join(changed)} changed since it "
                f"began{which and ': '}{which}. Start a new run, or undo the change{hint}"
            )

    def _differences(self, now: "Header", changed: list[str]) -> Iterator[str]:
        """Yield what is behind the changed digests. It quotes only stored values, being masked."""
        fixed = [name for name in Settings.model_fields if OPTIONS[name].fixed_on_resume]
        behind = {"settings": fixed, "scenario": ["replay"]}
        for name in (name for key in changed for name in behind.get(key, ())):
            if self.suite.get(name) != now.suite.get(name):
                yield f"`{name}` was {quote(self.suite.get(name))}"
        if "scenario" in changed:
            for name in ("world", "user_model"):
                if getattr(self.origins, name) != getattr(now.origins, name):
                    yield f"`{name}` differs"
        old, new = ({n: m.fingerprint for n, m in each.metrics.items()} for each in (self, now))
        yield from (f"`{name}` differs" for name in old | new if old.get(name) != new.get(name))

    def resume_from(self, earlier: "Header", folder: Path) -> None:
        """Continue an earlier run, or refuse if its results would not belong to this one."""
        earlier.check_identity(self.identity, folder, self)
        if earlier.shard != self.shard:
            raise UsageError(f"cannot resume {folder}: it holds another shard")
        if earlier.rerun_of != self.rerun_of:
            how = f"with --failed {earlier.rerun_of}" if earlier.rerun_of else "without --failed"
            raise UsageError(f"cannot resume {folder}: it began {how}")
        self.started_at = earlier.started_at
        if self.suite["repeats"] == "auto":
            self.planned = {i: max(due, earlier.planned[i]) for i, due in self.planned.items()}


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
    named = {"name": source.name, "agent": source.agent, "dataset": source.dataset}
    named |= {"metrics": source.metrics, "judge": judge, "lessons": lessons}
    return Header(
        started_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
        suite=plain(named | settings.model_dump()),
        root=str(root),
        origins=source.origins,
        commit=commit,
        dirty=bool(_git(root, "status", "--porcelain", "--untracked-files=no")) if commit else None,
        packages=_versions(),
        metrics=metrics,
        identity={},
        variant=source.variant,
        filtered=source.filtered,
        rerun_of=source.rerun_of,
        rescored_from=source.rescored_from,
        planned=planned,
    )


@cache
def _versions() -> dict[str, str]:
    found = {}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()


@dataclass(frozen=True)
class Run:
    """A stored evaluation, as `evaluate` and `load_run` return it.

    Attributes:
        path: The folder that holds it.
        summary: The verdict, the pass rate and the mean of each metric.
        results: The `Result` of each trial, in the order of the cases. Beyond 2,000 trials, each
            is read from disk when it is asked for.
        header: How it was made: its settings, metrics, start time and commit.
    """

    path: Path
    summary: Summary
    results: Sequence[Result] = field(repr=False)
    header: Header = field(repr=False)

    def to_pandas(self) -> Any:
        """Return a DataFrame with one row for each trial. pandas must be installed."""
        import pandas

        return pandas.DataFrame([flat(result) for result in self.results])

    def _repr_html_(self) -> str:
        return _summary_html(self.summary)


def flat(result: Result) -> dict[str, Any]:
    """Return a result as one row of a table. An unmeasured score has the value None."""
    case, trace = result.case, result.trace
    row = {
        "case_id": result.case_id,
        "trial": result.trial,
        "verdict": result.verdict,
        "status": trace.status,
        "error": trace.error,
        "tags": ", ".join(case.tags),
        "category": case.category,
        "difficulty": case.difficulty,
        "input": question_of(trace),
        "output": trace.output,
        "expected_output": case.expected.output,
    }
    for name, score in result.scores.items():
        row[f"{name}.value" if name in row else name] = score.value
        row |= {f"{name}.{part}": getattr(score, part) for part in ("status", "passed", "reason")}
    return row


def _summary_html(summary: Summary) -> str:
    def row(tag: str, *cells: object) -> str:
        texts = (
            "-" if c is None else f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells
        )
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    columns = ("mean", "low", "high", "scored", "failed", "skipped", "errors")
    rows = (
        row("td", name, *(getattr(m, c) for c in columns)) for name, m in summary.metrics.items()
    )
    gates = "<br>".join(escape(f"{g.name} ({g.verdict}): {g.reason}") for g in summary.gates)
    table = f"<table>{row('th', 'metric', *columns)}{''.join(rows)}</table>"
    return f"<p><b>{summary.verdict.upper()}</b><br>{gates}</p>{table}"


def stored_baseline(folder: Path) -> Tally | None:
    return read_baseline(folder / BASELINE) if (folder / BASELINE).exists() else None


def read_header(folder: Path) -> Header:
    path = folder / HEADER
    if (folder / EXPERIMENT).exists():
        runs = ", ".join(str(path.parent) for path in sorted(folder.glob(f"*/{HEADER}")))
        raise UsageError(f"{folder} has a run for each variant; name one of them: {runs}")
    if not path.is_file():
        why = f"it has no {HEADER}"
        if (folder.parent / EXPERIMENT).exists():
            variants = [each.parent.name for each in folder.parent.glob(f"*/{HEADER}")]
            why = unknown("variant", folder.name, variants)
        raise UsageError(f"{folder} is not a run: {why}")
    data = read_json(path)
    refuse_newer(path, data, "format", FORMAT)
    return validated(Header, data, str(path))


def load_run(path: str | PathLike[str]) -> Run:
    """Open a stored run. If it is unfinished, the trials that it lacks count as unscored.

    Args:
        path: The run's folder, or the run.json or results.jsonl in it.

    Raises:
        UsageError: The path is not a run, or the run has a newer format than this version reads.
    """
    folder = Path(path)
    folder = (folder.parent if folder.name in (HEADER, RESULTS) else folder).absolute()
    header = read_header(folder)
    index = ResultIndex(folder / RESULTS, sum(header.planned.values()))
    deque(index.read(skim=not index.is_in_memory), maxlen=0)
    results = index.results()
    if not (summary := header.summary_of(len(results))):
        tally = header.tally().add_all(results)
        summary = summarise(tally, header.gates(), header.warnings, stored_baseline(folder))
    return Run(folder, summary, results, header)


def stored_runs(folder: Path = RUNS) -> list[Path]:
    """Return the runs in a folder and in its experiments, the latest first."""
    holders = [folder, *(path.parent for path in folder.glob(f"*/{EXPERIMENT}"))]

    def start_of(run: Path) -> tuple[str, Path]:
        """A default name begins with the time, which saves reading the header."""
        if re.match(r"\d{8}-\d{6}-", name := run.relative_to(folder).parts[0]):
            return name, run
        with suppress(UsageError, ValueError):
            return f"{datetime.fromisoformat(read_header(run).started_at):{NAME_TIME}}", run
        return "", run

    runs = (path.parent for each in holders for path in each.glob(f"*/{HEADER}"))
    return sorted(runs, key=start_of, reverse=True)


def find_folder(path: Path) -> Path:
    """Return the folder for a path, for a name in the default folder, or for `latest`."""
    if path.exists() or path.is_absolute():
        return path
    if path.parts[0] != "latest":
        return RUNS / path if (RUNS / path).exists() else path
    if not (runs := stored_runs()):
        raise UsageError(f"there is no run under {RUNS} yet")
    return RUNS.joinpath(runs[0].relative_to(RUNS).parts[0], *path.parts[1:])


def find_run(run: Run | str | PathLike[str]) -> Run:
    """Load a run by its folder, its name or `latest`. A `Run` is returned as it is."""
    return run if isinstance(run, Run) else load_run(find_folder(Path(run)))
