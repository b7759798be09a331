"""`agent-evals view`: serve the runs, experiments, loops and reviews of a folder."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from agent_evals.analysis.tally import Tally
from agent_evals.auditing.findings import AUDIT, stored_audit
from agent_evals.core.errors import UsageError
from agent_evals.reports.history import PastRun, by_suite
from agent_evals.reports.trials import JsonObject
from agent_evals.review.answers import ReviewFile
from agent_evals.runner.comparing import baseline_run, tally_of
from agent_evals.runner.experiments import load_experiment, read_manifest
from agent_evals.runner.storage.store import (
    EXPERIMENT,
    HEADER,
    read_header,
    stored_baseline,
)
from agent_evals.runtime.secrets import redacted
from agent_evals.web.causes import causes_view
from agent_evals.web.data import (
    OF_BASELINE,
    OUTCOME,
    comparison_view,
    experiment_view,
    loop_view,
    overview,
)
from agent_evals.web.pages import VIEWER, page
from agent_evals.web.server import LocalServer
from agent_evals.web.stored import StoredResults

_KINDS = {HEADER: "a run", EXPERIMENT: "an experiment", OUTCOME: "a finished loop"}
_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")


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

    def _earlier(self, key: str, against: str | None) -> StoredResults | None:
        """Return the run whose passes help to explain failures: `against`, or the baseline's."""
        if against:
            return self._opened(against)
        folder = self._opened(key).baseline_folder
        return _results(folder, _stamp(folder)) if folder and (folder / HEADER).exists() else None

    def _case(self, key: str, case_id: str, against: str | None = None) -> list[JsonObject]:
        return self._opened(key).case(case_id, self._earlier(key, against))

    def _causes(self, key: str, against: str) -> JsonObject:
        baseline = tally_of(self._folder(against)) if against else None
        return causes_view(self._opened(key).run(), baseline)

    def _run(self, key: str) -> JsonObject:
        stamp, header = _stamp(self._folder(key)), self._opened(key).header
        has_audit = (self._path(key) / AUDIT).exists()
        return overview(header, header.summary) | {"stamp": stamp, "has_audit": has_audit}

    def _rows(self, key: str, start: int, stamp: str, against: str = "") -> JsonObject | None:
        """Return more rows, or None if the run has changed and the page must start again."""
        if stamp != _stamp(self._folder(key)):
            return None
        return self._opened(key).rows(start, self._earlier(key, against))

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
