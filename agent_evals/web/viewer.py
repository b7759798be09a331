"""`agent-evals view`: serve the runs, experiments, loops and reviews of a folder."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from agent_evals.analysis.tally import Tally
from agent_evals.auditing.findings import AUDIT, stored_audit
from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.diagnosis.references import SAMPLE, Passing, References
from agent_evals.reports.history import PastRun, by_suite
from agent_evals.reports.trials import JsonObject
from agent_evals.review.answers import ReviewFile
from agent_evals.runner.comparing import baseline_run, tally_of
from agent_evals.runner.experiments import load_experiment, read_manifest
from agent_evals.runner.storage.results import StoredPrompts, passed_by_case
from agent_evals.runner.storage.store import (
    EXPERIMENT,
    HEADER,
    RESULTS,
    load_run,
    read_header,
    stored_baseline,
)
from agent_evals.runtime.secrets import Secrets, redacted
from agent_evals.web.causes import causes_view
from agent_evals.web.data import (
    OF_BASELINE,
    OUTCOME,
    comparison_view,
    experiment_view,
    has_word,
    loop_view,
    overview,
    row,
    texts_in,
    trial_view,
)
from agent_evals.web.pages import VIEWER, page
from agent_evals.web.server import LocalServer

ROWS_AT_ONCE = 2000
FIRST_FAILURES = 100

_TAIL = 300  # bytes; the verdict is among the last fields of a line

_KINDS = {HEADER: "a run", EXPERIMENT: "an experiment", OUTCOME: "a finished loop"}
_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")


class StoredResults:
    """Reads only the results that a page asks for, even while they are being written."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.header = folder, read_header(folder)
        self._secrets = Secrets().with_secrets_of(self.header.suite)

    def _lines(self, start: int = 0) -> Iterator[bytes]:
        """Yield the lines from a byte offset on, except a last one that is still being written."""
        if (self.folder / RESULTS).exists():
            with (self.folder / RESULTS).open("rb") as file:
                file.seek(start)
                yield from (line for line in file if line.endswith(b"\n") or _is_whole(line))

    def _parsed(self, lines: Iterator[bytes]) -> Iterator[Result]:
        prompts = StoredPrompts(self.folder)
        for line in lines:
            if not line.isspace():
                try:
                    result = Result.model_validate(json.loads(line))
                except ValueError:
                    raise UsageError(f"{self.folder / RESULTS} has a damaged line") from None
                yield self._secrets.redact_result(prompts.restore(result))

    def rows(self, start: int) -> JsonObject:
        """Return a batch of rows from the byte offset `start`, and the offset of the next batch."""
        lines = list(islice(self._lines(start), ROWS_AT_ONCE))
        return {
            "rows": [row(result, self.header) for result in self._parsed(iter(lines))],
            "next": start + sum(map(len, lines)),
            "has_more": len(lines) == ROWS_AT_ONCE,
        }

    def _with_verdict(self, verdict: bytes, most: int) -> list[Result]:
        pattern = re.compile(rb'"verdict": ?"%b"' % verdict)
        lines = (line for line in self._lines() if pattern.search(line, max(len(line) - _TAIL, 0)))
        return list(islice(self._parsed(lines), most))

    def first_failures(self) -> list[JsonObject]:
        return [row(result, self.header) for result in self._with_verdict(b"fail", FIRST_FAILURES)]

    @cached_property
    def _first_passes(self) -> Passing:
        return passed_by_case(self._with_verdict(b"pass", SAMPLE))

    def passes(self, trials: list[Result]) -> Passing:
        """Return those of a case's trials that passed, after a sample that shows what is normal."""
        return {**self._first_passes, **passed_by_case(trials)}

    def trials(self, case_id: str) -> list[Result]:
        """Return a case's trials. A later line for the same trial replaces an earlier one."""
        spellings = (json.dumps(case_id, ensure_ascii=escapes) for escapes in (True, False))
        either = b"|".join(re.escape(each.encode(errors="backslashreplace")) for each in spellings)
        lines = filter(re.compile(rb'{"case_id": ?(%b)' % either).match, self._lines())
        latest = {result.trial: result for result in self._parsed(lines)}
        return [latest[trial] for trial in sorted(latest)]

    def search(self, query: str) -> list[str]:
        """Return the ids of the cases that have a trial with every word of the query."""
        words, found = query.lower().split(), dict[str, None]()
        prompts = StoredPrompts(self.folder).as_stored().lower()
        # Parse only the lines that hold the query's ASCII words.
        hints = [h.encode() for h in re.findall("[a-z0-9]{3,}", query.lower()) if h not in prompts]
        lines = (line for line in self._lines() if all(map(line.lower().__contains__, hints)))
        for result in self._parsed(lines):
            shown = [result.case_id, result.case.tags, trial_view(result, self.header, None)]
            text = "\n".join(texts_in(shown)).lower()
            if all(has_word(text, word) for word in words):
                found[result.case_id] = None
        return list(found)


def _is_whole(line: bytes) -> bool:
    try:
        return bool(json.loads(line))
    except ValueError:
        return False


def viewer_server(folder: Path, port: int = 0) -> LocalServer:
    if not folder.is_dir():
        raise UsageError(f"there is no folder {folder}; run a suite first, or name one")
    site = Site(folder.resolve())
    return LocalServer(lambda: page("agent-evals", VIEWER, {}, is_served=True), site.reply, port)


@lru_cache(maxsize=8)
def _results(folder: Path, stamp: str) -> StoredResults:
    return StoredResults(folder)


def _stamp(folder: Path) -> str:
    """Return a value that changes whenever the run starts, resumes or ends."""
    stat = (folder / HEADER).stat()
    return f"{stat.st_mtime_ns} {stat.st_size}"


