"""Write results into a run's folder, each as soon as it exists."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import RootModel

from agent_evals.analysis.summary import summarise
from agent_evals.analysis.tally import Tally, identity
from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.core.usage import JudgeUsage
from agent_evals.files.disk import locked, refuse_existing, write_atomically
from agent_evals.runner.storage.baselines import save_baseline
from agent_evals.runner.storage.masking import stored_result
from agent_evals.runner.storage.results import PROMPTS, ResultIndex
from agent_evals.runner.storage.store import (
    BASELINE,
    HEADER,
    RESULTS,
    SOURCES,
    Header,
    Run,
    read_header,
    stored_baseline,
)
from agent_evals.runtime.secrets import Secrets, as_json, masked, remember

RUN_FILES = (HEADER, RESULTS, PROMPTS, SOURCES, BASELINE)


def files_of(run: Run) -> list[Path]:
    """Return the files that hold a run, and its dataset."""
    dataset = run.header.suite.get("dataset")
    datasets = [Path(root, dataset) for root in ("", run.header.root)] if dataset else []
    return [*(run.path / name for name in RUN_FILES), *datasets]


class FolderWriter:
    """Locks a run's folder, and writes its header and results with secrets masked.

    `secrets` are values to mask, beside those of the environment and the suite.
    """

    def __init__(
        self,
        header: Header,
        path: Path,
        baseline: Tally | None = None,
        *,
        resume: bool = False,
        secrets: Sequence[str] = (),
    ) -> None:
        self.path = path.absolute()
        remember(secrets)
        self._secrets = Secrets().with_secrets_of(header.suite)
        if self._secrets.redact(header.planned) != header.planned:
            raise UsageError("the id of a case holds a secret, and ids are stored; give it another")
        self.header = header.model_copy(update={"suite": masked(header.suite)})
        with self._writing(), ExitStack() as held:
            self.path.mkdir(parents=True, exist_ok=True)
            held.enter_context(locked(self.path, wait=False))
            self._open(baseline, resume)
            self._held = held.pop_all()

    def _resume_from(self, earlier: Header) -> None:
        """Raise UsageError if the folder's results would not belong to this run."""
        self.header.resume_from(earlier, self.path)

    def _open(self, baseline: Tally | None, resume: bool) -> None:
        if not (self.path / HEADER).exists():
            refuse_existing(self.path, RUN_FILES)
        elif resume:
            self._resume_from(read_header(self.path))
        else:
            raise UsageError(
                f"{self.path} already holds a run: resume it, or choose another folder"
            )
        self._baseline = baseline or stored_baseline(self.path)
        self._read_earlier()
        self._write_header()  # first, as it marks the other files as the run's own
        if baseline:
            save_baseline(baseline, self.path / BASELINE)
        self._file = (self.path / RESULTS).open("a+b", buffering=0)
        self._file.truncate(size := self._index.size)
        self._file.seek(max(size - 1, 0))
        if size and self._file.read(1) != b"\n":
            self._index.size += self._file.write(b"\n")

    def _read_earlier(self) -> None:
        self._index = ResultIndex(self.path / RESULTS, sum(self.header.planned.values()))
        self.tally = self.header.tally()
        self.tally.identifies = self._baseline is not None
        self.unfinished: dict[tuple[str, int], Result] = {}
        for result in self._index.read():
            self._count(result)

    def _count(self, result: Result) -> None:
        """Add a result to the tally. An unfinished one waits, as a later one may replace it."""
        self.unfinished.pop((result.case_id, result.trial), None)
        if result.unfinished:
            self.unfinished[result.case_id, result.trial] = result
        else:
            self.tally.add(result)

    @property
    def spent(self) -> JudgeUsage:
        waiting = (result.judge for result in self.unfinished.values() if result.judge)
        return sum(waiting, self.tally.judge or JudgeUsage())

    @property
    def spent_on_user(self) -> JudgeUsage:
        waiting = (result.trace.user_usage for result in self.unfinished.values())
        return sum(filter(None, waiting), self.tally.user or JudgeUsage())

    def has(self, case_id: str, trial: int) -> bool:
        return (case_id, trial) in self._index.entries and (case_id, trial) not in self.unfinished

    def add(self, result: Result) -> None:
        text = as_json(result)
        stored = stored_result(result, text, self._secrets)
        try:
            short = self._index.prompts.extract(stored)
            line = (text if short is result else as_json(short)).encode(errors="backslashreplace")
            line += b"\n"
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as error:
            with suppress(OSError):  # half a line must not end up between whole ones
                self._file.truncate(self._index.size)
            raise self._cannot_write(error) from None
        self._index.add(result, len(line))
        if stored.trace.warnings != result.trace.warnings:  # the summary quotes them
            trace = result.trace.model_copy(update={"warnings": stored.trace.warnings})
            result = result.model_copy(update={"trace": trace})
        earlier = self._baseline and self._baseline.cases.get(result.case_id)
        if stored is not result and earlier and earlier.identity == identity(stored.case):
            result = result.model_copy(update={"case": stored.case})  # the baseline has it masked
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
            self._held.close()
        return Run(self.path, summary, self._index.results(), self.header)

    def _keep_latest(self) -> None:
        """Rewrite results.jsonl with only the latest line of each trial."""

        def lines() -> Iterator[bytes]:
            with (self.path / RESULTS).open("rb") as old:
                for entry in self._index.entries.values():
                    old.seek(entry.offset)
                    yield old.readline()

        write_atomically(self.path / RESULTS, lines())
        self._read_earlier()

    def _write_header(self) -> None:
        data = self._secrets.redact(json.loads(as_json(self.header)))
        text = as_json(RootModel(data), indent=2)  # Python's own encoder is slow to indent
        write_atomically(self.path / HEADER, f"{text}\n".encode(errors="backslashreplace"))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> UsageError:
        hint = "; the run can be resumed" if self.path.is_dir() else ""
        return UsageError(f"cannot write the run to {self.path}: {error.strerror}{hint}")
