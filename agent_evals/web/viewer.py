"""`agent-evals view`: serve the runs, experiments, loops, reviews and stores of a folder."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from agent_evals.auditing.findings import AUDIT, stored_audit
from agent_evals.core.errors import UsageError
from agent_evals.datasets.dataset import format_of
from agent_evals.monitor.store import open_store
from agent_evals.reports.trials import JsonObject
from agent_evals.review.answers import ReviewFile
from agent_evals.runner.comparing import baseline_run, tally_of
from agent_evals.runner.experiments import load_experiment, read_manifest
from agent_evals.runner.storage.store import EXPERIMENT, HEADER, OUTCOME, stored_baseline
from agent_evals.runtime.secrets import redacted
from agent_evals.web.data import OF_BASELINE, causes_view, comparison_view, lesson_texts, overview
from agent_evals.web.experiments import experiment_view
from agent_evals.web.home import STORE, home_view, newly_broken
from agent_evals.web.loops import loop_view
from agent_evals.web.pages import VIEWER, page
from agent_evals.web.production import CASES_FILE, Production
from agent_evals.web.server import LocalServer
from agent_evals.web.stored import StoredResults, stamp_of

_KINDS = {HEADER: "a run", EXPERIMENT: "an experiment", OUTCOME: "a finished loop"}
NAMED_STORE = "@monitor"  # the key of the store that `--monitor` names


def viewer_server(
    folder: Path, port: int = 0, store: str | None = None, cases_file: Path = CASES_FILE
) -> LocalServer:
    """Return the server. The page can write only to `cases_file`, to add monitored events."""
    format_of(cases_file)  # refuses an unknown extension
    if store:
        open_store(store).close()
    elif not folder.is_dir():
        raise UsageError(f"there is no folder {folder}; run a suite first, or name one")
    site = Site(folder.resolve(), store, cases_file)
    return LocalServer(lambda: page("agent-evals", VIEWER, {}, is_served=True), site.reply, port)


@lru_cache(maxsize=8)
def _results(folder: Path, stamp: str) -> StoredResults:
    return StoredResults(folder)


class Site:
    """Answers the requests of the viewer's script. A key is a path within the served folder."""

    def __init__(self, root: Path, store: str | None = None, cases_file: Path = CASES_FILE) -> None:
        self.root, self.store, self.cases_file = root, store, cases_file

    def reply(self, request: Mapping[str, Any]) -> Any:
        handlers: dict[str, Callable[..., Any]] = {
            "home": self._home,
            "broken": lambda key, before: newly_broken(self._folder(key), self._folder(before)),
            "run": self._run,
            "lessons": lambda key: lesson_texts(self._opened(key).header),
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
            "production": self._trends,
            "conversations": self._conversations,
            "add_case": lambda key, event: self._production(key).add_case(event),
        }
        return handlers[request["name"]](*request["args"])

    def _path(self, key: str) -> Path:
        if key.endswith(OF_BASELINE):
            baseline = stored_baseline(self._path(key.removesuffix(OF_BASELINE)))
            if folder := baseline_run(baseline):
                return folder
        path = (self.root / key).resolve()
        if not path.is_relative_to(self.root) or not path.exists():
            raise UsageError(f"there is no {key} in {self.root}")
        return path

    def _folder(self, key: str, marker: str = HEADER) -> Path:
        """Return the folder of a run, an experiment or a loop, which has the file `marker`."""
        if not ((folder := self._path(key)) / marker).is_file():
            raise UsageError(f"{key} is not {_KINDS[marker]}: it has no {marker}")
        return folder

    def _opened(self, key: str) -> StoredResults:
        folder = self._folder(key)
        return _results(folder, stamp_of(folder))

    def _earlier(self, key: str, against: str | None) -> StoredResults | None:
        """Return the run whose passes help to explain failures: `against`, or the baseline's."""
        if against:
            return self._opened(against)
        folder = self._opened(key).baseline_folder
        return _results(folder, stamp_of(folder)) if folder and (folder / HEADER).exists() else None

    def _case(self, key: str, case_id: str, against: str | None = None) -> list[JsonObject]:
        return self._opened(key).case(case_id, self._earlier(key, against))

    def _causes(self, key: str, against: str) -> JsonObject:
        baseline = tally_of(self._folder(against)) if against else None
        return causes_view(self._opened(key).run(), baseline)

    def _run(self, key: str) -> JsonObject:
        stamp, header = stamp_of(self._folder(key)), self._opened(key).header
        has_audit = (self._path(key) / AUDIT).exists()
        return overview(header, header.summary) | {"stamp": stamp, "has_audit": has_audit}

    def _rows(self, key: str, start: int, stamp: str, against: str = "") -> JsonObject | None:
        """Return more rows, or None if the run has changed and the page must start again."""
        if stamp != stamp_of(self._folder(key)):
            return None
        return self._opened(key).rows(start, self._earlier(key, against))

    def _comparison(self, key: str, against: str) -> JsonObject | None:
        """Compare a run with the run `against`, or else with its own baseline."""
        folder, comparisons = self._path(key), 1
        if against:
            other = self._folder(against)
            if other.parent == folder.parent and (folder.parent / EXPERIMENT).exists():
                comparisons = len(read_manifest(folder.parent).variants) - 1
            return comparison_view(tally_of(other), tally_of(folder), against, comparisons)
        if baseline := stored_baseline(folder):
            earlier = key + OF_BASELINE if baseline_run(baseline) else None
            return comparison_view(baseline, tally_of(folder), earlier)
        return None

    def _home(self) -> JsonObject:
        home = home_view(self.root)
        if self.store:
            home["stores"].insert(0, [NAMED_STORE, Production(self.store).name])
        return home

    def _production(self, key: str) -> Production:
        """Return the store that was named at the start, or one of those that the home lists."""
        if key == NAMED_STORE and self.store:
            return Production(self.store, self.cases_file)
        if (path := self._path(key)).name != STORE:
            raise UsageError(f"{key} is not a monitor's store; name it with `view --monitor`")
        return Production(str(path), self.cases_file)

    def _trends(self, key: str, days: str) -> JsonObject:
        production = self._production(key)
        return production.trends(production.last_days(days))

    def _conversations(self, key: str, days: str) -> JsonObject:
        production = self._production(key)
        return production.conversations(production.last_days(days))