class Site:
    """Answers the requests of the viewer's script. A key is a path within the served folder."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def reply(self, asked: Mapping[str, Any]) -> Any:
        answers: dict[str, Callable[..., Any]] = {
            "home": self._home,
            "run": self._run,
            "rows": self._rows,
            "failures": lambda key: self._opened(key).first_failures(),
            "case": self._case,
            "causes": self._causes,
            "search": lambda key, query: self._opened(key).search(query),
            "audit": lambda key: stored_audit(self._path(key), self._opened(key).header),
            "comparison": self._comparison,
            "experiment": lambda key: experiment_view(
                load_experiment(self._folder(key, EXPERIMENT)), key
            ),
            "loop": lambda key: redacted(loop_view(self._folder(key, OUTCOME), key)),
            "review": lambda key: redacted(ReviewFile.read(self._path(key)).summary()),
        }
        return answers[asked["name"]](*asked["args"])

    def _path(self, key: str) -> Path:
        if key.endswith(OF_BASELINE):
            baseline = stored_baseline(self._path(key.removesuffix(OF_BASELINE)))
            if folder := baseline_run(baseline):
                return folder
        path = (self.root / key).resolve()
        if not path.is_relative_to(self.root) or not path.exists():
            raise UsageError(f"there is no {key} in {self.root}")
        return path

    def _key(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _folder(self, key: str, marker: str = HEADER) -> Path:
        """Return the folder of a run, an experiment or a loop, which has the file `marker`."""
        if not ((folder := self._path(key)) / marker).is_file():
            raise UsageError(f"{key} is not {_KINDS[marker]}: it has no {marker}")
        return folder

    def _opened(self, key: str) -> StoredResults:
        folder = self._folder(key)
        return _results(folder, _stamp(folder))

    def _case(self, key: str, case_id: str, against: str | None = None) -> list[JsonObject]:
        """Return a case's trials. A failure is held against passes here and in `against`."""
        run, references = self._opened(key), None
        trials = run.trials(case_id)
        if any(result.verdict == "fail" for result in trials):
            other = self._opened(against) if against else None
            earlier = other.passes(other.trials(case_id)) if other else None
            references = References(run.passes(trials), earlier)
        return [trial_view(result, run.header, references) for result in trials]

    def _causes(self, key: str, against: str) -> JsonObject:
        baseline = tally_of(self._folder(against)) if against else None
        return causes_view(load_run(self._folder(key)), baseline)

    def _run(self, key: str) -> JsonObject:
        stamp, header = _stamp(self._folder(key)), self._opened(key).header
        has_audit = (self._path(key) / AUDIT).exists()
        return overview(header, header.summary) | {"stamp": stamp, "has_audit": has_audit}

    def _rows(self, key: str, start: int, stamp: str) -> JsonObject | None:
        """Return more rows, or None if the run has changed and the page must start again."""
        return self._opened(key).rows(start) if stamp == _stamp(self._folder(key)) else None

    def _comparison(self, key: str, against: str) -> JsonObject | None:
        """Compare a run with the run `against`, or else with its own baseline."""
        folder, comparisons = self._path(key), 1
        before: Tally | None
        if against:
            before, earlier = tally_of(other := self._folder(against)), against
            if other.parent == folder.parent and (folder.parent / EXPERIMENT).exists():
                comparisons = len(read_manifest(folder.parent).variants) - 1
        elif before := stored_baseline(folder):
            earlier = key + OF_BASELINE if baseline_run(before) else ""
        else:
            return None
        return comparison_view(before, tally_of(folder), earlier or None, comparisons)

    def _home(self) -> JsonObject:
        found = list(self._stored())
        runs = [path.parent for path in found if path.name == HEADER]
        suites = by_suite((self._key(folder), folder) for folder in runs)
        newest_first = sorted(suites.values(), key=lambda past: past[-1].header.started_at)[::-1]
        opened = {run.name for past in suites.values() for run in past}
        listed: JsonObject = redacted(
            {
                "folder": str(self.root),
                "suites": [list(map(_listed, past)) for past in newest_first],
                "damaged": [_why_unread(run) for run in runs if self._key(run) not in opened],
                "experiments": [self._key(p.parent) for p in found if p.name == EXPERIMENT],
                "loops": [self._key(p.parent) for p in found if p.name == OUTCOME],
                "reviews": [self._key(p) for run in runs for p in run.glob("review*.jsonl")],
            }
        )
        return listed

    def _stored(self) -> Iterator[Path]:
        """Yield the files that mark a run, an experiment or a loop, but not a loop's own runs."""
        for folder, inner, files in os.walk(self.root):
            yield from (
                Path(folder, name) for name in (HEADER, EXPERIMENT, OUTCOME) if name in files
            )
            is_leaf = HEADER in files or "rollouts.count" in files
            wanted = (n for n in inner if n == ".agent-evals" or not n.startswith("."))
            inner[:] = [] if is_leaf else sorted(set(wanted).difference(_NOT_SEARCHED))[::-1]


def _why_unread(folder: Path) -> str:
    try:
        read_header(folder)
    except UsageError as error:
        return str(error)
    return f"{folder} was being written"


def _listed(run: PastRun) -> JsonObject:
    header, summary = run.header, run.header.summary
    counts = {"verdict", "passed", "total", "pass_rate"}
    return {
        "key": run.name,
        "name": header.suite["name"],
        "started": header.started_at,
        "commit": header.commit and header.commit[:8],
        "partial": run.partial,
        "summary": summary and summary.model_dump(include=counts),
    }
