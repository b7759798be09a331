"""Start, resume and write a stored run."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from os import PathLike
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

from agent_evals.analysis.summary import summarise
from agent_evals.analysis.tally import MetricInfo
from agent_evals.core.errors import UsageError
from agent_evals.core.score import JudgeUsage, Result
from agent_evals.core.secrets import environment_secrets, masked, scrub, secrets_in
from agent_evals.core.values import plain
from agent_evals.runner.baselines import save_baseline
from agent_evals.runner.plan import Plan
from agent_evals.runner.results import Index
from agent_evals.runner.store import (
    BASELINE,
    HEADER,
    RESULTS,
    RUNS,
    Header,
    Run,
    read_header,
    stored_baseline,
    stored_runs,
)

_PACKAGES = (
    "agent-evals",
    "langgraph",
    "langchain",
    "langchain-core",
    "langchain-openai",
    "pydantic",
)


class RunWriter:
    def __init__(self, plan: Plan, out: str | PathLike[str] | None, resume: bool) -> None:
        self.path = Path(out) if out else _latest(plan) if resume else _new_folder(plan)
        self.path = self.path.absolute()
        options = plain(dict(plan.agent._options)) if plan.agent else None
        self._secrets = [*environment_secrets(), *secrets_in([plan.suite(), options])]
        if plan.judge:
            plan.judge._for_run()  # refuses a judge that cannot work, before a folder is made
            self._secrets += filter(None, [plan.judge._secret])
        self._lock = FileLock(self.path / ".lock", timeout=0, thread_local=False)
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except Timeout:
                raise UsageError(f"another process is writing to {self.path}") from None
            try:
                self._open(plan, resume)
            except BaseException:
                self._lock.release()
                raise

    def _open(self, plan: Plan, resume: bool) -> None:
        self.header = _header(plan)
        if (self.path / HEADER).exists() and resume:
            earlier = read_header(self.path)
            if changed := [
                k for k, v in self.header.identity.items() if earlier.identity.get(k) != v
            ]:
                raise UsageError(
                    f"cannot resume {self.path}: the suite's {' and '.join(changed)} changed "
                    "since it began. Start a new run, or undo the change"
                )
            if earlier.shard != plan.shard:
                raise UsageError(f"cannot resume {self.path}: it holds another shard")
            self.header.started_at = earlier.started_at
        elif (self.path / HEADER).exists() or (self.path / RESULTS).exists():
            raise UsageError(
                f"{self.path} already holds a run: resume it, or choose another folder"
            )
        if plan.baseline:
            save_baseline(plan.baseline, self.path / BASELINE)
        self._baseline = plan.baseline or stored_baseline(self.path)
        self._read_earlier()
        self._write_header()
        self._file = (self.path / RESULTS).open("a+b", buffering=0)
        self._file.truncate(size := self._index.size)
        self._file.seek(max(size - 1, 0))
        if size and self._file.read(1) != b"\n":
            self._index.size += self._file.write(b"\n")

    def _read_earlier(self) -> None:
        self._index = Index(self.path / RESULTS, sum(self.header.planned.values()))
        self.tally = self.header.tally()
        self.tally.identifies = self._baseline is not None
        self.unfinished: dict[tuple[str, int], Result] = {}
        for result in self._index.read():
            self._count(result)

    def _count(self, result: Result) -> None:
        """An unfinished result is counted only at the end, as a later one may replace it."""
        self.unfinished.pop((result.case_id, result.trial), None)
        if result.unfinished:
            self.unfinished[result.case_id, result.trial] = result
        else:
            self.tally.add(result)

    @property
    def spent(self) -> JudgeUsage:
        waiting = (result.judge for result in self.unfinished.values() if result.judge)
        return sum(waiting, self.tally.judge or JudgeUsage())

    def has(self, case_id: str, trial: int) -> bool:
        return (case_id, trial) in self._index.entries and (case_id, trial) not in self.unfinished

    def add(self, result: Result) -> None:
        case = result.case
        given = {
            name: plain(value)
            for name in ("input", "context", "config", "metadata")
            if isinstance(value := getattr(case, name), dict) and value
        }
        found = list(secrets_in(given)) if given else []
        stored = (
            result.model_copy(update={"case": case.model_copy(update=masked(given))})
            if found
            else result
        )
        line = _encode(stored, [*self._secrets, *found])
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as error:
            with suppress(OSError):  # half a line must not end up between whole ones
                self._file.truncate(self._index.size)
            raise self._cannot_write(error) from None
        self._index.add(result, len(line))
        self._count(result)

    def finish(self) -> Run:
        try:
            with self._writing():
                self._file.close()
                if self._index.lines > len(self._index.entries):
                    self._keep_latest()
                header, tally = self.header, self.tally.add_all(self.unfinished.values())
                summary = summarise(tally, header.gates(), header.warnings, self._baseline)
                header.summary = summary
                self._write_header()
        finally:
            self._lock.release()
        return Run(self.path, summary, self._index.results(), self.header)

    def _keep_latest(self) -> None:
        """Leave one line for each trial."""
        draft = self.path / f".{RESULTS}.tmp"
        with (self.path / RESULTS).open("rb") as old, draft.open("wb") as new:
            for entry in self._index.entries.values():
                old.seek(entry.offset)
                new.write(old.readline())
        draft.replace(self.path / RESULTS)
        self._read_earlier()

    def _write_header(self) -> None:
        draft = self.path / f".{HEADER}.tmp"
        draft.write_bytes(_encode(self.header, self._secrets, indent=2))
        draft.replace(self.path / HEADER)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> UsageError:
        return UsageError(
            f"cannot write the run to {self.path}: {error.strerror}; the run can be resumed"
        )


def _encode(model: BaseModel, secrets: list[str], indent: int | None = None) -> bytes:
    try:
        text = model.model_dump_json(indent=indent)
    except PydanticSerializationError:  # half a surrogate pair, or a metric's own object
        text = json.dumps(plain(model.model_dump()), ensure_ascii=False, indent=indent)
    return scrub(text, secrets).encode(errors="backslashreplace") + b"\n"


def _new_folder(plan: Plan) -> Path:
    with suppress(OSError):  # if it cannot be made, making the run's folder says why
        RUNS.mkdir(parents=True, exist_ok=True)
        (RUNS / ".gitignore").write_text("*\n")
    name = re.sub(r"\W+", "-", plan.source.name)[:40].strip("-") or "run"
    return RUNS / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{name}"


def _latest(plan: Plan) -> Path:
    for folder in stored_runs():
        with suppress(UsageError):
            header = read_header(folder)
            if (header.suite["name"], header.root) == (
                plan.source.name,
                str(plan.source.root.resolve()),
            ):
                return folder
    raise UsageError(
        f"there is no run of {plan.source.name!r} under {RUNS} to resume; name its folder"
    )


def _header(plan: Plan) -> Header:
    root = plan.source.root.resolve()
    commit = _git(root, "rev-parse", "HEAD")
    packages = {}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            packages[name] = version(name)
    return Header(
        started_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
        suite=masked(plan.suite()),
        root=str(root),
        commit=commit,
        dirty=bool(_git(root, "status", "--porcelain", "--untracked-files=no")) if commit else None,
        packages=packages,
        metrics={metric.name: MetricInfo.of(metric) for metric in plan.metrics},
        identity=plan.identity(),
        warnings=plan.warnings,
        planned=plan.planned,
        shard=plan.shard,
    )


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
