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
from agent_evals.core.score import Result
from agent_evals.core.secrets import environment_secrets, masked, scrub, secrets_in
from agent_evals.core.values import plain
from agent_evals.datasets.files import write_atomically
from agent_evals.runner.baselines import save_baseline
from agent_evals.runner.plan import Plan
from agent_evals.runner.store import (
    BASELINE,
    HEADER,
    RESULTS,
    RUNS,
    Header,
    Run,
    read_header,
    read_results,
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
            self.header.started_at = earlier.started_at
        elif (self.path / HEADER).exists() or (self.path / RESULTS).exists():
            raise UsageError(
                f"{self.path} already holds a run: resume it, or choose another folder"
            )
        stored, size = read_results(self.path)
        self.results = [result for result in stored if not result.unfinished]
        self.unfinished = {(r.case_id, r.trial): r for r in stored if r.unfinished}
        self._has_replaced = bool(self.unfinished)
        if plan.baseline:
            save_baseline(plan.baseline, self.path / BASELINE)
        self._baseline = plan.baseline or stored_baseline(self.path)
        self._write_header()
        self._file = (self.path / RESULTS).open("a+b")
        self._file.truncate(size)
        if size:
            self._file.seek(size - 1)
            self._file.write(b"" if self._file.read(1) == b"\n" else b"\n")

    def add(self, result: Result) -> None:
        case = result.case
        given = {
            name: plain(value)
            for name in ("input", "context", "config", "metadata")
            if isinstance(value := getattr(case, name), dict)
        }
        found = list(secrets_in(given))
        stored = (
            result.model_copy(update={"case": case.model_copy(update=masked(given))})
            if found
            else result
        )
        with self._writing():
            self._file.write(_encode(stored, [*self._secrets, *found]))
            self._file.flush()
        self.unfinished.pop((result.case_id, result.trial), None)
        self.results.append(result)

    def finish(self) -> Run:
        self.results += self.unfinished.values()
        self.results.sort(key=lambda result: result.index)
        header = self.header
        tally = header.tally()
        tally.identifies = self._baseline is not None
        summary = summarise(
            tally.add_all(self.results), header.gates(), header.warnings, self._baseline
        )
        header.summary = summary
        try:
            with self._writing():
                self._file.close()
                if self._has_replaced:
                    _keep_latest(self.path / RESULTS)
                self._write_header()
        finally:
            self._lock.release()
        return Run(self.path, summary, self.results, self.header)

    def _write_header(self) -> None:
        draft = self.path / f".{HEADER}.tmp"
        draft.write_bytes(_encode(self.header, self._secrets, indent=2))
        draft.replace(self.path / HEADER)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"cannot write the run to {self.path}: {error.strerror}") from None


def _keep_latest(path: Path) -> None:
    """Leave one line for each trial."""
    lines = {}
    for line in path.read_bytes().splitlines(keepends=True):
        if line.strip():
            result = json.loads(line)
            lines[result["case_id"], result["trial"]] = line
    write_atomically(path, b"".join(lines.values()))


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
    )


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
